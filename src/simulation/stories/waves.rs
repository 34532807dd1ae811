//! One value that a replicator writes to many namespaces.

use std::{collections::BTreeSet, ops::Range};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::scheduling::{plain, readers, restarted};
use crate::{
    plan::{State, tests::settings},
    simulation::{
        Cluster, Driver,
        Effect::{Crashes, CrashesLate, NeverReady, Works},
        Kind, Shape,
    },
};

const FOR_EVER: SignedDuration = SignedDuration::from_hours(24);

/// Namespaces with one reader each, under the default flags, with pinning or without.
fn fleet(namespaces: usize, pinning: bool, seed: u64) -> Driver {
    let mut cluster = Cluster::new(namespaces, Rng::with_seed(seed));
    (0..namespaces).for_each(|namespace| cluster.add(namespace, &Shape::reading(&[(0, 1)])));
    let mut settings = settings(&[]);
    settings.pin.pinning = pinning;
    let mut driver = Driver::new(cluster, settings, Rng::with_seed(seed));
    driver.run_for(60).unwrap();
    driver
}

/// Writes ten copies a second.
fn replicate(driver: &mut Driver, namespaces: Range<usize>, value: i64) {
    for namespace in namespaces {
        driver.set(namespace, 0, [value, 0]);
        driver.run_for((namespace % 10 == 9).into()).unwrap();
    }
}

fn run_for(driver: &mut Driver, seconds: i64) {
    (0..seconds / 10).for_each(|_| driver.run_for(10).unwrap());
}

fn reached(driver: &Driver) -> BTreeSet<usize> {
    restarted(driver).into_iter().collect()
}

/// How many workloads restarted in each wave. A soak lies between two waves.
fn waves(driver: &Driver) -> Vec<usize> {
    let restarts = &driver.cluster.restarts;
    let waves = restarts.chunk_by(|a, b| b.1.duration_since(a.1).as_secs() < 10);
    waves.map(<[_]>::len).collect()
}

fn seconds_to_last_restart(driver: &Driver, from: Timestamp) -> i64 {
    let (_, last) = driver.cluster.restarts.last().unwrap();
    last.duration_since(from).as_secs()
}

#[test]
fn a_good_value_reaches_100_namespaces_in_four_waves() {
    let mut driver = fleet(100, true, 1);
    replicate(&mut driver, 0..100, 1);
    run_for(&mut driver, 10);
    let status = driver.status(99);
    assert_eq!(status.state, State::Pending);
    assert!(
        status.reason.contains("other namespaces"),
        "{}",
        status.reason
    );
    run_for(&mut driver, 100);
    assert_eq!(waves(&driver), [1, 3, 12, 84]);
    assert_eq!(reached(&driver).len(), 100);
}

#[test]
fn a_bad_value_in_100_namespaces_reaches_three_workloads() {
    let mut driver = fleet(100, true, 1);
    replicate(&mut driver, 0..100, Crashes.value(1));
    run_for(&mut driver, 300);
    assert_eq!(reached(&driver).len(), 3);
    for spared in (0..100).filter(|at| !reached(&driver).contains(at)) {
        let status = driver.status(spared);
        assert_eq!(status.state, State::Held);
        assert!(
            status
                .reason
                .contains("broke workloads in other namespaces")
        );
    }
}

#[test]
fn a_bad_value_reaches_three_workloads_whenever_the_daemon_dies() {
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let effect = if seed % 2 == 0 { Crashes } else { NeverReady };
        let mut driver = fleet(5, seed < 2, seed);
        if rng.bool() {
            driver.add_standby();
        }
        replicate(&mut driver, 0..5, effect.value(1));
        for longest in [20, 20, 60, 120, 600] {
            driver.run_for(rng.i64(10..longest)).unwrap();
            driver.crash(rng.i64(1..9));
        }
        run_for(&mut driver, 1000);
        assert_eq!(reached(&driver).len(), 3, "seed {seed}");
        replicate(&mut driver, 0..5, Works.value(2));
        run_for(&mut driver, 1200);
        driver.cluster.check_all_delivered().unwrap();
    }
}

#[test]
fn the_other_readers_of_a_namespace_wait_with_it() {
    let mut driver = readers(6, 3, &[], plain);
    replicate(&mut driver, 0..6, Crashes.value(1));
    run_for(&mut driver, 200);
    assert_eq!(reached(&driver).len(), 3);
    let held = (0..18).filter(|at| driver.status(*at).state == State::Held);
    assert_eq!(held.count(), 15);
}

#[test]
fn a_value_that_fails_after_the_soak_does_not_reach_the_last_wave() {
    let mut driver = fleet(30, false, 1);
    replicate(&mut driver, 0..30, CrashesLate.value(1));
    run_for(&mut driver, 400);
    assert!(reached(&driver).len() <= 16, "{:?}", waves(&driver));
}

#[test]
fn a_halt_outlasts_culprits_that_get_the_fix_first() {
    let mut driver = fleet(8, true, 1);
    replicate(&mut driver, 0..8, Crashes.value(1));
    run_for(&mut driver, 100);
    let culprits = reached(&driver);
    for culprit in &culprits {
        driver.set(*culprit, 0, [2, 0]);
    }
    run_for(&mut driver, 300);
    driver.crash(5);
    run_for(&mut driver, 300);
    assert_eq!(reached(&driver), culprits);
    replicate(&mut driver, 0..8, 2);
    run_for(&mut driver, 100);
    assert!((0..8).all(|at| driver.status(at).state == State::Current));
}

#[test]
fn a_revert_that_is_still_being_written_frees_no_seat() {
    let mut driver = fleet(8, false, 1);
    replicate(&mut driver, 0..8, NeverReady.value(1));
    run_for(&mut driver, 20);
    let first = restarted(&driver)[0];
    driver.set(first, 0, [0, 0]);
    run_for(&mut driver, 20);
    replicate(&mut driver, 0..8, 0);
    run_for(&mut driver, 100);
    assert_eq!(reached(&driver), [first].into());
}

#[test]
fn a_halt_ends_when_the_failures_turn_out_to_have_another_cause() {
    let mut driver = fleet(8, true, 1);
    replicate(&mut driver, 0..8, 1);
    driver.run_for(4).unwrap();
    driver.outage(80, true);
    run_for(&mut driver, 1800);
    assert!((0..8).all(|at| driver.status(at).state == State::Current));
}

/// The first `passing` namespaces pass on a good value, and the next three fail on it for reasons of their own. Only then
/// is it written to the rest.
fn halted_by_a_tenant(passing: usize) -> Driver {
    let mut driver = fleet(20, false, 1);
    replicate(&mut driver, 0..passing, 1);
    run_for(&mut driver, 60);
    for at in passing..passing + 3 {
        driver.cluster.workloads[at].exits_at_start = 1000;
    }
    replicate(&mut driver, passing..passing + 3, 1);
    run_for(&mut driver, 120);
    replicate(&mut driver, passing + 3..20, 1);
    run_for(&mut driver, 300);
    assert!((passing + 3..20).all(|at| driver.status(at).state == State::Held));
    driver
}

#[test]
fn a_tenant_with_three_namespaces_halts_a_good_value_only_for_a_while() {
    for (passing, minutes) in [(1, 20), (0, 75)] {
        let mut driver = halted_by_a_tenant(passing);
        run_for(&mut driver, minutes * 60);
        for at in passing + 3..20 {
            assert_eq!(driver.status(at).state, State::Current, "{passing}: {at}");
        }
    }
}

#[test]
fn a_value_that_is_bad_for_all_is_tried_again_ever_more_rarely() {
    let mut driver = fleet(12, true, 1);
    replicate(&mut driver, 0..12, Crashes.value(1));
    // The retrials come after one hour, and then after two more, and four.
    for (minutes, expected) in [(55, 3), (115, 4), (240, 5)] {
        (0..minutes).for_each(|_| driver.run_for(60).unwrap());
        assert_eq!(reached(&driver).len(), expected);
    }
}

#[test]
fn with_no_pass_anywhere_no_workload_is_tried_that_would_go_down() {
    let mut cluster = Cluster::new(6, Rng::with_seed(1));
    let shape = Shape {
        kind: Kind::StatefulSet,
        ..Shape::reading(&[(0, 1)])
    };
    (0..6).for_each(|namespace| cluster.add(namespace, &shape));
    let mut driver = Driver::new(cluster, settings(&[]), Rng::with_seed(1));
    driver.run_for(60).unwrap();
    replicate(&mut driver, 0..6, Crashes.value(1));
    (0..90).for_each(|_| driver.run_for(60).unwrap());
    assert_eq!(reached(&driver).len(), 3);
}

#[test]
fn one_namespace_delays_the_others_by_less_than_three_minutes() {
    type Trouble = fn(&mut Driver);
    let troubles: [(Trouble, Trouble); 5] = [
        (
            |it| it.cluster.workloads[0].pull_time = Some(FOR_EVER),
            |_| {},
        ),
        (|it| it.cluster.workloads[0].exits_at_start = 1000, |_| {}),
        (|it| it.hanging = [0].into(), |_| {}),
        (|it| it.unlistable = [0].into(), |_| {}),
        // It keeps taking the first seat, and giving it up for content of its own.
        (
            |_| {},
            |it| {
                let value = if it.cluster.live(0) == [1] { 7 } else { 1 };
                it.set(0, 0, [value, 0]);
            },
        ),
    ];
    let took = |(before, meanwhile): (Trouble, Trouble)| {
        let mut driver = fleet(8, false, 1);
        before(&mut driver);
        replicate(&mut driver, 0..1, 1);
        driver.run_for(6).unwrap();
        let began = driver.cluster.now;
        replicate(&mut driver, 1..8, 1);
        for _ in 0..30 {
            run_for(&mut driver, 10);
            meanwhile(&mut driver);
        }
        assert!((1..8).all(|at| driver.status(at).state == State::Current));
        driver.cluster.restarts.retain(|(at, _)| *at != 0);
        seconds_to_last_restart(&driver, began)
    };
    let alone = took((|_| {}, |_| {}));
    for (number, trouble) in troubles.into_iter().enumerate() {
        let beside = took(trouble);
        assert!(
            beside < alone + 180,
            "trouble {number}: {beside} s, and alone {alone} s"
        );
    }
}

#[test]
fn namespaces_with_content_of_their_own_wait_for_nobody() {
    let mut driver = fleet(12, false, 1);
    replicate(&mut driver, 0..6, NeverReady.value(1));
    run_for(&mut driver, 20);
    let began = driver.cluster.now;
    (6..12).for_each(|namespace| driver.edit(namespace, 0, 0, Works));
    run_for(&mut driver, 10);
    assert_eq!(waves(&driver), [1, 6]);
    assert_eq!(seconds_to_last_restart(&driver, began), 5);
}

#[test]
fn two_replicated_sources_that_change_together_reach_all() {
    let mut cluster = Cluster::new(12, Rng::with_seed(1));
    (0..12).for_each(|namespace| cluster.add(namespace, &Shape::reading(&[(0, 1), (1, 1)])));
    let mut driver = Driver::new(cluster, settings(&[]), Rng::with_seed(1));
    driver.run_for(60).unwrap();
    for namespace in 0..12 {
        (0..2).for_each(|source| driver.set(namespace, source, [1, 0]));
    }
    run_for(&mut driver, 100);
    assert_eq!(waves(&driver), [1, 3, 8]);
}
