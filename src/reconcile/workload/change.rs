//! A change from the moment that it is seen until it is delivered or taken back.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::Pass;
use crate::{
    plan::{Assessment, Due},
    reconcile::{Edits, inputs::Tick, timing::Repeats},
    record::{Cause, Digests, Waiting, stamp, time::after},
    source::{Reading, SourceId},
};

/// The furthest that a watch is taken to lag.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(30);
/// A read that began no longer ago than this is as good as a new one, which would take as long.
const MOMENT: Duration = Duration::from_millis(50);
/// This many reverts, each within this time of the last, get a warning.
const FLAPPING_REVERTS: u32 = 4;
const FLAPPING_WITHIN: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The change waits for a timer, a blocker or its turn.
    Waiting,
    /// Staging released the change at this tick. The restart may use only reads begun since.
    Confirming(Tick),
    /// The sources went back to what the record says. The pods must be listed from this tick on, to
    /// find one that started in between.
    Reverted { at: Timestamp, tick: Tick },
}

#[derive(Clone, Debug)]
pub struct Change {
    phase: Phase,
    since: Timestamp,
    made: Timestamp,
    /// The first of the edits that have come without a quiet period between them.
    burst: Timestamp,
    edited: Timestamp,
    edits: u64,
    /// The stamp of the content now, so that a further edit shows.
    target: Option<String>,
    sources: BTreeSet<SourceId>,
    forced: Option<String>,
    /// What the edits have done to the keys that the workload reads.
    done: Edits,
}

impl Change {
    fn new(now: Timestamp) -> Self {
        Self {
            phase: Phase::Waiting,
            since: now,
            made: now,
            burst: now,
            edited: now,
            edits: 1,
            target: None,
            sources: BTreeSet::new(),
            forced: None,
            done: Edits::new(),
        }
    }

    /// When the daemon first saw the change.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// When the change was made, as far as is known. A pod that started since then has read it.
    pub fn made(&self) -> Timestamp {
        self.made
    }

    /// When the daemon saw the last edit.
    pub fn edited(&self) -> Timestamp {
        self.edited
    }

    /// How many edits the daemon has seen.
    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn sources(&self) -> &BTreeSet<SourceId> {
        &self.sources
    }

    pub fn done(&self) -> &Edits {
        &self.done
    }

    /// Why a restart is due even though the digests agree.
    pub fn forced(&self) -> Option<&str> {
        self.forced.as_deref()
    }

    /// When the quiet period ends.
    pub fn quiet_at(&self, debounce: Duration, max_wait: Duration) -> Timestamp {
        after(self.edited, debounce).min(self.deadline(debounce, max_wait))
    }

    /// When the change is delivered even if the edits go on.
    pub fn deadline(&self, debounce: Duration, max_wait: Duration) -> Timestamp {
        after(self.burst, max_wait.max(debounce))
    }
}

/// The change that waits for one workload, and what is remembered from one change to the next.
#[derive(Default)]
pub struct Changes {
    current: Option<Box<Change>>,
    /// Whether the workload has been compared with its sources before.
    watched: bool,
    /// Since when a source has been gone or unreadable.
    lost_since: Option<Timestamp>,
    /// When the reads that confirm a restart were begun ahead of need, and at which tick.
    read_ahead: Option<(Timestamp, Tick)>,
    reverts: Repeats,
}

impl Changes {
    pub fn current(&self) -> Option<&Change> {
        self.current.as_deref()
    }

    pub fn forced(&self) -> Option<&str> {
        self.current()?.forced()
    }

    pub fn lost_since(&self) -> Option<Timestamp> {
        self.lost_since
    }

    /// Whether no change waits, and every source is there.
    pub fn is_calm(&self) -> bool {
        self.current.is_none() && self.lost_since.is_none()
    }

    pub fn due(&self) -> Option<Due<'_>> {
        self.current().map(|change| Due {
            sources: &change.sources,
            forced: change.forced.is_some(),
        })
    }

    /// Takes up a change that an earlier process left waiting.
    pub fn resume(&mut self, waiting: &Waiting, now: Timestamp) {
        if self.current.is_some() || waiting.sources.is_empty() {
            return;
        }
        self.current = Some(Box::new(Change {
            since: waiting.since,
            made: waiting.made.unwrap_or(waiting.since),
            burst: if waiting.cause == Cause::Editing {
                waiting.since
            } else {
                now
            },
            sources: waiting.sources.clone(),
            forced: waiting.forced.clone(),
            ..Change::new(now)
        }));
    }

    /// Takes over the times of a wait that another daemon has recorded for the same change.
    pub fn agree_on(&mut self, waiting: &Waiting) {
        let is_same = |change: &&mut Box<Change>| !change.sources.is_disjoint(&waiting.sources);
        let Some(change) = self.current.as_mut().filter(is_same) else {
            return;
        };
        if change.burst == change.since {
            change.burst = waiting.since;
        }
        change.since = waiting.since;
        change.made = change.made.min(waiting.made.unwrap_or(waiting.since));
    }

    /// Takes note of what the sources hold now.
    pub fn follow(&mut self, assessment: &Assessment, debounce: Duration, pass: &Pass<'_>) {
        let now = pass.now;
        self.lost_since = assessment.lost().then(|| self.lost_since.unwrap_or(now));
        let watched = std::mem::replace(&mut self.watched, true);
        if assessment.changed.is_empty() {
            return;
        }
        let change = self.current.get_or_insert_with(|| {
            Box::new(Change {
                made: made(assessment, watched, pass),
                ..Change::new(now)
            })
        });
        let target = stamp(&assessment.fresh);
        if change.target.as_ref().is_some_and(|known| *known != target) {
            if now >= after(change.edited, debounce) {
                change.burst = now;
            }
            change.edited = now;
            change.edits += 1;
        }
        if change.target.as_ref() != Some(&target) {
            for id in &assessment.changed {
                add_last_edit(&mut change.done, id, &assessment.fresh, pass);
            }
        }
        change.target = Some(target);
        change.sources.clone_from(&assessment.changed);
        if matches!(change.phase, Phase::Reverted { .. }) {
            change.phase = Phase::Waiting;
        }
    }

    /// Makes a restart due for `sources`, whatever their digests say.
    pub fn force(&mut self, sources: BTreeSet<SourceId>, why: String, now: Timestamp) {
        let change = self
            .current
            .get_or_insert_with(|| Box::new(Change::new(now)));
        change.sources.extend(sources);
        change.forced = Some(why);
    }

    pub fn note_read_ahead(&mut self, now: Timestamp, tick: Tick) {
        self.read_ahead = Some((now, tick));
    }

    /// Begins or goes on confirming the change. Returns the tick from which reads count for its
    /// restart, which is never before `seen_at`.
    pub fn confirm(&mut self, seen_at: Tick, pass: &Pass<'_>) -> Tick {
        let tick = match self.read_ahead.take() {
            Some((at, tick)) if tick >= seen_at && pass.now < after(at, MOMENT) => tick,
            _ => pass.inputs.tick(),
        };
        let Some(change) = &mut self.current else {
            return tick;
        };
        if let Phase::Confirming(released) = change.phase {
            return released;
        }
        change.phase = Phase::Confirming(tick);
        tick
    }

    pub fn stop_confirming(&mut self) {
        if let Some(change) = &mut self.current
            && matches!(change.phase, Phase::Confirming(_))
        {
            change.phase = Phase::Waiting;
        }
    }

    /// Marks the change as taken back. Returns when that was first seen, and at which tick.
    pub fn revert(&mut self, pass: &Pass<'_>) -> Option<(Timestamp, Tick)> {
        let change = self.current.as_mut()?;
        if let Phase::Reverted { at, tick } = change.phase {
            return Some((at, tick));
        }
        let (at, tick) = (pass.now, pass.inputs.tick());
        change.phase = Phase::Reverted { at, tick };
        Some((at, tick))
    }

    /// Counts a revert that needed no restart. Returns whether they have just become too many.
    pub fn count_revert(&mut self, now: Timestamp) -> bool {
        self.reverts.add(now, FLAPPING_WITHIN) == FLAPPING_REVERTS
    }

    /// The change has been delivered, taken back, or is no longer restamp's to deliver.
    pub fn end(&mut self) {
        self.current = None;
    }
}

/// Adds to `edits` what the last edit of `id` did to the keys that `digests` are made of.
pub(super) fn add_last_edit(edits: &mut Edits, id: &SourceId, digests: &Digests, pass: &Pass<'_>) {
    if let Some((edit, entry)) = pass.inputs.last_edit(id).zip(digests.get(id)) {
        edits.entry(id.clone()).or_default().add(&edit, &entry.keys);
    }
}

/// When the changed sources were written. Removing a key can leave that time as it was, so an old
/// time is doubted if the daemon has `watched` all along.
fn made(assessment: &Assessment, watched: bool, pass: &Pass<'_>) -> Timestamp {
    let written =
        assessment
            .changed
            .iter()
            .filter_map(|id| match pass.inputs.readings.get(id)? {
                Reading::Present(content) => content.written,
                _ => None,
            });
    let plausible = |time: &Timestamp| !watched || pass.now.duration_since(*time) < WATCH_LAG;
    written.filter(plausible).fold(pass.now, Timestamp::min)
}
