//! What a pod template reads, and digests of it.

mod allowance;
mod bundle;
mod content;
mod digest;
mod edit;
mod references;

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use litemap::LiteMap;
use serde::{Deserialize, Serialize};

pub use allowance::Allowance;
pub use content::{Content, PodTimes, Report};
pub use digest::{EMPTY, Hash, Key, Keyring, hash, hash_json, hex};
pub use edit::Edit;
pub use references::{Keys, References, Use, Uses, Via, references};

/// The Secret that holds a namespace's HMAC key, and the field of it that does.
pub const KEY_SECRET: &str = "restamp-key";
pub const KEY_FIELD: &str = "key";
/// How the name of every pinned copy begins.
pub const COPY_PREFIX: &str = "restamp-pin-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SourceKind {
    ConfigMap,
    Secret,
    /// A directory mounted in the daemon's pod.
    Mount,
    /// A class of the Secrets Store CSI driver.
    SecretProviderClass,
    /// The files that a workload's own pods watch.
    Files,
}

impl SourceKind {
    const ALL: [Self; 5] = [
        Self::ConfigMap,
        Self::Secret,
        Self::Mount,
        Self::SecretProviderClass,
        Self::Files,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::Mount => "mount",
            Self::SecretProviderClass => "secretproviderclass",
            Self::Files => "files",
        }
    }

    /// Reads a kind in any letter case, as a plural, or by its short name.
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "cm" => Some(Self::ConfigMap),
            "spc" | "secretproviderclasses" => Some(Self::SecretProviderClass),
            text => Self::ALL
                .into_iter()
                .find(|kind| [Some(text), text.strip_suffix('s')].contains(&Some(kind.name()))),
        }
    }

    /// Whether its digests are HMACs, because a plain hash would let a reader test guesses at the content.
    pub fn keyed(self) -> bool {
        matches!(self, Self::Secret | Self::Mount)
    }

    /// The API resource that holds its content.
    pub fn plural(self) -> Option<&'static str> {
        match self {
            Self::ConfigMap => Some("configmaps"),
            Self::Secret => Some("secrets"),
            _ => None,
        }
    }
}

/// A source within its namespace. The name is always valid, so it is safe in a URL and in a message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SourceId {
    kind: SourceKind,
    /// Shared, because the daemon holds each ID in many places.
    name: Arc<str>,
}

impl SourceId {
    pub fn new(kind: SourceKind, name: &str) -> Option<Self> {
        valid_name(name).then(|| Self {
            kind,
            name: name.into(),
        })
    }

    pub fn kind(&self) -> SourceKind {
        self.kind
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is restamp's own or a Helm release record. No name pattern matches these.
    pub fn is_bookkeeping(&self) -> bool {
        [
            KEY_SECRET,
            "restamp-issuer",
            "restamp-webhook-ca",
            "restamp-webhook-tls",
        ]
        .contains(&self.name())
            || [COPY_PREFIX, "restamp-snapshot-", "sh.helm.release.v1."]
                .iter()
                .any(|prefix| self.name.starts_with(prefix))
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.name(), self.name)
    }
}

impl FromStr for SourceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .split_once('/')
            .and_then(|(kind, name)| Self::new(SourceKind::parse(kind)?, name));
        parsed.ok_or_else(|| {
            format!("{text:?} is not a source; expected configmap/NAME or secret/NAME")
        })
    }
}

impl TryFrom<String> for SourceId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<SourceId> for String {
    fn from(id: SourceId) -> Self {
        id.to_string()
    }
}

/// Whether `name` is a DNS subdomain, as the name of a ConfigMap, Secret or workload must be.
pub fn valid_name(name: &str) -> bool {
    let label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(label)
}

/// Whether the key names a keystore. These formats are salted, so the same certificates give other bytes each time.
pub fn is_keystore(key: &str) -> bool {
    const ENDINGS: [&str; 7] = [
        ".jks",
        ".jceks",
        ".p12",
        ".pfx",
        ".pkcs12",
        "keystore",
        "truststore",
    ];
    let key = key.to_ascii_lowercase();
    ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// For the maps that the daemon keeps of every workload. Most have two or three entries, and a B-tree has room for eleven.
pub fn compact<K: Ord, V>(map: impl IntoIterator<Item = (K, V)>) -> LiteMap<K, V> {
    let entries: Vec<_> = map.into_iter().collect();
    let mut compact = LiteMap::with_capacity(entries.len());
    compact.extend(entries);
    compact
}

/// Names up to three sources, for a message.
pub fn list<'a>(ids: impl IntoIterator<Item = &'a SourceId>) -> String {
    let mut ids = ids.into_iter();
    let named = ids
        .by_ref()
        .take(3)
        .map(SourceId::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    match ids.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// The result of looking at a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    Present(Arc<Content>),
    Absent,
    /// What each pod says it has, newest first, for a source that exists only in pods.
    Reports(Vec<Report>),
    /// It is not this process's to see, as a mount is not the webhook's.
    Unseen,
    Failed(String),
}

pub type Readings = BTreeMap<SourceId, Reading>;
