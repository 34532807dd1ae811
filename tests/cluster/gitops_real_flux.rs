//! Flux's real kustomize-controller against restamp. The test plays the source controller, on loopback.

use std::sync::{Arc, Mutex};

use restamp_kit::{Object, Run, api::crd, json, receiver::Receiver, scratch};

use crate::{
    gitops_drift::{Commit, manifests, releases},
    gitops_peers::{kustomization, namespace},
};

const SOURCES: &str = "source.toolkit.fluxcd.io/v1";

fn archive(commit: Commit) -> Vec<u8> {
    let dir = scratch::dir("commit");
    std::fs::write(
        dir.join("all.yaml"),
        manifests(commit)
            .map(|object| format!("---\n{}\n", object.0))
            .concat(),
    )
    .unwrap();
    Run::new("tar")
        .arg("-czf")
        .arg(dir.join("out"))
        .arg("-C")
        .arg(&dir)
        .arg("all.yaml")
        .succeed();
    std::fs::read(dir.join("out")).unwrap()
}

#[test]
#[ignore = "needs Flux's kustomize-controller, named by RESTAMP_KUSTOMIZE_CONTROLLER"]
fn the_real_kustomize_controller_sees_no_drift() {
    let ns = namespace();
    for kind in [
        "GitRepository",
        "OCIRepository",
        "Bucket",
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
    let served = Arc::new(Mutex::new(Vec::new()));
    let shared = Arc::clone(&served);
    let server = Receiver::start(None, move |_| (200, shared.lock().unwrap().clone()));
    let bucket = ns.create(&Object::new(SOURCES, "Bucket", "shop"));
    let shop = kustomization("shop")
        .with("/spec/sourceRef/kind", "Bucket")
        .with("/spec/targetNamespace", ns.name());
    ns.create(&shop);
    let controller =
        Run::new(std::env::var_os("RESTAMP_KUSTOMIZE_CONTROLLER").expect("the controller's path"))
            .args([
                "--metrics-addr=0",
                "--health-addr=0",
                "--watch-all-namespaces=false",
            ])
            .env("KUBECONFIG", ns.kubeconfig())
            .env("RUNTIME_NAMESPACE", ns.name())
            .spawn();

    let reconcile = || {
        ns.restamp(&["flux", "reconcile", "shop"]).succeed();
        let token = json!(ns.get(&shop).annotation("reconcile.fluxcd.io/requestedAt"));
        let live = ns.wait_for(&shop, "to be reconciled", |live| {
            live["status"]["lastHandledReconcileAt"] == token
        });
        live["status"]["lastAppliedRevision"].clone()
    };
    let sync = |commit: Commit| {
        let (content, revision) = (archive(commit), format!("{}-{}", commit.0, commit.1));
        let digest = format!(
            "{:?}",
            ring::digest::digest(&ring::digest::SHA256, &content)
        )
        .to_lowercase();
        *served.lock().unwrap() = content;
        let artifact = json!({"url": server.url(), "path": "out", "digest": digest, "revision": revision, "lastUpdateTime": "2026-01-01T00:00:00Z"});
        ns.api()
            .request(
                "PATCH",
                &format!("{}/status", ns.path(&bucket)),
                &json!({"status": {"artifact": artifact}}),
            )
            .json();
        restamp_kit::until("the commit to be applied", || reconcile() == revision);
    };
    let writes = || {
        controller
            .stderr()
            .matches(&format!("\"Deployment/{}/web\":\"configured\"", ns.name()))
            .count()
    };
    releases(&ns, sync, |_| {
        let before = writes();
        reconcile();
        writes() > before
    });
    assert_eq!(
        writes(),
        1,
        "only the new image is a reason to write:\n{}",
        controller.stderr()
    );
    let [.., web] = &manifests(("2", "blue"));
    assert_eq!(
        ns.status(web)["managedBy"],
        format!("Flux Kustomization {}/shop", ns.name())
    );
}
