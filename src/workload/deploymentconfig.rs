//! OpenShift DeploymentConfigs.

use serde_json::Value;

use super::{Facts, Kind, Obstacle, deployment};

pub static KIND: Kind = Kind {
    group: "apps.openshift.io",
    name: "DeploymentConfig",
    plural: "deploymentconfigs",
    aliases: &["dc"],
    pause_field: Some("paused"),
    inspect,
    ..Kind::USUAL
};

fn inspect(object: &Value, facts: &mut Facts) {
    deployment::inspect(object, facts);
    // With no list at all, OpenShift adds the trigger itself.
    let triggers = object["spec"]["triggers"].as_array();
    if triggers.is_some_and(|triggers| {
        !triggers
            .iter()
            .any(|trigger| trigger["type"] == "ConfigChange")
    }) {
        facts.partial = Some("it has no ConfigChange trigger");
        facts.obstacle = Some(Obstacle::Lasting(
            "it has no ConfigChange trigger, so a new stamp would restart nothing; add one, or set \
             restamp.dev/strategy: evict",
        ));
    }
}
