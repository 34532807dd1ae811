//! The daemon's part in pinning one workload: copies before pins, and pods that missed the pod step.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, View, WorkloadState};
use crate::{
    plan::{
        Assessment, Choice, Finding, Live,
        judge::{has_broken_down, is_unwell},
    },
    reconcile::{Command, Copied, Notice, NoticeKind, Read, Write, inputs::Tick, timing::Repeats},
    record::{Cause, Event, Record, Rejected, time::after},
    source::SourceId,
    workload::{Pod, Traits},
};

/// How often the pods are listed while pins and sources differ.
const UNPINNED_POLL: Duration = Duration::from_secs(10);
/// The wait after a first eviction. It doubles, because replacements are unpinned too while the webhook is down.
const EVICTION_GAP: Duration = Duration::from_secs(5);
const MAX_EVICTION_GAP: Duration = Duration::from_mins(10);

/// The copies of one write: those of a choice, or with `None` those of a rollback.
#[derive(Default)]
pub enum Copying {
    #[default]
    Idle,
    Asked(Option<Choice>),
    Answered(Option<Choice>, Copied),
}

/// A rollback that is being prepared.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub since: Timestamp,
    /// The tick from which a read of the namespace shows any hold.
    pub(super) began: Tick,
    /// When to try again, after the copies could not be had.
    pub(super) retry: Option<Timestamp>,
}

/// When to try the copies for attached pins again, and how often they have failed.
#[derive(Clone, Copy)]
pub struct Postponed {
    pub until: Option<Timestamp>,
    pub failures: u32,
}

/// Few workloads are copying or evicting at any time, so this is boxed where it is kept.
#[derive(Default)]
pub struct PinState {
    pub(super) copying: Copying,
    pub(super) rollback: Option<Attempt>,
    pub(super) postponed: Option<Postponed>,
    evictions: Repeats,
}

impl WorkloadState {
    /// The pins for a delivery with these `traits`, once their copies exist. `None` until then.
    pub(super) fn copy_first(
        &mut self,
        draft: &Draft,
        traits: Traits,
        pass: &mut Pass<'_>,
    ) -> Option<Choice> {
        let view = &draft.view;
        let mut choice = if traits.restamps() || view.resolved.policy.pinning.by_record {
            view.pinner(pass)
                .choose(&view.subject, &draft.assessment.rejected)
        } else if traits.fills_slots() {
            match draft.next_in_slots(pass) {
                Ok(choice) => choice,
                Err(why) => return self.roll_out_instead(draft, &why, pass),
            }
        } else {
            return Some(Choice::default());
        };
        // A reload's slots exist, and are filled only once the record says so.
        let (copies, slots) = (
            choice.copies(),
            if traits.restamps() {
                choice.slots()
            } else {
                Vec::new()
            },
        );
        if copies.is_empty() && slots.is_empty() {
            return Some(choice);
        }
        let state = self.pins.get_or_insert_default();
        match std::mem::take(&mut state.copying) {
            asked @ Copying::Asked(_) => state.copying = asked,
            Copying::Answered(Some(asked), copied)
                if asked == choice && copied.changed.is_empty() =>
            {
                for (id, why) in &copied.failed {
                    choice.copy_failed(id, why);
                }
                return match choice.failure().filter(|_| traits.fills_slots()) {
                    Some((_, why)) => self.roll_out_instead(draft, why, pass),
                    None => Some(choice),
                };
            }
            // The new content begins its own quiet period.
            Copying::Answered(Some(asked), copied) if asked == choice => {
                self.changes.stop_confirming();
                for id in copied.changed {
                    pass.inputs.touch(&Read::Source(id));
                }
                // The source may be back at what was asked for, and then that read wakes nobody.
                pass.out.wake_at(pass.now);
            }
            Copying::Idle | Copying::Answered(..) => {
                let keys = Box::new(pass.inputs.keys.clone());
                pass.out.commands.push(Command::Copy(
                    Arc::clone(&view.subject),
                    copies,
                    slots,
                    keys,
                ));
                state.copying = Copying::Asked(Some(choice));
            }
        }
        None
    }

    /// Only a rollout can leave a source live that has a slot.
    fn roll_out_instead(
        &mut self,
        draft: &Draft,
        why: &Live,
        pass: &mut Pass<'_>,
    ) -> Option<Choice> {
        let why = format!("it cannot stay pinned: {why}");
        self.force(draft.assessment.changed.clone(), why, pass.now);
        self.changes.stop_confirming();
        pass.out.wake_at(pass.now);
        None
    }

    pub(super) fn is_copying(&self) -> bool {
        (self.pins.as_ref()).is_some_and(|state| matches!(state.copying, Copying::Asked(_)))
    }

    pub(super) fn copied(&mut self, copied: Copied) {
        if let Some(state) = &mut self.pins
            && let Copying::Asked(choice) = std::mem::take(&mut state.copying)
        {
            state.copying = Copying::Answered(choice, copied);
        }
    }

    /// A pod from before pinning, or from while the webhook was down, reads the very content that is being kept from the others.
    pub(super) fn evict_unpinned_pod(&mut self, draft: &Draft, pass: &mut Pass<'_>) {
        let View {
            subject, resolved, ..
        } = &*draft.view;
        let Assessment {
            changed, rejected, ..
        } = &*draft.assessment;
        let lasting = |cause| matches!(cause, Cause::Halt | Cause::Hold | Cause::Backoff);
        let stopped = draft
            .record
            .waiting()
            .is_some_and(|waiting| lasting(waiting.cause));
        let pinned = |id: &SourceId| resolved.pinned.pins.get(id).is_some();
        let differs = !rejected.is_empty() || (stopped && changed.iter().any(pinned));
        if !differs || !pass.settings.pin.pinning || resolved.policy.hold.is_some() {
            return;
        }
        self.pods.poll(UNPINNED_POLL, subject, pass);
        let evictions = self
            .pins
            .as_ref()
            .map(|state| state.evictions)
            .unwrap_or_default();

        let Some(pod) = self
            .pods
            .latest()
            .and_then(|pods| next_unpinned(pods, resolved.pinned.attached, pass.now))
            .cloned()
        else {
            return;
        };
        if pass.now < next_eviction(evictions) {
            return pass.out.wake_at(next_eviction(evictions));
        }
        self.pins
            .get_or_insert_default()
            .evictions
            .add(pass.now, MAX_EVICTION_GAP * 2);
        self.pods.forget();
        pass.out
            .commands
            .push(Command::EvictUnpinned(Arc::clone(subject), Box::new(pod)));
        pass.out.wake_at(after(pass.now, EVICTION_GAP));
    }
}

impl Draft {
    /// The template's pins, with the changed content in their slots.
    fn next_in_slots(&self, pass: &Pass<'_>) -> Result<Choice, Live> {
        let pinned = &self.view.resolved.pinned;
        let mut choice = Choice::keeping(pinned);
        for id in self
            .assessment
            .changed
            .iter()
            .filter(|id| pinned.has_slot(id))
        {
            choice.advance(self.view.pinner(pass).pin(id)?);
        }
        Ok(choice)
    }
}

fn next_eviction(evictions: Repeats) -> Timestamp {
    let Some(earlier) = evictions.count.checked_sub(1) else {
        return Timestamp::MIN;
    };
    let gap = EVICTION_GAP.saturating_mul(2_u32.saturating_pow(earlier));
    after(evictions.last, gap.min(MAX_EVICTION_GAP))
}

/// A pod that serves never goes, because nothing shows that its replacement would be pinned.
fn next_unpinned(pods: &[Pod], attached: bool, now: Timestamp) -> Option<&Pod> {
    if pods.iter().any(|pod| pod.terminating) {
        return None;
    }
    let unpinned = pods
        .iter()
        .filter(|pod| (attached || pod.pins.is_some()) && !pod.pinned);
    let is_broken = |pod: &&Pod| !pod.ready && (has_broken_down(pod, now) || is_unwell(pod, now));
    unpinned.filter(is_broken).min_by_key(|pod| pod.created)
}

/// Brings up to date what the record says of pinning, which restarts nothing.
pub(super) fn update(record: &mut Record, view: &View, assessment: &Assessment, pass: &Pass<'_>) {
    let pins = &view.resolved.pinned.pins;
    record.set_pin_flags(view.resolved.pin_flags(pass.settings.pin));
    if pass.settings.dry_run {
        return;
    }
    // Until every source has been compared with its pin, the digests may describe other content.
    let agrees = |id: &SourceId| {
        matches!(
            assessment.findings.get(id),
            None | Some(Finding::Same | Finding::New | Finding::LeftOut(_))
        )
    };
    if pins.iter().all(|pin| agrees(&pin.source)) {
        record.adopt_pins(&view.resolved.pinned.on_template());
    }
    // While a culprit tries other content, the content before that must not come back.
    let rejected = record.rejected().into_iter().flat_map(Rejected::sources);
    let is_tried = |id: &SourceId| {
        let watched = record.phase().open_trial().is_some() && record.phase().is_about(id);
        watched && record.can_go_back() && !record.is_rolled_back(id)
    };
    let lasting: Vec<_> = rejected
        .filter(|id| pins.get(id).is_some() && (!agrees(id) || is_tried(id)))
        .cloned()
        .collect();
    record.apply(Event::Lifted(&|id| !lasting.contains(id)));
    record.apply(Event::Compared {
        template: &view.subject.fingerprint,
        rejected: &assessment.rejected,
        behind: &|id| !agrees(id),
    });
}

impl Write {
    /// Has the record say what the slots should hold, which the reload's first step then fills them with.
    pub(super) fn load(&mut self, choice: &Choice) {
        Arc::make_mut(&mut self.record).load(&choice.slots());
    }

    /// Puts the pins into the same patch as the stamp and the record.
    pub(super) fn pin(&mut self, choice: &Choice) {
        choice.note_in(Arc::make_mut(&mut self.record));
        self.pins = Some(choice.on_template());
        let warnings = choice.warnings().into_iter();
        self.notices
            .extend(warnings.map(|warning| Notice::new(NoticeKind::NotPinned, warning)));
    }
}
