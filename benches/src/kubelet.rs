//! A stand-in for kubelet, which reports each new pod as running and ready. A verdict needs that.

use jiff::Timestamp;
use restamp_kit::api::{collection_path, text};
use restamp_kit::http::Client;
use restamp_kit::{Cluster, Value, json, until};

/// Starts the pods of every namespace, until the control plane ends.
pub fn start(cluster: &Cluster) {
    let client = Client::new(cluster.url(), Some(cluster.ca_pem())).with_token(cluster.token());
    let pending = "/api/v1/pods?watch=true&fieldSelector=status.phase%3DPending";
    std::thread::spawn(move || {
        while let Ok(lines) = client.lines(pending) {
            for event in lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()) {
                if event["type"] == "ADDED" {
                    run(&client, &event["object"]["metadata"]);
                }
            }
        }
    });
}

fn run(client: &Client, pod: &Value) {
    let now = format!("{:.0}", Timestamp::now());
    let container = json!({
        "name": "app", "image": "app", "imageID": "", "containerID": "none://app", "ready": true, "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    });
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now});
    let status =
        json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
    let pods = collection_path(text(&pod["namespace"]), "v1", "Pod");
    // The pod may have been deleted meanwhile.
    let _ = client.send(
        "PATCH",
        &format!("{pods}/{}/status", text(&pod["name"])),
        "application/merge-patch+json",
        json!({"status": status}).to_string().as_bytes(),
    );
}

/// Waits until every Deployment has only ready pods of its present template.
pub fn wait_for_rollouts(cluster: &Cluster) {
    let is_rolling = |deployment: &&Value| {
        let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
        let counts = ["replicas", "updatedReplicas", "readyReplicas"];
        status["observedGeneration"] != deployment["metadata"]["generation"]
            || (counts.iter()).any(|count| *wanted != status[count].as_u64().unwrap_or(0))
    };
    let rolling = || {
        let all = cluster
            .api()
            .get("/apis/apps/v1/deployments?resourceVersion=0");
        let all = all.json();
        restamp_kit::api::items(&all["items"])
            .iter()
            .filter(is_rolling)
            .count()
    };
    let mut left = rolling();
    while left > 0 {
        let before = left;
        until("another rollout to end", || {
            std::thread::sleep(std::time::Duration::from_secs(2));
            left = rolling();
            left < before
        });
    }
}
