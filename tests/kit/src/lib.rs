//! A throwaway Kubernetes control plane, and a way to drive the `restamp` binary against it from outside.
//!
//! A test takes a [`Namespace`] on the shared [`Cluster`], starts the servers it needs, writes [`Object`]s and counts
//! rollouts. Everything is synchronous, and whatever a test cannot go on from is a panic. `docs/testing.md` has an
//! example.

pub mod account;
pub mod api;
pub mod cluster;
pub mod http;
pub mod namespace;
pub mod object;
pub mod pki;
pub mod process;
pub mod receiver;
mod rollouts;
pub mod scratch;
pub mod server;
pub mod tools;
pub mod wait;
pub mod webhook;

pub use account::{Account, rule};
pub use api::Api;
pub use cluster::Cluster;
pub use http::Reply;
pub use namespace::Namespace;
pub use object::{Object, config_map, cron_job, daemon_set, deployment, job, secret, stateful_set};
pub use process::{Output, Process, Run};
pub use serde_json::{Value, json};
pub use server::Server;
pub use tools::Tool;
pub use wait::{eventually, until};
pub use webhook::Webhook;

/// The label on namespaces, and the annotation on workloads, that opts in.
pub const ENABLED: &str = "restamp.dev/enabled";
/// The annotation that holds a workload's record.
pub const RECORD: &str = "restamp.dev/applied";
/// The annotation that holds a pod template's stamp.
pub const STAMP: &str = "restamp.dev/config-hash";
/// The Secret that holds a namespace's HMAC key.
pub const KEY: &str = "restamp-key";
