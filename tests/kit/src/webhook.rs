//! Running the webhook, and putting webhooks into the API server's admission chain.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConnection, StreamOwned};
use serde_json::{Value, json};

use crate::http::{Client, Reply};
use crate::pki::{Authority, Identity};
use crate::rollouts::BYPASS;
use crate::server::Launch;
use crate::{Api, Namespace, Object, Server, config_map, scratch, until, wait};

/// A running `restamp webhook`.
pub struct Webhook {
    /// First, so that it is dropped while the server still answers.
    pub registration: Option<Registration>,
    pub server: Server,
    pub authority: Authority,
    /// Holds `tls.crt` and `tls.key`, laid out as kubelet would.
    pub cert_dir: PathBuf,
    pub address: String,
    client: Client,
}

/// A `MutatingWebhookConfiguration` for one namespace, deleted when dropped.
pub struct Registration {
    api: Api,
    path: String,
}

impl Namespace {
    /// A ready webhook that the API server calls for this namespace. Unlike a real install it fails closed, so that a
    /// failed call cannot pass for a decision to do nothing.
    #[track_caller]
    pub fn webhook(&self) -> Webhook {
        self.launch("webhook").serve().registered(self, "Fail")
    }

    /// Registers a mutating webhook for this namespace's workloads, and waits until it is in force. The API server
    /// calls webhooks in the order of their names. `overrides` replaces fields of the entry, such as `rules`.
    #[track_caller]
    pub fn register(&self, name: &str, url: &str, ca_pem: &str, overrides: &Value) -> Registration {
        let name = format!("{name}-{}", scratch::serial());
        let rule = |group, resources| json!({"operations": ["CREATE", "UPDATE"], "apiGroups": [group], "apiVersions": ["v1"], "resources": resources});
        let mut entry = json!({
            "name": "workloads.restamp.test",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(ca_pem)},
            "rules": [
                rule("apps", json!(["deployments", "statefulsets", "daemonsets"])),
                rule("batch", json!(["jobs", "cronjobs"])),
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name()}},
            "objectSelector": {"matchExpressions": [{"key": BYPASS, "operator": "DoesNotExist"}]},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "reinvocationPolicy": "IfNeeded",
            "timeoutSeconds": 30,
        });
        // A second entry that can only fail shows when the API server has loaded this configuration.
        let mut canary = entry.clone();
        canary["name"] = "canary.restamp.test".into();
        canary["clientConfig"]["caBundle"] = BASE64_STANDARD.encode("no certificate").into();
        canary["rules"] = json!([rule("", json!(["configmaps"]))]);
        canary["objectSelector"] = json!({"matchLabels": {"canary": name}});
        for (field, value) in overrides.as_object().into_iter().flatten() {
            entry[field] = value.clone();
        }

        let configuration = Object::new(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            &name,
        );
        self.create(
            &configuration
                .clone()
                .with("/webhooks", json!([entry, canary])),
        );
        let probe = config_map("canary", &[]).label("canary", &name);
        until("the webhook to be in force", || {
            self.post(&probe, "dryRun=All")
                .body
                .contains("canary.restamp.test")
        });
        Registration {
            api: self.api().clone(),
            path: self.path(&configuration),
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = self
            .api
            .client
            .send("DELETE", &self.path, "application/json", b"{}");
    }
}

impl Launch<'_> {
    /// Starts a webhook with a new certificate on a free port, and waits until it is ready. It is not yet registered.
    #[track_caller]
    pub fn serve(self) -> Webhook {
        let (authority, cert_dir) = (Authority::generate(), scratch::dir("certs"));
        let identity = authority.issue();
        scratch::project(
            &cert_dir,
            &[("tls.crt", &identity.cert), ("tls.key", &identity.key)],
        );
        let mut server = self
            .env("RESTAMP_LISTEN", "127.0.0.1:0")
            // On a busy machine the usual deadline would pass, and leave the stamp to the daemon.
            .env("RESTAMP_DEADLINE", "20s")
            .env("RESTAMP_TLS_CERT", cert_dir.join("tls.crt"))
            .env("RESTAMP_TLS_KEY", cert_dir.join("tls.key"))
            .start();
        let address = server.address("webhook");
        let client = Client::new(format!("https://{address}"), Some(&authority.pem()));
        Webhook {
            registration: None,
            server,
            authority,
            cert_dir,
            address,
            client,
        }
    }
}

impl Webhook {
    pub fn url(&self) -> String {
        format!("https://{}/mutate", self.address)
    }

    /// Registers it for a namespace, with the failure policy `Fail` or `Ignore`.
    #[must_use]
    #[track_caller]
    pub fn registered(mut self, namespace: &Namespace, failure_policy: &str) -> Self {
        let overrides = json!({"failurePolicy": failure_policy});
        self.registration =
            Some(namespace.register("restamp", &self.url(), &self.authority.pem(), &overrides));
        self
    }

    /// Posts to `/mutate` directly, as any pod could.
    #[track_caller]
    pub fn post(&self, body: impl AsRef<[u8]>) -> Reply {
        let reply = self
            .client
            .send("POST", "/mutate", "application/json", body.as_ref());
        reply.unwrap_or_else(|error| panic!("POST /mutate: {error:#}"))
    }

    /// A new TLS connection, past its handshake, for clients that misbehave.
    #[track_caller]
    pub fn connect(&self) -> StreamOwned<ClientConnection, TcpStream> {
        self.connect_as(None)
    }

    /// [`Self::connect`], perhaps with a client certificate.
    #[track_caller]
    pub fn connect_as(
        &self,
        client: Option<&Identity>,
    ) -> StreamOwned<ClientConnection, TcpStream> {
        let mut socket = TcpStream::connect(&self.address).expect("connecting to the webhook");
        socket
            .set_read_timeout(Some(wait::patience()))
            .expect("setting a timeout");
        socket
            .set_write_timeout(Some(wait::patience()))
            .expect("setting a timeout");
        let name = "localhost".try_into().expect("a valid name");
        let mut tls = ClientConnection::new(Arc::new(self.authority.client_config(client)), name)
            .expect("a TLS client");
        tls.complete_io(&mut socket)
            .expect("a TLS handshake with the webhook");
        StreamOwned::new(tls, socket)
    }
}

/// An `AdmissionReview` as the API server would send it: an update if there is an `old` object, or else a creation.
pub fn review(uid: &str, namespace: &str, object: &Object, old: Option<&Object>) -> Value {
    let (group, version) = object
        .api_version()
        .rsplit_once('/')
        .unwrap_or(("", object.api_version()));
    let resource = format!("{}s", object.kind().to_lowercase());
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": uid,
            "kind": {"group": group, "version": version, "kind": object.kind()},
            "resource": {"group": group, "version": version, "resource": resource},
            "namespace": namespace,
            "name": object.name(),
            "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
            "userInfo": {"username": "test"},
            "object": object.0,
            "oldObject": old.map(|old| &old.0),
            "dryRun": false,
            "options": {"fieldManager": "test"},
        },
    })
}
