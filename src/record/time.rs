//! Arithmetic on the times in a record. Users can edit those, so nothing here overflows.

use std::time::Duration;

use jiff::Timestamp;

pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Kubernetes drops fractions of a second, so this is the first time that is later than every pod
/// made by `time`.
pub fn next_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + 1).unwrap_or(time)
}
