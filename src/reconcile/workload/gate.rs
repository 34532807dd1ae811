//! Whether a waiting change may be delivered now, as far as the workload itself is concerned.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Draft, Pass, WorkloadState,
    change::Change,
    restart_loop::{Loop, LoopSigns},
};
use crate::{
    plan::{Asker, Route, judge::is_unwell},
    reconcile::{
        BusyCheck,
        staging::{Candidate, Health, Novelty, Rank, Risk},
        timing::gap,
        wait::{Flapping, Wait},
    },
    record::{Cause, Phase, time::after},
    workload::{Facts, Obstacle, Traits},
};

/// Readers of one change come due a moment apart. One that is due within this time keeps its place.
const GRACE: Duration = Duration::from_secs(2);
/// The longest that new content of a source waits for the rollback from its last content.
const FIX_WAITS: Duration = Duration::from_mins(1);
/// How long a pod that has started on half of a change may stay unready, and how often that is looked at.
const MIXTURE_WAITS: Duration = Duration::from_secs(15);
const MIXTURE_POLL: Duration = Duration::from_secs(2);
const BUSY_POLL: Duration = Duration::from_secs(5);

pub struct Gate {
    pub route: Route,
    pub state: GateState,
    /// Whether a pod fails on a live source's new content beside a pinned source's old content.
    fails_on_mixture: bool,
}

pub enum GateState {
    Open,
    /// Only time stands in the way.
    OpensAt(Timestamp, Wait),
    Closed(Wait),
}

impl Gate {
    pub fn wait(&self) -> Option<&Wait> {
        match &self.state {
            GateState::Open => None,
            GateState::OpensAt(_, wait) | GateState::Closed(wait) => Some(wait),
        }
    }

    /// Whether readers of a higher order go without waiting for this workload, because it may wait for days.
    fn is_passed_over(&self) -> bool {
        let lasts = |wait: &Wait| match wait {
            // The restart is tried again, and may work at any moment.
            Wait::Refused(_) => false,
            _ => matches!(wait.cause(), Cause::Hold | Cause::Window),
        };
        !self.route.traits.can_wait() || self.wait().is_some_and(lasts)
    }

    /// When the gate is open, if only time stands in the way.
    pub fn opens_at(&self, now: Timestamp) -> Option<Timestamp> {
        match &self.state {
            GateState::Open => Some(now),
            GateState::OpensAt(time, _) => Some(*time),
            GateState::Closed(_) => None,
        }
    }
}

impl WorkloadState {
    pub(super) fn gate(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) -> Option<Gate> {
        let change = self.changes.current()?.clone();
        let asker = Asker::Daemon {
            forced: change.forced(),
            task: draft.record.task(),
        };
        let managed = (&draft.view.resolved, &*draft.assessment);
        let route = Route::new(&draft.view.subject, Some(managed), asker, pass.now);
        let signs = LoopSigns::of(draft, &change, pass).filter(|_| route.traits.replaces_pods());
        let restart_loop = signs.map_or(Loop::No, |signs| signs.verdict());
        let quiet_at = change.quiet_at(
            draft.view.debounce(pass.settings),
            pass.settings.pacing.max_wait,
        );
        let is_quiet = route.blocker.is_none() && pass.now >= quiet_at;
        let check = if route.traits.can_wait() {
            self.check_by_command(draft, is_quiet, pass)
        } else {
            None
        };
        self.checking = check == Some(Wait::Checking)
            && route.blocker.is_none()
            && quiet_at <= after(pass.now, GRACE);
        if check == Some(Wait::Checking) && pass.now < quiet_at {
            wake_for_turn(quiet_at, pass);
        }
        let draft = &*draft;
        let facts = &draft.view.subject.workload.facts;
        if draft.keeps_old_pods() && (facts.ready < facts.desired || draft.may_be_released()) {
            self.pods.poll(BUSY_POLL, &draft.view.subject, pass);
        }
        let closed = match &route.blocker {
            Some(blocker) => Some(Wait::Blocked(blocker.clone())),
            None if matches!(check, Some(Wait::CheckFailed { .. })) => check.clone(),
            None if is_going_back(draft, pass) => Some(Wait::RollingBack),
            None if restart_loop == Loop::Proven => Some(Wait::Loop(flapping(draft, pass))),
            None => self.busy(draft, &change, route.traits, pass),
        };
        let state = if let Some(wait) = closed {
            if let Some(until) = wait.until() {
                pass.out.wake_at(until);
            }
            GateState::Closed(wait)
        } else {
            let mut timers = self.timers(draft, &change, route.traits, pass);
            // The window might close in the meantime, which would cost far more than this wait.
            if let (Loop::Suspected(until), None) =
                (restart_loop, &draft.view.resolved.policy.windows)
            {
                timers.push((
                    until,
                    Wait::LoopSuspected {
                        sources: flapping(draft, pass),
                        until,
                    },
                ));
            }
            match timers.into_iter().max_by_key(|(end, _)| *end) {
                Some((end, wait)) if end > pass.now => {
                    wake_for_turn(end, pass);
                    GateState::OpensAt(end, wait)
                }
                // The workload keeps its place, so that no other reader gets the change before the check has ended.
                _ if check.is_some() => GateState::OpensAt(after(pass.now, GRACE), Wait::Checking),
                _ => GateState::Open,
            }
        };
        Some(Gate {
            route,
            state,
            fails_on_mixture: self.fails_on_mixture(draft, &change, pass),
        })
    }

    /// A pod that starts while such a change waits gets a config set that never existed, and would not without restamp.
    fn fails_on_mixture(&mut self, draft: &Draft, change: &Change, pass: &mut Pass<'_>) -> bool {
        let (subject, pins) = (&draft.view.subject, &draft.view.resolved.pinned.pins);
        let changed = &draft.assessment.changed;
        let pinned = changed.iter().filter(|id| pins.get(id).is_some()).count();
        let facts = &subject.workload.facts;
        if pinned == 0
            || pinned == changed.len()
            || facts.ready >= facts.desired
            || draft.record.halt().is_some()
        {
            return false;
        }
        self.pods.poll(MIXTURE_POLL, subject, pass);
        let Some((pods, at)) = self.pods.latest_with_time() else {
            return false;
        };
        let started = pods
            .iter()
            .filter(|pod| pod.pinned && !pod.ready && pod.started_between(change.made(), at));
        started.into_iter().any(|pod| {
            pod.exits.is_some()
                || pod
                    .starts
                    .iter()
                    .all(|start| after(*start, MIXTURE_WAITS) <= at)
        })
    }

    /// What the last busy check makes the restart wait for. The check is repeated while it does.
    fn busy(
        &mut self,
        draft: &Draft,
        change: &Change,
        traits: Traits,
        pass: &mut Pass<'_>,
    ) -> Option<Wait> {
        // The sync that brought a deferred release may be waiting for its rollout.
        if !traits.can_wait() || draft.record.deferral().is_some() {
            return None;
        }
        let subject = &draft.view.subject;
        let BusyCheck {
            only_restamped,
            syncing,
        } = self.busy_check.latest()?;
        let disturbs_user = traits.restamps() && !only_restamped;
        let until = after(change.since(), pass.settings.pacing.max_busy_wait);
        let wait = match &subject.workload.facts.obstacle {
            Some(Obstacle::Aborted) if disturbs_user => Wait::Aborted,
            _ if pass.now >= until => return None,
            Some(Obstacle::Updating) if disturbs_user => Wait::Updating { until },
            _ => Wait::Syncing {
                owner: syncing.clone()?,
                until,
            },
        };
        self.busy_check.poll(BUSY_POLL, subject, pass);
        Some(wait)
    }

    /// Each time that must have passed, with the wait to report until it has.
    fn timers(
        &self,
        draft: &Draft,
        change: &Change,
        traits: Traits,
        pass: &Pass<'_>,
    ) -> Vec<(Timestamp, Wait)> {
        let debounce = draft.view.debounce(pass.settings);
        let max_wait = pass.settings.pacing.max_wait;
        let deadline = change.deadline(debounce, max_wait);
        let mut timers = vec![(
            change.quiet_at(debounce, max_wait),
            Wait::Editing { deadline },
        )];
        if let Some(period) = draft.view.resolved.policy.delay {
            let until = after(change.since(), period);
            timers.push((until, Wait::Gathering { period, until }));
        }
        // Somebody asked for a deferred release, so it is no sign of a flapping source.
        if let Some(last) = draft.record.restart()
            && draft.record.deferral().is_none()
            && traits.can_wait()
            && (last.strategy.traits().can_wait() || traits.fills_slots())
        {
            let min_interval = draft.view.min_interval(pass.settings);
            // The way back from a failure is no sign of a flapping source.
            let recovers = draft.record.phase().is_broken() && draft.restores();
            let gap = gap(min_interval, if recovers { 0 } else { last.streak });
            let until = after(last.at, gap);
            if gap > min_interval {
                let sources = flapping(draft, pass);
                timers.push((until, Wait::Flapping { sources, until }));
            } else {
                timers.push((until, Wait::Interval { gap, until }));
            }
        }
        if traits.restamps()
            && let Some(until) = self.contention.backoff_until()
        {
            timers.push((until, Wait::Contested { until }));
        }
        if let Some((retry, why)) = self.writer.refusal() {
            timers.push((retry, Wait::Refused(why.to_owned())));
        }
        timers
    }

    /// Sets what staging should know of this workload's change.
    pub fn update_candidate(&mut self, draft: Option<&Draft>, now: Timestamp) {
        if let Some(draft) = draft {
            self.passed_over = draft.gate.as_ref().is_some_and(Gate::is_passed_over);
            self.candidate = self.candidate(draft, now).map(Box::new);
        } else if self.changes.current().is_none() || self.writer.is_sending_restart() {
            self.candidate = None;
        } else if let Some(candidate) = &mut self.candidate {
            // A workload that is busy with a read or a write keeps its place.
            candidate.ready = false;
        }
    }

    fn candidate(&self, draft: &Draft, now: Timestamp) -> Option<Candidate> {
        let gate = draft.gate.as_ref()?;
        let traits = gate.route.traits;
        let opens_at = gate.opens_at(now)?;
        let soon = opens_at <= after(now, GRACE);
        // A workload whose writes keep failing must not keep the others waiting.
        let troubled = self.writer.is_troubled();
        if !traits.can_wait() || !soon || (troubled && self.writer.paused_until(now).is_some()) {
            return None;
        }
        let facts = &draft.view.subject.workload.facts;
        let risk = match facts.desired {
            _ if facts.ready < facts.desired => Risk::Degraded,
            _ if facts.surges && !facts.may_empty => Risk::OldPodsKeepServing,
            2.. if !facts.recreates && !facts.may_empty => Risk::SeveralReplicas,
            _ => Risk::OneReplica,
        };
        Some(Candidate {
            sources: draft.assessment.changed.clone(),
            ready: opens_at <= now,
            health: self.health(draft, traits),
            rolling: self.only_rolling(draft, traits),
            on_deletion: self.tries_on_deletion(draft, traits) && self.can_wait_on_pins(draft),
            rank: Rank {
                calls_fail: troubled || self.pods.keeps_failing(),
                waits_since: self.changes.current()?.made(),
                risk,
                pods: facts.desired,
            },
            is_deferred: draft.record.deferral().is_some(),
            halt: draft.record.halt().cloned(),
            overrides_halt: (draft.assessment.changed.iter())
                .any(|id| draft.record.overrides_halt(id)),
            skips_waves: draft.record.waiting().is_some_and(|it| it.skips_waves),
            fails_on_mixture: gate.fails_on_mixture,
            novelty: match self.changes.forced() {
                _ if !draft.restores() => Novelty::New,
                Some(_) => Novelty::Same,
                None => Novelty::Earlier,
            },
        })
    }

    pub(super) fn health(&self, draft: &Draft, traits: Traits) -> Health {
        if self.would_be_evidence(draft, traits, &draft.view.subject.workload.facts) {
            Health::Healthy
        } else {
            Health::Unhealthy
        }
    }

    fn only_rolling(&self, draft: &Draft, traits: Traits) -> bool {
        let facts = &draft.view.subject.workload.facts;
        facts.stale > 0
            && self.would_be_evidence(
                draft,
                traits,
                &Facts {
                    stale: 0,
                    ..facts.clone()
                },
            )
    }

    /// Whether the workload would be evidence, once somebody deletes one of its pods. It goes by the pods, because
    /// in a drain the counts are those of a workload that is down.
    pub(super) fn tries_on_deletion(&self, draft: &Draft, traits: Traits) -> bool {
        let facts = &draft.view.subject.workload.facts;
        facts.on_delete && traits.restamps() && facts.desired > 0 && !self.has_unwell_pod(draft)
    }

    /// Whether pins keep all of the change from new pods, and no release is waiting that may need it.
    fn can_wait_on_pins(&self, draft: &Draft) -> bool {
        let (workload, pins) = (
            &draft.view.subject.workload,
            &draft.view.resolved.pinned.pins,
        );
        // A StatefulSet also counts a pod that is being deleted as stale.
        let mut pods = self.pods.latest().into_iter().flatten();
        let is_released = draft.may_be_released()
            && (workload.facts.revision.is_none() || pods.any(|pod| pod.is_outdated(workload)));
        !is_released && (draft.assessment.changed.iter()).all(|id| pins.get(id).is_some())
    }

    /// Pods that are not ready may only be new, as when the workload is being scaled up. One that missed the pod step
    /// may be failing on the very change that waits, which must not then go unjudged.
    fn has_unwell_pod(&self, draft: &Draft) -> bool {
        self.pods.latest_with_time().is_some_and(|(pods, at)| {
            (pods.iter()).any(|pod| is_unwell(pod, at) && !draft.has_other_content(pod))
        })
    }

    /// Whether a failure after a restart would be the restart's doing.
    fn would_be_evidence(&self, draft: &Draft, traits: Traits, facts: &Facts) -> bool {
        if !traits.has_trial() || (traits.restamps() && facts.partial.is_some()) {
            return false;
        }
        let trying = matches!(draft.record.phase(), Phase::Trying(_));
        trying || (facts.serving() && !self.has_unwell_pod(draft))
    }
}

/// Wakes at `due`, and a moment before, when the workload begins to keep its place among the other readers.
fn wake_for_turn(due: Timestamp, pass: &mut Pass<'_>) {
    let soon = due.checked_sub(GRACE).ok();
    let soon = soon.filter(|soon| *soon > pass.now && pass.settings.stages());
    pass.out.wake_at(soon.unwrap_or(due));
}

/// Until the rollback has its verdict, a failure could be laid neither to it nor to the next change.
fn is_going_back(draft: &Draft, pass: &mut Pass<'_>) -> bool {
    let record = &draft.record;
    let Some(trial) = record
        .trial()
        .filter(|_| record.has_rolled_back() && !record.phase().has_failed())
    else {
        return false;
    };
    if !draft
        .assessment
        .changed
        .iter()
        .any(|id| trial.sources.contains_key(id))
    {
        return true;
    }
    let until = after(trial.since, FIX_WAITS);
    if pass.now < until {
        pass.out.wake_at(until);
    }
    pass.now < until
}

fn flapping(draft: &Draft, pass: &Pass<'_>) -> Flapping {
    Flapping::new(&draft.assessment.changed, &pass.inputs.readings)
}

impl Draft {
    /// Whether the counts say that pods lack a template which restamp did not write.
    fn may_be_released(&self) -> bool {
        let subject = &self.view.subject;
        subject.workload.facts.stale > 0
            && (self.record.restart()).is_none_or(|last| last.template != subject.fingerprint)
    }

    /// Whether the waiting change only takes the workload back to content that it was healthy on.
    pub(super) fn restores(&self) -> bool {
        let record = &self.record;
        let judged = |id| !record.phase().has_passed() && record.phase().is_about(id);
        let watched = |id| {
            record
                .phase()
                .open_trial()
                .filter(|_| record.phase().is_about(id))
        };
        let healthy_on = |id| match watched(id) {
            Some(trial) => trial.before(id),
            // A task has not delivered the recorded content yet.
            None if record.task().is_some() || judged(id) => None,
            None => record.sources().get(id),
        };
        let is_back = |id| healthy_on(id)?.agrees_with(self.assessment.fresh.get(id)?);
        self.assessment
            .changed
            .iter()
            .all(|id| is_back(id) == Some(true))
    }
}
