//! The part of a record that says how a delivery has turned out.

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::{Later, Open, as_map};
use crate::source::SourceId;

/// How a workload that was healthy has fared since a change reached it. This is the evidence on
/// which the other readers go or halt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub since: Timestamp,
    /// The digest of each source's whole content. An empty digest vouches for no content.
    #[serde(with = "as_map")]
    pub sources: LiteMap<SourceId, String>,
    pub verdict: Open<Verdict>,
    /// How the workload failed. This outlasts further restarts, until the workload is healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(flatten)]
    pub later: Later,
}

/// The first release reads any other verdict as a corrupt record, so this list cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Running,
    Passed,
    Failed,
    /// The workload failed, and `restamp proceed` said to go on.
    Excused,
}

impl Trial {
    /// Whether this workload is a culprit, and so halts the other readers of its sources.
    pub fn blames(&self) -> bool {
        self.failure.is_some() && self.verdict != Verdict::Excused
    }

    /// Whether a healthy workload is still waiting for its verdict.
    pub fn running(&self) -> bool {
        self.verdict == Verdict::Running && self.failure.is_none()
    }

    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Passed
    }

    pub fn failed(&self) -> bool {
        self.verdict == Verdict::Failed
    }
}
