//! Guessing which fields the API server filled in.
//!
//! A client that does not use server-side apply comes to own the defaults without ever having set them.

use serde_json::Value;

/// Fields that nearly always hold a default.
const USUALLY_DEFAULTED: &[&str] = &[
    "allocateLoadBalancerNodePorts",
    "backoffLimit",
    "completionMode",
    "completions",
    "concurrencyPolicy",
    "conversion",
    "defaultMode",
    "dnsPolicy",
    "enableServiceLinks",
    "externalTrafficPolicy",
    "failedJobsHistoryLimit",
    "failurePolicy",
    "failureThreshold",
    "finalizers",
    "imagePullPolicy",
    "internalTrafficPolicy",
    "kubernetes.io/metadata.name",
    "listKind",
    "manualSelector",
    "matchPolicy",
    "parallelism",
    "periodSeconds",
    "persistentVolumeClaimRetentionPolicy",
    "persistentVolumeReclaimPolicy",
    "podManagementPolicy",
    "podReplacementPolicy",
    "policyTypes",
    "progressDeadlineSeconds",
    "protocol",
    "reclaimPolicy",
    "restartPolicy",
    "revisionHistoryLimit",
    "schedulerName",
    "scheme",
    "serviceAccount",
    "sessionAffinity",
    "sessionAffinityConfig",
    "singular",
    "strategy",
    "successThreshold",
    "successfulJobsHistoryLimit",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "timeoutSeconds",
    "type",
    "updateStrategy",
    "volumeBindingMode",
    "volumeMode",
];

/// Whether the field `name` of `parent` looks like a default.
pub fn is_likely(parent: &Value, name: &str) -> bool {
    let value = &parent[name];
    match name {
        "targetPort" => *value == parent["port"],
        "hostPort" => *value == parent["containerPort"],
        "replicas" | "minReplicas" => *value == 1,
        "suspend" => *value == false,
        "path" => *value == "/",
        "service" => *value == "",
        "expirationSeconds" => *value == 3600,
        _ => USUALLY_DEFAULTED.contains(&name),
    }
}
