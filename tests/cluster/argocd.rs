//! `restamp argocd`.

use restamp_kit::{Cluster, Namespace, Object, Value, deployment, json, rule};

use crate::gitops_peers::{
    ARGO, application, application_crd, listed, namespace, refused, says, source, syncing, tracked,
};

fn end_operation(ns: &Namespace, app: &Object) -> Value {
    let operation = ns.get(app)["operation"].clone();
    ns.patch(app, &json!({"operation": null}));
    operation
}

#[test]
fn sync_carries_the_apps_options_and_who_asked() {
    let ns = namespace();
    let app = syncing(application(ns.name()))
        .with("/operation", Value::Null)
        .with("/status/operationState/phase", "Succeeded")
        .with("/status/resources/-", listed(&ns, &deployment("web")))
        .with("/spec/syncPolicy/retry/limit", 3);
    ns.create(&app);
    let account = ns.account("ci", &[rule("argoproj.io", "applications", "get patch")]);
    let sync = |flags: &[&str]| {
        ns.restamp(&["argocd", "sync", app.name()])
            .args(flags)
            .env("KUBECONFIG", &account.kubeconfig)
    };

    says(sync(&[]), "sync requested");
    assert!(ns.get(&app)["status"]["operationState"].is_null());
    refused(sync(&["--prune"]), "has an operation running");
    let operation = end_operation(&ns, &app);
    assert_eq!(
        operation["initiatedBy"]["username"],
        format!("system:serviceaccount:{}:ci", ns.name())
    );
    assert_eq!(operation["retry"], json!({"limit": 3}));
    let plain = json!({"prune": false, "dryRun": false, "syncStrategy": {"hook": {"force": false}}, "syncOptions": ["CreateNamespace=true"]});
    assert_eq!(operation["sync"], plain);

    sync(&[
        "--prune",
        "--dry-run",
        "--force",
        "--server-side",
        "--apply-only",
        "--resource",
        "apps:deployment:web",
    ])
    .succeed();
    let expected = json!({
        "prune": true,
        "dryRun": true,
        "syncStrategy": {"apply": {"force": true}},
        "syncOptions": ["CreateNamespace=true", "ServerSideApply=true"],
        "resources": [{"group": "apps", "kind": "Deployment", "namespace": ns.name(), "name": "web"}],
    });
    assert_eq!(end_operation(&ns, &app)["sync"], expected);

    sync(&["--replace"]).succeed();
    assert_eq!(
        end_operation(&ns, &app)["sync"]["syncOptions"][1],
        "Replace=true"
    );
    refused(
        sync(&["--resource", "apps:Deployment:typo"]),
        "has no resource",
    );
}

#[test]
fn an_app_is_found_by_name_or_from_a_workload() {
    let (ns, home) = (namespace(), namespace());
    let app = application(ns.name());
    home.create(&app);
    let qualified = format!("{}_{}", home.name(), app.name());
    ns.create_all([
        &tracked(&ns, deployment("web"), app.name()),
        &tracked(&ns, deployment("api"), &qualified),
        &deployment("bare"),
    ]);
    let key = "argocd.argoproj.io/refresh";
    for target in [
        app.name(),
        &qualified.replace('_', "/"),
        "deploy/web",
        "deployment/api",
    ] {
        ns.restamp(&["argocd", "refresh", target]).succeed();
        assert_eq!(home.get(&app).annotation(key), Some("normal"), "{target}");
        home.annotate(&app, key, None);
    }
    ns.restamp(&["argocd", "refresh", "--hard", app.name(), "-n", home.name()])
        .succeed();
    assert_eq!(home.get(&app).annotation(key), Some("hard"));

    refused(
        ns.restamp(&["argocd", "refresh", app.name(), "-n", ns.name()]),
        "there is no Application",
    );
    refused(
        ns.restamp(&["argocd", "refresh", "deploy/bare"]),
        "no Argo CD Application manages",
    );
    ns.create(&app);
    refused(
        ns.restamp(&["argocd", "refresh", "deploy/web"]),
        "in each of the namespaces",
    );
}

#[test]
fn terminate_needs_a_running_operation() {
    let ns = namespace();
    let app = application(ns.name());
    let terminate = || ns.restamp(&["argocd", "terminate", app.name()]);
    ns.create(&app);
    refused(terminate(), "no operation running");
    ns.patch(&app, &syncing(app.clone()));
    says(terminate(), "is terminating");
    assert_eq!(
        ns.get(&app)["status"]["operationState"]["phase"],
        "Terminating"
    );
    says(terminate(), "already terminating");
}

#[test]
fn suspend_and_resume_keep_the_rest_of_the_policy() {
    let ns = namespace();
    let (app, manual) = (
        application("auto"),
        application("manual").with("/spec/syncPolicy", json!({})),
    );
    ns.create_all([&app, &manual]);
    let run = |verb: &str, app: &Object| ns.restamp(&["argocd", verb, app.name()]);
    for (verb, enabled) in [("suspend", false), ("resume", true)] {
        assert!(!says(run(verb, &app), "auto").contains("already"));
        let expected = app
            .clone()
            .with("/spec/syncPolicy/automated/enabled", enabled);
        assert_eq!(ns.get(&app)["spec"], expected["spec"]);
        says(run(verb, &app), "already");
    }
    says(run("suspend", &manual), "already has auto-sync off");
    refused(run("resume", &manual), "does not turn it on");
    assert_eq!(ns.get(&manual)["spec"], manual["spec"]);
}

#[test]
fn suspend_names_a_parent_that_would_revert_it() {
    let ns = namespace();
    let (set, root) = (
        ns.create(&Object::new(ARGO, "ApplicationSet", "fleet")),
        application(ns.name()),
    );
    let owner = json!({"apiVersion": ARGO, "kind": "ApplicationSet", "name": "fleet", "uid": set["metadata"]["uid"]});
    let generated = application("generated").with("/metadata/ownerReferences/-", owner);
    let child = |name: &str| tracked(&ns, application(name), root.name());
    let in_git = child("child").with("/spec/syncPolicy/automated/enabled", true);
    let last_applied = in_git.0.to_string();
    ns.create_all([
        &root,
        &generated,
        &in_git.annotate(
            "kubectl.kubernetes.io/last-applied-configuration",
            &last_applied,
        ),
        &child("plain"),
        &child("replaced").annotate(
            "argocd.argoproj.io/sync-options",
            "Prune=false, Replace=true",
        ),
    ]);
    // A field that Git does not set is no drift, and only a replace drops it.
    assert_eq!(
        ns.restamp(&["argocd", "suspend", "plain"]).succeed().stderr,
        ""
    );
    says(
        ns.restamp(&["argocd", "suspend", "replaced"]),
        "would revert",
    );
    let ignore = json!([{"kind": "Application", "group": "argoproj.io", "jsonPointers": ["/spec/syncPolicy"]}]);

    for (app, parent, rules) in [
        ("generated", &set, "ignoreApplicationDifferences"),
        ("child", &root, "ignoreDifferences"),
    ] {
        let suspend = || ns.restamp(&["argocd", "suspend", app]);
        says(
            suspend(),
            &format!(
                "{} {}/{} manages it",
                parent.kind(),
                ns.name(),
                parent.name()
            ),
        );
        ns.restamp(&["argocd", "resume", app]).succeed();
        ns.patch(parent, &json!({"spec": {rules: ignore}}));
        assert_eq!(suspend().succeed().stderr, "");
    }
}

#[test]
fn rollback_syncs_to_an_entry_of_the_history() {
    let ns = namespace();
    let at = "2026-01-01T00:00:00Z";
    let history = json!([
        {"id": 0, "deployedAt": at, "revision": "aaa", "source": source("old")},
        {"id": 1, "deployedAt": at, "revisions": ["bbb", "ccc"], "sources": [source("a"), source("b")], "source": {"repoURL": ""}},
    ]);
    let app = application(ns.name())
        .with("/status/history", history.clone())
        .with(
            "/spec/syncPolicy/retry",
            json!({"limit": 3, "refresh": true}),
        );
    ns.create(&app);
    let rollback = |id: &str| {
        ns.restamp(&[
            "argocd",
            "rollback",
            app.name(),
            "--prune",
            "--to-revision",
            id,
        ])
    };
    refused(rollback("0"), "auto-sync on");
    ns.restamp(&["argocd", "suspend", app.name()]).succeed();
    refused(rollback("7"), "which has 0, 1");

    for (id, [revision, source]) in [(0, ["revision", "source"]), (1, ["revisions", "sources"])] {
        rollback(&id.to_string()).succeed();
        let expected = json!({
            "prune": true,
            "dryRun": false,
            "syncStrategy": {"apply": {"force": false}},
            "syncOptions": ["CreateNamespace=true"],
            revision: history[id][revision],
            source: history[id][source],
        });
        let operation = end_operation(&ns, &app);
        assert_eq!(operation["sync"], expected);
        assert!(
            operation["retry"].is_null(),
            "a retry would sync the head of the branch"
        );
    }
}

#[test]
fn sync_says_when_a_window_blocks_it() {
    let ns = namespace();
    let window =
        json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]});
    let project = Object::new(ARGO, "AppProject", "default").with("/spec/syncWindows/-", window);
    let app = application(ns.name());
    ns.create_all([&project, &app]);

    let mut sync = ns.restamp(&["argocd", "sync", app.name()]).spawn();
    ns.wait_for(&app, "to be asked", |live| live["operation"].is_object());
    let message = "Sync operation blocked by sync window";
    ns.patch(
        &app,
        &syncing(app.clone()).with("/status/operationState/message", message),
    );
    let output = sync.wait();
    assert!(
        output.status.success() && output.stderr.contains("a sync window of project default"),
        "{output}"
    );

    ns.patch(&app, &json!({"operation": null, "status": null}));
    ns.replace(
        &ns.get(&project)
            .with("/spec/syncWindows/0/manualSync", true),
    );
    assert_eq!(
        ns.restamp(&["argocd", "sync", app.name()]).succeed().stderr,
        ""
    );
}

/// This needs other CRDs under the same name, and so a control plane of its own.
#[test]
fn a_write_that_did_not_take_is_reported() {
    let ns = Namespace::new(&Cluster::start().unwrap(), crate::RESTAMP);
    refused(
        ns.restamp(&["argocd", "suspend", "old"]),
        "there is no Application",
    );
    refused(
        ns.restamp(&["flux", "suspend", "old"]),
        "there is no Kustomization or HelmRelease",
    );

    let open = |name: &str, inner: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {name: inner}});
    let automated = json!({"type": "object", "properties": {"prune": {"type": "boolean"}}});
    let crd = application_crd()
        .with(
            "/spec/versions/0/schema/openAPIV3Schema",
            open("spec", open("syncPolicy", open("automated", automated))),
        )
        .with("/spec/versions/0/subresources/status", json!({}));
    ns.api().install_crd(&crd);
    let app = syncing(application("old"));
    ns.create(&app);
    ns.api()
        .request("PATCH", &format!("{}/status", ns.path(&app)), &app)
        .json();
    refused(ns.restamp(&["argocd", "suspend", "old"]), "before 3.1");
    refused(ns.restamp(&["argocd", "terminate", "old"]), "did not take");
}
