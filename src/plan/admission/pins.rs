//! What admission does about pins: a release takes new ones, and a return to a revision keeps that revision's.

use std::collections::{BTreeMap, BTreeSet};

use super::{Decision, Managed, Marks, Opened, Outcome, Request, halt_warning};
use crate::{
    pin::{Flags, Pin, Pins, Slot},
    plan::{Assessment, Choice, Pinner, Resolved, Subject, fingerprint, read_through},
    record::Record,
    source::{self, Content, Keyring, Readings, SourceId},
    workload::template,
};

const UNDONE: &str = "`kubectl rollout undo` went back to earlier config";

/// The content of copies, by their sources.
pub type Copies = BTreeMap<SourceId, Content>;

/// What a request is, as far as its own text tells.
#[derive(Default)]
pub(super) struct Intent {
    pub replaces_pods: bool,
    /// The hash of the template before it, if it changes no more than `kubectl rollout restart` does.
    pub restarts: Option<String>,
    /// The pins that it asks to go back to: those of an undo, or of a restore from backup.
    named: Pins,
}

impl Intent {
    /// `subject` is the object as it came.
    pub fn of(request: Request<'_>, subject: &Subject, old: Option<&Marks>) -> Self {
        let kind = request.kind;
        let returns = match old {
            // Of the commands that write a template, only `rollout undo` names no field manager.
            Some(old) => {
                request.field_manager.is_none_or(str::is_empty)
                    && subject.workload.pins.as_deref() != old.pins.as_deref()
            }
            None => subject.stored.record().and_then(Record::rejected).is_some(),
        };
        let templates = request
            .old
            .and_then(|old| kind.template_of(old))
            .zip(kind.template_of(request.object));
        Self {
            replaces_pods: false,
            restarts: templates
                .filter(|_| old.is_some_and(|old| old.pins.is_some()))
                .filter(|(old, new)| template::same_but_restarted(old, new))
                .map(|(old, _)| fingerprint(old)),
            named: if returns {
                subject.template_pins()
            } else {
                Pins::default()
            },
        }
    }

    pub fn returns(&self) -> bool {
        !self.named.is_empty()
    }
}

impl Opened {
    /// What every write is told for as long as a halt or a rejection lasts.
    pub(super) fn standing_warnings(&self) -> Vec<String> {
        let Some(record) = self.subject.stored.record() else {
            return Vec::new();
        };
        let halt = record
            .halt()
            .map(|halt| match self.subject.pins().get(&halt.source) {
                Some(_) => format!(
                    "{} broke {}, so its pods stay on the content that they have",
                    halt.source, halt.culprit
                ),
                None => halt_warning(halt),
            });
        let rejection = record.rejected().filter(|rejected| !rejected.superseded).map(|rejected| {
            format!(
                "its pods do not run the content of {}, because that is rejected; fix it, or run `restamp proceed`",
                source::list(rejected.sources())
            )
        });
        halt.into_iter().chain(rejection).collect()
    }
}

enum Way {
    /// Pins for what the sources hold now, but for those that are `withheld` from a mere restart.
    Release { withheld: BTreeSet<SourceId> },
    /// The pins of an earlier revision, whose copies hold this.
    Undo { copies: Copies },
    /// A restore from backup keeps all that it came with.
    Restore,
    /// The template is the same, and the pins that came with it cannot be had.
    Stay,
}

/// The pins for one request. The webhook makes [`Pinning::copies`] before it answers.
pub struct Pinning {
    pub(super) flags: Flags,
    pub(super) choice: Choice,
    way: Way,
    /// The pins that the request asked to go back to, and gets.
    returned: Pins,
    warnings: Vec<String>,
}

impl Managed {
    /// The pins that the template had before the request.
    pub fn old_pins(&self) -> &Pins {
        &self.resolved.pinned.pins
    }

    /// The copies that the request asks to go back to. The caller reads those that exist and match.
    pub fn named_copies(&self, flags: Flags) -> Vec<Pin> {
        let named = self.opened.intent.named.iter();
        let counts = |pin: &Pin| self.resolved.wanted.counted.contains_key(&pin.source);
        named
            .filter(|pin| flags.copies(pin.source.kind()) && counts(pin))
            .collect()
    }

    /// Chooses the pins. `copies` has the content of each of the named copies that was found.
    pub fn pinning(
        &self,
        flags: Flags,
        readings: &Readings,
        keys: &Keyring,
        mut copies: Copies,
    ) -> Pinning {
        let Opened {
            subject,
            intent,
            old,
            ..
        } = &self.opened;
        let resolved = &self.resolved;
        let pinner = Pinner {
            flags,
            resolved,
            readings,
            keys,
        };
        let mut warnings = Vec::new();
        let withheld = match subject.stored.record() {
            Some(record) if intent.restarts.is_some() && pinner.is_on().is_ok() => {
                Assessment::new(resolved, record.sources(), readings, keys, None)
                    .withhold_from_restart(&resolved.pinned.pins, record)
            }
            _ => BTreeSet::new(),
        };
        let mut choice = pinner.choose(subject, &withheld);
        let mut way = if intent.replaces_pods {
            Way::Release { withheld }
        } else {
            Way::Stay
        };

        // A release that comes round again, after another webhook, has the pins of its first pass.
        let fresh = choice.on_template();
        let is_fresh = |pin: Pin| fresh.get(&pin.source) == Some(pin.digest);
        let repeats = intent.replaces_pods && old.is_some() && intent.named.iter().all(is_fresh);
        let wanted: Vec<_> = intent
            .named
            .iter()
            .filter(|pin| pinner.may_return(&pin.source))
            .collect();
        let mut returned = Pins::default();
        if !wanted.is_empty() && !repeats {
            let gone: Vec<_> = wanted
                .iter()
                .map(|pin| &pin.source)
                .filter(|id| !copies.contains_key(id))
                .collect();
            if !gone.is_empty() {
                warnings.push(format!(
                    "config was not restored: the earlier copy of {} is gone",
                    source::list(gone)
                ));
            } else if old.is_none() {
                way = Way::Restore;
            } else {
                // The revision had no other pins, and one more would make it a new revision.
                choice = Choice::default();
                for pin in wanted {
                    choice.return_to(pin);
                }
                returned = choice.pins().clone();
                copies.retain(|id, _| returned.get(id).is_some());
                way = Way::Undo { copies };
            }
        }
        Pinning {
            flags,
            choice,
            way,
            returned,
            warnings,
        }
    }
}

impl Pinning {
    /// The copies that must exist before the pins are written.
    pub fn copies(&self) -> Vec<Pin> {
        match self.way {
            Way::Release { .. } => self.choice.copies(),
            Way::Undo { .. } | Way::Restore | Way::Stay => Vec::new(),
        }
    }

    /// The slots to make once the copies exist.
    pub fn slots(&self) -> Vec<Slot> {
        match self.way {
            Way::Release { .. } => self.choice.slots(),
            Way::Undo { .. } | Way::Restore | Way::Stay => Vec::new(),
        }
    }

    pub fn copy_failed(&mut self, id: &SourceId, why: &str) {
        self.choice.copy_failed(id, why);
    }

    pub(super) fn returns(&self) -> bool {
        matches!(self.way, Way::Undo { .. })
    }

    /// The decision, if it takes no new stamp.
    pub(super) fn leaves_as_it_is(&self, opened: &Opened) -> Option<Decision> {
        match self.way {
            Way::Stay => Some(opened.keep(Outcome::Kept, self.warnings.clone())),
            Way::Restore => {
                let warning = "it keeps its pins, because its record says that the present config is rejected";
                Some(Decision::unchanged(Outcome::Kept, vec![warning.to_owned()]))
            }
            Way::Release { .. } | Way::Undo { .. } => None,
        }
    }

    /// Compares the record with what the new pods will read.
    pub(super) fn assess(
        &self,
        opened: &Opened,
        resolved: &Resolved,
        record: &Record,
        readings: &Readings,
        keys: &Keyring,
    ) -> Assessment {
        let assess =
            |readings: &Readings| Assessment::new(resolved, record.sources(), readings, keys, None);
        match &self.way {
            Way::Undo { copies } => {
                let mut read = readings.clone();
                for (id, copy) in copies {
                    read_through(&mut read, id, copy.clone());
                }
                assess(&read)
            }
            Way::Release { withheld } => {
                let mut assessment = assess(readings);
                assessment.withhold(&opened.subject.pins(), |id, _| withheld.contains(id));
                assessment
            }
            Way::Restore | Way::Stay => assess(readings),
        }
    }

    /// An undo keeps its revision's stamp, unless pods of that revision may live on with a live
    /// source's earlier content.
    pub(super) fn stamp(&self, opened: &Opened, fresh: String) -> String {
        let subject = &opened.subject;
        let reads_live = subject
            .references
            .uses
            .keys()
            .any(|id| self.returned.get(id).is_none());
        let survivors = reads_live && subject.workload.facts.has_old_pods();
        let incoming = opened.incoming().stamp.filter(|_| self.returns());
        incoming
            .filter(|stamp| !survivors || stamp.starts_with(&fresh))
            .unwrap_or(fresh)
    }

    /// Brings the pins and the rejections of `record`, which has its new digests, up to date. Returns the warnings.
    pub(super) fn note_in(
        &self,
        record: &mut Record,
        resolved: &Resolved,
        readings: &Readings,
        keys: &Keyring,
    ) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        match &self.way {
            Way::Undo { .. } => {
                let live = Assessment::new(resolved, record.sources(), readings, keys, None);
                let rejected = live.reject_changes(record, &self.returned, UNDONE);
                if !rejected.is_empty() {
                    warnings.push(format!(
                        "config is restored, and the present content of {} is rejected until it changes, or until `restamp proceed`",
                        source::list(&rejected)
                    ));
                }
            }
            Way::Release { withheld } => {
                let taken = |id: &&SourceId| {
                    !withheld.contains(id) && record.rejected().zip(readings.get(id)).is_some_and(|(rejected, reading)| {
                        matches!(reading, source::Reading::Present(content) if rejected.covers(id, content, keys))
                    })
                };
                let taken: Vec<_> = resolved.wanted.counted.keys().filter(taken).collect();
                if !taken.is_empty() {
                    warnings.push(format!(
                        "this release takes the content of {}, although that was rejected",
                        source::list(taken)
                    ));
                }
                if !withheld.is_empty() {
                    warnings.push(format!(
                        "its pods restart on their pinned {}, because the change to it is rejected, halted or held; `restamp status` says how to deliver it",
                        source::list(withheld)
                    ));
                }
                record.retain_rejected(|id| withheld.contains(id));
            }
            Way::Restore | Way::Stay => {}
        }
        self.choice.note_in(record);
        warnings.extend(self.choice.warnings());
        warnings
    }
}
