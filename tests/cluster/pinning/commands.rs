//! `restamp restart` and `restamp undo` on pinned sources.

use restamp_kit::{Namespace, Object, config_map, until};

use super::{
    PIN, app, colour, copy_of, daemon, is_rejected, namespace, release, undone, wait_for_colour,
    webhook,
};

fn wait_for_deliveries(ns: &Namespace, count: usize) {
    until("the deliveries to be saved", || {
        let all = ns.list("apps/v1", "ControllerRevision");
        all.iter()
            .filter(|it| it.annotation("restamp.dev/saved").is_some())
            .count()
            >= count
    });
}

fn version(ns: &Namespace, source: &Object) -> String {
    ns.get(source)["metadata"]["resourceVersion"].to_string()
}

#[test]
fn restart_goes_on_the_copy_of_a_deleted_source_and_is_refused_once_that_is_gone_too() {
    let ns = namespace();
    let (daemon, _webhook) = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    release(&ns, &web);
    ns.delete(&config);
    let output = ns.restamp(&["restart", "deploy/web"]).output();
    let warning = "configmap/settings does not exist, so its pods restart on their pinned copy";
    assert!(
        output.status.success() && output.stderr.contains(warning),
        "{output}"
    );
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    // The source comes back as it was, which is no change.
    ns.create(&config_map("settings", &[("colour", "red")]));
    ns.expect_rollouts(&[(&web, 2)]);

    drop(daemon);
    let before = ns.get(&web);
    ns.delete(&config);
    ns.delete(&copy_of(&before, &config).unwrap());
    let output = ns.restamp(&["restart", "deploy/web"]).output();
    let refusal = "configmap/settings does not exist, so new pods could not start";
    assert!(
        !output.status.success() && output.stderr.contains(refusal),
        "{output}"
    );
    assert_eq!(ns.get(&web).template(), before.template());
}

#[test]
fn restart_pins_what_the_sources_hold_unless_that_is_rejected() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    undone(&ns, &config, &web);
    let output = ns.restamp(&["restart", "deploy/web"]).output();
    assert!(
        output.status.success() && output.stderr.contains("rejected"),
        "{output}"
    );
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    ns.expect_rollouts(&[(&web, 4)]);

    ns.restamp(&["hold", "deploy/web"]).succeed();
    ns.set(&config, "colour", "blue");
    ns.restamp(&["restart", "deploy/web"]).succeed();
    assert_eq!(colour(&ns, &web).as_deref(), Some("blue"));
    ns.restamp(&["unhold", "deploy/web"]).succeed();
    ns.expect_rollouts(&[(&web, 5)]);
}

#[test]
fn undo_returns_to_the_old_copy_and_leaves_the_source_to_its_owner() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    // An undo that wrote this source would have to find and suspend its Kustomization.
    let flux = restamp_kit::json!({"kustomize.toolkit.fluxcd.io/name": "shop", "kustomize.toolkit.fluxcd.io/namespace": ns.name()});
    ns.patch(&config, &restamp_kit::json!({"metadata": {"labels": flux}}));
    release(&ns, &web);
    wait_for_deliveries(&ns, 1);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    let before = version(&ns, &config);

    let output = ns
        .restamp(&["undo", "deploy/web", "--yes", "--wait"])
        .output();
    assert!(
        output.status.success() && output.stdout.contains("pinned copy"),
        "{output}"
    );
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    assert_eq!(
        (ns.revisions(&web).len(), version(&ns, &config)),
        (2, before)
    );
    assert!(is_rejected(&ns, &web));

    ns.restamp(&["undo", "deploy/web", "--yes"]).succeed();
    assert_eq!(colour(&ns, &web).as_deref(), Some("green"));
    assert!(!is_rejected(&ns, &web));

    // An edit that has not been delivered is undone by rejecting it.
    ns.restamp(&["hold", "deploy/web"]).succeed();
    ns.set(&config, "colour", "blue");
    ns.restamp(&["undo", "deploy/web", "--yes"]).succeed();
    ns.restamp(&["unhold", "deploy/web"]).succeed();
    ns.expect_rollouts(&[(&web, 4)]);
    assert_eq!(ns.get(&config)["data"]["colour"], "blue");
}

#[test]
fn undo_to_a_revision_from_before_pinning_copies_its_snapshot() {
    let ns = crate::namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    release(&ns, &web);
    wait_for_deliveries(&ns, 1);
    ns.annotate(&web, PIN, Some("true"));
    ns.set(&config, "colour", "green");
    wait_for_colour(&ns, &web, "green");
    ns.wait_for_rollouts(&web, 2);
    let before = version(&ns, &config);

    ns.restamp(&["undo", "deploy/web", "--yes"]).succeed();
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    assert_eq!(version(&ns, &config), before);
}

#[test]
fn an_undo_of_a_source_takes_every_pin_back_and_writes_no_source() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    let held = restamp_kit::deployment("held").env_from(&config);
    for workload in [&web, &held] {
        release(&ns, workload);
        crate::history::wait_for_delivery(&ns, workload, 1);
        ns.wait_for_rollouts(workload, 1);
    }
    ns.restamp(&["hold", "deploy/held"]).succeed();
    ns.set(&config, "colour", "green");
    crate::history::wait_for_delivery(&ns, &web, 2);
    ns.wait_for_rollouts(&web, 2);

    let undo = ns
        .restamp(&["undo", "configmap/settings", "--yes"])
        .succeed();
    assert!(
        undo.stdout.contains("It is not written") && undo.stdout.contains("+red"),
        "{undo}"
    );
    ns.restamp(&["unhold", "deploy/held"]).succeed();
    ns.expect_rollouts(&[(&web, 3), (&held, 1)]);
    assert_eq!([&web, &held].map(|it| colour(&ns, it).unwrap()), ["red"; 2]);
    assert_eq!(ns.get(&config)["data"]["colour"], "green");
}

#[test]
fn a_held_source_keeps_its_pin_through_a_restart_and_another_sources_change_and_undo() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = app(&ns);
    let other = ns.create(&restamp_kit::config_map("other", &[("size", "9")]));
    let web = web.env_from(&other);
    release(&ns, &web);
    ns.wait_for_rollouts(&web, 1);
    ns.restamp(&["hold", "configmap/settings"]).succeed();
    ns.set(&config, "colour", "green");
    ns.kubectl(&["rollout", "restart", &web.id()]).succeed();
    ns.wait_for_rollouts(&web, 2);
    crate::history::wait_for_delivery(&ns, &web, 2);
    ns.set(&other, "size", "10");
    ns.expect_rollouts(&[(&web, 3)]);
    crate::history::wait_for_delivery(&ns, &web, 3);
    ns.restamp(&["undo", "configmap/other", "--yes"]).succeed();
    ns.expect_rollouts(&[(&web, 4)]);
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    ns.restamp(&["unhold", "configmap/settings"]).succeed();
    ns.expect_rollouts(&[(&web, 5)]);
    assert_eq!(colour(&ns, &web).as_deref(), Some("green"));
}
