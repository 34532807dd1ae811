//! What one pod says about the config that it has.

use std::time::Duration;

use jiff::Timestamp;

use super::Periods;
use crate::{
    policy::value::show_duration,
    record::{Failure, time::after},
    workload::{Pod, Trouble},
};

/// A pod that was ready has failed once it has been unready for this long.
const STAYS_UNREADY: Duration = Duration::from_secs(45);
/// A pod that has been starting for this long no longer passes for one that is only new.
const SLOW_START: Duration = Duration::from_mins(2);
/// The longest that one exit keeps other readers waiting for a second.
const LONGEST_DOUBT: Duration = Duration::from_mins(2);

/// How a new pod has failed by `now`, if it has. The delivery `began` at that time.
pub fn failure(pod: &Pod, began: Timestamp, now: Timestamp, periods: Periods) -> Option<Failure> {
    let name = &pod.name;
    // A pod that was reloaded has a past, in which this change had no part.
    let exits = pod
        .exits
        .filter(|exits| exits.last.as_second() >= began.as_second());
    if let Some(reason) = pod.crash(now)
        && (exits.is_some() || pod.exits.is_none() || pod.trouble.is_some())
    {
        return Some(Failure {
            words: format!("its new pod {name} is in {reason}"),
            began: exits
                .map_or(pod.created, |exits| exits.began())
                .max(pod.created),
            lasted: exits.map(|exits| exits.ran).unwrap_or_default(),
        });
    }
    let Some(Trouble::Unready { since, was_ready }) = pod.trouble else {
        return None;
    };
    if deadline(pod, periods)? > now {
        return None;
    }
    let patience = show_duration(patience(pod, was_ready, periods));
    let started = pod.starts.iter().copied().max().unwrap_or(since);
    Some(Failure {
        words: if was_ready {
            format!("its new pod {name} was ready, and then not for {patience}")
        } else {
            format!("its new pod {name} did not get ready within {patience}")
        },
        began: since,
        lasted: since.duration_since(started).try_into().unwrap_or_default(),
    })
}

/// When a pod that stays unready has failed.
pub fn deadline(pod: &Pod, periods: Periods) -> Option<Timestamp> {
    match pod.trouble {
        Some(Trouble::Unready { since, was_ready }) => {
            Some(after(since, patience(pod, was_ready, periods)))
        }
        _ => None,
    }
}

fn patience(pod: &Pod, was_ready: bool, periods: Periods) -> Duration {
    if !was_ready {
        return periods.rollout_timeout;
    }
    // One exit blames no config, however slowly the app starts. It got ready within its last run.
    let start_up = pod.exits.map(|exits| exits.ran).unwrap_or_default();
    (STAYS_UNREADY + start_up).min(periods.rollout_timeout)
}

/// Whether the pod keeps crashing, or has stopped being ready.
pub fn has_broken_down(pod: &Pod, now: Timestamp) -> bool {
    pod.crash(now).is_some()
        || matches!(
            pod.trouble,
            Some(Trouble::Unready {
                was_ready: true,
                ..
            })
        )
}

/// Whether the pod would make a workload fail after any restart, which would blame a sound config.
pub fn is_unwell(pod: &Pod, now: Timestamp) -> bool {
    let stuck = matches!(pod.trouble, Some(Trouble::Unready { since, .. }) if now >= after(since, SLOW_START));
    !pod.terminating && (stuck || pod.crash(now).is_some())
}

/// Whether the pod may be about to fail. One exit blames no config, but the readers that still wait
/// lose little by waiting until a second one would have come.
pub fn raises_doubt(pod: &Pod, began: Timestamp, now: Timestamp, periods: Periods) -> bool {
    let just_exited = pod.exits.is_some_and(|exits| {
        let wait = (exits.ran * 2).max(periods.soak).min(LONGEST_DOUBT);
        exits.last.as_second() >= began.as_second() && now < after(exits.last, wait)
    });
    just_exited || has_broken_down(pod, now)
}
