//! `restamp sidecar`.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

#[derive(clap::Args)]
#[group(id = "sidecar")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("this command is not available")
}
