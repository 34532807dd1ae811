//! Large clusters: memory, the time to start, and the cost of edits that concern nobody.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use restamp_kit::api::text;
use restamp_kit::{Account, Namespace, Object, Value, config_map, json, rule, secret, until};

use crate::contender::{Contender, EAGER, Hook, PATIENCE, PATIENT, cpu, mib, opt_in};
use crate::figures::{Figure, Who};
use crate::load::{QUIET_WINDOW, app, novel, pace, parallel, quiet};
use crate::seed::Original;
use crate::templates::{self, RETRY, Templates, round_trip};
use crate::{Bench, kubelet};

const NAMESPACES: usize = 200;
/// In each namespace. A workload reads two sources of its own, and the rest are unused.
const WORKLOADS: usize = 10;
const SOURCES: usize = 50;
const UNUSED: usize = SOURCES - 2 * WORKLOADS;
const SOURCE_BYTES: usize = 20_000;
const SMALL_SOURCE_BYTES: usize = 240;
/// In how many namespaces a source is edited before a start.
const SAMPLE: usize = 20;
const EDITS_A_SECOND: u32 = 200;
const EDITS: usize = 4000;
const SHARDS: usize = 4;
const IDLE: Duration = Duration::from_mins(1);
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
    /// On the huge cluster, only a sample of them.
    namespaces: Vec<Namespace>,
}

pub fn whole(bench: &Bench<'_>) {
    let population = Population::new(bench, bench.count(NAMESPACES), SOURCE_BYTES);
    population.start_pods();
    (bench.figures).add(Figure::MemoryAdopting, Who::Restamp, population.adopt());
    population.burst();
    population.adopt_with_both();
    population.starts(&Who::ALL, Figure::Memory, Some(Figure::Start));
    population.shards();
}

pub fn unused(bench: &Bench<'_>) {
    let population = Population::new(bench, bench.count(NAMESPACES), SOURCE_BYTES);
    population.adopt_with_both();
    for who in bench.turns(&Who::TOOLS) {
        population.edit_unused(who);
    }
    parallel(4, population.namespaces.len() * UNUSED, |n| {
        let (ns, source) = population.unused(n);
        ns.replace(&filled(source, 10 * SOURCE_BYTES));
    });
    population.starts(&[Who::Restamp], Figure::MemoryBloated, None);
}

/// Ten times the large cluster, as copies of one namespace that the tools have adopted.
pub fn huge(bench: &Bench<'_>) {
    let mut population = Population::new(bench, 1, SMALL_SOURCE_BYTES);
    population.adopt();
    // Each workload then has pins in its template, and a way back in its record.
    let daemon = population.install();
    population.restart_all(&daemon);
    drop(daemon);
    population.adopt_with_both();
    bench.cluster.stop_controllers();
    let original = Original::read(&population.namespaces[0]);
    let count = bench.count(10 * NAMESPACES);
    for n in 1..count {
        let name = namespace_name(n);
        if (count - 1 - n).is_multiple_of(count.div_ceil(SAMPLE)) {
            population.namespaces.push(bench.namespace(&name));
        }
        original.copy_to(&name);
    }
    for who in bench.turns(&Who::TOOLS) {
        let read_before = secrets_read(bench);
        let (contender, began) = population.start(who, Some(Figure::StartHuge));
        // restamp goes on to write the history of every copy, which takes minutes. Its backlog is longest after its reads.
        if who == Who::Restamp {
            until("restamp to read every source", || {
                std::thread::sleep(Duration::from_secs(1));
                // Each namespace also has a key.
                secrets_read(bench) - read_before >= count * (WORKLOADS + 1)
            });
            (bench.figures).add(Figure::StartHugeAllRead, who, began.elapsed().as_secs_f64());
        }
        population.round_trips(RETRY);
        let peak = contender.peak_mib();
        bench.figures.add(Figure::MemoryHuge, who, peak);
    }
}

/// How often the API server has been asked for a Secret, and has had it.
fn secrets_read(bench: &Bench<'_>) -> usize {
    let metrics = bench.cluster.api().get("/metrics").body;
    let labels = [r#"code="200""#, r#"resource="secrets""#, r#"verb="GET""#];
    let series = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total") && labels.iter().all(|it| line.contains(it))
    });
    series
        .filter_map(|line| line.rsplit_once(' ')?.1.parse::<usize>().ok())
        .sum()
}

fn namespace_name(n: usize) -> String {
    format!("team-{n:04}")
}

impl<'a> Population<'a> {
    fn new(bench: &'a Bench<'a>, count: usize, source_bytes: usize) -> Self {
        let namespaces: Vec<_> = (0..count)
            .map(|n| bench.namespace(&namespace_name(n)))
            .collect();
        // etcd writes what arrives together with one sync.
        parallel(CONCURRENT, count, |n| {
            let ns = &namespaces[n];
            ns.label("shard", Some(&(n % SHARDS).to_string()));
            let sources = (0..SOURCES).map(|n| filled(source(n), source_bytes));
            let objects: Vec<_> = sources.chain((0..WORKLOADS).map(workload)).collect();
            ns.create_all(&objects);
        });
        Self { bench, namespaces }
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
            &[(Who::Restamp, &EAGER)],
        )
    }

    /// Starts restamp with its webhook.
    fn install(&self) -> Contender {
        let flags = [(Who::Restamp, &EAGER[..])];
        Contender::install(self.bench, Who::Restamp, &self.namespaces[0], &flags)
    }

    /// restamp's webhook, if it is restamp's turn. It outlives a daemon, so its own start is in no figure.
    fn webhook(&self, who: Who) -> Option<Hook> {
        let ns = &self.namespaces[0];
        (who == Who::Restamp).then(|| Hook::ours(ns, &[]).registered(ns))
    }

    /// A service account, whose calls are in the audit log.
    fn account(&self) -> Account<'_> {
        let account = self.namespaces[0].account(&format!("tool-{}", novel()), &[]);
        account.grant_everywhere(&[rule("*", "*", "*")]);
        account
    }

    /// The namespace of the `n`th workload, and its number there. Namespaces take turns.
    fn place(&self, n: usize) -> (&Namespace, usize) {
        let count = self.namespaces.len();
        (&self.namespaces[n % count], n / count)
    }

    fn start_pods(&self) {
        kubelet::start(&self.bench.cluster);
        parallel(4, self.namespaces.len() * WORKLOADS, |n| {
            let (ns, n) = self.place(n);
            ns.patch(&workload(n), &json!({"spec": {"replicas": 1}}));
        });
        kubelet::wait_for_rollouts(&self.bench.cluster);
    }

    /// Waits until the tool restarts for a ConfigMap and for a Secret.
    fn round_trips(&self, patience: Duration) {
        let ns = self.namespaces.last().expect("a namespace");
        for n in [0, 1] {
            round_trip(ns, &source(n), &workload(0), patience);
        }
    }

    /// The same, and until it has nothing left to do.
    fn settle(&self, contender: &Contender, patience: Duration) {
        self.round_trips(patience);
        quiet(self.bench, Some(contender));
    }

    /// Lets Wave and then restamp bring every workload up to date, so that a start finds only the sampled edits.
    fn adopt_with_both(&self) {
        if self.bench.binary(Who::Wave).is_some() {
            self.settle(&self.spawn(Who::Wave), RETRY);
            kubelet::wait_for_rollouts(&self.bench.cluster);
        }
        self.adopt();
    }

    /// Lets restamp record and pin every workload. Returns its peak memory.
    fn adopt(&self) -> f64 {
        let contender = self.install();
        self.settle(&contender, RETRY);
        contender.peak_mib()
    }

    /// Edits a ConfigMap of every workload, as fast as the API server goes, and waits for every verdict.
    fn restart_all(&self, contender: &Contender) {
        self.settle(contender, RETRY);
        let templates = Templates::watch(self.bench, None);
        let count = self.namespaces.len() * WORKLOADS;
        parallel(4, count, |n| {
            let (ns, n) = self.place(n);
            ns.set(&source(2 * n), "n", &novel());
        });
        let places = (0..count).map(|n| self.place(n));
        templates.all_new(
            places
                .map(|(ns, n)| templates::name(ns, &workload(n)))
                .collect(),
        );
        contender.wait_for_verdicts(self.bench);
    }

    /// restamp's memory in and after a burst, and its calls once that is over.
    fn burst(&self) {
        let (who, account) = (Who::Restamp, self.account());
        let webhook = self.webhook(who).expect("restamp's webhook");
        let (ns, flags) = (&self.namespaces[0], [(who, &EAGER[..])]);
        let contender = Contender::spawn(self.bench, who, ns, &account.kubeconfig, &flags);
        self.restart_all(&contender);
        let add = |figure, value| self.bench.figures.add(figure, who, value);
        add(Figure::MemoryBurst, contender.peak_mib());
        let server = webhook.server.as_ref().expect("a process");
        add(Figure::MemoryWebhook, mib(&server.process, "VmHWM"));

        // The daemon collects what the burst has left, and then rests.
        std::thread::sleep(IDLE / 2);
        let calls = || {
            let mut all = self.bench.cluster.audit(&account.user());
            // To open a watch again takes a list of one, which shows whether etcd has been restored.
            let opens_a_watch = |call: &Value| {
                call["verb"] == "watch" || text(&call["requestURI"]).contains("?limit=1&")
            };
            all.retain(|call| !opens_a_watch(call) && call["objectRef"]["resource"] != "leases");
            all
        };
        let before = calls().len();
        std::thread::sleep(IDLE);
        let made = calls().split_off(before);
        for call in made.iter().take(10) {
            eprintln!("an idle call: {} {}", call["verb"], call["requestURI"]);
        }
        add(Figure::IdleCalls, made.len() as f64);
        add(Figure::MemoryAfterBurst, mib(contender.process(), "VmRSS"));
    }

    /// Four daemons at once, each with a quarter of the namespaces.
    fn shards(&self) {
        let (ns, _webhook) = (&self.namespaces[0], self.webhook(Who::Restamp));
        let selectors = (0..SHARDS).map(|n| format!("--shard-selector=part{n}:shard={n}"));
        let selectors: Vec<_> = selectors.collect();
        let shard = |n| {
            let own = format!("--shard=part{n}");
            let flags: Vec<_> = selectors.iter().chain([&own]).map(String::as_str).collect();
            let flags = [(Who::Restamp, &EAGER[..]), (Who::Restamp, &flags)];
            Contender::spawn(self.bench, Who::Restamp, ns, ns.kubeconfig(), &flags)
        };
        let shards: Vec<_> = (0..SHARDS).map(shard).collect();
        for ns in self.namespaces.iter().take(SHARDS) {
            round_trip(ns, &source(0), &workload(0), RETRY);
        }
        quiet(self.bench, None);
        let largest = shards.iter().map(Contender::peak_mib).fold(0.0, f64::max);
        (self.bench.figures).add(Figure::MemoryShard, Who::Restamp, largest);
    }

    fn starts(&self, wanted: &[Who], memory: Figure, time: Option<Figure>) {
        for who in self.bench.turns(wanted) {
            if who == Who::Floor {
                self.read_used();
                continue;
            }
            let (contender, began) = self.start(who, time);
            quiet(self.bench, Some(&contender));
            if time.is_some() {
                let took = began.elapsed().saturating_sub(QUIET_WINDOW);
                (self.bench.figures).add(Figure::StartAllRead, who, took.as_secs_f64());
            }
            self.settle(&contender, RETRY);
            self.bench.figures.add(memory, who, contender.peak_mib());
        }
    }

    /// Edits one source in twenty namespaces while the tool is down. It has caught up once it has delivered
    /// them all. Reloader does not look. Returns when the tool was started, too.
    fn start(&self, who: Who, time: Option<Figure>) -> (Contender, Instant) {
        let mut due = BTreeSet::new();
        let step = (self.namespaces.len() / SAMPLE).max(1);
        let sample = self.namespaces.iter().rev().step_by(step);
        for ns in sample.filter(|_| who != Who::Reloader) {
            ns.set(&source(2 * WORKLOADS - 1), "n", &novel());
            due.insert(templates::name(ns, &workload(WORKLOADS - 1)));
        }
        let (templates, webhook) = (Templates::watch(self.bench, None), self.webhook(who));
        quiet(self.bench, None);
        let began = Instant::now();
        let mut contender = self.spawn(who);
        contender.hook = webhook;
        if let Some(time) = time.filter(|_| !due.is_empty()) {
            let took = templates.all_new(due) - began;
            self.bench.figures.add(time, who, took.as_secs_f64());
        }
        (contender, began)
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
        self.bench.figures.add(
            Figure::StartAllRead,
            Who::Floor,
            began.elapsed().as_secs_f64(),
        );
    }

    fn edit_unused(&self, who: Who) {
        let (ns, account, _webhook) = (&self.namespaces[0], self.account(), self.webhook(who));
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

        // restamp writes the history of those two restarts a second later.
        std::thread::sleep(Duration::from_secs(3));

        let process = contender.process().id();
        let (calls, used, began) = (account.requests().len(), cpu(process), Instant::now());
        let edits = self.bench.count(EDITS);
        parallel(8, edits, |n| {
            let (ns, source) = self.unused(n * 7);
            pace(began, EDITS_A_SECOND, n);
            ns.set(&source, "n", &novel());
        });
        let (used, took) = (cpu(process).saturating_sub(used), began.elapsed());
        eprintln!("{:.0} edits a second", edits as f64 / took.as_secs_f64());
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
