//! KEDA ScaledJobs.

use serde_json::Value;

use super::{Facts, Kind, Obstacle, Strategy};

pub static KIND: Kind = Kind {
    group: "keda.sh",
    name: "ScaledJob",
    plural: "scaledjobs",
    aliases: &["sj"],
    template: "/spec/jobTargetRef/template",
    strategies: &[Strategy::Rollout],
    inspect,
    ..Kind::USUAL
};

fn inspect(object: &Value, facts: &mut Facts) {
    let spec = &object["spec"];
    *facts = Facts {
        observed: true,
        ..Facts::default()
    };
    // KEDA prefers the deprecated field where both are set.
    let strategy = spec["rolloutStrategy"]
        .as_str()
        .filter(|text| !text.is_empty());
    if strategy.or(spec["rollout"]["strategy"].as_str()) != Some("gradual") {
        facts.obstacle = Some(Obstacle::Lasting(
            "KEDA would delete its running Jobs on a new stamp; new Jobs read the new config anyway, and \
             spec.rollout.strategy: gradual ends this hold",
        ));
    }
}
