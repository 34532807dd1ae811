//! Translating Reloader's flags.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

#[derive(clap::Args)]
#[group(id = "reloader")]
pub struct Args {}

impl Args {
    pub fn translate(self) -> anyhow::Result<crate::daemon::Args> {
        anyhow::bail!("this command is not available")
    }
}
