//! `restamp status`: what state a workload is in, and why.

mod pods;

use restamp_kit::api::{items, text};
use restamp_kit::{ENABLED, Value, config_map, deployment, json, rule, secret, stateful_set};

use crate::{App, adopt, namespace};

fn source<'a>(item: &'a Value, name: &str) -> &'a Value {
    let found = items(&item["sources"])
        .iter()
        .find(|source| source["name"] == name);
    found.unwrap_or_else(|| panic!("no source {name} in {item:#}"))
}

#[track_caller]
fn assert_line(output: &str, words: &[&str]) {
    let matches = |line: &str| {
        words
            .iter()
            .all(|word| line.to_lowercase().contains(&word.to_lowercase()))
    };
    assert!(
        output.lines().any(matches),
        "no line with {words:?} in:\n{output}"
    );
}

#[test]
fn the_table_and_json_give_each_workload_a_state_and_a_reason() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App {
        config, password, ..
    } = App::adopted(&ns);
    let gone = secret("gone", &[("k", "1")]);
    adopt(
        &ns,
        &[
            &gone,
            &deployment("orphan").env_from(&gone),
            &stateful_set("store").env_from(&password),
        ],
    );
    ns.create(
        &deployment("manual")
            .env_from(&config)
            .annotate(ENABLED, "false"),
    );
    ns.revisions(&stateful_set("store"));
    drop(daemon);
    ns.set(&config, "colour", "green");
    ns.delete(&gone);

    let table = ns.restamp(&["status"]).output().stdout;
    let list = ns.restamp(&["status", "-o", "json"]).output().json();
    assert_eq!(items(&list["items"]).len(), 4);
    assert_line(&table, &["state", "reason"]);
    for (kind, name, state, cause) in [
        ("Deployment", "web", "Pending", "configmap/settings"),
        ("Deployment", "orphan", "Held", "secret/gone"),
        ("Deployment", "manual", "Unmanaged", ENABLED),
        ("StatefulSet", "store", "Current", ""),
    ] {
        assert_line(&table, &[name, state, cause]);
        let item = items(&list["items"])
            .iter()
            .find(|item| item["name"] == name)
            .unwrap();
        assert_eq!(
            [&item["kind"], &item["namespace"], &item["state"]],
            [kind, ns.name(), state],
            "{item:#}"
        );
        assert!(
            text(&item["reason"]).contains(cause) && !text(&item["reason"]).is_empty(),
            "{item:#}"
        );
    }
}

#[test]
fn one_workload_is_explained_source_by_source() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::new();
    let (noisy, skipped) = (
        config_map("noisy", &[]).annotate("restamp.dev/ignore", "true"),
        config_map("skipped", &[]),
    );
    let web = web
        .env_from(&noisy)
        .env_from(&skipped)
        .annotate("restamp.dev/exclude", "configmap/skipped");
    adopt(&ns, &[&config, &password, &noisy, &skipped, &web]);
    drop(daemon);
    ns.set(&password, "password", "second");

    let item = ns.status(&web);
    assert_eq!(
        (
            &source(&item, "db")["changed"],
            &source(&item, "settings")["changed"]
        ),
        (&json!(true), &json!(false))
    );
    assert!(text(&source(&item, "db")["kind"]).eq_ignore_ascii_case("secret"));
    for spelling in ["deployment/web", "deploy/web", "Deployments/web"] {
        let explanation = ns.restamp(&["status", spelling]).output().stdout;
        assert_line(&explanation, &["Pending"]);
        assert_line(&explanation, &["secret/db", "changed"]);
        assert_line(&explanation, &["configmap/settings"]);
        assert_line(&explanation, &["configmap/noisy", "ignore"]);
        assert_line(&explanation, &["configmap/skipped", "exclude"]);
    }
}

#[test]
fn a_change_is_undelivered_until_the_old_pods_are_gone() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::new();
    adopt(&ns, &[&config, &password, &web.clone().replicas(1)]);
    ns.finish_rollout(&web);
    assert_eq!(ns.status(&web)["state"], "Current");

    ns.set(&config, "colour", "green");
    let mut waiter = ns
        .restamp(&["status", "deployment/web", "--wait", "--timeout", "10m"])
        .spawn();
    ns.wait_for_state(&web, "Rolling");
    let impatient = ns
        .restamp(&["status", "--wait", "--timeout", "1s"])
        .output();
    assert!(
        !impatient.status.success() && impatient.to_string().contains("Rolling"),
        "{impatient}"
    );
    assert!(waiter.is_running(), "{}", waiter.wait());

    ns.finish_rollout(&web);
    let outcome = waiter.wait();
    assert!(
        outcome.status.success() && outcome.stdout.contains("Current"),
        "{outcome}"
    );
}

#[test]
fn a_rollout_past_its_deadline_has_failed_and_ends_the_wait() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::new();
    adopt(&ns, &[&config, &password, &web.clone().replicas(1)]);
    ns.finish_rollout(&web);
    ns.patch(&web, &json!({"spec": {"progressDeadlineSeconds": 1}}));
    ns.set(&config, "colour", "green");
    let outcome = ns
        .restamp(&["status", "deployment/web", "--wait", "--timeout", "1h"])
        .output();
    assert!(
        !outcome.status.success() && outcome.to_string().contains("Failed"),
        "{outcome}"
    );
}

#[test]
fn an_on_delete_stateful_set_is_said_to_have_stale_pods() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("settings", &[("colour", "red")]);
    let db = stateful_set("db")
        .replicas(1)
        .with("/spec/updateStrategy/type", "OnDelete")
        .env_from(&config);
    adopt(&ns, &[&config, &db]);
    ns.finish_rollout(&db);
    ns.set(&config, "colour", "green");
    ns.barrier();
    ns.revisions(&db);
    let item = ns.status(&db);
    assert!(
        item["state"] != "Current" && text(&item["reason"]).contains("OnDelete"),
        "{item:#}"
    );
}

#[test]
fn a_bad_annotation_is_in_the_reason() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { web, .. } = App::adopted(&ns);
    ns.annotate(&web, "restamp.dev/stratgy", Some("rollout"));
    assert_line(
        &ns.restamp(&["status"]).output().stdout,
        &["web", "restamp.dev/stratgy"],
    );
    assert_line(
        &ns.restamp(&["status", "deployment/web"]).output().stdout,
        &["stratgy", "restamp.dev/strategy"],
    );
}

#[test]
fn namespaces_are_chosen_as_in_kubectl() {
    let (here, there) = (namespace(), namespace());
    here.create(&deployment("near"));
    there.label(ENABLED, None);
    there.create(&deployment("far"));
    let found = |flags: &[&str]| {
        let list = here
            .restamp(&["status", "-o", "json"])
            .args(flags)
            .output()
            .json();
        let ours = items(&list["items"])
            .iter()
            .filter(|item| [here.name(), there.name()].contains(&text(&item["namespace"])));
        let mut names: Vec<_> = ours.map(|item| text(&item["name"]).to_owned()).collect();
        names.sort();
        names
    };
    assert_eq!(found(&[]), ["near"]);
    assert_eq!(found(&["-n", there.name()]), ["far"]);
    assert_eq!(
        found(&[
            "--kubeconfig",
            there.kubeconfig().to_str().unwrap(),
            "--context",
            "throwaway"
        ]),
        ["far"]
    );
    assert_eq!(found(&["-A"]), ["far", "near"]);
    assert_line(
        &there.restamp(&["status"]).output().stdout,
        &["far", "Unmanaged", "namespace"],
    );
}

#[test]
fn a_caller_who_may_not_read_secrets_gets_the_rest() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App { config, .. } = App::adopted(&ns);
    drop(daemon);
    ns.set(&config, "colour", "green");
    let rules = [
        rule("", "configmaps namespaces pods", "get list"),
        rule("apps", "*", "get list"),
    ];
    let viewer = ns.account("viewer", &rules);
    let status = |args: &[&str]| {
        ns.restamp(&["status"])
            .args(args)
            .env("KUBECONFIG", &viewer.kubeconfig)
            .output()
    };

    let item = &status(&["-o", "json"]).json()["items"][0];
    assert_eq!(item["state"], "Pending");
    assert_eq!(
        (
            &source(item, "settings")["changed"],
            &source(item, "db")["changed"]
        ),
        (&json!(true), &Value::Null)
    );
    assert_line(
        &status(&["deployment/web"]).stdout,
        &["secret/db", "unknown"],
    );
}

#[test]
fn an_unknown_workload_or_kind_is_an_error_that_names_it() {
    let ns = namespace();
    for (target, cause) in [
        ("deployment/absent", "absent"),
        ("teapot/web", "teapot"),
        ("deployment/../x", "../x"),
    ] {
        let output = ns.restamp(&["status", target]).output();
        assert!(
            !output.status.success() && output.stdout.is_empty() && output.stderr.contains(cause),
            "{output}"
        );
    }
}
