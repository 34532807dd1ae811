//! What the webhook does with requests that no API server would send. Any pod can reach it.

use std::io::{ErrorKind, Read, Write};

use restamp_kit::pki::Authority;
use restamp_kit::webhook::review;
use restamp_kit::{
    Cluster, ENABLED, Namespace, Object, Value, Webhook, config_map, deployment, json, rule, secret,
};

use crate::{RESTAMP, namespace};

const MIB: usize = 1 << 20;
const HEAD: &str = "POST /mutate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nConnection: close";

#[track_caller]
fn assert_allowed(webhook: &Webhook, review: &Value) -> Value {
    let answer = webhook.post(review.to_string()).json();
    assert_eq!(
        [&answer["apiVersion"], &answer["kind"]],
        ["admission.k8s.io/v1", "AdmissionReview"]
    );
    assert_eq!(
        (&answer["response"]["uid"], &answer["response"]["allowed"]),
        (&review["request"]["uid"], &json!(true))
    );
    answer["response"].clone()
}

/// What the webhook answers before it hangs up. It may do so before the request has been sent in full.
fn exchange(webhook: &Webhook, request: &[u8]) -> String {
    let mut stream = webhook.connect();
    let _ = stream.write_all(request);
    rest(&mut stream)
}

fn rest(stream: &mut impl Read) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert!(
            !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
            "the webhook never hung up"
        );
    }
    String::from_utf8_lossy(&answer).into_owned()
}

/// The webhook still works, and has never used 24 MiB beside its code, which is large in a debug build.
fn assert_unharmed(ns: &Namespace, webhook: &Webhook) {
    let web = deployment("web").optional_env_from(&config_map("settings", &[]));
    assert_eq!(
        assert_allowed(webhook, &review("after", ns.name(), &web, None))["patchType"],
        "JSONPatch"
    );
    #[cfg(target_os = "linux")]
    {
        let process = &webhook.server.process;
        let peak = process.memory_kib("VmHWM") - process.memory_kib("RssFile");
        println!("peak memory: {peak} KiB");
        assert!(peak < 24 * 1024, "peak memory was {peak} KiB");
    }
}

#[test]
fn any_readable_review_is_allowed_however_odd_its_object() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let web = deployment("web").env_from(&config_map("settings", &[]));
    let places = [
        "object",
        "oldObject",
        "object/metadata",
        "object/metadata/annotations",
        "object/metadata/annotations/restamp.dev~1applied",
        "object/metadata/ownerReferences",
        "object/spec",
        "object/spec/template",
        "object/spec/template/metadata",
        "object/spec/template/metadata/annotations",
        "object/spec/template/spec/containers",
        "object/spec/template/spec/containers/0/envFrom/0/configMapRef",
        "object/spec/template/spec/volumes",
        "oldObject/metadata/annotations/restamp.dev~1applied",
        "kind",
        "kind/kind",
        "namespace",
        "operation",
        "options",
    ];
    for old in [None, Some(web.clone().image("localhost/app:0"))] {
        for place in places {
            for odd in [
                json!(null),
                json!(7),
                json!("text"),
                json!([null, [1]]),
                json!({"a": {"b": false}}),
            ] {
                let uid = format!("{place} = {odd}");
                let review = Object(review(&uid, ns.name(), &web, old.as_ref()))
                    .with(&format!("/request/{place}"), odd);
                assert_allowed(&webhook, &review);
            }
        }
    }
    assert_unharmed(&ns, &webhook);
}

#[test]
fn garbage_gets_an_http_error() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let (arrays, maps) = ("[".repeat(MIB), r#"{"request":"#.repeat(100_000));
    for body in [
        &b""[..],
        b"\xff\xfe\x00",
        b"{",
        b"[]",
        b"{}",
        br#"{"request": {}}"#,
        arrays.as_bytes(),
        maps.as_bytes(),
    ] {
        let reply = webhook.post(body);
        assert_eq!(
            reply.status,
            400,
            "{:?}: {}",
            String::from_utf8_lossy(&body[..body.len().min(20)]),
            reply.body
        );
    }
    for (line, status) in [
        ("GET /mutate", "405"),
        ("POST /other", "404"),
        ("NOT HTTP AT ALL", "400"),
    ] {
        let answer = exchange(
            &webhook,
            format!("{line} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").as_bytes(),
        );
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{line}: {answer}"
        );
    }
    assert_unharmed(&ns, &webhook);
}

#[test]
fn deep_nesting_inside_an_object_is_answered() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    for place in [
        "/spec/extra",
        "/spec/template/spec/extra",
        "/metadata/annotations/extra",
    ] {
        let review = review(
            "deep",
            ns.name(),
            &deployment("web").with(place, "HERE"),
            None,
        );
        let reply = webhook.post(review.to_string().replace("\"HERE\"", &deep));
        assert!(
            reply.status == 400 || reply.json()["response"]["allowed"] == true,
            "{place}: {reply:?}"
        );
    }
    assert_unharmed(&ns, &webhook);
}

#[test]
fn a_body_over_seven_mib_is_refused() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let declared = exchange(
        &webhook,
        format!("{HEAD}\r\nContent-Length: {}\r\n\r\n", 7 * MIB + 1).as_bytes(),
    );
    assert!(declared.starts_with("HTTP/1.1 413"), "{declared}");

    // One byte too many and no more, so that nothing unread makes the kernel reset the connection.
    let chunked = format!(
        "{HEAD}\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{}",
        1024 * MIB,
        " ".repeat(7 * MIB + 1)
    );
    let undeclared = exchange(&webhook, chunked.as_bytes());
    assert!(undeclared.starts_with("HTTP/1.1 413"), "{undeclared}");
    assert_unharmed(&ns, &webhook);
}

#[test]
fn large_reviews_stay_within_the_memory_limit() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let body = |place: &str, filler: &str| {
        let web = deployment("web").with(place, "HERE");
        let review = review(
            "large",
            ns.name(),
            &web,
            Some(&web.clone().image("localhost/app:0")),
        );
        review.to_string().replace("\"HERE\"", filler)
    };
    // Parsed into a tree, each of these two-byte items would take at least 32 bytes.
    let many = format!("[{}0]", "0,".repeat(3 * MIB / 2));
    for place in ["/status/extra", "/spec/template/spec/containers/0/args"] {
        assert_eq!(
            webhook.post(body(place, &many)).json()["response"]["allowed"],
            true
        );
        assert_unharmed(&ns, &webhook);
    }

    let long = body(
        "/spec/template/spec/containers/0/workingDir",
        &format!("\"{}\"", "x".repeat(3 * MIB)),
    );
    let request = format!("{HEAD}\r\nContent-Length: {}\r\n\r\n{long}", long.len());
    std::thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| exchange(&webhook, request.as_bytes()));
        }
    });
    assert_unharmed(&ns, &webhook);
}

#[test]
fn idle_connections_cannot_starve_the_probes() {
    let ns = namespace();
    let mut daemon = ns.daemon();
    let address = daemon.address("admin");
    let probe = |_| {
        let mut stream = std::net::TcpStream::connect(&address).unwrap();
        stream
            .set_read_timeout(Some(restamp_kit::wait::patience() / 2))
            .unwrap();
        stream
            .write_all(b"GET /healthz HTTP/1.1\r\nHost: restamp\r\n\r\n")
            .unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    };
    let _held: Vec<_> = (0..300).map(probe).collect();
    assert!(daemon.is_ready());
}

#[test]
fn clients_that_stall_are_dropped_and_block_nobody() {
    let ns = namespace();
    let webhook = ns.launch("webhook").serve();
    let mut before_tls = std::net::TcpStream::connect(&webhook.address).unwrap();
    before_tls
        .set_read_timeout(Some(restamp_kit::wait::patience()))
        .unwrap();
    let (mut in_head, mut in_body) = (webhook.connect(), [(); 8].map(|()| webhook.connect()));
    in_head.write_all(b"POST /mutate HTTP/1.1\r\nHo").unwrap();
    for stream in &mut in_body {
        write!(stream, "{HEAD}\r\nContent-Length: {}\r\n\r\n{{", 7 * MIB).unwrap();
    }
    assert_unharmed(&ns, &webhook);

    for stream in &mut in_body {
        let answer = rest(stream);
        assert!(
            answer.starts_with("HTTP/1.1 408") || answer.starts_with("HTTP/1.1 503"),
            "{answer}"
        );
    }
    rest(&mut before_tls);
    rest(&mut in_head);
}

#[test]
fn a_client_certificate_can_be_required() {
    let ns = namespace();
    let trusted = Authority::generate();
    let ca = restamp_kit::scratch::file("clients.crt", trusted.pem());
    let webhook = ns
        .launch("webhook")
        .env("RESTAMP_TLS_CLIENT_CA", ca)
        .serve();
    let body = review("uid", ns.name(), &deployment("web"), None).to_string();
    for (client, served) in [
        (None, false),
        (Some(Authority::generate().issue()), false),
        (Some(trusted.issue()), true),
    ] {
        let mut stream = webhook.connect_as(client.as_ref());
        let _ = write!(
            stream,
            "{HEAD}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        assert_eq!(rest(&mut stream).starts_with("HTTP/1.1 200"), served);
    }
}

#[test]
fn a_name_is_validated_before_it_goes_into_a_url() {
    let ns = namespace();
    let account = ns.account(
        "webhook",
        &[rule("", "configmaps secrets namespaces", "get")],
    );
    let webhook = ns.launch("webhook").account(&account).serve();
    let names = [
        "../secrets/odd",
        "odd?watch=true",
        "odd/status",
        "odd%2Fx",
        "odd#x",
        "odd x",
        "odd\n",
        "",
        ".",
        "..",
    ];
    for name in names {
        let web = deployment("web")
            .env_from(&config_map(name, &[]))
            .env_from(&secret(name, &[]));
        let web = web.annotate(
            "restamp.dev/include",
            &format!("configmap/{}", name.replace([' ', '\n'], "?")),
        );
        assert_allowed(&webhook, &review("source", ns.name(), &web, None));
        let web = deployment("web").env_from(&config_map("odd", &[]));
        assert_allowed(&webhook, &review("namespace", name, &web, None));
    }
    let expected = [
        format!("get namespaces/{}", ns.name()),
        format!("get secrets/{}", restamp_kit::KEY),
    ];
    let mut requests = account.requests();
    requests.retain(|request| !expected.contains(request));
    assert_eq!(requests, [""; 0]);
}

#[test]
fn objects_that_are_six_times_their_size_in_json_are_read_in_bounded_memory() {
    // A cluster of its own spares the other tests' daemons these objects.
    let cluster = Cluster::start().unwrap();
    cluster.stop_controllers();
    let [ns, outsider] = ["shop", "outsider"].map(|name| Namespace::named(&cluster, RESTAMP, name));
    outsider.label(ENABLED, None);
    let ampersands = "&".repeat(1_000_000);
    for n in 0..8 {
        let large = deployment(&format!("large-{n}"));
        outsider.create(&large.with_pod("/containers/0/args", [ampersands.as_str()]));
    }
    let sources: Vec<_> = (0..8)
        .map(|n| config_map(&format!("large-{n}"), &[("text", &ampersands)]))
        .collect();
    ns.create_all(&sources);
    let web = sources.iter().fold(deployment("web"), Object::mount);
    ns.create(&web);

    let daemon = ns
        .launch("daemon")
        .args(["--all-namespaces", "--history-limit=0"])
        .start();
    ns.wait_for(&web, "to have a digest of every source", |live| {
        live.record()
            .unwrap_or_default()
            .matches("\"digest\":\"")
            .count()
            == sources.len()
    });
    let webhook = ns.launch("webhook").serve();
    let answer = assert_allowed(&webhook, &review("large", ns.name(), &web, None));
    assert_eq!(answer["patchType"], "JSONPatch");
    // The Deployments, like the ConfigMaps, are 48 MB of JSON.
    #[cfg(target_os = "linux")]
    for process in [&daemon.process, &webhook.server.process] {
        let peak = process.memory_kib("VmHWM") - process.memory_kib("RssFile");
        println!("peak memory: {peak} KiB");
        assert!(peak < 40 * 1024, "peak memory was {peak} KiB");
    }
}
