//! Two Deployments beside the shop, which get good and bad values in every way that config arrives, while faults strike.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use restamp_kit::{Namespace, Object, Value, api::items, config_map, deployment, until, wait};

use super::node::Node;
use super::pins::pins;
use super::shop::CHECKSUM;
use super::user::pick;
use super::{rollout, user};

/// What the names of the workloads and of their source begin with.
pub const SOURCE: &str = "fragile";
const READERS: [&str; 2] = ["fragile-a", "fragile-b"];
/// Long enough for a release to write its source and its templates.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// A release that no daemon takes over in about this time goes as it was written.
const TO_TAKE_OVER: Duration = Duration::from_secs(9);
/// restamp tries a rejected value again after this long.
const FIRST_RETRY: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Word {
    Good,
    /// A pod crashes on it.
    Bad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Edit,
    /// An edit, and then a new checksum in each template, as Helm writes them.
    SourceFirst,
    /// The same in the other order, so the new checksum is a rollout of its own.
    TemplatesFirst,
    /// A source with a new name takes the old one's place, as kustomize has it.
    Rename,
}

pub fn is_bad(value: &str) -> bool {
    value.starts_with("Bad")
}

pub struct Fragile<'a> {
    ns: &'a Namespace,
    source: Object,
    checksum: u64,
    serial: u64,
    value: String,
    given_at: Instant,
    last_good: String,
    round: Round,
    pub given: BTreeMap<(Word, Way), usize>,
    pub rollbacks: usize,
}

#[derive(Default)]
struct Round {
    way: Option<Way>,
    /// How many rollouts each reader had before it.
    before: [u64; 2],
    /// Whether a release was there to wait as it began.
    had_waiter: bool,
    /// Whether the machine was so slow that restamp could not take the writes for one release.
    was_slow: bool,
    /// Whether it began with a rejected value.
    rejected_at: Option<Instant>,
}

impl<'a> Fragile<'a> {
    pub fn install(ns: &'a Namespace, node: &Node) -> Self {
        let value = "first".to_owned();
        let fragile = Self {
            ns,
            source: ns.create(&config_map(&source_name(0), &[("value", &value)])),
            checksum: 0,
            serial: 0,
            last_good: value.clone(),
            value,
            given_at: Instant::now(),
            round: Round::default(),
            given: BTreeMap::new(),
            rollbacks: 0,
        };
        fragile.release();
        until("the fragile workloads to start", || {
            fragile.is_settled(node)
        });
        fragile
    }

    /// Gives a good value or a bad one, or leaves a rejection to outlast the round's faults.
    pub fn change(&mut self, rng: &mut Rng) {
        use Way::{Edit, Rename, SourceFirst, TemplatesFirst};
        let way = *pick(
            rng,
            &[Edit, SourceFirst, SourceFirst, TemplatesFirst, Rename],
        );
        let choice = rng.u8(..5);
        // A release that is halted waits for six minutes, so its user mends it.
        if choice < 1 || self.has_waiter() || !self.all_pinned() {
            self.give(Word::Good, way);
        } else if choice == 1 && self.given_at.elapsed() < FIRST_RETRY {
            self.begin_round(None);
        } else {
            self.give(Word::Bad, way);
        }
    }

    pub fn give(&mut self, word: Word, way: Way) {
        self.begin_round(Some(way));
        *self.given.entry((word, way)).or_default() += 1;
        self.serial += 1;
        self.value = format!("{word:?}-{}", self.serial);
        if word == Word::Good {
            self.last_good.clone_from(&self.value);
        }
        println!("{} by {way:?}", self.value);
        self.given_at = Instant::now();
        match way {
            Way::Edit => self.edit(),
            Way::SourceFirst => {
                self.checksum += 1;
                self.edit();
                self.release();
                self.round.was_slow = self.given_at.elapsed() >= QUIET_PERIOD;
            }
            Way::TemplatesFirst => {
                self.checksum += 1;
                self.release();
                self.edit();
            }
            Way::Rename => {
                let new = config_map(&source_name(self.serial), &[("value", &self.value)]);
                let old = std::mem::replace(&mut self.source, self.ns.create(&new));
                self.release();
                self.ns.delete(&old);
            }
        }
        // The shop has releases that no daemon takes over. Here a bad one would reach both readers.
        until("the daemon to take the release over", || {
            let is_asking = |reader| rollout::deferral(reader).is_some_and(|it| it == "asked");
            !self.live().iter().map(|it| &it.0).any(is_asking)
        });
        self.round.was_slow |= self.given_at.elapsed() >= TO_TAKE_OVER;
    }

    fn begin_round(&mut self, way: Option<Way>) {
        self.round = Round {
            way,
            before: self.rollouts(),
            had_waiter: self.has_waiter(),
            was_slow: false,
            rejected_at: is_bad(&self.value).then_some(self.given_at),
        };
    }

    fn edit(&self) {
        let edited = config_map(self.source.name(), &[("value", &self.value)]);
        let path = user::as_helm(&self.ns.path(&edited));
        self.ns.api().request("PATCH", &path, &edited).json();
    }

    fn release(&self) {
        for name in READERS {
            let reader = deployment(name)
                .replicas(1)
                .env_from(&self.source)
                .annotate("restamp.dev/debounce", &format!("{QUIET_PERIOD:?}"))
                .annotate_template(CHECKSUM, &format!("{SOURCE}-{}", self.checksum));
            self.ns.apply(&reader.with("/spec/revisionHistoryLimit", 2));
        }
    }

    fn live(&self) -> [Object; 2] {
        READERS.map(|name| self.ns.get(&deployment(name)))
    }

    fn has_waiter(&self) -> bool {
        self.live().iter().any(|it| rollout::deferral(it).is_some())
    }

    /// A fault may leave the source live until the next rollout.
    fn all_pinned(&self) -> bool {
        let pins_source = |reader: &Object| {
            (pins(reader.template()).iter()).any(|(source, _)| source == self.source.name())
        };
        self.live().iter().all(pins_source)
    }

    /// The kit's count would wait for the controller, which reports nothing while a release waits.
    fn rollouts(&self) -> [u64; 2] {
        self.live().map(|reader| {
            let sets = self.ns.owned(&reader, "apps/v1", "ReplicaSet");
            let revisions = sets
                .iter()
                .filter_map(|set| set.annotation("deployment.kubernetes.io/revision"));
            let numbers = revisions.map(|it| it.parse().unwrap());
            numbers.max().unwrap_or(0)
        })
    }

    /// The fewer first.
    fn new_rollouts(&self) -> [u64; 2] {
        let ([a, b], before) = (self.rollouts(), self.round.before);
        let mut new = [a - before[0], b - before[1]];
        new.sort_unstable();
        new
    }

    /// The readers that have had a pod on the present value.
    fn reached(&self, node: &Node) -> BTreeSet<String> {
        let pods = node.started().into_iter();
        let reached = pods.filter(|pod| pod.value.as_ref() == Some(&self.value));
        reached.map(|pod| pod.workload).collect()
    }

    /// What each pod that is left has read.
    fn running(&self, node: &Node) -> Vec<Option<String>> {
        let (mut pods, started) = (self.ns.list("v1", "Pod"), node.started());
        pods.retain(|pod| pod.name().starts_with(SOURCE));
        let value = |pod: &Object| {
            let start = started.iter().rfind(|it| it.name == pod.name())?;
            start.value.clone()
        };
        pods.iter().map(value).collect()
    }

    fn states(&self) -> Vec<Value> {
        let status = self.ns.restamp(&["status", "-o", "json"]).output().json();
        let readers = items(&status["items"]).iter();
        let readers = readers.filter(|it| READERS.iter().any(|name| it["name"] == *name));
        readers.map(|it| it["state"].clone()).collect()
    }

    /// Both run the last good value, and `restamp status` says why.
    fn is_settled(&self, node: &Node) -> bool {
        let is_bad = is_bad(&self.value);
        if is_bad && self.reached(node).is_empty() {
            return false;
        }
        if is_bad && !self.all_pinned() {
            return self.states().iter().any(|state| state == "Failed");
        }
        let is_at_rest =
            |it: &Object| rollout::is_complete(it) || (is_bad && rollout::deferral(it).is_some());
        let runs_last_good = self.running(node) == vec![Some(self.last_good.clone()); 2];
        if !(runs_last_good && self.live().iter().all(is_at_rest)) {
            return false;
        }
        let states = self.states();
        let count = |state: &str| states.iter().filter(|it| *it == state).count();
        if is_bad {
            count("RolledBack") > 0 && count("RolledBack") + count("Held") == 2
        } else {
            count("Current") == 2
        }
    }

    pub fn wait_until_settled(&self, node: &Node) {
        let settled = wait::poll(|| self.is_settled(node).then_some(()));
        assert!(
            settled.is_some(),
            "stuck after {}, with pods on {:?}:\n{}\n{:#?}",
            self.value,
            self.running(node),
            self.ns.restamp(&["status"]).output(),
            self.live().map(|it| it.record().map(str::to_owned)),
        );
    }

    /// A good value is one rollout for each reader. A bad one is two for the first, and none for the other.
    /// `webhook_lapsed` says whether any write of this round went past the webhook.
    pub fn check(&mut self, node: &Node, webhook_lapsed: bool) {
        let (round, is_bad) = (&self.round, is_bad(&self.value));
        let mut most = match round.way {
            None => [0, 0],
            Some(_) if is_bad => [0, 2],
            Some(_) => [1, 1],
        };
        let is_release = round.way.is_some_and(|way| way != Way::Edit);
        // A release that cannot be kept waiting rolls out on the earlier config, and the change follows.
        let could_not_wait = (is_release || round.had_waiter) && (webhook_lapsed || round.was_slow);
        let extra = u64::from(round.way == Some(Way::TemplatesFirst)) + u64::from(could_not_wait);
        most = most.map(|count| count + extra);
        let rejected_at = round.rejected_at.or(is_bad.then_some(self.given_at));
        if rejected_at.is_some_and(|at| at.elapsed() >= FIRST_RETRY) {
            most[1] += 2;
        }
        let new = self.new_rollouts();
        assert!(
            new[0] <= most[0] && new[1] <= most[1],
            "{new:?} rollouts after {}, of at most {most:?}",
            self.value
        );
        if is_bad && round.way.is_some() && self.all_pinned() {
            self.rollbacks += 1;
            // A pod that is made while the webhook is down reads live config.
            let is_excused = is_release && webhook_lapsed;
            let reached = self.reached(node);
            assert!(
                reached.len() == 1 || is_excused,
                "{} reached {reached:?}",
                self.value
            );
        }
    }
}

/// With a suffix in the letters of kustomize's hashes.
fn source_name(serial: u64) -> String {
    let letter = |digit: u8| char::from(b"bcdfghkmt2"[usize::from(digit - b'0')]);
    let suffix: String = format!("{serial:09}").bytes().map(letter).collect();
    format!("{SOURCE}-5{suffix}")
}
