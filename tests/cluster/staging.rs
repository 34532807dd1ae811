//! Staging, halts, holds, windows and reverts, with the real controllers. The tests play kubelet.

use restamp_kit::{Cluster, Namespace, Object, Server, Value, config_map, deployment, json, until};

use crate::{App, RESTAMP, adopt, judging::wait_for_verdict, namespace};

const STAGED: [&str; 4] = ["--max-concurrent", "2", "--soak", "300ms"];

/// Healthy readers of one ConfigMap, and a daemon that stages them.
fn readers<const N: usize>(ns: &Namespace, names: [&str; N]) -> (Object, [Object; N], Server) {
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let readers = names.map(|name| ns.create(&deployment(name).replicas(1).env_from(&config)));
    for reader in &readers {
        ns.finish_rollout(reader);
    }
    let daemon = ns.daemon_with(&STAGED);
    for reader in &readers {
        ns.wait_for_record(reader);
    }
    (config, readers, daemon)
}

/// Gives the pod of the workload's present template this container state.
fn report(ns: &Namespace, workload: &Object, state: &Value) {
    let stamp = ns.get(workload).stamp().map(str::to_owned);
    let ours = |pod: &Object| {
        pod["metadata"]["labels"]["app"] == workload.name()
            && pod.annotation(restamp_kit::STAMP) == stamp.as_deref()
    };
    let pod = restamp_kit::eventually("its pod", || ns.list("v1", "Pod").into_iter().find(ours));
    let container = json!({"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
    assert!(
        ns.api()
            .request("PATCH", &format!("{}/status", ns.path(&pod)), &status)
            .is_success()
    );
}

pub fn crash(ns: &Namespace, workload: &Object, rollouts: u64) {
    ns.wait_for_rollouts(workload, rollouts);
    report(
        ns,
        workload,
        &json!({"waiting": {"reason": "CrashLoopBackOff"}}),
    );
    // Status sees the crash at once, but there is no halt until the daemon has seen it too.
    wait_for_verdict(ns, workload, "failed");
    ns.wait_for_state(workload, "Failed");
}

#[test]
fn a_failure_halts_the_others_loudly_until_the_fix_has_worked() {
    let ns = namespace();
    let (config, [a, b, c], daemon) = readers(&ns, ["a", "b", "c"]);
    let _webhook = ns.webhook();
    let idle = deployment("idle").env_from(&config);
    adopt(&ns, &[&idle]);
    ns.set(&config, "colour", "bad");
    crash(&ns, &a, 2);
    for held in [&b, &c, &idle] {
        ns.wait_for_event(held, "Halted", "Deployment/a");
    }
    assert!(ns.status(&b)["reason"].to_string().contains("revert"));
    until("the metric", || {
        daemon.metric("restamp_halted_workloads", &[]) >= 3.0
    });
    assert!(!ns.restamp(&["status", "--wait"]).output().status.success());
    let scaled = ns.api().request(
        "PATCH",
        &format!("{}?dryRun=All", ns.path(&b)),
        &json!({"spec": {"replicas": 2}}),
    );
    assert!(
        scaled.warns(&["configmap/settings", "revert"]),
        "{:?}",
        scaled.warnings
    );

    drop(daemon);
    ns.set(&config, "colour", "worse");
    let _daemon = ns.daemon_with(&STAGED);
    crash(&ns, &a, 3);
    ns.expect_rollouts(&[(&b, 1), (&c, 1), (&idle, 1)]);

    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&a, 4);
    ns.finish_rollout(&a);
    ns.expect_rollouts(&[(&a, 4), (&b, 2), (&c, 2), (&idle, 2)]);
    ns.wait_for_event(&a, "Recovered", "configmap/settings");
}

#[test]
fn one_new_reader_goes_first_when_the_culprit_is_deleted_or_excused() {
    let ns = namespace();
    let (config, [a, b, c, d], _daemon) = readers(&ns, ["a", "b", "c", "d"]);
    ns.set(&config, "colour", "bad");
    crash(&ns, &a, 2);
    for held in [&b, &c, &d] {
        ns.wait_for_state(held, "Held");
    }

    ns.delete(&a);
    crash(&ns, &b, 2);
    ns.expect_rollouts(&[(&c, 1), (&d, 1)]);

    ns.restamp(&["proceed", "configmap/settings"]).succeed();
    ns.expect_rollouts(&[(&c, 2), (&d, 1)]);
    ns.finish_rollout(&c);
    ns.expect_rollouts(&[(&b, 2), (&d, 2)]);
}

#[test]
fn watch_shows_a_change_moving_through_its_readers_in_their_order() {
    let ns = namespace();
    let (config, [a, b], _daemon) = readers(&ns, ["a", "b"]);
    ns.annotate(&b, "restamp.dev/order", Some("-1"));
    ns.barrier();
    let watch = ns.restamp(&["status", "--watch"]).spawn();
    let shows = |words: [&str; 2]| {
        until("status to show it", || {
            watch
                .stdout()
                .lines()
                .any(|line| words.iter().all(|word| line.contains(word)))
        })
    };
    shows(["Deployment/a", "Current"]);
    ns.set(&config, "colour", "green");
    shows(["Deployment/b", "Rolling"]);
    shows(["Pending", "Deployment/b goes first"]);
    ns.finish_rollout(&b);
    shows(["Deployment/a", "Rolling"]);
    ns.expect_rollouts(&[(&a, 2), (&b, 2)]);
}

#[test]
fn holds_and_windows_gather_changes_into_one_restart_and_never_delay_a_deploy() {
    let ns = namespace();
    let _servers = crate::install(&ns);
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    ns.restamp(&["hold", "deploy/web"]).succeed();
    ns.set(&config, "colour", "green");
    ns.set(&password, "password", "second");
    ns.wait_for_event(&web, "Held", "restamp.dev/hold");
    ns.restamp(&["hold"]).succeed();
    ns.restamp(&["unhold", "deploy/web"]).succeed();
    ns.wait_for_event(&web, "Held", "its namespace");
    ns.annotate(&web, "restamp.dev/window", Some("Someday"));
    ns.restamp(&["unhold"]).succeed();
    ns.wait_for_event(&web, "Held", "is not a day");

    let hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600;
    ns.annotate(
        &web,
        "restamp.dev/window",
        Some(&format!(
            "{}:00-{}:00 UTC",
            (hour + 3) % 24,
            (hour + 4) % 24
        )),
    );
    ns.wait_for_event(&web, "Waiting", "window");
    assert!(
        ns.status(&web)["until"]
            .to_string()
            .contains(&format!("T{:02}:00:00Z", (hour + 3) % 24))
    );
    ns.expect_rollouts(&[(&web, 1)]);
    ns.annotate(&web, "restamp.dev/window", Some("00:00-24:00"));
    ns.expect_rollouts(&[(&web, 2)]);

    ns.restamp(&["hold", "deploy/web"]).succeed();
    ns.set(&config, "colour", "blue");
    ns.apply(&web.clone().image("localhost/app:2"));
    ns.restamp(&["unhold", "deploy/web"]).succeed();
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn the_emergency_stop_outlasts_a_sync_and_leaves_other_holds_in_place() {
    let ns = Namespace::new(&Cluster::start().unwrap(), RESTAMP);
    let _daemon = ns.launch("daemon").args(["--all-namespaces"]).start();
    let App { config, web, .. } = App::adopted(&ns);
    let held = deployment("held")
        .env_from(&config)
        .annotate("restamp.dev/hold", "true");
    adopt(&ns, &[&held]);
    ns.restamp(&["hold", "-A"]).succeed();
    let from_git = ns
        .object()
        .label(restamp_kit::ENABLED, "true")
        .annotate("restamp.dev/hold", "false");
    assert!(
        ns.api()
            .apply(
                "",
                &from_git,
                "fieldManager=kustomize-controller&force=true"
            )
            .is_success()
    );
    ns.set(&config, "colour", "green");
    ns.wait_for_event(&web, "Held", "unhold -A");
    assert_eq!(ns.rollouts(&web), 1);
    ns.restamp(&["unhold", "-A"]).succeed();
    ns.expect_rollouts(&[(&web, 2), (&held, 1)]);
}

#[test]
fn a_revert_restarts_a_workload_only_if_a_pod_started_in_between() {
    let ns = namespace();
    let _servers = crate::install(&ns);
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let [old, new] = ["old", "new"].map(|name| {
        ns.create(
            &deployment(name)
                .replicas(1)
                .env_from(&config)
                .annotate("restamp.dev/hold", "true"),
        )
    });
    report(
        &ns,
        &old,
        &json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}}),
    );
    ns.set(&config, "colour", "green");
    for held in [&old, &new] {
        ns.wait_for_event(held, "Held", "settings");
    }
    let now = ns.create(&config_map("clock", &[]))["metadata"]["creationTimestamp"].clone();
    report(&ns, &new, &json!({"running": {"startedAt": now}}));

    ns.set(&config, "colour", "red");
    for held in [&old, &new] {
        ns.annotate(held, "restamp.dev/hold", None);
    }
    ns.expect_rollouts(&[(&new, 2), (&old, 1)]);
    ns.wait_for_event(&new, "Restarted", "started in between");
}
