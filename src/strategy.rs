//! Carrying out what the core has decided.
//!
//! A delivery begins with one patch that holds the record, and for `rollout` and `restart` that is all of it. The
//! others leave a task in the record and go on in steps, each of which is safe to repeat after a crash.

mod evict;
mod jobs;
pub mod reload;

pub use evict::evict_pod;

use crate::{
    cluster::{Cluster, Resource, Result},
    plan::{LeftAlone, Subject},
    policy::{Sensitive, Touch},
    reconcile::{Write, Written},
    record::{Progress, Task},
    workload::{MANAGER, Obstacle, Pod, Strategy, rollout},
};

pub async fn write(cluster: &Cluster, write: &Write) -> Written {
    let workload = &write.subject.workload;
    let summary = |object| Box::new(Subject::read(workload.id.kind, &object));
    let attempt = async {
        if Touch::unless_owned(workload) == Touch::Record(Sensitive::Recreator) {
            let keep = |list: &mut LeftAlone| list.keep(&write.subject, &write.record);
            cluster.edit_left_alone(&workload.namespace, keep).await?;
            return Ok(Written::Applied(None));
        }
        let path = cluster
            .workload_path(&workload.namespace, &workload.id)
            .await?;
        let error = match cluster
            .merge_patch(&path, &write.merge_patch(), MANAGER)
            .await
        {
            Ok(object) => {
                let object = Box::pin(cluster.after_record(&path, workload, object)).await;
                return Ok(Written::Applied(Some(summary(object))));
            }
            Err(error) if error.is_not_found() => return Ok(Written::Gone),
            Err(error) if !error.is_conflict() && error.code().is_some_and(|code| code < 500) => {
                return Err(error);
            }
            Err(error) => error,
        };
        // A write can land and still lose its reply.
        match cluster.get(&path).await?.map(summary) {
            None => Ok(Written::Gone),
            Some(latest) if error.is_conflict() => Ok(Written::Conflict(latest)),
            Some(latest) if latest.stored.shared() == Some(&write.record) => {
                Ok(Written::Applied(Some(latest)))
            }
            Some(_) => Err(error),
        }
    };
    attempt
        .await
        .unwrap_or_else(|error| Written::Failed(error.to_string()))
}

/// Takes the next step of `task`.
pub async fn advance(
    cluster: &Cluster,
    reloads: &reload::Args,
    subject: &Subject,
    task: &Task,
) -> Result<Progress> {
    match task.strategy {
        Strategy::Evict => evict::advance(cluster, subject, task).await,
        Strategy::Trigger => jobs::trigger(cluster, subject, task).await,
        Strategy::Recreate => jobs::recreate(cluster, subject).await,
        Strategy::Reload => reload::advance(cluster, reloads, subject, task).await,
        // With a borrowed template, the record and `restartAt` are on different objects.
        Strategy::Restart => {
            let owner = subject.workload.pod_owner().0;
            let path = cluster
                .workload_path(&subject.workload.namespace, owner)
                .await?;
            cluster
                .merge_patch(&path, &owner.kind.restart_patch(task.cutoff), MANAGER)
                .await?;
            Ok(Progress::Finished)
        }
        Strategy::Rollout | Strategy::Notify => Ok(Progress::Finished),
    }
}

/// Whether the workload is in an update that changes nothing but the stamp, and so is ours to start again.
pub async fn only_restamped(cluster: &Cluster, subject: &Subject) -> Result<bool> {
    let workload = &subject.workload;
    if !matches!(
        workload.facts.obstacle,
        Some(Obstacle::Updating | Obstacle::Aborted)
    ) {
        return Ok(false);
    }
    let namespace = &workload.namespace;
    let (pod_owner, template_owner) = (
        cluster.workload(namespace, workload.pod_owner().0),
        cluster.workload(namespace, &workload.id),
    );
    let (Some(pod_owner), Some(template_owner)) = tokio::try_join!(pod_owner, template_owner)?
    else {
        return Ok(false);
    };
    let Some((template, selector)) = workload
        .id
        .kind
        .template_of(&template_owner)
        .zip(rollout::live_revisions(&pod_owner))
    else {
        return Ok(false);
    };
    let sets = cluster
        .list_whole(
            &Resource::REPLICA_SETS.matching(Some(namespace), &selector),
            |_| true,
        )
        .await?;
    Ok(rollout::only_restamped(&pod_owner, template, &sets))
}

/// Returns whether the pod was deleted. It stays if the template has changed since `subject`, as an undo may have made
/// it a current pod again.
pub async fn delete_stuck_pod(cluster: &Cluster, subject: &Subject, pod: &Pod) -> Result<bool> {
    let (namespace, id) = (&subject.workload.namespace, &subject.workload.id);
    let live = cluster.workload(namespace, id).await?;
    if !live.is_some_and(|live| Subject::read(id.kind, &live).has_template_of(subject)) {
        return Ok(false);
    }
    delete_pod(cluster, namespace, pod).await?;
    Ok(true)
}

/// A plain delete, because a disruption budget that the pod itself has used up would refuse its eviction.
async fn delete_pod(cluster: &Cluster, namespace: &str, pod: &Pod) -> Result<()> {
    let path = Resource::PODS.one(namespace, &pod.name);
    cluster.delete(&path, &pod.uid).await
}
