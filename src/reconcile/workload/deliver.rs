//! The second half of a pass: turning a draft into at most one write.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    Comparison, Draft, Pass, View, WorkloadState, change::Change, gate::Gate,
    restart_loop::LoopSigns, rollback::WayBack, stamp::unused_stamp,
};
use crate::{
    pin::Pins,
    plan::{self, Choice, Route},
    reconcile::{
        Command, Notice, Write,
        staging::{Health, Turn},
        timing,
        wait::Wait,
    },
    record::{By, Delivery, Departure, Event, NewTrial, Record, Trigger, stamp, time::after},
    source::{Reading, SourceId},
    workload::Traits,
};

/// An eviction keeps its last old pod for this many soaks, since nothing serves if the new ones then crash.
const SOAKS_OF_PROOF: u32 = 3;

impl WorkloadState {
    /// `turn` is what staging has decided.
    pub fn deliver(&mut self, mut draft: Draft, turn: &Turn, pass: &mut Pass<'_>) {
        let facts = &draft.view.subject.workload.facts;
        let hands_off = (self.unseen_release.as_mut())
            .and_then(|release| release.hands_off_until(facts, pass.now));
        // A source that the release has added must keep its first digest, or an edit in the meantime would be missed.
        if hands_off.is_some()
            && let Some(known) = self.writer.known()
            && known.sources() != draft.record.sources()
        {
            let mut known = Record::clone(known);
            known.adopt(draft.record.sources());
            self.writer.remember(Some(Arc::new(known)));
        }
        if let Some(until) = hands_off.max(self.writer.paused_until(pass.now)) {
            return pass.out.wake_at(until);
        }
        match self.way_back(&draft, pass) {
            WayBack::No => {}
            WayBack::Soon => return self.save(draft, pass),
            WayBack::Now(rollback, pins) => return self.roll_back(draft, &rollback, &pins, pass),
        }
        let (Some(gate), Some(change)) = (draft.gate.take(), self.changes.current().cloned())
        else {
            self.changes.stop_confirming();
            if self.changes.current().is_none() {
                self.writer.forget_refusal();
                draft.note_loss(self.changes.lost_since(), pass);
            }
            return self.save(draft, pass);
        };
        let wait = wait_to_report(&gate, turn, &draft.view.resolved.pinned.pins);
        if let Some(wait) = wait.and_then(|wait| draft.bound_wait(wait, turn, pass)) {
            self.changes.stop_confirming();
            draft.note_wait(&change, &wait, gate.opens_at(pass.now), pass);
            self.save(draft, pass);
        } else if self.confirm(&draft, gate.route.traits, turn, pass)
            && let Some(pins) = self.copy_first(&draft, gate.route.traits, pass)
        {
            let signs =
                LoopSigns::of(&draft, &change, pass).filter(|_| gate.route.traits.replaces_pods());
            draft
                .record
                .set_restart_loop(signs.map(|signs| signs.delivered(pass.now)));
            draft.warn_of_faults(change.done(), pass);
            draft.depart(&pins, pass.now);
            self.begin_trial(&mut draft, gate.route.traits, turn, pass);
            self.restart(draft, &gate.route, &change, &pins, pass);
        } else if !self
            .writer
            .known()
            .is_some_and(|known| known.phase() == draft.record.phase())
        {
            self.save(draft, pass);
        }
    }

    /// Looks at everything again, live, because watches may lag and a restart cannot be taken back.
    /// Returns whether all the answers are in.
    fn confirm(&mut self, draft: &Draft, traits: Traits, turn: &Turn, pass: &mut Pass<'_>) -> bool {
        let tick = self.changes.confirm(self.seen_at, pass);
        let subject = &draft.view.subject;
        let facts = &subject.workload.facts;
        let sources_read = pass.inputs.fresh(draft.view.confirming_reads(), tick);
        let busy_checked =
            !traits.can_wait() || self.busy_check.since(tick, subject, pass).is_some();
        // The counts alone do not say what old pods have read, or why some pods are not ready.
        let mid_rollout =
            facts.has_old_pods() && (draft.record.restart().is_some() || turn.first_though_rolling);
        // An app that crashes late is ready between its crashes, and would blame a sound config.
        let may_be_evidence =
            (facts.ready > 0 || facts.on_delete) && !pass.settings.dry_run && traits.has_trial();
        let needs_pods = mid_rollout || may_be_evidence;
        let sampled = self.has_baseline(draft, tick, pass);
        let confirmed = sources_read
            && busy_checked
            && sampled
            && (!needs_pods || self.pods.since(tick, subject, pass).is_some());
        if confirmed && may_be_evidence {
            self.read_control(draft, pass);
        }
        confirmed
    }

    fn restart(
        &mut self,
        draft: Draft,
        route: &Route,
        change: &Change,
        pins: &Choice,
        pass: &mut Pass<'_>,
    ) {
        let Draft {
            view,
            assessment,
            mut record,
            mut notices,
            ..
        } = draft;
        let workload = &view.subject.workload;
        // Pods that were made since the edit have the old pins too, and so are as stale as the others.
        let unpins =
            route.traits.evicts() && workload.facts.updates_in_place && workload.pins.is_some();
        let edited = if unpins { pass.now } else { change.edited() };
        let by = By::Daemon {
            made: change.made(),
            edited: (self.unseen_release.as_ref()).map_or(edited, |it| it.last_edit(edited)),
            streak: timing::streak(
                record.restart(),
                change.since(),
                view.min_interval(pass.settings),
            ),
        };
        let delivery = Delivery {
            workload,
            template: &view.subject.fingerprint,
            strategy: route.strategy,
            changed: assessment.changed.clone(),
            fresh: &assessment.fresh,
            now: pass.now,
        };
        let trigger = record.deliver(by, delivery);
        if route.traits.evicts() && record.phase().awaits_verdict() {
            let soak = view.periods(pass.settings).soak;
            record.ask_for_proof(soak.saturating_mul(SOAKS_OF_PROOF));
        }
        assessment.note_checks(&mut record, &view.resolved);
        let since = record.restart().map_or(pass.now, |restart| restart.since);

        let stand_in = route.stand_in.as_ref().map(ToString::to_string);
        let aside = stand_in.as_deref().or(change.forced());
        let mut notice =
            Notice::restarted(&assessment.changed, route.strategy, &workload.facts, aside)
                .with_edits(change.done());
        if let Some(hint) = view.hint(&assessment.changed, pass) {
            notice.message = format!("{}; hint: {hint}", notice.message);
        }
        for id in &assessment.changed {
            if let Some(Reading::Present(content)) = pass.inputs.readings.get(id)
                && let Some(unchanged) = record.unchanged_keys(id, content, &pass.inputs.keys)
            {
                notice.message = format!("{}; {unchanged}", notice.message);
            }
        }
        notices.push(notice);
        let is_immutable = |id: &&SourceId| matches!(pass.inputs.readings.get(id), Some(Reading::Present(content)) if content.immutable);
        notices.extend(
            assessment
                .changed
                .iter()
                .filter(|id| pins.pins().get(id).is_none())
                .find(is_immutable)
                .map(Notice::may_be_cached),
        );
        let mut write = Write::of_record(&view.subject, record, notices);
        write.delivers = Some(route.strategy);
        match trigger {
            Trigger::Stamp => {
                write.pin(pins);
                let mut pods = self
                    .pods
                    .latest()
                    .filter(|_| workload.facts.has_old_pods())
                    .cloned()
                    .unwrap_or_default();
                pods.retain(|pod| plan::reads_live(pod, &assessment.changed));
                write.stamp = Some(unused_stamp(
                    &stamp(&assessment.fresh),
                    workload.stamp.as_deref(),
                    &pods,
                    since,
                ));
            }
            Trigger::RestartAt(time) => write.restart_at = Some(time),
            Trigger::Task if route.traits.fills_slots() => write.load(pins),
            Trigger::Task if unpins || pins.is_attached() => write.pin(pins),
            Trigger::Task => {}
        }
        self.send(write, pass);
    }

    /// Begins a trial with this delivery, if its outcome will say anything about the change.
    fn begin_trial(&self, draft: &mut Draft, traits: Traits, turn: &Turn, pass: &Pass<'_>) {
        let facts = &draft.view.subject.workload.facts;
        let culprit = draft.record.phase().is_broken();
        // Trouble within the failure window may be the last change's, which must not get away.
        let watched = draft.record.phase().open_trial().is_some()
            && !draft.record.phase().is_stalled()
            && facts.desired > 0
            && !facts.paused
            && facts.partial.is_none();
        let reloads = traits.reloads() && !traits.fills_slots();
        let on_deletion = self.tries_on_deletion(draft, traits);
        let is_evidence = turn.first_though_rolling
            || on_deletion
            || watched
            || self.health(draft, traits) == Health::Healthy
            || (reloads && facts.serving() && facts.ready >= facts.desired);
        if !(culprit || is_evidence) || pass.settings.dry_run {
            return draft.record.apply(Event::Abandoned);
        }
        let periods = draft.view.periods(pass.settings);
        let broken_already = self.is_broken_already(draft);
        let before = draft.record.sources().clone();
        let undecided = culprit || draft.record.phase().is_trying();
        // An app that refuses a reload goes on with its old config, so its health vouches for
        // nothing. A pod that fails on the new one still blames it.
        let unconfirmed =
            |id: &SourceId| reloads && !culprit && draft.assessment.changed.contains(id);
        let pods = self.pods.latest_with_time().filter(|_| !culprit);
        draft.record.apply(Event::Tried(&NewTrial {
            usual: pods.and_then(|(pods, at)| plan::judge::usual_start(pods.iter(), at)),
            changed: &draft.assessment.changed,
            before: &before,
            whole: &|id| {
                let version = (pass.inputs.version(id))
                    .filter(|_| !draft.assessment.rejected.contains(id) && !unconfirmed(id))?;
                Some(version.digest)
            },
            template: &draft.view.subject.fingerprint,
            release: false,
            timeout: periods.rollout_timeout,
            staged: pass.settings.pacing.staged(),
            now: pass.now,
        }));
        if broken_already {
            draft.ignore_metric();
        }
        if on_deletion {
            draft.record.apply(Event::TimedOut);
        }
        // Nobody waits for such a reload, but an earlier change still needs its verdict.
        if reloads && !undecided {
            draft.record.apply(Event::Passed {
                vouches: false,
                fixed: &BTreeSet::new(),
                until: after(pass.now, periods.failure_window),
            });
        }
    }

    /// Writes the record only if it differs, because any write raises a Deployment's generation.
    fn save(&mut self, draft: Draft, pass: &mut Pass<'_>) {
        let Draft {
            view,
            record,
            mut notices,
            may_be_jammed,
            ..
        } = draft;
        let fits = |record: &Record| record.encode().len() <= view.subject.workload.record_room;
        let resumes = self.resumes(&view, pass);
        if resumes.is_none() && self.writer.known().is_some_and(|known| **known == record) {
            if pass.settings.dry_run || self.seen.stored.record() == Some(&record) || !fits(&record)
            {
                return self.settle(&view, &record, may_be_jammed, pass);
            }
            self.writer.count_put_back(pass.now);
        }
        if self.gives_way_to_rival(&record, pass) {
            return;
        }
        if !fits(&record) {
            notices.push(Notice::no_room_for_record());
        }
        let mut write = Write::of_record(&view.subject, record, notices);
        write.resumes = resumes;
        self.send(write, pass);
    }

    /// The record is as it should be. If nothing is open either, the workload goes idle.
    fn settle(&mut self, view: &View, record: &Record, may_be_jammed: bool, pass: &mut Pass<'_>) {
        self.agree_with_rival();
        // A copy that is being made will be the snapshot too, so history waits for it.
        if !self.is_copying() && self.writer.settle(&view.subject, record) {
            pass.out
                .commands
                .push(Command::Settled(Arc::clone(&view.subject)));
        }

        let to_resume = view.resolved.policy.resume.is_some();
        // While content is rejected, the pods are listed for one that reads it all the same.
        let rejects = self
            .assessment()
            .is_some_and(|assessment| !assessment.rejected.is_empty());
        if !self.changes.is_calm()
            || record.task().is_some()
            || record.deferral().is_some()
            || may_be_jammed
            || to_resume
            || rejects
            || self.is_preparing_rollback()
        {
            return;
        }
        if let Comparison::Open(tick, assessment) = &self.comparison {
            self.comparison = Comparison::Idle(*tick, assessment.summary());
        }
        if self.judge.is_none() {
            self.pods.forget();
        }
        self.busy_check.forget();
    }

    /// The mark of another tool's pause, once it is time to end the pause. A waiting change goes
    /// first, so that both share one rollout.
    fn resumes(&self, view: &View, pass: &mut Pass<'_>) -> Option<String> {
        let policy = &view.resolved.policy;
        let resume = policy.resume.as_ref()?;
        if policy.hold.is_some() || !self.changes.is_calm() || pass.settings.dry_run {
            return None;
        }
        let due = resume.at.max(pass.now);
        let due = policy.closed_until(due).unwrap_or(due);
        if due > pass.now {
            pass.out.wake_at(due);
            return None;
        }
        Some(resume.mark.clone())
    }

    pub(super) fn send(&mut self, write: Write, pass: &mut Pass<'_>) {
        // A whole cluster's adoptions can wait in the queue, so each lets go of its assessment.
        if self.writer.known().is_none() {
            self.comparison = Comparison::Outdated;
        }
        self.writer.send(
            Arc::clone(&write.record),
            self.seen.workload.version.clone(),
        );
        pass.out.commands.push(Command::Write(Box::new(write)));
    }
}

impl Draft {
    /// Keeps the way back from a delivery with these pins.
    fn depart(&mut self, pins: &Choice, now: Timestamp) {
        let subject = &self.view.subject;
        self.record.apply(Event::Departs(&Departure {
            template: &subject.fingerprint,
            stamp: subject.workload.stamp.as_deref(),
            facts: &subject.workload.facts,
            changed: &self.assessment.changed,
            had: &self.view.resolved.pinned.pins,
            gets: pins.pins(),
            now: Some(now),
        }));
    }
}

/// What the change waits for, if it may not go now.
fn wait_to_report(gate: &Gate, turn: &Turn, pins: &Pins) -> Option<Wait> {
    match (gate.wait(), &turn.wait) {
        // A halt is the news, however long the workload would wait anyway.
        (_, Some(Wait::Halted(halt))) if pins.get(&halt.source).is_some() => {
            Some(Wait::HaltedOnPins(halt.clone()))
        }
        (_, Some(halted @ Wait::Halted(_))) => Some(halted.clone()),
        (Some(own), _) => Some(own.clone()),
        (None, _) if gate.route.traits.reports() => Some(Wait::Notified),
        (None, staged) => staged.clone(),
    }
}
