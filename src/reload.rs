//! What the webhook, the daemon and the sidecar must agree on: what a pod asks for, and what its sidecar reports.

mod access;
mod action;
mod layout;
mod reloading;
mod replica;
mod status;
#[cfg(test)]
mod tests;

pub use access::{Access, Credential};
pub use action::{Action, Endpoint, SIGNALS, Signal};
pub use layout::{Layout, MountedFile, Watch, running};
pub use reloading::{Expected, Reloading, summarise};
pub use replica::{Poll, Replica};
pub use status::{Files, Status, Watched, sign};

use crate::{
    source::{SourceId, SourceKind},
    workload::WorkloadId,
};

/// The names of the sidecar's container, and of its port.
pub const CONTAINER: &str = "restamp-sidecar";
pub const PORT_NAME: &str = "restamp-status";
/// The only path that the daemon ever asks a pod for.
pub const STATUS_PATH: &str = "/status";
/// On a pod that asked for the sidecar: why it has none.
pub const REFUSED: &str = "restamp.dev/no-sidecar";
/// On a pod: any change to an annotation makes kubelet update the pod's files at once.
pub const NUDGE: &str = "restamp.dev/sync";

/// The source that stands for the files which a workload's pods watch.
pub fn own_files(id: &WorkloadId) -> Option<SourceId> {
    SourceId::new(
        SourceKind::Files,
        &format!("{}.{}", id.name, id.kind.name.to_lowercase()),
    )
}
