//! Jobs. They are left alone unless they ask for `recreate`, which goes through a suspended copy so that the Job
//! exists in some form at every moment.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Annotations, Facts, Kind, Origin, RECORD, Strategy, strings};

pub static KIND: Kind = Kind {
    group: "batch",
    name: "Job",
    plural: "jobs",
    origin: Origin::BuiltIn,
    frozen: true,
    strategies: &[Strategy::Recreate],
    default_strategy: None,
    inspect: |_, facts| {
        *facts = Facts {
            observed: true,
            ..Facts::default()
        }
    },
    ..Kind::USUAL
};

/// On a suspended copy: the [`Original`] that it stands in for.
pub const COPY_OF: &str = "restamp.dev/copy-of";
/// A Job's name becomes a label value on its pods.
const MAX_NAME: usize = 63;
/// The API server derives these from a Job's name and UID, and refuses another Job's.
const GENERATED_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

/// What a copy cannot carry in its own fields.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    pub name: String,
    pub uid: String,
    suspend: bool,
}

impl Original {
    /// The Job that one with these annotations is a copy of.
    pub fn of(annotations: &Annotations) -> Option<Self> {
        serde_json::from_str(annotations.get(COPY_OF)?).ok()
    }
}

/// `base-suffix`, with `base` cut to fit a Job's name.
pub(super) fn name_with(base: &str, suffix: &str) -> String {
    let base: String = base
        .chars()
        .take(MAX_NAME.saturating_sub(suffix.len() + 1))
        .collect();
    format!("{}-{suffix}", base.trim_end_matches(['-', '.']))
}

/// A copy of `job` that never runs.
pub fn suspended_copy(job: &Value) -> Value {
    let text = |field: &str| {
        job["metadata"][field]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    let original = Original {
        name: text("name"),
        uid: text("uid"),
        suspend: job["spec"]["suspend"] == true,
    };
    let name = name_with(
        &original.name,
        &format!(
            "restamp-{}",
            original.uid.chars().take(8).collect::<String>()
        ),
    );
    let mut annotations = strings(&job["metadata"]["annotations"], &[]);
    annotations.insert(COPY_OF.to_owned(), json!(original).to_string());
    anew(job, &name, &annotations, true)
}

/// The Job that `copy` stands in for, ready to run again, with `record` as its record.
pub fn restored(copy: &Value, original: &Original, record: String) -> Value {
    let mut annotations = strings(&copy["metadata"]["annotations"], &[COPY_OF]);
    annotations.insert(RECORD.to_owned(), record);
    anew(copy, &original.name, &annotations, original.suspend)
}

fn anew(job: &Value, name: &str, annotations: &BTreeMap<String, String>, suspend: bool) -> Value {
    let manual = job["spec"]["manualSelector"] == true;
    let generated: &[&str] = if manual { &[] } else { &GENERATED_LABELS };
    let mut spec = job["spec"].as_object().cloned().unwrap_or_default();
    spec.insert("suspend".to_owned(), suspend.into());
    if !manual {
        spec.remove("selector");
    }
    if let Some(labels) = spec
        .get_mut("template")
        .and_then(|template| template.pointer_mut("/metadata/labels"))
    {
        *labels = json!(strings(labels, generated));
    }
    // Under OwnerReferencesPermissionEnforcement, to block an owner's deletion takes the right to write that owner.
    let mut owners = job["metadata"]["ownerReferences"].clone();
    for owner in owners
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        owner.remove("blockOwnerDeletion");
    }
    json!({
        "apiVersion": "batch/v1",
        "kind": KIND.name,
        "metadata": {
            "name": name,
            "namespace": job["metadata"]["namespace"],
            "labels": strings(&job["metadata"]["labels"], generated),
            "annotations": annotations,
            "ownerReferences": owners,
        },
        "spec": spec,
    })
}
