//! The commands for whoever installs restamp.

mod cleanup;
mod doctor;

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::{
    self, Cluster, MANAGED_BY, Resource,
    lease::{self, CLUSTER_LEASE, NAMESPACE_LEASE},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the install, and say how to fix what is wrong; this changes nothing
    Doctor(doctor::Args),
    /// After an uninstall, remove restamp's keys, records, snapshots and unused copies; nothing restarts
    Cleanup(cleanup::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn run(self, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
        match self {
            Self::Doctor(args) => doctor::run(args, cluster).await,
            Self::Cleanup(args) => cleanup::run(args, cluster).await,
            Self::Completions { shell } => {
                super::complete::print_script(shell).map(|()| ExitCode::SUCCESS)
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
    object["metadata"][field]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

/// The daemons that hold a live Lease.
struct Daemons {
    leases: Vec<Value>,
    /// Whether the caller may see the Leases of all namespaces.
    saw_all: bool,
}

impl Daemons {
    /// Looks everywhere, or in `namespace` alone if that is all that the caller may.
    async fn find(cluster: &Cluster, namespace: Option<&str>) -> cluster::Result<Self> {
        let live = |lease: Value| lease::remaining(&lease, Timestamp::now()).map(|_| lease);
        let (leases, saw_all) = match cluster
            .list(&Resource::LEASES.matching(None, &ours()), live)
            .await
        {
            Err(error) if error.is_forbidden() && namespace.is_some() => (
                cluster
                    .list(&Resource::LEASES.matching(namespace, &ours()), live)
                    .await?,
                false,
            ),
            leases => (leases?, true),
        };
        Ok(Self { leases, saw_all })
    }

    /// The Leases of those that serve `namespace`, or any namespace.
    fn serving(&self, namespace: Option<&str>) -> impl Iterator<Item = &Value> {
        self.leases.iter().filter(move |lease| {
            let metadata = &lease["metadata"];
            let own = namespace.is_none_or(|name| {
                metadata["namespace"] == name && metadata["name"] == NAMESPACE_LEASE
            });
            own || metadata["name"] == CLUSTER_LEASE
        })
    }
}
