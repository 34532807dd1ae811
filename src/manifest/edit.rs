//! Adding values to a document without disturbing the rest of its text.

use std::{collections::HashMap, fmt::Write, ops::Range};

use json_patch::{
    AddOperation, PatchError, PatchOperation,
    jsonptr::{Pointer, PointerBuf},
};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Span, StructureStyle};

use super::{Budget, Document, Place, Syntax, yaml};

/// YAML looks no further than 1024 characters for the colon after a key.
const LONG_KEY: usize = 1000;

/// Where a map's entry stands in the text.
struct Entry {
    key: Span,
    value: Span,
    in_flow: bool,
}

impl Document {
    /// Applies `patch`. Comments and layout stay, unless the edited text would mean something else, as when an alias
    /// shares the edited map. The document is then written as JSON, with its aliases expanded.
    pub fn patch(&mut self, patch: &[PatchOperation]) -> Result<(), PatchError> {
        if patch.is_empty() {
            return Ok(());
        }
        let spliced = (self.syntax == Syntax::Yaml)
            .then(|| self.splice(patch))
            .flatten();
        json_patch::patch(&mut self.value, patch)?;
        let agrees = |text: &String| {
            yaml::load(text, &mut Budget::default()).is_ok_and(|read| read.value == self.value)
        };
        let afresh = if self.syntax == Syntax::Yaml {
            yaml_text
        } else {
            json_text
        };
        self.text = spliced
            .filter(agrees)
            .unwrap_or_else(|| afresh(&self.value));
        Ok(())
    }

    /// The line of the value at `pointer`, or of the nearest one around it that the text spells out.
    pub(super) fn locate(&self, pointer: &str) -> Place {
        let mut best = (0, self.first_line);
        walk(&self.text, |at, entry| {
            let at = at.as_str();
            if at.len() >= best.0
                && pointer
                    .strip_prefix(at)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            {
                best = (at.len(), entry.key.start.line());
            }
        });
        self.place(best.1)
    }

    fn splice(&self, patch: &[PatchOperation]) -> Option<String> {
        let (mut replace, mut insert) = (HashMap::new(), HashMap::new());
        for operation in patch {
            let PatchOperation::Add(AddOperation { path, value }) = operation else {
                return None;
            };
            if self.value.pointer(path.as_str()).is_some() {
                replace.insert(path.as_str(), value);
            } else {
                let (parent, key) = path.split_back()?;
                insert.insert(parent.as_str(), (key.decoded().into_owned(), value));
            }
        }
        let newline = if self.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let mut edits: Vec<Option<(Range<usize>, String)>> = Vec::new();
        walk(&self.text, |at, entry| {
            if let Some(value) = replace.get(at.as_str()) {
                edits.push(
                    self.value_range(entry)
                        .map(|range| (range, format!(": {}", flow(value)))),
                );
            } else if let Some((key, value)) = at
                .parent()
                .and_then(|parent| insert.remove(parent.as_str()))
            {
                // This is the first entry of the map, and the new one goes before it.
                let text = if entry.in_flow {
                    format!("{}: {}, ", Value::from(key), flow(value))
                } else {
                    let next_line = format!("{newline}{}", " ".repeat(entry.key.start.col()));
                    block(&key, value, &next_line) + &next_line
                };
                edits.push(
                    entry
                        .key
                        .start
                        .byte_offset()
                        .map(|offset| (offset..offset, text)),
                );
            } else if let Some((key, value)) = insert.get(at.as_str())
                && self.value.pointer(at.as_str())?.as_object()?.is_empty()
            {
                let after_brace = entry.value.start.byte_offset().map(|offset| offset + 1);
                edits.push(after_brace.map(|at| {
                    (
                        at..at,
                        format!("{}: {}", Value::from(key.as_str()), flow(value)),
                    )
                }));
            }
            Some(())
        });
        let (mut out, mut done) = (String::new(), 0);
        for edit in edits {
            let (range, text) = edit?;
            out.extend([self.text.get(done..range.start)?, &text]);
            done = range.end;
        }
        Some(out + self.text.get(done..)?)
    }

    /// From the end of an entry's key to the end of its scalar value, which may be left out.
    fn value_range(&self, entry: &Entry) -> Option<Range<usize>> {
        let start = entry.key.end.byte_offset()?;
        let colon = start + self.text.get(start..)?.find(':')? + 1;
        Some(
            start..if entry.value.is_empty() {
                colon
            } else {
                entry.value.end.byte_offset()?.max(colon)
            },
        )
    }
}

/// Calls `visit` for each entry of each map, and each item of each list, in the order of the text.
fn walk<T>(text: &str, mut visit: impl FnMut(&Pointer, &Entry) -> T) {
    enum Next {
        Item(usize),
        Key,
        Value(String, Span),
    }
    let (mut pointer, mut open) = (PointerBuf::new(), Vec::<(Next, bool)>::new());
    for (event, span) in yaml::events(text).map_while(Result::ok) {
        if matches!(event, Event::MappingEnd | Event::SequenceEnd) {
            open.pop();
            pointer.pop_back();
        }
        if !event.is_node() {
            continue;
        }
        if let Some((next, in_flow)) = open.last_mut() {
            let (token, key) = match std::mem::replace(next, Next::Key) {
                Next::Key => {
                    *next = Next::Value(
                        event
                            .scalar()
                            .map(|(text, _)| text.to_owned())
                            .unwrap_or_default(),
                        span,
                    );
                    continue;
                }
                Next::Value(name, key) => (name, key),
                Next::Item(index) => {
                    *next = Next::Item(index + 1);
                    (index.to_string(), span)
                }
            };
            pointer.push_back(token);
            visit(
                &pointer,
                &Entry {
                    key,
                    value: span,
                    in_flow: *in_flow,
                },
            );
        }
        match event {
            Event::MappingStart(style, ..) => open.push((Next::Key, style == StructureStyle::Flow)),
            Event::SequenceStart(style, ..) => {
                open.push((Next::Item(0), style == StructureStyle::Flow))
            }
            _ => drop(pointer.pop_back()),
        }
    }
}

fn block(key: &str, value: &Value, next_line: &str) -> String {
    let Some(map) = value.as_object() else {
        return format!("{key}: {value}");
    };
    let deeper = format!("{next_line}  ");
    map.iter().fold(format!("{key}:"), |text, (key, value)| {
        text + &deeper + &block(key, value, &deeper)
    })
}

fn flow(value: &Value) -> String {
    value.to_string().replace("\":", "\": ")
}

/// [`json_text`] for a YAML stream, in which a long key must be announced with `?`.
pub(super) fn yaml_text(value: &Value) -> String {
    let announce = |line: &str| {
        let mut strings = serde_json::Deserializer::from_str(line).into_iter::<String>();
        let end = strings
            .next()
            .and_then(Result::ok)
            .map_or(0, |_| strings.byte_offset());
        if end > LONG_KEY && line[end..].starts_with(':') {
            format!(" ? {}", line.trim_start())
        } else {
            line.to_owned()
        }
    };
    json_text(value)
        .split_inclusive('\n')
        .map(announce)
        .collect()
}

/// JSON that a YAML 1.1 parser reads the same: it takes a few more characters for line breaks, or refuses them.
fn json_text(value: &Value) -> String {
    let mut out = String::new();
    for character in format!("{value:#}\n").chars() {
        if matches!(
            character,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        ) {
            let _ = write!(out, "\\u{:04x}", u32::from(character));
        } else {
            out.push(character);
        }
    }
    out
}
