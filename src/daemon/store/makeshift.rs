//! A makeshift: the source's present content, under the name of a copy that is lost for good.
//!
//! The webhook takes a lost copy's pin off a new pod. The admission policy cannot see the loss, so its pods would wait
//! for ever. A makeshift lets them read what they would without restamp. The copy goes on counting as lost, so nobody
//! takes those pods for pinned to its content.

use serde_json::Value;

use crate::{
    cluster::{Cluster, Error, Resource, copies, copies::CopyError, escape},
    pin::{self, NewCopy, Pin, Pins, Slot},
    source::Keyring,
    workload::MANAGER,
};

/// Makes the makeshift for `pin` once a pod waits for its copy, and keeps it equal to the source.
pub(super) async fn keep(
    cluster: &Cluster,
    namespace: &str,
    pin: &Pin,
    keys: &Keyring,
) -> Result<(), CopyError> {
    let (kind, id) = (pin.source.kind(), &pin.source);
    let resource = copies::resource(kind);
    let existing = cluster.copy_object(namespace, pin).await?;
    let is_wanted = match &existing {
        Some(existing) => pin::is_makeshift(&existing["metadata"]),
        None => is_awaited(cluster, namespace, pin).await?,
    };
    if !is_wanted {
        return Ok(());
    }
    // A pod would wait for an absent source too.
    let Some(source) = cluster.get(&resource.one(namespace, id.name())).await? else {
        return Ok(());
    };
    let present = NewCopy::new(id, Some(&source), keys.current.as_ref().ok());
    let present = present.map_err(Error::Other)?;
    let slot = Slot {
        name: pin.digest,
        holds: present.pin().clone(),
    };
    let written = match existing {
        Some(existing) if Slot::has_data_of(&existing, present.object()) => return Ok(()),
        Some(existing) => {
            let path = resource.one(namespace, &pin.digest.copy_name());
            let patch = pin::as_makeshift(slot.patch(&existing, present.object()));
            cluster.merge_patch(&path, &patch, MANAGER).await
        }
        None => {
            let object = pin::as_makeshift(slot.object(present.object()));
            let all = resource.all(Some(namespace));
            cluster.create(&all, &object, MANAGER).await
        }
    };
    written.map_err(|error| copies::discreet(kind, error))?;
    Ok(())
}

/// Whether a pod that has yet to start is pointed at the copy of `pin`.
async fn is_awaited(cluster: &Cluster, namespace: &str, pin: &Pin) -> Result<bool, Error> {
    let all = Resource::PODS.all(Some(namespace));
    let pending = format!("{all}?fieldSelector={}", escape("status.phase=Pending"));
    let awaits = |pod: Value| {
        let has_pin = Pins::of(&pod).ok()?.get(&pin.source) == Some(pin.digest);
        (has_pin && pin::pod::is_marked(&pod)).then_some(())
    };
    Ok(!cluster.list_metadata(&pending, awaits).await?.is_empty())
}
