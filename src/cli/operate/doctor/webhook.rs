//! The registration, and whether the API server really gets an answer.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    CONCURRENCY, DEPLOYMENTS,
    report::{Check, Finding},
};
use crate::{
    cli::output::some_of,
    cluster::{self, Cluster, with_query},
    policy::ENABLED,
    workload::{RECORD, json::items},
};

pub const REGISTRATION: Check = Check("registration");
const STAMPING: Check = Check("stamping");
/// The name of the dry runs, of their field manager, and of the ConfigMap that they read.
pub const PROBE: &str = "restamp-doctor";
const REAPPLY: &str = "apply the shipped manifests or chart again";

/// Whether a webhook is registered so that it cannot get in a cluster's way.
pub fn settings(webhook: &Value) -> Vec<Finding> {
    let name = webhook["name"].as_str().unwrap_or_default();
    let mut findings = Vec::new();
    if webhook["failurePolicy"] != "Ignore" {
        let message = format!("{name} fails closed, so writes fail while it is down");
        findings.push(
            REGISTRATION.problem(message, format!("set failurePolicy: Ignore, or {REAPPLY}")),
        );
    }
    let home = webhook["clientConfig"]["service"]["namespace"].as_str();
    for namespace in home.into_iter().chain(["kube-system"]) {
        if !excludes(&webhook["namespaceSelector"], namespace) {
            let remedy = format!("exclude it in namespaceSelector, or {REAPPLY}");
            findings.push(
                REGISTRATION.problem(format!("{name} can be called for {namespace}"), remedy),
            );
        }
    }
    if webhook["reinvocationPolicy"] != "IfNeeded" {
        let message = format!("{name} does not see what later webhooks add");
        findings.push(REGISTRATION.warning(
            message,
            format!("set reinvocationPolicy: IfNeeded, or {REAPPLY}"),
        ));
    }
    if findings.is_empty() {
        findings.push(REGISTRATION.ok(format!(
            "{name} fails open, and leaves out kube-system and its own namespace"
        )));
    }
    findings
}

/// Whether the selector rules a namespace out by name, whatever labels it is given.
fn excludes(selector: &Value, namespace: &str) -> bool {
    items(&selector["matchExpressions"])
        .filter(|term| term["key"] == "kubernetes.io/metadata.name")
        .any(|term| {
            let listed = items(&term["values"]).any(|value| value == namespace);
            term["operator"] == if listed { "NotIn" } else { "In" }
        })
}

/// Sends a dry run to each namespace.
pub async fn stamping(cluster: &Cluster, namespaces: &[String]) -> Vec<Finding> {
    let probes = stream::iter(namespaces)
        .map(|namespace| async move { (namespace, probe(cluster, namespace).await) });
    let (mut stamped, mut unstamped, mut refused, mut refusal) =
        (Vec::new(), Vec::new(), Vec::new(), None);
    for (namespace, outcome) in probes.buffered(CONCURRENCY).collect::<Vec<_>>().await {
        match outcome {
            Ok(true) => stamped.push(namespace),
            Ok(false) => unstamped.push(namespace),
            Err(error) => {
                refused.push(namespace);
                refusal.get_or_insert(error);
            }
        }
    }
    let mut findings = Vec::new();
    if !stamped.is_empty() {
        findings.push(STAMPING.ok(format!("a dry run is stamped in {}", some_of(&stamped))));
    }
    if !unstamped.is_empty() {
        findings.push(STAMPING.problem(
            format!("a dry run is not stamped in {}, so a release there can take two rollouts", some_of(&unstamped)),
            "check that the registration selects it, and that the API server can reach the webhook's pods: \
             its log has the cause, under \"failed calling webhook\"",
        ));
    }
    if let Some(error) = refusal {
        // Not `unknown`: a 403 may be an admission policy's, and then its own words are the only clue.
        findings.push(STAMPING.warning(
            format!("not checked in {}: the dry run was refused: {error}", some_of(&refused)),
            format!(
                "send one of your own Deployments with kubectl create --dry-run=server -o yaml, and look for {RECORD}"
            ),
        ));
    }
    findings
}

/// The spec of a pod that reads a ConfigMap, and that any Pod Security level allows.
pub fn probe_pod() -> Value {
    let container = json!({
        "name": "probe",
        "image": "localhost/never-pulled:1",
        "envFrom": [{"configMapRef": {"name": PROBE, "optional": true}}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    json!({
        "containers": [container],
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    })
}

async fn probe(cluster: &Cluster, namespace: &str) -> cluster::Result<bool> {
    let labels = json!({"app.kubernetes.io/name": PROBE});
    let template = json!({"metadata": {"labels": labels}, "spec": probe_pod()});
    let probe = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"generateName": "restamp-doctor-", "annotations": {ENABLED: "true"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    });
    let path = with_query(&DEPLOYMENTS.all(Some(namespace)), "dryRun=All");
    Ok(cluster.create(&path, &probe, PROBE).await?["metadata"]["annotations"][RECORD].is_string())
}
