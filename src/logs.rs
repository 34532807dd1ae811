//! Judging a change with no rule: what the new pods log, compared with what the old ones did.
//!
//! Bytes become lines (`reader`), a line becomes a level, a status and a signature (`line`), and lines add up to a
//! `Tally`. A `Watch` keeps the tallies of one delivery, and `compare` says what is new in them. A log may hold anything,
//! so its text leaves this module only through `Secrets::mask`. `docs/checks.md` has the rules.

mod compare;
mod fields;
mod line;
mod metrics;
mod reader;
mod secrets;
mod signature;
mod symptom;
mod tally;
mod watch;
mod words;

#[cfg(test)]
mod tests;

pub use compare::{Fault, Finding};
pub use metrics::{Measured, Span};
pub use reader::Reader;
pub use secrets::Secrets;
pub use signature::Signature;
pub use symptom::{Class, Symptom};
pub use tally::Tally;
pub use watch::{Answer, Excerpt, Round, Watch};
