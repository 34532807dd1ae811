//! Judging a workload after a change has reached it.
//!
//! A verdict rests on a list of the workload's pods, and goes by the time of that list. The present
//! time only says when to look again, so an old list can neither pass nor blame a config.

mod samples;
mod soak;
mod symptoms;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    record::{Failure, Trial, Verdict, Watch, time::after},
    workload::{Facts, Obstacle, Pod, Trouble},
};
pub use samples::{SAMPLE_INTERVAL, Samples};
pub use soak::Soak;
pub use symptoms::{is_unwell, raises_doubt};

/// How long each step of the judging takes for one workload.
#[derive(Clone, Copy, Debug)]
pub struct Periods {
    pub soak: Duration,
    pub failure_window: Duration,
    pub rollout_timeout: Duration,
}

/// One list of a workload's pods.
pub struct Look<'a> {
    /// When the list was asked for.
    pub at: Timestamp,
    /// The pods that have the change.
    pub new: Vec<&'a Pod>,
    /// Whether the workload has pods and the list has none, as when the daemon may not list them.
    pub blind: bool,
    /// Whether the workload's counts are still what they were then.
    pub up_to_date: bool,
}

#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Observation<'a> {
    pub trial: &'a Trial,
    /// `None` for a trial that the first release began.
    pub watch: Option<&'a Watch>,
    pub facts: &'a Facts,
    pub look: Option<Look<'a>>,
    /// `None` unless the workload has a `healthy-if` that counts.
    pub samples: Option<&'a Samples>,
    /// When the delivery began.
    pub began: Timestamp,
    /// Whether a delivery in several steps is still going on.
    pub delivering: bool,
    /// Whether one of the trial's sources has changed again, or holds rejected content.
    pub behind: bool,
    /// Whether the workload has been given back the content that it was healthy on.
    pub reverted: bool,
    /// Whether its pins keep it on earlier content, in place of content that is rejected.
    pub turned_back: bool,
    pub periods: Periods,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    /// A list of pods from this time may decide it, if an earlier one does not.
    Undecided(Option<Timestamp>),
    /// No list of pods can change the verdict while the workload stays as it is.
    Stands,
    /// The soak has ended. The failure window ends at this time.
    Passed(Timestamp),
    Failed(Failure),
    /// A culprit is healthy on earlier content, which clears it and not the content that broke it.
    Rested,
    /// The content has outlasted the failure window.
    Good,
    /// The timeout has passed, and the pods are no evidence either way.
    Stalled,
    /// The judging ends with no verdict.
    Abandoned,
}

impl Observation<'_> {
    pub fn judge(&self, soak: &mut Option<Soak>, now: Timestamp) -> Judgement {
        match self.trial.verdict.known() {
            Some(Verdict::Running) => self.judge_rollout(soak, now),
            Some(Verdict::Failed) => self.judge_soak(soak, now).unwrap_or(Judgement::Stands),
            Some(Verdict::Passed) => self.judge_window(),
            Some(Verdict::Excused) | None => Judgement::Stands,
        }
    }

    fn judge_rollout(&self, soak: &mut Option<Soak>, now: Timestamp) -> Judgement {
        let last_blame = self.last_blame();
        // A pod that a reload takes back is still in its old trouble for a while.
        let is_its_own = |failure: &Failure| {
            failure.began <= last_blame
                && !(self.turned_back && failure.began.as_second() < self.began.as_second())
        };
        if let Some(failure) = self.failure().filter(is_its_own) {
            return Judgement::Failed(failure);
        }
        // Even a culprit counts as gone once it has been given new content that it will not try.
        if self.facts.paused || self.facts.desired == 0 {
            return Judgement::Abandoned;
        }
        if let Some(judgement) = self.judge_soak(soak, now) {
            return judgement;
        }
        let timeout = after(self.began, self.periods.rollout_timeout);
        let Some(look) = self.look.as_ref().filter(|look| look.at >= timeout) else {
            return Judgement::Undecided(self.next_deadline().into_iter().chain([timeout]).min());
        };
        // A pod that has started gets a timeout of its own. If the rollout gave up its place before
        // that verdict, the next reader would get a config that may never get ready.
        if let Some(deadline) = self.next_deadline().filter(|deadline| *deadline > look.at) {
            return Judgement::Undecided(Some(deadline));
        }
        let failed = |words: String| {
            Judgement::Failed(Failure {
                words,
                began: look.at,
                lasted: Duration::ZERO,
            })
        };
        let Facts { ready, desired, .. } = self.facts;
        match &self.trial.failure {
            Some(earlier) => failed(earlier.clone()),
            None if look.blind && ready < desired => failed(format!(
                "{ready} of {desired} pods were ready at the timeout, and restamp cannot see its pods"
            )),
            None if look.at >= last_blame => Judgement::Abandoned,
            None if self.watch.is_some_and(|watch| watch.stalled) => {
                Judgement::Undecided(Some(last_blame))
            }
            // The controller has given up, and only the next list can tell whose fault that is.
            None if self.facts.failure.is_some() && !(self.facts.observed && look.up_to_date) => {
                Judgement::Undecided(None)
            }
            None => Judgement::Stalled,
        }
    }

    /// The last time at which a failure can begin and be blamed on a rollout that has not passed.
    fn last_blame(&self) -> Timestamp {
        if self.trial.blames() {
            return Timestamp::MAX;
        }
        // The daemon may hear of a release long after it, and a long rollout makes pods late.
        let pods = self.look.iter().flat_map(|look| &look.new);
        let newest = pods.map(|pod| pod.created).max();
        let from = match newest {
            Some(newest) if self.watch.is_some_and(|watch| watch.release) => newest,
            _ => newest.unwrap_or(self.began).max(self.began),
        };
        let timeout = after(from, self.periods.rollout_timeout);
        after(
            timeout,
            self.periods.failure_window.max(Duration::from_mins(1)),
        )
    }

    /// `None` while the workload is not healthy.
    fn judge_soak(&self, soak: &mut Option<Soak>, now: Timestamp) -> Option<Judgement> {
        let facts = self.facts;
        let serves = facts.serving() && !self.delivering;
        let begins = serves && facts.observed && facts.ready >= facts.desired;
        *soak = soak
            .filter(|_| serves)
            .or(begins.then(|| Soak::new(facts, now)));
        let soak = soak.as_mut()?;
        if soak.is_short(facts, now) {
            return None;
        }
        if !soak.resume(self.look.as_ref(), now) {
            return Some(Judgement::Undecided(Some(now)));
        }
        // The counts miss a container that exits and is ready again between two updates.
        if let Some(look) = &self.look {
            let unwell = look
                .new
                .iter()
                .any(|pod| symptoms::has_broken_down(pod, look.at));
            if unwell {
                soak.since = soak.since.max(look.at);
                return Some(Judgement::Undecided(None));
            }
            let exits = look.new.iter().filter_map(|pod| Some(pod.exits?.last));
            soak.since = exits.fold(soak.since, |since, exit| since.max(exit.min(look.at)));
        }
        // Only health on the current content clears a culprit.
        let rests = self.trial.failure.is_some() && self.behind;
        if rests && !self.turned_back {
            return Some(Judgement::Undecided(None));
        }
        if let Some(samples) = self.samples {
            // A rollback needs no proof, only the end of the harm.
            let holds = if rests {
                samples.latest().is_some() && !samples.is_bad()
            } else {
                samples.has_held(soak.since, self.soak_length())
            };
            if !holds {
                return Some(self.without_proof(samples, now));
            }
        }
        let end = after(soak.since, self.soak_length());
        Some(if !self.has_looked_since(end) {
            Judgement::Undecided(Some(end))
        } else if rests {
            Judgement::Rested
        } else {
            Judgement::Passed(after(soak.since, self.periods.failure_window))
        })
    }

    /// A rate goes on showing the bad content for a while, so a fix or a rollback has until the timeout.
    fn without_proof(&self, samples: &Samples, now: Timestamp) -> Judgement {
        let timed_out = now >= after(self.began, self.periods.rollout_timeout);
        match samples.failure(self.began) {
            Some(failure) if timed_out && !self.trial.failed() => Judgement::Failed(failure),
            _ => Judgement::Undecided(None),
        }
    }

    /// The failure has shown how long a bad config can seem to work, so new content must last longer.
    fn soak_length(&self) -> Duration {
        let lasted = self.watch.and_then(|watch| watch.lasted);
        let lasted = Duration::from_secs(lasted.filter(|_| !self.reverted).unwrap_or_default());
        let proof = lasted.saturating_add(lasted / 2);
        self.periods
            .soak
            .max(proof.min(self.periods.failure_window))
    }

    fn judge_window(&self) -> Judgement {
        let Some(watch) = self.watch else {
            return Judgement::Stands;
        };
        let Some(until) = watch.until() else {
            return Judgement::Good;
        };
        // After downtime, a failure that began inside the window still counts.
        match self.failure() {
            Some(failure) if failure.began <= until => Judgement::Failed(failure),
            _ if self.has_looked_since(until) => match self.next_deadline() {
                Some(deadline) if self.lost_a_pod_by(until) => Judgement::Undecided(Some(deadline)),
                _ => Judgement::Good,
            },
            _ => Judgement::Undecided(self.next_deadline().into_iter().chain([until]).min()),
        }
    }

    /// Whether a pod that stopped being ready by `time` is still not ready.
    fn lost_a_pod_by(&self, time: Timestamp) -> bool {
        let mut pods = self.look.iter().flat_map(|look| &look.new);
        pods.any(|pod| matches!(pod.trouble, Some(Trouble::Unready { since, was_ready: true }) if since <= time))
    }

    fn has_looked_since(&self, time: Timestamp) -> bool {
        self.look.as_ref().is_some_and(|look| look.at >= time)
    }

    fn failure(&self) -> Option<Failure> {
        let look = self.look.as_ref()?;
        let of_pod = |pod: &&Pod| symptoms::failure(pod, self.began, look.at, self.periods);
        let first = look
            .new
            .iter()
            .filter_map(of_pod)
            .min_by_key(|failure| failure.began);
        let of_metric = || {
            self.samples
                .filter(|_| !self.trial.blames())?
                .failure(self.began)
        };
        first
            .or_else(|| self.controller_failure(look))
            .or_else(of_metric)
    }

    /// A controller also gives up on pods that the cluster never ran, which blames no config.
    fn controller_failure(&self, look: &Look<'_>) -> Option<Failure> {
        let facts = self.facts;
        let words = facts.failure.clone().filter(|_| facts.observed)?;
        let troubles = || look.new.iter().filter_map(|pod| pod.trouble.as_ref());
        let is_blocked = |trouble: &Trouble| matches!(trouble, Trouble::Blocked(_));
        let setting_up = look.new.iter().any(|pod| pod.setting_up);
        let never_ran = facts.refusal.is_some() || setting_up || troubles().any(is_blocked);
        let excused = never_ran && troubles().all(is_blocked);
        let aborted = facts.obstacle == Some(Obstacle::Aborted);
        (aborted || (look.up_to_date && !excused)).then_some(Failure {
            words,
            began: look.at,
            lasted: Duration::ZERO,
        })
    }

    /// When the first of the new pods that are not ready will have failed.
    fn next_deadline(&self) -> Option<Timestamp> {
        let look = self.look.as_ref()?;
        let deadlines = look
            .new
            .iter()
            .filter_map(|pod| symptoms::deadline(pod, self.periods));
        deadlines.filter(|deadline| *deadline > look.at).min()
    }
}
