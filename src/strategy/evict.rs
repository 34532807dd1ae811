//! `evict`: replacing stale pods through the Eviction API.

use serde_json::json;

use crate::{
    cluster::{Cluster, Resource, Result},
    plan::Eviction,
    record::{Progress, Task},
    workload::{MANAGER, Pod, Workload},
};

pub async fn advance(cluster: &Cluster, workload: &Workload, task: &Task) -> Result<Progress> {
    let pods = cluster.pods(workload).await?;
    let (pod, stale) = match Eviction::next(&pods, workload.facts.desired, task.cutoff) {
        Eviction::Finished => return Ok(Progress::Finished),
        Eviction::Wait { stale } => return Ok(continuing(stale, "")),
        Eviction::Evict { pod, stale } => (pod, stale),
    };
    match evict_pod(cluster, &workload.namespace, pod).await {
        Err(error) if error.code() == Some(429) => Ok(continuing(
            stale,
            ", and a disruption budget allows no eviction now",
        )),
        result => result.map(|()| continuing(stale, "")),
    }
}

/// A pod that is gone already is no error.
pub async fn evict_pod(cluster: &Cluster, namespace: &str, pod: &Pod) -> Result<()> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name },
        // A StatefulSet's replacement has the same name.
        "deleteOptions": { "preconditions": { "uid": pod.uid } },
    });
    let path = format!("{}/eviction", Resource::PODS.one(namespace, &pod.name));
    match cluster.create(&path, &eviction, MANAGER).await {
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}

fn continuing(stale: usize, more: &str) -> Progress {
    Progress::Continuing(format!(
        "evicting one pod at a time; {stale} still stale{more}"
    ))
}
