//! The review handler, from a request's bytes to its reply. What the webhook would read live is taken from the extra
//! field `cluster` of the input.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Parser;
use restamp::{
    pin::{self, Pins},
    plan::admission::{Opened, Outcome, Step},
    policy::{Rules, Scope},
    record::Stored,
    source::{Content, Key, Keyring, Reading, SourceId, SourceKind},
    webhook::{
        self, inject,
        review::{self, Review},
    },
    workload::{Kinds, MANAGER, PINS, RECORD, STAMP},
};
use serde_json::{Value, json};

use super::{PASSWORD, without};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    sidecar: inject::Args,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| Flags::parse_from(["webhook"]));

pub fn check(body: &[u8]) -> bool {
    let Ok(mut whole) = serde_json::from_slice::<Value>(body) else {
        answer(body, &Value::Null);
        return false;
    };
    let cluster = whole["cluster"].clone();
    let Some(uid) = whole["request"]["uid"]
        .as_str()
        .filter(|uid| uid.len() <= 1024)
        .map(str::to_owned)
    else {
        answer(body, &cluster);
        return false;
    };
    // The bytes may give a field twice, as the API server never does.
    let (response, outcome) = answer(body, &cluster)
        .or_else(|| answer(whole.to_string().as_bytes(), &cluster))
        .expect("a review with a UID is answered");
    assert_eq!(response["uid"], uid);

    let request = &whole["request"];
    let (before, mut after) = (&request["object"], request["object"].clone());
    if let Some(patch) = response["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut after, &patch)
            .expect("a patch that fails would fail the user's write");
    }
    let text = |field: &str| request["kind"][field].as_str().unwrap_or_default();
    if let Some(kind) = Kinds::default().get(text("group"), text("kind")) {
        let bare = |object: &Value| {
            let unstamped = without(object.clone(), kind.template, STAMP);
            without(without(unstamped, kind.template, PINS), "", RECORD)
        };
        assert_eq!(
            bare(&after),
            bare(before),
            "only the stamp, the pins and the record change"
        );

        let (old, new) = (
            kind.template_of(&request["oldObject"]),
            kind.template_of(before),
        );
        // No pod can be made from a template whose stamp is not text.
        let stamp = old.map_or(&Value::Null, |template| {
            &template["metadata"]["annotations"][STAMP]
        });
        if request["operation"] == "UPDATE" && old == new && (stamp.is_string() || stamp.is_null())
        {
            assert_eq!(
                kind.template_of(&after),
                new,
                "an update that would restart nothing still does not"
            );
        }
        if request["operation"] == "UPDATE" && request["options"]["fieldManager"] == MANAGER {
            assert_eq!(after, *before, "the daemon's writes pass");
        }
        if let Some(record) = after["metadata"]["annotations"][RECORD]
            .as_str()
            .filter(|_| outcome == Outcome::Stamped)
        {
            assert!(
                Stored::parse(Some(record)).record().is_some(),
                "the record that it writes can be read"
            );
        }
    }

    if Review::parse(body)
        .is_ok_and(|review| review.heading.creates_pod() && review.objects.is_some())
    {
        check_pins(before, &after);
    }

    whole["request"]["object"] = after;
    let (again, _) =
        answer(whole.to_string().as_bytes(), &cluster).expect("a second pass is answered");
    assert_eq!(again["patch"], Value::Null, "a second pass changes nothing");
    response["patch"].is_string()
}

/// A pod with valid pins comes out pinned, and any other pod keeps its labels.
fn check_pins(before: &Value, after: &Value) {
    let pins = Pins::of(before).unwrap_or_default();
    let labels = &before["metadata"]["labels"];
    if pins.is_empty() {
        assert_eq!(after["metadata"]["labels"], *labels, "it is not marked");
        return;
    }
    assert_eq!(Pins::of(after).as_ref(), Ok(&pins), "its pins stay");
    assert!(pin::pod::is_marked(after) || !(labels.is_object() || labels.is_null()));
    let mut again = after.clone();
    pin::pod::rewrite(&mut again, &pins);
    assert_eq!(
        again, *after,
        "no reference is left, not even the sidecar's"
    );
}

/// The reply's `response`, or `None` for an HTTP error.
fn answer(body: &[u8], cluster: &Value) -> Option<(Value, Outcome)> {
    let Review {
        uid,
        heading,
        objects,
    } = Review::parse(body).ok()?;
    let rules: Rules = serde_json::from_value(cluster["flags"].clone()).unwrap_or_default();
    let kinds = Kinds::default();
    let stamp = |opened: Opened| {
        let scope = cluster
            .get("namespace")
            .map(|namespace| Scope::read(Some(namespace)));
        let managed =
            match opened.with_scope(scope.ok_or_else(|| "timed out".to_owned()), &rules, &kinds) {
                Step::Done(decision) => return decision,
                Step::Next(managed) => managed,
            };
        let readings = managed
            .sources()
            .map(|id| (id.clone(), reading(id, cluster)))
            .collect();
        let key = cluster["key"]
            .as_str()
            .and_then(|key| Key::new(key.as_bytes()));
        managed.with_sources(
            &readings,
            &key.map(|key| Keyring::new(Ok(key))).unwrap_or_default(),
        )
    };
    let decision = match webhook::open(&heading, objects, &rules, &kinds, &FLAGS.sidecar) {
        Step::Done(decision) => decision,
        Step::Next(opened) => stamp(opened),
    };

    let response =
        serde_json::from_str::<Value>(&review::reply(&uid, &decision)).unwrap()["response"].take();
    assert_eq!(response["allowed"], true);
    for warning in response["warnings"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|warning| warning.as_str().unwrap())
    {
        assert!(
            warning.chars().count() <= 256 && !warning.contains(char::is_control),
            "{warning:?}"
        );
    }
    let leaks = |text: &str| text.contains(PASSWORD);
    assert!(
        !leaks(&json!([decision.patch, decision.warnings]).to_string())
            || leaks(&String::from_utf8_lossy(body))
    );
    Some((response, decision.outcome))
}

fn reading(id: &SourceId, cluster: &Value) -> Reading {
    let mut object = match cluster.get(id.to_string()) {
        None => return Reading::Absent,
        Some(object) if object.is_object() => object.clone(),
        Some(_) => return Reading::Failed("timed out".to_owned()),
    };
    if id.kind() == SourceKind::Secret {
        object["stringData"] = json!({ "password": PASSWORD });
    }
    Content::read(id.kind(), &object).map_or_else(Reading::Failed, |content| {
        Reading::Present(Arc::new(content))
    })
}
