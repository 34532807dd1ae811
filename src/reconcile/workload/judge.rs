//! Following a delivery from its trial to good content, and listing pods only as often as that needs.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, WorkloadState};
use crate::{
    plan::Subject,
    reconcile::{
        Notice, Settings,
        trial::{self, Judgement, Look, Observation, Samples, Soak},
    },
    record::{NewTrial, Record, Trial, time::after},
    source::SourceId,
    workload::{Facts, Pod, Traits},
};

/// How many workloads are being judged. They share a budget of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judged {
    eager: u32,
    calm: u32,
}

impl std::ops::Add for Judged {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            eager: self.eager + other.eager,
            calm: self.calm + other.calm,
        }
    }
}

impl std::ops::Sub for Judged {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            eager: self.eager - other.eager,
            calm: self.calm - other.calm,
        }
    }
}

/// How closely a workload's pods are followed. A watch would have to cover every pod in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pace {
    /// The workload is rolling, or has a pod that may be failing.
    Eager,
    /// The workload is whole. A failure would change its counts, which are watched.
    Calm,
}

impl Judged {
    /// Keeps this count true while `change` is made to one of the workloads in it.
    pub fn follow<T>(
        &mut self,
        state: &mut WorkloadState,
        change: impl FnOnce(&mut WorkloadState) -> T,
    ) -> T {
        let others = *self - state.judged();
        let result = change(state);
        *self = others + state.judged();
        result
    }

    /// The count that paces a namespace which has this part of the `total`. It never gets less than an equal share of
    /// the calls, so that many stuck rollouts elsewhere do not slow the judging of its few.
    pub fn budget(self, total: Self, namespaces: u32) -> Self {
        Self {
            eager: total.eager.min(self.eager.saturating_mul(namespaces)),
            calm: total.calm.min(self.calm.saturating_mul(namespaces)),
        }
    }

    /// The time between two lists of one workload's pods. Each pace makes about two calls a second at most.
    fn interval(self, pace: Pace) -> Duration {
        let (least, workloads) = match pace {
            Pace::Eager => (Duration::from_secs(3), self.eager),
            Pace::Calm => (Duration::from_secs(10), self.calm),
        };
        least.max(Duration::from_millis(500) * workloads)
    }
}

/// What the daemon remembers while it judges one workload.
#[derive(Default)]
pub struct Judge {
    soak: Option<Soak>,
    /// The workload's ready, stale and total pods, whether it had failed, and since when.
    counts: Option<([u64; 3], bool, Timestamp)>,
    pace: Option<Pace>,
    /// Whether the new pods may be about to fail. `None` until they have been listed.
    doubt: Option<bool>,
    next_look: Option<Timestamp>,
    pub(super) samples: Samples,
}

impl Judge {
    pub(super) fn look_by(&mut self, time: Timestamp, pass: &mut Pass<'_>) {
        self.next_look = Some(self.next_look.map_or(time, |next| next.min(time)));
        pass.out.wake_at(time);
    }

    /// Since when the workload's counts have been these.
    fn note_counts(&mut self, facts: &Facts, now: Timestamp) -> Timestamp {
        let new = (
            [facts.ready, facts.stale, facts.pods],
            facts.failure.is_some(),
        );
        match self.counts {
            Some((counts, failed, since)) if (counts, failed) == new => since,
            _ => self.counts.insert((new.0, new.1, now)).2,
        }
    }
}

impl WorkloadState {
    /// This workload's part in the count.
    pub fn judged(&self) -> Judged {
        let pace = self.judge.as_ref().and_then(|judge| judge.pace);
        Judged {
            eager: u32::from(pace == Some(Pace::Eager)),
            calm: u32::from(pace == Some(Pace::Calm)),
        }
    }

    /// When the pods must be listed again, even if nothing happens.
    pub fn next_look(&self) -> Option<Timestamp> {
        self.judge.as_ref()?.next_look
    }

    /// Returns whether that time has come. The next draft that gets as far as judging sets it again.
    pub(super) fn take_due_look(&mut self, now: Timestamp) -> bool {
        let next = self
            .judge
            .as_mut()
            .and_then(|judge| judge.next_look.take_if(|time| *time <= now));
        next.is_some()
    }

    pub(super) fn is_soaking(&self) -> bool {
        self.judge
            .as_ref()
            .is_some_and(|judge| judge.soak.is_some())
    }

    /// Whether the readers that have yet to get this workload's content should wait and see. A pass
    /// that an earlier process stored counts only once this one has seen the pods.
    pub(super) fn is_in_doubt(&self, record: &Record) -> bool {
        let passed = record.trial().is_some_and(Trial::passed);
        let doubt = self.judge.as_ref().and_then(|judge| judge.doubt);
        record.watch().is_some() && doubt.unwrap_or(passed)
    }

    /// Begins the trial that a release or a command has asked for.
    pub(super) fn begin_asked_trial(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let Some(unjudged) = draft
            .record
            .unjudged()
            .filter(|_| !pass.settings.dry_run)
            .cloned()
        else {
            return;
        };
        // Metrics lag behind a release, so a sample from now still shows the workload as it was before.
        if !self.has_baseline(draft, self.seen_at, pass) {
            return;
        }
        let broken_already = self.is_broken_already(draft);
        let changed = unjudged.before.keys().cloned().collect();
        // A source that has changed again holds content that this workload has not tried.
        let whole = |id: &SourceId| {
            let version = pass.inputs.version(id)?;
            (!draft.assessment.is_behind(id)).then_some(version.digest)
        };
        draft.record.begin_trial(&NewTrial {
            changed: &changed,
            before: &unjudged.before,
            whole: &whole,
            template: &draft.view.subject.fingerprint,
            release: unjudged.release,
            timeout: draft.view.periods(pass.settings).rollout_timeout,
            staged: pass.settings.pacing.staged(),
            now: pass.now,
        });
        if broken_already {
            draft.ignore_metric();
        }
        self.judge = None;
    }

    pub(super) fn follow_trial(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        let Some(judgement) = self.observe(draft, pass.settings, pass.now) else {
            self.judge = None;
            return;
        };
        let subject = &draft.view.subject;
        let record = &mut draft.record;
        let staged = pass.settings.pacing.staged();
        let sources = |record: &Record| -> BTreeSet<_> {
            let trial = record.trial().into_iter();
            trial
                .flat_map(|trial| trial.sources.keys())
                .cloned()
                .collect()
        };
        match judgement {
            Judgement::Undecided(due) => self.look_again(draft, due, pass),
            Judgement::Stands => self.judge = None,
            Judgement::Passed(until) => {
                // Content that came back while its fix was being tried is as bad as it was.
                let mut fixed = sources(record);
                fixed.retain(|id| record.rests_from(id) && !draft.assessment.rejected.contains(id));
                for id in &fixed {
                    record.end_rest(id);
                }
                if record.is_broken() || !fixed.is_empty() {
                    draft
                        .notices
                        .push(Notice::recovered(&sources(record), staged));
                }
                // Another template may no longer read the content, so its health says nothing for it.
                let same_template = delivered_template(record) == Some(&subject.fingerprint);
                let vouches =
                    same_template && !record.metric().is_some_and(|metric| metric.ignored);
                record.pass(vouches, until);
                if until <= pass.now {
                    record.end_watch();
                }
            }
            Judgement::Failed(failure) => {
                record.fail(&failure);
                let released = record.watch().is_some_and(|watch| watch.release)
                    || delivered_template(record) != Some(&subject.fingerprint);
                let notice = if record.has_rolled_back() {
                    Notice::rollback_failed(&sources(record), &failure.words)
                } else {
                    Notice::failed(&sources(record), &failure.words, released, staged)
                };
                let edits = draft.judged_edits(pass);
                draft.notices.push(notice.with_edits(&edits));
            }
            Judgement::Rested => record.rest(),
            Judgement::Good => record.end_watch(),
            Judgement::Stalled => {
                draft.notices.push(Notice::no_verdict());
                record.stall();
            }
            // A workload that is paused or scaled to zero on its way back has still shown the content to be bad.
            Judgement::Abandoned if record.has_rolled_back() => record.rest(),
            Judgement::Abandoned => record.end_trial(),
        }
    }

    /// `None` if the workload has no trial.
    fn observe(&mut self, draft: &Draft, settings: &Settings, now: Timestamp) -> Option<Judgement> {
        let (subject, record) = (&*draft.view.subject, &draft.record);
        let trial = record.trial()?;
        let facts = &subject.workload.facts;
        let judge = self.judge.get_or_insert_default();
        let counts_since = judge.note_counts(facts, now);
        let measured = record.is_measured() && draft.view.resolved.policy.healthy_if.is_some();
        if let Some((sample, at)) = self
            .sample
            .latest_with_time()
            .filter(|(_, at)| measured && *at > trial.since)
        {
            judge.samples.add(sample, at);
        }
        let look = self.pods.latest_with_time().map(|(pods, at)| Look {
            at,
            new: pods
                .iter()
                .filter(|pod| has_change(pod, subject, record))
                .collect(),
            blind: pods.is_empty() && facts.pods > 0,
            up_to_date: at >= counts_since,
        });
        let watch = record.watch();
        let is_back = |id: &SourceId| {
            let (before, has) = (watch?.before(id)?, record.sources().get(id)?);
            before.agrees_with(has)
        };
        let restarted = record.restart().map(|restart| restart.at);
        let seen = Observation {
            trial,
            watch,
            facts,
            look,
            samples: measured.then_some(&judge.samples),
            began: trial.since.max(restarted.unwrap_or(trial.since)),
            delivering: record.task().is_some(),
            // A source that is missing or unreadable shows no change, but a rolled-back workload still lacks it.
            behind: record.has_rolled_back()
                || trial
                    .sources
                    .keys()
                    .any(|id| draft.assessment.is_behind(id)),
            turned_back: record.has_rolled_back()
                || trial
                    .sources
                    .keys()
                    .any(|id| draft.assessment.rejected.contains(id)),
            reverted: trial.sources.keys().any(|id| is_back(id) == Some(true)),
            periods: draft.view.periods(settings),
        };

        let whole = facts.serving() && facts.ready >= facts.desired;
        let up_to_date = seen.look.as_ref().is_some_and(|look| look.up_to_date);
        judge.doubt = seen.look.as_ref().map(|look| {
            let doubtful = |pod: &&Pod| trial::raises_doubt(pod, seen.began, look.at, seen.periods);
            let lost_a_pod = trial.passed() && !up_to_date && facts.ready < facts.desired;
            lost_a_pod || look.new.iter().any(doubtful)
        });
        let stalled = watch.is_some_and(|watch| watch.stalled);
        let idle = facts.desired == 0 || stalled || whole;
        let calm = idle && up_to_date && judge.doubt == Some(false);
        judge.pace = Some(if calm { Pace::Calm } else { Pace::Eager });
        judge.doubt = judge
            .doubt
            .map(|doubt| doubt || seen.samples.is_some_and(Samples::is_bad));
        judge.next_look = None;
        Some(seen.judge(&mut judge.soak, now))
    }

    /// Has the pods listed at the workload's pace, or when a verdict is `due` if that is sooner.
    fn look_again(&mut self, draft: &Draft, due: Option<Timestamp>, pass: &mut Pass<'_>) {
        let Some(judge) = &mut self.judge else { return };
        let interval = pass.judged.interval(judge.pace.unwrap_or(Pace::Eager));
        let polled = self
            .pods
            .latest_with_time()
            .map_or(pass.now, |(_, at)| after(at, interval));
        let next = due.map_or(polled, |due| due.min(polled));
        if next <= pass.now {
            self.pods.ask(&draft.view.subject, pass);
        } else {
            judge.look_by(next, pass);
        }
    }
}

/// The short hash of the template that the trial's content was delivered with.
fn delivered_template(record: &Record) -> Option<&String> {
    let watched = record.watch().map(|watch| &watch.template);
    watched.or(record.restart().map(|restart| &restart.template))
}

/// Whether the delivery has reached this pod.
fn has_change(pod: &Pod, subject: &Subject, record: &Record) -> bool {
    let workload = &subject.workload;
    if pod.terminating {
        return false;
    }
    let released = record.watch().is_some_and(|watch| watch.release);
    match record.restart().filter(|_| !released) {
        Some(restart) if !restart.strategy.is(Traits::restamps) => {
            let all_replaced = record.task().is_none() && !workload.facts.rolling();
            // A slot's new content reaches the pods that mount it, whether or not they live to confirm that.
            let shares_slots = restart.strategy.is(Traits::reloads)
                && pod.pins.is_some()
                && pod.pins.as_deref() == workload.pins.as_deref();
            all_replaced || shares_slots || pod.created.as_second() >= restart.at.as_second()
        }
        _ => pod.stamp == workload.stamp,
    }
}
