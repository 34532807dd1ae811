//! The daemon's rules against a model cluster, on a virtual clock.
//!
//! Each seed gives a history of edits, bad values, reverts, holds, pod churn, crashes, failed calls and late watch
//! events. The model knows what each pod really read, and checks the promises against that.

mod cluster;
mod driver;

use std::ops::Range;

pub use cluster::Cluster;
pub use driver::{Driver, Sabotage};
use fastrand::Rng;

use super::settings;

#[derive(Default)]
struct Totals {
    restarts: usize,
    halts: usize,
    reverts: usize,
}

fn history(seed: u64, sabotage: Option<Sabotage>, totals: &mut Totals) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let (each, total) = (rng.usize(1..=3).to_string(), rng.usize(1..=4).to_string());
    let debounce = ["0s", "5s"][rng.usize(..2)];
    let settings = settings(&[
        "--max-concurrent",
        &each,
        "--max-concurrent-total",
        &total,
        "--debounce",
        debounce,
    ]);
    let mut driver = Driver::new(Cluster::random(&mut rng), settings, rng.fork());
    driver.sabotage = sabotage;
    driver.run_for(20)?;
    driver.faulty = true;
    for _ in 0..rng.usize(2..8) {
        let (namespace, source) = (rng.usize(..driver.cluster.namespaces), rng.usize(..2));
        let workload = rng.usize(..driver.cluster.workloads.len());
        match rng.u8(..12) {
            0..=2 => driver.edit(namespace, source, 0, false),
            3 => driver.edit(namespace, source, 1, false),
            4 | 5 => driver.edit(namespace, source, 0, true),
            6 => (0..driver.cluster.namespaces)
                .for_each(|namespace| driver.edit(namespace, source, 0, false)),
            7 => driver.revert(namespace, source),
            8 => {
                // A pod starts on a value that is then taken back.
                let namespace = driver.cluster.workloads[workload].namespace;
                driver.cluster.toggle_hold(workload);
                driver.edit(namespace, source, 0, false);
                driver.run_for(40)?;
                driver.cluster.replace_pods(workload);
                driver.run_for(10)?;
                driver.revert(namespace, source);
            }
            9 => driver.crash(rng.i64(0..40)),
            10 => driver.cluster.toggle_hold(workload),
            _ => driver.cluster.replace_pods(workload),
        }
        driver.run_for([0, 1, 4, 12, 45, 100][rng.usize(..6)])?;
    }
    driver.faulty = false;
    driver.run_for(3600)?;
    driver.cluster.check_end()?;
    totals.halts += usize::from(
        driver
            .cluster
            .workloads
            .iter()
            .any(cluster::Workload::halted),
    );

    // With every value mended and every hold lifted, nothing may be left waiting.
    driver.mend_all();
    driver.run_for(3600)?;
    totals.restarts += driver.cluster.restarts.len();
    totals.reverts += driver.cluster.forced;
    driver.cluster.check_all_delivered()
}

// Two tests, so that they run side by side.
#[test]
fn the_promises_hold_in_a_thousand_histories() {
    check(0..1000);
}

#[test]
fn the_promises_hold_in_a_thousand_more() {
    check(1000..2000);
}

/// `RESTAMP_SEED` runs that one history instead, and prints it.
fn check(seeds: Range<u64>) {
    let mut totals = Totals::default();
    let only = std::env::var("RESTAMP_SEED")
        .ok()
        .map(|seed| seed.parse().unwrap());
    let run = |seed| {
        history(seed, None, &mut totals)
            .err()
            .map(|why| format!("RESTAMP_SEED={seed}: {why}"))
    };
    let broken: Vec<_> = only
        .map_or(seeds, |seed| seed..seed + 1)
        .filter_map(run)
        .take(8)
        .collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    let Totals {
        restarts,
        halts,
        reverts,
    } = totals;
    println!(
        "{restarts} restarts, {halts} histories ending in a halt, {reverts} restarts for a reverted change"
    );
    assert!(
        only.is_some() || (restarts > 2000 && halts > 100 && reverts > 20),
        "the histories are too tame"
    );
}

#[test]
fn each_check_catches_a_bug_put_in_on_purpose() {
    let bugs = [
        (Sabotage::IgnoreCaps, "over the cap"),
        (Sabotage::StampOnEveryWrite, "without a change"),
        (Sabotage::RecordWithoutStamp, "never got"),
        (Sabotage::ForgetTrials, "a second workload"),
    ];
    for (bug, complaint) in bugs {
        let caught = |seed| {
            history(seed, Some(bug), &mut Totals::default())
                .is_err_and(|why| why.contains(complaint))
        };
        assert!((0..100).any(caught), "{bug:?} went unnoticed");
    }
}
