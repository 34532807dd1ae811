//! restamp beside a real Reloader and a real Wave. `docs/testing.md` says how to run these.

use std::sync::{Mutex, MutexGuard, PoisonError};

use restamp_kit::{
    ENABLED, Namespace, Object, Process, Run, Value, config_map, cron_job, daemon_set, deployment,
    json, secret, stateful_set, until,
};

use crate::compat::{AUTO, WAVE, drop_in, jobs_of};
use crate::{install, namespace};

const HOLD: &str = "restamp.dev/hold";

/// A peer that serves one namespace. Its ports are fixed, so only one runs at a time.
struct Peer {
    _process: Process,
    _turn: MutexGuard<'static, ()>,
}

impl Peer {
    fn start(variable: &str, ns: &Namespace, flags: &[&str]) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let interfaces = std::fs::read_to_string("/proc/self/net/dev").unwrap();
        let alone = interfaces
            .lines()
            .skip(2)
            .all(|line| line.trim_start().starts_with("lo:"));
        assert!(
            alone,
            "the peers listen on every interface, so run this in a network namespace of its own"
        );
        let binary = std::env::var_os(variable)
            .unwrap_or_else(|| panic!("{variable} must be the binary's path"));
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let run = Run::new(binary)
            .env("KUBECONFIG", ns.kubeconfig())
            .arg(format!("--namespaces={}", ns.name()));
        Self {
            _process: run.args(flags).spawn(),
            _turn: turn,
        }
    }
}

/// Shows when a peer has dealt with every earlier edit: Reloader has one worker for each kind of source.
struct Sentinel(Vec<(Object, Object)>);

impl Sentinel {
    /// Returns once the peer is watching.
    fn new(ns: &Namespace) -> Self {
        let pair = |source: Object| {
            let workload =
                deployment(&format!("sentinel-{}", source.kind().to_lowercase())).env_from(&source);
            let workload = workload
                .annotate(AUTO, "true")
                .annotate(WAVE, "true")
                .annotate(ENABLED, "false");
            ns.create_all([&source, &workload]);
            let (before, mut n) = (template(ns, &workload), 0);
            until("the peer to start", || {
                n += 1;
                ns.set(&source, "n", &format!("start-{n}"));
                template(ns, &workload) != before
            });
            (source, workload)
        };
        Self(
            [config_map("zz-sentinel", &[]), secret("zz-sentinel", &[])]
                .map(pair)
                .to_vec(),
        )
    }

    /// It takes two rounds, since the first may end on an edit from before.
    fn pass(&self, ns: &Namespace) {
        for (source, workload) in self.0.iter().chain(&self.0) {
            let before = template(ns, workload);
            ns.set(source, "n", &restamp_kit::scratch::serial().to_string());
            until("the peer to catch up", || template(ns, workload) != before);
        }
    }
}

fn template(ns: &Namespace, workload: &Object) -> Value {
    ns.get(workload).template().clone()
}

/// Follows the steps that `restamp migrate` prints, with one change before, one during and one after the overlap.
fn cut_over(variable: &str, opt_in: &str, with_webhook: bool) {
    let ns = namespace();
    ns.label(ENABLED, None);
    let (config, steady) = (
        config_map("app", &[("x", "1")]),
        secret("steady", &[("x", "1")]),
    );
    let web = deployment("web").annotate(opt_in, "true").env_from(&config);
    let quiet = deployment("quiet").annotate(opt_in, "true").mount(&steady);
    let report = cron_job("report")
        .annotate(opt_in, "true")
        .env_from(&config);
    ns.create_all([&config, &steady, &web, &quiet, &report]);
    let (peer, runs) = (Peer::start(variable, &ns, &[]), usize::from(opt_in == AUTO));
    let sentinel = Sentinel::new(&ns);
    let change = |source: &Object, reader: &Object, value| {
        let before = template(&ns, reader);
        ns.set(source, "x", value);
        until("a restart", || template(&ns, reader) != before);
    };
    change(&config, &web, "2");
    sentinel.pass(&ns);
    let counts = || {
        (
            ns.rollouts(&web),
            ns.rollouts(&quiet),
            jobs_of(&ns, &report),
        )
    };
    let (webs, quiets, jobs) = counts();
    assert_eq!(jobs, runs);

    ns.annotate(&ns.object(), HOLD, Some("true"));
    ns.label(ENABLED, Some("annotated"));
    let _servers = if with_webhook {
        (None, Some(install(&ns)))
    } else {
        (Some(ns.daemon()), None)
    };
    for workload in [&web, &quiet, &report].into_iter().take(2 + runs) {
        ns.wait_for_record(workload);
    }
    assert_eq!(counts(), (webs, quiets, jobs), "adopting restarts nothing");

    change(&config, &web, "3");
    sentinel.pass(&ns);
    drop(peer);
    ns.annotate(&ns.object(), HOLD, None);
    // Without the webhook, nothing tells the daemon that the peer has delivered this one.
    let webs = webs + if with_webhook { 1 } else { 2 };
    ns.expect_rollouts(&[(&web, webs), (&quiet, quiets)]);
    if runs > 0 {
        ns.wait_for_state(&report, "Current");
    }
    assert_eq!(
        jobs_of(&ns, &report),
        2 * runs,
        "the overlap's change runs the CronJob once"
    );

    ns.annotate(&ns.object(), HOLD, Some("true"));
    ns.set(&steady, "x", "after the peer stopped");
    ns.wait_for_state(&quiet, "Held");
    ns.annotate(&ns.object(), HOLD, None);
    ns.set(&config, "x", "4");
    ns.expect_rollouts(&[(&web, webs + 1), (&quiet, quiets + 1)]);
    until("the CronJob to run", || jobs_of(&ns, &report) == 3 * runs);
}

#[test]
#[ignore = "needs RELOADER_BINARY"]
fn switching_from_reloader() {
    cut_over("RELOADER_BINARY", AUTO, true);
}

#[test]
#[ignore = "needs RELOADER_BINARY"]
fn switching_from_reloader_with_no_webhook() {
    cut_over("RELOADER_BINARY", AUTO, false);
}

#[test]
#[ignore = "needs WAVE_BINARY"]
fn switching_from_wave() {
    cut_over("WAVE_BINARY", WAVE, true);
}

/// A linear congruential generator, so that a seed means the same for ever.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(self.0 >> 33).unwrap() % limit
    }

    fn pick<'a, T>(&mut self, among: &'a [T]) -> &'a T {
        &among[self.below(among.len())]
    }
}

const NAMES: [&str; 4] = ["app", "app-2", "a-b", "db"];
const SWITCHES: [&str; 10] = [
    "true", "true", "true", "True", "1", "false", "False", "yes", "", " true",
];
const PIECES: [&str; 16] = [
    "app", " db ", "app-2", "app-.*", "app-*", "a.b", "APP", "[", "", "ap|x", "x|b", r"\w+-\d",
    "(?i)DB", "a{1,2}pp", "*b", r"\Qa.b\E",
];

fn random_source(dice: &mut Dice, source: Object) -> Object {
    let marks = [
        ("match", "true"),
        ("match", "true"),
        ("match", "True"),
        ("ignore", "true"),
        ("ignore", "1"),
        ("other", ""),
    ];
    let (key, value) = dice.pick(&marks);
    source
        .key("x", "0")
        .key("y", "0")
        .annotate(&format!("reloader.stakater.com/{key}"), value)
}

fn random_workload(dice: &mut Dice, name: &str, sources: &[Object]) -> Object {
    let mut workload = dice.pick(&[deployment, deployment, stateful_set, daemon_set])(name);
    for source in sources {
        let kind = source.kind().to_lowercase();
        let (volume, init) = (
            format!("{kind}-{}", source.name()),
            json!({"name": "init", "image": "localhost/app:1"}),
        );
        let reference = if kind == "secret" {
            json!({"secretName": source.name()})
        } else {
            json!({"name": source.name()})
        };
        let declared = json!({"name": volume, if kind == "secret" { "secret" } else { "configMap" }: reference});
        let mount = json!({"name": volume, "mountPath": format!("/{volume}"), "subPath": dice.pick(&["", "x"])});
        workload = match dice.below(10) {
            0 => workload.env_from(source),
            1 => workload.env(source, "x"),
            2 => workload.optional_env_from(source),
            3 => workload.with_pod("/volumes/-", declared),
            4 => workload
                .with_pod("/volumes/-", declared)
                .with_pod("/containers/0/volumeMounts/-", mount),
            5 => {
                let init = Object(init)
                    .with("/name", volume)
                    .with("/volumeMounts/-", mount);
                workload
                    .with_pod("/volumes/-", declared)
                    .with_pod("/initContainers/-", init.0)
            }
            _ => workload,
        };
    }
    for _ in 0..dice.below(5) {
        let kind = dice.pick(&["configmap", "secret"]);
        let (key, value) = match dice.below(7) {
            0 | 1 => (AUTO.to_owned(), (*dice.pick(&SWITCHES)).to_owned()),
            2 => (
                format!("{kind}.reloader.stakater.com/auto"),
                (*dice.pick(&SWITCHES)).to_owned(),
            ),
            3 => (
                "reloader.stakater.com/search".to_owned(),
                (*dice.pick(&SWITCHES[..5])).to_owned(),
            ),
            4 | 5 => (
                format!("{kind}.reloader.stakater.com/reload"),
                [*dice.pick(&PIECES), *dice.pick(&PIECES)].join(","),
            ),
            _ => (
                format!("{kind}s.exclude.reloader.stakater.com/reload"),
                [*dice.pick(&NAMES), *dice.pick(&NAMES)].join(", "),
            ),
        };
        workload = if dice.below(3) == 0 {
            workload.annotate_template(&key, &value)
        } else {
            workload.annotate(&key, &value)
        };
    }
    workload
}

/// Runs the same workloads and edits under each tool. Returns how many decisions were to restart in both, to do nothing
/// in both, and a listed difference.
fn compare(seed: u64, flags: &[&str]) -> [usize; 3] {
    let mut dice = Dice(seed);
    let sources: Vec<_> = NAMES
        .iter()
        .flat_map(|name| [config_map(name, &[]), secret(name, &[])])
        .collect();
    let sources: Vec<_> = sources
        .into_iter()
        .map(|source| random_source(&mut dice, source))
        .collect();
    let workloads: Vec<_> = (0..40)
        .map(|n| random_workload(&mut dice, &format!("w{n}"), &sources))
        .collect();
    let (theirs, ours) = (namespace(), namespace());
    for ns in [&theirs, &ours] {
        ns.label(ENABLED, None);
        ns.create_all(sources.iter().chain(&workloads));
    }
    let (_peer, _server) = (
        Peer::start("RELOADER_BINARY", &theirs, flags),
        drop_in(&ours).args(flags).start(),
    );
    let sentinel = Sentinel::new(&theirs);
    let settle = || {
        sentinel.pass(&theirs);
        ours.barrier();
        [&theirs, &ours].map(|ns| {
            workloads
                .iter()
                .map(|workload| template(ns, workload))
                .collect::<Vec<_>>()
        })
    };

    let (mut before, mut counts) = (settle(), [0; 3]);
    for step in 0..14 {
        let source = sources.get(step).unwrap_or_else(|| dice.pick(&sources));
        let (edit, value) = (
            if step < sources.len() {
                dice.below(2)
            } else {
                step % 4
            },
            format!("{seed}-{step}"),
        );
        for ns in [&theirs, &ours] {
            match edit {
                0 => ns.set(source, "x", &value),
                1 => ns.set(source, "y", &value),
                2 => drop(ns.annotate(source, "note", Some(&value))),
                _ => {
                    ns.delete(source);
                    ns.create(&source.clone().key("x", &value));
                }
            }
        }
        let after = settle();
        for (n, workload) in workloads.iter().enumerate() {
            counts[match [0, 1].map(|side| before[side][n] != after[side][n]) {
                [true, true] => 0,
                [false, false] => 1,
                // A source recreated with new data restarts its readers.
                [false, true] if edit == 3 && !flags.contains(&"--reload-on-create=true") => 2,
                [reloader, _] => {
                    panic!(
                        "seed {seed}, edit {edit}: Reloader restarts: {reloader}\n{}\n{}",
                        source.0, workload.0
                    )
                }
            }] += 1;
        }
        before = after;
    }
    counts
}

#[test]
#[ignore = "needs RELOADER_BINARY"]
fn decisions_agree_with_reloader() {
    let first = std::env::var("RESTAMP_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let lines: [&[&str]; 3] = [
        &[],
        &["--auto-reload-all=true"],
        &["--reload-on-create=true", "--reload-strategy=annotations"],
    ];
    for (seed, flags) in (first..).zip(lines) {
        let [both, neither, listed] = compare(seed, flags);
        println!(
            "seed {seed} {flags:?}: both restart {both}, neither {neither}, listed differences {listed}"
        );
        assert!(both > 0 && neither > 0);
    }
}
