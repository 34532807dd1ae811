//! Writing each changed source's journal. Sightings are gathered until the source is quiet, so a change with many
//! readers takes few writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Context,
    work_queue::{Backlog, Turns},
};
use crate::{
    cluster::{Cluster, Resource, Result},
    history::{
        Journal,
        journal::{self, Fate, JOURNAL},
    },
    reconcile::Sighting,
    source::{Content, Keyring, Keys, Reading, Readings, SourceId},
    workload::MANAGER,
};

/// Beyond this many waiting, sightings are dropped.
const QUEUE: usize = 10_000;
const CONCURRENT: usize = 2;
/// A journal is written once nothing has come for it for the first time, or after the second.
const QUIET: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
const TRIES: u32 = 3;

/// A source within its namespace.
type Place = (String, SourceId);

enum Item {
    Content(Arc<Content>),
    /// What became of a workload.
    Fate(String, Box<Fate>),
}

struct Batch {
    began: Instant,
    due: Instant,
    items: Vec<(Timestamp, Item)>,
}

pub struct Journals {
    context: Context,
    queue: Option<mpsc::Sender<(Place, Timestamp, Item)>>,
}

impl Journals {
    pub fn start(context: &Context, wanted: bool) -> Self {
        let queue = (wanted && !context.settings.dry_run).then(|| {
            let (sender, receiver) = mpsc::channel(QUEUE);
            tokio::spawn(serve(context.clone(), receiver));
            sender
        });
        Self {
            context: context.clone(),
            queue,
        }
    }

    /// Called from the daemon's loop, so it must not wait.
    pub fn take(&self, namespace: &str, sighting: Sighting, readings: &Readings) {
        let Some(queue) = self
            .queue
            .as_ref()
            .filter(|_| self.context.leads(namespace))
        else {
            return;
        };
        let push = |id: &SourceId, item| {
            let place = (namespace.to_owned(), id.clone());
            if id.kind().plural().is_some()
                && queue.try_send((place, Timestamp::now(), item)).is_err()
            {
                note_dropped(namespace, id);
            }
        };
        match sighting {
            Sighting::Content(id, content) => push(&id, Item::Content(content)),
            Sighting::Record(workload, old, new) => {
                for fate in Fate::between(&old, &new) {
                    let id = fate.source.clone();
                    // The edit may have been made while no daemon watched.
                    if let Some(Reading::Present(content)) = readings.get(&id) {
                        push(&id, Item::Content(Arc::clone(content)));
                    }
                    push(&id, Item::Fate(workload.to_string(), Box::new(fate)));
                }
            }
        }
    }
}

async fn serve(context: Context, mut receiver: mpsc::Receiver<(Place, Timestamp, Item)>) {
    let mut batches = BTreeMap::<Place, Batch>::new();
    let (mut backlog, turns) = (Backlog::new(QUEUE), Turns::new(CONCURRENT));
    let (mut writing, mut writes) = (BTreeSet::<Place>::new(), FuturesUnordered::new());
    let mut warned = false;
    let write = async |place: Place, batch: Batch| {
        let _turn = turns.take(&place.0).await;
        let items = batch.items.len();
        let result = Box::pin(keep(&context, place.clone(), batch)).await;
        (place, items, result)
    };
    loop {
        // One journal is written once at a time, so that its entries stay in order.
        let free = batches
            .iter()
            .filter(|(place, _)| !writing.contains(*place));
        let due = free.map(|(_, batch)| batch.due).min();
        tokio::select! {
            biased;
            received = receiver.recv() => {
                let Some((place, at, item)) = received else { return };
                if !backlog.admit(&place.0) {
                    note_dropped(&place.0, &place.1);
                    continue;
                }
                let now = Instant::now();
                let batch = batches.entry(place).or_insert(Batch { began: now, due: now, items: Vec::new() });
                batch.due = (now + QUIET.0).min(batch.began + QUIET.1);
                batch.items.push((at, item));
            }
            Some(written) = writes.next() => {
                let (place, items, result): (Place, usize, Result<()>) = written;
                backlog.release(&place.0, items);
                writing.remove(&place);
                // A missing right holds for every source.
                if let Err(error) = result && (!error.is_forbidden() || !std::mem::replace(&mut warned, true)) {
                    tracing::warn!("a source's history misses a change: {error}");
                }
            }
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let now = Instant::now();
                let ripe = batches.extract_if(.., |place, batch| batch.due <= now && writing.insert(place.clone()));
                writes.extend(ripe.map(|(place, batch)| write(place, batch)));
            }
        }
    }
}

fn note_dropped(namespace: &str, id: &SourceId) {
    tracing::debug!(namespace, source = %id, "its journal misses an entry: too many are waiting");
}

async fn keep(context: &Context, (namespace, id): Place, batch: Batch) -> Result<()> {
    let mut result = Ok(());
    for attempt in (0..TRIES).take_while(|_| context.leads(&namespace)) {
        tokio::time::sleep(QUIET.0 * attempt).await;
        result = write(&context.cluster, &namespace, &id, &batch.items).await;
        if !result.as_ref().is_err_and(|error| !error.is_forbidden()) {
            break;
        }
    }
    result
}

async fn write(
    cluster: &Cluster,
    namespace: &str,
    id: &SourceId,
    items: &[(Timestamp, Item)],
) -> Result<()> {
    let stored = cluster.journal(namespace, id).await?;
    let Some(known) = stored
        .as_ref()
        .map_or(Some(Journal::default()), Journal::read)
    else {
        return Ok(());
    };
    let keys = if id.kind().keyed() {
        cluster.keyring(namespace).await
    } else {
        Keyring::default()
    };
    let mut journal = with_items(known.clone(), id, items, &keys);
    let seen = items.last().map(|(at, _)| *at);
    if journal == known || known.seen == seen {
        return Ok(());
    }
    journal.seen = seen;
    if let Some(stored) = stored {
        let version = &stored["metadata"]["resourceVersion"];
        let patch = json!({ "metadata": { "resourceVersion": version, "annotations": { JOURNAL: journal.encode() } } });
        let path = Resource::REVISIONS.one(namespace, &journal::name(id));
        return cluster.merge_patch(&path, &patch, MANAGER).await.map(drop);
    }
    let path = Resource::v1("", id.kind().plural().unwrap_or_default()).one(namespace, id.name());
    if let Some(source) = cluster.get(&path).await? {
        let object = journal.object(id, source["metadata"]["uid"].as_str().unwrap_or_default());
        cluster
            .create(&Resource::REVISIONS.all(Some(namespace)), &object, MANAGER)
            .await?;
    }
    Ok(())
}

/// Contents go first, because the daemon may hear of a release before it has read what that delivered.
fn with_items(
    mut journal: Journal,
    id: &SourceId,
    items: &[(Timestamp, Item)],
    keys: &Keyring,
) -> Journal {
    let key = keys.current.as_ref().ok();
    let mut contents = Vec::<&Arc<Content>>::new();
    for (at, item) in items {
        if let Item::Content(content) = item
            && contents.last() != Some(&content)
        {
            journal.observe(id, content, key, *at);
            contents.push(content);
        }
    }
    for (at, item) in items {
        let Item::Fate(workload, fate) = item else {
            continue;
        };
        let whole = fate.new.as_ref().and_then(|entry| {
            let content = contents
                .iter()
                .rfind(|it| entry.describes(id, it, keys) == Some(true))?;
            content.digest(id, &Keys::all(), key)
        });
        journal.note(workload, fate, whole.as_deref(), *at);
    }
    journal
}
