//! Replicas that manage their own CA.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use restamp_kit::api::{items, text};
use restamp_kit::{Namespace, Object, Server, Value, eventually, json, secret, until};

use super::{is_stamped, registration};
use crate::namespace;

const EXPIRY: &str = "restamp_certificate_expiry_timestamp_seconds";

fn replica(ns: &Namespace, ca_lifetime: &str) -> Server {
    let flags = [
        "--tls-secret",
        "ca",
        "--registration",
        ns.name(),
        "--ca-lifetime",
        ca_lifetime,
    ];
    ns.launch("webhook")
        .args(["--listen", "127.0.0.1:0"])
        .args(flags)
        .spawn()
}

/// Registers each replica as a webhook of its own that fails closed, so every admission tests every certificate.
fn register(ns: &Namespace, replicas: &mut [Server]) -> Object {
    let entry = |(index, replica): (usize, &mut Server)| {
        json!({
            "name": format!("replica-{index}.restamp.test"),
            "clientConfig": {"url": format!("https://{}/mutate", replica.address("webhook"))},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name()}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 30,
        })
    };
    let webhooks: Value = replicas.iter_mut().enumerate().map(entry).collect();
    let manifest = registration(ns.name()).with("/webhooks", webhooks);
    ns.apply(&manifest);
    manifest
}

/// The PEM certificates that every webhook trusts. Empty if they disagree.
fn bundle(ns: &Namespace) -> Vec<String> {
    let live = ns.get(&registration(ns.name()));
    let bundles: BTreeSet<_> = items(&live["webhooks"])
        .iter()
        .map(|w| text(&w["clientConfig"]["caBundle"]))
        .collect();
    let agreed = bundles
        .first()
        .filter(|_| bundles.len() == 1)
        .copied()
        .unwrap_or_default();
    let pem = String::from_utf8(BASE64_STANDARD.decode(agreed).unwrap()).unwrap();
    pem.split_inclusive("-----END CERTIFICATE-----\n")
        .map(str::to_owned)
        .collect()
}

#[test]
fn no_admission_fails_through_a_ca_rotation_with_two_replicas() {
    let ns = namespace();
    let store = ns.create(&secret("ca", &[]));
    let mut replicas = [replica(&ns, "90s"), replica(&ns, "90s")];
    register(&ns, &mut replicas);
    replicas.iter_mut().for_each(Server::wait_until_ready);
    until("the API server to trust both", || is_stamped(&ns));
    let first = bundle(&ns);
    assert_eq!(first.len(), 1, "the replicas share one CA");

    // A CA that is due already, so that the test need not wait out two thirds of a lifetime.
    let expiry = replicas[0].metric(EXPIRY, &[]);
    ns.patch(&store, &due_ca());
    let mut overlapped = false;
    until("the first CA to leave the bundle", || {
        assert!(is_stamped(&ns), "an admission failed");
        let trusted = bundle(&ns);
        overlapped |= trusted.len() > 1;
        trusted.len() == 1 && trusted != first
    });
    assert!(overlapped);
    // The API server reconnects when the bundle changes, so this also proves what each replica now serves.
    for _ in 0..20 {
        assert!(is_stamped(&ns), "an admission failed");
    }
    assert!(
        replicas
            .iter()
            .all(|replica| replica.metric(EXPIRY, &[]) >= expiry)
    );
    let stored = BASE64_STANDARD
        .decode(text(&ns.get(&store)["data"]["ca.crt"]))
        .unwrap();
    assert_eq!(bundle(&ns), [String::from_utf8(stored).unwrap()]);
    let renewals = replicas
        .iter()
        .map(|replica| replica.log().matches("near its end").count());
    assert_eq!(
        renewals.sum::<usize>(),
        1,
        "one replica renews, and the other follows"
    );
}

/// A CA with less than a third of 90 seconds left.
fn due_ca() -> Object {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = time::OffsetDateTime::now_utc() + std::time::Duration::from_secs(28);
    let key = rcgen::KeyPair::generate().unwrap();
    secret(
        "ca",
        &[
            ("ca.crt", &params.self_signed(&key).unwrap().pem()),
            ("ca.key", &key.serialize_pem()),
        ],
    )
}

#[test]
fn it_says_what_it_lacks_and_mends_what_is_wiped() {
    let ns = namespace();
    let mut replicas = [replica(&ns, "10m")];
    let unready_for = |replica: &Server, reason: &str| {
        until(reason, || replica.admin("/readyz").body.contains(reason));
        assert!(!replica.is_ready());
    };
    unready_for(
        &replicas[0],
        &format!("mutatingwebhookconfiguration/{}", ns.name()),
    );
    let manifest = register(&ns, &mut replicas);
    unready_for(&replicas[0], "secret/ca does not exist");

    let store = ns.create(&secret(
        "ca",
        &[
            ("ca.crt", "hunter2"),
            ("ca.key", "hunter2"),
            ("other", "kept"),
        ],
    ));
    replicas[0].wait_until_ready();
    until("the API server to trust it", || is_stamped(&ns));
    assert_eq!(ns.get(&store)["data"]["other"], store["data"]["other"]);

    let trusted = bundle(&ns);
    ns.apply(&manifest);
    assert_eq!(
        bundle(&ns),
        trusted,
        "applying the manifest again keeps the bundle"
    );
    let version = ns.get(&manifest)["metadata"]["resourceVersion"].clone();
    ns.replace(&manifest.with("/metadata/resourceVersion", version));
    assert_eq!(
        eventually("the bundle to return", || Some(bundle(&ns))
            .filter(|pems| !pems.is_empty())),
        trusted
    );

    let log = replicas[0].log();
    assert!(
        !log.contains("hunter2") && !log.contains("PRIVATE KEY"),
        "{log}"
    );
}
