//! Kubernetes objects as JSON, with builders for what tests write most.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{items, text};
use crate::{RECORD, STAMP};

/// A manifest or a live object. Either also serves as the name of the object in a [`crate::Namespace`].
#[derive(Clone, Debug, PartialEq)]
pub struct Object(pub Value);

impl std::ops::Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

pub fn config_map(name: &str, data: &[(&str, &str)]) -> Object {
    data.iter().fold(
        Object::new("v1", "ConfigMap", name),
        |object, (key, value)| object.key(key, value),
    )
}

pub fn secret(name: &str, data: &[(&str, &str)]) -> Object {
    data.iter()
        .fold(Object::new("v1", "Secret", name), |object, (key, value)| {
            object.key(key, value)
        })
}

/// A Deployment of no replicas: it still gets a ReplicaSet for each template, and its rollouts end at once.
pub fn deployment(name: &str) -> Object {
    selecting("Deployment", name).replicas(0)
}

pub fn stateful_set(name: &str) -> Object {
    selecting("StatefulSet", name)
        .replicas(0)
        .with("/spec/serviceName", name)
}

pub fn daemon_set(name: &str) -> Object {
    selecting("DaemonSet", name)
}

pub fn job(name: &str) -> Object {
    Object::new("batch/v1", "Job", name)
        .with_pods()
        .with_pod("/restartPolicy", "Never")
}

/// A CronJob that is due once in four years.
pub fn cron_job(name: &str) -> Object {
    let cron_job = Object::new("batch/v1", "CronJob", name).with("/spec/schedule", "0 0 29 2 *");
    cron_job.with_pods().with_pod("/restartPolicy", "Never")
}

fn selecting(kind: &str, name: &str) -> Object {
    let workload = Object::new("apps/v1", kind, name)
        .with_pods()
        .with("/spec/revisionHistoryLimit", 100);
    workload.with("/spec/selector/matchLabels/app", name)
}

/// The objects in a YAML file, with lists unpacked.
#[track_caller]
pub fn load(path: &Path) -> Vec<Object> {
    let yaml =
        std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let documents: Vec<Value> = serde_saphyr::from_multiple(&yaml)
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let unpack = |doc: Value| {
        if text(&doc["kind"]).ends_with("List") {
            items(&doc["items"]).to_vec()
        } else {
            vec![doc]
        }
    };
    documents
        .into_iter()
        .flat_map(unpack)
        .filter(Value::is_object)
        .map(Object)
        .collect()
}

/// Reading.
impl Object {
    pub fn api_version(&self) -> &str {
        text(&self["apiVersion"])
    }

    pub fn kind(&self) -> &str {
        text(&self["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    /// `kind/name`, as kubectl and restamp take it.
    pub fn id(&self) -> String {
        format!("{}/{}", self.kind().to_lowercase(), self.name())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn record(&self) -> Option<&str> {
        self.annotation(RECORD)
    }

    pub fn stamp(&self) -> Option<&str> {
        self.template()["metadata"]["annotations"][STAMP].as_str()
    }

    pub fn template(&self) -> &Value {
        self.pointer(self.template_pointer())
            .unwrap_or(&Value::Null)
    }

    fn template_pointer(&self) -> &'static str {
        if self.kind() == "CronJob" {
            "/spec/jobTemplate/spec/template"
        } else {
            "/spec/template"
        }
    }

    /// Picks the spelling that fits this source's kind.
    fn spelling<'a>(&self, config_map: &'a str, secret: &'a str) -> &'a str {
        if self.kind() == "Secret" {
            secret
        } else {
            config_map
        }
    }
}

/// Building.
#[allow(clippy::return_self_not_must_use)]
impl Object {
    pub fn new(api_version: &str, kind: &str, name: &str) -> Self {
        Self(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
    }

    /// Sets the value at a JSON Pointer, making missing parents. The token `-` appends to an array.
    pub fn with(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let mut place = &mut self.0;
        for token in pointer.split('/').skip(1) {
            place = match token.parse::<usize>() {
                Ok(index) if place.is_array() => &mut place[index],
                _ if token == "-" => {
                    let length = items(place).len();
                    *place = items(place).iter().cloned().chain([Value::Null]).collect();
                    &mut place[length]
                }
                _ => &mut place[token.replace("~1", "/").replace("~0", "~")],
            };
        }
        *place = value.into();
        self
    }

    /// [`Self::with`], from the pod spec.
    pub fn with_pod(self, pointer: &str, value: impl Into<Value>) -> Self {
        let pointer = format!("{}/spec{pointer}", self.template_pointer());
        self.with(&pointer, value)
    }

    /// Gives it a pod template with one container.
    pub fn with_pods(self) -> Self {
        let template = json!({
            "metadata": {"labels": {"app": self.name()}},
            "spec": {"containers": [{"name": "app", "image": "localhost/app:1"}]},
        });
        let pointer = self.template_pointer();
        self.with(pointer, template)
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn annotate_template(self, key: &str, value: &str) -> Self {
        let pointer = format!(
            "{}/metadata/annotations/{}",
            self.template_pointer(),
            key.replace('/', "~1")
        );
        self.with(&pointer, value)
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// Sets one key of a ConfigMap or Secret.
    pub fn key(mut self, key: &str, value: &str) -> Self {
        self.0["data"][key] = self.spelling(value, &BASE64_STANDARD.encode(value)).into();
        self
    }

    pub fn replicas(self, count: u32) -> Self {
        self.with("/spec/replicas", count)
    }

    pub fn image(self, image: &str) -> Self {
        self.with_pod("/containers/0/image", image)
    }

    /// Reads a whole source through `envFrom`.
    pub fn env_from(self, source: &Self) -> Self {
        self.with_pod("/containers/0/envFrom/-", env_from(source, false))
    }

    pub fn optional_env_from(self, source: &Self) -> Self {
        self.with_pod("/containers/0/envFrom/-", env_from(source, true))
    }

    /// Reads one key of a source through `valueFrom`.
    pub fn env(self, source: &Self, key: &str) -> Self {
        self.with_pod("/containers/0/env/-", env(source, key, false))
    }

    pub fn optional_env(self, source: &Self, key: &str) -> Self {
        self.with_pod("/containers/0/env/-", env(source, key, true))
    }

    /// Mounts a whole source as a volume of the same name, at `/config/NAME`.
    pub fn mount(self, source: &Self) -> Self {
        let name = source.name();
        let reference = json!({source.spelling("name", "secretName"): name});
        self.with_pod(
            "/volumes/-",
            json!({"name": name, source.spelling("configMap", "secret"): reference}),
        )
        .with_pod(
            "/containers/0/volumeMounts/-",
            json!({"name": name, "mountPath": format!("/config/{name}")}),
        )
    }
}

fn env_from(source: &Object, optional: bool) -> Value {
    json!({source.spelling("configMapRef", "secretRef"): {"name": source.name(), "optional": optional}})
}

fn env(source: &Object, key: &str, optional: bool) -> Value {
    let selector = json!({"name": source.name(), "key": key, "optional": optional});
    let name = format!("{}_{key}", source.name());
    json!({"name": name, "valueFrom": {source.spelling("configMapKeyRef", "secretKeyRef"): selector}})
}
