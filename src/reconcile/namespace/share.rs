//! A namespace's share of the places under `--max-concurrent-total`.

use std::time::Duration;

use jiff::Timestamp;

use crate::record::time::after;

/// Rollouts that replace no pod for this long are stuck.
const STUCK_AFTER: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Default)]
pub struct Share {
    /// How many places its workloads hold.
    pub held: usize,
    /// How many of those are kept for workloads that staging has released and that have not written yet.
    pub(super) reserved: usize,
    /// Whether it wants more than it was allowed.
    pub starved: bool,
    /// When it last took a place or gave one back.
    pub(super) changed: Timestamp,
    /// When one of its rollouts last replaced a pod.
    pub(super) advanced: Timestamp,
}

impl Share {
    /// From when its places no longer count against other namespaces. A workload can set its own timeout and feign
    /// progress, so the daemon's `rollout_timeout` is the longest.
    pub fn stuck_at(self, rollout_timeout: Duration) -> Timestamp {
        let idle = after(self.changed.max(self.advanced), STUCK_AFTER);
        idle.min(after(self.changed, rollout_timeout.max(STUCK_AFTER)))
    }
}
