//! A large cluster at rest: memory, the time to start, and the cost of edits that concern nobody.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use restamp_kit::{Namespace, Object, config_map, rule, secret};

use crate::Bench;
use crate::contender::{Contender, EAGER, PATIENCE, PATIENT, cpu, opt_in};
use crate::figures::{Figure, Who};
use crate::load::{app, novel, pace, parallel, quiet};
use crate::pinning;
use crate::templates::{self, RETRY, Templates, round_trip};

const NAMESPACES: usize = 200;
/// In each namespace. A workload reads two sources of its own, and the rest are unused.
const WORKLOADS: usize = 10;
const SOURCES: usize = 50;
const UNUSED: usize = SOURCES - 2 * WORKLOADS;
const SOURCE_BYTES: usize = 20_000;
const EDITS_A_SECOND: u32 = 200;
const EDITS: usize = 4000;
/// The floor's reads at a time.
const CONCURRENT: usize = 16;

/// ConfigMaps and Secrets by turns.
fn source(n: usize) -> Object {
    [config_map, secret][n % 2](&format!("source-{n}"), &[])
}

fn workload(n: usize) -> Object {
    let workload = app(&format!("app-{n}"))
        .env_from(&source(2 * n))
        .mount(&source(2 * n + 1));
    opt_in(Who::Wave, opt_in(Who::Reloader, workload))
}

/// Four values that no other source has.
fn filled(source: Object, bytes: usize) -> Object {
    let value = || format!("setting_{:0>7} = 1\n", novel()).repeat(bytes / 4 / 20);
    ["a", "b", "c", "d"]
        .iter()
        .fold(source, |source, key| source.key(key, &value()))
}

struct Population<'a> {
    bench: &'a Bench<'a>,
    namespaces: Vec<Namespace>,
    /// restamp's flags, besides those that make it eager.
    flags: &'a [&'a str],
}

pub fn tenth(bench: &Bench<'_>) {
    let population = Population::new(bench, NAMESPACES / 10);
    population.adopt();
    for who in bench.turns(&Who::TOOLS) {
        population.start(who, Figure::MemoryTenth, Some(Figure::StartTenth));
    }
}

pub fn whole(bench: &Bench<'_>) {
    let population = Population::new(bench, NAMESPACES);
    bench
        .figures
        .add(Figure::MemoryAdopting, Who::Restamp, population.adopt());
    for who in bench.turns(&[Who::Restamp, Who::Reloader, Who::Wave, Who::Floor]) {
        match who {
            Who::Floor => population.read_used(),
            _ => population.start(who, Figure::Memory, Some(Figure::Start)),
        }
    }
    for who in bench.turns(&Who::TOOLS) {
        population.edit_unused(who);
    }
    parallel(4, NAMESPACES * UNUSED, |n| {
        let (ns, source) = population.unused(n);
        ns.replace(&filled(source, 10 * SOURCE_BYTES));
    });
    for who in bench.turns(&[Who::Restamp]) {
        population.start(who, Figure::MemoryBloated, None);
    }
}

/// A workload is pinned from its next rollout, so both figures are taken after every workload has had one.
pub fn pinned(bench: &Bench<'_>) {
    let mut population = Population::new(bench, NAMESPACES);
    bench
        .figures
        .add(Figure::MemoryAdopting, Who::Restamp, population.adopt());
    let measure = |population: &Population<'_>, figure| {
        for who in bench.turns(&[Who::Restamp]) {
            population.start(who, figure, None);
        }
    };
    measure(&population, Figure::Memory);
    population.restart_all();
    measure(&population, Figure::MemoryRestarted);

    population.flags = &pinning::FLAGS;
    parallel(4, NAMESPACES, |n| {
        let ns = &population.namespaces[n];
        ns.annotate(&ns.object(), pinning::PIN, Some("true"));
        for workload in 0..WORKLOADS {
            ns.annotate(&source(2 * workload + 1), pinning::PIN, Some("true"));
        }
    });
    population.restart_all();
    measure(&population, Figure::MemoryPinned);
}

impl<'a> Population<'a> {
    fn new(bench: &'a Bench<'a>, count: usize) -> Self {
        let namespaces: Vec<_> = (0..count)
            .map(|n| bench.namespace(&format!("team-{n:03}")))
            .collect();
        parallel(4, count, |n| {
            let sources = (0..SOURCES).map(|n| filled(source(n), SOURCE_BYTES));
            namespaces[n].create_all(
                &sources
                    .chain((0..WORKLOADS).map(workload))
                    .collect::<Vec<_>>(),
            );
        });
        Self {
            bench,
            namespaces,
            flags: &[],
        }
    }

    fn unused(&self, n: usize) -> (&Namespace, Object) {
        let count = self.namespaces.len();
        (
            &self.namespaces[n % count],
            source(2 * WORKLOADS + n / count % UNUSED),
        )
    }

    fn spawn(&self, who: Who) -> Contender {
        Contender::spawn(
            self.bench,
            who,
            &self.namespaces[0],
            self.namespaces[0].kubeconfig(),
            &[(Who::Restamp, &EAGER), (Who::Restamp, self.flags)],
        )
    }

    /// Waits until the tool restarts for a ConfigMap and for a Secret, and has nothing left to do.
    fn settle(&self, contender: &Contender, patience: Duration) {
        let ns = self.namespaces.last().expect("a namespace");
        for n in [0, 1] {
            round_trip(ns, &source(n), &workload(0), patience);
        }
        quiet(self.bench, Some(contender));
    }

    /// Lets Wave, then restamp, write to every workload once. Returns restamp's peak memory.
    fn adopt(&self) -> f64 {
        let adopt = |who| {
            let contender = self.spawn(who);
            self.settle(&contender, RETRY);
            contender.peak_mib()
        };
        if self.bench.binary(Who::Wave).is_some() {
            adopt(Who::Wave);
        }
        adopt(Who::Restamp)
    }

    fn restart_all(&self) {
        let contender = self.spawn(Who::Restamp);
        // One namespace at a time, so that no single wait is long.
        for ns in &self.namespaces {
            let before = ns.list("apps/v1", "Deployment");
            for n in 0..WORKLOADS {
                ns.set(&source(2 * n), "n", &novel());
            }
            for old in &before {
                ns.wait_for(old, "to be restarted", |live| live.stamp() != old.stamp());
            }
        }
        quiet(self.bench, Some(&contender));
    }

    /// Edits one source in twenty namespaces while the tool is down. It has checked every workload once it has found
    /// them all, whichever order it goes in. Reloader does not look.
    fn start(&self, who: Who, memory: Figure, time: Option<Figure>) {
        let mut due = BTreeSet::new();
        for ns in self
            .namespaces
            .iter()
            .rev()
            .step_by(self.namespaces.len() / 20)
            .filter(|_| who != Who::Reloader)
        {
            ns.set(&source(2 * WORKLOADS - 1), "n", &novel());
            due.insert(templates::name(ns, &workload(WORKLOADS - 1)));
        }
        let templates = Templates::watch(self.bench, None);
        quiet(self.bench, None);
        let began = Instant::now();
        let contender = self.spawn(who);
        if let Some(time) = time.filter(|_| !due.is_empty()) {
            self.bench
                .figures
                .add(time, who, (templates.all_new(due) - began).as_secs_f64());
        }
        self.settle(&contender, RETRY);
        self.bench.figures.add(memory, who, contender.peak_mib());
    }

    /// What a start costs the API server: one list of the workloads, and a live read of each source in use.
    fn read_used(&self) {
        quiet(self.bench, None);
        let (api, began) = (self.bench.cluster.api(), Instant::now());
        assert!(api.get("/apis/apps/v1/deployments").is_success());
        parallel(CONCURRENT, self.namespaces.len() * 2 * WORKLOADS, |n| {
            let path = self.namespaces[n / (2 * WORKLOADS)].path(&source(n % (2 * WORKLOADS)));
            assert!(api.get(&path).is_success());
        });
        self.bench
            .figures
            .add(Figure::Start, Who::Floor, began.elapsed().as_secs_f64());
    }

    /// The tool runs as a service account, whose calls are in the audit log.
    fn edit_unused(&self, who: Who) {
        let ns = &self.namespaces[0];
        let account = ns.account(&format!("{}-{}", who.name(), novel()), &[]);
        account.grant_everywhere(&[rule("*", "*", "*")]);
        let contender = Contender::spawn(
            self.bench,
            who,
            ns,
            &account.kubeconfig,
            &[(Who::Restamp, &PATIENT)],
        );
        self.settle(
            &contender,
            if who == Who::Restamp { PATIENCE } else { RETRY },
        );

        let process = contender.process().id();
        let (calls, used, began) = (account.requests().len(), cpu(process), Instant::now());
        parallel(8, EDITS, |n| {
            let (ns, source) = self.unused(n * 7);
            pace(began, EDITS_A_SECOND, n);
            ns.set(&source, "n", &novel());
        });
        let (used, took) = (cpu(process).saturating_sub(used), began.elapsed());
        eprintln!("{:.0} edits a second", EDITS as f64 / took.as_secs_f64());
        self.bench
            .figures
            .add(Figure::UnusedCpu, who, 100.0 * used.div_duration_f64(took));
        self.bench.figures.add(
            Figure::UnusedCalls,
            who,
            (account.requests().len() - calls) as f64,
        );
    }
}
