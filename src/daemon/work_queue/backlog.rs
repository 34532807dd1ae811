//! A bound on work that may be dropped, under which a namespace that floods loses only its own.

use std::collections::BTreeMap;

/// A namespace may always have this many items, however many the others have.
const OWN: usize = 32;

pub struct Backlog {
    limit: usize,
    total: usize,
    by_namespace: BTreeMap<String, usize>,
}

impl Backlog {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            total: 0,
            by_namespace: BTreeMap::new(),
        }
    }

    /// Counts one more item, unless there is no room for it.
    pub fn admit(&mut self, namespace: &str) -> bool {
        let own = self.by_namespace.entry(namespace.to_owned()).or_default();
        if self.total >= self.limit && *own >= OWN {
            return false;
        }
        *own += 1;
        self.total += 1;
        true
    }

    pub fn release(&mut self, namespace: &str, items: usize) {
        let Some(own) = self.by_namespace.get_mut(namespace) else {
            return;
        };
        *own -= items;
        self.total -= items;
        if *own == 0 {
            self.by_namespace.remove(namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_room_for_another_namespace() {
        let mut backlog = Backlog::new(100);
        assert_eq!((0..500).filter(|_| backlog.admit("flood")).count(), 100);
        assert_eq!((0..500).filter(|_| backlog.admit("quiet")).count(), OWN);
        backlog.release("flood", 100);
        assert!(backlog.admit("quiet"));
    }
}
