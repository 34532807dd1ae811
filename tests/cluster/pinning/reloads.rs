//! The slots of workloads under `reload`. These have no pods; `tests/e2e` has real ones.

use restamp_kit::{Namespace, Object, config_map, deployment, until};

use super::{colour, copy_of, daemon, is_rejected, namespace, release, wait_for_colour, webhook};
use crate::history::wait_for_delivery;

fn reloading(ns: &Namespace) -> (Object, Object) {
    let config = ns.create(&config_map(
        "settings",
        &[("colour", "red"), ("app.json", "{}")],
    ));
    let web = deployment("web")
        .mount(&config)
        .annotate_template("restamp.dev/reload", "signal:HUP@app");
    release(ns, &web);
    (config, web)
}

#[test]
fn a_slot_follows_its_source_with_no_rollout_and_only_when_it_may() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = reloading(&ns);
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));

    ns.replace(&config_map(
        "settings",
        &[("colour", "green"), ("app.json", "[]")],
    ));
    wait_for_colour(&ns, &web, "green");

    ns.annotate(&web, "restamp.dev/hold", Some("true"));
    ns.set(&config, "colour", "blue");
    ns.wait_for_state(&web, "Held");
    ns.barrier();
    assert_eq!(colour(&ns, &web).as_deref(), Some("green"));
    ns.annotate(&web, "restamp.dev/hold", None);
    wait_for_colour(&ns, &web, "blue");

    let slot = copy_of(&ns.get(&web), &config).unwrap();
    ns.set(&config, "app.json", "{");
    ns.wait_for_event(&web, "Held", "JSON check");
    ns.delete(&slot);
    ns.wait_for(&slot, "to be made again", |live| {
        live["data"]["app.json"] == "[]"
    });

    ns.unset(&config, "app.json");
    until("the key to go", || {
        ns.get(&slot)["data"]["app.json"].is_null()
    });
    ns.wait_for_state(&web, "Current");
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn a_release_gets_a_slot_of_its_own_and_leaves_the_old_pods_their_files() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = reloading(&ns);
    let old = copy_of(&ns.get(&web), &config).unwrap();
    release(&ns, &web.clone().image("localhost/app:2"));
    ns.set(&config, "colour", "green");
    wait_for_colour(&ns, &web, "green");
    assert_eq!(ns.get(&old)["data"]["colour"], "red");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn an_undo_writes_no_source_and_the_next_change_brings_reloads_back() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let (config, web) = reloading(&ns);
    wait_for_delivery(&ns, &web, 1);
    ns.set(&config, "colour", "green");
    wait_for_colour(&ns, &web, "green");
    wait_for_delivery(&ns, &web, 2);

    ns.restamp(&["undo", "deploy/web", "--yes"]).succeed();
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    assert_eq!(ns.get(&config)["data"]["colour"], "green");
    assert!(is_rejected(&ns, &web));
    for next in ["blue", "black"] {
        ns.set(&config, "colour", next);
        wait_for_colour(&ns, &web, next);
    }
    ns.expect_rollouts(&[(&web, 3)]);
}
