//! `trigger` and `recreate`: running a Job because its config changed.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    cluster::{Cluster, Resource, Result},
    plan::Subject,
    policy::reloader,
    record::{Progress, Record, Task},
    source,
    workload::{
        MANAGER, Workload,
        job::{self, Original},
        job_from,
    },
};

/// How much sooner than we Reloader may have seen a change, with the clocks' difference.
const RELOADERS_LEAD: SignedDuration = SignedDuration::from_secs(10);

/// The Job's name comes from the task, so a repeat finds it there and makes no second one.
pub async fn trigger(cluster: &Cluster, subject: &Subject, task: &Task) -> Result<Progress> {
    let workload = &subject.workload;
    if let Some(cronjob) = live(cluster, workload).await?
        && !ran_under_reloader(cluster, subject).await?
    {
        let suffix = source::hex(&source::hash([&workload.uid, &task.cutoff.to_string()])[..4]);
        create(
            cluster,
            workload,
            &job_from(&cronjob, &format!("restamp-{suffix}")),
        )
        .await?;
    }
    Ok(Progress::Finished)
}

/// Whether a Reloader that was still running has started a Job for this very change, as it does during a cut-over.
async fn ran_under_reloader(cluster: &Cluster, subject: &Subject) -> Result<bool> {
    let Workload { namespace, uid, .. } = &subject.workload;
    let Some(restart) = subject.stored.record().and_then(|record| record.restart()) else {
        return Ok(false);
    };
    let recent = |job: &Value| {
        let created = job["metadata"]["creationTimestamp"]
            .as_str()
            .and_then(|text| text.parse::<Timestamp>().ok());
        created.is_some_and(|created| restart.since.duration_since(created) < RELOADERS_LEAD)
    };
    let keep = |job: &Value| job["metadata"]["ownerReferences"][0]["uid"] == **uid && recent(job);
    let jobs = match cluster
        .list_whole(&Resource::JOBS.all(Some(namespace)), keep)
        .await
    {
        Err(error) if error.is_forbidden() => return Ok(false),
        jobs => jobs?,
    };
    for id in &restart.sources {
        let Some(plural) = id.kind().plural().filter(|_| !jobs.is_empty()) else {
            return Ok(false);
        };
        let source = cluster
            .get(&Resource::v1("", plural).one(namespace, id.name()))
            .await?;
        if !source.is_some_and(|source| jobs.iter().any(|job| reloader::ran_with(job, id, &source)))
        {
            return Ok(false);
        }
    }
    Ok(!restart.sources.is_empty())
}

/// The Job makes a suspended copy of itself, record and task included. The copy then deletes the Job, creates it again
/// without the task, and deletes itself. Whichever of the two exists after a crash carries on.
pub async fn recreate(cluster: &Cluster, subject: &Subject) -> Result<Progress> {
    let workload = &subject.workload;
    let continuing = Ok(Progress::Continuing(
        "running it again, by way of a suspended copy".to_owned(),
    ));
    let Some(object) = live(cluster, workload).await? else {
        return continuing;
    };
    let Some(original) = Original::of(&workload.annotations) else {
        create(cluster, workload, &job::suspended_copy(&object)).await?;
        return continuing;
    };
    let path = Resource::JOBS.one(&workload.namespace, &original.name);
    match cluster.get(&path).await? {
        Some(found) if found["metadata"]["uid"] == *original.uid => {
            cluster.delete(&path, &original.uid).await?
        }
        Some(_) => {
            cluster
                .delete(
                    &Resource::JOBS.one(&workload.namespace, &workload.id.name),
                    &workload.uid,
                )
                .await?
        }
        None => {
            let mut record = subject
                .stored
                .record()
                .cloned()
                .unwrap_or_else(Record::default);
            record.end_task();
            create(
                cluster,
                workload,
                &job::restored(&object, &original, record.encode()),
            )
            .await?;
        }
    }
    continuing
}

/// The object, unless it has been deleted or replaced since it was seen.
async fn live(cluster: &Cluster, workload: &Workload) -> Result<Option<Value>> {
    let object = cluster.workload(&workload.namespace, &workload.id).await?;
    Ok(object.filter(|object| object["metadata"]["uid"] == *workload.uid))
}

async fn create(cluster: &Cluster, workload: &Workload, job: &Value) -> Result<()> {
    match cluster
        .create(&Resource::JOBS.all(Some(&workload.namespace)), job, MANAGER)
        .await
    {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
