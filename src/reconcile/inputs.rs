//! What a namespace's decisions rest on, and how fresh each part of it is.
//!
//! Watches only mark a value as worth reading again. Each pass has a number, its tick, and each value remembers the
//! tick at which its read began. That lets many workloads share one live read, and still know that it began after
//! whatever they must not be older than. Each value also knows its readers, so that news of it reaches only them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Answer, Command, Read, SharedId, Sighting, command::Out, staging::Version, timing::retry_delay,
};
use crate::{
    plan::{Blame, LeftAlone},
    policy::Scope,
    record::{Entry, time::after},
    source::{
        Allowance, Content, EMPTY, Edit, Keyring, Keys, Reading, Readings, SourceId, SourceKind,
    },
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
    /// Whether another read must follow that one.
    again: bool,
    failures: u32,
    retry: Option<Timestamp>,
    readers: Vec<SharedId>,
}

#[derive(Debug, Default)]
pub struct Inputs {
    tick: Tick,
    pub scope: Option<Scope>,
    pub keys: Keyring,
    pub readings: Readings,
    allowance: Allowance,
    /// It is kept only while some workload has no record.
    pub left_alone: LeftAlone,
    /// Every name of a kind, kept only while some workload has a name pattern for it.
    pub names: BTreeSet<SourceId>,
    /// Whether `scope` has changed, and with it every policy.
    pub outdated: bool,
    /// What the records said of failures at the end of the last pass.
    pub blame: Blame,
    /// What has been seen since the last step.
    pub sightings: Vec<Sighting>,
    /// The last edit of each source that has changed while this process watched.
    edits: BTreeMap<SourceId, Edit>,
    freshness: BTreeMap<Read, Freshness>,
    /// The reads to begin at the end of this pass.
    wanted: BTreeSet<Read>,
    /// The reads that have failed, by when they are tried again.
    retries: BTreeSet<(Timestamp, Read)>,
    /// The values of which a watch has reported a change since the last pass.
    hinted: BTreeSet<Read>,
    /// What [`Self::fresh`] has found too old for the workload that is being looked at.
    missed: Vec<Read>,
    /// The workloads that cannot go on without each read.
    waiters: BTreeMap<Read, BTreeSet<SharedId>>,
    /// The values that may have lost their last reader.
    unread: BTreeSet<Read>,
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
            if freshness.asking < Some(since) && freshness.retry.is_none() {
                self.wanted.insert(read.clone());
            }
            // A first answer reaches every reader anyway.
            self.missed.extend(freshness.read.map(|_| read.clone()));
            all = false;
        }
        all
    }

    /// Has `waiter` looked at again when a read ends that [`Self::fresh`] has missed since the last call.
    pub fn await_missed(&mut self, waiter: Option<&SharedId>) {
        for read in self.missed.drain(..) {
            let waiters = self.waiters.entry(read).or_default();
            waiters.extend(waiter.cloned());
        }
    }

    pub fn readers(&self, read: &Read) -> &[SharedId] {
        self.freshness.get(read).map_or(&[], |known| &known.readers)
    }

    /// Takes note that a workload now reads `new` in place of `old`.
    pub fn move_reader(&mut self, id: &SharedId, old: &[Read], new: &[Read]) {
        if old == new {
            return;
        }
        let (old, new) = (BTreeSet::from_iter(old), BTreeSet::from_iter(new));
        for &read in old.difference(&new) {
            if let Some(known) = self.freshness.get_mut(read) {
                known.readers.retain(|reader| !Arc::ptr_eq(reader, id));
                self.unread.insert(read.clone());
            }
        }
        for &read in new.difference(&old) {
            let known = self.freshness.entry(read.clone()).or_default();
            // Most values have one reader, and a list would begin with room for four.
            if known.readers.is_empty() {
                known.readers.reserve_exact(1);
            }
            known.readers.push(Arc::clone(id));
        }
    }

    /// The readers of the sources of which a watch has reported a change since the last pass.
    pub fn hinted_readers(&self) -> impl Iterator<Item = &SharedId> {
        let sources = self.hinted.iter();
        sources
            .filter(|read| matches!(read, Read::Source(_)))
            .flat_map(|read| self.readers(read))
    }

    /// Whether a watch has reported a change to one of these sources since the last pass.
    pub fn hinted(&self, reads: &[Read]) -> bool {
        let mut sources = reads.iter().filter(|read| matches!(read, Read::Source(_)));
        sources.any(|read| self.hinted.contains(read))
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
        let picked: Vec<_> = self
            .freshness
            .keys()
            .filter(|read| which(read))
            .cloned()
            .collect();
        picked.iter().filter(|read| self.touch(read)).count() > 0
    }

    pub fn touch(&mut self, read: &Read) -> bool {
        let Some(freshness) = self.freshness.get_mut(read) else {
            return false;
        };
        if let Some(retry) = freshness.retry.take() {
            self.retries.remove(&(retry, read.clone()));
        }
        self.wanted.insert(read.clone());
        self.hinted.insert(read.clone());
        true
    }

    /// Takes note that a source exists, or no longer does. Returns whether that is news for the name patterns.
    pub fn named(&mut self, id: &SourceId, exists: bool) -> bool {
        let read = Read::Names(id.kind());
        let Some(listing) = self.freshness.get(&read) else {
            return false;
        };
        // A listing under way may be from before this.
        if listing.asking.is_some() {
            self.wanted.insert(read);
        }
        if exists {
            self.names.insert(id.clone())
        } else {
            self.names.remove(id)
        }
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

    /// Returns the workloads that the answer concerns: those that waited for it, and all its readers if it is news.
    pub fn answer(
        &mut self,
        read: &Read,
        result: Result<Answer, String>,
        budget: usize,
        now: Timestamp,
    ) -> BTreeSet<SharedId> {
        let result = result.and_then(|answer| self.if_room(read, answer, budget));
        let Some(freshness) = self.freshness.get_mut(read) else {
            return BTreeSet::new();
        };
        let asked = freshness.asking.take();
        let again = std::mem::take(&mut freshness.again);
        if result.is_ok() {
            freshness.failures = 0;
            self.wanted.extend(again.then(|| read.clone()));
        } else {
            let retry = after(now, retry_delay(freshness.failures));
            freshness.retry = Some(retry);
            freshness.failures += 1;
            self.wanted.remove(read);
            self.retries.insert((retry, read.clone()));
            if freshness.failures < PATIENCE || matches!(read, Read::Scope | Read::Names(_)) {
                return BTreeSet::new();
            }
        }
        let is_first = std::mem::replace(&mut freshness.read, asked).is_none();
        let mut concerned = self.waiters.remove(read).unwrap_or_default();
        if (self.store(read, result) || is_first)
            && let Some(freshness) = self.freshness.get_mut(read)
        {
            freshness.changed = self.tick;
            concerned.extend(freshness.readers.iter().cloned());
        }
        concerned
    }

    /// A source that there is no room for fails like any other read, so that it is tried again.
    fn if_room(&self, read: &Read, answer: Answer, budget: usize) -> Result<Answer, String> {
        if let (Read::Source(id), Answer::Source(reading)) = (read, &answer) {
            self.allowance
                .check(self.readings.get(id), reading, budget)?;
        }
        Ok(answer)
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
            (Read::LeftAlone, Ok(Answer::LeftAlone(listed))) => {
                return std::mem::replace(&mut self.left_alone, listed) != self.left_alone;
            }
            (Read::Names(kind), Ok(Answer::Names(names))) => {
                let known = self.names.iter().filter(|id| id.kind() == *kind);
                let differs = !known.eq(&names);
                self.forget_names(*kind);
                self.names.extend(names);
                return differs;
            }
            (_, Ok(Answer::Source(reading))) => reading,
            (_, Err(why)) => Reading::Failed(why),
            _ => return false,
        };
        let Read::Source(id) = read else { return false };
        let old = self.readings.insert(id.clone(), reading.clone());
        self.allowance.exchange(old.as_ref(), Some(&reading));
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

    /// Forgets what no workload reads, so that memory follows what is used. The key stays if the webhook `needs_key`.
    pub fn forget_unread(&mut self, needs_key: bool) {
        if needs_key {
            self.unread.remove(&Read::Key);
        } else {
            self.unread.insert(Read::Key);
        }
        for read in std::mem::take(&mut self.unread) {
            match self.freshness.get(&read) {
                Some(known) if !known.readers.is_empty() => {}
                Some(known) if known.asking.is_some() => drop(self.unread.insert(read)),
                Some(_) => self.forget(&read),
                None => {}
            }
        }
    }

    fn forget(&mut self, read: &Read) {
        if let Some(retry) = self.freshness.remove(read).and_then(|known| known.retry) {
            self.retries.remove(&(retry, read.clone()));
        }
        self.wanted.remove(read);
        self.waiters.remove(read);
        match read {
            Read::Source(id) => {
                let old = self.readings.remove(id);
                self.allowance.exchange(old.as_ref(), None);
                self.edits.remove(id);
            }
            Read::Names(kind) => self.forget_names(*kind),
            Read::LeftAlone => self.left_alone = LeftAlone::default(),
            Read::Scope | Read::Key => {}
        }
    }

    /// Ends a pass: starts the reads that are wanted, one at a time for each value.
    pub fn issue(&mut self, now: Timestamp, out: &mut Out) {
        while self.retries.first().is_some_and(|(time, _)| *time <= now) {
            self.wanted
                .extend(self.retries.pop_first().map(|(_, read)| read));
        }
        if let Some((time, _)) = self.retries.first() {
            out.wake_at(*time);
        }
        for read in std::mem::take(&mut self.wanted) {
            let Some(freshness) = self.freshness.get_mut(&read) else {
                continue;
            };
            if freshness.asking.is_some() {
                freshness.again = true;
            } else {
                (freshness.asking, freshness.retry) = (Some(self.tick), None);
                out.commands.push(Command::Read(read));
            }
        }
        self.hinted.clear();
        self.tick.0 += 1;
    }
}
