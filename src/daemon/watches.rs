//! The daemon's watches.

mod discovery;
mod workloads;

use std::{
    collections::BTreeSet,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::oneshot;

use super::{Context, Input, leader::Unlisted};
use crate::{
    cluster::{Event, Resource, Watch, lease},
    gitops::helm,
    policy::Scope,
    source::{SourceId, SourceKind},
    workload::json,
};

/// A Role can grant `get` on its own Namespace, but not `watch`.
const NAMESPACE_POLL: Duration = Duration::from_secs(5);
/// An extra that was not granted was most likely left out on purpose.
const REFUSED_RETRY: Duration = Duration::from_mins(2);

/// Waking up costs more than reading an event, so a stream of edits that concern nobody is read in batches.
const LONGEST_NAP: Duration = Duration::from_millis(100);
const CAUGHT_UP: Duration = Duration::from_millis(1);
const LONG_BATCH: usize = 100;

pub fn start(context: &Context) {
    // A shard must know its namespaces before it lists workloads. Dropping the sender tells that it does.
    let (placing, placed) = oneshot::channel::<()>();
    let mut placing = context.roles.is_sharded().then_some(placing);
    for scope in &context.scopes {
        let namespace = scope.as_deref();
        for kind in [SourceKind::ConfigMap, SourceKind::Secret] {
            if let Some(plural) = kind.plural().filter(|_| context.settings.rules.reads(kind)) {
                tokio::spawn(sources(
                    Follower::new(context, &Resource::v1("", plural), namespace, true),
                    kind,
                ));
            }
        }
        if let Some(namespace) = scope {
            context.runtime.readiness.set(
                &format!("namespace {namespace}"),
                Some("not read yet".to_owned()),
            );
            tokio::spawn(poll_namespace(context.clone(), namespace.clone()));
        } else {
            let follower = Follower::new(context, &Resource::NAMESPACES, None, true);
            tokio::spawn(namespaces(follower, placing.take()));
            tokio::spawn(other_daemons(Follower::new(
                context,
                &Resource::LEASES,
                None,
                false,
            )));
        }
    }
    context
        .runtime
        .readiness
        .set("discovery", Some("not done yet".to_owned()));
    let discovery = discovery::discover(context.clone(), context.roles.unlisted(None));
    tokio::spawn(async move {
        let _ = placed.await;
        discovery.await;
    });
}

/// One watch's standing: it reports errors, and keeps the daemon waiting until its first list has ended.
struct Follower {
    context: Context,
    path: String,
    namespace: Option<String>,
    part: String,
    /// Whether the daemon is unready without it.
    essential: bool,
    unlisted: Option<Unlisted>,
    failing: bool,
}

impl Follower {
    fn new(
        context: &Context,
        resource: &Resource,
        namespace: Option<&str>,
        essential: bool,
    ) -> Self {
        let part = format!(
            "watch of {resource} in {}",
            namespace.unwrap_or("all namespaces")
        );
        context
            .runtime
            .readiness
            .set(&part, Some("not listed yet".to_owned()));
        let (path, unlisted) = (
            resource.all(namespace),
            Some(context.roles.unlisted(namespace)),
        );
        Self {
            context: context.clone(),
            path,
            namespace: namespace.map(str::to_owned),
            part,
            essential,
            unlisted,
            failing: false,
        }
    }

    async fn next(&mut self, watch: &mut Watch) -> Event {
        let readiness = self.context.runtime.readiness.clone();
        loop {
            let error = match watch.next().await {
                Ok(Event::Watching) => {
                    readiness.set(&self.part, None);
                    self.failing = false;
                    self.stop_waiting().await;
                    continue;
                }
                Ok(event) => return event,
                Err(error) => error,
            };
            // A kind whose CRD has gone is discovery's to report.
            if error.is_not_found() {
                self.stop_waiting().await;
                continue;
            }
            let news = !std::mem::replace(&mut self.failing, true);
            if news || self.essential {
                self.context.runtime.metrics.errors("watch").inc();
            }
            if self.essential {
                readiness.fail(&self.part, error.to_string());
            } else {
                readiness.set(&self.part, None);
                if news {
                    let why = if error.is_forbidden() {
                        "it may not list and watch them".to_owned()
                    } else {
                        error.to_string()
                    };
                    tracing::warn!("going on without the {}: {why}", self.part);
                }
            }
            // What may not be seen at all must not keep the daemon from the rest.
            if error.is_forbidden() || !self.essential {
                self.stop_waiting().await;
            }
            if error.is_forbidden() && !self.essential {
                tokio::time::sleep(REFUSED_RETRY).await;
            }
        }
    }

    async fn stop_waiting(&mut self) {
        if let Some(unlisted) = self.unlisted.take() {
            self.context.send(Input::Listed(unlisted)).await;
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.context.runtime.readiness.set(&self.part, None);
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    name: String,
    namespace: String,
    uid: String,
}

impl Identity {
    fn of(object: &RawValue) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str(object.get())
            .map(|Object { metadata }| metadata)
            .unwrap_or_default()
    }
}

fn tree(object: &RawValue) -> Value {
    json::parse(object.get()).unwrap_or_else(|error| {
        let Identity {
            name, namespace, ..
        } = Identity::of(object);
        tracing::warn!(namespace, name, "passing over an object: {error}");
        Value::Null
    })
}

async fn sources(mut follower: Follower, kind: SourceKind) {
    let mut watch = Watch::hints(&follower.context.cluster, follower.path.clone());
    let nap = LONGEST_NAP.min(follower.context.settings.pacing.debounce / 10);
    let mut batch = 0_usize;
    loop {
        let began = Instant::now();
        let event = follower.next(&mut watch).await;
        // Having had to wait shows that it has caught up. A slow network looks the same, so a long batch earns no nap.
        batch += 1;
        if began.elapsed() >= CAUGHT_UP {
            let trickles = std::mem::take(&mut batch) < LONG_BATCH && began.elapsed() < nap;
            if trickles && follower.context.calm.load(Ordering::Relaxed) {
                tokio::time::sleep(nap).await;
            }
        }
        let (object, exists) = match event {
            Event::Applied(object) => (Some(object), true),
            Event::Deleted(object) => (Some(object), false),
            Event::ListEnded => (None, false),
            _ => continue,
        };
        let input = match object.as_deref().map(Identity::of) {
            None => Input::Sources {
                namespace: follower.namespace.clone(),
                kind,
            },
            // The statuses are per pod, and their metadata does not say of which class.
            Some(found) if kind.plural().is_none() => Input::Sources {
                namespace: Some(found.namespace),
                kind,
            },
            Some(Identity {
                name, namespace, ..
            }) => match SourceId::new(kind, &name) {
                Some(id) => Input::Source {
                    namespace,
                    id,
                    exists,
                },
                None => continue,
            },
        };
        let releases = &follower.context.helm;
        match (&input, &object) {
            (Input::Source { id, .. }, Some(object))
                if id.name().starts_with(helm::REVISION_PREFIX) =>
            {
                releases.saw(kind, &tree(object)["metadata"], exists);
            }
            (_, None) => releases.watch_began(kind, follower.namespace.clone()),
            _ => {}
        }
        follower.context.send(input).await;
    }
}

async fn namespaces(mut follower: Follower, mut placing: Option<oneshot::Sender<()>>) {
    let mut watch = Watch::objects(&follower.context.cluster, follower.path.clone());
    let mut names = BTreeSet::new();
    loop {
        let input = match follower.next(&mut watch).await {
            Event::Listed(object) => {
                let name = Identity::of(&object).name;
                names.insert(name.clone());
                Input::Scope(name, Scope::read(Some(&tree(&object))))
            }
            Event::Applied(object) => Input::Scope(
                Identity::of(&object).name,
                Scope::read(Some(&tree(&object))),
            ),
            Event::Deleted(object) => Input::Scope(Identity::of(&object).name, Scope::read(None)),
            Event::ListEnded => {
                drop(placing.take());
                Input::Namespaces(std::mem::take(&mut names))
            }
            Event::Relisting | Event::Watching => continue,
        };
        follower.context.roles.place(&input);
        follower.context.send(input).await;
    }
}

async fn poll_namespace(context: Context, namespace: String) {
    let (part, readiness) = (format!("namespace {namespace}"), &context.runtime.readiness);
    let mut managed = true;
    loop {
        match context.cluster.scope(&namespace).await {
            Ok(scope) => {
                let mode = context.settings.rules.mode(&scope);
                if let (true, Err(why)) = (std::mem::replace(&mut managed, mode.is_ok()), mode) {
                    tracing::warn!(namespace, "no workload is managed: {why}");
                }
                context.send(Input::Scope(namespace.clone(), scope)).await;
                readiness.set(&part, None);
            }
            Err(error) => readiness.fail(&part, error.to_string()),
        }
        tokio::time::sleep(NAMESPACE_POLL).await;
    }
}

async fn other_daemons(mut follower: Follower) {
    let path = format!(
        "{}?fieldSelector=metadata.name%3D{}",
        follower.path,
        lease::NAMESPACE_LEASE
    );
    let mut watch = Watch::objects(&follower.context.cluster, path);
    loop {
        let (remaining, object) = match follower.next(&mut watch).await {
            Event::Listed(object) => (lease::remaining(&tree(&object), Timestamp::now()), object),
            Event::Applied(object) => (lease::term(&tree(&object)), object),
            Event::Deleted(object) => (None, object),
            _ => continue,
        };
        follower
            .context
            .roles
            .other_daemon(&Identity::of(&object).namespace, remaining);
        follower.context.send(Input::Roles).await;
    }
}
