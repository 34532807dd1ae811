//! Each strategy delivers a change once, even if the daemon is killed between any two of its writes.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use restamp_kit::{
    Namespace, Object, STAMP, Server, Value, config_map, cron_job, deployment, job, json,
    pki::Authority, receiver::Receiver, rule, stateful_set, until,
};

use crate::{
    App, adopt,
    kinds::{borrower, rollout, with_kinds},
    namespace,
};

const STRATEGY: &str = "restamp.dev/strategy";

/// Runs daemons one after another until `done`, killing each when it has made one write and begins the next. Returns
/// how many writes that took.
///
/// An admission webhook sees each write of the daemon's account before it lands, and refuses the fatal one.
fn killing_at_every_write(
    ns: &Namespace,
    change: impl FnOnce(),
    mut done: impl FnMut() -> bool,
) -> usize {
    let account = ns.account("daemon", &[rule("*", "*", "*")]);
    // How many writes the daemon has left, or none once it has tried one too many.
    let (budget, writes) = (Arc::new(Mutex::new(Some(1))), Arc::new(AtomicUsize::new(0)));
    let (left, count) = (Arc::clone(&budget), Arc::clone(&writes));
    let (authority, last) = (Authority::generate(), Mutex::new(Value::Null));
    let gate = Receiver::start(Some(&authority.issue()), move |request| {
        let review: Value = serde_json::from_slice(&request.body).unwrap();
        let (request, mut left) = (&review["request"], left.lock().unwrap());
        let object = &request["object"];
        let write = json!([
            request["name"],
            request["operation"],
            object["spec"],
            object["metadata"]["annotations"]
        ]);
        // A new daemon may repeat the last write of the old one, which is the point.
        if left.is_some() && *last.lock().unwrap() != write {
            *left = left.and_then(|left: u32| left.checked_sub(1));
            if left.is_some() {
                count.fetch_add(1, Ordering::SeqCst);
                *last.lock().unwrap() = write;
            }
        }
        let response = json!({"uid": review["request"]["uid"], "allowed": left.is_some()});
        (
            200,
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
                .to_string()
                .into(),
        )
    });
    let resources = |groups: Value, resources: Value| json!({"operations": ["*"], "apiGroups": groups, "apiVersions": ["*"], "resources": resources});
    let rules = [
        resources(
            json!(["apps", "batch", "argoproj.io"]),
            json!([
                "deployments",
                "statefulsets",
                "jobs",
                "cronjobs",
                "rollouts"
            ]),
        ),
        resources(json!([""]), json!(["pods/eviction"])),
    ];
    let daemons =
        [json!({"name": "daemon", "expression": "request.userInfo.username.endsWith(':daemon')"})];
    let _gate = ns.register(
        "gate",
        &gate.url(),
        &authority.pem(),
        &json!({"rules": rules, "matchConditions": daemons, "reinvocationPolicy": "Never"}),
    );

    change();
    for _ in 0..40 {
        let daemon: Server = ns
            .launch("daemon")
            .args(["-n", ns.name()])
            .account(&account)
            .spawn();
        let mut finished = false;
        until("the next write, or the end", || {
            finished = done();
            finished || budget.lock().unwrap().is_none()
        });
        drop(daemon);
        if finished {
            return writes.load(Ordering::SeqCst);
        }
        *budget.lock().unwrap() = Some(1);
    }
    panic!("forty daemons did not finish it");
}

/// A source, and `workload` adopted as its reader by a daemon that has gone again.
fn adopted(ns: &Namespace, workload: impl FnOnce(&Object) -> Object) -> (Object, Object) {
    let config = config_map("settings", &[("colour", "red")]);
    let (_daemon, workload) = (ns.daemon(), workload(&config));
    adopt(ns, &[&config, &workload]);
    (config, ns.get(&workload))
}

/// Whether a delivery has been recorded, and has no steps left.
fn delivered(ns: &Namespace, workload: &Object) -> bool {
    let record = ns
        .find(workload)
        .and_then(|live| serde_json::from_str::<Value>(live.record()?).ok());
    record.is_some_and(|record| record["restart"].is_object() && record["task"].is_null())
}

/// A daemon that is left alone finds nothing more to do.
fn nothing_follows(ns: &Namespace) {
    let daemon = ns.daemon();
    ns.barrier();
    assert!(
        !daemon
            .log()
            .lines()
            .any(|line| line.contains("Restarted") && !line.contains("barrier")),
        "{}",
        daemon.log()
    );
}

fn uids(objects: &[Object]) -> Vec<Value> {
    objects
        .iter()
        .map(|object| object["metadata"]["uid"].clone())
        .collect()
}

#[test]
fn rollout_and_restart_are_one_write() {
    for strategy in ["rollout", "restart"] {
        let ns = with_kinds();
        let (config, web) = adopted(&ns, |config| {
            rollout("web", config).annotate(STRATEGY, strategy)
        });
        assert_eq!(
            killing_at_every_write(
                &ns,
                || ns.set(&config, "colour", "green"),
                || delivered(&ns, &web)
            ),
            1
        );
        nothing_follows(&ns);
        assert_eq!(ns.get(&web)["metadata"]["generation"], 2);
    }
}

#[test]
fn restart_with_a_workload_ref_survives_a_kill_at_every_write() {
    let ns = with_kinds();
    let runner = ns.create(&borrower("web", &deployment("web")).annotate(STRATEGY, "restart"));
    let (config, holder) = adopted(&ns, |config| deployment("web").env_from(config));
    assert!(
        killing_at_every_write(
            &ns,
            || ns.set(&config, "colour", "green"),
            || delivered(&ns, &holder)
        ) >= 3
    );
    nothing_follows(&ns);
    let live = ns.get(&runner);
    assert!(
        live["spec"]["restartAt"].is_string() && live["metadata"]["generation"] == 2,
        "{live:?}"
    );
    assert_eq!(ns.rollouts(&holder), 1);
}

#[test]
fn trigger_makes_one_job_as_kubectl_would_despite_a_kill_at_every_write() {
    let ns = namespace();
    let name = "n".repeat(52);
    let (config, cron) = adopted(&ns, |config| {
        let labelled = cron_job(&name)
            .with("/spec/jobTemplate/metadata/labels/team", "a")
            .with("/spec/suspend", true);
        labelled.env_from(config).annotate(STRATEGY, "trigger")
    });
    let quiet = ns.create(&cron_job("quiet").env_from(&config));
    assert!(
        killing_at_every_write(
            &ns,
            || ns.set(&config, "colour", "green"),
            || delivered(&ns, &cron)
        ) >= 3
    );
    nothing_follows(&ns);
    let [ours] = &ns.list("batch/v1", "Job")[..] else {
        panic!("not one Job")
    };

    ns.kubectl(&["create", "job", "theirs", "--from", &cron.id()])
        .succeed();
    let theirs = ns.get(&job("theirs"));
    for field in ["annotations", "labels"] {
        assert_eq!(ours["metadata"][field], theirs["metadata"][field]);
    }
    assert_eq!(ns.owned(&cron, "batch/v1", "Job").len(), 2);
    assert_eq!(ns.get(&quiet).record(), None);

    let _daemon = ns.daemon();
    ns.set(&config, "colour", "blue");
    until("a Job for the next change", || {
        ns.list("batch/v1", "Job").len() == 3
    });
}

#[test]
fn recreate_runs_the_job_once_more_and_never_loses_it_despite_a_kill_at_every_write() {
    let ns = namespace();
    let (config, before) = adopted(&ns, |config| {
        job("migrate")
            .env_from(config)
            .annotate(STRATEGY, "recreate")
    });
    let parent = ns.create(&cron_job("parent"));
    let owner = json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": "parent", "uid": parent["metadata"]["uid"]}]);
    let child = ns.create(
        &job("child")
            .env_from(&config)
            .annotate(STRATEGY, "recreate")
            .with("/metadata/ownerReferences", owner),
    );

    let mut runs = vec![before["metadata"]["uid"].clone()];
    let done = || {
        let mut jobs = ns.list("batch/v1", "Job");
        jobs.retain(|job| job.name() != "child");
        assert!(!jobs.is_empty(), "the Job is lost");
        let (originals, copies): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| job.name() == "migrate");
        assert!(copies.iter().all(|copy| copy["spec"]["suspend"] == true));
        runs.extend(uids(&originals));
        copies.is_empty() && delivered(&ns, &before)
    };
    assert!(killing_at_every_write(&ns, || ns.set(&config, "colour", "green"), done) >= 5);
    nothing_follows(&ns);
    runs.dedup();
    let after = ns.get(&before);
    assert_eq!((runs.len(), &after["spec"]["suspend"]), (2, &json!(false)));
    assert_eq!(after.template()["spec"], before.template()["spec"]);
    assert_eq!(uids(&[ns.get(&child)]), uids(&[child]));
}

#[test]
fn evict_replaces_each_pod_of_an_on_delete_set_once_despite_a_kill_at_every_write() {
    let ns = namespace();
    let (config, set) = adopted(&ns, |config| {
        let set = stateful_set("db")
            .replicas(2)
            .with("/spec/updateStrategy/type", "OnDelete");
        set.env_from(config).annotate(STRATEGY, "evict")
    });
    ns.finish_rollout(&set);
    let stray = Object::new("v1", "Pod", "stray")
        .label("app", "db")
        .with("/spec", set.template()["spec"].clone());
    let stray = ns.create(&stray);
    let mut seen = Vec::new();
    let done = || {
        let pods = ns.owned(&set, "v1", "Pod");
        assert!(
            pods.iter().any(|pod| pod["status"]["phase"] == "Running"),
            "both pods are down at once"
        );
        seen.extend(uids(&pods).iter().map(Value::to_string));
        ns.mark_pods_ready();
        delivered(&ns, &set)
    };
    assert!(killing_at_every_write(&ns, || ns.set(&config, "colour", "green"), done) >= 4);
    ns.finish_rollout(&set);
    nothing_follows(&ns);
    seen.extend(
        uids(&ns.owned(&set, "v1", "Pod"))
            .iter()
            .map(Value::to_string),
    );
    assert_eq!(
        seen.into_iter()
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        4
    );
    assert_eq!(
        (uids(&[ns.get(&stray)]), ns.get(&set).stamp()),
        (uids(&[stray]), None)
    );
}

#[test]
fn notify_reports_once_and_stays_pending_until_somebody_restarts_it() {
    let ns = namespace();
    let (config, web) = adopted(&ns, |config| {
        deployment("web")
            .env_from(config)
            .annotate(STRATEGY, "notify")
    });
    let daemon = ns.daemon();
    ns.set(&config, "colour", "green");
    ns.wait_for_event(&web, "ConfigChanged", "configmap/settings");
    drop(daemon);
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 1)]);
    assert_eq!(
        (
            ns.events(&web, "ConfigChanged").len(),
            &ns.status(&web)["state"]
        ),
        (1, &json!("Pending"))
    );

    ns.kubectl(&["rollout", "restart", &web.id()]).succeed();
    ns.wait_for_state(&web, "Current");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_dry_run_says_what_it_would_do_and_writes_nothing() {
    let ns = namespace();
    let account = ns.account("reader", &[rule("*", "*", "get list watch")]);
    let App { password, web, .. } = App::create(&ns);
    let daemon = ns
        .launch("daemon")
        .args(["-n", ns.name(), "--dry-run"])
        .account(&account)
        .start();
    daemon.wait_for_log(&["dry run", "Adopted"]);
    ns.set(&password, "password", "second");
    daemon.wait_for_log(&["dry run", "secret/db changed", "rollout"]);
    let reads = |request: &String| {
        ["get ", "list ", "watch "]
            .iter()
            .any(|verb| request.starts_with(verb))
    };
    assert!(
        account.requests().iter().all(reads),
        "{:?}",
        account.requests()
    );
    assert_eq!((ns.get(&web).record(), ns.rollouts(&web)), (None, 1));
}

#[test]
fn a_strategy_that_does_not_fit_gives_a_warning_and_no_action() {
    let ns = namespace();
    let _servers = crate::install(&ns);
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let web = deployment("web")
        .env_from(&config)
        .annotate(STRATEGY, "recreate");
    assert!(ns.post(&web, "").warns(&["recreate", "does not fit"]));
    ns.set(&config, "colour", "green");
    ns.wait_for_event(&web, "Held", "does not fit");
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn a_controller_that_keeps_removing_the_stamp_gets_a_back_off_and_a_suggestion() {
    let ns = namespace();
    let (config, set) = adopted(&ns, |config| {
        stateful_set("db").replicas(1).env_from(config)
    });
    ns.wait_for(&set, "to have a pod", |live| {
        live["status"]["replicas"] == 1
    });
    let _daemon = ns.daemon();
    ns.set(&config, "colour", "green");
    // The pod never gets ready, so each removal cancels a rollout that has not ended.
    for _ in 0..3 {
        ns.wait_for(&set, "to be stamped", |live| live.stamp().is_some());
        ns.patch(
            &set,
            &json!({"spec": {"template": {"metadata": {"annotations": {STAMP: null}}}}}),
        );
    }
    ns.wait_for_event(&set, "Contested", "evict");
    ns.wait_for_event(&set, "BackOff", "keeps removing the stamp");
    ns.wait_for(&set, "to be stamped in the end", |live| {
        live.stamp().is_some()
    });
}
