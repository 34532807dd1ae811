//! A container whose own `restartPolicy` is `Never` takes its pod down with it, and a ReplicaSet makes another pod.
//!
//! No container then exits twice, however bad its config. So a new pod takes over the exits of the pods that it replaces.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Exits, Pod,
    replica_set::HASH_LABEL,
    trouble::{containers, specs},
};

/// Pods that have ended stay for a long time, so only those from this long before a new pod count for it.
const RECENT: Duration = Duration::from_mins(10);

/// A pod of a ReplicaSet that has failed because such a container did.
pub struct Predecessor {
    set: Box<str>,
    exit: Exits,
}

impl Predecessor {
    pub fn read(pod: &Value) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        // kubelet gives a reason when it ends a pod itself, as at an eviction or a shutdown.
        let ended_by_itself = status["phase"] == "Failed"
            && status["reason"].is_null()
            && metadata["deletionTimestamp"].is_null();
        let is_final = |container: &&Value| {
            specs(pod).any(|it| it["name"] == container["name"] && it["restartPolicy"] == "Never")
        };
        let exits = containers(pod).filter(is_final);
        let mut exits = exits.filter_map(Exits::of_container);
        Some(Self {
            exit: exits.find(|exit| ended_by_itself && exit.code != 0)?,
            set: metadata["labels"][HASH_LABEL].as_str()?.into(),
        })
    }
}

/// Gives each of `pods` its share of the exits that ended the earlier pods of its ReplicaSet.
pub fn inherit_exits(pods: &mut [Pod], ended: &[Predecessor]) {
    if ended.is_empty() {
        return;
    }
    let sets: Vec<_> = pods.iter().map(|pod| pod.set.clone()).collect();
    for pod in pods.iter_mut().filter(|pod| pod.exits.is_none()) {
        let from = pod.created.checked_sub(RECENT).unwrap_or(Timestamp::MIN);
        let earlier = ended.iter().filter(|it| {
            pod.set.as_ref() == Some(&it.set) && (from..=pod.created).contains(&it.exit.last)
        });
        let Some(latest) = earlier.clone().max_by_key(|it| it.exit.last) else {
            continue;
        };
        let replicas = sets.iter().filter(|set| **set == pod.set).count();
        pod.exits = Some(Exits {
            count: earlier.count().div_ceil(replicas) as u64,
            up_since: pod.starts.iter().copied().max(),
            ..latest.exit
        });
    }
}
