//! The daemon's wait for a release of real Helm, whose ConfigMap is a hook ahead of a migration.

use restamp_kit::{Namespace, Object, Run, deployment, json, rule, tools::Tool, until};

use crate::{gitops_owners::wait_for_sync, install, kubelet, namespace};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/fixtures/hooked");

fn upgrade(ns: &Namespace, helm: Tool, values: &str) -> Run {
    ns.tool(helm)
        .args(["upgrade", "--install", "shop", CHART, "--set", values])
}

/// Plays kubelet for the pod of a hook.
pub fn set_phase(ns: &Namespace, hook: &str, phase: &str) {
    let pod = Object::new("v1", "Pod", hook);
    until("the hook to start", || ns.find(&pod).is_some());
    kubelet::report(ns, &pod, &json!({"phase": phase}));
}

/// Makes it look as if Helm had last written this revision so long ago.
fn age(ns: &Namespace, revision: u32, seconds: i64) {
    let name = format!("sh.helm.release.v1.shop.v{revision}");
    let stored = Object::new("v1", "Secret", &name);
    let mut writes = ns.get(&stored)["metadata"]["managedFields"].clone();
    for write in writes.as_array_mut().unwrap() {
        write["time"] = kubelet::time(-seconds).into();
    }
    // The API server drops a write that changes nothing but these times.
    let metadata = json!({"managedFields": writes, "labels": {"aged": seconds.to_string()}});
    ns.patch(&stored, &json!({"metadata": metadata}));
}

#[test]
fn config_ahead_of_a_migration_is_one_rollout() {
    for helm in [Tool::Helm, Tool::Helm3] {
        let (ns, web) = (namespace(), deployment("web"));
        let (daemon, _webhook) = install(&ns);
        upgrade(&ns, helm, "tag=1,colour=red").succeed();
        ns.expect_rollouts(&[(&web, 1)]);

        let mut release = upgrade(&ns, helm, "tag=2,colour=green,migration=first").spawn();
        wait_for_sync(&ns, &web);
        let reason = ns.status(&web)["reason"].to_string();
        assert!(reason.contains("Helm release shop"), "{reason}");
        // The next daemon has not seen the release begin.
        drop(daemon);
        let _daemon = ns.daemon();
        ns.expect_rollouts(&[(&web, 1)]);

        set_phase(&ns, "first", "Succeeded");
        assert!(release.wait().status.success());
        ns.expect_rollouts(&[(&web, 2)]);
    }
}

#[test]
fn a_failed_or_abandoned_release_is_not_in_progress() {
    let (ns, web) = (namespace(), deployment("web"));
    let _servers = install(&ns);
    upgrade(&ns, Tool::Helm, "tag=1,colour=red").succeed();

    let mut release = upgrade(&ns, Tool::Helm, "tag=2,colour=green,migration=fails").spawn();
    wait_for_sync(&ns, &web);
    set_phase(&ns, "fails", "Failed");
    assert!(!release.wait().status.success());
    ns.wait_for_rollouts(&web, 2);

    let mut release = upgrade(&ns, Tool::Helm, "tag=2,colour=blue,migration=hangs").spawn();
    set_phase(&ns, "hangs", "Running");
    wait_for_sync(&ns, &web);
    release.kill();
    age(&ns, 3, 3600);
    ns.wait_for_rollouts(&web, 3);

    // Revision 3 stays pending after a rollback.
    ns.helm(&["rollback", "shop", "1"]).succeed();
    age(&ns, 3, 0);
    ns.set(
        &Object::new("v1", "ConfigMap", "settings"),
        "colour",
        "pink",
    );
    ns.wait_for_rollouts(&web, 4);
}

#[test]
fn a_release_that_waits_for_the_restart_gets_it() {
    let (ns, web) = (namespace(), deployment("web"));
    let _servers = install(&ns);
    upgrade(&ns, Tool::Helm3, "tag=1,colour=red").succeed();

    let mut release = upgrade(&ns, Tool::Helm3, "tag=1,colour=green,gate=true").spawn();
    set_phase(&ns, "gate", "Running");
    ns.wait_for_rollouts(&web, 2);
    set_phase(&ns, "gate", "Succeeded");
    assert!(release.wait().status.success());

    // The pod gets ready only with the next config, and `--wait` waits for that pod.
    let release = upgrade(&ns, Tool::Helm3, "tag=1,colour=blue,replicas=1");
    let mut release = release.arg("--wait").spawn();
    ns.wait_for(&web, "to be scaled up", |live| {
        live["spec"]["replicas"] == 1
    });
    wait_for_sync(&ns, &web);
    age(&ns, 3, 120);
    ns.wait_for_rollouts(&web, 3);
    ns.finish_rollout(&web);
    assert!(release.wait().status.success());
}

#[test]
fn a_release_at_rest_costs_one_list_however_many_restarts_follow() {
    let (ns, web) = (namespace(), deployment("web"));
    let all = "get list watch create patch";
    let rules = [
        rule("", "configmaps secrets events namespaces", all),
        rule("apps", "*", all),
    ];
    let account = ns.account("daemon", &rules);
    let daemon = ns.launch("daemon").args(["-n", ns.name()]);
    let _daemon = daemon.account(&account).start();
    upgrade(&ns, Tool::Helm, "tag=1,colour=red").succeed();
    ns.wait_for_record(&web);
    let lists_after = |colour, rollouts| {
        ns.set(
            &Object::new("v1", "ConfigMap", "settings"),
            "colour",
            colour,
        );
        ns.wait_for_rollouts(&web, rollouts);
        let requests = account.requests();
        let reads_contents = |it: &String| it.contains("secrets/sh.helm");
        assert!(!requests.iter().any(reads_contents), "{requests:?}");
        let is_list = |it: &&String| it.starts_with("list ") && it.contains("secrets");
        requests.iter().filter(is_list).count()
    };
    // One of the two is the start of the watch.
    assert_eq!([lists_after("green", 2), lists_after("blue", 3)], [2, 2]);
}
