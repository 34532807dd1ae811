//! `restamp migrate`, against Deployments shaped as the peers' charts make them.

use restamp_kit::{
    ENABLED, Namespace, Object, config_map, cron_job, deployment, json, rule, scratch, secret,
};

use crate::compat::{AUTO, WAVE};
use crate::namespace;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart");

/// Runs it with the right to read and nothing else.
fn migrate(ns: &Namespace) -> String {
    let reads = [
        ("", "namespaces"),
        ("apps", "deployments statefulsets daemonsets"),
        ("batch", "jobs cronjobs"),
    ];
    let account = ns.account(
        "reader",
        &reads.map(|(group, resources)| rule(group, resources, "get list")),
    );
    ns.restamp(&["migrate", "-n", ns.name()])
        .env("KUBECONFIG", &account.kubeconfig)
        .succeed()
        .stdout
}

#[track_caller]
fn says(page: &str, workload: &str, words: &str) {
    assert!(
        page.lines()
            .any(|line| line.contains(workload) && line.contains(words)),
        "{workload}: {words}\n{page}"
    );
}

fn rendered(ns: &Namespace, values: &std::path::Path) -> Vec<Object> {
    let manifests = ns
        .helm(&["template", "restamp", CHART, "-f"])
        .arg(values)
        .succeed()
        .stdout;
    restamp_kit::object::load(&scratch::file("rendered.yaml", manifests))
}

fn args(objects: &[Object], name: &str) -> Vec<String> {
    let found = objects
        .iter()
        .find(|object| object.kind() == "Deployment" && object.name() == name)
        .unwrap();
    serde_json::from_value(found.template()["spec"]["containers"][0]["args"].clone()).unwrap()
}

#[test]
fn a_reloader_becomes_values_that_the_chart_takes() {
    let ns = namespace();
    ns.label(ENABLED, None);
    assert!(
        ns.restamp(&["migrate", "-n", ns.name()])
            .output()
            .stderr
            .contains("found no Reloader or Wave")
    );
    let flags = json!([
        "--log-level=warning",
        "--resources-to-ignore=secrets",
        "--resource-label-selector=team:shop",
        "--search-match-annotation",
        "example.com/match",
        "--auto-reload-all=true",
        "--enable-csi-integration=true",
        "--reload-strategy=annotations",
    ]);
    let variables = json!([
        {"name": "KUBERNETES_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
        {"name": "ALERT_ON_RELOAD", "value": "true"},
        {"name": "ALERT_WEBHOOK_URL", "value": "https://localhost/s3cr3t"},
    ]);
    let reloader = deployment("old").image("localhost:5000/stakater/reloader:v1.4.21");
    let (config, web) = (config_map("app", &[]), |name| {
        deployment(name).annotate(AUTO, "true")
    });
    ns.create_all(&[
        reloader
            .with_pod("/containers/0/args", flags)
            .with_pod("/containers/0/env", variables),
        web("same").env_from(&config),
        web("slow").annotate("deployment.reloader.stakater.com/pause-period", "5m"),
        web("typo").annotate("configmap.reloader.stakater.com/reload", "(\nkinds: {}"),
        web("off").annotate(ENABLED, "false"),
        cron_job("nightly").env_from(&config),
    ]);

    let page = migrate(&ns);
    says(&page, "Deployment/slow", "waits 5m without being paused");
    says(&page, "Deployment/typo", "not a valid regular expression");
    says(&page, "Deployment/off", "no longer restarted");
    says(&page, "CronJob/nightly", "never runs Jobs");
    says(&page, "behave differently", ": 4");
    says(&page, "--reload-strategy", "no effect");
    assert!(!page.contains("s3cr3t"));
    let steps = [
        "restamp.dev/hold=true",
        "restamp.dev/enabled=annotated",
        "helm install",
        "scale deployment old",
        "hold-",
    ];
    assert!(steps.map(|step| page.find(step).expect(step)).is_sorted());

    // The daemon starts on the very flags that the chart makes of the page.
    let objects = rendered(&ns, &scratch::file("values.yaml", &page));
    assert!(objects.iter().any(|object| {
        object["rules"]
            .to_string()
            .contains("secretproviderclasspodstatuses")
    }));
    let flags = args(&objects, "restamp-daemon");
    for flag in [
        "--auto-reload-all",
        "--source-selector=team=shop",
        "--ignore-sources=secrets",
        "--log-level=warn",
    ] {
        assert!(
            [&flags, &args(&objects, "restamp-webhook")]
                .iter()
                .all(|all| all.iter().any(|arg| arg == flag)),
            "{flag}"
        );
    }
    let kept = flags[1..]
        .iter()
        .filter(|flag| !flag.contains("-listen") && !flag.starts_with("--log-"));
    let _daemon = ns
        .launch("daemon")
        .args(kept.map(|flag| flag.replace("$(POD_NAMESPACE)", ns.name())))
        .start();
    ns.wait_for_record(&web("same"));
}

#[test]
fn workloads_of_terraform_and_flagger_are_listed_as_differences() {
    let ns = namespace();
    ns.label(ENABLED, None);
    let web = |name| {
        deployment(name)
            .annotate(AUTO, "true")
            .env_from(&config_map("app", &[]))
    };
    let canary = json!([{"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "name": "shop", "uid": "1"}]);
    ns.create_all(&[
        deployment("old")
            .image("localhost/stakater/reloader:v1.4.21")
            .with_pod(
                "/containers/0/env",
                json!([{"name": "KUBERNETES_NAMESPACE", "value": ns.name()}]),
            ),
        web("shop"),
        web("shop-primary").with("/metadata/ownerReferences", canary),
    ]);
    for (name, manager) in [("typed", "HashiCorp"), ("manifest", "Terraform")] {
        let created = ns.post(&web(name), &format!("fieldManager={manager}"));
        assert!(created.is_success());
    }

    let page = migrate(&ns);
    says(&page, "Deployment/typed", "evicted instead of rolled");
    says(&page, "Deployment/manifest", "evicted instead of rolled");
    says(&page, "Deployment/shop", "left to Flagger");
    says(&page, "behave differently", ": 3");
    assert!(!page.contains("has no effect"), "{page}");
}

#[test]
fn a_wave_lists_what_it_reads_differently() {
    let ns = namespace();
    ns.label(ENABLED, Some("annotated"));
    let (config, wave) = (config_map("app", &[]), |name| {
        deployment(name).annotate(WAVE, "true")
    });
    let init = json!({"name": "init", "image": "localhost/app:1", "envFrom": [{"secretRef": {"name": "db"}}]});
    ns.create_all(&[
        deployment("old")
            .image("localhost/wave-k8s/wave:v0.11.0")
            .with_pod("/containers/0/args", json!(["-namespaces", ns.name()])),
        wave("same")
            .env(&config, "x")
            .mount(&secret("db", &[]))
            .annotate("wave.pusher.com/extra-configmaps", "app,more"),
        wave("init").with_pod("/initContainers/-", init),
        wave("unmounted").with_pod(
            "/volumes/-",
            json!({"name": "v", "configMap": {"name": "app"}}),
        ),
        wave("part")
            .mount(&config)
            .with_pod("/containers/0/volumeMounts/0/subPath", "x"),
        wave("abroad").annotate("wave.pusher.com/extra-secrets", "vault/db"),
        wave("stuck").annotate("wave.pusher.com/scheduling-disabled", "default-scheduler"),
        deployment("other").annotate(AUTO, "true"),
    ]);

    let page = migrate(&ns);
    says(&page, "Deployment/init", "secret/db now counts");
    says(&page, "Deployment/unmounted", "no container mounts");
    says(&page, "Deployment/part", "only \"x\"");
    says(&page, "Deployment/abroad", "another namespace");
    says(&page, "Deployment/stuck", "schedulerName");
    says(&page, "Deployment/other", "Wave leaves it alone");
    says(&page, "behave differently", ": 6");
    assert!(!page.contains("kubectl label"));
}

#[test]
fn the_charts_own_values_for_reloader_render() {
    let objects = rendered(
        &namespace(),
        &std::path::Path::new(CHART).join("values-reloader.yaml"),
    );
    let flags = args(&objects, "restamp-daemon").join(" ");
    assert!(
        flags.contains("--unlabelled-namespaces=annotated")
            && flags.contains("--reloader-telemetry"),
        "{flags}"
    );
    assert!(
        objects.iter().any(|object| object.kind() == "ClusterRole"
            && object["rules"].to_string().contains("cronjobs"))
    );
}
