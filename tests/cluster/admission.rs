//! The admission rules, through the real API server. Unless a test starts one, no daemon is running.

use restamp_kit::{
    ENABLED, Object, RECORD, STAMP, config_map, cron_job, daemon_set, deployment, job, json, rule,
    stateful_set,
};

use crate::{App, install, namespace, webhook_alone};

fn marks(object: &Object) -> (Option<&str>, Option<&str>) {
    (object.stamp(), object.record())
}

#[test]
fn creation_writes_stamp_and_record_in_the_first_revision() {
    let ns = namespace();
    let _servers = install(&ns);
    let App {
        config,
        password,
        web,
    } = App::new();
    ns.create_all([&config, &password]);
    let others = [stateful_set("db"), daemon_set("agent")]
        .map(|workload| workload.env_from(&config).mount(&password));
    for workload in [&web, &others[0], &others[1]] {
        let created = ns.create(workload);
        assert!(
            created.stamp().is_some() && created.record().is_some(),
            "{created:?}"
        );
    }
    ns.expect_rollouts(&[(&web, 1), (&others[0], 1), (&others[1], 1)]);

    ns.set(&password, "password", "second");
    ns.expect_rollouts(&[(&web, 2), (&others[0], 2), (&others[1], 2)]);
}

#[test]
fn a_template_change_carries_fresh_config_with_it() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App {
        config,
        password,
        web,
    } = App::create(&ns);
    let others = [stateful_set("db"), daemon_set("agent")]
        .map(|workload| workload.env_from(&config).mount(&password));
    ns.create_all(&others);
    let workloads = [&web, &others[0], &others[1]];
    let before = workloads.map(|workload| ns.get(workload));
    for workload in workloads {
        ns.wait_for_rollouts(workload, 1);
    }

    ns.set(&config, "colour", "green");
    ns.set(&password, "password", "second");
    for (workload, before) in workloads.into_iter().zip(before) {
        let after = ns.apply(&workload.clone().image("localhost/app:2"));
        assert_ne!(after.stamp(), before.stamp());
        assert_ne!(after.record(), before.record());
    }
    let _daemon = ns.daemon();
    ns.expect_rollouts(&workloads.map(|workload| (workload, 2)));
}

#[test]
fn pointing_at_another_config_map_is_one_rollout() {
    let ns = namespace();
    let _servers = install(&ns);
    let (old, new) = (
        config_map("old", &[("k", "1")]),
        config_map("new", &[("k", "2")]),
    );
    let web = deployment("web");
    ns.create_all([&old, &new, &web.clone().env_from(&old)]);
    ns.wait_for_rollouts(&web, 1);

    ns.replace(&web.clone().env_from(&new));
    ns.set(&old, "k", "no longer read");
    ns.expect_rollouts(&[(&web, 2)]);
    ns.set(&new, "k", "3");
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn any_other_update_keeps_the_old_values_and_the_change_stays_due() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App { config, web, .. } = App::create(&ns);
    let before = ns.get(&web);
    ns.set(&config, "colour", "green");

    let updates = [
        ns.patch(&web, &json!({"spec": {"replicas": 1}})),
        ns.replace(&web.clone().label("team", "blue")),
        ns.annotate(&web, RECORD, None),
        ns.annotate(&web, RECORD, Some("{}")),
        ns.patch(
            &web,
            &json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
        ),
    ];
    for after in &updates {
        assert_eq!(marks(after), marks(&before));
    }
    assert_eq!(ns.rollouts(&web), 1);

    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn an_absent_stamp_stays_absent() {
    let ns = namespace();
    let App { web, .. } = App::create(&ns);
    let _webhook = ns.webhook();
    assert_eq!(
        marks(&ns.replace(&web.clone().label("team", "blue"))),
        (None, None)
    );
    let forged = web
        .clone()
        .annotate_template(STAMP, "mine")
        .annotate(RECORD, "mine");
    assert_eq!(marks(&ns.replace(&forged)), (None, None));
    assert_eq!(ns.rollouts(&web), 1);
}

#[test]
fn overriding_an_incoming_stamp_warns_and_names_undo() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App { web, .. } = App::create(&ns);
    let before = ns.get(&web);
    let reply = ns.api().request(
        "PUT",
        &ns.path(&web),
        &web.clone().annotate_template(STAMP, "mine"),
    );
    assert_eq!(Object(reply.json()).stamp(), before.stamp());
    assert!(reply.warns(&["restamp undo"]), "{:?}", reply.warnings);
}

#[test]
fn the_field_manager_restamp_passes_untouched() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App { web, .. } = App::create(&ns);
    ns.wait_for_rollouts(&web, 1);
    let patch = json!({
        "metadata": {"annotations": {RECORD: "as given"}},
        "spec": {"template": {"metadata": {"annotations": {STAMP: "as given"}}}},
    });
    let reply = ns.api().request(
        "PATCH",
        &format!("{}?fieldManager=restamp", ns.path(&web)),
        &patch,
    );
    assert_eq!(
        marks(&Object(reply.json())),
        (Some("as given"), Some("as given"))
    );
    assert_eq!(ns.rollouts(&web), 2);
}

#[test]
fn opting_out_drops_the_stamp_only_with_the_next_rollout() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App { web, .. } = App::create(&ns);
    let before = ns.get(&web);
    assert_eq!(
        ns.annotate(&web, ENABLED, Some("false")).stamp(),
        before.stamp()
    );
    assert_eq!(ns.rollouts(&web), 1);

    assert_eq!(
        marks(&ns.apply(&web.clone().image("localhost/app:2"))),
        (None, None)
    );
    assert_eq!(ns.rollouts(&web), 2);
}

#[test]
fn a_template_change_that_spares_some_pods_delivers_nothing() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let config = config_map("settings", &[("colour", "red")]);
    let workloads = [
        stateful_set("on-delete").with("/spec/updateStrategy/type", "OnDelete"),
        stateful_set("partition").replicas(2).with(
            "/spec/updateStrategy",
            json!({"rollingUpdate": {"partition": 1}}),
        ),
        daemon_set("on-delete").with("/spec/updateStrategy/type", "OnDelete"),
    ]
    .map(|workload| workload.env_from(&config));
    ns.create(&config);
    let before = workloads.each_ref().map(|workload| ns.create(workload));

    ns.set(&config, "colour", "green");
    for (workload, before) in workloads.into_iter().zip(before) {
        assert!(before.record().is_some());
        assert_eq!(
            marks(&ns.apply(&workload.image("localhost/app:2"))),
            marks(&before),
            "{}",
            before.id()
        );
    }
}

#[test]
fn sources_are_read_live() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App {
        config,
        password,
        web,
    } = App::new();
    ns.create_all([&config, &password]);
    let stamp_after = |source: &Object, value: usize| {
        ns.set(source, "round", &value.to_string());
        Object(ns.post(&web, "dryRun=All").json())
            .stamp()
            .unwrap()
            .to_owned()
    };
    let stamps: std::collections::BTreeSet<_> = (0..20)
        .map(|n| stamp_after([&config, &password][n % 2], n))
        .collect();
    assert_eq!(stamps.len(), 20);
}

#[test]
fn a_dry_run_gets_the_real_answer_and_has_no_side_effects() {
    let ns = namespace();
    let _webhook = ns.webhook();
    let App {
        config,
        password,
        web,
    } = App::new();
    ns.create_all([&config, &password]);
    let dry = Object(ns.post(&web, "dryRun=All").json());
    assert!(dry.record().is_some());
    assert_eq!(marks(&ns.create(&web)), marks(&dry));
    assert_eq!(
        ns.list("v1", "Secret").len(),
        1,
        "the webhook must not make the key"
    );
}

#[test]
fn it_needs_only_get_and_reads_no_source_for_other_updates() {
    let ns = namespace();
    let daemon = ns.daemon();
    ns.wait_for_key();
    drop(daemon);
    let account = ns.account(
        "webhook",
        &[rule("", "configmaps secrets namespaces", "get")],
    );
    let _webhook = ns
        .launch("webhook")
        .account(&account)
        .serve()
        .registered(&ns, "Fail");
    let App {
        config,
        password,
        web,
    } = App::new();
    let web = web.annotate("restamp.dev/include", "configmap/extra-*");
    ns.create_all([&config, &password]);
    assert!(ns.create(&web).stamp().is_some());
    let reads = account.requests();
    assert!(
        reads
            .iter()
            .all(|request| request.starts_with("get ") && !request.contains('*')),
        "{reads:?}"
    );
    assert!(reads.contains(&"get secrets/db".into()), "{reads:?}");

    ns.patch(&web, &json!({"spec": {"minReadySeconds": 5}}));
    ns.replace(&web);
    assert_eq!(account.requests()[reads.len()..], [""; 0]);
}

#[test]
fn a_source_that_it_cannot_read_is_allowed_with_a_warning_and_keeps_its_digest() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App { password, web, .. } = App::adopted(&ns);
    drop(daemon);
    let account = ns.account("webhook", &[rule("", "configmaps namespaces", "get")]);
    let _webhook = ns
        .launch("webhook")
        .account(&account)
        .serve()
        .registered(&ns, "Fail");

    let reply = ns.api().apply(
        ns.name(),
        &web.clone().image("localhost/app:2"),
        "fieldManager=test",
    );
    assert!(
        reply.is_success() && !reply.warnings.is_empty(),
        "{reply:?}"
    );
    ns.wait_for_rollouts(&web, 2);

    ns.set(&password, "password", "second");
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn past_its_deadline_it_allows_keeps_the_old_values_and_warns() {
    let ns = namespace();
    let daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    drop(daemon);
    let before = ns.get(&web);
    let _webhook = ns
        .launch("webhook")
        .args(["--deadline", "0s"])
        .serve()
        .registered(&ns, "Fail");

    ns.set(&config, "colour", "blue");
    let reply = ns
        .api()
        .request("PUT", &ns.path(&web), &web.clone().image("localhost/app:2"));
    assert_eq!(marks(&Object(reply.json())), marks(&before));
    assert!(reply.warns(&["daemon"]), "{:?}", reply.warnings);
}

#[test]
fn a_dead_webhook_fails_no_write_and_the_daemon_takes_over() {
    let ns = namespace();
    let mut webhook = ns.launch("webhook").serve().registered(&ns, "Ignore");
    webhook.server.process.kill();
    let _daemon = ns.daemon();
    let App { config, web, .. } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn replica_sets_and_the_templates_of_existing_jobs_are_never_touched() {
    let ns = namespace();
    let mut webhook = ns.launch("webhook").serve();
    let rules = json!([{"operations": ["*"], "apiGroups": ["apps", "batch"], "apiVersions": ["*"], "resources": ["*/*"]}]);
    webhook.registration = Some(ns.register(
        "all",
        &webhook.url(),
        &webhook.authority.pem(),
        &json!({"rules": rules}),
    ));
    let App { config, web, .. } = App::create(&ns);
    let bare = ns.create(
        &deployment("bare")
            .with("/kind", "ReplicaSet")
            .env_from(&config),
    );
    assert_eq!(marks(&bare), (None, None));

    let batch = [job("once").with("/spec/suspend", true), cron_job("nightly")]
        .map(|job| ns.create(&job.env_from(&config)));
    ns.set(&config, "colour", "green");
    for before in &batch {
        assert_eq!(
            ns.annotate(before, "note", Some("edited")).template(),
            before.template()
        );
    }
    assert_eq!(ns.rollouts(&web), 1);
    ns.delete(&web);
}

#[test]
fn a_record_that_would_not_fit_is_left_out_with_a_warning() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App {
        config,
        password,
        web,
    } = App::new();
    ns.create_all([&config, &password]);
    let reply = ns.post(&web.annotate("filler", &"x".repeat(256 * 1024 - 20)), "");
    assert_eq!(Object(reply.json()).record(), None);
    assert!(reply.warns(&["record"]), "{:?}", reply.warnings);
}

#[test]
fn more_than_500_sources_are_refused_without_denying_the_write() {
    let ns = namespace();
    let _webhook = ns.webhook();
    let web = (0..501).fold(deployment("web"), |web, n| {
        web.optional_env_from(&config_map(&format!("c{n}"), &[]))
    });
    let reply = ns.post(&web, "");
    assert_eq!(Object(reply.json()).stamp(), None);
    assert!(reply.warns(&["500"]), "{:?}", reply.warnings);
}

#[test]
fn a_bad_annotation_warns_with_the_nearest_valid_one() {
    let ns = namespace();
    let _webhook = ns.webhook();
    for (key, value, hint) in [
        ("restamp.dev/stratgy", "rollout", "restamp.dev/strategy"),
        ("restamp.dev/strategy", "rolout", "rollout"),
        ("restamp.dev/enabled", "ture", "true"),
        ("restamp.dev/debounce", "soon", "soon"),
        ("restamp.dev/include", "confgmap/app", "configmap"),
        ("restamp.dev/strategy", "trigger", "trigger"),
    ] {
        let reply = ns.post(&deployment("web").annotate(key, value), "dryRun=All");
        assert!(
            reply.is_success() && reply.warns(&[key, hint]),
            "{key}: {value} gave {:?}",
            reply.warnings
        );
    }
    let kindly = deployment("web")
        .annotate(ENABLED, " Yes ")
        .annotate("restamp.dev/exclude", "ConfigMap/a,\n SECRET/b,");
    let kindly = kindly
        .optional_env_from(&config_map("a", &[]))
        .optional_env_from(&restamp_kit::secret("b", &[]));
    assert_eq!(ns.post(&kindly, "dryRun=All").warnings, [""; 0]);
}
