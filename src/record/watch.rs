//! The parts of a record that keep a delivery under watch until its content is good.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::{Digests, Entry, Later, as_map};
use crate::source::SourceId;

/// What goes with a trial until its failure window has ended. It is a field of its own, because the
/// first release drops what it does not know from a trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    /// When the trial began. The first release may replace the trial and leave this behind.
    pub since: Timestamp,
    /// A short hash of the template that the content was delivered with.
    pub template: String,
    /// Whether the user's own release delivered the content.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub release: bool,
    #[serde(with = "as_map")]
    pub sources: LiteMap<SourceId, Watched>,
    /// How many seconds a new pod has to get ready, so that `status` needs no flag.
    pub timeout: u64,
    /// Whether staging is off, so that a failure halts nobody.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unstaged: bool,
    /// Whether the rollout passed its timeout with no evidence, so that nobody waits for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stalled: bool,
    /// For how many seconds a pod worked before it failed. A fix must outlast that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lasted: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    #[serde(flatten)]
    pub later: Later,
}

/// What is amiss with a workload's `healthy-if`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metric {
    /// Whether the rule was broken before the delivery, and so is no evidence.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Why the rule has given no verdict yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Whether that has lasted until the timeout.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    #[serde(flatten)]
    pub later: Later,
}

/// A source whose content is not good yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    /// The content that the workload was healthy on, before the first change that is not good yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Entry>,
    /// When the failure window ends. It begins with the end of the rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(flatten)]
    pub later: Later,
}

impl Watch {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    pub fn before(&self, id: &SourceId) -> Option<&Entry> {
        self.sources.get(id)?.before.as_ref()
    }

    /// When the last of the failure windows ends. `None` while one has not begun.
    pub fn until(&self) -> Option<Timestamp> {
        let ends: Option<Vec<_>> = self.sources.values().map(|source| source.until).collect();
        ends?.into_iter().max()
    }

    /// The sources that a failure which began at `time` is blamed on.
    pub fn suspects(&self, time: Timestamp) -> BTreeSet<SourceId> {
        let open = |source: &Watched| source.until.is_none_or(|until| time <= until);
        let sources = self.sources.iter().filter(|(_, source)| open(source));
        sources.map(|(id, _)| id.clone()).collect()
    }
}

/// A change that a release or a command has delivered. Neither has the daemon's clock and flags,
/// so the daemon begins the trial once it sees this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unjudged {
    /// The sources that changed, as the workload had them before.
    #[serde(with = "as_map")]
    pub before: Digests,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub release: bool,
    #[serde(flatten)]
    pub later: Later,
}
