//! No Secret value, nor the key, is ever printed or stored, and the daemon does not keep what it does not need.

use base64::prelude::{BASE64_STANDARD, Engine};
use restamp_kit::api::text;
use restamp_kit::{deployment, secret};

use crate::{adopt, namespace};

/// A value as text, as base64, as hexadecimal, and as Rust prints bytes.
fn spellings(value: &[u8]) -> [String; 4] {
    let hex: Vec<_> = value.iter().map(|byte| format!("{byte:02x}")).collect();
    let list = format!("{value:?}").trim_matches(['[', ']']).into();
    [
        String::from_utf8_lossy(value).into(),
        BASE64_STANDARD.encode(value),
        hex.concat(),
        list,
    ]
}

#[test]
fn no_value_appears_anywhere_even_at_trace_level() {
    let ns = namespace();
    let mut daemon = ns
        .launch("daemon")
        .args(["-n", ns.name()])
        .env("RUST_LOG", "trace")
        .start();
    let webhook = ns
        .launch("webhook")
        .env("RUST_LOG", "trace")
        .serve()
        .registered(&ns, "Fail");
    let key = ns.wait_for_key();
    let values = [
        "correct-horse-battery",
        "tr0ub4dor-and-three",
        "left-behind-by-kubectl",
    ];
    // `kubectl apply` keeps a copy of the whole Secret in its metadata.
    let password = secret("db", &[("password", values[0])]).annotate(
        "kubectl.kubernetes.io/last-applied-configuration",
        values[2],
    );
    let (web, keyed) = (
        deployment("web").mount(&password),
        deployment("keyed").env(&password, "password"),
    );
    adopt(&ns, &[&password, &web, &keyed]);
    ns.wait_for_rollouts(&web, 1);

    let mut seen = Vec::new();
    daemon.process.signal("STOP");
    ns.set(&password, "password", values[1]);
    for args in [
        &["status"][..],
        &["status", "deployment/web"],
        &["status", "-o", "json"],
    ] {
        seen.push(
            ns.restamp(args)
                .env("RUST_LOG", "trace")
                .output()
                .to_string(),
        );
    }
    daemon.process.signal("CONT");
    ns.wait_for_event(&web, "Restarted", "secret/db");
    let release = ns.api().apply(
        ns.name(),
        &web.clone().image("localhost/app:2"),
        "fieldManager=test",
    );
    ns.delete(&password);
    ns.wait_for_event(&keyed, "Held", "secret/db");

    assert!(
        daemon.log().contains("TRACE") || daemon.log().contains("DEBUG"),
        "RUST_LOG had no effect"
    );
    seen.extend(
        [&daemon, &webhook.server]
            .iter()
            .flat_map(|server| [server.log(), server.admin("/metrics").body]),
    );
    seen.push(format!("{release:?}"));
    for (api_version, kind) in [
        ("apps/v1", "Deployment"),
        ("apps/v1", "ReplicaSet"),
        ("events.k8s.io/v1", "Event"),
        ("v1", "ConfigMap"),
    ] {
        seen.extend(
            ns.list(api_version, kind)
                .iter()
                .map(|object| object.to_string()),
        );
    }
    let keys = key["data"]
        .as_object()
        .unwrap()
        .values()
        .map(|data| BASE64_STANDARD.decode(text(data)).unwrap());
    for spelling in keys
        .chain(values.map(Vec::from))
        .flat_map(|value| spellings(&value))
    {
        let leak = seen
            .iter()
            .flat_map(|place| place.lines())
            .find(|line| line.contains(&spelling));
        assert_eq!(leak, None, "{spelling} leaked");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn memory_follows_what_is_used_not_what_exists() {
    let ns = namespace();
    let daemon = ns.daemon();
    let (filler, mut resident) = ("x".repeat(256 * 1024), Vec::new());
    // The first batch grows the buffers. The second is 16 MiB, which must leave next to no trace.
    let batches = [0..4, 4..68].map(|range| {
        range.map(|n| restamp_kit::config_map(&format!("unused-{n}"), &[("k", &filler)]))
    });
    let mut created = Vec::new();
    for batch in batches {
        created
            .extend(batch.map(|source| ns.create(&source).with("/data", restamp_kit::Value::Null)));
        ns.barrier();
        resident.push(daemon.process.memory_kib("VmRSS"));
    }
    // Daemons for all namespaces would have to list these.
    for source in &created {
        ns.delete(source);
    }
    assert!(resident[1] < resident[0] + 6 * 1024, "{resident:?} KiB");
}
