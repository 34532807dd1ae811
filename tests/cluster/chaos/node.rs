//! A stand-in for kubelet, which starts every pod and outlives the API server's downtime.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use restamp_kit::api::{collection_path, items, text};
use restamp_kit::http::Client;
use restamp_kit::{Namespace, Reply, Value, json};

use super::{fragile, servers};
use crate::kubelet::{crash_loop, running};

const POLL: Duration = Duration::from_millis(50);

/// It stops when dropped.
pub struct Node(Option<(Sender<()>, JoinHandle<()>)>);

impl Node {
    pub fn start(ns: &Namespace) -> Self {
        let (client, namespace) = (servers::client(ns), ns.name().to_owned());
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                start_pods(&client, &namespace);
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Whatever fails here is tried again at the next poll.
fn start_pods(client: &Client, namespace: &str) {
    let pods = collection_path(namespace, "v1", "Pod");
    let pending = client.get(&format!("{pods}?fieldSelector=status.phase%3DPending"));
    let Some(pending) = pending.ok().filter(Reply::is_success) else {
        return;
    };
    for pod in items(&pending.json()["items"]) {
        let path = format!("{pods}/{}/status", text(&pod["metadata"]["name"]));
        let Some(status) = fate(client, namespace, pod) else {
            continue;
        };
        let patch = json!({"status": status}).to_string();
        let _ = client.send(
            "PATCH",
            &path,
            "application/merge-patch+json",
            patch.as_bytes(),
        );
    }
}

/// The status of a pod that starts now. `None` if its config cannot be read.
fn fate(client: &Client, namespace: &str, pod: &Value) -> Option<Value> {
    if !text(&pod["metadata"]["name"]).starts_with(fragile::SOURCE) {
        return Some(running(true, 0));
    }
    let name = text(&pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"]);
    let path = format!("{}/{name}", collection_path(namespace, "v1", "ConfigMap"));
    let config = client.get(&path).ok().filter(Reply::is_success)?.json();
    let crashes = text(&config["data"]["value"]).starts_with(fragile::BAD);
    Some(if crashes {
        crash_loop()
    } else {
        running(true, 0)
    })
}
