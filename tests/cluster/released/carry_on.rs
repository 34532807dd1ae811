//! Today's servers, in a namespace as the last release left it. `tests/e2e` has the upgrade with real pods.

use std::collections::BTreeMap;

use restamp_kit::{Namespace, Object, Value, config_map, deployment, stateful_set, until};

use super::{
    capture::{DAEMON, states},
    objects, read,
};
use crate::{kubelet, pinning};

const RELEASE: &str = "87b84c6";

/// Creates what was captured, each owner before what it owns, and returns the Deployments.
fn restore(ns: &Namespace) -> Vec<Object> {
    let (mut waiting, mut uids) = (objects(RELEASE, ""), BTreeMap::<String, String>::new());
    // The StatefulSet's controller makes its own revision.
    waiting.retain(|it| it.kind() != "ControllerRevision" || it.name().starts_with("restamp-"));
    while !waiting.is_empty() {
        let has_its_owners = |object: &mut Object| {
            let owners = restamp_kit::api::items(&object["metadata"]["ownerReferences"]);
            (owners.iter()).all(|owner| uids.contains_key(owner["uid"].as_str().unwrap()))
        };
        let ready: Vec<_> = waiting.extract_if(.., has_its_owners).collect();
        assert!(!ready.is_empty(), "{} lacks an owner", waiting[0].id());
        for object in ready {
            let uid = |object: &Object| object["metadata"]["uid"].as_str().unwrap().to_owned();
            let text = (uids.iter()).fold(object.to_string(), |text, (old, new)| {
                text.replace(old, new)
            });
            let copy = Object(text.parse().unwrap()).with("/metadata/uid", Value::Null);
            // A workload that kubectl or Helm writes would not be left alone.
            let created = ns.post(&copy, "fieldManager=db-operator").json();
            uids.insert(uid(&object), uid(&Object(created)));
        }
    }
    ns.list("apps/v1", "Deployment")
}

/// The colour that a workload's new pods get. Each has one volume.
fn colour(ns: &Namespace, name: &str) -> Value {
    let live = ns.get(&deployment(name));
    let pod = Object::new("v1", "Pod", "probe")
        .with(
            "/metadata/annotations",
            live.template()["metadata"]["annotations"].clone(),
        )
        .with("/spec", live.template()["spec"].clone());
    let admitted = ns.post(&pod, "dryRun=All").json();
    let volume = &admitted["spec"]["volumes"][0]["configMap"]["name"];
    ns.get(&config_map(volume.as_str().unwrap(), &[]))["data"]["colour"].clone()
}

/// Creates sources and then workloads as a backup tool does, with no owners, and with today's webhook in force.
fn restore_from_backup(names: &[&str], with_copies: bool) {
    let ns = crate::namespace();
    let _webhook = pinning::webhook(&ns);
    let create = |object: &Object| {
        let fields = ["uid", "ownerReferences"].map(|it| format!("/metadata/{it}"));
        let bare = (fields.iter()).fold(object.clone(), |it, field| it.with(field, Value::Null));
        Object(ns.post(&bare, "fieldManager=velero-server").json())
    };
    let mut backup = objects(RELEASE, "");
    backup.retain(|it| with_copies || !it.name().starts_with("restamp-pin-"));
    for source in (backup.iter()).filter(|it| ["ConfigMap", "Secret"].contains(&it.kind())) {
        create(source);
    }
    backup.retain(|it| it.kind() == "Deployment" && names.contains(&it.name()));
    assert_eq!(backup.len(), names.len());
    for workload in &backup {
        create(workload);
        ns.finish_rollout(workload);
    }

    let _daemon = ns.daemon_with(&DAEMON);
    ns.expect_rollouts(&backup.iter().map(|it| (it, 1)).collect::<Vec<_>>());
    for workload in &backup {
        let name = workload.name();
        assert_eq!(ns.get(workload).template(), workload.template(), "{name}");
        let pins = &workload.template()["metadata"]["annotations"]["restamp.dev/pins"];
        for pin in pins.as_str().unwrap().split(',') {
            let copy = format!("restamp-pin-{}", pin.split_once('=').unwrap().1);
            let captured = &objects(RELEASE, &copy)[0];
            assert_eq!(ns.get(captured)["data"], captured["data"], "{name}");
        }
    }
}

#[test]
fn a_workload_that_is_restored_from_a_backup_keeps_its_pins() {
    restore_from_backup(
        &["steady", "released", "held", "rolled-back", "undone"],
        true,
    );
}

#[test]
fn copies_that_a_backup_lacks_are_made_again_under_their_names() {
    restore_from_backup(&["steady", "released"], false);
}

#[test]
fn nothing_restarts_and_what_was_held_back_stays_so_until_it_may_go() {
    let ns = crate::namespace();
    ns.annotate(&ns.object(), "restamp.dev/pin", Some("true"));
    let workloads = restore(&ns);
    kubelet::start(&ns, &deployment("failed"), &kubelet::crash_loop());
    for workload in &workloads {
        if workload["spec"]["replicas"] == 1 && !["failed", "rolling"].contains(&workload.name()) {
            kubelet::start(&ns, workload, &kubelet::running(true, 0));
        }
    }
    let _servers = (ns.daemon_with(&DAEMON), pinning::webhook(&ns));
    for workload in &workloads {
        ns.annotate(workload, "example.com/touched", Some("true"));
    }
    ns.expect_rollouts(&workloads.iter().map(|it| (it, 1)).collect::<Vec<_>>());
    assert_eq!(ns.get(&stateful_set("left-alone")).record(), None);
    let mut captured: BTreeMap<_, _> = serde_json::from_str(&read(RELEASE, "states.json")).unwrap();
    // That release gave such a workload no changes.
    captured.insert("left-alone".to_owned(), "Current".into());
    assert_eq!(states(&ns), captured);
    for name in [
        "held",
        "waiting",
        "rolled-back",
        "rolled-back-halts-this",
        "undone",
        "undone-reload",
    ] {
        assert_eq!(colour(&ns, name), "red", "{name}");
    }

    ns.annotate(&deployment("held"), "restamp.dev/hold", None);
    ns.annotate(&deployment("soaking"), "restamp.dev/soak", None);
    for source in ["rolled-back", "reloaded"] {
        ns.set(&config_map(source, &[]), "colour", "blue");
    }
    for (name, wanted) in [
        ("held", "green"),
        ("waiting", "green"),
        ("rolled-back", "blue"),
        ("rolled-back-halts-this", "blue"),
        ("reloaded", "blue"),
    ] {
        until(&format!("{name} to be {wanted}"), || {
            ns.mark_pods_ready();
            colour(&ns, name) == wanted
        });
    }
    ns.expect_rollouts(&[(&deployment("reloaded"), 1), (&deployment("waiting"), 2)]);
}
