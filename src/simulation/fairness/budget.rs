//! A namespace whose workloads take more of the daemon's memory than they may.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{plain, readers, restarted};
use crate::{
    plan::{State, Subject, tests::settings},
    policy::Scope,
    reconcile::{Reconciler, Role},
    simulation::{
        Cluster, Driver,
        Effect::{Crashes, Works},
        Shape,
    },
    workload::Kind,
};

const SMALL_BUDGET: [&str; 2] = ["--namespace-memory", "1"];
const BALLAST: &str = "example.com/ballast";

/// Gives a workload an annotation of this many KiB.
fn load(driver: &mut Driver, at: usize, kib: usize) {
    driver.cluster.annotate(at, BALLAST, "x".repeat(kib << 10));
    driver.run_for(1).unwrap();
}

fn refused(driver: &Driver) -> Vec<usize> {
    let is_refused = |at: &usize| driver.status(*at).reason.contains("--namespace-memory");
    (0..driver.cluster.workloads.len())
        .filter(is_refused)
        .collect()
}

fn events(driver: &Driver) -> usize {
    let notices = driver.notices.iter();
    notices
        .filter(|(reason, _)| *reason == "OverBudget")
        .count()
}

/// Two namespaces of eight workloads. In the first, six are costly, and there is room for the four cheapest of those.
fn crowded() -> Driver {
    let mut driver = readers(2, 8, &SMALL_BUDGET, plain);
    for at in 0..6 {
        load(&mut driver, at, 230 - 5 * at);
    }
    driver.run_for(10).unwrap();
    driver
}

#[test]
fn the_costliest_are_refused_and_say_so_while_all_others_get_a_change() {
    let mut driver = crowded();
    assert_eq!((refused(&driver), events(&driver)), (vec![0, 1], 2));
    assert_eq!(driver.status(0).state, State::Held);
    (0..2).for_each(|namespace| driver.edit(namespace, 0, 0, Works));
    driver.run_for(200).unwrap();
    let mut reached = restarted(&driver);
    reached.sort_unstable();
    assert_eq!(reached, (2..16).collect::<Vec<_>>());
    assert_eq!(driver.status(0).state, State::Held);
}

#[test]
fn a_refused_workload_gets_the_change_that_it_missed_once_there_is_room() {
    let mut driver = crowded();
    driver.edit(0, 0, 0, Works);
    driver.run_for(100).unwrap();
    driver.faulty = true;
    // The first of these shrinks itself, and the second makes room for the other.
    for at in [0, 2] {
        load(&mut driver, at, 0);
    }
    driver.run_for(300).unwrap();
    assert_eq!(refused(&driver), [0_usize; 0]);
    driver.cluster.check_all_delivered().unwrap();
}

#[test]
fn a_workload_on_trial_is_rolled_back_though_it_is_the_costliest() {
    let mut cluster = Cluster::new(1, Rng::with_seed(1));
    (0..6).for_each(|_| cluster.add(0, &Shape::reading(&[(0, 1)])));
    let mut settings = settings(&SMALL_BUDGET);
    settings.pin.pinning = true;
    let mut driver = Driver::new(cluster, settings, Rng::with_seed(1));
    driver.run_for(60).unwrap();
    driver.edit(0, 0, 0, Crashes);
    driver.run_for(6).unwrap();
    let first = restarted(&driver)[0];
    for at in 0..6 {
        load(&mut driver, at, if at == first { 240 } else { 200 });
    }
    driver.crash(5);
    driver.run_for(100).unwrap();
    assert_eq!(driver.status(first).state, State::RolledBack);
    assert!(!refused(&driver).is_empty());
}

#[test]
fn refusals_cost_nothing_at_rest_and_a_new_daemon_repeats_none() {
    let mut driver = crowded();
    let calls =
        |driver: &Driver| ["writes", "reads of a workload"].map(|it| driver.cluster.tally[it]);
    let before = calls(&driver);
    driver.run_for(3600).unwrap();
    assert_eq!(calls(&driver), before);
    driver.crash(5);
    driver.run_for(60).unwrap();
    assert_eq!((refused(&driver), events(&driver)), (vec![0, 1], 2));
}

/// A Deployment as a chart renders it, with a record of five sources.
fn ordinary(number: usize) -> Value {
    let name = format!("checkout-service-{number}");
    let labels = [
        "name",
        "instance",
        "version",
        "component",
        "part-of",
        "managed-by",
    ];
    let labels = labels.map(|key| (format!("app.kubernetes.io/{key}"), json!(name)));
    let labels = Value::Object(labels.into_iter().collect());
    let from = |n| json!({"configMapRef": {"name": format!("{name}-{n}")}});
    let env = |n| json!({"valueFrom": {"configMapKeyRef": {"name": format!("{name}-0"), "key": format!("SETTING_{n}")}}});
    let entry = |n| {
        (
            format!("configmap/{name}-{n}"),
            json!({"digest": "0".repeat(32)}),
        )
    };
    let record = json!({"v": 2, "sources": Value::Object((0..5).map(entry).collect())});
    json!({
        "metadata": {
            "name": name, "namespace": "shop", "uid": name, "labels": labels,
            "annotations": {
                "deployment.kubernetes.io/revision": "7",
                "meta.helm.sh/release-name": name,
                "meta.helm.sh/release-namespace": "shop",
                "restamp.dev/applied": record.to_string(),
            },
        },
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"annotations": {"checksum/config": "0".repeat(64)}},
                "spec": {"containers": [{"envFrom": (1..5).map(from).collect::<Value>(), "env": (0..10).map(env).collect::<Value>()}]},
            },
        },
    })
}

#[test]
fn five_thousand_ordinary_workloads_fit_the_default_budget() {
    let (mut reconciler, now) = (Reconciler::new(settings(&[])), jiff::Timestamp::UNIX_EPOCH);
    reconciler.scope("shop", Scope::enabled());
    let kind = Kind::known("apps", "Deployment").unwrap();
    for number in 0..5000 {
        let subject = Subject::read(kind, &ordinary(number));
        assert!(subject.stored.record().is_some());
        reconciler.workload(subject, true, now);
    }
    reconciler.step(now, |_| Role::Lead);
    assert_eq!(reconciler.survey("shop").subjects.len(), 5000);
}
