//! The first half of a pass: comparing record with reality, and following what was started earlier.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::{
    Pass, Tracked, View,
    gate::{Gate, flapping},
};
use crate::{
    plan::{
        Assessment, Command, Finding, Notice, NoticeKind, Probe, Progress, Record, Reported, Trial, Verdict,
        assess::Due,
        stamp,
        timing::{Change, after},
        trial::{self, Observation},
    },
    source::{self, Reading},
    workload::{Pod, Strategy},
};

/// How often the pods of a restarting workload are listed. Watching them would mean watching every pod.
const POD_POLL: Duration = Duration::from_secs(3);
/// The same for one that waits to be restarted by other means.
const NOTIFIED_POLL: Duration = Duration::from_secs(15);

/// So many reverts, each within this time of the last, get a warning.
const FLAPPING_REVERTS: u32 = 4;
const FLAPPING_WITHIN: Duration = Duration::from_mins(10);
/// The furthest that a watch is taken to lag.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(30);

/// What the record should say if nothing restarts, and whether something should.
pub struct Draft {
    pub view: Arc<View>,
    pub assessment: Arc<Assessment>,
    pub record: Record,
    pub(super) notices: Vec<Notice>,
    /// `None` if no change is waiting.
    pub gate: Option<Gate>,
    /// Whether it goes first although it is in the middle of a rollout, because no other reader can.
    pub stands_in: bool,
}

impl Tracked {
    /// `None` if there is nothing to decide, or not yet.
    pub fn draft(&mut self, pass: &mut Pass<'_>) -> Option<Draft> {
        let view = Arc::clone(self.view.as_ref()?);
        if pass.leads && pass.inputs.scope.as_ref().is_some_and(|scope| pass.settings.rules.mode(scope).is_ok()) {
            self.tell(&view, pass);
        }
        if view.resolved.policy.unmanaged.is_some() || view.subject.workload.deleting {
            (self.change, self.confirming) = (None, None);
            return None;
        }
        let assessment = self.assess(&view, pass)?;
        if self.idle || self.in_flight {
            return None;
        }
        let mut record = self.remembered.clone().unwrap_or_default();
        record.sources.clone_from(&assessment.kept);
        record.rules.clone_from(&view.resolved.rules);
        record.driver.clone_from(&view.driver);
        record.undo = view.subject.undoing().cloned();
        let agrees = self.remembered.as_ref() == Some(&record) && assessment.changed.is_empty() && !assessment.lost();
        if !agrees && !pass.inputs.fresh(&view.reads, self.seen_at) {
            return None;
        }

        self.lost = assessment.lost().then(|| self.lost.unwrap_or(pass.now));
        let watched = std::mem::replace(&mut self.watched, true);
        if !assessment.changed.is_empty() {
            let change = self.change.get_or_insert_with(|| {
                let mut change = Change::new(pass.now, assessment.changed.clone(), None);
                change.made = made(&assessment, watched, pass);
                change
            });
            change.follow(&stamp(&assessment.fresh), &assessment.changed, pass.now, view.debounce(pass));
        }
        if !pass.leads {
            self.change.take_if(|_| assessment.changed.is_empty());
            return None;
        }
        let mut draft = Draft { view, assessment, record, notices: Vec::new(), gate: None, stands_in: false };
        if self.remembered.is_none() {
            let count = draft.record.sources.len();
            draft.notices.push(Notice::new(NoticeKind::Adopted, format!("recorded {count} sources, with no restart")));
        }
        self.follow_task(&mut draft, pass);
        // A reload that falls back has made a change due, which the assessment in hand would take for a revert.
        self.assessment.as_ref()?;
        self.follow_trial(&mut draft, pass);
        self.unjam(&draft, pass);
        if draft.assessment.changed.is_empty() {
            self.follow_revert(&draft, pass);
        } else if !self.restarted_by_others(&mut draft, pass) {
            draft.gate = self.gate(&draft, pass);
        }
        Some(draft)
    }

    fn assess(&mut self, view: &View, pass: &mut Pass<'_>) -> Option<Arc<Assessment>> {
        if let Some((tick, assessment)) = &self.assessment
            && !pass.inputs.changed_since(&view.reads, *tick)
        {
            return Some(Arc::clone(assessment));
        }
        (self.assessment, self.idle) = (None, false);
        if !pass.inputs.fresh(&view.reads, 0) {
            return None;
        }
        let none = Record::default();
        let record = self.remembered.as_ref().unwrap_or(&none);
        if self.change.is_none() && self.writing.is_none() {
            let waiting = record.waiting.as_ref().filter(|waiting| !waiting.sources.is_empty());
            self.change = waiting.map(|waiting| Change::resume(waiting, pass.now));
        }
        let due = self.change.as_ref().map(|change| Due { sources: &change.sources, forced: change.forced.is_some() });
        let (readings, keys) = (&pass.inputs.readings, &pass.inputs.keys);
        let assessment = Arc::new(Assessment::new(&view.resolved, &record.sources, readings, keys, due));
        self.assessment = Some((pass.inputs.tick, Arc::clone(&assessment)));
        Some(assessment)
    }

    fn follow_task(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let Some(task) = draft.record.task.as_mut() else {
            self.progress = None;
            return;
        };
        match self
            .progress
            .as_ref()
            .filter(|(known, _)| known.cutoff == task.cutoff)
            .map(|(_, progress)| progress.clone())
        {
            Some(Progress::Finished) => return draft.record.task = None,
            Some(Progress::Fallback(why)) => {
                // The task stays in the record until the rollout replaces it, so a crash in between loses nothing.
                if let Some(restart) = draft
                    .record
                    .restart
                    .as_ref()
                    .filter(|_| self.change.as_ref().is_none_or(|change| change.forced.is_none()))
                {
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
            let newer = || (!draft.assessment.changed.is_empty()).then(|| "a newer change is waiting".to_owned());
            if let Some(why) = policy.hold.clone().or_else(|| draft.assessment.blocker()).or_else(newer) {
                return task.note = Some(format!("evicting is suspended: {why}"));
            }
            // Before the cutoff, a replacement would count as stale itself.
            let opens = policy.windows.as_ref().map_or(pass.now, |windows| windows.next_open(pass.now));
            due = due.map(|due| due.max(task.cutoff).max(opens));
        }
        match due {
            Some(due) if due > pass.now => pass.out.wake_at(due),
            // A step must not run ahead of the record that makes it safe to repeat.
            Some(_) if pass.settings.dry_run || self.seen.stored.record().is_some() => {
                self.next_step = None;
                pass.out.commands.push(Command::Advance(Arc::clone(&draft.view.subject), task.clone()));
            }
            _ => {}
        }
    }

    fn follow_trial(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let (subject, record) = (&draft.view.subject, &mut draft.record);
        let trial = record.trial.take().filter(|_| pass.settings.pacing.staged());
        let (Some(trial), Some(restart)) = (trial, &record.restart) else { return };
        let seen = Observation {
            workload: &subject.workload,
            restart,
            pods: self.pods.latest().map_or(&[], Vec::as_slice),
            delivering: record.task.is_some(),
            same_template: restart.template == subject.fingerprint,
            behind: trial.sources.keys().any(|id| draft.assessment.changed.contains(id)),
        };
        let (judged, wake) = trial::judge(&trial, &seen, &mut self.soak, &pass.settings.pacing, pass.now);
        wake.inspect(|wake| pass.out.wake_at(*wake));
        let sources = trial.sources.keys().cloned().collect();
        match judged.as_ref().map(|judged| (judged.verdict, &judged.failure)) {
            Some((Verdict::Running, _)) if self.soak.is_none() => {
                self.pods.poll(POD_POLL, Probe::Pods, subject, pass);
            }
            Some((Verdict::Failed, Some(failure))) if trial.verdict != Verdict::Failed => {
                let message =
                    format!("after {} changed, {failure}; its other readers are halted", source::list(&sources));
                draft.notices.push(Notice::new(NoticeKind::Failed, message).about(&sources));
            }
            Some((Verdict::Passed, _)) if trial.blames() => {
                let message = format!("it is healthy again, so the halt on {} has ended", source::list(&sources));
                draft.notices.push(Notice::new(NoticeKind::Recovered, message).about(&sources));
            }
            None => draft
                .notices
                .push(Notice::new(NoticeKind::Waiting, "its rollout has not ended, so it gives up its slot")),
            _ => {}
        }
        record.trial = judged;
    }

    /// A StatefulSet waits for an unready pod for ever, even once its template is fixed.
    fn unjam(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let subject = &draft.view.subject;
        let (workload, facts) = (&subject.workload, &subject.workload.facts);
        let Some(restart) = draft.record.restart.as_ref().filter(|restart| restart.strategy == Strategy::Rollout)
        else {
            return;
        };
        let stuck = facts.jams && facts.observed && facts.stale > 0 && facts.ready < facts.desired;
        let recent = pass.now < after(restart.at, pass.settings.pacing.rollout_timeout);
        // The fix may also come with a release, which the daemon has no part in.
        let released =
            restart.template != subject.fingerprint && draft.record.trial.as_ref().is_some_and(Trial::blames);
        let broken =
            if released { restart.unfinished.or(Some(restart.at)) } else { restart.unfinished.filter(|_| recent) };
        let free = draft.view.resolved.policy.hold.is_none() && !pass.settings.dry_run;
        let Some(broken) = broken.filter(|_| stuck && free) else { return };
        self.pods.poll(POD_POLL, Probe::Pods, subject, pass);
        if self.pods.latest().is_some() && pass.now >= after(self.unjammed, POD_POLL) {
            self.unjammed = pass.now;
            let ours = |pod: &&Pod| pod.stamp.is_some() && pod.created.as_second() >= broken.as_second();
            let outdated = |pod: &Pod| match pod.revision.as_ref().zip(facts.revision.as_ref()) {
                Some((its, latest)) => its != latest,
                None => pod.stamp != workload.stamp,
            };
            let jammed = |pod: &&Pod| !pod.ready && !pod.terminating && outdated(pod);
            let pod = self.pods.latest().into_iter().flatten().filter(ours).find(jammed);
            pass.out.commands.extend(pod.map(|pod| Command::Unjam(Arc::clone(subject), pod.clone())));
        }
    }

    /// The sources are back to what the record says, but a pod that started meanwhile has read the content in between.
    fn follow_revert(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let Some(change) = self.change.as_mut() else { return };
        let returned = |id: &&source::SourceId| {
            id.kind().plural().is_some() && draft.assessment.findings.get(id) == Some(&Finding::Same)
        };
        let sources: std::collections::BTreeSet<_> = change.sources.iter().filter(returned).cloned().collect();
        let (ended, tick) = *change.reverted.get_or_insert((pass.now, pass.inputs.tick));
        let subject = &draft.view.subject;
        let mut tainted = None;
        if !sources.is_empty() && draft.view.resolved.policy.strategy.replaces_pods() && subject.workload.facts.pods > 0
        {
            let Some(pods) = self.pods.since(tick, Probe::Pods, subject, pass) else { return };
            tainted = pods.iter().find(|pod| pod.started_between(change.made, ended)).map(|pod| pod.name.clone());
        }
        if let Some(pod) = tainted {
            self.force(sources, format!("it was reverted, but pod {pod} started in between"), pass.now);
            pass.out.wake_at(pass.now);
        } else {
            self.change = None;
            // Two writers that undo each other within the quiet period cause no restart, and so no back-off.
            if !sources.is_empty() && self.reverts.add(pass.now, FLAPPING_WITHIN) == FLAPPING_REVERTS {
                self.notices.push(Notice::new(NoticeKind::BackOff, flapping(&sources, pass)).about(&sources));
                pass.out.wake_at(pass.now);
            }
        }
    }

    /// Under `notify`, whether somebody has replaced the pods since the change was reported.
    fn restarted_by_others(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) -> bool {
        let reported = draft.record.waiting.as_ref().and_then(|waiting| waiting.reported.clone());
        let Some(Reported { content, template, at }) = reported else { return false };
        let notified = content == stamp(&draft.assessment.fresh);
        if !notified || draft.assessment.blocker().is_some() {
            return false;
        }
        let subject = &draft.view.subject;
        self.pods.poll(NOTIFIED_POLL, Probe::Pods, subject, pass);
        let new = |pod: &Pod| pod.terminating || pod.created >= at;
        let replaced = self.pods.latest().is_some_and(|pods| !pods.is_empty() && pods.iter().all(new));
        let rolled = template != subject.fingerprint;
        if !(replaced || (rolled && subject.workload.facts.partial.is_none())) {
            return false;
        }
        draft.record.sources.clone_from(&draft.assessment.fresh);
        self.change = None;
        true
    }
}

/// When the changed sources were written. Removing a key can leave that time as it was, so it is doubted if the daemon
/// has `watched` all along.
fn made(assessment: &Assessment, watched: bool, pass: &Pass<'_>) -> Timestamp {
    let written = assessment.changed.iter().filter_map(|id| match pass.inputs.readings.get(id)? {
        Reading::Present(content) => content.written,
        _ => None,
    });
    let plausible = |time: &Timestamp| !watched || pass.now.duration_since(*time) < WATCH_LAG;
    written.filter(plausible).fold(pass.now, Timestamp::min)
}
