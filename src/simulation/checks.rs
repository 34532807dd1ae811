//! The promises, checked against what the model knows: what each pod read, and what became of it.
//!
//! The record is read only to learn what the product has said: that it holds a change, or that it begins to evict.

use std::rc::Rc;

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    cluster::Cluster,
    config::{Effect, SOURCES},
    copies,
    kubelet::Pod,
    ledger::Restart,
    product::EvictionStep,
    workload::{Kind, RECORD, Workload},
};

/// Longer than any lag in a history can hide an edit for.
pub const SETTLED: SignedDuration = SignedDuration::from_secs(30);
/// Longer than it takes from the daemon's last read of a source to its write.
pub const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(4);
/// After this long with no pod replaced, a rollout holds no place against other namespaces.
const STUCK: SignedDuration = SignedDuration::from_mins(2);

/// What the daemon's flags promise.
#[derive(Default)]
pub struct Limits {
    /// For one namespace and for all. There are none if staging is off.
    pub caps: Option<(usize, usize)>,
    pub rollout_timeout: SignedDuration,
}

/// What comes with one of the daemon's patches.
#[derive(Clone, Copy)]
pub struct Claim {
    /// How many restarts the daemon cannot know of.
    pub doubts: usize,
    /// Whether the daemon calls it a rollback.
    pub rollback: bool,
    /// Whether the daemon says that it tries rejected content again.
    pub retry: bool,
}

/// The checks on each thing that the daemon does.
impl Cluster {
    /// `object` is what the daemon's patch would make of the workload.
    pub(super) fn check_write(
        &mut self,
        at: usize,
        object: &Value,
        claim: Claim,
    ) -> Result<(), String> {
        if claim.rollback {
            return self.check_rollback(at, object);
        }
        if claim.retry {
            self.check_retry(at)?;
        }
        let workload = &self.workloads[at];
        let begins_evicting = || {
            let text = object["metadata"]["annotations"][RECORD].as_str().unwrap();
            let record: Value = serde_json::from_str(text).unwrap();
            record["restart"]["at"] != workload.record()["restart"]["at"]
        };
        let rolls = object["spec"]["template"] != workload.latest.template;
        if rolls || (workload.evicts() && begins_evicting()) {
            self.check_restart(at, object, claim.doubts)?;
        }
        Ok(())
    }

    fn check_restart(&mut self, at: usize, object: &Value, doubts: usize) -> Result<(), String> {
        let given = self.given_by(at, object)?;
        let (now, workload) = (self.now, &self.workloads[at]);
        if workload.ledger.edits == 0 || workload.held() {
            return Err(format!(
                "w{at} restarted without a change, or under a hold, at {now}"
            ));
        }
        let mut sources = self.undelivered(at);
        let for_a_revert = sources.is_empty();
        sources.retain(|source| given[*source] == self.values(at)[*source]);
        // An edit made a moment ago may have come after the decision, unless nothing else explains the restart.
        if workload.ledger.edits > 1 {
            let config = &self.sources[workload.namespace];
            sources.retain(|source| now.duration_since(config[*source].written) > IN_FLIGHT);
        }
        let was_healthy = !workload.ledger.troubled
            && workload.steady_for(SETTLED, now)
            && !self.takes_a_slot(workload);
        let pins = copies::of_new_pods(object);
        let all_pinned = workload
            .latest
            .reads
            .iter()
            .all(|(source, _)| pins[*source].is_some());
        let is_protected = was_healthy && doubts == 0 && self.limits.caps.is_some();
        self.check_not_rejected(at, given, is_protected)?;
        if was_healthy {
            self.check_caps(at, doubts)?;
            if doubts == 0 {
                self.check_halt(at, &sources)?;
            }
        }

        if doubts == 0 && self.limits.caps.is_some() {
            self.check_order(at, &sources)?;
        }

        self.restarts.push((at, now));
        self.count(match self.workloads[at].kind {
            Kind::Deployment => "restarts of Deployments",
            Kind::StatefulSet => "restarts of StatefulSets",
        });
        if for_a_revert {
            self.count("restarts for a reverted change");
        }
        let workload = &mut self.workloads[at];
        for source in 0..SOURCES.len() {
            if pins[source].is_none()
                || !workload.sees_alike(source, workload.ledger.given[source], given[source])
            {
                workload.ledger.rejected[source] = None;
            }
        }
        // A workload that is down for another reason is no evidence, and is not rolled back.
        let serves = workload.alive().any(Pod::ready);
        let ledger = &mut workload.ledger;
        ledger.may_go_back = ledger.may_go_back.map(|steps| 2.min(steps + 1));
        ledger.has_a_way_back =
            all_pinned && ((ledger.has_a_way_back && serves) || (was_healthy && !for_a_revert));
        // A recent edit may have come after the decision, and earn a restart of its own.
        if now.duration_since(ledger.edited) > SETTLED {
            ledger.edits = 0;
        } else {
            ledger.edits -= 1;
        }
        ledger.given = given;
        ledger.is_retrying = false;
        ledger.released_with.clear();
        ledger.restart = Some(Restart {
            at: now,
            edited: ledger.edited,
            was_healthy,
            sources,
            rolling: true,
        });
        Ok(())
    }

    /// The daemon counts the timeout from its decision, which is a moment before its write.
    pub(super) fn takes_a_slot(&self, workload: &Workload) -> bool {
        let timeout = self.limits.rollout_timeout - IN_FLIGHT;
        (workload.ledger.restart.as_ref())
            .is_some_and(|restart| restart.rolling && self.now.duration_since(restart.at) < timeout)
    }

    /// The caps are for healthy workloads: one that is broken already has nothing to lose.
    fn check_caps(&mut self, at: usize, doubts: usize) -> Result<(), String> {
        let Some((each, total)) = self.limits.caps else {
            return Ok(());
        };
        let was_healthy =
            |other: &Workload| (other.ledger.restart.as_ref()).is_some_and(|last| last.was_healthy);
        let rolling =
            (self.workloads.iter()).filter(|other| was_healthy(other) && self.takes_a_slot(other));
        let namespace = self.workloads[at].namespace;
        let near = rolling.clone().filter(|other| other.namespace == namespace);
        // Elsewhere a rollout that may be stuck gives up its place.
        let is_recent = |other: &Workload| {
            let restart = other.ledger.restart.as_ref();
            restart.is_some_and(|it| self.now.duration_since(it.at) < STUCK - IN_FLIGHT)
        };
        let counted = rolling
            .clone()
            .filter(|other| other.namespace == namespace || is_recent(other));
        let (here, anywhere) = (near.count(), counted.count());
        if here >= each + doubts || anywhere >= total + doubts {
            return Err(format!(
                "w{at} went over the cap of {each}, or {total} in all, at {}",
                self.now
            ));
        }
        if anywhere > 0 {
            self.count("restarts beside another");
        }
        Ok(())
    }

    /// A bad value of any sort breaks no second workload once it has broken the first, whether a restart or a release
    /// took it there.
    fn check_halt(&self, at: usize, sources: &[usize]) -> Result<(), String> {
        let namespace = self.workloads[at].namespace;
        for source in sources {
            let value = self.sources[namespace][*source].values[0];
            if self.limits.caps.is_none() {
                continue;
            }
            let failed = |pod: &Pod| {
                let exits = pod.exits.iter().filter(|exit| exit.cause == Some(value));
                let has_value = pod.read.as_ref().is_some_and(|read| read.contains(&value));
                match Effect::of(value) {
                    Effect::Works => false,
                    Effect::NeverReady => has_value,
                    Effect::Crashes => exits.count() >= 1,
                    // One exit can have any cause.
                    Effect::CrashesLate => exits.count() >= 2,
                }
            };
            let broken = |other: &Workload| {
                let ledger = &other.ledger;
                let restart = ledger
                    .restart
                    .as_ref()
                    .filter(|restart| restart.was_healthy && restart.sources.contains(source));
                let heard_of = self.now.duration_since(ledger.released) > SETTLED / 2;
                let released = heard_of && ledger.released_with.contains(source);
                let reached = |pod: &&Pod| match restart {
                    Some(restart) => !other.awaits(restart, pod),
                    None => released && other.updated(pod),
                };
                ledger.given[*source][0] == value && other.alive().filter(reached).any(failed)
            };
            let mut near = (self.workloads.iter()).filter(|other| other.namespace == namespace);
            if let Some(first) = near.find(|other| broken(other)) {
                return Err(format!(
                    "configmap/{} broke {} and then a second workload, w{at}, at {}",
                    SOURCES[*source], first.name, self.now
                ));
            }
        }
        Ok(())
    }

    /// Evicts a pod for the daemon, unless it has gone.
    pub fn evict(&mut self, at: usize, step: &EvictionStep) -> Result<(), String> {
        let (EvictionStep::Evict(uid) | EvictionStep::Retire(uid) | EvictionStep::ScaleDown(uid)) =
            step;
        let (now, workload) = (self.now, &self.workloads[at]);
        let Some(pod) = workload.pods.iter().position(|pod| pod.uid() == *uid) else {
            return Ok(());
        };
        // Creation times have whole seconds, so a pod from the same second counts as older.
        let created = workload.pods[pod].created.as_second();
        let due = (workload.ledger.restart.as_ref())
            .is_some_and(|restart| created <= restart.at.as_second());
        let held = workload.held() && now.duration_since(workload.ledger.hold_changed) > SETTLED;
        if !due || held || !workload.evicts() {
            return Err(format!(
                "pod {uid} was evicted without a change, or under a hold, at {now}"
            ));
        }
        let revision = Rc::clone(&workload.pods[pod].revision);
        let serves = |pod: &Pod| pod.ready() && pod.effect() == Effect::Works;
        let is_last =
            serves(&workload.pods[pod]) && workload.alive().filter(|it| it.ready()).count() == 1;
        let must_have_gap = workload.kind == Kind::StatefulSet && workload.replicas == 1;
        if is_last && !must_have_gap && !matches!(step, EvictionStep::Retire(_)) {
            return Err(format!("pod {uid} was the last that served, at {now}"));
        }
        self.count("evictions");
        let workload = &mut self.workloads[at];
        match step {
            EvictionStep::Evict(_) => workload.pods[pod].delete(now),
            EvictionStep::Retire(_) => workload.retire(&revision, now),
            EvictionStep::ScaleDown(_) => {
                let mut sets = workload.revisions.iter_mut();
                sets.find(|(it, _)| Rc::ptr_eq(it, &revision)).unwrap().1 = 0;
            }
        }
        self.sync(at);
        Ok(())
    }

    /// Evicts a pod that the daemon takes to have missed the pod step, unless it has gone.
    pub fn evict_stray_pod(&mut self, at: usize, uid: &str) -> Result<(), String> {
        let pods = &self.workloads[at].pods;
        let Some(pod) = pods.iter().position(|pod| pod.uid() == uid) else {
            return Ok(());
        };
        if pods[pod].ready()
            && pods[pod].effect() == Effect::Works
            && self.now.duration_since(pods[pod].transition) > IN_FLIGHT * 4
        {
            return Err(format!(
                "pod {uid} was evicted though it serves, at {}",
                self.now
            ));
        }
        if pods[pod].pins.iter().any(Option::is_some) {
            return Err(format!(
                "pod {uid} was evicted though it is pinned, at {}",
                self.now
            ));
        }
        self.count("evictions of a pod that missed its pins");
        self.delete_pod(at, pod);
        Ok(())
    }

    /// Deletes a pod for the daemon, unless it has gone. Only an outdated pod of a StatefulSet can block a fix.
    pub fn delete_stuck_pod(&mut self, at: usize, uid: &str) -> Result<(), String> {
        let workload = &self.workloads[at];
        let Some(pod) = workload.pods.iter().position(|pod| pod.uid() == uid) else {
            return Ok(());
        };
        if workload.kind != Kind::StatefulSet || workload.updated(&workload.pods[pod]) {
            return Err(format!(
                "pod {uid} was deleted though it blocked nothing, at {}",
                self.now
            ));
        }
        self.count("stuck pods deleted by the daemon");
        self.delete_pod(at, pod);
        Ok(())
    }
}

/// The checks on how a history ends.
impl Cluster {
    fn delivered(&self, at: usize) -> bool {
        let (workload, live) = (&self.workloads[at], Some(self.live(at)));
        workload.complete() && workload.alive().all(|pod| pod.read == live)
    }

    /// Whether a bad config has gone as far as it can: a rollout stops at the first pod that it breaks.
    fn stopped_by_config(&self, at: usize) -> bool {
        let live = Some(self.live(at));
        self.workloads[at]
            .alive()
            .any(|pod| pod.effect() != Effect::Works && pod.read == live)
    }

    /// Every change is delivered, or held with a reason.
    pub fn check_end(&self) -> Result<(), String> {
        for (at, workload) in self.workloads.iter().enumerate() {
            let waiting = &workload.record()["waiting"];
            let held = (waiting["cause"] == "hold" || waiting["cause"] == "halt")
                && waiting["reason"]
                    .as_str()
                    .is_some_and(|why| !why.is_empty());
            // A hold also stops an eviction that has begun, and the task says so.
            let note = workload.record()["task"]["note"].take();
            let held = held
                || (workload.held() && note.as_str().is_some_and(|it| it.contains("suspended")));
            let rejects = workload.record()["rejected"].is_object()
                && workload.record()["rejected"]["superseded"].is_null();
            let left_to_the_user = self.jam_left_to_the_user(at).is_some();
            if !(self.delivered(at)
                || self.stopped_by_config(at)
                || held
                || rejects
                || left_to_the_user)
            {
                return Err(self.missed(at));
            }
        }
        self.check_recovered()
    }

    /// The position of a pod that blocks a StatefulSet, and that the daemon does not promise to delete.
    ///
    /// It promises that only for a pod of its own rollout, when the fix is its own rollout too.
    pub fn jam_left_to_the_user(&self, at: usize) -> Option<usize> {
        let workload = &self.workloads[at];

        let promised = |pod: &Pod| {
            workload.ledger.replacements.contains(&pod.serial)
                && pod.restarts == 0
                && workload.ledger.released < pod.created
        };
        let mut pods = workload.pods.iter();
        pods.position(|pod| workload.jammed_by(pod) && !promised(pod))
    }

    pub fn check_all_delivered(&self) -> Result<(), String> {
        for (at, workload) in self.workloads.iter().enumerate() {
            let record = workload.record();
            if !self.delivered(at) || record.is_null() || !record["waiting"].is_null() {
                return Err(self.missed(at));
            }
        }
        self.check_collected()
    }

    fn missed(&self, at: usize) -> String {
        let workload = &self.workloads[at];
        format!(
            "w{at} never got {:?}: {:?} {}",
            self.live(at),
            workload.pods,
            workload.record()
        )
    }
}
