//! The fields that commands print with `-o json`.

use std::path::Path;

use restamp_kit::{Cluster, Namespace, Object, config_map, cron_job, deployment, secret};

use super::{List, assert_nothing_gone, fields, lines};
use crate::{RESTAMP, adopt, history::wait_for_delivery};

const COMMANDS: [&str; 12] = [
    "status",
    "history deployment/web",
    "diff deployment/web",
    "undo deployment/web --dry-run --keep secret/db",
    "restart deployment/web --dry-run",
    "pause deployment/web --dry-run",
    "resume deployment/web --dry-run",
    "scale deployment/web --dry-run --replicas 1",
    "trigger cronjob/nightly --dry-run",
    "consumers configmap/settings",
    "delete configmap/settings --dry-run --yes",
    "doctor",
];

/// Each command's fields, in a namespace that is arranged so that the optional ones appear too.
pub fn list(binary: &Path) -> List {
    let ns = Namespace::new(&Cluster::shared(), binary);
    let _daemon = ns.daemon();
    let config = arrange(&ns);
    let run = |command: &str| {
        let words: Vec<_> = command.split(' ').collect();
        ns.restamp(&words).args(["-n", ns.name(), "-o", "json"])
    };

    let mut list = List::new();
    for command in COMMANDS {
        let name = command.split(' ').next().unwrap();
        list.extend(fields(&format!("{name} "), &run(command).output().json()));
    }
    // A change gives a diff and restarts, and an object that is refused gives an error.
    for manifest in [
        config.key("colour", "blue"),
        config_map("refused", &[("not a key", "")]),
    ] {
        let apply = run("apply --dry-run --force-conflicts -f -").stdin(manifest.to_string());
        list.extend(fields("apply ", &apply.output().json()));
    }
    list
}

/// Returns the ConfigMap that the workloads share.
fn arrange(ns: &Namespace) -> Object {
    let config = config_map("settings", &[("colour", "red"), ("size", "1")]);
    let password = secret("db", &[("password", "first")]);
    let ignored = config_map("ignored", &[("a", "1")]).annotate("restamp.dev/ignore", "true");
    let web = deployment("web")
        .env_from(&config)
        .env(&password, "password")
        .env(&ignored, "a")
        .annotate("restamp.dev/exclude", "configmap/settings:size");
    let closed = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72);
    let window = closed.strftime("%a 02:00-03:00").to_string();
    let waiting = deployment("waiting")
        .env_from(&config)
        .annotate("restamp.dev/window", &window)
        .annotate("meta.helm.sh/release-name", "shop")
        .annotate("meta.helm.sh/release-namespace", ns.name())
        .label("app.kubernetes.io/managed-by", "Helm");
    let missing = deployment("missing").env_from(&config_map("absent", &[]));
    ns.apply(&config);
    adopt(ns, &[&password, &ignored, &web, &waiting, &missing]);
    ns.create(&cron_job("nightly"));
    wait_for_delivery(ns, &web, 1);

    // One restart delivers both changes, so that one diff has a source with a snapshot and a source without.
    ns.annotate(&web, "restamp.dev/hold", Some("true"));
    ns.barrier();
    ns.apply(&config.clone().key("colour", "green"));
    ns.set(&password, "password", "second");
    ns.barrier();
    ns.annotate(&web, "restamp.dev/hold", None);
    ns.wait_for_rollouts(&web, 2);
    wait_for_delivery(ns, &web, 2);
    ns.wait_for_event(&waiting, "Waiting", "");
    config
}

#[test]
fn no_json_field_is_gone() {
    assert_nothing_gone("json-fields.txt", &list(RESTAMP.as_ref()));
}

#[test]
fn every_released_command_that_prints_json_has_its_fields_listed() {
    let listed = lines("json-fields.txt");
    for line in lines("command-line.txt") {
        if let Some(command) = line.strip_suffix(" --output=json") {
            let prefix = format!("{} .", command.trim_start_matches("restamp "));
            assert!(
                listed.iter().any(|field| field.starts_with(&prefix)),
                "{command}"
            );
        }
    }
}
