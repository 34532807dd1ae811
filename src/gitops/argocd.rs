//! Argo CD's Applications. They have no status subresource, so status is written like any other field.

mod sync;
mod windows;

use serde_json::{Value, json};

pub use sync::{SyncOptions, sync};
pub use windows::window_warning;

use super::{Handle, Identity, text};
use crate::{
    cluster::{Cluster, Result},
    workload::json::items,
};

pub(super) const ENABLED: &str = "/spec/syncPolicy/automated/enabled";

pub async fn refresh(cluster: &Cluster, app: &mut Handle, hard: bool) -> Result<()> {
    const KEY: &str = "argocd.argoproj.io/refresh";
    // A hard refresh that is still waiting covers a normal one.
    let plan = |app: &Value| {
        let depth = if hard || app["metadata"]["annotations"][KEY] == "hard" {
            "hard"
        } else {
            "normal"
        };
        Ok(Some(
            json!({ "metadata": { "annotations": { KEY: depth } } }),
        ))
    };
    app.update(cluster, plan).await.map(drop)
}

/// Returns whether it was not terminating already.
pub async fn terminate(cluster: &Cluster, app: &mut Handle) -> Result<bool> {
    let plan = |app: &Value| match (app["operation"].is_object(), phase(app)) {
        (true, "Terminating") => Ok(None),
        (true, "Running") => Ok(Some(
            json!({ "status": { "operationState": { "phase": "Terminating" } } }),
        )),
        (true, _) => Err(
            "has an operation that Argo CD has not started yet; try again once it is running"
                .to_owned(),
        ),
        (false, _) => Err("has no operation running".to_owned()),
    };
    let wrote = app.update(cluster, plan).await?;
    app.confirm(
        "/status/operationState/phase",
        "Terminating",
        ", so the operation goes on",
    )?;
    Ok(wrote)
}

fn phase(app: &Value) -> &str {
    text(&app["status"]["operationState"]["phase"])
}

/// Whether an operation has been asked for, and has not ended.
fn operating(app: &Value) -> bool {
    app["operation"].is_object() || matches!(phase(app), "Running" | "Terminating")
}

pub(super) fn auto_sync(app: &Value) -> bool {
    let automated = &app["spec"]["syncPolicy"]["automated"];
    automated.is_object() && automated["enabled"] != false
}

/// Once a sync has applied the workload it may be waiting for its health, which may take the restart.
/// One that a sync window blocks applies nothing until the window opens, which may be days away.
pub(super) fn has_yet_to_apply(app: &Value, workload: &Identity) -> bool {
    let applied = phase(app) == "Running"
        && workload.among(&app["status"]["operationState"]["syncResult"]["resources"]);
    operating(app)
        && app["operation"]["sync"]["dryRun"] != true
        && !applied
        && !windows::is_blocked(app)
}

/// Its repositories, without any credentials in their URLs.
pub(super) fn origin(app: &Value) -> String {
    let describe = |source: &Value| {
        let url = text(&source["repoURL"]);
        let public = url
            .split_once("://")
            .and_then(|(scheme, rest)| Some(format!("{scheme}://{}", rest.rsplit_once('@')?.1)));
        let details = [
            ("path", "path"),
            ("chart", "chart"),
            ("targetRevision", "revision"),
        ]
        .into_iter();
        let details = details
            .filter_map(|(field, word)| Some(format!(", {word} {}", source[field].as_str()?)));
        public.unwrap_or_else(|| url.to_owned()) + &details.collect::<String>()
    };
    let mut sources: Vec<_> = items(&app["spec"]["sources"]).collect();
    if sources.is_empty() {
        sources.extend(app["spec"].get("source"));
    }
    if sources.is_empty() {
        "Git".to_owned()
    } else {
        sources
            .into_iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(" or ")
    }
}

/// Whether an `ApplicationSet` would revert a suspension of its Application `name`.
pub(super) fn set_reverts(set: &Value, name: &str) -> bool {
    let spec = &set["spec"];
    let mut rules = items(&spec["ignoreApplicationDifferences"])
        .filter(|rule| ["", name].contains(&text(&rule["name"])));
    !(matches!(
        text(&spec["syncPolicy"]["applicationsSync"]),
        "create-only" | "create-delete"
    ) || rules.any(ignores_switch))
}

/// Whether an Application that syncs by itself would revert a suspension of its `child`.
pub(super) fn parent_reverts(parent: &Value, child: &Identity) -> bool {
    let own = [
        ("kind", &child.kind),
        ("group", &child.group),
        ("name", &child.name),
        ("namespace", &child.namespace),
    ];
    let about_child = |rule: &&Value| {
        own.iter()
            .all(|(field, value)| ["", "*", value].contains(&text(&rule[field])))
    };
    !items(&parent["spec"]["ignoreDifferences"])
        .filter(about_child)
        .any(ignores_switch)
}

/// Whether a sync of `parent` replaces its `child`, and so drops every field that is not in Git.
pub(super) fn replaces(parent: &Value, child: &Value) -> bool {
    let own = text(&child["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]);
    let general = items(&parent["spec"]["syncPolicy"]["syncOptions"]).map(text);
    general
        .chain(own.split(','))
        .any(|option| option.trim() == "Replace=true")
}

fn ignores_switch(rule: &Value) -> bool {
    let paths = items(&rule["jsonPointers"]).chain(items(&rule["jqPathExpressions"]));
    let mut pointers = paths
        .map(|path| text(path).replace('.', "/"))
        .filter(|pointer| !pointer.is_empty());
    pointers.any(|pointer| format!("{ENABLED}/").starts_with(&format!("{pointer}/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_set_reverts_unless_told_to_ignore_the_switch() {
        let reverts = |rule: Value| {
            set_reverts(
                &json!({"spec": {"ignoreApplicationDifferences": [rule]}}),
                "shop",
            )
        };
        assert!(!reverts(json!({"jsonPointers": ["/spec/syncPolicy"]})));
        assert!(!reverts(
            json!({"name": "shop", "jqPathExpressions": [".spec.syncPolicy.automated.enabled"]})
        ));
        assert!(reverts(
            json!({"name": "other", "jsonPointers": ["/spec/syncPolicy"]})
        ));
        assert!(reverts(
            json!({"jsonPointers": ["/spec/sync", "/spec/syncPolicy/automated/prune", ""]})
        ));
        assert!(!set_reverts(
            &json!({"spec": {"syncPolicy": {"applicationsSync": "create-only"}}}),
            "shop"
        ));
    }

    #[test]
    fn a_sync_that_a_window_blocks_is_not_applying() {
        let app = |phase: &str, message: &str| {
            let state = json!({"phase": phase, "message": message});
            json!({"operation": {"sync": {}}, "status": {"operationState": state}})
        };
        let (web, blocked) = (Identity::default(), "Sync operation blocked by sync window");
        assert!(has_yet_to_apply(
            &app("Running", "waiting for a hook"),
            &web
        ));
        assert!(!has_yet_to_apply(&app("Running", blocked), &web));
        assert!(
            has_yet_to_apply(&app("Failed", blocked), &web),
            "that was the last sync"
        );
    }

    #[test]
    fn the_origin_leaves_out_credentials() {
        let app = json!({"spec": {"source": {"repoURL": "https://me:token@git.example/shop", "path": "prod"}}});
        assert_eq!(origin(&app), "https://git.example/shop, path prod");
    }
}
