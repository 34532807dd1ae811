//! Making the copies that a delivery or a rollback is about to pin, and making a lost one again.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::SOON;
use crate::{
    cluster::{Cluster, Error, copies::CopyError},
    daemon::Context,
    pin::{Pin, Slot},
    plan::{self, Subject},
    reconcile::Copied,
    record::Earlier,
    source::{Content, Keyring, SourceId},
};

const TRIES: u32 = 3;

/// Makes sure of the copies that a delivery to `subject` is about to pin.
pub async fn make(
    context: &Context,
    subject: &Subject,
    pins: Vec<Pin>,
    slots: Vec<Slot>,
    keys: &Keyring,
) -> Copied {
    let (cluster, namespace) = (&context.cluster, &subject.workload.namespace);
    let mut copied = Copied::default();
    if context.settings.dry_run {
        return copied;
    }
    if !context.webhook.finds_one(cluster, subject).await {
        let why = "no webhook answers for this namespace, so no pod would read a copy";
        copied
            .failed
            .extend(pins.into_iter().map(|pin| (pin.source, why.to_owned())));
        return copied;
    }
    for pin in pins {
        let ensure = || ensure(context, subject, &pin, keys);
        let mut made = ensure().await;
        for _ in 1..TRIES {
            let passing = |code: u16| matches!(code, 409 | 429 | 500..);
            if !matches!(&made, Err(CopyError::Api(error)) if error.code().is_none_or(passing)) {
                break;
            }
            tokio::time::sleep(SOON).await;
            made = ensure().await;
        }
        match made {
            Ok(()) => {}
            Err(CopyError::Changed) => copied.changed.push(pin.source),
            Err(error) => {
                context.runtime.metrics.errors("copy").inc();
                copied.failed.push((pin.source, error.to_string()));
            }
        }
    }
    for slot in slots {
        let source = &slot.holds.source;
        if !copied.changed.is_empty() || copied.failed.iter().any(|(id, _)| id == source) {
            continue;
        }
        if let Err(error) = cluster.fill_slot(namespace, &slot).await {
            context.runtime.metrics.errors("copy").inc();
            copied.failed.push((source.clone(), error.to_string()));
        }
    }
    copied
}

/// Makes sure of one copy, by the fewest calls for what is known of it.
async fn ensure(
    context: &Context,
    subject: &Subject,
    pin: &Pin,
    keys: &Keyring,
) -> Result<(), CopyError> {
    let (cluster, namespace) = (&context.cluster, &subject.workload.namespace);
    let key = keys.current.as_ref().ok();
    let has_it = subject.pins().get(&pin.source) == Some(pin.digest);
    if !has_it && context.copies.is_new(namespace, pin.digest) {
        cluster.create_pin(namespace, pin, key).await
    } else {
        cluster.ensure_pin(namespace, pin, key, false).await
    }
}

/// Finds the copies that a rollback of `subject` is about to pin. One whose certificate has expired is no way back.
pub async fn find_earlier(
    context: &Context,
    subject: &Subject,
    sources: &BTreeMap<SourceId, Earlier>,
    keys: &Keyring,
) -> Copied {
    let (cluster, namespace) = (&context.cluster, &subject.workload.namespace);
    let mut copied = Copied::default();
    for (id, earlier) in sources {
        let found = earlier_copy(cluster, namespace, id, earlier, keys).await;
        let usable = found
            .map_err(|error| error.to_string())
            .and_then(|(pin, content)| {
                let now = Timestamp::now();
                plan::expired_since(subject, id, &earlier.entry, &content, now).map_or(Ok(pin), Err)
            });
        match usable {
            Ok(pin) => copied.found.push(pin),
            Err(why) => copied.failed.push((id.clone(), why)),
        }
    }
    copied
}

/// A copy that was never made, or is gone, is made from whatever else in the store has that content.
async fn earlier_copy(
    cluster: &Cluster,
    namespace: &str,
    id: &SourceId,
    earlier: &Earlier,
    keys: &Keyring,
) -> Result<(Pin, Content), CopyError> {
    if let Some(digest) = earlier.pin {
        let source = id.clone();
        let pin = Pin { source, digest };
        let object = cluster.copy_object(namespace, &pin).await?;
        let mut candidates = keys.all().map(Some).chain([None]);
        if let Some(content) = object.and_then(|it| candidates.find_map(|key| pin.read(&it, key))) {
            return Ok((pin, content));
        }
    }
    let lost = || Error::Other("that content has neither a copy nor a snapshot".to_owned());
    let values = cluster.stored(namespace, id, &earlier.entry, keys).await?;
    let values = values.ok_or_else(lost)?;
    let copy = values.copy(id, keys.current.as_ref().ok());
    let copy = copy.map_err(Error::Other)?;
    cluster.ensure_copy(namespace, &copy, false).await?;
    Ok((copy.pin().clone(), values.content()))
}

/// Makes a lost copy again, from its source.
pub(super) async fn remake(
    cluster: &Cluster,
    namespace: &str,
    pin: &Pin,
    subjects: &[Arc<Subject>],
    keys: &Keyring,
) -> Result<(), CopyError> {
    let mut slots = subjects.iter().flat_map(|subject| subject.slots());
    if let Some(slot) = slots.find(|slot| slot.pin() == *pin) {
        return cluster.fill_slot(namespace, &slot).await.map(drop);
    }
    // A Secret's pin may have been made with the key before this one.
    let id = &pin.source;
    let older = keys.all().skip(1).filter(|_| id.kind().keyed()).map(Some);
    let candidates: Vec<_> = older.chain([keys.current.as_ref().ok()]).collect();
    let mut present = None;
    for key in candidates {
        let copy = cluster.copy_of_source(namespace, id, key).await?;
        if copy.pin().digest.has_content_of(pin.digest) {
            let copy = copy.named_as(pin).ok_or(CopyError::Changed)?;
            return cluster.create_copy(namespace, &copy, false).await;
        }
        present = Some(copy);
    }

    // If only keys that nobody reads have changed, the present content can stand in under the old name.
    let copy = present.ok_or(CopyError::Changed)?;
    let content = Content::read(id.kind(), copy.object()).map_err(Error::Other)?;
    let reads_the_same = |subject: &Arc<Subject>| {
        let entry = subject.stored.record().and_then(|it| it.sources().get(id));
        entry.is_some_and(|entry| entry.describes(id, &content, keys) == Some(true))
    };
    let is_reader = |subject: &&Arc<Subject>| subject.pins().get(id) == Some(pin.digest);
    let readers: Vec<_> = subjects.iter().filter(is_reader).collect();
    if readers.is_empty() || !readers.into_iter().all(reads_the_same) {
        return Err(CopyError::Changed);
    }
    let stand_in = Slot {
        name: pin.digest,
        holds: copy.pin().clone(),
    };
    cluster
        .create_slot(namespace, &stand_in, copy.object())
        .await
}
