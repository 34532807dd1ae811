//! One workload as the daemon follows it: what it has seen of it, and what it is doing about it.
//!
//! A pass has two halves, with staging between them. `draft` works out what the record should say and whether a restart
//! is due, and `deliver` turns that into at most one write.

mod aftermath;
mod deliver;
mod draft;
mod gate;
mod lapse;
mod slot;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

pub use draft::Draft;
use slot::Slot;

use super::{
    Assessment, Caution, Command, Done, Driver, Notice, NoticeKind, Progress, Read, Record,
    Resolved, Settings, Stored, Subject, Task, Trial, Written,
    command::Out,
    inputs::Inputs,
    staging::Wish,
    timing::{Change, Repeats, after, gap, retry_delay},
    trial::Soak,
};
use crate::{
    policy::Scope,
    workload::{Pod, Strategy},
};

/// How often a delivery in several steps takes the next.
const STEP: Duration = Duration::from_millis(500);
/// Conflicts in a row that are tried again at once. A busy controller's status updates cause them.
const FREE_CONFLICTS: u32 = 5;
/// The back-off against another writer starts from this, and is forgotten after `TRUCE` without a removal.
const CONTEST_INTERVAL: Duration = Duration::from_secs(5);
const TRUCE: Duration = Duration::from_mins(20);

/// What every part of a pass needs.
pub struct Pass<'a> {
    pub settings: &'a Settings,
    pub inputs: &'a mut Inputs,
    pub out: &'a mut Out,
    pub now: Timestamp,
    /// A standby follows changes, and does nothing about them.
    pub leads: bool,
}

/// The workload under its policy. It is made again whenever either changes.
pub struct View {
    /// With its driver's facts, and with the remembered record if the object has lost its own.
    pub subject: Arc<Subject>,
    pub resolved: Resolved,
    driver: Option<Box<Driver>>,
    pub reads: Vec<Read>,
}

impl View {
    /// What must be read again just before a restart.
    fn confirming_reads(&self) -> impl Iterator<Item = &Read> {
        self.reads
            .iter()
            .filter(|read| !matches!(read, Read::Names(_)))
            .chain([&Read::Scope])
    }
}

/// What most workloads lack most of the time is boxed.
pub struct Tracked {
    pub seen: Arc<Subject>,
    /// The tick from which its record and template have been as they are. Older reads could undo a fresh stamp.
    seen_at: u64,
    remembered: Option<Arc<Record>>,
    pub view: Option<Arc<View>>,
    /// With the tick at which it was made. While `idle`, it is only a summary.
    pub assessment: Option<(u64, Arc<Assessment>)>,
    /// Whether nothing is left to do until an input changes.
    idle: bool,
    pub change: Option<Box<Change>>,
    /// Whether it has been compared with its sources before.
    watched: bool,
    pub wish: Option<Box<Wish>>,
    /// Since when a source has been gone or unreadable.
    lost: Option<Timestamp>,
    /// The tick at which it was let go. What it restarts on must be read from then on.
    confirming: Option<u64>,
    /// When those reads were begun ahead, and at which tick.
    read_ahead: Option<(Timestamp, u64)>,
    /// The record that is being written, until its reply or the watch shows that it has landed.
    writing: Option<Arc<Record>>,
    /// The version that a write was decided on, while its reply is still to come.
    in_flight: Option<String>,
    failures: u32,
    put_backs: u32,
    conflicts: u32,
    retry: Option<Timestamp>,
    soak: Option<Soak>,
    pods: Slot<Vec<Pod>>,
    caution: Slot<Caution>,
    /// When the last list of pods came that was searched for one that blocks its update.
    unjammed: Timestamp,
    /// When its task takes the next step. `None` while it is taking one.
    next_step: Option<Timestamp>,
    progress: Option<Box<(Task, Progress)>>,
    step_failures: u32,
    /// How often in a row another writer has removed what we wrote.
    contests: Repeats,
    /// The same for changes that were taken back.
    reverts: Repeats,
    told: Vec<String>,
    settled: Option<String>,
    notices: Vec<Notice>,
}

impl Tracked {
    pub fn new(subject: Subject, tick: u64) -> Self {
        Self {
            remembered: subject.stored.shared().cloned(),
            seen: Arc::new(subject),
            seen_at: tick,
            view: None,
            assessment: None,
            idle: false,
            change: None,
            watched: false,
            wish: None,
            lost: None,
            confirming: None,
            read_ahead: None,
            writing: None,
            in_flight: None,
            failures: 0,
            put_backs: 0,
            conflicts: 0,
            reverts: Repeats::default(),
            retry: None,
            soak: None,
            pods: Slot::default(),
            caution: Slot::default(),
            unjammed: Timestamp::MIN,
            next_step: Some(Timestamp::MIN),
            progress: None,
            step_failures: 0,
            contests: Repeats::default(),
            told: Vec::new(),
            settled: None,
            notices: Vec::new(),
        }
    }

    /// Takes a newer version of the same object.
    pub fn update(&mut self, mut new: Subject, tick: u64, now: Timestamp, dry_run: bool) {
        // Whatever still holds the older version then holds no second copy of the record.
        if new.stored == self.seen.stored {
            new.stored = self.seen.stored.clone();
        }
        let old = std::mem::replace(&mut self.seen, Arc::new(new));
        let new = Arc::clone(&self.seen);
        self.view = None;
        let record = new
            .stored
            .shared()
            .filter(|_| old.stored != new.stored || self.remembered.is_none());
        if record.is_some() && record == self.writing.as_ref() {
            return self.adopt_written();
        }
        if (&old.stored, &old.fingerprint, &old.references)
            != (&new.stored, &new.fingerprint, &new.references)
        {
            (self.seen_at, self.confirming) = (tick, None);
            self.caution.forget();
        }
        if let Some(record) = record {
            // Somebody else has delivered, as the webhook does with a release.
            if self.remembered.as_ref().is_some_and(|known| {
                (&known.sources, &known.restart) != (&record.sources, &record.restart)
            }) {
                (self.change, self.soak) = (None, None);
            }
            // A release replaces the pods that made a restart due in spite of the digests.
            let released = old.fingerprint != new.fingerprint
                && record.waiting.is_none()
                && record.task.is_none();
            self.change
                .take_if(|change| released && change.forced.is_some());
            self.remembered = Some(record.clone());
        }
        let unstamped = old.workload.stamp.is_some()
            && new.workload.stamp.is_none()
            && old.fingerprint == new.fingerprint;
        // An undo to a template from before adoption removes the stamp too, but records a restart as it does.
        let restarted = |subject: &Subject| Some(subject.stored.record()?.restart.as_ref()?.at);
        let unstamped = unstamped && restarted(&new) <= restarted(&old);
        if !dry_run
            && (unstamped || (old.stored.record().is_some() && new.stored == Stored::Absent))
        {
            self.contested(unstamped && old.workload.facts.rolling(), now);
        }
    }

    /// Another writer has removed the record or the stamp. If that `cancelled` our rollout, the change is due again.
    fn contested(&mut self, cancelled: bool, now: Timestamp) {
        self.contests.add(now, TRUCE);
        let restart = self
            .remembered
            .as_ref()
            .and_then(|record| record.restart.as_ref());
        if let Some(restart) =
            restart.filter(|restart| cancelled && restart.strategy == Strategy::Rollout)
        {
            self.force(
                restart.sources.clone(),
                "another writer removed the stamp before the rollout had ended".to_owned(),
                now,
            );
        }
        if let Some(until) = self.truce_until() {
            self.retry = Some(until).filter(|_| self.seen.stored.record().is_none());
            let message = "another writer keeps removing restamp's annotations, so restamp is backing off; \
                           install the webhook, or set restamp.dev/strategy: evict, which needs no stamp";
            self.notices
                .push(Notice::new(NoticeKind::Contested, message));
        }
    }

    /// When the back-off against another writer ends, if there is one.
    fn truce_until(&self) -> Option<Timestamp> {
        let Repeats { count, last } = self.contests;
        (count >= 3).then(|| after(last, gap(CONTEST_INTERVAL, count - 2)))
    }

    fn force(&mut self, sources: BTreeSet<crate::source::SourceId>, why: String, now: Timestamp) {
        let change = self
            .change
            .get_or_insert_with(|| Change::new(now, BTreeSet::new(), None).into());
        change.sources.extend(sources);
        change.forced = Some(why);
        self.assessment = None;
    }

    /// Our write has landed, whether its reply or the watch says so first.
    fn adopt_written(&mut self) {
        let Some(record) = self.writing.take() else {
            return;
        };
        if self
            .remembered
            .as_ref()
            .and_then(|known| known.restart.as_ref())
            != record.restart.as_ref()
        {
            (self.change, self.soak) = (None, None);
            self.pods.forget();
            self.caution.forget();
        }
        (self.failures, self.conflicts, self.confirming) = (0, 0, None);
        (self.remembered, self.view) = (Some(record), None);
    }

    /// Whether the watch has overtaken a write's reply, which came with `latest`. If so, the record that the watch has
    /// shown stands: it would not show it a second time.
    pub fn overtakes(&mut self, latest: &Subject) -> bool {
        let overtaken = self.in_flight.as_ref() != Some(&self.seen.workload.version)
            && latest.older_than(&self.seen);
        self.writing
            .take_if(|_| overtaken && self.seen.stored.record().is_some());
        overtaken
    }

    /// Takes the result of a command. The object that came with a write is the caller's to apply.
    pub fn finish(&mut self, done: Done, now: Timestamp) {
        if std::mem::take(&mut self.idle) {
            self.assessment = None;
        }
        self.in_flight
            .take_if(|_| matches!(done, Done::Written(..)));
        match done {
            Done::Written(_, Written::Applied(_)) => self.adopt_written(),
            Done::Written(_, Written::Conflict(_)) if self.conflicts < FREE_CONFLICTS => {
                (self.writing, self.conflicts) = (None, self.conflicts + 1);
            }
            Done::Written(_, written) => {
                // With no write pending, the watch has already shown what became of it.
                if self.writing.take().is_none() {
                    return;
                }
                self.retry = Some(after(now, retry_delay(self.failures)));
                (self.failures, self.confirming) = (self.failures + 1, None);
                if let (Written::Failed(why), 3) = (written, self.failures) {
                    self.notices.push(Notice::new(
                        NoticeKind::Failed,
                        format!("it cannot be updated; still trying: {why}"),
                    ));
                }
            }
            Done::Pods(_, Some(pods)) => self.pods.answer(pods, now),
            Done::Pods(_, None) => self.pods.fail(),
            Done::Caution(_, caution) => self.caution.answer(caution, now),
            Done::Advanced(_, task, Ok(progress)) => {
                (self.next_step, self.progress, self.step_failures) =
                    (Some(after(now, STEP)), Some((task, progress).into()), 0);
            }
            Done::Advanced(_, task, Err(why)) => {
                self.next_step = Some(after(now, retry_delay(self.step_failures)));
                self.step_failures += 1;
                if self.step_failures == 3 {
                    let note = format!("the {} strategy fails; still trying: {why}", task.strategy);
                    self.notices.push(Notice::new(NoticeKind::Failed, &note));
                    self.progress = Some((task, Progress::Continuing(note)).into());
                }
            }
            Done::Read(..) => {}
        }
    }

    pub fn make_view(
        &mut self,
        driver: Option<&Subject>,
        scope: &Scope,
        inputs: &Inputs,
        settings: &Settings,
    ) {
        let mut subject = Arc::clone(&self.seen);
        let driver = driver.map(|driver| {
            let (linked, driver) = subject.driven_by(driver);
            subject = Arc::new(linked);
            Box::new(driver)
        });
        if let Some(record) = &self.remembered
            && subject.stored.objection().is_none()
        {
            match subject.stored.shared().filter(|stored| *stored == record) {
                // One copy is enough.
                Some(stored) => self.remembered = Some(Arc::clone(stored)),
                None => Arc::make_mut(&mut subject).stored = Stored::Valid(Arc::clone(record)),
            }
        }
        let resolved =
            subject.resolve(scope, &settings.rules, &settings.kinds, inputs.names.iter());
        let mut reads = Vec::new();
        if resolved.policy.unmanaged.is_none() {
            let sources = resolved.wanted.counted.keys();
            reads.extend(
                sources
                    .clone()
                    .any(|id| id.kind().keyed())
                    .then_some(Read::Key),
            );
            reads.extend(resolved.policy.patterned().map(Read::Names));
            reads.extend(sources.cloned().map(Read::Source));
        } else if self.seen.stored.record().is_none() {
            // It was removed on purpose, so opting in again starts afresh.
            self.remembered = None;
        }
        reads.shrink_to_fit();
        self.view = Some(Arc::new(View {
            subject,
            resolved,
            driver,
            reads,
        }));
        self.assessment = None;
    }

    /// The record, counting a write that is under way.
    pub fn record(&self) -> Option<&Record> {
        let managed = self
            .view
            .as_ref()
            .is_some_and(|view| view.resolved.policy.unmanaged.is_none());
        self.writing
            .as_deref()
            .or(self.remembered.as_deref())
            .filter(|_| managed && !self.seen.workload.deleting)
    }

    /// Whether `trial`, which is this workload's, takes a slot.
    pub fn active(&self, trial: Option<&Trial>) -> bool {
        trial.is_some_and(Trial::running) && (self.soak.is_none() || self.writing_restart())
    }

    fn writing_restart(&self) -> bool {
        let known = self
            .remembered
            .as_ref()
            .and_then(|record| record.restart.as_ref());
        self.writing
            .as_ref()
            .is_some_and(|record| record.restart.as_ref() != known)
    }

    fn tell(&mut self, view: &View, pass: &mut Pass<'_>) {
        let problems = &view.resolved.policy.problems;
        if self.told != *problems {
            let new = problems
                .iter()
                .filter(|problem| !self.told.contains(problem));
            self.notices
                .extend(new.map(|problem| Notice::new(NoticeKind::InvalidAnnotation, problem)));
            self.told.clone_from(problems);
        }
        let subject = &view.subject;
        pass.out.commands.extend(
            self.notices
                .drain(..)
                .map(|notice| Command::Tell(Arc::clone(subject), notice)),
        );
    }
}
