//! Which of a namespace's waiting workloads may restart now.
//!
//! One healthy reader of a changed source goes first, and the others follow once its trial has passed. A failed trial
//! halts them. All of it is derived from the records, so a crash or a failover loses nothing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use litemap::LiteMap;

use super::{Cause, Halt, Record, Trial, Verdict, timing::Wait};
use crate::{
    source::{Hash, Keys, SourceId, Use},
    workload::WorkloadId,
};

/// How many namespaces must fail on the same name and content before it is halted in all of them.
const FAILURES_FOR_ALL: usize = 3;

/// A workload that one of our restarts broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub source: SourceId,
    pub namespace: String,
    pub culprit: String,
    /// The content that broke it, while the source still has it.
    pub content: Option<Hash>,
}

/// What a source holds now: as a trial records it, and as it compares across namespaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub digest: String,
    pub content: Option<Hash>,
}

pub struct Reader<'a> {
    pub id: &'a WorkloadId,
    pub order: i64,
    /// What it reads, which is all that its trial says anything about.
    pub uses: Option<&'a LiteMap<SourceId, Use>>,
    pub trial: Option<&'a Trial>,
    /// Whether it is restarting, and so takes a slot.
    pub active: bool,
    pub wish: Option<&'a Wish>,
}

/// A workload's wish to restart.
pub struct Wish {
    pub sources: BTreeSet<SourceId>,
    /// If not, it is about to be, and keeps its place.
    pub ready: bool,
    /// Only a healthy workload is evidence.
    pub healthy: bool,
    /// Whether it would be healthy but for a rollout that has not ended. It goes first only if no healthy one can.
    pub rolling: bool,
    /// Lower for a workload that can fail more safely.
    pub risk: (u8, u64),
    pub halt: Option<Halt>,
}

pub struct Stage<'a> {
    pub namespace: &'a str,
    pub readers: &'a [Reader<'a>],
    pub versions: &'a BTreeMap<SourceId, Version>,
    /// From all namespaces.
    pub failures: &'a [Failure],
    /// How many more workloads may start.
    pub slots: usize,
    /// How many of those the limit over all namespaces leaves.
    pub allowance: usize,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Staged {
    /// By position among the readers. One that has a wish and no entry may go.
    pub waits: BTreeMap<usize, Wait>,
    /// Those that go first for want of a healthy reader.
    pub stand_ins: BTreeSet<usize>,
    /// The slots that those take.
    pub granted: usize,
    /// Whether one waits for nothing but the limit over all namespaces.
    pub starved: bool,
}

/// Who is trying a source out, and whether on its current content.
type Claims<'a> = BTreeMap<&'a SourceId, (&'a WorkloadId, bool)>;

#[derive(Default)]
struct Evidence<'a> {
    culprits: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// The culprits that no longer count as such.
    cleared: BTreeSet<String>,
    /// The trials that passed on the current content: the keys that each tried, and when the latest with those began.
    passed: BTreeMap<&'a SourceId, Vec<(&'a Keys, Timestamp)>>,
    claims: Claims<'a>,
    /// The reader with the lowest order among those that are restarting or about to.
    ahead: BTreeMap<&'a SourceId, (i64, &'a WorkloadId)>,
}

impl<'a> Reader<'a> {
    fn keys(&self, source: &SourceId) -> Option<&'a Keys> {
        Some(&self.uses?.get(source)?.keys)
    }
}

impl<'a> Evidence<'a> {
    /// When the latest trial began that passed on all the keys of `source` that `reader` reads.
    fn passed_for(&self, source: &SourceId, reader: &Reader<'a>) -> Option<Timestamp> {
        let (trials, read) = self.passed.get(source).zip(reader.keys(source))?;
        trials
            .iter()
            .filter(|(tried, _)| tried.includes(read))
            .map(|(_, since)| *since)
            .max()
    }

    fn goes_ahead(&mut self, source: &'a SourceId, reader: &Reader<'a>) {
        let first = self
            .ahead
            .entry(source)
            .or_insert((reader.order, reader.id));
        if reader.order < first.0 {
            *first = (reader.order, reader.id);
        }
    }
}

impl Trial {
    /// Whether this trial halts the other readers of its sources.
    pub fn blames(&self) -> bool {
        self.failure.is_some() && self.verdict != Verdict::Excused
    }

    pub fn running(&self) -> bool {
        self.verdict == Verdict::Running && self.failure.is_none()
    }
}

impl Record {
    /// The sources for which this workload halts others, or is halted.
    pub fn halts(&self) -> BTreeSet<SourceId> {
        let blamed = self
            .trial
            .iter()
            .filter(|trial| trial.blames())
            .flat_map(|trial| trial.sources.keys());
        let halted = self
            .waiting
            .as_ref()
            .and_then(|waiting| waiting.halt.as_ref());
        blamed
            .chain(halted.map(|halt| &halt.source))
            .cloned()
            .collect()
    }

    /// This record with its part in the halts on `sources` ended, if it has one.
    pub fn proceeding(&self, sources: &BTreeSet<SourceId>) -> Option<Self> {
        let mut record = self.clone();
        let culprit = |trial: &&mut Trial| {
            trial.blames() && trial.sources.keys().any(|id| sources.contains(id))
        };
        if let Some(trial) = record.trial.as_mut().filter(culprit) {
            trial.verdict = Verdict::Excused;
        }
        if let Some(waiting) = &mut record.waiting
            && waiting
                .halt
                .take_if(|halt| sources.contains(&halt.source))
                .is_some()
            && waiting.cause == Cause::Halt
        {
            (waiting.cause, waiting.reason) =
                (Cause::Staging, "its halt has been lifted".to_owned());
        }
        (record != *self).then_some(record)
    }
}

impl<'a> Stage<'a> {
    pub fn decide(&self) -> Staged {
        let mut evidence = self.evidence();
        let mut wishes: Vec<_> = self
            .readers
            .iter()
            .enumerate()
            .filter_map(|(at, reader)| Some((at, reader, reader.wish?)))
            .collect();
        // Unhealthy readers come last, so that they see every healthy one that could go before them.
        wishes.sort_by_key(|(_, reader, wish)| {
            (
                !wish.healthy,
                !wish.rolling,
                reader.order,
                !reader.trial.is_some_and(Trial::running),
                wish.risk,
                reader.id,
            )
        });
        let mut staged = Staged::default();
        for (at, reader, wish) in wishes {
            // A culprit is broken already, and only its restart can show that a fix works.
            if reader.trial.is_some_and(Trial::blames) {
                continue;
            }
            let halt = self.halt(&evidence, reader, wish);
            let unclaimed = |source| {
                let wanted = |other: &Reader<'_>| {
                    other.id != reader.id
                        && other.wish.is_some_and(|wish| wish.sources.contains(source))
                };
                !(evidence.ahead.contains_key(source) || evidence.claims.contains_key(source))
                    && evidence.passed_for(source, reader).is_none()
                    && self.readers.iter().any(wanted)
            };
            let stands_in = !wish.healthy && wish.rolling && wish.sources.iter().any(unclaimed);
            staged.stand_ins.extend(stands_in.then_some(at));
            let healthy = wish.healthy || stands_in;
            let wait = match &halt {
                Some((halt, true)) => Some(halted(halt)),
                _ => Self::queue(
                    &mut evidence,
                    reader,
                    wish,
                    healthy,
                    halt.as_ref().map(|(halt, _)| halt),
                ),
            };
            let wait = wait.or_else(|| {
                (healthy && wish.ready && !reader.active).then(|| self.take_slot(&mut staged))?
            });
            staged.waits.extend(wait.map(|wait| (at, wait)));
        }
        staged
    }

    fn evidence(&self) -> Evidence<'a> {
        let mut evidence = Evidence::default();
        for (reader, trial) in self
            .readers
            .iter()
            .filter_map(|reader| Some((reader, reader.trial?)))
        {
            if matches!(trial.verdict, Verdict::Passed | Verdict::Excused) {
                evidence.cleared.insert(reader.id.to_string());
            }
            for (source, digest) in &trial.sources {
                let current = self
                    .versions
                    .get(source)
                    .is_some_and(|version| version.digest == *digest);
                if trial.blames() {
                    evidence.culprits.entry(source).or_insert(reader.id);
                } else if trial.running() {
                    let claim = evidence
                        .claims
                        .entry(source)
                        .or_insert((reader.id, current));
                    if current && !claim.1 {
                        *claim = (reader.id, true);
                    }
                    if reader.active {
                        evidence.goes_ahead(source, reader);
                    }
                } else if let Some(keys) = reader
                    .keys(source)
                    .filter(|_| trial.verdict == Verdict::Passed && current)
                {
                    let trials = evidence.passed.entry(source).or_default();
                    match trials.iter_mut().find(|(tried, _)| *tried == keys) {
                        Some((_, latest)) => *latest = trial.since.max(*latest),
                        None => trials.push((keys, trial.since)),
                    }
                }
            }
        }
        evidence
    }

    /// The halt that applies to `wish`, and whether its culprit is still there. If not, one new reader may go first.
    fn halt(
        &self,
        evidence: &Evidence<'a>,
        reader: &Reader<'a>,
        wish: &'a Wish,
    ) -> Option<(Halt, bool)> {
        let stored = wish
            .halt
            .as_ref()
            .filter(|halt| wish.sources.contains(&halt.source));
        let new = |source: &SourceId, culprit: String, namespace: Option<String>| {
            let since = stored.map_or(self.now, |halt| halt.since);
            (
                Halt {
                    since,
                    source: source.clone(),
                    culprit,
                    namespace,
                },
                true,
            )
        };
        if let Some((source, culprit)) = wish
            .sources
            .iter()
            .find_map(|id| evidence.culprits.get_key_value(id))
        {
            return Some(new(source, culprit.to_string(), None));
        }
        if let Some(halt) = stored.filter(|halt| halt.namespace.is_some()) {
            // It lasts while any of its culprits does.
            if let Some(failure) = self
                .failures
                .iter()
                .find(|failure| failure.source == halt.source)
            {
                return Some(new(
                    &failure.source,
                    failure.culprit.clone(),
                    Some(failure.namespace.clone()),
                ));
            }
        }
        if let Some(failure) = wish
            .sources
            .iter()
            .find_map(|source| self.failed_elsewhere(source))
        {
            return Some(new(
                &failure.source,
                failure.culprit.clone(),
                Some(failure.namespace.clone()),
            ));
        }
        let halt = stored
            .filter(|halt| halt.namespace.is_none() && !evidence.cleared.contains(&halt.culprit))?;
        evidence
            .passed_for(&halt.source, reader)
            .is_none_or(|passed| passed < halt.since)
            .then(|| (halt.clone(), false))
    }

    fn failed_elsewhere(&self, source: &SourceId) -> Option<&'a Failure> {
        let content = self.versions.get(source)?.content?;
        let mut same = (self.failures.iter())
            .filter(|failure| failure.source == *source && failure.content == Some(content))
            .filter(|failure| failure.namespace != self.namespace);
        let namespaces: BTreeSet<_> = same.clone().map(|failure| &failure.namespace).collect();
        same.next().filter(|_| namespaces.len() >= FAILURES_FOR_ALL)
    }

    /// Whom `reader` must let go before it. If nobody, it becomes the first for the sources that have none.
    fn queue(
        evidence: &mut Evidence<'a>,
        reader: &Reader<'a>,
        wish: &'a Wish,
        healthy: bool,
        halt: Option<&Halt>,
    ) -> Option<Wait> {
        let untried: Vec<_> = (wish.sources.iter())
            .filter(|id| {
                evidence.passed_for(id, reader).is_none()
                    || halt.is_some_and(|halt| halt.source == **id)
            })
            .collect();
        let trying = |source: &SourceId| {
            reader
                .trial
                .is_some_and(|trial| trial.running() && trial.sources.contains_key(source))
        };
        let first = untried
            .iter()
            .find_map(|source| match evidence.claims.get(source) {
                // Of those that were trying the content before this one, one goes on to it.
                Some((id, current)) if *id != reader.id && (*current || !trying(source)) => {
                    Some((*source, *id))
                }
                _ if healthy => None,
                _ => evidence.ahead.get(source).map(|(_, id)| (*source, *id)),
            });
        let earlier = wish
            .sources
            .iter()
            .filter_map(|source| evidence.ahead.get(source))
            .find(|(order, _)| *order < reader.order);
        let wait = match (halt, first, earlier) {
            (Some(halt), ..) if first.is_some() || earlier.is_some() || !healthy => {
                Some(halted(halt))
            }
            (_, Some((source, id)), _) => Some(Wait::new(
                Cause::Staging,
                format!("{id} goes first, to try {source}"),
            )),
            // The reason names no workload, or every one that finished would rewrite every waiting record.
            (.., Some((order, _))) => Some(Wait::new(
                Cause::Staging,
                format!("readers of order {order} go before it"),
            )),
            _ => None,
        };
        if healthy {
            wish.sources
                .iter()
                .for_each(|source| evidence.goes_ahead(source, reader));
            if wait.is_none() {
                evidence.claims.extend(
                    untried
                        .into_iter()
                        .map(|source| (source, (reader.id, true))),
                );
            }
        }
        wait
    }

    fn take_slot(&self, staged: &mut Staged) -> Option<Wait> {
        if staged.granted >= self.slots {
            return Some(Wait::new(
                Cause::Staging,
                "--max-concurrent other workloads are restarting",
            ));
        }
        if staged.granted >= self.allowance {
            staged.starved = true;
            return Some(Wait::new(
                Cause::Staging,
                "--max-concurrent-total other workloads are restarting",
            ));
        }
        staged.granted += 1;
        None
    }
}

fn halted(halt: &Halt) -> Wait {
    let place = halt
        .namespace
        .as_ref()
        .map(|namespace| format!(" in {namespace}, as in other namespaces"))
        .unwrap_or_default();
    let reason = format!(
        "halted: {} broke {}{place}; revert it, because pods that start for other reasons still read it",
        halt.source, halt.culprit
    );
    Wait {
        halt: Some(halt.clone()),
        ..Wait::new(Cause::Halt, reason)
    }
}
