//! The Kubernetes API as plain JSON over HTTP.

use serde_json::{Value, json};

use crate::http::{Client, Reply};
use crate::{Object, until};

const CLUSTER_SCOPED: &[&str] = &[
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "IngressClass",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PriorityClass",
    "SubjectAccessReview",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
}

impl Api {
    /// Sends any request. A `PATCH` is a merge patch.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Reply {
        let content_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        self.send(method, path, content_type, body)
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        match self
            .client
            .send(method, path, content_type, body.to_string().as_bytes())
        {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error:#}"),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &Value::Null)
    }

    /// Applies on the server, taking over any field in conflict. `query` holds `fieldManager` and perhaps `dryRun`.
    #[track_caller]
    pub fn apply(&self, namespace: &str, object: &Object, query: &str) -> Reply {
        let path = format!("{}?force=true&{query}", object_path(namespace, object));
        self.send("PATCH", &path, "application/apply-patch+yaml", object)
    }

    /// Installs a CRD, and waits until its objects are served.
    #[track_caller]
    pub fn install_crd(&self, crd: &Object) {
        self.apply("", crd, "fieldManager=test").json();
        let spec = &crd["spec"];
        let version = items(&spec["versions"])
            .iter()
            .find(|version| version["storage"] == true);
        let version = text(&version.expect("a storage version")["name"]);
        let path = format!(
            "/apis/{}/{version}/{}?limit=1",
            text(&spec["group"]),
            text(&spec["names"]["plural"])
        );
        until(&format!("{} to be served", crd.name()), || {
            self.get(&path).is_success()
        });
    }
}

/// A namespaced CRD that accepts any content and has a status subresource.
pub fn crd(api_version: &str, kind: &str) -> Object {
    let (group, version) = api_version.split_once('/').expect("GROUP/VERSION");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": kind, "plural": plural(kind)});
    Object::new(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{}.{group}", plural(kind)),
    )
    .with(
        "/spec",
        json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]}),
    )
}

/// The URL path of a kind's objects. A cluster-scoped kind ignores `namespace`.
pub fn collection_path(namespace: &str, api_version: &str, kind: &str) -> String {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    let scope = if CLUSTER_SCOPED.contains(&kind) {
        String::new()
    } else {
        format!("/namespaces/{namespace}")
    };
    format!("/{root}/{api_version}{scope}/{}", plural(kind))
}

pub fn object_path(namespace: &str, object: &Object) -> String {
    format!(
        "{}/{}",
        collection_path(namespace, object.api_version(), object.kind()),
        object.name()
    )
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix("cy") {
        Some(stem) => format!("{stem}cies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

/// A JSON string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON array's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
