//! Whether the CPU for one event, or one restart, grows with the other workloads in its namespace.

use std::thread::sleep;
use std::time::Duration;

use restamp_kit::{Namespace, Object, config_map, json};

use crate::Bench;
use crate::contender::{Contender, STAGED, exact_cpu, opt_in};
use crate::figures::{Figure, Who};
use crate::load::{app, millis, novel, parallel, quiet};
use crate::templates::{self, RETRY, Templates, round_trip};

const SIZES: [(usize, Figure, Figure); 2] = [
    (300, Figure::EventAmongFew, Figure::RestartAmongFew),
    (3000, Figure::EventAmongMany, Figure::RestartAmongMany),
];
const EVENTS: usize = 100;
const RESTARTS: usize = 20;
/// Long enough that no tool deals with two events at once.
const PAUSE: Duration = Duration::from_millis(50);
/// Time for what a tool puts off, such as a source's history.
const AFTERMATH: Duration = Duration::from_millis(1500);

/// Each has a value of its own, since equal contents would share one snapshot.
fn settings(n: usize) -> Object {
    let name = format!("settings-{n}");
    config_map(&name, &[("n", &name)])
}

fn workload(n: usize) -> Object {
    let workload = app(&format!("app-{n}")).env_from(&settings(n));
    opt_in(Who::Wave, opt_in(Who::Reloader, workload))
}

/// One namespace grows, so that the smaller figures include nothing of the larger cluster.
pub fn run(bench: &Bench<'_>) {
    // The controllers would take minutes over so many in one namespace.
    bench.cluster.stop_controllers();
    let (ns, mut made) = (bench.namespace("crowd"), 0);
    for (size, event, restart) in SIZES {
        let size = bench.count(size);
        parallel(16, size - made, |n| {
            ns.create_all(&[settings(made + n), workload(made + n)])
        });
        made = size;
        for who in bench.turns(&Who::TOOLS) {
            let contender =
                Contender::spawn(bench, who, &ns, ns.kubeconfig(), &[(Who::Restamp, &STAGED)]);
            round_trip(&ns, &settings(0), &workload(0), RETRY);
            // Reloader does not watch workloads.
            if who != Who::Reloader {
                let each = cost(bench, &contender, EVENTS, |n| report_status(&ns, n % size));
                bench.figures.add(event, who, each);
            }
            quiet(bench, Some(&contender));
            let templates = Templates::watch(bench, Some(&ns));
            let each = cost(bench, &contender, RESTARTS, |n| {
                let n = n * size / bench.count(RESTARTS);
                ns.set(&settings(n), "n", &novel());
                templates.all_new([templates::name(&ns, &workload(n))].into());
            });
            bench.figures.add(restart, who, each);
        }
    }
}

/// A status update that calls for nothing, which is what most of a workload's events are.
fn report_status(ns: &Namespace, n: usize) {
    let condition = json!({"type": "Available", "status": "True", "message": novel()});
    let path = format!("{}/status", ns.path(&workload(n)));
    let patch = json!({"status": {"conditions": [condition]}});
    assert!(ns.api().request("PATCH", &path, &patch).is_success());
}

/// The tool's milliseconds of CPU for each of `count` steps.
fn cost(bench: &Bench<'_>, contender: &Contender, count: usize, step: impl Fn(usize)) -> f64 {
    let (process, count) = (contender.process().id(), bench.count(count));
    quiet(bench, Some(contender));
    let before = exact_cpu(process);
    for n in 0..count {
        step(n);
        sleep(PAUSE);
    }
    sleep(AFTERMATH);
    millis(exact_cpu(process).saturating_sub(before)) / count as f64
}
