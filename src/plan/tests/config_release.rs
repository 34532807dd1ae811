//! Releases that only bring config: which writes those are, what they keep, and how long they wait.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    deployments, id,
    pinning::{admit, holding, web},
    present, subject,
};
use crate::{
    plan::RolloutStep,
    record::{Deferral, Record},
    workload::{
        Kind, PINS, RECORD,
        template::{Write, classify, is_renamed},
    },
};

type Template<'a> = &'a dyn Fn(&str, &str) -> Value;

const WRITTEN: &str = "2030-01-01T00:00:00Z";

fn at(seconds: i64) -> Timestamp {
    WRITTEN.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

fn record(object: &Value) -> Record {
    subject(object).stored.record().unwrap().clone()
}

fn pins(object: &Value) -> &Value {
    &object["spec"]["template"]["metadata"]["annotations"][PINS]
}

/// The Deployment once it is healthy on these `readings`.
fn running(manifest: &Value, readings: &crate::source::Readings) -> Value {
    let (mut live, _) = admit(manifest, None, readings, &[]);
    live["metadata"]["uid"] = "u".into();
    live["metadata"]["managedFields"] =
        json!([{"time": WRITTEN, "fieldsV1": {"f:spec": {"f:template": {}}}}]);
    live["spec"]["replicas"] = 2.into();
    live["status"] = json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2});
    live
}

fn with_checksum(live: &Value) -> Value {
    let mut next = live.clone();
    next["spec"]["template"]["metadata"]["annotations"]["checksum/config"] = "new".into();
    next["metadata"]["generation"] = 9.into();
    next
}

/// A Deployment before a config release, and as the webhook has left it.
fn released(change: &Value) -> (Value, Value) {
    let mut live = running(&web(&["k"]), &holding(&[("k", "red")]));
    json_patch::merge(&mut live, change);
    let green = holding(&[("k", "green")]);
    let (after, _) = admit(&with_checksum(&live), Some(&live), &green, &[]);
    (live, after)
}

#[test]
fn only_checksums_hashed_names_and_chart_labels_make_a_config_release() {
    let (a, b) = ("a".repeat(64), "b".repeat(64));
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let labelled = |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}});
    let variable = |key: &str, value: &str| json!({"spec": {"containers": [{"env": [{"name": key, "value": value}]}]}});
    let mounts = |kind: &str, name: &str| json!({"spec": {"volumes": [{"name": "v", kind: {"name": name}}]}});

    let cases: [(Template, &str, &str, &str, Write); 11] = [
        (&annotated, "checksum/config", "1", "2", Write::Config),
        (&annotated, "example.com/settings", &a, &b, Write::Config),
        (&annotated, "restartedAt", "1", "2", Write::Restart),
        (&labelled, "helm.sh/chart", "a-1", "a-2", Write::Config),
        (&labelled, "version", "1", "2", Write::Restart),
        (&variable, "CONFIG_HASH", &a, &b, Write::Config),
        (&variable, "API_TOKEN", &a, &b, Write::Release),
        (&variable, "HASH", "md5", "sha", Write::Release),
        (
            &mounts,
            "configMap",
            "app-5t2hk8mbfg",
            "app-9c7gd4h6kk",
            Write::Config,
        ),
        (
            &mounts,
            "configMap",
            "app-master",
            "app-backup",
            Write::Release,
        ),
        (
            &mounts,
            "other",
            "app-5t2hk8mbfg",
            "app-9c7gd4h6kk",
            Write::Release,
        ),
    ];
    for (template, key, old, new, write) in cases {
        let classified = classify(&template(key, old), &template(key, new));
        assert_eq!(classified, write, "{key}: {old}");
    }
    assert!(!is_renamed("one-5t2hk8mbfg", "two-9c7gd4h6kk"));
}

#[test]
fn a_release_has_its_new_config_until_a_daemon_takes_it_over() {
    let (live, after) = released(&json!({}));
    assert_ne!(pins(&after), pins(&live));
    let workload = subject(&after).workload;

    let mut taken = record(&after);
    let (stamp, earlier) = taken.take_over(&workload, at(1)).unwrap();
    assert_eq!(Some(stamp), subject(&live).workload.stamp);
    assert_eq!(earlier.to_string(), *pins(&live));
    assert_eq!(taken.sources(), record(&live).sources());
    assert!(taken.unjudged().is_none() && taken.describes_pins(&earlier));

    let mut late = record(&after);
    assert_eq!(late.take_over(&workload, at(10)), None);
    assert_eq!(late.follow_deferral(false, at(10)), None);
    assert!(late.deferral().is_none() && late.unjudged().is_some());
}

#[test]
fn a_stateful_set_under_recreate_neither_waits_nor_jams() {
    let waits_and_jams = |strategy: &str| {
        let (_, after) = released(&json!({
            "kind": "StatefulSet",
            "spec": {"updateStrategy": {"type": strategy}},
            "status": {"readyReplicas": 2},
        }));
        let facts = Kind::known("apps", "StatefulSet").unwrap().facts(&after);
        (record(&after).deferral().is_some(), facts.jams)
    };
    assert_eq!(waits_and_jams("RollingUpdate"), (true, true));
    assert_eq!(waits_and_jams("Recreate"), (false, false));
}

#[test]
fn a_release_that_could_not_be_given_its_turn_does_not_wait() {
    for change in [
        json!({"status": {"availableReplicas": 1}}),
        json!({"status": {"updatedReplicas": 1}}),
        json!({"spec": {"paused": true}}),
        json!({"metadata": {"annotations": {"restamp.dev/hold": "true"}}}),
        json!({"metadata": {"annotations": {"restamp.dev/pin": "false"}}}),
    ] {
        assert_eq!(record(&released(&change).1).deferral(), None, "{change}");
    }
    let red = holding(&[("k", "red")]);
    let live = running(&web(&["k"]), &red);
    let (after, _) = admit(&with_checksum(&live), Some(&live), &red, &[]);
    assert_eq!(record(&after).deferral(), None, "no source has changed");
}

#[test]
fn every_deferral_ends_whatever_the_daemon_does_and_whenever_it_stops() {
    let (_, after) = released(&json!({}));
    let workload = subject(&after).workload;
    for seed in 0..200 {
        let (mut rng, mut record, mut now) = (fastrand::Rng::with_seed(seed), record(&after), 0);
        for _ in 0..rng.usize(..8) {
            match rng.u8(..3) {
                0 => drop(record.take_over(&workload, at(now))),
                1 => record.prolong_deferral(),
                _ => drop(record.follow_deferral(rng.bool(), at(now))),
            }
            now += rng.i64(0..60);
        }
        let ends = record.deferral().and_then(|it| it.ends(&workload));
        assert!(ends <= Some(at(370)), "{seed}: {ends:?}");
    }
}

#[test]
fn a_controller_waits_only_with_its_rollout_and_only_for_a_time() {
    let (live, after) = released(&json!({}));
    let owned = |kind: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "u", "controller": true}]);
    let set = |replicas: u64| json!({"metadata": {"ownerReferences": owned("Deployment")}, "spec": {"replicas": replicas}});
    let creates = RolloutStep::of_replica_set(&set(1), &Value::Null).unwrap();
    assert_eq!(creates.owner.kind, deployments());
    assert!(creates.refusal(&after, at(14)).is_some());
    assert_eq!(creates.refusal(&after, at(15)), None);
    assert_eq!(creates.refusal(&live, at(0)), None);
    assert_eq!(RolloutStep::of_replica_set(&set(5), &set(2)), None);
    assert_eq!(RolloutStep::of_replica_set(&set(1), &set(2)), None);

    let mut late = set(0);
    late["metadata"]["annotations"] = after["metadata"]["annotations"].clone();
    late["spec"]["template"] = live["spec"]["template"].clone();
    for old in [Value::Null, set(2)] {
        let step = RolloutStep::of_replica_set(&late, &old).unwrap();
        assert!(step.refusal(&live, at(1)).is_some(), "it was withdrawn");
        assert_eq!(step.refusal(&after, at(15)), None);
    }

    let empties = RolloutStep::of_replica_set(&set(0), &set(2)).unwrap();
    assert!(empties.refusal(&after, at(0)).is_some());
    let mut off = after.clone();
    off["spec"]["replicas"] = 0.into();
    assert_eq!(empties.refusal(&off, at(0)), None);

    let waits = |index: &str, conditions: &[&str]| {
        let conditions: Vec<_> = (conditions
            .iter()
            .map(|it| json!({"type": it, "status": "True"})))
        .collect();
        let labels = json!({"apps.kubernetes.io/pod-index": index});
        let metadata = json!({"ownerReferences": owned("StatefulSet"), "labels": labels});
        let pod = json!({"metadata": metadata, "status": {"conditions": conditions}});
        RolloutStep::of_deleted_pod(&pod).is_some_and(|it| it.refusal(&after, at(0)).is_some())
    };
    assert!(waits("1", &["Ready"]));
    assert!(!waits("2", &["Ready"]), "the set is being scaled down");
    assert!(!waits("1", &[]) && !waits("1", &["Ready", "DisruptionTarget"]));
}

#[test]
fn a_rollout_that_began_while_the_webhook_was_down_is_not_left_half_way() {
    let (_, mut after) = released(&json!({}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "u", "controller": true});
    let set = |replicas: u64| json!({"metadata": {"ownerReferences": [owner]}, "spec": {"replicas": replicas}});
    let creates = RolloutStep::of_replica_set(&set(2), &Value::Null).unwrap();
    let empties = RolloutStep::of_replica_set(&set(0), &set(1)).unwrap();

    after["status"] = json!({"replicas": 3, "updatedReplicas": 0});
    assert!(empties.refusal(&after, at(0)).is_some(), "it was scaled up");
    after["status"] = json!({"replicas": 3, "updatedReplicas": 2});
    assert_eq!(empties.refusal(&after, at(0)), None);

    // Under Recreate the old pods are gone by the time that the new ReplicaSet is made.
    after["spec"]["strategy"] = json!({"type": "Recreate"});
    after["status"] = json!({"replicas": 2, "updatedReplicas": 2});
    assert!(empties.refusal(&after, at(0)).is_some());
    assert_eq!(creates.refusal(&after, at(0)), None);
}

#[test]
fn a_renamed_source_has_a_way_back_under_its_new_name() {
    let named = |object: &Value, from: &str, to: &str| -> Value {
        let mut renamed = object.clone();
        let spec = object["spec"]["template"]["spec"]
            .to_string()
            .replace(from, to);
        renamed["spec"]["template"]["spec"] = serde_json::from_str(&spec).unwrap();
        renamed
    };
    let (old, new) = ("app-5t2hk8mbfg", "app-9c7gd4h6kk");
    let holds =
        |name: &str, value| [(id(&format!("configmap/{name}")), present(&[("k", value)]))].into();
    let first = named(&web(&["k"]), "\"app\"", &format!("{old:?}"));
    let live = running(&first, &holds(old, "red"));
    let next = named(&live, old, new);
    let (after, _) = admit(&next, Some(&live), &holds(new, "green"), &[("k", "red")]);

    let red_under_new_name = running(&named(&first, old, new), &holds(new, "red"));
    let good: Vec<_> = record(&after).good_pins().collect();
    let wanted: Vec<_> = subject(&red_under_new_name).pins().iter().collect();
    assert_eq!(good, wanted);
    assert!(
        matches!(record(&after).deferral(), Some(Deferral::Asked { pins, .. }) if pins == self::pins(&red_under_new_name))
    );
    assert!(
        !after["metadata"]["annotations"][RECORD]
            .as_str()
            .unwrap()
            .contains(old)
    );
}
