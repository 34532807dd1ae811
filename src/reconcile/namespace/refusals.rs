//! The workloads that a namespace's budget has no room for, and the one call at a time that is made for them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::weight::Weight;
use crate::{
    plan::Subject,
    reconcile::{Command, SharedId, Written, command::Out, timing::retry_delay},
    record::time::after,
    source::Hash,
    workload::WorkloadId,
};

pub struct Refused {
    uid: Box<str>,
    pub weight: Weight,
    /// A hash of the settings that it had as a member, and what its view took under those.
    pub last_view: Option<Box<(Hash, usize)>>,
    pub is_managed: bool,
    pub is_told: bool,
    is_queued: bool,
}

impl Refused {
    pub fn new(uid: &str, weight: Weight) -> Self {
        Self {
            uid: uid.into(),
            weight,
            last_view: None,
            is_managed: false,
            is_told: false,
            is_queued: false,
        }
    }
}

#[derive(Default)]
enum Step {
    #[default]
    Idle,
    Reading,
    Read(Box<Subject>),
    Writing(WorkloadId),
    /// A call has failed, and the next is made at this time.
    Pausing(Timestamp),
}

#[derive(Default)]
pub struct Refusals {
    all: BTreeMap<SharedId, Refused>,
    /// Those that must be read again.
    queue: VecDeque<SharedId>,
    step: Step,
    /// How many calls have failed since the queue was last empty.
    failures: u32,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn managed(&self) -> impl Iterator<Item = &SharedId> {
        let all = self.all.iter();
        all.filter(|(_, it)| it.is_managed).map(|(id, _)| id)
    }

    pub fn get_mut(&mut self, id: &WorkloadId) -> Option<&mut Refused> {
        self.all.get_mut(id)
    }

    pub fn add(&mut self, id: &SharedId, refused: Refused) {
        self.all.insert(Arc::clone(id), refused);
        self.look_again(id);
    }

    pub fn remove(&mut self, id: &WorkloadId) {
        if self.all.remove(id).is_some_and(|it| it.is_queued) {
            self.queue.retain(|queued| **queued != *id);
        }
    }

    /// Forgets a workload, unless a newer one has taken its name.
    pub fn deleted(&mut self, id: &WorkloadId, uid: &str) {
        if self.all.get(id).is_some_and(|it| *it.uid == *uid) {
            self.remove(id);
        }
    }

    /// Forgets the workloads that `gone` picks by their ID and UID.
    pub fn remove_all(&mut self, gone: impl Fn(&WorkloadId, &str) -> bool) {
        self.all.retain(|id, refused| !gone(id, &refused.uid));
        self.queue.retain(|id| self.all.contains_key(id));
    }

    /// Takes note that a workload has changed. Returns whether it is a refused one.
    pub fn take_news(&mut self, id: &WorkloadId, uid: &str) -> bool {
        let Some(refused) = self.all.get_mut(id) else {
            return false;
        };
        refused.uid = uid.into();
        self.look_again(id);
        true
    }

    pub fn look_again(&mut self, id: &WorkloadId) {
        let shared = self.all.get_key_value(id).map(|(id, _)| Arc::clone(id));
        if let Some(refused) = self.all.get_mut(id).filter(|it| !it.is_queued) {
            refused.is_queued = true;
            self.queue.extend(shared);
        }
    }

    pub fn look_at_all_again(&mut self) {
        self.all.values_mut().for_each(|it| it.is_queued = true);
        let mut lightest_first: Vec<_> = self.all.iter().collect();
        lightest_first.sort_by_key(|(_, refused)| refused.weight);
        self.queue = lightest_first
            .into_iter()
            .map(|(id, _)| Arc::clone(id))
            .collect();
    }

    pub fn is_at_rest(&self) -> bool {
        self.queue.is_empty() && matches!(self.step, Step::Idle)
    }

    /// The lightest of those that have a change under way, and then the lightest of the idle.
    pub fn lightest(&self) -> impl Iterator<Item = (Weight, SharedId)> + use<> {
        let lightest = |is_idle: bool| {
            let all = self.all.iter().map(|(id, refused)| (refused.weight, id));
            let (weight, id) = all.filter(|(it, _)| it.is_idle() == is_idle).min()?;
            Some((weight, Arc::clone(id)))
        };
        lightest(false).into_iter().chain(lightest(true))
    }

    pub fn read_next(&mut self, out: &mut Out, now: Timestamp) {
        match self.step {
            Step::Pausing(until) if now < until => return out.wake_at(until),
            Step::Pausing(_) | Step::Idle => self.step = Step::Idle,
            Step::Reading | Step::Read(_) | Step::Writing(_) => return,
        }
        let Some(id) = self.queue.pop_front() else {
            self.failures = 0;
            return;
        };
        if let Some(refused) = self.all.get_mut(&id) {
            refused.is_queued = false;
        }
        self.step = Step::Reading;
        out.commands
            .push(Command::ReadWorkload(WorkloadId::clone(&id)));
    }

    pub fn finish_read(
        &mut self,
        id: &WorkloadId,
        result: Result<Option<Box<Subject>>, String>,
        now: Timestamp,
    ) {
        match result {
            // One that is queued again may have been made anew since the read.
            Ok(None) if self.all.get(id).is_some_and(|it| !it.is_queued) => {
                self.remove(id);
                self.step = Step::Idle;
            }
            Ok(subject) => self.step = subject.map_or(Step::Idle, Step::Read),
            Err(_) => self.try_again(id, now),
        }
    }

    /// The workload that has been read, unless the watch has had news of it since the read began.
    pub fn take_read(&mut self) -> Option<Subject> {
        match std::mem::take(&mut self.step) {
            Step::Read(subject) => {
                let refused = self.all.get(&subject.workload.id)?;
                (!refused.is_queued).then_some(*subject)
            }
            other => {
                self.step = other;
                None
            }
        }
    }

    pub fn await_write(&mut self, id: WorkloadId) {
        self.step = Step::Writing(id);
    }

    /// Returns whether the write was the one that puts a refusal on record.
    pub fn finish_write(&mut self, id: &WorkloadId, written: &Written, now: Timestamp) -> bool {
        if !matches!(&self.step, Step::Writing(awaited) if awaited == id) {
            return false;
        }
        match written {
            Written::Applied(_) | Written::Gone => self.step = Step::Idle,
            Written::Conflict(_) => {
                self.step = Step::Idle;
                self.look_again(id);
            }
            Written::Failed(_) => self.try_again(id, now),
        }
        true
    }

    fn try_again(&mut self, id: &WorkloadId, now: Timestamp) {
        self.step = Step::Pausing(after(now, retry_delay(self.failures)));
        self.failures = self.failures.saturating_add(1);
        self.look_again(id);
    }
}
