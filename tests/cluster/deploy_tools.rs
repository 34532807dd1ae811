//! Real Helm and kubectl, and a second mutating webhook: one release is one rollout, and nobody sees drift.

use restamp_kit::pki::Authority;
use restamp_kit::receiver::Receiver;
use restamp_kit::{Namespace, Object, Output, Value, config_map, deployment, json, stateful_set};

use crate::{App, install, namespace, webhook_alone};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/fixtures/chart");

fn kubectl(ns: &Namespace, args: &[&str], objects: &[&Object]) -> Output {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.iter().map(|o| &o.0).collect::<Vec<_>>()});
    ns.kubectl(args)
        .args(["--validate=false", "-f", "-"])
        .stdin(list.to_string())
        .succeed()
}

/// Runs a release while the daemon is frozen. However slow the machine, the release then fits in one quiet period, and
/// the daemon wakes to watch events that are out of date.
fn release<T>(daemon: &mut restamp_kit::Server, deploy: impl FnOnce() -> T) -> T {
    daemon.process.signal("STOP");
    let outcome = deploy();
    daemon.process.signal("CONT");
    outcome
}

#[test]
fn a_helm_upgrade_of_image_and_config_is_one_rollout() {
    let ns = namespace();
    let (mut daemon, _webhook) = install(&ns);
    let web = deployment("web");
    let helm = |values: &str| {
        let output = ns
            .helm(&["upgrade", "--install", "shop", CHART, "--set", values])
            .succeed();
        assert_eq!(output.stderr, "", "Helm was warned");
    };
    helm("tag=1,colour=red,password=first");
    ns.expect_rollouts(&[(&web, 1)]);

    release(&mut daemon, || helm("tag=2,colour=green,password=second"));
    ns.expect_rollouts(&[(&web, 2)]);

    helm("tag=2,colour=blue,password=second");
    ns.expect_rollouts(&[(&web, 3)]);

    helm("tag=2,colour=blue,password=second");
    ns.expect_rollouts(&[(&web, 3)]);

    release(&mut daemon, || {
        ns.helm(&["rollback", "shop", "1"]).succeed()
    });
    ns.expect_rollouts(&[(&web, 4)]);
    assert_eq!(
        ns.revisions(&web).len(),
        3,
        "the first image and config are the first ReplicaSet"
    );
}

#[test]
fn kubectl_apply_and_replace_are_one_rollout_per_release() {
    for verb in [&["apply"][..], &["apply", "--server-side"], &["replace"]] {
        let ns = namespace();
        let (mut daemon, _webhook) = install(&ns);
        let App {
            config,
            password,
            web,
        } = App::new();
        kubectl(
            &ns,
            if verb == ["replace"] {
                &["create"]
            } else {
                verb
            },
            &[&config, &password, &web],
        );
        ns.wait_for_rollouts(&web, 1);

        let (config, web) = (config.key("colour", "green"), web.image("localhost/app:2"));
        release(&mut daemon, || {
            kubectl(&ns, verb, &[&config, &password, &web])
        });
        ns.expect_rollouts(&[(&web, 2)]);

        // After the daemon's own restart, sending the same manifests again must not take its stamp away.
        let config = config.key("colour", "blue");
        ns.set(&config, "colour", "blue");
        ns.wait_for_rollouts(&web, 3);
        let again = kubectl(&ns, verb, &[&config, &password, &web]);
        assert_eq!(again.stderr, "", "{verb:?}");
        ns.expect_rollouts(&[(&web, 3)]);
    }
}

#[test]
fn rollout_undo_restores_the_image_with_the_present_config() {
    let ns = namespace();
    let (mut daemon, _webhook) = install(&ns);
    let App { config, web, .. } = App::create(&ns);
    ns.wait_for_rollouts(&web, 1);
    let second = release(&mut daemon, || {
        ns.set(&config, "colour", "green");
        ns.apply(&web.clone().image("localhost/app:2"))
    });
    ns.wait_for_rollouts(&web, 2);

    let undo = ns.kubectl(&["rollout", "undo", "deployment/web"]).succeed();
    assert!(undo.stderr.contains("restamp undo"), "{undo}");
    ns.expect_rollouts(&[(&web, 3)]);
    let live = ns.get(&web);
    assert_eq!(
        live.template()["spec"]["containers"][0]["image"],
        "localhost/app:1"
    );
    assert_eq!(live.stamp(), second.stamp());
}

#[test]
fn rollout_undo_of_a_config_change_restarts_nothing_and_says_why() {
    let ns = namespace();
    let _servers = install(&ns);
    let App { config, web, .. } = App::create(&ns);
    ns.wait_for_rollouts(&web, 1);
    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&web, 2);

    let undo = ns.kubectl(&["rollout", "undo", "deployment/web"]).succeed();
    assert!(undo.stderr.contains("restamp undo"), "{undo}");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn rollout_restart_delivers_a_waiting_change() {
    let ns = namespace();
    let _webhook = webhook_alone(&ns);
    let App { config, web, .. } = App::create(&ns);
    ns.wait_for_rollouts(&web, 1);
    ns.set(&config, "colour", "green");
    ns.kubectl(&["rollout", "restart", "deployment/web"])
        .succeed();
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 2)]);
}

/// This is how Flux, and Argo CD with server-side diff, look for drift.
#[test]
fn a_forced_dry_run_apply_shows_no_drift() {
    let ns = namespace();
    let (daemon, _webhook) = install(&ns);
    let App {
        config,
        password,
        web,
    } = App::new();
    let db = stateful_set("db").env_from(&config);
    ns.create_all([&config, &password]);
    let assert_no_drift = |when: &str| {
        for workload in [&web, &db] {
            ns.revisions(workload);
            let reply = ns
                .api()
                .apply(ns.name(), workload, "fieldManager=test&dryRun=All");
            let (dry, live) = (Object(reply.json()), ns.get(workload));
            assert_eq!(
                (&dry["spec"], dry.record()),
                (&live["spec"], live.record()),
                "{} {when}",
                workload.id()
            );
            assert_eq!(reply.warnings, [""; 0]);
        }
    };
    ns.apply(&web);
    ns.apply(&db);
    ns.expect_rollouts(&[(&web, 1), (&db, 1)]);
    assert_no_drift("after creation");

    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 2), (&db, 2)]);
    assert_no_drift("after a restart");

    drop(daemon);
    ns.set(&config, "colour", "blue");
    assert_no_drift("while a change waits");
}

/// A webhook that gives each pod a proxy container reading the ConfigMap `proxy`, as a service mesh might.
fn injector(request: &[u8]) -> Vec<u8> {
    let review: Value = serde_json::from_slice(request).unwrap();
    let (uid, object) = (
        &review["request"]["uid"],
        Object(review["request"]["object"].clone()),
    );
    let mut response = json!({"uid": uid, "allowed": true});
    if object.template()["spec"]["containers"][1].is_null() {
        let proxy = json!({"name": "proxy", "image": "proxy:1", "envFrom": [{"configMapRef": {"name": "proxy"}}]});
        let patch =
            json!([{"op": "add", "path": "/spec/template/spec/containers/-", "value": proxy}]);
        response["patch"] =
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, patch.to_string()).into();
        response["patchType"] = "JSONPatch".into();
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        .to_string()
        .into()
}

fn shares_the_chain_with_an_injector(name: &str) {
    let ns = namespace();
    let (daemon, _webhook) = install(&ns);
    let authority = Authority::generate();
    let other = Receiver::start(Some(&authority.issue()), |request| {
        (200, injector(&request.body))
    });
    let _registration = ns.register(name, &other.url(), &authority.pem(), &json!({}));
    let proxy = config_map("proxy", &[("level", "info")]);
    ns.create(&proxy);
    let App { config, web, .. } = App::create(&ns);
    assert_eq!(
        ns.get(&web).template()["spec"]["containers"][1]["name"],
        "proxy"
    );
    ns.expect_rollouts(&[(&web, 1)]);

    ns.set(&proxy, "level", "debug");
    ns.expect_rollouts(&[(&web, 2)]);

    // The manifest lacks the proxy, so until the injector has run this looks like a change of template.
    ns.replace(&web);
    ns.expect_rollouts(&[(&web, 2)]);

    drop(daemon);
    ns.set(&config, "colour", "green");
    ns.replace(&web);
    assert_eq!(
        ns.rollouts(&web),
        2,
        "a replace that changes nothing must not deliver a waiting change"
    );
    ns.replace(&web.clone().image("localhost/app:2"));
    let _daemon = ns.daemon();
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn another_webhook_may_come_before_ours() {
    shares_the_chain_with_an_injector("a-injector");
}

#[test]
fn another_webhook_may_come_after_ours() {
    shares_the_chain_with_an_injector("z-injector");
}
