//! Pinning under the real controllers of Argo CD, Flux and Argo Rollouts.

use restamp_kit::{Cluster, Namespace, Object, config_map, deployment, eventually, json, until};

use super::{
    PIN, colour, copies, copy_of, is_rejected,
    rollback::{crash, staged},
    wait_for_colour, webhook,
};
use crate::{
    RESTAMP,
    argo_rollouts::{command, reaches, with_controller},
    gitops_peers,
    gitops_real_argocd::ArgoCd,
    gitops_real_flux::Flux,
    kinds::rollout,
};

/// Takes a GitOps tool through a bad commit, its rollback and its fix. `drifts` has it compare Git with the cluster.
fn survives_a_bad_commit(ns: &Namespace, sync: impl Fn(&[Object]), drifts: impl Fn() -> bool) {
    ns.annotate(&ns.object(), PIN, Some("true"));
    let _servers = (staged(ns, &[]), webhook(ns));
    let config = |colour| config_map("settings", &[("colour", colour)]);
    let web = deployment("web").replicas(1).env_from(&config("red"));
    let commit = |colour| sync(&[config(colour), web.clone()]);
    commit("red");
    ns.finish_rollout(&web);
    assert_eq!(colour(ns, &web).as_deref(), Some("red"));
    assert!(!drifts(), "drift after a pinned release");

    commit("bad");
    wait_for_colour(ns, &web, "bad");
    assert!(!drifts(), "drift after a delivery");
    crash(ns, &web);
    wait_for_colour(ns, &web, "red");
    ns.finish_rollout(&web);
    assert!(!drifts(), "drift after a rollback");

    let uids = || -> Vec<_> {
        copies(ns)
            .iter()
            .map(|copy| copy["metadata"]["uid"].clone())
            .collect()
    };
    let before = uids();
    assert_eq!(before.len(), 2);
    commit("bad");
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(colour(ns, &web).as_deref(), Some("red"));
    assert_eq!(ns.status(&web)["state"], "RolledBack");
    assert_eq!(uids(), before, "a copy was pruned");

    commit("green");
    wait_for_colour(ns, &web, "green");
    ns.finish_rollout(&web);
    ns.expect_rollouts(&[(&web, 4)]);
    assert!(!drifts(), "drift after the fix");

    ns.patch(&web, &json!({"spec": {"replicas": 2}}));
    until("the tool to notice real drift", &drifts);
}

#[test]
#[ignore = "needs Flux's kustomize-controller, named by RESTAMP_KUSTOMIZE_CONTROLLER"]
fn flux_sees_no_drift_prunes_no_copy_and_leaves_a_rollback() {
    let ns = gitops_peers::namespace();
    let flux = Flux::start(&ns);
    survives_a_bad_commit(&ns, |objects| flux.sync(objects), || flux.drifts());
}

#[test]
#[ignore = "needs Argo CD: set RESTAMP_ARGOCD and RESTAMP_ARGOCD_CRDS"]
fn argo_cd_sees_no_drift_prunes_no_copy_and_leaves_a_rollback() {
    let cluster = Cluster::start().unwrap();
    for option in ["Validate=true", "ServerSideApply=true", "Replace=true"] {
        println!("with {option}");
        let ns = Namespace::new(&cluster, RESTAMP);
        let argo = ArgoCd::start(&ns, option);
        survives_a_bad_commit(&ns, |objects| argo.sync(objects), || argo.drifts());
    }
}

#[test]
#[ignore = "needs the Argo Rollouts controller: set RESTAMP_ARGO_ROLLOUTS and RESTAMP_ARGO_ROLLOUTS_CRDS"]
fn the_stable_pods_of_an_aborted_canary_start_on_the_old_config() {
    let (ns, _controller) = with_controller();
    ns.annotate(&ns.object(), PIN, Some("true"));
    let _servers = (staged(&ns, &[]), webhook(&ns));
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let steps = json!([{"setWeight": 50}, {"pause": {}}]);
    let web = rollout("web", &config)
        .replicas(2)
        .with("/spec/strategy/canary/steps", steps);
    ns.apply(&web);
    let stable = reaches(&ns, &web, "Healthy", 1);
    let red = copy_of(&stable, &config).unwrap();

    ns.set(&config, "colour", "bad");
    reaches(&ns, &web, "Paused", 2);
    command(&ns, &web, &json!({"abort": true}));
    let restored = reaches(&ns, &web, "Healthy", 3);
    assert_eq!(restored["status"]["stableRS"], stable["status"]["stableRS"]);
    assert!(is_rejected(&ns, &web));

    for pod in ns.list("v1", "Pod") {
        ns.api().request("DELETE", &ns.path(&pod), &json!({}));
    }
    let pods = eventually("two new pods", || {
        let pods = ns.list("v1", "Pod");
        let is_new = |pod: &Object| pod["status"]["phase"] == "Pending";
        (pods.len() == 2 && pods.iter().all(is_new)).then_some(pods)
    });
    for pod in pods {
        assert_eq!(
            pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"],
            red.name()
        );
    }
    assert_eq!(ns.get(&red)["data"]["colour"], "red");
    ns.barrier();
    reaches(&ns, &web, "Healthy", 3);
    ns.wait_for_state(&web, "RolledBack");
}
