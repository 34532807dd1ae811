//! Pod statuses as kubelet and the cluster write them, for tests that play their part.

use jiff::{SignedDuration, Timestamp};
use restamp_kit::{Namespace, Object, STAMP, Value, eventually, json};

/// The time this many seconds from now, as Kubernetes writes it.
pub fn time(seconds: i64) -> String {
    format!(
        "{:.0}",
        Timestamp::now() + SignedDuration::from_secs(seconds)
    )
}

/// A pod whose one container has these fields, and whose readiness last changed at `since`.
pub fn status(ready: bool, since: &str, mut container: Value) -> Value {
    let fields =
        json!({"name": "app", "image": "app", "imageID": "", "ready": ready, "restartCount": 0});
    for (field, value) in fields.as_object().unwrap() {
        if container[field].is_null() {
            container[field] = value.clone();
        }
    }
    let mut condition = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
    if !ready {
        condition["status"] = "False".into();
        condition["reason"] = "ContainersNotReady".into();
    }
    json!({"phase": "Running", "conditions": [condition], "containerStatuses": [container]})
}

/// A pod whose container started this many seconds from now.
pub fn running(ready: bool, started: i64) -> Value {
    let started = time(started);
    let state = json!({"running": {"startedAt": started}});
    status(ready, &started, json!({"state": state}))
}

/// A pod whose container has never run, for this reason.
pub fn waiting(reason: &str, message: &str) -> Value {
    let state = json!({"waiting": {"reason": reason, "message": message}});
    let mut status = status(false, &time(0), json!({"state": state}));
    status["phase"] = "Pending".into();
    status
}

/// A container's last run, which has just ended after this many seconds.
pub fn exit(ran: i64, reason: &str) -> Value {
    json!({"terminated": {"exitCode": 1, "reason": reason, "startedAt": time(-ran), "finishedAt": time(0)}})
}

/// A pod whose container exits as soon as it starts.
pub fn crash_loop() -> Value {
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let container = json!({"state": state, "lastState": exit(0, "Error"), "restartCount": 1});
    status(false, &time(0), container)
}

/// A pod whose container has started again after its last run, for the nth time.
pub fn restarted(ready: bool, restarts: u64, last_run: &Value) -> Value {
    let state = json!({"running": {"startedAt": time(0)}});
    let container = json!({"state": state, "lastState": last_run, "restartCount": restarts});
    status(ready, &time(0), container)
}

#[track_caller]
pub fn report(ns: &Namespace, pod: &Object, status: &Value) {
    let path = format!("{}/status", ns.path(pod));
    ns.api()
        .request("PATCH", &path, &json!({"status": status}))
        .json();
}

/// The pods of a Deployment or StatefulSet.
pub fn pods(ns: &Namespace, workload: &Object) -> Vec<Object> {
    let owner = match workload.kind() {
        "Deployment" => "ReplicaSet",
        kind => kind,
    };
    let mut pods = ns.list("v1", "Pod");
    pods.retain(|pod| {
        pod["metadata"]["labels"]["app"] == workload.name()
            && pod["metadata"]["ownerReferences"][0]["kind"] == owner
    });
    pods
}

/// Waits for a pod that has the workload's present stamp, and that nobody has reported on.
#[track_caller]
pub fn new_pod(ns: &Namespace, workload: &Object) -> Object {
    eventually(&format!("a new pod of {}", workload.id()), || {
        let live = ns.get(workload);
        pods(ns, workload).into_iter().find(|pod| {
            pod.annotation(STAMP) == live.stamp() && pod["status"]["conditions"].is_null()
        })
    })
}

/// Gives the workload's next new pod this status, and returns the pod.
#[track_caller]
pub fn start(ns: &Namespace, workload: &Object, status: &Value) -> Object {
    let pod = new_pod(ns, workload);
    report(ns, &pod, status);
    pod
}
