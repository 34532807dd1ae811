//! The commands for whoever installs restamp.

mod cleanup;
mod doctor;

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use super::output;
use crate::cluster::{
    self, Cluster, MANAGED_BY, Resource,
    lease::{self, CLUSTER_LEASE},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the install, and say how to mend what is wrong; this changes nothing
    Doctor(doctor::Args),
    /// After an uninstall, remove restamp's keys, records and snapshots; nothing restarts
    Cleanup(cleanup::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn run(self, cluster: &cluster::Args, program: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self::Doctor(args) => doctor::run(args, cluster).await,
            Self::Cleanup(args) => cleanup::run(args, cluster).await,
            Self::Completions { shell } => {
                // Buffered, because the generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut program(), "restamp", &mut script);
                output::print_raw(String::from_utf8_lossy(&script).trim_end()).map(|()| ExitCode::SUCCESS)
            }
        }
    }
}

/// The label selector for what restamp creates for itself.
fn ours() -> String {
    format!("{}={}", MANAGED_BY.0, MANAGED_BY.1)
}

/// A text field of an object's metadata.
fn meta(object: &Value, field: &str) -> String {
    object["metadata"][field].as_str().unwrap_or_default().to_owned()
}

/// The daemons that hold a live Lease.
#[derive(Default)]
struct Daemons {
    /// The namespaces that have one of their own.
    own: Vec<String>,
    /// Whether there is one for all namespaces. `None` if the caller may not see its Lease.
    cluster_wide: Option<bool>,
}

impl Daemons {
    /// Looks everywhere, or in `namespace` alone if that is all that the caller may.
    async fn find(cluster: &Cluster, namespace: Option<&str>) -> cluster::Result<Self> {
        let live = |lease: Value| {
            lease::remaining(&lease, Timestamp::now()).map(|_| (meta(&lease, "namespace"), meta(&lease, "name")))
        };
        let (leases, saw_all) = match cluster.list(&Resource::LEASES.matching(None, &ours()), live).await {
            Err(error) if error.is_forbidden() && namespace.is_some() => {
                (cluster.list(&Resource::LEASES.matching(namespace, &ours()), live).await?, false)
            }
            leases => (leases?, true),
        };
        let cluster_wide = saw_all.then(|| leases.iter().any(|(_, name)| name == CLUSTER_LEASE));
        let own = leases.into_iter().filter(|(_, name)| name == lease::NAMESPACE_LEASE);
        Ok(Self { own: own.map(|(namespace, _)| namespace).collect(), cluster_wide })
    }
}
