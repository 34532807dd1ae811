//! Daemon and webhook under steady churn, in which no name is ever used twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use restamp_kit::{Namespace, Object, Server, config_map, secret};

use crate::Bench;
use crate::contender::Contender;
use crate::figures::{Figure, Who, percentile};
use crate::load::{app, novel, pace};

/// Every feature is on, but with waits short enough for each change to be delivered.
const PACING: [&str; 3] = ["--debounce=1s", "--min-interval=1s", "--soak=1s"];
const NAMESPACES: usize = 10;
const WORKLOADS: usize = 10;
const WRITES_A_SECOND: u32 = 5;
/// After this many writes, the oldest namespace is replaced.
const NAMESPACE_TURN: usize = 50;
const FIGURES: [Figure; 3] = [
    Figure::SoakMemory,
    Figure::SoakDescriptors,
    Figure::SoakSeries,
];

struct Team {
    ns: Namespace,
    apps: Vec<[Object; 3]>,
}

impl Team {
    fn new(bench: &Bench<'_>) -> Self {
        let ns = bench.namespace(&format!("team-{}", novel()));
        let apps = (0..WORKLOADS).map(|_| create_app(&ns)).collect();
        Self { ns, apps }
    }

    fn write(&mut self, n: usize) {
        let (ns, at) = (&self.ns, n % WORKLOADS);
        let [settings, password, workload] = &self.apps[at];
        match n % 7 {
            0..=2 => ns.set(settings, "n", &novel()),
            3 | 4 => ns.set(password, "n", &novel()),
            5 => {
                ns.set(settings, "n", &novel());
                ns.apply(
                    &workload
                        .clone()
                        .image(&format!("localhost/app:{}", novel())),
                );
            }
            _ => std::mem::replace(&mut self.apps[at], create_app(ns))
                .iter()
                .rev()
                .for_each(|old| ns.delete(old)),
        }
    }
}

fn create_app(ns: &Namespace) -> [Object; 3] {
    let name = format!("app-{}", novel());
    let (settings, password) = (
        config_map(&name, &[("n", "0")]),
        secret(&name, &[("n", "0")]),
    );
    let workload = app(&name).env_from(&settings).mount(&password);
    ns.create_all([&settings, &password, &workload]);
    [settings, password, workload]
}

/// In the order of [`FIGURES`].
fn sample(server: &Server) -> [f64; 3] {
    let descriptors =
        std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).expect("a running process");
    let series = server
        .admin("/metrics")
        .body
        .lines()
        .filter(|line| !line.starts_with('#'))
        .count();
    [
        server.process.memory_kib("VmRSS") as f64,
        descriptors.count() as f64,
        series as f64,
    ]
}

/// Growth is from the median of the second quarter to that of the last, since the first is a warming up.
pub fn run(bench: &Bench<'_>, minutes: u16) {
    let home = bench.namespace("home");
    let contender = Contender::install(bench, Who::Restamp, &home, &[(Who::Restamp, &PACING)]);
    let daemon = contender.daemon().expect("a daemon");
    let webhook = contender
        .hook
        .as_ref()
        .and_then(|hook| hook.server.as_ref())
        .expect("a webhook");
    let mut teams: VecDeque<_> = (0..NAMESPACES).map(|_| Team::new(bench)).collect();

    let (began, length) = (Instant::now(), Duration::from_mins(minutes.into()));
    let mut samples = Vec::new();
    for n in (1..).take_while(|_| began.elapsed() < length) {
        pace(began, WRITES_A_SECOND, n);
        teams[n % NAMESPACES].write(n / NAMESPACES);
        if n % NAMESPACE_TURN == 0 {
            samples.push([daemon, webhook].map(sample));
            teams.push_back(Team::new(bench));
            teams
                .pop_front()
                .iter()
                .for_each(|old| old.ns.delete(&old.ns.object()));
        }
    }
    let restarts = daemon.metric("restamp_restarts_total", &[]);
    eprintln!(
        "{restarts} restarts and {} reviews",
        webhook.metric("restamp_admissions_total", &[])
    );
    assert!(
        restarts > 0.0 && samples.len() >= 4,
        "the soak did too little to judge"
    );

    let quarter = samples.len() / 4;
    for (at, figure) in FIGURES.into_iter().enumerate() {
        let growth = |side: usize| {
            let values: Vec<_> = samples.iter().map(|sample| sample[side][at]).collect();
            let [early, late] =
                [quarter, 3 * quarter].map(|from| percentile(&values[from..from + quarter], 50));
            eprintln!(
                "{figure:?} of the {}: from {early} to {late}",
                ["daemon", "webhook"][side]
            );
            100.0 * (late - early) / early
        };
        bench
            .figures
            .add(figure, Who::Restamp, growth(0).max(growth(1)));
    }
}
