//! Keeping a namespace's workloads within `--namespace-memory`, so that no tenant can fill the daemon's.
//!
//! Past the budget the costliest workloads are refused, and those with a change under way last of all. The daemon keeps
//! little more than the name of a refused workload. It reads them again one at a time, and then either takes the
//! workload up or puts the refusal on its record, where `status` finds it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{NamespaceState, Role, refusals::Refused, weight::Weight};
use crate::{
    plan::Subject,
    reconcile::{Command, Notice, Settings, Write, command::Out},
    record::Record,
    source,
};

/// A workload is taken up only into this part of the budget, so that one at the edge does not come and go.
const TAKEN_UP_TO_PERCENT: usize = 90;

/// A hash of all in the workload that decides what its view costs.
fn settings_of(subject: &Subject) -> source::Hash {
    let texts = (subject.workload.annotations.iter()).flat_map(|(key, value)| [key, value]);
    source::hash(texts.chain([&subject.fingerprint]).map(String::as_bytes))
}

fn is_on_record(subject: &Subject) -> bool {
    subject.stored.record().is_some_and(Record::is_over_budget)
}

impl NamespaceState {
    /// Whether a workload that is no member must stay out, for now.
    pub(super) fn turns_away(&mut self, subject: &Subject, settings: &Settings) -> bool {
        let (workload, memory) = (&subject.workload, subject.memory());
        if !self.refusals.take_news(&workload.id, &workload.uid) {
            // A new daemon begins with the last one's refusals, whatever the order of its list.
            if !is_on_record(subject) && self.members.memory() + memory <= settings.budget() {
                return false;
            }
            let refused = Refused::new(&workload.uid, Weight::new(subject, memory));
            self.refusals.add(&Arc::new(workload.id.clone()), refused);
        }
        self.dirty = true;
        true
    }

    /// Refuses members until the others are within the budget.
    pub(super) fn keep_budget(&mut self, settings: &Settings) {
        while self.members.memory() > settings.budget()
            && let Some((weight, id)) = self.members.weights().max()
            && let id = Arc::clone(id)
            && let Some(state) = self.drop_member(&id, settings)
        {
            let subject = state.seen();
            let mut refused = Refused::new(&subject.workload.uid, weight);
            let of_view = weight.memory.saturating_sub(subject.memory());
            refused.last_view = Some(Box::new((settings_of(subject), of_view)));
            self.refusals.add(&id, refused);
        }
    }

    fn has_room_for(&self, weight: Weight, settings: &Settings) -> bool {
        let others = self.members.weights().map(|(other, _)| other);
        let staying = others.filter(|other| !weight.displaces(*other));
        let memory: usize = staying.map(|other| other.memory).sum();
        memory + weight.memory <= settings.budget() / 100 * TAKEN_UP_TO_PERCENT
    }

    /// Decides on the refused workload that has been read again, if one has.
    pub(super) fn review_refusal(&mut self, settings: &Settings, out: &mut Out) {
        let Some((mut subject, scope)) = self.refusals.take_read().zip(self.inputs.scope.as_ref())
        else {
            return;
        };
        subject.consult(&self.inputs.left_alone);
        let names = self.inputs.names.iter();
        let resolved = subject.resolve(scope, &settings.rules, &settings.kinds, names);
        let id = subject.workload.id.clone();
        // The names that its patterns match are forgotten while it is out, so its last view may know better.
        let last_view = (self.refusals.get_mut(&id))
            .and_then(|refused| refused.last_view.as_deref())
            .filter(|(settings, _)| *settings == settings_of(&subject));
        let of_view = (resolved.memory(&subject)).max(last_view.map_or(0, |(_, memory)| *memory));
        let weight = Weight::new(&subject, subject.memory() + of_view);
        if self.has_room_for(weight, settings) {
            self.refusals.remove(&id);
            self.add_member(subject, settings);
            return;
        }
        let Some(refused) = self.refusals.get_mut(&id) else {
            return;
        };
        refused.weight = weight;
        refused.is_managed = resolved.policy.unmanaged.is_none() && !subject.workload.deleting;
        if !refused.is_managed || is_on_record(&subject) || self.role != Role::Lead {
            return;
        }
        let subject = Arc::new(subject);
        if !std::mem::replace(&mut refused.is_told, true) {
            let notice = Notice::over_budget(weight.memory, settings.pacing.namespace_memory);
            out.commands
                .push(Command::Tell(Arc::clone(&subject), notice));
        }
        // With no record, `status` says that no daemon has adopted it.
        if let Some(mut record) = subject.stored.record().cloned() {
            record.set_over_budget(true);
            let write = Write::of_record(&subject, record, Vec::new());
            out.commands.push(Command::Write(Box::new(write)));
            self.refusals.await_write(id);
        }
    }

    /// Has the next refused workload read: one of which something is new, or else one for which there is room.
    pub(super) fn read_next_refusal(&mut self, settings: &Settings, out: &mut Out, now: Timestamp) {
        if self.refusals.is_at_rest() {
            let mut lightest = self.refusals.lightest();
            let fitting = lightest.find(|(weight, _)| self.has_room_for(*weight, settings));
            if let Some((_, id)) = fitting {
                self.refusals.look_again(&id);
            }
        }
        self.refusals.read_next(out, now);
    }
}
