//! What a sidecar answers. Anybody on the pod network can ask, so it holds HMACs only.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::source::{self, Hash, Key};

/// Each file's path within a directory, and the [`source::hash`] of its content.
pub type Files = BTreeMap<String, Hash>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The id of the HMAC key.
    pub key: String,
    pub directories: BTreeMap<String, Watched>,
    /// When the content last changed.
    pub changed_at: Option<Timestamp>,
    pub reloads: u64,
    /// The attempts that have failed since the content last changed, and how the last one did.
    pub failures: u32,
    pub error: Option<String>,
}

/// A digest is `None` if the directory has never been readable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watched {
    /// The content that the app started with, or was last told about.
    pub told: Option<String>,
    pub current: Option<String>,
    /// Why it cannot be read now.
    pub error: Option<String>,
}

/// The digest of the directory at `path`. With the path mixed in, it does not give away that two directories are equal.
pub fn sign(key: &Key, path: &str, files: &Files) -> String {
    let files = files
        .iter()
        .flat_map(|(name, hash)| [name.as_bytes(), hash]);
    key.sign(&source::hash(
        [b"directory", path.as_bytes()].into_iter().chain(files),
    ))
}
