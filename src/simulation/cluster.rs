//! The model's API server and clock: it stores objects, and lets kubelet and the controllers act on them.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    checks::{Claim, Limits},
    config::{self, Config, Values},
    copies::Copies,
    kubelet::Outage,
    render,
    workload::{HOLD, Kind, Progress, Shape, Workload},
};
use crate::plan::tests::start;

/// How long a controller takes to see a write. Until then, the status describes an earlier generation.
const CONTROLLER_LAG: SignedDuration = SignedDuration::from_millis(30);

/// How often things happened, which shows whether the histories are too tame.
pub type Tally = std::collections::BTreeMap<&'static str, usize>;

pub struct Cluster {
    pub now: Timestamp,
    /// By namespace.
    pub sources: Vec<Config>,
    pub copies: Vec<Copies>,
    pub workloads: Vec<Workload>,
    /// The workloads that have changed since the watch last looked.
    pub changed: BTreeSet<usize>,
    pub limits: Limits,
    /// Each restart by the daemon, with the position of its workload.
    pub restarts: Vec<(usize, Timestamp)>,
    pub tally: Tally,
    version: u64,
    rng: Rng,
}

impl Cluster {
    pub fn new(namespaces: usize, rng: Rng) -> Self {
        Self {
            now: start() - SignedDuration::from_hours(1),
            sources: vec![Config::default(); namespaces],
            copies: (0..namespaces).map(|_| Copies::new()).collect(),
            workloads: Vec::new(),
            changed: BTreeSet::new(),
            limits: Limits::default(),
            restarts: Vec::new(),
            tally: Tally::new(),
            version: 0,
            rng,
        }
    }

    /// Installs a workload, before restamp is installed.
    pub fn add(&mut self, namespace: usize, shape: &Shape) {
        let name = format!("w{}", self.workloads.len());
        self.workloads
            .push(Workload::new(name, namespace, shape, self.now));
    }

    /// Runs until the history starts, by when every pod has long been ready.
    pub fn warm_up(&mut self) {
        while let Some(next) = self.next_event() {
            self.advance(next);
        }
        self.advance(start());
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// What a new pod of the workload would read, were it not pinned.
    pub fn live(&self, at: usize) -> Vec<i64> {
        config::read(&self.values(at), &self.workloads[at].latest.reads)
    }

    pub fn set(&mut self, namespace: usize, source: usize, values: Values) {
        let before: Vec<_> = (0..self.workloads.len()).map(|at| self.live(at)).collect();
        let old = &mut self.sources[namespace][source];
        old.past.push(old.values);
        old.previous = Some(old.values);
        (old.values, old.written) = (values, self.now);
        for workload in &mut self.workloads {
            // A source that is back to what is pinned ends its rejection.
            if workload.namespace == namespace
                && workload.sees_alike(source, values, workload.ledger.given[source])
            {
                workload.ledger.rejected[source] = None;
            }
        }
        for (at, before) in before.into_iter().enumerate() {
            if before != self.live(at) {
                self.note_edit(at);
            }
        }
    }

    pub fn toggle_hold(&mut self, at: usize) {
        let workload = &mut self.workloads[at];
        let mut object = workload.object.clone();
        object["metadata"]["annotations"][HOLD] = (!workload.held()).to_string().into();
        workload.ledger.hold_changed = self.now;
        self.store(at, object);
    }

    pub fn annotate(&mut self, at: usize, key: &str, value: String) {
        let mut object = self.workloads[at].object.clone();
        object["metadata"]["annotations"][key] = value.into();
        self.store(at, object);
    }

    /// Stores a user's new template, as admission left it.
    pub fn release(&mut self, at: usize, object: Value) {
        let given = self.given_by(at, &object).unwrap();
        self.note_release(at, given);
        self.store(at, object);
    }

    /// Applies one of the daemon's patches, unless its version is old.
    pub fn patch(&mut self, at: usize, patch: &Value, claim: Claim) -> Result<bool, String> {
        let workload = &self.workloads[at];
        if patch["metadata"]["resourceVersion"] != workload.object["metadata"]["resourceVersion"] {
            return Ok(false);
        }
        let mut object = workload.object.clone();
        json_patch::merge(&mut object, patch);
        self.check_write(at, &object, claim)?;
        self.store(at, object);
        Ok(true)
    }

    fn store(&mut self, at: usize, mut object: Value) {
        let workload = &mut self.workloads[at];
        let old = &workload.object;
        if object == *old {
            return;
        }
        // A Deployment's annotations count towards its generation too.
        if object["spec"] != old["spec"] || workload.kind == Kind::Deployment {
            let generation = old["metadata"]["generation"].as_u64().unwrap();
            object["metadata"]["generation"] = (generation + 1).into();
            workload.sync_at.get_or_insert(self.now + CONTROLLER_LAG);
        }
        workload.object = object;
        workload.revise(self.now);
        self.publish(at);
    }

    fn publish(&mut self, at: usize) {
        self.version += 1;
        self.workloads[at].object["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.changed.insert(at);
    }

    pub fn delete_pod(&mut self, at: usize, pod: usize) {
        self.workloads[at].pods[pod].delete(self.now);
        self.sync(at);
    }

    /// As when a node is drained: the pods start again, on whatever the config is now.
    pub fn replace_pods(&mut self, at: usize) {
        for pod in &mut self.workloads[at].pods {
            pod.delete(self.now);
        }
        self.sync(at);
    }

    /// As when the app runs out of memory: the pod stays, and its container starts again.
    pub fn kill_container(&mut self, at: usize, pod: usize) {
        self.workloads[at].pods[pod].exit(self.now);
        self.sync(at);
    }

    pub fn begin_outage(&mut self, outage: Outage) {
        for at in 0..self.workloads.len() {
            let workload = &mut self.workloads[at];
            workload.outage = outage;
            // Its config is not what keeps it down, so no rollback can be expected to heal it.
            (workload.ledger.troubled, workload.ledger.has_a_way_back) = (true, false);
            workload
                .pods
                .iter_mut()
                .for_each(|pod| pod.begin_outage(outage, self.now));
            self.sync(at);
        }
    }

    pub fn pods(&self, at: usize) -> Vec<Value> {
        let workload = &self.workloads[at];
        let mut pods: Vec<_> = workload.pods.iter().collect();
        pods.sort_by_key(|pod| &pod.name);
        pods.into_iter()
            .map(|pod| render::pod(workload, pod))
            .collect()
    }

    pub fn next_event(&self) -> Option<Timestamp> {
        self.workloads.iter().filter_map(Workload::next_event).min()
    }

    /// Moves the clock, which must not pass [`Self::next_event`].
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        for at in 0..self.workloads.len() {
            let workload = &mut self.workloads[at];
            if workload.next_event().is_none_or(|next| next > now) {
                continue;
            }
            let ready = |workload: &Workload| workload.alive().filter(|pod| pod.ready()).count();
            let ready_before = ready(workload);
            workload
                .pods
                .retain(|pod| pod.gone_at().is_none_or(|gone| gone > now));
            for pod in &mut workload.pods {
                let namespace = workload.namespace;
                pod.advance(
                    now,
                    &self.sources[namespace],
                    &self.copies[namespace],
                    &mut self.rng,
                );
            }
            if ready(workload) > ready_before {
                workload.progressed(now);
            }
            self.sync(at);
        }
    }

    pub(super) fn sync(&mut self, at: usize) {
        let workload = &mut self.workloads[at];
        let before = workload.progress;
        workload.sync_at = None;
        workload.sync(self.now);
        let timed_out =
            workload.progress == Progress::DeadlineExceeded && before != workload.progress;
        let status = render::status(workload);
        if status != workload.object["status"] {
            workload.object["status"] = status;
            self.publish(at);
        }
        if timed_out {
            self.count("progress deadlines passed");
        }
        self.note_pods(at);
    }
}
