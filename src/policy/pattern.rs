//! The entries of `restamp.dev/include` and `restamp.dev/exclude`.

use super::value::{nearest, quote};
use crate::source::{SourceId, SourceKind, valid_name};

/// `KIND/NAME[:KEY]`, where `*` in the name stands for any text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub kind: SourceKind,
    name: String,
    pub key: Option<String>,
}

impl Pattern {
    pub fn parse(entry: &str) -> Result<Self, String> {
        let suggest = |kind: &str, rest: &str| {
            format!("{} is not valid; did you mean {}?", quote(entry), quote(&format!("{kind}/{rest}")))
        };
        let Some((kind, rest)) = entry.split_once('/') else { return Err(suggest("configmap", entry)) };
        let kind = SourceKind::parse(kind)
            .filter(|kind| *kind != SourceKind::Files)
            .ok_or_else(|| suggest(nearest(kind, ["configmap", "secret", "mount"]), rest))?;
        let (name, key) = rest.split_once(':').map_or((rest, None), |(name, key)| (name, Some(key)));
        let valid = |name: &str| valid_name(&name.replace('*', "x"));
        if name.contains('/') {
            Err(format!("{} is not valid; a source is always in the workload's own namespace", quote(entry)))
        } else if !valid(name) && valid(&name.to_lowercase()) {
            Err(suggest(kind.name(), &rest.replacen(name, &name.to_lowercase(), 1)))
        } else if !valid(name) {
            Err(format!("{} is not valid; a name has lower-case letters, digits, '-', '.' and '*'", quote(entry)))
        } else if key.is_some_and(|key| key.is_empty() || !key.chars().all(key_character)) {
            Err(format!("{} is not valid; a key has letters, digits, '-', '_' and '.'", quote(entry)))
        } else {
            Ok(Self { kind, name: name.to_owned(), key: key.map(str::to_owned) })
        }
    }

    /// The one source that it names, unless it has a wildcard.
    pub fn exact(&self) -> Option<SourceId> {
        SourceId::new(self.kind, &self.name)
    }

    pub fn matches(&self, id: &SourceId) -> bool {
        if id.kind() != self.kind {
            return false;
        }
        let mut parts = self.name.split('*');
        let Some(rest) = id.name().strip_prefix(parts.next().unwrap_or_default()) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.name(), self.name)?;
        self.key.iter().try_for_each(|key| write!(f, ":{key}"))
    }
}

/// A mount's keys are paths, so they may have slashes.
fn key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./".contains(c)
}
