//! restamp's own annotations.
//!
//! An invalid value never causes a restart. Where it may have been meant to prevent one, it holds the workload;
//! elsewhere the default applies.

use std::time::Duration;

use super::{
    CHECK, CHECK_CONTAINER, CheckCommand, Choice, HEALTHY_IF, HealthRule, Hold, LIVE, MAX_PROBLEMS,
    ON_FAILURE, Pattern, Pinning, Policy, Scope, Touch, Windows, value,
};
use crate::{
    source::References,
    workload::{Annotations, PINS, RECORD, RENDERED_HASH, STAMP, Strategy, Workload, job::COPY_OF},
};

pub const PREFIX: &str = "restamp.dev/";
pub const ENABLED: &str = "restamp.dev/enabled";
pub const INCLUDE: &str = "restamp.dev/include";
pub const EXCLUDE: &str = "restamp.dev/exclude";
pub const IGNORE: &str = "restamp.dev/ignore";
pub const STRATEGY: &str = "restamp.dev/strategy";
pub const DEBOUNCE: &str = "restamp.dev/debounce";
pub const MIN_INTERVAL: &str = "restamp.dev/min-interval";
pub const SOAK: &str = "restamp.dev/soak";
pub const FAILURE_WINDOW: &str = "restamp.dev/failure-window";
pub const ROLLOUT_TIMEOUT: &str = "restamp.dev/rollout-timeout";
pub const WINDOW: &str = "restamp.dev/window";
pub const HOLD: &str = "restamp.dev/hold";
/// On a Namespace: the emergency stop of `restamp hold -A`.
pub const STOP: &str = "restamp.dev/stopped";
pub const ORDER: &str = "restamp.dev/order";
/// On a workload or a Namespace: whether to pin. On a source: whether it may be pinned.
pub const PIN: &str = "restamp.dev/pin";
/// On a source, a workload or a Namespace: whether a failed static check holds a change back.
pub const VALIDATE: &str = "restamp.dev/validate";
/// On a workload: how far restamp may touch it, whoever writes it.
pub const TOUCH: &str = "restamp.dev/touch";
pub const RELOAD: &str = "restamp.dev/reload";
pub const WATCH_FILES: &str = "restamp.dev/watch-files";

const ON_WORKLOAD: [&str; 20] = [
    ENABLED,
    INCLUDE,
    EXCLUDE,
    STRATEGY,
    DEBOUNCE,
    MIN_INTERVAL,
    SOAK,
    FAILURE_WINDOW,
    ROLLOUT_TIMEOUT,
    WINDOW,
    HOLD,
    ORDER,
    VALIDATE,
    CHECK,
    CHECK_CONTAINER,
    HEALTHY_IF,
    PIN,
    LIVE,
    ON_FAILURE,
    TOUCH,
];
const ON_TEMPLATE: [&str; 2] = [RELOAD, WATCH_FILES];
/// Written by restamp itself.
const WRITTEN: [&str; 5] = [RECORD, STAMP, PINS, RENDERED_HASH, COPY_OF];

/// What the annotations ask for, before the namespace and the kind have their say.
pub(super) struct Asked {
    pub policy: Policy,
    pub enabled: Option<Result<bool, String>>,
    pub has_strategy: bool,
    /// Whether it has any of our settings.
    pub annotated: bool,
}

pub(super) fn read(workload: &Workload, scope: &Scope) -> Asked {
    let mut reader = Reader {
        annotations: &workload.annotations,
        problems: Vec::new(),
        hold: None,
    };
    let enabled = reader.parse(ENABLED, value::boolean);
    let kind = workload.pod_owner().0.kind;
    let reloads = workload.template_annotations.contains_key(RELOAD);
    let asked_strategy = reader.or_hold(STRATEGY, |text| {
        let names: Vec<_> = Strategy::all()
            .iter()
            .map(|strategy| strategy.name())
            .collect();
        let strategy = Strategy::all()[value::choice(text, &names)?];
        if kind.strategies.contains(&strategy) {
            return Ok(strategy);
        }
        let fitting: Vec<_> = kind
            .strategies
            .iter()
            .map(|strategy| strategy.name())
            .collect();
        Err(format!(
            "{strategy} does not fit a {kind}; use {}",
            fitting.join(", ")
        ))
    });
    let implied =
        Some(Strategy::Reload).filter(|reload| reloads && kind.strategies.contains(reload));
    let strategy = asked_strategy
        .or(implied)
        .or(kind.default_strategy)
        .unwrap_or(kind.strategies[0]);

    let order = |text: &str| {
        value::tidy(text)
            .parse()
            .map_err(|_| format!("{} is not an integer", value::quote(text)))
    };
    let mut policy = Policy {
        unmanaged: None,
        touch: Touch::Stamp,
        strategy,
        include: reader.patterns(INCLUDE, false),
        exclude: reader.patterns(EXCLUDE, true),
        own_files: workload.template_annotations.contains_key(WATCH_FILES) && !reloads,
        debounce: reader.parse(DEBOUNCE, value::duration).and_then(Result::ok),
        delay: None,
        choice: Choice::default(),
        resume: None,
        min_interval: reader
            .parse(MIN_INTERVAL, value::duration)
            .and_then(Result::ok),
        soak: reader.duration(SOAK, scope),
        failure_window: reader.duration(FAILURE_WINDOW, scope),
        rollout_timeout: reader.duration(ROLLOUT_TIMEOUT, scope),
        order: reader.parse(ORDER, order).and_then(Result::ok),
        validate: reader.inherited(VALIDATE, scope, value::boolean),
        check: reader
            .or_hold(CHECK, |text| {
                CheckCommand::parse(text, workload.annotations.get(CHECK_CONTAINER))
            })
            .map(Box::new),
        healthy_if: reader
            .or_hold(HEALTHY_IF, |text| {
                HealthRule::parse(text, &workload.namespace, &workload.pod_owner().0.name)
            })
            .map(Box::new),
        hold: None,
        windows: reader.windows(scope),
        pinning: Pinning::read(&workload.annotations, scope, &mut reader.problems),
        problems: Vec::new(),
    };
    reader.holds(scope);
    policy.hold = reader.hold;
    policy.problems = reader.problems;
    policy.problems.extend(misplaced(workload));

    let annotated = ON_WORKLOAD
        .iter()
        .any(|key| workload.annotations.contains_key(*key));
    Asked {
        policy,
        enabled,
        has_strategy: asked_strategy.is_some(),
        annotated,
    }
}

struct Reader<'a> {
    annotations: &'a Annotations,
    problems: Vec<String>,
    hold: Option<Hold>,
}

impl Reader<'_> {
    fn parse<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<Result<T, String>> {
        let parsed = parse(self.annotations.get(key)?).map_err(|error| format!("{key}: {error}"));
        self.problems.extend(parsed.as_ref().err().cloned());
        Some(parsed)
    }

    fn or_hold<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.parse(key, parse)?
            .map_err(|problem| self.hold_for(problem))
            .ok()
    }

    fn hold(&mut self, hold: Hold) {
        self.hold.get_or_insert(hold);
    }

    fn hold_for(&mut self, problem: String) {
        self.hold(Hold::Invalid(problem));
    }

    fn patterns(&mut self, key: &str, holds: bool) -> Vec<Pattern> {
        let entries = self
            .annotations
            .get(key)
            .into_iter()
            .flat_map(|text| value::list(text));
        let mut patterns = Vec::new();
        for entry in entries {
            match Pattern::parse(entry) {
                Ok(pattern) => patterns.push(pattern),
                Err(error) if self.problems.len() < MAX_PROBLEMS => {
                    self.problems.push(format!("{key}: {error}"));
                    if holds {
                        self.hold_for(format!("{key}: {error}"));
                    }
                }
                Err(_) if holds => self.hold_for(format!("{key} has invalid entries")),
                Err(_) => {}
            }
        }
        patterns
    }

    fn duration(&mut self, key: &str, scope: &Scope) -> Option<Duration> {
        self.inherited(key, scope, value::duration)
    }

    /// The workload's own value, or else its namespace's.
    fn inherited<T>(
        &mut self,
        key: &str,
        scope: &Scope,
        parse: fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        if let Some(Ok(own)) = self.parse(key, parse) {
            return Some(own);
        }
        parse(scope.setting(key)?)
            .map_err(|error| {
                self.problems
                    .push(format!("its namespace's {key}: {error}"))
            })
            .ok()
    }

    /// The workload's own windows, or else its namespace's.
    fn windows(&mut self, scope: &Scope) -> Option<Windows> {
        if self.annotations.contains_key(WINDOW) {
            return self.or_hold(WINDOW, str::parse);
        }
        let parsed = scope.setting(WINDOW)?.parse();
        parsed
            .map_err(|error| self.hold_for(format!("its namespace's {WINDOW}: {error}")))
            .ok()
    }

    /// A namespace's hold is an emergency stop, so a workload cannot opt out of it.
    fn holds(&mut self, scope: &Scope) {
        if self.or_hold(HOLD, value::boolean) == Some(true) {
            self.hold(Hold::Workload);
        }
        if scope.setting(STOP).is_some() {
            self.hold(Hold::Stopped);
        }
        match scope.setting(HOLD).map(value::boolean) {
            None | Some(Ok(false)) => {}
            Some(Ok(true)) => self.hold(Hold::Namespace),
            Some(Err(error)) => self.hold_for(format!("its namespace's {HOLD}: {error}")),
        }
    }
}

/// Keys of ours that are unknown, or in a place where nothing reads them.
fn misplaced(workload: &Workload) -> impl Iterator<Item = String> {
    let places: [(_, &[&str]); 3] = [
        (&workload.annotations, &ON_WORKLOAD),
        (&workload.template_annotations, &ON_TEMPLATE),
        (&workload.labels, &[]),
    ];
    let keys = places
        .into_iter()
        .flat_map(|(map, valid)| map.keys().filter(move |key| !valid.contains(&key.as_str())));
    keys.filter(|key| key.starts_with("restamp.") && !WRITTEN.contains(&key.as_str()))
        .take(MAX_PROBLEMS)
        .map(|key| {
            let home = match key.as_str() {
                IGNORE => "a ConfigMap or Secret",
                key if ON_WORKLOAD.contains(&key) => "the workload's own metadata",
                key if ON_TEMPLATE.contains(&key) => "the pod template",
                key => {
                    let meant = value::nearest(key, ON_WORKLOAD.into_iter().chain(ON_TEMPLATE));
                    return format!("{} is unknown; did you mean {meant}?", value::quote(key));
                }
            };
            format!("{key} has no effect here; it is an annotation of {home}")
        })
}

/// Valid settings that do not do what they seem to.
pub(super) fn ineffective(
    policy: &Policy,
    workload: &Workload,
    references: &References,
) -> Vec<String> {
    let named = || policy.include.iter().chain(&policy.choice.named);
    let read =
        |id: &_| references.uses.contains_key(id) || named().any(|pattern| pattern.matches(id));
    let mut problems: Vec<_> = (policy.exclude.iter().filter_map(Pattern::exact))
        .filter(|id| workload.has_template && !read(id))
        .take(MAX_PROBLEMS)
        .map(|id| format!("{EXCLUDE}: {id} has no effect, because this workload does not read it"))
        .collect();
    if workload.annotations.contains_key(CHECK_CONTAINER)
        && !workload.annotations.contains_key(CHECK)
    {
        problems.push(format!("{CHECK_CONTAINER} has no effect without {CHECK}"));
    }
    if policy.strategy.traits().reloads() {
        if !workload.template_annotations.contains_key(RELOAD) {
            problems.push(format!(
                "{STRATEGY}: reload needs {RELOAD} on the pod template; using rollout"
            ));
        }
        let ours = |key: &&str| {
            workload
                .annotations
                .get(*key)
                .is_some_and(|text| value::boolean(text) != Ok(false))
        };
        let delays = [HOLD, WINDOW, ORDER, CHECK]
            .into_iter()
            .filter(ours)
            .filter(|_| !policy.pinning.on);
        problems.extend(delays.map(|key| {
            format!("{key} does not delay a reload: kubelet updates the files regardless, unless they are pinned")
        }));
    }
    problems
}
