//! Random edits and releases while restamp and the API server fail, judged by a model that shares no code with restamp.
//! Pinning, staging, judging and rollback are on, as they are by default. Only the waits are shorter.
//!
//! A run is a series of rounds. In each, a user writes while several faults strike at once. Then restamp is left to
//! catch up, or the next edit could hide a change that it had missed.

mod fault;
mod fragile;
mod history;
mod model;
mod node;
mod outage;
mod pins;
mod proxy;
mod rollout;
mod servers;
mod shop;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use restamp_kit::api::{items, text};
use restamp_kit::{Cluster, Namespace, until, wait};

use crate::{RESTAMP, namespace};
use fault::{Fault, Kind};
use fragile::{Fragile, Way, Word};
use history::History;
use model::Model;
use node::Node;
use proxy::{Aim, Caller, Harm};
use servers::{Lapses, Servers};
use user::{Action, User, Writes};

#[test]
fn every_change_is_delivered_once_whatever_fails() {
    let (seed, faults) = (setting("RESTAMP_SEED", 1), setting("RESTAMP_FAULTS", 16));
    println!("seed {seed}, {faults} faults");
    let mut rng = Rng::with_seed(seed);
    let binary = std::env::var_os("RESTAMP_BINARY").unwrap_or(RESTAMP.into());
    let ns = Namespace::named(&Cluster::start().unwrap(), binary, "chaos");
    let mut run = Run::start(&ns);
    let mut fragile = Fragile::install(&ns, &run.node);
    for round in &fault::plan(&mut rng, faults) {
        fragile.change(&mut rng);
        run.strike(round, &mut rng.fork());
        run.settle();
        run.check_round(&mut fragile);
    }
    // The faults may have left the source live or excused a rollout in every round, and must not have done so for good.
    for (word, way) in [
        (Word::Good, Way::Edit),
        (Word::Bad, Way::SourceFirst),
        (Word::Good, Way::Rename),
    ] {
        fragile.give(word, way);
        run.check_round(&mut fragile);
    }
    run.end();
    println!("{:?}, {} rollbacks", fragile.given, fragile.rollbacks);
    assert!(fragile.rollbacks > 0, "no bad value was rolled back");
}

/// In a random round, some other write or fault nearly always has the source read again.
#[test]
fn an_edit_that_is_lost_with_an_expired_watch_is_delivered() {
    let ns = namespace();
    let mut run = Run::start(&ns);
    ns.barrier();
    let trap = run.servers.proxy.arm(
        Aim::SourceEvent(Caller::Daemon(run.servers.leader())),
        Harm::Expire,
        usize::MAX,
    );
    run.user.act(
        Action::UsedKey,
        &shop::WORKLOADS[0],
        &mut Rng::with_seed(1),
        &run.servers.outages,
    );
    until("the watch to expire", || trap.has_hit());
    run.settle();
    assert!(run.model.tally.restarts > 0);
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number"))
    })
}

struct Run<'a> {
    ns: &'a Namespace,
    servers: Servers<'a>,
    user: User<'a>,
    history: History<'a>,
    model: Model,
    struck: BTreeMap<Kind, usize>,
    /// As they were when the round began.
    lapses: Lapses,
    /// How many rounds had no lapse of the webhook, and so excused no rollout.
    strict_rounds: usize,
    node: Node,
}

impl<'a> Run<'a> {
    fn start(ns: &'a Namespace) -> Self {
        let node = Node::start(ns);
        let mut user = User::install(ns);
        let servers = Servers::start(ns);
        let mut model = Model::new(
            shop::WORKLOADS
                .iter()
                .map(|workload| (workload.name, workload.reads, workload.replicas > 0)),
        );
        model.begin(user.take_edits());
        Self {
            ns,
            lapses: servers.lapses(),
            strict_rounds: 0,
            servers,
            user,
            history: History::start(ns),
            model,
            struck: BTreeMap::new(),
            node,
        }
    }

    /// The user writes for as long as any fault still needs work to disturb.
    fn strike(&mut self, round: &[Fault], rng: &mut Rng) {
        let names: Vec<_> = round.iter().map(Fault::to_string).collect();
        println!(
            "after {} faults: {}",
            self.struck.values().sum::<usize>(),
            names.join(", ")
        );
        let (servers, leader) = (&self.servers, self.servers.leader());
        thread::scope(|scope| {
            let writes = Writes::default();
            let spawn = |fault| {
                let writes = Arc::clone(&writes);
                scope.spawn(move || Fault::strike(fault, servers, leader, writes))
            };
            let faults: Vec<_> = round.iter().map(spawn).collect();
            self.user.work(rng, &writes, &servers.outages);
            for fault in faults {
                *self
                    .struck
                    .entry(fault.join().expect("a fault to strike"))
                    .or_default() += 1;
            }
        });
    }

    /// Ends a round's faults, and checks what the model cannot see: bad values, copies and pods.
    fn check_round(&mut self, fragile: &mut Fragile<'_>) {
        fragile.wait_until_settled(&self.node);
        self.servers.proxy.disarm();
        let before = std::mem::replace(&mut self.lapses, self.servers.lapses());
        let webhook_lapsed = self.lapses != before;
        fragile.check(&self.node, webhook_lapsed);
        pins::check(self.ns);
        let waits = self.history.take_waits();
        if !webhook_lapsed {
            self.strict_rounds += 1;
            let early = rollout::out_of_turn(&waits, &self.node.started(), &self.user);
            assert!(
                early.is_empty(),
                "{early:?} went before their turn: {}",
                self.model.report()
            );
        }
    }

    fn end(&mut self) {
        self.ns.barrier();
        self.settle();
        let collected = wait::poll(|| pins::left_over(self.ns).is_empty().then_some(()));
        assert!(
            collected.is_some(),
            "nothing names {:?}",
            pins::left_over(self.ns)
        );
        let tally = &self.model.tally;
        println!(
            "faults: {:?}\nwrites: {:?}\n{tally:?}\n{} rounds with no lapse of the webhook",
            self.struck, self.user.made, self.strict_rounds
        );
        assert_eq!(
            tally.releases,
            self.user.releases(),
            "the history lacks a release"
        );
        assert!(tally.restarts > 0, "nothing was delivered");
    }

    /// Waits until nothing is owed, every rollout is complete and restamp has no more plans, and fails if the model has an objection.
    fn settle(&mut self) {
        let settled = wait::poll(|| {
            self.catch_up();
            let quiet = self.model.owed().is_empty()
                && rollout::unfinished(self.ns).is_empty()
                && self.idle()
                && !self.catch_up();
            (quiet || !self.model.violations.is_empty()).then_some(())
        });
        self.servers.assert_running();
        self.model.checkpoint();
        assert!(self.model.violations.is_empty(), "{}", self.model.report());
        assert!(
            settled.is_some(),
            "stuck, with unfinished rollouts of {:?}:\n{}\n{}",
            rollout::unfinished(self.ns),
            self.ns.restamp(&["status"]).output(),
            self.model.report()
        );
        // Every pod of the shop gets ready, and nobody but restamp deletes a copy.
        let mut blamed = self.events("RestartFailed");
        blamed.retain(|it| it.starts_with("after ") && !it.contains(fragile::SOURCE));
        assert!(blamed.is_empty(), "a sound config was blamed: {blamed:?}");
        assert_eq!(self.events("CopyLost"), [""; 0]);
    }

    fn events(&self, reason: &str) -> Vec<String> {
        let events = self.ns.api().get(&format!(
            "/api/v1/namespaces/{}/events?fieldSelector=reason%3D{reason}",
            self.ns.name()
        ));
        items(&events.json()["items"])
            .iter()
            .map(|event| text(&event["message"]).to_owned())
            .collect()
    }

    /// Tells the model what has happened since the last call. Returns whether anything has.
    fn catch_up(&mut self) -> bool {
        let mut events = self.user.take_edits();
        events.extend(self.history.read(|release| self.user.was_unseen(release)));
        let news = !events.is_empty();
        self.model.follow(events);
        news
    }

    /// restamp's own word only prolongs the wait. It never excuses anything.
    fn idle(&self) -> bool {
        let status = self.ns.restamp(&["status", "-o", "json"]).output();
        let status = serde_json::from_str::<serde_json::Value>(&status.stdout).unwrap_or_default();
        let delivered = |item: &&serde_json::Value| {
            let ours = shop::WORKLOADS.iter().any(|it| item["name"] == it.name);
            ours && (item["state"] == "Current" || item["state"] == "Rolling")
        };
        items(&status["items"]).iter().filter(delivered).count() == shop::WORKLOADS.len()
    }
}
