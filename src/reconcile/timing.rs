//! How long to wait: between retries, and between the restarts of one workload.

use std::time::Duration;

use jiff::Timestamp;

use crate::record::{Restart, time::after};

/// This many restarts in a row wait only the minimum interval, since fixing a config takes a few.
const GRACE_RESTARTS: u32 = 2;
const MAX_BACKOFF: Duration = Duration::from_mins(10);
const MAX_RETRY: Duration = Duration::from_secs(30);

/// How long to wait before trying again what has already failed `failures` times and now once more.
pub fn retry_delay(failures: u32) -> Duration {
    Duration::from_millis(200)
        .saturating_mul(2_u32.saturating_pow(failures))
        .min(MAX_RETRY)
}

/// The least time to the next restart, after one that had `streak` others just before it.
pub fn gap(min_interval: Duration, streak: u32) -> Duration {
    let factor = 3_u32.saturating_pow(streak.saturating_add(1).saturating_sub(GRACE_RESTARTS));
    min_interval
        .saturating_mul(factor)
        .min(MAX_BACKOFF)
        .max(min_interval)
}

/// The streak of a restart for a change that was first seen at `since`.
pub fn streak(last: Option<&Restart>, since: Timestamp, min_interval: Duration) -> u32 {
    let Some(last) = last else { return 0 };
    let calm = (gap(min_interval, last.streak) * 2).max(min_interval * 8);
    if min_interval.is_zero() || since >= after(last.at, calm) {
        return 0;
    }
    last.streak.min(100) + 1
}

/// How often something has happened in a row, and when it last did.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streak_from_an_edited_record_does_not_overflow() {
        let interval = Duration::from_secs(15);
        assert_eq!(gap(interval, u32::MAX), gap(interval, 100));
    }
}
