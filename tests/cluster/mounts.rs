//! `restamp daemon --mount`: a directory in the daemon's pod as a source.

use std::{fs, path::Path};

use restamp_kit::{Namespace, Object, Server, deployment, scratch};

use crate::{adopt, namespace};

fn daemon(ns: &Namespace, directory: &Path) -> Server {
    ns.daemon_with(&["--mount", &format!("certs={}", directory.display())])
}

fn subscriber(name: &str, sources: &str) -> Object {
    deployment(name).annotate("restamp.dev/include", sources)
}

#[test]
fn a_change_restarts_its_subscribers_once_even_if_the_daemon_was_down() {
    let (ns, certs) = (namespace(), scratch::dir("certs"));
    scratch::project(&certs, &[("ca", "1"), ("leaf", "1")]);
    let running = daemon(&ns, &certs);
    let (all, any, ca) = (
        subscriber("all", "mount/certs"),
        subscriber("any", "mount/*"),
        subscriber("ca", "mount/certs:ca"),
    );
    adopt(&ns, &[&all, &any, &ca]);

    scratch::project(&certs, &[("ca", "1"), ("leaf", "2")]);
    ns.expect_rollouts(&[(&all, 2), (&any, 2), (&ca, 1)]);
    scratch::project(&certs, &[("ca", "1"), ("leaf", "2")]);
    ns.expect_rollouts(&[(&all, 2)]);

    drop(running);
    scratch::project(&certs, &[("ca", "2"), ("leaf", "2")]);
    let running = daemon(&ns, &certs);
    ns.expect_rollouts(&[(&all, 3), (&any, 3), (&ca, 2)]);

    drop(running);
    let without = ns.daemon();
    without.wait_for_log(&["has no --mount certs"]);
    ns.expect_rollouts(&[(&all, 3), (&any, 3), (&ca, 2)]);
}

#[test]
fn an_unreadable_mount_holds_and_is_no_change() {
    let (ns, certs, away) = (namespace(), scratch::dir("certs"), scratch::path("away"));
    fs::write(certs.join("leaf"), "1").unwrap();
    let _daemon = daemon(&ns, &certs);
    let web = subscriber("web", "mount/certs");
    adopt(&ns, &[&web]);

    fs::rename(&certs, &away).unwrap();
    let held = ns.wait_for_state(&web, "Held");
    assert!(
        held["reason"]
            .as_str()
            .unwrap()
            .contains("mount/certs cannot be read"),
        "{held}"
    );
    fs::rename(&away, &certs).unwrap();
    ns.wait_for_state(&web, "Current");
    ns.expect_rollouts(&[(&web, 1)]);

    fs::write(certs.join("leaf"), "2").unwrap();
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn bad_mounts_are_refused_at_start() {
    let ns = namespace();
    let mount = format!("--mount=certs={}", scratch::dir("certs").display());
    for (flags, cause) in [
        (vec!["--all-namespaces", &mount], "--namespace"),
        (vec![&mount], "--namespace"),
        (vec!["-n", ns.name(), &mount, &mount], "twice"),
        (vec!["-n", ns.name(), "--mount=certs"], "NAME=DIR"),
        (vec!["-n", ns.name(), "--mount=Certs=certs"], "lower-case"),
    ] {
        let output = ns
            .restamp(&["daemon", "--admin-listen=127.0.0.1:0"])
            .args(flags)
            .output();
        assert!(
            !output.status.success() && output.stderr.contains(cause),
            "{output}"
        );
    }
}
