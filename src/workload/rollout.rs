//! Argo Rollouts.

use serde_json::{Value, json};

use super::{
    Facts, Kind, Obstacle, PINS, Reference, Revisions, STAMP, Strategy, facts::count,
    json::quantity,
};

const HASH_LABEL: &str = "rollouts-pod-template-hash";
/// On a ReplicaSet: the labels and annotations that the controller added for its role as canary or stable.
const EPHEMERAL: &str = "rollout.argoproj.io/ephemeral-metadata";

pub(super) static KIND: Kind = Kind {
    group: "argoproj.io",
    name: "Rollout",
    plural: "rollouts",
    aliases: &["ro"],
    strategies: &[
        Strategy::Rollout,
        Strategy::Restart,
        Strategy::Evict,
        Strategy::Reload,
        Strategy::Notify,
    ],
    revisions: Revisions::ReplicaSets {
        number_annotation: "rollout.argoproj.io/revision",
        hash_label: HASH_LABEL,
    },
    pause_field: Some("paused"),
    restart_field: Some("restartAt"),
    inspect,
    ..Kind::USUAL
};

fn inspect(object: &Value, facts: &mut Facts) {
    let (spec, status) = (&object["spec"], &object["status"]);
    let updating = hashes(object).is_some_and(|(stable, current)| stable != current);
    let restarting = spec["restartAt"].is_string() && spec["restartAt"] != status["restartedAt"];
    facts.ready = count(&status["availableReplicas"]);
    facts.surges = true;
    if updating || restarting {
        facts.stale = facts.stale.max(1);
    }
    if status["abort"] == true {
        facts.failure = Some("its update was aborted".to_owned());
        facts.obstacle = Some(Obstacle::Aborted);
    } else {
        facts.failure = (status["phase"] == "Degraded").then(|| "it is degraded".to_owned());
        facts.obstacle = updating.then_some(Obstacle::Updating);
    }
    facts.template_from = Reference::read(&spec["workloadRef"])
        .map(|holder| (holder, count(&status["workloadObservedGeneration"])));
}

/// The pod hashes of the stable and the latest revision.
fn hashes(rollout: &Value) -> Option<(&str, &str)> {
    Some((
        rollout["status"]["stableRS"].as_str()?,
        rollout["status"]["currentPodHash"].as_str()?,
    ))
}

/// A label selector for the ReplicaSets of those two revisions.
pub fn live_revisions(rollout: &Value) -> Option<String> {
    hashes(rollout).map(|(stable, current)| format!("{HASH_LABEL} in ({stable},{current})"))
}

/// Whether the unfinished update of `rollout` changes nothing but the stamp. `template` is the one it asks for.
pub fn only_restamped(rollout: &Value, template: &Value, replica_sets: &[Value]) -> bool {
    let Some((stable, current)) = hashes(rollout) else {
        return false;
    };
    let find = |hash: &str| {
        let owned = |set: &&Value| {
            set["metadata"]["ownerReferences"][0]["uid"] == rollout["metadata"]["uid"]
        };
        replica_sets
            .iter()
            .filter(owned)
            .find(|set| set["metadata"]["labels"][HASH_LABEL] == hash)
            .map(as_written)
    };
    let Some(stable) = find(stable) else {
        return false;
    };
    // A ReplicaSet's template is defaulted and the Rollout's is not, so only two ReplicaSets can show a removed field.
    within(
        &as_written(&json!({ "spec": { "template": template } })),
        &stable,
    ) && find(current).is_none_or(|current| current == stable)
}

/// A ReplicaSet's template without the stamp, the pins and what the controller injects.
pub fn as_written(set: &Value) -> Value {
    let template = &set["spec"]["template"];
    let ephemeral: Value = set["metadata"]["annotations"][EPHEMERAL]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let own = |field: &str| {
        let mut map = super::strings(&template["metadata"][field], &[STAMP, PINS, HASH_LABEL]);
        map.retain(|key, _| ephemeral[field][key].is_null());
        map
    };
    let mut spec = template["spec"].clone();
    strip_injected_affinity(&mut spec);
    json!({ "labels": own("labels"), "annotations": own("annotations"), "spec": spec })
}

/// Removes the anti-affinity terms that keep a canary away from the stable pods.
fn strip_injected_affinity(spec: &mut Value) {
    let Some(Value::Object(rules)) = spec.pointer_mut("/affinity/podAntiAffinity") else {
        return;
    };
    for terms in rules.values_mut().filter_map(Value::as_array_mut) {
        terms.retain(|term| !term.to_string().contains(HASH_LABEL));
    }
    rules.retain(|_, terms| terms != &json!([]));
    for (parent, key) in [("/affinity", "podAntiAffinity"), ("", "affinity")] {
        if let Some(Value::Object(map)) = spec.pointer_mut(parent)
            && map.get(key) == Some(&json!({}))
        {
            map.remove(key);
        }
    }
}

/// Whether `full` is `part` with defaults filled in.
fn within(part: &Value, full: &Value) -> bool {
    match (part, full) {
        (Value::Object(part), _) => part.iter().all(|(key, value)| within(value, &full[key])),
        (Value::Array(part), Value::Array(full)) => {
            part.len() == full.len() && part.iter().zip(full).all(|(part, full)| within(part, full))
        }
        // The API server leaves out empty values, and spells quantities its own way.
        (_, Value::Null) => {
            [json!(null), json!(false), json!(0), json!(""), json!([])].contains(part)
        }
        _ => {
            part == full
                || quantity(part)
                    .zip(quantity(full))
                    .is_some_and(|(a, b)| (a - b).abs() < 1e-9 * a.abs())
        }
    }
}
