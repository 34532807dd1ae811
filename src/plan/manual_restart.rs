//! Which config the pods of a managed workload get from `restamp restart`.

use std::collections::BTreeSet;

use super::{Assessment, Choice, Finding, Live, Pinner, Resolved, Subject};
use crate::{
    pin::Pin,
    source::{self, Keyring, Readings, SourceId},
    workload::Strategy,
};

pub struct ManualRestart<'a> {
    pub resolved: &'a Resolved,
    pub keys: &'a Keyring,
    pub assessment: Assessment,
    pub pins: Choice,
    /// The sources whose change is rejected, halted or held, so that they keep their pins.
    withheld: BTreeSet<SourceId>,
    /// The pins whose sources have been deleted.
    orphans: Vec<Pin>,
}

impl<'a> ManualRestart<'a> {
    /// `None` if the workload is unmanaged, or has no record yet. If some sources are to go `now`, they are not withheld for a
    /// halt, and every other change keeps its turn.
    pub fn new(
        subject: &Subject,
        resolved: &'a Resolved,
        (readings, keys): &'a (Readings, Keyring),
        now: &BTreeSet<SourceId>,
    ) -> Option<Self> {
        let is_managed = resolved.policy.unmanaged.is_none();
        let record = subject.stored.record().filter(|_| is_managed)?;
        let mut assessment = Assessment::new(resolved, record.sources(), readings, keys, None);
        let mut may_stay = resolved.pinned.pins.clone();
        may_stay.retain(|id| !now.contains(id));
        let mut withheld = assessment.withhold_from_restart(&may_stay, record);
        let waits =
            |_: &SourceId, finding: &Finding| !now.is_empty() && *finding == Finding::Changed;
        withheld.extend(assessment.withhold(&may_stay, waits));
        // A source that this user may not read is none the worse for that, so it keeps its pin.
        let mut kept = assessment.withhold(&resolved.pinned.pins, |_, finding| {
            matches!(finding, Finding::Failed(_))
        });
        kept.extend(withheld.iter().cloned());
        let pinner = Pinner {
            flags: record.pin_flags(),
            resolved,
            readings,
            keys,
        };
        let is_orphan = |pin: &Pin| pinner.pin(&pin.source) == Err(Live::Absent);
        Some(Self {
            orphans: resolved.pinned.pins.iter().filter(is_orphan).collect(),
            resolved,
            keys,
            assessment,
            pins: pinner.choose(subject, &kept),
            withheld,
        })
    }

    /// The pins whose sources have been deleted. Each blocks the restart until [`Self::rely_on_copy`] is called for it.
    pub fn orphans(&self) -> Vec<Pin> {
        self.orphans.clone()
    }

    /// Notes that an orphan's copy is there, so new pods get what the old ones have.
    pub fn rely_on_copy(&mut self, orphan: &Pin) {
        let is_it = |id: &SourceId, _: &Finding| *id == orphan.source;
        for id in self.assessment.withhold(&self.resolved.pinned.pins, is_it) {
            self.assessment.findings.insert(id, Finding::Same);
        }
    }

    /// Where a restart by `strategy` does less than its user may expect.
    pub fn caveats(managed: Option<&Self>, subject: &Subject, strategy: Strategy) -> Vec<String> {
        let (traits, mut caveats) = (strategy.traits(), Vec::new());
        if let Some(Self { withheld, .. }) = managed.filter(|it| !it.withheld.is_empty()) {
            caveats.push(format!(
                "its pods restart on their pinned {}, because the change to it is rejected, halted or held, or was not named; `restamp status` says how to deliver it",
                source::list(withheld)
            ));
        }
        for Pin { source, .. } in managed.iter().flat_map(|it| &it.orphans) {
            caveats.push(format!(
                "{source} does not exist, so its pods restart on their pinned copy; create it again"
            ));
        }
        if let Some(why) = subject.workload.facts.partial.filter(|_| traits.restamps()) {
            caveats.push(format!("not every pod will be replaced: {why}"));
        }
        let hold = managed.and_then(|it| it.resolved.policy.hold.as_ref());
        if let Some(why) = hold.filter(|_| traits.evicts()) {
            caveats.push(format!("no pod is evicted while it is held: {why}"));
        }
        caveats
    }
}
