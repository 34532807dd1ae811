//! The chart with pinning on: the pod step, the confined writes, `doctor` and `cleanup`.

mod cases;
mod cleanup;
mod scale;
mod writes;

use restamp_kit::{Namespace, Object, Value, json, until};

use self::cases::{Case, PINNED, PINS};
use super::{Release, doctor, find, helm_template, printed, registration};
use crate::{copies::set_quota, inject::injector, namespace};

const POLICY: &str = "MutatingAdmissionPolicy";

fn wait_for_default_account(ns: &Namespace) {
    let account = Object::new("v1", "ServiceAccount", "default");
    ns.wait_for(&account, "to be made", |_| true);
}

/// The parts of a pod that the pod step may change, as they come out of admission.
fn admitted(ns: &Namespace, pod: &Object) -> Value {
    let pod = ns.post(pod, "dryRun=All").json();
    json!({"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"], "spec": pod["spec"]})
}

fn pins_pods(ns: &Namespace) -> bool {
    let reply = ns.post(&cases::all()[0].pod, "dryRun=All");
    reply.is_success() && reply.json()["metadata"]["labels"][PINNED] == "true"
}

/// Kubernetes serves the policy from 1.34, where the kit turns it on.
fn has_policy(release: &Release) -> bool {
    let version = release.home.api().get("/version").json();
    let minor: u32 = version["minor"].as_str().unwrap().parse().unwrap();
    let rendered = release.objects.iter().any(|object| object.kind() == POLICY);
    assert_eq!(rendered, minor >= 34);
    rendered
}

fn remove_policy(release: &Release) {
    for object in &release.objects {
        if object.kind().starts_with(POLICY) {
            release.home.delete(object);
        }
    }
}

/// Nothing is pinned in the release's own namespace, so there the API server only adds its defaults.
fn check_cases(release: &Release, step: &str, expected: fn(&Case) -> &Object) {
    for case in cases::all() {
        let got = admitted(&release.team, &case.pod);
        let wanted = admitted(&release.home, expected(&case));
        let wrong = json_patch::diff(&wanted, &got);
        assert!(wrong.is_empty(), "{step}: {}: {wrong}", case.name);
    }
}

fn check_lost_copies(release: &Release) {
    for case in cases::lost() {
        let got = admitted(&release.team, &case.pod);
        let wrong = json_patch::diff(&admitted(&release.home, &case.expected), &got);
        assert!(wrong.is_empty(), "{}: {wrong}", case.name);
    }
}

#[test]
fn the_policy_and_the_webhook_pin_pods_alike() {
    let release =
        Release::install(&json!({"pinning": {"enabled": true}, "sidecar": {"enabled": false}}));
    let (home, team) = (&release.home, &release.team);
    wait_for_default_account(home);
    wait_for_default_account(team);
    let (mut webhook, _) = release.webhook();
    team.create_all(&cases::copies());
    check_cases(&release, "together", |case| &case.expected);
    check_lost_copies(&release);

    if has_policy(&release) {
        webhook.process.kill();
        until("the policy to be in force", || pins_pods(team));
        check_cases(&release, "the policy", |case| {
            if case.too_large_for_the_policy {
                &case.pod
            } else {
                &case.expected
            }
        });
        remove_policy(&release);
        until("the policy to be gone", || !pins_pods(team));
        webhook = release.webhook().0;
    }
    check_cases(&release, "the webhook", |case| &case.expected);
    check_lost_copies(&release);
    assert!(webhook.metric("restamp_admissions_total", &["pinned"]) > 0.0);

    let pod = cases::all().remove(0).pod;
    let spoilt = team.post(&pod.clone().annotate(PINS, "oops"), "dryRun=All");
    assert!(spoilt.warns(&["live config", "oops"]), "{spoilt:?}");
    let asking = pod
        .annotate("restamp.dev/reload", "http://localhost:8080/reload")
        .with("/spec/containers/1/volumeMounts/0/subPath", "");
    let got = admitted(team, &asking).to_string();
    assert!(
        got.contains(PINNED) && !got.contains("restamp-sidecar"),
        "{got}"
    );
}

#[test]
fn a_webhook_without_the_flag_pins_a_pod_and_adds_its_sidecar() {
    let ns = namespace();
    wait_for_default_account(&ns);
    let _injector = injector(&ns);
    ns.create_all(&cases::copies()[500..]);
    let case = cases::all().remove(0);
    let watching = |pod: Object| {
        pod.annotate("restamp.dev/watch-files", "/app")
            .with("/spec/containers/1/volumeMounts/0/subPath", "")
    };
    let got = admitted(&ns, &watching(case.pod));
    assert_eq!(got, admitted(&ns, &watching(case.expected)));
    assert_eq!(got["spec"]["initContainers"][2]["name"], "restamp-sidecar");
}

#[test]
fn off_the_chart_adds_nothing_and_on_only_what_is_asked_for() {
    let render = |values: Value| {
        let served = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";
        printed(helm_template("restamp", &values).arg(served))
    };
    let off = render(json!({"pinning": {"enabled": false, "secrets": true}}));
    assert_eq!(
        off,
        printed(helm_template(
            "restamp",
            &json!({"pinning": {"enabled": false}})
        ))
    );
    assert!(
        !off.iter()
            .any(|object| object.kind().contains("AdmissionPolicy"))
    );

    let on = render(json!({}));
    assert_eq!(
        find(&on, "ClusterRole", "restamp-webhook")["rules"][1],
        restamp_kit::rule("", "configmaps", "create")
    );
    assert_eq!(
        find(&on, POLICY, "restamp-pin-pods").api_version(),
        "admissionregistration.k8s.io/v1"
    );
    let hooks = &find(&on, "MutatingWebhookConfiguration", "restamp")["webhooks"];
    assert_eq!(hooks[0]["sideEffects"], "NoneOnDryRun");

    let alone = render(json!({"webhook": {"enabled": false}}));
    let rules = restamp_kit::api::items(&find(&alone, "ClusterRole", "restamp-daemon")["rules"]);
    let mut of_config_maps = rules
        .iter()
        .filter(|rule| restamp_kit::api::items(&rule["resources"]).contains(&json!("configmaps")));
    assert!(of_config_maps.all(|rule| rule["verbs"] == json!(["get", "list", "watch"])));
}

#[test]
fn doctor_tries_a_pod_and_warns_of_a_quota() {
    let release = Release::install(&json!({"pinning": {"enabled": true}}));
    let (home, team) = (&release.home, &release.team);
    wait_for_default_account(team);
    let (mut webhook, _) = release.webhook();
    set_quota(team, "count/configmaps", 7, 10);
    set_quota(team, "secrets", 10, 10);
    let page = home.restamp(&["doctor"]).output().stdout;
    assert!(
        page.contains("a new pod is pinned in team") && page.contains("they suffice"),
        "{page}"
    );
    assert!(!page.contains("quota"), "Secrets are not pinned: {page}");

    set_quota(team, "configmaps", 8, 10);
    doctor::expect(home, "warning", "quota", "team uses 8 of the 10 configmaps");

    let role = find(&release.objects, "ClusterRole", "restamp-webhook");
    home.patch(role, &json!({"rules": [role["rules"][0]]}));
    doctor::expect(home, "problem", "permissions", "create configmaps");

    webhook.process.kill();
    remove_policy(&release);
    doctor::expect(home, "problem", "pinning", "not pinned in team");
    home.delete(&registration("restamp"));
    doctor::expect(home, "problem", "pinning", "not pinned in team");
}
