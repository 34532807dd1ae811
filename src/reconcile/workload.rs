//! One workload as the daemon follows it: what it has seen of it, and what it is doing about it.
//!
//! A pass has two halves, with staging between them. `draft` works out what the record should say
//! and whether a restart is due, and `deliver` turns that into at most one write. What must be
//! remembered between passes is in small parts, each of which keeps its own state private.

mod attach;
mod change;
mod checks;
mod command;
mod contention;
mod deferral;
mod deliver;
mod draft;
mod follow_up;
mod gate;
mod jam;
mod judge;
mod logs;
mod metric;
mod pins;
mod probes;
mod quote;
mod reader;
mod restart_loop;
mod retry;
mod revert;
mod rival;
mod rollback;
mod stamp;
mod task;
mod unrecorded;
mod unseen_release;
mod view;
mod waiting;
mod writer;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

pub use judge::Judged;
pub use view::View;

use super::{
    BusyCheck, Command, Done, Notice, NoticeKind, Settings,
    command::Out,
    inputs::{Inputs, Tick},
    recreation::Recreated,
    staging::Candidate,
};
use crate::{
    plan::{Assessment, Subject},
    policy::{Sample, Scope, Touch},
    record::{Record, Stored},
    source::SourceId,
    workload::{Author, Pod},
};
use change::Changes;
use contention::Contention;
use judge::Judging;
use probes::ProbeCache;
use task::TaskRunner;
use unrecorded::Unrecorded;
use unseen_release::UnseenRelease;
use writer::{Reply, Writer};

/// What every part of a pass needs.
pub struct Pass<'a> {
    pub settings: &'a Settings,
    pub inputs: &'a mut Inputs,
    pub out: &'a mut Out,
    pub now: Timestamp,
    /// A standby follows changes, and does nothing about them.
    pub leads: bool,
    pub judged: Judged,
}

/// What the record should say if nothing restarts, and whether something should.
pub struct Draft {
    view: Arc<View>,
    pub assessment: Arc<Assessment>,
    record: Record,
    /// What to tell the user once this record has been written.
    notices: Vec<Notice>,
    /// `None` if no change is waiting.
    gate: Option<gate::Gate>,
    /// Whether a pod may be blocking the rollout, which only a list of the pods would show.
    may_be_jammed: bool,
}

/// The last comparison of the record with the sources, and the tick at which it was made.
enum Comparison {
    /// The workload, its record or its change is not what was last compared.
    Outdated,
    Open(Tick, Arc<Assessment>),
    /// Nothing is left to do until an input changes, so only a summary is kept.
    Idle(Tick, Arc<Assessment>),
}

pub struct WorkloadState {
    /// The newest version of the object that the daemon has seen.
    seen: Arc<Subject>,
    /// The tick since which the record and the template have been as they are. A read from before
    /// it could undo a fresh stamp.
    seen_at: Tick,
    /// `None` until the next pass has resolved the workload's policy again.
    view: Option<Arc<View>>,
    comparison: Comparison,
    writer: Writer,
    changes: Changes,
    task: TaskRunner,
    contention: Contention,
    rival: Option<Box<rival::Rival>>,
    /// What staging was last told of the waiting change.
    candidate: Option<Box<Candidate>>,
    /// Whether readers of a higher order do not wait for that change.
    passed_over: bool,
    judge: Option<Box<Judging>>,
    logs: Option<Box<logs::LogState>>,
    unrecorded: Option<Box<Unrecorded>>,
    /// What its creation has just shown, which the next pass puts on record.
    recreated: Option<Recreated>,
    unseen_release: Option<Box<UnseenRelease>>,
    pods: ProbeCache<Vec<Pod>>,
    busy_check: ProbeCache<BusyCheck>,
    sample: ProbeCache<Sample>,
    command: Option<Box<command::CommandRun>>,
    /// Whether the check command runs on the waiting change, or is about to.
    checking: bool,
    pins: Option<Box<pins::PinState>>,
    /// The problems with its annotations that the user has been told of.
    told: Vec<String>,
    /// Notices that depend on no write, and go out with the next pass.
    notices: Vec<Notice>,
}

impl WorkloadState {
    pub fn new(subject: Subject, tick: Tick) -> Self {
        Self {
            writer: Writer::new(subject.stored.shared().cloned()),
            seen: Arc::new(subject),
            seen_at: tick,
            view: None,
            comparison: Comparison::Outdated,
            changes: Changes::default(),
            task: TaskRunner::default(),
            contention: Contention::default(),
            rival: None,
            candidate: None,
            passed_over: false,
            judge: None,
            logs: None,
            unrecorded: None,
            recreated: None,
            unseen_release: None,
            pods: ProbeCache::default(),
            busy_check: ProbeCache::default(),
            sample: ProbeCache::default(),
            command: None,
            checking: false,
            pins: None,
            told: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn seen(&self) -> &Arc<Subject> {
        &self.seen
    }

    pub fn view(&self) -> Option<&View> {
        self.view.as_deref()
    }

    /// Has the next pass resolve the workload's policy again.
    pub fn forget_view(&mut self) {
        self.view = None;
    }

    pub fn is_writing(&self) -> bool {
        self.writer.is_busy()
    }

    /// Takes a newer version of the same object.
    pub fn update(&mut self, mut new: Subject, tick: Tick, now: Timestamp, dry_run: bool) {
        // Whatever still holds the older version then holds no second copy of the record.
        if new.stored == self.seen.stored {
            new.stored = self.seen.stored.clone();
        }
        let old = std::mem::replace(&mut self.seen, Arc::new(new));
        let new = Arc::clone(&self.seen);
        self.view = None;
        let passed_by_webhook = Touch::unless_owned(&new.workload).passes_writes();
        if passed_by_webhook && old.fingerprint != new.fingerprint {
            self.unseen_release = Some(Box::new(UnseenRelease::new(now)));
        }
        // Terraform sends back the record that it saw in its plan, which must not undo what has happened since.
        let is_replay = passed_by_webhook && new.workload.record_was_applied;
        let record_is_news =
            (old.stored != new.stored && !is_replay) || self.writer.known().is_none();
        let record = if record_is_news {
            new.stored.shared()
        } else {
            None
        };
        if record.is_some() && record == self.writer.sent() {
            return self.write_landed();
        }
        if old.stored != new.stored
            || old.fingerprint != new.fingerprint
            || old.references != new.references
            || old.workload.pins != new.workload.pins
        {
            self.seen_at = tick;
            self.changes.stop_confirming();
            self.busy_check.forget();
        }
        if let Some(record) = record {
            self.take_foreign_record(record, old.fingerprint != new.fingerprint);
        }
        if !dry_run && let Some(removal) = contention::removal(&old, &new) {
            self.contested(removal, now);
        }
    }

    /// Takes a record that the webhook, a command or another daemon wrote.
    fn take_foreign_record(&mut self, record: &Arc<Record>, released: bool) {
        let delivered = self.writer.known().is_some_and(|known| {
            known.sources() != record.sources() || known.restart() != record.restart()
        });
        let last = self.writer.known().and_then(|known| known.restart());
        if let Some(restart) = record.restart().filter(|restart| Some(*restart) != last) {
            self.note_restart_by_command(restart.at);
        }
        if delivered {
            self.changes.end();
            self.judge = None;
            self.pods.forget();
        }
        // A release replaces the pods that would make a restart due in spite of the digests.
        let waited = self
            .writer
            .known()
            .is_some_and(|known| known.waiting().is_some());
        if released
            && record.waiting().is_none()
            && record.task().is_none()
            && (waited || self.changes.forced().is_some())
        {
            self.changes.end();
        }
        if let Some(waiting) = record.waiting() {
            self.changes.agree_on(waiting);
        }
        self.writer.remember(Some(Arc::clone(record)));
    }

    /// Another writer has removed the record or the stamp.
    fn contested(&mut self, removal: contention::Removal, now: Timestamp) {
        self.contention.count(now);
        let restart = self.writer.known().and_then(|record| record.restart());
        if removal.cancels_rollout
            && let Some(restart) = restart.filter(|restart| restart.strategy.traits().restamps())
        {
            let why = "another writer removed the stamp before the rollout had ended";
            self.force(restart.source_set(), why.to_owned(), now);
        }
        if let Some(until) = self.contention.backoff_until() {
            // A missing stamp waits at the gate instead, where `status` can tell of it.
            let record_gone = self.seen.stored.record().is_none();
            self.writer.pause_until(record_gone.then_some(until));
            self.notices.push(Notice::contested());
        }
    }

    pub fn found_recreated(&mut self, recreated: Option<Recreated>) {
        self.recreated = recreated;
    }

    /// Makes a restart due even though the digests agree.
    fn force(&mut self, sources: BTreeSet<SourceId>, why: String, now: Timestamp) {
        self.changes.force(sources, why, now);
        self.comparison = Comparison::Outdated;
    }

    /// Our write has landed, whether its reply or the watch says so first.
    fn write_landed(&mut self) {
        if self.writer.sent().is_none() {
            return;
        }
        if self.writer.is_sending_restart() {
            self.changes.end();
            self.judge = None;
            self.unrecorded = None;
            self.writer.forget_refusal();
            self.pods.forget();
            self.busy_check.forget();
        }
        self.writer.landed();
        self.changes.stop_confirming();
        self.view = None;
    }

    /// Whether the watch has overtaken the reply to a write, which came with `latest`.
    pub fn overtakes(&mut self, latest: &Subject) -> bool {
        self.writer.is_overtaken(latest, &self.seen)
    }

    /// Takes the result of a command. The object that came with a write is the caller's to apply.
    pub fn finish(&mut self, done: Done, now: Timestamp) {
        if matches!(self.comparison, Comparison::Idle(..)) {
            self.comparison = Comparison::Outdated;
        }
        match done {
            Done::Written(_, written) => {
                if matches!(written, super::Written::Applied(_)) {
                    self.write_landed();
                }
                match self.writer.take_reply(written, now) {
                    Reply::Settled => {}
                    Reply::Forestalled => self.warn_of_rival(now),
                    Reply::Failed(notice) => {
                        self.changes.stop_confirming();
                        self.notices.extend(notice);
                    }
                }
            }
            Done::Pods(_, Some(pods)) => self.pods.answer(pods, now),
            Done::Pods(_, None) => self.pods.fail(),
            Done::BusyCheck(_, check) => self.busy_check.answer(check, now),
            Done::Advanced(_, task, result) => self
                .notices
                .extend(self.task.finish_step(&task, result, now)),
            Done::Copied(_, copied) => self.copied(copied),
            Done::Sampled(_, sample) => self.sample.answer(sample, now),
            Done::Logs(_, answer) => {
                if let Some(state) = &mut self.logs {
                    state.answer(*answer);
                }
            }
            Done::Quoted(_, pod, text) => self.quoted(&pod, text),
            Done::Checked(_, outcome) => self.checked(outcome),
            Done::Read(..) | Done::Workload(..) => {}
        }
    }

    pub fn make_view(
        &mut self,
        pod_owner: Option<&Subject>,
        has_primary: bool,
        last: Option<&View>,
        scope: &Scope,
        inputs: &Inputs,
        settings: &Settings,
    ) -> Arc<View> {
        let mut subject = Arc::clone(&self.seen);
        let mut recorded_owner = None;
        if let Some(pod_owner) = pod_owner {
            let (linked, recorded) = subject.run_by(pod_owner);
            subject = Arc::new(linked);
            recorded_owner = Some(Box::new(recorded));
        }
        if let Some(known) = self.writer.known()
            && subject.stored.objection().is_none()
        {
            match subject.stored.shared().filter(|stored| *stored == known) {
                // One copy is enough.
                Some(stored) => self.writer.remember(Some(Arc::clone(stored))),
                None => Arc::make_mut(&mut subject).stored = Stored::Valid(Arc::clone(known)),
            }
        }
        if has_primary {
            Arc::make_mut(&mut subject).workload.author = Author::Flagger;
        }
        let view = View::new(subject, recorded_owner, last, scope, inputs, settings);
        // The record was removed on purpose, so opting in again starts afresh.
        if view.resolved.policy.unmanaged.is_some() && self.seen.stored.record().is_none() {
            self.writer.remember(None);
        }
        self.comparison = Comparison::Outdated;
        Arc::clone(self.view.insert(Arc::new(view)))
    }

    /// The record of a managed workload, counting a write that is under way.
    pub fn record(&self) -> Option<&Record> {
        if self.view()?.resolved.policy.unmanaged.is_some() || self.seen.workload.deleting {
            return None;
        }
        self.writer
            .sent()
            .or(self.writer.known())
            .map(AsRef::as_ref)
    }

    pub fn assessment(&self) -> Option<&Assessment> {
        match &self.comparison {
            Comparison::Outdated => None,
            Comparison::Open(_, assessment) | Comparison::Idle(_, assessment) => Some(assessment),
        }
    }

    /// When the change that waits was first seen.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        self.changes.current().map(change::Change::since)
    }

    fn send_notices(&mut self, view: &View, pass: &mut Pass<'_>) {
        if let Some(recreated) = self.recreated.take().filter(|_| !pass.settings.dry_run) {
            let listed = recreated == Recreated::ForMarks;
            self.notices.extend(listed.then(|| Notice::new(
                NoticeKind::Contested,
                "its operator keeps recreating it, which restamp's marks seem to cause; restamp will put none on it",
            )));
            let subject = Arc::clone(&view.subject);
            pass.out.commands.push(Command::LeaveAlone(subject, listed));
        }
        let problems = view.problems(pass);
        if self.told != problems {
            let new = problems
                .iter()
                .filter(|problem| !self.told.contains(problem));
            let invalid = |problem| Notice::new(NoticeKind::InvalidAnnotation, problem);
            self.notices.extend(new.map(invalid));
            self.told = problems;
        }
        for notice in self.notices.drain(..) {
            pass.out
                .commands
                .push(Command::Tell(Arc::clone(&view.subject), notice));
        }
    }
}
