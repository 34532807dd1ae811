//! A namespace's workloads, and their views.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::weight::Weight;
use crate::{
    plan::Subject,
    policy::Scope,
    reconcile::{
        Settings, SharedId,
        inputs::Inputs,
        workload::{View, WorkloadState},
    },
    source::SourceId,
    workload::{Kinds, WorkloadId},
};

struct Member {
    state: WorkloadState,
    /// The view whose reads [`Inputs`] knows of. It outlasts the workload's own, until the next is made.
    last_view: Option<Arc<View>>,
    /// Whether a name that its patterns match may have come or gone since that view.
    rematch: bool,
    /// Roughly how many bytes it took when it was last weighed.
    memory: usize,
}

#[derive(Default)]
pub struct Members {
    all: BTreeMap<SharedId, Box<Member>>,
    /// The sum of the members' memory.
    memory: usize,
    /// For each template owner, the workloads that make their pods from its template.
    borrowers: BTreeMap<WorkloadId, BTreeSet<WorkloadId>>,
    /// How often a workload has been looked at, which is what the cost of an event grows with.
    #[cfg(test)]
    pub visits: std::cell::Cell<usize>,
}

impl Members {
    #[cfg(test)]
    fn visit(&self) {
        self.visits.set(self.visits.get() + 1);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// This visits every workload, so no event that concerns only a few may call it.
    pub fn iter(&self) -> impl Iterator<Item = (&SharedId, &WorkloadState)> {
        self.all.iter().map(|(id, member)| {
            #[cfg(test)]
            self.visit();
            (id, &member.state)
        })
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// This visits every workload, as only a namespace that is past its budget must.
    pub fn weights(&self) -> impl Iterator<Item = (Weight, &SharedId)> {
        let all = self.all.iter();
        all.map(|(id, member)| (Weight::new(member.state.seen(), member.memory), id))
    }

    /// Takes note of what the workload takes now.
    pub fn weigh(&mut self, id: &WorkloadId) {
        if let Some(member) = self.all.get_mut(id) {
            let view = member.last_view.as_deref();
            let of_view = view.map_or(0, |view| view.resolved.memory(&view.subject));
            let memory = member.state.seen().memory() + of_view;
            self.memory = self.memory + memory - std::mem::replace(&mut member.memory, memory);
        }
    }

    pub fn shared_id(&self, id: &WorkloadId) -> Option<SharedId> {
        self.all.get_key_value(id).map(|(id, _)| Arc::clone(id))
    }

    pub fn get(&self, id: &WorkloadId) -> Option<&WorkloadState> {
        #[cfg(test)]
        self.visit();
        self.all.get(id).map(|member| &member.state)
    }

    pub fn get_mut(&mut self, id: &WorkloadId) -> Option<&mut WorkloadState> {
        #[cfg(test)]
        self.visit();
        self.all.get_mut(id).map(|member| &mut member.state)
    }

    /// The workload that a halt names.
    pub fn named(&self, text: &str, kinds: &Kinds) -> Option<&WorkloadState> {
        let (kind, name) = text.split_once('/')?;
        self.get(&WorkloadId {
            kind: kinds.iter().find(|known| known.to_string() == kind)?,
            name: name.to_owned(),
        })
    }

    pub fn insert(&mut self, state: WorkloadState) -> SharedId {
        let id = Arc::new(state.seen().workload.id.clone());
        let member = Member {
            state,
            last_view: None,
            rematch: false,
            memory: 0,
        };
        self.all.insert(Arc::clone(&id), Box::new(member));
        self.weigh(&id);
        id
    }

    pub fn remove(&mut self, id: &SharedId, inputs: &mut Inputs) -> Option<WorkloadState> {
        let member = self.all.remove(id)?;
        self.memory -= member.memory;
        if let Some(view) = &member.last_view {
            inputs.move_reader(id, &view.reads, &[]);
        }
        Some(member.state)
    }

    /// Takes note that `pod_owner` `borrows` the template that it names, or no longer does. Returns that template's
    /// owner, which must be looked at again.
    pub fn link(&mut self, pod_owner: &Subject, borrows: bool, kinds: &Kinds) -> Option<SharedId> {
        pod_owner.workload.facts.template_from.as_ref()?;
        let owner = pod_owner.other_half(kinds)?;
        let borrowers = self.borrowers.entry(owner.clone()).or_default();
        if borrows {
            borrowers.insert(pod_owner.workload.id.clone());
        } else if borrowers.remove(&pod_owner.workload.id) && borrowers.is_empty() {
            self.borrowers.remove(&owner);
        }
        self.get_mut(&owner)?.forget_view();
        self.shared_id(&owner)
    }

    /// Has the workload's patterns matched again, if they match `name`, or with `None` in any case. Returns whether so.
    pub fn rematch(&mut self, id: &WorkloadId, name: Option<&SourceId>) -> bool {
        let Some(member) = self.all.get_mut(id) else {
            return false;
        };
        let matches = |(name, view): (_, &Arc<View>)| view.resolved.policy.has_pattern_for(name);
        if !name.zip(member.last_view.as_ref()).is_none_or(matches) {
            return false;
        }
        member.rematch = true;
        member.state.forget_view();
        true
    }

    /// Makes the workload's view, unless it has one.
    pub fn make_view(
        &mut self,
        id: &SharedId,
        scope: &Scope,
        inputs: &mut Inputs,
        settings: &Settings,
    ) {
        let pod_owner = self.borrowers.get(id).and_then(BTreeSet::first);
        let pod_owner = pod_owner.and_then(|id| Some(Arc::clone(self.get(id)?.seen())));
        let primary = self.all.get(&id.flagger_primary());
        let has_primary = primary.is_some_and(|it| it.state.seen().flagger_target().is_some());
        // The agenda may still hold the ID of an earlier workload of this name.
        let Some((id, member)) = self.shared_id(id).zip(self.all.get_mut(id)) else {
            return;
        };
        if member.state.view().is_some() {
            return;
        }
        let (last, rematch) = (member.last_view.take(), std::mem::take(&mut member.rematch));
        let matched = last.as_deref().filter(|_| !rematch);
        let view = member.state.make_view(
            pod_owner.as_deref(),
            has_primary,
            matched,
            scope,
            inputs,
            settings,
        );
        inputs.move_reader(
            &id,
            last.as_ref().map_or(&[], |last| &last.reads),
            &view.reads,
        );
        member.last_view = Some(view);
        self.weigh(&id);
    }
}
