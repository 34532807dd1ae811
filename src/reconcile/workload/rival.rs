//! Living with a second daemon that acts on the same workload, as when two run without `--leader-elect`.
//!
//! Every write names the version that it was decided on, so the two never restart twice. They must also not take turns
//! at rewriting the record: each takes over the other's times, and backs off from what they still disagree on.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Pass, WorkloadState};
use crate::{
    plan::Subject,
    reconcile::{
        Notice, NoticeKind,
        timing::{Repeats, gap},
    },
    record::{Record, time::after},
};

/// The back-off begins after this many rewrites in a row, and grows from this interval.
const FREE_REWRITES: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
/// The count starts again after this long without a rewrite, and the warning is repeated no sooner.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(20);

/// Few workloads have a rival, so this is boxed where it is kept.
#[derive(Default)]
pub struct Rival {
    /// The record that another writer has just replaced.
    replaced: Option<Arc<Record>>,
    rewrites: Repeats,
    warned: Option<Timestamp>,
}

impl WorkloadState {
    /// Looks for a second daemon in a `new` version of the workload, before that is taken. Only a leader may ask.
    pub fn look_for_rival(&mut self, new: &Subject, now: Timestamp) {
        let Some((known, record)) = self.writer.known().zip(new.stored.shared()) else {
            return;
        };
        if record == known || new.stored == self.seen.stored || self.writer.may_have_written(record)
        {
            return;
        }
        // Nothing but a daemon begins a wait.
        let since = |record: &Record| record.waiting().map(|waiting| waiting.since);
        let begins_wait = since(record).is_some() && since(record) != since(known);
        self.rival.get_or_insert_default().replaced = Some(Arc::clone(known));
        if begins_wait && new.fingerprint == self.seen.fingerprint {
            self.warn_of_rival(now);
        }
    }

    pub(super) fn warn_of_rival(&mut self, now: Timestamp) {
        let rival = self.rival.get_or_insert_default();
        if rival
            .warned
            .is_none_or(|warned| now >= after(warned, FORGOTTEN_AFTER))
        {
            rival.warned = Some(now);
            let message = "another daemon seems to be writing its record too; \
                           stop one of the two, or give both --leader-elect";
            self.notices
                .push(Notice::new(NoticeKind::Contested, message));
        }
    }

    /// Whether writing `record` must wait, because it only undoes another writer's work once more.
    pub(super) fn gives_way_to_rival(&mut self, record: &Record, pass: &mut Pass<'_>) -> bool {
        let Some(rival) = self
            .rival
            .as_mut()
            .filter(|it| it.replaced.as_deref() == Some(record))
        else {
            return false;
        };
        let Repeats { count, last } = rival.rewrites;
        let until = count
            .checked_sub(FREE_REWRITES)
            .map(|beyond| after(last, gap(FIRST_BACKOFF, beyond + 1)));
        if let Some(until) = until.filter(|until| *until > pass.now) {
            pass.out.wake_at(until);
            return true;
        }
        rival.replaced = None;
        if rival.rewrites.add(pass.now, FORGOTTEN_AFTER) > FREE_REWRITES {
            self.warn_of_rival(pass.now);
        }
        false
    }

    /// The record is as this daemon wants it.
    pub(super) fn agree_with_rival(&mut self) {
        if let Some(rival) = &mut self.rival {
            rival.replaced = None;
        }
        self.rival
            .take_if(|rival| rival.rewrites.count == 0 && rival.warned.is_none());
    }
}
