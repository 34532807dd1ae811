//! What must hold of the controllers' rollouts: none is stuck, and none goes before its turn.

use std::time::Duration;

use restamp_kit::{Namespace, Object, RECORD, Value};

use super::history::Wait;
use super::node::Started;
use super::shop::WORKLOADS;
use super::user::User;

/// A release that waits may go by itself after this long, if no daemon has taken it over or its change is taken back.
/// That is 15 s from a time that Kubernetes rounds down.
const SHORTEST_WAIT: Duration = Duration::from_secs(14);

/// How far a config release's wait for its turn has got, if there is one.
pub fn deferral(workload: &Value) -> Option<String> {
    let record = workload["metadata"]["annotations"][RECORD].as_str()?;
    let record: Value = serde_json::from_str(record).ok()?;
    record["deferral"]["state"].as_str().map(str::to_owned)
}

/// Whether nothing waits, and all its pods are ready and of its present template.
pub fn is_complete(workload: &Object) -> bool {
    let (status, wanted) = (&workload["status"], workload["spec"]["replicas"].as_u64());
    let has_all = |count: &&str| status[count].as_u64() == wanted;
    deferral(workload).is_none()
        && workload["spec"]["paused"] != true
        && status["observedGeneration"] == workload["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "readyReplicas"]
            .iter()
            .all(has_all)
}

/// The workloads of the shop whose rollouts are not complete.
pub fn unfinished(ns: &Namespace) -> Vec<&'static str> {
    let open = WORKLOADS
        .iter()
        .filter(|workload| !is_complete(&ns.get(&workload.object())));
    open.map(|workload| workload.name).collect()
}

/// The pods that got a release while it waited. Its delivery then replaced them, which made one release two rollouts.
pub fn out_of_turn(waits: &[Wait], pods: &[Started], user: &User<'_>) -> Vec<String> {
    let is_early = |pod: &&Started| {
        waits.iter().any(|wait| {
            pod.release == wait.release
                && pod.version < wait.until
                && pod.at < user.released_at(&wait.release) + SHORTEST_WAIT
        })
    };
    let early = pods.iter().filter(is_early);
    early.map(|pod| pod.name.clone()).collect()
}
