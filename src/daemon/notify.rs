//! Notifications.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use std::sync::Arc;

use super::Context;
use crate::plan::{Notice, Subject};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "notify")]
pub struct Args {}

pub struct Notifier;

impl Notifier {
    pub fn start(_args: &Args, _context: &Context) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// Called from the daemon's loop, so it must not wait.
    pub fn tell(&self, _subject: &Arc<Subject>, _notice: &Notice) {}

    pub async fn flush(&self) {}
}
