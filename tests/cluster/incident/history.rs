//! A source's audit trail, and the Events that name its keys and writers.

use restamp_kit::{Namespace, Value, config_map, deployment, eventually, json, secret, until};

use super::{SHARED, break_first, column, fleet, listed, staged, write};
use crate::{adopt, history::wait_for_delivery, namespace, notify::Inbox};

/// The history of `source`, once its versions have these outcomes.
#[track_caller]
pub fn fared(ns: &Namespace, source: &str, outcomes: &Value) -> Vec<Value> {
    eventually(&format!("the outcomes {outcomes}"), || {
        Some(listed(ns, &["history", source])).filter(|items| column(items, "outcome") == *outcomes)
    })
}

#[test]
fn each_version_has_its_writer_keys_readers_and_outcome() {
    let ns = namespace();
    let daemon = staged(&ns);
    let (config, readers) = fleet(&ns, ["a", "b"]);
    assert_eq!(listed(&ns, &["history", SHARED]).len(), 1);
    break_first(&ns, &config, &readers);
    for (reader, reason) in [(0, "Restarted"), (0, "RestartFailed"), (1, "Halted")] {
        ns.wait_for_event(&readers[reader], reason, "; edited: key colour by pipeline");
    }
    let items = fared(&ns, SHARED, &json!(["failed", null]));
    assert_eq!(
        column(items[0]["workloads"].as_array().unwrap(), "workload"),
        json!(["Deployment/a"])
    );

    // What happens while no daemon runs shows at once, and is stored when one is back.
    drop(daemon);
    write(&ns, &config, "kubectl-edit", "size", "10");
    let items = listed(&ns, &["history", SHARED]);
    assert_eq!(
        column(&items[..2], "by"),
        json!(["kubectl-edit", "pipeline"])
    );
    assert_eq!(column(&items, "keys"), json!([["size"], ["colour"], null]));
    let _daemon = staged(&ns);
    fared(&ns, SHARED, &json!(["delivered", "failed", null]));
    let table = ns.restamp(&["history", SHARED]).succeed();
    assert!(
        table.stdout.contains("Deployment/a") && table.stderr.contains("names for itself"),
        "{table}"
    );
}

#[test]
fn a_secrets_trail_names_keys_holds_no_value_and_goes_with_the_secret() {
    let ns = namespace();
    let inbox = Inbox::new(&["200 OK"]);
    let _daemon = ns.daemon_with(&[&format!("--notify-json={}", inbox.url)]);
    ns.wait_for_key();
    let password = secret("db", &[("user", "app"), ("password", "first")]);
    let web = deployment("web").env(&password, "password");
    adopt(&ns, &[&password, &web]);
    write(&ns, &password, "helm", "user", "unread");
    ns.barrier();
    write(&ns, &password, "vault", "password", "hunter2");

    let items = fared(&ns, "secret/db", &json!(["delivered", null, null]));
    assert_eq!(column(&items[..2], "by"), json!(["vault", "helm"]));
    assert_eq!(column(&items[..2], "keys"), json!([["password"], ["user"]]));
    let body = eventually("the notification", || {
        inbox
            .bodies()
            .into_iter()
            .find(|body| body.contains("secret/db"))
    });
    let edits = serde_json::from_str::<Value>(&body).unwrap()["edits"].take();
    assert_eq!(
        edits,
        json!({"secret/db": {"keys": ["password"], "by": ["vault"]}})
    );

    let journal = || {
        ns.list("apps/v1", "ControllerRevision")
            .into_iter()
            .find(|it| it["data"]["source"] == "secret/db")
    };
    let stored = journal().unwrap().0.to_string();
    assert!(
        !stored.contains("hunter2") && !stored.contains("aHVudGVyMg"),
        "{stored}"
    );
    ns.delete(&password);
    until("the journal to go", || journal().is_none());
}

#[test]
fn a_version_that_a_check_refused_stays_in_the_trail() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("shared", &[("app.json", "{}")]);
    let web = deployment("web")
        .mount(&config)
        .annotate("restamp.dev/validate", "true");
    adopt(&ns, &[&config, &web]);
    ns.set(&config, "app.json", "{");
    ns.wait_for_event(&web, "Held", "JSON check");
    ns.set(&config, "app.json", "[]");
    fared(&ns, SHARED, &json!(["delivered", "failedCheck", null]));
}

#[test]
fn a_revision_is_as_old_as_its_last_delivery_and_an_unchanged_secret_needs_no_snapshot() {
    let ns = namespace();
    let _daemon = ns.daemon();
    ns.wait_for_key();
    let (config, password) = (
        config_map("shared", &[("colour", "red")]),
        secret("db", &[("password", "first")]),
    );
    let web = deployment("web").env_from(&config).env_from(&password);
    adopt(&ns, &[&config, &password, &web]);
    wait_for_delivery(&ns, &web, 1);
    for (number, colour) in [(2, "green"), (3, "blue"), (4, "green")] {
        ns.set(&config, "colour", colour);
        wait_for_delivery(&ns, &web, number);
        ns.wait_for_rollouts(&web, number);
    }
    let items = listed(&ns, &["history", "deploy/web"]);
    let time = |item: &Value| {
        item["delivered"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    assert!(time(&items[0]) > time(&items[1]));
    assert_eq!(column(&items, "snapshot"), json!([true, true, true]));

    ns.set(&password, "password", "second");
    ns.wait_for_rollouts(&web, 5);
    assert_eq!(
        listed(&ns, &["history", "deploy/web"])[1]["snapshot"],
        false
    );
}
