//! Fixed vectors. What a release has stored must read the same in every later one, so these never change.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    admission::{admitted, web},
    id, keyring, seeded,
};
use crate::{
    record::{Digests, Entry, Stored, stamp},
    source::{Content, Keys, SourceKind},
};

const RECORD: &str = concat!(
    r#"{"v":1,"sources":{"configmap/app":{"digest":"0123","only":["a"]},"configmap/late":{"digest":null},"#,
    r#""secret/db":{"digest":"4567","key":"89ab","except":["b"]},"secretproviderclass/vault":{"digest":"cd","seen":["ef"]}},"#,
    r#""restart":{"at":"2030-01-07T12:00:05.25Z","since":"2030-01-07T12:00:00Z","strategy":"evict","#,
    r#""sources":["secret/db"],"template":"0a1b","streak":2,"unfinished":"2030-01-07T11:00:00Z"},"#,
    r#""task":{"strategy":"evict","cutoff":"2030-01-07T12:00:01Z","note":"n"},"#,
    r#""trial":{"since":"2030-01-07T12:00:05Z","sources":{"secret/db":"4567"},"verdict":"failed","failure":"f"},"#,
    r#""waiting":{"since":"2030-01-07T12:01:00Z","made":"2030-01-07T12:00:59Z","sources":["configmap/app"],"cause":"halt","#,
    r#""reason":"r","until":"2030-01-07T12:02:00Z","forced":"f","#,
    r#""halt":{"since":"2030-01-07T12:01:00Z","source":"configmap/app","culprit":"Deployment/a","namespace":"other"},"#,
    r#""reported":{"content":"ab","template":"0a1b","at":"2030-01-07T12:01:00Z"}},"#,
    r#""driver":{"group":"argoproj.io","kind":"Rollout","name":"web"},"#,
    r#""rules":{"unlabelled":"all"},"fromALaterRelease":[1]}"#,
);

/// A record with every field that judging and the search for restart loops keep.
const JUDGED: &str = concat!(
    r#"{"v":1,"sources":{"configmap/app":{"digest":"4567"}},"#,
    r#""trial":{"since":"2030-01-07T12:00:05Z","sources":{"configmap/app":"4567"},"verdict":"passed"},"#,
    r#""watch":{"since":"2030-01-07T12:00:05Z","template":"0a1b","release":true,"#,
    r#""sources":{"configmap/app":{"before":{"digest":"0123"},"until":"2030-01-07T12:10:30Z"}},"#,
    r#""timeout":900,"unstaged":true,"stalled":true,"lasted":40},"#,
    r#""unjudged":{"before":{"configmap/app":{"digest":"0123"}},"release":true},"#,
    r#""echo":{"lag":150,"count":3,"waited":5,"varied":true,"scheduled":true,"stopped":true}}"#,
);

#[test]
fn a_record_under_judgement_reads_and_writes_back_whole() {
    let stored = Stored::parse(Some(JUDGED));
    let record = stored.record().unwrap();
    assert_eq!(record.encode(), JUDGED);
    // An unknown field is written back too, so these show that each one was understood.
    let (watch, unjudged, echo) = (
        record.watch().unwrap(),
        record.unjudged().unwrap(),
        record.echo().unwrap(),
    );
    assert!(watch.release && watch.unstaged && watch.stalled && unjudged.release);
    assert!(echo.varied && echo.scheduled && echo.stopped);
    assert_eq!(watch.lasted, Some(40));
    assert_eq!(watch.until(), "2030-01-07T12:10:30Z".parse().ok());
    let app = id("configmap/app");
    assert_eq!(watch.before(&app), unjudged.before.get(&app));
}

#[test]
fn a_watch_that_the_first_release_left_behind_is_ignored() {
    let mut record: Value = serde_json::from_str(JUDGED).unwrap();
    record["trial"]["since"] = "2030-01-08T09:00:00Z".into();
    let stored = Stored::parse(Some(&record.to_string()));
    assert!(stored.record().unwrap().watch().is_none());
}

#[test]
fn digests_and_the_stamp_have_fixed_values() {
    let (content, keys) = (Content::from_values([("a", "1"), ("b", "2")]), keyring(7));
    let key = keys.current.as_ref().ok();
    let digest = |source: &str, keys: &Keys| content.digest(&id(source), keys, key).unwrap();
    assert_eq!(key.unwrap().id(), "d99af853");
    assert_eq!(
        digest("configmap/app", &Keys::all()),
        "978414b51f6c34028904bee7db033b9e"
    );
    assert_eq!(
        digest("configmap/app", &Keys::only(["a", "absent"])),
        "fa10d808763b5821a7a0986ddd01a41f"
    );
    assert_eq!(
        digest("secret/db", &Keys::all()),
        "4e74d0c8b1414d9de20022450c4bb04a"
    );
    assert_eq!(digest("secret/db", &Keys::only(["absent"])), "empty");

    let entry = |source| {
        (
            id(source),
            Entry {
                digest: Some(digest(source, &Keys::all())),
                ..Entry::default()
            },
        )
    };
    assert_eq!(
        stamp(&Digests::from_iter([
            entry("secret/db"),
            entry("configmap/app")
        ])),
        "7878aba93733d228"
    );
    assert_eq!(stamp(&Digests::new()), "e3b0c44298fc1c14");
}

#[test]
fn a_record_with_every_field_reads_and_writes_back_whole() {
    assert_eq!(
        Stored::parse(Some(RECORD)).record().unwrap().encode(),
        RECORD
    );
}

/// A record from a later release, with a new field in every part and a new value for every enum.
fn later_record() -> Value {
    let mut record: Value = serde_json::from_str(RECORD).unwrap();
    record["undo"] = json!({"to": "3", "template": "0a1b"});
    record["sources"]["vault/db"] = json!({"digest": "ab"});
    record["rules"]["reloader"] = json!({});
    let parts = [
        "/sources/configmap~1app",
        "/restart",
        "/task",
        "/trial",
        "/waiting",
        "/waiting/halt",
        "/waiting/reported",
        "/driver",
        "/undo",
        "/rules",
        "/rules/reloader",
    ];
    for part in parts {
        record.pointer_mut(part).unwrap()["later"] = json!({"of": part});
    }
    for value in [
        "/restart/strategy",
        "/task/strategy",
        "/trial/verdict",
        "/waiting/cause",
        "/rules/unlabelled",
    ] {
        *record.pointer_mut(value).unwrap() = "later".into();
    }
    record["restart"]["sources"] = json!(["secret/db", "vault/db"]);
    record
}

#[test]
fn what_a_later_release_added_reads_and_writes_back_at_every_depth() {
    let later = later_record();
    let stored = Stored::parse(Some(&later.to_string()));
    assert_eq!(json!(stored.record().unwrap()), later);
}

#[test]
fn what_a_later_release_added_survives_a_release_of_the_workload() {
    let mut old = admitted(&web("1"), None, Some("a"));
    let annotation = crate::workload::RECORD;
    let read = |object: &Value| {
        serde_json::from_str::<Value>(
            object["metadata"]["annotations"][annotation]
                .as_str()
                .unwrap(),
        )
        .unwrap()
    };
    let mut later = later_record();
    later["sources"]["secret/db"] = read(&old)["sources"]["secret/db"].take();
    later["sources"]["secret/db"]["later"] = 1.into();
    old["metadata"]["annotations"][annotation] = later.to_string().into();

    let rewritten = read(&admitted(&web("2"), Some(&old), Some("a")));
    assert!(
        rewritten["sources"]["configmap/app"].is_null(),
        "the record was rewritten"
    );
    for part in [
        "/sources/secret~1db",
        "/sources/vault~1db",
        "/restart",
        "/task",
        "/trial",
        "/driver",
        "/undo",
        "/rules",
    ] {
        assert_eq!(rewritten.pointer(part), later.pointer(part), "{part}");
    }
}

#[test]
fn a_newer_format_is_told_from_a_broken_record() {
    assert_eq!(
        Stored::parse(Some(r#"{"v":2,"sources":"anything"}"#)),
        Stored::Newer(2)
    );
    for broken in [
        "",
        "{}",
        "[",
        r#"{"v":0,"sources":{}}"#,
        r#"{"v":1,"sources":{"secret/../x":{"digest":"0"}}}"#,
    ] {
        assert_eq!(Stored::parse(Some(broken)), Stored::Corrupt, "{broken}");
    }
}

#[test]
fn a_secret_has_no_digest_without_a_key_and_another_with_each() {
    let content = Content::from_values([("password", "hunter2")]);
    let digest = |source, byte| {
        content.digest(
            &id(source),
            &Keys::all(),
            keyring(byte).current.as_ref().ok(),
        )
    };
    assert_eq!(content.digest(&id("secret/db"), &Keys::all(), None), None);
    assert_ne!(digest("secret/db", 1), digest("secret/db", 2));
    assert_ne!(digest("secret/db", 1), digest("secret/copy", 1));
}

#[test]
fn only_the_bytes_count_however_they_are_spelt() {
    let hash = |kind, object| Content::read(kind, &object).unwrap().hash(&Keys::all());
    let text = hash(
        SourceKind::ConfigMap,
        json!({"data": {"k": "v"}, "metadata": {"labels": {"a": "b"}}}),
    );
    assert_eq!(
        text,
        hash(SourceKind::ConfigMap, json!({"binaryData": {"k": "dg=="}}))
    );
    assert_eq!(
        text,
        hash(
            SourceKind::Secret,
            json!({"data": {"k": "eA=="}, "stringData": {"k": "v"}})
        )
    );
}

proptest! {
    #![proptest_config(seeded())]

    // The alphabet is tiny, so that a key's end is often mistakable for a value's start.
    #[test]
    fn a_digest_ignores_order_and_differs_when_content_does(
        one in prop::collection::btree_map("[ab]{1,2}", "[ab=;]{0,2}", 0..3),
        other in prop::collection::btree_map("[ab]{1,2}", "[ab=;]{0,2}", 0..3),
    ) {
        let keys = keyring(1);
        for source in [id("configmap/x"), id("secret/x")] {
            let digest = |content: Content| content.digest(&source, &Keys::all(), keys.current.as_ref().ok()).unwrap();
            let forwards = digest(Content::from_values(one.clone()));
            prop_assert_eq!(&forwards, &digest(Content::from_values(one.clone().into_iter().rev())));
            prop_assert_eq!(forwards == digest(Content::from_values(other.clone())), one == other);
        }
    }

    #[test]
    fn a_damaged_record_never_panics(at in 0..RECORD.len(), text in "[0-9a-z\":,{}\\[\\]-]{0,4}", cut in 0..4_usize) {
        let damaged = format!("{}{text}{}", &RECORD[..at], &RECORD[(at + cut).min(RECORD.len())..]);
        if let Stored::Valid(record) = Stored::parse(Some(&damaged)) {
            prop_assert_eq!(Stored::parse(Some(&record.encode())), Stored::Valid(record));
        }
    }
}

#[test]
fn a_failed_command_and_a_metric_read_and_write_back_whole() {
    let text = concat!(
        r#"{"v":1,"sources":{},"trial":{"since":"2030-01-07T12:00:00Z","sources":{},"verdict":"running"},"#,
        r#""watch":{"since":"2030-01-07T12:00:00Z","template":"0a","sources":{},"timeout":900,"#,
        r#""metric":{"ignored":true,"problem":"no data","overdue":true,"later":1}},"#,
        r#""checks":{"command":{"of":"0a1b","words":"exited with 1","excused":true,"later":1}}}"#,
    );
    assert_eq!(
        crate::record::Stored::parse(Some(text))
            .record()
            .unwrap()
            .encode(),
        text
    );
}
