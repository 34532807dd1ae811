//! The books of a record: what was delivered and how, what waits, and what a command has begun.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    Act, Cause, Digests, Event, PodOwner, Record, Restart, RestartLoop, Task, Undoing, Waiting,
    time::{after, next_second},
};
use crate::{
    policy::Rules,
    source::SourceId,
    workload::{Cutoff, Start, Strategy, Workload},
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
        self.rules.clone_from(rules);
    }

    pub fn set_over_budget(&mut self, is_over: bool) {
        self.over_budget = is_over;
    }

    pub fn set_pod_owner(&mut self, owner: Option<Box<PodOwner>>) {
        self.pod_owner = owner;
    }

    /// Records what a change waits for.
    pub fn wait(&mut self, waiting: Waiting) {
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
            strategy,
            sources: changed.into_iter().collect(),
            template: template.to_owned(),
            streak: 0,
            unfinished: self.unfinished(last.as_ref(), workload),
        };
        let mut last_edit = now;
        self.author = None;
        match by {
            By::Daemon {
                made,
                edited,
                streak,
            } => {
                restart.since = made;
                restart.streak = streak;
                last_edit = edited;
            }
            // The way back neither ends a source's back-off nor adds to it.
            By::Rollback => {
                self.set_act(Act::Rollback, template);
                restart.streak = last.as_ref().map_or(0, |last| last.streak);
                self.restart_loop = None;
            }
            By::Command => {
                // The daemon tells deliveries apart by their times, and the command's clock may be
                // behind the daemon's.
                if let Some(last) = &last {
                    restart.at = now.max(after(last.at, Duration::from_millis(1)));
                }
                // A pass on other content would make this delivery seem to have ended well too.
                if !restart.sources.is_empty() && self.unjudged.is_none() && self.phase.has_passed()
                {
                    self.apply(Event::Abandoned);
                }
                self.undo = None;
                self.restart_loop = None;
            }
        }
        if strategy.traits().evicts() {
            self.detach_pins_of(&restart.sources);
        }
        // This delivery replaces the task, and so must do its work too.
        let inherits = match by {
            By::Daemon { .. } => true,
            By::Rollback => strategy.traits().evicts(),
            By::Command => false,
        };
        if let Some(last) = last.as_ref().filter(|_| inherits && self.task.is_some()) {
            let both = &restart.source_set() | &last.source_set();
            restart.sources = both.into_iter().collect();
        }
        // Old pods are still there, and may have read anything since the last change.
        if let Some(last) = last.filter(|_| workload.facts.has_old_pods()) {
            restart.since = last.since;
        }
        self.restart = Some(restart);
        self.accept_delivery(fresh);
        self.sources.clone_from(fresh);
        self.end_wait();
        (self.task, self.deferral) = (None, None);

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
                    strategy,
                    cutoff,
                    proof: 0,
                    note: None,
                }));
                Trigger::Task
            }
        }
    }

    /// The time of the first restart that may have left a pod which blocks the workload's updates.
    fn unfinished(&self, last: Option<&Restart>, workload: &Workload) -> Option<Timestamp> {
        let facts = &workload.facts;
        let ended_well = self.phase.has_passed();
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
        (self.deferral, self.author) = (None, None);
        // The new pods need no reload.
        self.task.take_if(|task| task.strategy.traits().reloads());
        self.accept_delivery(fresh);
        self.sources.clone_from(fresh);
    }

    pub fn note_task(&mut self, note: String) {
        if let Some(task) = &mut self.task {
            task.note = Some(note);
        }
    }

    /// Has the eviction that has just begun keep its last old pod until a new one has been ready for this long.
    pub fn ask_for_proof(&mut self, proof: Duration) {
        if let Some(task) = &mut self.task {
            task.proof = proof.as_secs();
        }
    }

    pub fn end_task(&mut self) {
        self.task = None;
    }

    pub fn set_restart_loop(&mut self, signs: Option<RestartLoop>) {
        self.restart_loop = signs.map(Box::new);
    }

    /// The sources for which this workload halts others, is halted, or is kept out of a restart loop.
    pub fn halts(&self) -> BTreeSet<SourceId> {
        let stops_others = self.phase.is_broken() || self.unproven().is_some();
        let tried = self.phase.sources().filter(|_| stops_others);
        let stopped = self.restart_loop().is_some_and(|it| it.stopped);
        let looping = self.waiting().filter(|_| stopped).into_iter();
        tried
            .chain(self.halt().map(|halt| &halt.source))
            .chain(looping.flat_map(|waiting| &waiting.sources))
            .chain(self.held_by_checks())
            .cloned()
            .chain(self.rejected_sources())
            .collect()
    }

    /// Whether the workload's only part in any halt is to wait.
    pub fn is_only_halted(&self) -> bool {
        self.halt().is_some()
            && self.blamed_sources().next().is_none()
            && self.held_by_checks().next().is_none()
    }

    /// Ends this workload's part in the halts on `sources`. Returns whether it had one. If it goes on `alone`, the
    /// halts go on for the other readers.
    pub fn proceed(&mut self, sources: &BTreeSet<SourceId>, alone: bool) -> bool {
        let had_part = !self.halts().is_disjoint(sources);
        self.apply(Event::Proceeded { sources, alone });
        self.excuse_checks(sources);
        if had_part {
            self.restart_loop = None;
        }
        if let Some(waiting) = &mut self.waiting
            && waiting
                .halt
                .take_if(|halt| sources.contains(&halt.source))
                .is_some()
            && waiting.cause == Cause::Halt
        {
            waiting.cause = Cause::Staging;
            "its halt has been lifted".clone_into(&mut waiting.reason);
        }
        had_part
    }

    /// Lets a change to one of `sources` go ahead of other namespaces. Returns whether it waited for them.
    pub fn skip_waves(&mut self, sources: &BTreeSet<SourceId>) -> bool {
        let waiting = (self.waiting.as_mut())
            .filter(|it| it.is_for_other_namespaces() && !it.sources.is_disjoint(sources));
        waiting.map(|waiting| waiting.skips_waves = true).is_some()
    }

    /// Holds restarts while an undo restores sources. `template` is a short hash of the present one.
    pub fn begin_undo(&mut self, to: String, template: &str) {
        self.undo = Some(Box::new(Undoing {
            to,
            template: template.to_owned(),
        }));
    }

    /// Ends an undo that has `restored` these sources. A trial is evidence about content, so it
    /// goes on halting the other readers of a source that stays as it is.
    pub fn end_undo(&mut self, restored: &BTreeSet<SourceId>) {
        self.undo = None;
        self.apply(Event::Restored(restored));
    }

    /// Drops an undo that began on another template than this one.
    pub fn abandon_undo_unless_on(&mut self, template: &str) {
        self.undo.take_if(|undo| undo.template != template);
    }
}
