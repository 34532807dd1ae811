//! Flux's two kinds: Kustomization and HelmRelease.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Handle, Tool, text};
use crate::{
    cluster::{Cluster, Result},
    workload::json::items,
};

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
pub(super) fn applying(object: &Value) -> bool {
    let condition = |name: &str| {
        items(&object["status"]["conditions"]).find(|condition| condition["type"] == name)
    };
    let is = |name: &str, status: &str| {
        condition(name).is_some_and(|condition| condition["status"] == status)
    };
    let retrying = condition("Reconciling")
        .is_some_and(|condition| condition["reason"] == "ProgressingWithRetry");
    let under_way = is("Ready", "Unknown") || (is("Reconciling", "True") && !retrying);
    under_way && object["spec"]["suspend"] != true && !is("Healthy", "Unknown")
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
            assert_eq!(applying(&object), expected, "{conditions:?}");
            object["spec"] = json!({"suspend": true});
            assert!(!applying(&object));
        }
    }
}
