//! The changes in flight: for each source, the readers that wait for it, and those that are evidence about it.
//!
//! A change keeps its readers in groups that staging cannot tell apart, and the first two of a group speak for all of it.
//! Of 3,000 readers that wait for the same first reader, staging is shown two. When their turn changes they move to another
//! group, and the next two are shown, until nothing changes any more. Two are needed because one may become the first reader
//! that the second waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use litemap::LiteMap;

use super::{
    Priority, Rank, Reader, Turn,
    standing::{Request, Standing, evidence_rank, evidence_sources},
};
use crate::{
    reconcile::{SharedId, wait::Wait},
    source::SourceId,
    workload::WorkloadId,
};

/// One source's change, from its first reader to its last.
#[derive(Default)]
struct Change {
    /// The readers that have the content, have failed on it, or keep others from it.
    evidence: Groups<Standing>,
    /// The readers that have yet to get it, by what they ask for and what they have been told.
    waiting: Groups<Request>,
}

type Member = (Rank, SharedId);

/// Each group is a sorted list. Most have one member for good, and a B-tree would take the memory of eleven.
struct Groups<K>(LiteMap<Arc<K>, Vec<Member>>);

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self(LiteMap::new())
    }
}

impl<K: Ord> Groups<K> {
    /// Returns the group's own copy of the key, which all its members share.
    fn insert(&mut self, key: Arc<K>, member: Member) -> Arc<K> {
        let known = self
            .0
            .find_index(&key)
            .ok()
            .and_then(|at| self.0.get_indexed(at));
        let key = known.map_or(key, |(key, _)| Arc::clone(key));
        if self.0.is_empty() {
            self.0 = LiteMap::with_capacity(1);
        }
        let group = self.0.entry(Arc::clone(&key));
        let group = group.or_insert_with(|| Vec::with_capacity(1));
        if let Err(at) = group.binary_search(&member) {
            group.insert(at, member);
        }
        key
    }

    fn remove(&mut self, key: &Arc<K>, member: &Member) {
        if let Some(group) = self.0.get_mut(key)
            && let Ok(at) = group.binary_search(member)
        {
            group.remove(at);
            if group.is_empty() {
                self.0.remove(key);
            }
        }
    }

    fn speakers(&self) -> impl Iterator<Item = SharedId> {
        let members = self.0.values().flat_map(|group| group.iter().take(2));
        members.map(|(_, id)| Arc::clone(id))
    }
}

type QueuePlace = (Priority, Rank, SharedId);

/// Where one reader is in the changes that it has a part in.
struct Places {
    evidence: Vec<(SourceId, Arc<Standing>)>,
    evidence_rank: Rank,
    active: bool,
    waiting: Option<Box<Waiting>>,
}

struct Waiting {
    groups: Vec<(SourceId, Arc<Request>)>,
    rank: Rank,
    turn: Turn,
}

#[derive(Default)]
pub struct InFlight {
    changes: BTreeMap<SourceId, Change>,
    readers: BTreeMap<SharedId, Places>,
    /// The readers that need a place under the caps, whatever their sources.
    queue: BTreeSet<QueuePlace>,
    /// Those of them for which the namespace's cap has room.
    front: BTreeSet<SharedId>,
    active: usize,
    /// The readers, and the changes, of which something is new since the last sample.
    new_readers: BTreeSet<SharedId>,
    outdated: BTreeSet<SourceId>,
    /// The changes of which the other namespaces have yet to hear the latest.
    unreported: BTreeSet<SourceId>,
}

impl InFlight {
    /// How many workloads are restarting.
    pub fn active(&self) -> usize {
        self.active
    }

    /// What was last decided for a reader that waits.
    pub fn turn(&self, id: &WorkloadId) -> Option<&Turn> {
        Some(&self.readers.get(id)?.waiting.as_ref()?.turn)
    }

    /// Has the turns of the readers that wait for `source` decided again.
    pub fn review(&mut self, source: &SourceId) {
        self.outdated.insert(source.clone());
    }

    pub fn take_unreported(&mut self) -> BTreeSet<SourceId> {
        std::mem::take(&mut self.unreported)
    }

    /// The readers that speak for all that have a part in the change to `source`.
    pub fn speakers(&self, source: &SourceId) -> BTreeSet<SharedId> {
        let change = self.changes.get(source).into_iter();
        let speakers = change.flat_map(|it| it.waiting.speakers().chain(it.evidence.speakers()));
        speakers.collect()
    }

    /// Takes a workload as it is now. `None` is one that neither waits nor is evidence.
    pub fn update(&mut self, id: &SharedId, reader: Option<&Reader<'_>>) {
        let turn = self.leave(id).unwrap_or_default();
        if let Some(reader) = reader {
            self.enter(id, reader, turn);
            self.new_readers
                .extend(reader.candidate.map(|_| Arc::clone(id)));
        }
    }

    /// Takes what has been decided for a reader. Returns its ID if that is a change.
    pub fn decide(&mut self, reader: &Reader<'_>, turn: Turn) -> Option<SharedId> {
        if self.turn(reader.id) == Some(&turn) {
            return None;
        }
        let id = Arc::clone(self.readers.get_key_value(reader.id)?.0);
        self.leave(&id);
        self.enter(&id, reader, turn);
        Some(id)
    }

    /// The readers from which every turn that may have changed can be decided, in the order of their IDs.
    /// At most `places` more workloads can start.
    pub fn sample(&mut self, places: usize) -> BTreeSet<SharedId> {
        let mut found = Vec::from_iter(std::mem::take(&mut self.new_readers));
        let next = self.queue.iter().take(places.saturating_add(1));
        found.extend(next.map(|(.., id)| id).chain(&self.front).cloned());
        for source in std::mem::take(&mut self.outdated) {
            let change = self.changes.get(&source).into_iter();
            found.extend(change.flat_map(|change| change.waiting.speakers()));
        }
        let (mut sample, mut sources) = (BTreeSet::new(), BTreeSet::new());
        while let Some(id) = found.pop() {
            let waiting = self.readers.get(&id).and_then(|it| it.waiting.as_ref());
            if !sample.insert(id) {
                continue;
            }
            for (source, _) in waiting.iter().flat_map(|it| &it.groups) {
                if let Some(change) = self.changes.get(source).filter(|_| sources.insert(source)) {
                    found.extend(change.waiting.speakers().chain(change.evidence.speakers()));
                }
            }
        }
        sample
    }

    fn change(&mut self, source: &SourceId) -> &mut Change {
        self.review(source);
        self.unreported.insert(source.clone());
        self.changes.entry(source.clone()).or_default()
    }

    fn enter(&mut self, id: &SharedId, reader: &Reader<'_>, turn: Turn) {
        let sources = evidence_sources(reader);
        let mut places = Places {
            evidence: Vec::with_capacity(sources.len()),
            evidence_rank: evidence_rank(reader),
            active: reader.active,
            waiting: None,
        };
        for source in sources {
            let member = (places.evidence_rank, Arc::clone(id));
            let standing = Arc::new(Standing::of(reader, source));
            let standing = self.change(source).evidence.insert(standing, member);
            places.evidence.push((source.clone(), standing));
        }
        self.active += usize::from(reader.active);
        if let Some(candidate) = reader.candidate {
            let (rank, request) = (
                candidate.rank,
                Arc::new(Request::of(reader, candidate, &turn)),
            );
            let mut groups = Vec::with_capacity(candidate.sources.len());
            for source in &candidate.sources {
                let waiting = &mut self.change(source).waiting;
                let request = waiting.insert(Arc::clone(&request), (rank, Arc::clone(id)));
                groups.push((source.clone(), request));
            }
            if turn.needs_place {
                self.queue.insert((turn.priority, rank, Arc::clone(id)));
            }
            if turn.needs_place && turn.wait != Some(Wait::NamespaceCap) {
                self.front.insert(Arc::clone(id));
            }
            places.waiting = Some(Box::new(Waiting { groups, rank, turn }));
        }
        self.readers.insert(Arc::clone(id), places);
    }

    /// Returns the workload's last turn, if it was waiting.
    fn leave(&mut self, id: &SharedId) -> Option<Turn> {
        let places = self.readers.remove(id)?;
        self.active -= usize::from(places.active);
        for (source, standing) in &places.evidence {
            let member = (places.evidence_rank, Arc::clone(id));
            self.change(source).evidence.remove(standing, &member);
            self.end_if_empty(source);
        }
        let Waiting { groups, rank, turn } = *places.waiting?;
        for (source, request) in &groups {
            self.change(source)
                .waiting
                .remove(request, &(rank, Arc::clone(id)));
            self.end_if_empty(source);
        }
        self.queue.remove(&(turn.priority, rank, Arc::clone(id)));
        self.front.remove(id);
        Some(turn)
    }

    fn end_if_empty(&mut self, source: &SourceId) {
        let is_empty = |it: &Change| it.evidence.0.is_empty() && it.waiting.0.is_empty();
        if self.changes.get(source).is_some_and(is_empty) {
            self.changes.remove(source);
        }
    }
}
