//! The first half of a pass: comparing record with reality.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Pass, Tracked, View, gate::Gate};
use crate::{
    plan::{Assessment, Notice, NoticeKind, Record, assess::Due, stamp, timing::Change},
    source::Reading,
};

/// The furthest that a watch is taken to lag.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(30);

/// What the record should say if nothing restarts, and whether something should.
pub struct Draft {
    pub view: Arc<View>,
    pub assessment: Arc<Assessment>,
    pub record: Record,
    pub(super) notices: Vec<Notice>,
    /// `None` if no change is waiting.
    pub gate: Option<Gate>,
    /// Whether it goes first although it is in the middle of a rollout, because no other reader can.
    pub stands_in: bool,
}

impl Tracked {
    /// `None` if there is nothing to decide, or not yet.
    pub fn draft(&mut self, pass: &mut Pass<'_>) -> Option<Draft> {
        let view = Arc::clone(self.view.as_ref()?);
        if pass.leads
            && pass
                .inputs
                .scope
                .as_ref()
                .is_some_and(|scope| pass.settings.rules.mode(scope).is_ok())
        {
            self.tell(&view, pass);
        }
        if view.resolved.policy.unmanaged.is_some() || view.subject.workload.deleting {
            (self.change, self.confirming) = (None, None);
            return None;
        }
        if self.in_flight.is_some() && self.remembered.is_none() {
            return None;
        }
        // With no quiet period, the read that finds a change can be the one that confirms it.
        if pass.leads && view.debounce(pass).is_zero() && pass.inputs.hinted(&view.reads) {
            self.read_ahead = Some((pass.now, pass.inputs.tick));
            pass.inputs.fresh(view.confirming_reads(), pass.inputs.tick);
        }
        let assessment = self.assess(&view, pass)?;
        if self.idle || self.in_flight.is_some() {
            return None;
        }
        let mut record = self.remembered.as_deref().cloned().unwrap_or_default();
        record.sources.clone_from(&assessment.kept);
        record.rules.clone_from(&view.resolved.rules);
        record.driver.clone_from(&view.driver);
        record.undo = view.subject.undoing().cloned();
        let agrees = self.remembered.as_deref() == Some(&record)
            && assessment.changed.is_empty()
            && !assessment.lost();
        if !agrees && !pass.inputs.fresh(&view.reads, self.seen_at) {
            return None;
        }

        self.lost = assessment.lost().then(|| self.lost.unwrap_or(pass.now));
        let watched = std::mem::replace(&mut self.watched, true);
        if !assessment.changed.is_empty() {
            let change = self.change.get_or_insert_with(|| {
                let mut change = Change::new(pass.now, assessment.changed.clone(), None);
                change.made = made(&assessment, watched, pass);
                change.into()
            });
            change.follow(
                &stamp(&assessment.fresh),
                &assessment.changed,
                pass.now,
                view.debounce(pass),
            );
        }
        if !pass.leads {
            self.change.take_if(|_| assessment.changed.is_empty());
            return None;
        }
        let mut draft = Draft {
            view,
            assessment,
            record,
            notices: Vec::new(),
            gate: None,
            stands_in: false,
        };
        if self.remembered.is_none() {
            let count = draft.record.sources.len();
            draft.notices.push(Notice::new(
                NoticeKind::Adopted,
                format!("recorded {count} sources, with no restart"),
            ));
        }
        self.follow_task(&mut draft, pass);
        // A reload that falls back has made a change due, which the assessment in hand would take for a revert.
        self.assessment.as_ref()?;
        self.follow_trial(&mut draft, pass);
        self.unjam(&draft, pass);
        if draft.assessment.changed.is_empty() {
            self.follow_revert(&draft, pass);
        } else if !self.restarted_by_others(&mut draft, pass) {
            draft.gate = self.gate(&draft, pass);
        }
        Some(draft)
    }

    fn assess(&mut self, view: &View, pass: &mut Pass<'_>) -> Option<Arc<Assessment>> {
        if let Some((tick, assessment)) = &self.assessment
            && !pass.inputs.changed_since(&view.reads, *tick)
        {
            return Some(Arc::clone(assessment));
        }
        (self.assessment, self.idle) = (None, false);
        if !pass.inputs.fresh(&view.reads, 0) {
            return None;
        }
        let none = Record::default();
        let record = self.remembered.as_deref().unwrap_or(&none);
        if self.change.is_none() && self.writing.is_none() {
            let waiting = record
                .waiting
                .as_ref()
                .filter(|waiting| !waiting.sources.is_empty());
            self.change = waiting.map(|waiting| Change::resume(waiting, pass.now).into());
        }
        let due = self.change.as_ref().map(|change| Due {
            sources: &change.sources,
            forced: change.forced.is_some(),
        });
        let (readings, keys) = (&pass.inputs.readings, &pass.inputs.keys);
        let assessment = Arc::new(Assessment::new(
            &view.resolved,
            &record.sources,
            readings,
            keys,
            due,
        ));
        self.assessment = Some((pass.inputs.tick, Arc::clone(&assessment)));
        Some(assessment)
    }
}

/// When the changed sources were written. Removing a key can leave that time as it was, so it is doubted if the daemon
/// has `watched` all along.
fn made(assessment: &Assessment, watched: bool, pass: &Pass<'_>) -> Timestamp {
    let written =
        assessment
            .changed
            .iter()
            .filter_map(|id| match pass.inputs.readings.get(id)? {
                Reading::Present(content) => content.written,
                _ => None,
            });
    let plausible = |time: &Timestamp| !watched || pass.now.duration_since(*time) < WATCH_LAG;
    written.filter(plausible).fold(pass.now, Timestamp::min)
}
