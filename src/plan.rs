//! The record and the stamp, and the rules that decide about them.
//!
//! ```text
//! Subject + Policy + Readings -> Assessment -> admission          the webhook's patch
//!                                           -> Status             what `status` says
//!                                           -> Tracker -> Fleet   the daemon's commands
//! ```
//!
//! Everything here is synchronous, and takes the time as an argument.

pub mod admission;
mod assess;
mod command;
mod eviction;
mod fleet;
mod inputs;
mod record;
mod settings;
pub mod sidecar;
mod staging;
mod status;
mod subject;
mod timing;
mod tracked;
mod tracker;
mod trial;

#[cfg(test)]
mod tests;

pub use assess::{Assessment, Due, Finding};
pub use command::{
    Answer, Caution, Command, Done, Notice, NoticeKind, Probe, Progress, Read, Write, Written,
};
pub use eviction::Eviction;
pub use fleet::{Census, Fleet, Role};
pub use record::{
    Cause, Digests, Driver, Entry, Halt, Record, Reported, Restart, Stored, Task, Trial, Undoing,
    Verdict, Waiting, as_map, stamp,
};
pub use settings::{Pacing, Settings};
pub use status::{SourceStatus, State, Status};
pub use subject::{Resolved, Subject, fingerprint};
pub use timing::next_second;
