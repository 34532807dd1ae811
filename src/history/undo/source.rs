//! Planning the undo of a source's last change, for all of its readers.

use std::collections::BTreeSet;

use super::{Request, Restore, restore::restore};
use crate::{
    history::{Earlier, Point, SourceHistory, diff::SourceDiff},
    record::Entry,
    workload::WorkloadId,
};

pub enum SourcePlan {
    /// The source is written, and the daemon delivers that as it does any revert. It comes with its warnings.
    Restore(Box<Restore>, BTreeSet<String>),
    /// Every reader is pinned, so each goes back to its earlier copy, and the source is not written.
    Repin(Vec<(WorkloadId, Request)>),
}

impl SourcePlan {
    /// `history` has the snapshots of all that is [earlier](SourceHistory::earlier).
    pub fn new(history: &SourceHistory) -> Result<Self, String> {
        let id = &history.id;
        history
            .config
            .live(id)
            .map_err(|why| format!("{id} cannot be undone: {why}"))?;
        let earlier = history.earlier();
        if earlier.is_empty() {
            return Err(format!(
                "nothing to undo: no reader is known to have had other content of {id}"
            ));
        }
        // Where every reader rejects the content already, all that is left to undo is the source itself.
        if let Some(requests) = repins(history, &earlier).filter(|requests| !requests.is_empty()) {
            return Ok(Self::Repin(requests));
        }
        let mut entries = Vec::<&Entry>::new();
        let is_any_recent = earlier.iter().any(|it| !it.lags);
        for Earlier { entry, .. } in earlier.iter().filter(|it| !(it.lags && is_any_recent)) {
            if !entries
                .iter()
                .any(|better| better.keys.includes(&entry.keys))
            {
                entries.push(entry);
            }
        }
        // Where two readers share a key, the one that says more is restored last.
        let parts = entries.iter().rev().map(|entry| (*entry, &entry.keys));
        let restore = restore(id, parts, &history.config)
            .map_err(|why| format!("{id} cannot be restored: {why}"))?;
        let mut warnings = BTreeSet::new();
        for Entry { keys, .. } in entries {
            let saves = |entry: &Entry| {
                entry.keys.includes(keys) && history.config.snapshot(id, entry).is_ok()
            };
            warnings
                .extend(restore.loss(history.up_to_date().any(|(_, entry)| saves(entry)), keys)?);
        }
        Ok(Self::Restore(Box::new(restore), warnings))
    }
}

/// `None` if some reader has no pin to go back to.
fn repins(history: &SourceHistory, earlier: &[Earlier<'_>]) -> Option<Vec<(WorkloadId, Request)>> {
    let (id, config) = (&history.id, &history.config);
    // A reader that is newer than the change has no earlier content at all.
    let diffs: Vec<_> = earlier.iter().map(|it| history.diff(it.entry)).collect();
    for (reader, entry) in history.up_to_date() {
        let reads = |diff: &SourceDiff| {
            diff.note.is_some() || diff.keys.iter().any(|it| entry.keys.covers(&it.key))
        };
        if diffs.iter().any(reads) && !earlier.iter().any(|it| std::ptr::eq(it.reader, reader)) {
            return None;
        }
    }
    let mut requests = Vec::new();
    for earlier in earlier {
        let subject = &earlier.reader.subject;
        let (record, to) = (subject.stored.record()?, earlier.point(id)?);
        subject.pins().get(id)?;
        if to == Point::Current && config.is_rejected(id, record) {
            continue;
        }
        let keep = record
            .sources()
            .keys()
            .filter(|other| *other != id)
            .cloned()
            .collect();
        requests.push((
            subject.workload.id.clone(),
            Request {
                to: Some(to),
                template_only: false,
                keep,
            },
        ));
    }
    // Those that wait go first, or one of them could get the content as its halt ends.
    requests.sort_by_key(|(_, request)| request.to != Some(Point::Current));
    Some(requests)
}
