//! What a namespace's decisions rest on, and how fresh each part of it is.
//!
//! Watches only mark a value as worth reading again. Each pass has a number, its tick, and each value remembers the
//! tick at which its read began. That lets many workloads share one live read, and still know that it began after
//! whatever they must not be older than.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Answer, Command, Read, Sighting, command::Out, staging::Version, timing::retry_delay};
use crate::{
    plan::Condemned,
    policy::Scope,
    record::{Entry, time::after},
    source::{Content, EMPTY, Edit, Keyring, Keys, Reading, Readings, SourceId, SourceKind},
};

/// A read that fails less often than this is tried again without anybody being told.
const PATIENCE: u32 = 3;

/// The number of a pass over a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

impl Tick {
    /// Any read is at least as fresh as this.
    pub const FIRST: Self = Self(0);
}

#[derive(Debug, Default)]
struct Freshness {
    /// The tick at which the read behind the value began.
    read: Option<Tick>,
    /// The tick since which the value has been the same.
    changed: Tick,
    /// The tick at which the read that is under way began.
    asking: Option<Tick>,
    wanted: bool,
    /// Whether a watch has reported a change since the last pass.
    hinted: bool,
    failures: u32,
    retry: Option<Timestamp>,
}

impl Freshness {
    fn want(&mut self) {
        self.wanted = true;
        self.hinted = true;
        self.retry = None;
    }
}

#[derive(Debug, Default)]
pub struct Inputs {
    tick: Tick,
    pub scope: Option<Scope>,
    pub keys: Keyring,
    pub readings: Readings,
    /// Every name of a kind, kept only while some workload has a name pattern for it.
    pub names: BTreeSet<SourceId>,
    /// Whether `scope` or `names` has changed, and with it every policy.
    pub outdated: bool,
    /// What the records said of failures at the end of the last pass.
    pub condemned: Condemned,
    /// What has been seen since the last step.
    pub sightings: Vec<Sighting>,
    /// The last edit of each source that has changed while this process watched.
    edits: BTreeMap<SourceId, Edit>,
    freshness: BTreeMap<Read, Freshness>,
}

impl Inputs {
    /// The pass that is running, or the next one.
    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// What a source holds as a whole, if that is known.
    pub fn version(&self, id: &SourceId) -> Option<Version> {
        let whole = |content: &Content| {
            let digest = content.digest(id, &Keys::all(), self.keys.current.as_ref().ok())?;
            Some(Version {
                digest,
                content: content.hash(&Keys::all()),
            })
        };
        match self.readings.get(id)? {
            Reading::Present(content) => whole(content),
            Reading::Absent => whole(&Content::default()),
            Reading::Reports(reports) => {
                let report = reports
                    .iter()
                    .find(|report| report.changed)
                    .or(reports.first());
                let digest = report.map_or(EMPTY, |report| &report.digest).to_owned();
                Some(Version {
                    digest,
                    content: None,
                })
            }
            Reading::Unseen | Reading::Failed(_) => None,
        }
    }

    /// Whether a source holds the content that `entry` was made from.
    pub fn holds(&self, id: &SourceId, entry: &Entry) -> bool {
        let describes = |content: &Content| entry.describes(id, content, &self.keys) == Some(true);
        match self.readings.get(id) {
            Some(Reading::Present(content)) => describes(content),
            Some(Reading::Absent) => describes(&Content::default()),
            _ => false,
        }
    }

    /// Whether every one of `reads` has a value from tick `since` or later. The others are asked for.
    pub fn fresh<'a>(&mut self, reads: impl IntoIterator<Item = &'a Read>, since: Tick) -> bool {
        let mut all = true;
        for read in reads {
            if self
                .freshness
                .get(read)
                .is_some_and(|known| known.read >= Some(since))
            {
                continue;
            }
            let freshness = self.freshness.entry(read.clone()).or_default();
            freshness.wanted |= freshness.asking < Some(since);
            all = false;
        }
        all
    }

    /// Whether a watch has reported a change to one of these sources since the last pass.
    pub fn hinted(&self, reads: &[Read]) -> bool {
        let mut sources = reads.iter().filter(|read| matches!(read, Read::Source(_)));
        sources.any(|read| self.freshness.get(read).is_some_and(|known| known.hinted))
    }

    pub fn changed_since<'a>(&self, reads: impl IntoIterator<Item = &'a Read>, tick: Tick) -> bool {
        reads.into_iter().any(|read| {
            self.freshness
                .get(read)
                .is_none_or(|known| known.changed > tick)
        })
    }

    /// Has the reads that `which` picks done again, if their values are in use. Returns whether any is.
    pub fn touch_all(&mut self, which: impl Fn(&Read) -> bool) -> bool {
        let picked = self.freshness.iter_mut().filter(|(read, _)| which(read));
        picked.map(|(_, freshness)| freshness.want()).count() > 0
    }

    pub fn touch(&mut self, read: &Read) -> bool {
        self.freshness.get_mut(read).map(Freshness::want).is_some()
    }

    /// Takes note that a source exists, or no longer does. Returns whether that matters to a name pattern.
    pub fn named(&mut self, id: &SourceId, exists: bool) -> bool {
        let Some(listing) = self.freshness.get_mut(&Read::Names(id.kind())) else {
            return false;
        };
        // A listing under way may be from before this.
        listing.wanted |= listing.asking.is_some();
        let changed = if exists {
            self.names.insert(id.clone())
        } else {
            self.names.remove(id)
        };
        self.outdated |= changed;
        changed
    }

    pub fn set_scope(&mut self, scope: Scope) {
        self.outdated |= self.scope.as_ref() != Some(&scope);
        self.scope = Some(scope);
        self.freshness
            .entry(Read::Scope)
            .or_default()
            .read
            .get_or_insert(Tick::FIRST);
    }

    pub fn answer(&mut self, read: &Read, result: Result<Answer, String>, now: Timestamp) {
        let Some(freshness) = self.freshness.get_mut(read) else {
            return;
        };
        let asked = freshness.asking.take();
        if result.is_ok() {
            freshness.failures = 0;
            freshness.retry = None;
        } else {
            freshness.retry = Some(after(now, retry_delay(freshness.failures)));
            freshness.failures += 1;
            freshness.wanted = true;
            if freshness.failures < PATIENCE || matches!(read, Read::Scope | Read::Names(_)) {
                return;
            }
        }
        freshness.read = asked;
        if self.store(read, result)
            && let Some(freshness) = self.freshness.get_mut(read)
        {
            freshness.changed = self.tick;
        }
    }

    /// Returns whether the value is another than before.
    fn store(&mut self, read: &Read, result: Result<Answer, String>) -> bool {
        let mut set_key = |key| {
            let differs = self.keys.current != key;
            self.keys.replace(key);
            differs
        };
        let reading = match (read, result) {
            (Read::Key, Ok(Answer::Key(key))) => return set_key(key),
            (Read::Key, Err(why)) => return set_key(Err(why)),
            (Read::Scope, Ok(Answer::Scope(scope))) => {
                self.set_scope(scope);
                return false;
            }
            (Read::Names(kind), Ok(Answer::Names(names))) => {
                self.forget_names(*kind);
                self.names.extend(names);
                self.outdated = true;
                return true;
            }
            (_, Ok(Answer::Source(reading))) => reading,
            (_, Err(why)) => Reading::Failed(why),
            _ => return false,
        };
        let Read::Source(id) = read else { return false };
        let old = self.readings.insert(id.clone(), reading.clone());
        match (&old, &reading) {
            (Some(Reading::Present(before)), Reading::Present(after)) => {
                self.note_edit(id, before, after)
            }
            _ => drop(self.edits.remove(id)),
        }
        old != Some(reading)
    }

    fn note_edit(&mut self, id: &SourceId, before: &Arc<Content>, after: &Arc<Content>) {
        if let Some(edit) = Edit::between(before, after).filter(|_| id.kind().plural().is_some()) {
            self.edits.insert(id.clone(), edit);
            let seen =
                [before, after].map(|content| Sighting::Content(id.clone(), Arc::clone(content)));
            self.sightings.extend(seen);
        }
    }

    /// What is known of the edit that gave a source its present content.
    pub fn last_edit(&self, id: &SourceId) -> Option<Edit> {
        let unseen = || match self.readings.get(id)? {
            Reading::Present(content) => Some(Edit::of_keys(BTreeSet::new(), None, content)),
            _ => None,
        };
        self.edits
            .get(id)
            .cloned()
            .or_else(|| unseen().filter(|edit| !edit.by.is_empty()))
    }

    fn forget_names(&mut self, kind: SourceKind) {
        self.names.retain(|id| id.kind() != kind);
    }

    /// Forgets what no workload needs, so that memory follows what is used.
    pub fn retain(&mut self, needed: &BTreeSet<&Read>) {
        let unneeded = |read: &Read, freshness: &mut Freshness| {
            *read != Read::Scope && !needed.contains(read) && freshness.asking.is_none()
        };
        for (read, _) in self.freshness.extract_if(.., unneeded).collect::<Vec<_>>() {
            match read {
                Read::Source(id) => {
                    self.readings.remove(&id);
                    self.edits.remove(&id);
                }
                Read::Names(kind) => self.forget_names(kind),
                Read::Scope | Read::Key => {}
            }
        }
    }

    /// Ends a pass: starts the reads that are wanted, one at a time for each value.
    pub fn issue(&mut self, now: Timestamp, out: &mut Out) {
        for (read, freshness) in &mut self.freshness {
            freshness.hinted = false;
            if !freshness.wanted || freshness.asking.is_some() {
                continue;
            }
            if let Some(retry) = freshness.retry.filter(|retry| *retry > now) {
                out.wake_at(retry);
            } else {
                freshness.wanted = false;
                freshness.asking = Some(self.tick);
                out.commands.push(Command::Read(read.clone()));
            }
        }
        self.tick.0 += 1;
    }
}
