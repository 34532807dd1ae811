//! Making the copies that pins name, and finding stored content.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde_json::{Value, json};

use super::{Cluster, Error, MANAGED_BY, Resource, Result, with_query};
pub use crate::pin::ListedCopy;
use crate::{
    history::snapshot::{Place, Values},
    pin::{COPY_LABEL, NewCopy, Pin, Slot},
    plan::collection::Room,
    record::Entry,
    source::{Content, EMPTY, Key, Keyring, SourceId, SourceKind},
    workload::MANAGER,
};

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
        match self
            .copy_object(namespace, copy.pin())
            .await?
            .filter(is_real)
        {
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
        if let Some(existing) = self.copy_object(namespace, pin).await?.filter(is_real) {
            return verdict(pin, pin.matches(&existing, key));
        }
        let copy = self.copy_of_source(namespace, &pin.source, key).await?;
        let copy = copy.named_as(pin).ok_or(CopyError::Changed)?;
        self.create_copy(namespace, &copy, dry_run).await
    }

    /// [`Self::ensure_pin`] for a copy that is probably new, which saves two round trips.
    pub async fn create_pin(
        &self,
        namespace: &str,
        pin: &Pin,
        key: Option<&Key>,
    ) -> Result<(), CopyError> {
        let (copy, quotas) = tokio::try_join!(
            self.copy_of_source(namespace, &pin.source, key),
            self.quotas(namespace)
        )?;
        // A quota is charged even for a creation that finds the object there already.
        let is_free = Room::of(&quotas, pin.source.kind()).is_none();
        match copy.named_as(pin).filter(|_| is_free) {
            Some(copy) => {
                self.create_copy_under(&quotas, namespace, &copy, false)
                    .await
            }
            None => self.ensure_pin(namespace, pin, key, false).await,
        }
    }

    /// A copy of what a source holds now, which is yet to be created.
    pub async fn copy_of_source(
        &self,
        namespace: &str,
        id: &SourceId,
        key: Option<&Key>,
    ) -> Result<NewCopy> {
        let path = resource(id.kind()).one(namespace, id.name());
        NewCopy::new(id, self.get(&path).await?.as_ref(), key).map_err(Error::Other)
    }

    /// [`Self::ensure_copy`] for a copy that is probably new, which saves a read.
    pub async fn create_copy(
        &self,
        namespace: &str,
        copy: &NewCopy,
        dry_run: bool,
    ) -> Result<(), CopyError> {
        let quotas = self.quotas(namespace).await?;
        self.create_copy_under(&quotas, namespace, copy, dry_run)
            .await
    }

    async fn create_copy_under(
        &self,
        quotas: &[Value],
        namespace: &str,
        copy: &NewCopy,
        dry_run: bool,
    ) -> Result<(), CopyError> {
        let pin = copy.pin();
        let created =
            self.create_in_quota(quotas, namespace, pin.source.kind(), copy.object(), dry_run);
        let error = match created.await {
            // A mutating webhook may have changed it on its way in.
            Ok(created) => return verdict(pin, copy.matches(&created)),
            Err(CopyError::Api(error)) if !error.is_conflict() && !error.is_forbidden() => {
                return Err(error.into());
            }
            Err(error) => error,
        };
        // Another writer may have made it meanwhile.
        match self.copy_object(namespace, pin).await? {
            // A makeshift gives the name back once the true content is at hand.
            Some(makeshift) if !is_real(&makeshift) && !dry_run => {
                let uid = makeshift["metadata"]["uid"].as_str().unwrap_or_default();
                self.delete(&path(namespace, pin), uid).await?;
                let all = resource(pin.source.kind()).all(Some(namespace));
                let created = self.create(&all, copy.object(), MANAGER).await;
                let created = created.map_err(|error| refusal(pin.source.kind(), error))?;
                verdict(pin, copy.matches(&created))
            }
            Some(existing) => verdict(pin, copy.matches(&existing)),
            None => Err(error),
        }
    }

    /// Creates a copy or a slot, unless it would take the last place in a quota.
    async fn create_in_quota(
        &self,
        quotas: &[Value],
        namespace: &str,
        kind: SourceKind,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value, CopyError> {
        let mut _turn = None;
        if Room::of(quotas, kind).is_some() {
            _turn = Some(turn_at_quota(namespace).lock_owned().await);
            let room = Room::of(&self.quotas(namespace).await?, kind);
            if room.is_some_and(|room| !room.fits_a_copy()) {
                return Err(CopyError::Quota);
            }
        }
        let mut collection = resource(kind).all(Some(namespace));
        if dry_run {
            collection = with_query(&collection, "dryRun=All");
        }
        let created = self.create(&collection, object, MANAGER).await;
        created.map_err(|error| refusal(kind, error))
    }

    /// The namespace's quotas. A caller that may not list them finds none.
    pub async fn quotas(&self, namespace: &str) -> Result<Vec<Value>> {
        let path = Resource::QUOTAS.all(Some(namespace));
        match self.list_whole(&path, |_| true).await {
            Err(error) if error.is_forbidden() => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// Creates `slot` with the data of `copy`.
    pub async fn create_slot(
        &self,
        namespace: &str,
        slot: &Slot,
        copy: &Value,
    ) -> Result<(), CopyError> {
        let (kind, object) = (slot.holds.source.kind(), slot.object(copy));
        let quotas = self.quotas(namespace).await?;
        let created = self.create_in_quota(&quotas, namespace, kind, &object, false);
        created.await.map(drop)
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
        match &existing {
            Some(existing) if slot.is_filled(existing) && Slot::has_data_of(existing, &copy) => {
                return Ok(false);
            }
            Some(existing) => {
                let patch = slot.patch(existing, &copy);
                let patched = self.merge_patch(&slot_path, &patch, MANAGER).await;
                patched.map_err(|error| refusal(kind, error))?;
            }
            None => self.create_slot(namespace, slot, &copy).await?,
        }
        Ok(true)
    }

    /// Whether an object other than a makeshift has the name of a pin's copy, whatever it holds.
    pub async fn has_copy(&self, namespace: &str, pin: &Pin) -> Result<bool> {
        let metadata = self.metadata(&path(namespace, pin)).await?;
        Ok(metadata.is_some_and(|it| !crate::pin::is_makeshift(&it)))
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

    /// The content that `entry` describes, from its snapshot or from any copy that has it.
    pub async fn stored(
        &self,
        namespace: &str,
        id: &SourceId,
        entry: &Entry,
        keys: &Keyring,
    ) -> Result<Option<Values>> {
        let Some(place) = Place::of(id, entry) else {
            return Ok((entry.digest.as_deref() == Some(EMPTY)).then(Values::default));
        };
        let is_it = |values: &Values| values.matches(id, entry, keys) == Some(true);
        for pin in self.copies_of(namespace, id).await? {
            let copy = self.copy_object(namespace, &pin).await?;
            if let Some(values) = copy.map(|it| Values::of_copy(id.kind(), &it)).filter(is_it) {
                return Ok(Some(values));
            }
        }
        let path = snapshots(place.secret).named(namespace, &place.name);
        let snapshot = self.list(&path, |object| place.read(&object).ok()).await?;
        Ok(snapshot.into_iter().find(is_it))
    }

    /// The copies of one source.
    pub async fn copies_of(&self, namespace: &str, id: &SourceId) -> Result<Vec<Pin>> {
        let copies = self.list_copies(Some(namespace), id.kind()).await?;
        let pin = |copy: ListedCopy| {
            let (source, digest) = (copy.source.filter(|it| it == id)?, copy.digest);
            Some(Pin { source, digest })
        };
        Ok(copies.into_iter().filter_map(pin).collect())
    }

    /// The copies of ConfigMaps or of Secrets, in `namespace` or in all. No data is read.
    pub async fn list_copies(
        &self,
        namespace: Option<&str>,
        kind: SourceKind,
    ) -> Result<Vec<ListedCopy>> {
        self.list_metadata(&resource(kind).matching(namespace, &selector()), |object| {
            ListedCopy::read(kind, &object)
        })
        .await
    }

    /// Takes the owners off a copy or a snapshot that an earlier release stored. Newer readers are not among them, so
    /// Kubernetes would delete it too soon.
    pub async fn drop_owners(&self, path: &str, metadata: &Value) -> Result<()> {
        if metadata["ownerReferences"].is_null() {
            return Ok(());
        }
        let patch = json!({ "metadata": { "ownerReferences": null } });
        self.merge_patch(path, &patch, MANAGER).await.map(drop)
    }
}

/// Under a quota, a process creates one copy at a time in a namespace, or several could count on the same free place.
fn turn_at_quota(namespace: &str) -> Arc<tokio::sync::Mutex<()>> {
    static TURNS: Mutex<Vec<(String, Weak<tokio::sync::Mutex<()>>)>> = Mutex::new(Vec::new());
    let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
    turns.retain(|(_, turn)| turn.strong_count() > 0);
    let known = turns.iter().find(|(name, _)| name == namespace);
    known
        .and_then(|(_, turn)| turn.upgrade())
        .unwrap_or_else(|| {
            let turn = Arc::default();
            turns.push((namespace.to_owned(), Arc::downgrade(&turn)));
            turn
        })
}

/// Where the snapshots of Secrets, or of ConfigMaps, are kept.
pub fn snapshots(secret: bool) -> Resource {
    if secret {
        Resource::SECRETS
    } else {
        Resource::REVISIONS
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

/// The label selector for copies and slots.
pub fn selector() -> String {
    let labels = [MANAGED_BY, COPY_LABEL].map(|(label, value)| format!("{label}={value}"));
    labels.join(",")
}

fn path(namespace: &str, pin: &Pin) -> String {
    resource(pin.source.kind()).one(namespace, &pin.digest.copy_name())
}

fn is_real(copy: &Value) -> bool {
    !crate::pin::is_makeshift(&copy["metadata"])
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
pub fn discreet(kind: SourceKind, error: Error) -> Error {
    match error {
        Error::Api { code, .. } if kind == SourceKind::Secret => Error::Api {
            code,
            reason: String::new(),
            message: format!("the API server answered {code} to a write of a Secret's copy"),
        },
        error => error,
    }
}
