//! The daemon's rules. Unless a test starts one, there is no webhook.

use restamp_kit::pki::Authority;
use restamp_kit::receiver::Receiver;
use restamp_kit::{
    Object, RECORD, Value, config_map, cron_job, daemon_set, deployment, job, json, secret,
    stateful_set,
};

use crate::{App, adopt, install, namespace};

#[test]
fn a_workload_without_a_record_is_adopted_and_not_restarted() {
    let ns = namespace();
    let App { config, web, .. } = App::create(&ns);
    let (db, agent) = (
        stateful_set("db").env_from(&config),
        daemon_set("agent").mount(&config),
    );
    ns.create_all([&db, &agent]);
    let _daemon = ns.daemon();
    for workload in [&web, &db, &agent] {
        assert_eq!(ns.wait_for_record(workload).stamp(), None);
        ns.wait_for_event(workload, "Adopted", "");
    }
    ns.expect_rollouts(&[(&web, 1), (&db, 1), (&agent, 1)]);
}

#[test]
fn a_change_restarts_each_reader_once_and_says_why() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    let (db, agent, idle) = (
        stateful_set("db").env_from(&config),
        daemon_set("agent").mount(&config),
        deployment("idle"),
    );
    ns.create(&idle);
    adopt(&ns, &[&db, &agent]);

    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2), (&db, 2), (&agent, 2), (&idle, 1)]);
    ns.set(&password, "password", "second");
    ns.expect_rollouts(&[(&web, 3), (&db, 2), (&agent, 2), (&idle, 1)]);

    assert!(
        !ns.wait_for_event(&web, "Restarted", "configmap/settings")
            .contains("secret/db")
    );
    ns.wait_for_event(&web, "Restarted", "secret/db");
}

#[test]
fn it_writes_as_restamp_and_leaves_nothing_but_annotations() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2)]);

    let live = ns.get(&web);
    assert!(
        restamp_kit::api::items(&live["metadata"]["managedFields"])
            .iter()
            .any(|set| set["manager"] == "restamp")
    );
    for object in [live, ns.get(&config), ns.get(&password)] {
        assert_eq!(
            (
                &object["metadata"]["finalizers"],
                &object["metadata"]["ownerReferences"]
            ),
            (&Value::Null, &Value::Null)
        );
    }
}

#[test]
fn reverting_config_returns_to_the_earlier_replica_set() {
    let ns = namespace();
    let _servers = install(&ns);
    let App { config, web, .. } = App::create(&ns);
    ns.wait_for_rollouts(&web, 1);
    let first = ns.get(&web);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    ns.set(&config, "colour", "red");
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(ns.get(&web).stamp(), first.stamp());
    assert_eq!(ns.revisions(&web).len(), 2);
}

#[test]
fn a_change_made_while_it_is_down_is_delivered_once() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App { password, web, .. } = App::adopted(&ns);
    drop(daemon);
    ns.set(&password, "password", "second");
    ns.set(&password, "password", "third");
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn restarting_or_reconfiguring_it_restarts_and_rewrites_nothing() {
    let ns = namespace();
    let mut daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2)]);
    let before = ns.get(&web);
    assert!(daemon.terminate().status.success());

    let _daemon = ns.daemon_with(&[
        "--debounce",
        "100ms",
        "--max-wait",
        "10s",
        "--unlabelled-namespaces",
        "all",
    ]);
    let _webhook = ns.webhook();
    ns.expect_rollouts(&[(&web, 2)]);
    assert_eq!(
        ns.get(&web)["metadata"]["generation"],
        before["metadata"]["generation"]
    );
}

#[test]
fn a_record_lost_to_a_replace_comes_back_from_memory() {
    let ns = namespace();
    let mut daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    ns.barrier();
    let before = ns.get(&web);
    assert_eq!(ns.replace(&web).record(), None);
    assert_eq!(ns.wait_for_record(&web).record(), before.record());
    ns.expect_rollouts(&[(&web, 1)]);

    // Adopting afresh would take the new content for the old, and miss this.
    daemon.process.signal("STOP");
    ns.set(&config, "colour", "green");
    ns.replace(&web);
    daemon.process.signal("CONT");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_workload_made_again_under_the_same_name_starts_afresh() {
    let ns = namespace();
    let mut daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    daemon.process.signal("STOP");
    ns.delete(&web);
    ns.set(&config, "colour", "green");
    ns.create(&web);
    daemon.process.signal("CONT");
    ns.wait_for_record(&web);
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn a_workload_owned_by_another_is_left_to_its_owner() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    let owned_by = |name: &str, owner: Object| {
        let link = json!({
            "apiVersion": owner.api_version(), "kind": owner.kind(), "name": owner.name(),
            "uid": owner["metadata"]["uid"], "controller": true,
        });
        deployment(name)
            .env_from(&config)
            .with("/metadata/ownerReferences/-", link)
    };
    let (child, operated) = (
        owned_by("child", ns.get(&web)),
        owned_by("operated", ns.get(&config)),
    );
    ns.create(&child);
    adopt(&ns, &[&operated]);
    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2), (&child, 1), (&operated, 2)]);
}

#[test]
fn an_optional_source_or_key_appearing_or_going_is_a_change() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (extra, flags) = (
        secret("extra", &[("k", "v")]),
        config_map("flags", &[("other", "x")]),
    );
    let (whole, keyed) = (
        deployment("whole").optional_env_from(&extra),
        deployment("keyed").optional_env(&flags, "beta"),
    );
    adopt(&ns, &[&flags, &whole, &keyed]);

    ns.create(&extra);
    ns.set(&flags, "beta", "");
    ns.expect_rollouts(&[(&whole, 2), (&keyed, 2)]);
    ns.delete(&extra);
    ns.unset(&flags, "beta");
    ns.expect_rollouts(&[(&whole, 3), (&keyed, 3)]);
}

#[test]
fn a_required_source_or_key_that_is_gone_holds_every_restart() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    let keyed = deployment("keyed").env(&config, "colour");
    adopt(&ns, &[&keyed]);

    ns.delete(&password);
    ns.wait_for_event(&web, "Held", "secret/db");
    ns.unset(&config, "colour");
    ns.wait_for_event(&keyed, "Held", "colour");
    ns.expect_rollouts(&[(&web, 1), (&keyed, 1)]);

    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 1), (&keyed, 2)]);
    ns.create(&password);
    ns.expect_rollouts(&[(&web, 2), (&keyed, 2)]);
}

#[test]
fn a_source_made_after_its_workload_is_recorded_without_a_restart() {
    for with_webhook in [false, true] {
        let ns = namespace();
        let (_daemon, _webhook) = (ns.daemon(), with_webhook.then(|| ns.webhook()));
        let App {
            config,
            password,
            web,
        } = App::new();
        adopt(&ns, &[&config, &web]);
        ns.create(&password);
        ns.expect_rollouts(&[(&web, 1)]);
        ns.set(&password, "password", "second");
        ns.expect_rollouts(&[(&web, 2)]);
    }
}

#[test]
fn a_recreated_source_restarts_only_if_its_content_differs() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { password, web, .. } = App::adopted(&ns);
    for (value, rollouts) in [("first", 1), ("second", 2)] {
        ns.delete(&password);
        ns.expect_rollouts(&[(&web, 1)]);
        ns.create(&password.clone().key("password", value));
        ns.expect_rollouts(&[(&web, rollouts)]);
    }
}

#[test]
fn a_paused_deployment_stays_paused_and_rolls_once_on_resume() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    ns.wait_for_rollouts(&web, 1);
    let mut live = ns.patch(&web, &json!({"spec": {"paused": true}}));
    for colour in ["green", "blue"] {
        ns.set(&config, "colour", colour);
        live = ns.wait_for(&web, "to be restamped", |now| now.stamp() != live.stamp());
    }
    ns.expect_rollouts(&[(&web, 1)]);
    assert_eq!(ns.get(&web)["spec"]["paused"], true);

    ns.patch(&web, &json!({"spec": {"paused": false}}));
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn jobs_and_cron_jobs_are_not_run_again() {
    let ns = namespace();
    let _servers = install(&ns);
    let password = ns.create(&secret("db", &[("password", "first")]));
    let batch = [
        job("once"),
        cron_job("nightly"),
        cron_job("suspended").with("/spec/suspend", true),
    ];
    let before = batch.map(|workload| ns.create(&workload.env_from(&password)));
    ns.barrier();
    ns.set(&password, "password", "second");
    ns.barrier();
    for before in before {
        let now = ns.get(&before);
        assert_eq!(
            (&now["metadata"]["uid"], &now["spec"]),
            (&before["metadata"]["uid"], &before["spec"])
        );
    }
    assert_eq!(ns.list("batch/v1", "Job").len(), 1);
}

#[test]
fn a_restart_changes_the_template_even_if_the_stamp_would_be_equal() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    let red = ns.get(&web);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    drop(daemon);

    // The template has green's stamp already, while the record says that the pods have red.
    ns.annotate(&web, RECORD, red.record());
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn one_workload_that_cannot_be_written_delays_no_other_and_is_retried() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    let locked = deployment("a-locked")
        .label("locked", "true")
        .env_from(&config);
    adopt(&ns, &[&locked]);
    ns.wait_for_rollouts(&locked, 1);
    let only_locked = json!({"objectSelector": {"matchLabels": {"locked": "true"}}});
    let authority = Authority::generate();
    let broken = Receiver::start(Some(&authority.issue()), |_| (500, Vec::new()));
    let lock = ns.register("lock", &broken.url(), &authority.pem(), &only_locked);

    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2), (&locked, 1)]);
    drop(lock);
    ns.expect_rollouts(&[(&web, 2), (&locked, 2)]);
}

#[test]
fn an_operator_that_rewrites_its_stateful_set_does_not_undo_the_restart() {
    let ns = namespace();
    let _servers = install(&ns);
    let config = config_map("settings", &[("colour", "red")]);
    let db = stateful_set("db").replicas(2).env_from(&config);
    adopt(&ns, &[&config, &db]);
    ns.finish_rollout(&db);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&db, 2);
    for _ in 0..3 {
        ns.replace(&db);
    }
    ns.finish_rollout(&db);
    ns.expect_rollouts(&[(&db, 2)]);
}

#[test]
fn nothing_hangs_once_restamp_is_gone() {
    let ns = namespace();
    let servers = install(&ns);
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    drop(servers);
    ns.delete(&web);
    restamp_kit::until("the ReplicaSets to be collected", || {
        ns.list("apps/v1", "ReplicaSet").is_empty()
    });
    assert!(ns.find(&web).is_none() && ns.find(&config).is_some() && ns.find(&password).is_some());
    ns.remove();
}
