//! `restamp daemon`: feeds what happens in the cluster to a [`Reconciler`], and carries out its commands.

mod catch_up;
pub mod check_pods;
mod executor;
pub mod feeds;
mod gauges;
mod leader;
mod logs;
pub mod notify;
mod post;
pub mod prometheus;
mod report;
pub mod store;
mod watches;
mod webhook_probe;
mod work_queue;

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};

use crate::{
    cluster::{self, Cluster, access},
    gitops::helm,
    pin,
    plan::Subject,
    policy::{Rules, Scope},
    reconcile::{Done, Pacing, Reconciler, Role, Settings, Survey},
    runtime::{self, Runtime},
    source::{SourceId, SourceKind},
    strategy::reload,
    workload::{Kind, KindOptions, Kinds, WorkloadId},
};

/// Watches wait when this many of their events are unread.
const QUEUE: usize = 256;
/// The bytes from which a workload counts as costly.
const COSTLY: usize = 64 << 10;
/// The rules go by the wall clock, which can jump, so no timer is trusted for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const LONG_STEP: Duration = Duration::from_micros(500);
const LONGEST_REST: Duration = Duration::from_millis(25);

#[derive(Debug, clap::Args)]
#[group(id = "daemon")]
pub struct Args {
    /// Serve this namespace (repeatable); by default that of the pod or the kubeconfig's context
    #[arg(short, long, env = "RESTAMP_NAMESPACE", value_delimiter = ',', value_parser = cluster::namespace_name)]
    pub namespace: Vec<String>,

    /// Serve every namespace that has no daemon of its own
    #[arg(short = 'A', long, env = "RESTAMP_ALL_NAMESPACES")]
    pub all_namespaces: bool,

    /// Write nothing, keep the records in memory, and log what would be done
    #[arg(long, env = "RESTAMP_DRY_RUN")]
    pub dry_run: bool,

    #[command(flatten)]
    pub pacing: Pacing,
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub kinds: KindOptions,
    #[command(flatten)]
    pub pin: pin::Flags,
    #[command(flatten)]
    pub checks: check_pods::Args,
    #[command(flatten)]
    pub prometheus: prometheus::Args,
    #[command(flatten)]
    pub leader: leader::Args,
    #[command(flatten)]
    pub feeds: feeds::Args,
    #[command(flatten)]
    pub reload: reload::Args,
    #[command(flatten)]
    pub store: store::Args,
    #[command(flatten)]
    pub notify: notify::Args,
    #[command(flatten)]
    pub runtime: runtime::Args,
}

/// Something that the reconciler must hear of. A namespace of `None` stands for all.
pub enum Input {
    Scope(String, Scope),
    Namespaces(BTreeSet<String>),
    /// With whether it came from a list.
    Workload(Box<Subject>, bool),
    WorkloadDeleted {
        namespace: String,
        id: WorkloadId,
        uid: String,
    },
    Workloads {
        namespace: Option<String>,
        kind: &'static Kind,
        uids: BTreeSet<String>,
    },
    Source {
        namespace: String,
        id: SourceId,
        exists: bool,
    },
    Sources {
        namespace: Option<String>,
        kind: SourceKind,
    },
    Done(String, Done),
    /// A request for the workloads of a namespace, and its HMAC keys.
    Survey(String, oneshot::Sender<Survey>),
    /// A first list has ended. This comes through the queue so that it cannot overtake the list.
    Listed(leader::Unlisted),
    /// A Lease has changed which namespaces this process serves.
    Roles,
}

/// What every task of the daemon shares.
#[derive(Clone)]
pub struct Context {
    pub cluster: Cluster,
    pub runtime: Runtime,
    pub settings: Settings,
    /// The namespaces that it was given, or a single `None` for all.
    pub scopes: Vec<Option<String>>,
    pub roles: leader::Roles,
    pub inputs: mpsc::Sender<Input>,
    /// Whether the last inputs were all edits that concern nobody.
    pub calm: Arc<AtomicBool>,
    catch_up: Arc<catch_up::CatchUp>,
    copies: Arc<store::recent::RecentCopies>,
    helm: helm::Releases,
    webhook: Arc<webhook_probe::WebhookProbe>,
}

impl Context {
    pub async fn send(&self, input: Input) {
        // No budget covers the queue, so a costly workload is taken from it before the next is read.
        let is_costly = matches!(&input, Input::Workload(subject, _) if subject.memory() > COSTLY);
        // This fails only once the daemon is shutting down.
        let _ = self.inputs.send(input).await;
        if is_costly {
            tokio::task::yield_now().await;
        }
    }

    /// Whether this process may write in `namespace` at this moment.
    pub fn leads(&self, namespace: &str) -> bool {
        self.roles.of(namespace) == Role::Lead
    }
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<()> {
    anyhow::ensure!(
        !args.all_namespaces || args.namespace.is_empty(),
        "give --namespace or --all-namespaces, not both"
    );
    let cluster = Cluster::connect_server(cluster).await?;
    let scopes = match &args.namespace[..] {
        _ if args.all_namespaces => vec![None],
        [] => vec![Some(cluster.default_namespace().to_owned())],
        names => names
            .iter()
            .cloned()
            .map(Some)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
    };
    let runtime = Runtime::start(&args.runtime, None).await?;
    let (rules, kinds) = (args.rules.clone(), Kinds::from(&args.kinds));
    let settings = Settings {
        pacing: args.pacing.clone(),
        rules,
        kinds,
        pin: args.pin,
        dry_run: args.dry_run,
    };
    let (inputs, receiver) = mpsc::channel(QUEUE);
    let context = Context {
        cluster,
        runtime,
        settings,
        scopes,
        roles: leader::Roles::default(),
        inputs,
        calm: Arc::default(),
        catch_up: Arc::default(),
        copies: Arc::default(),
        helm: helm::Releases::default(),
        webhook: Arc::default(),
    };

    let executor = executor::Executor::start(&args, &context)?;
    let leases = leader::start(&args.leader, &context)?;
    watches::start(&context);
    context
        .runtime
        .readiness
        .set("permissions", Some("not checked yet".to_owned()));
    tokio::spawn(check_permissions(context.clone()));
    context.runtime.started();

    context
        .runtime
        .shutdown
        .run_until_cancelled(serve(&context, &executor, receiver))
        .await;
    // The next leader must not start while a write of ours is still on its way.
    executor.drain().await;
    leases.release().await;
    executor.flush().await;
    Ok(())
}

async fn serve(
    context: &Context,
    executor: &executor::Executor,
    mut receiver: mpsc::Receiver<Input>,
) {
    // A scrape takes the lock too, and neither holds it across a wait.
    let shared = Arc::new(Mutex::new(Reconciler::new(context.settings.clone())));
    gauges::start(context, Arc::clone(&shared));
    let reconciler = || shared.lock().unwrap_or_else(PoisonError::into_inner);
    let mut batch = Vec::new();
    let mut last_step = Duration::ZERO;
    loop {
        let began = Instant::now();
        let commands = reconciler().step(clock(), |namespace| context.roles.of(namespace));
        executor.run(commands);
        reconciler().take_sightings(|namespace, sighting, readings| {
            executor.store.sighted(namespace, sighting, readings)
        });
        // A step has a cost for each namespace, however few the inputs, so after a long one they are left to gather.
        // One long step alone may only mean that another process had the core, and a rest would delay a restart.
        let took = began.elapsed();
        let usual = took.min(std::mem::replace(&mut last_step, took));
        if usual > LONG_STEP {
            tokio::time::sleep((usual * 8).min(LONGEST_REST)).await;
        }
        let now = clock();
        let until =
            |wake: Timestamp| Duration::try_from(wake.duration_since(now)).unwrap_or_default();
        let wakes = [
            reconciler().wake(now).map(until),
            context.roles.next_change(),
        ];
        let sleep = wakes
            .into_iter()
            .flatten()
            .fold(LONGEST_SLEEP, Duration::min);
        // A step looks at every namespace, so edits that concern nobody must not cause one.
        let until_news = async {
            let mut news = false;
            while !news {
                // A full queue may have turned away word of a new role.
                news = receiver.recv_many(&mut batch, QUEUE).await == QUEUE;
                let now = clock();
                for input in batch.drain(..) {
                    executor.hear(&input);
                    news |= feed(&mut reconciler(), input, now);
                }
                context.calm.store(!news, Ordering::Relaxed);
            }
        };
        let _ = tokio::time::timeout(sleep, until_news).await;
    }
}

/// Whole milliseconds keep the record short.
fn clock() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// Returns whether a step is due.
fn feed(reconciler: &mut Reconciler, input: Input, now: Timestamp) -> bool {
    match input {
        Input::Scope(namespace, scope) => reconciler.scope(&namespace, scope),
        Input::Namespaces(names) => reconciler.namespaces_listed(&names),
        Input::Workload(subject, listed) => reconciler.workload(*subject, listed, now),
        Input::WorkloadDeleted { namespace, id, uid } => {
            reconciler.workload_deleted(&namespace, &id, &uid)
        }
        Input::Workloads {
            namespace,
            kind,
            uids,
        } => reconciler.workloads_listed(namespace.as_deref(), kind, &uids),
        Input::Source {
            namespace,
            id,
            exists,
        } => return reconciler.source_touched(&namespace, &id, exists),
        Input::Sources { namespace, kind } => {
            reconciler.sources_touched(namespace.as_deref(), kind)
        }
        Input::Done(namespace, done) => reconciler.finish(&namespace, done, now),
        Input::Survey(namespace, reply) => {
            // Nobody waits for the answer once the daemon is shutting down.
            let _ = reply.send(reconciler.survey(&namespace));
            return false;
        }
        Input::Listed(unlisted) => drop(unlisted),
        Input::Roles => {}
    }
    true
}

/// A missing right to write would otherwise show only at the first change, when it is too late.
async fn check_permissions(context: Context) {
    let (
        Settings {
            rules,
            kinds,
            dry_run,
            ..
        },
        readiness,
    ) = (&context.settings, &context.runtime.readiness);
    let scopes = context.scopes.iter().map(Option::as_deref);
    let needed: Vec<_> = scopes
        .flat_map(|namespace| access::for_daemon(namespace, rules, kinds, !dry_run))
        .collect();
    loop {
        let lacking = context
            .cluster
            .lacks(&needed)
            .await
            .map_err(|error| error.to_string());
        match lacking.and_then(|lacking| {
            if lacking.is_empty() {
                Ok(())
            } else {
                Err(access::describe(&lacking))
            }
        }) {
            Ok(()) => {
                readiness.set("permissions", None);
                // Rights seldom change, so it asks again once something has been refused, or else rarely.
                tokio::time::sleep(Duration::from_mins(1)).await;
                let _ =
                    tokio::time::timeout(Duration::from_hours(1), context.cluster.refusal()).await;
            }
            Err(problem) => {
                readiness.fail("permissions", problem);
                tokio::time::sleep(Duration::from_secs(3)).await;
            }
        }
    }
}
