//! The second half of a pass: turning a draft into at most one write.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, Tracked, View, gate::Gate};
use crate::{
    plan::{
        Cause, Command, Notice, NoticeKind, Probe, Record, Reported, Restart, Task, Trial, Verdict,
        Waiting, Write,
        staging::Version,
        stamp,
        timing::{self, Change, Wait, after, next_second},
    },
    source::{self, SourceId},
    workload::{Pod, Strategy},
};

/// A wait that ends sooner than this is not worth a write.
const BRIEF: Duration = Duration::from_millis(500);
/// A read that began no longer ago than this is as good as a new one, which would take about as long.
const MOMENT: Duration = Duration::from_millis(50);

impl Tracked {
    /// `staged` is what staging makes it wait for, and `versions` is what the changed sources hold.
    pub fn deliver(
        &mut self,
        mut draft: Draft,
        staged: Option<Wait>,
        versions: &BTreeMap<SourceId, Version>,
        pass: &mut Pass<'_>,
    ) {
        if let Some(retry) = self.retry.filter(|retry| *retry > pass.now) {
            return pass.out.wake_at(retry);
        }
        let (Some(mut gate), Some(change)) = (draft.gate.take(), self.change.clone()) else {
            self.confirming = None;
            self.note_loss(&mut draft, pass);
            return self.save(draft, pass);
        };
        let wait = match gate.wait.take() {
            // A halt is the news, however long the workload would wait anyway.
            own if staged
                .as_ref()
                .is_some_and(|wait| wait.cause == Cause::Halt) =>
            {
                staged.or(own)
            }
            None if gate.strategy == Strategy::Notify => Some(Wait::new(
                Cause::Notified,
                "its strategy is notify, so it waits to be restarted by other means",
            )),
            own => own.or(staged),
        };
        if let Some(wait) = wait {
            self.confirming = None;
            Self::note_wait(&mut draft, &change, wait, gate.ready_at, pass);
            self.save(draft, pass);
        } else if self.confirm(&draft, gate.strategy, pass) {
            self.restart(draft, &gate, &change, versions, pass);
        } else if draft.record.trial.as_ref()
            != self
                .remembered
                .as_ref()
                .and_then(|record| record.trial.as_ref())
        {
            self.save(draft, pass);
        }
    }

    /// Looks at everything again, live. Watches may lag, and a restart cannot be taken back.
    fn confirm(&mut self, draft: &Draft, strategy: Strategy, pass: &mut Pass<'_>) -> bool {
        let ahead = self
            .read_ahead
            .take()
            .filter(|(at, tick)| *tick >= self.seen_at && pass.now < after(*at, MOMENT));
        let tick = *self
            .confirming
            .get_or_insert(ahead.map_or(pass.inputs.tick, |(_, tick)| tick));
        let (subject, facts) = (&draft.view.subject, &draft.view.subject.workload.facts);
        let read = pass.inputs.fresh(draft.view.confirming_reads(), tick);
        let cautious = strategy == Strategy::Reload
            || self
                .caution
                .since(tick, Probe::Caution, subject, pass)
                .is_some();
        let mixed = (facts.stale > 0 && (draft.record.restart.is_some() || draft.stands_in))
            || (pass.settings.pacing.staged() && (1..facts.desired).contains(&facts.ready));
        read && cautious && (!mixed || self.pods.since(tick, Probe::Pods, subject, pass).is_some())
    }

    fn restart(
        &mut self,
        draft: Draft,
        gate: &Gate,
        change: &Change,
        versions: &BTreeMap<SourceId, Version>,
        pass: &mut Pass<'_>,
    ) {
        let (strategy, now) = (gate.strategy, pass.now);
        let trial = self.next_trial(&draft, strategy, versions, pass);
        let Draft {
            view,
            assessment,
            mut record,
            mut notices,
            ..
        } = draft;
        let (workload, facts) = (&view.subject.workload, &view.subject.workload.facts);
        let last = record.restart.take();
        let mut sources = assessment.changed.clone();
        if record.task.is_some() {
            sources.extend(last.iter().flat_map(|last| last.sources.iter().cloned()));
        }
        let ended_well = record
            .trial
            .as_ref()
            .is_some_and(|trial| trial.verdict == Verdict::Passed);
        let unfinished = last
            .as_ref()
            .filter(|_| !ended_well && (facts.stale > 0 || facts.ready < facts.desired));
        let since = last
            .as_ref()
            .filter(|_| facts.stale > 0)
            .map_or(change.made, |last| last.since);
        let stamp = (strategy == Strategy::Rollout).then(|| {
            let pods = self
                .pods
                .latest()
                .filter(|_| facts.stale > 0)
                .map_or(&[][..], Vec::as_slice);
            unused_stamp(
                &stamp(&assessment.fresh),
                workload.stamp.as_deref(),
                pods,
                since,
            )
        });
        // A Rollout spares a pod made in the very second that it is given.
        let restart_at =
            (strategy == Strategy::Restart && workload.driver.is_none()).then(|| next_second(now));
        let cutoff = match strategy {
            Strategy::Evict => next_second(change.edited),
            Strategy::Restart => next_second(now),
            _ => now,
        };
        record.task = (stamp.is_none() && restart_at.is_none()).then_some(Task {
            strategy,
            cutoff,
            note: None,
        });
        record.restart = Some(Restart {
            at: now,
            since,
            strategy,
            sources,
            template: view.subject.fingerprint.clone(),
            streak: timing::streak(last.as_ref(), change.since, view.min_interval(pass)),
            unfinished: unfinished
                .filter(|_| facts.jams)
                .map(|last| last.unfinished.unwrap_or(last.at)),
        });
        (record.sources, record.trial, record.waiting) = (assessment.fresh.clone(), trial, None);

        let action = match strategy {
            Strategy::Rollout if facts.paused => {
                "restamped; one rollout follows the resume".to_owned()
            }
            Strategy::Rollout => facts.partial.map_or("started a rollout".to_owned(), |why| {
                format!("restamped, but {why}")
            }),
            Strategy::Restart => "restarting its pods".to_owned(),
            Strategy::Evict => "evicting its pods, one at a time".to_owned(),
            Strategy::Trigger => "starting a Job".to_owned(),
            Strategy::Recreate => "running it again".to_owned(),
            Strategy::Reload | Strategy::Notify => "reloading in place".to_owned(),
        };
        let why = gate
            .detour
            .as_ref()
            .map(|why| format!(" ({why})"))
            .unwrap_or_default();
        let message = format!(
            "{} changed{why}: {action}",
            source::list(&assessment.changed)
        );
        notices.push(Notice::new(NoticeKind::Restarted, message).about(&assessment.changed));
        let (subject, record) = (Arc::clone(&view.subject), Arc::new(record));
        self.write(
            Write {
                subject,
                record,
                stamp,
                restart_at,
                resumes: None,
                delivers: Some(strategy),
                notices,
            },
            pass,
        );
    }

    fn next_trial(
        &self,
        draft: &Draft,
        strategy: Strategy,
        versions: &BTreeMap<SourceId, Version>,
        pass: &Pass<'_>,
    ) -> Option<Trial> {
        let last = draft
            .record
            .trial
            .as_ref()
            .filter(|trial| trial.blames() || trial.running());
        let culprit = last.is_some_and(Trial::blames);
        if !pass.settings.pacing.staged()
            || pass.settings.dry_run
            || !(culprit || draft.stands_in || self.healthy(draft, strategy))
        {
            return None;
        }
        // A culprit was broken before these changes, so it is no evidence against them.
        let new = draft.assessment.changed.iter().filter(|_| !culprit);
        let ids = last
            .into_iter()
            .flat_map(|trial| trial.sources.keys())
            .chain(new);
        let digest = |id: &SourceId| {
            versions
                .get(id)
                .map(|version| version.digest.clone())
                .unwrap_or_default()
        };
        Some(Trial {
            since: pass.now,
            sources: ids.map(|id| (id.clone(), digest(id))).collect(),
            verdict: Verdict::Running,
            failure: last.and_then(|trial| trial.failure.clone()),
        })
    }

    /// Puts a wait in the record once it has outlasted the quiet period, so that `status` can tell of it.
    fn note_wait(
        draft: &mut Draft,
        change: &Change,
        mut wait: Wait,
        ready_at: Option<Timestamp>,
        pass: &mut Pass<'_>,
    ) {
        let old = draft.record.waiting.as_deref();
        let worth_telling = after(change.since, draft.view.debounce(pass));
        if old.is_none()
            && change.forced.is_none()
            && wait.halt.is_none()
            && pass.now < worth_telling
        {
            return pass.out.wake_at(worth_telling);
        }
        let brief = wait.cause != Cause::Editing || draft.view.debounce(pass) < BRIEF;
        let ends_soon =
            wait.until.is_some() && brief && ready_at.is_some_and(|at| at < after(pass.now, BRIEF));
        // A further edit does not hide what the workload was waiting for before it.
        if ends_soon
            || (wait.cause == Cause::Editing && old.is_some_and(|old| old.cause == Cause::Notified))
        {
            return;
        }
        if wait.cause != Cause::Staging {
            wait.halt = wait.halt.or_else(|| old?.halt.clone());
        }
        let sources = &draft.assessment.changed;
        let kind = match wait.cause {
            Cause::Editing => None,
            Cause::Notified => Some(NoticeKind::Changed),
            Cause::Hold => Some(NoticeKind::Held),
            Cause::Halt => Some(NoticeKind::Halted),
            Cause::Backoff => Some(NoticeKind::BackOff),
            _ => Some(NoticeKind::Waiting),
        };
        // Each new content is reported once, so the record says which one was.
        let reported = (wait.cause == Cause::Notified).then(|| {
            let (content, template) = (
                stamp(&draft.assessment.fresh),
                draft.view.subject.fingerprint.clone(),
            );
            let same = old
                .and_then(|old| old.reported.clone())
                .filter(|old| old.content == content);
            same.unwrap_or(Reported {
                content,
                template,
                at: change.edited,
            })
        });
        let repeats = |old: &Waiting| {
            old.cause == wait.cause
                && old.reported == reported
                && (old.reason == wait.reason || !wait.cause.holds())
        };
        if let Some(kind) = kind.filter(|_| !old.is_some_and(repeats)) {
            let until = wait
                .until
                .map(|until| format!(", until {until:.0}"))
                .unwrap_or_default();
            let message = format!("{} changed; {}{until}", source::list(sources), wait.reason);
            draft
                .notices
                .push(Notice::new(kind, message).about(sources));
        }
        let Wait {
            cause,
            reason,
            until,
            halt,
        } = wait;
        let (since, sources, forced) = (change.since, sources.clone(), change.forced.clone());
        draft.record.waiting = Some(Box::new(Waiting {
            since,
            made: Some(change.made),
            sources,
            cause,
            reason,
            until,
            forced,
            halt,
            reported,
        }));
    }

    /// With no change waiting, the record tells only of a source that has been gone for longer than the quiet period.
    fn note_loss(&self, draft: &mut Draft, pass: &mut Pass<'_>) {
        if self.change.is_some() {
            return;
        }
        let old = draft.record.waiting.take();
        // Whoever acted on the report of a change must hear of its revert too.
        if let Some(old) = old
            .as_ref()
            .filter(|old| old.cause == Cause::Notified && draft.assessment.changed.is_empty())
        {
            let message = format!(
                "{} no longer differs from what its pods started with",
                source::list(&old.sources)
            );
            draft
                .notices
                .push(Notice::new(NoticeKind::Changed, message).about(&old.sources));
        }
        let (Some(since), Some(reason)) = (self.lost, draft.assessment.blocker()) else {
            return;
        };
        let worth_telling = after(since, draft.view.debounce(pass));
        if old.is_none() && pass.now < worth_telling {
            return pass.out.wake_at(worth_telling);
        }
        if old.as_ref().is_none_or(|old| old.reason != reason) {
            draft.notices.push(Notice::new(NoticeKind::Held, &reason));
        }
        let since = old.map_or(since, |old| old.since);
        let sources = std::collections::BTreeSet::new();
        draft.record.waiting = Some(Box::new(Waiting {
            since,
            made: None,
            sources,
            cause: Cause::Hold,
            reason,
            until: None,
            forced: None,
            halt: None,
            reported: None,
        }));
    }

    /// Writes the record if it differs: any write raises a Deployment's generation.
    fn save(&mut self, draft: Draft, pass: &mut Pass<'_>) {
        let Draft {
            view,
            record,
            mut notices,
            ..
        } = draft;
        let fits = |record: &Record| record.encode().len() <= view.subject.workload.record_room;
        let known = self.remembered.as_deref() == Some(&record);
        let resumes = self.resumes(&view, pass);
        if known
            && resumes.is_none()
            && (pass.settings.dry_run
                || self.seen.stored.record() == Some(&record)
                || !fits(&record))
        {
            let stamped = view.subject.workload.stamp.as_deref().unwrap_or_default();
            let version = format!(
                "{}{stamped}{}",
                view.subject.fingerprint,
                stamp(&record.sources)
            );
            if self.settled.as_ref() != Some(&version) {
                self.settled = Some(version);
                pass.out
                    .commands
                    .push(Command::Settled(Arc::clone(&view.subject)));
            }
            let open = record
                .trial
                .as_ref()
                .is_some_and(|trial| matches!(trial.verdict, Verdict::Running | Verdict::Failed));
            let jammed = record
                .restart
                .as_ref()
                .is_some_and(|restart| restart.unfinished.is_some());
            let paused = view.resolved.policy.resume.is_some();
            self.put_backs = 0;
            self.idle = !paused
                && self.change.is_none()
                && self.lost.is_none()
                && record.task.is_none()
                && !open
                && !jammed;
            if self.idle {
                self.assessment = self
                    .assessment
                    .take()
                    .map(|(tick, all)| (tick, Arc::new(all.summary())));
                self.pods.forget();
                self.caution.forget();
            }
            return;
        }
        if known && resumes.is_none() {
            // An admission policy may strip the record from every write, which then succeeds and changes nothing.
            self.retry = Some(after(pass.now, timing::retry_delay(self.put_backs)));
            self.put_backs += 1;
        }
        if !fits(&record) {
            let message = "its annotations leave no room for the record, so a change while the daemon is down would be missed";
            notices.push(Notice::new(NoticeKind::InvalidAnnotation, message));
        }
        let (subject, record) = (Arc::clone(&view.subject), Arc::new(record));
        self.write(
            Write {
                subject,
                record,
                stamp: None,
                restart_at: None,
                resumes,
                delivers: None,
                notices,
            },
            pass,
        );
    }

    /// The mark of another tool's pause, once it is time to end it. A waiting change goes first, to share the rollout.
    fn resumes(&self, view: &View, pass: &mut Pass<'_>) -> Option<String> {
        let policy = &view.resolved.policy;
        let free = policy.hold.is_none()
            && self.change.is_none()
            && self.lost.is_none()
            && !pass.settings.dry_run;
        let resume = policy.resume.as_ref().filter(|_| free)?;
        let at = resume.at.max(pass.now);
        let at = policy
            .windows
            .as_ref()
            .map_or(at, |windows| windows.next_open(at));
        if at > pass.now {
            pass.out.wake_at(at);
            return None;
        }
        Some(resume.mark.clone())
    }

    fn write(&mut self, write: Write, pass: &mut Pass<'_>) {
        // A whole cluster's adoptions can wait their turn, and each is assessed afresh once it has landed.
        self.assessment.take_if(|_| self.remembered.is_none());
        (self.writing, self.in_flight) = (
            Some(Arc::clone(&write.record)),
            Some(self.seen.workload.version.clone()),
        );
        pass.out.commands.push(Command::Write(Box::new(write)));
    }
}

/// `base`, or `base` with a suffix if it would leave the template as it is, or return to a revision that has a pod which
/// started on other content.
fn unused_stamp(base: &str, current: Option<&str>, pods: &[Pod], since: Timestamp) -> String {
    let tainted = |stamp: &str| {
        pods.iter().any(|pod| {
            pod.stamp.as_deref() == Some(stamp) && pod.started_between(since, Timestamp::MAX)
        })
    };
    let suffixed = (1..=pods.len() + 1).map(|n| format!("{base}-{n}"));
    let mut stamps = std::iter::once(base.to_owned()).chain(suffixed);
    stamps
        .find(|stamp| current != Some(stamp) && !tainted(stamp))
        .unwrap_or_else(|| base.to_owned())
}
