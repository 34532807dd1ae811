//! A workload with everything that the rules ask of it.

mod memory;
mod pinned;
mod shared;

use std::sync::Arc;

use litemap::LiteMap;
use serde_json::Value;

pub use pinned::Pinned;

use crate::{
    policy::{CheckCommand, Hold, Policy, Rules, Scope, Unlabelled, Wanted, placement},
    record::{Record, Stored, Undoing},
    reload::{Layout, own_files},
    source::{self, References, SourceId},
    workload::{Kind, Kinds, PINS, Pod, RECORD, STAMP, Strategy, Workload, strings},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub workload: Workload,
    pub references: References,
    pub stored: Stored,
    /// A hash of the template without its stamp and pins.
    pub fingerprint: String,
    /// What is amiss in its pod template. A warning about a pod would reach only its controller.
    template_problems: Box<[String]>,
    record_memory: usize,
}

/// A workload's policy, and the sources that count under it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub policy: Arc<Policy>,
    pub wanted: Wanted,
    /// The flags that the record must repeat. One that has no say here would only make it change.
    pub rules: Rules,
    pub pinned: Pinned,
    /// The sources that are never pinned because the pods look after them, each with how.
    pub self_kept: LiteMap<SourceId, &'static str>,
}

/// A short hash of a pod template without its stamp and pins.
pub fn fingerprint(template: &Value) -> String {
    let metadata = [
        strings(&template["metadata"]["labels"], &[]),
        strings(&template["metadata"]["annotations"], &[STAMP, PINS]),
    ];
    source::hex(&source::hash_json(&(metadata, &template["spec"]))[..6])
}

impl Subject {
    pub fn read(kind: &'static Kind, object: &Value) -> Self {
        let template = kind.template_of(object).unwrap_or(&Value::Null);
        let mut workload = Workload::read(kind, object);
        let record = object["metadata"]["annotations"][RECORD].as_str();
        let stored = Stored::parse(record);
        let record_memory = stored.record().and(record).map_or(0, memory::of_record);
        if let Some(record) = stored.record() {
            record.correct(&mut workload.facts);
        }
        let mut problems = placement::of_templates(kind, object, &workload);
        problems.extend(Layout::problem(template));
        problems.extend(CheckCommand::lacks_container(&workload, template));
        Self {
            workload,
            references: source::references(&template["spec"]),
            stored,
            fingerprint: fingerprint(template),
            template_problems: problems.into(),
            record_memory,
        }
    }

    /// Whether this is an earlier version of the object than `other`, as far as their versions can be compared.
    pub fn older_than(&self, other: &Self) -> bool {
        let number = |subject: &Self| subject.workload.version.parse::<u64>().ok();
        number(self)
            .zip(number(other))
            .is_some_and(|(own, other)| own < other)
    }

    /// Whether both make the same pods.
    pub fn has_template_of(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.workload, &other.workload);
        self.fingerprint == other.fingerprint
            && own.stamp == theirs.stamp
            && own.pins == theirs.pins
    }

    /// Name patterns are matched against `names` and against the sources in the record.
    pub fn resolve<'a>(
        &'a self,
        scope: &Scope,
        rules: &Rules,
        kinds: &Kinds,
        names: impl Iterator<Item = &'a SourceId> + Clone,
    ) -> Resolved {
        let mut policy = Policy::resolve(&self.workload, &self.references, scope, rules, kinds);
        policy.problems.extend_from_slice(&self.template_problems);
        let recorded = self
            .stored
            .record()
            .into_iter()
            .flat_map(|record| record.sources().keys());
        let wanted = policy.wanted(
            &self.references,
            own_files(&self.workload.id),
            &names.chain(recorded),
        );
        if policy.unmanaged.is_none()
            && let Some(refusal) = self
                .stored
                .objection()
                .or_else(|| wanted.as_ref().err().cloned())
        {
            policy.problems.push(refusal.clone());
            policy.unmanaged = Some(refusal);
        }
        if let Ok(wanted) = wanted.as_ref()
            && policy.unmanaged.is_none()
        {
            policy.problems.extend(policy.overruled(wanted));
        }
        if self.undoing().is_some() {
            policy.hold = Some(Hold::Undo);
        }
        let unlabelled = if scope.labelled() {
            Unlabelled::default()
        } else {
            rules.unlabelled
        };
        let unsorted = Resolved {
            policy: Arc::new(policy),
            wanted: wanted.unwrap_or_default(),
            rules: Rules {
                unlabelled,
                ..rules.clone()
            },
            pinned: Pinned::of(self),
            self_kept: LiteMap::new(),
        };
        let mut resolved = unsorted.sorted(&self.references);
        // The daemon is about to take such pins away, so they must not decide how a change goes.
        let policy = &resolved.policy;
        let attaches = policy.strategy == Strategy::Rollout || policy.pinning.by_record;
        if resolved.pinned.attached && !(policy.pinning.on && attaches) {
            resolved.pinned = Pinned::default();
        }
        let frozen = resolved.frozen_pins();
        Arc::make_mut(&mut resolved.policy).problems.extend(frozen);
        resolved.policy = shared::shared(resolved.policy);
        resolved
    }

    /// The sources whose content was stopped, and from which only a pin keeps new pods.
    pub fn kept_from(&self) -> Vec<SourceId> {
        let pins = self.pins();
        let stopped = self.stored.record().into_iter().flat_map(Record::halts);
        stopped.filter(|id| pins.get(id).is_some()).collect()
    }

    /// Whether `pod` has the latest delivery, and is not about to go.
    pub fn is_new_pod(&self, pod: &Pod) -> bool {
        !(pod.terminating || pod.is_outdated(&self.workload) || self.awaits_eviction(pod))
    }

    pub fn undoing(&self) -> Option<&Undoing> {
        self.stored
            .record()?
            .undo()
            .filter(|undo| undo.template == self.fingerprint)
    }
}
