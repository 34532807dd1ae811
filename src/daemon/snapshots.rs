//! Keeping what recent revisions ran with.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use std::sync::Arc;

use super::Context;
use crate::plan::Subject;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "snapshots")]
pub struct Args {}

pub struct Snapshots;

impl Snapshots {
    pub fn start(_args: &Args, _context: &Context) -> Self {
        Self
    }

    /// Called from the daemon's loop, so it must not wait.
    pub fn settled(&self, _subject: &Arc<Subject>) {}
}
