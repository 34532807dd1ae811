//! OpenKruise's CloneSet, Advanced StatefulSet and Advanced DaemonSet.

use serde_json::Value;

use super::{Facts, Kind, Obstacle, Revisions, daemonset, statefulset};

const USUAL: Kind = Kind {
    group: "apps.kruise.io",
    revisions: Revisions::ControllerRevisions,
    ..Kind::USUAL
};

pub static CLONE_SET: Kind = Kind {
    name: "CloneSet",
    plural: "clonesets",
    aliases: &["clone"],
    inspect,
    ..USUAL
};

pub static STATEFUL_SET: Kind = Kind {
    name: "StatefulSet",
    plural: "statefulsets",
    aliases: &["asts"],
    inspect: |object, facts| {
        statefulset::inspect(object, facts);
        inspect(object, facts);
    },
    ..USUAL
};

pub static DAEMON_SET: Kind = Kind {
    name: "DaemonSet",
    plural: "daemonsets",
    aliases: &["ads"],
    inspect: |object, facts| {
        daemonset::inspect(object, facts);
        inspect(object, facts);
    },
    ..USUAL
};

fn inspect(object: &Value, facts: &mut Facts) {
    let update = &object["spec"]["updateStrategy"];
    let rolling = &update["rollingUpdate"];
    facts.partial = statefulset::partial(update);
    facts.paused = update["paused"] == true || rolling["paused"] == true;
    // The field differs by kind and by API version.
    let policies = [
        &update["type"],
        &rolling["podUpdatePolicy"],
        &rolling["rollingUpdateType"],
    ];
    if policies
        .into_iter()
        .filter_map(Value::as_str)
        .any(|policy| policy.starts_with("InPlace"))
    {
        facts.partial = Some("it updates pods in place");
        facts.obstacle = Some(Obstacle::Lasting(
            "it updates pods in place, so a new stamp would restart nothing; set restamp.dev/strategy: evict",
        ));
    }
}
