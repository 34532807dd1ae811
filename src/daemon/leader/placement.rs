//! Which namespaces are this daemon's, where shards split a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::policy::{Scope, Territory};

/// A namespace that comes from another daemon is left alone for this long, so that the other has heard of the move and
/// its writes have ended. Were both to act, a write's precondition would still keep a restart from being made twice.
const HANDOVER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Placement {
    territory: Territory,
    /// From when each namespace is this daemon's, or `None` while it is another's. Empty if there are no shards.
    ours_from: BTreeMap<String, Option<Instant>>,
}

impl Placement {
    pub fn new(territory: Territory) -> Self {
        Self {
            territory,
            ours_from: BTreeMap::new(),
        }
    }

    /// Takes note of a namespace's present labels.
    pub fn see(&mut self, namespace: &str, scope: &Scope, now: Instant) {
        if self.territory.is_everything() || scope.gone {
            self.ours_from.remove(namespace);
            return;
        }
        let before = self.ours_from.get(namespace).copied();
        let from = match (before, self.territory.has(&scope.labels)) {
            (Some(Some(_)), false) => {
                tracing::info!(namespace, "the namespace has moved to another shard");
                None
            }
            (_, false) => None,
            (Some(None), true) => {
                tracing::info!(namespace, "the namespace has moved here from another shard");
                Some(now + HANDOVER)
            }
            (Some(from), true) => from,
            (None, true) => Some(now),
        };
        self.ours_from.insert(namespace.to_owned(), from);
    }

    /// Forgets the namespaces that a new list does not have.
    pub fn keep_only(&mut self, namespaces: &BTreeSet<String>) {
        self.ours_from.retain(|name, _| namespaces.contains(name));
    }

    pub fn is_sharded(&self) -> bool {
        !self.territory.is_everything()
    }

    /// A namespace whose labels have not been seen yet may still turn out to be this daemon's.
    pub fn is_elsewhere(&self, namespace: &str) -> bool {
        self.ours_from.get(namespace) == Some(&None)
    }

    pub fn is_ours(&self, namespace: &str, now: Instant) -> bool {
        let from = self.ours_from.get(namespace).copied().flatten();
        self.territory.is_everything() || from.is_some_and(|from| from <= now)
    }

    /// When each namespace became this daemon's, or will.
    pub fn arrivals(&self) -> impl Iterator<Item = &Instant> {
        self.ours_from.values().flatten()
    }
}
