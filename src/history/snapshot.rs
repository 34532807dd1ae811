//! The content behind a digest: the keys that a workload read, and no others. `docs/history.md` has the format.
//!
//! A snapshot is named after its digest, so it is stored once however many workloads and revisions share it. That of a
//! ConfigMap is a ControllerRevision, and that of a Secret is always a Secret.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::delivery::{MANAGED_BY, VERSION};
use crate::{
    pin::NewCopy,
    record::Entry,
    source::{Content, Key, Keyring, Keys, SourceId, SourceKind},
    workload::json::items,
};

/// On a Secret's snapshot: the format's version, and the type of the Secret that it was taken from.
pub const PREFIX: &str = "restamp-snapshot-";
pub const HOLDER_PREFIX: &str = "restamp-holder-";
const FORMAT: &str = "restamp.dev/format";
const SECRET_TYPE: &str = "restamp.dev/secret-type";

#[derive(Clone, PartialEq, Eq)]
pub struct Datum {
    pub bytes: Vec<u8>,
    /// Whether a ConfigMap has it in `binaryData`.
    pub binary: bool,
}

/// A source's keys with their values.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Values {
    pub keys: BTreeMap<String, Datum>,
    pub secret_type: Option<String>,
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.keys.keys()).finish()
    }
}

/// Where the snapshot of a digest is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub secret: bool,
    pub name: String,
}

impl Place {
    /// `None` if there is no content to keep, or it is not restamp's to see.
    pub fn of(id: &SourceId, entry: &Entry) -> Option<Self> {
        id.kind().plural()?;
        // A record is the user's to edit, and this goes in a URL.
        let valid = |digest: &&String| {
            digest.len() == 32 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let digest = entry.digest.as_ref().filter(valid)?;
        Some(Self {
            secret: id.kind() == SourceKind::Secret,
            name: format!("{PREFIX}{digest}"),
        })
    }

    /// The name and object of a Secret snapshot's holder, owned by the delivery in `owners`.
    ///
    /// Under `OwnerReferencesPermissionEnforcement`, to change an object's owners takes the right to delete it, which the
    /// daemon lacks for Secrets. So the holder owns the snapshot for good, and deliveries own the holder.
    pub fn holder(&self, owners: &Value) -> (String, Value) {
        let name = self.name.replacen(PREFIX, HOLDER_PREFIX, 1);
        let metadata =
            json!({ "name": name, "labels": { MANAGED_BY: "restamp" }, "ownerReferences": owners });
        let object = json!({ "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 0, "data": { "v": VERSION } });
        (name, object)
    }

    /// The snapshot, owned by the delivery or the holder in `owners`.
    pub fn object(&self, values: &Values, owners: &Value) -> Value {
        let data: Map<_, _> = values
            .keys
            .iter()
            .map(|(key, datum)| (key.clone(), BASE64_STANDARD.encode(&datum.bytes).into()))
            .collect();
        let mut metadata = json!({ "name": self.name, "labels": { MANAGED_BY: "restamp" }, "ownerReferences": owners });
        if self.secret {
            metadata["annotations"] =
                json!({ FORMAT: VERSION.to_string(), SECRET_TYPE: values.secret_type });
            let kind = "restamp.dev/snapshot";
            return json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "immutable": true, "data": data });
        }
        let binary: Vec<_> = values
            .keys
            .iter()
            .filter(|(_, datum)| datum.binary)
            .map(|(key, _)| key)
            .collect();
        let data = json!({ "v": VERSION, "data": data, "binary": binary });
        json!({ "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 0, "data": data })
    }

    pub fn read(&self, object: &Value) -> Result<Values, String> {
        let annotations = &object["metadata"]["annotations"];
        let (version, body) = if self.secret {
            (
                annotations[FORMAT]
                    .as_str()
                    .and_then(|text| text.parse().ok()),
                object,
            )
        } else {
            (object["data"]["v"].as_u64(), &object["data"])
        };
        if version != Some(VERSION) {
            return Err(format!(
                "its snapshot {} is in a format that this restamp does not know",
                self.name
            ));
        }
        let binary = |key: &str| items(&body["binary"]).any(|listed| listed == key);
        let keys = decode(&body["data"], binary)
            .ok_or_else(|| format!("its snapshot {} is damaged", self.name))?;
        Ok(Values {
            keys,
            secret_type: annotations[SECRET_TYPE].as_str().map(str::to_owned),
        })
    }
}

impl Values {
    /// From a ConfigMap or Secret as the API server returns it.
    pub fn read(kind: SourceKind, object: &Value) -> Self {
        if kind == SourceKind::Secret {
            let keys = decode(&object["data"], |_| false).unwrap_or_default();
            return Self {
                keys,
                secret_type: object["type"].as_str().map(str::to_owned),
            };
        }
        let mut keys = decode(&object["binaryData"], |_| true).unwrap_or_default();
        for (key, value) in object["data"].as_object().into_iter().flatten() {
            keys.insert(
                key.clone(),
                Datum {
                    bytes: value.as_str().unwrap_or_default().into(),
                    binary: false,
                },
            );
        }
        Self {
            keys,
            secret_type: None,
        }
    }

    #[must_use]
    pub fn only(mut self, keys: &Keys) -> Self {
        self.keys.retain(|key, _| keys.covers(key));
        self
    }

    pub fn content(&self) -> Content {
        Content::from_values(
            self.keys
                .iter()
                .map(|(key, datum)| (key.as_str(), &datum.bytes)),
        )
    }

    /// Whether this is the content behind `entry`. `None` if the digest's HMAC key is not at hand.
    pub fn matches(&self, id: &SourceId, entry: &Entry, keys: &Keyring) -> Option<bool> {
        entry.describes(id, &self.content(), keys)
    }

    /// A pinned copy of `id` that holds these values.
    pub fn copy(&self, id: &SourceId, key: Option<&Key>) -> Result<NewCopy, String> {
        NewCopy::new(id, Some(&Self::default().patch_to(id.kind(), self)), key)
    }

    /// The merge patch for the data of a source that holds these values, so that it holds `wanted`.
    pub fn patch_to(&self, kind: SourceKind, wanted: &Self) -> Value {
        let field = |datum: &Datum| if datum.binary { "binaryData" } else { "data" };
        let mut patch = json!({});
        for (key, old) in self
            .keys
            .iter()
            .filter(|(key, old)| wanted.keys.get(*key) != Some(old))
        {
            patch[field(old)][key] = Value::Null;
        }
        for (key, new) in wanted
            .keys
            .iter()
            .filter(|(key, new)| self.keys.get(*key) != Some(new))
        {
            patch[field(new)][key] = if new.binary || kind == SourceKind::Secret {
                BASE64_STANDARD.encode(&new.bytes).into()
            } else {
                String::from_utf8_lossy(&new.bytes).into()
            };
        }
        patch
    }
}

fn decode(map: &Value, binary: impl Fn(&str) -> bool) -> Option<BTreeMap<String, Datum>> {
    let datum = |key: &str, value: &Value| {
        Some(Datum {
            bytes: BASE64_STANDARD.decode(value.as_str()?).ok()?,
            binary: binary(key),
        })
    };
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| Some((key.clone(), datum(key, value)?)))
        .collect()
}
