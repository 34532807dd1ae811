//! One look at a namespace's store: copies that are lost are made again, and what nothing names goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::oneshot, time::Instant};

use super::{Agenda, LEAST_REST, RARELY, REST, Store, back_off, copies::remake, makeshift};
use crate::{
    cluster::{
        Error, Event, MANAGED_BY, Resource, Result, Watch,
        copies::{self, CopyError},
        with_query,
    },
    daemon::Input,
    history::{Delivery, delivery, snapshot},
    pin::{self, Digest, Pin},
    plan::{
        Subject,
        collection::{Collector, Item, Names, Room},
    },
    reconcile::{Notice, NoticeKind, Survey},
    source::{Keyring, SourceKind},
};

/// The longest wait until another look, while a copy is lost or another daemon leads.
const WHILE_LOST: Duration = Duration::from_secs(15);

/// What one look leaves for the next.
#[derive(Default)]
pub struct Memory {
    collector: Collector,
    /// The copies whose loss has been reported.
    lost: BTreeSet<Digest>,
    /// How many looks in a row have asked for another.
    polls: u32,
    pub found_no_workload: bool,
}

/// A copy, a ConfigMap's snapshot, or the holder of a Secret's.
struct Listed {
    item: Item,
    is_makeshift: bool,
    path: String,
    /// Its UID and its owners.
    metadata: Value,
}

impl Store {
    /// Collects in a namespace, and plans the next look if no event would ask for it.
    pub(super) async fn collect(self: &Arc<Self>, namespace: &str, memory: &mut Memory) {
        let poll = back_off(memory.polls);
        let again = if !self.context.roles.keeps(namespace) {
            memory.found_no_workload = true;
            None
        } else if self.context.leads(namespace) {
            let looked = self.look(namespace, memory, poll).await;
            looked.unwrap_or_else(|error| {
                self.context.runtime.metrics.errors("copy").inc();
                self.report(namespace, "cannot collect old config", &error);
                Some(poll)
            })
        } else {
            Some(poll.min(WHILE_LOST))
        };
        memory.polls = again.map_or(0, |_| memory.polls.saturating_add(1));
        self.plan(namespace, |agenda| {
            if agenda.collect_at.is_some() {
                memory.polls = 0;
            }
            if let Some(again) = again {
                agenda.collect_by(Instant::now() + again);
            }
        });
    }

    /// Returns how soon to look again.
    async fn look(
        self: &Arc<Self>,
        namespace: &str,
        memory: &mut Memory,
        poll: Duration,
    ) -> Result<Option<Duration>> {
        let cluster = &self.context.cluster;
        let listed = self.list(namespace).await?;
        let stored: Vec<_> = listed.iter().map(|it| it.item.clone()).collect();
        let Survey {
            subjects,
            keys,
            has_refused,
        } = self.workloads(namespace).await?;
        memory.found_no_workload = subjects.is_empty();
        self.plan(namespace, |agenda| {
            let uids: BTreeSet<_> = subjects.iter().map(|it| &it.workload.uid).collect();
            agenda.pinned.retain(|uid, _| uids.contains(uid));
            let rest = REST.saturating_mul(subjects.len().try_into().unwrap_or(u32::MAX));
            agenda.rest_until = Some(Instant::now() + rest.clamp(LEAST_REST, RARELY));
        });
        let mut names = Names::default();
        for subject in &subjects {
            names.add_workload(subject);
        }
        // Without the whole picture nothing may go, but a template's copy can still be made again.
        let named = self.add_names(namespace, &subjects, &stored, &mut names);
        let named = named.await;
        let real = listed.iter().filter(|it| !it.is_makeshift);
        let missing = names.missing(&real.map(|it| it.item.clone()).collect::<Vec<_>>());
        self.repair(namespace, missing, &subjects, &keys, &mut memory.lost)
            .await;
        named?;
        // Nobody knows what the records of the refused workloads name.
        if has_refused {
            return Ok(Some(poll));
        }

        let mut lack = BTreeMap::new();
        if stored.iter().any(|item| item.kind.is_some()) {
            let quotas = cluster.quotas(namespace).await?;
            let lacks = |kind| Some((kind, Room::of(&quotas, kind)?.lack));
            lack.extend(self.copied_kinds().filter_map(lacks));
        }
        let now = Timestamp::now();
        let sweep = memory.collector.sweep(&names, &stored, lack, now);
        let mut outcome = Ok(());
        for listed in listed.iter().take_while(|_| self.context.leads(namespace)) {
            let Listed { path, metadata, .. } = listed;
            let done = if sweep.delete.contains(&listed.item.digest) {
                tracing::debug!(namespace, "deleting {path}");
                let uid = metadata["uid"].as_str().unwrap_or_default();
                cluster.delete(path, uid).await
            } else {
                cluster.drop_owners(path, metadata).await
            };
            let kind = listed.item.kind.unwrap_or(SourceKind::ConfigMap);
            outcome = outcome.and(done.map_err(|error| copies::discreet(kind, error)));
        }
        let waits = [
            sweep.due.map(|due| due.duration_since(now).unsigned_abs()),
            sweep.must_poll.then(|| poll.max(LEAST_REST)),
            (!memory.lost.is_empty()).then(|| poll.min(WHILE_LOST)),
        ];
        outcome.map(|()| waits.into_iter().flatten().min())
    }

    /// Where this daemon stores each kind of copy, and with `None` snapshots: a resource and a label selector.
    fn places(&self) -> Vec<(Option<SourceKind>, Resource, String)> {
        let of_kind = |kind| (Some(kind), copies::resource(kind), copies::selector());
        let snapshots = || (None, Resource::REVISIONS, snapshot::selector());
        let copies = self.copied_kinds().map(of_kind);
        copies.chain(self.keeps_history().then(snapshots)).collect()
    }

    /// All that this daemon stores in `namespace`. No data is read.
    async fn list(&self, namespace: &str) -> Result<Vec<Listed>> {
        let mut all = Vec::new();
        for (kind, resource, selector) in self.places() {
            let read = |object: Value| {
                let metadata = &object["metadata"];
                let name = metadata["name"].as_str()?;
                let digest = match kind {
                    Some(_) => Digest::from_copy_name(name)?,
                    None => snapshot::digest_in(name)?,
                };
                let (uid, owners) = (&metadata["uid"], &metadata["ownerReferences"]);
                Some(Listed {
                    item: Item::read(digest, kind, metadata)?,
                    is_makeshift: pin::is_makeshift(metadata),
                    path: resource.one(namespace, name),
                    metadata: serde_json::json!({ "uid": uid, "ownerReferences": owners }),
                })
            };
            let path = resource.matching(Some(namespace), &selector);
            match self.context.cluster.list_metadata(&path, read).await {
                // The writer tells of that, and then there are no snapshots to collect.
                Err(error) if error.is_forbidden() && kind.is_none() => {}
                listed => all.extend(listed?),
            }
        }
        Ok(all)
    }

    /// The workloads as the daemon's watches have them, and the namespace's HMAC keys.
    async fn workloads(&self, namespace: &str) -> Result<Survey> {
        let (reply, answer) = oneshot::channel();
        let survey = Input::Survey(namespace.to_owned(), reply);
        self.context.send(survey).await;
        let stopping = |_| Error::Other("the daemon is stopping".to_owned());
        answer.await.map_err(stopping)
    }

    /// Lists in the order in which a name spreads, so that it cannot slip between two lists.
    async fn add_names(
        &self,
        namespace: &str,
        subjects: &[Arc<Subject>],
        stored: &[Item],
        names: &mut Names,
    ) -> Result<()> {
        let (cluster, namespace) = (&self.context.cluster, Some(namespace));
        let has_copies = stored.iter().any(|item| item.kind.is_some());
        if has_copies {
            let not_ours = format!("{}!={}", MANAGED_BY.0, MANAGED_BY.1);
            let revisions = Resource::REVISIONS.matching(namespace, &not_ours);
            let sets = Resource::REPLICA_SETS.all(namespace);
            for (kind, path) in [("ReplicaSet", sets), ("ControllerRevision", revisions)] {
                let add = |object| {
                    names.add_revision(kind, &object);
                    None::<()>
                };
                cluster.list(&path, add).await?;
            }
            let add = |pod| {
                names.add_pod(&pod);
                None::<()>
            };
            let pods = Resource::PODS.all(namespace);
            cluster.list_metadata(&pods, add).await?;
        }
        if !stored.is_empty() {
            let label = |subject: &Arc<Subject>| delivery::label(&subject.workload.id);
            let known: BTreeSet<_> = subjects.iter().map(label).collect();
            let add = |object: Value| {
                let (delivery, labels) = (Delivery::of(&object)?, &object["metadata"]["labels"]);
                let is_known = known.contains(labels[delivery::OF].as_str()?);
                names.add_delivery(is_known, &delivery.pins, delivery.sources.values());
                None::<()>
            };
            let deliveries = Resource::REVISIONS.matching(namespace, delivery::OF);
            cluster.list(&deliveries, add).await?;
        }
        Ok(())
    }

    /// Makes the `missing` copies again, and leaves in `lost` those that it could not.
    async fn repair(
        &self,
        namespace: &str,
        missing: Vec<Pin>,
        subjects: &[Arc<Subject>],
        keys: &Keyring,
        lost: &mut BTreeSet<Digest>,
    ) {
        let reported = std::mem::take(lost);
        for pin in missing {
            let (name, source) = (pin.digest.copy_name(), &pin.source);
            // A copy may have been made and pinned since the copies were listed.
            if !self.copied_kinds().any(|kind| kind == source.kind())
                || matches!(
                    self.context.cluster.has_copy(namespace, &pin).await,
                    Ok(true)
                )
            {
                continue;
            }
            let why = match remake(&self.context.cluster, namespace, &pin, subjects, keys).await {
                Ok(()) => {
                    tracing::warn!(namespace, "made the lost copy {name} of {source} again");
                    continue;
                }
                Err(CopyError::Changed) => "the source no longer has that content".to_owned(),
                Err(error) => error.to_string(),
            };
            lost.insert(pin.digest);
            if let Err(error) = makeshift::keep(&self.context.cluster, namespace, &pin, keys).await
            {
                tracing::warn!(
                    namespace,
                    "cannot put {source} in the place of {name}: {error}"
                );
            }
            if reported.contains(&pin.digest) {
                continue;
            }
            self.context.runtime.metrics.errors("copy").inc();
            let message = format!(
                "the copy {name} of {source} is gone, so new pods read the source itself, and old ones cannot restart: {why}"
            );
            tracing::warn!(namespace, "{message}");
            let advice = format!(
                "{message}; `restamp proceed KIND/NAME` and `restamp restart KIND/NAME` pin its present content"
            );
            let notice = Notice::new(NoticeKind::CopyLost, advice).about(&[source.clone()].into());
            for subject in subjects {
                if [subject.template_pins(), subject.pins()]
                    .iter()
                    .any(|it| it.get(source) == Some(pin.digest))
                {
                    self.reporter.tell(subject, &notice);
                }
            }
        }
    }

    /// No event tells of what lost its name before the daemon started.
    pub(super) async fn find_leftovers(self: Arc<Self>, scope: Option<String>) {
        for (_, resource, selector) in self.places() {
            // The API server's cache answers this, so etcd need not send every ConfigMap of the cluster.
            let all = resource.matching(scope.as_deref(), &selector);
            let cached = with_query(&all, "resourceVersion=0");
            let plan = |object: Value| {
                let namespace = object["metadata"]["namespace"].as_str()?;
                self.plan(namespace, Agenda::collect_soon);
                None::<()>
            };
            for failures in 0..super::TRIES {
                match self.context.cluster.list_metadata(&cached, plan).await {
                    Err(error) if !error.is_forbidden() || resource != Resource::REVISIONS => {
                        tracing::debug!("cannot list the stored config: {error}");
                    }
                    _ => break,
                }
                tokio::time::sleep(back_off(failures)).await;
            }
        }
    }

    /// Has history yield as soon as a quota gets tight.
    pub(super) async fn watch_quotas(self: Arc<Self>, scope: Option<String>) {
        let path = Resource::QUOTAS.all(scope.as_deref());
        let mut watch = Watch::objects(&self.context.cluster, path);
        // A quota changes with every pod too, so this keeps what each tight one last lacked.
        let mut tight = BTreeMap::new();
        loop {
            let (object, exists) = match watch.next().await {
                Ok(Event::Listed(object) | Event::Applied(object)) => (object, true),
                Ok(Event::Deleted(object)) => (object, false),
                Err(error) if error.is_forbidden() => {
                    tracing::debug!("copies do not yield to quotas: {error}");
                    tokio::time::sleep(RARELY).await;
                    continue;
                }
                _ => continue,
            };
            let quota: [Value; 1] = [serde_json::from_str(object.get()).unwrap_or_default()];
            let text = |field: &str| quota[0]["metadata"][field].as_str().unwrap_or_default();
            let rooms = self.copied_kinds().filter_map(|it| Room::of(&quota, it));
            let lack: u64 = rooms.map(|room| room.lack).sum();
            if lack == 0 || !exists {
                tight.remove(text("uid"));
            } else if tight.insert(text("uid").to_owned(), lack) < Some(lack) {
                self.plan(text("namespace"), Agenda::collect_now);
            }
        }
    }
}
