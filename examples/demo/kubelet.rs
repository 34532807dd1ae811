//! Stands in for kubelet and the app. A pod gets ready, unless the config that its spec names has an invalid port.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use jiff::Timestamp;
use restamp_kit::api::text;
use restamp_kit::{Namespace, Object, Value, config_map, json};

/// Goes on starting pods until `work` has ended.
pub fn run_during<T>(ns: &Namespace, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        // The sender is dropped on a panic too, so the thread always ends.
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
                start_pods(ns);
            }
        });
        work()
    })
}

/// Reports on each pod that has not started yet.
pub fn start_pods(ns: &Namespace) {
    for pod in ns.list("v1", "Pod") {
        if pod["status"]["phase"] != "Pending" {
            continue;
        }
        let crashes = port(ns, &pod).is_some_and(|port| port.parse::<u16>().is_err());
        let path = format!("{}/status", ns.path(&pod));
        let patch = json!({"status": status(crashes)});
        let reply = ns.api().request("PATCH", &path, &patch);
        assert!(reply.is_success() || reply.status == 404, "{reply:?}");
    }
}

/// The port that a pod would get from the ConfigMap that it names, which is a copy if the pod is pinned.
pub fn port(ns: &Namespace, pod: &Object) -> Option<String> {
    let name = text(&pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"]);
    if name.is_empty() {
        return None;
    }
    let config = ns.find(&config_map(name, &[]))?;
    config["data"]["port"].as_str().map(str::to_owned)
}

fn status(crashes: bool) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let mut container = json!({
        "name": "app", "image": "app", "imageID": "", "ready": !crashes, "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    });
    if crashes {
        let exit = json!({"exitCode": 1, "reason": "Error", "startedAt": now, "finishedAt": now});
        container["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        container["lastState"] = json!({"terminated": exit});
        container["restartCount"] = 1.into();
    }
    let ready = if crashes { "False" } else { "True" };
    json!({
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": now}],
        "containerStatuses": [container],
    })
}
