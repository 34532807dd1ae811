//! The daemon with real sidecars. There is no node, so the tests start each pod's sidecar and write its volumes.

// Each sidecar needs a loopback address of its own.
#![cfg(target_os = "linux")]

use std::{collections::BTreeMap, fs, path::PathBuf, sync::atomic::Ordering::SeqCst};

use base64::{Engine, prelude::BASE64_STANDARD};
use restamp_kit::{
    Namespace, Object, Process, Run,
    api::{items, text},
    config_map, deployment, eventually, json, scratch, secret, until,
};

use crate::{RESTAMP, adopt, inject::injector, namespace, sidecar::Reloadable};

struct Running {
    pod: Object,
    /// Holds the pod's one volume, `settings`.
    volumes: PathBuf,
    sidecar: Process,
}

impl Running {
    fn write(&self, colour: &str) {
        scratch::project(&self.volumes.join("settings"), &[("colour", colour)]);
    }
}

/// Runs the sidecars of `count` waiting pods, with the arguments that the webhook gave them. `colour` has the pod's name.
fn start_pods(ns: &Namespace, count: usize, colour: impl Fn(&str) -> String) -> Vec<Running> {
    let key = scratch::file(
        "key",
        BASE64_STANDARD
            .decode(text(&ns.wait_for_key()["data"]["key"]))
            .unwrap(),
    );
    let start = |_| {
        let pod = eventually("a pod", || {
            ns.list("v1", "Pod")
                .into_iter()
                .find(|pod| pod["status"]["phase"] == "Pending")
        });
        let (volumes, serial) = (scratch::dir("volumes"), scratch::serial());
        let address = format!(
            "127.{}.{}.{}",
            std::process::id() % 250 + 1,
            serial / 250 % 250,
            serial % 250 + 1
        );
        fs::create_dir(volumes.join("settings")).unwrap();
        scratch::project(
            &volumes.join("settings"),
            &[("colour", &colour(pod.name()))],
        );
        let arguments = items(&pod["spec"]["initContainers"][0]["args"]).iter();
        let arguments = arguments.map(|argument| text(argument).replace("0.0.0.0", &address));
        let run = Run::new("env")
            .arg("-C")
            .arg(&volumes)
            .arg(RESTAMP)
            .args(arguments);
        let sidecar = run
            .args(["--debounce=100ms", "--key-file"])
            .arg(&key)
            .spawn();
        let admin = restamp_kit::http::Client::new(format!("http://{address}:9797"), None);
        until("the sidecar", || {
            admin.get("/readyz").is_ok_and(|reply| reply.is_success())
        });

        let app = json!({"name": "app", "ready": true, "state": {"running": {"startedAt": pod["metadata"]["creationTimestamp"]}}});
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({"phase": "Running", "podIP": address, "conditions": conditions, "containerStatuses": [app]});
        let reply = ns.api().request(
            "PATCH",
            &format!("{}/status", ns.path(&pod)),
            &json!({"status": status}),
        );
        assert!(reply.is_success(), "{reply:?}");
        Running {
            pod,
            volumes,
            sidecar,
        }
    };
    (0..count).map(start).collect()
}

fn wait_for_reason(ns: &Namespace, workload: &Object, words: &str) {
    until(&format!("status to say {words:?}"), || {
        text(&ns.status(workload)["reason"]).contains(words)
    });
}

#[test]
fn a_reload_is_confirmed_pod_by_pod_and_restarts_nothing() {
    let (ns, app) = (namespace(), Reloadable::start());
    let (daemon, _injector) = (ns.daemon(), injector(&ns));
    let settings = secret("settings", &[("colour", "red")]);
    let web = deployment("web")
        .replicas(3)
        .mount(&settings)
        .annotate_template("restamp.dev/reload", &app.url());
    ns.wait_for_key();
    adopt(&ns, &[&settings, &web]);
    let mut pods = start_pods(&ns, 3, |_| "red".to_owned());

    pods[2].sidecar.signal("STOP");
    ns.set(&settings, "colour", "green");
    for running in &pods {
        ns.wait_for(&running.pod, "to be nudged", |pod| {
            pod.annotation("restamp.dev/sync").is_some()
        });
    }
    pods[0].write("green");
    wait_for_reason(
        &ns,
        &web,
        &format!(
            "1 of 3 pods have reloaded; cannot reach the sidecar of {}",
            pods[2].pod.name()
        ),
    );

    drop(daemon);
    let _daemon = ns.daemon();
    pods[2].sidecar.signal("CONT");
    pods[1].write("green");
    pods[2].write("green");
    ns.wait_for_state(&web, "Current");
    assert_eq!(app.calls(), 3);
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn what_cannot_be_reloaded_gets_one_rollout_and_a_reason() {
    let (ns, app) = (namespace(), Reloadable::start());
    let (_daemon, _injector) = (ns.daemon_with(&["--reload-timeout=2s"]), injector(&ns));
    let settings = config_map("settings", &[("colour", "red")]);
    let reloading = |name| {
        deployment(name)
            .mount(&settings)
            .annotate_template("restamp.dev/reload", &app.url())
    };
    let refusing = reloading("refusing").replicas(1);
    adopt(&ns, &[&settings, &refusing]);
    let pods = start_pods(&ns, 1, |_| "red".to_owned());
    let (env, bare) = (
        reloading("env").env_from(&settings),
        reloading("bare").replicas(1).with_pod("/hostNetwork", true),
    );
    adopt(&ns, &[&env, &bare]);
    ns.finish_rollout(&bare);

    app.answer.store(500, SeqCst);
    pods[0].write("green");
    until("a refusal", || {
        pods[0].sidecar.stderr().contains("answered 500")
    });
    ns.set(&settings, "colour", "green");
    for (workload, why) in [
        (&refusing, "refuses the reload: it answered 500"),
        (&env, "live volumes"),
        (&bare, "hostNetwork"),
    ] {
        assert!(
            ns.wait_for_event(workload, "Restarted", why)
                .contains("started a rollout")
        );
    }
    ns.expect_rollouts(&[(&refusing, 2), (&env, 2), (&bare, 2)]);
}

#[test]
fn own_files_restart_once_however_the_pods_differ() {
    let ns = namespace();
    let (_daemon, _injector) = (ns.daemon_with(&["--poll-interval=100ms"]), injector(&ns));
    let web = deployment("web")
        .replicas(2)
        .with("/spec/strategy/rollingUpdate/maxSurge", 2);
    let web = (web.with_pod("/volumes/-", json!({"name": "settings", "emptyDir": {}})))
        .with_pod(
            "/containers/0/volumeMounts/-",
            json!({"name": "settings", "mountPath": "/files"}),
        )
        .annotate_template("restamp.dev/watch-files", "/files");
    ns.create(&web);
    let recorded = |live: &Object| {
        let record: BTreeMap<String, restamp_kit::Value> =
            serde_json::from_str(live.record().unwrap()).unwrap();
        record["sources"]["files/web.deployment"]["digest"].clone()
    };
    let old = start_pods(&ns, 2, str::to_owned);

    old[0].write("first");
    ns.wait_for_rollouts(&web, 2);
    let delivered = recorded(&ns.get(&web));
    old[1].write("second, and late");
    let mut new = start_pods(&ns, 2, str::to_owned);
    ns.wait_for(&web, "to record its new pods' files", |live| {
        recorded(live) != delivered
    });
    ns.expect_rollouts(&[(&web, 2)]);

    new[0].sidecar.kill();
    ns.wait_for_event(
        &web,
        "FilesUnwatched",
        &format!("cannot reach the sidecar of {}", new[0].pod.name()),
    );
    new[1].write("third");
    ns.expect_rollouts(&[(&web, 3)]);
}
