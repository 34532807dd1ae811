//! Self-managed certificates.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use super::Certificates;
use crate::{cluster::Cluster, runtime::Runtime};

#[derive(Debug, clap::Args)]
#[group(id = "authority")]
pub struct Args {}

/// Called when no certificate files are given.
pub fn start(_args: &Args, _cluster: &Cluster, _certificates: &Certificates, _runtime: &Runtime) -> anyhow::Result<()> {
    anyhow::bail!("give --tls-cert and --tls-key")
}
