//! When a change may be delivered: the quiet period, the minimum interval and back-off.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Cause, Halt, Restart, Waiting};
use crate::source::SourceId;

/// Restarts in a row that wait no more than the minimum interval, since a person fixing a config makes a few.
const GRACE_RESTARTS: u32 = 2;
const MAX_BACKOFF: Duration = Duration::from_mins(10);
const MAX_RETRY: Duration = Duration::from_secs(30);

pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// How long to wait before trying again what has already failed `failures` times and now once more.
pub fn retry_delay(failures: u32) -> Duration {
    Duration::from_millis(200)
        .saturating_mul(2_u32.saturating_pow(failures))
        .min(MAX_RETRY)
}

pub fn next_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + 1).unwrap_or(time)
}

/// The least time to the next restart, after one that had `streak` others just before it.
pub fn gap(min_interval: Duration, streak: u32) -> Duration {
    let factor = 3_u32.saturating_pow(streak.saturating_add(1).saturating_sub(GRACE_RESTARTS));
    min_interval
        .saturating_mul(factor)
        .min(MAX_BACKOFF)
        .max(min_interval)
}

/// The streak of a restart for a change first seen at `since`.
pub fn streak(last: Option<&Restart>, since: Timestamp, min_interval: Duration) -> u32 {
    let follows = |last: &&Restart| {
        let calm = (gap(min_interval, last.streak) * 2).max(min_interval * 8);
        !min_interval.is_zero() && since < after(last.at, calm)
    };
    last.filter(follows)
        .map_or(0, |last| last.streak.min(100) + 1)
}

/// How often something has happened in a row, and when last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Repeats {
    pub count: u32,
    pub last: Timestamp,
}

impl Repeats {
    /// Counts one more, or starts again if the last was longer ago than `within`. Returns the count.
    pub fn add(&mut self, now: Timestamp, within: Duration) -> u32 {
        self.count = if now < after(self.last, within) {
            self.count.saturating_add(1)
        } else {
            1
        };
        self.last = now;
        self.count
    }
}

/// A change that has been seen and not yet delivered.
#[derive(Clone, Debug)]
pub struct Change {
    pub since: Timestamp,
    /// When it was made, as far as is known. A pod that started since then has read it.
    pub made: Timestamp,
    /// The first and the last of the edits that have come without a quiet period between them.
    burst: Timestamp,
    pub edited: Timestamp,
    /// Stands for the content now, so that a further edit shows.
    target: String,
    pub sources: BTreeSet<SourceId>,
    /// Why it is due even though the digests agree.
    pub forced: Option<String>,
    /// When, and at which tick, the sources went back to what the record says.
    pub reverted: Option<(Timestamp, u64)>,
}

impl Change {
    pub fn new(now: Timestamp, sources: BTreeSet<SourceId>, forced: Option<String>) -> Self {
        Self {
            since: now,
            made: now,
            burst: now,
            edited: now,
            target: String::new(),
            sources,
            forced,
            reverted: None,
        }
    }

    /// Takes up a change that an earlier process left waiting.
    pub fn resume(waiting: &Waiting, now: Timestamp) -> Self {
        let burst = if waiting.cause == Cause::Editing {
            waiting.since
        } else {
            now
        };
        let (since, made) = (waiting.since, waiting.made.unwrap_or(waiting.since));
        Self {
            since,
            made,
            burst,
            ..Self::new(now, waiting.sources.clone(), waiting.forced.clone())
        }
    }

    /// Takes note of what the sources hold now.
    pub fn follow(
        &mut self,
        target: &str,
        sources: &BTreeSet<SourceId>,
        now: Timestamp,
        debounce: Duration,
    ) {
        if !self.target.is_empty() && self.target != target {
            if now >= after(self.edited, debounce) {
                self.burst = now;
            }
            self.edited = now;
        }
        target.clone_into(&mut self.target);
        self.sources.clone_from(sources);
        self.reverted = None;
    }

    pub fn quiet_at(&self, debounce: Duration, max_wait: Duration) -> Timestamp {
        after(self.edited, debounce).min(self.deadline(debounce, max_wait))
    }

    /// When it is delivered even if the edits go on.
    pub fn deadline(&self, debounce: Duration, max_wait: Duration) -> Timestamp {
        after(self.burst, max_wait.max(debounce))
    }
}

/// Why a change is not being delivered now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub cause: Cause,
    pub reason: String,
    pub until: Option<Timestamp>,
    pub halt: Option<Halt>,
}

impl Wait {
    pub fn new(cause: Cause, reason: impl Into<String>) -> Self {
        Self {
            cause,
            reason: reason.into(),
            until: None,
            halt: None,
        }
    }

    pub fn until(cause: Cause, reason: impl Into<String>, until: Timestamp) -> Self {
        Self {
            until: Some(until),
            ..Self::new(cause, reason)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streak_from_an_edited_record_does_not_overflow() {
        let interval = Duration::from_secs(15);
        assert_eq!(gap(interval, u32::MAX), gap(interval, 100));
    }
}
