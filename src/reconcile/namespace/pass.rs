//! One pass over a namespace: draft the workloads that something has touched, stage them, and then write.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{NamespaceState, Outside, Role, Share};
use crate::{
    reconcile::{
        Command, Read, Settings, SharedId,
        command::Out,
        inputs::Tick,
        staging::{Reader, Stage, Staged, Versions},
        waves::Waves,
        workload::{Draft, Pass, WorkloadState},
    },
    source::SourceKind,
};

/// Each workload that the pass has looked at, with its draft if it had anything to decide.
pub(super) type Drafts = BTreeMap<SharedId, Option<Draft>>;

impl NamespaceState {
    pub fn pass(
        &mut self,
        outside: Outside<'_>,
        waves: &mut Waves,
        now: Timestamp,
    ) -> Vec<Command> {
        let mut out = Out::default();
        let has_scope = self.inputs.fresh([&Read::Scope], Tick::FIRST);
        self.inputs.await_missed(None);
        if has_scope {
            self.review_refusal(outside.settings, &mut out);
            let (due, mut drafts) = (self.make_views(outside.settings, now), Drafts::new());
            self.draft(due, &mut drafts, outside, &mut out, now);
            if outside.settings.stages() {
                // A workload whose turn has changed needs a draft too, which may in turn change other turns.
                while let Some(changed) = self.stage(&drafts, outside, waves, now) {
                    self.draft(changed, &mut drafts, outside, &mut out, now);
                }
            }
            self.deliver(&mut drafts, outside, &mut out, now);
            self.review_culprits(drafts.keys(), now);
            out.wake = self.agenda.next_alarm();
            self.read_next_refusal(outside.settings, &mut out, now);
        }
        self.inputs.issue(now, &mut out);
        self.dirty = false;
        self.wake = out.wake;
        out.commands
    }

    /// Returns the workloads that are due, each of which then has a view.
    fn make_views(&mut self, settings: &Settings, now: Timestamp) -> BTreeSet<SharedId> {
        let Some(scope) = self.inputs.scope.clone() else {
            return BTreeSet::new();
        };
        // The webhook needs the key before the first workload arrives.
        let keyed = scope.labelled()
            && settings.rules.mode(&scope).is_ok()
            && settings.rules.reads(SourceKind::Secret);
        self.inputs.fresh(keyed.then_some(&Read::Key), Tick::FIRST);
        self.inputs.await_missed(None);

        let mut due = self.agenda.take_due(now);
        due.extend(self.inputs.hinted_readers().cloned());
        let outdated = std::mem::take(&mut self.inputs.outdated);
        if outdated {
            due.extend(self.members.iter().map(|(id, _)| id.clone()));
            self.refusals.look_at_all_again();
        }
        for id in &due {
            if outdated {
                self.members.rematch(id, None);
            }
            self.members
                .make_view(id, &scope, &mut self.inputs, settings);
            self.keep_budget(settings);
        }
        self.inputs.forget_unread(keyed);
        due
    }

    /// Runs one half of the pass for one workload, and notes what should make a later pass look at it again.
    fn visit<T>(
        &mut self,
        id: &SharedId,
        outside: Outside<'_>,
        out: &mut Out,
        now: Timestamp,
        half: impl FnOnce(&mut WorkloadState, &mut Pass<'_>) -> T,
    ) -> Option<T> {
        let state = self.members.get_mut(id)?;
        let mut pass = Pass {
            settings: outside.settings,
            judged: outside.judged,
            inputs: &mut self.inputs,
            out,
            now,
            leads: self.role == Role::Lead,
        };
        let result = self.judged.follow(state, |state| half(state, &mut pass));
        self.inputs.await_missed(Some(id));
        if let Some(time) = out.wake.take().into_iter().chain(state.next_look()).min() {
            self.agenda.wake_by(id, time);
        }
        Some(result)
    }

    /// Drafts those of `ids` that this pass has not looked at yet.
    fn draft(
        &mut self,
        ids: BTreeSet<SharedId>,
        drafts: &mut Drafts,
        outside: Outside<'_>,
        out: &mut Out,
        now: Timestamp,
    ) {
        for id in ids {
            if drafts.contains_key(&id) {
                continue;
            }
            self.agenda.cancel(&id);
            let draft = self
                .visit(&id, outside, out, now, WorkloadState::draft)
                .flatten();
            if outside.settings.stages()
                && let Some(state) = self.members.get_mut(&id)
            {
                state.update_candidate(draft.as_ref(), now);
                self.in_flight
                    .update(&id, state.as_reader(draft.as_ref()).as_ref());
            }
            drafts.insert(id, draft);
        }
    }

    /// Decides the turns that may have changed, and returns the workloads for which they have.
    fn stage(
        &mut self,
        drafts: &Drafts,
        outside: Outside<'_>,
        waves: &mut Waves,
        now: Timestamp,
    ) -> Option<BTreeSet<SharedId>> {
        let sample = self.in_flight.sample(self.places(outside));
        let readers: Vec<_> = (sample.iter())
            .filter_map(|id| as_reader(id, self.members.get(id)?, drafts))
            .collect();
        let mut staged = self.decide(&readers, outside, waves, now);
        let changed: BTreeSet<_> = readers
            .iter()
            .filter_map(|reader| {
                self.in_flight
                    .decide(reader, staged.turns.remove(reader.id)?)
            })
            .collect();
        // What the namespace reports may win it a seat, which changes turns again.
        if !changed.is_empty() || self.report_to_waves(outside.namespace, drafts, waves, now) {
            return Some(changed);
        }
        #[cfg(test)]
        self.check_turns(drafts, outside, waves, now);
        let held = self.in_flight.active() + staged.granted;
        if held != self.share.held {
            self.share.changed = now;
        }
        self.share = Share {
            held,
            reserved: staged.granted,
            starved: staged.starved,
            ..self.share
        };
        None
    }

    /// How many more workloads may start under the namespace's cap.
    fn places(&self, outside: Outside<'_>) -> usize {
        let cap = outside.settings.pacing.max_concurrent;
        cap.saturating_sub(self.in_flight.active())
    }

    fn decide(
        &self,
        readers: &[Reader<'_>],
        outside: Outside<'_>,
        waves: &Waves,
        now: Timestamp,
    ) -> Staged {
        let candidates = readers.iter().filter_map(|reader| reader.candidate);
        let sources: BTreeSet<_> = candidates.flat_map(|it| &it.sources).collect();
        let versions: Versions = (sources.into_iter())
            .filter_map(|id| Some((id.clone(), self.inputs.version(id)?)))
            .collect();
        let is_cleared = |halt: &crate::record::Halt| {
            let state = self.members.named(&halt.culprit, &outside.settings.kinds);
            let reader = state.and_then(|state| state.as_reader(None));
            reader.is_some_and(|reader| reader.is_cleared(&halt.source))
        };
        let stage = Stage {
            readers,
            versions: &versions,
            holds: &|id, entry| self.inputs.holds(id, entry),
            is_cleared: &is_cleared,
            admission: &|source, content| waves.admission(outside.namespace, source, content),
            places: self.places(outside),
            allowance: outside.allowance.saturating_add(self.share.reserved),
            now,
        };
        stage.decide()
    }

    /// In a small namespace, every test also shows that a sample decides as all the readers together would.
    #[cfg(test)]
    fn check_turns(&self, drafts: &Drafts, outside: Outside<'_>, waves: &Waves, now: Timestamp) {
        let visits = self.members.visits.get();
        if self.members.iter().nth(12).is_none() {
            let members = self.members.iter();
            let all: Vec<_> = members
                .filter_map(|(id, state)| as_reader(id, state, drafts))
                .collect();
            let words = |turn: &crate::reconcile::staging::Turn| {
                turn.wait.as_ref().map(ToString::to_string)
            };
            for (id, turn) in self.decide(&all, outside, waves, now).turns {
                assert_eq!(
                    self.in_flight.turn(&id).map(words),
                    Some(words(&turn)),
                    "{id} at {now}"
                );
            }
        }
        self.members.visits.set(visits);
    }

    fn deliver(
        &mut self,
        drafts: &mut Drafts,
        outside: Outside<'_>,
        out: &mut Out,
        now: Timestamp,
    ) {
        for (id, draft) in drafts {
            let Some(draft) = draft.take() else { continue };
            let turn = self.in_flight.turn(id).cloned().unwrap_or_default();
            let is_ahead = self.visit(id, outside, out, now, |state, pass| {
                let stops_others = draft.stops_others();
                state.deliver(draft, &turn, pass);
                state.is_writing() || (stops_others && !state.stops_others())
            });
            // The roster has the workload as it was drafted, so the next pass must file it again.
            if is_ahead == Some(true) {
                self.agenda.touch(id);
            }
        }
        let restarts = |command: &&Command| matches!(command, Command::Write(write) if write.delivers.is_some());
        let started = out.commands.iter().filter(restarts).count();
        if started > 0 && self.share.reserved > 0 {
            self.share.changed = now;
        }
        self.share.reserved = self.share.reserved.saturating_sub(started);
    }
}

pub(super) fn as_reader<'a>(
    id: &SharedId,
    state: &'a WorkloadState,
    drafts: &'a Drafts,
) -> Option<Reader<'a>> {
    state.as_reader(drafts.get(id).and_then(Option::as_ref))
}
