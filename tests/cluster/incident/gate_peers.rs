//! The gate in `examples/gate`, under the real controllers of Argo CD and Flux. The tests run its pod's command themselves.

use std::{
    path::{Path, PathBuf},
    thread,
};

use restamp_kit::{
    Cluster, Namespace, Object, Process,
    api::{items, text},
    config_map, deployment, json,
    object::load,
    until,
};

use super::staged;
use crate::{
    RESTAMP, gitops_peers,
    gitops_real_argocd::ArgoCd,
    gitops_real_flux::{Flux, documents},
    kubelet,
};

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("examples/gate")
        .join(name)
}

/// Runs a gate's pod with its own arguments, as its own service account.
fn start_gate(ns: &Namespace, pod: &Object) -> Process {
    let account = ns.account(text(&pod["spec"]["serviceAccountName"]), &[]);
    let args: Vec<_> = items(&pod["spec"]["containers"][0]["args"])
        .iter()
        .map(text)
        .collect();
    kubelet::report(ns, pod, &kubelet::running(true, 0));
    ns.restamp(&args)
        .arg("--kubeconfig")
        .arg(&account.kubeconfig)
        .spawn()
}

/// Plays kubelet until `release` has returned. The app crashes on the colour `bad`.
fn with_kubelet(ns: &Namespace, release: impl FnOnce() -> bool + Send) -> bool {
    thread::scope(|scope| {
        let (release, mut gate) = (scope.spawn(release), None);
        until("the release to end", || {
            for pod in ns
                .list("v1", "Pod")
                .into_iter()
                .filter(|pod| pod["status"]["phase"] == "Pending")
            {
                if pod["metadata"]["labels"]["restamp.dev/gate"] == "true" {
                    gate = Some((start_gate(ns, &pod), pod));
                } else if ns.get(&config_map("shared", &[]))["data"]["colour"] == "bad" {
                    kubelet::report(ns, &pod, &kubelet::crash_loop());
                } else {
                    kubelet::report(ns, &pod, &kubelet::running(true, 0));
                }
            }
            if let Some((mut process, pod)) = gate.take_if(|(process, _)| !process.is_running()) {
                let output = process.wait();
                println!("{output}");
                let phase = if output.status.success() {
                    "Succeeded"
                } else {
                    "Failed"
                };
                kubelet::report(
                    ns,
                    &pod,
                    &json!({"phase": phase, "conditions": null, "containerStatuses": null}),
                );
            }
            release.is_finished()
        });
        release.join().unwrap()
    })
}

/// `release` commits these objects beside the gate, and returns whether the tool calls that a success.
fn passes_good_and_fails_bad(ns: &Namespace, release: impl Fn(&[Object]) -> bool + Sync) {
    let _servers = (staged(ns), ns.webhook());
    let config = |colour| config_map("shared", &[("colour", colour)]);
    let web = deployment("web")
        .replicas(1)
        .label("app.kubernetes.io/part-of", "shop")
        .env_from(&config("red"));
    for (rollouts, colour) in (1..).zip(["red", "green", "bad", "blue"]) {
        let succeeded = with_kubelet(ns, || release(&[config(colour), web.clone()]));
        assert_eq!(
            (succeeded, ns.rollouts(&web)),
            (colour != "bad", rollouts),
            "{colour}"
        );
    }
}

#[test]
#[ignore = "needs Argo CD: set RESTAMP_ARGOCD and RESTAMP_ARGOCD_CRDS"]
fn an_argo_cd_sync_waits_for_its_config_and_fails_with_it() {
    let cluster = Cluster::start().unwrap();
    // With the second option, the sync never applies the workload, which the daemon would otherwise wait for.
    for option in ["Validate=true", "ApplyOutOfSyncOnly=true"] {
        let ns = Namespace::new(&cluster, RESTAMP);
        let argo = ArgoCd::start(&ns, option);
        passes_good_and_fails_bad(&ns, |app| {
            argo.try_sync(&[app, &load(&example("job.yaml"))].concat(), 0)["phase"] == "Succeeded"
        });
    }
}

#[test]
#[ignore = "needs Flux's kustomize-controller, named by RESTAMP_KUSTOMIZE_CONTROLLER"]
fn a_flux_kustomization_waits_for_its_config_and_fails_with_it() {
    let ns = gitops_peers::namespace();
    let flux = Flux::start(&ns);
    ns.patch(
        &gitops_peers::kustomization("shop"),
        &json!({"spec": {"wait": true, "timeout": "5m"}}),
    );
    let read = |name| (name, std::fs::read_to_string(example(name)).unwrap());
    passes_good_and_fails_bad(&ns, |app| {
        flux.becomes_ready(&[
            ("app.yaml", documents(app)),
            read("job.yaml"),
            read("kustomization.yaml"),
        ])
    });
}
