//! The latest answer to one kind of probe, and the probe that is under way.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::Pass;
use crate::{
    plan::Subject,
    policy::Sample,
    reconcile::{BusyCheck, Command, Probe, inputs::Tick},
    record::time::after,
    workload::Pod,
};

/// What a probe finds.
pub trait Probed {
    const PROBE: Probe;
}

impl Probed for Vec<Pod> {
    const PROBE: Probe = Probe::Pods;
}

impl Probed for BusyCheck {
    const PROBE: Probe = Probe::BusyCheck;
}

impl Probed for Sample {
    const PROBE: Probe = Probe::Health;
}

struct Answer<T> {
    value: T,
    asked: Tick,
    /// When it was asked for. What it says was true at that time or later.
    as_of: Timestamp,
    arrived: Timestamp,
    /// Whether something irreversible has been decided on it.
    spent: bool,
}

#[derive(Clone, Copy, Default)]
enum Request {
    #[default]
    None,
    Asked(Tick, Timestamp),
    /// A probe is under way, and the workload has changed too much for its answer to count.
    Unwanted,
}

pub struct ProbeCache<T> {
    answer: Option<Box<Answer<T>>>,
    request: Request,
    /// How many probes in a row have failed.
    failures: u8,
}

impl<T> Default for ProbeCache<T> {
    fn default() -> Self {
        Self {
            answer: None,
            request: Request::None,
            failures: 0,
        }
    }
}

impl<T: Probed> ProbeCache<T> {
    pub fn latest(&self) -> Option<&T> {
        self.answer.as_ref().map(|answer| &answer.value)
    }

    pub fn latest_with_time(&self) -> Option<(&T, Timestamp)> {
        self.answer
            .as_ref()
            .map(|answer| (&answer.value, answer.as_of))
    }

    /// The latest answer, once only. A list of pods goes on showing a pod that has been deleted.
    pub fn spend(&mut self) -> Option<&T> {
        let answer = self.answer.as_mut().filter(|answer| !answer.spent)?;
        answer.spent = true;
        Some(&answer.value)
    }

    /// An answer that was asked for at `tick` or later. If there is none, it is asked for.
    pub fn since(&mut self, tick: Tick, subject: &Arc<Subject>, pass: &mut Pass<'_>) -> Option<&T> {
        if self
            .answer
            .as_ref()
            .is_some_and(|answer| answer.asked >= tick)
        {
            return self.latest();
        }
        self.ask(subject, pass);
        None
    }

    /// Asks again once the answer is older than `every`.
    pub fn poll(&mut self, every: Duration, subject: &Arc<Subject>, pass: &mut Pass<'_>) {
        match self
            .answer
            .as_ref()
            .map(|answer| after(answer.arrived, every))
        {
            Some(due) if due > pass.now => pass.out.wake_at(due),
            _ => self.ask(subject, pass),
        }
    }

    pub fn ask(&mut self, subject: &Arc<Subject>, pass: &mut Pass<'_>) {
        if matches!(self.request, Request::None) {
            self.request = Request::Asked(pass.inputs.tick(), pass.now);
            pass.out
                .commands
                .push(Command::Probe(Arc::clone(subject), T::PROBE));
        }
    }

    pub fn answer(&mut self, value: T, now: Timestamp) {
        self.failures = 0;
        if let Request::Asked(asked, as_of) = std::mem::take(&mut self.request) {
            self.answer = Some(Box::new(Answer {
                value,
                asked,
                as_of,
                arrived: now,
                spent: false,
            }));
        }
    }

    /// The probe has failed, so it may be asked again.
    pub fn fail(&mut self) {
        self.request = Request::None;
        self.failures = self.failures.saturating_add(1);
    }

    pub fn keeps_failing(&self) -> bool {
        self.failures > 1
    }

    /// Drops the answer, and the one that is on its way.
    pub fn forget(&mut self) {
        self.answer = None;
        if matches!(self.request, Request::Asked(..)) {
            self.request = Request::Unwanted;
        }
    }
}
