//! CronJobs. Each run reads fresh config, so they are left alone unless they ask for `trigger`.

use serde_json::{Value, json};

use super::{Facts, Kind, Origin, Strategy, strings};

pub static KIND: Kind = Kind {
    group: "batch",
    name: "CronJob",
    plural: "cronjobs",
    aliases: &["cj"],
    origin: Origin::BuiltIn,
    template: "/spec/jobTemplate/spec/template",
    strategies: &[Strategy::Trigger],
    default_strategy: None,
    pause_field: Some("suspend"),
    inspect: |_, facts| {
        *facts = Facts {
            observed: true,
            paused: facts.paused,
            ..Facts::default()
        }
    },
    ..Kind::USUAL
};

/// The Job that `kubectl create job --from` would make, named after the CronJob and `suffix`.
pub fn job_from(cronjob: &Value, suffix: &str) -> Value {
    let (metadata, template) = (&cronjob["metadata"], &cronjob["spec"]["jobTemplate"]);
    let mut annotations = strings(&template["metadata"]["annotations"], &[]);
    annotations
        .entry("cronjob.kubernetes.io/instantiate".to_owned())
        .or_insert_with(|| "manual".to_owned());
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": super::job::name_with(metadata["name"].as_str().unwrap_or_default(), suffix),
            "namespace": metadata["namespace"],
            "labels": strings(&template["metadata"]["labels"], &[]),
            "annotations": annotations,
            "ownerReferences": [{
                "apiVersion": "batch/v1",
                "kind": KIND.name,
                "name": metadata["name"],
                "uid": metadata["uid"],
                "controller": true,
            }],
        },
        "spec": template["spec"],
    })
}
