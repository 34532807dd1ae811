//! Writes `tests/released` from the released binary. This is run once for a release, and never to make a test pass.

use std::{collections::BTreeMap, fs, path::Path};

use restamp_kit::{
    Cluster, KEY, Namespace, Object, RECORD, Run, Value, api::crd, config_map, deployment, json,
    secret, until,
};

use super::{List, chart, command_line, fields, fixture, lines, output, repository, servers};
use crate::{adopt, history::wait_for_delivery, kinds::borrower, staging::crash};

#[test]
#[ignore = "rewrites tests/released from the binary in RESTAMP_CAPTURE_FROM"]
fn capture() {
    // Without this, a run of all ignored tests could rewrite the fixtures by accident.
    let binary = std::env::var_os("RESTAMP_CAPTURE_FROM").expect("RESTAMP_CAPTURE_FROM");
    let binary = Path::new(&binary);
    let commit = lines("commit").pop_first().unwrap();
    let released_file = |file: &str| {
        let git = Run::new("git").arg("-C").arg(repository());
        git.args(["show", &format!("{commit}:manifests/chart/{file}")])
            .succeed()
            .stdout
    };
    assert_eq!(command_line::aliases(binary), lines("aliases.txt"));
    write("chart-values.txt", chart::list(released_file));
    write("command-line.txt", command_line::list(binary));
    write("json-fields.txt", output::list(binary));
    write("servers.txt", servers::list(binary));

    let cluster = Cluster::start().unwrap();
    cluster
        .api()
        .install_crd(&crd("argoproj.io/v1alpha1", "Rollout"));
    let namespace = |name| Namespace::named(&cluster, binary, name);
    let objects = serde_json::to_string_pretty(&objects(&namespace("objects"))).unwrap();
    fs::write(fixture("objects.json"), objects + "\n").unwrap();
    let mut records = provoked_records(&namespace("provoked"));
    records.extend(rewritten_records(&namespace("rewritten")));
    write("records.jsonl", records);
}

fn write(name: &str, list: List) {
    let text: String = list.into_iter().map(|line| line + "\n").collect();
    fs::write(fixture(name), text).unwrap();
}

/// A Deployment after one restart, with all that it reads and all that is kept for it.
fn objects(ns: &Namespace) -> Vec<Value> {
    let config = config_map("settings", &[("colour", "red"), ("size", "1")])
        .with("/binaryData/logo", "AP8=");
    let password = secret("db", &[("password", "first"), ("username", "shop")])
        .with("/type", "kubernetes.io/basic-auth");
    let web = deployment("web")
        .mount(&config)
        .env(&password, "password")
        .annotate("restamp.dev/exclude", "configmap/settings:size");
    // The key is committed, so it is one that nobody could take for real.
    let key = secret(KEY, &[("key", &"x".repeat(32))]);
    ns.create(&key);
    let _daemon = ns.daemon_with(&["--snapshot-secrets"]);
    adopt(ns, &[&config, &password, &web]);
    wait_for_delivery(ns, &web, 1);
    ns.set(&config, "colour", "green");
    wait_for_delivery(ns, &web, 2);

    let mut objects = vec![ns.get(&web), ns.get(&config)];
    objects.extend(ns.list("v1", "Secret"));
    objects.extend(ns.list("apps/v1", "ControllerRevision"));
    let portable = |Object(mut object)| {
        object.as_object_mut().unwrap().remove("status");
        let metadata = object["metadata"].as_object_mut().unwrap();
        for field in ["managedFields", "namespace", "resourceVersion"] {
            metadata.remove(field);
        }
        if let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            annotations.remove("deployment.kubernetes.io/revision");
        }
        object
    };
    objects.into_iter().map(portable).collect()
}

/// One record of each shape that a restart, an undo, a halt and several strategies pass through.
fn provoked_records(ns: &Namespace) -> List {
    let template = format!(
        "go-template={{{{with .metadata.annotations}}}}{{{{index . {RECORD:?}}}}}{{{{end}}}}{{{{println}}}}"
    );
    let watch = ns
        .kubectl(&["get", "deployments", "--watch", "-o", &template])
        .spawn();
    let wait_for = |text: &str| until(text, || watch.stdout().contains(text));

    let [shared, other] =
        ["shared", "other"].map(|name| ns.create(&config_map(name, &[("colour", "red")])));
    let password = ns.create(&secret("db", &[("password", "first")]));
    let canary = deployment("canary").replicas(1).env_from(&shared);
    let reader = |name| deployment(name).env_from(&other);
    let evicted = reader("evicted")
        .replicas(2)
        .annotate("restamp.dev/strategy", "evict");
    let undone =
        deployment("undone").env_from(&ns.create(&config_map("undone", &[("colour", "red")])));
    let workloads = [
        canary.clone(),
        evicted.clone(),
        undone.clone(),
        deployment("halted").env_from(&shared),
        deployment("missing").env_from(&config_map("absent", &[])),
        reader("held")
            .annotate("restamp.dev/hold", "true")
            .env(&password, "password"),
        reader("notified").annotate("restamp.dev/strategy", "notify"),
        reader("window").annotate("restamp.dev/window", "Mon 02:00-02:01"),
        reader("lender"),
    ];
    ns.create_all(&workloads);
    ns.create(&borrower("borrower", &reader("lender")).annotate("restamp.dev/debounce", "1s"));
    ns.finish_rollout(&canary);
    ns.finish_rollout(&evicted);
    let daemon = ns.daemon_with(&["--max-concurrent=5", "--soak=300ms"]);
    for workload in &workloads {
        ns.wait_for_record(workload);
    }
    wait_for(r#""driver""#);

    wait_for_delivery(ns, &undone, 1);
    ns.set(&config_map("undone", &[]), "colour", "green");
    wait_for_delivery(ns, &undone, 2);
    ns.restamp(&["undo", "deployment/undone", "--yes"])
        .succeed();
    wait_for(r#""undo""#);

    ns.set(&other, "colour", "green");
    wait_for("still stale");
    until("the eviction to pass", || {
        ns.mark_pods_ready();
        watch.stdout().contains(r#""verdict":"passed""#)
    });
    for text in [r#""reported""#, r#""cause":"hold""#, r#""cause":"window""#] {
        wait_for(text);
    }
    ns.set(&shared, "colour", "bad");
    crash(ns, &canary, 2);
    wait_for(r#""halt":"#);

    drop(daemon);
    let _daemon = ns.daemon_with(&[
        "--unlabelled-namespaces=all",
        "--namespace-selector=kubernetes.io/metadata.name",
        "--source-selector=tier!=test",
        "--ignore-sources=secrets",
        "--notify-only",
        "--auto-reload-all",
        "--reload-on-create",
        "--reload-on-delete",
        "--rename-annotation=reloader.stakater.com/auto=example.com/auto",
    ]);
    ns.create(&reader("ruled"));
    wait_for(r#""rules""#);

    let mut by_shape = BTreeMap::new();
    for text in watch.stdout().lines() {
        if let Ok(record) = serde_json::from_str::<Value>(text) {
            let choices =
                [&record["waiting"]["cause"], &record["trial"]["verdict"]].map(Value::to_string);
            by_shape.insert((fields("", &record), choices), text.to_owned());
        }
    }
    by_shape.into_values().collect()
}

/// Records with every field, and each cause and strategy in turn. `proceed` reads each and writes it back, and must
/// change nothing but the verdict.
fn rewritten_records(ns: &Namespace) -> List {
    let causes = [
        "editing", "interval", "backoff", "window", "busy", "staging", "notified", "hold", "halt",
        "other",
    ];
    let strategies = [
        "rollout", "restart", "evict", "trigger", "recreate", "reload", "notify",
    ];
    let at = "2030-01-07T12:00:05.25Z";
    let mut written = List::new();
    for (cause, strategy) in causes.iter().zip(strategies.iter().cycle()) {
        let mut record = json!({
            "v": 1,
            "sources": {
                "configmap/app": {"digest": "0123", "only": ["a"]},
                "mount/certs": {"digest": "empty", "key": "89ab"},
                "secret/db": {"digest": "4567", "key": "89ab", "except": ["b"]},
                "secretproviderclass/vault": {"digest": "cd", "seen": ["ef"]},
            },
            "restart": {
                "at": at, "since": at, "strategy": strategy, "sources": ["secret/db"], "template": "0a1b",
                "streak": 2, "unfinished": at,
            },
            "task": {"strategy": strategy, "cutoff": at, "note": "how far it is"},
            "trial": {"since": at, "sources": {"secret/db": "4567"}, "verdict": "failed", "failure": "it crashed"},
            "waiting": {
                "since": at, "made": at, "sources": ["configmap/app"], "cause": cause, "reason": "why it waits",
                "until": at, "forced": "why it is due",
                "halt": {"since": at, "source": "configmap/app", "culprit": "Deployment/a", "namespace": "other"},
                "reported": {"content": "ab", "template": "0a1b", "at": at},
            },
            "driver": {"group": "argoproj.io", "kind": "Rollout", "name": "web", "annotations": {"restamp.dev/order": "1"}},
            "undo": {"to": "d1", "template": "0a1b"},
            "rules": {"unlabelled": "annotated"},
        });
        let workload = ns.create(&deployment(cause).annotate(RECORD, &record.to_string()));
        ns.restamp(&["proceed", "secret/db", "--all-namespaces"])
            .succeed();
        let text = ns.get(&workload).record().unwrap().to_owned();
        record["trial"]["verdict"] = "excused".into();
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), record);
        written.insert(text);
    }
    written
}
