//! Adding the sidecar to pods.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use crate::plan::admission::{Decision, Outcome};

#[derive(Debug, clap::Args)]
#[group(id = "inject")]
pub struct Args {}

pub fn admit(_args: &Args, _pod: &serde_json::Value) -> Decision {
    Decision::unchanged(Outcome::Passed, Vec::new())
}
