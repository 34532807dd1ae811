//! Each way that a GitOps tool writes and compares: no drift, and one rollout for each release.
//!
//! Helm is the real one. For Argo CD and Flux the tests send the requests that those tools send.

use restamp_kit::{Namespace, Object, Tool, Value, api::items, json};

use crate::{App, install, namespace};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/fixtures/chart");
const ARGO: &str = "argocd-controller";

/// What is in Git: the image's tag, and the colour in the ConfigMap.
pub type Commit = (&'static str, &'static str);

pub fn manifests((tag, colour): Commit) -> [Object; 3] {
    let App {
        config,
        password,
        web,
    } = App::new();
    [
        password,
        config.key("colour", colour),
        web.image(&format!("localhost/app:{tag}")),
    ]
}

/// Takes a tool through its releases. `drifts` is its verdict on the Deployment.
pub fn releases(ns: &Namespace, sync: impl Fn(Commit), drifts: impl Fn(&Object) -> bool) {
    let (mut daemon, _webhook) = install(ns);
    let mut rollouts = 0;
    for commit in [("1", "red"), ("2", "green"), ("2", "blue")] {
        let [.., web] = &manifests(commit);
        // Frozen, so that a release fits in one quiet period however slow the machine.
        daemon.process.signal("STOP");
        sync(commit);
        assert!(!drifts(web), "drift before the daemon has seen {commit:?}");
        daemon.process.signal("CONT");
        rollouts += 1;
        ns.wait_for_rollouts(web, rollouts);
        assert!(!drifts(web), "drift after {commit:?}");
    }
    let [.., web] = &manifests(("2", "blue"));
    sync(("2", "blue"));
    ns.expect_rollouts(&[(web, rollouts)]);
    // Flux takes over such a manager's fields, and removes those that are not in Git.
    let live = ns.get(web);
    assert!(
        !items(&live["metadata"]["managedFields"])
            .iter()
            .any(|entry| entry["manager"].as_str().unwrap().starts_with("kubectl"))
    );
}

/// Whether `whole` has everything that `part` has.
fn covers(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(map) => map.iter().all(|(key, part)| covers(&whole[key], part)),
        Value::Array(list) => {
            list.len() == items(whole).len()
                && list
                    .iter()
                    .zip(items(whole))
                    .all(|(part, whole)| covers(whole, part))
        }
        _ => whole == part,
    }
}

fn apply(ns: &Namespace, object: &Object, manager: &str) {
    let reply = ns
        .api()
        .apply(ns.name(), object, &format!("fieldManager={manager}"));
    assert!(
        reply.is_success() && reply.warnings.is_empty(),
        "{:?}",
        reply.warnings
    );
}

fn apply_all(ns: &Namespace, commit: Commit, manager: &str) {
    for object in &manifests(commit) {
        apply(ns, object, manager);
    }
}

fn dry_run(ns: &Namespace, object: &Object, manager: &str) -> Value {
    ns.api()
        .apply(
            ns.name(),
            object,
            &format!("fieldManager={manager}&dryRun=All"),
        )
        .json()
}

/// Whether a forced dry run, with all that webhooks do to it, differs from the live object.
fn dry_run_differs(ns: &Namespace, object: &Object, manager: &str) -> bool {
    let compared = |object: &Value| {
        json!([
            object["metadata"]["labels"],
            object["metadata"]["annotations"],
            object["spec"],
            object["data"]
        ])
    };
    // The pair counts only if no controller wrote between the two.
    restamp_kit::eventually("a dry run of the live version", || {
        let (predicted, Some(live)) = (dry_run(ns, object, manager), ns.find(object)) else {
            return Some(true);
        };
        (predicted["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"])
            .then(|| compared(&predicted) != compared(&live))
    })
}

#[test]
fn argo_cd_with_client_side_apply() {
    let ns = namespace();
    let sync = |commit| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests(commit).map(|object| object.0)});
        ns.kubectl(&[
            "apply",
            "--validate=false",
            "--field-manager",
            ARGO,
            "-f",
            "-",
        ])
        .stdin(list.to_string())
        .succeed();
    };
    releases(&ns, sync, |web| {
        let live = ns.get(web);
        let last: Value = live
            .annotation("kubectl.kubernetes.io/last-applied-configuration")
            .unwrap()
            .parse()
            .unwrap();
        !covers(&live, web) || last["spec"] != web["spec"]
    });
}

#[test]
fn argo_cd_with_server_side_apply() {
    let ns = namespace();
    releases(
        &ns,
        |commit| apply_all(&ns, commit, ARGO),
        |web| {
            let live = ns.get(web);
            let owned = items(&live["metadata"]["managedFields"])
                .iter()
                .find(|entry| entry["manager"] == ARGO)
                .unwrap();
            !covers(&live, web) || owned.to_string().contains("restamp.dev")
        },
    );
}

#[test]
fn argo_cd_with_server_side_diff() {
    let ns = namespace();
    releases(
        &ns,
        |commit| apply_all(&ns, commit, ARGO),
        |web| !covers(&dry_run(&ns, web, ARGO), web) || !covers(&ns.get(web), web),
    );
}

#[test]
fn argo_cd_with_mutations_in_its_diff() {
    let ns = namespace();
    releases(
        &ns,
        |commit| apply_all(&ns, commit, ARGO),
        |web| dry_run_differs(&ns, web, ARGO),
    );
}

#[test]
fn argo_cd_with_replace() {
    let ns = namespace();
    let sync = |commit| {
        for object in &manifests(commit) {
            drop(if ns.find(object).is_some() {
                ns.replace(object)
            } else {
                ns.create(object)
            });
        }
    };
    releases(&ns, sync, |web| {
        !covers(&ns.get(web), web) || dry_run_differs(&ns, web, ARGO)
    });
}

#[test]
fn flux_kustomize_controller() {
    let (ns, manager) = (namespace(), "kustomize-controller");
    let sync = |commit| {
        let drifted: Vec<_> = manifests(commit)
            .into_iter()
            .filter(|object| dry_run_differs(&ns, object, manager))
            .collect();
        for object in &drifted {
            apply(&ns, object, manager);
        }
    };
    releases(&ns, sync, |web| dry_run_differs(&ns, web, manager));
}

#[test]
fn flux_helm_controller_with_drift_detection() {
    let (ns, manager) = (namespace(), "helm-controller");
    releases(
        &ns,
        |commit| apply_all(&ns, commit, manager),
        |web| dry_run_differs(&ns, web, manager),
    );
}

/// Helm looks for no drift, but a later upgrade must neither conflict nor restart.
fn helm(tool: Tool, flags: &[&str]) {
    let ns = namespace();
    let sync = |(tag, colour)| {
        let values = format!("tag={tag},colour={colour},password=first");
        let output = ns
            .tool(tool)
            .args(["upgrade", "--install", "shop", CHART, "--set", &values])
            .args(flags)
            .succeed();
        assert_eq!(output.stderr, "");
    };
    let image = |web: &Object| web.template()["spec"]["containers"][0]["image"].clone();
    releases(&ns, sync, |web| image(&ns.get(web)) != image(web));
}

#[test]
fn helm_3() {
    helm(Tool::Helm3, &[]);
}

#[test]
fn helm_3_with_force() {
    helm(Tool::Helm3, &["--force"]);
}

#[test]
fn helm_4() {
    helm(Tool::Helm, &[]);
}

#[test]
fn helm_with_force_replace() {
    helm(Tool::Helm, &["--force-replace", "--server-side=false"]);
}
