//! Flux's real kustomize-controller against restamp. The test plays the source controller, on loopback.

mod helm_controller;

use std::sync::{Arc, Mutex, Once};

use restamp_kit::{
    Namespace, Object, Process, Run, Value, api::crd, json, receiver::Receiver, scratch,
};

use crate::{
    gitops_drift::{manifests, releases},
    gitops_peers::{kustomization, namespace},
};

pub const SOURCES: &str = "source.toolkit.fluxcd.io/v1";

pub fn documents(objects: &[Object]) -> String {
    let documents = objects.iter().map(|object| format!("---\n{}\n", object.0));
    documents.collect::<Vec<_>>().concat()
}

fn archive(files: &[(&str, String)]) -> Vec<u8> {
    let dir = scratch::dir("commit");
    for (name, content) in files {
        std::fs::write(dir.join(name), content).unwrap();
    }
    Run::new("tar")
        .arg("-czf")
        .arg(dir.join("out"))
        .arg("-C")
        .arg(&dir)
        .args(files.iter().map(|(name, _)| name))
        .succeed();
    std::fs::read(dir.join("out")).unwrap()
}

pub fn digest(content: &[u8]) -> String {
    format!("{:?}", ring::digest::digest(&ring::digest::SHA256, content)).to_lowercase()
}

/// Stand-ins for the kinds of Flux's source controller.
pub fn install_sources(ns: &Namespace) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for kind in [
            "GitRepository",
            "OCIRepository",
            "Bucket",
            "HelmChart",
            "ExternalArtifact",
        ] {
            let plural = format!("{}s", kind.to_lowercase().replace("ry", "rie"));
            let named = crd(SOURCES, kind).with(
                "/metadata/name",
                format!("{plural}.source.toolkit.fluxcd.io"),
            );
            ns.api()
                .install_crd(&named.with("/spec/names/plural", plural));
        }
    });
}

/// Runs the Flux controller whose path is in `variable`, for this namespace alone and with no listener.
pub fn controller(ns: &Namespace, variable: &str) -> Process {
    Run::new(std::env::var_os(variable).expect(variable))
        .args([
            "--metrics-addr=0",
            "--health-addr=0",
            "--watch-all-namespaces=false",
        ])
        .env("KUBECONFIG", ns.kubeconfig())
        .env("RUNTIME_NAMESPACE", ns.name())
        .spawn()
}

/// A controller that applies and prunes the Kustomization `shop`.
pub struct Flux<'a> {
    ns: &'a Namespace,
    served: Arc<Mutex<Vec<u8>>>,
    server: Receiver,
    bucket: Object,
    controller: Process,
}

impl<'a> Flux<'a> {
    pub fn start(ns: &'a Namespace) -> Self {
        install_sources(ns);
        let served = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&served);
        let server = Receiver::start(None, move |_| (200, shared.lock().unwrap().clone()));
        let bucket = ns.create(&Object::new(SOURCES, "Bucket", "shop"));
        let shop = kustomization("shop")
            .with("/spec/sourceRef/kind", "Bucket")
            .with("/spec/targetNamespace", ns.name());
        ns.create(&shop);
        let controller = controller(ns, "RESTAMP_KUSTOMIZE_CONTROLLER");
        Self {
            ns,
            served,
            server,
            bucket,
            controller,
        }
    }

    /// Returns the revision that is applied.
    fn reconcile(&self) -> Value {
        let (ns, shop) = (self.ns, kustomization("shop"));
        ns.restamp(&["flux", "reconcile", "shop"]).succeed();
        let token = json!(ns.get(&shop).annotation("reconcile.fluxcd.io/requestedAt"));
        let live = ns.wait_for(&shop, "to be reconciled", |live| {
            live["status"]["lastHandledReconcileAt"] == token
        });
        live["status"]["lastAppliedRevision"].clone()
    }

    /// Serves these files as a new revision, and returns that.
    fn commit(&self, files: &[(&str, String)]) -> String {
        let (content, revision) = (archive(files), scratch::serial().to_string());
        let digest = digest(&content);
        *self.served.lock().unwrap() = content;
        let artifact = json!({"url": self.server.url(), "path": "out", "digest": digest, "revision": revision, "lastUpdateTime": "2026-01-01T00:00:00Z"});
        let path = format!("{}/status", self.ns.path(&self.bucket));
        self.ns
            .api()
            .request("PATCH", &path, &json!({"status": {"artifact": artifact}}))
            .json();
        revision
    }

    pub fn sync(&self, objects: &[Object]) {
        let revision = self.commit(&[("all.yaml", documents(objects))]);
        restamp_kit::until("the commit to be applied", || self.reconcile() == revision);
    }

    /// Whether the Kustomization is ready once it has dealt with these files.
    pub fn becomes_ready(&self, files: &[(&str, String)]) -> bool {
        let revision = self.commit(files);
        restamp_kit::eventually("the commit to be dealt with", || {
            let status = self.ns.get(&kustomization("shop"))["status"].clone();
            let ready = status["conditions"]
                .as_array()?
                .iter()
                .find(|it| it["type"] == "Ready")?;
            let has_ended =
                status["lastAttemptedRevision"] == revision && ready["status"] != "Unknown";
            has_ended.then(|| ready["status"] == "True")
        })
    }

    /// How often it has changed the Deployment `web`.
    fn writes(&self) -> usize {
        let written = format!("\"Deployment/{}/web\":\"configured\"", self.ns.name());
        self.controller.stderr().matches(&written).count()
    }

    pub fn drifts(&self) -> bool {
        let before = self.writes();
        self.reconcile();
        self.writes() > before
    }
}

#[test]
#[ignore = "needs Flux's kustomize-controller, named by RESTAMP_KUSTOMIZE_CONTROLLER"]
fn the_real_kustomize_controller_sees_no_drift() {
    let ns = namespace();
    let flux = Flux::start(&ns);
    releases(
        &ns,
        |commit| flux.sync(&manifests(commit)),
        |_| flux.drifts(),
    );
    assert_eq!(
        flux.writes(),
        1,
        "only the new image is a reason to write:\n{}",
        flux.controller.stderr()
    );
    let [.., web] = &manifests(("2", "blue"));
    assert_eq!(
        ns.status(web)["managedBy"],
        format!("Flux Kustomization {}/shop", ns.name())
    );
}
