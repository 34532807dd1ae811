//! What a record tells a deploy tool. Their rules, in `examples/health`, can parse no JSON, so the stored record begins
//! with these words.

use std::{fmt, time::Duration};

use jiff::Timestamp;

use super::{Phase, Record, Waiting, time::after};

/// For how long a deploy tool waits for a change that waits itself, beyond any known end of that.
const LONGEST_WAIT: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// A release has delivered a change. The webhook has no clock, and so can set no deadline.
    Unjudged,
    /// The deadline keeps a daemon that has gone from blocking a sync for ever.
    Progressing {
        until: Timestamp,
    },
    Degraded,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unjudged => f.write_str("unjudged"),
            Self::Progressing { until } => write!(f, "progressing until {until:.0}"),
            Self::Degraded => f.write_str("degraded"),
        }
    }
}

impl Record {
    /// `None` if the workload's own status says all there is to say.
    pub fn health(&self) -> Option<Health> {
        let progressing = |from, lasts| {
            let until = after(from, lasts);
            Some(Health::Progressing { until })
        };
        if self.over_budget {
            return Some(Health::Degraded);
        }
        if self.unjudged.is_some() {
            return Some(Health::Unjudged);
        }
        let waiting = self.waiting();
        if waiting.is_some_and(|it| it.holds() && !it.is_moving()) || self.unproven().is_some() {
            return Some(Health::Degraded);
        }
        if let (Phase::Trying(_) | Phase::Fixing(_), Some(trial)) = (&self.phase, self.trial()) {
            // Pods that never get ready fail only after one timeout.
            return progressing(trial.since, trial.timeout().saturating_mul(2));
        }
        if let Some(waiting) = waiting.filter(|it| it.is_moving()) {
            let from = waiting.until.max(waiting.resumed).unwrap_or(waiting.since);
            return progressing(from, LONGEST_WAIT);
        }
        // The daemon waits for the deploy tool here, so the tool must neither wait for the daemon nor give up on a fix.
        if waiting.is_some_and(Waiting::is_for_a_deploy) {
            return None;
        }
        if self.phase.is_broken() || self.rejected().is_some_and(|it| !it.superseded) {
            return Some(Health::Degraded);
        }
        progressing(self.task()?.cutoff, LONGEST_WAIT)
    }
}
