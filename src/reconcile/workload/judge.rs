//! Following a delivery from its trial to good content, and listing pods only as often as that needs.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, View, WorkloadState, quote::Quote};
use crate::{
    plan::{self, Resolved, Subject, judge::Judge},
    reconcile::{
        Notice, Settings,
        trial::{Judgement, Logged, Look, Observation, Samples, Soak},
    },
    record::{Event, NewTrial, Phase, Record, Trial, time::after},
    source::{SourceId, Via},
    workload::{Exits, Facts, Pod},
};

/// A new pod that is not ready after this long may be waiting for another reader of the same change.
const PARTNER_AFTER: Duration = Duration::from_mins(1);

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
pub struct Judging {
    soak: Option<Soak>,
    /// The workload's ready, stale and total pods, whether it had failed, and since when.
    counts: Option<([u64; 3], bool, Timestamp)>,
    pace: Option<Pace>,
    /// Whether the new pods may be about to fail. `None` until they have been listed.
    doubt: Option<bool>,
    /// Whether a new pod has been waiting to get ready for long.
    needs_partner: bool,
    shared_trouble: Option<Timestamp>,
    lone_exit: Option<Exits>,
    next_look: Option<Timestamp>,
    pub(super) samples: Samples,
    pub(super) quote: Option<Quote>,
}

impl Judging {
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

    /// When the pods must be listed or the copies tried again, even if nothing happens.
    pub fn next_look(&self) -> Option<Timestamp> {
        let postponed = self.pins.as_ref().and_then(|it| it.postponed?.until);
        let looks = self.judge.as_ref().and_then(|judge| judge.next_look);
        looks.into_iter().chain(postponed).min()
    }

    /// Returns whether that time has come. The next draft that gets as far as judging sets it again.
    pub(super) fn take_due_look(&mut self, now: Timestamp) -> bool {
        let next = self
            .judge
            .as_mut()
            .and_then(|judge| judge.next_look.take_if(|time| *time <= now));
        let postponed = self.pins.as_mut().and_then(|it| it.postponed.as_mut());
        let retry = postponed.and_then(|it| it.until.take_if(|time| *time <= now));
        next.or(retry).is_some()
    }

    pub(super) fn is_soaking(&self) -> bool {
        self.judge
            .as_ref()
            .is_some_and(|judge| judge.soak.is_some())
    }

    /// Whether the readers that have yet to get this workload's content should wait and see. A pass
    /// that an earlier process stored counts only once this one has seen the pods.
    pub(super) fn is_in_doubt(&self, record: &Record) -> bool {
        let passed = record.phase().has_passed();
        let doubt = self.judge.as_ref().and_then(|judge| judge.doubt);
        record.phase().open_trial().is_some() && doubt.unwrap_or(passed)
    }

    pub(super) fn needs_partner(&self) -> bool {
        self.judge.as_ref().is_some_and(|judge| judge.needs_partner)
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
        draft.record.apply(Event::Tried(&NewTrial {
            changed: &changed,
            before: &unjudged.before,
            whole: &whole,
            template: &draft.view.subject.fingerprint,
            release: unjudged.release,
            timeout: draft.view.periods(pass.settings).rollout_timeout,
            staged: pass.settings.pacing.staged(),
            usual: None,
            now: pass.now,
        }));
        if broken_already {
            draft.ignore_metric();
        }
        self.judge = None;
    }

    pub(super) fn follow_trial(&mut self, draft: &mut Draft, pass: &mut Pass<'_>) {
        if draft.awaits_deletion() {
            self.judge = None;
            return draft.record.apply(Event::TimedOut);
        }
        let Some(judgement) = self.observe(draft, pass.settings, pass.now) else {
            self.judge = None;
            return;
        };
        let subject = &draft.view.subject;
        let record = &mut draft.record;
        let staged = pass.settings.pacing.staged();
        let sources = |record: &Record| record.phase().sources().cloned().collect::<BTreeSet<_>>();
        // Another template may no longer read the content, or may itself be the cause of a failure.
        let same_template = record
            .trial()
            .is_some_and(|it| it.template == subject.fingerprint);
        let now = pass.now;
        match judgement {
            Judgement::Undecided(due) => self.look_again(draft, due, pass),
            Judgement::Stands => self.judge = None,
            Judgement::Passed(until) => {
                // Content that came back while its fix was being tried is as bad as it was.
                let mut fixed = sources(record);
                fixed.retain(|id| {
                    record.was_broken_by(id) && !draft.assessment.rejected.contains(id)
                });
                if record.phase().is_broken() || !fixed.is_empty() {
                    draft
                        .notices
                        .push(Notice::recovered(&sources(record), staged));
                }
                let vouches =
                    same_template && !record.metric().is_some_and(|metric| metric.ignored);
                record.apply(Event::Passed {
                    vouches,
                    fixed: &fixed,
                    until,
                });
                if until <= now {
                    record.apply(Event::WindowEnded);
                }
            }
            Judgement::Failed(failure) => {
                let Some(failure) = self.with_quote(failure, draft, pass) else {
                    return;
                };
                let record = &mut draft.record;
                let words = failure.words.clone();
                record.apply(Event::Failed(failure));
                let released = !same_template || record.trial().is_some_and(|it| it.release);
                let notice = if record.has_rolled_back() {
                    Notice::rollback_failed(&sources(record), &words, record.can_go_back())
                } else {
                    let suspects = record.trial().into_iter().flat_map(Trial::suspects);
                    Notice::failed(&suspects.cloned().collect(), &words, released, staged)
                };
                let edits = draft.judged_edits(pass);
                draft.notices.push(notice.with_edits(&edits));
            }
            Judgement::Healed { troubled, until } => {
                record.apply(Event::Healed {
                    troubled,
                    until,
                    now,
                });
                let rejected = &draft.assessment.rejected;
                (draft.notices).extend((!rejected.is_empty()).then(|| Notice::healed(rejected)));
            }
            Judgement::Good => record.apply(Event::WindowEnded),
            Judgement::Stalled => {
                draft.notices.push(Notice::no_verdict());
                record.apply(Event::TimedOut);
            }
            // A workload that is paused or scaled to zero on its way back has still shown the content to be bad.
            Judgement::Abandoned if record.has_rolled_back() => {
                record.apply(Event::Healed {
                    troubled: false,
                    until: now,
                    now,
                });
            }
            Judgement::Abandoned => record.apply(Event::Abandoned),
        }
    }

    /// `None` if the workload has no trial.
    fn observe(&mut self, draft: &Draft, settings: &Settings, now: Timestamp) -> Option<Judgement> {
        let (subject, record) = (&*draft.view.subject, &draft.record);
        let (phase, trial) = (record.phase(), record.trial()?);
        let updated = draft
            .keeps_old_pods()
            .then(|| subject.workload.facts.as_if_updated());
        let facts = updated.as_ref().unwrap_or(&subject.workload.facts);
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
        let listed = self.pods.latest_with_time();
        let mut pods = listed.iter().flat_map(|(pods, _)| pods.iter());
        let look = listed.map(|(pods, at)| draft.look_at(pods, at, counts_since));
        let is_back = |id: &SourceId| trial.before(id)?.agrees_with(record.sources().get(id)?);
        let mut began = draft.delivery_began()?;
        let logs = self.logs.as_deref();
        // The timeouts of an `OnDelete` workload run from its first new pod.
        if updated.is_some() && matches!(phase, Phase::Stalled(_) | Phase::Fixing(_)) {
            let made = look
                .iter()
                .flat_map(|look| &look.new)
                .map(|pod| pod.created);
            began = began.max(made.min().unwrap_or(now));
        }
        let periods = draft.view.periods(settings);
        // A release has no list of pods from before it, so its old pods show how the workload usually starts.
        let of_control = look
            .as_ref()
            .filter(|_| trial.release)
            .and_then(|look| plan::judge::usual_start(look.control.iter().copied(), look.at));
        let mut seen = Observation {
            phase,
            trial,
            judge: Judge {
                since: began,
                timeout: periods.rollout_timeout,
                usual: of_control.unwrap_or(trial.usual),
            },
            shared_trouble: judge.shared_trouble,
            lone_exit: judge.lone_exit,
            reloaded: record
                .restart()
                .is_some_and(|it| it.strategy.traits().reloads()),
            rejects_live: draft
                .assessment
                .refused
                .keys()
                .any(|id| record.was_broken_by(id)),
            facts,
            look,
            samples: measured.then_some(&judge.samples),
            logged: logs.map_or(Logged::Nothing, |logs| logs.logged(record, now)),
            began,
            // A halted eviction goes on only once the pods that it has made so far have recovered.
            delivering: (record.task().is_some() && !record.halts_eviction())
                || (phase.is_recovering() && pods.any(|pod| draft.keeps_failed_config(pod))),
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
            periods,
        };
        seen.take_in_look();
        (judge.shared_trouble, judge.lone_exit) = (seen.shared_trouble, seen.lone_exit);
        judge.needs_partner = matches!(phase, Phase::Trying(_))
            && seen.look.as_ref().is_some_and(|look| {
                let is_slow = |pod: &&Pod| seen.judge.is_slow_to_start(pod, PARTNER_AFTER, look.at);
                look.new.iter().any(is_slow)
            });

        let whole = facts.serving() && facts.ready >= facts.desired;
        let up_to_date = seen.look.as_ref().is_some_and(|look| look.up_to_date);
        judge.doubt = seen.look.as_ref().map(|look| {
            let doubtful = |pod: &&Pod| seen.judge.raises_doubt(pod, periods.soak, look.at);
            let lost_a_pod = phase.has_passed() && !up_to_date && facts.ready < facts.desired;
            let logs_trouble = matches!(seen.logged, Logged::Suspicion | Logged::Failure(_));
            lost_a_pod || logs_trouble || look.new.iter().any(doubtful)
        });
        let idle = facts.desired == 0 || phase.is_stalled() || whole;
        let reads_logs = logs.is_some_and(|logs| logs.is_eager(phase));
        let calm = idle && up_to_date && judge.doubt == Some(false) && !reads_logs;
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

impl Draft {
    /// When the delivery that is on trial began.
    pub(super) fn delivery_began(&self) -> Option<Timestamp> {
        let restarted = self.record.restart().map(|restart| restart.at);
        restarted.max(Some(self.record.trial()?.since))
    }

    /// Sorts the `pods` that were listed `at` that time into the new ones and their control.
    fn look_at<'a>(&self, pods: &'a [Pod], at: Timestamp, counts_since: Timestamp) -> Look<'a> {
        let (new, old): (Vec<_>, Vec<_>) = (pods.iter())
            .filter(|pod| !pod.terminating && !self.has_other_content(pod))
            .partition(|pod| self.has_reached(pod));
        Look {
            at,
            new,
            control: old
                .into_iter()
                .filter(|pod| is_control(pod, &self.record, &self.view.resolved))
                .collect(),
            blind: pods.is_empty() && self.view.subject.workload.facts.pods > 0,
            up_to_date: at >= counts_since,
        }
    }

    pub(super) fn has_reached(&self, pod: &Pod) -> bool {
        has_change(pod, &self.view.subject, &self.record)
    }

    /// Whether the workload is `OnDelete`, and restamp replaces none of its healthy pods.
    pub(super) fn keeps_old_pods(&self) -> bool {
        let View {
            subject, resolved, ..
        } = &*self.view;
        subject.workload.facts.on_delete && resolved.policy.strategy.traits().restamps()
    }

    /// Whether no pod can try the new config until somebody deletes one.
    fn awaits_deletion(&self) -> bool {
        let phase = self.record.phase();
        (phase.is_trying() || matches!(phase, Phase::Fixing(_)))
            && self.keeps_old_pods()
            && self.view.subject.workload.facts.awaits_deletion()
    }

    /// Whether the pod missed the pod step, and so may have read what a source holds now instead of what was delivered.
    pub(super) fn has_other_content(&self, pod: &Pod) -> bool {
        let mut pins = self.view.resolved.pinned.pins.iter();
        pod.pins.is_some() && !pod.pinned && pins.any(|pin| self.assessment.is_behind(&pin.source))
    }
}

/// Whether an old pod has none of the trial's content. One that reads a source live gets that at each start, and
/// through a volume at once.
fn is_control(pod: &Pod, record: &Record, resolved: &Resolved) -> bool {
    let (phase, Some(trial)) = (record.phase(), record.trial()) else {
        return false;
    };
    let restart = record.restart().filter(|_| !trial.release);
    let made = restart.map_or(trial.since, |restart| restart.since);
    let has_started = pod.started_between(made, Timestamp::MAX);
    let is_mounted = |id| {
        resolved
            .wanted
            .counted
            .get(id)
            .is_some_and(|used| used.via.contains(&Via::Volume))
    };
    let is_tainted = phase
        .sources()
        .any(|id| plan::reads_live(pod, &[id.clone()].into()) && (has_started || is_mounted(id)));
    phase.is_trying() && !trial.stacked && !is_tainted
}

/// Whether the delivery has reached this pod.
fn has_change(pod: &Pod, subject: &Subject, record: &Record) -> bool {
    let workload = &subject.workload;
    let released = record.trial().is_some_and(|trial| trial.release);
    match record.restart().filter(|_| !released) {
        Some(restart) if !restart.strategy.traits().restamps() => {
            let all_replaced = record.task().is_none() && !workload.facts.rolling();
            // A slot's new content reaches the pods that mount it, whether or not they live to confirm that.
            let shares_slots = restart.strategy.traits().reloads()
                && pod.pins.is_some()
                && pod.pins.as_deref() == workload.pins.as_deref();
            let is_newer = pod.created.as_second() >= restart.at.as_second();
            all_replaced || shares_slots || (is_newer && !subject.awaits_eviction(pod))
        }
        _ => pod.stamp == workload.stamp,
    }
}
