//! What the daemon tells the user about a workload, in the words of its Events and notifications.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::wait::{Flapping, Wait};
use crate::{
    plan::Blocker,
    record::Cause,
    source::{self, Edit, SourceId},
    workload::{Facts, Strategy},
};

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
    RolledBack,
    /// The workload is healthy on earlier content, while what its sources hold stays rejected.
    Healed,
    /// Rejected content is delivered again.
    Retrying,
    /// Another writer keeps removing the stamp or the record.
    Contested,
    /// New pods may have got old content from kubelet's cache.
    MayBeCached,
    InvalidAnnotation,
    /// The write that changed a source also removed one of restamp's annotations from it.
    AnnotationLost,
    /// A source that should have been pinned stays live.
    NotPinned,
    /// A change is delivered although it fails a static check.
    CheckFailed,
    /// A check command could not run, or a `healthy-if` gives no verdict.
    NotChecked,
    /// A copy that pods need is gone, and cannot be made again.
    CopyLost,
    /// The daemon does not follow the workload, because its namespace takes too much memory.
    OverBudget,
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
            Self::RolledBack => "RolledBack",
            Self::Healed => "Healed",
            Self::Retrying => "Retrying",
            Self::Contested => "Contested",
            Self::MayBeCached => "MayBeCached",
            Self::InvalidAnnotation => "InvalidAnnotation",
            Self::AnnotationLost => "AnnotationLost",
            Self::NotPinned => "NotPinned",
            Self::CheckFailed => "CheckFailed",
            Self::NotChecked => "NotChecked",
            Self::CopyLost => "CopyLost",
            Self::OverBudget => "OverBudget",
        }
    }

    pub fn warns(self) -> bool {
        !matches!(
            self,
            Self::Adopted
                | Self::Restarted
                | Self::Changed
                | Self::Waiting
                | Self::Recovered
                | Self::Healed
                | Self::Retrying
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
    pub sources: BTreeSet<SourceId>,
    pub edits: Edits,
}

/// What has been done to each of some sources.
pub type Edits = BTreeMap<SourceId, Edit>;

type Sources = BTreeSet<SourceId>;

impl Notice {
    pub fn new(kind: NoticeKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            sources: Sources::new(),
            edits: Edits::new(),
        }
    }

    #[must_use]
    pub fn about(mut self, sources: &Sources) -> Self {
        self.sources.clone_from(sources);
        self
    }

    /// Names the changed keys of the notice's sources, and their writers, as far as `edits` tell of them.
    #[must_use]
    pub(super) fn with_edits(mut self, edits: &Edits) -> Self {
        let known = self
            .sources
            .iter()
            .filter_map(|id| Some((id.clone(), edits.get(id)?.clone())));
        self.edits = known.filter(|(_, edit)| *edit != Edit::default()).collect();
        for (id, edit) in self.edits.iter().take(3) {
            let place = if self.sources.len() > 1 {
                format!(" in {id}")
            } else {
                String::new()
            };
            self.message = format!("{}; edited{place}: {edit}", self.message);
        }
        self
    }

    pub(super) fn adopted(count: usize) -> Self {
        Self::new(
            NoticeKind::Adopted,
            format!("recorded {count} sources, with no restart"),
        )
    }

    /// `aside` says why this is not an ordinary delivery by the workload's own strategy.
    pub(super) fn restarted(
        sources: &Sources,
        strategy: Strategy,
        facts: &Facts,
        aside: Option<&str>,
    ) -> Self {
        let traits = strategy.traits();
        let action = match facts.partial {
            _ if traits.restamps() && facts.paused => {
                "restamped; one rollout follows the resume".to_owned()
            }
            Some(why) if traits.restamps() => format!("restamped, but {why}"),
            _ => traits.action.to_owned(),
        };
        let aside = aside.map(|why| format!(" ({why})")).unwrap_or_default();
        let message = format!("{} changed{aside}: {action}", source::list(sources));
        Self::new(NoticeKind::Restarted, message).about(sources)
    }

    /// `None` for a wait that is not worth an Event.
    pub(super) fn waiting(sources: &Sources, wait: &Wait) -> Option<Self> {
        let kind = match wait.cause() {
            Cause::Editing => return None,
            Cause::Notified => NoticeKind::Changed,
            Cause::Hold => NoticeKind::Held,
            Cause::Halt => NoticeKind::Halted,
            Cause::Backoff => NoticeKind::BackOff,
            Cause::Interval | Cause::Window | Cause::Busy | Cause::Staging | Cause::Wave => {
                NoticeKind::Waiting
            }
        };
        let until = wait
            .until()
            .map(|until| format!(", until {until:.0}"))
            .unwrap_or_default();
        Some(
            Self::new(
                kind,
                format!("{} changed; {wait}{until}", source::list(sources)),
            )
            .about(sources),
        )
    }

    pub(super) fn source_lost(blocker: &Blocker) -> Self {
        Self::new(NoticeKind::Held, blocker.to_string())
    }

    pub(super) fn report_withdrawn(sources: &Sources) -> Self {
        let message = format!(
            "{} no longer differs from what its pods started with",
            source::list(sources)
        );
        Self::new(NoticeKind::Changed, message).about(sources)
    }

    pub(super) fn keeps_reverting(sources: &Sources, flapping: &Flapping) -> Self {
        Self::new(NoticeKind::BackOff, flapping.to_string()).about(sources)
    }

    /// A workload that was `released` has another template too, which may be the cause instead.
    pub(super) fn failed(sources: &Sources, failure: &str, released: bool, staged: bool) -> Self {
        let release = if released { " and it was released" } else { "" };
        let halt = if staged {
            "; its other readers are halted"
        } else {
            ""
        };
        let message = format!(
            "after {} changed{release}, {failure}{halt}",
            source::list(sources)
        );
        Self::new(NoticeKind::Failed, message).about(sources)
    }

    pub(super) fn may_be_cached(source: &SourceId) -> Self {
        let message = format!(
            "{source} is immutable and has changed. While a pod on a node uses the old one, kubelet may give \
                          new pods there the old content; give each version a name of its own"
        );
        Self::new(NoticeKind::MayBeCached, message)
    }

    pub(super) fn recovered(sources: &Sources, staged: bool) -> Self {
        let list = source::list(sources);
        let message = if staged {
            format!("it is healthy again, so the halt on {list} has ended")
        } else {
            format!("it is healthy again on {list}")
        };
        Self::new(NoticeKind::Recovered, message).about(sources)
    }

    pub(super) fn rolled_back(sources: &Sources, reason: &str, retry: Option<Timestamp>) -> Self {
        let retry = retry
            .map(|at| format!("; restamp tries it again at {at:.0}"))
            .unwrap_or_default();
        let message = format!(
            "{reason}; its pods went back to the earlier content, and the new is rejected. Fix or revert {}{retry}",
            source::list(sources)
        );
        Self::new(NoticeKind::RolledBack, message).about(sources)
    }

    pub(super) fn healed(rejected: &Sources) -> Self {
        let message = format!(
            "it is healthy on the earlier content of {}, and the present content is rejected",
            source::list(rejected)
        );
        Self::new(NoticeKind::Healed, message).about(rejected)
    }

    pub(super) fn retried(sources: &Sources, why: &str) -> Self {
        let message = format!(
            "the rejected {} is tried again, because {why}",
            source::list(sources)
        );
        Self::new(NoticeKind::Retrying, message).about(sources)
    }

    pub(super) fn rollback_failed(sources: &Sources, failure: &str, goes_further: bool) -> Self {
        let next = if goes_further {
            "the change before that is taken back too"
        } else {
            "it goes back no further"
        };
        let message = format!(
            "after it was rolled back to the earlier {}, {failure}; {next}",
            source::list(sources)
        );
        Self::new(NoticeKind::Failed, message).about(sources)
    }

    pub(super) fn no_way_back(source: &SourceId, why: &str) -> Self {
        let message = format!("it cannot be rolled back to the earlier {source}: {why}");
        Self::new(NoticeKind::Failed, message).about(&[source.clone()].into())
    }

    pub fn unpinned_pod(name: &str) -> Self {
        let message = format!("evicted pod {name}, which was not pinned, and so read live config");
        Self::new(NoticeKind::NotPinned, message)
    }

    pub(super) fn check_skipped(why: &str) -> Self {
        Self::new(
            NoticeKind::NotChecked,
            format!("its check could not run, so the change goes on without it: {why}"),
        )
    }

    pub(super) fn no_sample(why: &str, overdue: bool) -> Self {
        if overdue {
            Self::new(
                NoticeKind::Held,
                format!(
                    "its healthy-if has no verdict at the timeout, so other readers are held: {why}"
                ),
            )
        } else {
            Self::new(
                NoticeKind::NotChecked,
                format!("its healthy-if has no verdict yet: {why}"),
            )
        }
    }

    pub(super) fn rule_broken_already() -> Self {
        Self::new(
            NoticeKind::NotChecked,
            "its healthy-if was broken before the change, so it is no evidence for or against that",
        )
    }

    pub(super) fn no_verdict() -> Self {
        Self::new(
            NoticeKind::Waiting,
            "its rollout has not ended and says nothing of the config, so nobody waits for it any longer",
        )
    }

    pub(super) fn write_refused(why: &str) -> Self {
        Self::new(
            NoticeKind::Failed,
            format!("it cannot be updated; still trying: {why}"),
        )
    }

    pub(super) fn contested() -> Self {
        let message = "another writer keeps removing restamp's annotations, so restamp is backing off; \
                       install the webhook, or set restamp.dev/strategy: evict, which needs no stamp";
        Self::new(NoticeKind::Contested, message)
    }

    pub(super) fn over_budget(bytes: usize, budget_mib: usize) -> Self {
        let message = format!(
            "no change reaches it until there is room: this namespace's workloads may take {budget_mib} MiB of the \
             daemon's memory, and this one is among the costliest, with about {} KiB; \
             delete or shrink workloads here, or raise --namespace-memory",
            bytes >> 10
        );
        Self::new(NoticeKind::OverBudget, message)
    }

    pub(super) fn no_room_for_record() -> Self {
        let message = "its annotations leave no room for the record, \
                       so a change while the daemon is down would be missed";
        Self::new(NoticeKind::InvalidAnnotation, message)
    }
}
