//! Every namespace that a daemon serves, and what they share: the overall cap, and their failures.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Census, Command, Done, Read, Role, Settings, Sighting,
    namespace::{NamespaceState, Outside},
    staging::Failure,
    workload::Judged,
};
use crate::{
    plan::Subject,
    policy::Scope,
    source::{KEY_SECRET, Keyring, Readings, SourceId, SourceKind},
    workload::{Kind, WorkloadId},
};

/// It is fed watch events and results, and [`Reconciler::step`] answers with commands.
pub struct Reconciler {
    settings: Settings,
    namespaces: BTreeMap<String, NamespaceState>,
    /// The namespaces that want more of the overall cap, longest-waiting first.
    starved: VecDeque<String>,
    failures: Vec<Failure>,
    /// As of the last step.
    judged: Judged,
}

impl Reconciler {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            namespaces: BTreeMap::new(),
            starved: VecDeque::new(),
            failures: Vec::new(),
            judged: Judged::default(),
        }
    }

    pub fn scope(&mut self, namespace: &str, scope: Scope) {
        let state = self.namespaces.entry(namespace.to_owned()).or_default();
        state.inputs.set_scope(scope);
        state.dirty |= state.inputs.outdated;
    }

    /// Takes a workload from a watch, or from a list, which is `live`.
    pub fn workload(&mut self, subject: Subject, live: bool, now: Timestamp) {
        let state = self
            .namespaces
            .entry(subject.workload.namespace.clone())
            .or_default();
        state.apply(subject, live, now, &self.settings);
    }

    pub fn workload_deleted(&mut self, namespace: &str, id: &WorkloadId, uid: &str) {
        if let Some(state) = self.namespaces.get_mut(namespace) {
            state.remove(|subject| subject.workload.id == *id && subject.workload.uid == uid);
        }
    }

    /// Forgets the workloads of `kind` that a new list of `namespace`, or of all, did not have.
    pub fn workloads_listed(
        &mut self,
        namespace: Option<&str>,
        kind: &Kind,
        uids: &BTreeSet<String>,
    ) {
        for state in self.one_or_all(namespace) {
            state.remove(|subject| {
                subject.workload.id.kind == kind && !uids.contains(&subject.workload.uid)
            });
        }
    }

    /// Takes a hint that a source may have changed. Returns whether a step is due, which it is not
    /// for a source that nobody reads.
    pub fn source_touched(&mut self, namespace: &str, id: &SourceId, exists: bool) -> bool {
        let Some(state) = self.namespaces.get_mut(namespace) else {
            return false;
        };
        let is_key = id.kind() == SourceKind::Secret && id.name() == KEY_SECRET;
        state.dirty |= is_key && state.inputs.touch(&Read::Key);
        state.dirty |= state.inputs.named(id, exists);
        state.dirty |= state.inputs.touch(&Read::Source(id.clone()));
        state.dirty && state.role() != Role::Aside
    }

    /// Has every source of `kind` read again, as when hints may have been missed.
    pub fn sources_touched(&mut self, namespace: Option<&str>, kind: SourceKind) {
        for state in self.one_or_all(namespace) {
            state.dirty |= state.inputs.touch_all(|read| match read {
                Read::Source(id) => id.kind() == kind,
                Read::Names(named) => *named == kind,
                Read::Key => kind == SourceKind::Secret,
                Read::Scope => false,
            });
        }
    }

    pub fn finish(&mut self, namespace: &str, done: Done, now: Timestamp) {
        if let Some(state) = self.namespaces.get_mut(namespace) {
            state.finish(done, now, &self.settings);
        }
    }

    /// Has the namespaces read again that a new list of them did not have.
    pub fn namespaces_listed(&mut self, names: &BTreeSet<String>) {
        for (name, state) in &mut self.namespaces {
            // A namespace that is newer than the list has only been heard of through its workloads.
            if !names.contains(name) && state.inputs.scope.is_some() {
                state.dirty |= state.inputs.touch(&Read::Scope);
            }
        }
    }

    /// Makes a pass over each namespace that needs one. Returns the commands, each with its namespace.
    pub fn step(
        &mut self,
        now: Timestamp,
        role_of: impl Fn(&str) -> Role,
    ) -> Vec<(String, Command)> {
        self.namespaces.retain(|_, state| !state.has_ended());
        let mut failures_ended = false;
        self.judged = Judged::default();
        for (name, state) in &mut self.namespaces {
            let had_failures = !state.failures().is_empty();
            state.take_role(role_of(name));
            failures_ended |= had_failures && state.failures().is_empty();
            self.judged = self.judged + state.judged();
            state.dirty |= state.wake().is_some_and(|wake| wake <= now);
        }
        if failures_ended {
            self.share_failures();
        }
        let mut commands = Vec::new();
        let dirty = self.namespaces.iter().filter(|(_, state)| state.dirty);
        let names: Vec<_> = dirty.map(|(name, _)| name.clone()).collect();
        // Places that come free go to the namespaces that were waiting, not back to whoever had them.
        let may_grow = self.starved.is_empty();
        for name in names {
            self.pass(&name, may_grow, now, &mut commands);
        }
        for _ in 0..self.starved.len() {
            if self.free_places() == 0 {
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
        if self
            .namespaces
            .get(name)
            .is_none_or(|state| state.role() == Role::Aside)
        {
            return;
        }
        let allowance = self.allowance(name, may_grow);
        let Some(state) = self.namespaces.get_mut(name) else {
            return;
        };
        let outside = Outside {
            namespace: name,
            settings: &self.settings,
            failures: &self.failures,
            allowance,
            judged: self.judged,
        };
        let before = state.failures().to_vec();
        let out = state.pass(outside, now);
        commands.extend(
            out.commands
                .into_iter()
                .map(|command| (name.to_owned(), command)),
        );
        if state.share().starved && !self.starved.iter().any(|queued| queued == name) {
            self.starved.push_back(name.to_owned());
        }
        if state.failures() != before {
            self.share_failures();
        }
    }

    /// How many more places a namespace may take: up to an equal share of the cap, and at least one.
    fn allowance(&self, name: &str, may_grow: bool) -> usize {
        let cap = self.settings.pacing.max_concurrent_total;
        if cap == 0 {
            return usize::MAX;
        }
        if !may_grow {
            return 0;
        }
        let shares = self.namespaces.values().map(NamespaceState::share);
        let busy = shares
            .filter(|share| share.held > 0 || share.starved)
            .count();
        let held = self
            .namespaces
            .get(name)
            .map_or(0, |state| state.share().held);
        let fair = (cap / busy.max(1)).saturating_sub(held).max(1);
        fair.min(self.free_places())
    }

    fn share_failures(&mut self) {
        self.failures = self
            .namespaces
            .values()
            .flat_map(|state| state.failures().iter().cloned())
            .collect();
        for state in self.namespaces.values_mut() {
            state.dirty = true;
        }
    }

    fn free_places(&self) -> usize {
        let held = self
            .namespaces
            .values()
            .map(|state| state.share().held)
            .sum();
        self.settings
            .pacing
            .max_concurrent_total
            .saturating_sub(held)
    }

    /// When the next step is due, if nothing happens before.
    pub fn wake(&self, now: Timestamp) -> Option<Timestamp> {
        let serving = self
            .namespaces
            .values()
            .filter(|state| state.role() != Role::Aside);
        let wakes = serving.filter_map(|state| if state.dirty { Some(now) } else { state.wake() });
        let can_feed_starved = !self.starved.is_empty() && self.free_places() > 0;
        wakes.chain(can_feed_starved.then_some(now)).min()
    }

    /// Hands over what has been seen since the last call, each with its namespace and what that namespace's sources hold.
    pub fn take_sightings(&mut self, mut take: impl FnMut(&str, Sighting, &Readings)) {
        for (name, state) in &mut self.namespaces {
            let mut sightings = std::mem::take(&mut state.inputs.sightings);
            // The readings are the newest content, so the contents that led up to them go first.
            sightings.sort_by_key(|sighting| matches!(sighting, Sighting::Record(..)));
            for sighting in sightings {
                take(name, sighting, &state.inputs.readings);
            }
        }
    }

    /// The workloads of a namespace, and its HMAC keys.
    pub fn survey(&self, namespace: &str) -> (Vec<Arc<Subject>>, Keyring) {
        let state = self.namespaces.get(namespace);
        state
            .map(|state| (state.subjects(), state.inputs.keys.clone()))
            .unwrap_or_default()
    }

    pub fn census(&self, now: Timestamp) -> Census {
        let mut census = Census::default();
        for state in self.namespaces.values() {
            if state.role() == Role::Lead {
                state.count(&mut census, now);
            }
        }
        census
    }

    fn one_or_all(&mut self, namespace: Option<&str>) -> impl Iterator<Item = &mut NamespaceState> {
        let chosen = move |name: &str| namespace.is_none_or(|namespace| namespace == name);
        self.namespaces
            .iter_mut()
            .filter(move |(name, _)| chosen(name))
            .map(|(_, state)| state)
    }
}
