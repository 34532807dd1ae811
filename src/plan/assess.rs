//! Comparing a record with what the sources hold now. The webhook, the daemon and `status` all go by this.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, LazyLock},
};

use litemap::LiteMap;

use super::{Pinned, Resolved, present::Present};
use crate::{
    policy::{Presence, value::quote},
    record::{Digests, Entry, Record},
    source::{
        Content, EMPTY, Keyring, Keys, Reading, Readings, Report, SourceId, SourceKind, Use, Via,
    },
};

/// Bounds a record when every pod reports something else.
const MAX_SEEN: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Same,
    /// Not in the record, or not comparable with it. It is recorded without a restart.
    New,
    Changed,
    /// Required and not there, so new pods could not start. `gone` if running pods have read it.
    Missing {
        what: Lack,
        gone: bool,
    },
    /// It could not be read.
    Failed(String),
    /// It is not this process's to see.
    Unseen,
    LeftOut(String),
}

/// A source that does not exist, or one of its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lack {
    source: SourceId,
    key: Option<Box<str>>,
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "{} has no key {}", self.source, quote(key)),
            None => write!(f, "{} does not exist", self.source),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assessment {
    pub findings: LiteMap<SourceId, Finding>,
    /// The sources that are due for delivery.
    pub changed: BTreeSet<SourceId>,
    /// The sources that have changed to rejected content. They are not due, and stay on their pins.
    pub rejected: BTreeSet<SourceId>,
    /// What those of them hold that a rollback or an undo has rejected, and not only a check.
    pub refused: Digests,
    /// What the record should say while the pods stay.
    pub kept: Digests,
    /// What it should say once they are replaced.
    pub fresh: Digests,
    /// What the sources that exist hold now, for the static checks.
    pub(super) present: LiteMap<SourceId, Present>,
}

/// The changes that are known to be waiting, which must not get lost for want of a comparable digest.
#[derive(Clone, Copy)]
pub struct Due<'a> {
    pub sources: &'a BTreeSet<SourceId>,
    /// Whether they are due even if their digests agree.
    pub forced: bool,
}

impl Assessment {
    pub fn new(
        resolved: &Resolved,
        recorded: &Digests,
        readings: &Readings,
        keys: &Keyring,
        due: Option<Due<'_>>,
    ) -> Self {
        let count = resolved.wanted.counted.len();
        let (kept, fresh) = (Digests::with_capacity(count), Digests::with_capacity(count));
        let mut all = Self {
            kept,
            fresh,
            ..Self::default()
        };
        for (id, why) in &resolved.wanted.left_out {
            all.findings
                .insert(id.clone(), Finding::LeftOut(why.clone()));
        }
        for (id, used) in resolved.wanted.counted.iter() {
            let reading = readings.get(id).unwrap_or(&Reading::Unseen);
            if let Reading::Present(content) = reading
                && let Some(why) = resolved.policy.passes_over(id, content)
            {
                all.findings.insert(id.clone(), Finding::LeftOut(why));
                continue;
            }
            let old = recorded.get(id);
            let source = Source {
                id,
                used,
                old,
                keys,
                presence: resolved.policy.presence(id),
            };
            let mut compared = source.compare(reading);
            let rejected = source.compare_pin(&resolved.pinned, reading, &mut compared);
            let Compared {
                mut finding,
                fresh,
                comparable,
            } = compared;
            if let Reading::Present(content) = reading
                && !matches!(finding, Finding::Failed(_))
                && let Some(present) = Present::new(id, old, fresh.as_ref(), content, keys)
            {
                all.present.insert(id.clone(), present);
            }
            if let Some(old) = old.filter(|_| rejected) {
                all.rejected.insert(id.clone());
                all.refused.extend(fresh.map(|entry| (id.clone(), entry)));
                all.kept.insert(id.clone(), old.clone());
                all.fresh.insert(id.clone(), old.clone());
                all.findings.insert(id.clone(), finding);
                continue;
            }
            let waits =
                due.is_some_and(|due| due.sources.contains(id) && (due.forced || !comparable));
            if waits && matches!(finding, Finding::Same | Finding::New) {
                finding = Finding::Changed;
            }
            if waits || finding == Finding::Changed {
                all.changed.insert(id.clone());
            }
            let delivered = matches!(
                finding,
                Finding::Same | Finding::New | Finding::Missing { gone: false, .. }
            );
            let kept = if delivered && fresh.is_some() {
                fresh.as_ref()
            } else {
                old
            };
            all.kept
                .extend(kept.map(|entry| (id.clone(), entry.clone())));
            all.fresh.extend(fresh.map(|entry| (id.clone(), entry)));
            all.findings.insert(id.clone(), finding);
        }
        all
    }

    /// All that is needed to tell the state of a workload with nothing to write.
    #[must_use]
    pub fn summary(&self) -> Arc<Self> {
        static NOTHING_AMISS: LazyLock<Arc<Assessment>> = LazyLock::new(Arc::default);
        let findings = self
            .findings
            .iter()
            .filter(|(_, finding)| **finding != Finding::Same);
        let findings = findings
            .map(|(id, finding)| (id.clone(), finding.clone()))
            .collect();
        let summary = Self {
            findings,
            changed: self.changed.clone(),
            rejected: self.rejected.clone(),
            ..Self::default()
        };
        if summary == **NOTHING_AMISS {
            return Arc::clone(&NOTHING_AMISS);
        }
        Arc::new(summary)
    }

    /// Whether a source holds content that a rollback or an undo has rejected, and not only a check.
    pub fn has_rejected(&self, record: &Record) -> bool {
        self.rejected.iter().any(|id| record.has_rejected(id))
    }

    /// Whether the source holds other content than the workload was last given.
    pub fn is_behind(&self, id: &SourceId) -> bool {
        self.changed.contains(id) || self.rejected.contains(id)
    }

    /// Whether something that the pods have read has gone or turned unreadable.
    pub fn lost(&self) -> bool {
        self.findings.values().any(|finding| {
            matches!(
                finding,
                Finding::Missing { gone: true, .. } | Finding::Failed(_)
            )
        })
    }
}

struct Source<'a> {
    id: &'a SourceId,
    used: &'a Use,
    old: Option<&'a Entry>,
    keys: &'a Keyring,
    presence: Presence,
}

struct Compared {
    finding: Finding,
    fresh: Option<Entry>,
    /// Whether the old digest could be checked.
    comparable: bool,
}

impl Source<'_> {
    fn compare(&self, reading: &Reading) -> Compared {
        match reading {
            Reading::Unseen => self.unknown(Finding::Unseen),
            Reading::Failed(why) => self.unknown(Finding::Failed(why.clone())),
            Reading::Reports(reports) => self.compare_reports(reports),
            Reading::Absent if self.used.required => self.missing(None),
            // A match that goes is no change, as one that comes is none. Its digest stays, in case it comes back.
            Reading::Absent
                if self.used.via.iter().eq([&Via::Pattern]) || !self.absence_counts() =>
            {
                Compared {
                    finding: Finding::Same,
                    fresh: None,
                    comparable: true,
                }
            }
            Reading::Absent => self.compare_content(&Content::default()),
            Reading::Present(content) => {
                match self.used.required_keys.iter().find(|key| !content.has(key)) {
                    Some(key) => self.missing(Some(key)),
                    None => self.compare_content(content),
                }
            }
        }
    }

    /// Pods read the pinned copy, so a digest that may not describe the copy must not be adopted for
    /// them. Returns whether the source has changed to content that is rejected.
    fn compare_pin(&self, pinned: &Pinned, reading: &Reading, compared: &mut Compared) -> bool {
        let absent = Content::default();
        let content = match reading {
            Reading::Present(content) => content,
            Reading::Absent if compared.fresh.is_some() => &absent,
            _ => return false,
        };
        // A release that missed the webhook leaves old pins on a template that may read more keys.
        let reads_more = self
            .old
            .is_none_or(|old| !old.keys.includes(&self.used.keys));
        // A key that moves to or from `binaryData` changes a pin, and no digest.
        let reads_all = self.id.kind() == SourceKind::ConfigMap && self.used.keys == Keys::all();
        if matches!(compared.finding, Finding::Same | Finding::New)
            && (reads_more || reads_all || pinned.foreign || !compared.comparable)
            && pinned.differs(self.id, content, self.keys)
        {
            compared.finding = Finding::Changed;
        }
        compared.finding == Finding::Changed
            && !reads_more
            && pinned.rejects(self.id, content, self.keys)
    }

    /// Recording an absence makes a deletion a change now, or a creation a change later.
    fn absence_counts(&self) -> bool {
        let deleted = self
            .old
            .and_then(|old| old.digest.as_ref())
            .is_some_and(|digest| digest != EMPTY);
        if deleted {
            self.presence.deleted
        } else {
            self.presence.created
        }
    }

    fn unknown(&self, finding: Finding) -> Compared {
        Compared {
            finding,
            fresh: self.old.cloned(),
            comparable: false,
        }
    }

    fn missing(&self, key: Option<&str>) -> Compared {
        let what = Lack {
            source: self.id.clone(),
            key: key.map(Box::from),
        };
        let gone = self.old.is_some_and(|old| old.digest.is_some());
        Compared {
            finding: Finding::Missing { what, gone },
            fresh: Some(Entry::default()),
            comparable: false,
        }
    }

    fn compare_content(&self, content: &Content) -> Compared {
        let key = self.keys.current.as_ref();
        let Some(digest) = content.digest(self.id, &self.used.keys, key.ok()) else {
            return self.unknown(Finding::Failed(key.err().cloned().unwrap_or_default()));
        };
        let bundle = content.bundle_digest(self.id, &self.used.keys, key.ok());
        let key = key
            .ok()
            .filter(|_| self.id.kind().keyed() && digest != EMPTY)
            .map(|key| key.id().to_owned());
        let fresh = Entry {
            digest: Some(digest),
            key,
            keys: self.used.keys.clone(),
            seen: BTreeSet::from_iter(bundle),
        };

        let differs = self.old.and_then(|old| self.differs(old, &fresh, content));
        let finding = match differs {
            Some(true) => Finding::Changed,
            _ if self.old == Some(&fresh) => Finding::Same,
            _ => Finding::New,
        };
        Compared {
            finding,
            fresh: Some(fresh),
            comparable: differs.is_some(),
        }
    }

    /// Whether the content is another than the old digest stands for. `None` if that cannot be told.
    fn differs(&self, old: &Entry, fresh: &Entry, content: &Content) -> Option<bool> {
        // A trust bundle with the same certificates in another order is no change.
        if !fresh.seen.is_empty() && fresh.seen == old.seen {
            return Some(false);
        }
        let same = old
            .agrees_with(fresh)
            .or_else(|| old.describes(self.id, content, self.keys))?;
        Some(!same)
    }

    /// Pods disagree while a rotation passes through them, so each digest that one rotates to counts once.
    fn compare_reports(&self, reports: &[Report]) -> Compared {
        let Some(newest) = reports.first() else {
            return self.unknown(Finding::Unseen);
        };
        let entry = |digest: &String| {
            let others = reports
                .iter()
                .filter(|report| report.changed && report.digest != *digest);
            let seen = others
                .take(MAX_SEEN)
                .map(|report| report.digest.clone())
                .collect();
            Some(Entry {
                digest: Some(digest.clone()),
                seen,
                ..Entry::default()
            })
        };
        let Some((old, recorded)) = self.old.and_then(|old| Some((old, old.digest.as_ref()?)))
        else {
            return Compared {
                finding: Finding::New,
                fresh: entry(&newest.digest),
                comparable: false,
            };
        };
        let mut rotated = reports
            .iter()
            .filter(|report| report.changed && report.digest != *recorded)
            .take(MAX_SEEN);
        let (finding, fresh) = match rotated.find(|report| !old.seen.contains(&report.digest)) {
            Some(report) => (Finding::Changed, entry(&report.digest)),
            None if reports.iter().any(|report| report.digest == *recorded) => {
                (Finding::Same, entry(recorded))
            }
            None => (Finding::New, entry(&newest.digest)),
        };
        Compared {
            finding,
            fresh,
            comparable: true,
        }
    }
}
