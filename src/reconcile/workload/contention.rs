//! Backing off from another writer that keeps removing the stamp or the record.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    plan::Subject,
    reconcile::timing::{Repeats, gap},
    record::{Stored, time::after},
};

/// The back-off begins at this many removals in a row, and grows from this interval.
const REMOVALS_TO_BACK_OFF: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
/// The count starts again after this long without a removal.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(20);

#[derive(Clone, Copy)]
pub struct Removal {
    /// Whether the stamp went while old pods were still running, which then stay.
    pub cancels_rollout: bool,
}

/// What another writer removed between two versions of a workload.
pub fn removal(old: &Subject, new: &Subject) -> Option<Removal> {
    let restarted = |subject: &Subject| Some(subject.stored.record()?.restart()?.at);
    // An undo to a template from before adoption removes the stamp too, but records a restart.
    let unstamped = old.workload.stamp.is_some()
        && new.workload.stamp.is_none()
        && old.fingerprint == new.fingerprint
        && restarted(new) <= restarted(old);
    let unrecorded = old.stored.record().is_some() && new.stored == Stored::Absent;
    (unstamped || unrecorded).then_some(Removal {
        cancels_rollout: unstamped && old.workload.facts.rolling(),
    })
}

#[derive(Default)]
pub struct Contention(Repeats);

impl Contention {
    pub fn count(&mut self, now: Timestamp) {
        self.0.add(now, FORGOTTEN_AFTER);
    }

    /// When the back-off ends, if there is one.
    pub fn backoff_until(&self) -> Option<Timestamp> {
        let Repeats { count, last } = self.0;
        let beyond = count.checked_sub(REMOVALS_TO_BACK_OFF)?;
        Some(after(last, gap(FIRST_BACKOFF, beyond + 1)))
    }
}
