//! `restamp undo` on objects that Argo CD, Flux or an operator would revert.

use restamp_kit::{Namespace, Object, config_map, deployment, json};

use crate::adopt;
use crate::gitops_peers::{
    application, from_flux, kustomization, namespace, refused, says, tracked,
};
use crate::history::{set_image, wait_for_delivery};

/// Delivers blue to a Deployment that was adopted with `config`, which is red.
fn turn_blue(ns: &Namespace, config: &Object, web: &Object) {
    adopt(ns, &[config, web]);
    wait_for_delivery(ns, web, 1);
    ns.wait_for_rollouts(web, 1);
    ns.set(config, "colour", "blue");
    wait_for_delivery(ns, web, 2);
    ns.wait_for_rollouts(web, 2);
}

fn red() -> Object {
    config_map("settings", &[("colour", "red")])
}

#[test]
fn it_refuses_what_git_would_revert_unless_it_may_suspend_each_owner() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (app, flux) = (
        ns.create(&application("shop")),
        ns.create(&kustomization("config")),
    );
    let config = from_flux(&ns, red(), &flux);
    let web = tracked(
        &ns,
        deployment("web").env_from(&config),
        &format!("{}_shop", ns.name()),
    );
    turn_blue(&ns, &config, &web);
    let undo = |flags: &[&str]| {
        ns.restamp(&["undo", "deploy/web", "--yes", "--to-revision", "1"])
            .args(flags)
    };
    // So far only the stamp differs in the Deployment, and Argo CD would leave that alone.
    assert!(!refused(undo(&[]), "revert ConfigMap/settings in").contains("Argo CD"));

    set_image(&ns, &web, "app:2");
    ns.wait_for_rollouts(&web, 3);
    let refusal = refused(undo(&[]), "--suspend-gitops");
    assert!(
        refusal.contains("revert Deployment/web in") && refusal.contains("git.example/shop.git"),
        "{refusal}"
    );
    says(
        undo(&["--suspend-gitops", "--dry-run"]),
        "is suspended first",
    );
    assert_eq!((ns.get(&app), ns.get(&flux)), (app.clone(), flux.clone()));
    assert_eq!(ns.get(&config)["data"]["colour"], "blue");

    let said = says(undo(&["--suspend-gitops"]), "restamp argocd resume shop");
    assert!(
        said.contains("restamp flux resume kustomization/config"),
        "{said}"
    );
    assert_eq!(
        ns.get(&app)["spec"]["syncPolicy"]["automated"]["enabled"],
        false
    );
    assert_eq!(ns.get(&flux)["spec"]["suspend"], true);
    assert_eq!(ns.get(&config)["data"]["colour"], "red");
    ns.wait_for_rollouts(&web, 4);
    // With both suspended, nothing would revert the next one.
    ns.restamp(&["undo", "deploy/web", "--yes", "--template-only"])
        .succeed();
}

#[test]
fn it_names_the_parent_that_would_resume_an_owner() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let set = ns.create(
        &Object::new("argoproj.io/v1alpha1", "ApplicationSet", "fleet").with("/spec", json!({})),
    );
    let owner = json!({"apiVersion": set.api_version(), "kind": set.kind(), "name": "fleet", "uid": set["metadata"]["uid"]});
    let app = ns.create(&application("shop").with("/metadata/ownerReferences/-", owner));
    let config = tracked(&ns, red(), &format!("{}_shop", ns.name()));
    turn_blue(&ns, &config, &deployment("web").env_from(&config));
    refused(
        ns.restamp(&["undo", "deploy/web", "--yes", "--suspend-gitops"]),
        "ApplicationSet",
    );
    assert_eq!(
        (ns.get(&app), &ns.get(&config)["data"]["colour"]),
        (app, &json!("blue"))
    );
}
