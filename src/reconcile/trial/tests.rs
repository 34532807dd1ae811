//! What a pod's status says about its config, for statuses as kubelet writes them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Judgement, Look, Observation, Periods};
use crate::{
    plan::judge::Judge,
    record::{Stored, UsualStart},
    workload::{Facts, Pod, Predecessor, Trouble, inherit_exits},
};

/// This many seconds after the delivery, at which the pod was made.
fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

fn running(since: i64) -> Value {
    json!({"running": {"startedAt": at(since)}})
}

fn ended(from: i64, to: i64, reason: &str) -> Value {
    let code = u8::from(reason != "Completed");
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": at(from), "finishedAt": at(to)}})
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

/// A pod that has been unready `since` then, with these init containers and this app.
fn unready(since: i64, inits: &[Value], app: &Value) -> Pod {
    let ready = json!({"type": "Ready", "status": "False", "reason": "ContainersNotReady", "lastTransitionTime": at(since)});
    Pod::read(&json!({
        "metadata": {"name": "web", "uid": "1", "creationTimestamp": at(0)},
        "status": {"conditions": [ready], "initContainerStatuses": inits, "containerStatuses": [app]},
    }))
    .unwrap()
}

/// The verdict at `now` on a workload with this pod, whose failure window lasts 600 seconds.
fn judge(pod: &Pod, now: i64) -> Judgement {
    let record = json!({
        "v": 2,
        "sources": {},
        "phase": {"name": "watched", "since": at(0), "template": "", "sources": {"configmap/a": {"until": at(600)}}, "timeout": 900},
    });
    let stored = Stored::parse(Some(&record.to_string()));
    let record = stored.record().unwrap();
    let seen = Observation {
        trial: record.trial().unwrap(),
        phase: record.phase(),
        judge: Judge {
            since: at(0),
            timeout: Duration::from_mins(15),
            usual: UsualStart::default(),
        },
        shared_trouble: None,
        lone_exit: None,
        rejects_live: false,
        reloaded: false,
        facts: &Facts::default(),
        look: Some(Look {
            at: at(now),
            new: vec![pod],
            control: Vec::new(),
            blind: false,
            up_to_date: true,
        }),
        samples: None,
        logged: super::Logged::Nothing,
        began: at(0),
        delivering: false,
        behind: false,
        reverted: false,
        turned_back: false,
        periods: Periods {
            soak: Duration::from_secs(15),
            failure_window: Duration::from_mins(10),
            rollout_timeout: Duration::from_mins(15),
        },
    };
    seen.judge(&mut None, at(now))
}

fn has_failed(pod: &Pod, now: i64) -> bool {
    matches!(judge(pod, now), Judgement::Failed(_))
}

#[test]
fn a_pod_has_not_started_while_only_its_init_containers_and_sidecars_have() {
    let app = json!({"state": waiting("PodInitializing", "")});
    for state in [ended(1, 2, "Completed"), running(1)] {
        let pod = unready(0, &[json!({"ready": true, "state": state})], &app);
        assert_eq!((pod.trouble, pod.setting_up), (None, true));
    }
    let hanging = unready(0, &[json!({"state": running(1)})], &app);
    assert!(!has_failed(&hanging, 900) && has_failed(&hanging, 901));
}

#[test]
fn a_config_error_is_the_configs_unless_kubelet_could_not_fetch_it() {
    let with = |message| {
        unready(
            0,
            &[],
            &json!({"state": waiting("CreateContainerConfigError", message)}),
        )
    };
    assert!(has_failed(
        &with("couldn't find key a in ConfigMap shop/app"),
        1
    ));
    let slow = with("failed to sync secret cache: timed out waiting for the condition");
    assert!(matches!(slow.trouble, Some(Trouble::Blocked(_))));
}

#[test]
fn a_container_that_cannot_be_made_has_failed_unless_its_image_or_its_runtime_is_the_cause() {
    let fails = |reason, message| {
        has_failed(
            &unready(0, &[], &json!({"state": waiting(reason, message)})),
            1,
        )
    };
    assert!(fails(
        "CreateContainerError",
        "failed to generate spec: value of an environment variable has a nul byte"
    ));
    assert!(!fails("CreateContainerError", "context deadline exceeded"));
    for reason in ["ImageInspectError", "SignatureValidationFailed"] {
        let pod = unready(0, &[], &json!({"state": waiting(reason, "")}));
        assert!(matches!(pod.trouble, Some(Trouble::Blocked(_))), "{reason}");
    }
}

#[test]
fn an_exit_that_a_restart_rule_names_is_no_crash() {
    let crash = |operator: &str, code: u8| {
        let rule =
            json!({"action": "Restart", "exitCodes": {"operator": operator, "values": [code]}});
        let app = json!({"name": "app", "state": waiting("CrashLoopBackOff", ""), "lastState": ended(8, 9, "Error"), "restartCount": 2});
        let pod = Pod::read(&json!({
            "metadata": {"name": "web", "uid": "1", "creationTimestamp": at(0)},
            "spec": {"containers": [{"name": "app", "restartPolicyRules": [rule]}]},
            "status": {"containerStatuses": [app]},
        }));
        pod.unwrap().crash(at(10)).is_some()
    };
    assert_eq!(
        [crash("In", 1), crash("In", 42), crash("NotIn", 0)],
        [false, true, true]
    );
}

#[test]
fn a_pod_that_keeps_being_restarted_as_a_whole_has_crashed() {
    let crash = |operator: &str, restarts: u8, now: i64| {
        let rule = json!({"action": "RestartAllContainers", "exitCodes": {"operator": operator, "values": [0]}});
        let last = json!({"terminated": {"exitCode": 137, "reason": "RestartingAllContainers"}});
        let app = json!({"name": "app", "ready": true, "state": running(30), "lastState": last, "restartCount": restarts});
        let pod = Pod::read(&json!({
            "metadata": {"name": "web", "uid": "1", "creationTimestamp": at(0)},
            "spec": {"containers": [{"name": "app", "restartPolicyRules": [rule]}]},
            "status": {"startTime": at(0), "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [app]},
        }));
        pod.unwrap().crash(at(now)).is_some()
    };
    assert!(crash("NotIn", 3, 35));
    assert!(!crash("NotIn", 1, 35), "one exit can have any cause");
    assert!(!crash("NotIn", 3, 100), "it has recovered");
    assert!(!crash("In", 3, 35), "the exits are intended");
}

#[test]
fn pods_that_end_one_after_another_are_a_crash_loop() {
    let pod = |set: &str, created: i64, phase: &str, state: Value| {
        json!({
            "metadata": {"name": "web", "uid": "1", "creationTimestamp": at(created), "labels": {"pod-template-hash": set}},
            "spec": {"containers": [{"name": "app", "restartPolicy": "Never"}]},
            "status": {"phase": phase, "containerStatuses": [{"name": "app", "state": state}]},
        })
    };
    let failed = |set, from| pod(set, from, "Failed", ended(from, from + 5, "Error"));
    let crash = |earlier: &[Value], replicas: usize| {
        let ended: Vec<_> = earlier.iter().filter_map(Predecessor::read).collect();
        let mut pods = vec![Pod::read(&pod("new", 12, "Running", running(13))).unwrap(); replicas];
        inherit_exits(&mut pods, &ended);
        pods[0].crash(at(14)).is_some()
    };
    let twice = [failed("new", 0), failed("new", 6)];
    assert!(crash(&twice, 1));
    assert!(!crash(&twice, 2), "each replica has exited once");
    assert!(!crash(&[failed("old", 0), failed("new", 6)], 1));
    assert!(!crash(&[failed("new", -900), failed("new", 6)], 1));
    let mut evicted = twice;
    evicted[0]["status"]["reason"] = "Evicted".into();
    assert!(!crash(&evicted, 1));
}

#[test]
fn a_pod_starts_afresh_after_its_nodes_reboot() {
    let fell = ended(1, 290, "Unknown");
    let down = unready(100, &[], &json!({"state": fell}));
    assert!(!has_failed(&down, 295));
    let app = json!({"state": running(300), "lastState": fell, "restartCount": 1});
    assert!(!has_failed(&unready(100, &[], &app), 400));
}

#[test]
fn one_exit_of_an_app_that_starts_slowly_blames_no_config() {
    let app =
        json!({"state": running(121), "lastState": ended(1, 120, "OOMKilled"), "restartCount": 1});
    let pod = unready(120, &[], &app);
    assert!(!has_failed(&pod, 120 + 90));
    assert!(has_failed(&pod, 120 + 119 + 45), "it never got ready again");
}

#[test]
fn pods_that_each_exit_once_at_the_same_age_have_failed() {
    let judge = Judge {
        since: at(0),
        timeout: Duration::from_mins(15),
        usual: UsualStart::default(),
    };
    let exited = |from, to| {
        let app =
            json!({"state": running(to), "lastState": ended(from, to, "Error"), "restartCount": 1});
        Pod {
            created: at(from),
            ..unready(to, &[], &app)
        }
    };
    let first = judge.lone_exit(None, &[&exited(1, 46)], at(47));
    // The exit is remembered when its pod is gone, unless a run has been far longer.
    assert_eq!(judge.lone_exit(first, &[&exited(50, 96)], at(97)), first);
    assert_eq!(judge.lone_exit(first, &[&exited(1, 46)], at(130)), None);

    let repeats = |pod| judge.repeats(&first.unwrap(), &pod).map(|it| it.began);
    assert_eq!(repeats(exited(50, 96)), Some(at(46)));
    assert_eq!(repeats(exited(2, 47)), None, "one blip may have ended both");
    assert_eq!(repeats(exited(50, 70)), None);
}

#[test]
fn two_exits_are_a_loop_only_if_they_are_close() {
    let with = |last_run| {
        let app = json!({"state": running(700), "lastState": last_run, "restartCount": 2});
        unready(690, &[], &app).crash(at(701))
    };
    assert_eq!(with(ended(650, 690, "Error")), Some("CrashLoopBackOff"));
    assert_eq!(with(ended(10, 690, "Error")), None);
}

#[test]
fn content_is_not_good_while_a_pod_that_it_lost_within_the_window_is_unready() {
    let lost_at = |since| unready(since, &[], &json!({"state": running(1)}));
    assert_eq!(
        judge(&lost_at(590), 600),
        Judgement::Undecided(Some(at(635)))
    );
    assert!(has_failed(&lost_at(590), 635));
    assert_eq!(judge(&lost_at(601), 700), Judgement::Good);
}
