//! The stored content that a command reads, and the copies that it makes before it writes their pins.

use std::collections::BTreeSet;

use super::Session;
use crate::{
    cluster::{self, copies},
    history::{
        Config, History,
        snapshot::{self, Place},
    },
    pin::Pin,
    plan::Choice,
    record::Digests,
    source::{Keyring, SourceKind},
};

impl Session {
    /// Makes sure of the copies in `choice`. A source whose copy cannot be made is left live.
    pub async fn make_copies(&self, choice: &mut Choice, keys: &Keyring, dry_run: bool) {
        for pin in choice.copies() {
            let key = keys.current.as_ref().ok();
            if let Err(error) = self
                .cluster
                .ensure_pin(&self.namespace, &pin, key, dry_run)
                .await
            {
                choice.copy_failed(&pin.source, &error.to_string());
            }
        }
        for slot in choice.slots().iter().filter(|_| !dry_run) {
            if let Err(error) = self.cluster.fill_slot(&self.namespace, slot).await {
                choice.copy_failed(&slot.holds.source, &error.to_string());
            }
        }
    }

    /// Those of `pins` whose copies are gone. A kind that the caller may not list has none.
    pub(super) async fn lost_copies(
        &self,
        namespace: &str,
        pins: BTreeSet<Pin>,
    ) -> cluster::Result<Vec<Pin>> {
        let kinds: BTreeSet<_> = pins.iter().map(|pin| pin.source.kind()).collect();
        let mut lost = Vec::new();
        for kind in kinds {
            let copies = match self.cluster.list_copies(Some(namespace), kind).await {
                Err(error) if error.is_forbidden() => continue,
                listed => listed?,
            };
            let real = copies.iter().filter(|copy| !copy.is_makeshift);
            let there: BTreeSet<_> = real.map(|copy| copy.digest).collect();
            let is_lost = |pin: &&Pin| pin.source.kind() == kind && !there.contains(&pin.digest);
            lost.extend(pins.iter().filter(is_lost).cloned());
        }
        Ok(lost)
    }

    /// Adds the content behind these digests to `config`: its snapshot, or else the copies of its source.
    pub async fn read_snapshots<'a>(
        &self,
        config: &mut Config,
        digests: impl Iterator<Item = &'a Digests>,
    ) {
        let entries: Vec<_> = digests.flatten().collect();
        let places = entries.iter().filter_map(|(id, it)| Place::of(id, it));
        let path = |it: Place| {
            (
                copies::snapshots(it.secret).one(&self.namespace, &it.name),
                it,
            )
        };
        let paths = places.collect::<BTreeSet<_>>().into_iter().map(path);
        config
            .snapshots
            .extend(self.read_all(paths.collect()).await);

        let lacking = entries.into_iter().filter(|(id, entry)| {
            id.kind().plural().is_some() && config.snapshot(id, entry).is_err()
        });
        for id in lacking.map(|(id, _)| id).collect::<BTreeSet<_>>() {
            let pins = self.cluster.copies_of(&self.namespace, id).await;
            self.read_copies(config, pins.into_iter().flatten()).await;
        }
    }

    /// The snapshots of Secrets, or of ConfigMaps, that exist or that a copy stands for, by their names. `None` if
    /// they cannot be listed.
    pub async fn list_snapshots(&self, secret: bool, of: &History) -> Option<BTreeSet<String>> {
        let namespace = Some(self.namespace.as_str());
        let path = copies::snapshots(secret).matching(namespace, &snapshot::selector());
        let names = self.cluster.list_metadata(&path, |object| {
            object["metadata"]["name"].as_str().map(str::to_owned)
        });
        let mut names: BTreeSet<_> = names.await.ok()?.into_iter().collect();

        let mut copied = Vec::new();
        for delivery in &of.deliveries {
            for pin in delivery.pins.iter() {
                let entry = delivery.sources.get(&pin.source);
                let place = entry.and_then(|entry| Place::of(&pin.source, entry));
                copied.extend(place.filter(|it| it.secret == secret).zip(Some(pin.digest)));
            }
        }
        if !copied.is_empty() {
            let kind = if secret {
                SourceKind::Secret
            } else {
                SourceKind::ConfigMap
            };
            let there = self.cluster.list_copies(namespace, kind).await.ok()?;
            copied.retain(|(_, digest)| there.iter().any(|copy| copy.digest == *digest));
            names.extend(copied.into_iter().map(|(place, _)| place.name));
        }
        Some(names)
    }

    /// Adds the copies of these pins to `config`. One that cannot be read counts as gone.
    pub async fn read_copies(&self, config: &mut Config, pins: impl Iterator<Item = Pin>) {
        for pin in pins {
            if !config.copies.contains_key(&pin)
                && let Ok(Some(object)) = self.cluster.copy_object(&self.namespace, &pin).await
            {
                config.copies.insert(pin, object);
            }
        }
    }
}
