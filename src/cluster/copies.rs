//! Making, finding, adopting and deleting the copies that pins name.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::{Cluster, Error, MANAGED_BY, Resource, Result, with_query};
pub use crate::pin::ListedCopy;
use crate::{
    history::snapshot::{Place, Values},
    pin::{COPY_LABEL, NewCopy, Pin, Pins, Slot},
    record::Entry,
    source::{Content, EMPTY, Key, Keyring, SourceId, SourceKind},
    workload::MANAGER,
};

/// Each read under way can hold a few megabytes.
const CONCURRENT_READS: usize = 8;

/// Why there is no copy to pin. No message holds a Secret's value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the namespace's quota has no room for a copy")]
    Quota,
    #[error("{0} exists, and is not the copy that its name says, or is being deleted")]
    Mismatch(String),
    #[error("it changed again before it was copied")]
    Changed,
    #[error(transparent)]
    Api(#[from] Error),
}

impl Cluster {
    /// Makes sure that `copy` exists. A dry run gets the same answer, and makes nothing.
    pub async fn ensure_copy(
        &self,
        namespace: &str,
        copy: &NewCopy,
        dry_run: bool,
    ) -> Result<(), CopyError> {
        // Most releases change no config, so the copy is usually there.
        match self.get(&path(namespace, copy.pin())).await? {
            Some(existing) => verdict(copy.pin(), copy.matches(&existing)),
            None => self.create_copy(namespace, copy, dry_run).await,
        }
    }

    /// [`Self::ensure_copy`] for a caller that kept only hashes. If the copy is missing, the source is read again, and
    /// is copied only if it still has the pin's digest.
    pub async fn ensure_pin(
        &self,
        namespace: &str,
        pin: &Pin,
        key: Option<&Key>,
        dry_run: bool,
    ) -> Result<(), CopyError> {
        if let Some(existing) = self.get(&path(namespace, pin)).await? {
            return verdict(pin, pin.matches(&existing, key));
        }
        let source = &pin.source;
        let original = self
            .get(&resource(source.kind()).one(namespace, source.name()))
            .await?;
        let copy = NewCopy::new(source, original.as_ref(), key).map_err(Error::Other)?;
        if copy.pin() != pin {
            return Err(CopyError::Changed);
        }
        self.create_copy(namespace, &copy, dry_run).await
    }

    /// [`Self::ensure_copy`] for a copy that is probably new, which saves a read.
    pub async fn create_copy(
        &self,
        namespace: &str,
        copy: &NewCopy,
        dry_run: bool,
    ) -> Result<(), CopyError> {
        let pin = copy.pin();
        let kind = pin.source.kind();
        let mut collection = resource(kind).all(Some(namespace));
        if dry_run {
            collection = with_query(&collection, "dryRun=All");
        }
        let error = match self.create(&collection, copy.object(), MANAGER).await {
            // A mutating webhook may have changed it on its way in.
            Ok(created) => return verdict(pin, copy.matches(&created)),
            Err(error) => error,
        };
        // Another writer may have made it meanwhile. If that filled the quota, the answer is 403 and not 409.
        if (error.is_conflict() || error.is_forbidden())
            && let Some(existing) = self.get(&path(namespace, pin)).await?
        {
            return verdict(pin, copy.matches(&existing));
        }
        Err(refusal(kind, error))
    }

    /// Makes `slot` from its copy, or gives it that copy's data. Returns whether it had to.
    pub async fn fill_slot(&self, namespace: &str, slot: &Slot) -> Result<bool, CopyError> {
        let (kind, slot_path) = (slot.holds.source.kind(), path(namespace, &slot.pin()));
        let (existing, copy) = tokio::try_join!(
            self.get(&slot_path),
            self.copy_object(namespace, &slot.holds)
        )?;
        let gone = || {
            Error::Other(format!(
                "the copy {} is gone",
                slot.holds.digest.copy_name()
            ))
        };
        let copy = copy.ok_or_else(gone)?;
        let written = match &existing {
            Some(existing) if slot.is_filled(existing) && Slot::has_data_of(existing, &copy) => {
                return Ok(false);
            }
            Some(existing) => {
                self.merge_patch(&slot_path, &slot.patch(existing, &copy), MANAGER)
                    .await
            }
            None => {
                self.create(
                    &resource(kind).all(Some(namespace)),
                    &slot.object(&copy),
                    MANAGER,
                )
                .await
            }
        };
        written.map(|_| true).map_err(|error| refusal(kind, error))
    }

    /// The object of a pin's copy, whatever it holds.
    pub async fn copy_object(&self, namespace: &str, pin: &Pin) -> Result<Option<Value>> {
        self.get(&path(namespace, pin)).await
    }

    /// The content of a pin's copy. `None` if the copy is gone, or does not match its digest.
    pub async fn read_copy(
        &self,
        namespace: &str,
        pin: &Pin,
        key: Option<&Key>,
    ) -> Result<Option<Content>> {
        let found = self.copy_object(namespace, pin).await?;
        Ok(found.and_then(|object| pin.read(&object, key)))
    }

    /// A copy of the keys that `entry` describes, from their snapshot, with a digest under `key`.
    /// `None` if there is no sound snapshot.
    pub async fn copy_of_snapshot(
        &self,
        namespace: &str,
        id: &SourceId,
        entry: &Entry,
        keys: &Keyring,
        key: Option<&Key>,
    ) -> Result<Option<NewCopy>> {
        let values = match Place::of(id, entry) {
            Some(place) => {
                let resource = if place.secret {
                    Resource::SECRETS
                } else {
                    Resource::REVISIONS
                };
                // The daemon may list ControllerRevisions, and need not be allowed to get one.
                let query = format!("fieldSelector=metadata.name%3D{}", place.name);
                let path = with_query(&resource.all(Some(namespace)), &query);
                self.list(&path, |object| place.read(&object).ok())
                    .await?
                    .pop()
            }
            None => (entry.digest.as_deref() == Some(EMPTY)).then(Values::default),
        };
        let sound = values.filter(|values| values.matches(id, entry, keys) == Some(true));
        Ok(sound.and_then(|values| values.copy(id, key).ok()))
    }

    /// Those of `pins` whose copy is gone, or does not match its digest.
    pub async fn missing_copies(
        &self,
        namespace: &str,
        pins: &Pins,
        key: Option<&Key>,
    ) -> Result<Vec<Pin>> {
        let look = |pin: Pin| async move {
            let found = self.get(&path(namespace, &pin)).await?;
            let sound = found.is_some_and(|object| pin.matches(&object, key));
            Ok::<_, Error>((!sound).then_some(pin))
        };
        let missing: Vec<_> = stream::iter(pins.iter().collect::<Vec<_>>())
            .map(look)
            .buffered(CONCURRENT_READS)
            .try_collect()
            .await?;
        Ok(missing.into_iter().flatten().collect())
    }

    /// The copies of ConfigMaps or of Secrets, in `namespace` or in all. No data is read.
    pub async fn list_copies(
        &self,
        namespace: Option<&str>,
        kind: SourceKind,
    ) -> Result<Vec<ListedCopy>> {
        self.list_metadata(&all_copies(namespace, kind), |object| {
            ListedCopy::read(kind, &object)
        })
        .await
    }

    /// The same, but it keeps only their namespaces.
    pub async fn namespaces_with_copies(
        &self,
        namespace: Option<&str>,
        kind: SourceKind,
    ) -> Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        let note = |object| {
            found.extend(ListedCopy::read(kind, &object).map(|copy| copy.namespace));
            None::<()>
        };
        self.list_metadata(&all_copies(namespace, kind), note)
            .await?;
        Ok(found)
    }

    /// Adds owner references to a pin's copy, and keeps those that it has. Returns whether the copy exists.
    pub async fn add_copy_owners(
        &self,
        namespace: &str,
        pin: &Pin,
        owners: &[Value],
    ) -> Result<bool> {
        let path = with_query(&path(namespace, pin), &format!("fieldManager={MANAGER}"));
        // A strategic merge adds to the list, so workloads that share a copy do not conflict.
        let patch = json!({ "metadata": { "ownerReferences": owners } });
        let body = ("application/strategic-merge-patch+json", &patch);
        match self.call(Method::PATCH, &path, Some(body)).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(discreet(pin.source.kind(), error)),
        }
    }

    /// Deletes the very object that was listed. One that is gone, or was made again since, is no error.
    pub async fn delete_copy(&self, copy: &ListedCopy) -> Result<()> {
        let path = resource(copy.kind).one(&copy.namespace, &copy.digest.copy_name());
        self.delete(&path, &copy.uid)
            .await
            .map_err(|error| discreet(copy.kind, error))
    }
}

/// Where the copies of a kind of source are kept.
pub fn resource(kind: SourceKind) -> Resource {
    if kind == SourceKind::Secret {
        Resource::SECRETS
    } else {
        Resource::CONFIG_MAPS
    }
}

fn all_copies(namespace: Option<&str>, kind: SourceKind) -> String {
    let selector = [MANAGED_BY, COPY_LABEL].map(|(label, value)| format!("{label}={value}"));
    resource(kind).matching(namespace, &selector.join(","))
}

fn path(namespace: &str, pin: &Pin) -> String {
    resource(pin.source.kind()).one(namespace, &pin.digest.copy_name())
}

fn verdict(pin: &Pin, matches: bool) -> Result<(), CopyError> {
    if matches {
        return Ok(());
    }
    let (kind, name) = (pin.source.kind().name(), pin.digest.copy_name());
    Err(CopyError::Mismatch(format!("{kind}/{name}")))
}

fn refusal(kind: SourceKind, error: Error) -> CopyError {
    if error.is_forbidden() && error.to_string().contains("exceeded quota") {
        CopyError::Quota
    } else {
        discreet(kind, error).into()
    }
}

/// An admission policy that refuses a Secret may quote it, under any status code, so the server's words are dropped.
fn discreet(kind: SourceKind, error: Error) -> Error {
    match error {
        Error::Api { code, .. } if kind == SourceKind::Secret => Error::Api {
            code,
            reason: String::new(),
            message: format!("the API server answered {code} to a write of a Secret's copy"),
        },
        error => error,
    }
}
