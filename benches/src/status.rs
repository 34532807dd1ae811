//! What `restamp status` on one source costs in a namespace of thousands.

use restamp_kit::api::{items, text};
use restamp_kit::{config_map, until};

use crate::Bench;
use crate::contender::{Contender, children_cpu, own_namespace};
use crate::figures::{Figure, Who};
use crate::load::{app, parallel, quiet};

const WORKLOADS: usize = 3000;
const SOURCES: usize = 30;

pub fn run(bench: &Bench<'_>) {
    let ns = own_namespace(bench, Who::Restamp, "status");
    let source = |n: usize| config_map(&format!("settings-{}", n % SOURCES), &[("n", "0")]);
    ns.create_all(&(0..SOURCES).map(source).collect::<Vec<_>>());
    parallel(4, WORKLOADS, |n| {
        drop(ns.create(&app(&format!("app-{n}")).replicas(1).env_from(&source(n))))
    });
    let daemon = Contender::spawn(
        bench,
        Who::Restamp,
        &ns,
        ns.kubeconfig(),
        &[(Who::Restamp, &["--history-limit=0"])],
    );
    let readers = || {
        ns.restamp(&["status", "configmap/settings-0", "-o", "json"])
            .succeed()
            .json()["items"]
            .take()
    };
    quiet(bench, Some(&daemon));
    until("every reader to have its record and its pod", || {
        let is_set = |item: &&restamp_kit::Value| {
            !text(&item["reason"]).contains("no record") && items(&item["pods"]).len() == 1
        };
        items(&readers()).iter().filter(is_set).count() == WORKLOADS / SOURCES
    });
    quiet(bench, Some(&daemon));
    for who in bench.turns(&[Who::Restamp]) {
        let before = children_cpu();
        readers();
        bench.figures.add(
            Figure::SourceStatus,
            who,
            children_cpu().saturating_sub(before).as_secs_f64(),
        );
    }
}
