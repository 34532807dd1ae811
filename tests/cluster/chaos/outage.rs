//! When a server was down, so that only the writes made meanwhile are excused.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[derive(Default)]
pub struct Outages {
    pub api_server: Outage,
    pub webhook: Outage,
}

#[derive(Default)]
pub struct Outage {
    begun: AtomicUsize,
    ended: AtomicUsize,
}

impl Outage {
    pub fn during(&self, downtime: impl FnOnce()) {
        self.begun.fetch_add(1, SeqCst);
        downtime();
        self.ended.fetch_add(1, SeqCst);
    }

    pub fn count(&self) -> usize {
        self.begun.load(SeqCst)
    }

    /// Gives a test of whether the server has been down at any moment from now on.
    pub fn watch(&self) -> impl Fn() -> bool {
        let ended = self.ended.load(SeqCst);
        move || self.begun.load(SeqCst) > ended
    }
}
