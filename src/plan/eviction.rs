//! Which pod `evict` takes next. It goes by the pods alone, so it carries on after a crash.

use jiff::Timestamp;

use crate::workload::Pod;

#[derive(Debug, PartialEq, Eq)]
pub enum Eviction<'a> {
    Finished,
    /// The last one's replacement is not ready yet.
    Wait {
        stale: usize,
    },
    Evict {
        pod: &'a Pod,
        stale: usize,
    },
}

impl<'a> Eviction<'a> {
    /// Pods made before `cutoff` are stale.
    pub fn next(pods: &'a [Pod], desired: u64, cutoff: Timestamp) -> Self {
        let (old, new): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.created < cutoff);
        let stale = old.len();
        // One that is not ready goes first: it serves nobody, and may be what a bad config broke.
        let Some(pod) = old
            .into_iter()
            .min_by_key(|pod| (pod.ready, pod.created, &pod.name))
        else {
            return Self::Finished;
        };
        // A StatefulSet makes no missing pod while an earlier one is not ready, so that one cannot wait.
        let whole = pods.len() as u64 >= desired || !pod.ready;
        let calm = !pods.iter().any(|pod| pod.terminating) && new.iter().all(|pod| pod.ready);
        if whole && calm {
            Self::Evict { pod, stale }
        } else {
            Self::Wait { stale }
        }
    }
}
