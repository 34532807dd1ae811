use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::reload::{CONTAINER, REFUSED};

fn pod(annotations: &Value) -> Value {
    let mount = |name: &str, path: &str| json!({ "name": name, "mountPath": path });
    let token = json!({ "serviceAccountToken": { "path": "token" } });
    json!({
        "metadata": { "annotations": annotations },
        "spec": {
            "securityContext": { "runAsUser": 1000 },
            "containers": [
                {
                    "name": "app",
                    "command": ["/usr/sbin/nginx"],
                    "securityContext": { "runAsUser": 101, "runAsGroup": 102 },
                    "volumeMounts": [
                        mount("config", "/etc/app"),
                        mount("mixed", "/etc/app/tls"),
                        mount("kube-api-access-x", "/var/run/secrets/kubernetes.io/serviceaccount"),
                        { "name": "fixed", "mountPath": "/etc/fixed", "subPath": "key" },
                        { "name": "data", "mountPath": "/data", "subPath": "app" },
                    ],
                },
                { "name": "logs", "volumeMounts": [mount("rules", "/rules")] },
            ],
            "volumes": [
                { "name": "config", "configMap": { "name": "config" } },
                { "name": "mixed", "projected": { "sources": [token, { "secret": { "name": "tls" } }] } },
                { "name": "kube-api-access-x", "projected": { "sources": [token, { "configMap": { "name": "ca" } }] } },
                { "name": "fixed", "configMap": { "name": "fixed" } },
                { "name": "rules", "configMap": { "name": "rules" } },
                { "name": "data", "emptyDir": {} },
            ],
        },
    })
}

fn signalled() -> Value {
    pod(&json!({ "restamp.dev/reload": "signal:HUP@app" }))
}

/// Also checks that a second pass changes nothing.
fn admitted(pod: &Value) -> (Value, String) {
    let args = Args {
        no_sidecar: false,
        sidecar_image: "restamp:1".to_owned(),
        sidecar_resources: None,
    };
    let (decision, mut new) = (admit(&args, pod), pod.clone());
    json_patch::patch(&mut new, &decision.patch).unwrap();
    assert_eq!(admit(&args, &new).patch, []);
    (new, decision.warnings.concat())
}

fn sidecar(pod: &Value) -> &Value {
    let last = pod["spec"]["initContainers"]
        .as_array()
        .and_then(|all| all.last());
    last.filter(|container| container["name"] == CONTAINER)
        .unwrap_or(&Value::Null)
}

/// Without those that every sidecar has.
fn arguments(pod: &Value) -> String {
    sidecar(pod)["args"].as_array().unwrap()[3..]
        .iter()
        .map(|text| text.as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_signal_serves_one_container_as_its_user() {
    let (new, warning) = admitted(&signalled());
    assert_eq!(
        arguments(&new),
        "--watch=config --watch=mixed --skip=mixed/token --signal=HUP@app --process=nginx"
    );
    let security = &sidecar(&new)["securityContext"];
    assert_eq!(
        (
            &security["runAsUser"],
            &security["runAsGroup"],
            warning.as_str()
        ),
        (&json!(101), &json!(102), "")
    );
    assert_eq!(
        (
            &new["spec"]["shareProcessNamespace"],
            &sidecar(&new)["restartPolicy"]
        ),
        (&json!(true), &json!("Always"))
    );
    assert!(
        sidecar(&new)["volumeMounts"]
            .as_array()
            .unwrap()
            .iter()
            .all(|mount| mount["readOnly"] == true)
    );
    assert_eq!(new["spec"]["containers"], signalled()["spec"]["containers"]);
}

#[test]
fn a_url_serves_the_whole_pod_and_stays_text() {
    let (new, _) = admitted(&pod(
        &json!({ "restamp.dev/reload": "http://localhost:81/$(HOME)" }),
    ));
    assert_eq!(
        arguments(&new),
        "--watch=config --watch=mixed --skip=mixed/token --watch=rules --http=POST http://localhost:81/$$(HOME)"
    );
    assert!(new["spec"]["shareProcessNamespace"].is_null());
}

#[test]
fn credentials_are_mounted_as_the_app_has_them() {
    let url =
        "https://localhost:81/ ca-file=/etc/app/tls/ca/crt username=me password-file=/etc/fixed";
    let (new, warning) = admitted(&pod(&json!({ "restamp.dev/reload": url })));
    assert_eq!(warning, "");
    assert!(arguments(&new).ends_with(
        "username=me password-file=/run/restamp/credentials/password-file ca-file=/run/restamp/credentials/ca-file/ca/crt"
    ));
    assert_eq!(
        json!(sidecar(&new)["volumeMounts"].as_array().unwrap()[3..5]),
        json!([
            { "name": "fixed", "subPath": "key", "mountPath": "/run/restamp/credentials/password-file", "readOnly": true },
            { "name": "mixed", "mountPath": "/run/restamp/credentials/ca-file", "readOnly": true },
        ])
    );
}

#[test]
fn credentials_come_only_from_the_container_that_listens() {
    let asking = |path: &str| {
        pod(&json!({ "restamp.dev/reload": format!("http://localhost:81/ token-file={path}") }))
    };
    for (path, cause) in [
        (
            "/rules/token",
            r#"in container "app", token-file is not on a volume"#,
        ),
        ("/run/restamp/key/key", "not on a volume"),
        (
            "/var/run/secrets/kubernetes.io/serviceaccount/token",
            "projected token",
        ),
    ] {
        let (new, warning) = admitted(&asking(path));
        assert!(
            warning.contains(cause) && sidecar(&new).is_null(),
            "{warning}"
        );
    }
    let mut second = asking("/rules/token");
    second["spec"]["containers"][1]["ports"] = json!([{ "containerPort": 81 }]);
    assert_eq!(
        sidecar(&admitted(&second).0)["securityContext"]["runAsUser"],
        1000
    );
}

#[test]
fn it_has_a_seccomp_profile_only_where_the_pod_names_one() {
    let profile =
        |pod: &Value| sidecar(&admitted(pod).0)["securityContext"]["seccompProfile"].clone();
    assert_eq!(profile(&signalled()), Value::Null);
    for place in [
        "/spec/securityContext",
        "/spec/containers/0/securityContext",
    ] {
        let mut pod = signalled();
        pod.pointer_mut(place).unwrap()["seccompProfile"] = json!({ "type": "Localhost" });
        assert_eq!(profile(&pod)["type"], "RuntimeDefault");
    }
}

#[test]
fn a_pod_that_cannot_run_on_linux_gets_none() {
    let term = |operator: &str, values: &[&str]| json!({ "matchExpressions": [{ "key": "kubernetes.io/os", "operator": operator, "values": values }] });
    let windows = term("In", &["windows"]);
    for (terms, refused) in [
        (json!([windows]), true),
        (json!([term("NotIn", &["linux"])]), true),
        (json!([term("NotIn", &["windows"])]), false),
        (json!([term("In", &["windows", "linux"])]), false),
        (json!([windows, term("In", &["linux"])]), false),
    ] {
        let mut pod = signalled();
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({ "nodeSelectorTerms": terms });
        assert_eq!(admitted(&pod).1.contains("Linux only"), refused, "{terms}");
    }
}

#[test]
fn an_old_linkerd_plugin_still_skips_its_own_ports() {
    let annotations = &admitted(&signalled()).0["metadata"]["annotations"];
    assert_eq!(
        annotations["config.linkerd.io/skip-inbound-ports"],
        "4190,4191,9797"
    );
}

#[test]
fn it_requests_only_what_the_pods_own_budget_leaves() {
    let mut pod = signalled();
    pod["spec"]["resources"] =
        json!({ "requests": { "cpu": "100m", "memory": "64Mi" }, "limits": { "cpu": "1" } });
    pod["spec"]["containers"][0]["resources"] =
        json!({ "requests": { "cpu": "80m", "memory": "64Mi" } });
    pod["spec"]["initContainers"] =
        json!([{ "name": "ends", "resources": { "requests": { "cpu": "100m" } } }]);
    assert_eq!(
        sidecar(&admitted(&pod).0)["resources"],
        json!({ "requests": { "cpu": "20m", "memory": "0m" }, "limits": { "cpu": "50m", "memory": "32Mi" } })
    );
}

#[test]
fn listed_directories_are_found_through_the_mounts() {
    let (new, _) = admitted(&pod(
        &json!({ "restamp.dev/watch-files": "/data/certs/,\n /etc/app" }),
    ));
    assert_eq!(
        arguments(&new),
        "--watch=config --watch=data/app/certs --watch=mixed --skip=mixed/token"
    );
}

#[test]
fn a_pod_that_cannot_have_it_is_told_why() {
    let listing = |text: &str| pod(&json!({ "restamp.dev/watch-files": text }));
    let with = |patch: Value| {
        let mut pod = signalled();
        json_patch::merge(&mut pod, &patch);
        pod
    };
    let containers =
        json!([{ "name": "app", "volumeMounts": [{ "name": "config", "mountPath": "/c" }] }]);
    let projecting = |sources: &Value| json!({ "spec": { "volumes": [{ "name": "mixed", "projected": { "sources": sources } }] } });
    let files: Vec<_> = (0..501)
        .map(|number| json!({ "path": number.to_string() }))
        .collect();
    for (pod, cause) in [
        (
            with(json!({ "spec": { "securityContext": null, "containers": containers } })),
            "runAsUser",
        ),
        (
            with(json!({ "spec": { "hostNetwork": true } })),
            "hostNetwork",
        ),
        (
            with(json!({ "spec": { "hostPID": true } })),
            "shareProcessNamespace",
        ),
        (
            with(json!({ "spec": { "volumes": null } })),
            "nothing to watch",
        ),
        (
            pod(&json!({ "restamp.dev/reload": "signal:HUP@ap" })),
            "did you mean \"app\"",
        ),
        (listing("/opt"), "not on a volume"),
        (listing("/var/run/secrets"), "not on a volume"),
        (listing("/data/../etc"), "absolute"),
        (listing(&"/data ".repeat(21)), "more than 20"),
        (listing(&"/data".repeat(50_000)), "longer than 8192"),
        (
            pod(&json!({ "restamp.dev/reload": format!("http://localhost/{}", "a".repeat(9000)) })),
            "longer than 8192",
        ),
        (
            with(json!({ "spec": { "volumes": [{ "name": "v".repeat(64) }] } })),
            "longer than 63",
        ),
        (
            with(projecting(&json!(vec![json!({}); 501]))),
            "projected sources",
        ),
        (
            with(projecting(
                &json!([{ "secret": { "name": "tls" } }, { "downwardAPI": { "items": files } }]),
            )),
            "downward",
        ),
        (
            with(json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "x" } } })),
            "static pod",
        ),
    ] {
        let (new, warning) = admitted(&pod);
        assert!(warning.contains(cause), "{cause}: {warning}");
        assert!(
            new["metadata"]["annotations"][REFUSED]
                .as_str()
                .unwrap()
                .contains(cause)
        );
        assert_eq!(new["spec"], pod["spec"]);
    }
}

#[test]
fn other_pods_and_sidecars_written_by_hand_are_left_alone() {
    let mut by_hand = signalled();
    by_hand["spec"]["initContainers"] =
        json!([{ "name": CONTAINER, "args": ["sidecar", "--", "true"] }]);
    for pod in [pod(&json!({ "other": "x" })), pod(&Value::Null), by_hand] {
        assert_eq!(admitted(&pod), (pod, String::new()));
    }
}

#[test]
fn what_a_later_injector_adds_is_taken_in() {
    let (mut new, _) = admitted(&pod(&json!({ "restamp.dev/watch-files": "/vault" })));
    let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
    push(
        &mut new["spec"]["volumes"],
        json!({ "name": "vault", "emptyDir": {} }),
    );
    push(
        &mut new["spec"]["containers"][0]["volumeMounts"],
        json!({ "name": "vault", "mountPath": "/vault/secrets" }),
    );
    let (mut new, _) = admitted(&new);
    assert!(
        arguments(&new) == "--watch=vault" && new["metadata"]["annotations"][REFUSED].is_null()
    );

    new["spec"]["initContainers"][0]["imagePullPolicy"] = "Always".into();
    push(
        &mut new["spec"]["initContainers"],
        json!({ "name": "writes-the-files" }),
    );
    assert_eq!(sidecar(&admitted(&new).0)["imagePullPolicy"], "Always");
}

#[test]
fn its_port_is_free_and_exempt_from_both_meshes() {
    let mut meshed = signalled();
    meshed["metadata"]["annotations"]["config.linkerd.io/skip-inbound-ports"] = "25".into();
    meshed["spec"]["containers"][1]["ports"] = json!([{ "containerPort": 9797 }]);
    meshed["spec"]["initContainers"] = json!([
        { "name": "istio-init", "args": ["istio-iptables", "-b", "*", "-d", "15090,15021"] },
        { "name": "linkerd-init", "args": ["--inbound-ports-to-ignore", "4190", "--outbound-ports-to-ignore", "443"] },
    ]);
    let (new, _) = admitted(&meshed);
    let (annotations, containers) = (
        &new["metadata"]["annotations"],
        &new["spec"]["initContainers"],
    );
    assert_eq!(
        annotations["config.linkerd.io/skip-inbound-ports"],
        "25,9798"
    );
    assert_eq!(
        annotations["traffic.sidecar.istio.io/excludeInboundPorts"],
        "9798"
    );
    assert_eq!(
        (&containers[0]["args"][4], &containers[1]["args"][1]),
        (&json!("15090,15021,9798"), &json!("4190,9798"))
    );
}

#[test]
fn a_guaranteed_pod_stays_so_and_bad_resources_are_refused_at_start() {
    let mut guaranteed = signalled();
    for container in guaranteed["spec"]["containers"].as_array_mut().unwrap() {
        container["resources"] = json!({ "limits": { "cpu": "1", "memory": "1Gi" } });
    }
    let new = admitted(&guaranteed).0;
    let ours = &sidecar(&new)["resources"];
    assert!(ours["limits"] == ours["requests"] && ours["limits"]["cpu"].is_string());

    assert!(resources(r#"{"limits": {"cpu": 0.5, "memory": "32Mi"}}"#).is_ok());
    assert!(
        resources(r#"{"requests": {"cpu": "700m", "memory": "1G"}, "limits": {"cpu": 0.7, "memory": "1Gi"}}"#).is_ok()
    );
    assert!(
        resources(r#"{"requests": {"memory": "1Gi"}, "limits": {"memory": "1G"}}"#)
            .unwrap_err()
            .contains("above")
    );
    assert!(resources(r#"{"limits": {"mem": "32Mi"}}"#).is_err());
    for bad in [
        r#"{"limit": {}}"#,
        r#"{"limits": {"memory": "32MB"}}"#,
        r#"{"limits": {"cpu": null}}"#,
        "[]",
    ] {
        assert!(resources(bad).is_err(), "{bad}");
    }
}

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    all.push(at.to_owned());
    for (key, inner) in value.as_object().into_iter().flatten() {
        pointers(inner, &format!("{at}/{}", key.replace('/', "~1")), all);
    }
    for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
        pointers(inner, &format!("{at}/{index}"), all);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn whatever_a_pod_holds_the_patch_applies_and_only_once(places in any::<[(prop::sample::Index, u8); 2]>()) {
        let mut odd = pod(&json!({ "restamp.dev/reload": "signal:HUP", "restamp.dev/watch-files": "/data" }));
        for (place, kind) in places {
            let mut all = Vec::new();
            pointers(&odd, "", &mut all);
            let values = [json!(null), json!(7), json!(""), json!([]), json!({}), json!([[1]])];
            *odd.pointer_mut(place.get::<String>(&all)).unwrap() = values[usize::from(kind) % values.len()].clone();
        }
        admitted(&odd);
    }
}
