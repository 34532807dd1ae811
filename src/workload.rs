//! The kind abstraction: where a workload keeps its pod template, how it is doing, and how it may be restarted.
//!
//! Objects are read as JSON and never encoded again, so fields of newer Kubernetes versions survive. Each kind is one
//! file here, and nothing outside this module asks which kind it has.

mod author;
mod checksum;
mod cronjob;
mod custom;
mod daemonset;
mod deployment;
mod deploymentconfig;
mod facts;
pub mod job;
pub mod json;
mod kind;
mod kinds;
mod knative;
mod kruise;
mod pod;
mod program;
pub mod replica_set;
pub mod rollout;
mod scaledjob;
mod statefulset;
mod strategy;
mod successors;
pub mod template;
mod trouble;
mod writer;

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use author::Author;
pub use cronjob::job_from;
pub use custom::KindOptions;
pub use facts::{Facts, Obstacle};
pub use kind::{Kind, Origin, Revisions};
pub use kinds::Kinds;
pub use pod::{Container, Pod};
pub use program::Program;
pub use statefulset::PARTITIONED;
pub use strategy::{Cutoff, Effect, Start, Strategy, Traits};
pub use successors::{Predecessor, inherit_exits};
pub use trouble::{Ended, Exits, Trouble};
pub use writer::Writer;

/// On the pod template: a short hash of the digests. Changing it replaces the pods.
pub const STAMP: &str = "restamp.dev/config-hash";
/// On the pod template: the copies that its pods read in place of their sources.
pub const PINS: &str = "restamp.dev/pins";
/// The label on a pod that went through the pod step. A pod that has pins and lacks it reads live config.
///
/// Annotations have a limit on their size, so adding one could fail the pod's creation. Labels have none.
pub const PINNED: (&str, &str) = ("restamp.dev/pinned", "true");
/// On a pod template: the time of the last `kubectl rollout restart`.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// On the workload's own metadata: what was last delivered. Writing it restarts nothing.
pub const RECORD: &str = "restamp.dev/applied";
/// On a pod template: what `restamp stamp` writes in place of the stamp.
pub const RENDERED_HASH: &str = "restamp.dev/rendered-hash";
/// The field manager of restarts, which the webhook lets pass.
pub const MANAGER: &str = "restamp";
/// The label on everything that restamp creates for itself.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "restamp");

/// A copy of the whole manifest: large, and of no use here.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub type Annotations = LiteMap<String, String>;

/// A workload within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    pub kind: &'static Kind,
    pub name: String,
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Another object in the same namespace, as an owner reference or a `workloadRef` names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Reference {
    fn read(value: &Value) -> Option<Self> {
        let version = value["apiVersion"].as_str().unwrap_or_default();
        Some(Self {
            group: version
                .rsplit_once('/')
                .map_or("", |(group, _)| group)
                .to_owned(),
            kind: value["kind"].as_str()?.to_owned(),
            name: value["name"].as_str()?.to_owned(),
        })
    }

    pub fn names(&self, id: &WorkloadId) -> bool {
        self.name == id.name && id.kind.is(&self.group, &self.kind)
    }
}

/// What restamp keeps of a workload: a summary, never the object.
#[derive(Clone, Debug, PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Workload {
    pub id: WorkloadId,
    pub namespace: String,
    pub api_version: String,
    pub uid: String,
    pub version: String,
    pub generation: u64,
    pub created: Option<Timestamp>,
    /// The latest write by anybody who owns a part of the template.
    pub template_written: Option<Timestamp>,
    pub deleting: bool,
    pub labels: Annotations,
    /// Without the record.
    pub annotations: Annotations,
    /// Without the stamp and the pins.
    pub template_annotations: Annotations,
    pub has_template: bool,
    pub stamp: Option<String>,
    pub pins: Option<Box<str>>,
    /// Bytes that each may take before the annotations around it pass Kubernetes' limit.
    pub record_room: usize,
    pub stamp_room: usize,
    pub pins_room: usize,
    /// Whether its annotations are past that limit as they are.
    pub overfull: bool,
    pub owners: Vec<Reference>,
    pub author: Author,
    pub scaled_by_flagger: bool,
    /// Whether the record is one that a deploy tool has sent back, and so may be an old one.
    pub record_was_applied: bool,
    pub facts: Facts,
    pub program: Program,
    /// The workload that makes pods from this one's template, with its UID. `facts` are then that workload's.
    pub run_by: Option<Box<(WorkloadId, String)>>,
}

impl Workload {
    /// Summarises `object`. Whatever is missing or of the wrong type reads as absent.
    pub fn read(kind: &'static Kind, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default().to_owned();
        let template = kind.template_of(object);
        let on_template = template.map_or(
            &Value::Null,
            |template| &template["metadata"]["annotations"],
        );
        let owners: Vec<_> = json::items(&metadata["ownerReferences"])
            .filter_map(Reference::read)
            .collect();
        Self {
            id: WorkloadId {
                kind,
                name: text("name"),
            },
            namespace: text("namespace"),
            api_version: object["apiVersion"].as_str().unwrap_or_default().to_owned(),
            uid: text("uid"),
            version: text("resourceVersion"),
            generation: metadata["generation"].as_u64().unwrap_or_default(),
            created: text("creationTimestamp").parse().ok(),
            template_written: json::items(&metadata["managedFields"])
                .filter(|entry| entry["fieldsV1"]["f:spec"]["f:template"].is_object())
                .filter_map(|entry| entry["time"].as_str()?.parse().ok())
                .max(),
            deleting: metadata["deletionTimestamp"].is_string(),
            labels: annotations(&metadata["labels"], &[]),
            annotations: annotations(&metadata["annotations"], &[RECORD, LAST_APPLIED]),
            template_annotations: annotations(on_template, &[STAMP, PINS]),
            has_template: template.is_some(),
            stamp: on_template[STAMP].as_str().map(str::to_owned),
            pins: on_template[PINS].as_str().map(Box::from),
            record_room: template::room(&metadata["annotations"], RECORD),
            stamp_room: template::room(on_template, STAMP),
            pins_room: template::room_for_pins(on_template),
            overfull: template::size(&metadata["annotations"], "") > template::ANNOTATION_LIMIT,
            author: Author::of(kind, metadata, &owners),
            scaled_by_flagger: author::scaled_by_flagger(metadata, &owners),
            record_was_applied: author::record_was_applied(metadata),
            owners,
            facts: kind.facts(object),
            program: Program::read(kind, template.unwrap_or(&Value::Null)),
            run_by: None,
        }
    }

    /// The workload that owns the pods, with its UID.
    pub fn pod_owner(&self) -> (&WorkloadId, &str) {
        self.run_by
            .as_deref()
            .map_or((&self.id, &self.uid), |(id, uid)| (id, uid))
    }
}

/// [`strings`], in the form that takes the least memory.
pub fn annotations(map: &Value, skip: &[&str]) -> Annotations {
    let strings = strings(map, skip);
    let mut annotations = Annotations::with_capacity(strings.len());
    annotations.extend(strings);
    annotations
}

/// The string values of a JSON object, but for the keys in `skip`.
pub fn strings(map: &Value, skip: &[&str]) -> BTreeMap<String, String> {
    let entries = map
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !skip.contains(&key.as_str()));
    entries
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}
