//! The copies that a command reads, and makes before it writes their pins.

use super::Session;
use crate::{history::Config, pin::Pin, plan::Choice, source::Keyring};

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
