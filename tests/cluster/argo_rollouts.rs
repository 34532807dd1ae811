//! Canaries, `restart`, aborts and `workloadRef` under the real Argo Rollouts controller. The test plays kubelet.
//!
//! `RESTAMP_ARGO_ROLLOUTS` is the controller's binary, and `RESTAMP_ARGO_ROLLOUTS_CRDS` a directory with its CRDs.

use restamp_kit::{
    Cluster, Namespace, Object, Process, Run, Value, config_map, deployment, json, object::load,
    until,
};

use crate::{
    RESTAMP,
    history::{history, wait_for_delivery},
    kinds::{borrower, rollout, webhook},
    kubelet,
};

/// Marks pods ready until the Rollout is in `phase` with this many revisions.
pub fn reaches(ns: &Namespace, rollout: &Object, phase: &str, revisions: usize) -> Object {
    until(
        &format!(
            "{} to be {phase} with {revisions} revisions",
            rollout.name()
        ),
        || {
            ns.mark_pods_ready();
            let live = ns.get(rollout);
            let seen =
                live["status"]["observedGeneration"] == *live["metadata"]["generation"].to_string();
            let newest =
                live.annotation("rollout.argoproj.io/revision") == Some(&revisions.to_string());
            seen && newest && live["status"]["phase"] == phase
        },
    );
    ns.get(rollout)
}

pub fn command(ns: &Namespace, rollout: &Object, status: &Value) {
    assert!(
        ns.api()
            .request(
                "PATCH",
                &format!("{}/status", ns.path(rollout)),
                &json!({"status": status})
            )
            .is_success()
    );
}

/// A control plane of its own, with the controller running against it.
pub fn with_controller() -> (Namespace, Process) {
    let variable = |name| std::path::PathBuf::from(std::env::var_os(name).expect(name));
    let ns = Namespace::new(&Cluster::start().unwrap(), RESTAMP);
    for file in std::fs::read_dir(variable("RESTAMP_ARGO_ROLLOUTS_CRDS"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if file.to_string_lossy().ends_with("-crd.yaml") {
            ns.api().install_crd(&load(&file)[0]);
        }
    }
    // It can only listen on every interface, so it is given ports that cannot be opened.
    let flags = [
        "--leader-elect=false",
        "--healthzPort=-1",
        "--metricsPort=-1",
        "--kubeconfig",
    ];
    let controller = Run::new(variable("RESTAMP_ARGO_ROLLOUTS"))
        .args(flags)
        .arg(ns.kubeconfig())
        .spawn();
    (ns, controller)
}

#[test]
#[ignore = "needs the Argo Rollouts controller: set RESTAMP_ARGO_ROLLOUTS and RESTAMP_ARGO_ROLLOUTS_CRDS"]
fn the_real_controller_runs_each_restart_once() {
    let (ns, _controller) = with_controller();
    let (_daemon, _webhook) = (
        ns.daemon_with(&["--max-concurrent", "5", "--soak", "0s"]),
        webhook(&ns),
    );
    let source = |name| ns.create(&config_map(name, &[("colour", "red")]));
    let promote = json!({"promoteFull": true});

    // A change runs the canary's steps.
    let config = source("canary");
    let web = rollout("web", &config).replicas(2).with(
        "/spec/strategy/canary/steps",
        json!([{"setWeight": 50}, {"pause": {}}]),
    );
    ns.apply(&web);
    reaches(&ns, &web, "Healthy", 1);
    ns.set(&config, "colour", "green");
    assert_eq!(
        reaches(&ns, &web, "Paused", 2)["status"]["updatedReplicas"],
        1
    );
    assert_eq!(ns.status(&web)["state"], "Rolling");

    // Our own aborted canary is a failure, and the fix gets through.
    command(&ns, &web, &json!({"abort": true}));
    ns.wait_for_event(&web, "RestartFailed", "aborted");
    ns.set(&config, "colour", "blue");
    reaches(&ns, &web, "Paused", 3);
    command(&ns, &web, &promote);
    reaches(&ns, &web, "Healthy", 3);

    // The user's canary is waited for, and once aborted is not launched again.
    ns.apply(&web.clone().image("localhost/app:2"));
    reaches(&ns, &web, "Paused", 4);
    ns.set(&config, "colour", "pink");
    ns.wait_for_event(&web, "Waiting", "under way");
    command(&ns, &web, &json!({"abort": true}));
    ns.wait_for_event(&web, "Held", "aborted");
    ns.barrier();
    assert_eq!(reaches(&ns, &web, "Degraded", 4)["status"]["abort"], true);

    // `restart` replaces the pods with no new revision.
    let config = source("restart");
    let quick = ns.create(
        &rollout("quick", &config)
            .replicas(1)
            .annotate("restamp.dev/strategy", "restart"),
    );
    reaches(&ns, &quick, "Healthy", 1);
    let pods = || {
        ns.list("v1", "Pod")
            .into_iter()
            .filter(|pod| pod["metadata"]["labels"]["app"] == "quick")
            .collect::<Vec<_>>()
    };
    let before = pods();
    ns.set(&config, "colour", "green");
    until("the restart", || {
        ns.mark_pods_ready();
        ns.get(&quick)["status"]["restartedAt"].is_string()
    });
    reaches(&ns, &quick, "Healthy", 1);
    assert!(pods().len() == 1 && pods()[0].name() != before[0].name());

    // With a `workloadRef`, the stamp on the Deployment starts the Rollout's update.
    let config = source("borrowed");
    let holder = ns.create(&deployment("holder").env_from(&config));
    let runner = ns.create(&borrower("runner", &holder).replicas(1));
    reaches(&ns, &runner, "Healthy", 1);
    ns.set(&config, "colour", "green");
    reaches(&ns, &runner, "Healthy", 2);
    until("the update to end", || {
        ns.mark_pods_ready();
        ns.status(&runner)["state"] == "Current"
    });
    ns.barrier();
    assert_eq!(ns.owned(&runner, "apps/v1", "ReplicaSet").len(), 2);
}

#[test]
#[ignore = "needs the Argo Rollouts controller: set RESTAMP_ARGO_ROLLOUTS and RESTAMP_ARGO_ROLLOUTS_CRDS"]
fn undo_returns_a_canary_to_its_stable_pods_and_restart_runs_no_canary() {
    let (ns, _controller) = with_controller();
    let _servers = (ns.daemon(), webhook(&ns));
    let config = ns.create(&config_map("canary", &[("colour", "red")]));
    let steps = json!([{"setWeight": 50}, {"pause": {}}]);
    let canary = json!({"steps": steps, "canaryMetadata": {"labels": {"role": "canary"}}, "stableMetadata": {"labels": {"role": "stable"}}});
    let web = rollout("web", &config)
        .replicas(2)
        .with("/spec/strategy/canary", canary);
    ns.apply(
        &web.clone()
            .with_pod("/containers/0/resources/limits/memory", "1024Mi"),
    );
    let first = reaches(&ns, &web, "Healthy", 1);
    wait_for_delivery(&ns, &web, 1);
    // Times have whole seconds, so a pod from the second of the edit might have read it.
    let started = kubelet::time(0);
    until("the next second", || kubelet::time(0) != started);
    ns.set(&config, "colour", "green");
    reaches(&ns, &web, "Paused", 2);
    let roles: Value = history(&ns, &web)
        .iter()
        .map(|item| json!([item["current"], item["stable"], item["snapshot"]]))
        .collect();
    assert_eq!(roles, json!([[true, false, true], [false, true, true]]));

    ns.restamp(&["undo", "ro/web", "--yes"]).succeed();
    assert_eq!(
        reaches(&ns, &web, "Healthy", 3)["status"]["stableRS"],
        first["status"]["stableRS"]
    );
    assert_eq!(
        (history(&ns, &web).len(), &ns.get(&config)["data"]),
        (2, &config["data"])
    );

    let mut restart = ns.restamp(&["restart", "ro/web", "--wait"]).spawn();
    until("the restart to end", || {
        ns.mark_pods_ready();
        !restart.is_running()
    });
    assert!(restart.wait().status.success());
    assert!(reaches(&ns, &web, "Healthy", 3)["status"]["restartedAt"].is_string());
}
