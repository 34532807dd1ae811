//! What the scheduler asks to have done, and what comes back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Notice;
use crate::{
    logs::{self, Round, Signature},
    pin::{Pin, Pins, Slot},
    plan::{CheckOutcome, LeftAlone, Subject},
    policy::{CheckCommand, Sample, Scope},
    record::{Digests, Earlier, Progress, Record, Task},
    source::{Content, Key, Keyring, Reading, SourceId, SourceKind},
    workload::{PINS, Pod, RECORD, STAMP, Strategy, WorkloadId, template},
};

/// A start queues a read of every source at once, so the large parts of other commands are boxed.
#[derive(Debug)]
pub enum Command {
    Read(Read),
    /// Read a workload that the namespace's budget has had no room for.
    ReadWorkload(WorkloadId),
    Write(Box<Write>),
    Probe(Arc<Subject>, Probe),
    ReadLogs(Arc<Subject>, Box<Round>),
    /// Find what a pod that has failed has logged, and mask it.
    Quote(Arc<Subject>, Box<QuoteRequest>),
    /// Take the next step of a delivery that needs several writes.
    Advance(Arc<Subject>, Task),
    /// Delete a pod that an earlier restart of ours left unready, and that blocks the fix.
    DeleteStuckPod(Arc<Subject>, Box<Pod>),
    /// Make sure of the copies that a delivery is about to pin, and then of its slots.
    Copy(Arc<Subject>, Vec<Pin>, Vec<Slot>, Box<Keyring>),
    /// Find the copies that a rollback is about to pin, or make them from snapshots.
    CopyEarlier(Arc<Subject>, BTreeMap<SourceId, Earlier>, Box<Keyring>),
    /// Run the workload's check command on a change.
    Check(Arc<Subject>, Box<CheckRequest>),
    /// Evict a pod that missed the pod step, and so reads live config.
    EvictUnpinned(Arc<Subject>, Box<Pod>),
    Tell(Arc<Subject>, Notice),
    /// List the workload among those that an operator recreates whenever they are marked, or take it off that list.
    LeaveAlone(Arc<Subject>, bool),
    /// The workload runs this template with the digests in its record, or is rolling to that.
    /// Nothing waits for this command.
    Settled(Arc<Subject>),
}

/// Something for a source's journal. Nothing waits for it, and no decision rests on it.
#[derive(Debug)]
pub enum Sighting {
    /// The source held this.
    Content(SourceId, Arc<Content>),
    /// A workload's record went from the first to the second.
    Record(WorkloadId, Arc<Record>, Arc<Record>),
}

/// The result of a [`Command`] that has one.
#[derive(Debug)]
pub enum Done {
    Read(Read, Result<Answer, String>),
    /// The workload is `None` if it is gone.
    Workload(WorkloadId, Result<Option<Box<Subject>>, String>),
    Written(WorkloadId, Written),
    /// The pods are `None` if they could not be listed this time.
    Pods(WorkloadId, Option<Vec<Pod>>),
    BusyCheck(WorkloadId, BusyCheck),
    Advanced(WorkloadId, Task, Result<Progress, String>),
    Copied(WorkloadId, Copied),
    Sampled(WorkloadId, Sample),
    Logs(WorkloadId, Box<logs::Answer>),
    /// The name of the pod, and its masked error if it has one that may be shown.
    Quoted(WorkloadId, String, Option<String>),
    /// There is no outcome if the sources changed while the command ran.
    Checked(WorkloadId, Option<CheckOutcome>),
}

#[derive(Debug)]
pub struct CheckRequest {
    pub command: CheckCommand,
    /// The pins that the delivery would leave as they are.
    pub kept: Pins,
    /// What the new pods would read, and the keys of those digests.
    pub digests: Digests,
    pub keys: Keyring,
}

#[derive(Debug)]
pub struct QuoteRequest {
    pub pod: String,
    /// The line to mask. Without one, it is the last error in the pod's log.
    pub signature: Option<Signature>,
    /// Whether the pod may know values that its Secrets no longer hold.
    pub secrets_changed: bool,
}

/// What came of a [`Command::Copy`] or a [`Command::CopyEarlier`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Copied {
    /// The copies of earlier content, in the order of their sources.
    pub found: Vec<Pin>,
    /// These no longer have the content that was to be pinned.
    pub changed: Vec<SourceId>,
    /// The sources that are left without a copy, with the reason for each.
    pub failed: Vec<(SourceId, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Scope,
    /// The namespace's HMAC key, which is made if there is none.
    Key,
    LeftAlone,
    Names(SourceKind),
    Source(SourceId),
}

#[derive(Debug)]
pub enum Answer {
    Scope(Scope),
    /// The key, or why there is none yet.
    Key(Result<Key, String>),
    LeftAlone(LeftAlone),
    Names(BTreeSet<SourceId>),
    Source(Reading),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Pods,
    BusyCheck,
    /// One sample of the workload's `healthy-if`.
    Health,
}

/// Whether somebody else is busy with a workload, as found just before its restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BusyCheck {
    /// Whether the workload's unfinished update changes nothing but the stamp, and so is ours.
    pub only_restamped: bool,
    /// The GitOps object that is still applying a release to the workload.
    pub syncing: Option<String>,
}

/// One patch, which applies only to the version of the object that it was decided on.
#[derive(Debug)]
pub struct Write {
    pub subject: Arc<Subject>,
    pub record: Arc<Record>,
    pub stamp: Option<String>,
    /// The pins that take the place of the template's, if it changes.
    pub pins: Option<Pins>,
    pub restart_at: Option<Timestamp>,
    /// The annotation that marks another tool's pause. The write removes both.
    pub resumes: Option<String>,
    /// The strategy, if this write is a delivery.
    pub delivers: Option<Strategy>,
    /// What to tell the user once the write has succeeded.
    pub notices: Vec<Notice>,
}

impl Write {
    /// A write that changes nothing but the record.
    pub(super) fn of_record(subject: &Arc<Subject>, record: Record, notices: Vec<Notice>) -> Self {
        Self {
            subject: Arc::clone(subject),
            record: Arc::new(record),
            stamp: None,
            pins: None,
            restart_at: None,
            resumes: None,
            delivers: None,
            notices,
        }
    }

    pub fn merge_patch(&self) -> Value {
        let workload = &self.subject.workload;
        let kind = workload.id.kind;
        let record = Some(self.record.encode()).filter(|text| text.len() <= workload.record_room);
        let mut patch = json!({ "metadata": { "resourceVersion": workload.version, "annotations": { RECORD: record } } });
        if let Some(stamp) = &self.stamp {
            json_patch::merge(
                &mut patch,
                &template::annotation_patch(kind.template, STAMP, Some(stamp)),
            );
        }
        if let Some(pins) = self
            .pins
            .as_ref()
            .filter(|pins| !pins.is_empty() || workload.pins.is_some())
        {
            // A merge would drop the null that removes the annotation.
            let template = kind
                .template
                .split('/')
                .skip(1)
                .fold(&mut patch, |place, field| &mut place[field]);
            template["metadata"]["annotations"][PINS] = pins.annotation().into();
        }
        if let Some(at) = self.restart_at {
            json_patch::merge(&mut patch, &kind.restart_patch(at));
        }
        if let (Some(mark), Some(field)) = (&self.resumes, kind.pause_field) {
            patch["metadata"]["annotations"][mark] = Value::Null;
            patch["spec"][field] = Value::Null;
        }
        patch
    }
}

#[derive(Debug)]
pub enum Written {
    /// The write landed. It comes with the object as it is now, unless this is a dry run.
    Applied(Option<Box<Subject>>),
    /// The object had changed, and is now this.
    Conflict(Box<Subject>),
    Gone,
    /// The call failed, and the write may have landed all the same.
    Failed(String),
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
