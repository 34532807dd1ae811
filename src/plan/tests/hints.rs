//! Hints for restarts that may be needless.

use serde_json::{Value, json};

use super::{deployment, id, present, subject};
use crate::{
    plan::{Resolved, Subject},
    policy::{Rules, Scope},
    source::{Edit, Readings},
    workload::Kinds,
};

/// A Deployment whose first container mounts each of `sources` at `/etc/NAME`.
fn mounting(mut container: Value, sources: &[&str]) -> Value {
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for (kind, name) in sources.iter().map(|it| it.split_once('/').unwrap()) {
        mounts.push(json!({"name": name, "mountPath": format!("/etc/{name}")}));
        volumes.push(match kind {
            "secret" => json!({"name": name, "secret": {"secretName": name}}),
            _ => json!({"name": name, "configMap": {"name": name}}),
        });
    }
    container["volumeMounts"] = mounts.into();
    let mut object = deployment("web", &container);
    object["spec"]["template"]["spec"]["volumes"] = volumes.into();
    object
}

fn resolve(object: &Value) -> (Subject, Resolved) {
    let (subject, scope) = (subject(object), Scope::enabled());
    let resolved = subject.resolve(&scope, &Rules::default(), &Kinds::default(), [].iter());
    (subject, resolved)
}

fn hint(object: &Value) -> Option<String> {
    let (subject, resolved) = resolve(object);
    resolved.upkeep_hint(&subject, &Readings::new())
}

fn with(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][format!("restamp.dev/{key}")] = value.into();
    object
}

fn prometheus() -> Value {
    let args = ["--watched-dir=/etc/config", "--reload-url=http://localhost"];
    let sidecar = json!({"image": "example/prometheus-config-reloader:v1", "args": args});
    mounting(sidecar, &["configmap/config", "secret/config-auth"])
}

#[test]
fn each_app_gets_the_line_that_ends_its_hint_and_keeps_its_other_sources() {
    let app = |image: &str, sources: [&str; 2]| mounting(json!({"image": image}), &sources);
    let renamed = json!({"image": "mirror:5000/tool", "args": ["-volume-dir", "/etc/rules/"]});
    let cases = [
        (prometheus(), "configmap/config"),
        (
            mounting(renamed, &["configmap/rules", "secret/db"]),
            "configmap/rules",
        ),
        (
            app(
                "example/argocd:v3",
                [
                    "configmap/argocd-tls-certs-cm",
                    "secret/argocd-repo-server-tls",
                ],
            ),
            "configmap/argocd-tls-certs-cm",
        ),
        (
            app(
                "istio/pilot:1",
                ["configmap/istio-ca-root-cert", "secret/cacerts"],
            ),
            "configmap/istio-ca-root-cert",
        ),
        (
            app(
                "gatekeeper@sha256:0",
                ["secret/gatekeeper-webhook-server-cert", "secret/db"],
            ),
            "secret/gatekeeper-webhook-server-cert",
        ),
        (
            app("kedacore/keda:2", ["secret/kedaorg-certs", "secret/db"]),
            "secret/kedaorg-certs",
        ),
    ];
    for (object, source) in cases {
        let text = hint(&object).unwrap();
        assert!(
            text.ends_with(&format!("restamp.dev/exclude: \"{source}\"")),
            "{text}"
        );
        assert_eq!(
            resolve(&object).1.wanted.counted.len(),
            2,
            "it is only a hint"
        );
        assert_eq!(hint(&with(object, "exclude", source)), None);
    }
    let text = hint(&with(prometheus(), "exclude", "secret/config-auth")).unwrap();
    assert!(text.ends_with("\"secret/config-auth,configmap/config\""));
}

#[test]
fn there_is_no_hint_where_a_restart_is_needed_or_wanted() {
    let changed = |pointer: &str, field: &str, value: Value| {
        let mut object = prometheus();
        let pointer = format!("/spec/template/spec{pointer}");
        object.pointer_mut(&pointer).unwrap()[field] = value;
        object
    };
    let variables = json!([{"configMapRef": {"name": "config"}}]);
    let renderer = json!([{"volumeMounts": [{"name": "config"}]}]);
    let cases = [
        changed("/containers/0", "envFrom", variables),
        changed("/containers/0/volumeMounts/0", "subPath", "a".into()),
        changed("", "initContainers", renderer),
        with(prometheus(), "include", "configmap/config"),
        with(prometheus(), "strategy", "notify"),
        mounting(json!({"image": "shop"}), &["configmap/istio-ca-root-cert"]),
    ];
    for object in cases {
        assert_eq!(hint(&object), None, "{object}");
    }
}

#[test]
fn a_keystore_is_excluded_only_where_another_key_shows_a_renewal() {
    let hint = |object: &Value, keys: &[&str], edited: &[&str]| {
        let values: Vec<_> = keys.iter().map(|key| (*key, "value")).collect();
        let readings = [(id("secret/tls"), present(&values))].into();
        let edit = Edit {
            keys: edited.iter().map(|key| (*key).to_owned()).collect(),
            ..Edit::default()
        };
        resolve(object)
            .1
            .keystore_hint(&id("secret/tls"), &edit, &readings)
    };
    let (both, store) = (["keystore.p12", "tls.crt"], ["keystore.p12"]);
    let line = "restamp.dev/exclude: \"secret/tls:keystore.p12\"";
    let mut object = mounting(json!({}), &["secret/tls"]);
    assert!(hint(&object, &both, &store).unwrap().ends_with(line));
    assert_eq!(hint(&object, &both, &both), None);
    assert!(
        hint(&object, &store, &store)
            .unwrap()
            .contains("put its certificate")
    );

    object["spec"]["template"]["spec"]["containers"][0]["volumeMounts"][0]["subPath"] =
        "keystore.p12".into();
    let text = hint(&object, &both, &store).unwrap();
    assert!(text.contains("restamp.dev/include: \"secret/tls:tls.crt\"") && text.ends_with(line));
    let fixed = with(object, "include", "secret/tls:tls.crt");
    let (_, resolved) = resolve(&with(fixed, "exclude", "secret/tls:keystore.p12"));
    let keys = &resolved.wanted.counted[&id("secret/tls")].keys;
    assert!(keys.covers("tls.crt") && !keys.covers("keystore.p12"));
    assert_eq!(resolved.policy.problems, [""; 0]);
}
