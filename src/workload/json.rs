//! Reading objects as JSON trees within a fixed budget of memory, and the values in them.

use std::{
    borrow::Cow,
    cell::Cell,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::RECORD;

/// A tree can be eighty times the size of its text, so the text's size is no bound on it.
const BUDGET: usize = 8 << 20;
/// Longer than any annotation, argument or variable can be. Such a string only needs telling from another.
const LONGEST: usize = 256 << 10;
/// Roughly what the allocator hands out: a slot in a list that doubles, and one node of a B-tree for six entries.
const VALUE_COST: usize = 72;
const MAP_NODE_COST: usize = 640;

/// The elements of a list, or none if `value` is something else.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The value of a resource quantity, however it is spelt.
pub fn quantity(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str() else {
        return value.as_f64();
    };
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[digits.len()..];
    let power = ["m", "", "k", "M", "G", "T"]
        .iter()
        .zip(-1..)
        .find(|(name, _)| **name == unit);
    let binary = ["Ki", "Mi", "Gi", "Ti"]
        .iter()
        .zip(1..)
        .find(|(name, _)| **name == unit);
    let scale = power
        .map(|(_, n)| 1000_f64.powi(n))
        .or(binary.map(|(_, n)| 1024_f64.powi(n)))?;
    Some(digits.parse::<f64>().ok()? * scale)
}

/// An object with only as much of its `managedFields` as tells who wrote it. They are often most of the object.
#[derive(Default)]
pub struct Bounded(pub Value);

impl<'de> de::Deserialize<'de> for Bounded {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Tree {
            left: &Cell::new(BUDGET),
            depth: 0,
            whole: false,
            in_managers: false,
        }
        .deserialize(deserializer)
        .map(Self)
    }
}

pub fn parse(text: &str) -> Result<Value, serde_json::Error> {
    de::Deserialize::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map(|Bounded(tree)| tree)
}

/// All of a value, and what it leaves of `budget`. Running out of that is the only error that `is_data`.
pub fn parse_whole(text: &[u8], budget: usize) -> Result<(Value, usize), serde_json::Error> {
    let (left, mut parser) = (
        Cell::new(budget),
        serde_json::Deserializer::from_slice(text),
    );
    let tree = Tree {
        left: &left,
        depth: 0,
        whole: true,
        in_managers: false,
    };
    let value = tree.deserialize(&mut parser)?;
    parser.end()?;
    Ok((value, left.get()))
}

#[derive(Clone, Copy)]
struct Tree<'a> {
    left: &'a Cell<usize>,
    depth: usize,
    /// Whether `managedFields` and long strings are kept.
    whole: bool,
    /// Whether this is within `managedFields`, and little of those is kept.
    in_managers: bool,
}

impl Tree<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.left.set(
            self.left
                .get()
                .checked_sub(bytes)
                .ok_or_else(|| E::custom("the object is too large"))?,
        );
        Ok(())
    }

    fn inner(self) -> Self {
        Self {
            depth: self.depth + 1,
            ..self
        }
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(VALUE_COST)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        if value.len() > LONGEST && !self.whole {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            return Ok(format!("{} bytes, {:016x}", value.len(), hasher.finish()).into());
        }
        self.spend(value.len())?;
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = access.next_element_seed(self.inner())? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(Key(key)) = access.next_key()? {
            // The fields of a manager are under `metadata.managedFields[].fieldsV1`.
            if self.in_managers && self.depth >= 4 && !tells_the_author(&key) {
                access.next_value::<IgnoredAny>()?;
                continue;
            }
            self.spend(
                key.len()
                    + if map.len().is_multiple_of(6) {
                        MAP_NODE_COST
                    } else {
                        0
                    },
            )?;
            let mut inner = self.inner();
            inner.in_managers |= self.depth == 1 && key == "managedFields" && !self.whole;
            map.insert(key.into_owned(), access.next_value_seed(inner)?);
        }
        Ok(map.into())
    }
}

/// Borrowed where it can be, since most keys of `managedFields` are passed over.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Whether a `Workload` looks at a key of this name in a manager's fields. The others need not be parsed.
fn tells_the_author(key: &str) -> bool {
    let field = key.strip_prefix("f:");
    matches!(
        field,
        Some("spec" | "selector" | "template" | "metadata" | "annotations" | RECORD)
    )
}
