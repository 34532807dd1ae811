//! `healthy-if` against a server that plays Prometheus. `tests/e2e` has the real one.

use std::sync::{Arc, Mutex};

use restamp_kit::{
    Namespace, Object, config_map, deployment, eventually, json, pki::Authority,
    receiver::Receiver, scratch,
};

use crate::{adopt, namespace};

fn measured(ns: &Namespace, name: &str, config: &Object) -> Object {
    let rule = r#"errors{namespace="$namespace", pod=~"$workload-.*"} < 1"#;
    let workload = deployment(name)
        .replicas(1)
        .env_from(config)
        .annotate("restamp.dev/healthy-if", rule);
    adopt(ns, &[&workload]);
    ns.finish_rollout(&workload);
    workload
}

#[test]
fn the_query_goes_over_tls_with_its_token_and_tenant() {
    let (ns, authority) = (namespace(), Authority::generate());
    let asked = Arc::new(Mutex::new(None));
    let heard = Arc::clone(&asked);
    let server = Receiver::start(Some(&authority.issue()), move |request| {
        *heard.lock().unwrap() = Some(request);
        let reply = json!({"status": "success", "data": {"resultType": "vector", "result": [{"value": [0, "7"]}]}});
        (200, reply.to_string().into())
    });
    let _daemon = ns.daemon_with(&[
        &format!("--prometheus-url={}/prometheus/", server.url()),
        &format!(
            "--prometheus-token-file={}",
            scratch::file("token", "letmein\n").display()
        ),
        &format!(
            "--prometheus-ca-file={}",
            scratch::file("ca", authority.pem()).display()
        ),
        "--prometheus-tenant=team-a",
    ]);
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let web = measured(&ns, "web.v2", &config);

    ns.set(&config, "colour", "green");
    ns.wait_for_event(&web, "NotChecked", "broken before the change");
    let request = eventually("a query", || asked.lock().unwrap().take());
    assert_eq!(request.path, "/prometheus/api/v1/query");
    for header in ["authorization: Bearer letmein", "x-scope-orgid: team-a"] {
        assert!(
            request.headers.iter().any(|sent| sent == header),
            "{header}"
        );
    }
    let form = percent_encoding::percent_decode(&request.body).decode_utf8_lossy();
    let query = format!(
        r#"query=errors{{namespace="{}", pod=~"web[.]v2-.*"}}&"#,
        ns.name()
    );
    assert!(form.starts_with(&query), "{form}");
}

#[test]
fn an_answer_without_a_verdict_holds_the_other_readers_until_proceed() {
    let ns = namespace();
    let server = Receiver::start(None, |_| (200, vec![b' '; 100 << 10]));
    let url = format!("--prometheus-url={}", server.url());
    let _daemon = ns.daemon_with(&[&url, "--max-concurrent=5", "--rollout-timeout=10s"]);
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let [first, second] = ["a", "b"].map(|name| measured(&ns, name, &config));

    ns.set(&config, "colour", "green");
    ns.wait_for_rollouts(&first, 2);
    ns.finish_rollout(&first);
    ns.wait_for_event(&second, "Held", "is over 64 KiB");
    assert_eq!(ns.status(&first)["state"], "Held");
    assert_eq!(
        (
            ns.rollouts(&second),
            ns.events(&first, "RestartFailed").len()
        ),
        (1, 0)
    );
    ns.restamp(&["proceed", "configmap/settings"]).succeed();
    ns.wait_for_rollouts(&second, 2);
}
