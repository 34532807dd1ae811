//! Which namespaces this process may act in: leader election, and standing aside for a namespace's own daemon or for
//! another shard.

mod moves;
mod placement;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use ring::rand::SystemRandom;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Context, Input};
use crate::{
    cluster::{
        self,
        lease::{self, Lease, NAMESPACE_LEASE},
    },
    policy::Shards,
    reconcile::Role,
    source,
};
pub use moves::Move;
use moves::Moves;
use placement::Placement;

/// A Lease that only shows that a daemon is there needs renewing less often than one that elects.
const PRESENCE_RENEWAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "leader")]
pub struct Args {
    /// Act only while holding a Lease, so that several replicas can run
    #[arg(long, env = "RESTAMP_LEADER_ELECT")]
    pub leader_elect: bool,

    /// Where that Lease is; by default in each namespace served, or with --all-namespaces in the pod's own
    #[arg(long, env = "RESTAMP_LEADER_ELECT_NAMESPACE", value_name = "NS", value_parser = cluster::namespace_name)]
    pub leader_elect_namespace: Option<String>,

    #[command(flatten)]
    pub shards: Shards,
}

/// One namespace, or all.
type Served = Option<String>;

#[derive(Default)]
struct Known {
    /// For each election, by the namespace that it is for: until when this process leads.
    elections: BTreeMap<Served, Option<Instant>>,
    /// Until when each namespace has a daemon of its own.
    others: BTreeMap<String, Instant>,
    /// How many watches have yet to end their first list, by the namespace that they are for.
    unlisted: BTreeMap<Served, usize>,
    placement: Placement,
    /// One for each watch of workloads.
    moves: Vec<Weak<Moves>>,
}

#[derive(Clone, Default)]
pub struct Roles(Arc<Mutex<Known>>);

impl Roles {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn of(&self, namespace: &str) -> Role {
        let (known, now) = (self.known(), Instant::now());
        let covers =
            |scope: &Option<String>| scope.as_deref().is_none_or(|scope| scope == namespace);
        if known.unlisted.keys().any(covers)
            || !known.placement.is_ours(namespace, now)
            || known
                .others
                .get(namespace)
                .is_some_and(|until| *until > now)
        {
            return Role::Aside;
        }
        match known.elections.iter().find(|(scope, _)| covers(scope)) {
            Some((_, until)) if until.is_none_or(|until| until <= now) => Role::Standby,
            _ => Role::Lead,
        }
    }

    pub fn leads_any(&self) -> bool {
        let known = self.known();
        known.elections.is_empty()
            || known
                .elections
                .values()
                .flatten()
                .any(|until| *until > Instant::now())
    }

    /// How long until a Lease runs out, or a namespace has been handed over.
    pub fn next_change(&self) -> Option<Duration> {
        let (known, now) = (self.known(), Instant::now());
        let ends = known
            .elections
            .values()
            .flatten()
            .chain(known.others.values())
            .chain(known.placement.arrivals());
        ends.filter_map(|until| until.checked_duration_since(now))
            .min()
    }

    /// Takes note of what the watch of namespaces has seen, which decides their shards.
    pub(super) fn place(&self, input: &Input) {
        match input {
            Input::Scope(namespace, scope) => {
                let kept = self.keeps(namespace);
                self.known().placement.see(namespace, scope, Instant::now());
                if self.keeps(namespace) != kept {
                    let watches = self.known().moves.clone();
                    for moves in watches.iter().filter_map(Weak::upgrade) {
                        moves.add(namespace, self.unlisted(Some(namespace)));
                    }
                }
            }
            Input::Namespaces(names) => self.known().placement.keep_only(names),
            _ => {}
        }
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.known().placement.is_sharded()
    }

    /// Whether this process holds the workloads of `namespace`, which it does unless that is another shard's.
    pub fn keeps(&self, namespace: &str) -> bool {
        !self.known().placement.is_elsewhere(namespace)
    }

    /// The namespaces for which [`Self::keeps`] changes from now on.
    pub(super) fn moves(&self) -> Arc<Moves> {
        let (moves, all) = (Arc::default(), &mut self.known().moves);
        all.retain(|moves| moves.strong_count() > 0);
        all.push(Arc::downgrade(&moves));
        moves
    }

    /// Takes note of how much longer `namespace` has a daemon of its own.
    pub(super) fn other_daemon(&self, namespace: &str, remaining: Option<Duration>) {
        match remaining {
            Some(remaining) => self
                .known()
                .others
                .insert(namespace.to_owned(), Instant::now() + remaining),
            None => self.known().others.remove(namespace),
        };
    }

    /// Keeps the daemon out of `scope` until the result is dropped: half a picture could restart the wrong thing.
    pub(super) fn unlisted(&self, scope: Option<&str>) -> Unlisted {
        let scope = scope.map(str::to_owned);
        *self.known().unlisted.entry(scope.clone()).or_default() += 1;
        Unlisted(self.clone(), scope)
    }
}

pub struct Unlisted(Roles, Option<String>);

impl Drop for Unlisted {
    fn drop(&mut self) {
        let mut known = self.0.known();
        known
            .unlisted
            .entry(self.1.clone())
            .and_modify(|count| *count -= 1);
        known.unlisted.retain(|_, count| *count > 0);
    }
}

pub struct Leases {
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Leases {
    pub async fn release(self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

pub fn start(args: &Args, context: &Context) -> anyhow::Result<Leases> {
    let territory = args.shards.territory().map_err(anyhow::Error::msg)?;
    anyhow::ensure!(
        territory.is_everything() || context.scopes == [None],
        "--shard-selector needs --all-namespaces"
    );
    context.roles.known().placement = Placement::new(territory.clone());
    let territory = territory.narrowed(context.settings.rules.namespace_selector.as_ref());
    let leases = Leases {
        stop: CancellationToken::new(),
        tasks: TaskTracker::new(),
    };
    if context.settings.dry_run {
        return Ok(leases);
    }
    let identity = identity();
    let hold = |namespace: &str, name: &str, election: Option<Served>| {
        if let Some(scope) = &election {
            context.roles.known().elections.insert(scope.clone(), None);
            context.runtime.readiness.set(
                &format!("lease in {namespace}"),
                Some("not read yet".to_owned()),
            );
        }
        let lease =
            Lease::new(&context.cluster, namespace, name, &identity).stating(territory.clone());
        leases
            .tasks
            .spawn(hold(lease, election, context.clone(), leases.stop.clone()));
    };
    let served: Vec<_> = context.scopes.iter().flatten().collect();
    let elsewhere = args
        .leader_elect_namespace
        .as_ref()
        .filter(|home| served != [*home]);
    for namespace in &served {
        hold(
            namespace,
            NAMESPACE_LEASE,
            (args.leader_elect && elsewhere.is_none()).then(|| Some((*namespace).clone())),
        );
    }
    match elsewhere {
        // Commands look for a Lease to tell that a daemon runs. This one elects nobody, so it has a name of its own.
        _ if !args.leader_elect && served.is_empty() => hold(
            context.cluster.default_namespace(),
            &lease::presence_lease(&territory),
            None,
        ),
        _ if !args.leader_elect => {}
        home if served.is_empty() => hold(
            home.map_or(context.cluster.default_namespace(), String::as_str),
            &lease::cluster_lease(args.shards.shard.as_deref()),
            Some(None),
        ),
        // Daemons for different namespaces may share this home, and must not share the Lease.
        Some(home) => hold(
            home,
            &format!(
                "{NAMESPACE_LEASE}-{}",
                source::hex(&source::hash(&served)[..4])
            ),
            Some(None),
        ),
        None => {}
    }
    Ok(leases)
}

/// Unique to this process, so that a restarted container does not take its predecessor's term for its own.
fn identity() -> String {
    let host = ["POD_NAME", "HOSTNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    let random = ring::rand::generate::<[u8; 4]>(&SystemRandom::new());
    let suffix = random.map_or(std::process::id().to_be_bytes(), ring::rand::Random::expose);
    format!(
        "{}_{}",
        host.as_deref().unwrap_or("restamp"),
        source::hex(&suffix)
    )
}

/// Holds `lease` until `stop`. With an `election`, the daemon acts in that scope only while it does.
async fn hold(
    mut lease: Lease,
    election: Option<Served>,
    context: Context,
    stop: CancellationToken,
) {
    let (part, errors) = (
        format!("lease in {}", lease.namespace),
        context.runtime.metrics.errors("lease"),
    );
    let (mut held, mut failing) = (false, false);
    let renew = async {
        loop {
            let claimed = lease.claim().await;
            match (&claimed, &election) {
                (Ok(until), Some(scope)) => {
                    context
                        .roles
                        .known()
                        .elections
                        .insert(scope.clone(), *until);
                    context.runtime.readiness.set(&part, None);
                    if std::mem::replace(&mut held, until.is_some()) != until.is_some() {
                        tracing::info!(
                            namespace = lease.namespace,
                            "{}",
                            if held { "leading" } else { "standing by" }
                        );
                    }
                    // If the queue is full, the daemon is about to look anyway.
                    let _ = context.inputs.try_send(Input::Roles);
                }
                (Err(error), Some(_)) => context.runtime.readiness.fail(&part, error.to_string()),
                (Err(error), None) if !failing => {
                    tracing::warn!(
                        "with no Lease in {}, commands and other daemons cannot tell that this one runs: {error}",
                        lease.namespace
                    );
                }
                _ => {}
            }
            failing = claimed.is_err();
            errors.inc_by(failing.into());
            tokio::time::sleep(if election.is_some() {
                lease::RETRY
            } else {
                PRESENCE_RENEWAL
            })
            .await;
        }
    };
    stop.run_until_cancelled(renew).await;
    if let Err(error) = lease.release().await {
        tracing::debug!("cannot release the lease: {error}");
    }
}
