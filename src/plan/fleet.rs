//! Every namespace that a daemon serves, and what they share: the overall cap, and news of failures.
//!
//! This is the daemon's whole mind. It is fed watch events and results, and [`Fleet::step`] answers with commands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::{
    Command, Done, Read, Settings, State, Subject,
    staging::Failure,
    tracker::{Outside, Tracker},
};
use crate::{
    policy::Scope,
    source::{KEY_SECRET, SourceId, SourceKind},
    workload::Kind,
};

/// What this process is to a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Lead,
    /// It keeps up with the sources, so that it can take over at once.
    Standby,
    /// Another daemon serves it.
    #[default]
    Aside,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub states: BTreeMap<State, usize>,
    pub halted: usize,
    /// When the oldest undelivered change was first seen.
    pub oldest: Option<Timestamp>,
}

pub struct Fleet {
    settings: Settings,
    namespaces: BTreeMap<String, Tracker>,
    /// The namespaces that want more of the overall cap, longest-waiting first.
    starved: VecDeque<String>,
    failures: Vec<Failure>,
    passes: u64,
}

impl Fleet {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            namespaces: BTreeMap::new(),
            starved: VecDeque::new(),
            failures: Vec::new(),
            passes: 0,
        }
    }

    pub fn scope(&mut self, namespace: &str, scope: Scope) {
        let tracker = self.namespaces.entry(namespace.to_owned()).or_default();
        tracker.inputs.set_scope(scope);
        tracker.dirty |= tracker.inputs.outdated;
    }

    /// Takes a workload from a watch, or from a list, which is `live`.
    pub fn workload(&mut self, subject: Subject, live: bool, now: Timestamp) {
        let tracker = self
            .namespaces
            .entry(subject.workload.namespace.clone())
            .or_default();
        tracker.apply(subject, live, now, &self.settings);
    }

    pub fn workload_deleted(&mut self, namespace: &str, uid: &str) {
        if let Some(tracker) = self.namespaces.get_mut(namespace) {
            tracker.remove(|subject| subject.workload.uid == uid);
        }
    }

    /// Forgets the workloads of `kind` that a new list of `namespace`, or of all, did not have.
    pub fn workloads_listed(
        &mut self,
        namespace: Option<&str>,
        kind: &Kind,
        uids: &BTreeSet<String>,
    ) {
        for tracker in self.trackers(namespace) {
            tracker.remove(|subject| {
                subject.workload.id.kind == kind && !uids.contains(&subject.workload.uid)
            });
        }
    }

    /// Takes a hint that a source may have changed. Returns whether a step is due: not for one that nobody reads.
    pub fn source_touched(&mut self, namespace: &str, id: &SourceId, exists: bool) -> bool {
        let Some(tracker) = self.namespaces.get_mut(namespace) else {
            return false;
        };
        let is_key = id.kind() == SourceKind::Secret && id.name() == KEY_SECRET;
        tracker.dirty |= is_key && tracker.inputs.touch(&Read::Key);
        tracker.dirty |= tracker.inputs.named(id, exists);
        tracker.dirty |= tracker.inputs.touch(&Read::Source(id.clone()));
        tracker.dirty && tracker.role != Role::Aside
    }

    /// Has every source of `kind` read again, as when hints may have been missed.
    pub fn sources_touched(&mut self, namespace: Option<&str>, kind: SourceKind) {
        for tracker in self.trackers(namespace) {
            tracker.dirty |= tracker.inputs.touch_all(|read| match read {
                Read::Source(id) => id.kind() == kind,
                Read::Names(named) => *named == kind,
                Read::Key => kind == SourceKind::Secret,
                Read::Scope => false,
            });
        }
    }

    pub fn finish(&mut self, namespace: &str, done: Done, now: Timestamp) {
        if let Some(tracker) = self.namespaces.get_mut(namespace) {
            tracker.finish(done, now, &self.settings);
        }
    }

    /// Marks as gone the namespaces that a new list of them did not have.
    pub fn namespaces_listed(&mut self, names: &BTreeSet<String>) {
        for (_, tracker) in self
            .namespaces
            .iter_mut()
            .filter(|(name, _)| !names.contains(*name))
        {
            // One that is newer than the list has only been heard of through its workloads.
            if tracker.inputs.scope.is_some() {
                tracker.dirty |= tracker.inputs.touch(&Read::Scope);
            }
        }
    }

    /// Makes a pass over each namespace that needs one. Returns the commands, each with its namespace.
    pub fn step(
        &mut self,
        now: Timestamp,
        role_of: impl Fn(&str) -> Role,
    ) -> Vec<(String, Command)> {
        self.namespaces.retain(|_, tracker| !tracker.has_ended());
        for (name, tracker) in &mut self.namespaces {
            self.passes += u64::from(tracker.take_role(role_of(name)));
            tracker.dirty |= tracker.wake.is_some_and(|wake| wake <= now);
        }
        let mut commands = Vec::new();
        let dirty = self
            .namespaces
            .iter()
            .filter(|(_, tracker)| tracker.dirty && tracker.role != Role::Aside);
        let names: Vec<_> = dirty.map(|(name, _)| name.clone()).collect();
        // Slots that come free go to those that were waiting, not back to whoever had them.
        let queued = !self.starved.is_empty();
        for name in names {
            self.pass(&name, !queued, now, &mut commands);
        }
        for _ in 0..self.starved.len() {
            if self.free() == 0 {
                break;
            }
            if let Some(name) = self.starved.pop_front() {
                self.pass(&name, true, now, &mut commands);
            }
        }
        commands
    }

    fn pass(
        &mut self,
        name: &str,
        may_grow: bool,
        now: Timestamp,
        commands: &mut Vec<(String, Command)>,
    ) {
        let busy = self
            .namespaces
            .values()
            .filter(|tracker| tracker.active > 0 || tracker.starved)
            .count();
        let (cap, free) = (self.settings.pacing.max_concurrent_total, self.free());
        let Some(tracker) = self
            .namespaces
            .get_mut(name)
            .filter(|tracker| tracker.role != Role::Aside)
        else {
            return;
        };
        let more = match cap {
            0 => usize::MAX,
            _ if may_grow => free.min((cap / busy.max(1)).saturating_sub(tracker.active).max(1)),
            _ => 0,
        };
        let outside = Outside {
            namespace: name,
            settings: &self.settings,
            failures: &self.failures,
            more,
        };
        self.passes += 1;
        let before = tracker.failures.clone();
        commands.extend(
            tracker
                .pass(outside, now)
                .commands
                .into_iter()
                .map(|command| (name.to_owned(), command)),
        );
        if tracker.starved && !self.starved.iter().any(|queued| queued == name) {
            self.starved.push_back(name.to_owned());
        }
        if tracker.failures != before {
            self.share_failures();
        }
    }

    fn share_failures(&mut self) {
        self.failures = self
            .namespaces
            .values()
            .flat_map(|tracker| tracker.failures.iter().cloned())
            .collect();
        self.namespaces
            .values_mut()
            .for_each(|tracker| tracker.dirty = true);
    }

    fn free(&self) -> usize {
        self.settings
            .pacing
            .max_concurrent_total
            .saturating_sub(self.namespaces.values().map(|tracker| tracker.active).sum())
    }

    /// When the next step is due, if nothing happens before.
    pub fn wake(&self, now: Timestamp) -> Option<Timestamp> {
        let serving = self
            .namespaces
            .values()
            .filter(|tracker| tracker.role != Role::Aside);
        let wakes = serving.filter_map(|tracker| {
            if tracker.dirty {
                Some(now)
            } else {
                tracker.wake
            }
        });
        wakes
            .chain((!self.starved.is_empty() && self.free() > 0).then_some(now))
            .min()
    }

    /// Rises whenever the census may have changed.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    pub fn census(&self, now: Timestamp) -> Census {
        let mut census = Census::default();
        let led = self
            .namespaces
            .values()
            .filter(|tracker| tracker.role == Role::Lead);
        led.for_each(|tracker| tracker.count(&mut census, now));
        census
    }

    fn trackers(&mut self, namespace: Option<&str>) -> impl Iterator<Item = &mut Tracker> {
        let chosen = move |name: &str| namespace.is_none_or(|namespace| namespace == name);
        self.namespaces
            .iter_mut()
            .filter(move |(name, _)| chosen(name))
            .map(|(_, tracker)| tracker)
    }
}
