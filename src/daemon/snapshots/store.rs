//! Writing one delivery and its snapshots. Every step is safe to repeat.

use std::collections::{BTreeMap, HashSet};

use futures::future::join_all;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Args;
use crate::{
    cluster::{Cluster, Error, Resource, Result, with_query},
    history::{
        Delivery,
        delivery::{self, OF, Running, SAVED, Update},
        snapshot::{Place, Values},
    },
    record::Entry,
    source::{Keyring, SourceId},
    workload::{MANAGER, Revisions, Workload, WorkloadId, template::annotation_patch},
};

/// How many sources' values are held at a time.
const BATCH: usize = 4;

/// What one list of a namespace's deliveries says of all its workloads.
pub struct Survey {
    /// The identity that each workload's newest delivery was saved for.
    pub saved: HashSet<String>,
    /// The label of each workload that has a delivery.
    labels: HashSet<String>,
}

impl Survey {
    pub fn has_delivery_of(&self, id: &WorkloadId) -> bool {
        self.labels.contains(&delivery::label(id))
    }
}

pub async fn survey(cluster: &Cluster, namespace: &str) -> Result<Survey> {
    let head = |object: Value| {
        let (workload, number) = object["metadata"]["name"].as_str()?.rsplit_once('-')?;
        let identity = object["metadata"]["annotations"][SAVED]
            .as_str()
            .map(str::to_owned);
        let label = object["metadata"]["labels"][OF].as_str()?.to_owned();
        let number: u64 = number.parse().ok()?;
        Some((number, workload.to_owned(), identity, label))
    };
    let mut all = cluster
        .list_metadata(&Resource::REVISIONS.matching(Some(namespace), OF), head)
        .await?;
    all.sort();
    let (mut newest, mut labels) = (BTreeMap::new(), HashSet::new());
    for (_, workload, identity, label) in all {
        newest.insert(workload, identity);
        labels.insert(label);
    }
    let saved = newest.into_values().flatten().collect();
    Ok(Survey { saved, labels })
}

/// Returns why some snapshots could not be written.
///
/// A list by label makes the API server go through the whole namespace, so none is made for a delivery that `is_first`.
/// If that is wrong, creating the delivery fails with a conflict.
pub async fn write(
    cluster: &Cluster,
    args: &Args,
    running: &Running,
    identity: &str,
    is_first: bool,
) -> Result<Vec<Error>> {
    let (id, namespace) = (&running.id, running.namespace.as_str());
    let wanted: Vec<_> = (running.sources().iter())
        .filter_map(|(id, entry)| {
            Some(Wanted {
                id,
                entry,
                place: Place::of(id, entry)?,
            })
        })
        .filter(|wanted| args.snapshot_secrets || !wanted.place.secret)
        .collect();
    let mut batches = wanted.chunks(BATCH);
    let read = async |batch: &[Wanted<'_>]| {
        join_all(batch.iter().map(|wanted| wanted.read(cluster, namespace))).await
    };
    let keys = async {
        if wanted.iter().any(|wanted| wanted.place.secret) {
            cluster.keyring(namespace).await
        } else {
            Keyring::default()
        }
    };
    let list =
        Resource::REVISIONS.matching(Some(namespace), &format!("{OF}={}", delivery::label(id)));
    let earlier = async {
        if is_first {
            return Ok(Vec::new());
        }
        cluster.list_whole(&list, |_| true).await
    };
    // Sources are read before anything is written, because the next edit takes their content away for good.
    let mut batch = batches.next().unwrap_or_default();
    let (mut values, keys, object, listed) =
        tokio::join!(read(batch), keys, cluster.workload(namespace, id), earlier);
    let listed = listed?;
    let Some(object) = object?.filter(|object| object["metadata"]["uid"] == *running.uid) else {
        return Ok(Vec::new());
    };
    let workload = &Workload::read(id.kind, &object);
    let mut new = Delivery::new(running, id.kind.template_of(&object), Timestamp::now());
    let update = Update::new(workload, &new, &listed, args.history_limit.into());
    (new.number, new.changed) = (update.number, update.changed);
    let name = delivery::name(workload, new.number);
    let stored = if let Some(stored) = listed
        .iter()
        .find(|object| object["metadata"]["name"] == name)
    {
        stored.clone()
    } else {
        let delivery = new.object(workload, &revisions(cluster, workload).await?);
        cluster
            .create(
                &Resource::REVISIONS.all(Some(namespace)),
                &delivery,
                MANAGER,
            )
            .await?
    };

    let owners = owned_by(&stored);
    let (mut errors, mut complete) = (Vec::new(), true);
    while !batch.is_empty() {
        for (wanted, values) in batch.iter().zip(values) {
            let matching =
                |values: &Values| values.matches(wanted.id, wanted.entry, &keys) == Some(true);
            let values = values.map(|values| values.filter(matching));
            let kept = wanted.keep(cluster, namespace, values, &owners).await;
            complete &= matches!(kept, Ok(true));
            errors.extend(kept.err());
        }
        batch = batches.next().unwrap_or_default();
        values = read(batch).await;
    }
    // Only now, or a snapshot that both need could be collected in between.
    for old in listed.iter().map(|object| &object["metadata"]) {
        if let Some(name) = update.drop.iter().find(|name| old["name"] == **name) {
            cluster
                .delete(
                    &Resource::REVISIONS.one(namespace, name),
                    old["uid"].as_str().unwrap_or_default(),
                )
                .await?;
        }
    }
    if complete && stored["metadata"]["annotations"][SAVED] != identity {
        cluster
            .merge_patch(
                &Resource::REVISIONS.one(namespace, &name),
                &annotation_patch("", SAVED, Some(identity)),
                MANAGER,
            )
            .await?;
    }
    Ok(errors)
}

/// The metadata of the ControllerRevisions that may be `workload`'s, once there is one for its template.
async fn revisions(cluster: &Cluster, workload: &Workload) -> Result<Vec<Value>> {
    let keeps_them = workload.id.kind.revisions == Revisions::ControllerRevisions;
    let Some(selector) = workload.facts.selector.as_ref().filter(|_| keeps_them) else {
        return Ok(Vec::new());
    };
    if !workload.facts.observed {
        return Err(Error::Other(
            "its controller has not made its revision yet".to_owned(),
        ));
    }
    cluster
        .list_metadata(
            &Resource::REVISIONS.matching(Some(&workload.namespace), selector),
            |object| {
                let [name, uid, owners] =
                    ["name", "uid", "ownerReferences"].map(|field| &object["metadata"][field]);
                Some(json!({ "metadata": { "name": name, "uid": uid, "ownerReferences": owners } }))
            },
        )
        .await
}

struct Wanted<'a> {
    id: &'a SourceId,
    entry: &'a Entry,
    place: Place,
}

impl Wanted<'_> {
    async fn read(&self, cluster: &Cluster, namespace: &str) -> Result<Option<Values>> {
        let resource = if self.place.secret {
            Resource::SECRETS
        } else {
            Resource::CONFIG_MAPS
        };
        let object = cluster
            .get(&resource.one(namespace, self.id.name()))
            .await?;
        Ok(object.map(|object| Values::read(self.id.kind(), &object).only(&self.entry.keys)))
    }

    /// Has the delivery in `owners` keep the snapshot, which is made if need be. Returns whether there is one: the
    /// source may have changed again.
    async fn keep(
        &self,
        cluster: &Cluster,
        namespace: &str,
        values: Result<Option<Values>>,
        owners: &Value,
    ) -> Result<bool> {
        let (resource, owners) = if self.place.secret {
            let (name, holder) = self.place.holder(owners);
            let holder = own(
                cluster,
                namespace,
                &Resource::REVISIONS,
                &name,
                owners,
                || Ok(Some(holder)),
            )
            .await?;
            (Resource::SECRETS, owned_by(&holder.unwrap_or_default()))
        } else {
            (Resource::REVISIONS, owners.clone())
        };
        let new = || Ok(values?.map(|values| self.place.object(&values, &owners)));
        let kept = own(
            cluster,
            namespace,
            &resource,
            &self.place.name,
            &owners,
            new,
        )
        .await?;
        if kept.is_none() {
            tracing::debug!(namespace, source = %self.id, "it changed again before its snapshot was taken");
        }
        Ok(kept.is_some())
    }
}

/// The owner references of something that `revision`, a ControllerRevision, owns.
fn owned_by(revision: &Value) -> Value {
    let metadata = &revision["metadata"];
    json!([{ "apiVersion": "apps/v1", "kind": "ControllerRevision", "name": metadata["name"], "uid": metadata["uid"] }])
}

/// Adds `owners` to an object, or creates what `new` gives if it is missing. Returns the object, if there is one now.
async fn own(
    cluster: &Cluster,
    namespace: &str,
    resource: &Resource,
    name: &str,
    owners: &Value,
    new: impl FnOnce() -> Result<Option<Value>>,
) -> Result<Option<Value>> {
    let path = with_query(
        &resource.one(namespace, name),
        &format!("fieldManager={MANAGER}"),
    );
    // A strategic merge adds to the list, so workloads that share a snapshot do not conflict.
    let patch = json!({ "metadata": { "ownerReferences": owners } });
    let adopt = || async {
        let body = ("application/strategic-merge-patch+json", &patch);
        let (object, _warnings) = cluster.call(Method::PATCH, &path, Some(body)).await?;
        Ok::<_, Error>(Some(object))
    };
    match adopt().await {
        Err(error) if error.is_not_found() => {}
        result => return result,
    }
    let Some(object) = new()? else {
        return Ok(None);
    };
    match cluster
        .create(&resource.all(Some(namespace)), &object, MANAGER)
        .await
    {
        Err(error) if error.is_conflict() => adopt().await,
        result => result.map(Some),
    }
}
