//! Reloader's and Wave's annotations, `restamp reloader` and `restamp migrate`, with neither peer running.

use restamp_kit::{
    ENABLED, Namespace, Object, Server, config_map, cron_job, deployment, job, json, rule, secret,
    server::Launch, until,
};

use crate::{adopt, install, namespace};

pub const AUTO: &str = "reloader.stakater.com/auto";
pub const WAVE: &str = "wave.pusher.com/update-on-config-change";
const PAUSE: &str = "deployment.reloader.stakater.com/pause-period";
const PAUSED_AT: &str = "deployment.reloader.stakater.com/paused-at";

/// `restamp reloader` for this namespace alone, as Reloader's chart would set that up.
pub fn drop_in(ns: &Namespace) -> Launch<'_> {
    let pacing = [
        ("RESTAMP_DEBOUNCE", "200ms"),
        ("RESTAMP_MIN_INTERVAL", "0s"),
        ("RESTAMP_MAX_CONCURRENT", "0"),
    ];
    let launch = ns.launch("reloader").env("KUBERNETES_NAMESPACE", ns.name());
    pacing
        .into_iter()
        .fold(launch, |launch, (name, value)| launch.env(name, value))
}

pub fn jobs_of(ns: &Namespace, cron_job: &Object) -> usize {
    ns.owned(&ns.get(cron_job), "batch/v1", "Job").len()
}

#[track_caller]
fn counts(server: &Server, name: &str, label: &str, expected: f64) {
    until(&format!("{name} to be {expected}"), || {
        (server.metric(name, &[label]) - expected).abs() < 0.5
    });
}

#[test]
fn both_dialects_are_stamped_and_restarted() {
    let ns = namespace();
    ns.label(ENABLED, Some("annotated"));
    let _servers = install(&ns);
    let (config, extra) = (
        config_map("app", &[("x", "1"), ("y", "1")]),
        secret("db-main", &[("password", "1")]),
    );
    let auto = deployment("auto")
        .annotate_template(AUTO, "true")
        .env(&config, "x");
    let named = deployment("named").annotate("secret.reloader.stakater.com/reload", "[,db-.*");
    let wave = deployment("wave").annotate(WAVE, "true").env(&config, "x");
    let wave = wave.annotate("wave.pusher.com/extra-secrets", "db-main,kube-system/other");
    let plain = deployment("plain").env_from(&config);
    ns.create_all([&config, &extra, &plain]);
    assert!(ns.create(&auto).stamp().is_some());
    assert!(
        ns.post(&named, "")
            .warns(&["not a valid regular expression"])
    );
    assert!(
        ns.post(&wave, "")
            .warns(&["kube-system/other", "another namespace"])
    );
    ns.wait_for(&named, "to record its match", |live| {
        live.record().is_some_and(|text| text.contains("db-main"))
    });

    ns.set(&config, "y", "2");
    ns.set(&extra, "password", "2");
    ns.expect_rollouts(&[(&auto, 2), (&named, 2), (&wave, 2), (&plain, 1)]);
    assert_eq!(ns.get(&plain).record(), None);
}

#[test]
fn the_drop_in_keeps_probes_events_and_counters() {
    let ns = namespace();
    ns.label(ENABLED, None);
    let flags = [
        "--reload-strategy=annotations",
        "--auto-annotation",
        "example.com/auto",
        "--log-level=info",
    ];
    let server = drop_in(&ns)
        .args(flags)
        .env("METRICS_COUNT_BY_NAMESPACE", "enabled")
        .start();
    server.wait_for_log(&["--reload-strategy has no effect"]);
    assert_eq!(server.admin("/live").status, 200);
    assert!(
        server
            .admin("/metrics")
            .body
            .contains("reloader_reload_executed_total{success=\"false\"} 0")
    );

    let config = config_map("app", &[("x", "1")]);
    let variable = json!({"name": "STAKATER_APP_CONFIGMAP", "value": "earlier"});
    let web = deployment("web")
        .annotate("example.com/auto", "true")
        .with_pod("/containers/0/env/-", variable.clone());
    let (web, usual) = (
        web.env_from(&config),
        deployment("usual").annotate(AUTO, "true").env_from(&config),
    );
    ns.create(&usual);
    adopt(&ns, &[&config, &web]);
    ns.set(&config, "x", "2");
    ns.wait_for_event(
        &web,
        "Reloaded",
        "Changes detected in 'app' of type 'CONFIGMAP'",
    );
    counts(
        &server,
        "reloader_reload_executed_total",
        "success=\"true\"",
        1.0,
    );
    counts(
        &server,
        "reloader_reload_executed_total_by_namespace",
        ns.name(),
        1.0,
    );
    ns.expect_rollouts(&[(&web, 2), (&usual, 1)]);
    assert_eq!(
        ns.get(&web).template()["spec"]["containers"][0]["env"],
        json!([variable])
    );
    assert_eq!(ns.status(&web)["sources"][0]["name"], "app");
}

#[test]
fn jobs_run_only_if_they_ask() {
    let ns = namespace();
    let _server = drop_in(&ns).args(["--auto-reload-all=true"]).start();
    let config = config_map("app", &[("x", "1")]);
    let suspended = cron_job("asks")
        .annotate_template(AUTO, "true")
        .env_from(&config)
        .with("/spec/suspend", true);
    let (silent, web) = (
        cron_job("silent").env_from(&config),
        deployment("web").env_from(&config),
    );
    let (once, again) = (
        job("once").env_from(&config),
        job("again").annotate(AUTO, "true").env_from(&config),
    );
    ns.create_all([&config, &silent, &once]);
    adopt(&ns, &[&suspended, &web, &again]);
    let uid = |job: &Object| ns.find(job).map(|live| live["metadata"]["uid"].clone());
    let before = [uid(&once), uid(&again)];

    ns.set(&config, "x", "2");
    until("the Job to be made again", || {
        uid(&again).is_some_and(|now| Some(now) != before[1])
    });
    until("the CronJob to run", || jobs_of(&ns, &suspended) > 0);
    ns.expect_rollouts(&[(&web, 2)]);
    assert_eq!(
        (jobs_of(&ns, &suspended), jobs_of(&ns, &silent), &uid(&once)),
        (1, 0, &before[0])
    );
}

#[test]
fn a_run_that_reloader_started_is_not_repeated() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("app", &[("a", "0"), ("b", "2")]);
    let report = cron_job("report")
        .annotate(AUTO, "true")
        .annotate("restamp.dev/hold", "true")
        .env_from(&config);
    adopt(&ns, &[&config, &report]);
    let owner = json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "name": "report", "uid": ns.get(&report)["metadata"]["uid"],
    });
    ns.set(&config, "a", "1");
    let mark = json!({"name": "STAKATER_APP_CONFIGMAP", "value": "f83e99e324ba68ccc373a58ef1eb42f8ab88646a"});
    ns.create(
        &job("theirs")
            .with("/metadata/ownerReferences/-", owner)
            .with_pod("/containers/0/env/-", mark),
    );
    ns.annotate(&report, "restamp.dev/hold", None);
    let delivered = |live: &Object| {
        live.record()
            .is_some_and(|text| text.contains("restart") && !text.contains("task"))
    };
    ns.wait_for(&report, "to be delivered", delivered);
    assert_eq!(jobs_of(&ns, &report), 1);

    ns.set(&config, "a", "2");
    until("the next change to run it", || jobs_of(&ns, &report) == 2);
}

#[test]
fn starting_delivers_what_changed_and_nothing_else() {
    let (ns, elsewhere) = (namespace(), namespace());
    let (config, steady) = (
        config_map("app", &[("x", "1")]),
        config_map("steady", &[("x", "1")]),
    );
    let web = deployment("web").annotate(AUTO, "true").env_from(&config);
    let quiet = deployment("quiet").annotate("configmap.reloader.stakater.com/reload", "steady");
    let both = format!("--namespaces={},{}", ns.name(), elsewhere.name());
    let start = || {
        drop_in(&ns)
            .args([
                &both,
                "--reload-on-create=true",
                "--sync-after-restart=true",
            ])
            .start()
    };
    let first = start();
    elsewhere.create(&steady);
    adopt(&ns, &[&config, &steady, &web, &quiet]);
    drop(first);

    ns.set(&config, "x", "2");
    elsewhere.set(&steady, "x", "2");
    let _second = start();
    ns.expect_rollouts(&[(&web, 2), (&quiet, 1)]);
}

#[test]
fn pause_period_waits_without_pausing() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("app", &[("x", "1")]);
    let web = deployment("web")
        .annotate(AUTO, "true")
        .annotate(PAUSE, "1h")
        .env_from(&config);
    adopt(&ns, &[&config, &web]);
    ns.set(&config, "x", "2");
    ns.wait_for_event(&web, "Waiting", "gathers edits for 1h");
    ns.set(&config, "x", "3");
    ns.expect_rollouts(&[(&web, 1)]);
    assert!(ns.get(&web)["spec"]["paused"].is_null());

    ns.annotate(&web, PAUSE, Some("1s"));
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_deployment_that_reloader_left_paused_is_resumed() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let paused = |name| {
        deployment(name)
            .annotate(AUTO, "true")
            .annotate(PAUSE, "1m")
            .with("/spec/paused", true)
    };
    let due = paused("due").annotate(PAUSED_AT, "2020-01-01T00:00:00Z");
    let held = paused("held")
        .annotate(PAUSED_AT, "2020-01-01T00:00:00Z")
        .annotate("restamp.dev/hold", "true");
    let (early, users) = (
        paused("early").annotate(PAUSED_AT, "2999-01-01T00:00:00Z"),
        paused("users"),
    );
    adopt(&ns, &[&held, &early, &users, &due]);

    let resumed =
        |live: &Object| live["spec"]["paused"] != true && live.annotation(PAUSED_AT).is_none();
    ns.wait_for(&due, "to be resumed", resumed);
    ns.barrier();
    assert!(
        [&held, &early, &users]
            .iter()
            .all(|workload| ns.get(workload)["spec"]["paused"] == true)
    );
    ns.annotate(&held, "restamp.dev/hold", None);
    ns.wait_for(&held, "to be resumed", resumed);
}

#[test]
fn ignored_secrets_need_no_permission() {
    let ns = namespace();
    let rules = [
        rule("", "configmaps", "get list watch"),
        rule("", "namespaces", "get"),
        rule("", "events", "create"),
        rule(
            "apps",
            "deployments statefulsets daemonsets",
            "get list watch patch",
        ),
    ];
    let account = ns.account("restamp", &rules);
    let flags = ["--ignore-sources=secrets", "--source-selector=watch=yes"];
    let _daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .args(flags)
        .account(&account)
        .start();
    let _webhook = ns
        .launch("webhook")
        .args(flags)
        .account(&account)
        .serve()
        .registered(&ns, "Fail");
    let (config, password) = (
        config_map("app", &[("x", "1")]).label("watch", "yes"),
        secret("db", &[("x", "1")]),
    );
    let unselected = config_map("other", &[("x", "1")]);
    let web = deployment("web")
        .env_from(&config)
        .env_from(&password)
        .env_from(&unselected);
    ns.create_all([&config, &password, &unselected]);
    assert!(ns.post(&web, "").warnings.is_empty());
    let record = ns.wait_for_record(&web).record().unwrap().to_owned();
    assert!(
        record.contains("configmap/app") && !record.contains("/db") && !record.contains("/other"),
        "{record}"
    );

    ns.set(&config, "x", "2");
    ns.wait_for_rollouts(&web, 2);
    let requests = account.requests();
    assert!(
        requests
            .iter()
            .any(|request| request.contains("configmaps")),
        "{requests:?}"
    );
    assert!(
        requests
            .iter()
            .all(|request| !request.contains(" secrets/")),
        "{requests:?}"
    );
}
