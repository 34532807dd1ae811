//! A model of ConfigMaps, Deployments of one replica and their pods, which also checks the promises.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    plan::{
        Record, Subject, Trial,
        tests::{deployment, id, start, subject},
    },
    source::{Content, Reading, SourceId},
    workload::{self, RECORD, STAMP},
};

pub const SOURCES: [&str; 2] = ["a", "b"];
/// Longer than any lag or downtime in a history can hide an edit for.
pub const SETTLED: SignedDuration = SignedDuration::from_secs(30);

/// Every reader reads the first key, and some the second too. A negative value crashes the app.
pub type Values = [i64; 2];

#[derive(Clone, Default)]
pub struct Source {
    pub values: Values,
    pub previous: Option<Values>,
    pub written: Timestamp,
}

#[derive(Clone, Debug)]
struct Pod {
    stamp: Option<String>,
    started: Timestamp,
    /// When it becomes ready or crashes, until it has.
    starting: Option<Timestamp>,
    read: Vec<i64>,
}

impl Pod {
    fn crashed(&self) -> bool {
        self.starting.is_none() && self.read.iter().any(|value| *value < 0)
    }

    fn ready(&self) -> bool {
        self.starting.is_none() && !self.crashed()
    }
}

pub struct Workload {
    pub namespace: usize,
    /// Each source that it reads, with how many of its keys.
    reads: Vec<(usize, usize)>,
    pub object: Value,
    pods: Vec<Pod>,
    /// The edits that no restart has answered yet, of which two are enough to know, and the time of the last.
    edits: (u8, Timestamp),
    /// Whether it had long been serving when it was last restarted.
    was_healthy: bool,
}

impl Workload {
    pub fn record(&self) -> Option<Record> {
        serde_json::from_str(self.object["metadata"]["annotations"][RECORD].as_str()?).ok()
    }

    pub fn halted(&self) -> bool {
        self.record()
            .and_then(|record| record.waiting)
            .is_some_and(|waiting| waiting.halt.is_some())
    }

    fn trial(&self) -> Option<Trial> {
        self.record()?.trial
    }

    fn stamp(&self) -> Option<String> {
        self.object["spec"]["template"]["metadata"]["annotations"][STAMP]
            .as_str()
            .map(str::to_owned)
    }

    fn rolling(&self) -> bool {
        let replacing = self.pods.iter().any(|pod| pod.stamp != self.stamp())
            && !self.pods.iter().any(Pod::crashed);
        replacing && self.trial().is_some_and(|trial| trial.running())
    }
}

pub struct Cluster {
    pub now: Timestamp,
    pub namespaces: usize,
    pub sources: Vec<[Source; 2]>,
    pub workloads: Vec<Workload>,
    /// The workloads that have changed since the watch last looked.
    pub changed: BTreeSet<usize>,
    /// The caps for one namespace and for all.
    pub caps: (usize, usize),
    pub restarts: Vec<(usize, Timestamp)>,
    pub forced: usize,
    version: u64,
    rng: Rng,
}

impl Cluster {
    pub fn random(rng: &mut Rng) -> Self {
        let mut cluster = Self::new(rng.usize(1..=2), rng.fork());
        for _ in 0..rng.usize(2..=5) {
            let sources: &[usize] = [&[0][..], &[0], &[1], &[0, 1]][rng.usize(..4)];
            let reads: Vec<_> = sources
                .iter()
                .map(|source| (*source, rng.usize(1..=2)))
                .collect();
            let order =
                (rng.u8(..5) == 0).then(|| ("restamp.dev/order", rng.i8(-1..2).to_string()));
            cluster.add(rng.usize(..cluster.namespaces), &reads, order.as_slice());
        }
        cluster
    }

    pub fn new(namespaces: usize, rng: Rng) -> Self {
        let (sources, workloads, changed) = (
            vec![Default::default(); namespaces],
            Vec::new(),
            BTreeSet::new(),
        );
        let (caps, restarts) = ((usize::MAX, usize::MAX), Vec::new());
        Self {
            now: start(),
            namespaces,
            sources,
            workloads,
            changed,
            caps,
            restarts,
            forced: 0,
            version: 0,
            rng,
        }
    }

    pub fn add(
        &mut self,
        namespace: usize,
        reads: &[(usize, usize)],
        annotations: &[(&str, String)],
    ) {
        let keys = reads
            .iter()
            .flat_map(|(source, keys)| (0..*keys).map(move |key| (SOURCES[*source], key)));
        let env =
            keys.map(|(name, key)| json!({"valueFrom": {"configMapKeyRef": {"name": name, "key": key.to_string()}}}));
        let at = self.workloads.len();
        let mut object = deployment(&format!("w{at}"), &json!({"env": env.collect::<Vec<_>>()}));
        object["metadata"]["namespace"] = namespace.to_string().into();
        for (key, value) in annotations {
            object["metadata"]["annotations"][*key] = value.as_str().into();
        }
        let reads = reads.to_vec();
        self.workloads.push(Workload {
            namespace,
            reads,
            object,
            pods: Vec::new(),
            edits: (0, self.now),
            was_healthy: false,
        });
        let pod = Pod {
            stamp: None,
            started: Timestamp::UNIX_EPOCH,
            starting: None,
            read: self.live(at),
        };
        self.workloads[at].pods.push(pod);
        self.touch(at);
    }

    fn live(&self, at: usize) -> Vec<i64> {
        let Workload {
            namespace, reads, ..
        } = &self.workloads[at];
        reads
            .iter()
            .flat_map(|(source, keys)| self.sources[*namespace][*source].values[..*keys].to_vec())
            .collect()
    }

    pub fn subject(&self, at: usize) -> Subject {
        subject(&self.workloads[at].object)
    }

    pub fn read(&self, namespace: usize, id: &SourceId) -> Reading {
        let source = &self.sources[namespace][usize::from(id.name() == SOURCES[1])];
        let values = source
            .values
            .iter()
            .enumerate()
            .map(|(key, value)| (key.to_string(), value.to_be_bytes()));
        let mut content = Content::from_values(values);
        (content.written, content.writers) = (Some(source.written), vec!["editor".to_owned()]);
        Reading::Present(Arc::new(content))
    }

    pub fn pods(&self, at: usize) -> Vec<workload::Pod> {
        let summary = |pod: &Pod| workload::Pod {
            stamp: pod.stamp.clone(),
            created: pod.started,
            starts: vec![pod.started],
            ready: pod.ready(),
            crash: pod.crashed().then(|| "CrashLoopBackOff".to_owned()),
            ..workload::Pod::default()
        };
        self.workloads[at].pods.iter().map(summary).collect()
    }

    pub fn set(&mut self, namespace: usize, source: usize, values: Values) {
        let before: Vec<_> = (0..self.workloads.len()).map(|at| self.live(at)).collect();
        let old = &mut self.sources[namespace][source];
        *old = Source {
            values,
            previous: Some(old.values),
            written: self.now,
        };
        for (at, before) in before.into_iter().enumerate() {
            if before != self.live(at) {
                self.workloads[at].edits = (2.min(self.workloads[at].edits.0 + 1), self.now);
            }
        }
    }

    pub fn held(&self, at: usize) -> bool {
        self.workloads[at].object["metadata"]["annotations"]["restamp.dev/hold"] == "true"
    }

    pub fn toggle_hold(&mut self, at: usize) {
        let hold = (!self.held(at)).to_string();
        self.workloads[at].object["metadata"]["annotations"]["restamp.dev/hold"] = hold.into();
        self.touch(at);
    }

    /// A release of the user's, which starts a rollout of its own.
    pub fn release(&mut self, at: usize) {
        let template = &mut self.workloads[at].object["spec"]["template"];
        template["metadata"]["annotations"] = json!({STAMP: "released", "release": "2"});
        self.touch(at);
    }

    pub fn stop_reading(&mut self, at: usize) {
        self.workloads[at].reads.clear();
        self.workloads[at].object["spec"]["template"]["spec"]["containers"] = json!([{}]);
        self.release(at);
    }

    /// As when a node is drained: the pods start again, on whatever the config is now.
    pub fn replace_pods(&mut self, at: usize) {
        let stamps: Vec<_> = self.workloads[at]
            .pods
            .drain(..)
            .map(|pod| pod.stamp)
            .collect();
        for stamp in stamps {
            self.start_pod(at, stamp);
        }
        self.touch(at);
    }

    fn start_pod(&mut self, at: usize, stamp: Option<String>) {
        let starting = Some(self.now + SignedDuration::from_secs(self.rng.i64(1..8)));
        let pod = Pod {
            stamp,
            started: self.now,
            starting,
            read: self.live(at),
        };
        self.workloads[at].pods.push(pod);
    }

    pub fn next_event(&self) -> Option<Timestamp> {
        self.workloads
            .iter()
            .flat_map(|workload| &workload.pods)
            .filter_map(|pod| pod.starting)
            .min()
    }

    /// Lets the pods whose time has come finish starting.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        for at in 0..self.workloads.len() {
            let pods = self.workloads[at].pods.iter_mut();
            if pods
                .filter_map(|pod| pod.starting.take_if(|end| *end <= now))
                .count()
                > 0
            {
                self.touch(at);
            }
        }
    }

    /// What the Deployment controller and the API server do after any change.
    fn touch(&mut self, at: usize) {
        let stamp = self.workloads[at].stamp();
        if !self.workloads[at].pods.iter().any(|pod| pod.stamp == stamp) {
            self.start_pod(at, stamp.clone());
        }
        let Workload { pods, object, .. } = &mut self.workloads[at];
        let done = pods.iter().any(|pod| pod.stamp == stamp && pod.ready());
        pods.retain(|pod| pod.stamp == stamp || (!done && pod.ready()));
        let ready = pods.iter().filter(|pod| pod.ready()).count();
        object["status"] =
            json!({"replicas": pods.len(), "updatedReplicas": 1, "availableReplicas": ready});
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.changed.insert(at);
    }

    /// Applies one of the daemon's patches, unless its version is old. `doubts` are slots that it cannot know are taken.
    pub fn patch(&mut self, at: usize, patch: &Value, doubts: usize) -> Result<bool, String> {
        if patch["metadata"]["resourceVersion"]
            != self.workloads[at].object["metadata"]["resourceVersion"]
        {
            return Ok(false);
        }
        let (stamp, before) = (self.workloads[at].stamp(), self.workloads[at].record());
        json_patch::merge(&mut self.workloads[at].object, patch);
        if self.workloads[at].stamp() != stamp {
            self.forced += usize::from(
                before.as_ref().map(|old| &old.sources)
                    == self.workloads[at].record().map(|new| new.sources).as_ref(),
            );
            self.check_restart(at, before.and_then(|record| record.trial).as_ref(), doubts)?;
            self.restarts.push((at, self.now));
        }
        self.touch(at);
        Ok(true)
    }

    fn check_restart(
        &mut self,
        at: usize,
        before: Option<&Trial>,
        doubts: usize,
    ) -> Result<(), String> {
        let (now, held) = (self.now, self.held(at));
        let (edits, last) = &mut self.workloads[at].edits;
        if *edits == 0 || held {
            return Err(format!(
                "w{at} restarted without a change, or under a hold, at {now}"
            ));
        }
        // An edit made a moment ago may have come after the decision, and earn a restart of its own.
        *edits = if now.duration_since(*last) > SETTLED {
            0
        } else {
            *edits - 1
        };

        let steady = |pod: &Pod| pod.ready() && now.duration_since(pod.started) > SETTLED;
        let on_trial = before.is_some_and(|trial| trial.blames() || trial.running());
        self.workloads[at].was_healthy = !on_trial && self.workloads[at].pods.iter().all(steady);
        let workload = &self.workloads[at];
        if !workload.was_healthy {
            return Ok(());
        }
        let others = || {
            self.workloads
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != at)
                .map(|(_, other)| other)
        };
        let near = || others().filter(|other| other.namespace == workload.namespace);
        let (here, anywhere) = (
            near().filter(|other| other.rolling()).count(),
            others().filter(|other| other.rolling()).count(),
        );
        if here.saturating_sub(doubts) >= self.caps.0
            || anywhere.saturating_sub(doubts) >= self.caps.1
        {
            return Err(format!(
                "w{at} went over the cap of {:?} at {now}",
                self.caps
            ));
        }
        for (source, _) in &workload.reads {
            let Source {
                values, written, ..
            } = &self.sources[workload.namespace][*source];
            let (name, bad) = (
                id(&format!("configmap/{}", SOURCES[*source])),
                values[0] < 0 && now.duration_since(*written) > SETTLED,
            );
            let broken = |other: &Workload| {
                let ours = |pod: &Pod| {
                    pod.crashed() && pod.stamp == other.stamp() && pod.read.contains(&values[0])
                };
                other.pods.iter().any(Pod::ready) && other.pods.iter().any(ours)
            };
            let due = |other: &Workload| {
                other
                    .record()
                    .and_then(|record| record.restart)
                    .is_some_and(|restart| restart.sources.contains(&name))
            };
            if bad
                && due(workload)
                && doubts == 0
                && near().any(|other| other.was_healthy && broken(other) && due(other))
            {
                return Err(format!("{name} broke a second workload, w{at}, at {now}"));
            }
        }
        Ok(())
    }

    fn delivered(&self, at: usize) -> bool {
        let workload = &self.workloads[at];
        workload
            .pods
            .iter()
            .any(|pod| pod.stamp == workload.stamp() && pod.read == self.live(at))
    }

    /// Every change is delivered, or held with a reason.
    pub fn check_end(&self) -> Result<(), String> {
        let held = |at: usize| {
            let waiting = self.workloads[at]
                .record()
                .and_then(|record| record.waiting);
            waiting.is_some_and(|waiting| waiting.cause.holds() && !waiting.reason.is_empty())
        };
        (0..self.workloads.len())
            .find(|at| !self.delivered(*at) && !held(*at))
            .map_or(Ok(()), |at| Err(self.missed(at)))
    }

    pub fn check_all_delivered(&self) -> Result<(), String> {
        let done = |at: usize| {
            self.delivered(at)
                && self.workloads[at]
                    .record()
                    .is_some_and(|record| record.waiting.is_none())
        };
        (0..self.workloads.len())
            .find(|at| !done(*at))
            .map_or(Ok(()), |at| Err(self.missed(at)))
    }

    fn missed(&self, at: usize) -> String {
        let workload = &self.workloads[at];
        format!(
            "w{at} never got {:?}: {:?} {:?}",
            self.live(at),
            workload.pods,
            workload.record().map(|record| record.encode())
        )
    }
}
