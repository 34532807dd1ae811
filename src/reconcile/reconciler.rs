//! Every namespace that a daemon serves, and what they share: the overall cap, and the waves.

mod cap;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::{
    Census, Command, Done, Read, Role, Settings, Sighting, Survey,
    namespace::{NamespaceState, Outside, Share},
    waves::Waves,
    workload::Judged,
};
use crate::{
    plan::Subject,
    policy::Scope,
    source::{Readings, SourceId, SourceKind},
    workload::{Kind, WorkloadId},
};
use cap::Cap;

/// The states are boxed because they are large, and half of a B-tree's places are empty.
type Namespaces = BTreeMap<String, Box<NamespaceState>>;

/// It is fed watch events and results, and [`Reconciler::step`] answers with commands.
pub struct Reconciler {
    settings: Settings,
    namespaces: Namespaces,
    /// The namespaces that want more of the overall cap, longest-waiting first.
    starved: VecDeque<String>,
    waves: Waves,
    /// How many workloads were being judged at the last step, and in how many namespaces.
    judged: (Judged, u32),
}

impl Reconciler {
    pub fn new(settings: Settings) -> Self {
        Self {
            waves: Waves::new(settings.pacing.rollout_timeout),
            settings,
            namespaces: BTreeMap::new(),
            starved: VecDeque::new(),
            judged: (Judged::default(), 0),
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
            state.remove(id, uid, &self.settings);
        }
    }

    /// Forgets the workloads of `kind` that a new list of `namespace`, or of all, did not have.
    pub fn workloads_listed(
        &mut self,
        namespace: Option<&str>,
        kind: &Kind,
        uids: &BTreeSet<String>,
    ) {
        let gone = |id: &WorkloadId, uid: &str| id.kind == kind && !uids.contains(uid);
        for state in one_or_all(&mut self.namespaces, namespace) {
            state.remove_all(gone, &self.settings);
        }
    }

    /// Takes a hint that a source may have changed. Returns whether a step is due, which it is not
    /// for a source that nobody reads.
    pub fn source_touched(&mut self, namespace: &str, id: &SourceId, exists: bool) -> bool {
        let Some(state) = self.namespaces.get_mut(namespace) else {
            return false;
        };
        state.source_touched(id, exists);
        state.dirty && state.role() != Role::Aside
    }

    /// Has every source of `kind` read again, as when hints may have been missed.
    pub fn sources_touched(&mut self, namespace: Option<&str>, kind: SourceKind) {
        for state in one_or_all(&mut self.namespaces, namespace) {
            state.dirty |= state.inputs.touch_all(|read| match read {
                Read::Source(id) => id.kind() == kind,
                Read::Names(named) => *named == kind,
                Read::Key | Read::LeftAlone => kind == SourceKind::Secret,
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
        for (name, _) in self.namespaces.extract_if(.., |_, state| state.has_ended()) {
            self.waves.forget(&name, now);
        }
        self.judged = (Judged::default(), 0);
        for (name, state) in &mut self.namespaces {
            let role = role_of(name);
            // No pass follows that could report an end of its part.
            if role == Role::Aside && state.role() != role {
                self.waves.forget(name, now);
            }
            state.take_role(role);
            if state.role() == Role::Lead && state.judged() != Judged::default() {
                self.judged = (self.judged.0 + state.judged(), self.judged.1 + 1);
            }
            state.dirty |= state.wake().is_some_and(|wake| wake <= now);
        }
        self.waves.pass_time(now);
        self.share_admissions();
        let mut commands = Vec::new();
        let dirty = self.namespaces.iter().filter(|(_, state)| state.dirty);
        let names: Vec<_> = dirty.map(|(name, _)| name.clone()).collect();
        // Places that come free go to the namespaces that were waiting, not back to whoever had them.
        let may_grow = self.next_starved(now).is_none();
        for name in names {
            self.pass(&name, may_grow, now, &mut commands);
        }
        for _ in 0..self.starved.len() {
            let Some(name) = self
                .next_starved(now)
                .and_then(|at| self.starved.remove(at))
            else {
                break;
            };
            self.pass(&name, true, now, &mut commands);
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
        let allowance = if may_grow {
            self.cap(now).allowance(self.share(name))
        } else {
            0
        };
        let Some(state) = self.namespaces.get_mut(name) else {
            return;
        };
        let outside = Outside {
            namespace: name,
            settings: &self.settings,
            allowance,
            judged: state.judged().budget(self.judged.0, self.judged.1),
        };
        let out = state.pass(outside, &mut self.waves, now);
        commands.extend(out.into_iter().map(|command| (name.to_owned(), command)));
        if state.share().starved && !self.starved.iter().any(|queued| queued == name) {
            self.starved.push_back(name.to_owned());
        }
        self.share_admissions();
    }

    fn cap(&self, now: Timestamp) -> Cap {
        let able = (self.namespaces.values())
            .filter(|state| state.role() == Role::Lead && state.has_workloads());
        Cap::new(&self.settings.pacing, able.map(|state| state.share()), now)
    }

    fn share(&self, name: &str) -> Share {
        let state = self.namespaces.get(name);
        state.map(|state| state.share()).unwrap_or_default()
    }

    /// The position of the namespace that has waited longest, among those that may take a place now.
    fn next_starved(&self, now: Timestamp) -> Option<usize> {
        self.starved.front()?;
        let (cap, mut starved) = (self.cap(now), self.starved.iter());
        starved.position(|name| cap.allowance(self.share(name)) > 0)
    }

    /// Tells each namespace of the sources whose admission has changed.
    fn share_admissions(&mut self) {
        for (name, sources) in self.waves.take_news() {
            if let Some(state) = self.namespaces.get_mut(&name) {
                for source in &sources {
                    state.admission_changed(source);
                }
            }
        }
    }

    /// When the next step is due, if nothing happens before.
    pub fn wake(&self, now: Timestamp) -> Option<Timestamp> {
        let serving = self
            .namespaces
            .values()
            .filter(|state| state.role() != Role::Aside);
        let wakes = serving.filter_map(|state| if state.dirty { Some(now) } else { state.wake() });
        let can_feed_starved = self.next_starved(now).is_some();
        let places_lapse = self.starved.front().and_then(|_| self.cap(now).changes_at);
        let wakes = wakes.chain(self.waves.wake()).chain(places_lapse);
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

    pub fn survey(&self, namespace: &str) -> Survey {
        let state = self.namespaces.get(namespace);
        state.map(|state| state.survey()).unwrap_or_default()
    }

    pub fn census(&self, now: Timestamp) -> Census {
        let mut census = Census::default();
        for (name, state) in &self.namespaces {
            if state.role() == Role::Lead {
                state.count(name, &mut census, now);
            }
        }
        census
    }

    /// How often a workload has been looked at.
    #[cfg(test)]
    pub fn visits(&self) -> usize {
        self.namespaces.values().map(|state| state.visits()).sum()
    }
}

fn one_or_all<'a>(
    namespaces: &'a mut Namespaces,
    namespace: Option<&str>,
) -> impl Iterator<Item = &'a mut NamespaceState> {
    let chosen = move |name: &str| namespace.is_none_or(|namespace| namespace == name);
    let states = namespaces.iter_mut().filter(move |(name, _)| chosen(name));
    states.map(|(_, state)| state.as_mut())
}
