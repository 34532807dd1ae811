//! Commands.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(
        self,
        _cluster: &crate::cluster::Args,
        _program: fn() -> clap::Command,
    ) -> anyhow::Result<std::process::ExitCode> {
        match self {}
    }
}
