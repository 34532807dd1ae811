//! Counting what the real controllers made of a workload, and proving that they made nothing more.

use serde_json::json;

use crate::api::items;
use crate::{ENABLED, KEY, Namespace, Object, config_map, deployment, scratch, secret, until};

/// Objects with this label are kept from the webhooks that the kit registers.
pub(crate) const BYPASS: &str = "restamp-kit/bypass";

impl Namespace {
    /// A workload's ReplicaSets or ControllerRevisions, once its controller has seen its present spec.
    #[track_caller]
    pub fn revisions(&self, workload: &Object) -> Vec<Object> {
        let seen =
            |live: &Object| live["status"]["observedGeneration"] == live["metadata"]["generation"];
        let live = self.wait_for(workload, "to be seen by its controller", seen);
        self.owned(
            &live,
            "apps/v1",
            if workload.kind() == "Deployment" {
                "ReplicaSet"
            } else {
                "ControllerRevision"
            },
        )
    }

    /// How many templates a workload has been given, the first included. A return to an earlier one counts too,
    /// though it makes no new revision.
    #[track_caller]
    pub fn rollouts(&self, workload: &Object) -> u64 {
        let number = |revision: &Object| {
            revision["revision"].as_u64().or_else(|| {
                revision
                    .annotation("deployment.kubernetes.io/revision")?
                    .parse()
                    .ok()
            })
        };
        self.revisions(workload)
            .iter()
            .filter_map(number)
            .max()
            .unwrap_or(0)
    }

    /// Waits for a workload to reach `count` rollouts, and fails if it has gone past.
    #[track_caller]
    pub fn wait_for_rollouts(&self, workload: &Object, count: u64) {
        let mut seen = 0;
        crate::wait::poll(|| {
            seen = self.rollouts(workload);
            (seen >= count).then_some(())
        });
        assert_eq!(seen, count, "rollouts of {}", workload.id());
    }

    /// Requires exactly these numbers of rollouts, and that a running daemon adds none. See [`Self::barrier`].
    #[track_caller]
    pub fn expect_rollouts(&self, expected: &[(&Object, u64)]) {
        for (workload, count) in expected {
            self.wait_for_rollouts(workload, *count);
        }
        self.barrier();
        for (workload, count) in expected {
            assert_eq!(
                self.rollouts(workload),
                *count,
                "rollouts of {} once the daemon was idle",
                workload.id()
            );
        }
    }

    /// Waits until a workload has a record, and returns the live object.
    #[track_caller]
    pub fn wait_for_record(&self, workload: &Object) -> Object {
        self.wait_for(workload, "to get a record", |live| live.record().is_some())
    }

    /// Waits until the daemon has made this namespace's HMAC key, and returns its Secret.
    #[track_caller]
    pub fn wait_for_key(&self) -> Object {
        self.wait_for(&secret(KEY, &[]), "to be made", |_| true)
    }

    /// Returns once the daemon has dealt with everything written so far, bar what waits for more than its default
    /// quiet period. This is how a test shows that nothing restarts, without sleeping.
    ///
    /// Each watch delivers in order, so a new workload is adopted, then restarted for a Secret, then for a ConfigMap.
    #[track_caller]
    pub fn barrier(&self) {
        let name = format!("barrier-{}", scratch::serial());
        let sources = [
            secret(&name, &[("step", "0")]),
            config_map(&name, &[("step", "0")]),
        ];
        let workload = deployment(&name)
            .label(BYPASS, "true")
            .annotate(ENABLED, "true");
        let workload = sources.iter().fold(
            workload.annotate("restamp.dev/min-interval", "0s"),
            Object::env_from,
        );
        self.create_all(sources.iter().chain([&workload]));
        let mut live = self.wait_for_record(&workload);
        for source in &sources {
            self.set(source, "step", "1");
            live = self.wait_for(&workload, "to be restarted", |now| {
                now.stamp() != live.stamp()
            });
        }
        for object in [&workload].into_iter().chain(&sources) {
            self.delete(object);
        }
    }

    /// The objects of a kind that have the live object `owner` as an owner.
    pub fn owned(&self, owner: &Object, api_version: &str, kind: &str) -> Vec<Object> {
        let mut objects = self.list(api_version, kind);
        objects.retain(|object| {
            items(&object["metadata"]["ownerReferences"])
                .iter()
                .any(|link| link["uid"] == owner["metadata"]["uid"])
        });
        objects
    }

    /// Reports every waiting pod as running and ready. With no node, this is what lets a rollout move on.
    pub fn mark_pods_ready(&self) {
        let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        for pod in self
            .list("v1", "Pod")
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Pending")
        {
            let reply = self
                .api()
                .request("PATCH", &format!("{}/status", self.path(pod)), &ready);
            assert!(reply.is_success() || reply.status == 404, "{reply:?}");
        }
    }

    /// Marks pods ready until a Deployment or StatefulSet has only ready pods of its present template.
    #[track_caller]
    pub fn finish_rollout(&self, workload: &Object) {
        until(&format!("the rollout of {} to end", workload.id()), || {
            self.mark_pods_ready();
            let live = self.get(workload);
            let (status, wanted) = (&live["status"], live["spec"]["replicas"].as_u64());
            status["observedGeneration"] == live["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|count| status[count].as_u64().or(Some(0)) == wanted)
        });
    }
}
