//! Which of a namespace's waiting workloads may restart now.
//!
//! One healthy reader of a changed source goes first, as its canary, and the others follow once it
//! has passed. A failed canary halts them. All of it is derived from the records, so a crash or a
//! failover loses nothing.

mod evidence;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use litemap::LiteMap;

use super::wait::Wait;
use crate::{
    record::{Canary, Entry, Halt, Record, Unjudged},
    source::{Hash, SourceId, Use},
    workload::WorkloadId,
};
use evidence::Evidence;

/// How many namespaces must fail on the same name and content before it is halted in all of them.
const FAILURES_FOR_ALL: usize = 3;

/// A workload that a change broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub source: SourceId,
    pub namespace: String,
    pub culprit: String,
    /// The content that broke the workload, while the source still has it.
    pub content: Option<Hash>,
}

/// What a source holds now: as a canary records it, and as it compares across namespaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub digest: String,
    pub content: Option<Hash>,
}

pub type Versions = BTreeMap<SourceId, Version>;

/// A workload that waits for a change, or is evidence about one.
pub struct Reader<'a> {
    pub id: &'a WorkloadId,
    pub order: i64,
    /// What the workload reads, which is all that its canary says anything about.
    pub uses: &'a LiteMap<SourceId, Use>,
    pub canary: Option<&'a Canary>,
    pub record: Option<&'a Record>,
    pub held: bool,
    /// A release whose canary has yet to begin.
    pub unjudged: Option<&'a Unjudged>,
    /// Whether the workload has the canary's content, and may be about to fail on it.
    pub in_doubt: bool,
    /// Whether the workload is restarting, and so holds a place under the caps.
    pub active: bool,
    pub candidate: Option<&'a Candidate>,
    /// The changed sources on which the workload's check command has yet to end.
    pub checking: Option<&'a BTreeSet<SourceId>>,
}

impl Reader<'_> {
    fn rests_from(&self, source: &SourceId) -> bool {
        self.record.is_some_and(|record| record.rests_from(source))
    }

    /// Whether the workload has content of `source` that it has not passed on.
    fn tries(&self, source: &SourceId) -> bool {
        let is_undecided =
            |canary: &Canary| !canary.passed() && canary.sources.contains_key(source);
        self.canary.is_some_and(is_undecided) && !self.is_going_back(source)
    }

    /// Whether a rollback of `source` is under way, and has not failed.
    fn is_going_back(&self, source: &SourceId) -> bool {
        self.record
            .is_some_and(|record| record.is_rolled_back(source))
            && !self.canary.is_some_and(Canary::failed)
    }

    fn waits_for(&self, source: &SourceId) -> bool {
        self.candidate.is_some_and(|it| it.sources.contains(source))
    }
}

/// A workload's request to restart.
pub struct Candidate {
    pub sources: BTreeSet<SourceId>,
    /// Whether the workload could restart now. If not, it soon can, and keeps its place.
    pub ready: bool,
    pub health: Health,
    /// Whether the workload would be healthy but for a rollout that has not ended.
    pub rolling: bool,
    /// How safely the workload can fail, and then how many pods it has. The lowest goes first.
    pub risk: (Risk, u64),
    /// The halt that the workload's record has.
    pub halt: Option<Halt>,
    pub novelty: Novelty,
}

/// What a restart gives a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    /// Content that the workload has not been healthy on.
    New,
    /// The content that it was healthy on before its last change.
    Earlier,
    /// The content that it has, in place of what some of its pods have read since.
    Same,
}

/// Only a healthy workload is evidence, since only its failure would be the change's doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Healthy,
    Unhealthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    OldPodsKeepServing,
    SeveralReplicas,
    OneReplica,
    Degraded,
    WritesFail,
}

pub struct Stage<'a> {
    pub namespace: &'a str,
    pub readers: &'a [Reader<'a>],
    pub versions: &'a Versions,
    /// Tells whether a source holds the content that a digest was made from.
    pub holds: &'a dyn Fn(&SourceId, &Entry) -> bool,
    /// The failures in all namespaces.
    pub failures: &'a [Failure],
    /// How many more workloads may start under the namespace's cap.
    pub places: usize,
    /// How many more may start under the cap over all namespaces.
    pub allowance: usize,
    pub now: Timestamp,
}

/// What staging has decided for one workload. By default it may go.
#[derive(Default)]
pub struct Turn {
    pub wait: Option<Wait>,
    /// Whether the workload goes first in the middle of a rollout, because no healthy reader can.
    pub fallback_canary: bool,
}

#[derive(Default)]
pub struct Staged {
    pub turns: BTreeMap<WorkloadId, Turn>,
    /// How many places under the caps the workloads that may go now will take.
    pub granted: usize,
    /// Whether some workload waits for nothing but the cap over all namespaces.
    pub starved: bool,
}

enum Halting {
    /// The culprit is still there, so nobody else gets the change.
    Firm(Halt),
    /// The culprit is gone, so one new reader may go first, and the halt ends if that one passes.
    UntilTried(Halt),
}

impl<'a> Stage<'a> {
    pub fn decide(&self) -> Staged {
        let mut evidence = Evidence::gather(self);
        let mut candidates: Vec<_> = self
            .readers
            .iter()
            .filter_map(|reader| Some((reader, reader.candidate?)))
            .collect();
        // Repairs come first. Unhealthy readers come last, so that they see every healthy one that could go before them.
        candidates.sort_by_key(|(reader, candidate)| {
            let trying = reader.canary.is_some_and(Canary::running);
            (
                !evidence.is_repair(candidate),
                candidate.health,
                !candidate.rolling,
                reader.order,
                !trying,
                candidate.risk,
                reader.id,
            )
        });
        let mut staged = Staged::default();
        for (reader, candidate) in candidates {
            if reader.canary.is_some_and(Canary::blames) {
                let turn = self.culprits_turn(&evidence, reader, candidate);
                staged.turns.insert(reader.id.clone(), turn);
                continue;
            }
            let fallback_canary = !evidence.is_repair(candidate)
                && self.is_fallback_canary(&evidence, reader, candidate);
            let is_evidence = candidate.health == Health::Healthy || fallback_canary;
            let failed_check = evidence.failed_check(reader, candidate);
            let mut wait = match self.halt(&evidence, reader, candidate) {
                _ if evidence.is_repair(candidate) => None,
                Some(Halting::Firm(halt)) => Some(Wait::Halted(halt)),
                _ if failed_check.is_some() => failed_check,
                Some(Halting::UntilTried(halt)) => {
                    evidence.queue(reader, candidate, is_evidence, Some(halt))
                }
                None => evidence.queue(reader, candidate, is_evidence, None),
            };
            if wait.is_none() && !evidence.is_repair(candidate) {
                wait = evidence.running_check(reader, candidate);
            }
            if wait.is_none() && is_evidence && candidate.ready && !reader.active {
                wait = self.take_place(&mut staged);
            }
            staged.turns.insert(
                reader.id.clone(),
                Turn {
                    wait,
                    fallback_canary,
                },
            );
        }
        staged
    }

    /// A culprit is broken already, and only its restart can show that a fix works. One on its way back has something to lose.
    fn culprits_turn(
        &self,
        evidence: &Evidence<'a>,
        reader: &Reader<'a>,
        candidate: &Candidate,
    ) -> Turn {
        let mut going_back = candidate
            .sources
            .iter()
            .filter(|id| reader.is_going_back(id));
        let wait = going_back.find_map(|source| {
            Some(Wait::Canary {
                first: self.culprit_before(evidence, reader, source)?.clone(),
                source: source.clone(),
            })
        });
        Turn {
            wait,
            fallback_canary: false,
        }
    }

    /// Whether `culprit` rests from `source` and lets `reader` try its fix, because each would wait for the other.
    fn gives_way(&self, culprit: &WorkloadId, source: &SourceId, reader: &Reader<'a>) -> bool {
        let Some(other) = self.readers.iter().find(|other| other.id == culprit) else {
            return false;
        };
        let halt = other.candidate.and_then(|theirs| theirs.halt.as_ref());
        let is_mutual = halt.is_some_and(|halt| {
            halt.culprit == reader.id.to_string() && reader.waits_for(&halt.source)
        });
        let has_fix = other.rests_from(source) && other.waits_for(source) && !other.tries(source);
        is_mutual && has_fix && reader.id < culprit
    }

    /// Culprits that rest are healthy again, so only one of them tries the next content. Returns that one, unless it is
    /// `reader` or has passed.
    fn culprit_before(
        &self,
        evidence: &Evidence<'a>,
        reader: &Reader<'a>,
        source: &SourceId,
    ) -> Option<&'a WorkloadId> {
        if reader.tries(source) || evidence.passed_for(source, reader).is_some() {
            return None;
        }
        let present = self.versions.get(source).map(|it| it.digest.as_str());
        let culprits = self.readers.iter().filter(|other| {
            other
                .record
                .is_some_and(|record| record.blamed_sources().any(|id| id == source))
        });
        // The choice must not depend on who is due, or each would take its turn at a flapping source.
        let first = culprits.min_by_key(|other| {
            let failed_on = other.record.and_then(|record| record.failed_on(source));
            let failed_on_this = failed_on.is_some() && failed_on == present;
            (
                !failed_on_this,
                other.held,
                !other.tries(source),
                failed_on.is_none(),
                other.id,
            )
        })?;
        (first.id != reader.id).then_some(first.id)
    }

    fn is_fallback_canary(
        &self,
        evidence: &Evidence<'a>,
        reader: &Reader<'a>,
        candidate: &Candidate,
    ) -> bool {
        let others_wait_for = |source: &SourceId| {
            let mut others = self.readers.iter().filter(|other| other.id != reader.id);
            others.any(|other| other.waits_for(source))
        };
        candidate.health == Health::Unhealthy
            && candidate.rolling
            && candidate
                .sources
                .iter()
                .any(|source| evidence.lacks_canary(source, reader) && others_wait_for(source))
    }

    fn halt(
        &self,
        evidence: &Evidence<'a>,
        reader: &Reader<'a>,
        candidate: &'a Candidate,
    ) -> Option<Halting> {
        let stored = candidate
            .halt
            .as_ref()
            .filter(|halt| candidate.sources.contains(&halt.source));
        let firm = |source: &SourceId, culprit: String, namespace: Option<String>| {
            Halting::Firm(Halt {
                since: stored.map_or(self.now, |halt| halt.since),
                source: source.clone(),
                culprit,
                namespace,
                later: stored.map(|halt| halt.later.clone()).unwrap_or_default(),
            })
        };
        for source in &candidate.sources {
            let culprit = if reader.rests_from(source) {
                self.culprit_before(evidence, reader, source)
            } else {
                evidence.culprit_for(source, reader)
            };
            if let Some(culprit) = culprit.filter(|it| !self.gives_way(it, source, reader)) {
                return Some(firm(source, culprit.to_string(), None));
            }
        }
        // A halt across namespaces lasts while any of its culprits does.
        let lasting = stored
            .filter(|halt| halt.namespace.is_some())
            .and_then(|halt| {
                self.failures
                    .iter()
                    .find(|failure| failure.source == halt.source)
            });
        if let Some(failure) = lasting.or_else(|| {
            candidate
                .sources
                .iter()
                .find_map(|source| self.failed_elsewhere(source))
        }) {
            return Some(firm(
                &failure.source,
                failure.culprit.clone(),
                Some(failure.namespace.clone()),
            ));
        }
        let halt = stored.filter(|halt| !reader.rests_from(&halt.source))?;
        let retried = evidence
            .passed_for(&halt.source, reader)
            .is_some_and(|passed| passed >= halt.since);
        let reverted = evidence.is_reverted(&halt.source);
        if halt.namespace.is_some() || evidence.is_cleared(&halt.culprit) || reverted || retried {
            return None;
        }
        Some(Halting::UntilTried(halt.clone()))
    }

    fn failed_elsewhere(&self, source: &SourceId) -> Option<&'a Failure> {
        let content = self.versions.get(source)?.content?;
        let mut same = self.failures.iter().filter(|failure| {
            failure.source == *source
                && failure.content == Some(content)
                && failure.namespace != self.namespace
        });
        let namespaces: BTreeSet<_> = same.clone().map(|failure| &failure.namespace).collect();
        if namespaces.len() >= FAILURES_FOR_ALL {
            same.next()
        } else {
            None
        }
    }

    /// Takes a place under both caps, or says which one is reached.
    fn take_place(&self, staged: &mut Staged) -> Option<Wait> {
        if staged.granted >= self.places {
            return Some(Wait::NamespaceCap);
        }
        if staged.granted >= self.allowance {
            staged.starved = true;
            return Some(Wait::OverallCap);
        }
        staged.granted += 1;
        None
    }
}
