//! Whose job runs next, when each namespace has a line of its own.

use std::collections::{BTreeMap, VecDeque};

/// Once this many namespaces' worth of jobs run, a namespace gets only one turn.
const FULL_SHARES: usize = 4;
/// Each running job may hold a connection. When the API server itself stalls, every namespace's jobs are slow.
const MOST_RUNNING: usize = 256;

pub struct Lines<Job> {
    /// The number of turns that all namespaces share, which is also the most jobs that one namespace runs.
    turns: usize,
    by_namespace: BTreeMap<String, Line<Job>>,
    /// The namespaces that have jobs waiting, in the order of their next turns.
    rotation: VecDeque<String>,
    running: usize,
    /// How many of the running jobs hold a shared turn.
    shared: usize,
}

struct Line<Job> {
    waiting: VecDeque<Job>,
    running: usize,
}

impl<Job> Lines<Job> {
    pub fn new(turns: usize) -> Self {
        Self {
            turns,
            by_namespace: BTreeMap::new(),
            rotation: VecDeque::new(),
            running: 0,
            shared: 0,
        }
    }

    pub fn push(&mut self, namespace: &str, job: Job) {
        let line = self
            .by_namespace
            .entry(namespace.to_owned())
            .or_insert(Line {
                waiting: VecDeque::new(),
                running: 0,
            });
        if line.waiting.is_empty() {
            self.rotation.push_back(namespace.to_owned());
        }
        line.waiting.push_back(job);
    }

    /// The job that may start now. It holds a shared turn until [`Self::free_turn`].
    pub fn start(&mut self) -> Option<(String, Job)> {
        if self.shared >= self.turns || self.running >= MOST_RUNNING {
            return None;
        }
        let most = if self.running < self.turns * FULL_SHARES {
            self.turns
        } else {
            1
        };
        let has_room = |namespace: &String| self.by_namespace[namespace].running < most;
        let next = self.rotation.iter().position(has_room)?;
        let namespace = self.rotation.remove(next)?;
        let line = self.by_namespace.get_mut(&namespace)?;
        let job = line.waiting.pop_front()?;
        // After a start all lines run out together, which is when the answers need the memory.
        if line.waiting.len() < line.waiting.capacity() / 4 {
            line.waiting.shrink_to_fit();
        }
        if !line.waiting.is_empty() {
            self.rotation.push_back(namespace.clone());
        }
        line.running += 1;
        self.running += 1;
        self.shared += 1;
        Some((namespace, job))
    }

    /// A job has ended, or is slow and from now on counts only against its own namespace.
    pub fn free_turn(&mut self) {
        self.shared -= 1;
    }

    pub fn end(&mut self, namespace: &str) {
        let Some(line) = self.by_namespace.get_mut(namespace) else {
            return;
        };
        line.running -= 1;
        self.running -= 1;
        if line.running == 0 && line.waiting.is_empty() {
            self.by_namespace.remove(namespace);
        }
    }

    /// Whether jobs wait while every shared turn is taken.
    pub fn is_crowded(&self) -> bool {
        self.shared >= self.turns && self.has_waiting()
    }

    pub fn has_waiting(&self) -> bool {
        !self.rotation.is_empty()
    }

    pub fn drop_waiting(&mut self) {
        self.rotation.clear();
        for line in self.by_namespace.values_mut() {
            line.waiting.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(lines: &mut Lines<()>) -> Vec<String> {
        std::iter::from_fn(|| Some(lines.start()?.0)).collect()
    }

    #[test]
    fn a_flood_delays_another_namespace_by_one_job() {
        let mut lines = Lines::new(1);
        (0..1000).for_each(|_| lines.push("flood", ()));
        lines.push("quiet", ());
        assert_eq!(started(&mut lines), ["flood"]);
        assert!(lines.is_crowded());
        lines.free_turn();
        lines.end("flood");
        assert_eq!(started(&mut lines), ["quiet"]);
    }

    #[test]
    fn a_hundred_hanging_namespaces_leave_a_turn_and_run_a_bounded_number_of_jobs() {
        let mut lines = Lines::new(16);
        for hanging in 0..100 {
            (0..150).for_each(|_| lines.push(&hanging.to_string(), ()));
            while lines.start().is_some() {
                lines.free_turn();
            }
        }
        assert_eq!(lines.running, 4 * 16 + 96);
        assert!(!lines.is_crowded());
        lines.push("quiet", ());
        assert_eq!(started(&mut lines), ["quiet"]);
    }

    #[test]
    fn a_stall_in_every_namespace_runs_a_bounded_number_of_jobs() {
        let mut lines = Lines::new(16);
        (0..2000).for_each(|namespace| lines.push(&namespace.to_string(), ()));
        while lines.start().is_some() {
            lines.free_turn();
        }
        assert_eq!(lines.running, MOST_RUNNING);
        lines.end("0");
        assert_eq!(started(&mut lines), [MOST_RUNNING.to_string()]);
    }
}
