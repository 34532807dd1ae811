//! Judging a workload after its restart.

use jiff::Timestamp;

use super::{Pacing, Restart, Trial, Verdict, timing::after};
use crate::workload::{Pod, Strategy, Workload};

/// An unbroken stretch of health. It is not stored, so after a crash it begins again.
#[derive(Clone, Copy, Debug)]
pub struct Soak {
    since: Timestamp,
    /// The pods that were wanted when it began. More being added does not break it.
    pods: u64,
}

pub struct Observation<'a> {
    pub workload: &'a Workload,
    pub restart: &'a Restart,
    pub pods: &'a [Pod],
    /// Whether a delivery in several steps is still going on.
    pub delivering: bool,
    /// Whether one of the trial's sources has changed again.
    pub behind: bool,
    /// Whether it still has the template that it was restarted on.
    pub same_template: bool,
}

impl Observation<'_> {
    fn failure(&self) -> Option<String> {
        let facts = &self.workload.facts;
        let new = |pod: &&Pod| match self.restart.strategy {
            Strategy::Rollout => pod.stamp == self.workload.stamp,
            _ => pod.created.as_second() >= self.restart.at.as_second(),
        };
        let crash = |pod: &Pod| {
            Some(format!(
                "its new pod {} is in {}",
                pod.name,
                pod.crash.as_ref()?
            ))
        };
        let crashed = || {
            self.pods
                .iter()
                .filter(|pod| !pod.terminating)
                .filter(new)
                .find_map(crash)
        };
        facts
            .failure
            .clone()
            .filter(|_| facts.observed)
            .or_else(crashed)
    }

    /// Health on another template clears the workload, but says nothing for the content: it may no longer read it.
    fn passed(&self, trial: &Trial) -> Trial {
        let mut passed = Trial {
            verdict: Verdict::Passed,
            failure: None,
            ..trial.clone()
        };
        if !self.same_template {
            passed
                .sources
                .iter_mut()
                .for_each(|(_, digest)| digest.clear());
        }
        passed
    }

    fn soak(&self, soak: Option<Soak>, now: Timestamp) -> Option<Soak> {
        let facts = &self.workload.facts;
        let healthy = |pods: u64| {
            facts.serving() && !self.delivering && facts.ready >= pods.min(facts.desired)
        };
        match soak {
            Some(soak) if healthy(soak.pods) => Some(soak),
            _ => (facts.observed && healthy(facts.desired)).then_some(Soak {
                since: now,
                pods: facts.desired,
            }),
        }
    }
}

/// The trial as it stands now, or `None` if it ends with no verdict; and when to look again.
pub fn judge(
    trial: &Trial,
    seen: &Observation<'_>,
    soak: &mut Option<Soak>,
    pacing: &Pacing,
    now: Timestamp,
) -> (Option<Trial>, Option<Timestamp>) {
    let with = |verdict, failure| {
        Some(Trial {
            verdict,
            failure,
            ..trial.clone()
        })
    };
    let unchanged = Some(trial.clone());
    if matches!(trial.verdict, Verdict::Passed | Verdict::Excused) {
        return (unchanged, None);
    }
    *soak = seen.soak(*soak, now);
    if let Some(soak) = soak {
        let end = after(soak.since, pacing.soak);
        return match trial.failure {
            // Only health on the current content clears a culprit.
            Some(_) if seen.behind => (unchanged, None),
            _ if now >= end => (Some(seen.passed(trial)), None),
            _ => (unchanged, Some(end)),
        };
    }
    if trial.verdict == Verdict::Failed {
        return (unchanged, None);
    }
    if let Some(failure) = seen.failure() {
        return (with(Verdict::Failed, Some(failure)), None);
    }
    let facts = &seen.workload.facts;
    let timeout = after(seen.restart.at, pacing.rollout_timeout);
    // Even a culprit counts as gone once it has been given new content that it will not try.
    if facts.paused || facts.desired == 0 {
        return (None, None);
    }
    if now < timeout {
        return (unchanged, Some(timeout));
    }
    (
        trial
            .failure
            .clone()
            .and_then(|failure| with(Verdict::Failed, Some(failure))),
        None,
    )
}
