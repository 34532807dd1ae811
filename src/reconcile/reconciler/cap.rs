//! Sharing the places under `--max-concurrent-total` between namespaces.

use std::time::Duration;

use jiff::Timestamp;

use crate::reconcile::{Pacing, namespace::Share};

/// Up to one place in this many is kept for the namespaces that have none.
const KEPT: usize = 4;

/// How the places are taken at one moment.
#[derive(Default)]
pub struct Cap {
    /// Zero means that there is no limit.
    size: usize,
    taken: usize,
    /// How many of those are held by namespaces whose rollouts are all stuck.
    stuck: usize,
    /// When the next namespace is stuck, unless its rollouts get further.
    pub changes_at: Option<Timestamp>,
    rollout_timeout: Duration,
    now: Timestamp,
    /// How many namespaces hold places, or want some.
    busy: usize,
    /// How many namespaces hold no place.
    without: usize,
}

impl Cap {
    /// `shares` are those of the namespaces that could restart something.
    pub fn new(pacing: &Pacing, shares: impl Iterator<Item = Share>, now: Timestamp) -> Self {
        let mut cap = Self {
            size: pacing.max_concurrent_total,
            rollout_timeout: pacing.rollout_timeout,
            now,
            ..Self::default()
        };
        for share in shares {
            cap.taken += share.held;
            cap.without += usize::from(share.held == 0);
            if cap.is_stuck(share) {
                cap.stuck += share.held;
                continue;
            }
            cap.busy += usize::from(share.held > 0 || share.starved);
            if share.held > 0 {
                let stuck_at = share.stuck_at(cap.rollout_timeout);
                cap.changes_at = Some(cap.changes_at.unwrap_or(stuck_at).min(stuck_at));
            }
        }
        cap
    }

    fn is_stuck(&self, share: Share) -> bool {
        share.held > 0 && share.stuck_at(self.rollout_timeout) <= self.now
    }

    /// How many more places a namespace may take: up to an equal share, and at least one.
    ///
    /// The last places go only to namespaces that have none. The places of stuck namespaces count only against those,
    /// so that however many there are, they keep nobody else waiting for long.
    pub fn allowance(&self, share: Share) -> usize {
        if self.size == 0 {
            return usize::MAX;
        }
        let lent = if self.is_stuck(share) { 0 } else { self.stuck };
        let free = self.size.saturating_sub(self.taken - lent);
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
