//! The order in which a namespace that is past its budget has its workloads refused.

use crate::{plan::Subject, record::Record};

/// A workload takes the place only of one that costs this many times as much, so that two do not keep changing places.
const FAR_COSTLIER: usize = 2;

/// Of two workloads, the one with the greater weight is refused first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    is_idle: bool,
    pub memory: usize,
}

impl Weight {
    pub fn new(subject: &Subject, memory: usize) -> Self {
        let is_busy = |record: &Record| {
            record.phase().open_trial().is_some()
                || record.rejected().is_some()
                || record.task().is_some()
                || record.unjudged().is_some()
                || record.deferral().is_some()
        };
        // Without these, the daemon would misjudge another workload.
        let speaks_for_another =
            subject.workload.facts.template_from.is_some() || subject.flagger_target().is_some();
        Self {
            is_idle: !(speaks_for_another || subject.stored.record().is_some_and(is_busy)),
            memory,
        }
    }

    pub fn is_idle(self) -> bool {
        self.is_idle
    }

    pub fn displaces(self, other: Self) -> bool {
        let memory = self.memory.saturating_mul(FAR_COSTLIER);
        other > Self { memory, ..self }
    }
}
