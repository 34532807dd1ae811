//! The annotations of all three dialects. An input with no line break is a value, and goes to every parser of values.
//! Otherwise each line is `KEY=VALUE`: a `^` before it puts it on the pod template, and a `@` on the namespace.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use restamp::{
    plan::Subject,
    policy::{
        ENABLED, HOLD, HealthRule, MAX_SOURCES, Pattern, Rules, Sample, Scope, Selector, WINDOW,
        Windows, value,
    },
    reload::Action,
    source::{SourceId, SourceKind},
    workload::Kinds,
};
use serde_json::{Map, Value, json};

const NAMES: [&str; 6] = ["a", "aa", "app", "app-config", "db.app", "restamp-key"];
/// An ordinary day, the nights of Europe's two clock changes, and the day before Samoa skipped one.
const TIMES: [&str; 4] = [
    "2026-06-10T12:00:00Z",
    "2026-03-29T00:30:00Z",
    "2026-10-25T00:30:00Z",
    "2011-12-29T20:00:00Z",
];

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    if !text.contains('\n') {
        let value = text.replace("\\n", "\n");
        return [duration, pattern, window, action, selector, health_rule]
            .map(|check| check(&value))
            .contains(&true);
    }
    let (mut own, mut template, mut scope) = (Map::new(), Map::new(), Scope::enabled());
    for line in text.lines().take(16) {
        let (key, value) = line.split_once('=').unwrap_or(("", line));
        let value = value.replace("\\n", "\n");
        match key.split_at_checked(1) {
            Some(("^", key)) => drop(template.insert(key.to_owned(), value.into())),
            Some(("@", key)) => drop(scope.annotations.insert(key.to_owned(), value)),
            _ => drop(own.insert(key.to_owned(), value.into())),
        }
    }
    policy(&own, &template, &scope)
}

/// What a message suggests instead, unless it had to escape or shorten that.
fn suggestion(message: &str) -> Option<&str> {
    message
        .rsplit_once("; did you mean \"")?
        .1
        .strip_suffix("\"?")
        .filter(|text| !text.contains('\\'))
}

fn duration(text: &str) -> bool {
    let parsed = value::duration(text);
    match &parsed {
        Ok(duration) => {
            assert!(*duration <= Duration::from_hours(366 * 24));
            let shown = value::duration(&value::show_duration(*duration)).unwrap();
            assert_eq!(shown.as_millis(), duration.as_millis());
        }
        Err(message) => assert!(
            suggestion(message).is_none_or(|meant| value::duration(meant).is_ok()),
            "{message}"
        ),
    }
    parsed.is_ok()
}

/// A name adds only itself to a query, and an answer that is no number is no verdict.
fn health_rule(text: &str) -> bool {
    let Ok(rule) = HealthRule::parse(text, "n", "w") else {
        return false;
    };
    let longer = HealthRule::parse(text, "n-s", "w").unwrap();
    assert_eq!(longer.query.replace("-s", ""), rule.query.replace("-s", ""));
    for value in [json!(text), json!("NaN"), Value::Null] {
        let reply = json!({"data": {"resultType": "scalar", "result": [0, value]}});
        assert!(matches!(rule.judge(&reply), Sample::Unknown(_)));
    }
    true
}

fn pattern(text: &str) -> bool {
    fn globs(pattern: &[u8], name: &[u8]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [b'*', b'*', ..] => globs(&pattern[1..], name),
            [b'*', rest @ ..] => (0..=name.len()).any(|skip| globs(rest, &name[skip..])),
            [first, rest @ ..] => name.first() == Some(first) && globs(rest, &name[1..]),
        }
    }
    let parsed = Pattern::parse(text);
    match &parsed {
        Ok(pattern) => {
            assert_eq!(Pattern::parse(&pattern.to_string()), parsed);
            let glob = text.split(['/', ':']).nth(1).unwrap();
            for name in NAMES {
                let id = SourceId::new(pattern.kind, name).unwrap();
                assert_eq!(
                    pattern.matches(&id),
                    globs(glob.as_bytes(), name.as_bytes()),
                    "{name}"
                );
            }
        }
        Err(message) => assert!(
            suggestion(message).is_none_or(|meant| Pattern::parse(meant).is_ok()),
            "{message}"
        ),
    }
    parsed.is_ok()
}

fn window(text: &str) -> bool {
    let Ok(windows) = text.parse::<Windows>() else {
        return false;
    };
    for now in TIMES.map(|time| time.parse::<Timestamp>().unwrap()) {
        let opens = windows.next_open(now);
        assert!(
            now <= opens && opens <= now + SignedDuration::from_hours(9 * 24),
            "{now}: {opens}"
        );
        assert_eq!(
            windows.next_open(opens),
            opens,
            "it is open when it said it would be"
        );
    }
    true
}

fn action(text: &str) -> bool {
    let Ok(action) = text.parse::<Action>() else {
        return false;
    };
    let shown = match &action {
        Action::Signal(signal) => format!("signal:{signal}"),
        Action::Http(endpoint) => {
            assert!(
                endpoint
                    .addresses
                    .iter()
                    .all(|address| address.ip().is_loopback())
            );
            endpoint.to_string()
        }
    };
    assert_eq!(
        shown.parse(),
        Ok(action),
        "the sidecar reads what the webhook gives it"
    );
    true
}

fn selector(text: &str) -> bool {
    let Ok(selector) = text.parse::<Selector>() else {
        return false;
    };
    assert_eq!(
        selector.to_string().parse(),
        Ok(selector),
        "the record keeps the flag"
    );
    true
}

fn policy(own: &Map<String, Value>, template: &Map<String, Value>, scope: &Scope) -> bool {
    let kinds = Kinds::default();
    let kind = own
        .get("kind")
        .and_then(|kind| kinds.named(kind.as_str()?).ok());
    let kind = kind.or_else(|| kinds.named("deployment").ok()).unwrap();
    let spec = json!({
        "securityContext": { "runAsUser": 1000 },
        "containers": [{
            "name": "app",
            "envFrom": [{ "secretRef": { "name": "db.app" } }],
            "volumeMounts": [{ "name": "config", "mountPath": "/etc/app" }],
        }],
        "volumes": [{ "name": "config", "configMap": { "name": "app-config" } }],
    });
    let pod = json!({ "metadata": { "annotations": template }, "spec": spec });
    let mut object = kind
        .template
        .rsplit_terminator('/')
        .filter(|key| !key.is_empty())
        .fold(pod, |inner, key| json!({ key: inner }));
    object["metadata"] = json!({ "name": "web", "namespace": "shop", "annotations": own });

    let of_kind = |kind| NAMES.map(|name| SourceId::new(kind, name).unwrap());
    let names = [SourceKind::ConfigMap, SourceKind::Secret]
        .map(of_kind)
        .concat();
    let resolved =
        Subject::read(kind, &object).resolve(scope, &Rules::default(), &kinds, names.iter());
    let (policy, wanted) = (&resolved.policy, &resolved.wanted);
    let said = |key: &str| own.get(key).and_then(Value::as_str);

    assert!(kind.strategies.contains(&policy.strategy));
    assert!(
        wanted.counted.len() <= MAX_SOURCES
            && wanted
                .counted
                .keys()
                .all(|id| !wanted.left_out.contains_key(id))
    );
    for pattern in policy
        .exclude
        .iter()
        .filter(|pattern| pattern.key.is_none())
    {
        assert!(
            !wanted.counted.keys().any(|id| pattern.matches(id)),
            "{pattern} is excluded"
        );
    }
    for id in wanted.counted.keys().filter(|id| id.is_bookkeeping()) {
        let spelt = own
            .values()
            .chain(template.values())
            .any(|text| text.as_str().unwrap().contains(id.name()));
        assert!(spelt, "no pattern matches {id}");
    }
    if said(ENABLED).is_some_and(|text| value::boolean(text) != Ok(true)) {
        assert!(policy.unmanaged.is_some(), "an invalid value never opts in");
    }
    if said(HOLD).is_some_and(|text| value::boolean(text) != Ok(false))
        || said(WINDOW).is_some_and(|text| text.parse::<Windows>().is_err())
    {
        assert!(
            policy.hold.is_some(),
            "what may have been meant to prevent a restart does"
        );
    }
    assert!(policy.problems.len() <= 13);
    let hold = policy.hold.as_ref().map(ToString::to_string);
    for message in policy.problems.iter().chain(&hold).chain(&policy.unmanaged) {
        assert!(
            message.len() < 2048 && !message.contains(char::is_control),
            "safe in a terminal: {message:?}"
        );
    }
    policy.unmanaged.is_none() && policy.problems.is_empty()
}
