//! Who manages a workload, and the daemon's wait for a slow sync.

pub mod helm;

use restamp_kit::{Namespace, Object, config_map, deployment, json, rule};

use crate::{
    adopt,
    gitops_peers::{
        application, from_flux, helm_release, kustomization, listed, namespace, syncing, tracked,
    },
};

const INSTANCE: &str = "app.kubernetes.io/instance";

fn set_ready(ns: &Namespace, owner: &Object, status: &str) {
    let ready = json!({"type": "Ready", "status": status, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    ns.api()
        .request(
            "PATCH",
            &format!("{}/status", ns.path(owner)),
            &json!({"status": {"conditions": [ready]}}),
        )
        .json();
}

pub fn wait_for_sync(ns: &Namespace, workload: &Object) {
    ns.wait_for(workload, "to wait for its owner", |live| {
        live.record()
            .is_some_and(|text| text.contains("still applying"))
    });
}

#[test]
fn status_names_the_owner() {
    let ns = namespace();
    let name = ns.name();
    let labelled = deployment("labelled").label(INSTANCE, name);
    ns.create(&application(name).with("/status/resources/-", listed(&ns, &labelled)));
    let resource = ns.create(&config_map("main", &[]));
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "main", "uid": resource["metadata"]["uid"]});
    for (workload, expected) in [
        (
            tracked(&ns, deployment("annotated"), "team_shop"),
            json!("Argo CD Application team/shop"),
        ),
        (labelled, json!(format!("Argo CD Application {name}"))),
        (deployment("namesake").label(INSTANCE, name), json!(null)),
        (
            from_flux(&ns, deployment("ks"), &kustomization("a")),
            json!(format!("Flux Kustomization {name}/a")),
        ),
        (
            from_flux(&ns, deployment("hr"), &helm_release("a")),
            json!(format!("Flux HelmRelease {name}/a")),
        ),
        (
            deployment("helm")
                .label(INSTANCE, name)
                .annotate("meta.helm.sh/release-name", "a"),
            json!("Helm release a"),
        ),
        (
            deployment("made").with("/metadata/ownerReferences/-", owner),
            json!("the operator of ConfigMap/main"),
        ),
    ] {
        ns.create(&workload);
        assert_eq!(
            ns.status(&workload)["managedBy"],
            expected,
            "{}",
            workload.id()
        );
    }
}

#[test]
fn the_old_image_never_restarts_on_the_new_config() {
    let ns = namespace();
    let _servers = crate::install(&ns);
    let config = config_map("settings", &[("colour", "red")]);
    let reader = |name: &str| deployment(name).env_from(&config);
    let (ks, hr) = (kustomization("shop"), helm_release("shop"));
    let workloads = [
        tracked(&ns, reader("annotated"), ns.name()),
        reader("labelled").label(INSTANCE, ns.name()),
        from_flux(&ns, reader("ks"), &ks),
        from_flux(&ns, reader("hr"), &hr),
    ];
    let app =
        syncing(application(ns.name())).with("/status/resources/-", listed(&ns, &workloads[1]));
    ns.create_all([&app, &ks, &hr, &config].into_iter().chain(&workloads));
    set_ready(&ns, &ks, "Unknown");
    set_ready(&ns, &hr, "Unknown");
    ns.expect_rollouts(&workloads.each_ref().map(|workload| (workload, 1)));

    ns.set(&config, "colour", "green");
    for workload in &workloads {
        wait_for_sync(&ns, workload);
        assert_eq!(ns.rollouts(workload), 1);
    }
    let [annotated, labelled, from_ks, from_hr] = &workloads;
    assert!(
        ns.status(from_ks)["reason"]
            .as_str()
            .unwrap()
            .contains("Flux Kustomization")
    );

    // Two get their new image, one sync ends without it, and one has passed its workload and waits for its health.
    ns.apply(&annotated.clone().image("localhost/app:2"));
    ns.apply(&from_hr.clone().image("localhost/app:2"));
    set_ready(&ns, &ks, "True");
    let result = json!({"revision": "aaa", "resources": [listed(&ns, labelled)]});
    ns.patch(
        &app,
        &json!({"status": {"operationState": {"syncResult": result}}}),
    );
    ns.expect_rollouts(&workloads.each_ref().map(|workload| (workload, 2)));
}

#[test]
fn the_wait_for_a_sync_has_a_limit() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--max-busy-wait", "2s"]);
    let config = config_map("settings", &[("colour", "red")]);
    let web = tracked(&ns, deployment("web").env_from(&config), ns.name());
    adopt(&ns, &[&syncing(application(ns.name())), &config, &web]);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
}

#[test]
fn an_unreadable_owner_delays_nothing_and_no_owner_costs_no_call() {
    let ns = namespace();
    let all = "get list watch create patch";
    let account = ns.account(
        "daemon",
        &[
            rule("", "configmaps secrets events namespaces", all),
            rule("apps", "*", all),
        ],
    );
    let _daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .account(&account)
        .start();
    let (own, shared) = (
        config_map("own", &[("colour", "red")]),
        config_map("shared", &[("colour", "red")]),
    );
    let (bare, web) = (
        deployment("bare").env_from(&own),
        tracked(&ns, deployment("web").env_from(&shared), ns.name()),
    );
    adopt(
        &ns,
        &[&syncing(application(ns.name())), &own, &shared, &bare, &web],
    );
    let asked = || {
        account.requests().iter().any(|request| {
            ["applications", "kustomizations", "helmreleases"]
                .iter()
                .any(|kind| request.contains(kind))
        })
    };

    ns.set(&own, "colour", "green");
    ns.wait_for_rollouts(&bare, 2);
    assert!(!asked());
    ns.set(&shared, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    assert!(asked());
}
