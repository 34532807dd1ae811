//! Keeping what recent revisions ran with, for `restamp undo`.
//!
//! The daemon's loop only queues a workload here, so no restart waits for a snapshot, or fails with one.

mod store;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{OnceCell, mpsc},
    time::Instant,
};

use super::{
    Context,
    work_queue::{Backlog, Load, Turns},
};
use crate::{cluster::Error, history::delivery::Running, plan::Subject};

/// Each entry takes about 300 bytes.
const QUEUE: usize = 50_000;
const CONCURRENT: usize = 4;
const RETRIES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
/// After those, a workload is tried this often, this many times, in case an outage ends or a permission is granted.
const LATER: (Duration, u8) = (Duration::from_mins(5), 12);
/// How long the answer to "which deliveries of this namespace are saved?" is kept.
const SURVEY_LIFE: Duration = Duration::from_mins(1);
/// The answer is as long as the namespace is large. After the first time, it is got only for this many workloads or more.
const WORTH_A_SURVEY: usize = 32;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "snapshots")]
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

/// The queues that restarts go through.
pub struct Urgent {
    pub reads: Load,
    pub writes: Load,
}

pub struct Snapshots(Option<mpsc::Sender<Arc<Running>>>);

impl Snapshots {
    pub fn start(args: &Args, context: &Context, urgent: Urgent) -> Self {
        Self((args.history_limit > 0).then(|| {
            let (sender, receiver) = mpsc::channel(QUEUE);
            tokio::spawn(serve(args.clone(), context.clone(), urgent, receiver));
            sender
        }))
    }

    /// Called from the daemon's loop, so it must not wait.
    pub fn settled(&self, subject: &Subject) {
        let Some(queue) = &self.0 else { return };
        if Running::of(subject).is_some_and(|job| queue.try_send(Arc::new(job)).is_err()) {
            tracing::warn!(workload = %subject.workload.id, "no snapshot is kept: too many are waiting");
        }
    }
}

/// The identities of a namespace's newest deliveries. A daemon that starts finds every workload settled, and this way
/// learns with one list that there is nothing to write.
type Saved = Arc<OnceCell<Result<store::Survey, Error>>>;

/// The snapshots that one namespace has yet to get.
#[derive(Default)]
struct Line {
    waiting: VecDeque<Arc<Running>>,
    /// The UIDs of the workloads whose snapshots are being kept.
    busy: BTreeSet<String>,
}

impl Line {
    /// One workload's deliveries are numbered, so they are written one at a time and in order.
    fn next(&mut self) -> Option<Arc<Running>> {
        if self.busy.len() >= CONCURRENT {
            return None;
        }
        let is_free = |job: &Arc<Running>| !self.busy.contains(&job.uid);
        self.waiting.remove(self.waiting.iter().position(is_free)?)
    }
}

async fn serve(
    args: Args,
    context: Context,
    urgent: Urgent,
    mut receiver: mpsc::Receiver<Arc<Running>>,
) {
    let (mut backlog, turns) = (Backlog::new(QUEUE), Turns::new(CONCURRENT));
    let (mut lines, mut running) = (BTreeMap::<String, Line>::new(), FuturesUnordered::new());
    let mut warned = BTreeSet::new();
    // With the workloads that have been seen since, for which the answer no longer holds.
    let mut surveys = BTreeMap::<String, (Instant, Saved, HashSet<String>)>::new();
    let mut surveyed = HashSet::new();
    let (mut failed, mut later) = (
        BTreeMap::<String, (Option<Arc<Running>>, u8)>::new(),
        tokio::time::interval(LATER.0),
    );
    let keep_in_turn = async |job: Arc<Running>, saved: Option<Saved>| {
        let _turn = turns.take(&job.namespace).await;
        Box::pin(keep(&args, &context, &urgent, job, saved)).await
    };
    loop {
        let (mut due, mut stirred) = (Vec::new(), BTreeSet::new());
        tokio::select! {
            received = receiver.recv() => {
                let Some(job) = received else { return };
                failed.remove(&job.uid);
                due.push(job);
            }
            Some((job, errors)) = running.next() => {
                let job: Arc<Running> = job;
                let (uid, line) = (&job.uid, lines.entry(job.namespace.clone()).or_default());
                line.busy.remove(uid);
                backlog.release(&job.namespace, 1);
                stirred.insert(job.namespace.clone());
                let tries = failed.remove(uid).map_or(0, |(_, tries)| tries) + 1;
                if !Vec::is_empty(&errors) && tries <= LATER.1 && !line.waiting.iter().any(|newer| newer.uid == *uid) {
                    failed.insert(uid.clone(), (Some(Arc::clone(&job)), tries));
                }
                report(&job, errors, &mut warned);
            }
            _ = later.tick() => due.extend(failed.values_mut().filter_map(|(job, _)| job.take())),
        }
        for job in due {
            if backlog.admit(&job.namespace) {
                stirred.insert(job.namespace.clone());
                let line = lines.entry(job.namespace.clone()).or_default();
                line.waiting.push_back(job);
            } else {
                tracing::warn!(workload = %job.id, "no snapshot is kept: too many are waiting");
            }
        }
        surveys.retain(|_, (made, ..)| made.elapsed() < SURVEY_LIFE);
        if surveyed.len() > QUEUE {
            surveyed.clear();
        }
        for namespace in stirred {
            let mut line = lines.remove(&namespace).unwrap_or_default();
            while let Some(job) = line.next() {
                let is_worth_it =
                    surveyed.insert(namespace.clone()) || line.waiting.len() >= WORTH_A_SURVEY;
                if is_worth_it && !surveys.contains_key(&namespace) {
                    let busy = line.busy.iter().cloned().collect();
                    surveys.insert(namespace.clone(), (Instant::now(), Saved::default(), busy));
                }
                let saved = surveys.get_mut(&namespace).and_then(|(_, saved, seen)| {
                    seen.insert(job.uid.clone()).then(|| Arc::clone(saved))
                });
                line.busy.insert(job.uid.clone());
                running.push(keep_in_turn(job, saved));
            }
            if !line.busy.is_empty() {
                lines.insert(namespace, line);
            }
        }
    }
}

async fn keep(
    args: &Args,
    context: &Context,
    urgent: &Urgent,
    job: Arc<Running>,
    saved: Option<Saved>,
) -> (Arc<Running>, Vec<Error>) {
    let namespace = &job.namespace;
    let identity = job.identity(args.history_limit.into(), args.snapshot_secrets);
    let mut is_first = false;
    if let Some(saved) = saved {
        let survey = async || {
            urgent.reads.give_way().await;
            store::survey(&context.cluster, namespace).await
        };
        match saved.get_or_init(survey).await {
            Ok(survey) if survey.saved.contains(&identity) => return (job, Vec::new()),
            Ok(survey) => is_first = !survey.has_delivery_of(&job.id),
            Err(error) if error.is_forbidden() => return (job, vec![error.clone()]),
            Err(_) => {}
        }
    }
    let (mut errors, mut pauses) = (Vec::new(), RETRIES.into_iter());
    // The API server has the same work to do either way, so this puts off the last snapshot of a burst by little.
    urgent.writes.give_way().await;
    while context.leads(namespace) {
        errors = store::write(&context.cluster, args, &job, &identity, is_first)
            .await
            .unwrap_or_else(|error| vec![error]);
        is_first = false;
        let passing = |error: &Error| {
            error
                .code()
                .is_none_or(|code| matches!(code, 404 | 409 | 429 | 500..))
        };
        let Some(pause) = pauses.next().filter(|_| errors.iter().any(passing)) else {
            break;
        };
        tokio::time::sleep(pause).await;
    }
    (job, errors)
}

/// A missing permission holds for every workload, so it is told once for ConfigMaps and once for Secrets.
fn report(job: &Running, errors: Vec<Error>, warned: &mut BTreeSet<bool>) {
    let (namespace, workload) = (&job.namespace, &job.id);
    for error in errors {
        let text = error.to_string();
        if error.is_forbidden()
            && (text.contains("being terminated") || !warned.insert(text.contains("secrets")))
        {
            tracing::debug!(namespace, %workload, "no snapshot is kept: {text}");
        } else {
            tracing::warn!(namespace, %workload, "no snapshot is kept, so undo cannot restore this config: {text}");
        }
    }
}
