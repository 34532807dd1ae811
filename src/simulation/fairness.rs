//! Nobody starves, order is kept, and one namespace's trouble stays its own.

mod budget;
mod cost;
mod isolation;
mod rivals;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{Cluster, Driver, Effect::Works, Kind, Shape, workload::ORDER};
use crate::{
    plan::tests::settings,
    simulation::stories::scheduling::{plain, readers, restarted},
};

/// Makes the new pods of these workloads take `seconds` to get ready.
fn pace(driver: &mut Driver, workloads: impl IntoIterator<Item = usize>, seconds: i64) {
    for at in workloads {
        driver.cluster.workloads[at].pull_time = Some(SignedDuration::from_secs(seconds - 1));
    }
}

fn restarts_of(driver: &Driver, at: usize) -> Vec<Timestamp> {
    let restarts = driver.cluster.restarts.iter();
    restarts
        .filter(|(it, _)| *it == at)
        .map(|(_, time)| *time)
        .collect()
}

/// Rotates the first source `times` times. Returns the most periods that any workload went without a restart.
fn rotate(driver: &mut Driver, period: i64, times: usize) -> i64 {
    let began = driver.cluster.now;
    for _ in 0..times {
        driver.edit(0, 0, 0, Works);
        driver.run_for(period).unwrap();
    }
    let longest = |at| {
        let times = [
            vec![began],
            restarts_of(driver, at),
            vec![driver.cluster.now],
        ]
        .concat();
        let gaps = times
            .windows(2)
            .map(|pair| pair[1].duration_since(pair[0]).as_secs());
        gaps.max().unwrap()
    };
    let seconds = (0..driver.cluster.workloads.len())
        .map(longest)
        .max()
        .unwrap();
    (seconds + period - 1) / period
}

#[test]
fn every_one_of_35_readers_gets_a_secret_that_rotates_faster_than_they_restart() {
    let mut driver = readers(1, 35, &[], plain);
    pace(&mut driver, 0..35, 20);
    let periods = rotate(&mut driver, 125, 5);
    assert!(periods <= 3, "{periods}: {:?}", restarted(&driver));
}

/// Each period has time for a first reader and at least one more reader, so the longest wait is half as many periods as readers.
#[test]
fn under_endless_rotation_the_wait_of_every_reader_is_bounded() {
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let (count, places) = (rng.usize(5..=8), rng.usize(1..=2).to_string());
        let mut cluster = Cluster::new(1, rng.fork());
        for _ in 0..count {
            let shape = Shape {
                kind: [Kind::Deployment, Kind::StatefulSet][rng.usize(..2)],
                replicas: rng.usize(1..=2),
                ..Shape::reading(&[(0, rng.usize(1..=2))])
            };
            cluster.add(0, &shape);
        }
        let flags = [
            "--max-concurrent",
            &places,
            "--min-interval",
            "0s",
            "--soak",
            "5s",
        ];
        let mut driver = Driver::new(cluster, settings(&flags), rng.fork());
        driver.run_for(60).unwrap();
        pace(&mut driver, 0..count, 10);
        let periods = rotate(&mut driver, rng.i64(55..70), count + 2);
        let bound = i64::try_from(count.div_ceil(2) + 1).unwrap();
        assert!(
            periods <= bound,
            "seed {seed}, {periods}: {:?}",
            restarted(&driver)
        );
    }
}

#[test]
fn a_rotating_source_does_not_keep_the_reader_of_another_from_a_place() {
    let mut cluster = Cluster::new(1, Rng::with_seed(1));
    (0..6).for_each(|_| cluster.add(0, &Shape::reading(&[(0, 1)])));
    let last = Shape {
        annotations: vec![(ORDER, "9".to_owned())],
        ..Shape::reading(&[(1, 1)])
    };
    cluster.add(0, &last);
    let flags = [
        "--max-concurrent",
        "1",
        "--min-interval",
        "0s",
        "--soak",
        "0s",
    ];
    let mut driver = Driver::new(cluster, settings(&flags), Rng::with_seed(1));
    driver.run_for(60).unwrap();
    pace(&mut driver, 0..7, 20);
    rotate(&mut driver, 70, 1);
    driver.edit(0, 1, 0, Works);
    rotate(&mut driver, 70, 4);
    assert_eq!(restarts_of(&driver, 6).len(), 1);
}

/// The first has no order, and the others come after it. The model checks the order at every restart.
fn ordered(first: &[(&'static str, &str)]) -> Driver {
    let mut driver = readers(1, 3, &[], |at| match at {
        0 => first
            .iter()
            .map(|(key, value)| (*key, (*value).to_owned()))
            .collect(),
        _ => vec![(ORDER, at.to_string())],
    });
    pace(&mut driver, 0..3, 20);
    driver
}

#[test]
fn higher_orders_wait_for_a_reader_that_waits_for_a_timer() {
    let mut driver = ordered(&[("restamp.dev/min-interval", "5m")]);
    for _ in 0..2 {
        driver.edit(0, 0, 0, Works);
        driver.run_for(100).unwrap();
    }
    assert!(driver.status(2).reason.contains("order 0"));
    driver.run_for(300).unwrap();
    assert_eq!(restarted(&driver), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn a_rollout_under_way_changes_no_order() {
    for releasing in 0..3 {
        let mut driver = ordered(&[]);
        driver.release(releasing);
        driver.run_for(1).unwrap();
        driver.edit(0, 0, 0, Works);
        driver.run_for(300).unwrap();
        assert_eq!(restarted(&driver), [0, 1, 2]);
        let gap =
            |at: usize| restarts_of(&driver, at + 1)[0].duration_since(restarts_of(&driver, at)[0]);
        assert!(gap(0).min(gap(1)).as_secs() >= 20, "{releasing}");
    }
}

#[test]
fn a_reader_that_still_rolls_for_the_last_change_does_not_go_first_for_the_next() {
    let mut driver = ordered(&[]);
    pace(&mut driver, [2], 100);
    for seconds in [70, 600] {
        driver.edit(0, 0, 0, Works);
        driver.run_for(seconds).unwrap();
    }
    assert_eq!(restarted(&driver), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn higher_orders_wait_for_a_refused_restart_and_pass_over_a_hold() {
    let mut driver = ordered(&[]);
    driver.hanging.insert(0);
    driver.edit(0, 0, 0, Works);
    driver.run_for(200).unwrap();
    assert_eq!(restarted(&driver), [0_usize; 0]);
    driver.toggle_hold(0);
    driver.run_for(200).unwrap();
    assert_eq!(restarted(&driver), [1, 2]);
}
