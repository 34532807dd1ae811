//! What restamp needs to know of a pod.

use jiff::Timestamp;
use serde_json::Value;

use super::{STAMP, Workload, facts::condition, json};

/// Waiting reasons that only a new config or image will cure.
const STUCK: [&str; 3] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "RunContainerError",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub stamp: Option<String>,
    /// The ControllerRevision that it was made from.
    pub revision: Option<String>,
    pub created: Timestamp,
    /// When each running container started, which is when it read its config.
    pub starts: Vec<Timestamp>,
    pub ready: bool,
    pub terminating: bool,
    /// Why it cannot run.
    pub crash: Option<String>,
}

impl Pod {
    /// Summarises `pod`, unless it has ended or is not `workload`'s. Selectors may overlap, so its owner decides.
    pub fn of(workload: &Workload, pod: &Value) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let owner =
            json::items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
        if !owns(workload, owner) || status["phase"] == "Succeeded" || status["phase"] == "Failed" {
            return None;
        }
        let time = |value: &Value| value.as_str()?.parse::<Timestamp>().ok();
        let containers = || {
            json::items(&status["initContainerStatuses"])
                .chain(json::items(&status["containerStatuses"]))
        };
        let created = time(&metadata["creationTimestamp"])?;
        let started = |container: &Value| {
            let state = &container["state"];
            time(&state["running"]["startedAt"]).or_else(|| time(&state["terminated"]["startedAt"]))
        };
        let mut starts: Vec<_> = containers().filter_map(started).collect();
        if starts.is_empty() && status["phase"] == "Running" {
            starts.push(time(&status["startTime"]).unwrap_or(created));
        }
        Some(Self {
            name: metadata["name"].as_str()?.to_owned(),
            uid: metadata["uid"].as_str()?.to_owned(),
            stamp: metadata["annotations"][STAMP].as_str().map(str::to_owned),
            revision: metadata["labels"]["controller-revision-hash"]
                .as_str()
                .map(str::to_owned),
            created,
            starts,
            ready: condition(pod, "Ready")["status"] == "True",
            terminating: metadata["deletionTimestamp"].is_string(),
            crash: containers().find_map(crash),
        })
    }

    /// Whether the pod was made from an earlier template than `workload` has now.
    pub fn is_outdated(&self, workload: &Workload) -> bool {
        match (&self.revision, &workload.facts.revision) {
            (Some(its), Some(latest)) => its != latest,
            _ => self.stamp != workload.stamp,
        }
    }

    /// Whether a container started from `from` to `to`. Kubernetes drops fractions of a second, so doubt counts.
    pub fn started_between(&self, from: Timestamp, to: Timestamp) -> bool {
        !self.terminating
            && self
                .starts
                .iter()
                .any(|start| (from.as_second()..=to.as_second()).contains(&start.as_second()))
    }
}

fn owns(workload: &Workload, owner: &Value) -> bool {
    let (id, uid) = workload.pod_owner();
    // An intermediate set is named after its workload, plus one word.
    let suffix = || {
        owner["name"]
            .as_str()?
            .strip_prefix(&id.name)?
            .strip_prefix('-')
    };
    let through_set = owner["kind"] == "ReplicaSet" || owner["kind"] == "ReplicationController";
    owner["uid"] == uid
        || (through_set
            && suffix()
                .is_some_and(|word| !word.contains('-') || !id.kind.intermediaries.is_empty()))
}

fn crash(container: &Value) -> Option<String> {
    let state = &container["state"];
    let waiting = state["waiting"]["reason"]
        .as_str()
        .filter(|reason| STUCK.contains(reason));
    // Between two back-offs a crashing container shows as terminated.
    let exits = state["terminated"]["exitCode"]
        .as_i64()
        .is_some_and(|code| code != 0)
        && container["restartCount"].as_u64() >= Some(2);
    waiting.or(exits.then_some(STUCK[0])).map(str::to_owned)
}
