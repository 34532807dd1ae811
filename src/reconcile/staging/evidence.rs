//! What the readers of each source have shown so far, and who goes before whom.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Candidate, Novelty, Reader, Stage};
use crate::{
    reconcile::wait::Wait,
    record::Halt,
    source::{Keys, SourceId, SourceKind},
    workload::WorkloadId,
};

/// A workload that is trying a source out.
#[derive(Clone, Copy)]
struct Claim<'a> {
    by: &'a WorkloadId,
    /// Whether the workload is trying the content that the source has now.
    current: bool,
    order: i64,
}

#[derive(Default)]
pub struct Evidence<'a> {
    culprits: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// The culprits that were rolled back, and that a hold keeps from trying the content which has come since.
    held_culprits: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// The sources that broke a workload, and that are back to what it was healthy on.
    reverted: BTreeSet<&'a SourceId>,
    /// For each source, a reader whose check command has failed on it.
    failed_checks: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// For each source, a reader whose check command has yet to end on it.
    running_checks: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// The trials whose `healthy-if` has given no verdict by the timeout, and why.
    unproven: BTreeMap<&'a WorkloadId, &'a str>,
    /// For each source, a reader that may be about to fail on its current content.
    doubts: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// The trials that passed on the current content: each choice of keys that was tried, and
    /// when the latest trial with that choice began.
    passed: BTreeMap<&'a SourceId, Vec<(&'a Keys, Timestamp)>>,
    claims: BTreeMap<&'a SourceId, Claim<'a>>,
    /// For each source whose current content some reader has, whether all of those have started well.
    started_well: BTreeMap<&'a SourceId, bool>,
    /// For each source, an `OnDelete` reader whose new pods try its current content.
    on_deletion: BTreeMap<&'a SourceId, &'a WorkloadId>,
    /// For each Secret whose first reader may be waiting for another reader, that other one if there is any.
    partners: BTreeMap<&'a SourceId, Option<&'a WorkloadId>>,
    /// The reader with the lowest order among those that are restarting or about to.
    ahead: BTreeMap<&'a SourceId, (i64, &'a WorkloadId)>,
    /// The lowest order among the readers that have yet to get each source, or are still restarting for it.
    lowest_order: BTreeMap<&'a SourceId, i64>,
}

impl<'a> Evidence<'a> {
    pub fn gather(stage: &Stage<'a>) -> Self {
        let mut evidence = Self::default();
        for reader in stage.readers {
            for source in reader
                .unjudged
                .iter()
                .flat_map(|unjudged| unjudged.before.keys())
            {
                evidence.add_claim(source, reader, true);
            }
            for source in reader.checking.into_iter().flatten() {
                evidence.running_checks.entry(source).or_insert(reader.id);
            }
            // A candidate may turn out to be halted, so it takes up its order only when it is queued.
            for source in reader.behind.into_iter().flatten() {
                if !reader.waits_for(source) {
                    evidence.keep_order(source, reader);
                }
            }
            for source in reader.on_deletion.iter().flat_map(|it| it.sources.keys()) {
                if tries_on_deletion(stage, reader, source) {
                    evidence.on_deletion.entry(source).or_insert(reader.id);
                }
            }
            evidence.add_blame(stage, reader);
            let Some(trial) = reader.phase.trial() else {
                continue;
            };
            for (source, tried) in &trial.sources {
                let present = stage.versions.get(source).map(|it| &it.digest);
                let current = present.is_some() && present == tried.whole.as_ref();
                let in_doubt = reader.in_doubt
                    || (reader.needs_partner && source.kind() == SourceKind::Secret);
                if in_doubt && (current || tried.whole.is_none()) && !reader.phase.is_broken() {
                    evidence.doubts.entry(source).or_insert(reader.id);
                }
                if current {
                    *evidence.started_well.entry(source).or_insert(true) &=
                        !(reader.in_doubt || reader.needs_partner || reader.phase.is_broken());
                }
                if reader.phase.is_trying() {
                    evidence.add_claim(source, reader, current);
                } else if reader.phase.has_passed() && current {
                    evidence.add_pass(source, reader, trial.since);
                }
            }
        }
        for first in stage.readers.iter().filter(|reader| reader.needs_partner) {
            evidence.find_partners(stage, first);
        }
        evidence
    }

    /// A client cannot get ready on a new password until its server has that too. So one reader that runs another program
    /// goes as well, and no second one.
    fn find_partners(&mut self, stage: &Stage<'a>, first: &Reader<'a>) {
        for source in first
            .phase
            .sources()
            .filter(|id| id.kind() == SourceKind::Secret)
        {
            let mut others = stage.readers.iter().filter(|other| other.id != first.id);
            let waiting = others
                .clone()
                .filter(|other| other.waits_for(source) && other.program != first.program);
            let partner = waiting.min_by_key(|other| {
                (
                    other.program.rank(),
                    other.candidate.map(|it| it.rank),
                    other.id,
                )
            });
            if !self.passed.contains_key(source) && !others.any(|other| other.tries(source)) {
                self.partners
                    .insert(source, partner.map(|partner| partner.id));
            }
        }
    }

    pub fn goes_well(&self, candidate: &Candidate) -> bool {
        candidate.sources.iter().all(|source| {
            self.started_well.get(source) == Some(&true)
                && !self.running_checks.contains_key(source)
        })
    }

    pub fn seeks_partner(&self, source: &SourceId) -> bool {
        self.partners.contains_key(source)
    }

    fn add_blame(&mut self, stage: &Stage<'a>, reader: &Reader<'a>) {
        let Some(record) = reader.record else { return };
        self.unproven
            .extend(record.unproven().map(|why| (reader.id, why)));
        for source in record
            .held_by_checks()
            .filter(|_| record.is_held_by_command())
        {
            self.failed_checks.entry(source).or_insert(reader.id);
        }
        for source in record.blamed_sources() {
            let holds = |entry| (stage.holds)(source, entry);
            let is_rejected = record
                .rejected()
                .is_some_and(|it| it.entries(source).iter().any(holds));
            if record.healthy_on(source).is_some_and(holds) {
                self.reverted.insert(source);
            } else if !is_rejected && tries_on_deletion(stage, reader, source) {
                // Nobody may delete one of its pods for weeks, so another reader may try the fix.
            } else if reader.held
                && !record.phase().is_broken()
                && !reader.tries(source)
                && !is_rejected
            {
                self.held_culprits.entry(source).or_insert(reader.id);
            } else {
                self.culprits.entry(source).or_insert(reader.id);
            }
        }
    }

    fn add_claim(&mut self, source: &'a SourceId, reader: &Reader<'a>, current: bool) {
        let new = Claim {
            by: reader.id,
            current,
            order: reader.order,
        };
        let claim = self.claims.entry(source).or_insert(new);
        if !claim.current && (current || reader.order < claim.order) {
            *claim = new;
        }
        if reader.active {
            self.goes_ahead(source, reader);
        }
    }

    fn add_pass(&mut self, source: &'a SourceId, reader: &Reader<'a>, since: Timestamp) {
        let Some(used) = reader.uses.get(source) else {
            return;
        };
        let passes = self.passed.entry(source).or_default();
        match passes.iter_mut().find(|(tried, _)| **tried == used.keys) {
            Some((_, latest)) => *latest = since.max(*latest),
            None => passes.push((&used.keys, since)),
        }
    }

    fn keep_order(&mut self, source: &'a SourceId, reader: &Reader<'a>) {
        let lowest = self.lowest_order.entry(source).or_insert(reader.order);
        *lowest = reader.order.min(*lowest);
    }

    fn goes_ahead(&mut self, source: &'a SourceId, reader: &Reader<'a>) {
        self.keep_order(source, reader);
        let first = self
            .ahead
            .entry(source)
            .or_insert((reader.order, reader.id));
        if reader.order < first.0 {
            *first = (reader.order, reader.id);
        }
    }

    fn culprit(&self, source: &SourceId) -> Option<&'a WorkloadId> {
        self.culprits
            .get(source)
            .or(self.held_culprits.get(source))
            .copied()
    }

    /// The culprit that keeps `source` from the other readers. A held one does not, or nobody could try the fix.
    pub fn halter_of(&self, source: &SourceId) -> Option<&'a WorkloadId> {
        self.culprits.get(source).copied()
    }

    /// The wait for a change that the check command of another reader may yet fail on.
    pub fn running_check(&self, reader: &Reader<'a>, candidate: &Candidate) -> Option<Wait> {
        candidate.sources.iter().find_map(|source| {
            let other = self
                .running_checks
                .get(source)
                .filter(|other| **other != reader.id)?;
            Some(Wait::OthersCheck {
                reader: (*other).clone(),
                source: source.clone(),
            })
        })
    }

    /// The wait for a change that the check command of another reader has failed on.
    pub fn failed_check(&self, reader: &Reader<'a>, candidate: &Candidate) -> Option<Wait> {
        candidate.sources.iter().find_map(|source| {
            let other = self
                .failed_checks
                .get(source)
                .filter(|other| **other != reader.id)?;
            Some(Wait::OthersCheckFailed {
                reader: (*other).clone(),
                source: source.clone(),
            })
        })
    }

    pub fn is_reverted(&self, source: &SourceId) -> bool {
        self.reverted.contains(source)
    }

    /// Whether the restart takes bad content away from a workload, and gives it nothing new. That needs
    /// no first reader, and no halt or order keeps it waiting.
    pub fn is_repair(&self, candidate: &Candidate) -> bool {
        let failed = |source| self.is_reverted(source) || self.culprit(source).is_some();
        match candidate.novelty {
            Novelty::New => false,
            Novelty::Earlier => candidate.sources.iter().any(failed),
            Novelty::Same => true,
        }
    }

    /// When the latest trial began that passed on all the keys of `source` that `reader` reads.
    pub fn passed_for(&self, source: &SourceId, reader: &Reader<'a>) -> Option<Timestamp> {
        let read = &reader.uses.get(source)?.keys;
        let passes = self.passed.get(source)?.iter();
        passes
            .filter(|(tried, _)| tried.includes(read))
            .map(|(_, since)| *since)
            .max()
    }

    /// Whether nobody has tried `source` for `reader`, and nobody is about to.
    pub fn lacks_first_reader(&self, source: &SourceId, reader: &Reader<'a>) -> bool {
        !self.ahead.contains_key(source)
            && !self.claims.contains_key(source)
            && self.passed_for(source, reader).is_none()
    }

    /// Whom `reader` must let go before it. If nobody, and the reader `is_evidence`, it becomes the
    /// first reader of the sources that have none.
    pub fn queue(
        &mut self,
        reader: &Reader<'a>,
        candidate: &'a Candidate,
        is_evidence: bool,
        halt: Option<Halt>,
    ) -> Option<Wait> {
        let is_partner = |id| self.partners.get(id) == Some(&Some(reader.id));
        if halt.is_none() && candidate.sources.iter().any(is_partner) {
            return None;
        }
        let halted = |id: &SourceId| halt.as_ref().is_some_and(|halt| halt.source == *id);
        let untried: Vec<_> = candidate
            .sources
            .iter()
            .filter(|id| self.passed_for(id, reader).is_none() || halted(id))
            .collect();
        let first_reader = untried.iter().find_map(|source| {
            let first = self.first_for(source, reader, is_evidence)?.clone();
            let source = (*source).clone();
            Some(match self.unproven.get(&first) {
                Some(why) => Wait::Unproven {
                    first,
                    source,
                    why: (*why).to_owned(),
                },
                None => Wait::FirstReader { first, source },
            })
        });
        let mut orders = candidate
            .sources
            .iter()
            .filter_map(|source| self.lowest_order.get(source).copied());
        let earlier = orders.find(|order| *order < reader.order);
        let doubt = candidate.sources.iter().find_map(|source| {
            let doubted = self
                .doubts
                .get(source)
                .filter(|doubted| **doubted != reader.id)?;
            Some(Wait::Doubt {
                reader: (*doubted).clone(),
                source: source.clone(),
            })
        });
        let mut wait = first_reader.or(doubt).or(earlier.map(Wait::Order));
        if candidate.on_deletion && wait.is_none() && halt.is_none() {
            return self.queue_for_deletion(reader, &untried);
        }
        // An unhealthy reader cannot end a halt, so a healthy one must be able to, whatever its order.
        if halt.is_none() {
            for source in &candidate.sources {
                self.keep_order(source, reader);
            }
        }
        if let Some(halt) = halt
            && (wait.is_some() || !is_evidence)
        {
            wait = Some(Wait::Halted(halt));
        }
        if is_evidence {
            for source in &candidate.sources {
                self.goes_ahead(source, reader);
            }
            if wait.is_none() {
                let claim = Claim {
                    by: reader.id,
                    current: true,
                    order: reader.order,
                };
                self.claims
                    .extend(untried.into_iter().map(|source| (source, claim)));
            }
        }
        wait
    }

    /// One drain can replace a pod of every `OnDelete` reader, so only one of them has content that nobody has tried.
    /// That can last for weeks, so it keeps no reader of a higher order waiting.
    fn queue_for_deletion(
        &mut self,
        reader: &Reader<'a>,
        untried: &[&'a SourceId],
    ) -> Option<Wait> {
        for source in untried {
            if let Some(first) = self.on_deletion.get(source).filter(|it| **it != reader.id) {
                return Some(Wait::FirstDeletion {
                    first: (*first).clone(),
                    source: (*source).clone(),
                });
            }
        }
        (self.on_deletion).extend(untried.iter().map(|source| (*source, reader.id)));
        None
    }

    /// The other workload that tries `source` before `reader` gets it.
    fn first_for(
        &self,
        source: &SourceId,
        reader: &Reader<'a>,
        is_evidence: bool,
    ) -> Option<&'a WorkloadId> {
        // Of the readers that were trying the content before this one, one goes on to it.
        let was_trying = reader.phase.is_trying() && reader.phase.is_about(source);
        // One of a higher order cannot, since it waits for this reader.
        let goes_on = |claim: &Claim<'_>| !was_trying && claim.order <= reader.order;
        match self.claims.get(source) {
            Some(claim) if claim.by != reader.id && (claim.current || goes_on(claim)) => {
                Some(claim.by)
            }
            _ if is_evidence => None,
            _ => self.ahead.get(source).map(|(_, id)| *id),
        }
    }
}

/// Whether the next pod of an `OnDelete` reader gets what `source` holds now.
fn tries_on_deletion(stage: &Stage<'_>, reader: &Reader<'_>, source: &SourceId) -> bool {
    let present = stage.versions.get(source).map(|it| it.digest.as_str());
    present.is_some() && present == reader.on_deletion.and_then(|trial| trial.whole(source))
}
