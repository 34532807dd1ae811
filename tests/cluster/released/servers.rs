//! The servers' routes, their metrics with each label, and the JSON that they send.

use std::{path::Path, sync::mpsc};

use regex::Regex;
use restamp_kit::{
    Cluster, Namespace, Server, Value, receiver::Receiver, scratch, until, wait, webhook::review,
};

use super::{List, assert_nothing_gone, fields};
use crate::{App, RESTAMP};

pub fn list(binary: &Path) -> List {
    let ns = Namespace::new(&Cluster::shared(), binary);
    let (sender, notifications) = mpsc::channel();
    let receiver = Receiver::start(None, move |request| {
        // Only the first notification is waited for.
        let _ = sender.send(request.body);
        (200, Vec::new())
    });
    let daemon = ns
        .launch("daemon")
        .args(["--namespace", ns.name(), "--reloader-telemetry"])
        .args(["--notify-json", &receiver.url()])
        .env("METRICS_COUNT_BY_NAMESPACE", "enabled")
        .start();
    let webhook = ns.launch("webhook").serve();
    let directory = scratch::dir("config");
    let sidecar = ns
        .launch("sidecar")
        .args([Path::new("--watch"), &directory])
        .start();

    // A metric with labels has no series until something has happened.
    let app = App::adopted(&ns);
    ns.set(&app.config, "colour", "green");
    let notification = notifications.recv_timeout(wait::patience()).unwrap();
    until("restamp_notifications_total to count", || {
        daemon.metric("restamp_notifications_total", &[]) > 0.0
    });
    let answer = webhook.post(review("1", ns.name(), &app.web, None).to_string());

    let mut list = List::new();
    if answer.is_success() {
        list.insert("webhook POST /mutate".into());
    }
    for (name, server) in [
        ("daemon", &daemon),
        ("webhook", &webhook.server),
        ("sidecar", &sidecar),
    ] {
        for path in ["/healthz", "/live", "/readyz", "/metrics", "/status"] {
            if server.admin(path).is_success() {
                list.insert(format!("{name} GET {path}"));
            }
        }
        list.extend(metrics(name, server));
    }
    let notification: Value = serde_json::from_slice(&notification).unwrap();
    list.extend(fields("daemon notification ", &notification));
    let status = fields("sidecar GET /status ", &sidecar.admin("/status").json());
    list.extend(
        status
            .iter()
            .map(|field| field.replace(directory.to_str().unwrap(), "*")),
    );
    list
}

fn metrics(name: &str, server: &Server) -> List {
    let label = Regex::new(r#"[{,](\w+)=""#).unwrap();
    let mut list = List::new();
    let page = server.admin("/metrics").body;
    for series in page.lines().filter(|line| !line.starts_with('#')) {
        let metric = format!("{name} metric {}", series.split(['{', ' ']).next().unwrap());
        list.extend(
            label
                .captures_iter(series)
                .map(|found| format!("{metric}{{{}}}", &found[1])),
        );
        list.insert(metric);
    }
    list
}

#[test]
fn no_route_or_metric_is_gone() {
    assert_nothing_gone("servers.txt", &list(RESTAMP.as_ref()));
}
