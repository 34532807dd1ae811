//! Which of a namespace's workloads the next pass must look at.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::reconcile::SharedId;

#[derive(Default)]
pub struct Agenda {
    touched: BTreeSet<SharedId>,
    /// Each workload has at most one alarm, which both of these hold.
    alarms: BTreeMap<SharedId, Timestamp>,
    by_time: BTreeSet<(Timestamp, SharedId)>,
}

impl Agenda {
    pub fn touch(&mut self, id: &SharedId) {
        self.touched.insert(Arc::clone(id));
    }

    /// Has the workload looked at by `time`.
    pub fn wake_by(&mut self, id: &SharedId, time: Timestamp) {
        let time = self.cancel(id).map_or(time, |earlier| earlier.min(time));
        self.alarms.insert(Arc::clone(id), time);
        self.by_time.insert((time, Arc::clone(id)));
    }

    pub fn forget(&mut self, id: &SharedId) {
        self.touched.remove(id);
        self.cancel(id);
    }

    /// Returns when the workload's alarm was due.
    pub fn cancel(&mut self, id: &SharedId) -> Option<Timestamp> {
        let time = self.alarms.remove(id)?;
        self.by_time.remove(&(time, Arc::clone(id)));
        Some(time)
    }

    /// The workloads that have been touched, or whose alarms have rung.
    pub fn take_due(&mut self, now: Timestamp) -> BTreeSet<SharedId> {
        let mut due = std::mem::take(&mut self.touched);
        let rung = self.by_time.iter().take_while(|(time, _)| *time <= now);
        due.extend(rung.map(|(_, id)| Arc::clone(id)));
        due
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }
}
