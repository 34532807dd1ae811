//! How a workload is doing, in terms that hold for every kind.

use serde_json::Value;

use super::{Reference, json};

/// The most characters that are quoted from another program's message.
const MAX_QUOTE: usize = 300;

/// Why changing the stamp would do harm, or nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It stays until the user changes the workload.
    Lasting(&'static str),
    /// An update is under way. A restamp starts it again, which matters if it is the user's.
    Updating,
    /// An update was aborted. A restamp launches it again, which matters if it is the user's.
    Aborted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Facts {
    pub desired: u64,
    pub pods: u64,
    pub ready: u64,
    /// Pods that the current template or restart has yet to replace.
    pub stale: u64,
    /// Whether it keeps old pods that get no traffic any more, for a quick way back. The counts leave those out.
    pub keeps_retired: bool,
    /// Whether its active Service still selects the pods of an earlier template.
    pub unpromoted: bool,
    /// Whether the counts describe the current spec.
    pub observed: bool,
    /// Why its controller has given up on the latest update.
    pub failure: Option<String>,
    /// That its controller cannot create pods, with the words of whatever refuses them.
    pub refusal: Option<String>,
    pub paused: bool,
    /// Whether the kind reports no counts, so that `ready` and `stale` are 0 whatever its pods do.
    pub uncounted: bool,
    /// Why a template change does not replace every pod.
    pub partial: Option<&'static str>,
    /// Whether its controller replaces a pod only once somebody has deleted that.
    pub on_delete: bool,
    pub obstacle: Option<Obstacle>,
    /// Whether a change to the template's metadata goes to the running pods.
    pub updates_in_place: bool,
    /// Whether old pods keep serving until new ones are ready.
    pub surges: bool,
    /// Whether a rollout may take all its old pods away even so, because it has no more than may be unavailable.
    pub may_empty: bool,
    /// Whether its controller removes every old pod before it makes any new one.
    pub recreates: bool,
    /// Whether one unready pod blocks every later update, until it is deleted.
    pub jams: bool,
    /// The ControllerRevision that such a kind is updating to.
    pub revision: Option<String>,
    /// A label selector for its pods.
    pub selector: Option<String>,
    /// The object that holds its template, and the generation of it that the counts describe.
    pub template_from: Option<Box<(Reference, u64)>>,
}

impl Facts {
    /// Reads the fields that Deployments made customary. Each kind corrects what differs.
    pub(super) fn by_convention(object: &Value, template: Option<&Value>) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let pods = count(&status["replicas"]);
        let labels = template.map_or(&Value::Null, |template| &template["metadata"]["labels"]);
        Self {
            desired: spec["replicas"].as_u64().unwrap_or(1),
            pods,
            ready: count(&status["readyReplicas"]),
            stale: pods.saturating_sub(count(&status["updatedReplicas"])),
            observed: count(&status["observedGeneration"])
                >= count(&object["metadata"]["generation"]),
            refusal: Some(condition(object, "ReplicaFailure"))
                .filter(|failure| failure["status"] == "True")
                .map(|failure| format!("its pods cannot be created{}", quoted(failure))),
            selector: selector(&spec["selector"]).or_else(|| selector(labels)),
            ..Self::default()
        }
    }

    /// Whether old pods may still be running.
    pub fn rolling(&self) -> bool {
        self.stale > 0 || (!self.observed && self.pods > 0)
    }

    /// Whether no pod has its template, and none will until somebody deletes one.
    pub fn awaits_deletion(&self) -> bool {
        self.on_delete && self.desired > 0 && self.stale >= self.pods
    }

    /// How an `OnDelete` workload is doing, apart from the old pods that it is meant to keep.
    #[must_use]
    pub fn as_if_updated(&self) -> Self {
        Self {
            stale: 0,
            partial: None,
            ..self.clone()
        }
    }

    /// Whether pods of an earlier template are left, which going back to that template would keep.
    pub fn has_old_pods(&self) -> bool {
        self.stale > 0 || self.keeps_retired
    }

    /// Whether it serves from its current template. Neither scaling up nor a new generation changes the answer.
    pub fn serving(&self) -> bool {
        !self.paused
            && self.desired > 0
            && self.ready > 0
            && self.stale == 0
            && self.failure.is_none()
    }
}

/// A count, which Argo Rollouts sometimes writes as a string.
pub(super) fn count(value: &Value) -> u64 {
    value
        .as_u64()
        .or_else(|| value.as_str()?.parse().ok())
        .unwrap_or_default()
}

pub(super) fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    json::items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == name)
        .unwrap_or(&Value::Null)
}

/// The message of a condition or a container state, on one line and after a colon.
pub(super) fn quoted(holder: &Value) -> String {
    let Some(message) = holder["message"].as_str() else {
        return String::new();
    };
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let text: String = message.chars().take(MAX_QUOTE).map(printable).collect();
    format!(": {text}")
}

/// Whether a partition, as a number or a percentage, keeps some pods back.
pub(super) fn partitioned(partition: &Value) -> bool {
    count(partition) > 0
        || partition
            .as_str()
            .is_some_and(|text| text.ends_with('%') && text != "0%")
}

/// A `LabelSelector` or a plain map of labels, in query syntax. `None` if it would select everything.
pub(super) fn selector(value: &Value) -> Option<String> {
    let labels = if value["matchLabels"].is_object() {
        &value["matchLabels"]
    } else {
        value
    };
    let equal = super::strings(labels, &[])
        .into_iter()
        .map(|(key, value)| format!("{key}={value}"));
    let expressions = json::items(&value["matchExpressions"]).filter_map(|expression| {
        let key = expression["key"].as_str()?;
        let values = json::items(&expression["values"])
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(",");
        Some(match expression["operator"].as_str()? {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "Exists" => key.to_owned(),
            _ => format!("!{key}"),
        })
    });
    Some(equal.chain(expressions).collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
}
