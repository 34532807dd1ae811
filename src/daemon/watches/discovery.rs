//! Finding the optional kinds that the cluster serves, and watching each for as long as it does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, task::JoinSet};

use super::{Follower, sources, workloads};
use crate::{
    cluster::{Event, Resource, Watch, lease},
    daemon::{Context, Input, leader::Unlisted},
    source::SourceKind,
    workload::Kind,
};

/// How often discovery is repeated when no watch tells of new kinds, or when it has failed.
const POLL: Duration = Duration::from_secs(15);
/// A chart installs its definitions in a burst, which then costs few calls.
const GATHER: Duration = Duration::from_secs(1);
/// The objects by which a cluster comes to serve a kind.
const DEFINITIONS: [Resource; 2] = [
    Resource::v1("apiextensions.k8s.io", "customresourcedefinitions"),
    Resource::v1("apiregistration.k8s.io", "apiservices"),
];

/// Signals whenever the cluster may serve other kinds than before.
async fn watch_definitions(context: Context, resource: Resource, changed: Arc<Notify>) {
    // A Role cannot grant this watch, so a daemon for single namespaces does not try it.
    if context.scopes == [None] {
        let mut watch = Watch::hints(&context.cluster, resource.all(None));
        loop {
            match watch.next().await {
                Ok(Event::ListEnded | Event::Applied(_) | Event::Deleted(_)) => {
                    changed.notify_one()
                }
                Err(error) if error.is_forbidden() => break,
                _ => {}
            }
        }
    }
    loop {
        tokio::time::sleep(POLL).await;
        changed.notify_one();
    }
}

/// Watches each kind while the cluster serves it. `None` stands for the CSI driver's statuses.
pub async fn discover(context: Context, unlisted: Unlisted) {
    let changed = Arc::new(Notify::new());
    for resource in DEFINITIONS {
        tokio::spawn(watch_definitions(
            context.clone(),
            resource,
            Arc::clone(&changed),
        ));
    }
    let mut had_news = false;
    let mut unlisted = Some(unlisted);
    let mut known: BTreeMap<Option<&'static Kind>, (Option<Resource>, JoinSet<()>)> =
        BTreeMap::new();
    let csi = context
        .settings
        .rules
        .reads(SourceKind::SecretProviderClass)
        .then_some(None);
    loop {
        let (mut problem, mut failed) = (None, false);
        for kind in context.settings.kinds.iter().map(Some).chain(csi) {
            let found = match kind {
                Some(kind) => context.cluster.find(kind).await,
                None => {
                    context
                        .cluster
                        .discover(
                            &Resource::CSI_STATUSES.group,
                            "SecretProviderClassPodStatus",
                        )
                        .await
                }
            };
            failed |= found.is_err();
            match found {
                Ok(found) if known.get(&kind).is_some_and(|(served, _)| *served == found) => {}
                Ok(found) => {
                    // The old watches must be gone before new ones report under the same names.
                    if let Some((_, mut old)) = known.remove(&kind) {
                        old.shutdown().await;
                    }
                    known.insert(kind, (found.clone(), follow(&context, kind, found).await));
                }
                // A broken aggregated API answers 503, and must not stop the other kinds.
                Err(error) if error.code().is_some() => {
                    tracing::debug!("discovery failed: {error}")
                }
                Err(error) => problem = Some(error.to_string()),
            }
        }
        match (problem, unlisted.take()) {
            (Some(problem), Some(waiting)) => {
                context.runtime.readiness.fail("discovery", problem);
                unlisted = Some(waiting);
            }
            (None, Some(waiting)) => {
                context.send(Input::Listed(waiting)).await;
                context.runtime.readiness.set("discovery", None);
            }
            _ => {}
        }
        if unlisted.is_some() {
            tokio::time::sleep(lease::RETRY).await;
            continue;
        }
        // Discovery can lag behind a definition, so one more look follows the last news.
        if failed || had_news {
            had_news = tokio::time::timeout(POLL, changed.notified()).await.is_ok();
        } else {
            changed.notified().await;
            had_news = true;
        }
        tokio::time::sleep(GATHER).await;
    }
}

/// Starts the watches of a kind that is served as `resource`. They end when the result is dropped.
async fn follow(
    context: &Context,
    kind: Option<&'static Kind>,
    resource: Option<Resource>,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let name = kind.map_or("SecretProviderClassPodStatus".to_owned(), Kind::to_string);
    let Some(resource) = resource else {
        tracing::info!("{name} is not installed; it will be watched once it is");
        if let Some(kind) = kind {
            context
                .send(Input::Workloads {
                    namespace: None,
                    kind,
                    uids: BTreeSet::new(),
                })
                .await;
        }
        return tasks;
    };
    tracing::info!("watching {resource}");

    for scope in &context.scopes {
        let follower = Follower::new(
            context,
            &resource,
            scope.as_deref(),
            kind.is_some_and(Kind::essential),
        );
        match kind {
            Some(kind) => tasks.spawn(workloads::watch(follower, kind, resource.clone())),
            None => tasks.spawn(sources(follower, SourceKind::SecretProviderClass)),
        };
    }
    tasks
}
