//! One YAML document to JSON, with kubectl's reading of merge keys and duplicates, within the budget.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, Tag};

use super::{
    Budget, Fault,
    limits::{Size, check_depth},
    scalar, slips,
};

#[derive(Clone)]
struct Node {
    value: Value,
    size: Size,
    height: usize,
}

enum Key {
    Merge,
    Name(String),
}

/// A map or list whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<Key>,
}

struct Builder<'a> {
    budget: &'a mut Budget,
    anchors: HashMap<usize, Node>,
    open: Vec<Open>,
    root: Option<Value>,
}

pub(super) struct Loaded {
    pub value: Value,
    /// The line on which the value begins.
    pub first_line: usize,
    pub slip: Option<Fault>,
}

pub(super) fn load(text: &str, budget: &mut Budget) -> Result<Loaded, Fault> {
    let mut builder = Builder {
        budget,
        anchors: HashMap::new(),
        open: Vec::new(),
        root: None,
    };
    let (mut first_line, mut slip) = (None, None);
    for event in events(text) {
        let (event, span) = event?;
        if event.is_node() {
            first_line.get_or_insert(span.start.line());
        }
        if let (None, Event::Scalar(text, ScalarStyle::Plain, ..)) = (&slip, &event) {
            slip = slips::in_plain_text(text).map(|slip| (span.start.line(), slip));
        }
        builder
            .take(&event)
            .map_err(|cause| (span.start.line(), cause))?;
    }
    Ok(Loaded {
        value: builder.root.unwrap_or_default(),
        first_line: first_line.unwrap_or(1),
        slip,
    })
}

pub(super) fn events(text: &str) -> impl Iterator<Item = Result<(Event<'_>, Span), Fault>> {
    let options = serde_saphyr::granit_parser::options! { emit_comments: false };
    Parser::new_from_str_with_options(text, options)
        .map(|event| event.map_err(|error| describe(&error)))
}

fn describe(error: &ScanError) -> Fault {
    let cause = match error.kind() {
        // The one message that quotes the input.
        ErrorKind::UnexpectedCharacter { .. } => {
            "a character that cannot stand here unquoted".to_owned()
        }
        _ => error.info(),
    };
    (error.marker().line(), format!("invalid YAML: {cause}"))
}

fn tag_name(tag: &Tag) -> String {
    tag.suffix_in_namespace("tag:yaml.org,2002:")
        .unwrap_or_default()
        .into_owned()
}

impl Builder<'_> {
    fn take(&mut self, event: &Event<'_>) -> Result<(), String> {
        if event.is_node() {
            if self.root.is_some() {
                return Err("a second document begins without a --- line".into());
            }
            self.budget.spend(Size { nodes: 1, bytes: 0 })?;
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let (plain, tag) = (*style == ScalarStyle::Plain, tag.as_deref().map(tag_name));
                if let Some(Open {
                    node:
                        Node {
                            value: Value::Object(_),
                            ..
                        },
                    key: key @ None,
                    ..
                }) = self.open.last_mut()
                    && text == "<<"
                    && tag.as_ref().map_or(plain, |tag| tag == "merge")
                {
                    *key = Some(Key::Merge);
                    return Ok(());
                }
                let value = scalar::resolve(text, plain, tag.as_deref())?;
                self.finish(
                    Node {
                        value,
                        size: Size {
                            nodes: 1,
                            bytes: text.len(),
                        },
                        height: 0,
                    },
                    *anchor,
                )
            }
            Event::Alias(anchor) => {
                let node = self
                    .anchors
                    .get(anchor)
                    .ok_or("an alias refers to the value that holds it")?;
                check_depth(self.open.len() + node.height)?;
                self.budget.copy(node.size)?;
                self.finish(node.clone(), 0)
            }
            Event::SequenceStart(_, anchor, _) => self.begin(Value::Array(Vec::new()), *anchor),
            Event::MappingStart(_, anchor, _) => self.begin(Value::Object(Map::new()), *anchor),
            Event::SequenceEnd | Event::MappingEnd => self
                .open
                .pop()
                .map_or(Ok(()), |open| self.finish(open.node, open.anchor)),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, value: Value, anchor: usize) -> Result<(), String> {
        self.open.push(Open {
            node: Node {
                value,
                size: Size { nodes: 1, bytes: 0 },
                height: 1,
            },
            anchor,
            key: None,
        });
        check_depth(self.open.len())
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        if anchor != 0 {
            self.budget.copy(node.size)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(Open {
            node: parent, key, ..
        }) = self.open.last_mut()
        else {
            self.root = Some(node.value);
            return Ok(());
        };
        parent.size.add(node.size);
        parent.height = parent.height.max(node.height + 1);
        match (&mut parent.value, key.take()) {
            (Value::Array(list), _) => list.push(node.value),
            (Value::Object(map), Some(Key::Name(name))) => drop(map.insert(name, node.value)),
            (Value::Object(map), Some(Key::Merge)) => merge(map, node.value)?,
            _ => *key = Some(Key::Name(scalar::key(node.value)?)),
        }
        Ok(())
    }
}

/// Unlike the YAML specification, kubectl lets a merge overwrite the keys that stand before it.
fn merge(map: &mut Map<String, Value>, from: Value) -> Result<(), String> {
    let sources = if let Value::Array(list) = from {
        list
    } else {
        vec![from]
    };
    for source in sources.into_iter().rev() {
        let Value::Object(entries) = source else {
            return Err("a merge key needs a map, or a list of maps".into());
        };
        map.extend(entries);
    }
    Ok(())
}
