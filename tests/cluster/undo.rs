//! `restamp undo`.

use restamp_kit::{
    Namespace, Object, Value, config_map, daemon_set, deployment, json, rule, secret, stateful_set,
    until,
};

use crate::history::{add_revision, history, refused, rollout, set_image, wait_for_delivery};
use crate::kinds::with_kinds;
use crate::{App, adopt, namespace};

#[track_caller]
fn undo(ns: &Namespace, workload: &Object, flags: &[&str]) -> restamp_kit::Output {
    ns.restamp(&["undo", &workload.id(), "--yes"])
        .args(flags)
        .succeed()
}

fn colour(ns: &Namespace, config: &Object) -> Value {
    ns.get(config)["data"]["colour"].clone()
}

/// Adopts a workload that reads a red ConfigMap, and delivers blue to it.
fn red_then_blue(ns: &Namespace, workload: Object) -> (Object, Object) {
    let config = config_map(workload.name(), &[("colour", "red")]);
    let workload = workload.env_from(&config);
    adopt(ns, &[&config, &workload]);
    wait_for_delivery(ns, &workload, 1);
    ns.revisions(&workload);
    ns.set(&config, "colour", "blue");
    wait_for_delivery(ns, &workload, 2);
    ns.wait_for_rollouts(&workload, 2);
    (config, workload)
}

#[test]
fn a_release_is_undone_in_one_rollout_and_so_is_the_undo() {
    let ns = namespace();
    let _servers = (ns.daemon_with(&["--snapshot-secrets"]), ns.webhook());
    ns.wait_for_key();
    let App {
        config,
        password,
        web,
    } = App::create(&ns);
    wait_for_delivery(&ns, &web, 1);
    let first = ns.get(&web);
    ns.annotate(&web, "restamp.dev/debounce", Some("1h"));
    ns.patch(&config, &json!({"data": {"colour": "blue", "added": "1"}}));
    ns.set(&password, "password", "hunter2");
    ns.replace(
        &web.clone()
            .image("app:2")
            .with_pod("/nodeSelector/disk", "ssd"),
    );
    wait_for_delivery(&ns, &web, 2);
    let second = ns.annotate(&web, "restamp.dev/debounce", Some("0s"));
    ns.wait_for_rollouts(&web, 2);

    let output = undo(&ns, &web, &[]);
    assert!(
        !["hunter2", "first", "Zmlyc3Q"]
            .iter()
            .any(|value| output.to_string().contains(value)),
        "{output}"
    );
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(
        (&ns.get(&config)["data"], &ns.get(&password)["data"]),
        (&config["data"], &password["data"])
    );
    assert_eq!(
        (ns.get(&web).template(), ns.revisions(&web).len()),
        (first.template(), 2)
    );
    assert_eq!(ns.get(&web).annotation("restamp.dev/debounce"), Some("0s"));
    ns.wait_for_state(&web, "Current");

    undo(&ns, &web, &[]);
    ns.expect_rollouts(&[(&web, 4)]);
    assert_eq!(
        ns.get(&config)["data"],
        json!({"colour": "blue", "added": "1"})
    );
    assert_eq!(
        (ns.get(&web).template(), ns.revisions(&web).len()),
        (second.template(), 2)
    );
}

#[test]
fn each_built_in_kind_returns_to_its_revision_from_before_adoption() {
    let ns = namespace();
    let _daemon = ns.daemon();
    for workload in [
        deployment("web").replicas(1),
        stateful_set("db").replicas(1),
        daemon_set("agent"),
    ] {
        let (config, workload) = red_then_blue(&ns, workload);
        undo(&ns, &workload, &[]);
        ns.expect_rollouts(&[(&workload, 3)]);
        assert_eq!(
            (colour(&ns, &config), ns.get(&workload).stamp()),
            (json!("red"), None)
        );
        wait_for_delivery(&ns, &workload, 3);
        let changed: Vec<_> = history(&ns, &workload)
            .iter()
            .map(|item| item["changedSources"].clone())
            .collect();
        assert_eq!(changed, [json!([config.id()]), json!([config.id()])]);
    }
}

#[test]
fn the_server_side_apply_that_brings_the_fix_meets_no_conflict() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let release = |version: &str| {
        let config = config_map("settings", &[("colour", version)]);
        let web = deployment("web")
            .env_from(&config)
            .image(&format!("app:{version}"));
        for object in [&config, &web] {
            let path = format!("{}?fieldManager=helm", ns.path(object));
            ns.api()
                .send("PATCH", &path, "application/apply-patch+yaml", object)
                .json();
        }
        (config, web)
    };
    let (config, web) = release("1");
    wait_for_delivery(&ns, &web, 1);
    ns.wait_for_rollouts(&web, 1);
    release("2");
    ns.wait_for(&web, "to be restamped", |live| live.stamp().is_some());
    until("the release's snapshot", || {
        history(&ns, &web)[0]["snapshot"] == true
    });
    undo(&ns, &web, &["--to-revision", "1"]);
    assert_eq!(colour(&ns, &config), "1");
    release("3");
    assert_eq!(colour(&ns, &config), "3");
}

#[test]
fn template_only_agrees_with_kubectl() {
    let ns = namespace();
    for make in [deployment, stateful_set, daemon_set] {
        let kind = make("x").kind().to_lowercase();
        let pair = [
            make(&format!("ours-{kind}")),
            make(&format!("theirs-{kind}")),
        ];
        let pair = pair.map(|workload| workload.env_from(&config_map("absent", &[])));
        for workload in &pair {
            ns.create(
                &workload
                    .clone()
                    .annotate("kubernetes.io/change-cause", "first"),
            );
            ns.wait_for_rollouts(workload, 1);
            let patch = json!({
                "metadata": {"annotations": {"kubernetes.io/change-cause": "second", "added": "1"}},
                "spec": {"template": {"metadata": {"labels": {"tier": "2"}}, "spec": {"nodeSelector": {"disk": "ssd"}}}},
            });
            ns.patch(workload, &patch);
            ns.wait_for_rollouts(workload, 2);
        }
        refused(&ns, &["undo", &pair[0].id(), "--yes"], "--template-only");
        undo(&ns, &pair[0], &["--template-only"]);
        ns.kubectl(&["rollout", "undo", &pair[1].id()]).succeed();
        let [ours, theirs] = pair.map(|workload| {
            ns.wait_for_rollouts(&workload, 3);
            let live = ns.get(&workload);
            json!([
                live["spec"],
                live["metadata"]["annotations"],
                ns.revisions(&workload).len()
            ])
            .to_string()
        });
        assert_eq!(ours, theirs.replace("theirs-", "ours-"));
    }
}

#[test]
fn the_plan_comes_first_and_only_the_keys_read_are_restored() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("settings", &[("colour", "red"), ("size", "small")]);
    let (web, other) = (
        deployment("web").env(&config, "colour"),
        deployment("other").env_from(&config),
    );
    let unaffected = deployment("sizer").env(&config, "size");
    adopt(&ns, &[&config, &web, &other, &unaffected]);
    wait_for_delivery(&ns, &web, 1);
    ns.patch(
        &config,
        &json!({"data": {"colour": "blue", "size": "large"}}),
    );
    wait_for_delivery(&ns, &web, 2);
    ns.expect_rollouts(&[(&web, 2), (&other, 2), (&unaffected, 2)]);

    let before = (ns.get(&config), ns.get(&web));
    let plan = ns
        .restamp(&["undo", "deploy/web", "--dry-run"])
        .succeed()
        .stdout;
    assert!(
        ["-blue", "+red", "Deployment/other"]
            .iter()
            .all(|line| plan.contains(line)),
        "{plan}"
    );
    assert!(!plan.contains("sizer"), "{plan}");
    refused(&ns, &["undo", "deploy/web"], "--yes");
    assert_eq!((ns.get(&config), ns.get(&web)), before);

    let report = undo(&ns, &web, &["--to-revision", "1", "-o", "json"]).json();
    assert_eq!(
        report["sources"][0]["otherReaders"],
        json!(["Deployment/other"])
    );
    assert_eq!(
        ns.get(&config)["data"],
        json!({"colour": "red", "size": "large"})
    );
    ns.expect_rollouts(&[(&web, 3), (&other, 3), (&unaffected, 2)]);
}

#[test]
fn each_refusal_changes_nothing() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    wait_for_delivery(&ns, &web, 1);
    ns.wait_for_rollouts(&web, 1);
    refused(&ns, &["undo", "deploy/web", "--yes"], "no earlier revision");
    ns.set(&config, "colour", "blue");
    wait_for_delivery(&ns, &web, 2);
    ns.wait_for_rollouts(&web, 2);
    refused(
        &ns,
        &["undo", "deploy/web", "--yes", "--to-revision", "7"],
        "no revision 7",
    );
    refused(
        &ns,
        &["undo", "deploy/web", "--yes", "--to-revision", "2"],
        "nothing to undo",
    );
    refused(
        &ns,
        &["undo", "deploy/web", "--yes", "--template-only"],
        "only config differs",
    );
    ns.patch(&web, &json!({"spec": {"paused": true}}));
    refused(&ns, &["undo", "deploy/web", "--yes"], "paused");
    ns.patch(&web, &json!({"spec": {"paused": false}}));

    ns.set(&password, "password", "second");
    wait_for_delivery(&ns, &web, 3);
    ns.wait_for_rollouts(&web, 3);
    refused(
        &ns,
        &["undo", "deploy/web", "--yes", "--to-revision", "1"],
        "secret/db cannot be restored",
    );
    let keeping = [
        "undo",
        "deploy/web",
        "--yes",
        "--to-revision",
        "1",
        "--keep",
        "secret/db",
    ];
    let reader = ns.account(
        "reader",
        &[
            rule("", "configmaps namespaces", "get"),
            rule(
                "apps",
                "deployments replicasets controllerrevisions",
                "get list patch",
            ),
        ],
    );
    let before = ns.get(&web);
    let output = ns
        .restamp(&keeping)
        .env("KUBECONFIG", &reader.kubeconfig)
        .output();
    assert!(
        !output.status.success() && output.stderr.contains("nothing was changed"),
        "{output}"
    );
    assert_eq!(
        (colour(&ns, &config), ns.get(&web)),
        (json!("blue"), before)
    );

    ns.restamp(&keeping).succeed();
    ns.expect_rollouts(&[(&web, 4)]);
    assert_eq!(
        (colour(&ns, &config), &ns.get(&password)["data"]["password"]),
        (json!("red"), &json!("c2Vjb25k"))
    );
    ns.patch(&config, &json!({"immutable": true}));
    refused(&ns, &["undo", "deploy/web", "--yes"], "immutable");
}

#[test]
fn an_interrupted_undo_holds_the_daemon_and_can_be_run_again() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (config, web) = red_then_blue(&ns, deployment("web"));
    // A webhook that cannot be called stands in for a crash: it skips the rehearsal, and fails the last write.
    let expression = "request.operation == 'UPDATE' && !request.dryRun && request.name == 'web' \
                      && (object.spec.template != oldObject.spec.template || has(object.metadata.labels))";
    let conditions = json!({"matchConditions": [{"name": "last-write", "expression": expression}]});
    let obstacle = ns.register(
        "obstacle",
        ns.cluster().url(),
        "no certificate",
        &conditions,
    );
    let enforced = || {
        let reply = ns.api().request(
            "PATCH",
            &ns.path(&web),
            &json!({"metadata": {"labels": {"probe": "1"}}}),
        );
        ns.patch(&web, &json!({"metadata": {"labels": null}}));
        !reply.is_success()
    };
    assert!(enforced());

    refused(&ns, &["undo", "deploy/web", "--yes"], "run it again");
    assert_eq!(colour(&ns, &config), "red");
    assert!(
        ns.wait_for_state(&web, "Held")["reason"]
            .as_str()
            .unwrap()
            .contains("undo")
    );
    drop(obstacle);
    until("the obstacle to go", || !enforced());
    ns.expect_rollouts(&[(&web, 2)]);

    undo(&ns, &web, &[]);
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(
        (colour(&ns, &config), ns.revisions(&web).len()),
        (json!("red"), 2)
    );
    ns.wait_for_state(&web, "Current");
}

#[test]
fn an_undo_gets_through_while_others_write_the_same_objects() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (config, web) = red_then_blue(&ns, deployment("web"));
    let mut running = ns.restamp(&["undo", "deploy/web", "--yes"]).spawn();
    let mut writes = 0;
    while running.is_running() && writes < 60 {
        writes += 1;
        for object in [&config, &web] {
            ns.patch(
                object,
                &json!({"metadata": {"labels": {"writes": writes.to_string()}}}),
            );
        }
    }
    let output = running.wait();
    assert!(output.status.success(), "{output}");
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(colour(&ns, &config), "red");
    assert_eq!(
        ns.get(&web)["metadata"]["labels"]["writes"],
        writes.to_string()
    );
}

#[test]
fn an_edit_that_was_never_delivered_and_a_deleted_source_are_put_back_without_a_restart() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--snapshot-secrets"]);
    let config = config_map("settings", &[("colour", "red")]).with("/binaryData/blob", "/wA=");
    let login = secret("login", &[("username", "a"), ("password", "b")])
        .with("/type", "kubernetes.io/basic-auth");
    let web = deployment("web")
        .mount(&config)
        .mount(&login)
        .annotate("restamp.dev/hold", "true");
    adopt(&ns, &[&config, &login, &web]);
    wait_for_delivery(&ns, &web, 1);
    ns.patch(
        &config,
        &json!({"data": {"blob": "text"}, "binaryData": null}),
    );
    ns.delete(&login);
    let output = undo(&ns, &web, &[]);
    assert!(
        output.stderr.contains("second undo cannot bring it back"),
        "{output}"
    );
    let content = |source: &Object| json!([source["data"], source["binaryData"], source["type"]]);
    assert_eq!(
        [&config, &login].map(|source| content(&ns.get(source))),
        [&config, &login].map(content)
    );
    ns.annotate(&web, "restamp.dev/hold", None);
    ns.wait_for_state(&web, "Current");
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn a_change_delivered_by_reload_is_undone_with_no_rollout() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("settings", &[("colour", "red")]);
    let web = deployment("web")
        .mount(&config)
        .annotate_template("restamp.dev/reload", "http://127.0.0.1:8080/reload");
    adopt(&ns, &[&config, &web]);
    wait_for_delivery(&ns, &web, 1);
    ns.set(&config, "colour", "blue");
    wait_for_delivery(&ns, &web, 2);
    assert!(
        ns.restamp(&["history", "deploy/web"])
            .succeed()
            .stdout
            .contains("d2")
    );
    undo(&ns, &web, &[]);
    wait_for_delivery(&ns, &web, 3);
    assert_eq!(colour(&ns, &config), "red");
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn a_rollout_returns_to_its_earlier_template_or_restarts_in_place() {
    let ns = with_kinds();
    let config = config_map("settings", &[("colour", "red")]);
    let canary = rollout("canary").env_from(&config);
    let in_place = rollout("in-place")
        .env_from(&config)
        .annotate("restamp.dev/strategy", "restart");
    let _daemon = ns.daemon();
    adopt(&ns, &[&config, &canary, &in_place]);
    for workload in [&canary, &in_place] {
        wait_for_delivery(&ns, workload, 1);
        add_revision(&ns, workload, workload.template(), 1);
    }
    ns.set(&config, "colour", "blue");
    wait_for_delivery(&ns, &canary, 2);
    wait_for_delivery(&ns, &in_place, 2);
    add_revision(&ns, &canary, ns.get(&canary).template(), 2);
    refused(
        &ns,
        &["undo", "ro/canary", "--yes", "--to-revision", "2"],
        "nothing to undo",
    );

    ns.annotate(&canary, "restamp.dev/hold", Some("true"));
    ns.patch(&in_place, &json!({"spec": {"restartAt": null}}));
    undo(&ns, &in_place, &[]);
    let live = ns.get(&in_place);
    assert!(
        live["spec"]["restartAt"].is_string() && live.template() == in_place.template(),
        "{live:?}"
    );
    assert_eq!(colour(&ns, &config), "red");

    undo(&ns, &canary, &["--to-revision", "1"]);
    assert_eq!(
        ns.get(&canary).template()["metadata"],
        canary.template()["metadata"]
    );
    assert_eq!(history(&ns, &canary)[1]["current"], true);
}

#[test]
fn a_rollout_that_borrows_its_template_has_it_undone_where_it_is() {
    let ns = with_kinds();
    let holder = ns.create(&deployment("holder"));
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "holder"});
    let mut web = rollout("web").with("/spec/workloadRef", reference);
    web.0["spec"].as_object_mut().unwrap().remove("template");
    ns.create(&web);
    add_revision(&ns, &web, holder.template(), 1);
    set_image(&ns, &holder, "app:2");
    add_revision(&ns, &web, ns.get(&holder).template(), 2);
    undo(&ns, &web, &[]);
    assert_eq!(
        (ns.get(&holder).template(), ns.get(&web).template()),
        (holder.template(), &Value::Null)
    );
}
