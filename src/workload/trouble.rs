//! Reading from a pod's status what is wrong with it, and whether its config could be the cause.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    facts::{condition, quoted},
    json,
};

/// Waiting reasons that only a new config or image will cure.
const STUCK: [&str; 4] = [
    CRASH_LOOP,
    "CreateContainerError",
    "CreateContainerConfigError",
    "RunContainerError",
];
pub(super) const CRASH_LOOP: &str = "CrashLoopBackOff";
const NO_IMAGE: [&str; 7] = [
    "ImageInspectError",
    "SignatureValidationFailed",
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RegistryUnavailable",
];
const EXIT_REASONS: [&str; 5] = [
    "Error",
    "OOMKilled",
    "Completed",
    "StartError",
    "ContainerCannotRun",
];
/// The reason that kubelet gives every container of a pod which a rule has restarted as a whole.
const RESTARTED_ALL: &str = "RestartingAllContainers";
const SETTING_UP: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// How kubelet begins a `CreateContainerConfigError` when the API server was too slow for it.
const SLOW_FETCH: &str = "failed to sync ";
/// What a `CreateContainerError` says when the container runtime is overloaded, which it gets over by itself.
const SLOW_RUNTIME: [&str; 2] = ["context deadline exceeded", "is reserved"];

const LOST: &str = "is on a node that does not report";

/// After a run of this length, kubelet forgets that a container has crashed before.
const FORGIVEN: Duration = Duration::from_mins(10);
/// A container that keeps exiting has not recovered until it has run for at least this long.
const LEAST_UPTIME: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

/// Why a pod is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// A container cannot run, for this reason of kubelet's.
    Crashing(&'static str),
    /// The pod has started, and has not been ready since this time.
    Unready { since: Timestamp, was_ready: bool },
    /// The cluster keeps the pod from running, which says nothing about its config. The text
    /// follows the pod's name.
    Blocked(String),
}

impl Trouble {
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Blocked(why) if why == LOST)
    }
    /// `None` for a pod that is ready, or is still being set up.
    pub(super) fn read(pod: &Value, created: Timestamp) -> Option<Self> {
        let ready = condition(pod, "Ready");
        if ready["status"] == "True" {
            return None;
        }
        if let Some(why) = blocked(pod) {
            return Some(Self::Blocked(why));
        }
        let stuck = |container: &Value| {
            let reason = &container["state"]["waiting"]["reason"];
            let is_intended = reason == CRASH_LOOP && exited_as_intended(pod, container);
            STUCK
                .into_iter()
                .find(|stuck| reason == stuck && !is_intended)
        };
        if let Some(reason) = containers(pod).find_map(stuck) {
            return Some(Self::Crashing(reason));
        }

        if is_being_set_up(pod) {
            return None;
        }

        let starts = || containers(pod).filter_map(started);
        let changed = time(&ready["lastTransitionTime"]);
        let first_start = first_start(pod);
        if first_start.is_none() && pod["status"]["phase"] != "Running" {
            return None;
        }
        // After its node's reboot a pod starts afresh, however long it has been unready.
        let rebooted =
            containers(pod).any(|container| fell_with_node(&container["lastState"]["terminated"]));
        // kubelet first reports the pod as not ready before any container has started.
        let was_ready = first_start.is_some() && changed > first_start && !rebooted;
        let restarted =
            containers(pod).any(|container| container["restartCount"].as_u64() > Some(0));
        let since = if was_ready || (restarted && !rebooted) {
            changed
        } else {
            starts().max()
        };
        Some(Self::Unready {
            since: since.unwrap_or(created).max(created),
            was_ready,
        })
    }
}

/// Whether every container that is not ready has yet to run, as while a volume is attached or an
/// image is pulled. Init containers and sidecars may have run already.
pub(super) fn is_being_set_up(pod: &Value) -> bool {
    let mut unready = containers(pod)
        .filter(|container| container["ready"] != true)
        .peekable();
    let yet_to_run = |container: &Value| {
        let reason = &container["state"]["waiting"]["reason"];
        SETTING_UP.iter().any(|step| reason == step) && started(container).is_none()
    };
    unready.peek().is_some() && unready.all(yet_to_run)
}

/// The earliest start of a container that the pod's status still shows.
pub(super) fn first_start(pod: &Value) -> Option<Timestamp> {
    let earlier = |container: &Value| time(&container["lastState"]["terminated"]["startedAt"]);
    containers(pod)
        .flat_map(|it| [started(it), earlier(it)])
        .flatten()
        .min()
}

/// Whether one of the container's `restartPolicyRules` names the code of its last exit. A rule with `NotIn` only says
/// which exits are final, so it makes no crash intended.
fn exited_as_intended(pod: &Value, status: &Value) -> bool {
    let Some(exit) = last_exit(status) else {
        return false;
    };
    specs(pod)
        .filter(|container| container["name"] == status["name"])
        .flat_map(|container| json::items(&container["restartPolicyRules"]))
        .map(|rule| &rule["exitCodes"])
        .filter(|codes| codes["operator"] == "In")
        .any(|codes| json::items(&codes["values"]).any(|code| *code == exit["exitCode"]))
}

/// The runtime gives these reasons for the exit of a container that went down with its node.
fn fell_with_node(exit: &Value) -> bool {
    exit["reason"] == "Unknown" || exit["reason"] == "ContainerStatusUnknown"
}

/// What keeps the pod from running, whatever its config. Only messages that cannot hold a value of
/// the config are quoted.
fn blocked(pod: &Value) -> Option<String> {
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return Some(format!("cannot be scheduled{}", quoted(scheduled)));
    }
    if condition(pod, "DisruptionTarget")["status"] == "True" {
        return Some("is being evicted".to_owned());
    }
    let no_image = containers(pod)
        .map(|container| &container["state"]["waiting"])
        .find(|waiting| NO_IMAGE.iter().any(|reason| waiting["reason"] == *reason));
    if let Some(waiting) = no_image {
        return Some(format!("cannot pull its image{}", quoted(waiting)));
    }
    let fetching = |container: &Value| {
        let message = container["state"]["waiting"]["message"].as_str();
        message.is_some_and(|message| message.starts_with(SLOW_FETCH))
    };
    if containers(pod).any(fetching) {
        return Some("waits for kubelet to fetch its config".to_owned());
    }
    let overloaded = |container: &Value| {
        let waiting = &container["state"]["waiting"];
        let message = waiting["message"].as_str().unwrap_or_default();
        waiting["reason"] == "CreateContainerError"
            && SLOW_RUNTIME.iter().any(|it| message.contains(it))
    };
    if containers(pod).any(overloaded) {
        return Some("waits for its node's container runtime".to_owned());
    }
    let down = |container: &Value| {
        container["state"]["running"].is_null() && last_exit(container).is_some_and(fell_with_node)
    };
    if containers(pod).any(down) {
        return Some("went down with its node".to_owned());
    }
    // The node controller marks the pods of a lost node as not ready, and leaves their containers.
    let mut apps = json::items(&pod["status"]["containerStatuses"]).peekable();
    let containers_ready = apps.peek().is_some() && apps.all(|app| app["ready"] == true);
    let reason = &condition(pod, "Ready")["reason"];
    let own_doing = reason == "ReadinessGatesNotReady" || reason == "ContainersNotReady";
    let lost = (containers_ready && !own_doing)
        || pod["status"]["phase"] == "Unknown"
        || pod["status"]["reason"] == "NodeLost";
    lost.then(|| LOST.to_owned())
}

/// The exits of the container of a pod that exited last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exits {
    pub count: u64,
    pub last: Timestamp,
    /// How long the container ran before the last exit.
    pub ran: Duration,
    /// Since when it has been running again.
    pub up_since: Option<Timestamp>,
    /// The code of the last exit, and the runtime's reason for it.
    pub code: i32,
    pub reason: Option<&'static str>,
}

impl Exits {
    pub(super) fn read(pod: &Value) -> Option<Self> {
        let finished = |container: &&Value| container["state"]["terminated"]["exitCode"] == 0;
        let status = &pod["status"];
        let inits = json::items(&status["initContainerStatuses"]).filter(|init| !finished(init));
        let all = inits.chain(json::items(&status["containerStatuses"]));
        all.filter(|container| !exited_as_intended(pod, container))
            .filter_map(|it| Self::of_whole_pod(pod, it).or_else(|| Self::of_container(it)))
            .max_by_key(|exits| (exits.repeat(), exits.last))
    }

    /// When kubelet restarts a whole pod, it keeps neither the times nor the code of the exit that caused that. So the
    /// runs count as equally long, and as crashes if a rule with `NotIn` may have restarted them.
    fn of_whole_pod(pod: &Value, container: &Value) -> Option<Self> {
        let exit = &container["lastState"]["terminated"];
        let restarts_on_a_crash = |rule: &Value| {
            rule["action"] == "RestartAllContainers" && rule["exitCodes"]["operator"] == "NotIn"
        };
        let mut rules = specs(pod).flat_map(|it| json::items(&it["restartPolicyRules"]));
        if exit["reason"] != RESTARTED_ALL || !rules.any(restarts_on_a_crash) {
            return None;
        }
        let count = container["restartCount"].as_u64()?.max(1);
        let restarted = time(&condition(pod, "Ready")["lastTransitionTime"]);
        let last = started(container).or(restarted)?;
        let all_runs = last.duration_since(time(&pod["status"]["startTime"])?);
        Some(Self {
            count,
            last,
            ran: all_runs.unsigned_abs() / count.try_into().unwrap_or(u32::MAX),
            up_since: time(&container["state"]["running"]["startedAt"]),
            code: exit_code(exit),
            reason: Some(RESTARTED_ALL),
        })
    }

    pub(super) fn of_container(container: &Value) -> Option<Self> {
        let exit = last_exit(container).filter(|exit| !fell_with_node(exit))?;
        let last = time(&exit["finishedAt"])?;
        let started = time(&exit["startedAt"]).filter(|time| *time > Timestamp::UNIX_EPOCH);
        let up_since = time(&container["state"]["running"]["startedAt"]);
        let restarts = container["restartCount"].as_u64().unwrap_or_default();
        Some(Self {
            count: restarts.saturating_add(u64::from(up_since.is_none())),
            last,
            ran: last.duration_since(started.unwrap_or(last)).unsigned_abs(),
            up_since,
            code: exit_code(exit),
            reason: EXIT_REASONS.into_iter().find(|it| exit["reason"] == *it),
        })
    }

    /// Whether the last exit closely followed another. One exit alone can have any cause.
    fn repeat(&self) -> bool {
        self.count >= 2 && self.ran < FORGIVEN
    }

    /// Whether the container keeps exiting. An app that crashes late looks healthy between two
    /// crashes, so the container must outlast its last run by far before the loop has ended.
    pub fn are_a_loop(&self, now: Timestamp) -> bool {
        let proof = (self.ran * 3).clamp(LEAST_UPTIME, FORGIVEN);
        let recovered = |since: Timestamp| since.checked_add(proof).is_ok_and(|end| now >= end);
        self.repeat() && !self.up_since.is_some_and(recovered)
    }

    /// About when the first exit was, if every run was as long as the last. kubelet restarts a
    /// container at once the first time, and then doubles its back-off.
    pub fn began(&self) -> Timestamp {
        let mut began = self.last;
        let mut backoff = Duration::ZERO;
        for _ in 1..self.count.min(10_000) {
            began = began.checked_sub(self.ran + backoff).unwrap_or(began);
            backoff = (backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        }
        began
    }
}

impl fmt::Display for Exits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.code)?;
        self.reason.iter().try_for_each(|it| write!(f, " ({it})"))
    }
}

/// The container whose log may say why a pod has failed.
pub struct Ended<'a> {
    pub container: &'a str,
    pub has_exited: bool,
    /// Whether kubelet counts the run that ended as the previous one.
    pub is_previous: bool,
    /// What the container wrote to its termination log. It may hold anything.
    pub message: Option<&'a str>,
}

impl<'a> Ended<'a> {
    pub fn worst(pod: &'a Value) -> Option<Self> {
        let is_done = |it: &&Value| it["ready"] == true && it["state"]["terminated"].is_object();
        let rank = |it: &&Value| {
            let exits = Exits::of_container(it).map(|exits| (exits.repeat(), exits.last));
            let is_looping = exits.is_some_and(|(repeat, _)| repeat);
            (
                it["containerID"].is_string(),
                is_looping,
                it["ready"] != true,
                exits,
            )
        };
        let status = containers(pod).filter(|it| !is_done(it)).max_by_key(rank)?;
        let exit = last_exit(status);
        Some(Self {
            container: status["name"].as_str()?,
            has_exited: exit.is_some(),
            is_previous: status["state"]["terminated"].is_null(),
            message: exit.and_then(|exit| exit["message"].as_str()),
        })
    }
}

pub(super) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let status = &pod["status"];
    json::items(&status["initContainerStatuses"]).chain(json::items(&status["containerStatuses"]))
}

pub(super) fn specs(pod: &Value) -> impl Iterator<Item = &Value> {
    let spec = &pod["spec"];
    json::items(&spec["initContainers"]).chain(json::items(&spec["containers"]))
}

fn exit_code(exit: &Value) -> i32 {
    (exit["exitCode"].as_i64()).map_or(0, |code| code.try_into().unwrap_or(i32::MAX))
}

fn last_exit(container: &Value) -> Option<&Value> {
    [&container["state"], &container["lastState"]]
        .map(|state| &state["terminated"])
        .into_iter()
        .find(|exit| exit.is_object())
}

/// When the container last started.
pub(super) fn started(container: &Value) -> Option<Timestamp> {
    let state = &container["state"];
    let runs = [
        &state["running"],
        &state["terminated"],
        &container["lastState"]["terminated"],
    ];
    runs.into_iter().find_map(|run| time(&run["startedAt"]))
}

pub(super) fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}
