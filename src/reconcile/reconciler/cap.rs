//! Sharing the places under `--max-concurrent-total` between namespaces.

use crate::reconcile::namespace::Share;

/// Up to one place in this many is kept for the namespaces that have none.
const KEPT: usize = 4;

/// How the places are taken at one moment.
#[derive(Default)]
pub struct Cap {
    /// Zero means that there is no limit.
    size: usize,
    taken: usize,
    /// How many namespaces hold places, or want some.
    busy: usize,
    /// How many namespaces hold no place.
    without: usize,
}

impl Cap {
    /// `shares` are those of the namespaces that could restart something.
    pub fn new(size: usize, shares: impl Iterator<Item = Share>) -> Self {
        let mut cap = Self {
            size,
            ..Self::default()
        };
        for share in shares {
            cap.taken += share.held;
            cap.busy += usize::from(share.held > 0 || share.starved);
            cap.without += usize::from(share.held == 0);
        }
        cap
    }

    /// How many more places a namespace may take: up to an equal share, and at least one.
    ///
    /// A rollout that is stuck keeps its place until its timeout. So the last places go only to namespaces that have none.
    pub fn allowance(&self, share: Share) -> usize {
        if self.size == 0 {
            return usize::MAX;
        }
        let free = self.size.saturating_sub(self.taken);
        let first = usize::from(share.held == 0);
        let kept = self
            .without
            .saturating_sub(first)
            .min(self.size.div_ceil(KEPT));
        let open = free.saturating_sub(kept).max(first).min(free);
        let equal = (self.size / self.busy.max(1)).saturating_sub(share.held);
        equal.max(1).min(open)
    }
}
