//! The parts of a record that go with the pins on the template, and the content that was rejected.

use std::collections::BTreeSet;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::{Entry, Later, Record, as_map};
use crate::{
    pin::{Digest, Flags, Pins, Slot},
    source::{self, Content, Keyring, SourceId},
};

/// Bounds a record whose source is given one bad value after another.
const MAX_REJECTED: usize = 8;

/// Only a workload that asks for pinning in an install that allows it, or that has pins, has this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pinning {
    /// The install's flags, so that `status` and the commands need none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    allowed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    secrets: bool,
    /// A short hash of the pins that the record's digests describe. With the webhook down, somebody
    /// can put other pins on the template.
    #[serde(skip_serializing_if = "String::is_empty")]
    pins: String,
    /// The sources whose pins name slots, each with the digest of the content that its slot should hold.
    #[serde(with = "as_map", skip_serializing_if = "LiteMap::is_empty")]
    loaded: LiteMap<SourceId, Digest>,
    /// The sources that the last rollout left live against the workload's wish, and why.
    #[serde(with = "as_map", skip_serializing_if = "LiteMap::is_empty")]
    failed: LiteMap<SourceId, String>,
    #[serde(flatten)]
    later: Later,
}

/// Content that restamp does not deliver to this workload, whose pods stay on their pins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// The digests of each source's rejected content, newest last.
    #[serde(with = "as_map")]
    sources: LiteMap<SourceId, Vec<Entry>>,
    /// What led to the latest rejection, in words. No decision depends on them.
    pub reason: String,
    /// Whether the sources have moved on to other content. What was rejected stays so, in case it comes back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    /// The sources for which the workload halts other readers, although it is healthy again on earlier content. Each has
    /// the digest of the whole content that it failed on, which is empty if it only followed others.
    #[serde(default, with = "as_map", skip_serializing_if = "LiteMap::is_empty")]
    pub(super) broke: LiteMap<SourceId, String>,
    /// For how many seconds a pod worked on that content. A fix must outlast that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) lasted: Option<u64>,
    #[serde(flatten)]
    later: Later,
}

impl Rejected {
    pub fn sources(&self) -> impl Iterator<Item = &SourceId> {
        self.sources.keys()
    }

    /// Whether both reject the same, for whatever reasons.
    pub fn same_content(&self, other: &Self) -> bool {
        self.sources == other.sources
    }

    pub fn entries(&self, id: &SourceId) -> &[Entry] {
        self.sources.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn covers(&self, id: &SourceId, content: &Content, keys: &Keyring) -> bool {
        self.entries(id)
            .iter()
            .any(|entry| entry.describes(id, content, keys) == Some(true))
    }
}

fn short_hash(pins: &Pins) -> String {
    if pins.is_empty() {
        return String::new();
    }
    source::hex(&source::hash([pins.to_string()])[..6])
}

impl Record {
    /// The flags of the install, as far as they concern this workload.
    pub fn pin_flags(&self) -> Flags {
        let pinning = self.pinning.as_deref();
        Flags {
            pinning: pinning.is_some_and(|pinning| pinning.allowed),
            pin_secrets: pinning.is_some_and(|pinning| pinning.secrets),
        }
    }

    /// Whether the record's digests were written together with these pins.
    pub fn describes_pins(&self, pins: &Pins) -> bool {
        self.pinning.as_ref().map_or("", |pinning| &pinning.pins) == short_hash(pins)
    }

    /// Why the last rollout could not pin `id`.
    pub fn pin_failure(&self, id: &SourceId) -> Option<&str> {
        self.pinning.as_ref()?.failed.get(id).map(String::as_str)
    }

    pub fn rejected(&self) -> Option<&Rejected> {
        self.rejected.as_deref()
    }

    /// Whether some content of `id` is rejected, which need not be what it holds now.
    pub fn has_rejected(&self, id: &SourceId) -> bool {
        self.rejected()
            .is_some_and(|rejected| rejected.sources.contains_key(id))
    }

    /// Records whether no source holds rejected content any more.
    pub fn set_superseded(&mut self, superseded: bool) {
        if let Some(rejected) = &mut self.rejected {
            rejected.superseded = superseded;
        }
    }

    pub fn set_pin_flags(&mut self, flags: Flags) {
        self.edit_pinning(|pinning| {
            pinning.allowed = flags.pinning;
            pinning.secrets = flags.pinning && flags.pin_secrets;
        });
    }

    /// Records that the digests describe `pins`, which the template has already.
    pub fn adopt_pins(&mut self, pins: &Pins) {
        if !self.describes_pins(pins) {
            self.edit_pinning(|pinning| {
                pinning.pins = short_hash(pins);
                pinning.loaded.clear();
            });
        }
    }

    /// The content that the slot of `id` should hold, if the pins that the record describes give it a slot.
    pub fn loaded(&self, id: &SourceId) -> Option<Digest> {
        self.pinning.as_ref()?.loaded.get(id).copied()
    }

    /// Records which of the pins name slots, and what each of those should hold.
    pub fn load(&mut self, slots: &[Slot]) {
        let loaded = slots
            .iter()
            .map(|slot| (slot.holds.source.clone(), slot.holds.digest));
        self.edit_pinning(|pinning| pinning.loaded = loaded.collect());
    }

    /// Records that a rollout begins with `pins`, and without those that `failed`.
    pub fn pin(&mut self, pins: &Pins, failed: LiteMap<SourceId, String>) {
        self.edit_pinning(|pinning| pinning.failed = failed);
        self.adopt_pins(pins);
        // Pods read a live source whatever is said of its content.
        self.retain_rejected(|id| pins.get(id).is_some());
    }

    fn edit_pinning(&mut self, edit: impl FnOnce(&mut Pinning)) {
        let mut pinning = self.pinning.take().map(|old| *old).unwrap_or_default();
        edit(&mut pinning);
        self.pinning = (pinning != Pinning::default()).then(|| Box::new(pinning));
    }

    /// Rejects the content that `entry` describes.
    pub fn reject(&mut self, id: &SourceId, entry: &Entry, reason: &str) {
        let rejected = self.rejected.get_or_insert_default();
        reason.clone_into(&mut rejected.reason);
        rejected.superseded = false;
        let mut entries = rejected.sources.remove(id).unwrap_or_default();
        entries.retain(|known| known != entry);
        if entries.len() >= MAX_REJECTED {
            entries.remove(0);
        }
        entries.push(entry.clone());
        rejected.sources.insert(id.clone(), entries);
    }

    /// Ends the rejections of the sources that `keep` does not pick.
    pub fn retain_rejected(&mut self, keep: impl Fn(&SourceId) -> bool) {
        if let Some(rejected) = &mut self.rejected {
            rejected.sources.retain(|id, _| keep(id));
            rejected.broke.retain(|id, _| keep(id));
        }
        self.rejected
            .take_if(|rejected| rejected.sources.is_empty());
    }

    pub(super) fn rejected_sources(&self) -> BTreeSet<SourceId> {
        self.rejected()
            .into_iter()
            .flat_map(Rejected::sources)
            .cloned()
            .collect()
    }
}
