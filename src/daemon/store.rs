//! The store: each content that workloads run or ran, written once. `docs/formats.md` has its objects.
//!
//! A namespace with work to do has one task, which writes and collects in turn, so the two never race. It runs
//! beside the reconciler, and no restart waits for it. Only [`copies`] are made before a restart.

mod collect;
pub(super) mod copies;
mod journals;
mod makeshift;
pub(super) mod recent;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::{
    Context, Input,
    report::Reporter,
    work_queue::{Load, Turns},
};
use crate::{
    cluster::Error,
    history::delivery::Running,
    plan::{Subject, collection},
    source::{self, COPY_PREFIX, Hash, SourceId, SourceKind},
};

/// How many namespaces are served at a time.
const CONCURRENT: usize = 4;
/// How many deliveries a namespace writes in one turn.
const ROUND: usize = 32;
/// What has failed, or cannot be watched, is tried again after the first of these, and then ever more rarely.
const SOON: Duration = Duration::from_millis(500);
const RARELY: Duration = Duration::from_mins(5);
/// With pauses that double, a delivery is tried for about an hour, in case an outage ends or a right is granted.
const TRIES: u32 = 22;
/// A collection lists a whole namespace, so the next waits this long for each workload in it.
const REST: Duration = Duration::from_millis(100);
/// One rollout gives several reasons to collect within seconds, and one look serves them all.
const LEAST_REST: Duration = Duration::from_secs(5);
/// How long a namespace's task waits for more work, and so remembers what it has listed.
const LINGER: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "store")]
pub struct Args {
    /// How many deliveries of each workload keep their config, for undo; 0 turns that off
    #[arg(
        long,
        env = "RESTAMP_HISTORY_LIMIT",
        default_value_t = 5,
        value_name = "N",
        help_heading = "History"
    )]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    pub history_limit: u8,

    /// Also keep the Secret keys that workloads read, in Secrets
    #[arg(long, env = "RESTAMP_SNAPSHOT_SECRETS", help_heading = "History")]
    pub snapshot_secrets: bool,
}

pub struct Store {
    args: Args,
    context: Context,
    reporter: Arc<Reporter>,
    /// The queue of the writes that restart workloads, which go first.
    restarts: Load,
    turns: Turns,
    namespaces: Mutex<BTreeMap<String, Agenda>>,
    /// The kinds of warning about a missing right that have been logged.
    warned: Mutex<BTreeSet<bool>>,
}

/// What one namespace has waiting.
#[derive(Default)]
struct Agenda {
    /// By the UID of their workload. Deliveries are numbered, so each workload's are written in order.
    deliveries: BTreeMap<String, VecDeque<Job>>,
    journals: BTreeMap<SourceId, journals::Batch>,
    collect_at: Option<Instant>,
    /// Whether that collection may find a lost copy, or must make room in a quota.
    is_urgent: bool,
    rest_until: Option<Instant>,
    /// By the UID of each pinned workload, a hash of all about it that concerns the collector.
    pinned: BTreeMap<String, Hash>,
    surveyed: bool,
    /// The bytes of the snapshots that were written since a collection was last planned for that reason.
    grown: u64,
    /// Wakes the namespace's task, while it has one.
    task: Option<Arc<Notify>>,
}

struct Job {
    running: Running,
    due: Instant,
    failures: u32,
}

fn back_off(failures: u32) -> Duration {
    SOON.saturating_mul(2_u32.saturating_pow(failures))
        .min(RARELY)
}

impl Agenda {
    fn collect_by(&mut self, time: Instant) {
        self.collect_at = Some(self.collect_at.map_or(time, |due| due.min(time)));
    }

    /// Something may have lost its last name.
    fn collect_soon(&mut self) {
        let soon = Instant::now() + SOON;
        self.collect_by(self.rest_until.map_or(soon, |rest| rest.max(soon)));
    }

    /// A copy may be lost, or the quota is tight.
    fn collect_now(&mut self) {
        self.is_urgent = true;
        self.collect_by(Instant::now() + SOON);
    }

    /// No event tells of a new snapshot, which may take history past its budget.
    fn grow(&mut self, bytes: u64) {
        self.grown += bytes;
        if self.grown > collection::HISTORY_BYTES / 16 {
            self.grown = 0;
            self.collect_soon();
        }
    }

    fn due(&self) -> Option<Instant> {
        let next = self.deliveries.values().filter_map(VecDeque::front);
        let journals = self.journals.values().map(|batch| batch.due);
        let writes = next.map(|job| job.due).chain(journals);
        writes.chain(self.collect_at).min()
    }

    fn take_round(&mut self) -> Vec<Job> {
        let now = Instant::now();
        let queues = self.deliveries.values_mut();
        let due = queues.filter_map(|jobs| jobs.pop_front_if(|job| job.due <= now));
        let round = due.take(ROUND).collect();
        self.deliveries.retain(|_, jobs| !jobs.is_empty());
        round
    }

    /// A delivery that keeps failing does not hold up a newer one.
    fn retry(&mut self, mut job: Job) {
        job.due = Instant::now() + back_off(job.failures);
        job.failures += 1;
        let is_overtaken = self.deliveries.contains_key(&job.running.uid) && job.failures > 2;
        if job.failures < TRIES && !is_overtaken {
            let jobs = self.deliveries.entry(job.running.uid.clone());
            jobs.or_default().push_front(job);
        }
    }
}

impl Store {
    pub(super) fn start(
        args: &Args,
        context: &Context,
        reporter: Arc<Reporter>,
        restarts: Load,
    ) -> Arc<Self> {
        let store = Arc::new(Self {
            args: args.clone(),
            context: context.clone(),
            reporter,
            restarts,
            turns: Turns::new(CONCURRENT),
            namespaces: Mutex::default(),
            warned: Mutex::default(),
        });
        for scope in &context.scopes {
            tokio::spawn(Arc::clone(&store).find_leftovers(scope.clone()));
            if store.copied_kinds().next().is_some() {
                context.runtime.metrics.errors("copy");
                tokio::spawn(Arc::clone(&store).watch_quotas(scope.clone()));
            }
        }
        store
    }

    fn keeps_history(&self) -> bool {
        self.args.history_limit > 0 && !self.context.settings.dry_run
    }

    /// The kinds of which this daemon makes copies.
    fn copied_kinds(&self) -> impl Iterator<Item = SourceKind> + use<> {
        let settings = &self.context.settings;
        let copies =
            |kind| settings.pin.copies(kind) && settings.rules.reads(kind) && !settings.dry_run;
        let kinds = [SourceKind::ConfigMap, SourceKind::Secret];
        (kinds.map(|kind| copies(kind).then_some(kind)).into_iter()).flatten()
    }

    fn namespaces(&self) -> MutexGuard<'_, BTreeMap<String, Agenda>> {
        (self.namespaces.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes a namespace's agenda, and sees to it that a task works on that.
    fn plan(self: &Arc<Self>, namespace: &str, change: impl FnOnce(&mut Agenda)) {
        let mut namespaces = self.namespaces();
        let agenda = namespaces.entry(namespace.to_owned()).or_default();
        change(agenda);
        let has_writes = !agenda.deliveries.is_empty() || !agenda.journals.is_empty();
        if has_writes || agenda.collect_at.is_some() {
            let start = || {
                let wake = Arc::new(Notify::new());
                tokio::spawn(Arc::clone(self).serve(namespace.to_owned(), Arc::clone(&wake)));
                wake
            };
            agenda.task.get_or_insert_with(start).notify_one();
        }
    }

    /// Has a delivery written for what the workload runs. Called from the daemon's loop, so it must not wait.
    pub fn settled(self: &Arc<Self>, subject: &Subject) {
        let Some(running) = Running::of(subject).filter(|_| self.keeps_history()) else {
            return;
        };
        self.plan(&subject.workload.namespace, |agenda| {
            let jobs = agenda.deliveries.entry(running.uid.clone()).or_default();
            jobs.retain(|job| job.failures <= 2);
            // The oldest would be pushed out of the history anyway.
            if jobs.len() >= self.args.history_limit.into() {
                jobs.pop_front();
            }
            jobs.reserve_exact(1);
            jobs.push_back(Job {
                running,
                due: Instant::now(),
                failures: 0,
            });
        });
    }

    /// Looks out for the events after which there may be something to collect, or to make again.
    pub fn hear(self: &Arc<Self>, input: &Input) {
        let is_copied = |kind| self.copied_kinds().any(|copied| copied == kind);
        match input {
            Input::Workload(subject, _) if is_copied(SourceKind::ConfigMap) => {
                self.hear_of_workload(subject);
            }
            Input::WorkloadDeleted { namespace, .. } | Input::Source { namespace, .. }
                if !self.context.roles.keeps(namespace) => {}
            Input::WorkloadDeleted { namespace, .. } => self.plan(namespace, Agenda::collect_soon),
            Input::Source {
                namespace,
                id,
                exists,
            } if id.name().starts_with(COPY_PREFIX) && is_copied(id.kind()) => {
                if *exists {
                    self.plan(namespace, Agenda::collect_soon);
                } else {
                    self.plan(namespace, Agenda::collect_now);
                }
            }
            // The watch has begun again, and may have missed the loss of a copy.
            Input::Sources { kind, .. } if is_copied(*kind) => {
                let known: Vec<_> = self.namespaces().keys().cloned().collect();
                for namespace in known {
                    self.plan(&namespace, Agenda::collect_soon);
                }
            }
            _ => {}
        }
    }

    /// A controller drops old revisions as a rollout ends, so that counts like a change of the pins.
    fn hear_of_workload(self: &Arc<Self>, subject: &Subject) {
        let workload = &subject.workload;
        let state = workload.pins.as_ref().map(|_| {
            let in_use = collection::in_use_by(subject);
            let rolls = workload.facts.has_old_pods();
            source::hash_json(&(in_use, &subject.fingerprint, rolls))
        });
        self.plan(&workload.namespace, |agenda| {
            let before = match state {
                Some(state) => agenda.pinned.insert(workload.uid.clone(), state),
                None => agenda.pinned.remove(&workload.uid),
            };
            if before != state {
                agenda.collect_soon();
            }
        });
    }

    /// The task of one namespace. It ends once it has had nothing to do for a while.
    async fn serve(self: Arc<Self>, namespace: String, wake: Arc<Notify>) {
        let (mut survey, mut memory) = (None, collect::Memory::default());
        loop {
            let due = self.namespaces().get(&namespace).and_then(Agenda::due);
            let until = due.unwrap_or_else(|| Instant::now() + LINGER);
            if until > Instant::now() {
                let is_woken = tokio::time::timeout_at(until, wake.notified()).await;
                if is_woken.is_err() && due.is_none() && self.retire(&namespace, &memory) {
                    return;
                }
                continue;
            }
            let _turn = self.turns.take(&namespace).await;
            Box::pin(self.write_round(&namespace, &mut survey)).await;
            Box::pin(self.write_journals(&namespace)).await;
            let (now, mut is_due) = (Instant::now(), false);
            self.plan(&namespace, |agenda| {
                is_due = agenda.collect_at.take_if(|due| *due <= now).is_some();
                // A collection's lists would slow down the reads that find what has changed.
                if is_due
                    && !std::mem::take(&mut agenda.is_urgent)
                    && self.context.catch_up.is_under_way()
                {
                    agenda.collect_by(now + LEAST_REST);
                    is_due = false;
                }
            });
            if is_due {
                Box::pin(self.collect(&namespace, &mut memory)).await;
            }
        }
    }

    /// Ends a namespace's task, unless work has just come for it.
    fn retire(&self, namespace: &str, memory: &collect::Memory) -> bool {
        let mut namespaces = self.namespaces();
        match namespaces.get_mut(namespace) {
            Some(agenda) if agenda.due().is_some() => return false,
            Some(agenda) if !memory.found_no_workload => agenda.task = None,
            _ => drop(namespaces.remove(namespace)),
        }
        true
    }

    /// A missing right holds for every workload, so it is told once for ConfigMaps and once for Secrets.
    fn report(&self, namespace: &str, what: &str, error: &Error) {
        let text = error.to_string();
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if error.is_forbidden()
            && (text.contains("being terminated") || !warned.insert(text.contains("secrets")))
        {
            tracing::debug!(namespace, "{what}: {text}");
        } else {
            tracing::warn!(namespace, "{what}: {text}");
        }
    }
}
