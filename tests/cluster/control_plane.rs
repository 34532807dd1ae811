//! What the other tests take for granted of the control plane and the kit, shown without restamp.

use restamp_kit::api::crd;
use restamp_kit::{Object, config_map, daemon_set, deployment, rule, stateful_set};

use crate::namespace;

#[test]
fn rollouts_count_templates_and_revisions_count_distinct_ones() {
    let ns = namespace();
    for workload in [deployment("a"), stateful_set("b"), daemon_set("c")] {
        for (image, rollouts) in [("one", 1), ("two", 2), ("two", 2), ("one", 3)] {
            ns.apply(&workload.clone().image(image));
            assert_eq!(ns.rollouts(&workload), rollouts, "{}", workload.id());
        }
        assert_eq!(ns.revisions(&workload).len(), 2);
    }
}

#[test]
fn a_rollout_ends_once_its_pods_are_marked_ready() {
    let ns = namespace();
    let web = deployment("web").replicas(2);
    for image in ["one", "two"] {
        ns.apply(&web.clone().image(image));
        ns.finish_rollout(&web);
    }
    let images: Vec<_> = ns
        .list("v1", "Pod")
        .iter()
        .map(|pod| pod["spec"]["containers"][0]["image"].clone())
        .collect();
    assert_eq!(images, ["two", "two"]);
}

#[test]
fn an_account_has_only_its_role_and_its_requests_are_seen() {
    let ns = namespace();
    ns.create(&config_map("app", &[]));
    let account = ns.account("reader", &[rule("", "configmaps", "get")]);
    let get = |path: &str| {
        ns.kubectl(&["get", "--raw", path])
            .env("KUBECONFIG", &account.kubeconfig)
            .output()
    };
    assert!(get(&ns.path(&config_map("app", &[]))).status.success());
    assert!(
        get(&format!("/api/v1/namespaces/{}/secrets", ns.name()))
            .stderr
            .contains("Forbidden")
    );
    assert_eq!(account.requests(), ["get configmaps/app", "list secrets/"]);
}

#[test]
fn a_registered_webhook_is_in_force_at_once_and_only_in_its_namespace() {
    let (ns, other) = (namespace(), namespace());
    let authority = restamp_kit::pki::Authority::generate();
    let broken =
        restamp_kit::receiver::Receiver::start(Some(&authority.issue()), |_| (500, Vec::new()));
    let _registration = ns.register(
        "broken",
        &broken.url(),
        &authority.pem(),
        &restamp_kit::json!({}),
    );
    let refusal = ns.post(&deployment("web"), "");
    assert!(
        refusal.body.contains("an error on the server"),
        "{refusal:?}"
    );
    other.create(&deployment("web"));
}

#[test]
fn an_installed_crd_is_served() {
    let ns = namespace();
    ns.api().install_crd(&crd("kit.restamp.test/v1", "Gadget"));
    ns.create(&Object::new("kit.restamp.test/v1", "Gadget", "one").with("/spec/size", 3));
    assert_eq!(
        ns.list("kit.restamp.test/v1", "Gadget")[0]["spec"]["size"],
        3
    );
}
