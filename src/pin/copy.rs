//! The immutable copy of a source: its digest, its object, and whether an existing object is that copy.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    source::{COPY_PREFIX, Content, Hash, Key, SourceId, SourceKind, hash, hex},
    workload::MANAGED_BY,
};

/// The label on every copy, by which copies are listed.
pub const COPY_LABEL: (&str, &str) = ("restamp.dev/copy", "true");
/// On a copy: the name of its source, which is of the same kind.
pub const SOURCE_ANNOTATION: &str = "restamp.dev/source";
/// On a copy or a snapshot: the size of its values, by which history is kept within its budget.
pub const BYTES_ANNOTATION: &str = "restamp.dev/bytes";
/// On the copy or snapshot of a Secret: the type of that Secret.
pub const TYPE_ANNOTATION: &str = "restamp.dev/secret-type";

/// The most characters of a source's name that its copy's name has.
const MAX_LABEL: usize = 31;
const DIGITS: usize = 32;

/// Identifies all of one source's data, and names its copy. It is written as 32 lower-case hex digits, after the start of
/// the source's name and a hyphen, so it is safe in a name and a URL. A copy from an earlier release has only the digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest {
    bytes: [u8; 16],
    /// Padded with zeros.
    label: [u8; MAX_LABEL],
}

impl Digest {
    /// `None` if that takes an HMAC key and there is none. An absent source has the default content.
    pub fn of(source: &SourceId, content: &Content, key: Option<&Key>) -> Option<Self> {
        // With the name mixed in, a copy has one source, and digests do not give away that two Secrets are equal.
        let named = hash([
            b"restamp pin".as_slice(),
            source.to_string().as_bytes(),
            &content.whole_hash(),
        ]);
        let digits = if source.kind().keyed() {
            key?.sign(&named)
        } else {
            hex(&named[..DIGITS / 2])
        };
        Self::labelled(source, &digits)
    }

    pub(super) fn labelled(source: &SourceId, digits: &str) -> Option<Self> {
        let plain = |c: char| {
            if c.is_ascii_lowercase() || c.is_ascii_digit() {
                c
            } else {
                '-'
            }
        };
        let label: String = source.name().chars().take(MAX_LABEL).map(plain).collect();
        Self::parse(&format!("{label}-{digits}"))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (label, digits) = match text.rsplit_once('-') {
            Some((label, digits)) => (Some(label).filter(|it| !it.is_empty())?, digits),
            None => ("", text),
        };
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let is_plain = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-');
        if digits.len() != DIGITS || !digits.bytes().all(is_digit) || !label.bytes().all(is_plain) {
            return None;
        }
        let mut padded = [0; MAX_LABEL];
        padded
            .get_mut(..label.len())?
            .copy_from_slice(label.as_bytes());
        Some(Self {
            bytes: u128::from_str_radix(digits, 16).ok()?.to_be_bytes(),
            label: padded,
        })
    }

    /// Whether it stands for this content, whatever its copy is called.
    pub fn is_of(self, source: &SourceId, content: &Content, key: Option<&Key>) -> bool {
        Self::of(source, content, key).is_some_and(|other| self.has_content_of(other))
    }

    pub fn has_content_of(self, other: Self) -> bool {
        self.bytes == other.bytes
    }

    pub fn digits(self) -> String {
        hex(&self.bytes)
    }

    pub fn copy_name(self) -> String {
        format!("{COPY_PREFIX}{self}")
    }

    pub fn from_copy_name(name: &str) -> Option<Self> {
        Self::parse(name.strip_prefix(COPY_PREFIX)?)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = str::from_utf8(&self.label)
            .unwrap_or_default()
            .trim_end_matches('\0');
        let hyphen = if label.is_empty() { "" } else { "-" };
        write!(f, "{label}{hyphen}{}", self.digits())
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a pin's digest ends in 32 hex digits")
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One source at one content, and so one copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pin {
    pub source: SourceId,
    pub digest: Digest,
}

impl Pin {
    /// Whether `object` is this pin's copy. Anybody who can make a ConfigMap could have taken the name.
    ///
    /// A Secret's copy matches only under the key that it was made with.
    pub fn matches(&self, object: &Value, key: Option<&Key>) -> bool {
        self.read(object, key).is_some()
    }

    /// The content of `object`, if it [matches](Self::matches).
    pub fn read(&self, object: &Value, key: Option<&Key>) -> Option<Content> {
        self.content_of(object)
            .filter(|content| self.digest.is_of(&self.source, content, key))
    }

    /// The content of `object`, if it has the form of this pin's copy and is there to stay.
    fn content_of(&self, object: &Value) -> Option<Content> {
        let metadata = &object["metadata"];
        let labelled = [MANAGED_BY, COPY_LABEL]
            .into_iter()
            .all(|(label, value)| metadata["labels"][label] == value);
        let opaque = self.source.kind() != SourceKind::Secret || object["type"] == "Opaque";
        let stays = object["immutable"] == true && metadata["deletionTimestamp"].is_null();
        if labelled && opaque && stays && metadata["name"] == self.digest.copy_name() {
            Content::read(self.source.kind(), object).ok()
        } else {
            None
        }
    }
}

/// A copy that is ready to be created. Its digest and its data come from one object, so they cannot disagree.
///
/// It holds a Secret's values, and so has no `Debug`.
pub struct NewCopy {
    pin: Pin,
    whole_hash: Hash,
    object: Value,
}

impl NewCopy {
    /// From a source as the API server returned it. An absent source, `None`, gives an empty copy.
    pub fn new(
        source: &SourceId,
        original: Option<&Value>,
        key: Option<&Key>,
    ) -> Result<Self, String> {
        let (mut object, fields) = match source.kind() {
            SourceKind::ConfigMap => (json!({ "kind": "ConfigMap" }), ["data", "binaryData"]),
            // A pod cannot see a Secret's type, and controllers act on some types, so a copy is always opaque.
            SourceKind::Secret => (
                json!({ "kind": "Secret", "type": "Opaque" }),
                ["data", "stringData"],
            ),
            _ => return Err(format!("{source} is no ConfigMap or Secret")),
        };
        for field in fields {
            if let Some(data) = original.and_then(|original| original.get(field)) {
                object[field] = data.clone();
            }
        }
        let content = Content::read(source.kind(), &object)?;
        let digest = Digest::of(source, &content, key)
            .ok_or_else(|| format!("the namespace has no key for a digest of {source}"))?;
        let values = fields.iter().filter_map(|field| object[field].as_object());
        let values = values.flatten().filter_map(|(_, value)| value.as_str());
        let bytes: usize = values.map(str::len).sum();
        object["apiVersion"] = "v1".into();
        object["immutable"] = true.into();
        // With the source's own labels or annotations, deploy tools and replicators would act on the copy too.
        object["metadata"] = json!({
            "name": digest.copy_name(),
            "labels": { MANAGED_BY.0: MANAGED_BY.1, COPY_LABEL.0: COPY_LABEL.1 },
            "annotations": { SOURCE_ANNOTATION: source.name(), BYTES_ANNOTATION: bytes.to_string() },
        });
        if let Some(secret_type) = original.map(|it| &it["type"]).filter(|it| it.is_string()) {
            object["metadata"]["annotations"][TYPE_ANNOTATION] = secret_type.clone();
        }
        Ok(Self {
            pin: Pin {
                source: source.clone(),
                digest,
            },
            whole_hash: content.whole_hash(),
            object,
        })
    }

    pub fn pin(&self) -> &Pin {
        &self.pin
    }

    /// This copy under the name that `pin` has for it, if it has that content.
    pub fn named_as(mut self, pin: &Pin) -> Option<Self> {
        self.object["metadata"]["name"] = pin.digest.copy_name().into();
        let is_it = self.pin.source == pin.source && self.pin.digest.has_content_of(pin.digest);
        is_it.then(|| Self {
            pin: pin.clone(),
            ..self
        })
    }

    pub fn object(&self) -> &Value {
        &self.object
    }

    /// Whether an existing object is this very copy.
    pub fn matches(&self, object: &Value) -> bool {
        self.pin
            .content_of(object)
            .is_some_and(|content| content.whole_hash() == self.whole_hash)
    }
}

/// A copy, as far as its metadata tells. Only [`Pin::matches`] says whether its data is right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedCopy {
    pub namespace: String,
    pub kind: SourceKind,
    pub digest: Digest,
    /// `None` if somebody has spoilt the annotation that names it.
    pub source: Option<SourceId>,
    pub uid: String,
    /// Whether it only has the name of a copy that is lost.
    pub is_makeshift: bool,
}

impl ListedCopy {
    pub fn read(kind: SourceKind, object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let source = metadata["annotations"][SOURCE_ANNOTATION].as_str();
        Some(Self {
            namespace: metadata["namespace"].as_str()?.to_owned(),
            kind,
            digest: Digest::from_copy_name(metadata["name"].as_str()?)?,
            source: source.and_then(|name| SourceId::new(kind, name)),
            uid: metadata["uid"].as_str()?.to_owned(),
            is_makeshift: super::is_makeshift(metadata),
        })
    }
}
