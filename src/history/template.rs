//! Pod templates by meaning.
//!
//! The API server fills in defaults in a ReplicaSet, and not in the custom resource that it was made from. With the
//! defaults taken out of both, they can be compared.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    pin::Pins,
    plan, source,
    workload::{PINS, STAMP, json::quantity, strings},
};

/// Maps whose keys are the user's, and so mean nothing here.
const FREE_FORM: [&str; 6] = [
    "labels",
    "annotations",
    "matchLabels",
    "nodeSelector",
    "volumeAttributes",
    "options",
];
const QUANTITIES: [&str; 3] = ["limits", "requests", "overhead"];
/// Fields for which `false` is the same as absent. For the others, such as `automountServiceAccountToken`, it is not.
const OFF: [&str; 8] = [
    "readOnly",
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "stdin",
    "stdinOnce",
    "tty",
    "optional",
];

/// What a template is known by, in a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// A hash of the template as it is written, without its stamp.
    pub template: String,
    /// The same of its meaning. `None` if the template had changed again before the daemon could look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
}

impl Marks {
    pub fn of(template: &Value) -> Self {
        Self {
            template: plan::fingerprint(template),
            meaning: Some(source::hex(
                &source::hash([meaning(template).to_string()])[..8],
            )),
            stamp: stamp(template).map(str::to_owned),
        }
    }

    /// Whether both are of one revision.
    pub fn describe(&self, other: &Self) -> bool {
        self.stamp == other.stamp
            && (self.template == other.template
                || (self.meaning.is_some() && self.meaning == other.meaning))
    }
}

pub fn stamp(template: &Value) -> Option<&str> {
    template["metadata"]["annotations"][STAMP].as_str()
}

/// `template` with these labels and annotations, and nothing for a map that is empty.
pub fn with_metadata(template: &Value, labels: &Value, annotations: &Value) -> Value {
    let mut metadata = template["metadata"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    metadata.extend([
        ("labels".to_owned(), labels.clone()),
        ("annotations".to_owned(), annotations.clone()),
    ]);
    metadata.retain(|_, value| !value.is_null() && *value != json!({}));
    json!({ "metadata": metadata, "spec": template["spec"] })
}

pub fn with_stamp(template: &Value, stamp: Option<&str>) -> Value {
    let mut annotations = strings(&template["metadata"]["annotations"], &[STAMP]);
    annotations.extend(stamp.map(|stamp| (STAMP.to_owned(), stamp.to_owned())));
    with_metadata(
        template,
        &template["metadata"]["labels"],
        &json!(annotations),
    )
}

pub fn with_pins(template: &Value, pins: &Pins) -> Value {
    let mut annotations = strings(&template["metadata"]["annotations"], &[PINS]);
    annotations.extend(pins.annotation().map(|pins| (PINS.to_owned(), pins)));
    with_metadata(
        template,
        &template["metadata"]["labels"],
        &json!(annotations),
    )
}

/// `template` as its user wrote it.
fn unmarked(template: &Value) -> Value {
    with_pins(&with_stamp(template, None), &Pins::default())
}

/// Whether two templates make the same pods, whatever their stamps and pins.
pub fn same(a: &Value, b: &Value) -> bool {
    meaning(a) == meaning(b)
}

/// `template` without its stamp and pins, and without any field that is at its default.
pub fn plain(template: &Value) -> Value {
    tidy("", &unmarked(template), false)
}

fn meaning(template: &Value) -> Value {
    tidy("", &unmarked(template), true)
}

/// `name` is the field that holds `value`, or the list that it is in.
fn tidy(name: &str, value: &Value, as_numbers: bool) -> Value {
    let number = |value: &Value| match quantity(value) {
        Some(number) if as_numbers => format!("{number:.11e}").into(),
        _ => value.clone(),
    };
    match value {
        Value::Array(items) => items
            .iter()
            .map(|item| tidy(name, item, as_numbers))
            .collect(),
        Value::Object(_) if FREE_FORM.contains(&name) => value.clone(),
        Value::Object(map) if QUANTITIES.contains(&name) => map
            .iter()
            .map(|(key, value)| (key.clone(), number(value)))
            .collect(),
        Value::Object(map) => {
            // `serviceAccount` is an older name, which the API server keeps in step.
            let field = |key: &str| {
                if key == "serviceAccount" {
                    "serviceAccountName"
                } else {
                    key
                }
                .to_owned()
            };
            let tidied = map
                .iter()
                .map(|(key, value)| (field(key), tidy(key, value, as_numbers)));
            tidied
                .filter(|(key, value)| !is_default(name, map, key, value))
                .collect()
        }
        _ if name == "sizeLimit" => number(value),
        _ => value.clone(),
    }
}

fn is_default(parent: &str, siblings: &Map<String, Value>, key: &str, value: &Value) -> bool {
    let probe = parent.ends_with("Probe");
    match (key, value) {
        (_, Value::Null) => true,
        (_, Value::Array(items)) => items.is_empty(),
        // An empty label selector selects everything, and an absent one nothing.
        (_, Value::Object(map)) => {
            map.is_empty() && !["labelSelector", "namespaceSelector"].contains(&key)
        }
        (_, Value::Bool(on)) => !on && OFF.contains(&key),
        (_, Value::String(text)) if text.is_empty() => key != "storageClassName",
        ("imagePullPolicy", _) => {
            value
                == pull_policy(
                    siblings
                        .get("image")
                        .and_then(Value::as_str)
                        .unwrap_or_default(),
                )
        }
        ("terminationMessagePath", _) => value == "/dev/termination-log",
        ("terminationMessagePolicy", _) => value == "File",
        ("dnsPolicy", _) => value == "ClusterFirst",
        ("restartPolicy", _) => parent == "spec" && value == "Always",
        ("schedulerName", _) => value == "default-scheduler",
        ("terminationGracePeriodSeconds", _) => parent == "spec" && value == 30,
        ("protocol", _) => value == "TCP",
        ("defaultMode", _) => value == 0o644,
        ("apiVersion", _) => parent == "fieldRef" && value == "v1",
        ("divisor", _) => value == "0",
        ("expirationSeconds", _) => value == 3600,
        ("volumeMode", _) => value == "Filesystem",
        ("scheme", _) => value == "HTTP",
        ("path", _) => parent == "httpGet" && value == "/",
        ("initialDelaySeconds", _) => probe && value == 0,
        ("timeoutSeconds" | "successThreshold", _) => probe && value == 1,
        ("periodSeconds", _) => probe && value == 10,
        ("failureThreshold", _) => probe && value == 3,
        _ => false,
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, pinned) = image
        .split_once('@')
        .map_or((image, false), |(name, _)| (name, true));
    let tag = name
        .rsplit('/')
        .next()
        .and_then(|last| last.split_once(':'))
        .map(|(_, tag)| tag);
    if tag == Some("latest") || (tag.is_none() && !pinned) {
        "Always"
    } else {
        "IfNotPresent"
    }
}
