//! The daemon's part in the static checks: recording what they hold back, and warning of what they let through.

use jiff::Timestamp;

use super::Draft;
use crate::{
    plan::Fault,
    reconcile::{Notice, NoticeKind},
};

impl Draft {
    fn faults(&self, now: Timestamp) -> Vec<Fault> {
        self.assessment
            .faults(&self.view.resolved, &self.record, now)
    }

    /// Records which content is held back, so that `restamp proceed` lets that through and no other.
    pub(super) fn note_held_content(&mut self, now: Timestamp) {
        for fault in self.faults(now).iter().filter(|fault| fault.enforced) {
            self.record.hold_for_check(&fault.source, &fault.digest);
        }
    }

    /// Warns of the faults in the change that is about to be delivered.
    pub(super) fn warn_of_faults(&mut self, now: Timestamp) {
        for fault in self.faults(now) {
            let message = format!("{fault}; it is delivered all the same");
            let notice = Notice::new(NoticeKind::CheckFailed, message);
            self.notices.push(notice.about(&[fault.source].into()));
        }
    }
}
