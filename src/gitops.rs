//! Who manages an object, and the operations of Argo CD and Flux.
//!
//! An object's own metadata names its [`Owner`]. Where that is itself an object in the cluster, a [`Finder`] gets a
//! [`Handle`] on it, through which every operation is a plain API write: neither tool's server is involved.

pub mod argocd;
mod finder;
pub mod flux;
mod handle;
mod owner;
mod revert;

use serde_json::Value;

pub use finder::Finder;
pub use handle::{Handle, Tool};
pub use owner::{Identity, Owner};
pub use revert::{Reverter, Switched};

use crate::{
    cluster::{Cluster, Resource, Result},
    workload::Workload,
};

/// The field manager of writes to Argo CD's and Flux's objects. Flux takes over any that begins with `kubectl`.
const MANAGER: &str = "restamp-gitops";

/// Picks the pods that run `restamp gate`.
const GATE_SELECTOR: &str = "restamp.dev/gate=true";

/// The owner that the workload's metadata alone shows. [`Finder::owner`] also knows Argo CD's default tracking label.
pub fn manager(workload: &Workload) -> Option<Owner> {
    Identity::from(workload).owner()
}

/// The owner that is applying a release to `workload` right now. A workload with no tool's mark costs no API call.
pub async fn applying(cluster: &Cluster, workload: &Workload) -> Result<Option<String>> {
    let identity = Identity::from(workload);
    let mut finder = Finder::new(cluster);
    let Some(owner) = finder.owner(&identity).await? else {
        return Ok(None);
    };
    let busy = finder
        .handle(&owner, &identity)
        .await?
        .filter(|handle| match handle.tool {
            Tool::Application => argocd::has_yet_to_apply(&handle.object, &identity),
            Tool::Kustomization | Tool::HelmRelease => {
                flux::applying(&handle.object, jiff::Timestamp::now())
            }
        });
    match busy {
        Some(handle) if !has_gate(cluster, &workload.namespace).await? => {
            Ok(Some(handle.to_string()))
        }
        _ => Ok(None),
    }
}

/// A gate runs once its release has been applied, and the release then waits for the very restart that would wait for it.
async fn has_gate(cluster: &Cluster, namespace: &str) -> Result<bool> {
    let path = Resource::PODS.matching(Some(namespace), GATE_SELECTOR);
    let running = cluster.list(&path, |pod| {
        (pod["status"]["phase"] == "Running").then_some(())
    });
    match running.await {
        Err(error) if error.is_forbidden() => Ok(false),
        gates => Ok(!gates?.is_empty()),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
