//! `trigger` and `recreate`: running a Job because its config changed.

use serde_json::Value;

use crate::{
    cluster::{Cluster, Resource, Result},
    plan::{Progress, Record, Subject, Task},
    source,
    workload::{
        MANAGER, Workload,
        job::{self, Original},
        job_from,
    },
};

/// The Job's name comes from the task, so a repeat finds it there and makes no second one.
pub async fn trigger(cluster: &Cluster, workload: &Workload, task: &Task) -> Result<Progress> {
    if let Some(cronjob) = live(cluster, workload).await? {
        let suffix = source::hex(&source::hash([&workload.uid, &task.cutoff.to_string()])[..4]);
        create(cluster, workload, &job_from(&cronjob, &format!("restamp-{suffix}"))).await?;
    }
    Ok(Progress::Finished)
}

/// The Job makes a suspended copy of itself, record and task included. The copy then deletes the Job, creates it again
/// without the task, and deletes itself. Whichever of the two exists after a crash carries on.
pub async fn recreate(cluster: &Cluster, subject: &Subject) -> Result<Progress> {
    let workload = &subject.workload;
    let continuing = Ok(Progress::Continuing("running it again, by way of a suspended copy".to_owned()));
    let Some(object) = live(cluster, workload).await? else { return continuing };
    let Some(original) = Original::of(&workload.annotations) else {
        create(cluster, workload, &job::suspended_copy(&object)).await?;
        return continuing;
    };
    let path = Resource::JOBS.one(&workload.namespace, &original.name);
    match cluster.get(&path).await? {
        Some(found) if found["metadata"]["uid"] == *original.uid => cluster.delete(&path, &original.uid).await?,
        Some(_) => cluster.delete(&Resource::JOBS.one(&workload.namespace, &workload.id.name), &workload.uid).await?,
        None => {
            let mut record = subject.stored.record().cloned().unwrap_or_else(Record::default);
            record.task = None;
            create(cluster, workload, &job::restored(&object, &original, record.encode())).await?;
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
    match cluster.create(&Resource::JOBS.all(Some(&workload.namespace)), job, MANAGER).await {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
