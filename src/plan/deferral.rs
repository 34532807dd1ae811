//! Keeping a controller from rolling a config release out before its turn.
//!
//! A pause is a field, which would outlive restamp and swallow later releases. So the workload stays as its user wrote
//! it, and the webhook refuses the controller's first step instead. The controller keeps trying, and gets through as
//! soon as the deferral ends or the webhook is gone. It can still replace and add pods meanwhile.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Subject;
use crate::{
    record::{Record, Stored, time::after},
    workload::{Kind, RECORD, STAMP, WorkloadId, json::items},
};

const REVISION: &str = "deployment.kubernetes.io/revision";
const CONTROLLER_LAG: Duration = Duration::from_secs(5);

/// A write by which a controller may be moving its workload to another template.
#[derive(Debug, PartialEq)]
pub struct RolloutStep {
    pub owner: WorkloadId,
    uid: String,
    takes: Takes,
}

/// What the step takes away. A workload that is scaled down must be able to do the same.
#[derive(Debug, PartialEq)]
enum Takes {
    /// The step has the record that the controller saw on its Deployment.
    Nothing(Stored),
    /// All the pods of this template.
    AllPods(Value),
    Pod {
        ordinal: Option<u64>,
        stamp: Option<String>,
    },
}

impl RolloutStep {
    /// A Deployment makes a ReplicaSet, or goes back to an earlier one. Under `Recreate` it first empties the old one.
    /// `old` is null for a new ReplicaSet.
    pub fn of_replica_set(set: &Value, old: &Value) -> Option<Self> {
        let revision = |set: &Value| set["metadata"]["annotations"][REVISION].clone();
        if old.is_null() || revision(set) != revision(old) {
            let seen = Stored::parse(set["metadata"]["annotations"][RECORD].as_str());
            return Self::new(set, Takes::Nothing(seen));
        }
        let empties = set["spec"]["replicas"] == 0 && old["spec"]["replicas"] != 0;
        let mut template = set["spec"]["template"].clone();
        if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
            labels.remove("pod-template-hash");
        }
        Self::new(set, Takes::AllPods(template)).filter(|_| empties)
    }

    /// A StatefulSet or a DaemonSet deletes a pod that serves. The scheduler and the node controller mark theirs first.
    pub fn of_deleted_pod(pod: &Value) -> Option<Self> {
        let is = |name: &str| {
            items(&pod["status"]["conditions"])
                .any(|it| it["type"] == name && it["status"] == "True")
        };
        let metadata = &pod["metadata"];
        let serves =
            is("Ready") && !is("DisruptionTarget") && metadata["deletionTimestamp"].is_null();
        let ordinal = metadata["labels"]["apps.kubernetes.io/pod-index"].as_str();
        let takes = Takes::Pod {
            ordinal: ordinal.and_then(|it| it.parse().ok()),
            stamp: metadata["annotations"][STAMP].as_str().map(str::to_owned),
        };
        Self::new(pod, takes).filter(|_| serves)
    }

    fn new(object: &Value, takes: Takes) -> Option<Self> {
        let mut owners = items(&object["metadata"]["ownerReferences"]);
        let owner = owners.find(|it| it["controller"] == true && it["apiVersion"] == "apps/v1")?;
        Some(Self {
            owner: WorkloadId {
                kind: Kind::with_attached_pins().find(|kind| owner["kind"] == kind.name)?,
                name: owner["name"].as_str()?.to_owned(),
            },
            uid: owner["uid"].as_str()?.to_owned(),
            takes,
        })
    }

    /// Why the step must wait, if it must. `owner` is the workload as it is now.
    pub fn refusal(&self, owner: &Value, now: Timestamp) -> Option<String> {
        let Subject {
            workload, stored, ..
        } = Subject::read(self.owner.kind, owner);
        let deferral = stored.record().and_then(Record::deferral);
        let is_deferred = deferral.is_some_and(|it| Some(now) < it.ends(&workload));
        // The controller may act on a version that has just been replaced. It tries again when it sees the new one.
        let is_outdated = match &self.takes {
            Takes::Nothing(seen) => {
                seen.record().and_then(Record::deferral).is_some() && *seen != stored
            }
            Takes::AllPods(template) => {
                let lag_ends = workload
                    .template_written
                    .map(|at| after(at, CONTROLLER_LAG));
                Some(now) < lag_ends && *template == owner["spec"]["template"]
            }
            Takes::Pod { .. } => false,
        };
        let desired = workload.facts.desired;
        let first = owner["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
        let is_surplus = match &self.takes {
            Takes::Nothing(_) => false,
            Takes::AllPods(_) => desired == 0,
            // A DaemonSet that surges may have made a pod on the new config before the daemon took the release over.
            Takes::Pod { ordinal, stamp } => {
                ordinal.is_some_and(|it| !(first..first.saturating_add(desired)).contains(&it))
                    || (stamp.is_some() && stamp.as_deref() != deferral?.running_stamp(&workload))
            }
        };
        // A rollout that began while the webhook was down must not be left half way, least of all with no pod.
        let counts = self.owner.kind.facts(owner);
        let has_begun = match &self.takes {
            Takes::Nothing(_) => !counts.surges,
            Takes::AllPods(_) => 0 < counts.stale && counts.stale < counts.pods,
            Takes::Pod { .. } => false,
        };
        let is_its_rollout = workload.uid == self.uid && !workload.deleting && !is_surplus;
        let waits = is_its_rollout && ((is_deferred && !has_begun) || is_outdated);
        waits.then(|| {
            format!(
                "this rollout waits until its new config has been checked and tried; see `restamp status {}`",
                self.owner
            )
        })
    }
}
