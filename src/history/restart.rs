//! A delivery that a user asks for now, written as the daemon would write it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::Edit;
use crate::{
    plan::{
        self, Assessment, Digests, Finding, Record, Restart, Subject, Task, Verdict, next_second,
    },
    policy::Policy,
    source::SourceId,
    workload::{Obstacle, Strategy},
};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// What `restamp restart` writes, and the strategy that this runs. `managed` is the policy and the sources of a workload
/// that has a record. Without it, a `restart_at` in the edit is for the workload that owns the pods.
pub fn plan(
    subject: &Subject,
    template: &Value,
    managed: Option<(&Policy, &Assessment)>,
    now: Timestamp,
) -> Result<(Edit, Strategy), String> {
    let (id, facts) = (subject.workload.runner().0, &subject.workload.facts);
    let strategy = match managed.map(|(policy, _)| policy.strategy) {
        _ if id.kind.strategies.contains(&Strategy::Restart) => Strategy::Restart,
        // These two have nothing to begin: kubelet updates the files, and somebody else does the restart.
        None | Some(Strategy::Reload | Strategy::Notify) => Strategy::Rollout,
        Some(strategy) => strategy,
    };
    let refusal = match (&facts.obstacle, strategy) {
        _ if !id.kind.strategies.contains(&strategy) => {
            Some("it has no long-running pods; `restamp trigger` runs a CronJob now".to_owned())
        }
        _ if !subject.workload.has_template && strategy != Strategy::Restart => {
            Some("it has no pod template".to_owned())
        }
        (_, Strategy::Rollout | Strategy::Evict) if facts.paused => {
            Some("it is paused; resume it first, with `restamp resume`".to_owned())
        }
        (Some(Obstacle::Lasting(why)), Strategy::Rollout) => Some((*why).to_owned()),
        _ => managed.and_then(|(_, assessment)| missing(assessment)),
    };
    if let Some(why) = refusal {
        return Err(format!("{id} cannot be restarted: {why}"));
    }
    let edit = match managed {
        Some((_, assessment)) => run(subject, template, strategy, &assessment.fresh, now),
        None if strategy == Strategy::Restart => Edit {
            restart_at: Some(next_second(now)),
            ..Edit::default()
        },
        None => {
            let mut template = template.clone();
            let (annotation, time) = (
                &mut template["metadata"]["annotations"][RESTARTED_AT],
                format!("{now:.0}"),
            );
            // A second restart within one second must change the template too.
            *annotation = if *annotation == time {
                format!("{now:.3}")
            } else {
                time
            }
            .into();
            Edit {
                template: Some(template),
                ..Edit::default()
            }
        }
    };
    Ok((edit, strategy))
}

/// Why new pods could not start.
pub(super) fn missing(assessment: &Assessment) -> Option<String> {
    assessment
        .findings
        .values()
        .find_map(|finding| match finding {
            Finding::Missing { what, .. } => Some(format!("{what}, so new pods could not start")),
            _ => None,
        })
}

/// Runs `strategy` for the digests `fresh`. One that takes several steps becomes a task, which the daemon carries out.
pub(super) fn run(
    subject: &Subject,
    template: &Value,
    strategy: Strategy,
    fresh: &Digests,
    now: Timestamp,
) -> Edit {
    let mut record = subject.stored.record().cloned().unwrap_or_default();
    let changed = super::changed(&record.sources, fresh);
    let template = (strategy == Strategy::Rollout).then(|| {
        let mut stamp = plan::stamp(fresh);
        if changed.is_empty() || subject.workload.stamp.as_ref() == Some(&stamp) {
            // A counter could land on an earlier revision that still has pods, which would then not restart.
            stamp = format!("{stamp}-{:x}", now.as_millisecond());
        }
        super::template::with_stamp(template, Some(&stamp))
    });
    let restart_at = (strategy == Strategy::Restart && subject.workload.driver.is_none())
        .then(|| next_second(now));
    delivered(&mut record, subject, strategy, changed, fresh, now);
    if template.is_none() && restart_at.is_none() {
        let cutoff = if strategy.replaces_pods() {
            next_second(now)
        } else {
            now
        };
        record.task = Some(Task {
            strategy,
            cutoff,
            note: None,
        });
    }
    Edit {
        template,
        record: Some(record),
        restart_at,
        ..Edit::default()
    }
}

/// A pod's time has no fractions, so one made earlier in this second would not count as older than `now`.
/// Has `record` say that `fresh` was delivered now, to the template of `subject`.
pub(super) fn delivered(
    record: &mut Record,
    subject: &Subject,
    strategy: Strategy,
    sources: BTreeSet<SourceId>,
    fresh: &Digests,
    now: Timestamp,
) {
    let (facts, last) = (&subject.workload.facts, record.restart.take());
    // The daemon tells deliveries apart by their times, and this machine's clock may be behind its own.
    let after_last = last
        .as_ref()
        .and_then(|last| last.at.checked_add(Duration::from_millis(1)).ok());
    let ended_well = record
        .trial
        .as_ref()
        .is_some_and(|trial| trial.verdict == Verdict::Passed);
    let unfinished = last
        .filter(|_| !ended_well && facts.jams && (facts.stale > 0 || facts.ready < facts.desired));
    // That pass was for other content. If it stayed, this delivery would seem to have ended well too.
    record.trial.take_if(|_| ended_well && !sources.is_empty());
    record.restart = Some(Restart {
        at: after_last.map_or(now, |after| after.max(now)),
        since: now,
        strategy,
        sources,
        template: subject.fingerprint.clone(),
        streak: 0,
        unfinished: unfinished.map(|last| last.unfinished.unwrap_or(last.at)),
    });
    record.sources.clone_from(fresh);
    (record.task, record.waiting, record.undo) = (None, None, None);
}
