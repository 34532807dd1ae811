//! Sync windows. Argo CD's controller keeps an operation that a window blocks, and starts it when the window opens.
//!
//! The controller's own verdict is read, so that schedules, time zones and patterns mean what they mean to Argo CD.

use std::time::Duration;

use serde_json::Value;

use super::phase;
use crate::{
    cluster::Cluster,
    gitops::{Handle, handle::argo_resource, text},
    workload::json::items,
};

const BLOCKED: &str = "Sync operation blocked by sync window";
const POLL: Duration = Duration::from_millis(250);
const POLLS: usize = 20;

pub(super) fn is_blocked(app: &Value) -> bool {
    phase(app) == "Running" && message(app).starts_with(BLOCKED)
}

fn message(app: &Value) -> &str {
    text(&app["status"]["operationState"]["message"])
}

/// What to tell somebody who has just asked `app` for an operation that may not start now.
///
/// The request is stored by then, so a read that fails here is no error of the command.
pub async fn window_warning(cluster: &Cluster, app: &Handle) -> Option<String> {
    let project = text(&app.object["spec"]["project"]);
    let home = app.object["status"]["controllerNamespace"].as_str();
    let path = argo_resource("appprojects").one(home.unwrap_or(app.namespace()), project);
    let definition = cluster.get(&path).await.ok()??;
    if items(&definition["spec"]["syncWindows"]).all(|window| window["manualSync"] == true) {
        return None;
    }
    let blocks = match verdict(cluster, app).await {
        Some(false) => return None,
        Some(true) => "blocks the operation. It",
        None => "may block the operation, and Argo CD has not said yet. If so, it",
    };
    Some(format!(
        "a sync window of project {project} {blocks} starts by itself when the window allows; \
         to cancel it, run `restamp argocd terminate {} -n {}`",
        app.name(),
        app.namespace()
    ))
}

/// Whether the controller has blocked the operation. `None` if it does not say within a few seconds.
async fn verdict(cluster: &Cluster, app: &Handle) -> Option<bool> {
    let path = app.resource.one(app.namespace(), app.name());
    for _ in 0..POLLS {
        tokio::time::sleep(POLL).await;
        let live = cluster.get(&path).await.ok()??;
        if !message(&live).is_empty() {
            return Some(is_blocked(&live));
        }
    }
    None
}
