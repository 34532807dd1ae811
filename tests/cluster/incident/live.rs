//! `status --watch`, on a terminal and in a pipe.

// The terminal is util-linux's `script`.
#![cfg(target_os = "linux")]

use restamp_kit::{Run, rule, until};

use super::{SHARED, break_first, fleet, staged};
use crate::{RESTAMP, namespace};

#[test]
fn a_terminal_gets_a_tree_that_fits_and_is_redrawn() {
    let ns = namespace();
    let _daemon = staged(&ns);
    let (config, readers) = fleet(&ns, ["a", "b"]);
    let command = r#"stty cols 80 rows 24; exec "$BINARY" status configmap/shared --watch"#;
    let script = Run::new("script").args(["--quiet", "--flush", "--command", command, "/dev/null"]);
    let terminal = script
        .env("BINARY", RESTAMP)
        .env("KUBECONFIG", ns.kubeconfig())
        .env("TERM", "xterm")
        .spawn();
    let screen = || console::strip_ansi_codes(&terminal.stdout()).into_owned();
    until("the first view", || {
        screen().contains("configmap/shared  [##########] 2 of 2 readers")
    });

    break_first(&ns, &config, &readers);
    until("the failure", || {
        [
            "├─ Deployment/a  Failed",
            "└─ Deployment/b  Held",
            "rejected, not ready",
        ]
        .iter()
        .all(|part| screen().contains(part))
    });
    assert!(
        screen()
            .split(['\r', '\n'])
            .all(|line| line.chars().count() <= 80),
        "{}",
        screen()
    );
    assert!(terminal.stdout().contains("\x1b[2K"), "no line was cleared");
}

#[test]
fn a_pipe_gets_lines_and_other_workloads_cause_no_calls() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (config, _) = fleet(&ns, ["a"]);
    let viewer = ns.account("viewer", &[rule("*", "*", "get list watch")]);
    let watch = ns
        .restamp(&["status", "deploy/a", "--watch", "--kubeconfig"])
        .arg(&viewer.kubeconfig)
        .spawn();
    let looks = || {
        viewer
            .requests()
            .iter()
            .filter(|call| *call == "get deployments/a")
            .count()
    };
    until("the first line", || watch.stdout().contains("Current"));
    let began = std::time::Instant::now();
    until("five seconds of other work", || {
        ns.barrier();
        began.elapsed().as_secs() >= 5
    });
    // One look begins the watch, its watches' first lists cause two more at most, and one is due every 30 s.
    assert!(
        looks() as u64 <= 4 + began.elapsed().as_secs() / 30,
        "{:?}",
        viewer.requests()
    );

    ns.restamp(&["hold", SHARED]).succeed();
    ns.set(&config, "colour", "green");
    until("the next line", || watch.stdout().contains("Held"));
    assert!(!watch.stdout().contains('\x1b'));
}
