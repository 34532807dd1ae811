//! Roughly how many bytes a workload takes in the daemon. Only what its writer can make large is counted closely.

use std::sync::Arc;

use super::{Resolved, Subject};
use crate::{
    policy::is_setting,
    source::{SourceId, Uses},
};

/// What every workload takes, with the daemon's state for it.
const WORKLOAD: usize = 2048;
/// What a string takes besides its text, in a list or a set.
const STRING: usize = 56;
/// What a reference to a source takes besides its name and its keys.
const REFERENCE: usize = 160;
/// What the daemon keeps to follow one source for one reader.
const FOLLOWING: usize = 256;
/// A write holds this many more copies of the keys that a workload picks or leaves out, in assessments and records.
const COPIES_OF_KEYS: usize = 4;

fn strings<'a>(all: impl IntoIterator<Item = &'a String>) -> usize {
    all.into_iter().map(|text| text.len() + STRING).sum()
}

fn reference(id: &SourceId) -> usize {
    id.name().len() + REFERENCE
}

fn uses(uses: &Uses) -> usize {
    let each = uses.iter().map(|(id, used)| {
        let only = used.keys.only.iter().flatten();
        reference(id) + strings(only.chain(&used.keys.except).chain(&used.required_keys))
    });
    each.sum()
}

/// What the record with this text takes once it is parsed. A comma follows nearly every value.
pub(super) fn of_record(text: &str) -> usize {
    text.len() + text.matches(',').count() * STRING
}

impl Subject {
    pub fn memory(&self) -> usize {
        let (workload, references) = (&self.workload, &self.references);
        let metadata = (workload.labels.iter())
            .chain(&workload.annotations)
            .chain(&workload.template_annotations)
            .map(|(key, value)| {
                // The policy has a setting once more.
                let copies = if is_setting(key) { 2 } else { 1 };
                strings([key, value]) * copies
            });
        let owners = (workload.owners.iter()).map(|it| strings([&it.group, &it.kind, &it.name]));
        let facts = &workload.facts;
        let texts = [&workload.stamp, &facts.selector, &facts.revision];
        let unread = (references.unmounted.iter()).chain(references.self_kept.keys());
        let parts = [
            metadata.sum(),
            owners.sum(),
            strings(texts.into_iter().flatten().chain(&self.template_problems)),
            // The pins are also kept parsed.
            workload.pins.as_ref().map_or(0, |pins| pins.len() * 3),
            uses(&references.uses),
            unread.map(reference).sum(),
            self.record_memory,
        ];
        WORKLOAD + parts.iter().sum::<usize>()
    }
}

impl Resolved {
    /// What it adds to the memory of `subject`, whose policy it is.
    pub fn memory(&self, subject: &Subject) -> usize {
        let counted = &self.wanted.counted;
        let is_shared = Arc::ptr_eq(counted, &subject.references.uses);
        let left_out = self.wanted.left_out.iter();
        let choices = counted.values().map(|used| &used.keys);
        let keys = choices.flat_map(|keys| keys.only.iter().flatten().chain(&keys.except));
        let parts = [
            if is_shared { 0 } else { uses(counted) },
            counted.len() * FOLLOWING,
            strings(keys) * COPIES_OF_KEYS,
            left_out.map(|(id, why)| reference(id) + why.len()).sum(),
            self.policy.memory_of_lists(),
        ];
        parts.iter().sum()
    }
}
