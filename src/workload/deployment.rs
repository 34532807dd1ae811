//! Deployments.

use serde_json::Value;

use super::{
    Facts, Kind, Origin, Revisions,
    facts::{condition, count},
    replica_set,
};

pub static KIND: Kind = Kind {
    group: "apps",
    name: "Deployment",
    plural: "deployments",
    aliases: &["deploy"],
    origin: Origin::BuiltIn,
    revisions: Revisions::ReplicaSets {
        number_annotation: replica_set::REVISION,
        hash_label: replica_set::HASH_LABEL,
    },
    pause_field: Some("paused"),
    inspect,
    ..Kind::USUAL
};

pub(super) fn inspect(object: &Value, facts: &mut Facts) {
    facts.ready = count(&object["status"]["availableReplicas"]);
    facts.recreates = object["spec"]["strategy"]["type"] == "Recreate";
    facts.surges = !facts.recreates;
    if condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        facts.failure = Some("its rollout passed the progress deadline".to_owned());
    }
}
