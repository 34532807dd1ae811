//! The next step of `evict`. It goes by the record and the pods alone, so it carries on after a crash.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{Subject, fingerprint, judge, pins_of};
use crate::{
    record::{Record, Task, time::after},
    workload::{PINS, Pod, STAMP, replica_set},
};

/// How long a new pod may wait for a node or a volume before the old pod is taken to be in its way.
const WAITS_FOR_ROOM: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Eviction<'a> {
    Finished,
    /// No pod may go yet, for this reason.
    Wait(&'static str),
    Evict(&'a Pod),
    /// The pod is its Deployment's only one, so its ReplicaSet is retired, and the controller starts another pod first.
    HandOver(&'a Pod),
    /// The pod's ReplicaSet is retired, and its successor cannot run beside it.
    MakeRoom(&'a Pod),
}

/// All that one step goes by.
pub struct Evicting<'a> {
    pub subject: &'a Subject,
    pub task: &'a Task,
    pub pods: &'a [Pod],
    /// The ReplicaSets of a workload that [hands over](Subject::hands_over), if restamp may retire them.
    pub sets: Option<&'a [Value]>,
    pub now: Timestamp,
}

impl Subject {
    /// Whether an eviction would leave it with no pod, and its controller could start another first.
    pub fn hands_over(&self) -> bool {
        let (kind, facts) = (self.workload.pod_owner().0.kind, &self.workload.facts);
        kind.is("apps", "Deployment") && facts.surges && facts.desired == 1
    }

    /// Whether an eviction that is under way has yet to replace `pod`.
    pub fn awaits_eviction(&self, pod: &Pod) -> bool {
        let record = self.stored.record();
        let task = record.and_then(Record::task);
        task.is_some_and(|task| task.strategy.traits().evicts() && self.is_stale(pod, task))
    }

    /// A pod's pins say what it has. Of a live source, only its age does.
    fn is_stale(&self, pod: &Pod, task: &Task) -> bool {
        self.has_delivered_pins(pod)
            .map_or(pod.created < task.cutoff, |has| !has)
    }

    /// Whether `pod` is pinned to all that the last delivery was for. `None` if its pins do not tell.
    fn has_delivered_pins(&self, pod: &Pod) -> Option<bool> {
        let has = pins_of(pod);
        let (wanted, sources) = (self.pins(), &self.stored.record()?.restart()?.sources);
        let agrees = |id| Some(has.get(id)? == wanted.get(id)?);
        if sources.iter().any(|id| agrees(id) == Some(false)) {
            return Some(false);
        }
        let all_agree = !sources.is_empty() && sources.iter().all(|id| agrees(id).is_some());
        all_agree.then_some(true)
    }

    /// Whether `set` is the one that the Deployment is on, or is rolling to.
    fn is_latest(&self, set: &Value) -> bool {
        let template = replica_set::template(set);
        let mark = |key| template["metadata"]["annotations"][key].as_str();
        fingerprint(&template) == self.fingerprint
            && mark(STAMP) == self.workload.stamp.as_deref()
            && mark(PINS) == self.workload.pins.as_deref()
    }
}

impl<'a> Evicting<'a> {
    /// A pod on a dead node never ends, and its controller does not count it.
    fn present(&self) -> impl Iterator<Item = &'a Pod> {
        (self.pods.iter()).filter(|pod| !pod.is_overdue(self.now))
    }

    pub fn stale(&self) -> impl Iterator<Item = &'a Pod> {
        self.present()
            .filter(|pod| self.subject.is_stale(pod, self.task))
    }

    fn fresh(&self) -> impl Iterator<Item = &'a Pod> {
        self.present()
            .filter(|pod| !self.subject.is_stale(pod, self.task))
    }

    pub fn set_of(&self, pod: &Pod) -> Option<&'a Value> {
        let hash = pod.set.as_deref()?;
        (self.sets?.iter()).find(|set| set["metadata"]["labels"][replica_set::HASH_LABEL] == hash)
    }

    pub fn next(&self) -> Eviction<'a> {
        // One that fails goes first: it serves nobody, and may be what a bad config broke. On the way back, so does
        // one that is known to have that config.
        let first = self.stale().min_by_key(|pod| {
            let may_be_good = self.subject.has_delivered_pins(pod).is_none();
            (
                pod.ready,
                self.is_sound(pod),
                may_be_good,
                pod.created,
                &pod.name,
            )
        });
        match first {
            None => Eviction::Finished,
            Some(pod) if self.sets.is_some() => self.hand_over(pod),
            Some(pod) => self.evict(pod),
        }
    }

    fn is_sound(&self, pod: &Pod) -> bool {
        pod.ready && pod.crash(self.now).is_none()
    }

    fn evict(&self, pod: &'a Pod) -> Eviction<'a> {
        let desired = self.subject.workload.facts.desired;
        // A StatefulSet makes no missing pod while an earlier one is not ready, so that one cannot wait.
        let whole = self.present().count() as u64 >= desired || !pod.ready;
        let is_leaving = self.present().any(|pod| pod.terminating);
        if !whole || is_leaving || self.fresh().any(|pod| !pod.ready) {
            return Eviction::Wait("the last one's replacement is not ready yet");
        }
        if !self.is_sound(pod) {
            return Eviction::Evict(pod);
        }
        // Pods that fail by their logs or their metric are ready, and so look sound.
        if (self.subject.stored.record()).is_some_and(Record::halts_eviction) {
            return Eviction::Wait("the change has failed, so the old pods stay");
        }
        // An app that crashes slowly is ready between its crashes.
        let is_shaky = |pod: &Pod| !self.is_sound(pod) || judge::may_exit_again(pod, self.now);
        if self.fresh().any(is_shaky) {
            return Eviction::Wait("a new pod has exited, and may do so again");
        }
        let proof = Duration::from_secs(self.task.proof);
        let has_lasted =
            |pod: &Pod| after(pod.ready_since.unwrap_or(pod.created), proof) <= self.now;
        let is_last = self.stale().count() == 1 && desired > 1;
        if is_last && !proof.is_zero() && !self.fresh().any(has_lasted) {
            return Eviction::Wait("the last old pod stays until a new one has proved itself");
        }
        Eviction::Evict(pod)
    }

    fn hand_over(&self, first: &'a Pod) -> Eviction<'a> {
        if self.subject.workload.facts.paused {
            return if first.ready {
                Eviction::Wait("it is paused, so no pod can start beside its only one")
            } else {
                self.evict(first)
            };
        }
        let staying = || self.stale().filter(|pod| !pod.terminating);
        let is_latest = |pod: &&Pod| {
            self.set_of(pod)
                .is_some_and(|it| self.subject.is_latest(it))
        };
        if let Some(pod) = staying().find(is_latest) {
            return Eviction::HandOver(pod);
        }
        // The old pods of the user's own rollout are left to that.
        let is_retired = |pod: &Pod| {
            (self.set_of(pod))
                .is_some_and(|set| replica_set::is_retired(set) && set["spec"]["replicas"] != 0)
        };
        let is_leaving = self.present().any(|pod| pod.terminating);
        if !first.terminating && is_retired(first) && self.is_in_the_way(first, is_leaving) {
            return Eviction::MakeRoom(first);
        }
        Eviction::Wait("its controller replaces it once a new pod is ready")
    }

    fn is_in_the_way(&self, old: &Pod, is_leaving: bool) -> bool {
        let refusal = self.subject.workload.facts.refusal.as_deref();
        let over_quota = refusal.is_some_and(|words| words.contains("exceeded quota"));
        let has_waited =
            |pod: &Pod| pod.lacks_room && after(pod.created, WAITS_FOR_ROOM) <= self.now;
        let is_broken = !old.ready && old.crash(self.now).is_some();
        is_broken || (!is_leaving && (over_quota || self.fresh().any(has_waited)))
    }
}
