//! Flux's two kinds: Kustomization and HelmRelease.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Handle, Tool, text};
use crate::{
    cluster::{Cluster, Result},
    record::time::after,
    workload::json::items,
};

/// A HelmRelease reports the same while its new chart is being fetched as when the repository is down.
const TIME_TO_FETCH: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct ReconcileOptions {
    /// Have a HelmRelease upgrade even if nothing has changed
    #[arg(long)]
    pub force: bool,

    /// Reset a HelmRelease's count of failures
    #[arg(long)]
    pub reset: bool,
}

/// Asks for a reconciliation now. Flux repeats the returned token in `status.lastHandledReconcileAt`.
pub async fn reconcile(
    cluster: &Cluster,
    handle: &mut Handle,
    options: ReconcileOptions,
) -> Result<String> {
    if (options.force || options.reset) && handle.tool != Tool::HelmRelease {
        return Err(handle.error("takes neither --force nor --reset, which are for a HelmRelease"));
    }
    let token = Timestamp::now().to_string();
    let asked = [
        ("requestedAt", true),
        ("forceAt", options.force),
        ("resetAt", options.reset),
    ];
    let annotations: Map<_, _> = (asked.iter().filter(|(_, asked)| *asked))
        .map(|(key, _)| (format!("reconcile.fluxcd.io/{key}"), token.as_str().into()))
        .collect();
    let refusal = format!(
        "is suspended, and would ignore the request; run `{}`",
        handle.resume_command()
    );
    let plan = |object: &Value| match object["spec"]["suspend"].as_bool() {
        Some(true) => Err(refusal.clone()),
        _ => Ok(Some(json!({ "metadata": { "annotations": annotations } }))),
    };
    handle.update(cluster, plan).await?;
    handle.confirm(
        "/metadata/annotations/reconcile.fluxcd.io~1requestedAt",
        token.as_str(),
        "",
    )?;
    Ok(token)
}

/// Waiting to retry is not applying. Nor is a Kustomization's health check, which may be waiting for the restart.
pub(super) fn applying(object: &Value, now: Timestamp) -> bool {
    let condition = |name: &str| {
        items(&object["status"]["conditions"])
            .find(|condition| condition["type"] == name)
            .unwrap_or(&Value::Null)
    };
    let (ready, reconciling) = (condition("Ready"), condition("Reconciling"));
    let is_reconciling =
        reconciling["status"] == "True" && reconciling["reason"] != "ProgressingWithRetry";
    let under_way = match (text(&ready["status"]), text(&ready["reason"])) {
        ("Unknown", _) => true,
        ("False", "SourceNotReady") => {
            let since = text(&ready["lastTransitionTime"]).parse();
            is_reconciling && since.is_ok_and(|since| now < after(since, TIME_TO_FETCH))
        }
        // helm-controller is rolling the failed release back, or uninstalling it.
        ("False", "InstallFailed" | "UpgradeFailed" | "TestFailed") => is_reconciling,
        // helm-controller goes on saying that it reconciles when it lacks a chart, a dependency or values.
        ("False", _) => false,
        _ => is_reconciling,
    };
    under_way && object["spec"]["suspend"] != true && condition("Healthy")["status"] != "Unknown"
}

pub(super) fn origin(handle: &Handle) -> String {
    if handle.tool == Tool::HelmRelease {
        return format!(
            "the chart or values of HelmRelease {}/{}",
            handle.namespace(),
            handle.name()
        );
    }
    let (spec, revision) = (
        &handle.object["spec"],
        handle.object["status"]["lastAppliedRevision"].as_str(),
    );
    let source = &spec["sourceRef"];
    format!(
        "{} {}/{}, path {}{}",
        text(&source["kind"]),
        source["namespace"].as_str().unwrap_or(handle.namespace()),
        text(&source["name"]),
        spec["path"].as_str().unwrap_or("./"),
        revision
            .map(|revision| format!(", now at {revision}"))
            .unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reconciliation_that_may_still_write_is_applying() {
        let progressing = ("Reconciling", "True", "Progressing");
        for (conditions, expected) in [
            (vec![], false),
            (vec![("Ready", "True", "ReconciliationSucceeded")], false),
            (vec![progressing, ("Ready", "Unknown", "Progressing")], true),
            (
                vec![
                    progressing,
                    ("Ready", "Unknown", "Progressing"),
                    ("Healthy", "Unknown", "Progressing"),
                ],
                false,
            ),
            (
                vec![progressing, ("Ready", "True", "UpgradeSucceeded")],
                true,
            ),
            (vec![progressing, ("Ready", "False", "UpgradeFailed")], true),
            (vec![("Ready", "False", "UpgradeFailed")], false),
            (
                vec![progressing, ("Ready", "False", "ArtifactFailed")],
                false,
            ),
            (
                vec![progressing, ("Ready", "False", "DependencyNotReady")],
                false,
            ),
            (vec![progressing, ("Ready", "False", "ValuesError")], false),
            (
                vec![
                    ("Reconciling", "True", "ProgressingWithRetry"),
                    ("Ready", "False", "BuildFailed"),
                ],
                false,
            ),
        ] {
            let list = conditions
                .iter()
                .map(|(name, status, why)| json!({"type": name, "status": status, "reason": why}));
            let mut object = json!({"status": {"conditions": list.collect::<Value>()}});
            assert_eq!(
                applying(&object, Timestamp::UNIX_EPOCH),
                expected,
                "{conditions:?}"
            );
            object["spec"] = json!({"suspend": true});
            assert!(!applying(&object, Timestamp::UNIX_EPOCH));
        }
    }

    #[test]
    fn a_chart_that_is_not_ready_is_waited_for_only_briefly() {
        let since = Timestamp::UNIX_EPOCH;
        let object = json!({"status": {"conditions": [
            {"type": "Reconciling", "status": "True", "reason": "Progressing"},
            {"type": "Ready", "status": "False", "reason": "SourceNotReady", "lastTransitionTime": since},
        ]}});
        assert!(applying(&object, since));
        assert!(!applying(&object, after(since, TIME_TO_FETCH)));
    }
}
