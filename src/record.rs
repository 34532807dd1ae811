//! The record: the config set that a workload runs, the sets that it was healthy on, and those that failed.
//!
//! It is the only thing that restamp remembers. Its fields are private. [`Record::apply`] in `record/event.rs` is the
//! state machine, and `record/transitions.rs` keeps the books of deliveries and waits. `docs/formats.md` describes the
//! stored form.

mod author;
mod checks;
mod deferral;
mod delivery;
mod digests;
mod event;
mod format;
mod format1;
mod good;
mod health;
mod phase;
mod pinning;
mod rejected;
mod rename;
mod restart_loop;
mod stored;
pub mod time;
mod transitions;
mod trial;
mod waiting;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};

pub use author::{Act, Author};
pub use deferral::Deferral;
pub use delivery::{Progress, Restart, Task, Undoing};
pub use digests::{Digests, Entry, changed, stamp};
pub use event::{Event, NewTrial, TurnBack};
pub use format::as_map;
pub use good::{Departure, Earlier, GoodSet, GoodSets};
pub use health::Health;
pub use phase::{Broken, Phase};
pub use pinning::Attached;
pub use rejected::{Accepted, LateFailure, Rejected, Rejecter};
pub use rename::Rename;
pub use restart_loop::RestartLoop;
pub use stored::Stored;
pub use transitions::{By, Delivery, Trigger};
pub use trial::{Failure, FailureKind, Metric, Trial, Tried, Unjudged, UsualStart};
pub use waiting::{Cause, Halt, Reported, Waiting};

use crate::{
    policy::Rules,
    source::SourceId,
    workload::{Annotations, Reference},
};

/// The parts that are large and that most records lack are boxed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "v")]
    version: format::Version,
    #[serde(with = "as_map")]
    sources: Digests,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restart: Option<Restart>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    author: Option<Box<Author>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    task: Option<Box<Task>>,
    #[serde(default, skip_serializing_if = "Phase::is_steady")]
    phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unjudged: Option<Box<Unjudged>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deferral: Option<Box<Deferral>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    good: Option<Box<GoodSets>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rejected: Option<Box<Rejected>>,
    #[serde(default, with = "as_map", skip_serializing_if = "LiteMap::is_empty")]
    accepted: LiteMap<SourceId, Accepted>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    accepted_signatures: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waiting: Option<Box<Waiting>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restart_loop: Option<Box<RestartLoop>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pod_owner: Option<Box<PodOwner>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<Box<Undoing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pinning: Option<Box<pinning::Pinning>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checks: Option<Box<checks::Checks>>,
    #[serde(default, skip_serializing_if = "format::is_default")]
    over_budget: bool,
    #[serde(default, skip_serializing_if = "Rules::is_default")]
    rules: Rules,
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

    /// Whether an eviction must spare the old pods that still serve, because its change has failed.
    pub fn halts_eviction(&self) -> bool {
        self.task().is_some_and(|it| it.strategy.traits().evicts())
            && self.phase.has_failed()
            && !self.has_rolled_back()
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.phase.trial()
    }

    pub fn metric(&self) -> Option<&Metric> {
        self.phase.open_trial()?.metric.as_ref()
    }

    /// Whether the workload's `healthy-if`, if it has one, counts for the delivery that is being judged.
    pub fn is_measured(&self) -> bool {
        self.phase.open_trial().is_some() && !self.metric().is_some_and(|metric| metric.ignored)
    }

    /// Why the workload's `healthy-if` has given no verdict by the timeout, which holds the other readers.
    pub fn unproven(&self) -> Option<&str> {
        self.metric()
            .filter(|metric| metric.overdue)?
            .problem
            .as_deref()
    }

    pub fn unjudged(&self) -> Option<&Unjudged> {
        self.unjudged.as_deref()
    }

    pub fn restart_loop(&self) -> Option<&RestartLoop> {
        self.restart_loop.as_deref()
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

    /// Whether the daemon has stopped following the workload, because its namespace takes too much memory.
    pub fn is_over_budget(&self) -> bool {
        self.over_budget
    }

    /// The flags that decided which sources count, so that `status` needs none of its own.
    pub fn rules(&self) -> &Rules {
        &self.rules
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
}
