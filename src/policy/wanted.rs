//! Which sources count for a workload, and why the others do not.

use std::collections::BTreeMap;

use litemap::LiteMap;

use super::{IGNORE, Pattern, Policy, Presence, annotations::EXCLUDE, choice::Reach, value};
use crate::source::{Content, Keys, References, SourceId, SourceKind, Use, Via, compact};

/// Bounds the reads that one workload can cause, and the size of its record.
pub const MAX_SOURCES: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub counted: LiteMap<SourceId, Use>,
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
        let (mut counted, mut left_out) = (BTreeMap::new(), BTreeMap::new());
        let names = names.clone().filter(|id| !id.is_bookkeeping());
        for (id, used) in &references.uses {
            let keys = match self.choice.reach(id) {
                Reach::Keys => used.keys.clone(),
                Reach::Whole | Reach::Marked(_) => Keys::all(),
                Reach::Off(why) => {
                    left_out.insert(id.clone(), why.clone());
                    continue;
                }
            };
            counted.insert(
                id.clone(),
                Use {
                    keys,
                    ..used.clone()
                },
            );
        }
        add_matches(&self.choice.named, &names, &mut counted);
        for (id, annotation) in &self.choice.spared {
            left_out.extend(
                counted
                    .remove(id)
                    .map(|_| (id.clone(), format!("{annotation} has it"))),
            );
        }
        add_matches(&self.include, &names, &mut counted);
        // Whatever made it count, pods that need it cannot start without it.
        for (used, read) in counted
            .iter_mut()
            .filter_map(|(id, used)| Some((used, references.uses.get(id)?)))
        {
            (used.required, used.required_keys) = (read.required, read.required_keys.clone());
            used.via.extend(&read.via);
        }
        if let Some(id) = own_files.filter(|_| self.own_files) {
            Use::optional(Keys::all(), Via::Include).add_to(&mut counted, id);
        }

        left_out.extend(
            references
                .unmounted
                .iter()
                .map(|id| (id.clone(), "no container mounts its volume".to_owned())),
        );
        left_out.retain(|id, _| !counted.contains_key(id));
        counted.retain(|id, used| {
            if let Some(why) = self.unreadable(id.kind()) {
                left_out.insert(id.clone(), why);
                return false;
            }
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
            return Err(format!(
                "it has more than {MAX_SOURCES} sources; leave some out with {EXCLUDE}"
            ));
        }
        Ok(Wanted {
            counted: compact(counted),
            left_out,
        })
    }

    fn unreadable(&self, kind: SourceKind) -> Option<String> {
        if self.choice.ignored.contains(&kind) {
            return Some(format!("restamp is told to ignore every {}", kind.name()));
        }
        let keyless = kind.keyed() && self.choice.ignored.contains(&SourceKind::Secret);
        keyless.then(|| {
            "its digest needs a key from a Secret, and restamp is told to ignore Secrets".to_owned()
        })
    }

    /// The kinds whose names must be listed to match its patterns.
    pub fn patterned(&self) -> impl Iterator<Item = SourceKind> {
        // A class matters only where it is mounted, so Reloader's expressions are matched against the template.
        let named = self
            .choice
            .named
            .iter()
            .filter(|pattern| pattern.kind.plural().is_some());
        let kinds = self
            .include
            .iter()
            .chain(named)
            .filter(|pattern| pattern.is_open())
            .map(|pattern| pattern.kind);
        kinds.filter(|kind| self.unreadable(*kind).is_none())
    }

    fn includes(&self, id: &SourceId) -> bool {
        self.include.iter().any(|pattern| pattern.matches(id))
    }

    /// Whether it is a change when this source, which pods can do without, comes or goes.
    pub fn presence(&self, id: &SourceId) -> Presence {
        if self.includes(id) {
            Presence::default()
        } else {
            self.choice.presence
        }
    }

    /// Why a source does not count, where only its own metadata can say.
    pub fn passes_over(&self, id: &SourceId, content: &Content) -> Option<String> {
        let marked = |key: &String| content.marks.get(key).is_some_and(|text| text == "true");
        let selector = self
            .choice
            .selector
            .as_ref()
            .filter(|_| id.kind().plural().is_some());
        if let Some(selector) = selector.filter(|selector| !selector.matches(&content.labels)) {
            return Some(format!("its labels do not match {selector}"));
        }
        match (
            content.marks.get(IGNORE).map(|text| value::boolean(text)),
            &self.choice.ignore_mark,
        ) {
            (Some(Ok(true)), _) => return Some(format!("it is annotated {IGNORE}")),
            (Some(Err(error)), _) => return Some(format!("{IGNORE}: {error}")),
            (None, Some(mark)) if marked(mark) && !self.includes(id) => {
                return Some(format!("it is annotated {mark}"));
            }
            _ => {}
        }
        match self.choice.reach(id) {
            Reach::Marked(mark) if !marked(mark) && !self.includes(id) => {
                Some(format!("it is not annotated {mark}"))
            }
            _ => None,
        }
    }
}

fn add_matches<'a>(
    patterns: &[Pattern],
    names: &(impl Iterator<Item = &'a SourceId> + Clone),
    counted: &mut BTreeMap<SourceId, Use>,
) {
    for pattern in patterns {
        let keys = pattern
            .key
            .as_ref()
            .map_or_else(Keys::all, |key| Keys::only([key]));
        if let Some(id) = pattern.exact() {
            Use::optional(keys.clone(), Via::Include).add_to(counted, id);
        }
        if pattern.is_open() {
            for id in names.clone().filter(|id| pattern.matches(id)) {
                Use::optional(keys.clone(), Via::Pattern).add_to(counted, id.clone());
            }
        }
    }
}
