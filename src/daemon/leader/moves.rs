//! Telling a watch of workloads which namespaces have come to this shard, or have left it.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::Unlisted;

pub struct Move {
    pub namespace: String,
    /// Keeps the daemon out of the namespace until its workloads are listed.
    pub unlisted: Option<Unlisted>,
}

/// The moves that one watch has yet to deal with: at most one for each namespace, with when it is due.
#[derive(Default)]
pub struct Moves {
    waiting: Mutex<BTreeMap<String, (Instant, Option<Unlisted>)>>,
    added: Notify,
}

impl Moves {
    fn waiting(&self) -> MutexGuard<'_, BTreeMap<String, (Instant, Option<Unlisted>)>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, namespace: &str, unlisted: Unlisted) {
        let entry = (Instant::now(), Some(unlisted));
        self.waiting().insert(namespace.to_owned(), entry);
        self.added.notify_one();
    }

    /// A newer move of the same namespace stands.
    pub fn retry(&self, moved: Move, pause: Duration) {
        let entry = (Instant::now() + pause, moved.unlisted);
        self.waiting().entry(moved.namespace).or_insert(entry);
    }

    /// Waits for a move that is due. Cancelling this loses none.
    pub async fn next(&self) -> Move {
        loop {
            let now = Instant::now();
            let due = self
                .waiting()
                .extract_if(.., |_, (due, _)| *due <= now)
                .next();
            if let Some((namespace, (_, unlisted))) = due {
                return Move {
                    namespace,
                    unlisted,
                };
            }
            let soonest = self.waiting().values().map(|(due, _)| *due).min();
            match soonest {
                Some(due) => drop(tokio::time::timeout_at(due, self.added.notified()).await),
                None => self.added.notified().await,
            }
        }
    }
}
