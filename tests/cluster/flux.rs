//! `restamp flux`.

use restamp_kit::{api::items, deployment};

use crate::gitops_peers::{from_flux, helm_release, kustomization, namespace, refused, says};

const REQUESTED: &str = "reconcile.fluxcd.io/requestedAt";

#[test]
fn each_verb_works_on_both_kinds() {
    let ns = namespace();
    let owners = [kustomization("shop"), helm_release("shop")];
    ns.create_all(&owners);
    refused(ns.restamp(&["flux", "suspend", "shop"]), "is both");
    for (owner, workload) in owners.iter().zip(["web", "api"]) {
        ns.create(&from_flux(&ns, deployment(workload), owner));
        let run = |verb: &str| ns.restamp(&["flux", verb, &owner.id()]);
        run("reconcile").succeed();
        let first = ns.get(owner);
        ns.restamp(&["flux", "reconcile", "deploy", workload])
            .succeed();
        assert!(
            first.annotation(REQUESTED).is_some()
                && first.annotation(REQUESTED) != ns.get(owner).annotation(REQUESTED)
        );

        says(
            run("suspend"),
            &format!("restamp flux resume {} -n {}", owner.id(), ns.name()),
        );
        assert_eq!(
            ns.get(owner)["spec"],
            first.clone().with("/spec/suspend", true)["spec"]
        );
        says(run("suspend"), "already");
        refused(run("reconcile"), "is suspended");
        says(run("resume"), "is resumed");
        says(run("resume"), "already");

        let live = ns.get(owner);
        assert_eq!(live["spec"]["suspend"], false);
        assert!(
            items(&live["metadata"]["managedFields"])
                .iter()
                .any(|entry| entry["manager"] == "restamp-gitops")
        );
    }
}

#[test]
fn force_and_reset_repeat_the_request_and_are_for_helm_releases() {
    let ns = namespace();
    let release = helm_release("chart");
    ns.create_all([&release, &kustomization("shop")]);
    ns.restamp(&["flux", "reconcile", "chart", "--force", "--reset"])
        .succeed();
    let live = ns.get(&release);
    for key in ["reconcile.fluxcd.io/forceAt", "reconcile.fluxcd.io/resetAt"] {
        assert_eq!(
            live.annotation(key).unwrap(),
            live.annotation(REQUESTED).unwrap()
        );
    }
    refused(
        ns.restamp(&["flux", "reconcile", "ks/shop", "--force"]),
        "for a HelmRelease",
    );
}

#[test]
fn a_parent_reverts_a_suspension_only_if_git_sets_the_field() {
    let ns = namespace();
    let root = ns.create(&kustomization("root"));
    for child in [
        kustomization("free"),
        kustomization("pinned").with("/spec/suspend", false),
    ] {
        ns.api()
            .apply(
                ns.name(),
                &from_flux(&ns, child, &root),
                "fieldManager=kustomize-controller",
            )
            .json();
    }
    assert_eq!(
        ns.restamp(&["flux", "suspend", "free"]).succeed().stderr,
        ""
    );
    says(
        ns.restamp(&["flux", "suspend", "pinned"]),
        "/root manages it",
    );
}
