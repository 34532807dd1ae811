//! Which of a namespace's waiting workloads may restart now.
//!
//! One healthy reader of a changed source goes first, and the others follow once it
//! has passed. Its failure halts them. All of it is derived from the records, so a crash or a
//! failover loses nothing.

mod evidence;
mod in_flight;
mod standing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use litemap::LiteMap;

use super::wait::Wait;
use crate::{
    record::{Entry, Halt, Phase, Record, Trial, Unjudged},
    source::{Hash, SourceId, Use},
    workload::{Program, WorkloadId},
};
use evidence::Evidence;
pub use in_flight::InFlight;

/// Which of a namespace's readers the other namespaces let have a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    All,
    /// Only those whose fate would say nothing of it, such as the unhealthy.
    Followers,
    Nobody,
    Halted,
    /// A new daemon has yet to read what has happened elsewhere.
    Unknown,
}

/// What a source holds now: as a trial records it, and as it compares across namespaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub digest: String,
    pub content: Option<Hash>,
}

pub type Versions = BTreeMap<SourceId, Version>;

/// A workload that waits for a change, or is evidence about one.
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Reader<'a> {
    pub id: &'a WorkloadId,
    pub order: i64,
    /// What the workload reads, which is all that its trial says anything about.
    pub uses: &'a LiteMap<SourceId, Use>,
    pub phase: &'a Phase,
    /// The trial of an `OnDelete` workload, which no reader waits for but those that are `OnDelete` too.
    pub on_deletion: Option<&'a Trial>,
    pub program: Program,
    /// Whether its new pods have long been waiting to get ready, perhaps for another reader of the change.
    pub needs_partner: bool,
    pub record: Option<&'a Record>,
    pub held: bool,
    /// A release whose trial has yet to begin.
    pub unjudged: Option<&'a Unjudged>,
    /// Whether the workload has the trial's content, and may be about to fail on it.
    pub in_doubt: bool,
    /// Whether the workload is restarting, and so holds a place under the caps.
    pub active: bool,
    pub candidate: Option<&'a Candidate>,
    /// The changed sources on which the workload's check command has yet to end.
    pub checking: Option<&'a BTreeSet<SourceId>>,
    /// The changed sources that readers of a higher order must not get before this workload.
    pub behind: Option<&'a BTreeSet<SourceId>>,
}

impl Reader<'_> {
    /// Whether a halt that names the workload has ended. Its health says nothing of a `source` that it has left.
    pub fn is_cleared(&self, source: &SourceId) -> bool {
        let has_recovered = self.phase.has_passed() && self.uses.contains_key(source);
        has_recovered || matches!(self.phase, Phase::Excused(_))
    }

    pub fn was_broken_by(&self, source: &SourceId) -> bool {
        self.record
            .is_some_and(|record| record.was_broken_by(source))
    }

    /// Whether the workload has content of `source` that it has not passed on.
    fn tries(&self, source: &SourceId) -> bool {
        !self.phase.has_passed() && self.phase.is_about(source) && !self.is_going_back(source)
    }

    /// Whether a rollback of `source` is under way, and has not failed.
    fn is_going_back(&self, source: &SourceId) -> bool {
        self.record
            .is_some_and(|record| record.is_rolled_back(source))
            && !self.phase.has_failed()
    }

    pub fn waits_for(&self, source: &SourceId) -> bool {
        self.candidate.is_some_and(|it| it.sources.contains(source))
    }
}

/// A workload's request to restart.
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Candidate {
    pub sources: BTreeSet<SourceId>,
    /// Whether the workload could restart now. If not, it soon can, and keeps its place.
    pub ready: bool,
    pub health: Health,
    /// Whether the workload would be healthy but for a rollout that has not ended.
    pub rolling: bool,
    /// Whether the workload is healthy and `OnDelete`, and its pins would keep the change from its new pods.
    pub on_deletion: bool,
    pub rank: Rank,
    /// The halt that the workload's record has.
    pub halt: Option<Halt>,
    /// Whether a person has said that this workload goes on, whoever else is halted.
    pub overrides_halt: bool,
    /// Whether a person has said that this workload does not wait for other namespaces.
    pub skips_waves: bool,
    /// Whether the wait for its turn is what keeps one of its pods from starting.
    pub fails_on_mixture: bool,
    pub novelty: Novelty,
    /// Whether the change came with a release, whose rollout waits.
    pub is_deferred: bool,
}

impl Candidate {
    /// Content that the workload has been healthy on needs no trial elsewhere.
    fn follows_waves(&self) -> bool {
        self.novelty == Novelty::New && !self.skips_waves && !self.overrides_halt
    }
}

/// Of the workloads that may go, the one with the lowest rank goes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A workload whose writes or lists of pods keep failing must not keep the others waiting.
    pub calls_fail: bool,
    /// When the first of the edits was made that the workload has yet to get.
    pub waits_since: Timestamp,
    pub risk: Risk,
    pub pods: u64,
}

/// What a restart gives a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Novelty {
    /// Content that the workload has not been healthy on.
    New,
    /// The content that it was healthy on before its last change.
    Earlier,
    /// The content that it has, in place of what some of its pods have read since.
    Same,
}

/// Only a healthy workload is evidence, since only its failure would be the change's doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Health {
    Healthy,
    Unhealthy,
}

/// How safely a workload can fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    #[default]
    OldPodsKeepServing,
    SeveralReplicas,
    /// Or several that are all replaced at once.
    OneReplica,
    Degraded,
}

pub struct Stage<'a> {
    /// In the order of their IDs. The [`InFlight`] leaves out those that would make no difference.
    pub readers: &'a [Reader<'a>],
    pub versions: &'a Versions,
    /// Tells whether a source holds the content that a digest was made from.
    pub holds: &'a dyn Fn(&SourceId, &Entry) -> bool,
    /// Tells whether the workload that a halt names has recovered or been excused.
    pub is_cleared: &'a dyn Fn(&Halt) -> bool,
    /// Tells whom the other namespaces let have this content of a source.
    pub admission: &'a dyn Fn(&SourceId, Hash) -> Admission,
    /// How many more workloads may start under the namespace's cap.
    pub places: usize,
    /// How many more may start under the cap over all namespaces.
    pub allowance: usize,
    pub now: Timestamp,
}

/// What staging has decided for one workload. By default it may go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Turn {
    pub wait: Option<Wait>,
    /// Whether others wait for the workload though it is in the middle of a rollout, because no healthy reader can go
    /// first or because their order is higher.
    pub first_though_rolling: bool,
    /// Whether the workload's release is deferred, and other readers have its change and show no trouble with it.
    pub goes_well: bool,
    /// Whether the workload would try the change for its namespace, as soon as a wave has a seat for that.
    pub needs_seat: bool,
    /// Whether the workload takes a place under the caps, or waits for nothing else.
    needs_place: bool,
    priority: Priority,
    /// Whether the first reader needs a partner, which this workload could be.
    may_be_partner: bool,
}

/// Who gets a place under the caps first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The restart only takes bad content away.
    Repair,
    #[default]
    Change,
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
        // Each candidate must see all that could go before it. So within an order, the unhealthy come last.
        candidates.sort_by_key(|(reader, candidate)| {
            (
                !evidence.is_repair(candidate),
                reader.order,
                candidate.health,
                !candidate.rolling,
                !reader.phase.is_trying(),
                candidate.rank,
                reader.id,
            )
        });
        let mut turns: Vec<_> = candidates
            .into_iter()
            .map(|(reader, candidate)| {
                let turn = self.turn(&mut evidence, reader, candidate);
                (reader.id, candidate.rank, turn)
            })
            .collect();

        // The order has had its say, so places go to whoever has waited longest, whatever it waits for.
        turns.sort_by_key(|(id, rank, turn)| (!turn.needs_place, turn.priority, *rank, *id));
        let mut staged = Staged::default();
        for (position, (id, _, mut turn)) in turns.into_iter().enumerate() {
            if turn.needs_place {
                turn.wait = self.take_place(position, &mut staged);
            }
            staged.turns.insert(id.clone(), turn);
        }
        staged
    }

    /// What the candidate waits for, apart from the caps.
    fn turn(
        &self,
        evidence: &mut Evidence<'a>,
        reader: &Reader<'a>,
        candidate: &'a Candidate,
    ) -> Turn {
        if reader.phase.is_broken() {
            return self.culprits_turn(evidence, reader, candidate);
        }
        if self.source_with(Admission::Unknown, candidate).is_some() {
            return Turn {
                wait: Some(Wait::CatchingUp),
                ..Turn::default()
            };
        }
        let repairs = evidence.is_repair(candidate);
        let first_though_rolling =
            !repairs && self.is_first_though_rolling(evidence, reader, candidate);
        let is_evidence = candidate.health == Health::Healthy || first_though_rolling;
        let failed_check = evidence.failed_check(reader, candidate);
        let mut wait = match self.halt(evidence, reader, candidate) {
            _ if repairs || candidate.overrides_halt => None,
            Some(Halting::Firm(halt)) => Some(Wait::Halted(halt)),
            _ if failed_check.is_some() => failed_check,
            Some(Halting::UntilTried(halt)) => {
                evidence.queue(reader, candidate, is_evidence, Some(halt))
            }
            None if candidate.fails_on_mixture => None,
            None => evidence.queue(reader, candidate, is_evidence, None),
        };
        if wait.is_none() && !repairs {
            wait = evidence.running_check(reader, candidate);
        }
        let takes_part = wait.is_none() && candidate.follows_waves() && !candidate.fails_on_mixture;
        if takes_part {
            wait = self.wave(candidate, is_evidence);
        }
        Turn {
            needs_seat: takes_part && is_evidence && reader.checking.is_none(),
            needs_place: wait.is_none() && is_evidence && candidate.ready && !reader.active,
            wait,
            first_though_rolling,
            goes_well: candidate.is_deferred && evidence.goes_well(candidate),
            priority: if repairs {
                Priority::Repair
            } else {
                Priority::Change
            },
            may_be_partner: candidate
                .sources
                .iter()
                .any(|id| evidence.seeks_partner(id)),
        }
    }

    fn admission(&self, source: &SourceId) -> Admission {
        let content = self.versions.get(source).and_then(|it| it.content);
        content.map_or(Admission::All, |content| (self.admission)(source, content))
    }

    /// The first of the candidate's sources that has this admission, if the candidate heeds that.
    fn source_with<'c>(
        &self,
        admission: Admission,
        candidate: &'c Candidate,
    ) -> Option<&'c SourceId> {
        let mut sources = candidate.sources.iter();
        sources.find(|source| candidate.follows_waves() && self.admission(source) == admission)
    }

    /// The wait for other namespaces to try a change first.
    fn wave(&self, candidate: &Candidate, is_evidence: bool) -> Option<Wait> {
        let is_closed = |source: &&SourceId| match self.admission(source) {
            Admission::All => false,
            Admission::Followers => is_evidence,
            _ => true,
        };
        let source = candidate.sources.iter().find(is_closed)?;
        Some(Wait::Wave(source.clone()))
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
            Some(Wait::FirstReader {
                first: self.culprit_before(evidence, reader, source)?.clone(),
                source: source.clone(),
            })
        });
        Turn {
            wait,
            ..Turn::default()
        }
    }

    /// Whether `culprit`, which was rolled back on `source`, lets `reader` try its fix, because each would wait for the other.
    fn gives_way(&self, culprit: &WorkloadId, source: &SourceId, reader: &Reader<'a>) -> bool {
        let Some(other) = self.readers.iter().find(|other| other.id == culprit) else {
            return false;
        };
        let halt = other.candidate.and_then(|theirs| theirs.halt.as_ref());
        let is_mutual = halt.is_some_and(|halt| {
            halt.culprit == reader.id.to_string() && reader.waits_for(&halt.source)
        });
        let has_fix =
            other.was_broken_by(source) && other.waits_for(source) && !other.tries(source);
        is_mutual && has_fix && reader.id < culprit
    }

    /// Of the workloads that were rolled back, only one tries the next change. Returns that one, unless it is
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
            let retry = other
                .record
                .and_then(|record| record.rejected()?.retry.began);
            (
                retry.is_none(),
                !failed_on_this,
                other.held,
                !other.tries(source),
                failed_on.is_none(),
                other.id,
            )
        })?;
        (first.id != reader.id).then_some(first.id)
    }

    fn is_first_though_rolling(
        &self,
        evidence: &Evidence<'a>,
        reader: &Reader<'a>,
        candidate: &Candidate,
    ) -> bool {
        let is_needed = |source: &SourceId| {
            let lacks_first_reader = evidence.lacks_first_reader(source, reader);
            let mut others = self.readers.iter().filter(|other| other.id != reader.id);
            others.any(|other| {
                let is_behind = other.behind.is_some_and(|it| it.contains(source));
                (lacks_first_reader && other.waits_for(source))
                    || (is_behind && other.order > reader.order)
            })
        };
        candidate.health == Health::Unhealthy
            && candidate.rolling
            && candidate.sources.iter().any(is_needed)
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
        let since = stored.map_or(self.now, |halt| halt.since);
        for source in &candidate.sources {
            let culprit = if reader.was_broken_by(source) {
                self.culprit_before(evidence, reader, source)
            } else {
                evidence.halter_of(source)
            };
            if let Some(culprit) = culprit.filter(|it| !self.gives_way(it, source, reader)) {
                return Some(Halting::Firm(Halt {
                    since,
                    source: source.clone(),
                    culprit: culprit.to_string(),
                    namespace: None,
                    content: None,
                    fixing: self.has_moved_on(source),
                }));
            }
        }
        if let Some(source) = self.source_with(Admission::Halted, candidate) {
            let digest = &self.versions.get(source)?.digest;
            return Some(Halting::Firm(Halt::from_elsewhere(source, digest, since)));
        }
        let halt = stored.filter(|halt| !reader.was_broken_by(&halt.source))?;
        let retried = evidence
            .passed_for(&halt.source, reader)
            .is_some_and(|passed| passed >= halt.since);
        let reverted = evidence.is_reverted(&halt.source);
        if halt.is_from_elsewhere() || (self.is_cleared)(halt) || reverted || retried {
            return None;
        }
        // The release that took the culprit to a source with another name is about to reach this reader too.
        if candidate.is_deferred {
            return Some(Halting::Firm(halt.clone()));
        }
        Some(Halting::UntilTried(halt.clone()))
    }

    /// Whether `source` has other content than its culprits have failed on.
    fn has_moved_on(&self, source: &SourceId) -> bool {
        let records = self.readers.iter().filter_map(|reader| reader.record);
        let present = self.versions.get(source).map(|it| it.digest.as_str());
        let mut culprits = records.filter(|it| it.blamed_sources().any(|id| id == source));
        // A culprit that tries a fix no longer says what it has failed on.
        let is_past = |record: &Record| match record.failed_on(source) {
            Some(failed_on) => Some(failed_on) != present,
            None => !record.phase().has_failed(),
        };
        present.is_some() && culprits.all(is_past)
    }

    /// Takes a place under both caps for the workload at this `position` in the queue, or says which cap is reached.
    fn take_place(&self, position: usize, staged: &mut Staged) -> Option<Wait> {
        if position >= self.places {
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
