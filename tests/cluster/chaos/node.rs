//! A stand-in for kubelet, which starts every pod and outlives the API server's downtime.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use restamp_kit::api::{collection_path, items, text};
use restamp_kit::http::Client;
use restamp_kit::{Namespace, Reply, Value, json};

use super::history::version;
use super::{fragile, servers, shop};
use crate::kubelet::{crash_loop, running};

const POLL: Duration = Duration::from_millis(80);

/// It stops when dropped.
pub struct Node {
    started: Arc<Mutex<Vec<Started>>>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// A pod that the node has started.
#[derive(Clone, Debug)]
pub struct Started {
    pub name: String,
    pub workload: String,
    /// The checksum of the release that it belongs to.
    pub release: String,
    /// Its `resourceVersion` before it started.
    pub version: u64,
    pub at: Instant,
    /// What it read, if it is a fragile workload's.
    pub value: Option<String>,
}

impl Node {
    pub fn start(ns: &Namespace) -> Self {
        let (client, namespace) = (servers::client(ns), ns.name().to_owned());
        let (stop, stopped) = mpsc::channel();
        let started = Arc::<Mutex<_>>::default();
        let log = Arc::clone(&started);
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                start_pods(&client, &namespace, &log);
            }
        });
        Self {
            started,
            thread: Some((stop, thread)),
        }
    }

    /// Oldest first.
    pub fn started(&self) -> Vec<Started> {
        self.started.lock().unwrap().clone()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Whatever fails here is tried again at the next poll.
fn start_pods(client: &Client, namespace: &str, log: &Mutex<Vec<Started>>) {
    let pods = collection_path(namespace, "v1", "Pod");
    let pending = client.get(&format!("{pods}?fieldSelector=status.phase%3DPending"));
    let Some(pending) = pending.ok().filter(Reply::is_success) else {
        return;
    };
    for pod in items(&pending.json()["items"]) {
        let name = text(&pod["metadata"]["name"]);
        let mut value = None;
        if name.starts_with(fragile::SOURCE) {
            value = read_value(client, namespace, pod);
            if value.is_none() {
                continue;
            }
        }
        let status = if value.as_deref().is_some_and(fragile::is_bad) {
            crash_loop()
        } else {
            running(true, 0)
        };
        log.lock().unwrap().push(Started {
            name: name.to_owned(),
            workload: text(&pod["metadata"]["labels"]["app"]).to_owned(),
            release: shop::checksum(pod).to_owned(),
            version: version(pod),
            at: Instant::now(),
            value,
        });
        let _ = client.send(
            "PATCH",
            &format!("{pods}/{name}/status"),
            "application/merge-patch+json",
            json!({"status": status}).to_string().as_bytes(),
        );
    }
}

/// What a fragile pod reads if it starts now. `None` if its config cannot be read.
fn read_value(client: &Client, namespace: &str, pod: &Value) -> Option<String> {
    let name = text(&pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"]);
    let path = format!("{}/{name}", collection_path(namespace, "v1", "ConfigMap"));
    let config = client.get(&path).ok().filter(Reply::is_success)?.json();
    Some(text(&config["data"]["value"]).to_owned())
}
