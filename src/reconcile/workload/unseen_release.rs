//! A release that the webhook had to let pass, and that the daemon therefore finds by itself.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{record::time::after, workload::Facts};

/// Terraform waits this long for a rollout, by default.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// It looks each second, and then reads the workload once more.
const LAST_LOOK: Duration = Duration::from_secs(5);
/// No container starts this soon after its template is written, and the daemon may see an edit this much late.
const MOMENT: Duration = Duration::from_millis(100);

pub struct UnseenRelease {
    at: Timestamp,
    rolled_out: Option<Timestamp>,
}

impl UnseenRelease {
    pub fn new(at: Timestamp) -> Self {
        Self {
            at,
            rolled_out: None,
        }
    }

    /// Until when the workload must not be written. An author that waits for its rollout reads the workload
    /// afterwards, and fails if the record has changed.
    pub fn hands_off_until(&mut self, facts: &Facts, now: Timestamp) -> Option<Timestamp> {
        let latest = after(self.at, LONGEST_WAIT);
        let unfinished = facts.rolling() || facts.ready < facts.desired;
        if !unfinished || facts.failure.is_some() || facts.partial.is_some() || facts.paused {
            self.rolled_out.get_or_insert(now);
        }
        let until = self.rolled_out.map_or(latest, |at| after(at, LAST_LOOK));
        Some(until.min(latest)).filter(|until| now < *until)
    }

    /// The time to compare pods with, for an edit that was seen at `edited`. Their ages are whole seconds, so a pod from
    /// the second of the edit counts as stale. It is not, if it comes from a release that followed the edit.
    pub fn last_edit(&self, edited: Timestamp) -> Timestamp {
        if after(self.at, MOMENT) >= edited {
            edited - SignedDuration::from_secs(1)
        } else {
            edited
        }
    }
}
