//! `undo` with a source as the target, and the advice of an undo that is refused.

use restamp_kit::{config_map, deployment, json, secret, until};

use super::{SHARED, break_first, column, fleet, history::fared, staged, write};
use crate::{
    adopt,
    history::{refused, set_image, wait_for_delivery},
    namespace,
};

#[test]
fn one_undo_ends_the_outage_and_a_second_warns_of_the_content_that_failed() {
    let ns = namespace();
    let _daemon = staged(&ns);
    let (config, readers) = fleet(&ns, ["a", "b"]);
    refused(&ns, &["undo", SHARED, "--yes"], "nothing to undo");
    break_first(&ns, &config, &readers);
    let [a, b] = &readers;
    wait_for_delivery(&ns, a, 2);

    let plan = ns.restamp(&["undo", SHARED, "--dry-run"]).succeed().stdout;
    assert!(
        ["-bad", "+red", "Deployment/a, Deployment/b"]
            .iter()
            .all(|part| plan.contains(part)),
        "{plan}"
    );
    refused(&ns, &["undo", SHARED], "--yes");
    assert_eq!(ns.get(&config)["data"]["colour"], "bad");

    let mut undo = ns.restamp(&["undo", SHARED, "--yes", "--wait"]).spawn();
    until("the undo to end", || {
        ns.mark_pods_ready();
        !undo.is_running()
    });
    let output = undo.wait();
    assert!(output.status.success(), "{output}");
    assert_eq!(
        ns.get(&config)["data"],
        json!({"colour": "red", "size": "9"})
    );
    ns.expect_rollouts(&[(a, 3), (b, 1)]);

    fared(&ns, SHARED, &json!(["passed", "failed", null]));
    for target in [SHARED, "deploy/a"] {
        let second = ns.restamp(&["undo", target, "--dry-run"]).succeed();
        assert!(
            second.stdout.contains("+bad")
                && second.stderr.contains("has failed before: Deployment/a"),
            "{second}"
        );
    }
}

#[test]
fn only_the_last_change_goes_back_whichever_keys_each_reader_has() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map(
        "shared",
        &[("colour", "red"), ("size", "9"), ("unread", "old")],
    );
    let [paint, measure] = [("paint", "colour"), ("measure", "size")]
        .map(|(name, key)| deployment(name).env(&config, key));
    adopt(&ns, &[&config, &paint, &measure]);
    for reader in [&paint, &measure] {
        wait_for_delivery(&ns, reader, 1);
    }
    ns.set(&config, "size", "10");
    wait_for_delivery(&ns, &measure, 2);
    next_second();
    ns.patch(
        &config,
        &json!({"data": {"colour": "green", "unread": "new"}}),
    );
    wait_for_delivery(&ns, &paint, 2);

    ns.restamp(&["undo", SHARED, "--yes"]).succeed();
    assert_eq!(
        ns.get(&config)["data"],
        json!({"colour": "red", "size": "10", "unread": "new"})
    );
    ns.expect_rollouts(&[(&paint, 3), (&measure, 2)]);
}

#[test]
fn a_release_whose_secret_came_after_its_deployment_is_undone_as_the_refusal_says() {
    let ns = namespace();
    let _servers = crate::install(&ns);
    let password = secret("db", &[("password", "first")]);
    let web = deployment("web").image("app:1").env_from(&password);
    adopt(&ns, &[&password, &web]);
    wait_for_delivery(&ns, &web, 1);
    ns.wait_for_rollouts(&web, 1);
    set_image(&ns, &web, "app:2");
    wait_for_delivery(&ns, &web, 2);
    ns.wait_for_rollouts(&web, 2);
    ns.set(&password, "password", "second");
    ns.wait_for_rollouts(&web, 3);

    refused(
        &ns,
        &["undo", "secret/db", "--yes"],
        "daemon.history.secrets",
    );
    refused(
        &ns,
        &["undo", "deploy/web", "--yes"],
        "--keep SOURCE leaves that source as it is, and undoes the change before it",
    );
    ns.restamp(&["undo", "deploy/web", "--yes", "--keep", "secret/db"])
        .succeed();
    assert_eq!(
        ns.get(&web).template()["spec"]["containers"][0]["image"],
        "app:1"
    );
    ns.expect_rollouts(&[(&web, 4)]);
}

#[test]
fn an_undo_dates_its_write_and_leaves_an_older_change_that_a_held_reader_lacks() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = ns.create(&config_map("shared", &[("colour", "red"), ("size", "9")]));
    let held = deployment("held")
        .env(&config, "size")
        .annotate("restamp.dev/hold", "true");
    let paint = deployment("paint").env(&config, "colour");
    adopt(&ns, &[&held, &paint]);
    for reader in [&held, &paint] {
        wait_for_delivery(&ns, reader, 1);
    }
    ns.set(&config, "size", "10");
    ns.wait_for_event(&held, "Held", "hold");
    next_second();
    write(&ns, &config, "pipeline", "colour", "green");
    wait_for_delivery(&ns, &paint, 2);
    next_second();

    ns.restamp(&["undo", SHARED, "--yes"]).succeed();
    assert_eq!(
        ns.get(&config)["data"],
        json!({"colour": "red", "size": "10"})
    );
    let items = fared(&ns, SHARED, &json!(["delivered", "delivered", null, null]));
    assert_eq!(column(&items[..2], "by"), json!(["restamp", "pipeline"]));
    let applied = ns.api().apply(
        ns.name(),
        &config_map("shared", &[("colour", "blue")]),
        "fieldManager=helm",
    );
    assert!(applied.is_success(), "{applied:?}");
    assert!(
        ns.get(&config)["metadata"]["managedFields"]
            .to_string()
            .contains("\"restamp\"")
    );
}

#[test]
fn an_undo_never_empties_a_secret_that_has_no_snapshot() {
    let ns = namespace();
    let _daemon = ns.daemon();
    ns.wait_for_key();
    let password = secret("db", &[("password", "only copy")]);
    let web = deployment("web").optional_env_from(&password);
    adopt(&ns, &[&web]);
    wait_for_delivery(&ns, &web, 1);
    ns.create(&password);
    wait_for_delivery(&ns, &web, 2);
    refused(
        &ns,
        &["undo", "secret/db", "--yes"],
        "what removing them would lose",
    );
}

/// Kubernetes dates a write to the second.
fn next_second() {
    let second = jiff::Timestamp::now().as_second();
    until("the next second", || {
        jiff::Timestamp::now().as_second() > second
    });
}
