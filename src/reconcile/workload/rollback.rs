//! Taking a workload back to earlier pins. That waits for no window, timer or turn, and only for a hold.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, WorkloadState, deliver::unused_stamp, pins::Copying};
use crate::{
    plan::{Choice, Ground, Rollback},
    reconcile::{Command, Notice, Read, Write, inputs::Tick},
    record::{By, Delivery, Failure, NewTrial, Record, Trial, Trigger, time::after},
    source::{self, SourceId},
};

/// How long until a rollback is tried again whose copies could not be had.
const RETRY: Duration = Duration::from_secs(15);

pub enum Turning {
    No,
    /// The copies or the namespace have yet to be read. Nothing else is delivered meanwhile.
    Soon,
    Now(Rollback, Choice),
}

/// A rollback that is being prepared.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// The tick from which a read of the namespace shows any hold.
    began: Tick,
    /// When to try again, after the copies could not be had.
    retry: Option<Timestamp>,
}

impl WorkloadState {
    pub(super) fn turning(&mut self, draft: &Draft, pass: &mut Pass<'_>) -> Turning {
        let view = Arc::clone(&draft.view);
        let due = Rollback::due(
            &view.subject,
            &draft.record,
            view.pinner(pass),
            &pass.inputs.condemned,
        )
        .or_else(|| Rollback::by_rollout(&draft.record, self.task.dead_end(draft.record.task()?)?));
        let Some(rollback) = due.filter(|_| view.resolved.policy.hold.is_none()) else {
            if let Some(state) = &mut self.pins {
                state.rollback = None;
            }
            return Turning::No;
        };
        let state = self.pins.get_or_insert_default();
        let attempt = state.rollback.get_or_insert(Attempt {
            began: pass.inputs.tick(),
            retry: None,
        });
        if let Some(retry) = attempt.retry.filter(|retry| *retry > pass.now) {
            pass.out.wake_at(retry);
            return Turning::No;
        }
        if !pass.inputs.fresh([&Read::Scope], attempt.began) {
            return Turning::Soon;
        }
        match std::mem::take(&mut state.copying) {
            asked @ Copying::Asked(_) => state.copying = asked,
            Copying::Answered(None, copied)
                if rollback
                    .sources
                    .keys()
                    .eq(copied.found.iter().map(|pin| &pin.source)) =>
            {
                let mut choice = Choice::keeping(&view.resolved.pinned);
                let by_rollout = rollback.strategy(&view.resolved).traits().restamps();
                for pin in copied.found {
                    if by_rollout {
                        choice.drop_slot(&pin.source);
                    }
                    choice.return_to(pin);
                }
                return Turning::Now(rollback, choice);
            }
            Copying::Answered(None, copied) if !copied.failed.is_empty() => {
                let told = attempt.retry.replace(after(pass.now, RETRY)).is_some();
                let untold = copied.failed.iter().filter(|_| !told);
                self.notices
                    .extend(untold.map(|(id, why)| Notice::no_way_back(id, why)));
                pass.out.wake_at(pass.now);
                return Turning::No;
            }
            Copying::Idle | Copying::Answered(..) => {
                let keys = Box::new(pass.inputs.keys.clone());
                pass.out.commands.push(Command::CopyEarlier(
                    Arc::clone(&view.subject),
                    rollback.sources,
                    keys,
                ));
                state.copying = Copying::Asked(None);
            }
        }
        Turning::Soon
    }

    /// One patch, of the stamp, the pins and the record. For a reload it is of the record alone.
    pub(super) fn roll_back(
        &mut self,
        draft: Draft,
        rollback: &Rollback,
        pins: &Choice,
        pass: &mut Pass<'_>,
    ) {
        let edits = draft.judged_edits(pass);
        let Draft {
            view,
            mut record,
            mut notices,
            ..
        } = draft;
        let (subject, workload) = (&view.subject, &view.subject.workload);
        let sources: BTreeSet<SourceId> = rollback.sources.keys().cloned().collect();
        let reason = match &rollback.ground {
            Ground::NotReloaded(why) => format!("its pods are replaced, because {why}"),
            Ground::OwnFailure | Ground::OthersFailed => reject(&mut record, rollback, pins),
        };

        // A rule that was broken before the change says nothing about the way back either.
        let ignored_metric = record.metric().filter(|metric| metric.ignored).cloned();
        let (before, fresh) = (record.sources().clone(), rollback.digests(&record));
        record.begin_trial(&NewTrial {
            changed: &sources,
            before: &before,
            // The workload no longer has what the sources hold, so it can vouch for none of that.
            whole: &|_| None,
            template: &subject.fingerprint,
            release: false,
            timeout: view.periods(pass.settings).rollout_timeout,
            staged: pass.settings.pacing.staged(),
            now: pass.now,
        });
        record.set_metric(ignored_metric);
        let stamp = unused_stamp(
            &Rollback::stamp(&record, &fresh),
            workload.stamp.as_deref(),
            &[],
            pass.now,
        );
        let strategy = rollback.strategy(&view.resolved);
        let delivery = Delivery {
            workload,
            template: &subject.fingerprint,
            strategy,
            changed: sources.clone(),
            fresh: &fresh,
            now: pass.now,
        };
        let trigger = record.deliver(By::Rollback, delivery);
        record.adopt_pins(&pins.on_template());
        record.load(&pins.slots());

        notices.push(Notice::rolled_back(&sources, &reason).with_edits(&edits));
        let mut write = Write::of_record(subject, record, notices);
        if trigger == Trigger::Stamp {
            write.stamp = Some(stamp);
            write.pins = Some(pins.on_template());
        }
        write.delivers = Some(strategy);
        self.send(write, pass);
    }

    /// Tells of a halt that has ended because its source is back to what this workload rests on.
    pub(super) fn note_end_of_rest(&self, draft: &mut Draft, pass: &Pass<'_>) {
        let rested = self
            .writer
            .known()
            .into_iter()
            .flat_map(|known| known.resting_from());
        let ended: BTreeSet<_> = rested
            .filter(|id| !draft.record.rests_from(id))
            .cloned()
            .collect();
        if !ended.is_empty() && draft.record.trial().is_some_and(Trial::passed) {
            draft
                .notices
                .push(Notice::recovered(&ended, pass.settings.pacing.staged()));
        }
    }

    /// Whether a rollback has yet to be made, so that the workload must not go idle.
    pub(super) fn is_turning(&self) -> bool {
        self.pins
            .as_ref()
            .is_some_and(|state| state.rollback.is_some())
    }
}

/// Rejects what the workload has of the sources that go back to `pins`, and returns the reason in words.
fn reject(record: &mut Record, rollback: &Rollback, pins: &Choice) -> String {
    let own = rollback.ground == Ground::OwnFailure;
    if !own {
        record.fail(&Failure {
            words: "two of its other readers failed".to_owned(),
            began: Timestamp::MIN,
            lasted: Duration::ZERO,
        });
    }
    let failure = record.trial().and_then(|trial| trial.failure.as_deref());
    let sources = source::list(rollback.sources.keys());
    let reason = format!("after {sources} changed, {}", failure.unwrap_or_default());
    for pin in pins.pins().iter() {
        if rollback.sources.contains_key(&pin.source) {
            record.turn_back(&pin, own, &reason);
        }
    }
    reason
}
