//! Whether a workload goes back to earlier pins, and to which. A rollback never writes a source.

use std::collections::{BTreeMap, BTreeSet};

use super::{Pinner, Resolved, Subject};
use crate::{
    policy::OnFailure,
    record::{Digests, Earlier, Record, Trial, stamp},
    source::SourceId,
    workload::Strategy,
};

/// The contents that one failure is blamed on: each source with the digest of its whole content.
type Suspects = BTreeSet<(SourceId, String)>;

/// What each two readers that have failed in a namespace have in common. A reader that has all of that goes back too.
/// One that has only a part may well have the sound part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condemned(BTreeSet<Suspects>);

impl Condemned {
    pub fn among<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let (mut seen, mut condemned) = (BTreeSet::<Suspects>::new(), BTreeSet::new());
        for record in records {
            let suspect = |id: &SourceId| Some((id.clone(), record.failed_on(id)?.to_owned()));
            let suspects: Suspects = record.blamed_sources().filter_map(suspect).collect();
            if !suspects.is_empty() {
                condemned.extend(
                    seen.iter()
                        .map(|other| other & &suspects)
                        .filter(|shared| !shared.is_empty()),
                );
                seen.insert(suspects);
            }
        }
        Self(condemned)
    }

    /// Whether a reader with this trial must go back on `id`.
    fn has(&self, id: &SourceId, trial: &Trial) -> bool {
        let is_tried = |(id, digest): &(SourceId, String)| trial.sources.get(id) == Some(digest);
        self.0.iter().any(|suspects| {
            suspects.iter().all(is_tried) && suspects.iter().any(|(source, _)| source == id)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollback {
    pub sources: BTreeMap<SourceId, Earlier>,
    pub ground: Ground,
}

/// Why a workload goes back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ground {
    OwnFailure,
    /// The workload has content that broke other readers.
    OthersFailed,
    /// Its slots have the earlier content, and its pods have not reloaded that, for this reason.
    NotReloaded(String),
}

impl Rollback {
    /// The rollback that `record` calls for, whatever holds there are. One that has been made leaves
    /// nothing to go back to, so there is no second hop.
    pub fn due(
        subject: &Subject,
        record: &Record,
        pinner: Pinner<'_>,
        condemned: &Condemned,
    ) -> Option<Self> {
        let (trial, watch) = (record.trial()?, record.watch()?);
        let fallback = record.fallback()?;
        // That template is the user's, and so is the config that it came with.
        let released = watch.release || fallback.template != subject.fingerprint;
        if released || pinner.resolved.policy.pinning.on_failure != OnFailure::Rollback {
            return None;
        }
        let own = trial.failed();
        let suspect = |id: &SourceId| {
            if own {
                trial.sources.contains_key(id)
                    || record
                        .restart()
                        .is_some_and(|restart| restart.sources.contains(id))
            } else {
                condemned.has(id, trial)
            }
        };
        let pins = &pinner.resolved.pinned.pins;
        // A copy of other keys than the template reads could lack one that it needs.
        let moves = |id: &SourceId, earlier: &Earlier| match record
            .sources()
            .get(id)
            .and_then(|has| earlier.entry.agrees_with(has))
        {
            Some(same) => {
                !same
                    || (earlier.pin.is_some()
                        && earlier.pin != pins.get(id)
                        && !record.has_rejected(id))
            }
            None => false,
        };
        let sources: BTreeMap<_, _> = (fallback.sources.iter())
            .filter(|(id, earlier)| {
                suspect(id) && pins.get(id).is_some() && pinner.may_return(id) && moves(id, earlier)
            })
            .map(|(id, earlier)| (id.clone(), earlier.clone()))
            .collect();
        let ground = if own {
            Ground::OwnFailure
        } else {
            Ground::OthersFailed
        };
        (!sources.is_empty()).then_some(Self { sources, ground })
    }

    /// The rollback that `record` has begun by a reload, once more by a rollout.
    pub fn by_rollout(record: &Record, why: String) -> Option<Self> {
        let sources: BTreeMap<_, _> = (record.fallback()?.sources.iter())
            .filter(|(id, _)| record.is_rolled_back(id))
            .map(|(id, earlier)| (id.clone(), earlier.clone()))
            .collect();
        let ground = Ground::NotReloaded(why);
        (!sources.is_empty()).then_some(Self { sources, ground })
    }

    /// Content that came through slots goes back through them, so that no pod restarts.
    pub fn strategy(&self, resolved: &Resolved) -> Strategy {
        let own = resolved.policy.strategy;
        let has_slots = self.sources.keys().all(|id| resolved.pinned.has_slot(id));
        if own.traits().reloads() && has_slots && !matches!(self.ground, Ground::NotReloaded(_)) {
            own
        } else {
            Strategy::Rollout
        }
    }

    /// The digests after the rollback. A change that waits for another source goes on waiting.
    pub fn digests(&self, record: &Record) -> Digests {
        let mut digests = record.sources().clone();
        for (id, earlier) in &self.sources {
            digests.insert(id.clone(), earlier.entry.clone());
        }
        digests
    }

    /// The stamp of the revision that had these digests, so that its pods stay.
    pub fn stamp(record: &Record, digests: &Digests) -> String {
        let content = stamp(digests);
        let same = record
            .fallback()
            .filter(|fallback| fallback.content == content);
        same.and_then(|fallback| fallback.stamp.clone())
            .unwrap_or(content)
    }
}
