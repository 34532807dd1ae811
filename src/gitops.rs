//! Who manages an object, and the operations of Argo CD and Flux.
//!
//! An object's own metadata names its [`Owner`]. Where that is itself an object in the cluster, a [`Finder`] gets a
//! [`Handle`] on it, through which every operation is a plain API write: neither tool's server is involved.

pub mod argocd;
mod finder;
pub mod flux;
mod handle;
pub mod helm;
mod owner;
mod revert;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

pub use finder::Finder;
pub use handle::{Handle, Tool};
pub use owner::{Identity, Owner};
pub use revert::{Reverter, Switched};

use crate::{
    cluster::{Cluster, Resource, Result},
    plan::Subject,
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

/// The owner that is applying a release to the workload right now. A workload with no tool's mark costs no API call.
///
/// A Helm release counts for no longer than `abandoned_after` from its last step.
pub async fn applying(
    cluster: &Cluster,
    releases: &helm::Releases,
    subject: &Subject,
    abandoned_after: Duration,
) -> Result<Option<String>> {
    let workload = &subject.workload;
    let identity = Identity::from(workload);
    let mut finder = Finder::new(cluster);
    let Some(owner) = finder.owner(&identity).await? else {
        return Ok(None);
    };
    let handle = finder.handle(&owner, &identity).await?;
    let helm_may_write =
        |stored_in| releases.may_still_write(cluster, subject, stored_in, abandoned_after);
    let is_busy = match handle.as_ref().map(|it| (it.tool, &it.object)) {
        Some((Tool::Application, app)) => argocd::has_yet_to_apply(app, &identity),
        Some((Tool::Kustomization, object)) => flux::applying(object, Timestamp::now()),
        // A HelmRelease goes on reconciling while Helm waits for the workload, and only Helm's revision hints at that.
        Some((Tool::HelmRelease, object)) => {
            flux::applying(object, Timestamp::now())
                && helm_may_write(object["status"]["storageNamespace"].as_str()).await?
                    != Some(false)
        }
        None => matches!(owner, Owner::Helm { .. }) && helm_may_write(None).await? == Some(true),
    };
    if !is_busy || has_gate(cluster, &workload.namespace).await? {
        return Ok(None);
    }
    Ok(Some(handle.map_or_else(
        || owner.to_string(),
        |handle| handle.to_string(),
    )))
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
