//! A workload's state, why it is in that state, and what happens next.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Config, Doubt, SeenPod, Sight, State,
    health::Health,
    setback::{Setback, SetbackKind, fix},
};
use crate::{
    pin::{Pin, Pins},
    plan::{Asker, Assessment, Blame, Blocker, Finding, Resolved, Retry, Route, Subject},
    policy::Hold,
    record::{Cause, Failure, FailureKind, Phase, Record, Rejected, Rejecter, Trial},
    source::{self, SourceId},
    workload::{PARTITIONED, Pod, Trouble, WorkloadId},
};

pub(super) struct Judgement {
    pub state: State,
    /// Empty for a workload that is `Current` with nothing to remark on.
    pub reasons: Vec<String>,
    /// What happens if nobody acts.
    pub next: String,
    pub setback: Option<Setback>,
}

pub(super) fn is(state: State, reason: impl Into<String>, next: impl Into<String>) -> Judgement {
    Judgement {
        state,
        reasons: vec![reason.into()],
        next: next.into(),
        setback: None,
    }
}

impl Judgement {
    pub(super) fn with_setback(
        mut self,
        kind: SetbackKind,
        sources: BTreeSet<SourceId>,
        what: String,
        step: String,
    ) -> Self {
        self.setback = Some(Setback {
            kind,
            sources,
            what,
            step,
        });
        self
    }
    fn and(mut self, more: impl IntoIterator<Item = String>) -> Self {
        self.reasons.extend(more);
        self
    }

    /// Whatever else holds for the workload, no daemon is going to act on it.
    fn over_budget(self) -> Self {
        let state = match self.state {
            State::Failed => State::Failed,
            _ => State::Held,
        };
        let reason = "the daemon does not follow it, because this namespace's workloads take more memory than --namespace-memory allows";
        let next = "no change reaches it until there is room: delete or shrink workloads here, or raise that flag";
        is(state, reason, next).and(self.reasons)
    }

    /// Pods that may have had old content from kubelet's cache may keep it for good, and nothing can tell.
    pub fn given_cache(self, health: &Health<'_>) -> Self {
        let cached = health.each().find_map(|(_, config)| match config {
            Config::Unknown(doubt @ Doubt::Cached(_)) => Some(doubt),
            _ => None,
        });
        match cached.filter(|_| self.state == State::Current) {
            Some(doubt) => {
                let next = "nothing, until the content has a new name or is pinned";
                is(State::Held, doubt.to_string(), next).and(self.reasons)
            }
            None => self,
        }
    }

    /// A workload whose pinned copy is gone runs only until a pod has to start.
    pub fn given_copies(self, pins: &Pins, sight: &Sight<'_>) -> Self {
        let is_own = |pin: &&Pin| pins.get(&pin.source) == Some(pin.digest);
        let Some(pin) = sight.lost_copies.iter().find(is_own) else {
            return self;
        };
        let reason = format!(
            "the copy {} of {} is gone, so new pods read the source itself, and old ones cannot restart",
            pin.digest.copy_name(),
            pin.source
        );
        if !matches!(self.state, State::Current | State::RolledBack) {
            return self.and([reason]);
        }
        let next = "the daemon makes the copy again if it can; if not, run `restamp proceed KIND/NAME` and `restamp restart KIND/NAME`";
        is(State::Failed, reason, next).and(self.reasons)
    }
}

pub(super) struct Case<'a> {
    pub subject: &'a Subject,
    pub resolved: &'a Resolved,
    pub assessment: &'a Assessment,
    pub health: &'a Health<'a>,
    /// All its pods, those on their way out too.
    pub seen: &'a [SeenPod],
    pub now: Timestamp,
}

impl Case<'_> {
    pub fn judge(&self) -> Judgement {
        if let Some(why) = &self.resolved.policy.unmanaged {
            return is(State::Unmanaged, why, "nothing");
        }
        let health = self.health;
        let Some(record) = self.subject.stored.record() else {
            let next = "a daemon for this namespace adopts it, with no restart";
            return is(State::Pending, "it has no record yet", next).and(health.complaints(false));
        };
        let judgement = match self.undelivered(record) {
            other if self.assessment.has_rejected(record) => {
                let waits = other.into_iter().flat_map(|other| other.reasons);
                self.rolled_back(record).and(waits)
            }
            Some(judgement) => judgement.and(health.complaints(false)),
            None => self
                .failed(record)
                .or_else(|| self.exited(record))
                .or_else(|| self.rolling(record))
                .or_else(|| unproven(record))
                .unwrap_or_else(|| self.at_rest(record)),
        };
        let judgement = judgement.and(health.rejected());
        if record.is_over_budget() {
            return judgement.over_budget();
        }
        judgement
    }

    /// The workload's pins keep rejected content from it, which must not hide that it fails even so.
    fn rolled_back(&self, record: &Record) -> Judgement {
        let (ids, blank) = (&self.assessment.rejected, Rejected::default());
        let (sources, rejected) = (source::list(ids), record.rejected().unwrap_or(&blank));
        let keys = ids.iter().filter_map(|id| rejected.failed_keys(id));
        let keys: Vec<_> = keys.map(|keys| format!(" ({keys})")).collect();
        let rejection = format!(
            "the content of {sources}{} is rejected, and its pods are pinned to earlier content",
            keys.concat()
        );
        let retry =
            Retry::next(record, self.assessment, &Blame::default()).map(|retry| match retry.at {
                at if at > self.now => format!(
                    "restamp tries {sources} again at {at:.0}, because {}",
                    retry.why
                ),
                _ => format!(
                    "restamp is about to try {sources} again, because {}",
                    retry.why
                ),
            });
        if let Some(failure) = record.phase().failure()
            && record.phase().has_failed()
            && record.has_rolled_back()
        {
            let reason = format!("its rollback has failed too: {}", failure.words);
            let next = retry.unwrap_or_else(|| "nothing, until it recovers".to_owned());
            let step =
                "look for a cause outside its config, such as a service that it needs".to_owned();
            let judgement = is(State::Failed, &reason, next).and([rejection]);
            return judgement.with_setback(SetbackKind::Down, ids.clone(), reason, step);
        }
        if let Some(failed) = self.failed(record) {
            return failed.and([rejection]);
        }
        let as_it_is = format!(
            "a new image, or `restamp proceed {}`, would deliver the rejected content as it is",
            self.subject.workload.id
        );
        let stays = || "its pods stay on the earlier content".to_owned();
        let next = format!("{}; {as_it_is}", retry.unwrap_or_else(stays));
        let kind = match rejected.by {
            Rejecter::Person => SetbackKind::Undone,
            Rejecter::Failure => SetbackKind::RolledBack,
            Rejecter::OtherReaders => SetbackKind::TakenBack,
        };
        let step = fix(ids, rejected.kind == FailureKind::LockedOut);
        is(State::RolledBack, rejection, next)
            .with_setback(kind, ids.clone(), rejected.reason.clone(), step)
            .and([rejected.reason.clone()])
            .and(record.task().and_then(|task| task.note.clone()))
            .and(self.health.complaints(false))
    }

    /// A change that waits, or a source that new pods would lack.
    fn undelivered(&self, record: &Record) -> Option<Judgement> {
        if let Some(missing) = self.assessment.missing() {
            let next =
                "nothing restarts until it is there, and then only if the pods have other content";
            return Some(is(State::Held, missing.to_string(), next));
        }
        if !self.assessment.changed.is_empty() {
            return Some(self.changed(record));
        }
        // The daemon may be holding it for a source that this caller cannot see.
        let waiting = record.waiting().filter(|waiting| waiting.holds())?;
        let mut findings = self.assessment.findings.values();
        let next = "nothing restarts until that is fixed";
        findings
            .any(|finding| matches!(finding, Finding::Failed(_) | Finding::Unseen))
            .then(|| is(State::Held, &waiting.reason, next))
    }

    fn changed(&self, record: &Record) -> Judgement {
        let managed = Some((self.resolved, self.assessment));
        let route = Route::new(self.subject, managed, Asker::Observer, self.now);
        let changed = format!("{} changed", source::list(&self.assessment.changed));
        let deliver = format!("the daemon runs the {} strategy", route.strategy);
        let waits = |holds: bool, why: &str, next: String| {
            let state = if holds { State::Held } else { State::Pending };
            is(state, format!("{changed}; {why}"), next)
        };
        let ends = |holds: bool| match &route.blocker {
            Some(Blocker::Held(Hold::Workload | Hold::Namespace | Hold::Source(_))) => {
                format!("{deliver} after `restamp unhold`")
            }
            _ if holds => format!("nothing, until that is put right; then {deliver}"),
            _ => format!("{deliver} once that has ended"),
        };
        if let Some((sources, what)) = failed_check(record, &route) {
            let why = record
                .waiting()
                .filter(|it| it.holds())
                .map(|it| it.reason.clone());
            let why = why.or(route.blocker.as_ref().map(ToString::to_string));
            let next = format!(
                "nothing restarts; if the value is meant, `restamp proceed {}` delivers it",
                sources.first().map(ToString::to_string).unwrap_or_default()
            );
            let step = fix(&sources, false);
            let held = waits(true, why.as_ref().unwrap_or(&what), next);
            return held.with_setback(SetbackKind::FailedCheck, sources, what, step);
        }
        if let Some(waiting) = record.waiting() {
            let id = &self.subject.workload.id;
            let next = match (waiting.cause, waiting.until) {
                (Cause::Halt, _) if waiting.is_for_other_namespaces() => format!(
                    "it follows once the source is fixed, or after `restamp proceed {id}`; with -A that ends the halt in all namespaces"
                ),
                (Cause::Halt, _) => format!(
                    "it follows once the culprit is healthy, or after `restamp proceed {id}`"
                ),
                (Cause::Wave, _) => {
                    format!("{deliver} in a later wave, or at once after `restamp proceed {id}`")
                }
                (Cause::Notified, _) => "nothing, until it is restarted by other means".to_owned(),
                (_, Some(until)) => format!("{deliver} by {until:.0}"),
                (_, None) => ends(waiting.holds()),
            };
            let judgement = waits(waiting.holds(), &waiting.reason, next);
            let Some(halt) = record.halt().filter(|halt| halt.is_from_elsewhere()) else {
                return judgement;
            };
            let (sources, what) = (
                BTreeSet::from([halt.source.clone()]),
                waiting.reason.clone(),
            );
            let step = fix(&sources, false);
            return judgement.with_setback(SetbackKind::HaltedElsewhere, sources, what, step);
        }
        match &route.blocker {
            Some(blocker @ Blocker::Window(opens)) => waits(
                false,
                &blocker.to_string(),
                format!("{deliver} at {opens:.0}"),
            ),
            Some(blocker) => waits(blocker.holds(), &blocker.to_string(), ends(blocker.holds())),
            None if route.strategy.traits().reports() => {
                is(State::Pending, &changed, "the daemon reports it")
            }
            None => is(
                State::Pending,
                &changed,
                format!("{deliver} after the quiet period"),
            ),
        }
    }

    /// A rollout that is stuck may have failed too. It then stays `Failed`, and has the cause of both.
    fn failed(&self, record: &Record) -> Option<Judgement> {
        match (self.stuck(record), self.failure(record)) {
            (Some(stuck), Some(failure)) if stuck.state != State::Failed => {
                Some(match failure.setback {
                    Some(_) => failure,
                    None => Judgement {
                        state: State::Failed,
                        ..stuck.and(failure.reasons)
                    },
                })
            }
            (stuck, failure) => stuck.or(failure),
        }
    }

    /// Only the daemon blames a failure on a change. Any other failure is told without a cause.
    fn failure(&self, record: &Record) -> Option<Judgement> {
        let (workload, health) = (&self.subject.workload, self.health);
        let facts = &workload.facts;
        if let Phase::Failed(it) | Phase::Down(it) = record.phase() {
            return Some(blamed(workload.pod_owner().0, &it.trial, &it.failure));
        }
        let next = "nothing, until its config or template is fixed";
        if let Some(failure) = &facts.failure
            && (facts.stale > 0 || (facts.observed && health.is_short()))
        {
            return Some(is(State::Failed, failure, next).and(health.complaints(false)));
        }

        // Some apps keep their standbys unready, which is no failure while another pod serves.
        let times_out = health.is_down() || is_judged(record);
        let mut pods = health.each().filter(|(pod, config)| {
            health.desired > 0 && !self.is_about_to_be_mended(record, pod, config)
        });
        let (pod, _) =
            pods.find(|(pod, _)| health.is_crashing(pod) || (times_out && health.has_failed(pod)))?;
        let next = format!(
            "nothing, until it recovers; see `kubectl describe pod {} -n {}`",
            pod.name, workload.namespace
        );
        Some(is(State::Failed, health.describe(pod), next))
    }

    /// Whether a delivery that is under way has yet to reach the pod.
    fn is_about_to_be_mended(&self, record: &Record, pod: &Pod, config: &Config) -> bool {
        let workload = &self.subject.workload;
        let facts = &workload.facts;
        let is_replaced = !facts.paused && facts.partial.is_none();
        if pod.is_outdated(workload) {
            return is_replaced;
        }
        let under_way = record.task().is_some() || record.phase().is_recovering();
        let is_older = record.restart().is_some_and(|it| {
            pod.starts
                .iter()
                .all(|start| start.as_second() < it.at.as_second())
        });
        // No delivery is coming for a pod that is stale because content is rejected.
        let awaits_change = *config == Config::Stale && self.assessment.rejected.is_empty();
        awaits_change || (under_way && is_older) || (!facts.observed && is_replaced)
    }

    /// One exit blames no config, but nothing is well until a second would have come.
    fn exited(&self, record: &Record) -> Option<Judgement> {
        let trial = record
            .phase()
            .open_trial()
            .filter(|_| !record.phase().is_broken())?;
        let pod = self.health.just_exited(trial.since)?;
        let sources: BTreeSet<_> = trial.suspects().cloned().collect();
        let what = self.health.describe(pod);
        let step = format!(
            "see why with `kubectl logs --previous {} -n {}`; `restamp undo {}` takes the change back now",
            pod.name,
            self.subject.workload.namespace,
            to_undo(self.subject.workload.pod_owner().0, trial)
        );
        let next = "if it exits again, the change has failed";
        Some(is(State::Rolling, &what, next).with_setback(SetbackKind::Exited, sources, what, step))
    }

    /// The record is up to date, and the pods have yet to follow.
    fn rolling(&self, record: &Record) -> Option<Judgement> {
        let (facts, health) = (&self.subject.workload.facts, self.health);
        let seen_stale = health
            .each()
            .filter(|(_, config)| **config == Config::Stale);
        let seen_stale = if health.desired > 0 {
            seen_stale.count() as u64
        } else {
            0
        };
        let count = if facts.stale > 0 {
            facts.stale
        } else {
            seen_stale
        };
        let stale = format!("{count} of {} pods are stale", facts.pods.max(count));

        let judgement = if let Some(task) = record.task() {
            let begun = || format!("the {} strategy has begun", task.strategy);
            let reason = task.note.clone().unwrap_or_else(begun);
            is(State::Rolling, reason, "the daemon carries on")
        } else if count > 0 && facts.paused {
            let reason = format!("{stale}: it is paused");
            is(State::Pending, reason, "one rollout follows the resume")
        } else if let Some(why) = facts.partial.filter(|_| count > 0) {
            // A pod below a partition comes back from its old template, however often it is deleted.
            let next = if facts.on_delete {
                "nothing, until they are deleted; the evict strategy would do that"
            } else if why == PARTITIONED {
                "nothing, until you lower the partition; a pod that is deleted comes back on its old config"
            } else {
                "nothing, until its own controller is told to replace them"
            };
            is(State::Pending, format!("{stale}: {why}"), next)
        } else if let Some(pod) = self.jamming_pods().next() {
            let next = format!(
                "its controller waits for pod {} to be ready, or for `{}`",
                pod.name,
                self.delete_command(pod)
            );
            is(State::Rolling, stale, next)
        } else if facts.unpromoted {
            let reason = format!("{stale}: its active Service still selects the old pods");
            let next = "they serve until it is promoted, by its controller or by `kubectl argo rollouts promote`";
            is(State::Rolling, reason, next)
        } else if count > 0 {
            is(State::Rolling, stale, "its controller replaces them")
        } else if facts.rolling() {
            let reason = "its controller has not seen the latest change yet";
            is(State::Rolling, reason, "it catches up")
        } else if let Phase::Fixing(it) | Phase::RollingBack(it) = record.phase() {
            let failure = &it.failure.words;
            let reason = format!("a fix is being tried; before it, {failure}");
            is(
                State::Rolling,
                reason,
                "the failure ends once it has stayed healthy",
            )
        } else {
            return None;
        };
        Some(judgement.and(health.complaints(is_judged(record))))
    }

    /// No old pod is left, so what remains is whether the pods are ready.
    fn at_rest(&self, record: &Record) -> Judgement {
        let health = self.health;
        let judged = is_judged(record);
        let is_blocked = |pod: &Pod| matches!(pod.trouble, Some(Trouble::Blocked(_)));
        let lacks_pods = health.is_down() || (health.is_short() && judged);
        let (state, next) = if health.refusal.is_some() && health.is_short()
            || lacks_pods && health.worst().is_some_and(is_blocked)
        {
            (State::Pending, "nothing, until that is fixed".to_owned())
        } else if lacks_pods && holds_others_up(record) {
            (
                State::Rolling,
                "other readers follow once all its pods are ready".to_owned(),
            )
        } else if lacks_pods {
            (State::Rolling, "its pods get ready, or it fails".to_owned())
        } else {
            let strategy = self.resolved.policy.strategy;
            (
                State::Current,
                format!("a change runs the {strategy} strategy"),
            )
        };
        Judgement {
            state,
            reasons: health.complaints(lacks_pods),
            next,
            setback: None,
        }
    }
}

fn unproven(record: &Record) -> Option<Judgement> {
    let reason = format!("its healthy-if has no verdict: {}", record.unproven()?);
    Some(is(
        State::Held,
        reason,
        "other readers wait until it has one, or for `restamp proceed`",
    ))
}

/// The sources that a check holds back from this very workload, and what it found.
fn failed_check(record: &Record, route: &Route) -> Option<(BTreeSet<SourceId>, String)> {
    if let Some(Blocker::Check(fault)) = &route.blocker {
        return (fault.until.is_none()).then(|| ([fault.source.clone()].into(), fault.to_string()));
    }
    let failed = record
        .failed_command()
        .filter(|_| record.is_held_by_command())?;
    let sources = record.held_by_checks().cloned().collect();
    Some((sources, format!("its check {}", failed.words)))
}

/// The target of the `restamp undo` that takes `trial` back. Going back on a source alone would leave a release's template.
fn to_undo(workload: &WorkloadId, trial: &Trial) -> String {
    match trial.suspects().collect::<Vec<_>>()[..] {
        [id] if !trial.release => id.to_string(),
        _ => workload.to_string(),
    }
}

fn blamed(workload: &WorkloadId, trial: &Trial, failure: &Failure) -> Judgement {
    let suspects: BTreeSet<_> = trial.suspects().cloned().collect();
    let (sources, words) = (source::list(&suspects), &failure.words);
    let reason = if trial.release {
        format!("after a release in which {sources} changed, {words}")
    } else {
        format!("after {sources} changed, {words}")
    };
    let undone = to_undo(workload, trial);
    let fix = fix(&suspects, failure.kind == FailureKind::LockedOut);
    let step = format!("{fix}, or run `restamp undo {undone}`");
    let next = if trial.unstaged {
        "nothing holds the change back from other readers"
    } else {
        "other readers are halted until it is healthy"
    };
    is(State::Failed, &reason, next).with_setback(SetbackKind::Failed, suspects, reason, step)
}

/// Whether a delivery has yet to outlast its failure window.
fn is_judged(record: &Record) -> bool {
    record.phase().open_trial().is_some() || record.unjudged().is_some()
}

fn holds_others_up(record: &Record) -> bool {
    matches!(record.phase(), Phase::Trying(trial) if !trial.unstaged)
}
