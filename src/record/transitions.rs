//! Every way in which a record changes, but for its verdicts. `docs/architecture.md` draws them as a diagram.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    Cause, Digests, Echo, Later, PodOwner, Record, Restart, Task, Trial, Undoing, Verdict, Waiting,
    time::{after, next_second},
};
use crate::{
    policy::Rules,
    source::SourceId,
    workload::{Cutoff, Start, Strategy, Traits, Workload},
};

/// A delivery that begins now.
pub struct Delivery<'a> {
    pub workload: &'a Workload,
    /// A short hash of the template that the new pods are made from.
    pub template: &'a str,
    pub strategy: Strategy,
    /// The sources that this delivery is for.
    pub changed: BTreeSet<SourceId>,
    /// The digests of all that the new pods will read.
    pub fresh: &'a Digests,
    pub now: Timestamp,
}

/// Who begins a delivery, with what only that writer knows.
#[derive(Clone, Copy)]
pub enum By {
    Daemon {
        /// When the change was made, and when its last edit was seen.
        made: Timestamp,
        edited: Timestamp,
        streak: u32,
    },
    /// The daemon, going back to earlier pins.
    Rollback,
    /// `restamp restart` or `restamp undo`.
    Command,
}

/// What must be written together with the record for the delivery to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A new stamp on the template.
    Stamp,
    /// A request to the workload's controller to restart the pods that are older than this.
    RestartAt(Timestamp),
    /// Nothing: the record now has a task, which the daemon carries out.
    Task,
}

impl Record {
    /// Records digests without a restart.
    pub fn adopt(&mut self, sources: &Digests) {
        self.sources.clone_from(sources);
    }

    /// Records the flags under which the digests were made.
    pub fn set_rules(&mut self, rules: &Rules) {
        self.rules.set(rules);
    }

    pub fn set_pod_owner(&mut self, mut owner: Option<Box<PodOwner>>) {
        if let (Some(new), Some(old)) = (&mut owner, self.pod_owner.take())
            && new.workload == old.workload
        {
            new.later = old.later;
        }
        self.pod_owner = owner;
    }

    /// Records what a change waits for.
    pub fn wait(&mut self, mut waiting: Waiting) {
        if let Some(old) = self.waiting.take() {
            waiting.later = old.later;
        }
        self.waiting = Some(Box::new(waiting));
    }

    /// Records that nothing waits any more, and returns what did.
    pub fn end_wait(&mut self) -> Option<Waiting> {
        self.forget_command();
        self.waiting.take().map(|waiting| *waiting)
    }

    /// Records that a delivery begins, and says what must go into the same write.
    pub fn deliver(&mut self, by: By, delivery: Delivery<'_>) -> Trigger {
        let Delivery {
            workload,
            template,
            strategy,
            changed,
            fresh,
            now,
        } = delivery;
        let last = self.restart.take();
        let mut restart = Restart {
            at: now,
            since: now,
            strategy: strategy.into(),
            sources: changed.into_iter().collect(),
            template: template.to_owned(),
            streak: 0,
            unfinished: self.unfinished(last.as_ref(), workload),
            later: Later::default(),
        };
        let mut last_edit = now;
        match by {
            By::Daemon {
                made,
                edited,
                streak,
            } => {
                restart.since = made;
                restart.streak = streak;
                last_edit = edited;
                // This delivery replaces the task, and so must do its work too.
                if let Some(last) = last.as_ref().filter(|_| self.task.is_some()) {
                    let both = &restart.source_set() | &last.source_set();
                    restart.sources = both.into_iter().collect();
                }
            }
            // The way back neither ends a source's back-off nor adds to it.
            By::Rollback => {
                restart.streak = last.as_ref().map_or(0, |last| last.streak);
                self.echo = None;
            }
            By::Command => {
                // The daemon tells deliveries apart by their times, and the command's clock may be
                // behind the daemon's.
                if let Some(last) = &last {
                    restart.at = now.max(after(last.at, Duration::from_millis(1)));
                }
                // A pass on other content would make this delivery seem to have ended well too.
                if !restart.sources.is_empty()
                    && self.unjudged.is_none()
                    && self.trial().is_some_and(Trial::passed)
                {
                    self.end_trial();
                }
                self.undo = None;
                self.echo = None;
            }
        }
        // Old pods are still there, and may have read anything since the last change.
        if let Some(last) = last.filter(|_| workload.facts.has_old_pods()) {
            restart.since = last.since;
        }
        self.restart = Some(restart);
        self.sources.clone_from(fresh);
        self.end_wait();
        self.task = None;

        let traits = strategy.traits();
        let cutoff = match traits.cutoff {
            Cutoff::LastEdit => next_second(last_edit),
            Cutoff::NextSecond => next_second(now),
            Cutoff::Now => now,
        };
        match traits.start {
            Start::Stamp => Trigger::Stamp,
            // With a borrowed template, the record and the request go to different objects.
            Start::RestartAt if workload.run_by.is_none() => Trigger::RestartAt(cutoff),
            Start::RestartAt | Start::Task | Start::Report => {
                self.task = Some(Box::new(Task {
                    strategy: strategy.into(),
                    cutoff,
                    note: None,
                    later: Later::default(),
                }));
                Trigger::Task
            }
        }
    }

    /// The time of the first restart that may have left a pod which blocks the workload's updates.
    fn unfinished(&self, last: Option<&Restart>, workload: &Workload) -> Option<Timestamp> {
        let facts = &workload.facts;
        let ended_well = self.trial().is_some_and(Trial::passed);
        let incomplete = facts.stale > 0 || facts.ready < facts.desired;
        if ended_well || !incomplete || !facts.jams {
            return None;
        }
        last.map(|last| last.unfinished.unwrap_or(last.at))
    }

    /// Records that a user's release replaces every pod. The webhook has no clock, so this leaves
    /// the last restart as it is. A change to one of the `unseen` sources goes on waiting.
    pub fn release(&mut self, fresh: &Digests, unseen: &BTreeSet<SourceId>) {
        if let Some(waiting) = &mut self.waiting {
            waiting.sources.retain(|id| unseen.contains(id));
        }
        self.waiting.take_if(|waiting| waiting.sources.is_empty());
        self.forget_command();
        // The new pods need no reload.
        self.task.take_if(|task| task.strategy.is(Traits::reloads));
        self.sources.clone_from(fresh);
    }

    pub fn note_task(&mut self, note: String) {
        if let Some(task) = &mut self.task {
            task.note = Some(note);
        }
    }

    pub fn end_task(&mut self) {
        self.task = None;
    }

    pub fn set_echo(&mut self, echo: Option<Echo>) {
        self.echo = echo.map(Box::new);
    }

    /// The sources for which this workload halts others, is halted, or is kept out of a restart loop.
    pub fn halts(&self) -> BTreeSet<SourceId> {
        let culprit = self.trial().filter(|trial| trial.blames());
        let blamed = culprit.into_iter().flat_map(|trial| trial.sources.keys());
        let unproven = self
            .trial()
            .filter(|_| self.unproven().is_some())
            .into_iter();
        let stopped = self.echo().is_some_and(|echo| echo.stopped);
        let looping = self.waiting().filter(|_| stopped).into_iter();
        blamed
            .chain(self.halt().map(|halt| &halt.source))
            .chain(looping.flat_map(|waiting| &waiting.sources))
            .chain(self.held_by_checks())
            .chain(unproven.flat_map(|trial| trial.sources.keys()))
            .cloned()
            .chain(self.rejected_sources())
            .collect()
    }

    /// Ends this workload's part in the halts on `sources`. Returns whether it had one.
    pub fn proceed(&mut self, sources: &BTreeSet<SourceId>) -> bool {
        let had_part = !self.halts().is_disjoint(sources);
        self.retain_rejected(|id| !sources.contains(id));
        self.excuse_checks(sources);
        if let Some(trial) = &mut self.trial
            && trial.blames()
            && trial.sources.keys().any(|id| sources.contains(id))
        {
            trial.verdict = Verdict::Excused.into();
            self.watch = None;
        }
        let judges_one = |trial: &Trial| trial.sources.keys().any(|id| sources.contains(id));
        if self.unproven().is_some() && self.trial().is_some_and(judges_one) {
            self.pass(true, Timestamp::MIN);
            self.end_watch();
        }
        if had_part {
            self.echo = None;
        }
        if let Some(waiting) = &mut self.waiting
            && waiting
                .halt
                .take_if(|halt| sources.contains(&halt.source))
                .is_some()
            && waiting.cause == Cause::Halt
        {
            waiting.cause = Cause::Staging.into();
            "its halt has been lifted".clone_into(&mut waiting.reason);
        }
        had_part
    }

    /// Holds restarts while an undo restores sources. `template` is a short hash of the present one.
    pub fn begin_undo(&mut self, to: String, template: &str) {
        self.undo = Some(Box::new(Undoing {
            to,
            template: template.to_owned(),
            later: Later::default(),
        }));
    }

    /// Ends an undo that has `restored` these sources. A trial is evidence about content, so it
    /// goes on halting the other readers of a source that stays as it is.
    pub fn end_undo(&mut self, restored: &BTreeSet<SourceId>) {
        self.undo = None;
        self.retain_judged(|id| !restored.contains(id));
    }

    /// Drops an undo that began on another template than this one.
    pub fn abandon_undo_unless_on(&mut self, template: &str) {
        self.undo.take_if(|undo| undo.template != template);
    }
}
