//! Pinned config: a pod template lists digests of its sources, and its pods read immutable copies in their place.
//!
//! The template's own references are never rewritten, so deploy tools see no drift. [`pod`] rewrites them in each pod.

mod copy;
mod pins;
pub mod pod;
mod slot;
#[cfg(test)]
mod tests;

pub use copy::{
    BYTES_ANNOTATION, COPY_LABEL, Digest, ListedCopy, NewCopy, Pin, SOURCE_ANNOTATION,
    TYPE_ANNOTATION,
};
pub use pins::{MAX_PINS, Pins};
pub use slot::{HOLDS_ANNOTATION, Slot};

use serde_json::Value;

use crate::{
    policy::{PIN, value},
    source::{Content, SourceId, SourceKind},
};

/// What a slot holds in place of a digest if it follows its source, since the copy of that name is lost.
const MAKESHIFT: &str = "source";

pub fn is_makeshift(metadata: &Value) -> bool {
    metadata["annotations"][HOLDS_ANNOTATION] == MAKESHIFT
}

/// Takes a slot's object or patch.
pub fn as_makeshift(mut slot: Value) -> Value {
    slot["metadata"]["annotations"][HOLDS_ANNOTATION] = MAKESHIFT.into();
    slot
}

/// The flags on which the webhook and the daemon must agree. The pod step obeys neither: it goes by a pod's pins alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::Args)]
#[group(id = "pin")]
pub struct Flags {
    /// Have pods read immutable copies of their ConfigMaps, hold changes that fail a check, and roll back; it needs the right to write ConfigMaps
    #[arg(long, env = "RESTAMP_PINNING", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub pinning: bool,

    /// Also pin Secrets that have the annotation restamp.dev/pin: "true"
    #[arg(long, env = "RESTAMP_PIN_SECRETS")]
    pub pin_secrets: bool,
}

impl Flags {
    /// Whether this install makes copies of this kind of source.
    pub fn copies(self, kind: SourceKind) -> bool {
        match kind {
            SourceKind::ConfigMap => self.pinning,
            SourceKind::Secret => self.pinning && self.pin_secrets,
            _ => false,
        }
    }

    /// Whether the install and the source itself let it be pinned. The workload and its namespace have a say too.
    ///
    /// An absent source has the default content, so an absent Secret, which cannot consent, stays live.
    pub fn allow(self, id: &SourceId, content: &Content) -> Result<(), Ineligible> {
        if !self.copies(id.kind()) {
            return Err(Ineligible::KindIsOff);
        }
        if !pins::can_name(id) {
            return Err(Ineligible::Reserved);
        }
        if content.service_account_token {
            return Err(Ineligible::Token);
        }
        match content.marks.get(PIN).map(|text| value::boolean(text)) {
            Some(Ok(true)) => Ok(()),
            // A misspelt value never opts in.
            Some(_) => Err(Ineligible::OptedOut),
            None if id.kind() == SourceKind::Secret => Err(Ineligible::NoConsent),
            None => Ok(()),
        }
    }
}

/// Why a source stays live, whichever workload reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ineligible {
    #[error(
        "this install does not pin sources of its kind; see --pin-secrets (in the chart, pinning.secrets)"
    )]
    KindIsOff,
    #[error("it belongs to Kubernetes or to restamp")]
    Reserved,
    #[error("it is a service account's token")]
    Token,
    #[error("its annotation {PIN} is not \"true\"")]
    OptedOut,
    #[error("a Secret is pinned only if it has the annotation {PIN}: \"true\"")]
    NoConsent,
}
