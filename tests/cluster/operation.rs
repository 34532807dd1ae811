//! Running the servers: flags, probes, metrics, logs, certificates and shutdown.

use std::io::{Read, Write};

use restamp_kit::http::Client;
use restamp_kit::pki::Identity;
use restamp_kit::webhook::review;
use restamp_kit::{Cluster, Namespace, Run, Value, Webhook, deployment, scratch, until};

use crate::{App, RESTAMP, install, namespace};

#[test]
fn a_bad_flag_exits_with_one_clear_line() {
    let ns = namespace();
    for (line, cause) in [
        ("daemon -n x --debounce soon", "--debounce"),
        ("daemon -n x --debounce=-5s", "--debounce"),
        ("daemon -n x --max-concurrent many", "--max-concurrent"),
        ("daemon -n x --all-namespaces", "--all-namespaces"),
        ("daemon -n ../x", "../x"),
        (
            "daemon -n x --unlabelled-namespaces some",
            "--unlabelled-namespaces",
        ),
        ("daemon -n x --debonce 5s", "--debonce"),
        (
            "daemon -n x --kubeconfig /absent/kubeconfig",
            "/absent/kubeconfig",
        ),
        ("webhook --listen nowhere", "--listen"),
        (
            "webhook --listen 127.0.0.1:0 --tls-cert /absent/tls.crt --tls-key /absent/tls.key",
            "/absent/tls.",
        ),
        ("status -o xml", "xml"),
        ("status --context absent", "absent"),
    ] {
        let args: Vec<_> = line.split(' ').collect();
        let output = ns
            .restamp(&args)
            .env("RESTAMP_ADMIN_LISTEN", "127.0.0.1:0")
            .env("RUST_LOG", "warn")
            .output();
        assert!(
            !output.status.success() && output.stderr.contains(cause),
            "{output}"
        );
        assert_eq!(output.stderr.trim().lines().count(), 1, "{output}");
    }
}

#[test]
fn help_needs_no_cluster() {
    let help = Run::new(RESTAMP).arg("--help").succeed().stdout;
    assert!(
        ["webhook", "daemon", "status"]
            .iter()
            .all(|command| help.contains(command)),
        "{help}"
    );
}

#[test]
fn both_servers_answer_probes_and_count_their_work() {
    let ns = namespace();
    let (daemon, webhook) = install(&ns);
    let App { config, web, .. } = App::create(&ns);
    ns.set(&config, "colour", "green");
    ns.wait_for_event(&web, "Restarted", "");
    until("the restart to be counted", || {
        daemon.metric("restamp_restarts_total", &[]) >= 1.0
    });
    assert!(webhook.server.metric("restamp_admissions_total", &[]) >= 2.0);

    for server in [&daemon, &webhook.server] {
        let statuses =
            ["/healthz", "/readyz", "/metrics", "/other"].map(|path| server.admin(path).status);
        assert_eq!(statuses, [200, 200, 200, 404]);
        for line in server.log().lines() {
            let entry: Value =
                serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
            assert!(
                entry["level"] != "ERROR" && entry["message"].is_string(),
                "{line}"
            );
        }
    }
}

#[test]
fn logs_are_plain_text_by_default() {
    let ns = namespace();
    let daemon = ns
        .restamp(&["daemon", "-n", ns.name(), "--admin-listen", "127.0.0.1:0"])
        .spawn();
    App::adopted(&ns);
    until("the adoption to be logged", || {
        daemon.stderr().contains("Deployment/web")
    });
    let log = daemon.stderr();
    assert!(!log.starts_with('{') && !log.contains('\x1b'), "{log}");
}

#[test]
fn metrics_can_move_to_a_port_of_their_own() {
    let ns = namespace();
    let mut daemon = ns.daemon_with(&["--metrics-listen", "127.0.0.1:0"]);
    let metrics = Client::new(format!("http://{}", daemon.address("metrics")), None);
    assert!(metrics.get("/metrics").unwrap().body.contains("restamp_"));
    assert_eq!(daemon.admin("/metrics").status, 404);
}

#[test]
fn a_daemon_that_cannot_reach_its_cluster_is_alive_but_not_ready() {
    let ns = namespace();
    let stranger = ns.cluster().kubeconfig_for("not-a-token", ns.name());
    let mut daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .env("KUBECONFIG", stranger)
        .spawn();
    daemon.wait_for_log(&["unauthorized"]);
    assert_eq!(
        [
            daemon.admin("/healthz").status,
            daemon.admin("/readyz").status
        ],
        [200, 503]
    );
    assert!(daemon.terminate().status.success());
}

#[test]
fn a_change_that_is_waiting_at_shutdown_is_delivered_by_the_next_daemon() {
    let ns = namespace();
    let mut daemon = ns.daemon_with(&["--debounce", "1h", "--max-wait", "1h"]);
    let App { config, web, .. } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    let end = daemon.terminate();
    assert!(end.status.success(), "{end}");
    assert_eq!(ns.rollouts(&web), 1);
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn on_sigterm_the_webhook_turns_unready_and_keeps_serving() {
    let ns = namespace();
    let mut webhook = ns
        .launch("webhook")
        .args(["--shutdown-delay", "1h"])
        .serve()
        .registered(&ns, "Fail");
    webhook.server.process.signal("TERM");
    until("/readyz to fail", || {
        webhook.server.admin("/readyz").status == 503
    });
    assert!(ns.get(&App::create(&ns).web).record().is_some());
}

#[test]
fn the_webhook_finishes_a_request_in_flight_before_it_exits() {
    let ns = namespace();
    let mut webhook = ns
        .launch("webhook")
        .args(["--shutdown-delay", "0s"])
        .serve();
    let body = review("in-flight", ns.name(), &deployment("web"), None).to_string();
    let (_idle, mut busy) = (webhook.connect(), webhook.connect());
    let head = "POST /mutate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nExpect: 100-continue";
    write!(busy, "{head}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    busy.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .unwrap();

    webhook.server.process.signal("TERM");
    until("readiness to end", || !webhook.server.is_ready());
    busy.write_all(body.as_bytes()).unwrap();
    let mut answer = Vec::new();
    let _ = busy.read_to_end(&mut answer);
    let answer = String::from_utf8_lossy(&answer);
    assert!(
        answer.starts_with("HTTP/1.1 200") && answer.contains("in-flight"),
        "{answer}"
    );
    assert!(webhook.server.process.wait().status.success());
}

fn serves(webhook: &Webhook, identity: &Identity) -> bool {
    webhook.connect().conn.peer_certificates().unwrap()[0] == identity.der()
}

fn swap(webhook: &Webhook, cert: &str, key: &str) {
    scratch::project(&webhook.cert_dir, &[("tls.crt", cert), ("tls.key", key)]);
}

#[test]
fn certificates_are_reloaded_after_each_swap_by_kubelet() {
    let ns = namespace();
    let webhook = ns.webhook();
    for _ in 0..3 {
        let next = webhook.authority.issue();
        swap(&webhook, &next.cert, &next.key);
        until("the new certificate", || {
            assert!(ns.post(&deployment("web"), "dryRun=All").is_success());
            serves(&webhook, &next)
        });
    }
}

#[test]
fn certificates_are_reloaded_when_plain_files_are_rewritten() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    for name in ["tls.crt", "tls.key"] {
        std::fs::remove_file(webhook.cert_dir.join(name)).unwrap();
    }
    for _ in 0..2 {
        let next = webhook.authority.issue();
        std::fs::write(webhook.cert_dir.join("tls.key"), &next.key).unwrap();
        std::fs::write(webhook.cert_dir.join("tls.crt"), &next.cert).unwrap();
        until("the new certificate", || serves(&webhook, &next));
    }
}

#[test]
fn a_bad_certificate_is_reported_and_the_old_pair_stays() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let (other, complaints) = (webhook.authority.issue(), || {
        webhook.server.log().matches("WARN").count()
    });
    for (cert, key) in [
        (Some("not PEM"), None),
        (None, Some(other.key.as_str())),
        (None, Some("")),
    ] {
        let good = webhook.authority.issue();
        swap(&webhook, &good.cert, &good.key);
        until("the good certificate", || serves(&webhook, &good));

        let (before, next) = (complaints(), webhook.authority.issue());
        swap(
            &webhook,
            cert.unwrap_or(&next.cert),
            key.unwrap_or(&next.key),
        );
        until("a warning", || complaints() > before);
        assert!(serves(&webhook, &good) && webhook.server.is_ready());
    }
}

#[test]
fn edits_are_delivered_after_etcd_is_restored() {
    let cluster = Cluster::start().unwrap();
    // One daemon sees the outage. The other is frozen throughout, and can tell only from the versions.
    let [mut frozen, awake] = ["frozen", "awake"].map(|name| {
        let ns = Namespace::named(&cluster, RESTAMP, name);
        let (daemon, app) = (ns.daemon(), App::adopted(&ns));
        (ns, daemon, app)
    });
    let backup = cluster.back_up();
    // The restored cluster must not reach the daemons' versions again during the test.
    for n in 0..300 {
        awake.0.annotate(&awake.2.config, "n", Some(&n.to_string()));
    }
    for (ns, _, app) in [&frozen, &awake] {
        ns.set(&app.config, "colour", "lost");
        ns.expect_rollouts(&[(&app.web, 2)]);
    }

    frozen.1.process.signal("STOP");
    cluster.restore(&backup).unwrap();
    frozen.1.process.signal("CONT");
    for (ns, _, app) in [&frozen, &awake] {
        ns.set(&app.config, "colour", "green");
        ns.expect_rollouts(&[(&app.web, 2)]);
    }
    frozen.1.wait_for_log(&["restore of etcd"]);
}
