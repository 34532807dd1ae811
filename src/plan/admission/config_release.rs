//! A release that only brings new config, through a checksum or a hashed name. It is treated like an edit.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{Managed, Marks, Request};
use crate::{
    pin::{Flags, Pin},
    plan::{Assessment, Pinned},
    record::{Deferral, Entry, Event, Record, Rename, Stored},
    source::{Content, Keyring, Readings, SourceId},
    workload::{
        Kind, Strategy,
        template::{Write, is_renamed},
    },
};

/// A copy of a source's earlier content that is wanted under the source's new name.
pub struct Heritage {
    pub copy: Pin,
    pub heir: SourceId,
}

/// The object that takes the place of a `kubectl rollout undo` while a release waits: it keeps the template that it has.
///
/// The revisions do not show a release that waits as they would another, so kubectl picks a wrong one: for a Deployment
/// the one before the running one, and for a set the release itself. An undo names no field manager, and brings an
/// earlier record or other pins.
pub(super) fn undo_of_deferred(request: Request<'_>) -> Option<Value> {
    let names_no_manager = request.field_manager.is_none_or(str::is_empty);
    let (kind, old) = (request.kind, request.old.filter(|_| names_no_manager)?);
    let (had, has) = (Marks::read(kind, old), Marks::read(kind, request.object));
    let is_undo = (has.record.is_some() && has.record != had.record)
        || (has.pins.is_some() && has.pins != had.pins);
    let stored = Stored::parse(had.record.as_deref().filter(|_| is_undo));
    let is_taken = matches!(stored.record()?.deferral()?, Deferral::Taken { .. });
    if !is_taken || kind.template_of(old) == kind.template_of(request.object) {
        return None;
    }
    let mut instead = request.object.clone();
    *instead.pointer_mut(kind.template)? = kind.template_of(old)?.clone();
    Some(instead)
}

impl Managed {
    /// The copies that renamed sources need for their way back. The old source itself may have been pruned.
    pub fn heritages(&self, flags: Flags) -> Vec<Heritage> {
        let subject = &self.opened.subject;
        let follows = self.opened.intent.write < Write::NewImage;
        let Some(record) = subject.stored.record().filter(|_| follows) else {
            return Vec::new();
        };
        let mut left: Vec<_> = self.old_pins().iter().collect();
        left.retain(|pin| {
            flags.copies(pin.source.kind()) && !subject.references.uses.contains_key(&pin.source)
        });
        let heritage = |heir: &SourceId| {
            let succeeds = |pin: &Pin| {
                pin.source.kind() == heir.kind() && is_renamed(pin.source.name(), heir.name())
            };
            let mut copy = left.remove(left.iter().position(succeeds)?);
            if let Some(earlier) = record.last_good(&copy.source) {
                copy.digest = earlier.pin?;
            }
            let heir = heir.clone();
            Some(Heritage { copy, heir })
        };
        let counted = self.resolved.wanted.counted.keys();
        let added = counted.filter(|id| !record.sources().contains_key(*id));
        added.filter_map(heritage).collect()
    }

    /// Goes on as if the workload had had `content` under the new name, through the copy that `pin` names.
    pub fn inherit(&mut self, from: &SourceId, pin: Pin, content: &Content, keys: &Keyring) {
        let subject = &mut self.opened.subject;
        let Some(mut record) = subject.stored.record().cloned() else {
            return;
        };
        let Some(old) = record.sources().get(from).cloned() else {
            return;
        };
        let (to, digest) = (pin.source.clone(), pin.digest);
        let key = keys.current.as_ref().ok();
        let entry = Entry {
            digest: content.digest(&to, &old.keys, key),
            key: old.key.and(key).map(|key| key.id().to_owned()),
            keys: old.keys,
            seen: BTreeSet::new(),
        };
        let mut pins = subject.pins();
        pins.remove(from);
        if pins.insert(pin).is_err() {
            return;
        }
        record.apply(Event::Renamed(&Rename {
            from,
            to: &to,
            entry,
            pin: digest,
        }));
        record.adopt_pins(&pins);
        subject.stored = Stored::Valid(Arc::new(record));
        subject.workload.pins = pins.annotation().map(Box::from);
        self.resolved.pinned = Pinned::of(subject);
    }

    /// Whether the release can wait for the daemon to give it its turn. If not, it goes at once, and is still judged.
    pub(super) fn can_wait(&self, record: &Record, readings: &Readings, keys: &Keyring) -> bool {
        let (opened, policy) = (&self.opened, &self.resolved.policy);
        let workload = &opened.subject.workload;
        let is_whole = opened
            .old_facts
            .as_ref()
            .is_some_and(|facts| facts.serving() && facts.ready >= facts.desired);
        let is_idle =
            record.unjudged().is_none() && record.task().is_none() && !record.phase().is_broken();
        // A hold, a window or a delay is for edits. A release has always been the way past those.
        let goes_soon = policy.strategy == Strategy::Rollout
            && !record.is_over_budget()
            && policy.stamps()
            && policy.hold.is_none()
            && policy.windows.is_none()
            && policy.delay.is_none();
        // A StatefulSet under `Recreate` replaces no lost pod for as long as it may not delete all the others.
        let would_freeze = workload.facts.recreates && workload.id.kind.is("apps", "StatefulSet");
        let rolls = !would_freeze
            && Kind::with_attached_pins().any(|kind| kind == workload.id.kind)
            && workload.run_by.is_none()
            && workload.facts.desired > 0
            && workload.facts.partial.is_none()
            && !workload.facts.paused;
        if !(opened.intent.write == Write::Config && is_whole && is_idle && goes_soon && rolls) {
            return false;
        }
        let live = Assessment::new(&self.resolved, record.sources(), readings, keys, None);
        let is_pinned = |id| self.old_pins().get(id).is_some();
        live.blocker().is_none() && live.changed.iter().any(is_pinned)
    }
}
