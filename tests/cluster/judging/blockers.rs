//! Deliveries that something stands in the way of, or that could come twice or to the wrong pods.

use restamp_kit::{
    KEY, Object, api::text, config_map, deployment, json, scratch, secret, stateful_set, until,
};

use super::{healthy, reader, record, settings};
use crate::{adopt, copies::set_quota, kubelet, namespace};

#[test]
fn an_immutable_source_that_is_made_again_is_delivered_with_a_warning() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = settings().with("/immutable", true);
    let web = deployment("web").env_from(&config);
    adopt(&ns, &[&config, &web]);
    ns.delete(&config);
    ns.create(&config.key("colour", "green"));
    let warning = ns.wait_for_event(&web, "MayBeCached", "configmap/settings is immutable");
    assert!(warning.contains("a name of its own"), "{warning}");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_restart_that_a_policy_denies_is_held_in_the_policys_words_and_delays_nobody() {
    let ns = namespace();
    let (frozen, other) = (reader("a-frozen"), reader("other"));
    let _daemon = healthy(&ns, &[&frozen, &other], &[]);
    let version = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["deployments"], "resourceNames": [frozen.name()]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name()}});
    let policy = Object::new(version, "ValidatingAdmissionPolicy", ns.name()).with(
        "/spec",
        json!({
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [{"expression": "object.spec.template == oldObject.spec.template", "message": "no rollouts during the freeze"}],
        }),
    );
    let binding = Object::new(version, "ValidatingAdmissionPolicyBinding", ns.name());
    let binding = binding.with(
        "/spec",
        json!({"policyName": ns.name(), "validationActions": ["Deny"]}),
    );
    ns.create_all([&policy, &binding]);
    until("the policy to hold", || {
        let path = format!("{}?dryRun=All", ns.path(&frozen));
        let release = frozen.clone().image("localhost/app:2");
        !ns.api().request("PATCH", &path, &release).is_success()
    });

    ns.set(&settings(), "colour", "green");
    ns.wait_for_rollouts(&other, 2);
    ns.finish_rollout(&other);
    ns.wait_for_event(&frozen, "RestartFailed", "no rollouts during the freeze");
    let status = ns.wait_for_state(&frozen, "Held");
    assert!(
        text(&status["reason"]).contains("no rollouts during the freeze"),
        "{status}"
    );

    ns.delete(&binding);
    ns.delete(&policy);
    ns.expect_rollouts(&[(&frozen, 2), (&other, 2)]);
}

#[test]
fn a_secret_that_is_edited_while_a_quota_refuses_the_key_is_delivered_once() {
    for daemon_crashes in [false, true] {
        let ns = namespace();
        let password = ns.create(&secret("db", &[("password", "first")]));
        set_quota(&ns, "secrets", 1, 1);
        until("the quota to hold", || {
            ns.post(&secret("probe", &[]), "dryRun=All").status == 403
        });
        let mut daemon = Some(ns.daemon());
        let web = deployment("web").env_from(&password);
        adopt(&ns, &[&web]);
        ns.wait_for_event(&web, "Held", "exceeded quota");
        assert!(ns.find(&secret(KEY, &[])).is_none());

        daemon.take_if(|_| daemon_crashes);
        ns.set(&password, "password", "second");
        set_quota(&ns, "secrets", 1, 100);
        let _daemon = daemon.unwrap_or_else(|| ns.daemon());
        ns.expect_rollouts(&[(&web, 2)]);
    }
}

#[test]
fn evict_spares_the_pods_of_a_namesake_with_the_same_labels() {
    let ns = namespace();
    let set = stateful_set("web").replicas(1).env_from(&settings());
    let set = set.annotate("restamp.dev/strategy", "evict");
    let namesake = deployment("web").replicas(1);
    let _daemon = healthy(&ns, &[&set, &namesake], &[]);
    let uid = |workload| kubelet::pods(&ns, workload)[0]["metadata"]["uid"].clone();
    let (evicted, spared) = (uid(&set), uid(&namesake));

    ns.set(&settings(), "colour", "green");
    ns.wait_for_event(&set, "Restarted", "evict");
    until("the eviction to end", || {
        ns.mark_pods_ready();
        record(&ns, &set)["task"].is_null()
    });
    assert_ne!(uid(&set), evicted);
    assert_eq!(uid(&namesake), spared);
}

#[test]
fn a_restart_loop_is_stopped_and_named_until_somebody_proceeds() {
    let ns = namespace();
    let _daemon = ns.daemon_with(&["--min-interval=1ms"]);
    let state = config_map("state", &[("start", "0")]);
    let web = deployment("web").replicas(1).env_from(&state);
    adopt(&ns, &[&state, &web]);
    // The app writes its own config at each start.
    let start = |number: u64| {
        ns.wait_for_rollouts(&web, number);
        ns.finish_rollout(&web);
        let path = format!("{}?fieldManager=the-app", ns.path(&state));
        let written = json!({"data": {"start": number.to_string()}});
        ns.api().request("PATCH", &path, &written).json();
    };
    (1..=5).for_each(start);

    let event = ns.wait_for_event(&web, "Held", "a restart loop was stopped");
    assert!(
        event.contains("configmap/state") && event.contains("the-app"),
        "{event}"
    );
    assert_eq!(
        ns.events(&web, "BackOff").len(),
        1,
        "one restart is put off"
    );
    ns.wait_for_state(&web, "Held");
    ns.expect_rollouts(&[(&web, 5)]);
    ns.restamp(&["proceed", "configmap/state"]).succeed();
    ns.expect_rollouts(&[(&web, 6)]);
}

#[test]
fn a_restart_by_command_delivers_the_change_of_a_mount_that_waits() {
    let (ns, certs) = (namespace(), scratch::dir("certs"));
    scratch::project(&certs, &[("leaf", "1")]);
    let _daemon = ns.daemon_with(&["--mount", &format!("certs={}", certs.display())]);
    let web = deployment("web")
        .annotate("restamp.dev/include", "mount/certs")
        .annotate("restamp.dev/hold", "true");
    adopt(&ns, &[&web]);
    scratch::project(&certs, &[("leaf", "2")]);
    ns.wait_for_event(&web, "Held", "mount/certs");

    ns.restamp(&["restart", "deploy/web"]).succeed();
    ns.annotate(&web, "restamp.dev/hold", None);
    ns.expect_rollouts(&[(&web, 2)]);
    scratch::project(&certs, &[("leaf", "3")]);
    ns.expect_rollouts(&[(&web, 3)]);
}
