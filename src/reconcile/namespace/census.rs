//! Counting a namespace's workloads for the daemon's gauges.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::NamespaceState;
use crate::{
    plan::{Assessment, State},
    record::{FailureKind, Record, Rejecter},
    workload::WorkloadId,
};

/// A workload that an alert may have to name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Troubled {
    pub namespace: String,
    pub id: WorkloadId,
    pub trouble: Trouble,
}

/// The first matters most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Broken(FailureKind),
    RolledBack(Rejecter, FailureKind),
    Halted,
    Failed,
    /// The namespace's budget has no room for it.
    OverBudget,
    /// It has lacked a change since this time.
    Undelivered(Timestamp),
}

/// What the daemon's gauges show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub states: BTreeMap<State, usize>,
    /// When the oldest undelivered change was first seen.
    pub oldest: Option<Timestamp>,
    /// A workload comes once for each of its troubles.
    pub troubled: Vec<Troubled>,
}

impl NamespaceState {
    pub fn count(&self, namespace: &str, census: &mut Census, now: Timestamp) {
        for id in self.refusals.managed() {
            *census.states.entry(State::Held).or_default() += 1;
            census.troubled.push(Troubled {
                namespace: namespace.to_owned(),
                id: WorkloadId::clone(id),
                trouble: Trouble::OverBudget,
            });
        }
        let unassessed = Assessment::default();
        for workload in self.members.iter().map(|(_, state)| state) {
            let Some(view) = workload.view() else {
                continue;
            };
            let assessment = workload.assessment().unwrap_or(&unassessed);
            let state = State::of(&view.subject, &view.resolved, assessment, now);
            *census.states.entry(state).or_default() += 1;
            let Some(record) = workload.record() else {
                continue;
            };
            let (subject, is_current) = (&view.subject, state == State::Current);
            // A change is undelivered until the old pods are gone.
            let rolling = subject.workload.facts.stale > 0 || record.task().is_some();
            let restart = record
                .restart()
                .filter(|restart| rolling && restart.template == subject.fingerprint);
            let times = [
                restart.map(|restart| restart.since),
                workload.waiting_since(),
            ];
            let since = times.into_iter().flatten().min().filter(|_| !is_current);
            census.oldest = since.into_iter().chain(census.oldest).min();
            let troubles = [
                record.phase().failure().map(|it| Trouble::Broken(it.kind)),
                rolled_back(record, assessment),
                (record.halt().is_some() && !is_current).then_some(Trouble::Halted),
                (state == State::Failed).then_some(Trouble::Failed),
                since.map(Trouble::Undelivered),
            ];
            census
                .troubled
                .extend(troubles.into_iter().flatten().map(|trouble| Troubled {
                    namespace: subject.workload.namespace.clone(),
                    id: subject.workload.pod_owner().0.clone(),
                    trouble,
                }));
        }
    }
}

fn rolled_back(record: &Record, assessment: &Assessment) -> Option<Trouble> {
    let rejected = record.rejected()?;
    (assessment.has_rejected(record) || record.has_rolled_back())
        .then_some(Trouble::RolledBack(rejected.by, rejected.kind))
}
