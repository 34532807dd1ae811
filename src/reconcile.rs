//! The daemon's scheduler: events and results go in, and commands come out.
//!
//! ```text
//! Reconciler          every namespace, the overall cap, and the waves that cross namespaces
//!   NamespaceState    one pass: draft each touched workload, stage them, then write
//!     WorkloadState   one workload's change, from seen to judged
//! ```
//!
//! It has no client and no clock, so the simulation runs it exactly as the daemon does.

mod command;
mod inputs;
mod namespace;
mod notice;
mod reconciler;
mod recreation;
mod settings;
mod staging;
mod timing;
mod trial;
mod wait;
mod waves;
mod workload;

use std::sync::Arc;

use crate::workload::WorkloadId;
pub use command::{
    Answer, BusyCheck, CheckRequest, Command, Copied, Done, Probe, QuoteRequest, Read, Sighting,
    Write, Written,
};
pub use namespace::{Census, Role, Survey, Trouble, Troubled};
pub use notice::{Edits, Notice, NoticeKind};
pub use reconciler::Reconciler;
pub use settings::{Pacing, Settings};

/// A workload's ID as the indexes hold it, without a copy of its name each.
type SharedId = Arc<WorkloadId>;
