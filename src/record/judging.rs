//! The transitions of a record that judge a delivery, from its trial to good content or a halt.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use litemap::LiteMap;

use super::{Digests, Later, Metric, Record, Trial, Verdict, Watch, Watched, changed};
use crate::{source::SourceId, workload::Facts};

/// The judging of a delivery that begins now.
pub struct NewTrial<'a> {
    /// The sources that the delivery is for.
    pub changed: &'a BTreeSet<SourceId>,
    /// What the workload had of them before.
    pub before: &'a Digests,
    /// The digest of a source's whole content now, if that is what the workload gets.
    pub whole: &'a dyn Fn(&SourceId) -> Option<String>,
    pub template: &'a str,
    pub release: bool,
    pub timeout: Duration,
    pub staged: bool,
    pub now: Timestamp,
}

/// How a workload failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub words: String,
    /// When the first sign of it was, as far as the pods tell.
    pub began: Timestamp,
    /// For how long the pod worked before.
    pub lasted: Duration,
}

impl Record {
    /// Begins a trial. Changes that are not good yet stay under it, since the new pods read them too.
    pub fn begin_trial(&mut self, new: &NewTrial<'_>) {
        let last_watch = self.watch().cloned();
        let last = self.trial.take();
        let culprit = last.as_ref().filter(|last| last.blames());

        let mut watched = LiteMap::<SourceId, Watched>::new();
        for id in last.iter().flat_map(|last| last.sources.keys()) {
            let old = last_watch.as_ref().and_then(|watch| watch.sources.get(id));
            let undecided = last
                .as_ref()
                .is_some_and(|last| last.blames() || last.running());
            if undecided || old.is_some_and(|old| old.until > Some(new.now)) {
                watched.insert(id.clone(), old.cloned().unwrap_or_default());
            }
        }
        // A culprit was broken before these changes, so it is no evidence against them.
        for id in new.changed {
            if let Some(source) = watched.get_mut(id) {
                source.until = None;
            } else if culprit.is_none() {
                let before = new.before.get(id).cloned();
                let source = Watched {
                    before,
                    ..Watched::default()
                };
                watched.insert(id.clone(), source);
            }
        }

        let lasted = match culprit {
            Some(_) => last_watch.and_then(|watch| watch.lasted),
            None if watched.keys().any(|id| self.rests_from(id)) => {
                self.rejected().and_then(|rejected| rejected.lasted)
            }
            None => None,
        };
        let whole = |id: &SourceId| (id.clone(), (new.whole)(id).unwrap_or_default());
        self.trial = Some(Trial {
            since: new.now,
            sources: watched.keys().map(whole).collect(),
            verdict: Verdict::Running.into(),
            failure: culprit.and_then(|culprit| culprit.failure.clone()),
            later: Later::default(),
        });
        self.watch = Some(Box::new(Watch {
            since: new.now,
            template: new.template.to_owned(),
            release: new.release,
            sources: watched,
            timeout: new.timeout.as_secs(),
            unstaged: !new.staged,
            stalled: false,
            lasted,
            metric: None,
            later: Later::default(),
        }));
        self.unjudged = None;
    }

    /// Has the daemon judge the changes that a release or a command is about to deliver. `facts` are
    /// from before that: a workload that was unhealthy already is no evidence.
    pub fn ask_for_trial(&mut self, fresh: &Digests, facts: &Facts, release: bool) {
        let undecided = |trial: &Trial| trial.blames() || trial.running();
        let whole = facts.serving() && facts.ready >= facts.desired;
        let changed = changed(&self.sources, fresh);
        let is_evidence = whole
            || self.unjudged.is_some()
            || self.trial().is_some_and(undecided)
            || changed.iter().any(|id| self.rests_from(id));
        if changed.is_empty() || !is_evidence {
            return;
        }
        let unjudged = self.unjudged.get_or_insert_default();
        unjudged.release = release;
        for (id, entry) in self.sources.iter().filter(|(id, _)| changed.contains(id)) {
            unjudged.before.try_insert(id.clone(), entry.clone());
        }
    }

    /// Records that the workload has stayed healthy, and begins the failure window, which lasts
    /// `until` then. Unless the workload `vouches` for the content, that only clears the workload.
    pub fn pass(&mut self, vouches: bool, until: Timestamp) {
        let Some(trial) = &mut self.trial else {
            return;
        };
        trial.verdict = Verdict::Passed.into();
        trial.failure = None;
        if !vouches {
            for (_, digest) in trial.sources.iter_mut() {
                digest.clear();
            }
        }
        if let Some(watch) = &mut self.watch {
            watch.stalled = false;
            watch.lasted = None;
            watch.metric.take_if(|metric| !metric.ignored);
            for (_, source) in watch.sources.iter_mut() {
                source.until.get_or_insert(until);
            }
        }
    }

    /// Records that the change broke the workload, which halts the other readers.
    pub fn fail(&mut self, failure: &Failure) {
        let suspects = self.watch().map(|watch| watch.suspects(failure.began));
        if let Some(suspects) = suspects.filter(|suspects| !suspects.is_empty()) {
            self.retain_judged(|id| suspects.contains(id));
        }
        if let Some(trial) = &mut self.trial {
            trial.verdict = Verdict::Failed.into();
            trial.failure = Some(failure.words.clone());
        }
        if let Some(watch) = &mut self.watch {
            watch.stalled = false;
            watch.metric.take_if(|metric| !metric.ignored);
            watch.lasted = watch.lasted.max(Some(failure.lasted.as_secs()));
            // A recovery earns a new failure window.
            for (_, source) in watch.sources.iter_mut() {
                source.until = None;
            }
        }
    }

    pub fn metric(&self) -> Option<&Metric> {
        self.watch()?.metric.as_ref()
    }

    /// Whether the workload's `healthy-if`, if it has one, counts for the delivery that is being judged.
    pub fn is_measured(&self) -> bool {
        self.watch().is_some() && !self.metric().is_some_and(|metric| metric.ignored)
    }

    /// Why the workload's `healthy-if` has given no verdict by the timeout, which holds the other readers.
    pub fn unproven(&self) -> Option<&str> {
        self.metric()
            .filter(|metric| metric.overdue)?
            .problem
            .as_deref()
    }

    pub fn set_metric(&mut self, metric: Option<Metric>) {
        if let Some(watch) = &mut self.watch {
            watch.metric = metric;
        }
    }

    /// Records that the rollout has passed its timeout with no evidence for the content or against it.
    pub fn stall(&mut self) {
        match &mut self.watch {
            Some(watch) => watch.stalled = true,
            None => self.end_trial(),
        }
    }

    /// Records that the content has outlasted its failure window. The trial stays, as evidence for
    /// readers that come late.
    pub fn end_watch(&mut self) {
        self.watch = None;
    }

    /// Ends the judging of a delivery with no verdict.
    pub fn end_trial(&mut self) {
        self.trial = None;
        self.watch = None;
        self.unjudged = None;
    }

    /// Whether both records have come equally far in judging.
    pub fn judges_as(&self, other: &Self) -> bool {
        self.trial == other.trial && self.watch == other.watch
    }

    /// Goes on judging only the sources that `keep` picks.
    pub(super) fn retain_judged(&mut self, keep: impl Fn(&SourceId) -> bool) {
        if let Some(trial) = &mut self.trial {
            trial.sources.retain(|id, _| keep(id));
        }
        if let Some(watch) = &mut self.watch {
            watch.sources.retain(|id, _| keep(id));
        }
        if let Some(unjudged) = &mut self.unjudged {
            unjudged.before.retain(|id, _| keep(id));
        }
        self.trial.take_if(|trial| trial.sources.is_empty());
        self.watch.take_if(|watch| watch.sources.is_empty());
        self.unjudged.take_if(|unjudged| unjudged.before.is_empty());
    }
}
