//! What edits to large sources add to etcd.

use restamp_kit::http::Client;
use restamp_kit::{Cluster, Namespace, Object, config_map};

use crate::contender::{Contender, EAGER};
use crate::figures::{Figure, Who};
use crate::load::{app, novel, parallel, quiet};
use crate::templates::{self, Templates};
use crate::{Bench, kubelet};

const NAMESPACES: usize = 50;
const EDITS: usize = 5;
/// Nearly the most that a ConfigMap holds.
const BYTES: usize = 1_000_000;

/// One of etcd's own metrics.
pub fn etcd_metric(cluster: &Cluster, name: &str) -> f64 {
    let page = Client::new(cluster.etcd_url(), None).get("/metrics");
    let page = page.expect("etcd's metrics").body;
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
    page.lines().find_map(value).expect("a metric of that name")
}

fn settings() -> Object {
    let line = format!("setting_{:0>7} = 1\n", novel());
    config_map(
        "settings",
        &[("app.conf", &line.repeat(BYTES / line.len()))],
    )
}

fn reader() -> Object {
    app("web").mount(&settings()).replicas(1)
}

pub fn run(bench: &Bench<'_>) {
    kubelet::start(&bench.cluster);
    let create = |n| {
        let ns = bench.namespace(&format!("team-{n}"));
        ns.create_all(&[settings(), reader()]);
        ns
    };
    let namespaces: Vec<Namespace> = (0..bench.count(NAMESPACES)).map(create).collect();
    let flags = [(Who::Restamp, &EAGER[..])];
    let contender = Contender::install(bench, Who::Restamp, &namespaces[0], &flags);
    // The scenario ends before the API server first compacts etcd, so each version of an object counts.
    let size = || {
        kubelet::wait_for_rollouts(&bench.cluster);
        quiet(bench, Some(&contender));
        etcd_metric(&bench.cluster, "etcd_mvcc_db_total_size_in_use_in_bytes")
    };
    for ns in &namespaces {
        ns.wait_for_record(&reader());
    }

    let before = size();
    let mut after = before;
    for _ in 0..EDITS {
        let templates = Templates::watch(bench, None);
        parallel(2, namespaces.len(), |n| {
            drop(namespaces[n].replace(&settings()))
        });
        let readers = namespaces.iter().map(|ns| templates::name(ns, &reader()));
        templates.all_new(readers.collect());
        after = size();
    }
    let written = (namespaces.len() * EDITS * BYTES) as f64;
    (bench.figures).add(Figure::EtcdGrowth, Who::Restamp, (after - before) / written);
}
