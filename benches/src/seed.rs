//! Copying a namespace straight into etcd. Through the API server, 120,000 objects would take many minutes.

use base64::prelude::{BASE64_STANDARD, Engine};
use restamp_kit::http::Client;
use restamp_kit::{Namespace, Object, Value, json};

use crate::load::novel;

/// A namespace with its sources and Deployments, as the API server has them.
pub struct Original {
    etcd: Client,
    namespace: Object,
    contents: Vec<Object>,
}

impl Original {
    pub fn read(ns: &Namespace) -> Self {
        let kinds = [
            ("v1", "ConfigMap"),
            ("v1", "Secret"),
            ("apps/v1", "Deployment"),
        ];
        Self {
            etcd: Client::new(ns.cluster().etcd_url(), None),
            namespace: ns.get(&ns.object()),
            contents: kinds
                .iter()
                .flat_map(|(version, kind)| ns.list(version, kind))
                .collect(),
        }
    }

    /// Writes it under another name, in one transaction.
    pub fn copy_to(&self, name: &str) {
        let namespace = self.namespace.clone().with("/metadata/name", name);
        let namespace = namespace.label("kubernetes.io/metadata.name", name);
        let mut puts = vec![put(&format!("namespaces/{name}"), namespace)];
        for object in &self.contents {
            let key = format!("{}s/{name}/{}", object.kind().to_lowercase(), object.name());
            puts.push(put(&key, object.clone().with("/metadata/namespace", name)));
        }
        let body = json!({"success": puts}).to_string();
        let reply = self
            .etcd
            .send("POST", "/v3/kv/txn", "application/json", body.as_bytes());
        assert_eq!(
            reply.expect("an answer from etcd").json()["succeeded"],
            true
        );
    }
}

/// The API server stores protobuf, but reads JSON too.
fn put(key: &str, object: Object) -> Value {
    let object = object
        .with(
            "/metadata/uid",
            format!("00000000-0000-4000-8000-{:0>12}", novel()),
        )
        .with("/metadata/resourceVersion", "");
    let [key, value] =
        [format!("/registry/{key}"), object.to_string()].map(|text| BASE64_STANDARD.encode(text));
    json!({"requestPut": {"key": key, "value": value}})
}
