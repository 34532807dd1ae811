//! A workload's state and the reason for it, from what is on the objects alone.

use jiff::Timestamp;
use serde::Serialize;

use super::{Asker, Assessment, Blocker, Due, Finding, Resolved, Route, Subject};
use crate::{
    record::{Cause, Record, Verdict},
    source::{self, Keyring, Keys, Readings, SourceKind, Via},
    workload::Strategy,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    Current,
    Pending,
    Rolling,
    Held,
    Failed,
    Unmanaged,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Current,
        Self::Pending,
        Self::Rolling,
        Self::Held,
        Self::Failed,
        Self::Unmanaged,
    ];

    pub fn of(
        subject: &Subject,
        resolved: &Resolved,
        assessment: &Assessment,
        now: Timestamp,
    ) -> Self {
        judge(subject, resolved, assessment, now).0
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    pub kind: SourceKind,
    pub name: String,
    /// `None` if the caller cannot tell.
    pub changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<Via>,
    #[serde(flatten)]
    pub keys: Keys,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub kind: &'static str,
    pub group: &'static str,
    pub namespace: String,
    pub name: String,
    pub state: State,
    pub reason: String,
    /// What happens next.
    pub next: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    pub strategy: Strategy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_restart: Option<Timestamp>,
    pub sources: Vec<SourceStatus>,
    pub left_out: Vec<SourceStatus>,
    pub warnings: Vec<String>,
}

/// A state, why, and what happens next.
struct Judgement(State, String, String);

fn is(state: State, reason: impl Into<String>, next: impl Into<String>) -> Judgement {
    Judgement(state, reason.into(), next.into())
}

impl Status {
    pub fn new(
        subject: &Subject,
        resolved: &Resolved,
        readings: &Readings,
        keys: &Keyring,
        now: Timestamp,
    ) -> Self {
        let (record, blank) = (subject.stored.record(), Record::default());
        let record = record.unwrap_or(&blank);
        let (recorded, waiting, restart) = (record.sources(), record.waiting(), record.restart());
        let due = waiting.as_ref().map(|waiting| Due {
            sources: &waiting.sources,
            forced: waiting.forced.is_some(),
        });
        let assessment = Assessment::new(resolved, recorded, readings, keys, due);
        let Judgement(state, mut reason, next) = judge(subject, resolved, &assessment, now);

        let (mut sources, mut left_out, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for (id, finding) in &assessment.findings {
            let used = resolved.wanted.counted.get(id);
            let changed = assessment.changed.contains(id);
            let (known, note) = match finding {
                _ if state == State::Unmanaged => (true, None),
                Finding::Same | Finding::Changed => (true, None),
                Finding::New => (true, Some("not recorded yet".to_owned())),
                Finding::Missing { what, .. } => (true, Some(what.to_string())),
                Finding::LeftOut(why) => (true, Some(why.clone())),
                Finding::Failed(why) => (false, Some(format!("unknown: {why}"))),
                Finding::Unseen => (
                    false,
                    Some("unknown: only the daemon can see it".to_owned()),
                ),
            };
            unknown.extend((!known && !changed).then_some(id));
            let list = if matches!(finding, Finding::LeftOut(_)) {
                &mut left_out
            } else {
                &mut sources
            };
            list.push(SourceStatus {
                kind: id.kind(),
                name: id.name().to_owned(),
                changed: (known || changed).then_some(changed),
                note,
                via: used
                    .iter()
                    .flat_map(|used| used.via.iter().copied())
                    .collect(),
                keys: used.map(|used| used.keys.clone()).unwrap_or_default(),
            });
        }
        if !unknown.is_empty() {
            reason = format!("{reason}; unknown: {}", source::list(unknown));
        }
        let warnings = resolved.policy.problems.clone();
        for problem in warnings.iter().take(3) {
            if !reason.contains(problem) && !problem.ends_with(&reason) {
                reason = format!("{reason}; {problem}");
            }
        }
        let workload = &subject.workload;
        let route = Route::new(subject, Some((resolved, &assessment)), Asker::Observer, now);
        let window = match route.blocker {
            Some(Blocker::Window(opens)) => Some(opens),
            _ => None,
        };
        let until = waiting
            .as_ref()
            .and_then(|waiting| waiting.until)
            .or(window);
        Self {
            kind: workload.id.kind.name,
            group: workload.id.kind.group,
            namespace: workload.namespace.clone(),
            name: workload.id.name.clone(),
            state,
            reason,
            next,
            until: until.filter(|_| state == State::Pending && !assessment.changed.is_empty()),
            strategy: resolved.policy.strategy,
            last_restart: restart.as_ref().map(|restart| restart.at),
            sources,
            left_out,
            warnings,
        }
    }
}

fn judge(
    subject: &Subject,
    resolved: &Resolved,
    assessment: &Assessment,
    now: Timestamp,
) -> Judgement {
    if let Some(why) = &resolved.policy.unmanaged {
        return is(State::Unmanaged, why, "nothing");
    }
    let Some(record) = subject.stored.record() else {
        return is(
            State::Pending,
            "it has no record yet",
            "a daemon for this namespace adopts it, with no restart",
        );
    };
    let mut findings = assessment.findings.values();
    if let Some(missing) = assessment.missing() {
        let next =
            "nothing restarts until it is there, and then only if the pods have other content";
        return is(State::Held, missing.to_string(), next);
    }
    if !assessment.changed.is_empty() {
        return undelivered(subject, resolved, record, assessment, now);
    }
    // The daemon may be holding it for a source that this caller cannot see.
    if let Some(waiting) = record.waiting().filter(|waiting| waiting.holds())
        && findings.any(|finding| matches!(finding, Finding::Failed(_) | Finding::Unseen))
    {
        return is(
            State::Held,
            &waiting.reason,
            "nothing restarts until that is mended",
        );
    }
    delivered(subject, record, resolved.policy.strategy)
}

fn undelivered(
    subject: &Subject,
    resolved: &Resolved,
    record: &Record,
    assessment: &Assessment,
    now: Timestamp,
) -> Judgement {
    let route = Route::new(subject, Some((resolved, assessment)), Asker::Observer, now);
    let changed = format!("{} changed", source::list(&assessment.changed));
    let because = |why: &str| format!("{changed}; {why}");
    let deliver = format!("the daemon runs the {} strategy", route.strategy);
    if let Some(waiting) = record.waiting() {
        let next = match (waiting.cause.known(), waiting.until) {
            (Some(Cause::Halt), _) => {
                "it follows once the culprit is healthy, or after `restamp proceed`".to_owned()
            }
            (Some(Cause::Notified), _) => {
                "nothing, until it is restarted by other means".to_owned()
            }
            (_, Some(until)) => format!("{deliver} by {until:.0}"),
            (_, None) => format!("{deliver} once that has ended"),
        };
        return is(
            if waiting.holds() {
                State::Held
            } else {
                State::Pending
            },
            because(&waiting.reason),
            next,
        );
    }
    match route.blocker {
        Some(Blocker::Window(opens)) => is(
            State::Pending,
            because("its window is closed"),
            format!("{deliver} at {opens:.0}"),
        ),
        Some(blocker) => {
            let state = if blocker.holds() {
                State::Held
            } else {
                State::Pending
            };
            is(
                state,
                because(&blocker.to_string()),
                format!("{deliver} once that has ended"),
            )
        }
        None if route.strategy.traits().reports() => {
            is(State::Pending, changed, "the daemon reports it")
        }
        None => is(
            State::Pending,
            changed,
            format!("{deliver} after the quiet period"),
        ),
    }
}

/// The record is up to date, so what remains is how far the pods have come.
fn delivered(subject: &Subject, record: &Record, strategy: Strategy) -> Judgement {
    let facts = &subject.workload.facts;
    let trial = record.canary();
    let running = trial.is_some_and(|trial| trial.verdict == Verdict::Running);
    if let Some(trial) = trial.filter(|trial| trial.verdict == Verdict::Failed) {
        let reason = format!(
            "after {} changed, {}",
            source::list(trial.sources.keys()),
            trial.failure.as_deref().unwrap_or_default()
        );
        return is(
            State::Failed,
            reason,
            "other readers are halted; revert the change, or run `restamp undo`",
        );
    }
    if let Some(task) = record.task() {
        let reason = task
            .note
            .clone()
            .unwrap_or_else(|| format!("the {} strategy has begun", task.strategy));
        return is(State::Rolling, reason, "the daemon carries on");
    }
    let stale = format!(
        "{} of {} pods are stale",
        facts.stale,
        facts.pods.max(facts.stale)
    );
    match (&facts.failure, facts.partial) {
        (Some(failure), _) if facts.stale > 0 => is(
            State::Failed,
            failure,
            "nothing, until its config or template is mended",
        ),
        _ if facts.stale > 0 && facts.paused => is(
            State::Pending,
            format!("{stale}: it is paused"),
            "one rollout follows the resume",
        ),
        (_, Some(why)) if facts.stale > 0 => is(
            State::Pending,
            format!("{stale}: {why}"),
            "nothing, until they are deleted; the evict strategy would do that",
        ),
        _ if facts.stale > 0 => is(State::Rolling, stale, "its controller replaces them"),
        _ if facts.rolling() => is(
            State::Rolling,
            "its controller has not seen the latest change yet",
            "it catches up",
        ),
        _ if running && facts.ready < facts.desired => is(
            State::Rolling,
            format!("{} of {} new pods are ready", facts.ready, facts.desired),
            "other readers follow once all are",
        ),
        _ => is(
            State::Current,
            "its pods have the current config",
            format!("a change runs the {strategy} strategy"),
        ),
    }
}
