//! Which namespaces and workloads are managed, and with what permissions.

use restamp_kit::{
    ENABLED, KEY, Namespace, Object, Server, Value, config_map, deployment, json, rule, secret,
    until,
};

use crate::{App, adopt, namespace};

/// A daemon for all namespaces, kept away from those of other tests by a label.
fn cluster_daemon(group: &[&Namespace]) -> Server {
    let name = group[0].name();
    for ns in group {
        ns.label("group", Some(name));
    }
    group[0]
        .launch("daemon")
        .args([
            "--all-namespaces",
            "--namespace-selector",
            &format!("group={name}"),
        ])
        .start()
}

/// What a daemon for one namespace needs, besides Secrets.
fn role_without_secrets() -> Vec<Value> {
    vec![
        rule("", "namespaces", "get"),
        rule("", "configmaps", "get list watch"),
        rule(
            "apps",
            "deployments statefulsets daemonsets",
            "get list watch patch",
        ),
        rule("apps", "controllerrevisions", "list create patch delete"),
        rule("batch", "jobs cronjobs", "get list watch patch"),
        rule("", "events", "create"),
        rule(
            "coordination.k8s.io",
            "leases",
            "get create update patch delete",
        ),
    ]
}

fn secret_rules() -> Vec<Value> {
    let key = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [KEY], "verbs": ["create", "patch"]});
    vec![key, rule("", "secrets", "get list watch")]
}

/// Three readers of one ConfigMap: one that says nothing, one that opts in and one that opts out.
fn readers(config: &Object) -> [Object; 3] {
    [
        deployment("silent"),
        deployment("in").annotate(ENABLED, "On"),
        deployment("out").annotate(ENABLED, "false"),
    ]
    .map(|workload| workload.env_from(config))
}

#[test]
fn label_annotation_and_flag_decide_what_is_managed() {
    for (label, flag, managed) in [
        (Some("true"), "ignore", [true, true, false]),
        (Some("annotated"), "all", [false, true, false]),
        (Some("false"), "all", [false, false, false]),
        (None, "ignore", [false, false, false]),
        (None, "annotated", [false, true, false]),
        (None, "all", [true, true, false]),
    ] {
        let (ns, witness) = (namespace(), namespace());
        ns.label(ENABLED, label);
        let flags = ["--unlabelled-namespaces", flag];
        let config = ns.create(&config_map("settings", &[("colour", "red")]));
        let workloads = readers(&config);
        ns.create_all(&workloads);

        let _daemon = ns.daemon_with(&[flags[0], flags[1], "--namespace", witness.name()]);
        let any = managed.contains(&true);
        if any { &ns } else { &witness }.barrier();
        assert_eq!(
            workloads.each_ref().map(|w| ns.get(w).record().is_some()),
            managed,
            "daemon: {label:?} {flag}"
        );
        assert_eq!(
            ns.find(&secret(KEY, &[])).is_some(),
            any,
            "the key: {label:?} {flag}"
        );

        let _webhook = ns
            .launch("webhook")
            .args(flags)
            .serve()
            .registered(&ns, "Fail");
        let stamped = workloads.map(|w| {
            Object(
                ns.post(&w.with("/metadata/name", "new"), "dryRun=All")
                    .json(),
            )
        });
        assert_eq!(
            stamped.map(|w| w.stamp().is_some()),
            managed,
            "webhook: {label:?} {flag}"
        );
    }
}

#[test]
fn opting_out_stops_restarts_and_causes_none() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    ns.annotate(&web, ENABLED, Some("false"));
    ns.set(&config, "colour", "blue");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_daemon_for_several_namespaces_keeps_them_apart() {
    let (first, second, outside) = (namespace(), namespace(), namespace());
    let unwatched = App::create(&outside);
    let _daemon = first.daemon_with(&["-n", second.name()]);
    let (App { config, web, .. }, _) = (App::adopted(&first), App::adopted(&second));
    second.set(&config, "colour", "green");
    second.expect_rollouts(&[(&web, 2)]);
    first.expect_rollouts(&[(&web, 1)]);
    assert_eq!(outside.get(&unwatched.web).record(), None);
}

#[test]
fn a_daemon_for_all_namespaces_follows_their_labels() {
    let (first, later) = (namespace(), namespace());
    later.label(ENABLED, None);
    let App { config, web, .. } = App::create(&later);
    let _daemon = cluster_daemon(&[&first, &later]);
    App::adopted(&first);
    first.set(&config, "colour", "green");
    first.expect_rollouts(&[(&web, 2)]);
    assert_eq!(later.get(&web).record(), None);

    later.label(ENABLED, Some("true"));
    later.wait_for_record(&web);
    later.set(&config, "colour", "green");
    later.expect_rollouts(&[(&web, 2)]);

    later.label(ENABLED, Some("false"));
    first.barrier();
    later.set(&config, "colour", "blue");
    first.barrier();
    assert_eq!(later.rollouts(&web), 2);
}

#[test]
fn a_daemon_for_all_namespaces_yields_to_a_namespaces_own() {
    let (shared, own) = (namespace(), namespace());
    let mut local = own.daemon_with(&["--debounce", "1h", "--max-wait", "1h"]);
    let App { config, web, .. } = App::adopted(&own);
    own.wait_for(
        &Object::new("coordination.k8s.io/v1", "Lease", "restamp"),
        "to be held",
        |_| true,
    );
    let _global = cluster_daemon(&[&shared, &own]);
    own.set(&config, "colour", "green");
    shared.barrier();
    assert_eq!(own.rollouts(&web), 1);

    local.terminate();
    own.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_role_in_its_namespace_is_enough_and_the_label_is_still_obeyed() {
    let ns = namespace();
    ns.label(ENABLED, None);
    let account = ns.account("daemon", &[role_without_secrets(), secret_rules()].concat());
    let App { password, web, .. } = App::create(&ns);
    let daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .account(&account)
        .start();
    assert_eq!(ns.get(&web).record(), None);

    ns.label(ENABLED, Some("true"));
    ns.wait_for_record(&web);
    ns.set(&password, "password", "second");
    ns.expect_rollouts(&[(&web, 2)]);
    ns.wait_for_event(&web, "Restarted", "secret/db");
    assert!(
        daemon.is_ready() && !daemon.log().to_lowercase().contains("forbidden"),
        "{}",
        daemon.log()
    );
}

#[test]
fn a_missing_permission_is_named_and_readiness_waits_for_it() {
    let ns = namespace();
    let account = ns.account("daemon", &role_without_secrets());
    let mut daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .account(&account)
        .spawn();
    daemon.wait_for_log(&["list", "secrets"]);
    until("/readyz to name the permission", || {
        let reply = daemon.admin("/readyz");
        assert_eq!(reply.status, 503, "{reply:?}");
        reply.body.contains("list") && reply.body.contains("secrets")
    });
    assert_eq!(daemon.admin("/healthz").status, 200);

    account.grant(&secret_rules());
    daemon.wait_until_ready();
    ns.barrier();
}

#[test]
fn a_daemon_that_may_not_patch_is_not_ready() {
    let ns = namespace();
    let mut rules = [role_without_secrets(), secret_rules()].concat();
    rules[2] = rule(
        "apps",
        "deployments statefulsets daemonsets",
        "get list watch",
    );
    let account = ns.account("daemon", &rules);
    App::create(&ns);
    let daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .account(&account)
        .spawn();
    until("/readyz to name the permission", || {
        let reply = daemon.admin("/readyz");
        reply.status == 503 && reply.body.contains("patch") && reply.body.contains("deployments")
    });
}

#[test]
fn a_change_to_an_unreferenced_source_costs_no_api_call() {
    let ns = namespace();
    let account = ns.account("daemon", &[role_without_secrets(), secret_rules()].concat());
    let _daemon = ns
        .launch("daemon")
        .args(["-n", ns.name(), "--history-limit", "0"])
        .account(&account)
        .start();
    let unused = [config_map("unused", &[]), secret("unused", &[])];
    App::adopted(&ns);
    adopt(&ns, &[&unused[0], &unused[1]]);
    ns.barrier();

    let before = account.requests().len();
    for round in 0..10 {
        ns.set(&unused[round % 2], "round", &round.to_string());
    }
    ns.barrier();
    let routine = ["/barrier-", "leases/", "namespaces/", "events/", KEY];
    let mut calls = account.requests().split_off(before);
    calls.retain(|call| !routine.iter().any(|word| call.contains(word)));
    assert_eq!(calls, [""; 0]);
}
