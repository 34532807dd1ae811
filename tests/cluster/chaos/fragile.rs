//! Two pinned Deployments beside the shop, whose source is given bad values while faults strike.

use fastrand::Rng;
use restamp_kit::{Namespace, Object, config_map, deployment, until};

use super::pins::pins;

pub const SOURCE: &str = "fragile";
/// A pod crashes on a value that begins with this.
pub const BAD: &str = "bad";
pub const GOOD: &str = "good";

pub struct Fragile<'a> {
    ns: &'a Namespace,
    source: Object,
    readers: [Object; 2],
    value: String,
    serial: u64,
    /// How many rollouts each reader had before this round, and whether this round has an edit.
    before: [u64; 2],
    edited: bool,
    pub rollbacks: usize,
}

impl<'a> Fragile<'a> {
    pub fn install(ns: &'a Namespace) -> Self {
        let source = ns.create(&config_map(SOURCE, &[("value", "first")]));
        let readers = ["fragile-a", "fragile-b"].map(|name| {
            let reader = deployment(name).replicas(1).env_from(&source);
            ns.create(&reader.with("/spec/revisionHistoryLimit", 2))
        });
        let fragile = Self {
            ns,
            source,
            readers,
            value: "first".to_owned(),
            serial: 0,
            before: [1; 2],
            edited: false,
            rollbacks: 0,
        };
        until("the fragile workloads to start", || fragile.is_settled());
        fragile
    }

    fn rollouts(&self) -> [u64; 2] {
        self.readers
            .each_ref()
            .map(|reader| self.ns.rollouts(reader))
    }

    /// What a reader's pin gives it. `None` if a fault has left the source live.
    fn pinned_value(&self, reader: &Object) -> Option<String> {
        let (_, copy) = pins(self.ns.get(reader).template()).pop()?;
        let copy = self.ns.get(&config_map(&copy, &[]));
        copy["data"]["value"].as_str().map(str::to_owned)
    }

    fn all_pinned(&self) -> bool {
        self.readers
            .iter()
            .all(|it| self.pinned_value(it).is_some())
    }

    /// Gives the source a good value or a bad one, or leaves a rejection to outlast the round's faults.
    pub fn edit(&mut self, rng: &mut Rng) {
        let choice = if self.all_pinned() { rng.u8(..4) } else { 0 };
        self.give(match choice {
            0 => Some(GOOD),
            1 => None,
            _ => Some(BAD),
        });
    }

    /// Begins a round, in which the source gets a new value that begins with `word`.
    pub fn give(&mut self, word: Option<&str>) {
        self.before = self.rollouts();
        self.serial += 1;
        self.edited = word.is_some();
        if let Some(word) = word {
            self.value = format!("{word}-{}", self.serial);
            self.ns.set(&self.source, "value", &self.value);
        }
    }

    fn new_rollouts(&self) -> [u64; 2] {
        let [a, b] = self.rollouts();
        let mut new = [a - self.before[0], b - self.before[1]];
        new.sort_unstable();
        new
    }

    fn is_settled(&self) -> bool {
        let statuses = self.readers.each_ref().map(|it| self.ns.status(it));
        let is = |state: &str| {
            statuses
                .iter()
                .filter(|it| it["state"] == state && it["ready"] == 1)
                .count()
        };
        if !self.value.starts_with(BAD) {
            return is("Current") == 2;
        }
        let hit = !self.edited || self.new_rollouts()[1] > 0;
        hit && ((is("RolledBack") == 1 && is("Held") == 1)
            || (!self.all_pinned() && is("Failed") == 1))
    }

    /// A good value is one rollout for each reader. A bad one is two for the first, and none for the other.
    pub fn settle(&mut self) {
        until("the fragile workloads to settle", || {
            self.is_settled() || self.new_rollouts()[1] > 2
        });
        let expected = match (self.edited, self.value.starts_with(BAD)) {
            (false, _) => [0, 0],
            (true, false) => [1, 1],
            (true, true) if self.all_pinned() => [0, 2],
            (true, true) => [0, 1],
        };
        assert_eq!(self.new_rollouts(), expected, "after {}", self.value);
        self.rollbacks += usize::from(expected == [0, 2]);
        for reader in &self.readers {
            assert!(
                !self
                    .pinned_value(reader)
                    .is_some_and(|value| value.starts_with(BAD))
            );
        }
    }
}
