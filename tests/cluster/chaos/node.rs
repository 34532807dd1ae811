//! A stand-in for kubelet, which starts every pod and outlives the API server's downtime.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use restamp_kit::api::{collection_path, items, text};
use restamp_kit::http::Client;
use restamp_kit::{Namespace, Reply, json};

use super::servers;
use crate::kubelet::running;

const POLL: Duration = Duration::from_millis(50);

/// It stops when dropped.
pub struct Node(Option<(Sender<()>, JoinHandle<()>)>);

impl Node {
    pub fn start(ns: &Namespace) -> Self {
        let (client, pods) = (servers::client(ns), collection_path(ns.name(), "v1", "Pod"));
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                start_pods(&client, &pods);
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
fn start_pods(client: &Client, pods: &str) {
    let pending = client.get(&format!("{pods}?fieldSelector=status.phase%3DPending"));
    let Some(pending) = pending.ok().filter(Reply::is_success) else {
        return;
    };
    for pod in items(&pending.json()["items"]) {
        let path = format!("{pods}/{}/status", text(&pod["metadata"]["name"]));
        let patch = json!({"status": running(true, 0)}).to_string();
        let _ = client.send(
            "PATCH",
            &path,
            "application/merge-patch+json",
            patch.as_bytes(),
        );
    }
}
