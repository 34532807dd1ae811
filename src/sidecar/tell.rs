//! Telling the app to reload.

use std::{ffi::OsString, process::Stdio, time::Duration};

use tokio::process::Command;

use super::{request::Client, signal};
use crate::{
    policy::value::{duration, show_duration},
    reload::{Endpoint, Signal},
};

#[derive(clap::Args)]
#[group(id = "tell")]
pub struct Args {
    /// Send a POST to this loopback URL; "PUT URL" and "GET URL" work too, and options such as token-file=FILE may follow
    #[arg(long, env = "RESTAMP_HTTP", value_name = "URL", conflicts_with_all = ["signal", "command"])]
    http: Option<Endpoint>,

    /// Send this signal to the main process of a container, which can be left out if the pod has only one other
    #[arg(
        long,
        env = "RESTAMP_SIGNAL",
        value_name = "NAME[@CONTAINER]",
        conflicts_with = "command"
    )]
    signal: Option<Signal>,

    /// Send it to the oldest process of this name, if no container is named or none can be made out
    #[arg(
        long,
        env = "RESTAMP_PROCESS",
        value_name = "NAME",
        requires = "signal"
    )]
    process: Option<String>,

    /// How long the request or the command may take
    #[arg(long, env = "RESTAMP_TIMEOUT", default_value = "30s", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,

    /// Run this program with these arguments, without a shell. With nothing to send or run, the sidecar only reports
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn acts(&self) -> bool {
        self.http.is_some() || self.signal.is_some() || !self.command.is_empty()
    }

    pub fn teller(&self) -> Teller<'_> {
        Teller {
            args: self,
            client: self.http.as_ref().map(Client::new),
        }
    }
}

pub struct Teller<'a> {
    args: &'a Args,
    client: Option<Client<'a>>,
}

impl Teller<'_> {
    /// The error is served to whoever asks, so it holds no URL, no argument and nothing that the app wrote.
    pub async fn tell(&mut self) -> Result<(), String> {
        let args = self.args;
        let told = async {
            match (&mut self.client, &args.signal, args.command.split_first()) {
                (Some(client), ..) => client.reload().await,
                (_, Some(signal), _) => signal::send(signal, args.process.as_deref()),
                (.., Some((program, arguments))) => {
                    run(Command::new(program).args(arguments)).await
                }
                _ => Ok(()),
            }
        };
        let late = |_| {
            Err(format!(
                "it took longer than {}",
                show_duration(args.timeout)
            ))
        };
        tokio::time::timeout(args.timeout, told)
            .await
            .unwrap_or_else(late)
    }
}

async fn run(command: &mut Command) -> Result<(), String> {
    let status = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .status()
        .await;
    let status = status.map_err(|error| format!("the command cannot be run: {error}"))?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| format!("the command ended with {status}"))
}
