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

/// How many pods a rolling update may take away at once. Without a surge it takes one, or it could not begin.
fn may_be_unavailable(update: &Value, desired: u64) -> u64 {
    let percent = |value: &Value| value.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
    let (unavailable, surge) = (&update["maxUnavailable"], &update["maxSurge"]);
    let allowed =
        percent(unavailable).map_or(count(unavailable), |it| desired.saturating_mul(it) / 100);
    let has_no_surge = *surge == 0 || percent(surge) == Some(0);
    allowed.max(has_no_surge.into())
}

pub(super) fn inspect(object: &Value, facts: &mut Facts) {
    facts.ready = count(&object["status"]["availableReplicas"]);
    facts.recreates = object["spec"]["strategy"]["type"] == "Recreate";
    facts.surges = !facts.recreates;
    facts.may_empty =
        may_be_unavailable(&object["spec"]["strategy"]["rollingUpdate"], facts.desired)
            >= facts.desired.max(1);
    if condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        facts.failure = Some("its rollout passed the progress deadline".to_owned());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_may_empty_a_deployment_with_no_more_pods_than_may_be_unavailable() {
        for (replicas, surge, unavailable, empties) in [
            (1, json!("25%"), json!("25%"), false),
            (1, json!(0), json!("25%"), true),
            (1, json!("25%"), json!(1), true),
            (2, json!(0), json!(1), false),
            (3, json!("25%"), json!("100%"), true),
        ] {
            let update = json!({"maxSurge": surge, "maxUnavailable": unavailable});
            let spec = json!({"replicas": replicas, "strategy": {"rollingUpdate": update}});
            assert_eq!(
                KIND.facts(&json!({"spec": spec})).may_empty,
                empties,
                "{spec}"
            );
        }
    }
}
