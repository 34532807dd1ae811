//! Which sources count for a workload, and why the others do not.

use std::collections::BTreeMap;

use super::{IGNORE, Policy, annotations::EXCLUDE, value};
use crate::source::{Content, Keys, References, SourceId, SourceKind, Use, Via};

/// Bounds the reads that one workload can cause, and the size of its record.
pub const MAX_SOURCES: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub counted: BTreeMap<SourceId, Use>,
    /// With the reason for each.
    pub left_out: BTreeMap<SourceId, String>,
}

impl Policy {
    /// The sources that count. Name patterns are matched against `names`, and `own_files` names the pods' own files.
    pub fn wanted<'a>(
        &self,
        references: &References,
        own_files: Option<SourceId>,
        names: &(impl Iterator<Item = &'a SourceId> + Clone),
    ) -> Result<Wanted, String> {
        let mut counted = references.uses.clone();
        for pattern in &self.include {
            let keys = pattern.key.as_ref().map_or_else(Keys::all, |key| Keys::only([key]));
            if let Some(id) = pattern.exact() {
                Use::optional(keys, Via::Include).add_to(&mut counted, id);
                continue;
            }
            for id in names.clone().filter(|id| pattern.matches(id) && !id.is_bookkeeping()) {
                Use::optional(keys.clone(), Via::Pattern).add_to(&mut counted, id.clone());
            }
        }
        if let Some(id) = own_files.filter(|_| self.own_files) {
            Use::optional(Keys::all(), Via::Include).add_to(&mut counted, id);
        }

        let unmounted = references.unmounted.iter().filter(|id| !counted.contains_key(id));
        let mut left_out: BTreeMap<_, _> =
            unmounted.map(|id| (id.clone(), "no container mounts its volume".to_owned())).collect();
        counted.retain(|id, used| {
            for pattern in self.exclude.iter().filter(|pattern| pattern.matches(id)) {
                if let Some(key) = &pattern.key {
                    used.keys.remove(key);
                }
                if pattern.key.is_none() || used.keys.is_empty() {
                    left_out.insert(id.clone(), format!("{EXCLUDE} has {pattern}"));
                    return false;
                }
            }
            true
        });
        if counted.len() > MAX_SOURCES {
            return Err(format!("it has more than {MAX_SOURCES} sources; leave some out with {EXCLUDE}"));
        }
        Ok(Wanted { counted, left_out })
    }

    /// The kinds whose names must be listed to match its patterns.
    pub fn patterned(&self) -> impl Iterator<Item = SourceKind> {
        self.include.iter().filter(|pattern| pattern.exact().is_none()).map(|pattern| pattern.kind)
    }

    /// Why a source does not count, where only its own metadata can say.
    pub fn passes_over(&self, _id: &SourceId, _used: &Use, content: &Content) -> Option<String> {
        match value::boolean(content.marks.get(IGNORE)?) {
            Ok(false) => None,
            Ok(true) => Some(format!("it is annotated {IGNORE}")),
            Err(error) => Some(format!("{IGNORE}: {error}")),
        }
    }
}
