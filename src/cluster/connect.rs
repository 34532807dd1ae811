//! Finds the cluster as kubectl does, and sets up the client that talks to it.

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "cluster")]
pub struct Args {
    /// The kubeconfig file; by default $KUBECONFIG, ~/.kube/config, or the pod's own account
    #[arg(
        long,
        env = "RESTAMP_KUBECONFIG",
        global = true,
        value_name = "FILE",
        help_heading = "Cluster"
    )]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context
    #[arg(
        long,
        env = "RESTAMP_CONTEXT",
        global = true,
        value_name = "NAME",
        help_heading = "Cluster"
    )]
    pub context: Option<String>,

    /// Act as this user or service account, as kubectl does
    #[arg(
        long = "as",
        global = true,
        value_name = "USER",
        help_heading = "Cluster"
    )]
    pub as_user: Option<String>,

    /// With --as, act as a member of this group (repeatable)
    #[arg(
        long,
        global = true,
        requires = "as_user",
        value_name = "GROUP",
        help_heading = "Cluster"
    )]
    pub as_group: Vec<String>,
}

pub async fn client(args: &Args) -> anyhow::Result<kube::Client> {
    let options = KubeConfigOptions {
        context: args.context.clone(),
        ..KubeConfigOptions::default()
    };
    let named = args.kubeconfig.is_some()
        || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
    let file = args
        .kubeconfig
        .as_ref()
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let mut config = match file {
        Ok(file) => kube::Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(first_line),
        Err(error) if named || args.context.is_some() => Err(first_line(error)),
        Err(error) => kube::Config::incluster().map_err(|_| first_line(error)),
    }
    .context("no usable kubeconfig")?;
    if let Some(user) = &args.as_user {
        config.auth_info.impersonate = Some(user.clone());
        config.auth_info.impersonate_groups = Some(args.as_group.clone());
    }
    // kube would otherwise retry for minutes. Each caller knows better how long it can wait.
    config.default_retry = false;
    kube::Client::try_from(config)
        .map_err(first_line)
        .context("cannot set up the cluster's client")
}

/// A YAML error goes on to quote the file, which has credentials in it.
fn first_line(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
