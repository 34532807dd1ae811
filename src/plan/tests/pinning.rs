//! The rules of pinning: what is pinned, and what counts as a change.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{deployment, id, keyring, present, subject};
use crate::{
    pin::{Digest, Flags, Ineligible, Pin},
    plan::{
        Assessment, Live, Pinner, Resolved,
        admission::{self, Copies, Decision, Request, Step},
    },
    policy::{LIVE, ON_FAILURE, OnFailure, PIN, Rules, Scope},
    source::{Content, Reading, Readings},
    workload::{Kind, Kinds, PINS, RECORD, Strategy},
};

pub(super) const ON: Flags = Flags {
    pinning: true,
    pin_secrets: true,
};

/// A Deployment that asks for pinning, and reads these keys of `configmap/app`.
pub(super) fn web(keys: &[&str]) -> Value {
    let variable =
        |key: &&str| json!({"valueFrom": {"configMapKeyRef": {"name": "app", "key": key}}});
    let mut web = deployment(
        "web",
        &json!({"env": keys.iter().map(variable).collect::<Vec<_>>()}),
    );
    web["metadata"]["annotations"] = json!({PIN: "true"});
    web
}

pub(super) fn holding(values: &[(&str, &str)]) -> Readings {
    [(id("configmap/app"), present(values))].into()
}

pub(super) fn resolve(object: &Value) -> Resolved {
    subject(object).resolve(
        &Scope::enabled(),
        &Rules::default(),
        &Kinds::default(),
        [].iter(),
    )
}

pub(super) fn assess(object: &Value, readings: &Readings) -> Assessment {
    let subject = subject(object);
    let recorded = subject
        .stored
        .record()
        .map(|record| record.sources().clone());
    Assessment::new(
        &resolve(object),
        &recorded.unwrap_or_default(),
        readings,
        &keyring(1),
        None,
    )
}

/// A request that names no field manager. Any copy that it names holds `copy`.
pub(super) fn admit(
    object: &Value,
    old: Option<&Value>,
    readings: &Readings,
    copy: &[(&str, &str)],
) -> (Value, Decision) {
    let (rules, kinds, keys) = (Rules::default(), Kinds::default(), keyring(1));
    let request = Request {
        kind: Kind::known("apps", object["kind"].as_str().unwrap_or("Deployment")).unwrap(),
        object,
        old,
        field_manager: None,
        user: None,
    };
    let decision = match admission::open(request, &rules, &kinds) {
        Step::Done(decision) => decision,
        Step::Next(opened) => match opened.with_scope(Ok(Scope::enabled()), &rules, &kinds) {
            Step::Done(decision) => decision,
            Step::Next(mut managed) => {
                let content = Content::from_values(copy.iter().copied());
                for admission::Heritage { copy, heir } in managed.heritages(ON) {
                    let digest = Digest::of(&heir, &content, None).unwrap();
                    let pin = Pin {
                        source: heir,
                        digest,
                    };
                    managed.inherit(&copy.source, pin, &content, &keys);
                }
                let named = managed.named_copies(ON).into_iter();
                let copies: Copies = named
                    .map(|pin| (pin.source, Content::from_values(copy.iter().copied())))
                    .collect();
                let pinning =
                    managed.pinning(ON, readings, &keys, copies, jiff::Timestamp::UNIX_EPOCH);
                managed.with_pins(readings, &keys, &pinning)
            }
        },
    };
    let mut patched = object.clone();
    json_patch::patch(&mut patched, &decision.patch).unwrap();
    (patched, decision)
}

#[test]
fn each_reason_to_stay_live_is_told() {
    let why = |annotations: Value, flags: Flags, source: &str, reading: Reading| {
        let from = json!([{"configMapRef": {"name": "app"}}, {"secretRef": {"name": "db"}}]);
        let mut object = deployment("web", &json!({"envFrom": from}));
        object["metadata"]["annotations"] = json!({PIN: "true"});
        json_patch::merge(&mut object["metadata"]["annotations"], &annotations);
        let (resolved, readings) = (resolve(&object), [(id(source), reading)].into());
        Pinner {
            flags,
            resolved: &resolved,
            readings: &readings,
            keys: &keyring(1),
        }
        .pin(&id(source))
        .err()
    };
    let app = |annotations: Value| why(annotations, ON, "configmap/app", present(&[("k", "v")]));
    assert_eq!(app(json!({})), None);
    assert_eq!(app(json!({PIN: null})), None);
    assert_eq!(app(json!({PIN: "false"})), Some(Live::NotAsked));
    assert_eq!(app(json!({PIN: "ture"})), Some(Live::NotAsked));
    assert_eq!(
        app(json!({LIVE: "app"})),
        Some(Live::NotAsked),
        "an invalid list freezes nothing"
    );
    assert_eq!(app(json!({LIVE: "configmap/a*"})), Some(Live::Listed));
    assert_eq!(
        app(json!({"restamp.dev/exclude": "configmap/app:other"})),
        Some(Live::PartlyExcluded)
    );
    assert!(matches!(
        app(json!({"restamp.dev/exclude": "configmap/app"})),
        Some(Live::LeftOut(_))
    ));
    assert_eq!(
        app(json!({"restamp.dev/strategy": "notify"})),
        Some(Live::Strategy(Strategy::Notify))
    );
    assert_eq!(app(json!({"restamp.dev/strategy": "evict"})), None);
    let other = |flags, source, reading| {
        why(
            json!({"restamp.dev/include": "configmap/more, mount/certs"}),
            flags,
            source,
            reading,
        )
    };
    assert_eq!(
        other(Flags::default(), "configmap/app", present(&[])),
        Some(Live::NotAllowed)
    );
    assert_eq!(
        other(ON, "secret/db", present(&[])),
        Some(Ineligible::NoConsent.into())
    );
    assert_eq!(
        other(ON, "configmap/more", present(&[])),
        Some(Live::NotRead)
    );
    assert_eq!(
        other(ON, "mount/certs", Reading::Unseen),
        Some(Live::OtherKind)
    );
    assert_eq!(
        other(ON, "configmap/app", Reading::Absent),
        Some(Live::Absent)
    );
    assert_eq!(
        other(ON, "configmap/app", Reading::Failed("late".to_owned())),
        Some(Live::Unreadable("late".to_owned()))
    );
}

#[test]
fn a_misspelt_action_on_failure_rolls_nothing_back() {
    let mut object = web(&["a"]);
    assert_eq!(
        resolve(&object).policy.pinning.on_failure,
        OnFailure::Rollback
    );
    object["metadata"]["annotations"][ON_FAILURE] = "hlat".into();
    let policy = resolve(&object).policy;
    assert_eq!(
        (policy.pinning.on_failure, policy.problems.len()),
        (OnFailure::Halt, 1)
    );
}

#[test]
fn pins_that_would_not_fit_are_left_out_with_a_warning() {
    let mut object = web(&["a"]);
    object["spec"]["template"]["metadata"] =
        json!({"annotations": {"filler": "x".repeat(256 * 1024 - 360)}});
    let (admitted, decision) = admit(&object, None, &holding(&[("a", "1")]), &[]);
    assert!(subject(&admitted).pins().is_empty());
    assert!(
        decision.warnings[0].contains("no room"),
        "{:?}",
        decision.warnings
    );
}

#[test]
fn a_digest_is_never_adopted_for_a_pin_that_it_may_not_describe() {
    let pinned = admit(&web(&["a"]), None, &holding(&[("a", "1")]), &[]).0;
    let grown = holding(&[("a", "1"), ("b", "2")]);
    let changed = |object: &Value| !assess(object, &grown).changed.is_empty();
    assert!(!changed(&pinned), "its pods do not read the new key");

    let mut reads_more = pinned.clone();
    reads_more["spec"]["template"]["spec"] = web(&["a", "b"])["spec"]["template"]["spec"].take();
    let mut unrecorded = pinned.clone();
    unrecorded["metadata"]["annotations"][RECORD] = "junk".into();
    let mut repinned = pinned.clone();
    repinned["spec"]["template"]["metadata"]["annotations"][PINS] =
        format!("configmap/app={}", "0".repeat(32)).into();
    assert_eq!(
        [&reads_more, &unrecorded, &repinned].map(changed),
        [true; 3]
    );
}

#[test]
fn an_undo_rejects_only_the_keys_that_pods_read_and_a_second_pass_agrees() {
    let (good, bad) = ([("a", "good")], holding(&[("a", "bad")]));
    let first = admit(&web(&["a"]), None, &holding(&good), &[]).0;
    let second = admit(&web(&["a"]), None, &bad, &[]).0;
    let (undone, _) = admit(&first, Some(&second), &bad, &good);
    assert_eq!(undone["spec"], first["spec"]);
    assert_eq!(admit(&undone, Some(&second), &bad, &good).1.patch, []);

    let verdict = |values: &[(&str, &str)]| {
        let assessment = assess(&undone, &holding(values));
        (assessment.changed.len(), assessment.rejected.len())
    };
    assert_eq!(verdict(&[("a", "bad"), ("unread", "new")]), (0, 1));
    assert_eq!(verdict(&[("a", "other")]), (1, 0));
    assert_eq!(verdict(&good), (0, 0));

    let mut record = subject(&undone).stored.record().unwrap().clone();
    assert!(record.proceed(&BTreeSet::from([id("configmap/app")]), false));
    assert_eq!(record.rejected(), None);
}

#[test]
fn a_release_that_comes_round_again_is_no_undo() {
    let old = admit(&web(&["a"]), None, &holding(&[("a", "1")]), &[]).0;
    let readings = holding(&[("a", "2"), ("b", "2")]);
    let (released, _) = admit(&web(&["a", "b"]), Some(&old), &readings, &[]);
    let (_, again) = admit(&released, Some(&old), &readings, &[]);
    assert_eq!((again.patch, again.warnings), (vec![], vec![]));
}
