//! Argo CD's and Flux's kinds: the real CRDs if `RESTAMP_SHARED` is set, and otherwise ones that accept anything.
//!
//! Neither tool's controller runs, so a test writes status as it would. Applications are searched for by name across
//! the shared control plane, so each is named after its namespace.

use std::{path::Path, sync::Once};

use restamp_kit::{Namespace, Object, Run, Value, api::crd, json, object::load};

pub const ARGO: &str = "argoproj.io/v1alpha1";
const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io/v1";
const HELM: &str = "helm.toolkit.fluxcd.io/v2";

pub fn application_crd() -> Object {
    crd(ARGO, "Application").with("/spec/versions/0/subresources", json!({}))
}

pub fn install(ns: &Namespace) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for (file, own) in [
            ("argocd-application.yaml", application_crd()),
            ("flux-kustomization.yaml", crd(KUSTOMIZE, "Kustomization")),
            ("flux-helmrelease.yaml", crd(HELM, "HelmRelease")),
        ] {
            let real = |shared| load(&Path::new(&shared).join("crds").join(file)).remove(0);
            ns.api()
                .install_crd(&std::env::var_os("RESTAMP_SHARED").map_or(own, real));
        }
        for kind in ["ApplicationSet", "AppProject"] {
            ns.api().install_crd(&crd(ARGO, kind));
        }
    });
}

/// A new namespace, in a cluster that has these kinds.
pub fn namespace() -> Namespace {
    let ns = crate::namespace();
    install(&ns);
    ns
}

pub fn source(path: &str) -> Value {
    json!({"repoURL": "https://git.example/shop.git", "path": path, "targetRevision": "main"})
}

/// An Application that syncs by itself.
pub fn application(name: &str) -> Object {
    let policy = json!({"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]});
    let spec = json!({"project": "default", "destination": {"name": "in-cluster"}, "source": source("prod"), "syncPolicy": policy});
    Object::new(ARGO, "Application", name).with("/spec", spec)
}

/// An Application in the middle of a sync.
pub fn syncing(app: Object) -> Object {
    let state =
        json!({"phase": "Running", "startedAt": "2026-01-01T00:00:00Z", "operation": {"sync": {}}});
    app.with("/operation", json!({"sync": {}}))
        .with("/status/operationState", state)
}

pub fn kustomization(name: &str) -> Object {
    let spec = json!({"interval": "10m", "prune": true, "sourceRef": {"kind": "GitRepository", "name": "shop"}});
    Object::new(KUSTOMIZE, "Kustomization", name).with("/spec", spec)
}

pub fn helm_release(name: &str) -> Object {
    let spec = json!({"interval": "10m", "chartRef": {"kind": "OCIRepository", "name": "shop"}});
    Object::new(HELM, "HelmRelease", name).with("/spec", spec)
}

fn group(object: &Object) -> &str {
    object
        .api_version()
        .rsplit_once('/')
        .map_or("", |(group, _)| group)
}

/// `object` with Argo CD's tracking annotation. `instance` is `APP` or `NAMESPACE_APP`.
pub fn tracked(ns: &Namespace, object: Object, instance: &str) -> Object {
    let id = format!(
        "{instance}:{}/{}:{}/{}",
        group(&object),
        object.kind(),
        ns.name(),
        object.name()
    );
    object.annotate("argocd.argoproj.io/tracking-id", &id)
}

/// `object` as an Application's status lists it.
pub fn listed(ns: &Namespace, object: &Object) -> Value {
    json!({"group": group(object), "version": "v1", "kind": object.kind(), "namespace": ns.name(), "name": object.name()})
}

/// `object` with the labels of a Kustomization or HelmRelease.
pub fn from_flux(ns: &Namespace, object: Object, owner: &Object) -> Object {
    object
        .label(&format!("{}/name", group(owner)), owner.name())
        .label(&format!("{}/namespace", group(owner)), ns.name())
}

/// Requires a command to fail with these words, and returns all that it printed.
#[track_caller]
pub fn refused(run: Run, words: &str) -> String {
    let output = run.output();
    assert!(
        output.status.code() == Some(1) && output.stderr.contains(words),
        "expected {words:?}: {output}"
    );
    output.stdout + &output.stderr
}

/// Requires a command to succeed with these words, on either stream, and returns all that it printed.
#[track_caller]
pub fn says(run: Run, words: &str) -> String {
    let output = run.succeed();
    let all = output.stdout + &output.stderr;
    assert!(all.contains(words), "expected {words:?}: {all}");
    all
}
