//! One look at a namespace's copies: those that are gone are made again, and the rest get owners or go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{RARELY, kinds};
use crate::{
    cluster::{Error, MANAGED_BY, Resource, Result, copies::CopyError},
    daemon::{Context, Input, report::Reporter},
    pin::{Digest, ListedCopy, Pin},
    plan::{
        Subject,
        collection::{Fate, Names, OWNERLESS_GRACE},
    },
    reconcile::{Notice, NoticeKind},
    record::time::after,
    source::Keyring,
};

/// How soon a copy that could not be made again is tried again.
const WHILE_LOST: Duration = Duration::from_secs(15);

/// What one look leaves for the next.
#[derive(Default)]
pub struct Memory {
    /// By the copy's UID: since when nothing has named it.
    unnamed: BTreeMap<String, Timestamp>,
    /// The copies whose loss has been reported.
    lost: BTreeSet<Digest>,
}

pub struct Sweep<'a> {
    pub context: &'a Context,
    pub reporter: &'a Reporter,
    pub namespace: &'a str,
}

impl Sweep<'_> {
    /// Returns how soon to look again, or `None` if the namespace has neither copies nor pins.
    pub async fn run(&self, memory: &mut Memory) -> Result<Option<Duration>> {
        let cluster = &self.context.cluster;
        let mut copies = Vec::new();
        for kind in kinds(self.context) {
            copies.extend(cluster.list_copies(Some(self.namespace), kind).await?);
        }
        let (subjects, keys) = self.workloads().await?;
        let mut names = Names::default();
        for subject in &subjects {
            names.add_workload(subject);
        }
        // Without the whole picture nothing may go, but a template's copy can still be made again.
        let listed = self.add_revisions_and_pods(&mut names).await;

        let mut missing = names.missing(&copies);
        missing.retain(|pin| kinds(self.context).any(|kind| kind == pin.source.kind()));
        if copies.is_empty() && missing.is_empty() {
            return listed.map(|()| None);
        }
        let mut within = RARELY;
        let reported = std::mem::take(&mut memory.lost);
        for pin in missing {
            if let Err(why) = self.remake(&pin, &subjects, &keys).await {
                if !reported.contains(&pin.digest) {
                    self.report_loss(&pin, &why, &subjects);
                }
                memory.lost.insert(pin.digest);
                within = WHILE_LOST;
            } else {
                let (namespace, name) = (self.namespace, pin.digest.copy_name());
                tracing::warn!(
                    namespace,
                    "the copy {name} of {} was gone, and has been made again",
                    pin.source
                );
            }
        }

        let (now, unnamed) = (Timestamp::now(), std::mem::take(&mut memory.unnamed));
        let mut outcome = listed.clone();
        for copy in copies
            .iter()
            .filter(|copy| listed.is_ok() || names.has(copy))
        {
            let since = unnamed.get(&copy.uid).copied().unwrap_or(now);
            let done = match names.judge(copy, since, now) {
                Fate::Keep => Ok(()),
                Fate::Adopt(pin, owners) => self.adopt(copy, &pin, &owners).await,
                Fate::DeleteAt(due) => {
                    memory.unnamed.insert(copy.uid.clone(), since);
                    within = within.min(due.duration_since(now).unsigned_abs());
                    Ok(())
                }
                Fate::Delete => self.delete(copy).await,
            };
            outcome = outcome.and(done);
        }
        outcome.map(|()| Some(within))
    }

    /// The workloads as the daemon's watches have them, and the namespace's HMAC keys.
    async fn workloads(&self) -> Result<(Vec<Arc<Subject>>, Keyring)> {
        let (reply, answer) = oneshot::channel();
        self.context
            .send(Input::Survey(self.namespace.to_owned(), reply))
            .await;
        answer
            .await
            .map_err(|_| Error::Other("the daemon is stopping".to_owned()))
    }

    /// In the order in which a name spreads, so that it cannot slip between two lists.
    async fn add_revisions_and_pods(&self, names: &mut Names) -> Result<()> {
        let (cluster, namespace) = (&self.context.cluster, Some(self.namespace));
        let not_ours = format!("{}!={}", MANAGED_BY.0, MANAGED_BY.1);
        for (kind, path) in [
            ("ReplicaSet", Resource::REPLICA_SETS.all(namespace)),
            (
                "ControllerRevision",
                Resource::REVISIONS.matching(namespace, &not_ours),
            ),
        ] {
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
        cluster
            .list_metadata(&Resource::PODS.all(namespace), add)
            .await
            .map(drop)
    }

    /// Makes a copy again, from the source if that still has the content, or else from a snapshot.
    async fn remake(
        &self,
        pin: &Pin,
        subjects: &[Arc<Subject>],
        keys: &Keyring,
    ) -> Result<(), String> {
        let cluster = &self.context.cluster;
        let mut slots = subjects.iter().flat_map(|subject| subject.slots());
        if let Some(slot) = slots.find(|slot| slot.pin() == *pin) {
            let filled = cluster.fill_slot(self.namespace, &slot).await;
            return filled.map(drop).map_err(|error| error.to_string());
        }
        let pinned = subjects
            .iter()
            .filter(|subject| subject.pins().get(&pin.source) == Some(pin.digest));
        let entries: Vec<_> = pinned
            .filter_map(|subject| subject.stored.record()?.sources().get(&pin.source))
            .collect();
        // A Secret's pin may have been made with the key before this one.
        let candidates: Vec<_> = if pin.source.kind().keyed() {
            keys.all().map(Some).collect()
        } else {
            vec![None]
        };
        for key in candidates {
            match cluster.ensure_pin(self.namespace, pin, key, false).await {
                Ok(()) => return Ok(()),
                Err(CopyError::Changed) => {}
                Err(error) => return Err(error.to_string()),
            }
            for entry in &entries {
                let copy = cluster
                    .copy_of_snapshot(self.namespace, &pin.source, entry, keys, key)
                    .await;
                if let Some(copy) = copy
                    .map_err(|error| error.to_string())?
                    .filter(|copy| copy.pin() == pin)
                {
                    let created = cluster.create_copy(self.namespace, &copy, false).await;
                    return created.map_err(|error| error.to_string());
                }
            }
        }
        Err("the source has changed, and no snapshot has all of that content".to_owned())
    }

    fn report_loss(&self, pin: &Pin, why: &str, subjects: &[Arc<Subject>]) {
        self.context.runtime.metrics.errors("copy").inc();
        let message = format!(
            "the copy {} of {} is gone, so pods that read it cannot start or restart: {why}",
            pin.digest.copy_name(),
            pin.source
        );
        tracing::warn!(namespace = self.namespace, "{message}");
        let advice = format!(
            "{message}; `restamp proceed KIND/NAME` and `restamp restart KIND/NAME` pin its present content"
        );
        let notice = Notice::new(NoticeKind::CopyLost, advice).about(&[pin.source.clone()].into());
        for subject in subjects
            .iter()
            .filter(|subject| subject.template_pins().get(&pin.source) == Some(pin.digest))
        {
            self.reporter.tell(subject, &notice);
        }
    }

    /// Anybody could have made an object of that name, so one without an owner is checked first.
    async fn adopt(
        &self,
        copy: &ListedCopy,
        pin: &Pin,
        owners: &[serde_json::Value],
    ) -> Result<()> {
        let cluster = &self.context.cluster;
        // A Secret's copy cannot be checked once its HMAC key has been replaced, and a slot's name says nothing of its data.
        if copy.owners.is_empty()
            && !copy.kind.keyed()
            && !copy.is_slot
            && cluster
                .read_copy(self.namespace, pin, None)
                .await?
                .is_none()
        {
            let expired = copy
                .created
                .is_none_or(|created| Timestamp::now() >= after(created, OWNERLESS_GRACE));
            return if expired {
                self.delete(copy).await
            } else {
                Ok(())
            };
        }
        cluster
            .add_copy_owners(self.namespace, pin, owners)
            .await
            .map(drop)
    }

    async fn delete(&self, copy: &ListedCopy) -> Result<()> {
        if self.context.leads(self.namespace) {
            self.context.cluster.delete_copy(copy).await?;
            tracing::info!(
                namespace = self.namespace,
                "deleted the copy {}, which no pod can use",
                copy.digest.copy_name()
            );
        }
        Ok(())
    }
}
