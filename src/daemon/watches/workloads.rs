//! The watch of one kind of workload. It passes over other shards' namespaces, so that shards divide the memory.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use serde_json::Value;

use super::{Follower, Identity, tree};
use crate::{
    cluster::{self, Event, Resource, Watch},
    daemon::{Context, Input, leader::Move},
    plan::Subject,
    workload::{Kind, WorkloadId},
};

/// The pause after a namespace that has moved here could not be listed.
const RELIST: Duration = Duration::from_secs(2);

/// A kind, and where the cluster serves it.
struct Served {
    context: Context,
    kind: &'static Kind,
    resource: Resource,
}

pub async fn watch(mut follower: Follower, kind: &'static Kind, resource: Resource) {
    let (context, scope) = (follower.context.clone(), follower.namespace.clone());
    let mut watch = Watch::objects(&context.cluster, follower.path.clone());
    let moves = context.roles.moves();
    let served = Served {
        context,
        kind,
        resource,
    };
    let mut uids = BTreeSet::new();
    loop {
        // A move is dealt with between two events, so that its list cannot bring back a workload that was deleted.
        let mut next = pin!(follower.next(&mut watch));
        let event = loop {
            tokio::select! {
                event = &mut next => break event,
                moved = moves.next() => {
                    if let Some(again) = served.follow_move(moved).await {
                        moves.retry(again, RELIST);
                    }
                }
            }
        };
        let listed = matches!(event, Event::Listed(_));
        let input = match event {
            Event::Listed(object) | Event::Applied(object) => {
                let Identity { namespace, uid, .. } = Identity::of(&object);
                uids.extend(listed.then_some(uid));
                let is_kept = served.context.roles.keeps(&namespace);
                match is_kept.then(|| served.read(&tree(&object))).flatten() {
                    Some(subject) => Input::Workload(subject, listed),
                    None => continue,
                }
            }
            Event::Deleted(object) => {
                let Identity {
                    name,
                    namespace,
                    uid,
                } = Identity::of(&object);
                let id = WorkloadId { kind, name };
                Input::WorkloadDeleted { namespace, id, uid }
            }
            Event::ListEnded => Input::Workloads {
                namespace: scope.clone(),
                kind,
                uids: std::mem::take(&mut uids),
            },
            Event::Relisting | Event::Watching => {
                uids.clear();
                continue;
            }
        };
        served.context.send(input).await;
    }
}

impl Served {
    fn read(&self, object: &Value) -> Option<Box<Subject>> {
        let mut subject = Box::new(Subject::read(self.kind, object));
        // The items of a list do not say.
        subject.workload.api_version = self.resource.api_version();
        (!subject.workload.uid.is_empty()).then_some(subject)
    }

    /// Lists a namespace that has come to this shard, or forgets one that has left it. Returns what must be tried again.
    async fn follow_move(&self, mut moved: Move) -> Option<Move> {
        let failure = self.list(&moved.namespace).await.err();
        let failure = failure.filter(|error| !error.is_forbidden() && !error.is_not_found());
        // As at a start, an optional kind that fails must not keep the daemon from the rest.
        if (failure.is_none() || !self.kind.essential())
            && let Some(unlisted) = moved.unlisted.take()
        {
            self.context.send(Input::Listed(unlisted)).await;
        }
        let (error, namespace) = (failure?, &moved.namespace);
        tracing::warn!(namespace, "cannot list its {}: {error}", self.resource);
        Some(moved)
    }

    async fn list(&self, namespace: &str) -> cluster::Result<()> {
        let (Context { cluster, roles, .. }, path) =
            (&self.context, self.resource.all(Some(namespace)));
        let mut uids = BTreeSet::new();
        if roles.keeps(namespace) {
            for subject in cluster.list(&path, |object| self.read(&object)).await? {
                uids.insert(subject.workload.uid.clone());
                self.context.send(Input::Workload(subject, true)).await;
            }
        }
        let (namespace, kind) = (Some(namespace.to_owned()), self.kind);
        self.context
            .send(Input::Workloads {
                namespace,
                kind,
                uids,
            })
            .await;
        Ok(())
    }
}
