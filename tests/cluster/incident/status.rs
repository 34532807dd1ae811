//! `status`, `hold` and `diff` with a source as the target, and the ways to narrow a long list.

use restamp_kit::{Object, config_map, deployment, json, rule, secret, until};

use super::{SHARED, break_first, column, exit_code, fleet, listed, staged, write};
use crate::{adopt, history::refused, kubelet, namespace};

#[test]
fn a_change_is_followed_through_its_readers_and_their_pods() {
    let ns = namespace();
    let _daemon = staged(&ns);
    ns.annotate(&ns.object(), "restamp.dev/soak", Some("1h"));
    let (config, [a, _b]) = fleet(&ns, ["a", "b"]);
    adopt(
        &ns,
        &[
            &config_map("other", &[]),
            &deployment("stranger").env_from(&config_map("other", &[])),
        ],
    );
    let reaches = |stages: [&str; 2]| {
        until(&format!("the stages {stages:?}"), || {
            column(&listed(&ns, &["status", SHARED]), "stage") == json!(stages)
        });
    };
    reaches(["Delivered"; 2]);
    let old = kubelet::pods(&ns, &a).remove(0);
    for (ready, stage) in [(false, "Unready"), (true, "Delivered")] {
        kubelet::report(&ns, &old, &kubelet::running(ready, -60));
        reaches([stage, "Delivered"]);
    }

    ns.set(&config, "colour", "green");
    reaches(["First", "Waiting"]);
    let pod = kubelet::start(&ns, &a, &kubelet::running(true, 2));
    reaches(["Soaking", "Waiting"]);
    let items = listed(&ns, &["status", "cm", "shared"]);
    assert_eq!(column(&items, "name"), json!(["a", "b"]));
    assert_eq!(
        [
            &items[0]["pods"][0]["config"],
            &items[1]["pods"][0]["config"]
        ],
        ["current", "stale"]
    );
    let output = ns.restamp(&["status", SHARED, "--exit-code"]).output();
    assert_eq!(output.status.code(), Some(3), "{output}");
    assert!(
        output
            .stdout
            .contains("is delivered to 1 of 2 workloads; 1 of 2 pods have stale"),
        "{output}"
    );

    kubelet::report(&ns, &pod, &kubelet::crash_loop());
    reaches(["Failed", "Held"]);
    refused(&ns, &["status", "configmap/sharde"], "not found");
    refused(&ns, &["restart", SHARED], "takes a workload");
}

#[test]
fn any_pod_that_may_have_the_old_password_sets_the_exit_code() {
    let ns = namespace();
    let _daemon = ns.daemon();
    ns.wait_for_key();
    let password = secret("db", &[("password", "first")]);
    let web = deployment("web").replicas(1).env_from(&password);
    adopt(&ns, &[&password, &web]);
    let bare = Object::new("v1", "Pod", "debug").with("/spec", web.template()["spec"].clone());
    ns.create(&bare);
    let ignored = deployment("ignored")
        .replicas(1)
        .env_from(&password)
        .annotate("restamp.dev/enabled", "false");
    ns.create(&ignored);
    kubelet::start(&ns, &ignored, &kubelet::running(true, -3600));
    ns.set(&password, "password", "hunter2");
    ns.wait_for_rollouts(&web, 2);
    kubelet::start(&ns, &web, &kubelet::running(true, 2));
    ns.finish_rollout(&web);

    let ask = ["status", "secret/db", "--exit-code"];
    let output = ns.restamp(&ask).output();
    assert!(
        output.status.code() == Some(3) && output.stdout.contains("Pod/debug"),
        "{output}"
    );
    assert!(!output.to_string().contains("hunter2"));
    ns.delete(&bare);
    assert_eq!(exit_code(&ns, &ask), 3);
    ns.delete(&ignored);
    until("the last old pod to go", || exit_code(&ns, &ask) == 0);

    ns.annotate(&web, "restamp.dev/exclude", Some("secret/db:password"));
    ns.barrier();
    kubelet::report(
        &ns,
        &kubelet::pods(&ns, &web)[0],
        &kubelet::running(true, -1),
    );
    ns.set(&password, "password", "excluded");
    assert_eq!(exit_code(&ns, &ask), 3);

    let blind = ns.account(
        "blind",
        &[
            rule("apps", "deployments", "list"),
            rule("", "secrets", "get"),
        ],
    );
    let output = ns
        .restamp(&ask)
        .arg("--kubeconfig")
        .arg(&blind.kubeconfig)
        .output();
    assert_eq!(output.status.code(), Some(3), "{output}");
}

#[test]
fn a_held_source_shows_what_waits_and_is_delivered_once() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (config, [a, b]) = fleet(&ns, ["a", "b"]);
    ns.restamp(&["hold", SHARED]).succeed();
    for colour in ["green", "blue"] {
        write(&ns, &config, "pipeline", "colour", colour);
    }
    ns.wait_for_event(&a, "Held", "`restamp unhold configmap/shared` delivers it");
    ns.expect_rollouts(&[(&a, 1), (&b, 1)]);
    for args in [
        &["diff", SHARED][..],
        &["diff", "deploy/a"],
        &["diff", "deploy/a", "current"],
    ] {
        let shown = ns.restamp(args).succeed().stdout;
        assert!(shown.contains("-red") && shown.contains("+blue"), "{shown}");
    }
    let waiting = ns.restamp(&["diff", SHARED, "-o", "json"]).succeed().json();
    assert_eq!(
        waiting["sources"][0]["readers"],
        json!(["Deployment/a", "Deployment/b"])
    );

    ns.restamp(&["unhold", SHARED]).succeed();
    ns.expect_rollouts(&[(&a, 2), (&b, 2)]);
    let last = ns.restamp(&["diff", SHARED]).succeed();
    assert!(
        last.stderr.contains("No change is waiting") && last.stdout.contains("+blue"),
        "{last}"
    );
}

#[test]
fn a_long_list_is_narrowed_by_label_state_and_name() {
    let ns = namespace();
    let _daemon = staged(&ns);
    let (config, readers) = fleet(&ns, ["a", "b"]);
    adopt(&ns, &[&deployment("c")]);
    break_first(&ns, &config, &readers);
    let names = |args: &[&str]| column(&listed(&ns, &[&["status"], args].concat()), "name");
    assert_eq!(names(&["-l", "team in (b)"]), json!(["b"]));
    assert_eq!(names(&["--state", "failed,Held"]), json!(["a", "b"]));
    assert_eq!(names(&[SHARED, "--state", "Held"]), json!(["b"]));
    assert_eq!(names(&["deploy/c", "deploy/a"]), json!(["c", "a"]));
    assert_eq!(names(&["deploy", "a", "b"]), json!(["a", "b"]));
    let wide = ns.restamp(&["status", "-o", "wide"]).succeed().stdout;
    assert!(
        wide.contains("STRATEGY") && wide.contains("`restamp undo configmap/shared`"),
        "{wide}"
    );
    refused(&ns, &["status", "deploy/a", SHARED], "not both");
    assert_eq!(exit_code(&ns, &["status", "--state", "Faild"]), 2);
}

#[test]
fn a_developer_is_impersonated_and_doctor_checks_their_namespace() {
    let ns = namespace();
    ns.create(&deployment("web"));
    let rules = [
        rule("apps", "deployments", "get list"),
        rule("", "namespaces pods", "get list"),
    ];
    let developer = ns.account("developer", &rules);
    refused(&ns, &["status", "--as", "nobody"], "\"nobody\" cannot list");
    let user = format!("system:serviceaccount:{}:developer", ns.name());
    assert_eq!(
        listed(&ns, &["status", "--as", &user, "--as-group", "shop"]).len(),
        1
    );

    let doctor = ns
        .restamp(&["doctor", "--kubeconfig"])
        .arg(&developer.kubeconfig)
        .output();
    assert!(
        doctor.stdout.contains(&format!("managed: {}", ns.name())),
        "{doctor}"
    );
}
