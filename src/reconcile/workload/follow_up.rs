//! Following up a delivery that has begun: its task, its verdict, and a pod that blocks it.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, WorkloadState};
use crate::{
    plan::Blocker,
    reconcile::{
        Command, Notice,
        canary::{self, Judgement, Observation},
    },
    record::{Canary, Progress, Verdict, time::after},
    workload::{Pod, Traits},
};

/// How often the pods of a restarting workload are listed. A watch would have to cover every pod.
const POD_POLL: Duration = Duration::from_secs(3);

impl WorkloadState {
    /// Takes in what the task's last step achieved, and asks for the next. It breaks if that has
    /// made a change due, which the draft's assessment would take for a revert.
    pub(super) fn follow_task(
        &mut self,
        draft: &mut Draft,
        pass: &mut Pass<'_>,
    ) -> ControlFlow<()> {
        let Some(task) = draft.record.task() else {
            self.task.forget_progress();
            return ControlFlow::Continue(());
        };
        match self.task.progress_of(task) {
            Some(Progress::Finished) => draft.record.end_task(),
            // The task stays in the record until the rollout replaces it, so a crash loses nothing.
            Some(Progress::Fallback(why)) => {
                if self.changes.forced().is_none()
                    && let Some(restart) = draft.record.restart()
                {
                    self.force(restart.sources.clone(), why, pass.now);
                    pass.out.wake_at(pass.now);
                    return ControlFlow::Break(());
                }
            }
            Some(Progress::Continuing(note)) => {
                draft.record.note_task(note);
                self.take_step(draft, pass);
            }
            None => self.take_step(draft, pass),
        }
        ControlFlow::Continue(())
    }

    fn take_step(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let Some(task) = draft.record.task().cloned() else {
            return;
        };
        // Only the release that began a task of an unknown strategy can carry it on.
        let Some(strategy) = task.strategy.known() else {
            return;
        };
        let mut earliest = Timestamp::MIN;
        if strategy.traits().evicts() {
            let view = &draft.view;
            // Each eviction is a restart, so whatever would block a restart blocks it too.
            let suspension = match Blocker::of_step(
                &view.subject,
                &view.resolved,
                &draft.assessment,
                strategy,
                pass.now,
            ) {
                Some(blocker) if blocker.holds() => Some(blocker.to_string()),
                _ if !draft.assessment.changed.is_empty() => {
                    Some("a newer change is waiting".to_owned())
                }
                _ => None,
            };
            if let Some(why) = suspension {
                return draft
                    .record
                    .note_task(format!("evicting is suspended: {why}"));
            }
            // Before the cutoff, a replacement would count as stale itself.
            let opens = draft.view.resolved.policy.closed_until(pass.now);
            earliest = task.cutoff.max(opens.unwrap_or(pass.now));
        }
        let Some(due) = self.task.due_at().map(|due| due.max(earliest)) else {
            return;
        };
        // A step must not run ahead of the record that makes it safe to repeat.
        let recorded = pass.settings.dry_run || self.seen.stored.record().is_some();
        if due > pass.now {
            pass.out.wake_at(due);
        } else if recorded {
            self.task.begin_step();
            pass.out
                .commands
                .push(Command::Advance(Arc::clone(&draft.view.subject), task));
        }
    }

    pub(super) fn follow_canary(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let subject = &draft.view.subject;
        let record = &mut draft.record;
        let (Some(canary), Some(restart), true) = (
            record.canary(),
            record.restart(),
            pass.settings.pacing.staged(),
        ) else {
            return record.end_canary();
        };
        let seen = Observation {
            workload: &subject.workload,
            restart,
            pods: self.pods.latest().map_or(&[], Vec::as_slice),
            delivering: record.task().is_some(),
            behind: canary
                .sources
                .keys()
                .any(|id| draft.assessment.changed.contains(id)),
        };
        let sources = canary.sources.keys().cloned().collect();
        match canary::judge(
            canary,
            &seen,
            &mut self.soak,
            &pass.settings.pacing,
            pass.now,
        ) {
            Judgement::Undecided(wake) => {
                if let Some(wake) = wake {
                    pass.out.wake_at(wake);
                }
                if canary.verdict == Verdict::Running && self.soak.is_none() {
                    self.pods.poll(POD_POLL, subject, pass);
                }
            }
            Judgement::Passed => {
                if canary.blames() {
                    draft.notices.push(Notice::recovered(&sources));
                }
                // Another template may no longer read the content, so its health says nothing for it.
                record.pass(restart.template == subject.fingerprint);
            }
            Judgement::Failed(failure) => {
                draft.notices.push(Notice::failed(&sources, &failure));
                record.fail(failure);
            }
            Judgement::Abandoned => {
                draft.notices.push(Notice::no_verdict());
                record.end_canary();
            }
        }
    }

    /// A StatefulSet waits for an unready pod for ever, even once its template is fixed.
    pub(super) fn delete_stuck_pod(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let subject = &draft.view.subject;
        let workload = &subject.workload;
        let facts = &workload.facts;
        let stuck = facts.jams && facts.observed && facts.stale > 0 && facts.ready < facts.desired;
        if !stuck || draft.view.resolved.policy.hold.is_some() || pass.settings.dry_run {
            return;
        }
        let Some(broken_at) = broken_at(draft, pass) else {
            return;
        };
        self.pods.poll(POD_POLL, subject, pass);
        let ours =
            |pod: &Pod| pod.stamp.is_some() && pod.created.as_second() >= broken_at.as_second();
        let blocks = |pod: &Pod| !pod.ready && !pod.terminating && pod.is_outdated(workload);
        if let Some(pod) = self
            .pods
            .spend()
            .into_iter()
            .flatten()
            .find(|pod| ours(pod) && blocks(pod))
        {
            pass.out
                .commands
                .push(Command::DeleteStuckPod(Arc::clone(subject), pod.clone()));
        }
    }
}

/// The time of the restart that broke the workload, if a fix for that is now on its way.
fn broken_at(draft: &Draft, pass: &Pass<'_>) -> Option<Timestamp> {
    let restart = draft
        .record
        .restart()
        .filter(|restart| restart.strategy.is(Traits::restamps))?;
    // The fix may come with a release, which the daemon has no part in.
    let released = restart.template != draft.view.subject.fingerprint;
    if released && draft.record.canary().is_some_and(Canary::blames) {
        return Some(restart.unfinished.unwrap_or(restart.at));
    }
    if pass.now < after(restart.at, pass.settings.pacing.rollout_timeout) {
        return restart.unfinished;
    }
    None
}
