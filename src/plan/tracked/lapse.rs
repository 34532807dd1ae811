//! Changes that may end with no restart of ours: one that is taken back, and one that somebody else delivers.

use std::{collections::BTreeSet, time::Duration};

use super::{Draft, Pass, Tracked, gate::flapping};
use crate::{
    plan::{Finding, Notice, NoticeKind, Probe, Reported, stamp},
    source::SourceId,
    workload::{Pod, Strategy},
};

/// How often the pods are listed of a workload that waits to be restarted by other means.
const NOTIFIED_POLL: Duration = Duration::from_secs(15);
/// So many reverts, each within this time of the last, get a warning.
const FLAPPING_REVERTS: u32 = 4;
const FLAPPING_WITHIN: Duration = Duration::from_mins(10);

impl Tracked {
    /// The sources are back to what the record says, but a pod that started meanwhile has read the content in between.
    pub(super) fn follow_revert(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let Some(change) = self.change.as_mut() else {
            return;
        };
        let returned = |id: &&SourceId| {
            id.kind().plural().is_some()
                && draft.assessment.findings.get(id) == Some(&Finding::Same)
        };
        let sources: BTreeSet<_> = change.sources.iter().filter(returned).cloned().collect();
        let (ended, tick) = *change.reverted.get_or_insert((pass.now, pass.inputs.tick));
        let subject = &draft.view.subject;
        let mut tainted = None;
        let (resolved, strategy) = (&draft.view.resolved, draft.view.resolved.policy.strategy);
        // A sidecar takes its pod back by itself, but only for what it reads through live volumes.
        let fixed = |id| {
            resolved
                .wanted
                .counted
                .get(id)
                .is_some_and(|used| !used.live())
        };
        let lasts =
            strategy.replaces_pods() || (strategy == Strategy::Reload && sources.iter().any(fixed));
        if !sources.is_empty() && lasts && subject.workload.facts.pods > 0 {
            let Some(pods) = self.pods.since(tick, Probe::Pods, subject, pass) else {
                return;
            };
            tainted = pods
                .iter()
                .find(|pod| pod.started_between(change.made, ended))
                .map(|pod| pod.name.clone());
        }
        if let Some(pod) = tainted {
            self.force(
                sources,
                format!("it was reverted, but pod {pod} started in between"),
                pass.now,
            );
            pass.out.wake_at(pass.now);
        } else {
            self.change = None;
            // Two writers that undo each other within the quiet period cause no restart, and so no back-off.
            if !sources.is_empty()
                && self.reverts.add(pass.now, FLAPPING_WITHIN) == FLAPPING_REVERTS
            {
                self.notices.push(
                    Notice::new(NoticeKind::BackOff, flapping(&sources, pass)).about(&sources),
                );
                pass.out.wake_at(pass.now);
            }
        }
    }

    /// Under `notify`, whether somebody has replaced the pods since the change was reported.
    pub(super) fn restarted_by_others(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) -> bool {
        let reported = draft
            .record
            .waiting
            .as_ref()
            .and_then(|waiting| waiting.reported.clone());
        let Some(Reported {
            content,
            template,
            at,
        }) = reported
        else {
            return false;
        };
        let notified = content == stamp(&draft.assessment.fresh);
        if !notified || draft.assessment.blocker().is_some() {
            return false;
        }
        let subject = &draft.view.subject;
        self.pods.poll(NOTIFIED_POLL, Probe::Pods, subject, pass);
        let new = |pod: &Pod| pod.terminating || pod.created >= at;
        let replaced = self
            .pods
            .latest()
            .is_some_and(|pods| !pods.is_empty() && pods.iter().all(new));
        let rolled = template != subject.fingerprint;
        if !(replaced || (rolled && subject.workload.facts.partial.is_none())) {
            return false;
        }
        draft.record.sources.clone_from(&draft.assessment.fresh);
        self.change = None;
        true
    }
}
