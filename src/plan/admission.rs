//! The admission rules, in three steps, so that the webhook reads only what each one asks for.
//!
//! The outcome depends on the request and on the sources alone. A dry run therefore gets the same answer as a real
//! request, and a second pass changes nothing.

use std::collections::BTreeSet;

use json_patch::PatchOperation;
use serde_json::Value;

use super::{Assessment, Finding, Resolved, Subject};
use crate::{
    policy::{Rules, Scope},
    record::{Halt, Record, Stored, stamp},
    source::{self, Keyring, Readings, SourceId},
    workload::{Facts, Kind, Kinds, MANAGER, RECORD, STAMP, template},
};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub kind: &'static Kind,
    pub object: &'a Value,
    /// `None` on CREATE.
    pub old: Option<&'a Value>,
    pub field_manager: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Left as it came.
    Passed,
    /// Given the old object's stamp and record.
    Kept,
    Stamped,
    /// A pod that was given the sidecar.
    Injected,
    Unmanaged,
    /// Given the old object's stamp and record, because something could not be read.
    Degraded,
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    pub outcome: Outcome,
    pub patch: Vec<PatchOperation>,
    pub warnings: Vec<String>,
}

impl Decision {
    pub fn unchanged(outcome: Outcome, warnings: Vec<String>) -> Self {
        Self {
            outcome,
            patch: Vec::new(),
            warnings,
        }
    }
}

pub enum Step<T> {
    Done(Decision),
    Next(T),
}

/// A request that replaces every pod, and waits for its namespace. It holds a summary, so the objects can be dropped.
pub struct Opened {
    subject: Subject,
    /// The request's object, cut down to the two places that a patch may touch.
    skeleton: Value,
    old: Option<Marks>,
    /// How the workload was doing before the request.
    old_facts: Option<Facts>,
}

/// A managed workload that waits for its sources.
pub struct Managed {
    opened: Opened,
    resolved: Resolved,
}

#[derive(Clone, Default, PartialEq)]
struct Marks {
    stamp: Option<String>,
    record: Option<String>,
}

impl Marks {
    fn read(kind: &Kind, object: &Value) -> Self {
        let annotation = |object: &Value, key: &str| {
            object["metadata"]["annotations"][key]
                .as_str()
                .map(str::to_owned)
        };
        Self {
            stamp: object
                .pointer(kind.template)
                .and_then(|template| annotation(template, STAMP)),
            record: annotation(object, RECORD),
        }
    }
}

/// Decides every request that needs no read.
pub fn open(request: Request<'_>, rules: &Rules, kinds: &Kinds) -> Step<Opened> {
    let Request {
        kind,
        object,
        old,
        field_manager,
    } = request;
    // A Job that the daemon creates carries its record with it.
    if field_manager == Some(MANAGER) && (old.is_some() || kind.frozen) {
        return Step::Done(Decision::unchanged(Outcome::Passed, Vec::new()));
    }
    let mut subject = Subject::read(kind, object);
    let marks = old.map(|old| Marks::read(kind, old));
    // What counts is the record as stored, not one that came with the request.
    match &marks {
        Some(marks) => subject.stored = Stored::parse(marks.record.as_deref()),
        None if subject.stored.objection().is_none() => subject.stored = Stored::Absent,
        None => {}
    }
    subject.assume_recorded_pod_owner(kinds);
    let templates = old
        .and_then(|old| kind.template_of(old))
        .zip(kind.template_of(object));
    let same = templates.is_some_and(|(old, new)| template::same(old, new));
    let replaces_pods =
        old.is_none() || !(same || kind.frozen || subject.workload.facts.partial.is_some());
    let opened = Opened {
        subject,
        skeleton: template::skeleton(object, kind.template),
        old: marks,
        old_facts: old.filter(|_| replaces_pods).map(|old| kind.facts(old)),
    };
    if replaces_pods && opened.subject.stored.objection().is_none() {
        return Step::Next(opened);
    }
    let rules = Rules {
        namespace_selector: None,
        ..rules.clone()
    };
    let mut warnings = opened
        .subject
        .resolve(&Scope::enabled(), &rules, kinds, [].iter())
        .policy
        .problems;
    let halt = opened.subject.stored.record().and_then(Record::halt);
    warnings.extend(halt.map(halt_warning));
    Step::Done(opened.keep(Outcome::Kept, warnings))
}

/// A halt stops our restarts, not the pods that this request may start.
fn halt_warning(halt: &Halt) -> String {
    format!(
        "any new pod will read {}, which broke {}; revert it first",
        halt.source, halt.culprit
    )
}

impl Opened {
    /// What [`Managed::sources`] will be, if the namespace turns out to be like this.
    pub fn sources_in(&self, scope: &Scope, rules: &Rules, kinds: &Kinds) -> Vec<SourceId> {
        let resolved = self.subject.resolve(scope, rules, kinds, [].iter());
        visible(&resolved)
            .filter(|_| resolved.policy.unmanaged.is_none())
            .cloned()
            .collect()
    }

    /// Goes on with the namespace, or with why it could not be read.
    pub fn with_scope(
        self,
        scope: Result<Scope, String>,
        rules: &Rules,
        kinds: &Kinds,
    ) -> Step<Managed> {
        let scope = match scope {
            Ok(scope) => scope,
            Err(why) => {
                let warning = format!(
                    "its namespace cannot be read, so the stamp is left to the daemon: {why}"
                );
                return Step::Done(self.keep(Outcome::Degraded, vec![warning]));
            }
        };
        let resolved = self.subject.resolve(&scope, rules, kinds, [].iter());
        if resolved.policy.unmanaged.is_none() {
            return Step::Next(Managed {
                opened: self,
                resolved,
            });
        }
        Step::Done(match self.old {
            Some(_) => self.write(
                Outcome::Unmanaged,
                Marks::default(),
                resolved.policy.problems,
            ),
            None => Decision::unchanged(Outcome::Unmanaged, resolved.policy.problems),
        })
    }

    fn incoming(&self) -> Marks {
        Marks::read(self.subject.workload.id.kind, &self.skeleton)
    }

    fn keep(&self, outcome: Outcome, warnings: Vec<String>) -> Decision {
        self.write(
            outcome,
            self.old.clone().unwrap_or_else(|| self.incoming()),
            warnings,
        )
    }

    fn write(&self, outcome: Outcome, mut marks: Marks, mut warnings: Vec<String>) -> Decision {
        let workload = &self.subject.workload;
        let (incoming, old) = (self.incoming(), self.old.clone().unwrap_or_default());
        let overrides = |field: fn(&Marks) -> &Option<String>| {
            field(&incoming).is_some()
                && field(&incoming) != field(&old)
                && field(&incoming) != field(&marks)
        };
        if overrides(|marks| &marks.stamp) && self.old.is_some() {
            warnings.push(format!(
                "{STAMP} was overridden: a template rollback does not restore config; use `restamp undo`"
            ));
        } else if overrides(|marks| &marks.stamp) || overrides(|marks| &marks.record) {
            warnings.push(format!(
                "{STAMP} and {RECORD} are restamp's to write; remove them from the manifest"
            ));
        }
        if (marks.record != incoming.record || workload.overfull)
            && marks
                .record
                .take_if(|text| text.len() > workload.record_room)
                .is_some()
        {
            warnings.push(format!(
                "the record, {RECORD}, is left out, because the annotations would pass Kubernetes' size limit"
            ));
        }
        if marks
            .stamp
            .as_ref()
            .is_some_and(|stamp| stamp.len() > workload.stamp_room)
            && marks.stamp != incoming.stamp
        {
            marks.stamp = incoming.stamp;
            warnings.push(format!(
                "{STAMP} is left out, because the annotations would pass Kubernetes' size limit"
            ));
        }
        let record = template::annotate(&self.skeleton, "", RECORD, marks.record.as_deref());
        let stamp = template::annotate(
            &self.skeleton,
            workload.id.kind.template,
            STAMP,
            marks.stamp.as_deref(),
        );
        Decision {
            outcome,
            patch: record
                .into_iter()
                .chain(stamp.filter(|_| workload.has_template))
                .collect(),
            warnings,
        }
    }
}

/// The webhook cannot see the other kinds of source.
fn visible(resolved: &Resolved) -> impl Iterator<Item = &SourceId> {
    resolved
        .wanted
        .counted
        .keys()
        .filter(|id| id.kind().plural().is_some())
}

impl Managed {
    /// The ConfigMaps and Secrets to read.
    pub fn sources(&self) -> impl Iterator<Item = &SourceId> {
        visible(&self.resolved)
    }

    /// Stamps afresh. A source that could not be read keeps its old digest, so the daemon still sees its change.
    pub fn with_sources(self, readings: &Readings, keys: &Keyring) -> Decision {
        let Self { opened, resolved } = self;
        let mut record = opened
            .subject
            .stored
            .record()
            .cloned()
            .unwrap_or_else(Record::default);
        let assessment = Assessment::new(&resolved, record.sources(), readings, keys, None);
        let found = |test: fn(&Finding) -> bool| -> BTreeSet<_> {
            assessment
                .findings
                .iter()
                .filter(|(_, finding)| test(finding))
                .map(|(id, _)| id.clone())
                .collect()
        };
        let failed = found(|finding| matches!(finding, Finding::Failed(_)));
        let unseen = found(|finding| matches!(finding, Finding::Failed(_) | Finding::Unseen));

        let mut warnings = resolved.policy.problems.clone();
        if let Some(Finding::Failed(why)) =
            failed.first().and_then(|id| assessment.findings.get(id))
        {
            warnings.push(format!(
                "left for the daemon to record: {}: {why}",
                source::list(&failed)
            ));
        }
        let halt = record
            .halt()
            .filter(|halt| assessment.changed.contains(&halt.source));
        warnings.extend(halt.map(halt_warning));
        let stamp = if resolved.policy.stamps() {
            Some(stamp(&assessment.fresh))
        } else {
            opened.old.as_ref().and_then(|old| old.stamp.clone())
        };
        if let Some(facts) = &opened.old_facts {
            record.ask_for_canary(&assessment.fresh, facts, true);
        }
        record.release(&assessment.fresh, &unseen);
        record.set_rules(&resolved.rules);
        let outcome = if failed.is_empty() {
            Outcome::Stamped
        } else {
            Outcome::Degraded
        };
        opened.write(
            outcome,
            Marks {
                stamp,
                record: Some(record.encode()),
            },
            warnings,
        )
    }
}
