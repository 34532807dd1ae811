//! `restamp cleanup` removes what restamp made, and nothing else.

use restamp_kit::{
    KEY, Namespace, Object, RECORD, Server, deployment, rule, secret, stateful_set, until,
};

use crate::namespace;

/// Two workloads with a stamp and a record, their Secret, and the daemon that wrote those.
fn used(ns: &Namespace) -> ([Object; 2], Object, Server) {
    let daemon = ns.daemon();
    let password = ns.create(&secret("password", &[("key", "1")]));
    let workloads = [deployment("web"), stateful_set("db")]
        .map(|workload| ns.create(&workload.env_from(&password)));
    ns.barrier();
    ns.set(&password, "key", "2");
    ns.expect_rollouts(&[(&workloads[0], 2), (&workloads[1], 2)]);
    (workloads, password, daemon)
}

#[test]
fn it_removes_records_keys_and_leases_and_restarts_nothing() {
    let (ns, other) = (namespace(), namespace());
    let (workloads, password, mut daemon) = used(&ns);
    let outside = other.create(&deployment("web").annotate(RECORD, "{}"));
    let labelled = ns.create(&secret("mine", &[]).label("app.kubernetes.io/managed-by", "restamp"));
    let untouched = || {
        workloads.iter().all(|w| ns.get(w).record().is_some())
            && ns.find(&secret(KEY, &[])).is_some()
    };

    let history = || {
        let revisions = ns.list("apps/v1", "ControllerRevision");
        revisions
            .iter()
            .filter(|revision| revision.name().starts_with("restamp-"))
            .count()
    };
    until("the history to be written", || history() > 0);

    let refused = ns.restamp(&["cleanup", "--yes"]).output();
    assert!(
        !refused.status.success() && refused.stderr.contains("still running") && untouched(),
        "{refused}"
    );
    daemon.terminate();
    let unasked = ns.restamp(&["cleanup"]).output();
    assert!(
        !unasked.status.success() && unasked.stderr.contains("--yes") && untouched(),
        "{unasked}"
    );
    let plan = ns.restamp(&["cleanup", "--dry-run"]).succeed();
    assert!(
        ["deployment/web", "secret/restamp-key", "lease/restamp"]
            .iter()
            .all(|o| plan.stdout.contains(o)),
        "{plan}"
    );
    assert!(untouched());

    // A webhook that is still registered must not put the records back.
    let _webhook = ns.webhook();
    let before = workloads.each_ref().map(|workload| ns.get(workload));
    ns.restamp(&["cleanup", "--yes"]).succeed();
    for before in &before {
        let after = ns.get(before);
        assert_eq!(
            (after.record(), after.template(), ns.rollouts(before)),
            (None, before.template(), 2)
        );
        assert!(after.stamp().is_some());
    }
    assert!(
        ns.find(&secret(KEY, &[])).is_none()
            && ns.list("coordination.k8s.io/v1", "Lease").is_empty()
    );
    assert!(
        ns.revisions(&workloads[0])
            .iter()
            .all(|revision| revision.record().is_none())
    );
    assert_eq!(history(), 0);
    assert!(
        ns.find(&labelled).is_some(),
        "the label alone does not make it restamp's"
    );
    assert!(ns.find(&password).is_some() && other.get(&outside).record().is_some());
    assert!(
        ns.restamp(&["cleanup"])
            .succeed()
            .stdout
            .contains("Nothing")
    );
}

#[test]
fn it_fails_if_it_may_not_look_for_copies_or_for_what_pins_pods() {
    let ns = namespace();
    let copy = crate::copies::copy_of(&restamp_kit::config_map("settings", &[]));
    let copy = ns.create(&Object(copy.object().clone()));
    let mut rules = vec![rule("apps", "*", "list"), rule("batch", "*", "list")];
    rules.extend([
        rule("coordination.k8s.io", "leases", "list"),
        rule("", "secrets", "list"),
    ]);
    let refused = |name: &str, rules: &[restamp_kit::Value], what: &str| {
        let account = ns.account(name, rules);
        let cleanup = ns.restamp(&["cleanup", "--yes"]);
        let output = cleanup.env("KUBECONFIG", &account.kubeconfig).output();
        let error = format!("error: cannot look for {what}");
        assert!(
            !output.status.success() && output.stderr.contains(&error),
            "{output}"
        );
        assert!(ns.find(&copy).is_some());
    };
    refused("blind", &rules, "copies among configmaps");
    rules.push(rule("", "configmaps", "list delete"));
    refused("local", &rules, "webhook registrations");
}

#[test]
fn it_does_what_it_may_and_names_the_rest() {
    let ns = namespace();
    let (workloads, _, mut daemon) = used(&ns);
    daemon.terminate();
    let rules = [
        rule("", "secrets", "list"),
        rule("coordination.k8s.io", "leases", "list delete"),
        rule("apps", "deployments", "list patch"),
    ];
    let account = ns.account("limited", &rules);

    let output = ns
        .restamp(&["cleanup", "--yes"])
        .env("KUBECONFIG", &account.kubeconfig)
        .output();
    assert!(!output.status.success(), "{output}");
    assert!(
        output.stderr.contains("secret/restamp-key") && output.stderr.contains("statefulsets"),
        "{output}"
    );
    assert_eq!(
        workloads.map(|workload| ns.get(&workload).record().is_some()),
        [false, true]
    );
}
