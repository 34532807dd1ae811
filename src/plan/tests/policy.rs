//! Reading the annotations that the rules go by.

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;

use super::{deployment, seeded, start, subject};
use crate::{
    policy::{Policy, Rules, Scope, Windows, value},
    workload::{Kinds, Strategy as Restart},
};

fn policy(key: &str, value: &str) -> std::sync::Arc<Policy> {
    let mut object = deployment("web", &json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
    object["metadata"]["annotations"][format!("restamp.dev/{key}")] = value.into();
    subject(&object)
        .resolve(
            &Scope::enabled(),
            &Rules::default(),
            &Kinds::default(),
            [].iter(),
        )
        .policy
}

#[test]
fn values_are_read_kindly() {
    assert!(["On", " YES\n", "true,"].iter().all(
        |text| policy("hold", text).hold.is_some() && policy("hold", text).problems.is_empty()
    ));
    assert!(policy("enabled", "Off").unmanaged.is_some());
    assert_eq!(policy("strategy", " Evict ").strategy, Restart::Evict);
    assert_eq!(
        policy("debounce", "1h 30m")
            .debounce
            .map(value::show_duration)
            .as_deref(),
        Some("1h30m")
    );
    assert_eq!(
        policy("include", "ConfigMap/a,\n  Secrets/b-*:key ,")
            .include
            .len(),
        2
    );
}

#[test]
fn a_mistake_names_the_nearest_value_and_stops_restarts_if_it_may_have_been_meant_to() {
    let cases = [
        ("enabled", "flase", "\"false\"", true),
        ("hold", "ture", "\"true\"", true),
        ("strategy", "evcit", "\"evict\"", true),
        ("strategy", "trigger", "does not fit a Deployment", true),
        ("exclude", "secrte/db", "\"secret/db\"", true),
        (
            "window",
            "Mon 02:00-04:00 Berlin",
            "\"Europe/Berlin\"",
            true,
        ),
        ("window", "Mon-Fri", "days without hours", true),
        ("include", "app", "\"configmap/app\"", false),
        ("include", "secret/other/db", "own namespace", false),
        ("exclude", "secret/unread", "does not read it", false),
        ("debounce", "90", "\"1m30s\"", false),
        ("min-interval", "2 days", "\"48h\"", false),
        ("order", "first", "not an integer", false),
        ("exlude", "secret/db", "restamp.dev/exclude", false),
        ("ignore", "true", "a ConfigMap or Secret", false),
    ];
    for (key, text, hint, stops) in cases {
        let policy = policy(key, text);
        assert!(
            policy.problems.iter().any(|problem| problem.contains(hint)),
            "{key}: {:?}",
            policy.problems
        );
        assert_eq!(
            policy.hold.is_some() || policy.unmanaged.is_some(),
            stops,
            "{key}: {text}"
        );
    }
}

#[test]
fn windows_cross_midnight_and_clock_changes() {
    let cases = [
        (
            "Mon-Fri 02:00-04:00 Europe/Berlin",
            "2030-01-11T03:00:00Z",
            "2030-01-14T01:00:00Z",
        ),
        (
            "Mon-Fri 02:00-04:00 Europe/Berlin",
            "2030-07-01T01:59:59Z",
            "2030-07-01T01:59:59Z",
        ),
        (
            "fri 22:00-02:00",
            "2030-01-12T01:00:00Z",
            "2030-01-12T01:00:00Z",
        ),
        (
            "Fri 22:00-02:00",
            "2030-01-11T01:00:00Z",
            "2030-01-11T22:00:00Z",
        ),
        (
            "Sat,Sun 00:00-24:00; Wed 09:00-10:00 Asia/Tokyo",
            "2030-01-07T00:00:00Z",
            "2030-01-09T00:00:00Z",
        ),
        (
            "Sat-Mon 10:00-11:00, 20:00-21:00",
            "2030-01-07T12:00:00Z",
            "2030-01-07T20:00:00Z",
        ),
        // The clocks skip this hour, and in October go through it twice.
        (
            "Sun 02:00-03:00 Europe/Berlin",
            "2030-03-30T12:00:00Z",
            "2030-03-31T01:00:00Z",
        ),
        (
            "Sun 02:00-02:30 Europe/Berlin",
            "2030-10-27T01:15:00Z",
            "2030-10-27T01:15:00Z",
        ),
    ];
    for (text, now, opens) in cases {
        assert_eq!(
            text.parse::<Windows>()
                .unwrap()
                .next_open(now.parse().unwrap())
                .to_string(),
            opens,
            "{text} at {now}"
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_gives_a_policy_with_printable_problems(
        key in "enabled|include|exclude|strategy|debounce|window|hold|order",
        text in "(\\PC|[\\x00-\\x1f]|Mon|secret/|[0-9]{1,20}[hms]|02:00-|[*:,;-]){0,8}",
    ) {
        prop_assert!(policy(&key, &text).problems.iter().all(|problem| !problem.contains(char::is_control)));
    }

    #[test]
    fn a_window_opens_within_a_week_and_is_open_when_it_says(
        day in "Mon|Sun|Thu-Tue", from in 0..24, length in 1..24, minutes in 0..600_000_i64,
        zone in "Europe/Berlin|America/Santiago|Australia/Lord_Howe|UTC",
    ) {
        let windows: Windows = format!("{day} {from}:00-{}:00 {zone}", (from + length) % 24).parse().unwrap();
        let now = Timestamp::from_second(start().as_second() + minutes * 60).unwrap();
        let opens = windows.next_open(now);
        prop_assert!(opens >= now && opens.duration_since(now).as_hours() <= 7 * 24);
        prop_assert_eq!(windows.next_open(opens), opens);
    }
}
