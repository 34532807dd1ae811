//! What the costliest workloads that a tenant may write take of the servers' memory.

use restamp_kit::{Namespace, Object, Server, Value, config_map, deployment, json, until};

use crate::{App, install, namespace};

fn list(count: usize, entry: impl Fn(usize) -> String) -> String {
    (0..count).map(entry).collect::<Vec<_>>().join(",")
}

/// A workload that reads the ConfigMaps `c0`, `c1` and so on.
fn reader(sources: usize) -> Object {
    let from = |n| json!({"configMapRef": {"name": format!("c{n}"), "optional": true}});
    let from: Value = (0..sources).map(from).collect();
    deployment("web").with_pod("/containers/0/envFrom", from)
}

fn excluding(sources: usize, keys: usize) -> Object {
    let entries = list(keys, |n| format!("cm/*:k{n}"));
    reader(sources).annotate("restamp.dev/exclude", &entries)
}

/// Each of `count` mounts picks one key of each of `count` projected sources.
fn projecting(count: usize) -> Object {
    let mount = |n| json!({"name": "v", "mountPath": format!("/{n}"), "subPath": format!("k{n}")});
    let source = |n| json!({"configMap": {"name": format!("c{n}"), "optional": true}});
    let (mounts, sources): (Value, Value) = (
        (0..count).map(mount).collect(),
        (0..count).map(source).collect(),
    );
    deployment("web")
        .with_pod("/containers/0/volumeMounts", mounts)
        .with_pod(
            "/volumes",
            json!([{"name": "v", "projected": {"sources": sources}}]),
        )
}

/// The peak in MiB, without the code, which is large in a debug build.
fn peak(server: &Server) -> u64 {
    (server.process.memory_kib("VmHWM") - server.process.memory_kib("RssFile")) / 1024
}

fn create(ns: &Namespace, workload: Object) -> String {
    let reply = ns.post(&workload.replicas(0), "");
    assert_eq!(reply.status, 201, "a write must never fail");
    reply.warnings.join("\n")
}

#[test]
fn a_workload_past_a_limit_is_told_so_and_costs_little() {
    let ns = namespace();
    let (daemon, webhook) = install(&ns);
    let cases = [
        ("listed", excluding(400, 5000), "more than 200 entries"),
        ("multiplied", excluding(400, 200), "more than 10000 keys"),
        ("projected", projecting(1500), "its pod template reads more"),
    ];
    for (name, workload, words) in cases {
        let workload = workload.with("/metadata/name", name);
        let warnings = create(&ns, workload.clone());
        assert!(warnings.contains(words), "{warnings}");
        ns.wait_for_event(&workload, "InvalidAnnotation", words);
    }
    ns.barrier();
    let peaks = [peak(&daemon), peak(&webhook.server)];
    assert!(peaks.iter().all(|peak| *peak < 48), "{peaks:?} MiB");
}

#[test]
fn past_its_budget_a_namespace_has_its_costliest_workloads_refused_until_there_is_room() {
    let ns = namespace();
    let daemon = ns.daemon_with(&["--namespace-memory", "5"]);
    let app = App::adopted(&ns);
    let config = ns.create(&config_map("c0", &[("colour", "red")]));
    // Each of these takes more than half of the budget.
    let [kept, refused] = [("kept", 22), ("refused", 25)].map(|(name, keys)| {
        let workload = excluding(400, keys).with("/metadata/name", name);
        workload.replicas(0)
    });
    ns.create(&refused);
    ns.wait_for_record(&refused);
    ns.create(&kept);
    ns.wait_for_event(&refused, "OverBudget", "--namespace-memory");
    let status = ns.wait_for_state(&refused, "Held");
    assert!(
        status.to_string().contains("--namespace-memory"),
        "{status}"
    );
    until("the metric to name it", || {
        let labels = [r#"workload="Deployment/refused""#, r#"cause="overBudget""#];
        daemon.metric("restamp_trouble", &labels) >= 1.0
    });

    ns.wait_for_record(&kept);
    ns.set(&config, "colour", "green");
    ns.set(&app.config, "colour", "green");
    ns.wait_for_rollouts(&app.web, 2);
    until("its stamp", || ns.get(&kept).stamp().is_some());
    assert!(ns.get(&refused).stamp().is_none());

    ns.delete(&kept);
    until("its stamp", || ns.get(&refused).stamp().is_some());
    ns.wait_for_state(&refused, "Current");
}

#[test]
#[ignore = "it measures, and takes minutes"]
fn two_hundred_costly_workloads_leave_the_daemon_within_the_charts_limit() {
    for (name, workload) in [
        ("picked", projecting(100)),
        ("excluded", excluding(400, 25)),
    ] {
        let ns = namespace();
        for n in 0..200 {
            create(
                &ns,
                workload.clone().with("/metadata/name", format!("w{n}")),
            );
        }
        let daemon = ns.daemon();
        until("every workload to be counted", || {
            daemon.metric("restamp_workloads", &[]) >= 200.0
                && daemon.metric("restamp_workloads", &[r#"state="Pending""#]) < 1.0
        });
        let refused = daemon.metric("restamp_trouble", &[r#"cause="overBudget""#]);
        println!(
            "10,000 {name} keys: {} MiB, {refused} refused",
            peak(&daemon)
        );
        assert!(peak(&daemon) < 192);
        ns.remove();
    }
}

#[test]
#[ignore = "it measures, and takes minutes"]
fn the_costliest_workloads_fit_the_charts_limits() {
    let mut expressions = deployment("web");
    for kind in ["configmap", "secret", "secretproviderclass"] {
        let entries = list(32, |n| format!("[a-z]*{n}[a-z]{{600}}"));
        expressions =
            expressions.annotate(&format!("{kind}.reloader.stakater.com/reload"), &entries);
    }
    let record = format!(
        r#"{{"v":1,"sources":{{}},"x":[{}]}}"#,
        list(9000, |_| r#"{"":0}"#.to_owned())
    );
    let labels = (0..20_000).map(|n| (format!("l{n}"), json!("")));
    let labels = Value::Object(labels.collect());
    // Each case has its name, its workload, and how many sources of how many keys it needs.
    let cases = [
        ("400 sources, 5,000 exclusions", excluding(400, 5000), 0, 0),
        ("10,000 excluded keys", excluding(400, 25), 0, 0),
        ("10,000 picked keys", projecting(100), 0, 0),
        ("5,000 references", reader(5000), 0, 0),
        ("96 large expressions", expressions, 0, 0),
        (
            "a record of unknown fields",
            reader(1).annotate("restamp.dev/applied", &record),
            0,
            0,
        ),
        (
            "20,000 labels",
            reader(1).with("/metadata/labels", labels),
            0,
            0,
        ),
        ("30 sources of 15,000 keys", reader(30), 30, 15_000),
    ];
    for (name, workload, sources, keys) in cases {
        let ns = namespace();
        let data = Value::Object((0..keys).map(|n| (format!("{n}"), json!(""))).collect());
        for n in 0..sources {
            ns.create(&config_map(&format!("c{n}"), &[]).with("/data", data.clone()));
        }
        let (daemon, webhook) = install(&ns);
        let mut peaks = Vec::new();
        for batch in [0..1, 1..5] {
            for n in batch {
                let copy = workload.clone().with("/metadata/name", format!("w{n}"));
                // The webhook replaces a record, unless the write claims to be the daemon's.
                create(&ns, copy.clone());
                if let Some(record) = copy.record() {
                    let patch =
                        json!({"metadata": {"annotations": {"restamp.dev/applied": record}}});
                    let path = format!("{}?fieldManager=restamp", ns.path(&copy));
                    ns.api()
                        .send("PATCH", &path, "application/merge-patch+json", &patch);
                }
            }
            ns.barrier();
            peaks.push((peak(&daemon), peak(&webhook.server)));
        }
        println!("{name}: MiB of the daemon and the webhook, with one and with five: {peaks:?}");
        assert!(peaks[1].0 < 256 && peaks[1].1 < 128);
        ns.remove();
    }
}
