//! Flux's real helm-controller against restamp. The test plays the source controller, on loopback.

use std::path::Path;

use restamp_kit::{
    Namespace, Object, Run, Value, api::items, deployment, json, receiver::Receiver, scratch,
};

use crate::{
    gitops_owners::{
        helm::{CHART, set_phase},
        wait_for_sync,
    },
    gitops_peers::{helm_release, namespace},
    gitops_real_flux::{SOURCES, controller, digest, install_sources},
    install,
};

/// Creates the `HelmChart` `shop`, and serves its archive.
fn serve_chart(ns: &Namespace) -> (Object, Receiver) {
    let archive = scratch::path("chart.tgz");
    let fixtures = Path::new(CHART).parent().unwrap();
    let tar = Run::new("tar").arg("-czf").arg(&archive);
    tar.arg("-C").arg(fixtures).arg("hooked").succeed();
    let content = std::fs::read(archive).unwrap();
    let digest = digest(&content);
    let server = Receiver::start(None, move |_| (200, content.clone()));

    let chart = ns.create(&Object::new(SOURCES, "HelmChart", "shop"));
    let at = "2026-01-01T00:00:00Z";
    let status = json!({"status": {
        "observedGeneration": 1,
        "conditions": [{"type": "Ready", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": at}],
        "artifact": {"url": server.url(), "path": "chart.tgz", "digest": digest, "revision": "1", "lastUpdateTime": at},
    }});
    let path = format!("{}/status", ns.path(&chart));
    ns.api().request("PATCH", &path, &status).json();
    (chart, server)
}

fn condition<'a>(release: &'a Object, name: &str) -> &'a Value {
    items(&release["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == name)
        .unwrap_or(&Value::Null)
}

#[test]
#[ignore = "needs Flux's helm-controller, named by RESTAMP_HELM_CONTROLLER"]
fn the_real_helm_controller_is_waited_for_only_while_it_applies() {
    let (ns, web) = (namespace(), deployment("web"));
    install_sources(&ns);
    let _servers = install(&ns);
    let (chart, _server) = serve_chart(&ns);
    let shop = helm_release("shop")
        .with("/spec/chartRef/kind", "HelmChart")
        .with("/spec/driftDetection/mode", "enabled")
        .with("/spec/values", json!({"tag": 1, "colour": "red"}));
    ns.create(&shop);
    let _controller = controller(&ns, "RESTAMP_HELM_CONTROLLER");
    let release = |values: Value| ns.patch(&shop, &json!({"spec": {"values": values}}));
    let reconcile = |reason: &str| {
        ns.restamp(&["flux", "reconcile", "hr/shop"]).succeed();
        ns.wait_for(&shop, reason, |live| {
            let asked = live.annotation("reconcile.fluxcd.io/requestedAt");
            live["status"]["lastHandledReconcileAt"] == json!(asked)
                && condition(live, "Ready")["reason"] == reason
        })
    };
    reconcile("InstallSucceeded");
    ns.expect_rollouts(&[(&web, 1)]);
    let owner = format!("Flux HelmRelease {}/shop", ns.name());
    assert_eq!(ns.status(&web)["managedBy"], owner);

    // Config ahead of a migration is one rollout.
    release(json!({"tag": 2, "colour": "green", "migration": "first"}));
    wait_for_sync(&ns, &web);
    ns.expect_rollouts(&[(&web, 1)]);
    set_phase(&ns, "first", "Succeeded");
    reconcile("UpgradeSucceeded");
    ns.expect_rollouts(&[(&web, 2)]);

    // The daemon delivers a release of config alone, and its stamp is no drift. A changed replica count is.
    release(json!({"colour": "blue", "migration": null}));
    ns.wait_for_rollouts(&web, 3);
    reconcile("UpgradeSucceeded");
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(ns.events(&shop, "DriftDetected"), [""; 0]);
    ns.patch(&web, &json!({"spec": {"replicas": 1}}));
    reconcile("UpgradeSucceeded");
    ns.wait_for_event(&shop, "DriftDetected", "Deployment");

    // Without its chart it still says that it reconciles, which must not hold a change back.
    ns.delete(&chart);
    let stuck = reconcile("ArtifactFailed");
    assert_eq!(condition(&stuck, "Reconciling")["reason"], "Progressing");
    ns.set(
        &Object::new("v1", "ConfigMap", "settings"),
        "colour",
        "pink",
    );
    ns.wait_for_rollouts(&web, 4);
}
