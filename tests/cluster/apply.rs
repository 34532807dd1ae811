//! `restamp apply`: what it writes, and what it refuses to.

use restamp_kit::{
    Namespace, Object, Run, Value, api::crd, api::items, config_map, deployment, json, rule,
    scratch, secret,
};

use crate::{
    App,
    gitops_peers::{refused, says},
    install, namespace,
};

pub fn apply(ns: &Namespace, objects: &[&Object], flags: &[&str]) -> Run {
    let text: String = objects
        .iter()
        .map(|object| object.0.to_string() + "\n")
        .collect();
    ns.restamp(&["apply", "-f", "-"]).args(flags).stdin(text)
}

fn colour(value: &str) -> Object {
    config_map("settings", &[("colour", value)])
}

#[test]
fn a_release_is_one_rollout_in_any_file_order() {
    let ns = namespace();
    let (mut daemon, _webhook) = install(&ns);
    let App {
        config,
        password,
        web,
    } = App::new();
    says(apply(&ns, &[&web, &password, &config], &[]), "created");
    ns.wait_for_rollouts(&web, 1);

    let web = web.image("localhost/app:2");
    let release = [&web, &colour("green"), &password.key("password", "second")];
    daemon.process.signal("STOP");
    assert_eq!(apply(&ns, &release, &[]).succeed().stderr, "");
    daemon.process.signal("CONT");
    assert_eq!(
        says(apply(&ns, &release, &[]), "")
            .matches("unchanged")
            .count(),
        3
    );
    ns.expect_rollouts(&[(&web, 2)]);
    assert!(
        items(&ns.get(&web)["metadata"]["managedFields"])
            .iter()
            .any(|entry| entry["manager"] == "restamp-apply")
    );
}

#[test]
fn kinds_are_resolved_by_group_even_from_the_same_input() {
    let ns = namespace();
    let space = format!("{}-new", ns.name());
    let namesake = Object::new("apply.example.com/v1", "Deployment", "web")
        .with("/metadata/namespace", space.as_str());
    refused(
        apply(&ns, &[&namesake], &[]),
        "stdin:1: this cluster has no kind Deployment in apply.example.com/v1",
    );

    let real = deployment("web").with("/metadata/namespace", space.as_str());
    let all = [
        &namesake,
        &real,
        &crd(namesake.api_version(), "Deployment"),
        &Object::new("v1", "Namespace", &space),
    ];
    says(apply(&ns, &all, &["--dry-run"]), "cannot check it before");
    apply(&ns, &all, &[]).succeed();
    for group in ["apps", "apply.example.com"] {
        assert!(
            ns.api()
                .get(&format!(
                    "/apis/{group}/v1/namespaces/{space}/deployments/web"
                ))
                .is_success()
        );
    }

    // The CRD is served as it stands now, so it no longer excuses an object that the API server refuses.
    let invalid = namesake.clone().label("team", "not a label");
    refused(
        apply(&ns, &[&invalid, all[2], &colour("red")], &["--dry-run"]),
        "metadata.labels",
    );
    refused(
        apply(&ns, &[&invalid, all[2], &colour("red")], &[]),
        "nothing was applied",
    );
    assert!(ns.find(&colour("red")).is_none());
}

#[test]
fn an_exported_object_applies_elsewhere_only_when_told_to() {
    let (from, ns) = (namespace(), namespace());
    let _daemon = from.daemon();
    let exported = from.get(&App::adopted(&from).web);
    refused(
        apply(&ns, &[&exported], &["-n", ns.name()]),
        "--override-namespace",
    );
    apply(
        &ns,
        &[&exported],
        &["-n", ns.name(), "--override-namespace"],
    )
    .succeed();
    assert_eq!(ns.get(&exported).record(), None);
}

#[test]
fn a_key_that_leaves_string_data_leaves_the_secret() {
    let ns = namespace();
    let db = Object::new("v1", "Secret", "db").with("/stringData/user", "me");
    apply(
        &ns,
        &[&db.clone().with("/stringData/password", "first")],
        &[],
    )
    .succeed();
    apply(&ns, &[&db], &[]).succeed();
    assert_eq!(ns.get(&db)["data"], json!({"user": "bWU="}));
}

#[test]
fn one_bad_object_keeps_all_from_being_written() {
    let (ns, dir) = (namespace(), scratch::dir("release"));
    std::fs::write(dir.join("a.json"), colour("red").0.to_string()).unwrap();
    std::fs::write(dir.join("README.md"), "not: [a manifest").unwrap();
    let role = Object::new("rbac.authorization.k8s.io/v1", "Role", "reader");
    for (content, cause) in [
        ("a: b\n c: d\n".to_owned(), "b.yaml:2: invalid YAML"),
        (colour("green").0.to_string(), "is also at"),
        (
            deployment("web").with("/spec/replcas", 2).0.to_string(),
            "replcas",
        ),
        (
            role.with("/metadata/namespace", "no-such-namespace")
                .0
                .to_string(),
            "nothing was applied",
        ),
        (deployment("..").0.to_string(), "not a valid name"),
        (
            secret("db", &[])
                .with("/strngData/a", "hunter2")
                .0
                .to_string(),
            "unknown field",
        ),
        (
            secret("db", &[("a b", "hunter2")]).0.to_string(),
            "nothing was applied",
        ),
    ] {
        std::fs::write(dir.join("b.yaml"), content).unwrap();
        assert!(!refused(ns.restamp(&["apply", "-f"]).arg(&dir), cause).contains("hunter2"));
        assert!(ns.find(&colour("red")).is_none());
        assert!(
            !ns.restamp(&["apply", "--dry-run", "-f"])
                .arg(&dir)
                .output()
                .status
                .success()
        );
    }
}

#[test]
fn a_partial_failure_says_what_was_applied() {
    let ns = namespace();
    // Each passes a dry run, but only one can have the address.
    let address = ns.create(&service("probe"))["spec"]["clusterIP"].clone();
    ns.delete(&service("probe"));
    let [first, second] =
        ["first", "second"].map(|name| service(name).with("/spec/clusterIP", address.clone()));
    let output = apply(&ns, &[&colour("red"), &first, &second], &["-o", "json"]).output();
    assert!(
        !output.status.success() && output.stderr.contains("only 1 of 3"),
        "{output}"
    );
    let report: Value = output.stdout.parse().unwrap();
    let actions: Vec<_> = items(&report["objects"])
        .iter()
        .map(|object| json!([object["name"], object["action"]]))
        .collect();
    assert_eq!(
        json!(actions),
        json!([
            ["first", "created"],
            ["second", "failed"],
            ["settings", "notApplied"]
        ])
    );
    assert!(ns.find(&first).is_some() && ns.find(&colour("red")).is_none());
}

fn service(name: &str) -> Object {
    Object::new("v1", "Service", name).with("/spec/ports/-", json!({"port": 80}))
}

#[test]
fn only_our_own_writes_are_reclaimed() {
    let ns = namespace();
    let config = colour("red").key("size", "9");
    let edit = |manager: &str, patch: &Object| {
        ns.api()
            .request(
                "PATCH",
                &format!("{}?fieldManager={manager}", ns.path(patch)),
                patch,
            )
            .json()
    };
    apply(&ns, &[&config], &[]).succeed();
    ns.annotate(&config, "note", Some("kept"));
    edit("restamp", &colour("green"));
    apply(&ns, &[&config], &[]).succeed();
    assert_eq!(ns.get(&config)["data"], config["data"]);

    edit("restamp", &colour("green"));
    edit("restamper", &config_map("settings", &[("size", "10")]));
    assert!(refused(apply(&ns, &[&config], &[]), "--force-conflicts").contains("restamper"));
    assert_eq!(
        ns.get(&config)["data"],
        json!({"colour": "green", "size": "10"})
    );
    apply(&ns, &[&config], &["--force-conflicts"]).succeed();
    assert_eq!(ns.get(&config)["data"], config["data"]);
}

#[test]
fn it_can_be_create_only() {
    let ns = namespace();
    apply(&ns, &[&colour("red").key("size", "9")], &["--create-only"]).succeed();
    refused(
        apply(&ns, &[&colour("green")], &["--create-only"]),
        "already exists",
    );
    // This caller cannot look first, so the refusal is the API server's own.
    let blind = ns.account("blind", &[rule("", "configmaps", "create patch")]);
    refused(
        apply(&ns, &[&colour("green")], &["--create-only"]).env("KUBECONFIG", &blind.kubeconfig),
        "meanwhile",
    );
    apply(&ns, &[&colour("blue")], &[]).succeed();
    assert_eq!(ns.get(&colour(""))["data"], json!({"colour": "blue"}));
}

#[test]
fn it_can_depend_on_what_a_preview_saw() {
    let (ns, file) = (namespace(), scratch::path("preview.json"));
    let (config, file) = (colour("red"), file.to_str().unwrap());
    let preview = || apply(&ns, &[&config], &["--dry-run", "--save-preview", file]).succeed();
    let confirm = || apply(&ns, &[&config], &["--if-unchanged", file]);
    preview();
    says(confirm(), "created");
    refused(confirm(), "already exists");

    preview();
    says(confirm(), "unchanged");
    refused(
        apply(
            &ns,
            &[&config, &deployment("web")],
            &["--if-unchanged", file],
        ),
        "no version of Deployment/web",
    );
    ns.annotate(&config, "note", Some("new"));
    refused(confirm(), "changed since the preview");

    preview();
    ns.delete(&config);
    refused(confirm(), "deleted since the preview");
    let blind = ns.account("blind", &[rule("", "configmaps", "create patch")]);
    refused(
        confirm().env("KUBECONFIG", &blind.kubeconfig),
        "nothing was applied",
    );
    assert!(ns.find(&config).is_none());
}
