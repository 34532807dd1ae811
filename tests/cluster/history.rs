//! `restamp history` and `restamp diff`, and the snapshots behind them.

use restamp_kit::api::items;
use restamp_kit::{
    Namespace, Object, Value, config_map, cron_job, daemon_set, deployment, json, rule, secret,
    stateful_set, until,
};

use crate::kinds::with_kinds;
use crate::{App, namespace};

/// The items of `restamp history`.
pub fn history(ns: &Namespace, workload: &Object) -> Vec<Value> {
    items(
        &ns.restamp(&["history", &workload.id(), "-o", "json"])
            .succeed()
            .json()["items"],
    )
    .to_vec()
}

/// Waits until the daemon has written delivery `number` and its snapshots.
#[track_caller]
pub fn wait_for_delivery(ns: &Namespace, workload: &Object, number: u64) {
    let live = ns.get(workload);
    until(&format!("delivery {number} of {}", workload.id()), || {
        let direct = ns.owned(&live, "apps/v1", "ControllerRevision");
        let through_revisions = direct
            .iter()
            .flat_map(|revision| ns.owned(revision, "apps/v1", "ControllerRevision"));
        let owned: Vec<_> = through_revisions.chain(direct.clone()).collect();
        owned.iter().any(|kept| {
            kept["revision"] == number && kept.annotation("restamp.dev/saved").is_some()
        })
    });
}

/// Runs a command that must be refused, for a reason that mentions `topic`.
#[track_caller]
pub fn refused(ns: &Namespace, args: &[&str], topic: &str) {
    let output = ns.restamp(args).output();
    assert!(
        output.status.code() == Some(1) && output.stderr.contains(topic),
        "{output}"
    );
}

pub fn set_image(ns: &Namespace, workload: &Object, image: &str) {
    let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]);
    ns.api()
        .send(
            "PATCH",
            &ns.path(workload),
            "application/json-patch+json",
            &patch,
        )
        .json();
}

/// A Rollout. No controller runs for it, so a test writes its status and its ReplicaSets.
pub fn rollout(name: &str) -> Object {
    Object::new("argoproj.io/v1alpha1", "Rollout", name)
        .with_pods()
        .with("/spec/selector/matchLabels/app", name)
}

/// Gives a Rollout the ReplicaSet that its controller would make for `template`, with the pod hash `h` and `number`.
pub fn add_revision(ns: &Namespace, rollout: &Object, template: &Value, number: u64) {
    let (live, hash) = (ns.get(rollout), format!("h{number}"));
    let owner = json!({
        "apiVersion": live.api_version(), "kind": "Rollout", "name": live.name(), "uid": live["metadata"]["uid"], "controller": true,
    });
    let set = Object::new("apps/v1", "ReplicaSet", &format!("{}-{hash}", live.name()))
        .annotate("rollout.argoproj.io/revision", &number.to_string())
        .annotate(
            "rollout.argoproj.io/ephemeral-metadata",
            r#"{"labels":{"role":"canary"}}"#,
        )
        .label("rollouts-pod-template-hash", &hash)
        .with("/metadata/ownerReferences/-", owner)
        .with("/spec/template", template.clone())
        .with("/spec/template/metadata/labels/role", "canary")
        .with(
            "/spec/template/metadata/labels/rollouts-pod-template-hash",
            hash.as_str(),
        )
        .with(
            "/spec/selector/matchLabels/rollouts-pod-template-hash",
            hash.as_str(),
        );
    ns.create(&set.replicas(0));
}

fn ours(ns: &Namespace, prefix: &str) -> Vec<Object> {
    let kept = ns
        .list("apps/v1", "ControllerRevision")
        .into_iter()
        .chain(ns.list("v1", "Secret"));
    kept.filter(|object| object.name().starts_with(prefix))
        .collect()
}

fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

#[test]
fn revisions_agree_with_kubectl_for_each_built_in_kind() {
    let ns = namespace();
    for workload in [deployment("web"), stateful_set("db"), daemon_set("agent")] {
        ns.create(&workload);
        for (count, image) in (1..).zip(["app:2", "app:3", "app:2"]) {
            ns.wait_for_rollouts(&workload, count);
            set_image(&ns, &workload, image);
        }
        ns.wait_for_rollouts(&workload, 4);
        let table = ns
            .kubectl(&["rollout", "history", &workload.id()])
            .succeed()
            .stdout;
        let theirs: Value = table
            .lines()
            .rev()
            .filter_map(|line| line.split(' ').next()?.parse::<u64>().ok())
            .collect();
        let listed = history(&ns, &workload);
        assert_eq!(
            (column(&listed, "revision"), &theirs),
            (theirs.clone(), &json!([4, 3, 1]))
        );
        assert_eq!(column(&listed, "current"), json!([true, false, false]));
        assert_eq!(
            column(&listed, "images"),
            json!([["app:2"], ["app:3"], ["localhost/app:1"]])
        );
        assert!(listed.iter().all(|item| {
            item["name"]
                .as_str()
                .unwrap()
                .ends_with(item["podHash"].as_str().unwrap())
        }));

        let shown = ns
            .restamp(&["history", &workload.id(), "--revision", "3", "-o", "json"])
            .succeed()
            .json();
        assert_eq!(
            shown["metadata"],
            json!({"labels": {"app": workload.name()}})
        );
        assert_eq!(
            shown["spec"],
            ns.get(&workload).image("app:3").template()["spec"]
        );
    }
}

#[test]
fn revisions_are_matched_by_owner_and_tell_which_are_serving() {
    let ns = namespace();
    let web = deployment("web")
        .replicas(1)
        .annotate("kubernetes.io/change-cause", "first\u{1b}[2J");
    let twin = deployment("web")
        .with("/metadata/name", "twin")
        .image("other:1");
    ns.create_all([&web, &twin]);
    ns.finish_rollout(&web);
    set_image(&ns, &web, "app:2");
    ns.wait_for(&web, "to surge", |live| live["status"]["replicas"] == 2);
    let listed = history(&ns, &web);
    assert_eq!(column(&listed, "serving"), json!([false, true]));
    assert_eq!(
        (
            column(&listed, "replicas"),
            column(&listed, "readyReplicas")
        ),
        (json!([1, 1]), json!([0, 1]))
    );
    let table = ns.restamp(&["history", "DEPLOY/web"]).succeed().stdout;
    assert!(
        table.contains("first") && !table.contains('\u{1b}'),
        "{table:?}"
    );

    let db = stateful_set("db").replicas(2);
    ns.create(&db);
    ns.finish_rollout(&db);
    assert_eq!(column(&history(&ns, &db), "readyReplicas"), json!([2]));
    set_image(&ns, &db, "app:2");
    ns.wait_for_rollouts(&db, 2);
    assert_eq!(column(&history(&ns, &db), "serving"), json!([null, null]));
    assert!(
        ns.restamp(&["history", "sts/db"])
            .succeed()
            .stdout
            .contains("unknown")
    );
}

#[test]
fn a_rollout_in_mid_canary_has_a_stable_and_a_current_revision() {
    let ns = with_kinds();
    let canary = ns.create(&rollout("web").image("app:2"));
    add_revision(&ns, &canary, canary.clone().image("app:1").template(), 1);
    add_revision(&ns, &canary, canary.template(), 2);
    let status =
        json!({"status": {"stableRS": "h1", "currentPodHash": "h2", "observedGeneration": "1"}});
    ns.api()
        .request("PATCH", &format!("{}/status", ns.path(&canary)), &status)
        .json();
    let listed = history(&ns, &canary);
    assert_eq!(
        (column(&listed, "current"), column(&listed, "stable")),
        (json!([true, false]), json!([false, true]))
    );
    let shown = ns
        .restamp(&["history", "ro/web", "--revision", "1"])
        .succeed()
        .stdout;
    assert!(
        shown.contains("app:1")
            && !shown.contains("pod-template-hash")
            && !shown.contains("canary"),
        "{shown}"
    );
}

#[test]
fn what_has_no_history_says_so() {
    let ns = namespace();
    ns.create_all([&cron_job("report"), &deployment("web")]);
    refused(&ns, &["history", "cj/report"], "keeps no revisions");
    refused(&ns, &["undo", "cj/report", "--yes"], "keeps no revisions");
    refused(&ns, &["history", "deploy/absent"], "absent");
    refused(
        &ns,
        &["history", "deploy/web", "--revision", "9"],
        "no revision 9",
    );
    refused(&ns, &["diff", "deploy/web", "d9"], "no delivery d9");
}

#[test]
fn diff_shows_template_and_config_and_only_the_keys_of_a_secret() {
    let ns = namespace();
    let daemon = ns.daemon_with(&["--snapshot-secrets"]);
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    wait_for_delivery(&ns, &web, 1);
    ns.set(&config, "colour", "blue");
    wait_for_delivery(&ns, &web, 2);
    ns.wait_for_rollouts(&web, 2);
    ns.set(&password, "password", "hunter2");
    wait_for_delivery(&ns, &web, 3);
    ns.wait_for_rollouts(&web, 3);
    set_image(&ns, &web, "app:2");
    wait_for_delivery(&ns, &web, 4);
    ns.wait_for_rollouts(&web, 4);

    let listed = history(&ns, &web);
    assert_eq!(
        column(&listed, "changedSources"),
        json!([[], ["secret/db"], ["configmap/settings"], []])
    );
    assert_eq!(column(&listed, "snapshot"), json!([true, true, true, true]));
    let text = ns
        .restamp(&["diff", "deploy/web", "1", "4"])
        .succeed()
        .stdout;
    for expected in ["-red", "+blue", "image: app:2", "secret/db", "password"] {
        assert!(text.contains(expected), "{expected} is not in:\n{text}");
    }
    let data = ns
        .restamp(&["diff", "deploy/web", "2", "3", "-o", "json"])
        .succeed()
        .json();
    assert_eq!(
        data["sources"],
        json!([{"source": "secret/db", "keys": [{"key": "password", "change": "changed"}]}])
    );
    let in_the_open = format!(
        "{text}{}{:?}",
        daemon.log(),
        ns.list("apps/v1", "ControllerRevision")
    );
    assert!(
        !["hunter2", "aHVudGVyMg", "Zmlyc3Q"]
            .iter()
            .any(|value| in_the_open.contains(value))
    );
}

#[test]
fn after_a_hundred_edits_snapshots_are_bounded_and_go_with_their_workloads() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--debounce", "0s", "--snapshot-secrets"]);
    let (config, password) = (
        config_map("settings", &[("n", "<0>")]),
        secret("db", &[("n", "0")]),
    );
    let web = deployment("web")
        .env_from(&config)
        .env_from(&password)
        .with("/spec/revisionHistoryLimit", 2);
    let odd = config_map("odd", &[]);
    let db = stateful_set("db")
        .env_from(&config)
        .mount(&odd)
        .with_pod("/containers/0/volumeMounts/0/subPath", "<odd>");
    crate::adopt(&ns, &[&config, &password, &odd, &web, &db]);
    wait_for_delivery(&ns, &web, 1);
    for edit in 1..=100 {
        let before = (edit % 10 == 1).then(|| ns.get(&db));
        ns.set(
            if edit % 10 == 0 { &password } else { &config },
            "n",
            &format!("<{edit}>"),
        );
        // Most edits come faster than deliveries, so that snapshots race with them too.
        if let Some(before) = before {
            ns.wait_for(&db, "to be restarted", |live| {
                live.stamp() != before.stamp()
            });
        }
    }
    ns.wait_for_state(&web, "Current");
    ns.barrier();
    until("five deliveries each, and only their snapshots", || {
        let deliveries = ours(&ns, "restamp-delivery-");
        let needed = |snapshot: &Object| {
            deliveries.iter().any(|kept| {
                kept.to_string()
                    .contains(&snapshot.name()["restamp-snapshot-".len()..])
            })
        };
        deliveries.len() == 10 && ours(&ns, "restamp-snapshot-").iter().all(needed)
    });
    let snapshots = ours(&ns, "restamp-snapshot-");
    assert!((2..=15).contains(&snapshots.len()), "{}", snapshots.len());
    assert!(
        snapshots
            .iter()
            .all(|kept| kept["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "restamp")
    );

    ns.delete(&web);
    until("the Secret's snapshots to go", || {
        ours(&ns, "restamp-snapshot-")
            .iter()
            .all(|kept| kept.kind() != "Secret")
    });
    until("the newest revision to have its snapshot", || {
        history(&ns, &db)[0]["snapshot"] == true
    });

    // Orphaning patches each dependent, which an encoding unlike Go's would make impossible.
    ns.api()
        .request(
            "DELETE",
            &ns.path(&db),
            &json!({"propagationPolicy": "Orphan"}),
        )
        .json();
    until("the StatefulSet to go", || ns.find(&db).is_none());
    crate::adopt(&ns, &[&db]);
    wait_for_delivery(&ns, &db, 1);
    until("what its namesake left to go", || {
        ours(&ns, "restamp-delivery-").len() == 1
    });
    ns.delete(&db);
    until("every snapshot to go", || {
        ours(&ns, "restamp-snapshot-").len() + ours(&ns, "restamp-delivery-").len() == 0
    });
}

#[test]
fn content_is_stored_once_and_secrets_only_on_opt_in() {
    let ns = namespace();
    let off = ns.daemon_with(&["--history-limit", "0"]);
    let App { config, web, .. } = App::adopted(&ns);
    let worker = deployment("worker").env_from(&config);
    crate::adopt(&ns, &[&worker]);
    ns.barrier();
    drop(off);
    assert_eq!(ns.list("apps/v1", "ControllerRevision"), []);

    let daemon = ns.daemon();
    wait_for_delivery(&ns, &web, 1);
    wait_for_delivery(&ns, &worker, 1);
    let stored = ours(&ns, "restamp-snapshot-");
    assert_eq!(
        stored.iter().map(Object::kind).collect::<Vec<_>>(),
        ["ControllerRevision"]
    );

    drop(daemon);
    let _daemon = ns.daemon_with(&["--snapshot-secrets"]);
    let copy = restamp_kit::eventually("the Secret's snapshot", || {
        ours(&ns, "restamp-snapshot-")
            .into_iter()
            .find(|kept| kept.kind() == "Secret")
    });
    assert_eq!(copy["immutable"], true);
    assert_eq!(ours(&ns, "restamp-delivery-").len(), 2);
}

#[test]
fn a_daemon_that_may_not_write_snapshots_warns_once_and_restarts_all_the_same() {
    let ns = namespace();
    let account = ns.account(
        "daemon",
        &[
            rule("", "configmaps secrets namespaces pods", "get list watch"),
            rule("", "secrets events", "create patch"),
            rule(
                "apps",
                "deployments statefulsets daemonsets",
                "get list watch patch",
            ),
            rule("coordination.k8s.io", "leases", "get create update patch"),
        ],
    );
    let daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .account(&account)
        .start();
    let config = config_map("settings", &[("colour", "red")]);
    let web = deployment("web").env_from(&config);
    crate::adopt(&ns, &[&config, &web]);
    ns.set(&config, "colour", "blue");
    ns.expect_rollouts(&[(&web, 2)]);
    let warnings = || {
        daemon
            .log()
            .lines()
            .filter(|line| line.contains("WARN") && line.contains("snapshot"))
            .count()
    };
    until("the warning", || warnings() > 0);
    assert_eq!(warnings(), 1, "{}", daemon.log());

    account.grant(&[rule(
        "apps",
        "controllerrevisions",
        "list create patch delete",
    )]);
    ns.set(&config, "colour", "green");
    until("a snapshot, once it is allowed", || {
        history(&ns, &web)[0]["snapshot"] == true
    });
}

#[test]
fn the_first_deliveries_of_a_namespace_share_a_list() {
    let ns = namespace();
    let config = config_map("settings", &[("colour", "red")]);
    let readers: Vec<_> = (0..20)
        .map(|n| deployment(&format!("web-{n}")).env_from(&config))
        .collect();
    ns.create_all([&config].into_iter().chain(&readers));
    let account = ns.account("daemon", &[rule("*", "*", "*")]);
    let launch = ns.launch("daemon").args(["-n", ns.name()]);
    let _daemon = launch.account(&account).start();
    for reader in &readers {
        wait_for_delivery(&ns, reader, 1);
    }

    let mut lists = account.requests();
    lists.retain(|request| request == "list controllerrevisions/");
    assert!((1..readers.len() / 2).contains(&lists.len()), "{lists:?}");
}
