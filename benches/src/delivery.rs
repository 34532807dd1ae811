//! How long a change takes from its edit to its readers' new templates.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use restamp_kit::api::collection_path;
use restamp_kit::{Namespace, Object, config_map, json};

use crate::contender::{Contender, EAGER, Hook, opt_in, own_namespace};
use crate::figures::{Figure, Who, percentile};
use crate::load::{app, millis, novel, parallel, quiet};
use crate::templates::{self, RETRY, Templates, round_trip};
use crate::{Bench, kubelet};

const WORKLOADS: usize = 20;
const EDITS: usize = 200;
/// What follows one restart, from the controllers and from the tool, is over before the next edit.
const PAUSE: Duration = Duration::from_millis(100);
const READERS: usize = 500;
/// The floor's requests at a time.
const CONCURRENT: usize = 16;
/// The size of a record of one source, its good sets and a trial.
const RECORD_BYTES: usize = 1000;

fn settings(n: usize) -> Object {
    config_map(
        &format!("settings-{n}"),
        &[("n", "0"), ("app.conf", &"setting = 1\n".repeat(100))],
    )
}

fn reader(who: Who, n: usize, source: usize) -> Object {
    opt_in(
        who,
        app(&format!("app-{source}-{n}")).env_from(&settings(source)),
    )
}

/// A namespace for each tool, with this many sources that have this many readers each, and one more to test the tool on.
fn prepare(
    bench: &Bench<'_>,
    sources: usize,
    readers: usize,
    pods: u32,
) -> BTreeMap<Who, Namespace> {
    let prepare = |who| {
        let ns = own_namespace(bench, who, "delivery");
        ns.create_all(
            &(0..=sources)
                .map(settings)
                .chain([reader(who, 0, sources)])
                .collect::<Vec<_>>(),
        );
        parallel(4, sources * readers, |n| {
            drop(ns.create(&reader(who, n / sources, n % sources).replicas(pods)))
        });
        (who, ns)
    };
    bench.present(&Who::ALL).into_iter().map(prepare).collect()
}

/// Returns what must run during the turn. `spare` is the source that is not measured.
fn start(
    bench: &Bench<'_>,
    who: Who,
    ns: &Namespace,
    spare: usize,
) -> (Option<Contender>, Option<Hook>) {
    let contender = Who::TOOLS
        .contains(&who)
        .then(|| Contender::install(bench, who, ns, &[(Who::Restamp, &EAGER)]));
    if contender.is_some() {
        round_trip(ns, &settings(spare), &reader(who, 0, spare), RETRY);
    }
    let hook = (who == Who::Floor).then(|| Hook::ours(ns, &[]).registered(ns));
    quiet(bench, contender.as_ref());
    (contender, hook)
}

/// From just before the edit is sent until the last new template is seen.
fn deliver(
    who: Who,
    ns: &Namespace,
    templates: &Templates,
    source: &Object,
    readers: &[Object],
) -> Duration {
    let (due, value) = (
        readers
            .iter()
            .map(|reader| templates::name(ns, reader))
            .collect(),
        novel(),
    );
    let patch = json!({
        "metadata": {"annotations": {"record": format!("{value:0>RECORD_BYTES$}")}},
        "spec": {"template": {"metadata": {"annotations": {"hash": value}}}},
    });
    let path = |n: usize| format!("{}?fieldManager=restamp", ns.path(&readers[n]));
    let restart = |n: usize| assert!(ns.api().request("PATCH", &path(n), &patch).is_success());
    let pods = collection_path(ns.name(), "v1", "Pod");
    let pods = format!("{pods}?labelSelector=app%3D{}", readers[0].name());
    let confirming = [ns.path(source), ns.path(&ns.object()), pods];
    let copy = source
        .clone()
        .with("/metadata/name", format!("copy-{value}"));
    let began = Instant::now();
    ns.set(source, "n", &value);
    if who == Who::Floor {
        parallel(confirming.len(), confirming.len(), |n| {
            assert!(ns.api().get(&confirming[n]).is_success())
        });
        ns.create(&copy);
        parallel(CONCURRENT.min(readers.len()), readers.len(), restart);
    }
    templates.all_new(due) - began
}

pub fn latency(bench: &Bench<'_>) {
    kubelet::start(&bench.cluster);
    let namespaces = prepare(bench, WORKLOADS, 1, 1);
    for who in bench.turns(&Who::ALL) {
        let ns = &namespaces[&who];
        let _running = start(bench, who, ns, WORKLOADS);
        let templates = Templates::watch(bench, Some(ns));
        let edit = |n: usize| {
            std::thread::sleep(PAUSE);
            millis(deliver(
                who,
                ns,
                &templates,
                &settings(n % WORKLOADS),
                &[reader(who, 0, n % WORKLOADS)],
            ))
        };
        let times: Vec<_> = (0..bench.count(EDITS)).map(edit).collect();
        bench
            .figures
            .add(Figure::EditMedian, who, percentile(&times, 50));
        bench
            .figures
            .add(Figure::EditTail, who, percentile(&times, 99));
    }
}

pub fn fan_out(bench: &Bench<'_>) {
    let namespaces = prepare(bench, 1, bench.count(READERS), 0);
    for who in bench.turns(&Who::ALL) {
        let ns = &namespaces[&who];
        let (contender, _hook) = start(bench, who, ns, 1);
        let readers: Vec<_> = (0..bench.count(READERS))
            .map(|n| reader(who, n, 0))
            .collect();
        let took = deliver(
            who,
            ns,
            &Templates::watch(bench, Some(ns)),
            &settings(0),
            &readers,
        );
        bench.figures.add(Figure::FanOut, who, took.as_secs_f64());
        quiet(bench, contender.as_ref());
    }
}
