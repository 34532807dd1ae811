//! Which new pods wait for the webhook, and what one that hangs costs a scale-up.

use std::time::Instant;

use restamp_kit::{
    Namespace, Object, Server, api::text, config_map, deployment, eventually, json, secret, until,
};

use super::{PINNED, has_policy, helm_template, pins_pods, printed, wait_for_default_account};
use crate::install::{Release, find, registration};

const PODS: &str = "pods.restamp.dev";

fn install(with_policy: bool) -> (Release, Server) {
    let release = if with_policy {
        Release::install(&json!({}))
    } else {
        let objects = printed(helm_template("restamp", &json!({})));
        Release::apply(&restamp_kit::Cluster::start().unwrap(), objects)
    };
    wait_for_default_account(&release.team);
    if with_policy && has_policy(&release) {
        until("the policy to be in force", || pins_pods(&release.team));
    }
    let webhook = release.webhook().0;
    (release, webhook)
}

/// How many pods the API server has sent to the webhook, by its own count.
fn calls(ns: &Namespace) -> u64 {
    let metrics = ns.api().get("/metrics").body;
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_admission_webhook_request_total") && line.contains(PODS)
    });
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    counts.map(count).sum()
}

/// Scales a pinned Deployment from 1 to 64 while the webhook hangs. Returns its pods, and how many of them waited.
fn scale_up_with_a_hung_webhook(release: &Release, webhook: &mut Server) -> (Vec<Object>, u64) {
    let team = &release.team;
    let config = team.create(&config_map("settings", &[("colour", "red")]));
    let web = team.create(&deployment("web").env_from(&config).replicas(1));
    let pods = |count| Some(team.list("v1", "Pod")).filter(|pods| pods.len() == count);
    eventually("the first pod", || pods(1));

    // The tests' registration is more patient than the chart's.
    let shipped = find(&release.objects, "MutatingWebhookConfiguration", "restamp");
    let timeout = &shipped["webhooks"][1]["timeoutSeconds"];
    assert_eq!(
        (text(&shipped["webhooks"][1]["name"]), timeout),
        (PODS, &json!(1))
    );
    let live = team.get(&registration("restamp"));
    team.replace(&live.with("/webhooks/1/timeoutSeconds", timeout.clone()));
    webhook.process.signal("STOP");

    let (before, began) = (calls(team), Instant::now());
    team.kubectl(&["scale", &web.id(), "--replicas=64"])
        .succeed();
    let pods = eventually("64 pods", || pods(64));
    println!("64 pods took {:.1?}", began.elapsed());
    (pods, calls(team) - before)
}

#[test]
fn with_the_policy_a_scale_up_does_not_wait_for_the_webhook() {
    let (release, mut webhook) = install(true);
    let (pods, waited) = scale_up_with_a_hung_webhook(&release, &mut webhook);
    let is_pinned = |pod: &Object| pod["metadata"]["labels"][PINNED] == "true";
    assert_eq!(pods.iter().all(is_pinned), has_policy(&release));
    assert_eq!(waited == 0, has_policy(&release));
}

#[test]
fn without_the_policy_a_pod_waits_once_and_only_if_it_reads_config() {
    let (release, mut webhook) = install(false);
    let team = &release.team;
    let is_sent = |reader: Object| {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"});
        let pod = Object::new("v1", "Pod", "agent")
            .with("/spec", reader.template()["spec"].clone())
            .with("/metadata/ownerReferences/-", owner);
        let before = calls(team);
        team.post(&pod, "dryRun=All").json();
        calls(team) > before
    };
    let app = || deployment("agent");
    assert!(!is_sent(app()));
    for source in [config_map("map", &[]), secret("password", &[])] {
        assert!(is_sent(app().env_from(&source)));
        assert!(is_sent(app().env(&source, "key")));
        assert!(is_sent(app().mount(&source)));
    }
    let projected =
        json!({"name": "all", "projected": {"sources": [{"configMap": {"name": "map"}}]}});
    assert!(is_sent(app().with_pod("/volumes/-", projected)));
    let init =
        json!({"name": "init", "image": "init", "envFrom": [{"configMapRef": {"name": "map"}}]});
    assert!(is_sent(app().with_pod("/initContainers/-", init)));

    assert_eq!(scale_up_with_a_hung_webhook(&release, &mut webhook).1, 63);
}

#[test]
fn a_pod_that_is_pointed_at_a_lost_copy_gets_the_source_and_the_loss_stays_loud() {
    let (release, _webhook) = install(true);
    let team = &release.team;
    let _daemon = release.launch("daemon").0.start();
    let config = team.create(&config_map("settings", &[("colour", "red")]));
    let web = deployment("web").env_from(&config);
    let web = team.create(&web.annotate("restamp.dev/hold", "true"));
    let pins = &web.template()["metadata"]["annotations"][super::PINS];
    let digest = text(pins).split_once('=').unwrap().1;
    let copy = config_map(&format!("restamp-pin-{digest}"), &[]);
    team.set(&config, "colour", "green");
    team.delete(&copy);
    team.wait_for_event(&web, "CopyLost", "configmap/settings");

    team.kubectl(&["scale", &web.id(), "--replicas=1"])
        .succeed();
    let pod = eventually("a pod", || team.list("v1", "Pod").pop());
    let read = &pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"];
    for colour in ["green", "blue"] {
        team.set(&config, "colour", colour);
        team.wait_for(
            &config_map(text(read), &[]),
            "to follow the source",
            |live| live["data"]["colour"] == colour,
        );
    }
    if has_policy(&release) {
        let status = team.status(&web);
        assert!(status["reason"].to_string().contains("is gone"), "{status}");
    }

    // A revert brings the true copy back, in the makeshift's place.
    team.set(&config, "colour", "red");
    team.wait_for(&copy, "to be made again", |live| {
        live["immutable"] == true && live["data"]["colour"] == "red"
    });
}
