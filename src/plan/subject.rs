//! A workload with everything that the rules ask of it.

use serde_json::Value;

use super::{Driver, Stored, Undoing};
use crate::{
    policy::{self, Policy, Rules, Scope, Unlabelled, Wanted},
    source::{self, References, SourceId, SourceKind},
    workload::{Annotations, Kind, Kinds, RECORD, Reference, STAMP, Workload, WorkloadId, strings},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub workload: Workload,
    pub references: References,
    pub stored: Stored,
    /// A hash of the template without its stamp.
    pub fingerprint: String,
    /// Why its pods get no sidecar though they ask for one. A warning about a pod would reach only its controller.
    no_sidecar: Option<String>,
}

/// A workload's policy, and the sources that count under it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub policy: Policy,
    pub wanted: Wanted,
    /// The flags that the record must repeat. One that has no say here would only make it change.
    pub rules: Rules,
}

/// A short hash of a pod template without its stamp.
pub fn fingerprint(template: &Value) -> String {
    let metadata = [
        strings(&template["metadata"]["labels"], &[]),
        strings(&template["metadata"]["annotations"], &[STAMP]),
    ];
    source::hex(&source::hash_json(&(metadata, &template["spec"]))[..6])
}

impl Subject {
    pub fn read(kind: &'static Kind, object: &Value) -> Self {
        let template = kind.template_of(object).unwrap_or(&Value::Null);
        Self {
            workload: Workload::read(kind, object),
            references: source::references(&template["spec"]),
            stored: Stored::parse(object["metadata"]["annotations"][RECORD].as_str()),
            fingerprint: fingerprint(template),
            no_sidecar: super::sidecar::Layout::problem(template),
        }
    }

    /// Whether this is an earlier version of the object than `other`, as far as their versions can be compared.
    pub fn older_than(&self, other: &Self) -> bool {
        let number = |subject: &Self| subject.workload.version.parse::<u64>().ok();
        number(self)
            .zip(number(other))
            .is_some_and(|(own, other)| own < other)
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
        policy.problems.extend(self.no_sidecar.clone());
        let recorded = self
            .stored
            .record()
            .into_iter()
            .flat_map(|record| record.sources.keys());
        let wanted = policy.wanted(&self.references, self.own_files(), &names.chain(recorded));
        if policy.unmanaged.is_none()
            && let Some(refusal) = self
                .stored
                .objection()
                .or_else(|| wanted.as_ref().err().cloned())
        {
            policy.problems.push(refusal.clone());
            policy.unmanaged = Some(refusal);
        }
        if self.undoing().is_some() {
            policy.hold =
                Some("an undo has begun and not ended; run `restamp undo` again".to_owned());
        }
        let unlabelled = if scope.labelled() {
            Unlabelled::default()
        } else {
            rules.unlabelled
        };
        Resolved {
            policy,
            wanted: wanted.unwrap_or_default(),
            rules: Rules {
                unlabelled,
                ..rules.clone()
            },
        }
    }

    pub fn undoing(&self) -> Option<&Undoing> {
        self.stored
            .record()?
            .undo
            .as_ref()
            .filter(|undo| undo.template == self.fingerprint)
    }

    /// The source that stands for the files which its pods watch.
    pub fn own_files(&self) -> Option<SourceId> {
        let id = &self.workload.id;
        SourceId::new(
            SourceKind::Files,
            &format!("{}.{}", id.name, id.kind.name.to_lowercase()),
        )
    }

    /// Whether this workload makes its pods from `holder`'s template.
    pub fn borrows_from(&self, holder: &WorkloadId) -> bool {
        self.workload
            .facts
            .template_from
            .as_ref()
            .is_some_and(|(reference, _)| reference.names(holder))
    }

    /// This template as `driver` runs it: with the driver's health, and the settings of both.
    pub fn driven_by(&self, driver: &Subject) -> (Self, Driver) {
        let Workload {
            id,
            uid,
            facts,
            annotations,
            ..
        } = &driver.workload;
        let workload = Reference {
            group: id.kind.group.to_owned(),
            kind: id.kind.name.to_owned(),
            name: id.name.clone(),
        };
        let mut annotations = annotations.clone();
        annotations.retain(|key, _| policy::is_setting(key));
        let mut linked = self.clone();
        linked.link(id.clone(), uid.clone(), &annotations);
        linked.workload.facts = facts.clone();
        if let Some((_, generation)) = linked.workload.facts.template_from.take() {
            linked.workload.facts.observed &= generation >= self.workload.generation;
        }
        linked.workload.facts.selector = facts
            .selector
            .clone()
            .or_else(|| self.workload.facts.selector.clone());
        (
            linked,
            Driver {
                workload,
                annotations,
            },
        )
    }

    /// Takes on the settings of the driver that a record names.
    pub fn assume_driver(&mut self, driver: &Driver, kinds: &Kinds) {
        if let Some(kind) = kinds.get(&driver.workload.group, &driver.workload.kind) {
            self.link(
                WorkloadId {
                    kind,
                    name: driver.workload.name.clone(),
                },
                String::new(),
                &driver.annotations,
            );
        }
    }

    /// The driver's settings win, except that either object can opt out or hold.
    fn link(&mut self, id: WorkloadId, uid: String, settings: &Annotations) {
        let own = &mut self.workload.annotations;
        let says = |key: &str, value: bool| {
            own.get(key)
                .is_some_and(|text| policy::value::boolean(text) == Ok(value))
        };
        let firm = [
            (policy::ENABLED, says(policy::ENABLED, false)),
            (policy::HOLD, says(policy::HOLD, true)),
        ];
        own.extend(
            settings
                .clone()
                .into_iter()
                .filter(|(key, _)| !firm.contains(&(key.as_str(), true))),
        );
        self.workload.driver = Some((id, uid));
    }
}
