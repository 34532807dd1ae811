//! Rollbacks, retries and controls on the simulation's virtual clock, at default flags.

use fastrand::Rng;

use crate::plan::State;
use crate::simulation::{
    Driver,
    Effect::{Crashes, CrashesLate, Works},
    Kind, Shape, half, pinned,
};

fn readers(count: usize, shape: impl Fn() -> Shape) -> Driver {
    pinned(
        (0..count).map(|_| shape()).collect(),
        &mut Rng::with_seed(1),
    )
}

fn of_both() -> Shape {
    Shape {
        replicas: 2,
        ..Shape::reading(&[(0, 1), (1, 1)])
    }
}

fn count(driver: &Driver, reason: &str) -> usize {
    driver.notices.iter().filter(|it| it.0 == reason).count()
}

/// What each pod of the workload has read.
fn reads(driver: &Driver, at: usize) -> Vec<Vec<i64>> {
    let pods = driver.cluster.workloads[at].alive();
    pods.map(|pod| pod.read.clone().unwrap()).collect()
}

#[test]
fn only_the_delivery_that_failed_is_taken_back() {
    let mut driver = readers(1, of_both);
    driver.set(0, 0, [7, 0]);
    driver.run_for(120).unwrap();
    driver.edit(0, 1, 0, Crashes);
    driver.run_for(100).unwrap();
    assert_eq!(reads(&driver, 0), [[7, 0], [7, 0]]);
    assert_eq!(driver.status(0).state, State::RolledBack);
}

#[test]
fn if_that_does_not_heal_it_the_change_before_is_taken_back_too() {
    let mut driver = readers(1, || Shape {
        replicas: 1,
        ..of_both()
    });
    driver.edit(0, 0, 0, CrashesLate);
    driver.run_for(30).unwrap();
    driver.edit(0, 1, 0, Works);
    driver.run_for(900).unwrap();
    assert_eq!(
        (reads(&driver, 0), count(&driver, "RolledBack")),
        (vec![vec![0, 0]], 2)
    );

    driver.edit(0, 0, 0, Works);
    driver.run_for(900).unwrap();
    driver.cluster.check_all_delivered().unwrap();
}

#[test]
fn a_change_is_judged_although_pods_that_missed_the_webhook_already_crash_on_it() {
    let mut driver = readers(2, of_both);
    (0..2).for_each(|at| driver.toggle_hold(at));
    driver.edit(0, 0, 0, Crashes);
    for at in 0..2 {
        driver.cluster.workloads[at].misses_pod_step = true;
        driver.cluster.delete_pod(at, 0);
    }
    driver.run_for(40).unwrap();
    for at in 0..2 {
        driver.cluster.workloads[at].misses_pod_step = false;
        driver.toggle_hold(at);
    }
    driver.run_for(100).unwrap();
    let states = [0, 1].map(|at| driver.status(at).state);
    assert_eq!(states, [State::RolledBack, State::Held]);
    (0..2).for_each(|at| assert_eq!(reads(&driver, at), [[0, 0]; 2]));
}

#[test]
fn both_halves_of_a_pair_meet() {
    let mut driver = readers(3, of_both);
    driver.set(0, 0, [half(1), 0]);
    driver.run_for(30).unwrap();
    driver.set(0, 1, [half(1), 0]);
    driver.run_for(170).unwrap();
    (0..3).for_each(|at| assert_eq!(reads(&driver, at), [[half(1); 2]; 2]));
}

#[test]
fn a_bad_value_is_tried_again_three_times_by_one_reader_whose_old_pods_serve() {
    let mut driver = readers(3, of_both);
    driver.edit(0, 0, 0, Crashes);
    driver.run_for(60).unwrap();
    assert!(
        driver.status(0).next.contains("tries configmap/a again at"),
        "{}",
        driver.status(0).next
    );
    let mut retries = Vec::new();
    for minute in 1..200 {
        for _ in 0..12 {
            driver.run_for(5).unwrap();
            let serving = driver.cluster.workloads[0]
                .alive()
                .filter(|pod| pod.ready());
            assert_eq!(serving.count(), 2);
        }
        if count(&driver, "Retrying") > retries.len() {
            retries.push(minute);
        }
    }
    assert_eq!(retries, [2, 12, 72]);
    assert!(driver.cluster.restarts.iter().all(|(at, _)| *at == 0));
    assert!(
        driver
            .status(0)
            .next
            .contains("its pods stay on the earlier content")
    );
}

#[test]
fn a_bad_value_that_cost_requests_is_not_tried_again() {
    let stateful = || Shape {
        kind: Kind::StatefulSet,
        ..of_both()
    };
    for (mut driver, effect) in [
        (readers(1, stateful), Crashes),
        (readers(1, of_both), CrashesLate),
    ] {
        driver.edit(0, 0, 0, effect);
        driver.run_for(2 * 3600).unwrap();
        assert_eq!(
            (count(&driver, "RolledBack"), count(&driver, "Retrying")),
            (1, 0),
            "{effect:?}"
        );
    }
}

#[test]
fn trouble_that_the_old_pods_share_is_no_evidence() {
    for crashes in [false, true] {
        let mut driver = readers(1, of_both);
        driver.edit(0, 0, 0, Works);
        driver.run_for(4).unwrap();
        driver.outage(80, crashes);
        driver.run_for(900).unwrap();
        assert_eq!(count(&driver, "RolledBack"), 0);
        driver.cluster.check_all_delivered().unwrap();
    }
}

#[test]
fn an_app_that_always_exits_twice_gets_a_change_and_is_still_protected() {
    let mut driver = readers(2, || Shape {
        exits_at_start: 2,
        ..of_both()
    });
    driver.edit(0, 0, 0, Works);
    driver.run_for(900).unwrap();
    assert_eq!(count(&driver, "RestartFailed"), 0);
    driver.cluster.check_all_delivered().unwrap();

    driver.edit(0, 0, 0, Crashes);
    driver.run_for(60).unwrap();
    assert_eq!(count(&driver, "RolledBack"), 1);
}

#[test]
fn a_workload_that_stays_down_on_its_earlier_config_tries_the_live_set_once() {
    let mut driver = readers(1, || Shape {
        kind: Kind::StatefulSet,
        ..of_both()
    });
    driver.edit(0, 0, 0, Crashes);
    driver.run_for(3600).unwrap();
    driver.outage(30, true);
    driver.run_for(600).unwrap();
    assert_eq!(
        count(&driver, "Retrying"),
        0,
        "a brief outage changes nothing"
    );

    driver.outage(3600, true);
    driver.run_for(3000).unwrap();
    assert_eq!(count(&driver, "Retrying"), 1);
    assert_eq!(driver.status(0).state, State::Failed);
}

#[test]
fn a_new_image_that_fails_on_rejected_config_gets_the_good_set() {
    let mut driver = readers(1, of_both);
    driver.edit(0, 0, 0, Crashes);
    driver.run_for(60).unwrap();
    driver.release(0);
    driver.run_for(70).unwrap();
    assert!(driver.cluster.workloads[0].complete());
    assert_eq!(reads(&driver, 0), [[0, 0], [0, 0]]);
}

#[test]
fn a_new_image_that_fails_within_a_configs_window_blames_no_config() {
    let mut driver = readers(1, of_both);
    driver.edit(0, 0, 0, Works);
    driver.run_for(120).unwrap();
    driver.cluster.workloads[0].exits_at_start = 100;
    driver.release(0);
    driver.run_for(300).unwrap();
    assert_eq!(count(&driver, "RestartFailed"), 0);
}

#[test]
fn another_reader_tries_the_fix_when_the_only_culprit_is_on_hold() {
    let mut driver = readers(3, || Shape::reading(&[(0, 1)]));
    driver.edit(0, 0, 0, Crashes);
    driver.run_for(100).unwrap();
    let states = |driver: &Driver| [0, 1, 2].map(|at| driver.status(at).state);
    assert_eq!(
        states(&driver),
        [State::RolledBack, State::Held, State::Held]
    );
    driver.toggle_hold(0);
    driver.run_for(100).unwrap();
    assert_eq!(states(&driver)[1..], [State::Held; 2]);

    driver.edit(0, 0, 0, Works);
    driver.run_for(200).unwrap();
    assert_eq!(states(&driver)[1..], [State::Current; 2]);
}
