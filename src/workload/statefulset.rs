//! StatefulSets.

use serde_json::Value;

use super::{Facts, Kind, Origin, Revisions, facts::partitioned};

pub const PARTITIONED: &str = "its update strategy has a partition";

pub static KIND: Kind = Kind {
    group: "apps",
    name: "StatefulSet",
    plural: "statefulsets",
    aliases: &["sts"],
    origin: Origin::BuiltIn,
    revisions: Revisions::ControllerRevisions,
    inspect,
    ..Kind::USUAL
};

pub(super) fn inspect(object: &Value, facts: &mut Facts) {
    facts.partial = partial(&object["spec"]["updateStrategy"]);
    facts.on_delete = object["spec"]["updateStrategy"]["type"] == "OnDelete";
    facts.recreates = object["spec"]["updateStrategy"]["type"] == "Recreate";
    facts.jams = facts.partial.is_none() && !facts.recreates;
    facts.revision = object["status"]["updateRevision"]
        .as_str()
        .map(str::to_owned);
}

/// Why this `updateStrategy` leaves some pods on the old template.
pub(super) fn partial(update: &Value) -> Option<&'static str> {
    if update["type"] == "OnDelete" {
        Some("its update strategy is OnDelete")
    } else if partitioned(&update["rollingUpdate"]["partition"])
        || partitioned(&update["partition"])
    {
        Some(PARTITIONED)
    } else {
        None
    }
}
