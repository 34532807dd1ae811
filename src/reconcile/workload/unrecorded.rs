//! Changes that the record's digests alone would get wrong, because their writer could not see a source.

use jiff::Timestamp;

use super::{Pass, View, WorkloadState};
use crate::{
    record::{Digests, Record},
    source::{Hash, Reading, SourceId},
};

/// What the daemon knows and the record does not say yet.
#[derive(Default)]
pub struct Unrecorded {
    /// What each Secret held that could not be recorded, for want of the namespace's HMAC key.
    first_seen: Vec<(SourceId, Hash)>,
    /// The mounts and other sources that a command has delivered, though it cannot see them.
    delivered: Digests,
}

impl WorkloadState {
    /// Makes a restart due for a Secret that is edited before it has a digest. Its first digest would
    /// otherwise be adopted, as if the pods had that content.
    pub(super) fn follow_unrecorded_secrets(&mut self, view: &View, pass: &Pass<'_>) {
        let Some(record) = self.writer.known().cloned() else {
            return;
        };
        let lost = record
            .waiting()
            .filter(|waiting| waiting.holds() && waiting.sources.is_empty());
        let known = self
            .unrecorded
            .as_mut()
            .map(|known| std::mem::take(&mut known.first_seen));
        let known = known.unwrap_or_default();
        for (id, used) in view.resolved.wanted.counted.iter() {
            let Some(Reading::Present(content)) = pass.inputs.readings.get(id) else {
                continue;
            };
            let counts = view.resolved.policy.passes_over(id, content).is_none();
            if !id.kind().keyed() || record.sources().contains_key(id) || !counts {
                continue;
            }
            let hash = content.hash(&used.keys).unwrap_or_default();
            let edited = match known.iter().find(|(seen, _)| seen == id) {
                Some((_, first)) => *first != hash,
                // Kubernetes drops fractions of a second, and a needless restart does less harm than a missed one.
                None => lost
                    .zip(content.written)
                    .is_some_and(|(lost, written)| written.as_second() >= lost.since.as_second()),
            };
            if edited {
                let why = "it was edited before it could be recorded".to_owned();
                self.changes.force([id.clone()].into(), why, pass.now);
            }
            if pass.inputs.keys.current.is_err() {
                let unrecorded = self.unrecorded.get_or_insert_default();
                unrecorded.first_seen.push((id.clone(), hash));
            }
        }
    }

    /// A command has replaced the pods at `time`, so they also have the waiting changes that only the
    /// daemon can see.
    pub(super) fn note_restart_by_command(&mut self, time: Timestamp) {
        let seen_before = self
            .changes
            .current()
            .is_some_and(|change| change.edited() <= time);
        let Some(assessment) = self.assessment().filter(|_| seen_before) else {
            return;
        };
        let unseen =
            |id: &SourceId| id.kind().plural().is_none() && assessment.changed.contains(id);
        let mut delivered = assessment.fresh.clone();
        delivered.retain(|id, _| unseen(id));
        if !delivered.is_empty() {
            self.unrecorded.get_or_insert_default().delivered = delivered;
        }
    }

    /// The digests of what the pods were given, if the record's are not all of that.
    pub(super) fn corrected_digests(&mut self) -> Option<Digests> {
        let recorded = self.writer.known().map(|record| Record::sources(record))?;
        let unrecorded = self.unrecorded.as_mut()?;
        unrecorded
            .delivered
            .retain(|id, entry| recorded.get(id).is_some_and(|old| old != entry));
        if unrecorded.delivered.is_empty() {
            self.unrecorded.take_if(|known| known.first_seen.is_empty());
            return None;
        }
        let mut digests = recorded.clone();
        digests.extend(unrecorded.delivered.clone());
        Some(digests)
    }
}
