//! Copies stay while anything names them, come back when lost, and go when nothing does.

use restamp_kit::{Namespace, Object, deployment, eventually, json, until};

use super::{app, copies, copy_of, daemon, namespace, release, wait_for_colour, webhook};

fn wait_for_owners(ns: &Namespace, copy: &Object, count: usize) {
    ns.wait_for(copy, "to get its owners", |live| {
        live["metadata"]["ownerReferences"].as_array().map(Vec::len) == Some(count)
    });
}

#[test]
fn a_copy_stays_while_a_revision_or_a_pod_names_it_and_goes_afterwards() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    let web = web.replicas(1).with("/spec/revisionHistoryLimit", 1);
    // The record names the way back for as long as a change is watched.
    let web = web
        .annotate("restamp.dev/soak", "0s")
        .annotate("restamp.dev/failure-window", "0s");
    release(&ns, &web);
    ns.finish_rollout(&web);
    let pod = ns.list("v1", "Pod").pop().unwrap();
    ns.patch(&pod, &json!({"metadata": {"labels": {"app": "debugging"}}}));

    let mut made = vec![copy_of(&ns.get(&web), &config).unwrap()];
    for colour in ["green", "blue", "black"] {
        ns.set(&config, "colour", colour);
        wait_for_colour(&ns, &web, colour);
        made.push(copy_of(&ns.get(&web), &config).unwrap());
        ns.finish_rollout(&web);
    }
    until("the copy that nothing names to go", || {
        ns.find(&made[1]).is_none()
    });
    assert_eq!(
        copies(&ns).len(),
        3,
        "the pod's, the old revision's and the template's"
    );

    wait_for_owners(&ns, &made[0], 2);
    ns.delete(&web);
    until("only the pod's copy to be left", || copies(&ns).len() == 1);
    ns.get(&made[0]);
    ns.delete(&pod);
    until("no copy to be left", || copies(&ns).is_empty());
}

#[test]
fn a_shared_copy_outlives_one_reader_and_is_adopted_again_after_an_orphan_delete() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    let other = deployment("other").env_from(&config);
    for workload in [&web, &other] {
        release(&ns, workload);
    }
    let copy = copy_of(&ns.get(&web), &config).unwrap();
    wait_for_owners(&ns, &copy, 2);
    let uid = ns.get(&copy)["metadata"]["uid"].clone();
    ns.delete(&other);
    wait_for_owners(&ns, &copy, 1);

    ns.api()
        .request(
            "DELETE",
            &ns.path(&web),
            &json!({"propagationPolicy": "Orphan"}),
        )
        .json();
    let adopted = ns.wait_for(&copy, "to be adopted", |live| {
        live["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
    });
    assert_eq!(adopted["metadata"]["uid"], uid);
}

#[test]
fn a_lost_copy_is_made_again_from_the_source_or_a_snapshot_or_is_reported() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    let web = web.annotate("restamp.dev/hold", "true");
    release(&ns, &web);
    let copy = copy_of(&ns.get(&web), &config).unwrap();
    let lose = || {
        ns.delete(&copy);
        ns.wait_for(&copy, "to be made again", |live| {
            live["data"]["colour"] == "red"
        });
    };
    lose();

    let snapshot = eventually("a snapshot", || {
        ns.list("apps/v1", "ControllerRevision")
            .into_iter()
            .find(|it| it.name().starts_with("restamp-snapshot-"))
    });
    ns.set(&config, "colour", "green");
    lose();

    ns.delete(&snapshot);
    ns.delete(&copy);
    ns.wait_for_event(&web, "CopyLost", "configmap/settings");
    let status = ns.status(&web);
    assert!(
        status["reason"]
            .as_str()
            .unwrap()
            .contains(&format!("{} of configmap/settings is gone", copy.name())),
        "{status}"
    );
}

#[test]
fn a_workload_whose_copy_is_gone_has_failed_although_nothing_waits() {
    let ns = namespace();
    let _webhook = webhook(&ns);
    let (config, web) = app(&ns);
    release(&ns, &web);
    ns.wait_for_state(&web, "Current");
    ns.delete(&copy_of(&ns.get(&web), &config).unwrap());
    assert_eq!(ns.status(&web)["state"], "Failed");
    let wait = ns.restamp(&["status", "--wait"]).output();
    assert!(!wait.status.success(), "{wait}");
}
