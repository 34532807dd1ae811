//! One namespace as the daemon follows it: events in, commands out.
//!
//! An event puts only the workloads that it concerns on the agenda, and the next pass looks at no others.

mod agenda;
mod blame;
mod budget;
mod census;
mod members;
mod pass;
mod refusals;
mod share;
mod waves;
mod weight;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    Done, Read, Settings, SharedId, Sighting, Written,
    inputs::Inputs,
    recreation::Recreations,
    staging::InFlight,
    workload::{Judged, WorkloadState},
};
use crate::{
    plan::Subject,
    source::{KEY_SECRET, Keyring, SourceId, SourceKind},
    workload::WorkloadId,
};
use agenda::Agenda;
pub use census::{Census, Trouble, Troubled};
use members::Members;
use refusals::Refusals;
pub use share::Share;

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

/// What the other namespaces leave to this one.
#[derive(Clone, Copy)]
pub struct Outside<'a> {
    pub namespace: &'a str,
    pub settings: &'a Settings,
    /// How many more places under the overall cap the namespace may take.
    pub allowance: usize,
    pub judged: Judged,
}

/// What the daemon knows of a namespace's workloads.
#[derive(Default)]
pub struct Survey {
    pub subjects: Vec<Arc<Subject>>,
    /// The namespace's HMAC keys.
    pub keys: Keyring,
    /// Whether the namespace has more workloads, for which its budget has no room.
    pub has_refused: bool,
}

#[derive(Default)]
pub struct NamespaceState {
    pub inputs: Inputs,
    members: Members,
    refusals: Refusals,
    agenda: Agenda,
    in_flight: InFlight,
    role: Role,
    /// Whether something has happened since the last pass.
    pub dirty: bool,
    wake: Option<Timestamp>,
    share: Share,
    judged: Judged,
    /// The workloads that blame a source.
    culprits: BTreeSet<SharedId>,
    recreations: Recreations,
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

    pub fn has_workloads(&self) -> bool {
        !self.members.is_empty()
    }

    #[cfg(test)]
    pub fn visits(&self) -> usize {
        self.members.visits.get()
    }

    pub fn survey(&self) -> Survey {
        Survey {
            subjects: self.subjects(),
            keys: self.inputs.keys.clone(),
            has_refused: !self.refusals.is_empty(),
        }
    }

    /// The newest version of each workload.
    fn subjects(&self) -> Vec<Arc<Subject>> {
        let members = self.members.iter();
        members.map(|(_, state)| Arc::clone(state.seen())).collect()
    }

    fn touch(&mut self, id: &SharedId) {
        self.agenda.touch(id);
        self.dirty = true;
    }

    /// Takes a version of a workload. One that is older than the known one is ignored, unless it
    /// was read `live`.
    pub fn apply(&mut self, mut subject: Subject, live: bool, now: Timestamp, settings: &Settings) {
        subject.consult(&self.inputs.left_alone);
        let id = subject.workload.id.clone();
        if let Some(known) = self.members.get(&id).map(|known| Arc::clone(known.seen())) {
            if subject.workload.version == known.workload.version
                || (subject.older_than(&known) && !live)
            {
                return;
            }
            if known.workload.uid == subject.workload.uid {
                self.link(&known, false, settings);
                self.note_record(&known, &subject);
                let is_trying = known
                    .stored
                    .record()
                    .is_some_and(|it| it.phase().is_trying());
                if is_trying && subject.workload.facts.stale < known.workload.facts.stale {
                    self.share.advanced = now;
                }
            } else {
                self.remove(&id, &known.workload.uid, settings);
            }
        }
        let Some(shared) = self.members.shared_id(&id) else {
            if !self.turns_away(&subject, settings) {
                self.add_member(subject, settings);
            }
            return;
        };
        self.link(&subject, true, settings);
        let tick = self.inputs.tick();
        let Some(known) = self.members.get_mut(&id) else {
            return;
        };
        if self.role == Role::Lead && !settings.dry_run {
            known.look_for_rival(&subject, now);
        }
        self.judged.follow(known, |known| {
            known.update(subject, tick, now, settings.dry_run)
        });
        self.touch(&shared);
        self.members.weigh(&id);
        self.keep_budget(settings);
    }

    fn add_member(&mut self, subject: Subject, settings: &Settings) {
        self.link(&subject, true, settings);
        let recreated = self.recreations.created(&subject);
        let mut state = WorkloadState::new(subject, self.inputs.tick());
        state.found_recreated(recreated);
        let id = self.members.insert(state);
        self.touch(&id);
    }

    /// Takes what a new list says of a workload as if that were a new version of it.
    fn consult_left_alone(&mut self, id: &WorkloadId, now: Timestamp, settings: &Settings) {
        let Some(known) = self.members.get_mut(id) else {
            return;
        };
        let old = Arc::clone(known.seen());
        let mut new = Subject::clone(&old);
        new.consult(&self.inputs.left_alone);
        if new != *old {
            let tick = self.inputs.tick();
            self.judged.follow(known, |known| {
                known.update(new.clone(), tick, now, settings.dry_run)
            });
            self.note_record(&old, &new);
        }
    }

    fn note_record(&mut self, old: &Subject, new: &Subject) {
        let records = old.stored.shared().zip(new.stored.shared());
        if let Some((before, after)) = records.filter(|(before, after)| before != after) {
            let id = new.workload.pod_owner().0.clone();
            self.inputs
                .sightings
                .push(Sighting::Record(id, Arc::clone(before), Arc::clone(after)));
        }
    }

    /// Forgets a workload, unless a newer one has taken its name.
    pub fn remove(&mut self, id: &WorkloadId, uid: &str, settings: &Settings) {
        self.refusals.deleted(id, uid);
        let is_same = |known: &WorkloadState| known.seen().workload.uid == uid;
        if self.members.get(id).is_some_and(is_same)
            && let Some(id) = self.members.shared_id(id)
            && let Some(state) = self.drop_member(&id, settings)
        {
            self.recreations.deleted(state.seen());
        }
    }

    fn drop_member(&mut self, id: &SharedId, settings: &Settings) -> Option<WorkloadState> {
        let state = self.members.remove(id, &mut self.inputs)?;
        self.link(state.seen(), false, settings);
        self.judged = self.judged - state.judged();
        self.in_flight.update(id, None);
        self.agenda.forget(id);
        self.dirty = true;
        if self.culprits.contains(id) {
            self.agenda.touch(id);
        }
        Some(state)
    }

    /// Forgets the workloads that `gone` picks by their ID and UID.
    pub fn remove_all(&mut self, gone: impl Fn(&WorkloadId, &str) -> bool, settings: &Settings) {
        self.refusals.remove_all(&gone);
        for subject in self.subjects() {
            let (id, uid) = (&subject.workload.id, &subject.workload.uid);
            if gone(id, uid) {
                self.remove(id, uid, settings);
            }
        }
    }

    /// Has the workload looked at again whose template `pod_owner` names, or whose primary it is.
    fn link(&mut self, pod_owner: &Subject, borrows: bool, settings: &Settings) {
        if let Some(owner) = self.members.link(pod_owner, borrows, &settings.kinds) {
            self.touch(&owner);
        }
        let target = pod_owner.flagger_target();
        if let Some(target) = target.and_then(|id| self.members.shared_id(&id)) {
            self.members.rematch(&target, None);
            self.touch(&target);
        }
    }

    /// Takes a hint that a source may have changed.
    pub fn source_touched(&mut self, id: &SourceId, exists: bool) {
        let is_key = id.kind() == SourceKind::Secret && id.name() == KEY_SECRET;
        self.dirty |= is_key && self.inputs.touch(&Read::Key);
        self.dirty |= is_key && self.inputs.touch(&Read::LeftAlone);
        self.dirty |= self.inputs.touch(&Read::Source(id.clone()));
        if self.inputs.named(id, exists) {
            for reader in self.inputs.readers(&Read::Names(id.kind())) {
                if self.members.rematch(reader, Some(id)) {
                    self.agenda.touch(reader);
                    self.dirty = true;
                }
            }
        }
    }

    pub fn finish(&mut self, mut done: Done, now: Timestamp, settings: &Settings) {
        self.dirty = true;
        if let Done::Written(id, written) = &done
            && self.refusals.finish_write(id, written, now)
        {
            return;
        }
        // The object that came with a conflict was read live, and the one with a reply was not.
        let (id, latest) = match &mut done {
            Done::Workload(id, result) => {
                let result = std::mem::replace(result, Ok(None));
                return self.refusals.finish_read(id, result, now);
            }
            Done::Read(read, result) => {
                let result = std::mem::replace(result, Err(String::new()));
                for id in self.inputs.answer(read, result, settings.budget(), now) {
                    match read {
                        Read::Names(_) => drop(self.members.rematch(&id, None)),
                        Read::LeftAlone => self.consult_left_alone(&id, now, settings),
                        _ => {}
                    }
                    self.agenda.touch(&id);
                }
                return;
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
            | Done::Logs(id, _)
            | Done::Quoted(id, ..)
            | Done::Checked(id, _)
            | Done::Advanced(id, ..) => (id.clone(), None),
        };
        let Some(state) = self.members.get_mut(&id) else {
            return;
        };
        if let Some((latest, live)) = latest
            && !state.overtakes(&latest)
        {
            self.apply(latest, live, now, settings);
        }
        if let Some((id, state)) = self.members.shared_id(&id).zip(self.members.get_mut(&id)) {
            self.judged.follow(state, |state| state.finish(done, now));
            self.agenda.touch(&id);
        }
    }

    /// Whether nothing is left of the namespace, and no result is still to come.
    pub fn has_ended(&self) -> bool {
        self.members.is_empty() && self.inputs.scope.as_ref().is_some_and(|scope| scope.gone)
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
    }
}
