//! Whether a workload goes back to earlier pins, and to which. A rollback never writes a source.

use std::collections::{BTreeMap, BTreeSet};

use super::{Pinner, Subject};
use crate::{
    policy::OnFailure,
    record::{Digests, Earlier, Record, stamp},
    source::SourceId,
};

/// How many readers must fail on one content before all that have it go back.
const FAILURES_FOR_ALL: usize = 2;

/// The contents that have broken several readers in a namespace: each source with the digest of its whole content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condemned(BTreeSet<(SourceId, String)>);

impl Condemned {
    pub fn among<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let mut failures = BTreeMap::<_, usize>::new();
        for record in records {
            let blamed = record.canary().filter(|canary| canary.blames()).into_iter();
            for id in blamed.flat_map(|canary| canary.sources.keys()) {
                if let Some(digest) = record.failed_on(id) {
                    *failures.entry((id, digest)).or_default() += 1;
                }
            }
        }
        failures.retain(|_, count| *count >= FAILURES_FOR_ALL);
        Self(
            failures
                .into_keys()
                .map(|(id, digest)| (id.clone(), digest.to_owned()))
                .collect(),
        )
    }

    fn has(&self, id: &SourceId, digest: &str) -> bool {
        self.0
            .iter()
            .any(|(source, bad)| source == id && bad == digest)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollback {
    pub sources: BTreeMap<SourceId, Earlier>,
    /// Whether the workload has failed itself. If not, it has content that broke other readers.
    pub own: bool,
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
        let (canary, watch) = (record.canary()?, record.watch()?);
        let fallback = record.fallback()?;
        // That template is the user's, and so is the config that it came with.
        let released = watch.release || fallback.template != subject.fingerprint;
        if released || pinner.resolved.policy.pinning.on_failure != OnFailure::Rollback {
            return None;
        }
        let own = canary.failed();
        let suspect = |id: &SourceId| {
            if own {
                canary.sources.contains_key(id)
                    || record
                        .restart()
                        .is_some_and(|restart| restart.sources.contains(id))
            } else {
                canary
                    .sources
                    .get(id)
                    .is_some_and(|digest| condemned.has(id, digest))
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
        (!sources.is_empty()).then_some(Self { sources, own })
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
