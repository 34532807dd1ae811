//! How long a quiet namespace's restart takes while other namespaces are in trouble.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use restamp_kit::api::collection_path;
use restamp_kit::pki::Authority;
use restamp_kit::receiver::Receiver;
use restamp_kit::{Namespace, Object, config_map, json, wait};

use crate::Bench;
use crate::contender::{Contender, EAGER, opt_in, own_namespace};
use crate::figures::{Figure, Who};
use crate::load::{app, millis, novel, parallel, quiet};
use crate::templates::{self, RETRY, Templates, round_trip};

/// A restart that takes longer than this counts as infinite.
pub const GIVE_UP: Duration = Duration::from_secs(15);
/// The figure is the slowest of this many restarts.
const EDITS: usize = 3;
/// How long the trouble has gone on before the first of them.
const HEAD_START: Duration = Duration::from_secs(1);
const READERS: usize = 150;
const FLOOD_PAUSE: Duration = Duration::from_millis(100);
/// Together they are restamp's default cap on restarts.
const STUCK_NAMESPACES: usize = 4;
const STUCK_WORKLOADS: usize = 5;

fn settings(n: usize) -> Object {
    config_map(&format!("settings-{n}"), &[("n", "0")])
}

fn reader(who: Who, n: usize, source: usize) -> Object {
    opt_in(who, app(&format!("app-{n}")).env_from(&settings(source)))
}

pub fn run(bench: &Bench<'_>) {
    for who in bench.turns(&Who::TOOLS) {
        let turn = Turn { bench, who };
        let add = |figure, time| bench.figures.add(figure, who, time);
        add(Figure::Alone, turn.start(Vec::new()).slowest_restart());
        add(Figure::BesideHang, turn.beside_hang());
        add(Figure::BesideFlood, turn.beside_flood());
        add(Figure::BesideStuck, turn.beside_stuck());
    }
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    bench: &'a Bench<'a>,
    who: Who,
}

/// A tool at rest, with the quiet namespace and its neighbours. Their workloads go when it is dropped.
struct Scene {
    who: Who,
    contender: Option<Contender>,
    templates: Templates,
    quiet: Namespace,
    neighbours: Vec<Namespace>,
}

impl Turn<'_> {
    fn namespace(self, topic: &str) -> Namespace {
        own_namespace(self.bench, self.who, &format!("{topic}-{}", novel()))
    }

    /// Workloads with a source and a ready pod each, so that restamp stages their restarts.
    fn serving(self, topic: &str, count: usize) -> Namespace {
        let ns = self.namespace(topic);
        for n in 0..count {
            ns.create_all(&[settings(n), reader(self.who, n, n).replicas(1)]);
        }
        ns
    }

    /// Many readers of one source.
    fn crowded(self) -> Namespace {
        let ns = self.namespace("crowded");
        ns.create(&settings(0));
        parallel(8, self.bench.count(READERS), |n| {
            drop(ns.create(&reader(self.who, n, 0)))
        });
        ns
    }

    fn start(self, neighbours: Vec<Namespace>) -> Scene {
        let Self { bench, who } = self;
        let ns = self.serving("quiet", EDITS);
        let spare = reader(who, EDITS, EDITS);
        ns.create_all([&settings(EDITS), &spare]);
        let contender = Contender::install(bench, who, &ns, &[(Who::Restamp, &EAGER)]);
        round_trip(&ns, &settings(EDITS), &spare, RETRY);
        // Wave restarts what it adopts, so the pods are made ready only afterwards.
        quiet(bench, Some(&contender));
        for ns in neighbours.iter().chain([&ns]) {
            let workloads = ns.list("apps/v1", "Deployment");
            for workload in workloads.iter().filter(|it| it["spec"]["replicas"] == 1) {
                ns.finish_rollout(workload);
            }
        }
        quiet(bench, Some(&contender));
        Scene {
            who,
            contender: Some(contender),
            templates: Templates::watch(bench, Some(&ns)),
            quiet: ns,
            neighbours,
        }
    }

    /// A policy webhook never answers for one namespace, where many restarts are due.
    fn beside_hang(self) -> f64 {
        let scene = self.start(vec![self.crowded()]);
        let (authority, (called, calls)) = (Authority::generate(), sync_channel(1));
        let policy = Receiver::start(Some(&authority.issue()), move |_| {
            let _ = called.try_send(());
            sleep(2 * GIVE_UP);
            (500, Vec::new())
        });
        let ns = &scene.neighbours[0];
        let _registration = ns.register("hangs", &policy.url(), &authority.pem(), &json!({}));
        ns.set(&settings(0), "n", &novel());
        calls
            .recv_timeout(wait::patience())
            .expect("a call to the policy webhook");
        scene.slowest_restart()
    }

    /// A source with many readers is edited ten times a second.
    fn beside_flood(self) -> f64 {
        let scene = self.start(vec![self.crowded()]);
        let (ns, (going_on, ended)) = (&scene.neighbours[0], sync_channel::<()>(0));
        scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(FLOOD_PAUSE) == Err(RecvTimeoutError::Timeout) {
                    ns.set(&settings(0), "n", &novel());
                }
            });
            let _until_measured = going_on;
            scene.slowest_restart()
        })
    }

    /// Several namespaces have rollouts whose new pods never get ready.
    fn beside_stuck(self) -> f64 {
        let stuck = (0..STUCK_NAMESPACES).map(|_| self.serving("stuck", STUCK_WORKLOADS));
        let scene = self.start(stuck.collect());
        for ns in &scene.neighbours {
            for n in 0..STUCK_WORKLOADS {
                ns.set(&settings(n), "n", &novel());
            }
        }
        quiet(self.bench, scene.contender.as_ref());
        scene.slowest_restart()
    }
}

impl Scene {
    /// In milliseconds, from an edit to its reader's new template.
    fn slowest_restart(&self) -> f64 {
        sleep(HEAD_START);
        let mut slowest = Duration::ZERO;
        for n in 0..EDITS {
            let (workload, began) = (reader(self.who, n, n), Instant::now());
            self.quiet.set(&settings(n), "n", &novel());
            let due = [templates::name(&self.quiet, &workload)].into();
            let Some(seen) = self.templates.all_new_within(due, GIVE_UP) else {
                return f64::INFINITY;
            };
            slowest = slowest.max(seen - began);
            self.quiet.finish_rollout(&workload);
        }
        millis(slowest)
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.contender = None;
        for ns in self.neighbours.iter().chain([&self.quiet]) {
            let all = collection_path(ns.name(), "apps/v1", "Deployment");
            ns.api().request("DELETE", &all, &json!({}));
        }
    }
}
