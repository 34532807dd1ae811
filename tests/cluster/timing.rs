//! The quiet period, the maximum wait and the minimum interval. Only lower bounds are asserted: load cannot break them.

use std::time::{Duration, Instant};

use restamp_kit::until;

use crate::{App, adopt, namespace};

#[test]
fn edits_a_moment_apart_are_one_rollout_with_all_of_them() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::new();
    adopt(
        &ns,
        &[
            &config,
            &password,
            &web.clone().annotate("restamp.dev/debounce", "4s"),
        ],
    );

    // The edits go on for longer than the quiet period, so each must start it again.
    let mut last_edit = Instant::now();
    for round in 0..10 {
        std::thread::sleep(Duration::from_millis(500));
        last_edit = Instant::now();
        ns.set([&config, &password][round % 2], "round", &round.to_string());
    }
    ns.wait_for_rollouts(&web, 2);
    assert!(last_edit.elapsed() >= Duration::from_secs(4));
    ns.wait_for_state(&web, "Current");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_source_that_never_goes_quiet_is_delivered_after_the_maximum_wait() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--debounce", "3s", "--max-wait", "4s"]);
    let App { config, web, .. } = App::adopted(&ns);
    let start = Instant::now();
    until("a restart while the edits go on", || {
        ns.set(&config, "elapsed", &start.elapsed().as_micros().to_string());
        ns.get(&web).stamp().is_some()
    });
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_change_undone_within_the_quiet_period_restarts_nothing() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--max-wait", "1h"]);
    let App {
        config,
        password,
        web,
    } = App::new();
    adopt(
        &ns,
        &[
            &config,
            &password,
            &web.clone().annotate("restamp.dev/debounce", "1h"),
        ],
    );
    ns.set(&config, "colour", "green");
    ns.barrier();
    ns.set(&config, "colour", "red");
    ns.barrier();
    ns.annotate(&web, "restamp.dev/debounce", None);
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn restarts_keep_the_minimum_interval_apart_and_the_last_value_arrives() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--min-interval", "4s"]);
    let App { config, web, .. } = App::adopted(&ns);
    let start = Instant::now();
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    ns.set(&config, "colour", "blue");
    ns.wait_for_rollouts(&web, 3);
    // The record keeps time in whole seconds.
    assert!(start.elapsed() >= Duration::from_secs(3));
    ns.wait_for_state(&web, "Current");
}

#[test]
fn the_minimum_interval_survives_a_crash_and_never_pauses_the_deployment() {
    let ns = namespace();
    let daemon = ns.daemon_with(&["--min-interval", "1h"]);
    let App { config, web, .. } = App::adopted(&ns);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    ns.set(&config, "colour", "blue");
    ns.wait_for_event(&web, "Waiting", "");
    drop(daemon);

    // With no daemon and none of its flags, status still knows why.
    let status = ns.status(&web);
    assert!(
        status["state"] == "Pending" && status["reason"].to_string().contains("1h"),
        "{status}"
    );
    assert!(status["until"].is_string(), "{status}");
    assert_ne!(ns.get(&web)["spec"]["paused"], true);

    let daemon = ns.daemon_with(&["--min-interval", "1h"]);
    ns.expect_rollouts(&[(&web, 2)]);
    drop(daemon);
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn a_release_keeps_the_timing_in_the_record() {
    let ns = namespace();
    let (_daemon, _webhook) = (ns.daemon_with(&["--min-interval", "1h"]), ns.webhook());
    let App { config, web, .. } = App::adopted(&ns);
    ns.wait_for_rollouts(&web, 1);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);
    ns.replace(&web.clone().image("localhost/app:2"));
    ns.set(&config, "colour", "blue");
    ns.wait_for_event(&web, "Waiting", "");
    ns.expect_rollouts(&[(&web, 3)]);
}
