//! Judging a workload after a change has reached it.

use jiff::Timestamp;

use super::Pacing;
use crate::{
    record::{Canary, Restart, Verdict, time::after},
    workload::{Pod, Traits, Workload},
};

/// An unbroken stretch of health. It is not stored, so after a crash it begins again.
#[derive(Clone, Copy, Debug)]
pub struct Soak {
    since: Timestamp,
    /// How many pods were wanted when the soak began. Adding more does not break it.
    pods: u64,
}

pub struct Observation<'a> {
    pub workload: &'a Workload,
    pub restart: &'a Restart,
    pub pods: &'a [Pod],
    /// Whether a delivery in several steps is still going on.
    pub delivering: bool,
    /// Whether one of the canary's sources has changed again.
    pub behind: bool,
}

pub enum Judgement {
    /// Nothing changes. The time is when it will, if nothing else happens first.
    Undecided(Option<Timestamp>),
    Passed,
    Failed(String),
    /// The judging ends with no verdict.
    Abandoned,
}

impl Observation<'_> {
    fn failure(&self) -> Option<String> {
        let facts = &self.workload.facts;
        if facts.observed && facts.failure.is_some() {
            return facts.failure.clone();
        }
        let mut new = self
            .pods
            .iter()
            .filter(|pod| !pod.terminating && self.is_new(pod));
        new.find_map(|pod| {
            Some(format!(
                "its new pod {} is in {}",
                pod.name,
                pod.crash.as_ref()?
            ))
        })
    }

    fn is_new(&self, pod: &Pod) -> bool {
        if self.restart.strategy.is(Traits::restamps) {
            pod.stamp == self.workload.stamp
        } else {
            pod.created.as_second() >= self.restart.at.as_second()
        }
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

pub fn judge(
    canary: &Canary,
    seen: &Observation<'_>,
    soak: &mut Option<Soak>,
    pacing: &Pacing,
    now: Timestamp,
) -> Judgement {
    if !matches!(
        canary.verdict.known(),
        Some(Verdict::Running | Verdict::Failed)
    ) {
        return Judgement::Undecided(None);
    }
    *soak = seen.soak(*soak, now);
    if let Some(soak) = soak {
        let end = after(soak.since, pacing.soak);
        // Only health on the current content clears a culprit.
        if canary.failure.is_some() && seen.behind {
            return Judgement::Undecided(None);
        }
        return if now >= end {
            Judgement::Passed
        } else {
            Judgement::Undecided(Some(end))
        };
    }
    if canary.failed() {
        return Judgement::Undecided(None);
    }
    if let Some(failure) = seen.failure() {
        return Judgement::Failed(failure);
    }
    // Even a culprit counts as gone once it has been given new content that it will not try.
    let facts = &seen.workload.facts;
    if facts.paused || facts.desired == 0 {
        return Judgement::Abandoned;
    }
    let timeout = after(seen.restart.at, pacing.rollout_timeout);
    if now < timeout {
        return Judgement::Undecided(Some(timeout));
    }
    canary
        .failure
        .clone()
        .map_or(Judgement::Abandoned, Judgement::Failed)
}
