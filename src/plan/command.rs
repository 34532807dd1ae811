//! What the daemon's rules ask to have done, and what comes back.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Record, Subject, Task};
use crate::{
    policy::Scope,
    source::{Key, Reading, SourceId, SourceKind},
    workload::{Pod, RECORD, STAMP, Strategy, WorkloadId, rollout, template},
};

#[derive(Debug)]
pub enum Command {
    Read(Read),
    Write(Box<Write>),
    Probe(Arc<Subject>, Probe),
    /// Take the next step of a delivery that needs several writes.
    Advance(Arc<Subject>, Task),
    /// Delete a pod that an earlier restart of ours left unready, and that blocks the fix.
    Unjam(Arc<Subject>, Pod),
    Tell(Arc<Subject>, Notice),
    /// The workload runs, or is rolling to, this template with the digests in its record. Nothing waits for this.
    Settled(Arc<Subject>),
}

/// The result of a [`Command`] that has one.
#[derive(Debug)]
pub enum Done {
    Read(Read, Result<Answer, String>),
    Written(WorkloadId, Written),
    /// `None` if they could not be listed this time.
    Pods(WorkloadId, Option<Vec<Pod>>),
    Caution(WorkloadId, Caution),
    Advanced(WorkloadId, Task, Result<Progress, String>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Scope,
    /// The namespace's HMAC key, which is made if there is none.
    Key,
    Names(SourceKind),
    Source(SourceId),
}

#[derive(Debug)]
pub enum Answer {
    Scope(Scope),
    /// The key, or why there is none yet.
    Key(Result<Key, String>),
    Names(BTreeSet<SourceId>),
    Source(Reading),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Pods,
    Caution,
}

/// What a last look around finds before a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caution {
    /// Whether the workload's unfinished update changes nothing but the stamp.
    pub only_restamped: bool,
    /// The GitOps object that is still applying a release to it.
    pub syncing: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// With a note for `status`.
    Continuing(String),
    /// It cannot be done this way, for this reason, so a rollout must do it.
    Fallback(String),
}

/// One patch, which applies only to the version of the object that it was decided on.
#[derive(Debug)]
pub struct Write {
    pub subject: Arc<Subject>,
    pub record: Arc<Record>,
    pub stamp: Option<String>,
    pub restart_at: Option<Timestamp>,
    /// Ends another tool's pause, and removes this annotation, which marks it.
    pub resumes: Option<String>,
    /// The strategy, if this write is a delivery.
    pub delivers: Option<Strategy>,
    /// To be told once the write has succeeded.
    pub notices: Vec<Notice>,
}

impl Write {
    pub fn merge_patch(&self) -> Value {
        let workload = &self.subject.workload;
        let record = Some(self.record.encode()).filter(|text| text.len() <= workload.record_room);
        let mut patch = json!({ "metadata": { "resourceVersion": workload.version, "annotations": { RECORD: record } } });
        let stamp = self
            .stamp
            .as_deref()
            .map(|stamp| template::annotation_patch(workload.id.kind.template, STAMP, Some(stamp)));
        for trigger in stamp
            .into_iter()
            .chain(self.restart_at.map(rollout::restart_patch))
        {
            json_patch::merge(&mut patch, &trigger);
        }
        if let Some((mark, field)) = self.resumes.as_ref().zip(workload.id.kind.pause_field) {
            patch["metadata"]["annotations"][mark] = Value::Null;
            patch["spec"][field] = Value::Null;
        }
        patch
    }
}

#[derive(Debug)]
pub enum Written {
    /// With the object as it is now, unless this is a dry run.
    Applied(Option<Box<Subject>>),
    /// The object had changed, and is now this.
    Conflict(Box<Subject>),
    Gone,
    /// It may have been applied all the same.
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    Adopted,
    Restarted,
    /// A change that `notify` leaves to somebody else.
    Changed,
    Waiting,
    BackOff,
    Held,
    Halted,
    Failed,
    Recovered,
    /// Another writer keeps removing the stamp or the record.
    Contested,
    InvalidAnnotation,
}

impl NoticeKind {
    /// The reason of the Event that reports it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Adopted => "Adopted",
            Self::Restarted => "Restarted",
            Self::Changed => "ConfigChanged",
            Self::Waiting => "Waiting",
            Self::BackOff => "BackOff",
            Self::Held => "Held",
            Self::Halted => "Halted",
            Self::Failed => "RestartFailed",
            Self::Recovered => "Recovered",
            Self::Contested => "Contested",
            Self::InvalidAnnotation => "InvalidAnnotation",
        }
    }

    pub fn warns(self) -> bool {
        !matches!(
            self,
            Self::Adopted | Self::Restarted | Self::Changed | Self::Waiting | Self::Recovered
        )
    }
}

/// Something to tell the user about a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
    pub sources: BTreeSet<SourceId>,
}

impl Notice {
    pub fn new(kind: NoticeKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            sources: BTreeSet::new(),
        }
    }

    #[must_use]
    pub fn about(self, sources: &BTreeSet<SourceId>) -> Self {
        Self {
            sources: sources.clone(),
            ..self
        }
    }
}

/// What one pass over a namespace asks for.
#[derive(Debug, Default)]
pub(super) struct Out {
    pub commands: Vec<Command>,
    /// When the next pass is due, if nothing happens before.
    pub wake: Option<Timestamp>,
}

impl Out {
    pub fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }
}
