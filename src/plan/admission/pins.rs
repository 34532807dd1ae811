//! What admission does about pins: a release takes new ones, and a return to a revision keeps that revision's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Decision, Managed, Marks, Opened, Outcome, Request, halt_warning};
use crate::{
    pin::{Flags, Pin, Pins, Slot},
    plan::{Assessment, Choice, Pinner, Resolved, Subject, fingerprint, read_through},
    record::{Departure, Digests, Event, Record, Waiting, changed},
    source::{self, Content, Keyring, Reading, Readings, SourceId},
    workload::template::{self, Write},
};

const UNDONE: &str = "`kubectl rollout undo` went back to earlier config";

/// The content of copies, by their sources.
pub type Copies = BTreeMap<SourceId, Content>;

/// What a request is, as far as its own text tells.
pub(super) struct Intent {
    pub replaces_pods: bool,
    /// A new object is all new, and so counts as a new image.
    pub write: Write,
    /// The hash of the template before it, if the new one still suits earlier config.
    follows: Option<String>,
    /// The pins that it asks to go back to: those of an undo, or of a restore from backup.
    pub named: Pins,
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
            None => subject.stored.record().is_some(),
        };
        let templates = request
            .old
            .and_then(|old| kind.template_of(old))
            .zip(kind.template_of(request.object));
        let write = templates.map_or(Write::NewImage, |(old, new)| template::classify(old, new));
        Self {
            replaces_pods: false,
            write,
            follows: templates
                .filter(|_| write < Write::NewImage)
                .map(|(old, new)| {
                    if old == new {
                        subject.fingerprint.clone()
                    } else {
                        fingerprint(old)
                    }
                }),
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
                    "{} broke {}, so its new pods stay on their pinned copy",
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
    /// Pins for what the sources hold now, but for those that are `withheld` from a write with no new image.
    /// A new image `takes_rejected` content, because it may need that.
    Release {
        withheld: BTreeSet<SourceId>,
        takes_rejected: BTreeSet<SourceId>,
    },
    /// The pins of an earlier revision, whose copies hold this.
    Undo { copies: Copies },
    /// A restore from backup keeps all that it came with, so that its restored pods stay.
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
        now: Timestamp,
    ) -> Pinning {
        let Opened {
            subject,
            intent,
            old,
            ..
        } = &self.opened;
        let pinner = Pinner {
            flags,
            resolved: &self.resolved,
            readings,
            keys,
        };
        let (withheld, takes_rejected) = self.stopped_content(pinner, now);
        let mut pinning = Pinning {
            flags,
            choice: pinner.choose(subject, &withheld),
            way: if intent.replaces_pods {
                Way::Release {
                    withheld,
                    takes_rejected,
                }
            } else {
                Way::Stay
            },
            returned: Pins::default(),
            warnings: Vec::new(),
        };
        let fresh = pinning.choice.on_template();
        let is_fresh = |pin: &Pin| fresh.get(&pin.source) == Some(pin.digest);
        let wanted: Vec<_> = intent
            .named
            .iter()
            .filter(|pin| pinner.may_return(&pin.source))
            .collect();
        let gone = || {
            wanted
                .iter()
                .filter(|pin| !copies.contains_key(&pin.source))
        };
        let sources_of_gone: Vec<_> = gone().map(|pin| &pin.source).collect();
        // A release that comes round again, after another webhook, has the pins of its first pass.
        let repeats = intent.replaces_pods && intent.named.iter().all(|pin| is_fresh(&pin));
        let is_wanted = match old {
            Some(_) => !wanted.is_empty() && !repeats,
            None => wanted.len() == intent.named.len() && self.is_restore(readings, keys),
        };
        if !is_wanted {
            return pinning;
        }
        let is_live =
            |pin: &Pin| (fresh.get(&pin.source)).is_some_and(|it| it.has_content_of(pin.digest));
        if old.is_none() && gone().all(is_live) {
            pinning.choice.keep_only(&sources_of_gone);
            // Each copy is made again under the name that the restored template has for it.
            for pin in gone() {
                pinning.choice.advance(pin.clone());
            }
            pinning.way = Way::Restore;
        } else if !sources_of_gone.is_empty() {
            pinning.warnings.push(format!(
                "config was not restored: the earlier copy of {} is gone",
                source::list(sources_of_gone)
            ));
        } else {
            // The revision had no other pins, and one more would make it a new revision.
            pinning.choice = Choice::default();
            for pin in wanted {
                pinning.choice.return_to(pin);
            }
            pinning.returned = pinning.choice.pins().clone();
            copies.retain(|id, _| pinning.returned.get(id).is_some());
            pinning.way = Way::Undo { copies };
        }
        pinning
    }

    /// The sources that stay on their pins, and those whose rejected content the write takes all the same.
    fn stopped_content(
        &self,
        pinner: Pinner<'_>,
        now: Timestamp,
    ) -> (BTreeSet<SourceId>, BTreeSet<SourceId>) {
        let Pinner {
            resolved,
            readings,
            keys,
            ..
        } = pinner;
        let pins = &resolved.pinned.pins;
        let Some(record) = self
            .opened
            .subject
            .stored
            .record()
            .filter(|_| !pins.is_empty())
        else {
            return Default::default();
        };
        let mut withheld = BTreeSet::new();
        if self.opened.intent.follows.is_some() && pinner.is_on().is_ok() {
            let mut assessment = Assessment::new(resolved, record.sources(), readings, keys, None);
            // A release that brings nothing but config is checked like an edit, which the daemon may have yet to see.
            let is_config = self.opened.intent.write == Write::Config;
            let faults = assessment.faults(resolved, record, now).into_iter();
            let faulty = faults.filter(|it| is_config && it.enforced && it.pinned);
            withheld.extend(faulty.map(|fault| fault.source));
            withheld.extend(assessment.withhold_from_restart(pins, record));
            // A copy that was made for other keys may lack one that the new template reads.
            withheld.retain(|id| {
                let both = record
                    .sources()
                    .get(id)
                    .zip(resolved.wanted.counted.get(id));
                both.is_some_and(|(had, used)| had.keys.includes(&used.keys))
            });
        }
        let is_rejected = |id: &&SourceId| match (record.rejected(), readings.get(id)) {
            (Some(rejected), Some(Reading::Present(content))) => rejected.covers(id, content, keys),
            _ => false,
        };
        let taken = resolved
            .wanted
            .counted
            .keys()
            .filter(|id| !withheld.contains(id));
        let taken = taken.filter(is_rejected).cloned().collect();
        (withheld, taken)
    }

    /// Whether a new object is one that was there before: its record describes what its pods would read.
    fn is_restore(&self, readings: &Readings, keys: &Keyring) -> bool {
        let Some(record) = self.opened.brought.record() else {
            return false;
        };
        let assessment = Assessment::new(&self.resolved, record.sources(), readings, keys, None);
        let stays_pinned = |id: &SourceId| {
            (record.has_rejected(id) || record.waiting().is_some_and(Waiting::holds))
                && self.opened.intent.named.get(id).is_some()
        };
        let counted = &self.resolved.wanted.counted;
        !record.sources().is_empty()
            && assessment.changed.iter().all(stays_pinned)
            && record
                .sources()
                .keys()
                .all(|id| counted.contains_key(id) || id.kind().plural().is_none())
    }
}

impl Pinning {
    /// The copies that must exist before the pins are written.
    pub fn copies(&self) -> Vec<Pin> {
        match self.way {
            Way::Release { .. } | Way::Restore => self.choice.copies(),
            Way::Undo { .. } | Way::Stay => Vec::new(),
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

    pub(super) fn is_pinned_release(&self) -> bool {
        matches!(self.way, Way::Release { .. }) && !self.choice.pins().is_empty()
    }

    /// The decision, if it takes no new stamp.
    pub(super) fn leaves_as_it_is(&self, opened: &Opened) -> Option<Decision> {
        match self.way {
            Way::Stay => Some(opened.keep(Outcome::Kept, self.warnings.clone())),
            // Without one of its copies, its pods could not start.
            Way::Restore if self.choice.failure().is_some() => None,
            Way::Restore => {
                let rejects = opened.brought.record().and_then(Record::rejected).is_some();
                let warning = "it keeps its pins, because its record says that the present config is rejected";
                Some(Decision::unchanged(
                    Outcome::Kept,
                    Vec::from_iter(rejects.then(|| warning.to_owned())),
                ))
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
            Way::Release { withheld, .. } => {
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

    /// Tells `record`, which still has its old digests, of the write. `had` are the pins until now.
    pub(super) fn announce(
        &self,
        record: &mut Record,
        opened: &Opened,
        had: &Pins,
        fresh: &Digests,
    ) {
        let Some(facts) = &opened.old_facts else {
            return;
        };
        let (intent, template) = (&opened.intent, &opened.subject.fingerprint);
        let changed = changed(record.sources(), fresh);
        if changed.is_empty() && intent.write >= Write::Release {
            record.apply(Event::Released);
        }
        if let Some(from) = &intent.follows {
            record.apply(Event::Restarted { from, to: template });
        }
        // Earlier config may not suit a new image, but it is a better guess than config that has failed before.
        if let Way::Release { takes_rejected, .. } = &self.way
            && (intent.follows.is_some() || !takes_rejected.is_empty())
        {
            record.apply(Event::Departs(&Departure {
                template,
                stamp: opened.old.as_ref().and_then(|old| old.stamp.as_deref()),
                facts,
                changed: &changed,
                had,
                gets: self.choice.pins(),
                now: None,
            }));
        }
        record.apply(Event::Announced {
            fresh,
            facts,
            release: true,
        });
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
                let rejected = live.turn_back(record, &self.returned, UNDONE);
                if !rejected.is_empty() {
                    warnings.push(format!(
                        "config is restored, and the present content of {} is rejected until it changes, or until `restamp proceed`",
                        source::list(&rejected)
                    ));
                }
            }
            Way::Release {
                withheld,
                takes_rejected,
            } => {
                if !takes_rejected.is_empty() {
                    warnings.push(format!(
                        "this release takes the content of {}, although that was rejected",
                        source::list(takes_rejected)
                    ));
                }
                if !withheld.is_empty() {
                    warnings.push(format!(
                        "its pods stay on their pinned {}, because the change to it is rejected, halted or held; `restamp status` says how to deliver it",
                        source::list(withheld)
                    ));
                }
                record.apply(Event::Lifted(&|id| !withheld.contains(id)));
            }
            Way::Restore | Way::Stay => {}
        }
        self.choice.note_in(record);
        warnings.extend(self.choice.warnings());
        warnings
    }
}
