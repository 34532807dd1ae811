//! Reading and writing the record, so that what a later release stored survives this one.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::Record;
use crate::{policy::Rules, workload::json};

/// It rises only for a change that an older restamp would misread. Fields may be added without it.
const VERSION: u64 = 1;
/// No text up to this length can take much memory once parsed.
const SHORT: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version(u64);

impl Default for Version {
    fn default() -> Self {
        Self(VERSION)
    }
}

impl Record {
    pub fn encode(&self) -> String {
        // Every key is a string, which is all that JSON could object to.
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// What the record annotation of an object holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Absent,
    Valid(Arc<Record>),
    /// The record has this format version, which only a later release knows.
    Newer(u64),
    Corrupt,
}

impl Stored {
    pub fn parse(text: Option<&str>) -> Self {
        #[derive(Deserialize)]
        struct Header {
            v: u64,
        }
        let Some(text) = text else {
            return Self::Absent;
        };
        match serde_json::from_str(text) {
            Ok(Header { v }) if v > VERSION => Self::Newer(v),
            // Its unknown fields pass through a tree, which can be ninety times their size.
            Ok(_) if text.len() > SHORT && json::parse(text).is_err() => Self::Corrupt,
            Ok(Header { v: VERSION }) => serde_json::from_str(text)
                .map_or(Self::Corrupt, |record| Self::Valid(Arc::new(record))),
            _ => Self::Corrupt,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.shared().map(AsRef::as_ref)
    }

    pub fn shared(&self) -> Option<&Arc<Record>> {
        match self {
            Self::Valid(record) => Some(record),
            _ => None,
        }
    }

    /// Why this release must leave the workload alone.
    pub fn objection(&self) -> Option<String> {
        let Self::Newer(version) = self else {
            return None;
        };
        Some(format!(
            "its record has format {version}, newer than this restamp's {VERSION}, and is left alone"
        ))
    }
}

/// The fields that a later release added to one part of the record. They are written back for as
/// long as that part lasts. Nearly always there are none, and this is one null pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Map<String, Value>", into = "Map<String, Value>")]
pub struct Later(Option<Packed>);

impl From<Map<String, Value>> for Later {
    fn from(fields: Map<String, Value>) -> Self {
        Self((!fields.is_empty()).then(|| Packed::new(&fields.into())))
    }
}

impl From<Later> for Map<String, Value> {
    fn from(later: Later) -> Self {
        later.0.map(|fields| fields.unpack()).unwrap_or_default()
    }
}

/// JSON that is kept as text. Anybody can write a record, and a tree can take ninety times the memory.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Packed(Arc<String>);

impl Packed {
    fn new(value: &Value) -> Self {
        Self(Arc::new(value.to_string()))
    }

    fn unpack<T: DeserializeOwned + Default>(&self) -> T {
        // The text was made from such a value, so this cannot fail.
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// A value of an enum to which a later release may add.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Open<T> {
    Known(T),
    Later(Box<str>),
}

impl<T: Copy> Open<T> {
    pub fn known(&self) -> Option<T> {
        match self {
            Self::Known(value) => Some(*value),
            Self::Later(_) => None,
        }
    }
}

impl<T> From<T> for Open<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl<T: PartialEq> PartialEq<T> for Open<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, Self::Known(value) if value == other)
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Open<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Known(value) => value.fmt(f),
            Self::Later(name) => f.write_str(&crate::policy::value::quote(name)),
        }
    }
}

/// The flags in a record. They are also the command line's types, which have no room for what a
/// later release adds, so the stored JSON is kept beside them whenever it says more.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct StoredRules {
    known: Rules,
    stored: Option<Packed>,
}

impl StoredRules {
    pub fn known(&self) -> &Rules {
        &self.known
    }

    pub fn set(&mut self, rules: &Rules) {
        if self.known != *rules {
            self.known.clone_from(rules);
            self.stored = None;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_default() && self.stored.is_none()
    }
}

impl From<Value> for StoredRules {
    fn from(stored: Value) -> Self {
        let known = Rules::deserialize(&stored).unwrap_or_default();
        let says_more = serde_json::to_value(&known).is_ok_and(|ours| ours != stored);
        Self {
            known,
            stored: says_more.then(|| Packed::new(&stored)),
        }
    }
}

impl Serialize for StoredRules {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.stored {
            Some(stored) => stored.unpack::<Value>().serialize(to),
            None => self.known.serialize(to),
        }
    }
}

/// `LiteMap`'s own serde support writes an empty map as a list.
pub mod as_map {
    use std::collections::BTreeMap;

    use litemap::LiteMap;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &LiteMap<K, V>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_map(map)
    }

    pub fn deserialize<'de, K, V, D>(from: D) -> Result<LiteMap<K, V>, D::Error>
    where
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        BTreeMap::deserialize(from).map(crate::source::compact)
    }
}
