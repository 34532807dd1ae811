//! `restamp migrate`.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

#[derive(clap::Args)]
#[group(id = "migrate")]
pub struct Args {}

pub async fn run(_args: Args, _cluster: &crate::cluster::Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this command is not available")
}
