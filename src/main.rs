//! Hands the arguments to one front end.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

#[cfg(test)]
mod cli_page;

use std::{process::ExitCode, sync::Arc};

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use restamp::{cli, cluster, daemon, reloader, runtime, sidecar, webhook};

/// Restarts Kubernetes workloads exactly once when their ConfigMaps or Secrets change
#[derive(Parser)]
#[command(name = "restamp", version, args_override_self = true)]
struct Arguments {
    #[command(flatten)]
    cluster: cluster::Args,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cli(Box<cli::Command>),
    /// Serve the admission webhook, which stamps workloads as they are written
    Webhook(Box<webhook::Args>),
    /// Watch config, and restart the workloads that read it
    Daemon(Box<daemon::Args>),
    /// Watch directories in a pod, and have the app reload when they change
    Sidecar(Box<sidecar::Args>),
    /// Run the daemon from Stakater Reloader's flags and environment variables
    Reloader(Box<reloader::Args>),
}

fn main() -> ExitCode {
    let provider = Arc::unwrap_or_clone(runtime::provider());
    // This fails only if a provider is installed already.
    let _ = cluster::accepting_old_certificates(provider).install_default();
    cli::complete::answer(Arguments::command);
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return usage(&error),
    };
    // One thread keeps the footprint small, and the work is nearly all waiting.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(arguments));
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| cli::output::failure(&error))
}

async fn run(Arguments { cluster, command }: Arguments) -> anyhow::Result<ExitCode> {
    match command {
        Command::Cli(command) => return Box::pin(command.run(cluster)).await,
        Command::Webhook(args) => Box::pin(webhook::run(*args, &cluster)).await?,
        Command::Daemon(args) => Box::pin(daemon::run(*args, &cluster)).await?,
        Command::Sidecar(args) => Box::pin(sidecar::run(*args)).await?,
        Command::Reloader(args) => Box::pin(daemon::run(args.translate()?, &cluster)).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints help as it is, and a mistake as one line.
fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let paragraphs = text
        .split("\n\n")
        .filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let line: Vec<_> = paragraphs
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    eprintln!("{}", cli::output::printable(&line.join("; ")));
    ExitCode::from(2)
}
