//! The copies that a command reads, and makes before it writes their pins.

use std::collections::BTreeSet;

use super::Session;
use crate::{cluster, history::Config, pin::Pin, plan::Choice, source::Keyring};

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
            let there: BTreeSet<_> = copies.iter().map(|copy| copy.digest).collect();
            let is_lost = |pin: &&Pin| pin.source.kind() == kind && !there.contains(&pin.digest);
            lost.extend(pins.iter().filter(is_lost).cloned());
        }
        Ok(lost)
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
