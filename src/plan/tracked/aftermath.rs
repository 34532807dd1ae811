//! Following up a delivery that has begun: its task, its trial, and a pod that blocks it.

use std::{sync::Arc, time::Duration};

use super::{Draft, Pass, Tracked};
use crate::{
    plan::{
        Command, Notice, NoticeKind, Probe, Progress, Trial, Verdict,
        timing::after,
        trial::{self, Observation},
    },
    source,
    workload::{Pod, Strategy},
};

/// How often the pods of a restarting workload are listed. Watching them would mean watching every pod.
const POD_POLL: Duration = Duration::from_secs(3);

impl Tracked {
    pub(super) fn follow_task(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let Some(task) = draft.record.task.as_mut() else {
            self.progress = None;
            return;
        };
        let progress = self
            .progress
            .as_deref()
            .cloned()
            .filter(|(known, _)| known.cutoff == task.cutoff);
        match progress.map(|(_, progress)| progress) {
            Some(Progress::Finished) => return draft.record.task = None,
            Some(Progress::Fallback(why)) => {
                // The task stays in the record until the rollout replaces it, so a crash in between loses nothing.
                let known = self
                    .change
                    .as_ref()
                    .is_some_and(|change| change.forced.is_some());
                if let Some(restart) = draft.record.restart.as_ref().filter(|_| !known) {
                    self.force(restart.sources.clone(), why, pass.now);
                    pass.out.wake_at(pass.now);
                }
                return;
            }
            Some(Progress::Continuing(note)) => task.note = Some(note),
            None => {}
        }
        let mut due = self.next_step;
        if task.strategy == Strategy::Evict {
            // Each eviction is a restart, so whatever would hold a restart holds it too.
            let policy = &draft.view.resolved.policy;
            let newer = || {
                (!draft.assessment.changed.is_empty())
                    .then(|| "a newer change is waiting".to_owned())
            };
            if let Some(why) = policy
                .hold
                .clone()
                .or_else(|| draft.assessment.blocker())
                .or_else(newer)
            {
                return task.note = Some(format!("evicting is suspended: {why}"));
            }
            // Before the cutoff, a replacement would count as stale itself.
            let opens = policy
                .windows
                .as_ref()
                .map_or(pass.now, |windows| windows.next_open(pass.now));
            due = due.map(|due| due.max(task.cutoff).max(opens));
        }
        match due {
            Some(due) if due > pass.now => pass.out.wake_at(due),
            // A step must not run ahead of the record that makes it safe to repeat.
            Some(_) if pass.settings.dry_run || self.seen.stored.record().is_some() => {
                self.next_step = None;
                pass.out.commands.push(Command::Advance(
                    Arc::clone(&draft.view.subject),
                    task.clone(),
                ));
            }
            _ => {}
        }
    }

    pub(super) fn follow_trial(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let (subject, record) = (&draft.view.subject, &mut draft.record);
        let trial = record
            .trial
            .take()
            .filter(|_| pass.settings.pacing.staged());
        let (Some(trial), Some(restart)) = (trial, &record.restart) else {
            return;
        };
        let seen = Observation {
            workload: &subject.workload,
            restart,
            pods: self.pods.latest().map_or(&[], Vec::as_slice),
            delivering: record.task.is_some(),
            same_template: restart.template == subject.fingerprint,
            behind: trial
                .sources
                .keys()
                .any(|id| draft.assessment.changed.contains(id)),
        };
        let (judged, wake) = trial::judge(
            &trial,
            &seen,
            &mut self.soak,
            &pass.settings.pacing,
            pass.now,
        );
        wake.inspect(|wake| pass.out.wake_at(*wake));
        let sources = trial.sources.keys().cloned().collect();
        match judged
            .as_ref()
            .map(|judged| (judged.verdict, &judged.failure))
        {
            Some((Verdict::Running, _)) if self.soak.is_none() => {
                self.pods.poll(POD_POLL, Probe::Pods, subject, pass);
            }
            Some((Verdict::Failed, Some(failure))) if trial.verdict != Verdict::Failed => {
                let message = format!(
                    "after {} changed, {failure}; its other readers are halted",
                    source::list(&sources)
                );
                draft
                    .notices
                    .push(Notice::new(NoticeKind::Failed, message).about(&sources));
            }
            Some((Verdict::Passed, _)) if trial.blames() => {
                let message = format!(
                    "it is healthy again, so the halt on {} has ended",
                    source::list(&sources)
                );
                draft
                    .notices
                    .push(Notice::new(NoticeKind::Recovered, message).about(&sources));
            }
            None => draft.notices.push(Notice::new(
                NoticeKind::Waiting,
                "its rollout has not ended, so it gives up its slot",
            )),
            _ => {}
        }
        record.trial = judged;
    }

    /// A StatefulSet waits for an unready pod for ever, even once its template is fixed.
    pub(super) fn unjam(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let subject = &draft.view.subject;
        let (workload, facts) = (&subject.workload, &subject.workload.facts);
        let Some(restart) = draft
            .record
            .restart
            .as_ref()
            .filter(|restart| restart.strategy == Strategy::Rollout)
        else {
            return;
        };
        let stuck = facts.jams && facts.observed && facts.stale > 0 && facts.ready < facts.desired;
        let recent = pass.now < after(restart.at, pass.settings.pacing.rollout_timeout);
        // The fix may also come with a release, which the daemon has no part in.
        let released = restart.template != subject.fingerprint
            && draft.record.trial.as_ref().is_some_and(Trial::blames);
        let broken = if released {
            restart.unfinished.or(Some(restart.at))
        } else {
            restart.unfinished.filter(|_| recent)
        };
        let free = draft.view.resolved.policy.hold.is_none() && !pass.settings.dry_run;
        let Some(broken) = broken.filter(|_| stuck && free) else {
            return;
        };
        self.pods.poll(POD_POLL, Probe::Pods, subject, pass);
        // Each list is used once, because it goes on showing the pod that was deleted.
        if let Some(listed) = self
            .pods
            .answered()
            .filter(|listed| *listed > self.unjammed)
        {
            self.unjammed = listed;
            let ours =
                |pod: &&Pod| pod.stamp.is_some() && pod.created.as_second() >= broken.as_second();
            let outdated = |pod: &Pod| match pod.revision.as_ref().zip(facts.revision.as_ref()) {
                Some((its, latest)) => its != latest,
                None => pod.stamp != workload.stamp,
            };
            let jammed = |pod: &&Pod| !pod.ready && !pod.terminating && outdated(pod);
            let pod = self
                .pods
                .latest()
                .into_iter()
                .flatten()
                .filter(ours)
                .find(jammed);
            pass.out
                .commands
                .extend(pod.map(|pod| Command::Unjam(Arc::clone(subject), pod.clone())));
        }
    }
}
