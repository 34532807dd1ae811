//! `evict`: replacing stale pods with no change to their workload's template.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Error, Resource, Result},
    plan::{Evicting, Eviction, Subject},
    record::{Progress, Task},
    workload::{MANAGER, Pod, json::items, replica_set},
};

pub async fn advance(cluster: &Cluster, subject: &Subject, task: &Task) -> Result<Progress> {
    let pods = cluster.pods(&subject.workload).await?;
    let mut evicting = Evicting {
        subject,
        task,
        pods: &pods,
        sets: None,
        now: Timestamp::now(),
    };
    if subject.hands_over() {
        let with_sets = async {
            let sets = replica_sets(cluster, subject).await?;
            let sets = Some(&sets[..]);
            take_step(cluster, &Evicting { sets, ..evicting }).await
        };
        match with_sets.await {
            // A role that has no right to ReplicaSets must still deliver the change.
            Err(error) if error.is_forbidden() => tracing::warn!(
                namespace = subject.workload.namespace,
                "{}: its only pod goes before another serves: {error}",
                subject.workload.id
            ),
            result => return result,
        }
        evicting.now = Timestamp::now();
    }
    take_step(cluster, &evicting).await
}

async fn replica_sets(cluster: &Cluster, subject: &Subject) -> Result<Vec<Value>> {
    let workload = &subject.workload;
    let selector = workload.facts.selector.as_deref().unwrap_or_default();
    let path = Resource::REPLICA_SETS.matching(Some(&workload.namespace), selector);
    let is_own = |set: &Value| {
        items(&set["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == *workload.uid)
    };
    cluster.list_whole(&path, is_own).await
}

async fn take_step(cluster: &Cluster, evicting: &Evicting<'_>) -> Result<Progress> {
    let (subject, stale) = (evicting.subject, evicting.stale().count());
    let namespace = &subject.workload.namespace;
    let note = |more: &str| {
        Progress::Continuing(format!(
            "evicting one pod at a time; {stale} still stale{more}"
        ))
    };
    let done = match evicting.next() {
        Eviction::Finished => return Ok(Progress::Finished),
        Eviction::Wait(why) => return Ok(note(&format!(": {why}"))),
        Eviction::Evict(pod) => match evict_pod(cluster, namespace, pod).await {
            // A budget that a bad config has used up must not keep that config in place.
            Err(error) if is_over_budget(&error) && is_lost_to_config(evicting, pod) => {
                let deleted = super::delete_pod(cluster, namespace, pod).await;
                deleted.map_err(|_| error)
            }
            result => result,
        },
        Eviction::HandOver(pod) => {
            let all = evicting.sets.unwrap_or_default();
            patch_set(cluster, evicting, pod, |set| {
                replica_set::retiring_patch(set, all)
            })
            .await
        }
        // An evicted pod's own ReplicaSet would take the room again, so the eviction only asks the budget.
        Eviction::MakeRoom(pod) => match post_eviction(cluster, namespace, pod, &["All"]).await {
            Err(error) if pod.ready => Err(error),
            _ => patch_set(cluster, evicting, pod, |_| json!({"spec": {"replicas": 0}})).await,
        },
    };
    match done {
        Err(error) if is_over_budget(&error) => {
            Ok(note(", and a disruption budget allows no eviction now"))
        }
        result => result.map(|()| note(": the last one's replacement is not ready yet")),
    }
}

fn is_over_budget(error: &Error) -> bool {
    error.code() == Some(429)
}

fn is_lost_to_config(evicting: &Evicting<'_>, pod: &Pod) -> bool {
    let record = evicting.subject.stored.record();
    !pod.ready && record.is_some_and(|record| record.phase().is_broken())
}

/// Patches the ReplicaSet of `pod`. If that has changed or gone, the next step decides again.
async fn patch_set(
    cluster: &Cluster,
    evicting: &Evicting<'_>,
    pod: &Pod,
    patch: impl Fn(&Value) -> Value,
) -> Result<()> {
    let Some(set) = evicting.set_of(pod) else {
        return Ok(());
    };
    let name = set["metadata"]["name"].as_str().unwrap_or_default();
    let path = Resource::REPLICA_SETS.one(&evicting.subject.workload.namespace, name);
    unless_overtaken(cluster.merge_patch(&path, &patch(set), MANAGER).await)
}

/// A pod that is gone already is no error.
pub async fn evict_pod(cluster: &Cluster, namespace: &str, pod: &Pod) -> Result<()> {
    post_eviction(cluster, namespace, pod, &[]).await
}

async fn post_eviction(
    cluster: &Cluster,
    namespace: &str,
    pod: &Pod,
    dry_run: &[&str],
) -> Result<()> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name },
        // A StatefulSet's replacement has the same name.
        "deleteOptions": { "preconditions": { "uid": pod.uid }, "dryRun": dry_run },
    });
    let path = format!("{}/eviction", Resource::PODS.one(namespace, &pod.name));
    unless_overtaken(cluster.create(&path, &eviction, MANAGER).await)
}

fn unless_overtaken(result: Result<Value>) -> Result<()> {
    match result {
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
