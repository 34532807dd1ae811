//! Which readers a decision needs, so that its cost does not grow with their number.
//!
//! Readers of a source that are alike are filed in one group, and the first two of a group stand for all of it. Of 3,000
//! readers that wait for the same first reader, staging is shown two. When their turn changes they move to another group, and
//! the next two are shown, until nothing changes any more. Two are needed because one may become the first reader that
//! the second waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Candidate, Rank, Reader, Turn};
use crate::{
    reconcile::{SharedId, wait::Wait},
    record::{Record, Trial},
    source::SourceId,
    workload::WorkloadId,
};

/// A hash of all that staging asks of a reader, apart from its ID and rank.
type Likeness = u64;

/// A reader's place among those that are like it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    source: SourceId,
    likeness: Likeness,
    /// `None` only in the bound of a search, where it comes before every member.
    member: Option<(Rank, SharedId)>,
}

#[derive(Default)]
struct Groups(BTreeSet<Entry>);

impl Groups {
    /// The first two members of each of the source's groups.
    fn speakers(&self, source: &SourceId) -> Vec<SharedId> {
        let (mut speakers, mut next) = (Vec::new(), Some(Likeness::MIN));
        while let Some(likeness) = next {
            let from = Entry {
                source: source.clone(),
                likeness,
                member: None,
            };
            let mut entries = self.0.range(from..).take_while(|it| it.source == *source);
            let Some(first) = entries.next() else { break };
            let second = entries.next().filter(|it| it.likeness == first.likeness);
            let members = [first].into_iter().chain(second).flat_map(|it| &it.member);
            speakers.extend(members.map(|(_, id)| Arc::clone(id)));
            next = first.likeness.checked_add(1);
        }
        speakers
    }
}

/// Repairs come first, and so have `false`.
type QueuePlace = (bool, Rank, SharedId);

/// Where one reader is filed.
#[derive(Default)]
struct Card {
    evidence: Vec<Entry>,
    active: bool,
    request: Option<Box<Request>>,
}

/// The same for a reader that is a candidate.
struct Request {
    entries: Vec<Entry>,
    queued: Option<QueuePlace>,
    turn: Turn,
}

#[derive(Default)]
pub struct Roster {
    cards: BTreeMap<SharedId, Card>,
    evidence: Groups,
    candidates: Groups,
    /// The candidates that need a place under the caps, whatever their sources.
    queue: BTreeSet<QueuePlace>,
    /// Those of them for which the namespace's cap has room.
    front: BTreeSet<SharedId>,
    active: usize,
    /// The candidates, and the sources, of which something has changed since the last sample.
    unheard: BTreeSet<SharedId>,
    stirred: BTreeSet<SourceId>,
}

impl Roster {
    /// How many workloads are restarting.
    pub fn active(&self) -> usize {
        self.active
    }

    /// What was last decided for a candidate.
    pub fn turn(&self, id: &WorkloadId) -> Option<&Turn> {
        Some(&self.cards.get(id)?.request.as_ref()?.turn)
    }

    /// Has the turns of the source's candidates decided again.
    pub fn stir(&mut self, source: &SourceId) {
        self.stirred.insert(source.clone());
    }

    /// Takes a workload as it is now. `None` is one that neither waits nor is evidence.
    pub fn file(&mut self, id: &SharedId, reader: Option<&Reader<'_>>) {
        let turn = self.withdraw(id).unwrap_or_default();
        if let Some(reader) = reader {
            self.enter(id, reader, turn);
            self.unheard
                .extend(reader.candidate.map(|_| Arc::clone(id)));
        }
    }

    /// Takes what has been decided for a candidate. Returns its ID if that is a change.
    pub fn decide(&mut self, reader: &Reader<'_>, turn: Turn) -> Option<SharedId> {
        if self.turn(reader.id) == Some(&turn) {
            return None;
        }
        let id = Arc::clone(self.cards.get_key_value(reader.id)?.0);
        self.withdraw(&id);
        self.enter(&id, reader, turn);
        Some(id)
    }

    /// The readers from which every turn that may have changed can be decided, in the order of their IDs.
    /// At most `places` more workloads can start.
    pub fn sample(&mut self, places: usize) -> BTreeSet<SharedId> {
        let mut found = Vec::from_iter(std::mem::take(&mut self.unheard));
        let next = self.queue.iter().take(places.saturating_add(1));
        found.extend(next.map(|(.., id)| id).chain(&self.front).cloned());
        for source in std::mem::take(&mut self.stirred) {
            found.extend(self.candidates.speakers(&source));
        }
        let (mut sample, mut sources) = (BTreeSet::new(), BTreeSet::new());
        while let Some(id) = found.pop() {
            let request = self.cards.get(&id).and_then(|card| card.request.as_ref());
            if !sample.insert(id) {
                continue;
            }
            for Entry { source, .. } in request.iter().flat_map(|it| &it.entries) {
                if sources.insert(source) {
                    found.extend(self.candidates.speakers(source));
                    found.extend(self.evidence.speakers(source));
                }
            }
        }
        sample
    }

    fn enter(&mut self, id: &SharedId, reader: &Reader<'_>, turn: Turn) {
        let entry = |source: &SourceId, likeness, rank| Entry {
            source: source.clone(),
            likeness,
            member: Some((rank, Arc::clone(id))),
        };
        let as_evidence = |source| {
            entry(
                source,
                evidence_likeness(reader, source),
                evidence_rank(reader),
            )
        };
        let evidence: Vec<_> = evidence_sources(reader)
            .into_iter()
            .map(as_evidence)
            .collect();
        self.evidence.0.extend(evidence.iter().cloned());
        self.stirred
            .extend(evidence.iter().map(|it| it.source.clone()));
        self.active += usize::from(reader.active);

        let request = reader.candidate.map(|candidate| {
            let likeness = candidate_likeness(reader, candidate, &turn);
            let sources = candidate.sources.iter();
            let entries: Vec<_> = sources
                .map(|source| entry(source, likeness, candidate.rank))
                .collect();
            self.candidates.0.extend(entries.iter().cloned());
            self.stirred.extend(candidate.sources.iter().cloned());
            let queued = turn
                .needs_place
                .then(|| (!turn.repairs, candidate.rank, Arc::clone(id)));
            self.queue.extend(queued.clone());
            if turn.needs_place && turn.wait != Some(Wait::NamespaceCap) {
                self.front.insert(Arc::clone(id));
            }
            Box::new(Request {
                entries,
                queued,
                turn,
            })
        });
        let card = Card {
            evidence,
            active: reader.active,
            request,
        };
        self.cards.insert(Arc::clone(id), card);
    }

    /// Returns the workload's last turn, if it was a candidate.
    fn withdraw(&mut self, id: &WorkloadId) -> Option<Turn> {
        let card = self.cards.remove(id)?;
        self.active -= usize::from(card.active);
        for entry in card.evidence {
            self.evidence.0.remove(&entry);
            self.stirred.insert(entry.source);
        }
        let request = card.request?;
        for entry in request.entries {
            self.candidates.0.remove(&entry);
            self.stirred.insert(entry.source);
        }
        if let Some(queued) = request.queued {
            self.queue.remove(&queued);
        }
        self.front.remove(id);
        Some(request.turn)
    }
}

fn hash(value: impl Hash) -> Likeness {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The sources about which the reader tells others something.
fn evidence_sources<'a>(reader: &Reader<'a>) -> BTreeSet<&'a SourceId> {
    let mut sources = BTreeSet::new();
    sources.extend(reader.trial.into_iter().flat_map(|it| it.sources.keys()));
    sources.extend(reader.unjudged.into_iter().flat_map(|it| it.before.keys()));
    sources.extend(reader.checking.into_iter().chain(reader.behind).flatten());
    sources.extend(reader.record.into_iter().flat_map(Record::blamed_sources));
    sources.extend(failed_checks(reader));
    sources
}

fn failed_checks<'a>(reader: &Reader<'a>) -> impl Iterator<Item = &'a SourceId> + use<'a> {
    let record = reader.record.filter(|record| record.is_held_by_command());
    record.into_iter().flat_map(Record::held_by_checks)
}

/// A wait names the reader with the lowest ID. Only of plain passes is the latest wanted.
fn evidence_rank(reader: &Reader<'_>) -> Rank {
    let is_named = reader.in_doubt
        || reader.unjudged.is_some()
        || reader.checking.is_some()
        || failed_checks(reader).next().is_some();
    let passed = reader.trial.filter(|trial| trial.passed() && !is_named);
    let reversed =
        passed.and_then(|it| Timestamp::from_millisecond(-it.since.as_millisecond()).ok());
    Rank {
        waits_since: reversed.unwrap_or(Timestamp::MAX),
        ..Rank::default()
    }
}

fn evidence_likeness(reader: &Reader<'_>, source: &SourceId) -> Likeness {
    let has = |sources: Option<&BTreeSet<SourceId>>| sources.is_some_and(|it| it.contains(source));
    let keys = reader.uses.get(source).map(|used| &used.keys);
    // Staging compares culprits with one another, so each is a group of its own.
    let is_culprit = reader
        .record
        .is_some_and(|it| it.blamed_sources().next().is_some());
    let verdict = |trial: &Trial| (trial.running(), trial.passed());
    hash((
        is_culprit.then(|| reader.id.to_string()),
        (reader.order, reader.active, reader.in_doubt),
        keys.map(|keys| (&keys.only, &keys.except)),
        reader.trial.map(|it| (it.sources.get(source), verdict(it))),
        reader.unjudged.map(|it| it.before.contains_key(source)),
        (
            has(reader.checking),
            has(reader.behind),
            reader.waits_for(source),
        ),
        failed_checks(reader).any(|failed| failed == source),
    ))
}

fn candidate_likeness(reader: &Reader<'_>, candidate: &Candidate, turn: &Turn) -> Likeness {
    let Candidate {
        sources,
        ready,
        health,
        rolling,
        rank: _,
        halt,
        novelty,
    } = candidate;
    let as_evidence = |source| (source, evidence_likeness(reader, source));
    hash((
        sources.iter().map(as_evidence).collect::<Vec<_>>(),
        (ready, health, rolling, novelty),
        halt.as_ref()
            .map(|it| (it.since, &it.source, &it.culprit, &it.namespace)),
        turn.wait.as_ref().map(ToString::to_string),
        (turn.fallback_first, turn.needs_place, turn.repairs),
    ))
}
