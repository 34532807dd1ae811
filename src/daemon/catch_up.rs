//! The order in which a daemon reads again every source in use, after a start or a lost watch.
//!
//! Nearly all of them are as the records say, but only a read can prove that. So all are read: first in the namespaces
//! that have work in hand, and then in those whose sources were written last. What changed meanwhile is thus delivered
//! long before the last read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::{Context, Input, work_queue::WorkQueue};
use crate::{
    cluster::{Resource, with_query},
    reconcile::{Command, Read},
    record::Record,
    source::{SourceId, SourceKind},
};

/// Fewer reads than this are over before an order could be found.
const MANY: usize = 256;
/// The order is only a preference, so the reads do not wait long for it.
const RANKING: Duration = Duration::from_secs(10);
/// The longest that the next namespace waits for a free turn, so that no flood can stop the catching up.
const PATIENCE: Duration = Duration::from_millis(100);

type Reads = WorkQueue<(String, Command)>;

fn is_busy(record: &Record) -> bool {
    record.phase().open_trial().is_some()
        || record.waiting().is_some()
        || record.rejected().is_some()
        || record.unjudged().is_some()
        || record.task().is_some()
}

#[derive(Default)]
pub struct CatchUp {
    /// The reads that are held back, by namespace.
    held: Mutex<BTreeMap<String, BTreeSet<Read>>>,
    /// The namespaces in which a list has found a change that waits, is being judged or has failed.
    busy: Mutex<BTreeSet<String>>,
    /// Whether a watch of sources has begun anew, so that the next reads are of all of them.
    is_due: AtomicBool,
}

impl CatchUp {
    fn held(&self) -> MutexGuard<'_, BTreeMap<String, BTreeSet<Read>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn busy(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.busy.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_under_way(&self) -> bool {
        !self.held().is_empty()
    }

    /// Takes the reads out of one step's `commands`, if they are of all sources, many and of several namespaces.
    pub fn hold(
        self: &Arc<Self>,
        commands: &mut Vec<(String, Command)>,
        context: &Context,
        reads: &Reads,
    ) {
        let is_read = |command: &Command| matches!(command, Command::Read(_));
        let mut asking = commands.iter().filter(|(_, command)| is_read(command));
        let Some((first, _)) = asking.next() else {
            return;
        };
        if !self.is_due.swap(false, Ordering::Relaxed)
            || asking.clone().count() < MANY
            || asking.all(|(namespace, _)| namespace == first)
        {
            return;
        }
        let mut held = self.held();
        for (namespace, command) in commands.extract_if(.., |(_, command)| is_read(command)) {
            if let Command::Read(read) = command {
                held.entry(namespace).or_default().insert(read);
            }
        }
        tokio::spawn(Arc::clone(self).release_all(context.clone(), reads.clone()));
    }

    /// A namespace in which something happens waits no longer.
    pub fn hear(&self, input: &Input, reads: &Reads) {
        match input {
            Input::Source { namespace, id, .. } => {
                let read = Read::Source(id.clone());
                if self
                    .held()
                    .get(namespace)
                    .is_some_and(|it| it.contains(&read))
                {
                    self.release(namespace, reads);
                }
            }
            Input::Sources { kind, .. } if kind.plural().is_some() => {
                self.is_due.store(true, Ordering::Relaxed)
            }
            Input::Workload(subject, false) => self.release(&subject.workload.namespace, reads),
            Input::Workload(subject, true) if subject.stored.record().is_some_and(is_busy) => {
                self.busy().insert(subject.workload.namespace.clone());
            }
            _ => {}
        }
    }

    fn release(&self, namespace: &str, reads: &Reads) {
        for read in self.held().remove(namespace).unwrap_or_default() {
            reads.push(namespace, (namespace.to_owned(), Command::Read(read)));
        }
    }

    async fn release_all(self: Arc<Self>, context: Context, reads: Reads) {
        let busy = std::mem::take(&mut *self.busy());
        self.release_in_turn(busy, &reads).await;
        let kinds = [SourceKind::ConfigMap, SourceKind::Secret].into_iter();
        let kinds = kinds.filter(|kind| context.settings.rules.reads(*kind));
        let lists = kinds.flat_map(|kind| context.scopes.iter().map(move |scope| (kind, scope)));
        let lists = lists.map(|(kind, scope)| self.newest(&context, kind, scope.as_deref()));
        let lists = tokio::time::timeout(RANKING, join_all(lists)).await;
        let mut newest: Vec<_> = lists.into_iter().flatten().flatten().collect();
        newest.sort_by_key(|(_, version)| std::cmp::Reverse(*version));
        let mut order: Vec<_> = newest.into_iter().map(|(namespace, _)| namespace).collect();
        order.extend(self.held().keys().cloned());
        self.release_in_turn(order, &reads).await;
    }

    async fn release_in_turn(&self, namespaces: impl IntoIterator<Item = String>, reads: &Reads) {
        for namespace in namespaces {
            if self.held().contains_key(&namespace) {
                self.release(&namespace, reads);
                reads.spare_turn(Instant::now() + PATIENCE).await;
            }
        }
    }

    /// For each namespace, the version of the last write to a source of this kind whose read is held.
    async fn newest(
        &self,
        context: &Context,
        kind: SourceKind,
        scope: Option<&str>,
    ) -> BTreeMap<String, u64> {
        let mut newest = BTreeMap::new();
        let note = |object: Value| {
            let field = |name: &str| object["metadata"][name].as_str();
            let (namespace, version) = (
                field("namespace")?,
                field("resourceVersion")?.parse::<u64>().ok()?,
            );
            let read = Read::Source(SourceId::new(kind, field("name")?)?);
            if self.held().get(namespace)?.contains(&read) {
                let known = newest.entry(namespace.to_owned()).or_default();
                *known = version.max(*known);
            }
            None::<()>
        };
        // The API server answers this from its cache, without reading any data from etcd.
        let all = Resource::v1("", kind.plural().unwrap_or_default()).all(scope);
        let cached = with_query(&all, "resourceVersion=0");
        if let Err(error) = context.cluster.list_metadata(&cached, note).await {
            tracing::debug!("cannot tell which sources were written last: {error}");
        }
        newest
    }
}
