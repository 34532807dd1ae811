//! Whether a waiting change may be delivered now, as far as the workload itself is concerned.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Draft, Pass, Tracked, View};
use crate::{
    plan::{
        Cause, Caution, Probe, Trial,
        staging::Wish,
        timing::{Change, Wait, after, gap},
    },
    policy::{RELOAD, value::show_duration},
    source::{self, Reading, SourceId},
    workload::{Facts, Obstacle, Strategy},
};

/// Readers of one change come due a moment apart. One that is due within this time keeps its place in the order.
const GRACE: Duration = Duration::from_secs(2);
const CAUTION_POLL: Duration = Duration::from_secs(5);

pub struct Gate {
    pub strategy: Strategy,
    /// Why that is not the workload's own strategy.
    pub detour: Option<String>,
    pub wait: Option<Wait>,
    /// When it will be ready, if only time stands in the way.
    pub ready_at: Option<Timestamp>,
}

impl View {
    pub(super) fn debounce(&self, pass: &Pass<'_>) -> Duration {
        self.resolved
            .policy
            .debounce
            .unwrap_or(pass.settings.pacing.debounce)
    }

    pub(super) fn min_interval(&self, pass: &Pass<'_>) -> Duration {
        self.resolved
            .policy
            .min_interval
            .unwrap_or(pass.settings.pacing.min_interval)
    }
}

impl Tracked {
    pub(super) fn gate(&mut self, draft: &Draft, pass: &mut Pass<'_>) -> Option<Gate> {
        let change = self.change.clone()?;
        let (strategy, detour) = strategy(draft, &change);
        if let Some(wait) = self.blocked(draft, &change, strategy, pass) {
            wait.until.inspect(|until| pass.out.wake_at(*until));
            return Some(Gate {
                strategy,
                detour,
                wait: Some(wait),
                ready_at: None,
            });
        }
        let timer = self
            .timers(draft, &change, strategy, pass)
            .into_iter()
            .max_by_key(|(at, _)| *at);
        let (ready_at, wait) = timer
            .filter(|(at, _)| *at > pass.now)
            .map_or((pass.now, None), |(at, wait)| (at, Some(wait)));
        if wait.is_some() {
            pass.out.wake_at(ready_at);
        }
        Some(Gate {
            strategy,
            detour,
            wait,
            ready_at: Some(ready_at),
        })
    }

    fn blocked(
        &mut self,
        draft: &Draft,
        change: &Change,
        strategy: Strategy,
        pass: &mut Pass<'_>,
    ) -> Option<Wait> {
        let (policy, subject) = (&draft.view.resolved.policy, &draft.view.subject);
        // kubelet updates the files whatever we do, and a report restarts nothing.
        if matches!(strategy, Strategy::Reload | Strategy::Notify) {
            return draft
                .assessment
                .blocker()
                .map(|why| Wait::new(Cause::Hold, why));
        }
        let obstacle = subject
            .workload
            .facts
            .obstacle
            .as_ref()
            .filter(|_| strategy == Strategy::Rollout);
        let lasting = if let Some(Obstacle::Lasting(why)) = obstacle {
            Some((*why).to_owned())
        } else {
            None
        };
        if let Some(why) = draft
            .assessment
            .blocker()
            .or_else(|| policy.hold.clone())
            .or(lasting)
        {
            return Some(Wait::new(Cause::Hold, why));
        }
        if let Some(opens) = policy
            .windows
            .as_ref()
            .map(|windows| windows.next_open(pass.now))
            .filter(|at| *at > pass.now)
        {
            return Some(Wait::until(Cause::Window, "its window is closed", opens));
        }
        if let Some(task) = draft
            .record
            .task
            .as_ref()
            .filter(|task| !matches!(task.strategy, Strategy::Evict | Strategy::Reload))
        {
            return Some(Wait::new(
                Cause::Busy,
                format!("the last {} has not ended", task.strategy),
            ));
        }
        let limit = after(change.since, pass.settings.pacing.max_busy_wait);
        let wait = cautioned(self.caution.latest()?, obstacle, limit, pass.now)?;
        self.caution
            .poll(CAUTION_POLL, Probe::Caution, subject, pass);
        Some(wait)
    }

    /// Each time that must have passed, with the wait to report until it has.
    fn timers(
        &self,
        draft: &Draft,
        change: &Change,
        strategy: Strategy,
        pass: &Pass<'_>,
    ) -> Vec<(Timestamp, Wait)> {
        let (debounce, max_wait) = (draft.view.debounce(pass), pass.settings.pacing.max_wait);
        let editing = Wait::until(
            Cause::Editing,
            "it is still being edited",
            change.deadline(debounce, max_wait),
        );
        let mut timers = vec![(change.quiet_at(debounce, max_wait), editing)];
        let mut add = |cause, reason: String, at| timers.push((at, Wait::until(cause, reason, at)));
        if let Some(delay) = draft.view.resolved.policy.delay {
            add(
                Cause::Interval,
                format!("it gathers edits for {}", show_duration(delay)),
                after(change.since, delay),
            );
        }
        let paced = |last: &&crate::plan::Restart| {
            ![strategy, last.strategy]
                .iter()
                .any(|s| matches!(s, Strategy::Reload | Strategy::Notify))
        };
        if let Some(last) = draft.record.restart.as_ref().filter(paced) {
            let min_interval = draft.view.min_interval(pass);
            let gap = gap(min_interval, last.streak);
            if gap > min_interval {
                add(
                    Cause::Backoff,
                    flapping(&draft.assessment.changed, pass),
                    after(last.at, gap),
                );
            } else {
                add(
                    Cause::Interval,
                    format!(
                        "the minimum interval between restarts is {}",
                        show_duration(gap)
                    ),
                    after(last.at, gap),
                );
            }
        }
        if let Some(until) = self.truce_until().filter(|_| strategy == Strategy::Rollout) {
            add(
                Cause::Backoff,
                "backing off: another writer keeps removing the stamp; the evict strategy needs none".to_owned(),
                until,
            );
        }
        timers
    }

    /// Sets what staging should know of this workload. One that is busy with a read or a write keeps its place.
    pub fn make_wish(&mut self, draft: Option<&Draft>, now: Timestamp) {
        self.wish = match draft {
            Some(draft) => self.wish(draft, now).map(Box::new),
            None if self.change.is_none() || self.writing_restart() => None,
            None => self.wish.take().map(|wish| {
                Wish {
                    ready: false,
                    ..*wish
                }
                .into()
            }),
        };
    }

    fn wish(&self, draft: &Draft, now: Timestamp) -> Option<Wish> {
        let gate = draft
            .gate
            .as_ref()
            .filter(|gate| !matches!(gate.strategy, Strategy::Reload | Strategy::Notify))?;
        let ready_at = gate.ready_at?;
        let soon = ready_at <= after(now, GRACE) || draft.view.resolved.policy.order.is_some();
        // One whose writes keep failing must not keep the others waiting.
        let troubled = self.failures > 1;
        let facts = &draft.view.subject.workload.facts;
        let risk = match facts.desired {
            _ if facts.ready < facts.desired => 3,
            _ if facts.surges => 0,
            2.. => 1,
            _ => 2,
        };
        let blocked_by_retry = troubled && self.retry.is_some_and(|retry| retry > now);
        (soon && !blocked_by_retry).then(|| Wish {
            sources: draft.assessment.changed.clone(),
            ready: ready_at <= now,
            healthy: self.healthy(draft, gate.strategy),
            rolling: facts.stale > 0
                && self.sound(
                    draft,
                    gate.strategy,
                    &Facts {
                        stale: 0,
                        ..facts.clone()
                    },
                ),
            risk: (if troubled { u8::MAX } else { risk }, facts.desired),
            halt: draft
                .record
                .waiting
                .as_ref()
                .and_then(|waiting| waiting.halt.clone()),
        })
    }

    /// Whether a failure after a restart would be the restart's doing.
    pub(super) fn healthy(&self, draft: &Draft, strategy: Strategy) -> bool {
        self.sound(draft, strategy, &draft.view.subject.workload.facts)
    }

    fn sound(&self, draft: &Draft, strategy: Strategy, facts: &Facts) -> bool {
        let replaced =
            strategy.replaces_pods() && (strategy != Strategy::Rollout || facts.partial.is_none());
        // Pods that are not ready may only be new, as when it is being scaled up.
        let crashing = facts.ready < facts.desired.max(facts.pods)
            && self
                .pods
                .latest()
                .into_iter()
                .flatten()
                .any(|pod| pod.crash.is_some());
        replaced
            && (draft.record.trial.as_ref().is_some_and(Trial::running)
                || (facts.serving() && !crashing))
    }
}

/// The strategy for this change, and why if it is not the workload's own.
fn strategy(draft: &Draft, change: &Change) -> (Strategy, Option<String>) {
    let resolved = &draft.view.resolved;
    if resolved.policy.strategy != Strategy::Reload {
        return (resolved.policy.strategy, change.forced.clone());
    }
    let fixed = change.sources.iter().find(|id| {
        resolved
            .wanted
            .counted
            .get(id)
            .is_none_or(|used| !used.live())
    });
    let detour = if draft
        .view
        .subject
        .workload
        .template_annotations
        .contains_key(RELOAD)
    {
        change
            .forced
            .clone()
            .or_else(|| Some(format!("{} is not read through live volumes alone", fixed?)))
    } else {
        Some(format!("its pod template has no {RELOAD}"))
    };
    (
        if detour.is_some() {
            Strategy::Rollout
        } else {
            Strategy::Reload
        },
        detour,
    )
}

fn cautioned(
    caution: &Caution,
    obstacle: Option<&Obstacle>,
    limit: Timestamp,
    now: Timestamp,
) -> Option<Wait> {
    match (
        obstacle.filter(|_| !caution.only_restamped),
        &caution.syncing,
    ) {
        (Some(Obstacle::Aborted), _) => Some(Wait::new(
            Cause::Hold,
            "an update of yours was aborted, and a new stamp would launch it again",
        )),
        _ if now >= limit => None,
        (Some(Obstacle::Updating), _) => Some(Wait::until(
            Cause::Busy,
            "an update of yours is under way, and a new stamp would reset it",
            limit,
        )),
        (_, Some(owner)) => Some(Wait::until(
            Cause::Busy,
            format!("{owner} is still applying a release"),
            limit,
        )),
        _ => None,
    }
}

pub(super) fn flapping(changed: &BTreeSet<SourceId>, pass: &Pass<'_>) -> String {
    let contents = changed
        .iter()
        .filter_map(|id| match pass.inputs.readings.get(id)? {
            Reading::Present(content) => Some(content),
            _ => None,
        });
    let writers: BTreeSet<_> = contents.flat_map(|content| &content.writers).collect();
    let writers: Vec<_> = writers
        .into_iter()
        .take(5)
        .map(|writer| crate::policy::value::quote(writer))
        .collect();
    let by = if writers.is_empty() {
        String::new()
    } else {
        format!(", written by {}", writers.join(", "))
    };
    format!("backing off: {} keeps changing{by}", source::list(changed))
}
