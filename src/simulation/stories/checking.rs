//! Check commands and `healthy-if`, on the simulation's virtual clock and at default flags.

use fastrand::Rng;

use crate::{plan::State, policy::Sample};
use crate::{
    plan::tests::settings,
    simulation::stories::scheduling::{readers, restarted},
    simulation::{
        Cluster, Driver,
        Effect::{Crashes, NeverReady, Works},
        Shape,
    },
};

const WRONG: i64 = 500;

fn checked(_: usize) -> Vec<(&'static str, String)> {
    vec![("restamp.dev/check", r#"["check"]"#.to_owned())]
}

/// Three pinned readers with a `healthy-if`, which is broken for as long as a pod has the value [`WRONG`].
fn measured() -> Driver {
    let mut cluster = Cluster::new(1, Rng::with_seed(1));
    let annotations = [
        ("restamp.dev/pin", "true"),
        ("restamp.dev/healthy-if", "errors < 1"),
    ];
    let shape = Shape {
        annotations: annotations
            .map(|(key, value)| (key, value.to_owned()))
            .into(),
        ..Shape::reading(&[(0, 1)])
    };
    (0..3).for_each(|_| cluster.add(0, &shape));
    let mut settings = settings(&[]);
    settings.pin.pinning = true;
    let mut driver = Driver::new(cluster, settings, Rng::with_seed(1));
    driver.metric = |cluster, at| {
        if cluster.workloads[at]
            .alive()
            .any(|pod| pod.read == Some(vec![WRONG]))
        {
            bad(cluster, at)
        } else {
            Sample::Good
        }
    };
    driver.run_for(20).unwrap();
    (0..3).for_each(|at| driver.release(at));
    driver.run_for(60).unwrap();

    driver
}

fn bad(_: &Cluster, _: usize) -> Sample {
    Sample::Bad("9 is not < 1".to_owned())
}

fn states(driver: &Driver) -> [State; 3] {
    [0, 1, 2].map(|at| driver.status(at).state)
}

#[test]
fn a_failed_check_keeps_the_change_from_every_reader_and_outlasts_the_daemon() {
    let mut driver = readers(
        1,
        3,
        &[],
        |at| if at == 0 { checked(at) } else { Vec::new() },
    );
    driver.edit(0, 0, 0, Crashes);
    driver.run_for(60).unwrap();
    driver.crash(5);
    driver.run_for(600).unwrap();
    assert_eq!(restarted(&driver), [0; 0]);
    assert_eq!(states(&driver), [State::Held; 3]);
    assert!(driver.status(0).reason.contains("its check exited with 1"));
    assert!(
        driver
            .status(1)
            .reason
            .contains("the check of Deployment/w0")
    );
    assert_eq!(driver.cluster.tally["check commands"], 1);

    driver.edit(0, 0, 0, Works);
    driver.run_for(120).unwrap();
    driver.cluster.check_all_delivered().unwrap();
}

#[test]
fn a_passed_check_never_skips_the_trial() {
    let mut driver = readers(1, 3, &[], checked);
    driver.edit(0, 0, 0, NeverReady);
    driver.run_for(1800).unwrap();
    assert_eq!(restarted(&driver), [0]);
}

#[test]
fn a_config_that_is_ready_but_wrong_is_rolled_back_at_one_workload_and_its_fix_soaks_for_two_minutes()
 {
    let mut driver = measured();
    driver.set(0, 0, [WRONG, 0]);
    driver.run_for(55).unwrap();
    assert_eq!(restarted(&driver), [0, 0]);
    driver.run_for(300).unwrap();
    assert_eq!(
        states(&driver),
        [State::RolledBack, State::Held, State::Held]
    );
    assert!(driver.status(0).reason.contains("9 is not < 1"));

    driver.edit(0, 0, 0, Works);
    driver.run_for(125).unwrap();
    assert_eq!(restarted(&driver), [0, 0, 0]);
    driver.run_for(40).unwrap();
    let mut order = restarted(&driver);
    // The other two go at the same moment.
    order[3..].sort_unstable();
    assert_eq!(order, [0, 0, 0, 1, 2]);
    driver.run_for(900).unwrap();
    let at_rest = driver.cluster.tally["samples"];
    driver.run_for(600).unwrap();
    assert_eq!(driver.cluster.tally["samples"], at_rest);
    assert_eq!(states(&driver), [State::Current; 3]);
}

#[test]
fn two_bad_samples_are_no_failure_and_three_in_the_window_are() {
    let mut driver = measured();
    driver.edit(0, 0, 0, Works);
    driver.run_for(200).unwrap();
    driver.metric = bad;
    driver.run_for(29).unwrap();
    driver.metric = |_, _| Sample::Good;
    driver.run_for(100).unwrap();
    assert_eq!(restarted(&driver).len(), 3);
    driver.metric = |cluster, at| {
        if at == 0 {
            bad(cluster, at)
        } else {
            Sample::Good
        }
    };
    driver.run_for(47).unwrap();
    assert_eq!(restarted(&driver)[3..], [0]);
}

#[test]
fn no_data_never_rolls_back_and_holds_the_others_at_the_timeout() {
    let mut driver = measured();
    driver.metric = |_, _| Sample::Unknown("the query has no data".to_owned());
    driver.edit(0, 0, 0, Works);
    driver.run_for(600).unwrap();
    assert_eq!(
        states(&driver),
        [State::Current, State::Pending, State::Pending]
    );
    assert!(driver.status(0).reason.contains("the query has no data"));
    driver.run_for(3600).unwrap();
    assert_eq!(states(&driver), [State::Held; 3]);
    assert!(driver.status(2).reason.contains("the query has no data"));
    assert_eq!(restarted(&driver), [0]);

    driver.metric = |_, _| Sample::Good;
    driver.run_for(180).unwrap();
    assert_eq!(restarted(&driver).len(), 3);
}

#[test]
fn a_rule_that_was_broken_before_neither_blames_a_change_nor_vouches_for_it() {
    let mut driver = measured();
    driver.metric = |cluster, at| {
        let is_wrong = cluster.workloads[at]
            .alive()
            .any(|pod| pod.read == Some(vec![WRONG]));
        if at == 0 || is_wrong {
            bad(cluster, at)
        } else {
            Sample::Good
        }
    };
    driver.set(0, 0, [WRONG, 0]);
    driver.run_for(600).unwrap();
    assert_eq!(restarted(&driver), [0, 1, 1]);
    assert_eq!(driver.status(2).state, State::Held);
}

#[test]
fn an_eviction_stops_at_a_failure_that_has_no_rollback_and_goes_on_once_that_has_ended() {
    type Ending = fn(&mut Driver);
    let endings: [Ending; 2] = [
        |driver| driver.edit(0, 0, 0, Works),
        |driver| driver.metric = |_, _| Sample::Good,
    ];
    for ending in endings {
        let mut cluster = Cluster::new(1, Rng::with_seed(1));
        let annotations = [
            ("restamp.dev/strategy", "evict"),
            ("restamp.dev/healthy-if", "errors < 1"),
        ];
        let shape = Shape {
            replicas: 8,
            annotations: annotations
                .map(|(key, value)| (key, value.to_owned()))
                .into(),
            ..Shape::reading(&[(0, 1)])
        };
        cluster.add(0, &shape);
        let mut driver = Driver::new(cluster, settings(&[]), Rng::with_seed(1));
        driver.metric = |cluster, at| match with_wrong_value(cluster, at) {
            0 => Sample::Good,
            _ => bad(cluster, at),
        };
        driver.run_for(60).unwrap();
        driver.cluster.workloads[0].pull_time = Some(jiff::SignedDuration::from_secs(20));
        driver.set(0, 0, [WRONG, 0]);
        (0..10).for_each(|_| driver.run_for(60).unwrap());
        assert_eq!(driver.status(0).state, State::Failed);
        let reached = with_wrong_value(&driver.cluster, 0);
        assert!((1..=4).contains(&reached), "{reached} pods have it");

        ending(&mut driver);
        (0..10).for_each(|_| driver.run_for(60).unwrap());
        driver.cluster.check_all_delivered().unwrap();
        assert_eq!(driver.status(0).state, State::Current);
    }
}

fn with_wrong_value(cluster: &Cluster, at: usize) -> usize {
    let pods = cluster.workloads[at].alive();
    pods.filter(|pod| pod.read == Some(vec![WRONG])).count()
}
