//! How far one change has spread over the namespaces, and which of them may get it next.
//!
//! A namespace needs a seat to try the change. Each pass adds seats, and a failure keeps its seat.

mod retrial;

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use litemap::LiteMap;

use crate::{
    reconcile::staging::{Admission, Risk},
    record::time::after,
    source::{self, Hash, SourceId, SourceKind},
    workload::Program,
};
use retrial::Retrials;

/// Each wave after the first: how many namespaces must have passed, and how many may then have the change in all. A wave
/// begins before the last one has ended, so that one slow member delays nobody.
const WAVES: [(usize, usize); 3] = [(1, 4), (3, 16), (10, usize::MAX)];
/// How many namespaces must fail before the change is halted in all. Until one has passed, no more than these try it.
const FAILURES_FOR_ALL: usize = 3;
/// Failures halt nobody if there are this many passes for each, since a large fleet always has a few.
const PASSES_PER_FAILURE: usize = 4;
/// For how long the first namespace tries the change alone.
const PATIENCE: Duration = Duration::from_mins(2);
/// For how long a namespace may keep a seat without using it, while others ask for one.
const UNUSED_SEAT: Duration = Duration::from_secs(30);
/// For how long no seat is given after the first sign that the change is bad after all, or is being replaced.
const PAUSE: Duration = Duration::from_mins(1);
/// For how long a pass adds seats. For ever would let a tenant test guesses at the Secrets of others.
const PASS_LASTS: Duration = Duration::from_hours(1);

/// A namespace's part in a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Waiting {
        /// `None` if no healthy reader could go now.
        ask: Option<Ask>,
        /// Whether a record says that failures elsewhere have halted this very content.
        was_halted: bool,
        /// How safely the reader that would go first can fail. `None` if no healthy one could go, were there no halt.
        risk: Option<Risk>,
    },
    Trying(Program),
    /// A reader has passed the trial that began at this time.
    Passed(Timestamp),
    Failed(Program),
}

/// A request for a seat, for the reader that would go first in its namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not a state machine"
)]
pub struct Ask {
    /// Whether the reader could restart now. If not, it soon can.
    pub ready: bool,
    /// Whether it waits for nothing but the cap over all namespaces.
    pub capped: bool,
    pub calls_fail: bool,
    /// Whether earlier content of the source broke it, so that it can show a fix to work.
    pub is_culprit: bool,
    pub since: Timestamp,
    pub order: i64,
    pub risk: Risk,
    pub program: Program,
}

struct Member {
    part: Part,
    /// Since when it has had this sort of part.
    since: Timestamp,
    /// When it got the seat that it has yet to use, and when it last lost one for not using it.
    seated: Option<Timestamp>,
    unseated: Option<Timestamp>,
    /// When it was last chosen to put a halt to the test.
    retried: Option<Timestamp>,
    admission: Option<Admission>,
}

impl Member {
    fn ask(&self) -> Option<&Ask> {
        match &self.part {
            Part::Waiting { ask, .. } => ask.as_ref(),
            _ => None,
        }
    }

    /// Its request, unless that has been granted.
    fn open_ask(&self) -> Option<&Ask> {
        self.ask().filter(|_| self.seated.is_none())
    }

    /// When its seat goes to another. Under the cap nobody else could use the seat either.
    fn seat_lapses(&self) -> Option<Timestamp> {
        let seated = self
            .seated
            .filter(|_| self.ask().is_some_and(|it| !it.capped));
        seated.map(|time| after(time, UNUSED_SEAT))
    }
}

/// How many namespaces have each part.
#[derive(Default)]
struct Tally {
    asking: usize,
    trying: usize,
    failed: usize,
    passed: usize,
    passed_lately: usize,
}

impl Tally {
    fn halts(&self) -> bool {
        self.failed >= FAILURES_FOR_ALL && self.failed * PASSES_PER_FAILURE > self.passed
    }

    /// How many more namespaces may try the change. The first is left alone unless it fails or `is_slow`.
    fn seats(&self, is_slow: bool) -> usize {
        let mut waves = WAVES.iter().rev();
        let size = match waves.find(|(passes, _)| self.passed_lately >= *passes) {
            Some((_, size)) => *size,
            None if self.failed > 0 || is_slow => FAILURES_FOR_ALL,
            None => 1,
        };
        // Verdicts that fill a wave, and neither halt it nor begin the next, need one more.
        let undecided = size.saturating_sub(self.passed_lately + self.failed).max(1);
        undecided.saturating_sub(self.trying)
    }
}

#[derive(Default)]
pub struct Spread {
    members: LiteMap<String, Member>,
    /// There is one pause at most while anybody waits, so that no tenant can stop the others.
    pause_ends: Option<Timestamp>,
    /// Whether a failure has ended since the last halt, other than by new content.
    is_forgiven: bool,
    retrials: Retrials,
}

impl Spread {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn admission(&self, namespace: &str) -> Option<Admission> {
        self.members.get(namespace)?.admission
    }

    /// Returns whether the part is news.
    pub fn take_part(&mut self, namespace: &str, part: Part, now: Timestamp) -> bool {
        let Some(member) = self.members.get_mut(namespace) else {
            // Most changes are in one namespace, and a list would begin with room for four.
            if self.members.is_empty() {
                self.members = LiteMap::with_capacity(1);
            }
            let member = Member {
                part,
                since: now,
                seated: None,
                unseated: None,
                retried: None,
                admission: None,
            };
            self.members.insert(namespace.to_owned(), member);
            return true;
        };
        if member.part == part {
            return false;
        }
        if member.ask().is_some_and(|ask| ask.capped) {
            member.seated = member.seated.map(|_| now);
        }
        let old = std::mem::replace(&mut member.part, part);
        if member.ask().is_none() {
            member.seated = None;
        }
        if std::mem::discriminant(&old) != std::mem::discriminant(&member.part) {
            member.since = now;
            self.is_forgiven |= matches!(old, Part::Failed(_));
            if matches!(member.part, Part::Failed(_)) && member.retried.take().is_some() {
                self.retrials.failed(now);
            }
            if matches!(
                (old, &member.part),
                (Part::Passed(_), Part::Trying(_) | Part::Failed(_))
            ) {
                self.pause_ends.get_or_insert(after(now, PAUSE));
            }
        }
        true
    }

    /// A replicator writes one copy after another. So when a namespace's content `is_replaced`, its seat must not go at
    /// once to one that still has the old content.
    pub fn leave(&mut self, namespace: &str, is_replaced: bool, now: Timestamp) {
        match self.members.remove(namespace).map(|member| member.part) {
            None | Some(Part::Waiting { .. }) => {}
            Some(_) if is_replaced => drop(self.pause_ends.get_or_insert(after(now, PAUSE))),
            Some(part) => self.is_forgiven |= matches!(part, Part::Failed(_)),
        }
    }

    /// Returns the namespaces whose admission has changed.
    pub fn suspend(&mut self) -> Vec<String> {
        self.admit(|_| Admission::Unknown)
    }

    /// Returns the namespaces whose admission has changed, and when time alone may change one next.
    pub fn decide(
        &mut self,
        change: &(SourceId, Hash),
        longest_trial: Duration,
        now: Timestamp,
    ) -> (Vec<String>, Option<Timestamp>) {
        let tally = self.tally(longest_trial, now);
        let is_waiting = |member: &Member| matches!(member.part, Part::Waiting { .. });
        if !self.members.values().any(is_waiting) {
            self.pause_ends = None;
            self.retrials = Retrials::default();
        }
        self.is_forgiven &= !tally.halts();
        let is_paused = self.pause_ends.is_some_and(|end| now < end);
        let is_slow = self.patience_ends().is_some_and(|end| end <= now);
        let seats = if is_paused || tally.halts() {
            0
        } else {
            tally.seats(is_slow)
        };
        let is_open = seats >= self.members.len();
        self.take_seats_back(seats, now);
        self.give_seats(change, seats, &tally, now);

        // A halt outlasts culprits that have got other content, since this content is as bad as it was.
        let keeps_halts = !self.is_forgiven && tally.passed < FAILURES_FOR_ALL;
        let lets_follow = tally.passed_lately > 0 || tally.trying + tally.asking == 0;
        let retrials_begin = self.retrials.begin_at(&tally);
        let is_tested = retrials_begin.is_some_and(|time| time <= now);
        if is_tested {
            self.choose_retrial(&change.1, &tally, longest_trial, now);
        }
        let concerned = self.admit(|member| match member.part {
            // Its own halt and its own retries decide.
            Part::Failed(_) => Admission::All,
            Part::Trying(_) | Part::Passed(_) if is_tested => Admission::All,
            _ if is_tested && member.has_turn(now) => Admission::All,
            _ if tally.halts() => Admission::Halted,
            Part::Trying(_) | Part::Passed(_) => Admission::All,
            Part::Waiting { was_halted, .. } if was_halted && keeps_halts => Admission::Halted,
            _ if member.seated.is_some() || is_open => Admission::All,
            _ if lets_follow && !is_paused => Admission::Followers,
            Part::Waiting { .. } => Admission::Nobody,
        });
        let is_halted = |member: &Member| member.admission == Some(Admission::Halted);
        if self.members.values().any(is_halted) {
            self.retrials.halted(now);
        }
        (concerned, self.alarm(&tally, longest_trial, now))
    }

    fn tally(&self, longest_trial: Duration, now: Timestamp) -> Tally {
        let mut tally = Tally::default();
        for member in self.members.values() {
            match &member.part {
                Part::Waiting { ask, .. } => tally.asking += usize::from(ask.is_some()),
                Part::Trying(_) => {
                    tally.trying += usize::from(now < after(member.since, longest_trial));
                }
                Part::Passed(since) => {
                    tally.passed += 1;
                    tally.passed_lately += usize::from(now < after(*since, PASS_LASTS));
                }
                Part::Failed(_) => tally.failed += 1,
            }
        }
        tally
    }

    /// It counts from the wait of the others, which the first namespace cannot prolong.
    fn patience_ends(&self) -> Option<Timestamp> {
        let asks = self.members.values().filter_map(Member::ask);
        asks.map(|ask| after(ask.since, PATIENCE)).min()
    }

    fn is_wanted(&self) -> bool {
        self.members.values().any(|it| it.open_ask().is_some())
    }

    /// Takes back the seats that have lapsed, and those beyond `seats`.
    fn take_seats_back(&mut self, mut seats: usize, now: Timestamp) {
        let is_wanted = self.is_wanted();
        for (_, member) in self.members.iter_mut() {
            if is_wanted && member.seat_lapses().is_some_and(|time| time <= now) {
                member.unseated = member.seated.take();
            } else if seats == 0 {
                member.seated = None;
            } else if member.seated.is_some() {
                seats -= 1;
            }
        }
    }

    fn give_seats(
        &mut self,
        (source, content): &(SourceId, Hash),
        seats: usize,
        tally: &Tally,
        now: Timestamp,
    ) {
        let members = || self.members.values();
        let free = seats - members().filter(|it| it.seated.is_some()).count();
        // The choice waits until somebody could go, by when most of those that are nearly due have asked.
        if free == 0 || !members().filter_map(Member::open_ask).any(|ask| ask.ready) {
            return;
        }
        let tried: BTreeSet<_> = members()
            .filter_map(|member| match member.part {
                Part::Trying(program) | Part::Failed(program) => Some(program),
                _ => None,
            })
            .collect();
        // A client cannot get ready on a new password until its server has that too.
        let seeks_server = source.kind() == SourceKind::Secret
            && tally.trying > 0
            && tally.failed + tally.passed_lately == 0;
        let mut queue: Vec<_> = (self.members.iter_mut())
            .filter(|(_, member)| member.open_ask().is_some())
            .collect();
        queue.sort_by_cached_key(|(name, member)| {
            let rank = member.ask().map(|ask| {
                (
                    ask.calls_fail,
                    !ask.is_culprit,
                    ask.order,
                    tried.contains(&ask.program),
                    seeks_server.then(|| ask.program.rank()),
                    ask.risk,
                )
            });
            // Namespaces with like names often have one tenant, whose failures should not be the only ones.
            let lot = source::hash([content.as_slice(), name.as_bytes()]);
            (member.unseated, rank, lot)
        });
        for (_, member) in queue.into_iter().take(free) {
            member.seated = Some(now);
        }
    }

    fn admit(&mut self, admission_of: impl Fn(&Member) -> Admission) -> Vec<String> {
        let mut concerned = Vec::new();
        for (name, member) in self.members.iter_mut() {
            let admission = Some(admission_of(member));
            if std::mem::replace(&mut member.admission, admission) != admission {
                concerned.push(name.clone());
            }
        }
        concerned
    }

    fn alarm(&self, tally: &Tally, longest_trial: Duration, now: Timestamp) -> Option<Timestamp> {
        let is_kept_waiting = |member: &Member| member.admission != Some(Admission::All);
        if !self.members.values().any(is_kept_waiting) {
            return None;
        }
        let ends = self
            .members
            .values()
            .filter_map(|member| match member.part {
                Part::Trying(_) => Some(after(member.since, longest_trial)),
                _ => member.seat_lapses(),
            });
        let ends = ends.chain(self.pause_ends).chain(self.patience_ends());
        let turns = self.members.values().filter_map(Member::turn_ends);
        let ends = ends.chain(turns).chain(self.retrials.begin_at(tally));
        ends.filter(|end| *end > now).min()
    }
}
