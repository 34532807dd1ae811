//! The samples that the scenarios take.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Restamp,
    Reloader,
    Wave,
    /// A bare client that makes only the calls that restamp's promises need.
    Floor,
}

impl Who {
    pub const ALL: [Self; 4] = [Self::Restamp, Self::Reloader, Self::Wave, Self::Floor];
    pub const TOOLS: [Self; 3] = [Self::Restamp, Self::Reloader, Self::Wave];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Memory,
    MemoryAdopting,
    MemoryBurst,
    MemoryAfterBurst,
    MemoryBloated,
    MemoryShard,
    MemoryWebhook,
    MemoryHuge,
    Start,
    StartAllRead,
    StartHuge,
    StartHugeAllRead,
    EditMedian,
    EditTail,
    FanOut,
    StagedCpu,
    StagedCalls,
    StagedBytes,
    StagedCpuGrowth,
    StagedCallsGrowth,
    StagedBytesGrowth,
    EtcdGrowth,
    IdleCalls,
    Alone,
    BesideHang,
    BesideFlood,
    BesideStuck,
    UnusedCalls,
    UnusedCpu,
    ReviewRate,
    ReviewTail,
    Stamping,
    PodStep,
    PinnedRelease,
    SourceStatus,
    SoakMemory,
    SoakDescriptors,
    SoakSeries,
    /// From here on, each has two samples: the needless rollouts, and the missed ones.
    Install,
    Release,
    UnusedKey,
    Downtime,
    RecreatedSame,
    RecreatedChanged,
    InstallSyncing,
    DowntimeSyncing,
}

#[derive(Default)]
pub struct Figures(Mutex<BTreeMap<(Figure, Who), Vec<f64>>>);

impl Figures {
    pub fn add(&self, figure: Figure, who: Who, value: f64) {
        eprintln!("{figure:?} {who:?} {value:.3}");
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry((figure, who))
            .or_default()
            .push(value);
    }

    pub fn samples(&self, figure: Figure, who: Who) -> Vec<f64> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&(figure, who))
            .cloned()
            .unwrap_or_default()
    }
}

/// By nearest rank, so it is always one of the samples.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).saturating_sub(1)]
}
