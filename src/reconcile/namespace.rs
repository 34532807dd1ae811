//! One namespace as the daemon follows it: events in, commands out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Command, Done, Read, Settings, Sighting, Written,
    command::Out,
    inputs::{Inputs, Tick},
    staging::{Failure, Stage, Staged, Versions},
    workload::{Draft, Judged, Pass, WorkloadState},
};
use crate::{
    plan::{Assessment, Condemned, State, Subject},
    record::Record,
    source::SourceKind,
    workload::WorkloadId,
};

/// What this process is to a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Lead,
    /// The process keeps up with the sources, so that it can take over at once.
    Standby,
    /// Another daemon serves the namespace.
    #[default]
    Aside,
}

/// What the daemon's gauges show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub states: BTreeMap<State, usize>,
    pub halted: usize,
    /// The workloads that stay on earlier pins because content was rejected.
    pub rolled_back: usize,
    /// The workloads that a change has broken, and that have not recovered.
    pub broken: usize,
    /// When the oldest undelivered change was first seen.
    pub oldest: Option<Timestamp>,
}

/// What the other namespaces leave to this one, and what has gone wrong in them.
#[derive(Clone, Copy)]
pub struct Outside<'a> {
    pub namespace: &'a str,
    pub settings: &'a Settings,
    pub failures: &'a [Failure],
    /// How many more places under the overall cap the namespace may take.
    pub allowance: usize,
    pub judged: Judged,
}

/// A namespace's share of the overall cap.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// How many places its workloads hold.
    pub held: usize,
    /// How many of those are kept for workloads that staging has released and that have not written yet.
    reserved: usize,
    /// Whether it wants more than it was allowed.
    pub starved: bool,
}

type Drafts = BTreeMap<WorkloadId, Draft>;

#[derive(Default)]
pub struct NamespaceState {
    pub inputs: Inputs,
    workloads: BTreeMap<WorkloadId, Box<WorkloadState>>,
    role: Role,
    /// Whether something has happened since the last pass.
    pub dirty: bool,
    /// Whether some input may no longer be needed.
    untidy: bool,
    wake: Option<Timestamp>,
    share: Share,
    judged: Judged,
    failures: Vec<Failure>,
}

impl NamespaceState {
    pub fn role(&self) -> Role {
        self.role
    }

    /// When the next pass is due, if nothing happens before.
    pub fn wake(&self) -> Option<Timestamp> {
        self.wake
    }

    pub fn share(&self) -> Share {
        self.share
    }

    pub fn judged(&self) -> Judged {
        self.judged
    }

    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// The newest version of each workload.
    pub fn subjects(&self) -> Vec<Arc<Subject>> {
        self.workloads
            .values()
            .map(|state| Arc::clone(state.seen()))
            .collect()
    }

    /// Takes a version of a workload. One that is older than the known one is ignored, unless it
    /// was read `live`.
    pub fn apply(&mut self, subject: Subject, live: bool, now: Timestamp, settings: &Settings) {
        let id = subject.workload.id.clone();
        let tick = self.inputs.tick();
        self.relink(&subject);
        if let Some(known) = self
            .workloads
            .get(&id)
            .map(|known| Arc::clone(known.seen()))
        {
            if subject.workload.version == known.workload.version
                || (subject.older_than(&known) && !live)
            {
                return;
            }
            self.relink(&known);
            self.note_record(&known, &subject);
        }
        match self.workloads.get_mut(&id) {
            Some(known) if known.seen().workload.uid == subject.workload.uid => {
                known.update(subject, tick, now, settings.dry_run)
            }
            _ => drop(
                self.workloads
                    .insert(id, Box::new(WorkloadState::new(subject, tick))),
            ),
        }
        self.dirty = true;
    }

    fn note_record(&mut self, old: &Subject, new: &Subject) {
        let records = old.stored.shared().zip(new.stored.shared());
        if let Some((before, after)) = records
            .filter(|(before, after)| before != after && old.workload.uid == new.workload.uid)
        {
            let id = new.workload.pod_owner().0.clone();
            self.inputs
                .sightings
                .push(Sighting::Record(id, Arc::clone(before), Arc::clone(after)));
        }
    }

    /// Forgets the workloads that `gone` picks.
    pub fn remove(&mut self, gone: impl Fn(&Subject) -> bool) {
        let removed: Vec<_> = self
            .workloads
            .extract_if(.., |_, state| gone(state.seen()))
            .collect();
        for (_, state) in removed {
            self.relink(state.seen());
            self.dirty = true;
            self.untidy = true;
        }
    }

    /// Has the workload whose template `pod_owner` borrows looked at again.
    fn relink(&mut self, pod_owner: &Subject) {
        if pod_owner.workload.facts.template_from.is_none() {
            return;
        }
        for (id, state) in &mut self.workloads {
            if pod_owner.borrows_from(id) {
                state.forget_view();
            }
        }
        self.dirty = true;
    }

    pub fn finish(&mut self, mut done: Done, now: Timestamp, settings: &Settings) {
        self.dirty = true;
        // The object that came with a conflict was read live, and the one with a reply was not.
        let (id, latest) = match &mut done {
            Done::Read(read, result) => {
                return self.inputs.answer(
                    read,
                    std::mem::replace(result, Err(String::new())),
                    now,
                );
            }
            Done::Written(id, Written::Applied(latest)) => {
                (id.clone(), latest.take().map(|latest| (*latest, false)))
            }
            Done::Written(id, Written::Conflict(latest)) => {
                (id.clone(), Some(((**latest).clone(), true)))
            }
            Done::Written(id, _)
            | Done::Pods(id, _)
            | Done::BusyCheck(id, _)
            | Done::Copied(id, _)
            | Done::Sampled(id, _)
            | Done::Checked(id, _)
            | Done::Advanced(id, ..) => (id.clone(), None),
        };
        let Some(state) = self.workloads.get_mut(&id) else {
            return;
        };
        if let Some((latest, live)) = latest
            && !state.overtakes(&latest)
        {
            self.apply(latest, live, now, settings);
        }
        if let Some(state) = self.workloads.get_mut(&id) {
            state.finish(done, now);
        }
    }

    /// Whether nothing is left of the namespace, and no result is still to come.
    pub fn has_ended(&self) -> bool {
        self.workloads.is_empty()
            && self.failures.is_empty()
            && self.inputs.scope.as_ref().is_some_and(|scope| scope.gone)
    }

    pub fn take_role(&mut self, role: Role) {
        if self.role == role {
            return;
        }
        self.role = role;
        // Only a leader makes the key, and views are where its work starts.
        self.inputs.touch(&Read::Key);
        self.inputs.outdated = true;
        self.dirty = true;
        self.share = Share::default();
        self.judged = Judged::default();
        // No pass follows that could find the culprit healthy again.
        if role == Role::Aside {
            self.failures.clear();
        }
    }

    pub fn pass(&mut self, outside: Outside<'_>, now: Timestamp) -> Out {
        let mut out = Out::default();
        if self.inputs.fresh([&Read::Scope], Tick::FIRST) {
            self.make_views(outside.settings);
            let drafts = self.draft(outside, &mut out, now);
            let versions = self.versions(&drafts);
            let staged = self.stage(&drafts, &versions, outside, now);
            self.deliver(drafts, staged, &versions, outside, &mut out, now);
            self.failures = self.find_failures(outside.namespace, &versions);
            self.note_looks(&mut out);
            self.note_condemned(&mut out, now);
        }
        self.inputs.issue(now, &mut out);
        self.dirty = false;
        self.wake = out.wake;
        out
    }

    /// Has every workload looked at again once a content has broken enough readers for all to go back.
    fn note_condemned(&mut self, out: &mut Out, now: Timestamp) {
        let records = self.workloads.values().filter_map(|state| state.record());
        let condemned = Condemned::among(records);
        if condemned != self.inputs.condemned {
            self.inputs.condemned = condemned;
            for state in self.workloads.values_mut().filter(|state| {
                state
                    .record()
                    .is_some_and(|record| record.fallback().is_some())
            }) {
                state.forget_view();
                out.wake_at(now);
            }
        }
    }

    /// Counts the workloads that are being judged, and wakes for those that are idle until their next look.
    fn note_looks(&mut self, out: &mut Out) {
        self.judged = Judged::default();
        for state in self.workloads.values() {
            self.judged = self.judged + state.judged();
            if let Some(time) = state.next_look() {
                out.wake_at(time);
            }
        }
    }

    fn make_views(&mut self, settings: &Settings) {
        let Some(scope) = self.inputs.scope.clone() else {
            return;
        };
        // The webhook needs the key before the first workload arrives.
        let keyed = scope.labelled()
            && settings.rules.mode(&scope).is_ok()
            && settings.rules.reads(SourceKind::Secret);
        let key = keyed.then_some(&Read::Key);
        self.inputs.fresh(key, Tick::FIRST);
        let outdated = std::mem::take(&mut self.inputs.outdated);
        self.untidy |= outdated;
        let seen = self.workloads.values().map(|state| state.seen());
        let borrowers: Vec<_> = seen
            .filter(|seen| seen.workload.facts.template_from.is_some())
            .cloned()
            .collect();
        for state in self.workloads.values_mut() {
            if outdated || state.view().is_none() {
                let pod_owner = state
                    .seen()
                    .pod_owner_among(borrowers.iter().map(AsRef::as_ref));
                state.make_view(pod_owner, &scope, &self.inputs, settings);
                self.untidy = true;
            }
        }
        if std::mem::take(&mut self.untidy) {
            let views = self.workloads.values().filter_map(|state| state.view());
            self.inputs
                .retain(&views.flat_map(|view| &view.reads).chain(key).collect());
        }
    }

    /// Drafts the workloads that an event has touched, or that have something open. The rest of the
    /// pass works on these drafts, and on the readers that are evidence for them.
    fn draft(&mut self, outside: Outside<'_>, out: &mut Out, now: Timestamp) -> Drafts {
        let leads = self.role == Role::Lead;
        let mut pass = Pass {
            settings: outside.settings,
            judged: outside.judged,
            inputs: &mut self.inputs,
            out,
            now,
            leads,
        };
        let mut drafts = Drafts::new();
        for (id, state) in &mut self.workloads {
            if state.is_touched(pass.inputs, now)
                && let Some(draft) = state.draft(&mut pass)
            {
                drafts.insert(id.clone(), draft);
            }
        }
        drafts
    }

    /// What each source holds that is being delivered or tried.
    fn versions(&self, drafts: &Drafts) -> Versions {
        let changed = drafts.values().flat_map(|draft| &draft.assessment.changed);
        let records = self.workloads.values().filter_map(|state| state.record());
        let blamed = records.clone().flat_map(Record::resting_from);
        let tried = records
            .filter_map(|record| {
                record.canary().filter(|canary| {
                    canary.blames() || canary.running() || record.watch().is_some()
                })
            })
            .flat_map(|canary| canary.sources.keys());
        let ids: BTreeSet<_> = changed.chain(tried).chain(blamed).collect();
        ids.into_iter()
            .filter_map(|id| Some((id.clone(), self.inputs.version(id)?)))
            .collect()
    }

    fn stage(
        &mut self,
        drafts: &Drafts,
        versions: &Versions,
        outside: Outside<'_>,
        now: Timestamp,
    ) -> Staged {
        let pacing = &outside.settings.pacing;
        if !pacing.staged() || outside.settings.dry_run {
            return Staged::default();
        }
        for (id, state) in &mut self.workloads {
            state.update_candidate(drafts.get(id), now);
        }
        let readers: Vec<_> = self
            .workloads
            .iter()
            .filter_map(|(id, state)| state.as_reader(drafts.get(id)))
            .collect();
        let active = readers.iter().filter(|reader| reader.active).count();
        let stage = Stage {
            namespace: outside.namespace,
            readers: &readers,
            versions,
            holds: &|id, entry| self.inputs.holds(id, entry),
            failures: outside.failures,
            places: pacing.max_concurrent.saturating_sub(active),
            allowance: outside.allowance.saturating_add(self.share.reserved),
            now,
        };
        let staged = stage.decide();
        self.share = Share {
            held: active + staged.granted,
            reserved: staged.granted,
            starved: staged.starved,
        };
        staged
    }

    fn deliver(
        &mut self,
        drafts: Drafts,
        mut staged: Staged,
        versions: &Versions,
        outside: Outside<'_>,
        out: &mut Out,
        now: Timestamp,
    ) {
        // A standby makes no drafts.
        let mut pass = Pass {
            settings: outside.settings,
            judged: outside.judged,
            inputs: &mut self.inputs,
            out,
            now,
            leads: true,
        };
        for (id, draft) in drafts {
            let turn = staged.turns.remove(&id).unwrap_or_default();
            if let Some(state) = self.workloads.get_mut(&id) {
                state.deliver(draft, &turn, versions, &mut pass);
            }
        }
        let restarts = |command: &&Command| matches!(command, Command::Write(write) if write.delivers.is_some());
        let started = out.commands.iter().filter(restarts).count();
        self.share.reserved = self.share.reserved.saturating_sub(started);
    }

    fn find_failures(&self, namespace: &str, versions: &Versions) -> Vec<Failure> {
        let mut failures = Vec::new();
        for (id, state) in &self.workloads {
            let Some(record) = state.record() else {
                continue;
            };
            for source in record.blamed_sources() {
                let before = record.healthy_on(source);
                if before.is_some_and(|before| self.inputs.holds(source, before)) {
                    continue;
                }
                let failed_on = versions
                    .get(source)
                    .filter(|version| record.failed_on(source) == Some(&version.digest));
                failures.push(Failure {
                    source: source.clone(),
                    namespace: namespace.to_owned(),
                    culprit: id.to_string(),
                    content: failed_on.and_then(|version| version.content),
                });
            }
        }
        failures
    }

    pub fn count(&self, census: &mut Census, now: Timestamp) {
        let unassessed = Assessment::default();
        for workload in self.workloads.values() {
            let Some(view) = workload.view() else {
                continue;
            };
            let assessment = workload.assessment().unwrap_or(&unassessed);
            let state = State::of(&view.subject, &view.resolved, assessment, now);
            *census.states.entry(state).or_default() += 1;
            let Some(record) = workload.record() else {
                continue;
            };
            census.broken += usize::from(record.is_broken());
            census.rolled_back +=
                usize::from(assessment.has_rejected(record) || record.has_rolled_back());
            if state == State::Current {
                continue;
            }
            census.halted += usize::from(record.halt().is_some());
            // A change is undelivered until the old pods are gone.
            let rolling = view.subject.workload.facts.stale > 0 || record.task().is_some();
            let restart = record
                .restart()
                .filter(|restart| rolling && restart.template == view.subject.fingerprint);
            let times = [
                restart.map(|restart| restart.since),
                workload.waiting_since(),
                census.oldest,
            ];
            census.oldest = times.into_iter().flatten().min();
        }
    }
}
