//! Looking after the copies that pins name: making them for a delivery, and tending them afterwards.
//!
//! Tending runs beside the reconciler, so no restart waits for it. Namespaces take turns at it.

mod sweep;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{sync::Notify, time::Instant};

use super::{Context, report::Reporter, work_queue::Turns};
use crate::{
    cluster::{Error, copies::CopyError},
    pin::{Pin, Slot},
    plan::{self, Subject, collection},
    reconcile::Copied,
    record::Earlier,
    source::{Content, Keyring, SourceId, SourceKind},
};

const KINDS: [SourceKind; 2] = [SourceKind::ConfigMap, SourceKind::Secret];
const TRIES: u32 = 3;
const RETRY: Duration = Duration::from_millis(500);
/// A namespace is looked at this soon after something has happened, and then ever more rarely.
const SOON: Duration = Duration::from_millis(500);
const RARELY: Duration = Duration::from_mins(5);
/// The daemon rests this many times as long as it took to tend a namespace, before it tends that one again.
const REST: u32 = 4;

/// Makes sure of the copies that a delivery to `subject` is about to pin.
pub async fn make(
    context: &Context,
    subject: &Subject,
    pins: Vec<Pin>,
    slots: Vec<Slot>,
    keys: &Keyring,
) -> Copied {
    let mut copied = Copied::default();
    if context.settings.dry_run {
        return copied;
    }
    for pin in pins {
        let mut made = make_one(context, subject, &pin, keys).await;
        for _ in 1..TRIES {
            let passing = |code: u16| matches!(code, 409 | 429 | 500..);
            if !matches!(&made, Err(CopyError::Api(error)) if error.code().is_none_or(passing)) {
                break;
            }
            tokio::time::sleep(RETRY).await;
            made = make_one(context, subject, &pin, keys).await;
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
        if let Err(error) = context
            .cluster
            .fill_slot(&subject.workload.namespace, &slot)
            .await
        {
            context.runtime.metrics.errors("copy").inc();
            copied.failed.push((source.clone(), error.to_string()));
        }
    }
    copied
}

/// With the workload among its owners, a shared copy cannot go with the other readers.
async fn make_one(
    context: &Context,
    subject: &Subject,
    pin: &Pin,
    keys: &Keyring,
) -> Result<(), CopyError> {
    let (cluster, namespace) = (&context.cluster, &subject.workload.namespace);
    cluster
        .ensure_pin(namespace, pin, keys.current.as_ref().ok(), false)
        .await?;
    if subject.pins().get(&pin.source) == Some(pin.digest) {
        return Ok(());
    }
    let owner = [collection::owner_reference(&subject.workload)];
    match cluster.add_copy_owners(namespace, pin, &owner).await {
        Ok(false) => Err(Error::Other("the copy was deleted at once".to_owned()).into()),
        // A copy without this owner still serves, and tending tries again.
        Ok(true) | Err(_) => Ok(()),
    }
}

/// Finds the copies that a rollback of `subject` is about to pin. One that was never made, or is gone,
/// is made from its snapshot. One whose certificate has expired is no way back.
pub async fn find_earlier(
    context: &Context,
    subject: &Subject,
    sources: &BTreeMap<SourceId, Earlier>,
    keys: &Keyring,
) -> Copied {
    let (cluster, namespace) = (&context.cluster, &subject.workload.namespace);
    let find =
        async |id: &SourceId, earlier: &Earlier| -> Result<Option<(Pin, Content)>, CopyError> {
            if let Some(digest) = earlier.pin {
                let pin = Pin {
                    source: id.clone(),
                    digest,
                };
                let object = cluster.copy_object(namespace, &pin).await?;
                let mut candidates = keys.all().map(Some).chain([None]);
                let read = |object| candidates.find_map(|key| pin.read(&object, key));
                if let Some(content) = object.and_then(read) {
                    return Ok(Some((pin, content)));
                }
            }
            let key = keys.current.as_ref().ok();
            let Some(copy) = cluster
                .copy_of_snapshot(namespace, id, &earlier.entry, keys, key)
                .await?
            else {
                return Ok(None);
            };
            cluster.ensure_copy(namespace, &copy, false).await?;
            let content = copy.pin().read(copy.object(), key);
            Ok(content.map(|content| (copy.pin().clone(), content)))
        };
    let mut copied = Copied::default();
    for (id, earlier) in sources {
        match find(id, earlier).await {
            Ok(Some((pin, content))) => {
                match plan::expired_since(subject, id, &earlier.entry, &content, Timestamp::now()) {
                    Some(why) => copied.failed.push((id.clone(), why)),
                    None => copied.found.push(pin),
                }
            }
            Ok(None) => copied.failed.push((
                id.clone(),
                "that content has neither a copy nor a snapshot".to_owned(),
            )),
            Err(error) => copied.failed.push((id.clone(), error.to_string())),
        }
    }
    copied
}

/// When each namespace that has copies or pins is looked at next.
#[derive(Clone, Default)]
pub struct Agenda(Arc<(Mutex<BTreeMap<String, Visit>>, Notify)>);

#[derive(Clone, Copy)]
struct Visit {
    due: Instant,
    gap: Duration,
    not_before: Instant,
    /// Whether something has happened since the last look began.
    stirred: bool,
    under_way: bool,
}

impl Agenda {
    fn visits(&self) -> MutexGuard<'_, BTreeMap<String, Visit>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the namespace looked at soon, because a copy or a pin has come or gone.
    pub fn stir(&self, namespace: &str) {
        let now = Instant::now();
        let first = Visit {
            due: now + SOON,
            gap: SOON,
            not_before: now,
            stirred: true,
            under_way: false,
        };
        let mut visits = self.visits();
        let visit = visits.entry(namespace.to_owned()).or_insert(first);
        visit.due = visit.due.min(first.due).max(visit.not_before);
        (visit.gap, visit.stirred) = (SOON, true);
        self.0.1.notify_one();
    }

    /// Waits for the next namespace that is due.
    async fn next(&self) -> String {
        loop {
            let first = self
                .visits()
                .iter()
                .filter(|(_, visit)| !visit.under_way)
                .map(|(name, visit)| (visit.due, name))
                .min()
                .map(|(due, name)| (due, name.clone()));
            match first {
                Some((due, name)) if due <= Instant::now() => {
                    self.visits()
                        .entry(name.clone())
                        .and_modify(|visit| (visit.stirred, visit.under_way) = (false, true));
                    return name;
                }
                Some((due, _)) => drop(tokio::time::timeout_at(due, self.0.1.notified()).await),
                None => self.0.1.notified().await,
            }
        }
    }

    /// `within` is how soon the namespace needs another look, or `None` if it has nothing to tend.
    fn visited(&self, namespace: &str, took: Duration, within: Option<Duration>) {
        let mut visits = self.visits();
        let Some(visit) = visits.get_mut(namespace) else {
            return;
        };
        visit.under_way = false;
        if within.is_none() && !visit.stirred {
            visits.remove(namespace);
            return;
        }
        if !visit.stirred {
            visit.gap = (visit.gap * 2).min(RARELY);
        }
        let now = Instant::now();
        visit.not_before = now + (took * REST).min(RARELY);
        visit.due = (now + visit.gap.min(within.unwrap_or(RARELY))).max(visit.not_before);
    }
}

pub fn start(context: &Context, reporter: Arc<Reporter>) {
    if context.settings.pin.pinning && !context.settings.dry_run {
        context.runtime.metrics.errors("copy");
        tokio::spawn(find_copies(context.clone()));
        tokio::spawn(tend(context.clone(), reporter));
    }
}

/// The kinds of which this daemon makes copies.
fn kinds(context: &Context) -> impl Iterator<Item = SourceKind> {
    let settings = &context.settings;
    KINDS
        .into_iter()
        .filter(|kind| settings.pin.copies(*kind) && settings.rules.reads(*kind))
}

/// A watch says nothing of copies that were left behind before it began.
async fn find_copies(context: Context) {
    loop {
        for scope in &context.scopes {
            for kind in kinds(&context) {
                match context
                    .cluster
                    .namespaces_with_copies(scope.as_deref(), kind)
                    .await
                {
                    Ok(mut namespaces) => {
                        namespaces.retain(|name| !context.copies.visits().contains_key(name));
                        for namespace in namespaces {
                            context.copies.stir(&namespace);
                        }
                    }
                    Err(error) => tracing::warn!("cannot list the pinned copies: {error}"),
                }
            }
        }
        tokio::time::sleep(RARELY).await;
    }
}

async fn tend(context: Context, reporter: Arc<Reporter>) {
    let mut memories = BTreeMap::<String, sweep::Memory>::new();
    let (turns, mut visits) = (Turns::new(1), FuturesUnordered::new());
    let visit = async |namespace: String, mut memory: sweep::Memory| {
        let _turn = turns.take(&namespace).await;
        let began = Instant::now();
        let mut within = Some(RARELY);
        if context.leads(&namespace) {
            let sweep = sweep::Sweep {
                context: &context,
                reporter: &reporter,
                namespace: &namespace,
            };
            let swept = Box::pin(sweep.run(&mut memory)).await;
            within = swept.unwrap_or_else(|error| {
                context.runtime.metrics.errors("copy").inc();
                tracing::warn!(namespace, "cannot tend the pinned copies: {error}");
                Some(RARELY)
            });
        }
        context.copies.visited(&namespace, began.elapsed(), within);
        within.map(|_| (namespace, memory))
    };
    loop {
        tokio::select! {
            namespace = context.copies.next() => {
                let memory = memories.remove(&namespace).unwrap_or_default();
                visits.push(visit(namespace, memory));
            }
            Some(remembered) = visits.next() => memories.extend(remembered),
        }
    }
}
