//! The admission rules, in three steps, so that the webhook reads only what each one asks for.
//!
//! The outcome depends on the request and on the sources alone. A dry run therefore gets the same answer as a real
//! request, and a second pass changes nothing.

mod checks;
mod config_release;
mod pins;

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::Value;

pub use config_release::Heritage;
pub use pins::{Copies, Pinning};

use self::pins::Intent;
use super::{Finding, LeftAlone, Pinned, Resolved, Subject};
use crate::{
    pin::Flags,
    policy::{Rules, Scope, Touch},
    record::{Act, Halt, Record, Stored, stamp},
    source::{self, Keyring, Readings, SourceId, SourceKind},
    workload::{Facts, Kind, Kinds, MANAGER, PINS, RECORD, STAMP, template},
};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub kind: &'static Kind,
    pub object: &'a Value,
    /// `None` on CREATE.
    pub old: Option<&'a Value>,
    pub field_manager: Option<&'a str>,
    pub user: Option<&'a str>,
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
    /// The request's object, cut down to the places that a patch may touch.
    skeleton: Value,
    old: Option<Marks>,
    /// How the workload was doing before the request.
    old_facts: Option<Facts>,
    /// The record that a new object comes with, as from a backup.
    brought: Stored,
    /// The patch that gives an undo the template which the workload has, while a release waits.
    kept_template: Option<Vec<PatchOperation>>,
    intent: Intent,
    /// The user and their field manager.
    writer: [Option<String>; 2],
}

/// A managed workload that waits for its sources.
pub struct Managed {
    opened: Opened,
    resolved: Resolved,
}

#[derive(Clone, Default, PartialEq)]
struct Marks {
    stamp: Option<String>,
    pins: Option<String>,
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
            pins: object
                .pointer(kind.template)
                .and_then(|template| annotation(template, PINS)),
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
        user,
    } = request;
    // A Job that the daemon creates carries its record with it.
    if field_manager == Some(MANAGER) && (old.is_some() || kind.frozen) {
        return Step::Done(Decision::unchanged(Outcome::Passed, Vec::new()));
    }
    let instead = config_release::undo_of_deferred(request);
    let kept_template = instead.as_ref().map(|it| json_patch::diff(object, it).0);
    let object = instead.as_ref().unwrap_or(object);
    let mut subject = Subject::read(kind, object);
    let marks = old.map(|old| Marks::read(kind, old));
    let mut intent = Intent::of(Request { object, ..request }, &subject, marks.as_ref());
    if kept_template.is_some() {
        intent.named = subject.template_pins();
    }
    let brought = if old.is_none() {
        subject.stored.clone()
    } else {
        Stored::Absent
    };
    // What counts is the record and the pins as stored, not what came with the request.
    subject.workload.pins = marks
        .as_ref()
        .and_then(|old| old.pins.as_deref())
        .map(Box::from);
    match &marks {
        // Most writes bring back the record that they found, which has been parsed already.
        Some(marks)
            if marks.record.as_deref() == object["metadata"]["annotations"][RECORD].as_str() => {}
        Some(marks) => subject.stored = Stored::parse(marks.record.as_deref()),
        None if subject.stored.objection().is_none() => subject.stored = Stored::Absent,
        None => {}
    }
    subject.assume_recorded_pod_owner(kinds);
    let same = intent.write == template::Write::Nothing;
    let replaces_pods =
        old.is_none() || !(same || kind.frozen || subject.workload.facts.partial.is_some());
    intent.replaces_pods = replaces_pods;
    let reads = replaces_pods || intent.returns();
    let mut old_facts = old.filter(|_| reads).map(|old| kind.facts(old));
    if let Some((record, facts)) = subject.stored.record().zip(old_facts.as_mut()) {
        record.correct(facts);
    }
    let opened = Opened {
        subject,
        brought,
        kept_template,
        intent,
        skeleton: template::skeleton(object, kind.template),
        old: marks,
        old_facts,
        writer: [user, field_manager].map(|name| name.map(str::to_owned)),
    };
    let passes = Touch::of(&opened.subject.workload, kinds).passes_writes();
    if reads && !passes && opened.subject.stored.objection().is_none() {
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
        .problems
        .clone();
    warnings.extend(opened.standing_warnings());
    if passes {
        return Step::Done(Decision::unchanged(Outcome::Passed, warnings));
    }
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
    /// Whether [`Self::consult`] could make a difference.
    pub fn may_be_left_alone(&self, rules: &Rules) -> bool {
        self.subject.may_be_left_alone() && rules.reads(SourceKind::Secret)
    }

    /// The decision, if the list says that the write must pass as it came.
    pub fn consult(&mut self, left_alone: &LeftAlone) -> Option<Decision> {
        self.subject.consult(left_alone);
        let passes = Touch::unless_owned(&self.subject.workload).passes_writes();
        passes.then(|| Decision::unchanged(Outcome::Passed, Vec::new()))
    }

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
        let mut resolved = self.subject.resolve(&scope, rules, kinds, [].iter());
        // This is the very rollout that removes such pins.
        let frozen = resolved.frozen_pins();
        Arc::make_mut(&mut resolved.policy)
            .problems
            .retain(|problem| Some(problem) != frozen.as_ref());
        if resolved.policy.unmanaged.is_none() {
            return Step::Next(Managed {
                opened: self,
                resolved,
            });
        }
        Step::Done(match self.old {
            Some(_) if !self.intent.replaces_pods => self.keep(Outcome::Kept, Vec::new()),
            Some(_) => self.write(
                Outcome::Unmanaged,
                Marks::default(),
                resolved.policy.problems.clone(),
            ),
            None => Decision::unchanged(Outcome::Unmanaged, resolved.policy.problems.clone()),
        })
    }

    fn incoming(&self) -> Marks {
        Marks::read(self.subject.workload.id.kind, &self.skeleton)
    }

    fn keep(&self, outcome: Outcome, warnings: Vec<String>) -> Decision {
        let mut marks = self.old.clone().unwrap_or_else(|| self.incoming());
        // Flagger's canary must read live config, and with no pods the pins can go without a restart.
        let workload = &self.subject.workload;
        marks
            .pins
            .take_if(|_| workload.scaled_by_flagger && workload.facts.desired == 0);
        self.write(outcome, marks, warnings)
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
                "{STAMP} was overridden: a template rollback does not restore config; use `restamp undo {}`", workload.id
            ));
        } else if overrides(|marks| &marks.stamp)
            || (overrides(|marks| &marks.record) && !self.intent.returns())
        {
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
        if marks.pins != incoming.pins
            && marks
                .pins
                .take_if(|pins| pins.len() > workload.pins_room)
                .is_some()
        {
            warnings.push(format!(
                "{PINS} is left out, because the annotations would pass Kubernetes' size limit"
            ));
        }
        let record = template::annotate(&self.skeleton, "", RECORD, marks.record.as_deref());
        let stamp = template::annotate(
            &self.skeleton,
            workload.id.kind.template,
            STAMP,
            marks.stamp.as_deref(),
        );
        let mut patch: Vec<_> = record
            .into_iter()
            .chain(stamp.filter(|_| workload.has_template))
            .collect();
        // The stamp's operation may have made the map that the pins go into.
        let mut stamped = Cow::Borrowed(&self.skeleton);
        if workload.has_template
            && (patch.is_empty() || json_patch::patch(stamped.to_mut(), &patch).is_ok())
        {
            patch.extend(template::annotate(
                &stamped,
                workload.id.kind.template,
                PINS,
                marks.pins.as_deref(),
            ));
        }
        if let Some(kept) = &self.kept_template {
            patch.splice(..0, kept.iter().cloned());
            warnings.push(
                "this undo takes back the config release that was waiting; to go further back, name a revision now"
                    .to_owned(),
            );
        }
        Decision {
            outcome,
            patch,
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

    /// [`Self::with_pins`] in an install that does not pin.
    pub fn with_sources(self, readings: &Readings, keys: &Keyring) -> Decision {
        // The time matters only to checks that keep a source on its pin.
        let never = Timestamp::UNIX_EPOCH;
        let pinning = self.pinning(Flags::default(), readings, keys, Copies::new(), never);
        self.with_pins(readings, keys, &pinning)
    }

    /// Stamps afresh. A source that could not be read keeps its old digest, so the daemon still sees its change.
    pub fn with_pins(self, readings: &Readings, keys: &Keyring, pinning: &Pinning) -> Decision {
        let stored = self.opened.subject.stored.record();
        let waits = pinning.is_pinned_release()
            && stored.is_some_and(|record| self.can_wait(record, readings, keys));
        let Self {
            opened,
            mut resolved,
        } = self;
        if let Some(decision) = pinning.leaves_as_it_is(&opened) {
            return decision;
        }
        let flags = resolved.pin_flags(pinning.flags);
        let had = resolved.pinned.pins.clone();
        // The pins that the template had are being replaced, so they have no say in the digests.
        resolved.pinned = Pinned::default();
        let mut record = opened
            .subject
            .stored
            .record()
            .cloned()
            .unwrap_or_else(Record::default);
        let assessment = pinning.assess(&opened, &resolved, &record, readings, keys);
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
            .filter(|halt| assessment.changed.contains(&halt.source) && !pinning.returns());
        warnings.extend(halt.map(halt_warning));
        let running = opened.old.as_ref().and_then(|old| old.stamp.clone());
        let running = running.unwrap_or_else(|| stamp(record.sources()));
        let stamp = if resolved.policy.stamps() {
            Some(pinning.stamp(&opened, stamp(&assessment.fresh)))
        } else {
            // A release is the time to take a stamp off a template that should have none.
            let old = opened.old.as_ref().and_then(|old| old.stamp.clone());
            old.filter(|_| resolved.policy.touch == Touch::Stamp)
        };
        pinning.announce(&mut record, &opened, &had, &assessment.fresh);
        record.release(&assessment.fresh, &unseen);
        if waits {
            record.ask_to_defer(running, &had);
        }
        // A release shows in its template. A restart or an undo would leave no trace of who asked for it.
        let act = match opened.intent.write {
            _ if pinning.returns() => Some(Act::Undo),
            template::Write::Restart => Some(Act::Restart),
            _ => None,
        };
        if let Some(act) = act {
            record.set_act(act, &opened.subject.fingerprint);
            record.sign(opened.writer[0].as_deref(), opened.writer[1].as_deref());
        }
        record.set_rules(&resolved.rules_to_record());
        record.set_pin_flags(flags);
        assessment.note_checks(&mut record, &resolved);
        warnings.extend(pinning.note_in(&mut record, &resolved, readings, keys));
        let outcome = if failed.is_empty() {
            Outcome::Stamped
        } else {
            Outcome::Degraded
        };
        opened.write(
            outcome,
            Marks {
                stamp,
                pins: pinning.choice.on_template().annotation(),
                record: Some(record.encode()),
            },
            warnings,
        )
    }
}
