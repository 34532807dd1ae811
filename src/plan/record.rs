//! The record's format, and the stamp made from it. `docs/formats.md` describes both.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    policy::Rules,
    source::{self, Keys, SourceId},
    workload::{Annotations, Reference, Strategy},
};

/// Raised only for a change that an older restamp would misread. Fields may be added without it.
const VERSION: u64 = 1;

pub type Digests = LiteMap<SourceId, Entry>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "v")]
    version: u64,
    /// Each source as last delivered.
    #[serde(with = "as_map")]
    pub sources: Digests,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// This and the next are boxed, since they are large and most records have neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Box<Waiting>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<Box<Driver>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undoing>,
    #[serde(default, skip_serializing_if = "Rules::is_default")]
    pub rules: Rules,
    /// Fields of a later release, which survive a downgrade.
    #[serde(flatten)]
    later: BTreeMap<String, Value>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            version: VERSION,
            sources: Digests::new(),
            restart: None,
            task: None,
            trial: None,
            waiting: None,
            driver: None,
            undo: None,
            rules: Rules::default(),
            later: BTreeMap::new(),
        }
    }
}

impl Record {
    pub fn encode(&self) -> String {
        // Every key is a string, which is all that JSON could object to.
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// One source's digest, with all that is needed to compute it again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// `None` while pods wait for a required source or key, and so have read nothing.
    pub digest: Option<String>,
    /// The HMAC key's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(flatten)]
    pub keys: Keys,
    /// Other digests that pods still report, and that have had their restart.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub seen: BTreeSet<String>,
}

/// The daemon's last delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub at: Timestamp,
    /// When the change was made. A pod that started since then has read content that no stamp describes.
    pub since: Timestamp,
    pub strategy: Strategy,
    pub sources: BTreeSet<SourceId>,
    /// A short hash of the template, which tells this restart's rollout from a later one of the user's.
    pub template: String,
    /// How many restarts came just before it.
    #[serde(default)]
    pub streak: u32,
    /// The time of the first of the restarts before it that never finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Timestamp>,
}

/// A delivery that takes several writes, and has begun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub strategy: Strategy,
    /// Pods from before this time are stale. It also tells one task from the next.
    pub cutoff: Timestamp,
    /// How far it has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// How a workload that was healthy has fared since its restart: the evidence on which other readers go or halt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub since: Timestamp,
    /// The digest of each source's whole content.
    #[serde(with = "as_map")]
    pub sources: LiteMap<SourceId, String>,
    pub verdict: Verdict,
    /// How it failed. This outlasts further restarts, until it is healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Running,
    Passed,
    Failed,
    /// It failed, and `restamp proceed` said to go on.
    Excused,
}

/// A change that has waited for longer than the quiet period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub since: Timestamp,
    /// When the source was written, which can be long before the daemon saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made: Option<Timestamp>,
    pub sources: BTreeSet<SourceId>,
    pub cause: Cause,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Why a restart is due even though the digests agree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<Reported>,
}

/// What `notify` has told of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reported {
    /// The stamp of that content.
    pub content: String,
    /// A short hash of the template then.
    pub template: String,
    /// When the content was first seen.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Editing,
    Interval,
    Backoff,
    Window,
    Busy,
    Staging,
    Notified,
    Hold,
    Halt,
    #[serde(other)]
    Other,
}

impl Cause {
    /// Whether the wait lasts until somebody acts.
    pub fn holds(self) -> bool {
        matches!(self, Self::Hold | Self::Halt)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub since: Timestamp,
    pub source: SourceId,
    /// As `KIND/NAME`.
    pub culprit: String,
    /// The culprit's namespace, if it is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// The workload that borrows this template, and its settings. The webhook has no other way to learn of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Driver {
    #[serde(flatten)]
    pub workload: Reference,
    #[serde(
        default,
        skip_serializing_if = "Annotations::is_empty",
        with = "as_map"
    )]
    pub annotations: Annotations,
}

/// An undo that has begun to restore config. It holds restarts, which would otherwise deliver half of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undoing {
    /// Where it is going, as `--to-revision` takes it.
    pub to: String,
    /// A short hash of the template that it began on. Any other template ends it.
    pub template: String,
}

/// What the record annotation of an object holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Absent,
    Valid(Arc<Record>),
    /// In this format version, which only a later release knows.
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

/// The stamp for these digests. It depends on nothing else, so reverting a config returns to the earlier revision.
pub fn stamp(digests: &Digests) -> String {
    let parts = digests
        .iter()
        .flat_map(|(id, entry)| [id.to_string(), entry.digest.clone().unwrap_or_default()]);
    source::hex(&source::hash(parts)[..8])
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
