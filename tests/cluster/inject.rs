//! Adding the sidecar to pods, as the API server sees it.

use restamp_kit::{
    Namespace, Object, Webhook,
    api::{items, text},
    config_map, deployment, json,
    webhook::Registration,
};

use crate::namespace;

/// A webhook that is called for this namespace's pods too.
pub fn injector(ns: &Namespace) -> (Registration, Webhook) {
    let webhook = ns.webhook();
    let rules = json!([{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]);
    (
        ns.register(
            "pods",
            &webhook.url(),
            &webhook.authority.pem(),
            &json!({"rules": rules}),
        ),
        webhook,
    )
}

fn signalled() -> Object {
    let web = deployment("web")
        .mount(&config_map("settings", &[]))
        .annotate_template("restamp.dev/reload", "signal:HUP@app");
    let restricted = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    web.with_pod("/containers/0/securityContext", restricted)
}

fn pod_of(workload: &Object) -> Object {
    let template = workload.template();
    let pod = Object::new("v1", "Pod", "web").with("/spec", template["spec"].clone());
    pod.with(
        "/metadata/annotations",
        template["metadata"]["annotations"].clone(),
    )
}

#[test]
fn the_sidecar_passes_the_restricted_level_and_gets_no_token() {
    let ns = namespace();
    let _injector = injector(&ns);
    ns.label("pod-security.kubernetes.io/warn", Some("restricted"));
    ns.label("pod-security.kubernetes.io/enforce", Some("restricted"));
    ns.create(&Object::new("v1", "ServiceAccount", "web"));
    let web = signalled()
        .with_pod("/serviceAccountName", "web")
        .with_pod("/securityContext/runAsUser", 1000);
    let pod = ns.create(&pod_of(&web));

    let [sidecar] = items(&pod["spec"]["initContainers"]) else {
        panic!("{}", pod["spec"])
    };
    let mounts = items(&sidecar["volumeMounts"])
        .iter()
        .map(|mount| text(&mount["name"]));
    assert_eq!(
        mounts.collect::<Vec<_>>(),
        ["settings", "restamp-sidecar-key", "restamp-sidecar-key"]
    );
    assert!(
        !pod["spec"]["containers"].to_string().contains("restamp"),
        "only the sidecar has the key"
    );
    assert_eq!(
        (
            &sidecar["securityContext"]["runAsUser"],
            &pod["spec"]["shareProcessNamespace"]
        ),
        (&json!(1000), &json!(true))
    );

    let copy = Object::new("v1", "Pod", "copy").with("/spec", pod["spec"].clone());
    let copy = ns.create(&copy.with(
        "/metadata/annotations",
        pod["metadata"]["annotations"].clone(),
    ));
    assert_eq!(
        (&copy["spec"], &copy["metadata"]["annotations"]),
        (&pod["spec"], &pod["metadata"]["annotations"])
    );
}

#[test]
fn without_a_user_both_the_pod_and_its_workload_get_a_warning() {
    let ns = namespace();
    let _injector = injector(&ns);
    ns.create(&Object::new("v1", "ServiceAccount", "web"));
    let web = signalled().with_pod("/serviceAccountName", "web");
    for object in [pod_of(&web), web] {
        let reply = ns.post(&object, "");
        assert!(
            reply.is_success() && reply.warns(&["no sidecar", "runAsUser"]),
            "{reply:?}"
        );
        assert!(!reply.body.contains("restamp-sidecar"), "{reply:?}");
    }
}

#[test]
fn a_limit_range_does_not_push_the_sidecar_past_the_pods_own_resources() {
    let ns = namespace();
    let _injector = injector(&ns);
    ns.create(&Object::new("v1", "ServiceAccount", "web"));
    let defaults = json!([{"type": "Container", "default": {"cpu": "2", "memory": "1Gi"}}]);
    ns.create(&Object::new("v1", "LimitRange", "defaults").with("/spec/limits", defaults));
    let all = json!({"cpu": "20m", "memory": "24Mi"});
    let resources = json!({"requests": all, "limits": all});
    let web = signalled()
        .with_pod("/serviceAccountName", "web")
        .with_pod("/securityContext/runAsUser", 1000)
        .with_pod("/resources", resources.clone())
        .with_pod("/containers/0/resources", resources);
    let pod = ns.create(&pod_of(&web));

    // Before Kubernetes 1.34, the API server drops a pod's own resources.
    let expected = if pod["spec"]["resources"].is_null() {
        json!({"cpu": "50m", "memory": "32Mi"})
    } else {
        json!({"cpu": "0", "memory": "0"})
    };
    assert_eq!(
        pod["spec"]["initContainers"][0]["resources"]["requests"],
        expected
    );
}
