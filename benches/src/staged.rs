//! Whether the cost of staging a change grows faster than the number of its readers.

use restamp_kit::{Object, config_map, rule};

use crate::contender::{Contender, EAGER, Hook, exact_cpu};
use crate::figures::{Figure, Who};
use crate::load::{app, novel, parallel, quiet};
use crate::store::etcd_metric;
use crate::templates::{self, Templates};
use crate::{Bench, kubelet};

const SIZES: [usize; 2] = [300, 3000];
const BYTES: usize = 100_000;
/// In the order of what [`costs`] returns: the figure for each reader, and its growth from the few to the many.
const FIGURES: [(Figure, Figure); 3] = [
    (Figure::StagedCpu, Figure::StagedCpuGrowth),
    (Figure::StagedCalls, Figure::StagedCallsGrowth),
    (Figure::StagedBytes, Figure::StagedBytesGrowth),
];

pub fn run(bench: &Bench<'_>) {
    kubelet::start(&bench.cluster);
    let [few, many] = SIZES.map(|readers| costs(bench, bench.count(readers)));
    eprintln!("ms of CPU, calls and kB: {few:.0?}, then {many:.0?}");
    for (n, (each, growth)) in FIGURES.into_iter().enumerate() {
        let add = |figure, value| bench.figures.add(figure, Who::Restamp, value);
        add(each, many[n] / bench.count(SIZES[1]) as f64);
        add(growth, many[n] / few[n]);
    }
}

fn settings() -> Object {
    let line = format!("setting_{:0>7} = 1\n", novel());
    config_map(
        "settings",
        &[("app.conf", &line.repeat(BYTES / line.len()))],
    )
}

/// The daemon's milliseconds of CPU, its API calls, and the kilobytes that etcd is sent, for one edit.
fn costs(bench: &Bench<'_>, readers: usize) -> [f64; 3] {
    let ns = bench.namespace(&format!("readers-{readers}"));
    let source = ns.create(&settings());
    let reader = |n: usize| app(&format!("app-{n}")).mount(&source).replicas(1);
    parallel(4, readers, |n| drop(ns.create(&reader(n))));
    kubelet::wait_for_rollouts(&bench.cluster);

    let account = ns.account("restamp", &[]);
    account.grant_everywhere(&[rule("*", "*", "*")]);
    let only_here = format!(
        "--namespace-selector=kubernetes.io/metadata.name={}",
        ns.name()
    );
    let flags = [(Who::Restamp, &EAGER[..]), (Who::Restamp, &[&*only_here])];
    let _webhook = Hook::ours(&ns, &[]).registered(&ns);
    let contender = Contender::spawn(bench, Who::Restamp, &ns, &account.kubeconfig, &flags);
    ns.wait_for_record(&reader(0));
    let totals = || {
        quiet(bench, Some(&contender));
        [
            exact_cpu(contender.process().id()).as_secs_f64() * 1000.0,
            account.requests().len() as f64,
            etcd_metric(
                &bench.cluster,
                "etcd_network_client_grpc_received_bytes_total",
            ) / 1000.0,
        ]
    };

    let (before, templates) = (totals(), Templates::watch(bench, Some(&ns)));
    ns.replace(&settings());
    templates.all_new(
        (0..readers)
            .map(|n| templates::name(&ns, &reader(n)))
            .collect(),
    );
    contender.wait_for_verdicts(bench);
    let after = totals();
    std::array::from_fn(|n| after[n] - before[n])
}
