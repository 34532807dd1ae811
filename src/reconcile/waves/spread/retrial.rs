//! Putting a halt to the test. The namespaces that failed may all be one tenant's, or may have failed for another reason.
//!
//! After a while the change goes to one more namespace at a time. Each pass counts against the halt, and each failure
//! doubles the wait, so content that is bad for all reaches very few.

use std::time::Duration;

use jiff::Timestamp;

use super::{Member, Part, Spread, Tally};
use crate::{
    reconcile::staging::Risk,
    record::time::after,
    source::{self, Hash},
};

/// For how long a halt stands untested if some namespace has passed, and if none has.
const AFTER_A_PASS: Duration = Duration::from_mins(10);
const WITH_NO_PASS: Duration = Duration::from_hours(1);
/// For how long the chosen namespace may begin, which is also the least time between two.
const TURN: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Retrials {
    /// When the first halt began, or the last retrial failed. Nothing else moves it, so no tenant can put retrials off.
    since: Option<Timestamp>,
    failures: u32,
}

impl Retrials {
    pub fn halted(&mut self, now: Timestamp) {
        self.since.get_or_insert(now);
    }

    pub fn failed(&mut self, now: Timestamp) {
        (self.since, self.failures) = (Some(now), self.failures.saturating_add(1));
    }

    pub fn begin_at(&self, tally: &Tally) -> Option<Timestamp> {
        let first = if tally.passed > 0 {
            AFTER_A_PASS
        } else {
            WITH_NO_PASS
        };
        let wait = first.saturating_mul(2_u32.saturating_pow(self.failures));
        Some(after(self.since?, wait))
    }
}

impl Member {
    pub(super) fn turn_ends(&self) -> Option<Timestamp> {
        self.retried.map(|time| after(time, TURN))
    }

    pub(super) fn has_turn(&self, now: Timestamp) -> bool {
        self.turn_ends().is_some_and(|end| now < end)
    }
}

impl Spread {
    /// Gives a namespace that waits its turn, unless another retrial is under way.
    pub(super) fn choose_retrial(
        &mut self,
        content: &Hash,
        tally: &Tally,
        longest_trial: Duration,
        now: Timestamp,
    ) {
        let is_under_way = |member: &Member| {
            let is_trying =
                matches!(member.part, Part::Trying(_)) && now < after(member.since, longest_trial);
            member.has_turn(now) || (member.retried.is_some() && is_trying)
        };
        if self.members.values().any(is_under_way) {
            return;
        }
        // With no sign that the change works anywhere, only a workload tries it that loses nothing by failing.
        let may_try = |risk: Risk| tally.passed > 0 || risk == Risk::OldPodsKeepServing;
        let waiting = self.members.iter_mut().filter_map(|(name, member)| {
            let Part::Waiting { risk, .. } = member.part else {
                return None;
            };
            let lot = source::hash([content.as_slice(), name.as_bytes()]);
            let rank = (member.retried, risk.filter(|risk| may_try(*risk))?, lot);
            Some((rank, member))
        });
        if let Some((_, member)) = waiting.min_by_key(|(rank, _)| *rank) {
            member.retried = Some(now);
        }
    }
}
