//! The record: what was last delivered to a workload, and how far its latest change has come.
//!
//! It is the only thing that restamp remembers. Its fields are private, so it changes only through
//! the transitions in `record/transitions.rs` and `record/judging.rs`. `docs/formats.md` describes
//! the stored form.

mod checks;
mod delivery;
mod digests;
mod echo;
mod fallback;
mod format;
mod judging;
mod pinning;
pub mod time;
mod transitions;
mod trial;
mod waiting;
mod watch;

use serde::{Deserialize, Serialize};

pub use delivery::{Progress, Restart, Task, Undoing};
pub use digests::{Digests, Entry, changed, stamp};
pub use echo::Echo;
pub use fallback::{Earlier, Fallback};
pub use format::{Later, Open, Stored, as_map};
pub use judging::{Failure, NewTrial};
pub use pinning::Rejected;
pub use transitions::{By, Delivery, Trigger};
pub use trial::{Trial, Verdict};
pub use waiting::{Cause, Halt, Reported, Waiting};
pub use watch::{Metric, Unjudged, Watch, Watched};

use crate::{
    policy::Rules,
    workload::{Annotations, Reference},
};
use format::StoredRules;

/// The parts that are large and that most records lack are boxed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "v")]
    version: format::Version,
    #[serde(with = "as_map")]
    sources: Digests,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restart: Option<Restart>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    task: Option<Box<Task>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trial: Option<Trial>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    watch: Option<Box<Watch>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unjudged: Option<Box<Unjudged>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    echo: Option<Box<Echo>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waiting: Option<Box<Waiting>>,
    #[serde(rename = "driver", default, skip_serializing_if = "Option::is_none")]
    pod_owner: Option<Box<PodOwner>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<Box<Undoing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pinning: Option<Box<pinning::Pinning>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rejected: Option<Box<Rejected>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fallback: Option<Box<Fallback>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checks: Option<Box<checks::Checks>>,
    #[serde(default, skip_serializing_if = "StoredRules::is_empty")]
    rules: StoredRules,
    #[serde(flatten)]
    later: Later,
}

impl Record {
    /// Each source as last delivered.
    pub fn sources(&self) -> &Digests {
        &self.sources
    }

    pub fn restart(&self) -> Option<&Restart> {
        self.restart.as_ref()
    }

    pub fn task(&self) -> Option<&Task> {
        self.task.as_deref()
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.trial.as_ref()
    }

    /// The rest of the trial, for as long as a failure would be blamed on its change.
    pub fn watch(&self) -> Option<&Watch> {
        let since = self.trial()?.since;
        self.watch.as_deref().filter(|watch| watch.since == since)
    }

    pub fn unjudged(&self) -> Option<&Unjudged> {
        self.unjudged.as_deref()
    }

    pub fn echo(&self) -> Option<&Echo> {
        self.echo.as_deref()
    }

    pub fn waiting(&self) -> Option<&Waiting> {
        self.waiting.as_deref()
    }

    /// The halt that keeps a change from this workload.
    pub fn halt(&self) -> Option<&Halt> {
        self.waiting()?.halt.as_ref()
    }

    pub fn pod_owner(&self) -> Option<&PodOwner> {
        self.pod_owner.as_deref()
    }

    pub fn undo(&self) -> Option<&Undoing> {
        self.undo.as_deref()
    }

    /// The flags that decided which sources count, so that `status` needs none of its own.
    pub fn rules(&self) -> &Rules {
        self.rules.known()
    }
}

/// The workload that makes pods from this one's template, and its settings. The webhook has no
/// other way to learn of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodOwner {
    #[serde(flatten)]
    pub workload: Reference,
    #[serde(
        default,
        skip_serializing_if = "Annotations::is_empty",
        with = "as_map"
    )]
    pub annotations: Annotations,
    #[serde(flatten)]
    pub later: Later,
}
