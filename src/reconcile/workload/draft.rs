//! The first half of a pass: comparing the record with reality.

use std::sync::Arc;

use super::{Comparison, Draft, Pass, View, WorkloadState, change::add_last_edit, pins};
use crate::{
    plan::Assessment,
    policy::Hold,
    reconcile::{Edits, Notice, inputs::Tick},
    record::{Digests, Record},
};

impl Draft {
    /// The edits that gave the workload what it has of the sources that are being judged, if no later one has come.
    pub(super) fn judged_edits(&self, pass: &Pass<'_>) -> Edits {
        let mut edits = Edits::new();
        let judged = self.record.phase().sources();
        for id in judged.filter(|id| !self.assessment.is_behind(id)) {
            add_last_edit(&mut edits, id, self.record.sources(), pass);
        }
        edits
    }
}

impl WorkloadState {
    /// `None` if there is nothing to decide, or not yet.
    pub fn draft(&mut self, pass: &mut Pass<'_>) -> Option<Draft> {
        if self.take_due_look(pass.now) && matches!(self.comparison, Comparison::Idle(..)) {
            self.comparison = Comparison::Outdated;
        }
        let view = Arc::clone(self.view.as_ref()?);
        let scope = pass.inputs.scope.as_ref();
        if pass.leads && scope.is_some_and(|scope| pass.settings.rules.mode(scope).is_ok()) {
            self.send_notices(&view, pass);
            if view.resolved.policy.unmanaged.is_some() {
                self.detach_from_unmanaged(&view, pass);
            }
        }
        if view.resolved.policy.unmanaged.is_some() || view.subject.workload.deleting {
            self.changes.end();
            (self.judge, self.logs) = (None, None);
            return None;
        }
        let adopting = self.writer.known().is_none();
        if adopting && self.writer.is_busy() {
            return None;
        }
        if self.take_over_release(&view, pass) {
            return None;
        }
        let debounce = view.debounce(pass.settings);
        // With no quiet period, the read that finds a change can be the one that confirms it.
        if pass.leads && debounce.is_zero() && pass.inputs.hinted(&view.reads) {
            self.changes.note_read_ahead(pass.now, pass.inputs.tick());
            pass.inputs
                .fresh(view.confirming_reads(), pass.inputs.tick());
        }
        let assessment = self.assess(&view, pass)?;
        if self.writer.is_busy() {
            return None;
        }
        let mut record = self.updated_record(&view, &assessment);
        pins::update(&mut record, &view, &assessment, pass);
        let agrees = self.writer.known().is_some_and(|known| **known == record)
            && assessment.changed.is_empty()
            && !assessment.lost();
        if !agrees && !pass.inputs.fresh(&view.reads, self.seen_at) {
            return None;
        }
        self.changes.follow(&assessment, debounce, pass);
        if !pass.leads {
            (self.judge, self.logs) = (None, None);
            self.pods.forget();
            if assessment.changed.is_empty() {
                self.changes.end();
            }
            return None;
        }

        let mut draft = Draft {
            view,
            assessment,
            record,
            notices: Vec::new(),
            gate: None,
            may_be_jammed: false,
        };
        if adopting {
            draft
                .notices
                .push(Notice::adopted(draft.record.sources().len()));
        }
        self.note_end_of_halt(&mut draft, pass);
        draft.follow_deferral(pass);
        if self.follow_task(&mut draft, pass).is_break() {
            return None;
        }
        self.begin_asked_trial(&mut draft, pass);
        self.follow_logs(&draft, pass);
        self.follow_trial(&mut draft, pass);
        if self.follow_undone_release(&draft, pass).is_break() {
            return None;
        }
        self.follow_metric(&mut draft, pass);
        draft.follow_retry(pass);
        self.attach_pins(&mut draft, pass);
        draft.may_be_jammed = self.clear_jam(&draft, pass);
        self.evict_unpinned_pod(&draft, pass);
        if draft.assessment.changed.is_empty() {
            self.follow_revert(&draft, pass);
        } else if !self.restarted_by_others(&mut draft, pass) {
            draft.gate = self.gate(&mut draft, pass);
        }
        Some(draft)
    }

    /// The known record, with all that can be brought up to date without a restart.
    fn updated_record(&self, view: &View, assessment: &Assessment) -> Record {
        let mut record = self
            .writer
            .known()
            .map(|known| Record::clone(known))
            .unwrap_or_default();
        // A list that is invalid names no source. Its sources keep their digests, or an edit before the fix would be missed.
        if matches!(view.resolved.policy.hold, Some(Hold::Invalid(_))) {
            let mut digests = record.sources().clone();
            digests.extend(assessment.kept.clone());
            record.adopt(&digests);
        } else {
            record.adopt(&assessment.kept);
        }
        assessment.note_checks(&mut record, &view.resolved);
        record.set_rules(&view.resolved.rules_to_record());
        record.set_pod_owner(view.pod_owner.clone());
        record.set_over_budget(false);
        record.abandon_undo_unless_on(&view.subject.fingerprint);
        record
    }

    /// `None` if the workload is idle, or if a source has yet to be read.
    fn assess(&mut self, view: &View, pass: &mut Pass<'_>) -> Option<Arc<Assessment>> {
        let holds_since = |tick: &Tick| !pass.inputs.changed_since(&view.reads, *tick);
        match &self.comparison {
            Comparison::Idle(tick, _) if holds_since(tick) => return None,
            Comparison::Open(tick, assessment) if holds_since(tick) => {
                return Some(Arc::clone(assessment));
            }
            _ => self.comparison = Comparison::Outdated,
        }
        if !pass.inputs.fresh(&view.reads, Tick::FIRST) {
            return None;
        }
        let known = self.writer.known();
        if self.writer.sent().is_none()
            && let Some(waiting) = known.and_then(|record| record.waiting())
        {
            self.changes.resume(waiting, pass.now);
        }
        self.follow_unrecorded_secrets(view, pass);
        let corrected = self.corrected_digests();
        let none = Digests::new();
        let recorded = corrected
            .as_ref()
            .or(self.writer.known().map(|record| record.sources()))
            .unwrap_or(&none);
        let mut assessment = Assessment::new(
            &view.resolved,
            recorded,
            &pass.inputs.readings,
            &pass.inputs.keys,
            self.changes.due(),
        );
        if let Some(record) = self.writer.known() {
            assessment.go_around_faults(&view.resolved, record, pass.now);
        }
        let assessment = Arc::new(assessment);
        self.comparison = Comparison::Open(pass.inputs.tick(), Arc::clone(&assessment));
        Some(assessment)
    }
}
