//! Real cert-manager issues and renews the webhook's certificate, and an app's.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use restamp_kit::api::{items, text};
use restamp_kit::{
    Cluster, Namespace, Object, Process, Run, Server, Value, deployment, json, object, scratch,
    secret, until,
};

use super::{Release, helm_template, is_stamped, printed, registration};

const VERSION: &str = "cert-manager.io/v1";
const EXPIRY: &str = "restamp_certificate_expiry_timestamp_seconds";
/// Those that issue from a CA of one's own. The others can call outside services.
const CONTROLLERS: &str = "issuers,certificates-trigger,certificates-key-manager,certificates-request-manager,\
    certificates-issuing,certificates-readiness,certificaterequests-approver,certificaterequests-issuer-ca,\
    certificaterequests-issuer-selfsigned";

fn path(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect(variable).into()
}

fn cert_manager(cluster: &Cluster) -> [Process; 2] {
    for file in std::fs::read_dir(path("RESTAMP_CERT_MANAGER_CRDS")).unwrap() {
        let file = file.unwrap().path();
        if file
            .extension()
            .is_some_and(|extension| extension == "yaml")
        {
            for crd in object::load(&file) {
                cluster.api().install_crd(&crd);
            }
        }
    }
    let run = |program| {
        Run::new(path("RESTAMP_CERT_MANAGER").join(program))
            .args([
                "--leader-elect=false",
                "--metrics-listen-address=127.0.0.1:0",
            ])
            .env("KUBECONFIG", cluster.kubeconfig("default"))
    };
    let controller = run("controller")
        .args([
            "--internal-healthz-listen-address=127.0.0.1:0",
            "--controllers",
            CONTROLLERS,
            "--kubeconfig",
        ])
        .arg(cluster.kubeconfig("default"));
    [controller.spawn(), run("cainjector").spawn()]
}

/// The chart, whose Service leads to loopback. The API server then checks the certificate against the Service's name.
fn install(cluster: &Cluster) -> Release {
    let values =
        json!({"webhook": {"certificate": {"source": "cert-manager"}, "timeoutSeconds": 30}});
    let mut objects = printed(helm_template("restamp", &values));
    for service in objects
        .iter_mut()
        .filter(|object| object.kind() == "Service")
    {
        service.0["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    }
    Release::apply(cluster, objects)
}

fn issued(ns: &Namespace, name: &str) -> Object {
    ns.wait_for(&secret(name, &[]), "to be issued", |it| {
        it["data"]["tls.crt"].is_string()
    })
}

/// Asks for a longer certificate now, as `cmctl renew` does, and returns its Secret once it has been issued.
fn renew(ns: &Namespace, certificate: &str, before: &Object) -> Object {
    let certificate = Object::new(VERSION, "Certificate", certificate);
    ns.wait_for(&certificate, "to be at rest", |it| {
        let conditions = items(&it["status"]["conditions"]);
        conditions.len() == 1
            && conditions[0]["type"] == "Ready"
            && conditions[0]["status"] == "True"
    });
    ns.patch(&certificate, &json!({"spec": {"duration": "4000h"}}));
    let issuing = json!({"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"});
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": issuing}]);
    let status = format!("{}/status", ns.path(&certificate));
    ns.api()
        .send("PATCH", &status, "application/json-patch+json", &patch)
        .json();
    ns.wait_for(before, "to be renewed", |now| {
        now["data"]["tls.crt"] != before["data"]["tls.crt"]
    })
}

/// Does what kubelet does for a mounted Secret.
fn mount(dir: &Path, secret: &Object) {
    let [cert, key] = ["tls.crt", "tls.key"]
        .map(|key| BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap());
    let [cert, key] = [cert, key].map(|pem| String::from_utf8(pem).unwrap());
    scratch::project(dir, &[("tls.crt", &cert), ("tls.key", &key)]);
}

/// Starts a webhook on the files in `dir`, and has the API server call it on its port.
fn serve(release: &Release, dir: &Path) -> Server {
    let files = [("cert", "tls.crt"), ("key", "tls.key")]
        .map(|(flag, file)| format!("--tls-{flag}={}", dir.join(file).display()));
    let mut server = release.launch("webhook").0.args(files).start();
    let port = server
        .address("webhook")
        .parse::<SocketAddr>()
        .unwrap()
        .port();
    let set = |index| json!({"op": "replace", "path": format!("/webhooks/{index}/clientConfig/service/port"), "value": port});
    let path = release.home.path(&registration("restamp"));
    let patch = (0..2).map(set).collect::<Value>();
    release
        .home
        .api()
        .send("PATCH", &path, "application/json-patch+json", &patch)
        .json();
    until("the API server to trust the webhook", || {
        is_stamped(&release.team)
    });
    server
}

#[test]
#[ignore = "needs RESTAMP_CERT_MANAGER, a directory with `controller` and `cainjector`, and RESTAMP_CERT_MANAGER_CRDS"]
fn it_certifies_the_webhook_and_each_renewal_of_an_apps_certificate_is_one_restart() {
    // An ExternalName is followed only where Services are not looked up by their endpoints.
    let cluster = Cluster::start_with(
        Ipv4Addr::LOCALHOST.into(),
        &["--enable-aggregator-routing=false"],
    )
    .unwrap();
    let _cert_manager = cert_manager(&cluster);
    let release = install(&cluster);
    let (home, team) = (&release.home, &release.team);

    let (dir, first) = (scratch::dir("tls"), issued(home, "restamp-webhook-tls"));
    mount(&dir, &first);
    let webhook = serve(&release, &dir);
    let expiry = webhook.metric(EXPIRY, &[]);
    mount(&dir, &renew(home, "restamp-webhook", &first));
    until("the webhook to load its new certificate", || {
        webhook.metric(EXPIRY, &[]) > expiry
    });
    // A second replica takes new connections, which show that the API server trusts the new certificate too.
    let _successor = serve(&release, &dir);
    drop(webhook);
    until("the API server to trust the new certificate", || {
        is_stamped(team)
    });
    let doctor = home.restamp(&["doctor", "-o", "json"]).output().json();
    let findings = items(&doctor["items"])
        .iter()
        .filter(|it| it["check"] == "certificate");
    let levels: Vec<_> = findings.map(|it| text(&it["level"])).collect();
    assert!(
        !levels.is_empty() && levels.iter().all(|level| *level == "ok"),
        "{doctor}"
    );

    let _daemon = release.launch("daemon").0.start();
    team.wait_for_key();
    team.create(&Object::new(VERSION, "Issuer", "own").with("/spec/selfSigned", json!({})));
    let spec = json!({"secretName": "shop-tls", "dnsNames": ["shop.example.com"], "issuerRef": {"name": "own"}});
    team.create(&Object::new(VERSION, "Certificate", "shop").with("/spec", spec));
    let first = issued(team, "shop-tls");
    let shop = team.create(&deployment("shop").mount(&first));
    team.expect_rollouts(&[(&shop, 1)]);
    renew(team, "shop", &first);
    team.expect_rollouts(&[(&shop, 2)]);
    team.wait_for_state(&shop, "Current");
}
