//! Waiting for conditions. Deadlines are generous because they only bound a failure; they never measure speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take: `RESTAMP_TEST_TIMEOUT` seconds, or 120.
pub fn patience() -> Duration {
    let seconds = std::env::var("RESTAMP_TEST_TIMEOUT")
        .ok()
        .and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(120))
}

/// Polls until `probe` gives a value, or [`patience`] runs out.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience();
    let mut pause = Duration::from_millis(10);
    loop {
        if let Some(value) = probe() {
            return Some(value);
        }
        if Instant::now() > deadline {
            return None;
        }
        sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(250));
    }
}

/// Waits for `probe` to give a value, and returns it.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => panic!("timed out waiting for {what}"),
    }
}

/// Waits for `condition` to hold.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}
