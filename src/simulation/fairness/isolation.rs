//! A healthy workload's schedule, alone and beside trouble.

use fastrand::Rng;

use super::{pace, plain, readers, restarts_of, settings};
use crate::simulation::{
    Cluster, Driver,
    Effect::{Crashes, NeverReady, Works},
    Kind, Shape,
};

const FOR_EVER: i64 = 86_400;
/// How many workloads each namespace has.
const EACH: usize = 6;

/// When each workload of the last of five namespaces restarts for an edit, in milliseconds after it.
fn schedule(trouble: impl Fn(&mut Driver)) -> Vec<i128> {
    let mut driver = readers(5, EACH, &[], plain);
    pace(&mut driver, 0..5 * EACH, 5);
    trouble(&mut driver);
    driver.run_for(20).unwrap();
    let edited = driver.cluster.now;
    driver.edit(4, 0, 0, Works);
    driver.run_for(60).unwrap();
    let delay = |at| {
        restarts_of(&driver, at)[0]
            .duration_since(edited)
            .as_millis()
    };
    (4 * EACH..5 * EACH).map(delay).collect()
}

/// In each of these namespaces the first reader passes, and the other five rollouts never end.
fn get_stuck(driver: &mut Driver, namespaces: usize) {
    for namespace in 0..namespaces {
        pace(
            driver,
            namespace * EACH + 1..(namespace + 1) * EACH,
            FOR_EVER,
        );
        driver.edit(namespace, 0, 0, Works);
    }
    driver.run_for(30).unwrap();
}

#[test]
fn the_failures_of_one_namespace_change_no_schedule_in_another() {
    let troubles: [fn(&mut Driver); 5] = [
        |driver| driver.edit(0, 0, 0, Crashes),
        |driver| driver.edit(0, 0, 0, NeverReady),
        |driver| get_stuck(driver, 1),
        |driver| {
            driver.hanging.extend(0..EACH);
            driver.edit(0, 0, 0, Works);
        },
        |driver| {
            driver.unlistable.extend(0..EACH);
            driver.edit(0, 0, 0, Works);
        },
    ];
    let alone = schedule(|_| {});
    for (number, trouble) in troubles.into_iter().enumerate() {
        let beside = schedule(trouble);
        let agree = alone.iter().zip(&beside).all(|(a, b)| (a - b).abs() < 500);
        assert!(agree, "trouble {number}: {beside:?}, and alone {alone:?}");
    }
}

#[test]
fn four_namespaces_of_stuck_rollouts_leave_a_place_for_a_fifth() {
    let beside = schedule(|driver| get_stuck(driver, 4));
    assert!(beside[0] < 5500, "{beside:?}");
}

/// Edits a source in each of `troubled` namespaces, whose pods take these `seconds` each, and then in one more. Returns
/// after how many seconds each workload of that one has restarted.
fn beside_slow_rollouts(troubled: usize, replicas: usize, seconds: i64) -> Vec<i64> {
    let mut cluster = Cluster::new(troubled + 1, Rng::with_seed(1));
    let shape = Shape {
        kind: Kind::StatefulSet,
        replicas,
        ..Shape::reading(&[(0, 1)])
    };
    (0..troubled).for_each(|namespace| cluster.add(namespace, &shape));
    (0..EACH).for_each(|_| cluster.add(troubled, &Shape::reading(&[(0, 1)])));
    let mut driver = Driver::new(
        cluster,
        settings(&["--max-concurrent-total", "4"]),
        Rng::with_seed(1),
    );
    driver.run_for(60).unwrap();
    pace(&mut driver, 0..troubled, seconds);
    (0..troubled).for_each(|namespace| driver.edit(namespace, 0, 0, Works));
    driver.run_for(10).unwrap();
    let edited = driver.cluster.now;
    driver.edit(troubled, 0, 0, Works);
    (0..10).for_each(|_| driver.run_for(60).unwrap());
    let restarts = (troubled..troubled + EACH).flat_map(|at| restarts_of(&driver, at));
    let mut delays: Vec<_> = restarts
        .map(|at| at.duration_since(edited).as_secs())
        .collect();
    delays.sort_unstable();
    delays
}

#[test]
fn stuck_namespaces_give_up_their_places_after_two_minutes() {
    for (stuck, rounds) in [(4, 1), (8, 2)] {
        let delays = beside_slow_rollouts(stuck, 1, FOR_EVER);
        assert_eq!(delays.len(), EACH, "{stuck}: {delays:?}");
        assert!(
            delays[0] > 100 && delays[EACH - 1] < rounds * 120 + 60,
            "{stuck}: {delays:?}"
        );
    }
}

#[test]
fn slow_rollouts_keep_their_places_while_they_replace_pods() {
    let delays = beside_slow_rollouts(4, 5, 70);
    assert!(delays[0] > 300, "{delays:?}");
}

#[test]
fn workloads_whose_pods_cannot_be_listed_hold_no_place() {
    let mut driver = readers(1, 18, &[], plain);
    driver.unlistable.extend(0..16);
    driver.edit(0, 0, 0, Works);
    driver.run_for(60).unwrap();
    assert_eq!(super::restarted(&driver), [16, 17]);
}
