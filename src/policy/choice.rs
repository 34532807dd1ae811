//! Which sources count, in terms that every dialect of annotations translates to.

use std::collections::{BTreeMap, BTreeSet};

use litemap::LiteMap;

use super::{Pattern, Selector};
use crate::source::{SourceId, SourceKind};

/// How much counts of the sources of one kind that a pod template reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Reach {
    /// The keys that its pods can read.
    #[default]
    Keys,
    Whole,
    /// The whole of each that has this annotation set to `true`.
    Marked(String),
    /// Nothing, for this reason.
    Off(String),
}

/// Whether an optional source's coming or going is a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Presence {
    pub created: bool,
    pub deleted: bool,
}

impl Default for Presence {
    fn default() -> Self {
        Self {
            created: true,
            deleted: true,
        }
    }
}

/// What other tools' annotations and the flags say about sources. `restamp.dev/include` and `exclude` come on top.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    /// A kind that is not here has the default.
    pub(super) reach: LiteMap<SourceKind, Reach>,
    /// Sources that count in whole, read or not.
    pub(super) named: Vec<Pattern>,
    /// Sources that do not count, with the annotation that says so.
    pub(super) spared: BTreeMap<SourceId, &'static str>,
    /// An annotation with which a source opts out, besides our own.
    pub(super) ignore_mark: Option<String>,
    pub(super) presence: Presence,
    /// Kinds that must not even be read.
    pub(super) ignored: BTreeSet<SourceKind>,
    pub(super) selector: Option<Selector>,
}

impl Choice {
    pub(super) fn reach(&self, id: &SourceId) -> &Reach {
        if self.named.iter().any(|pattern| pattern.matches(id)) {
            return &Reach::Whole;
        }
        self.reach.get(&id.kind()).unwrap_or(&Reach::Keys)
    }
}
