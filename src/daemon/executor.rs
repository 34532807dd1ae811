//! Carrying out the reconciler's commands, each as a task of its own, so that one that is slow delays no other.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use super::{
    Args, Context, Input,
    check_pods::CheckPods,
    feeds::Feeds,
    logs::Logs,
    prometheus::Prometheus,
    report::Reporter,
    store::{Store, copies},
    work_queue::{Load, WorkQueue},
};
use crate::{
    cluster::{self, Error},
    gitops,
    logs::{self, Round, Span},
    plan::{LeftAlone, Subject},
    reconcile::{Answer, BusyCheck, Command, Done, Notice, Probe, Read, Write, Written},
    record::{Progress, Task},
    source::{KEY_SECRET, Key},
    strategy,
    workload::Pod,
};

/// How many turns the reads have, and how many the writes. Each workload and source has at most one waiting.
const CONCURRENT: usize = 16;
/// How many workloads have their logs read at once.
const CONCURRENT_LOGS: usize = 4;
const BUSY_CHECK_TRIES: u32 = 3;
/// The pause after a list of pods has failed.
const RELIST: Duration = Duration::from_secs(1);
const DRAIN: Duration = Duration::from_secs(1);

pub struct Executor {
    shared: Arc<Shared>,
    reads: WorkQueue<(String, Command)>,
    writes: WorkQueue<(String, Command)>,
    /// Samples have a queue of their own, so that a slow Prometheus delays no read.
    samples: WorkQueue<(String, Command)>,
    /// So have logs, which wait for kubelets.
    logs: WorkQueue<(String, Command)>,
    pub store: Arc<Store>,
}

struct Shared {
    context: Context,
    reporter: Arc<Reporter>,
    feeds: Feeds,
    reloads: strategy::reload::Args,
    check_pods: Arc<CheckPods>,
    prometheus: Prometheus,
    logs: Logs,
    /// The keys of a dry run, for namespaces that have none.
    pretended: Mutex<BTreeMap<String, Key>>,
    probe_failed: AtomicBool,
}

impl Executor {
    pub fn start(args: &Args, context: &Context) -> anyhow::Result<Self> {
        for category in ["read", "write", "watch", "strategy"] {
            context.runtime.metrics.errors(category);
        }
        let (reads, writes) = (Load::new(CONCURRENT), Load::new(CONCURRENT));
        let shared = Arc::new(Shared {
            context: context.clone(),
            reporter: Arc::new(Reporter::start(&args.notify, context, &writes)?),
            feeds: Feeds::start(&args.feeds, context)?,
            reloads: args.reload.clone(),
            check_pods: CheckPods::start(&args.checks, context),
            prometheus: Prometheus::new(&args.prometheus)?,
            logs: Logs::new(context),
            pretended: Mutex::default(),
            probe_failed: AtomicBool::new(false),
        });
        let reporter = Arc::clone(&shared.reporter);
        let store = Store::start(&args.store, context, reporter, writes.clone());
        let queue = |load| {
            let shared = Arc::clone(&shared);
            WorkQueue::start(load, move |(namespace, command)| {
                Arc::clone(&shared).carry_out(namespace, command)
            })
        };
        Ok(Self {
            reads: queue(reads),
            writes: queue(writes),
            samples: queue(Load::new(CONCURRENT)),
            logs: queue(Load::new(CONCURRENT_LOGS)),
            store,
            shared,
        })
    }

    /// Called with each input before the reconciler gets it.
    pub fn hear(&self, input: &Input) {
        self.shared.context.catch_up.hear(input, &self.reads);
        self.store.hear(input);
        self.shared.reporter.hear(input);
    }

    /// Takes the commands of one step.
    pub fn run(&self, mut commands: Vec<(String, Command)>) {
        let context = &self.shared.context;
        context.catch_up.hold(&mut commands, context, &self.reads);
        for (namespace, command) in commands {
            self.begin(namespace, command);
        }
    }

    fn begin(&self, namespace: String, command: Command) {
        let shared = &self.shared;
        match command {
            Command::Tell(subject, notice) => shared.reporter.tell(&subject, &notice),
            Command::Settled(subject) => self.store.settled(&subject),
            // A check takes long, and bounds its own pods.
            Command::Check(..) => drop(tokio::spawn(
                Arc::clone(shared).carry_out(namespace, command),
            )),
            _ => {
                let queue = match command {
                    Command::Probe(_, Probe::Health) => &self.samples,
                    Command::ReadLogs(..) | Command::Quote(..) => &self.logs,
                    Command::Read(_) | Command::ReadWorkload(_) | Command::Probe(..) => &self.reads,
                    _ => &self.writes,
                };
                queue.push(&namespace, (namespace.clone(), command));
            }
        }
    }

    /// Lets the writes under way finish, and starts no more.
    pub async fn drain(&self) {
        self.writes.stop();
        let _ = tokio::time::timeout(DRAIN, self.writes.idle()).await;
    }

    /// Sends what is still to be told.
    pub async fn flush(&self) {
        self.shared.reporter.flush().await;
    }
}

impl Shared {
    async fn carry_out(self: Arc<Self>, namespace: String, command: Command) {
        match self.dispatch(&namespace, command).await {
            // The reconciler asks again at once, so the answer waits. It does so without holding a turn.
            Some(done @ Done::Pods(_, None)) => drop(tokio::spawn(async move {
                tokio::time::sleep(RELIST).await;
                self.context.send(Input::Done(namespace, done)).await;
            })),
            Some(done) => self.context.send(Input::Done(namespace, done)).await,
            None => {}
        }
    }

    async fn dispatch(&self, namespace: &str, command: Command) -> Option<Done> {
        let id = |subject: &Subject| subject.workload.id.clone();
        Some(match command {
            Command::Read(read) => {
                let answer = self
                    .read(namespace, &read)
                    .await
                    .map_err(|error| self.failed("read", namespace, &error));
                Done::Read(read, answer)
            }
            Command::ReadWorkload(id) => {
                let object = Box::pin(self.context.cluster.workload(namespace, &id)).await;
                let subject = object
                    .map(|found| found.map(|object| Box::new(Subject::read(id.kind, &object))))
                    .map_err(|error| self.failed("read", namespace, &error));
                Done::Workload(id, subject)
            }
            Command::Probe(subject, Probe::Pods) => {
                Done::Pods(id(&subject), self.pods(&subject).await)
            }
            Command::Probe(subject, Probe::BusyCheck) => {
                Done::BusyCheck(id(&subject), self.busy_check(&subject).await)
            }
            Command::Probe(subject, Probe::Health) => Done::Sampled(
                id(&subject),
                self.prometheus
                    .sample(&self.context.cluster, &subject)
                    .await,
            ),
            Command::ReadLogs(subject, round) => Done::Logs(
                id(&subject),
                Box::new(Box::pin(self.read_logs(namespace, *round)).await),
            ),
            Command::Quote(subject, request) => Done::Quoted(
                id(&subject),
                request.pod.clone(),
                Box::pin(self.logs.quote(&subject, *request)).await,
            ),
            Command::Check(subject, request) => Done::Checked(
                id(&subject),
                Box::pin(self.check_pods.check(&subject, &request)).await,
            ),
            Command::Write(write) => Done::Written(id(&write.subject), self.write(&write).await),
            Command::Advance(subject, task) => {
                let progress = self
                    .advance(&subject, &task)
                    .await
                    .map_err(|error| self.failed("strategy", namespace, &error));
                Done::Advanced(id(&subject), task, progress)
            }
            Command::DeleteStuckPod(subject, pod) => {
                self.delete_stuck_pod(&subject, &pod).await;
                return None;
            }
            Command::Copy(subject, pins, slots, keys) => Done::Copied(
                id(&subject),
                copies::make(&self.context, &subject, pins, slots, &keys).await,
            ),
            Command::CopyEarlier(subject, sources, keys) => Done::Copied(
                id(&subject),
                copies::find_earlier(&self.context, &subject, &sources, &keys).await,
            ),
            Command::EvictUnpinned(subject, pod) => {
                self.evict_unpinned(&subject, &pod).await;
                return None;
            }
            Command::LeaveAlone(subject, listed) => {
                if let Err(error) = self.leave_alone(&subject, listed).await {
                    self.failed("write", namespace, &error);
                }
                return None;
            }
            Command::Tell(..) | Command::Settled(_) => return None,
        })
    }

    fn failed(
        &self,
        category: &'static str,
        namespace: &str,
        error: &impl std::fmt::Display,
    ) -> String {
        self.context.runtime.metrics.errors(category).inc();
        tracing::warn!(namespace, "a {category} failed: {error}");
        error.to_string()
    }

    /// Asked just before each write, since the Lease may have run out while the write waited its turn.
    fn may_write(&self, namespace: &str) -> cluster::Result<()> {
        if self.context.leads(namespace) {
            Ok(())
        } else {
            Err(Error::Other("this daemon is not the leader".to_owned()))
        }
    }

    async fn read(&self, namespace: &str, read: &Read) -> cluster::Result<Answer> {
        let cluster = &self.context.cluster;
        Ok(match read {
            Read::Scope => Answer::Scope(cluster.scope(namespace).await?),
            Read::Key => self.key(namespace).await?,
            Read::LeftAlone => Answer::LeftAlone(cluster.left_alone(namespace).await?),
            Read::Names(kind) => Answer::Names(match self.feeds.names(*kind) {
                Some(names) => names,
                None => cluster.source_names(namespace, *kind).await?,
            }),
            Read::Source(id) => Answer::Source(match self.feeds.read(namespace, id).await {
                Some(reading) => reading,
                None => cluster.source(namespace, id).await?,
            }),
        })
    }

    async fn key(&self, namespace: &str) -> cluster::Result<Answer> {
        let (cluster, dry_run) = (&self.context.cluster, self.context.settings.dry_run);
        let pretended = || {
            self.pretended
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(key) = cluster
            .key(namespace)
            .await?
            .or_else(|| pretended().get(namespace).cloned())
        {
            return Ok(Answer::Key(Ok(key)));
        }
        if !self.context.leads(namespace) {
            return Ok(Answer::Key(Err(format!(
                "the namespace has no {KEY_SECRET} yet"
            ))));
        }
        let key = cluster.make_key(namespace, dry_run).await?;
        if dry_run {
            pretended().insert(namespace.to_owned(), key.clone());
        } else {
            tracing::info!(namespace, "made {KEY_SECRET}");
        }
        Ok(Answer::Key(Ok(key)))
    }

    /// A probe refines a decision. One that is forbidden or invalid must not stop a restart for good, so it finds nothing.
    async fn probe<T: Default, F: Future<Output = cluster::Result<T>>>(
        &self,
        what: &str,
        tries: u32,
        ask: impl Fn() -> F,
    ) -> Option<T> {
        let lasts = |error: &Error| error.is_forbidden() || error.code() == Some(400);
        for attempt in 1..=tries {
            match ask().await {
                Ok(found) => return Some(found),
                Err(error) if lasts(&error) || attempt == tries => {
                    self.context.runtime.metrics.errors("read").inc();
                    if !error.is_forbidden() || !self.probe_failed.swap(true, Ordering::Relaxed) {
                        tracing::warn!("cannot look at {what}: {error}");
                    }
                    return lasts(&error).then(T::default);
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
        None
    }

    async fn pods(&self, subject: &Subject) -> Option<Vec<Pod>> {
        self.probe("pods", 1, || self.context.cluster.pods(&subject.workload))
            .await
    }

    async fn read_logs(&self, namespace: &str, round: Round) -> logs::Answer {
        let (tallies, new, control) = tokio::join!(
            self.logs.tallies(namespace, round.excerpts),
            self.prometheus
                .requests(namespace, &round.new, Span::SinceStart),
            self.prometheus
                .requests(namespace, &round.control, Span::Lately),
        );
        logs::Answer {
            at: round.at,
            tallies,
            new,
            control,
        }
    }

    async fn busy_check(&self, subject: &Subject) -> BusyCheck {
        let cluster = &self.context.cluster;
        BusyCheck {
            only_restamped: self
                .probe("revisions", BUSY_CHECK_TRIES, || {
                    strategy::only_restamped(cluster, subject)
                })
                .await
                .unwrap_or_default(),
            syncing: self
                .probe("its GitOps owner", BUSY_CHECK_TRIES, || {
                    let limit = self.context.settings.pacing.max_busy_wait;
                    gitops::applying(cluster, &self.context.helm, subject, limit)
                })
                .await
                .flatten(),
        }
    }

    async fn write(&self, write: &Write) -> Written {
        let namespace = &write.subject.workload.namespace;
        let written = match self.may_write(namespace) {
            Err(error) => Written::Failed(error.to_string()),
            Ok(()) if self.context.settings.dry_run => Written::Applied(None),
            Ok(()) => strategy::write(&self.context.cluster, write).await,
        };
        match &written {
            Written::Applied(_) => self.reporter.written(write),
            Written::Failed(why) => drop(self.failed(
                "write",
                namespace,
                &format!("{}: {why}", write.subject.workload.id),
            )),
            Written::Conflict(_) | Written::Gone => {}
        }
        written
    }

    async fn advance(&self, subject: &Subject, task: &Task) -> cluster::Result<Progress> {
        if self.context.settings.dry_run {
            return Ok(Progress::Finished);
        }
        self.may_write(&subject.workload.namespace)?;
        strategy::advance(&self.context.cluster, &self.reloads, subject, task).await
    }

    /// If this fails, the operator's next recreation asks for it again.
    async fn leave_alone(&self, subject: &Subject, listed: bool) -> cluster::Result<()> {
        let (namespace, id) = (&subject.workload.namespace, &subject.workload.id);
        self.may_write(namespace)?;
        // The list is on the key, which a namespace may not have needed so far.
        self.key(namespace).await?;
        let edit = |list: &mut LeftAlone| {
            list.set_listed(id, listed);
            Ok(())
        };
        self.context.cluster.edit_left_alone(namespace, edit).await
    }

    async fn evict_unpinned(&self, subject: &Arc<Subject>, pod: &Pod) {
        let namespace = &subject.workload.namespace;
        if self.may_write(namespace).is_ok() {
            match strategy::evict_pod(&self.context.cluster, namespace, pod).await {
                Ok(()) => self
                    .reporter
                    .tell(subject, &Notice::unpinned_pod(&pod.name)),
                Err(error) => drop(self.failed("strategy", namespace, &error)),
            }
        }
    }

    async fn delete_stuck_pod(&self, subject: &Subject, pod: &Pod) {
        let namespace = &subject.workload.namespace;
        if self.may_write(namespace).is_ok() {
            match strategy::delete_stuck_pod(&self.context.cluster, subject, pod).await {
                Ok(false) => {}
                Ok(true) => tracing::info!(
                    namespace,
                    "deleted pod {}, which an earlier change had broken",
                    pod.name
                ),
                Err(error) => drop(self.failed("strategy", namespace, &error)),
            }
        }
    }
}
