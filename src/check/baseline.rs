//! What must be remembered of delivered content to judge the next: which keys parsed, and which leaves it had.

use std::{fmt::Write, sync::Arc};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{File, Report, Syntax, certificate::PrivateKey};

/// Bounds one source's share of a record. The keys past it count as not known to have parsed.
const MAX_MARKS: usize = 256;
const MARK_DIGITS: usize = 8;

/// A set of facts, each as a mark of eight hex digits. A mark is a hash of a key's name, and for a leaf also of its
/// dates and of whether its private key fits. No value goes into it, so it is safe on a workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Baseline(Option<Arc<str>>);

impl Report {
    /// The baseline of the keys that a workload `reads`.
    pub fn baseline(&self, reads: impl Fn(&str) -> bool) -> Baseline {
        let read = || self.files.iter().filter(|file| reads(&file.key));
        let leaves = read().filter_map(|file| leaf_mark(file, &reads));
        let parsed = read()
            .filter(|file| file.syntax == Syntax::Parsed)
            .map(parsed_mark);
        let marks: String = leaves.chain(parsed).take(MAX_MARKS).collect();
        marks.into()
    }
}

impl Baseline {
    /// The bytes that it takes to store.
    pub fn len(&self) -> usize {
        self.0.as_deref().map_or(0, str::len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the value under this file's key parsed.
    pub(super) fn parsed(&self, file: &File) -> bool {
        self.has(&parsed_mark(file))
    }

    /// Whether this file's key held a leaf with the same dates, whose private key fitted as well or as badly.
    pub(super) fn had_leaf(&self, file: &File, reads: impl Fn(&str) -> bool) -> bool {
        leaf_mark(file, reads).is_some_and(|mark| self.has(&mark))
    }

    fn has(&self, mark: &str) -> bool {
        let marks = self.0.as_deref().unwrap_or_default().as_bytes();
        marks
            .chunks(MARK_DIGITS)
            .any(|other| other == mark.as_bytes())
    }
}

fn parsed_mark(file: &File) -> String {
    mark(&file.key)
}

fn leaf_mark(file: &File, reads: impl Fn(&str) -> bool) -> Option<String> {
    let leaf = file.leaf.as_ref()?;
    let differs = matches!(&leaf.private_key, PrivateKey::Differs(key) if reads(key));
    let (from, to) = (leaf.not_before.as_second(), leaf.not_after.as_second());
    Some(mark(&format!("{} {from} {to} {differs}", file.key)))
}

fn mark(fact: &str) -> String {
    let mut mark = String::new();
    for byte in &digest(&SHA256, fact.as_bytes()).as_ref()[..MARK_DIGITS / 2] {
        // Writing to a string cannot fail.
        let _ = write!(mark, "{byte:02x}");
    }
    mark
}

impl From<String> for Baseline {
    fn from(marks: String) -> Self {
        Self((!marks.is_empty()).then(|| marks.into()))
    }
}

impl From<Baseline> for String {
    fn from(baseline: Baseline) -> Self {
        baseline.0.as_deref().unwrap_or_default().to_owned()
    }
}
