//! The daemon's writes to one workload: at most one at a time, with the record that they leave.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    plan::Subject,
    reconcile::{Notice, Written, timing::retry_delay},
    record::{Record, stamp, time::after},
};

/// This many conflicts in a row are tried again at once. A busy controller's status updates cause them.
const FREE_CONFLICTS: u32 = 5;
/// The user is told once a write has failed this often.
const FAILURES_TO_TELL: u32 = 3;
/// The most characters of a refusal that go into the record.
const MAX_REFUSAL: usize = 500;

/// In both busy states, `version` is the version of the object that the write was decided on.
enum WriteState {
    Idle,
    /// Neither the reply nor the watch has shown yet what became of this record.
    Sent {
        record: Arc<Record>,
        version: String,
    },
    /// The watch has shown what became of the write, and only its reply is still to come.
    AwaitingReply {
        version: String,
        /// Whether the workload was seen with the very record that was sent.
        landed: bool,
    },
}

struct Refusal {
    why: String,
    failures: u32,
    retry: Timestamp,
}

pub enum Reply {
    /// The write landed, lost a race, or no longer matters.
    Settled,
    /// The write lost a race to another that left the same record.
    Forestalled,
    /// The write is tried again after a pause. The notice is there once it has failed often.
    Failed(Option<Notice>),
}

pub struct Writer {
    /// The last record that the workload was known to have. It outlasts the annotation's removal.
    known: Option<Arc<Record>>,
    state: WriteState,
    paused_until: Option<Timestamp>,
    /// The restart that keeps failing. It has a pause of its own, so that the record can tell of it.
    refusal: Option<Box<Refusal>>,
    /// Each of these counts events in a row.
    failures: u32,
    conflicts: u32,
    put_backs: u32,
    /// Whether a write has failed since the last that succeeded. It may have landed all the same.
    unheard: bool,
    /// The template, stamp and digests that were last reported as settled.
    settled: Option<String>,
}

impl Writer {
    pub fn new(known: Option<Arc<Record>>) -> Self {
        Self {
            known,
            state: WriteState::Idle,
            paused_until: None,
            refusal: None,
            failures: 0,
            conflicts: 0,
            put_backs: 0,
            unheard: false,
            settled: None,
        }
    }

    pub fn known(&self) -> Option<&Arc<Record>> {
        self.known.as_ref()
    }

    pub fn remember(&mut self, record: Option<Arc<Record>>) {
        self.known = record;
    }

    /// The record that is being written, until its reply or the watch shows that it has landed.
    pub fn sent(&self) -> Option<&Arc<Record>> {
        match &self.state {
            WriteState::Sent { record, .. } => Some(record),
            WriteState::Idle | WriteState::AwaitingReply { .. } => None,
        }
    }

    /// Whether `record` can have come from a write of this daemon.
    pub fn may_have_written(&self, record: &Arc<Record>) -> bool {
        self.unheard || self.sent() == Some(record)
    }

    pub fn is_busy(&self) -> bool {
        !matches!(self.state, WriteState::Idle)
    }

    pub fn is_sending_restart(&self) -> bool {
        let known = self.known().and_then(|record| record.restart());
        self.sent().is_some_and(|record| record.restart() != known)
    }

    /// Whether writes keep failing.
    pub fn is_troubled(&self) -> bool {
        self.failures > 1 || self.refusal.is_some()
    }

    /// When a restart that keeps failing is tried again, and the words of its last failure.
    pub fn refusal(&self) -> Option<(Timestamp, &str)> {
        self.refusal
            .as_ref()
            .map(|refusal| (refusal.retry, refusal.why.as_str()))
    }

    /// No restart is due any more.
    pub fn forget_refusal(&mut self) {
        self.refusal = None;
    }

    /// When the next write may be sent, if that is later than `now`.
    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.paused_until.filter(|until| *until > now)
    }

    pub fn pause_until(&mut self, until: Option<Timestamp>) {
        self.paused_until = until;
    }

    pub fn send(&mut self, record: Arc<Record>, version: String) {
        self.state = WriteState::Sent { record, version };
    }

    /// Spaces out writes that only put the known record back. An admission policy may strip the
    /// record from every write, which then succeeds and changes nothing.
    pub fn count_put_back(&mut self, now: Timestamp) {
        self.paused_until = Some(after(now, retry_delay(self.put_backs)));
        self.put_backs += 1;
    }

    /// Takes note that nothing needs writing. Returns whether the workload runs something other
    /// than at the last such time.
    pub fn settle(&mut self, subject: &Subject, record: &Record) -> bool {
        self.put_backs = 0;
        let stamped = subject.workload.stamp.as_deref().unwrap_or_default();
        let runs = Some(format!(
            "{}{stamped}{}",
            subject.fingerprint,
            stamp(record.sources())
        ));
        let is_news = self.settled != runs;
        self.settled = runs;
        is_news
    }

    /// The record that was sent is now the workload's.
    pub fn landed(&mut self) {
        if let Some(record) = self.take_sent(true) {
            self.known = Some(record);
            self.failures = 0;
            self.conflicts = 0;
        }
    }

    /// Whether the watch, which has shown `seen`, has overtaken a reply that came with `latest`. If
    /// so, the record that the watch has shown stands, because it would not show it a second time.
    pub fn is_overtaken(&mut self, latest: &Subject, seen: &Subject) -> bool {
        let watch_has_moved = match &self.state {
            WriteState::Idle => true,
            WriteState::Sent { version, .. } | WriteState::AwaitingReply { version, .. } => {
                *version != seen.workload.version
            }
        };
        let overtaken = watch_has_moved && latest.older_than(seen);
        if overtaken && seen.stored.record().is_some() {
            self.take_sent(false);
        }
        overtaken
    }

    pub fn take_reply(&mut self, written: Written, now: Timestamp) -> Reply {
        let was_open = self.sent().is_some();
        let was_restart = self.is_sending_restart();
        let has_landed = matches!(self.state, WriteState::AwaitingReply { landed: true, .. });
        self.state = WriteState::Idle;
        match written {
            Written::Applied(_) => self.unheard = false,
            Written::Failed(_) => self.unheard = true,
            Written::Conflict(_) | Written::Gone => {}
        }
        match written {
            Written::Conflict(_) if has_landed && !self.unheard => Reply::Forestalled,
            Written::Conflict(_) if self.conflicts < FREE_CONFLICTS => {
                self.conflicts += 1;
                Reply::Settled
            }
            Written::Applied(_) => Reply::Settled,
            _ if !was_open => Reply::Settled,
            Written::Failed(why)
                if was_restart
                    && (self.refusal.is_some() || self.failures + 1 >= FAILURES_TO_TELL) =>
            {
                let last = self.refusal.take();
                let notice = last.is_none().then(|| Notice::write_refused(&why));
                let failures = last.map_or(self.failures, |last| last.failures);
                self.refusal = Some(Box::new(Refusal {
                    why: why.chars().take(MAX_REFUSAL).collect(),
                    failures: failures.saturating_add(1),
                    retry: after(now, retry_delay(failures)),
                }));
                Reply::Failed(notice)
            }
            written => {
                self.paused_until = Some(after(now, retry_delay(self.failures)));
                self.failures += 1;
                match written {
                    Written::Failed(why)
                        if self.failures == FAILURES_TO_TELL && self.refusal.is_none() =>
                    {
                        Reply::Failed(Some(Notice::write_refused(&why)))
                    }
                    _ => Reply::Failed(None),
                }
            }
        }
    }

    fn take_sent(&mut self, landed: bool) -> Option<Arc<Record>> {
        match std::mem::replace(&mut self.state, WriteState::Idle) {
            WriteState::Sent { record, version } => {
                self.state = WriteState::AwaitingReply { version, landed };
                Some(record)
            }
            other => {
                self.state = other;
                None
            }
        }
    }
}
