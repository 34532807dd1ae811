//! Changes that may end with no restart of ours: one that is reverted, and one that somebody else
//! delivers.

use std::{collections::BTreeSet, time::Duration};

use super::{Draft, Pass, WorkloadState};
use crate::{
    plan::{self, Finding},
    reconcile::{Notice, wait::Flapping},
    record::stamp,
    source::SourceId,
    workload::Pod,
};

/// How often the pods are listed of a workload that waits to be restarted by other means.
const NOTIFIED_POLL: Duration = Duration::from_secs(15);

impl WorkloadState {
    /// The sources are back to what the record says, but a pod that started meanwhile has read the
    /// content in between.
    pub(super) fn follow_revert(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let (Some((reverted_at, tick)), Some(change)) =
            (self.changes.revert(pass), self.changes.current())
        else {
            return;
        };
        let returned = |id: &&SourceId| {
            id.kind().plural().is_some()
                && draft.assessment.findings.get(id) == Some(&Finding::Same)
        };
        let sources: BTreeSet<_> = change.sources().iter().filter(returned).cloned().collect();
        if sources.is_empty() {
            return self.changes.end();
        }
        let subject = &draft.view.subject;
        // A pod can have started before its controller has counted it.
        let facts = &subject.workload.facts;
        if pods_keep_what_they_read(draft, &sources) && facts.pods.max(facts.desired) > 0 {
            let Some(pods) = self.pods.since(tick, subject, pass) else {
                return;
            };
            if let Some(pod) = pods.iter().find(|pod| {
                plan::reads_live(pod, &sources) && pod.started_between(change.made(), reverted_at)
            }) {
                let why = format!("it was reverted, but pod {} started in between", pod.name);
                self.force(sources, why, pass.now);
                return pass.out.wake_at(pass.now);
            }
        }
        self.changes.end();
        // Two writers that undo each other within the quiet period cause no restart, and so no back-off.
        if self.changes.count_revert(pass.now) {
            let flapping = Flapping::new(&sources, &pass.inputs.readings);
            self.notices
                .push(Notice::keeps_reverting(&sources, &flapping));
            pass.out.wake_at(pass.now);
        }
    }

    /// Under `notify`, whether somebody has replaced the pods since the change was reported.
    pub(super) fn restarted_by_others(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) -> bool {
        let Some(reported) = draft
            .record
            .waiting()
            .and_then(|waiting| waiting.reported.as_ref())
        else {
            return false;
        };
        if reported.content != stamp(&draft.assessment.fresh)
            || draft.assessment.blocker().is_some()
        {
            return false;
        }
        let subject = &draft.view.subject;
        self.pods.poll(NOTIFIED_POLL, subject, pass);
        let is_new = |pod: &Pod| pod.terminating || pod.created >= reported.at;
        let replaced = self
            .pods
            .latest()
            .is_some_and(|pods| !pods.is_empty() && pods.iter().all(is_new));
        let released =
            reported.template != subject.fingerprint && subject.workload.facts.partial.is_none();
        if !replaced && !released {
            return false;
        }
        draft.record.adopt(&draft.assessment.fresh);
        self.changes.end();
        true
    }
}

/// A sidecar takes its pod back by itself, but only for what the pod reads through live volumes.
fn pods_keep_what_they_read(draft: &Draft, sources: &BTreeSet<SourceId>) -> bool {
    let resolved = &draft.view.resolved;
    let traits = resolved.policy.strategy.traits();
    let read_once = |id| {
        resolved
            .wanted
            .counted
            .get(id)
            .is_some_and(|used| !used.live())
    };
    traits.replaces_pods() || (traits.reloads() && sources.iter().any(read_once))
}
