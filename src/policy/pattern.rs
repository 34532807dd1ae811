//! Names and patterns of sources: the entries of `restamp.dev/include` and `exclude`, and of Reloader's lists.

use regex::bytes::{Regex, RegexBuilder};

use super::value::{nearest, quote};
use crate::source::{SourceId, SourceKind, valid_name};

/// Anybody who can write a workload can hand us an expression, so its length and its compiled size are bounded.
const MAX_EXPRESSION: usize = 1024;
const MAX_COMPILED: usize = 64 * 1024;
/// Roughly the bytes of an entry, and of the smallest compiled expression.
const ENTRY: usize = 128;
const SMALL_EXPRESSION: usize = 4 * 1024;

/// `KIND/NAME[:KEY]`, where `*` in the name stands for any text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub kind: SourceKind,
    name: String,
    pub key: Option<String>,
    syntax: Syntax,
}

#[derive(Clone, Debug)]
enum Syntax {
    Glob,
    /// A name that is also a regular expression, since each of its dots matches any character.
    Dotted,
    Expression(Regex),
}

/// An expression is compiled from the name, which is compared too.
impl PartialEq for Syntax {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

impl Eq for Syntax {}

impl super::Policy {
    /// Whether a source of this name could count for the workload, were it there.
    pub fn has_pattern_for(&self, id: &SourceId) -> bool {
        let mut patterns = self.include.iter().chain(&self.choice.named);
        patterns.any(|pattern| pattern.matches(id))
    }

    /// Roughly how many bytes its lists of sources take, besides their text.
    pub fn memory_of_lists(&self) -> usize {
        let patterns = (self.include.iter().chain(&self.exclude)).chain(&self.choice.named);
        let memory = |pattern: &Pattern| match pattern.syntax {
            Syntax::Glob | Syntax::Dotted => ENTRY,
            // Only a counted repetition makes an expression much larger than its text.
            Syntax::Expression(_) if pattern.name.contains('{') => 2 * MAX_COMPILED,
            Syntax::Expression(_) => SMALL_EXPRESSION + pattern.name.len() * ENTRY,
        };
        patterns.map(memory).sum::<usize>() + self.choice.spared.len() * ENTRY
    }
}

impl Pattern {
    pub fn parse(entry: &str) -> Result<Self, String> {
        let suggest = |kind: &str, rest: &str| {
            let (name, key) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
            let meant = format!("{kind}/{}{key}", name.to_lowercase());
            if meant != entry && Self::parse(&meant).is_ok() {
                format!(
                    "{} is not valid; did you mean {}?",
                    quote(entry),
                    quote(&meant)
                )
            } else {
                format!(
                    "{} is not valid; an entry looks like configmap/NAME or secret/NAME:KEY",
                    quote(entry)
                )
            }
        };
        let Some((kind, rest)) = entry.split_once('/') else {
            return Err(suggest("configmap", entry));
        };
        let kind = SourceKind::parse(kind)
            .filter(|kind| *kind != SourceKind::Files)
            .ok_or_else(|| suggest(nearest(kind, ["configmap", "secret", "mount"]), rest))?;
        let (name, key) = rest
            .split_once(':')
            .map_or((rest, None), |(name, key)| (name, Some(key)));
        let valid = |name: &str| valid_name(&name.replace('*', "x"));
        if name.contains('/') {
            Err(format!(
                "{} is not valid; a source is always in the workload's own namespace",
                quote(entry)
            ))
        } else if !valid(name) && valid(&name.to_lowercase()) {
            Err(suggest(kind.name(), rest))
        } else if !valid(name) {
            Err(format!(
                "{} is not valid; a name has lower-case letters, digits, '-', '.' and '*'",
                quote(entry)
            ))
        } else if key.is_some_and(|key| key.is_empty() || !key.chars().all(key_character)) {
            Err(format!(
                "{} is not valid; a key has letters, digits, '-', '_' and '.'",
                quote(entry)
            ))
        } else {
            Ok(Self {
                kind,
                name: name.to_owned(),
                key: key.map(str::to_owned),
                syntax: Syntax::Glob,
            })
        }
    }

    pub(super) fn exactly(id: &SourceId) -> Self {
        Self {
            kind: id.kind(),
            name: id.name().to_owned(),
            key: None,
            syntax: Syntax::Glob,
        }
    }

    /// A regular expression, anchored as Reloader does it: with no group, so that `a|b` is `^a` or `b$`.
    pub(super) fn expression(kind: SourceKind, text: &str) -> Result<Self, String> {
        let syntax = if valid_name(text) {
            if text.contains('.') {
                Syntax::Dotted
            } else {
                Syntax::Glob
            }
        } else {
            Syntax::Expression(
                compile(text).map_err(|why| format!("{} is left out: {why}", quote(text)))?,
            )
        };
        Ok(Self {
            kind,
            name: text.to_owned(),
            key: None,
            syntax,
        })
    }

    /// Whether it can match a source other than [`Self::exact`].
    pub fn is_open(&self) -> bool {
        self.syntax != Syntax::Glob || self.name.contains('*')
    }

    /// The source that it spells out, if any.
    pub fn exact(&self) -> Option<SourceId> {
        SourceId::new(self.kind, &self.name)
    }

    pub fn matches(&self, id: &SourceId) -> bool {
        if id.kind() != self.kind {
            return false;
        }
        let name = id.name().as_bytes();
        match &self.syntax {
            Syntax::Glob => self.globs(id),
            Syntax::Dotted => {
                name.len() == self.name.len()
                    && self
                        .name
                        .bytes()
                        .zip(name)
                        .all(|(ours, it)| [*it, b'.'].contains(&ours))
            }
            Syntax::Expression(expression) => expression.is_match(name),
        }
    }

    fn globs(&self, id: &SourceId) -> bool {
        let mut parts = self.name.split('*');
        let Some(rest) = id.name().strip_prefix(parts.next().unwrap_or_default()) else {
            return false;
        };
        let Some(last) = parts.next_back() else {
            return rest.is_empty();
        };
        parts
            .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
            .is_some_and(|rest| rest.ends_with(last))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.name(), self.name)?;
        self.key.iter().try_for_each(|key| write!(f, ":{key}"))
    }
}

fn compile(text: &str) -> Result<Regex, &'static str> {
    if text.len() > MAX_EXPRESSION {
        return Err("it is too long for a regular expression");
    }
    // Go has \Q...\E for literal text.
    let mut parts = text.split("\\Q");
    let head = parts.next().unwrap_or_default().to_owned();
    let unquoted = parts.fold(head, |done, part| {
        let (literal, rest) = part.split_once("\\E").unwrap_or((part, ""));
        done + &regex::escape(literal) + rest
    });
    let mut builder = RegexBuilder::new(&format!("^{unquoted}$"));
    builder
        .unicode(false)
        .size_limit(MAX_COMPILED)
        .dfa_size_limit(MAX_COMPILED)
        .nest_limit(32);
    builder.build().map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => "it is too large a regular expression",
        _ => "it is not a valid regular expression",
    })
}

/// A mount's keys are paths, so they may have slashes.
fn key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_entry_is_suggested() {
        for (entry, meant) in [
            ("App:Key", "configmap/app:Key"),
            ("secrte/DB", "secret/db"),
            ("cm/A", "configmap/a"),
        ] {
            assert!(
                Pattern::parse(entry)
                    .unwrap_err()
                    .ends_with(&format!("did you mean {meant:?}?")),
                "{entry}"
            );
        }
        for entry in ["my_app", "secrte/a/b", "secret/DB:"] {
            assert!(
                !Pattern::parse(entry).unwrap_err().contains("did you mean"),
                "{entry}"
            );
        }
    }
}
