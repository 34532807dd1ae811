//! The latest answer to one kind of probe.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::Pass;
use crate::plan::{Command, Probe, Subject, timing::after};

#[derive(Default)]
pub struct Slot<T> {
    /// With the tick at which it was asked for, and the time at which it came.
    answer: Option<Box<(T, u64, Timestamp)>>,
    /// The tick of the probe under way, and whether its answer is still wanted.
    asking: Option<(u64, bool)>,
}

impl<T> Slot<T> {
    pub fn latest(&self) -> Option<&T> {
        self.answer.as_deref().map(|(value, ..)| value)
    }

    pub fn answered(&self) -> Option<Timestamp> {
        self.answer.as_deref().map(|(.., at)| *at)
    }

    /// An answer that was asked for at `tick` or later. If there is none, it is asked for.
    pub fn since(
        &mut self,
        tick: u64,
        probe: Probe,
        subject: &Arc<Subject>,
        pass: &mut Pass<'_>,
    ) -> Option<&T> {
        if self
            .answer
            .as_deref()
            .is_some_and(|(_, asked, _)| *asked >= tick)
        {
            return self.latest();
        }
        self.ask(probe, subject, pass);
        None
    }

    /// Asks again once the answer is older than `every`. Returns whether it did.
    pub fn poll(
        &mut self,
        every: Duration,
        probe: Probe,
        subject: &Arc<Subject>,
        pass: &mut Pass<'_>,
    ) -> bool {
        match self
            .answered()
            .map(|at| after(at, every))
            .filter(|due| *due > pass.now)
        {
            Some(due) => {
                pass.out.wake_at(due);
                false
            }
            None => self.ask(probe, subject, pass),
        }
    }

    fn ask(&mut self, probe: Probe, subject: &Arc<Subject>, pass: &mut Pass<'_>) -> bool {
        let free = self.asking.is_none();
        if free {
            self.asking = Some((pass.inputs.tick, true));
            pass.out
                .commands
                .push(Command::Probe(Arc::clone(subject), probe));
        }
        free
    }

    pub fn answer(&mut self, value: T, now: Timestamp) {
        if let Some((tick, true)) = self.asking.take() {
            self.answer = Some((value, tick, now).into());
        }
    }

    /// Lets it be asked again.
    pub fn fail(&mut self) {
        self.asking = None;
    }

    /// Drops the answer, and the one on its way.
    pub fn forget(&mut self) {
        self.answer = None;
        self.asking = self.asking.map(|(tick, _)| (tick, false));
    }
}
