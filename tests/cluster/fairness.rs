//! Trouble in one place delays nothing elsewhere, and two daemons by mistake do no harm.

use std::net::TcpListener;

use restamp_kit::{Object, config_map, deployment, json, pki::Authority, until};

use crate::{
    App, adopt,
    kinds::{rollout, with_kinds},
    namespace,
};

#[test]
fn a_webhook_that_hangs_in_one_namespace_delays_no_restart_in_another() {
    let (hanging, quiet) = (namespace(), namespace());
    let served = ["--namespace", hanging.name(), "--namespace", quiet.name()];
    let daemon = quiet.launch("daemon").args(served).start();
    let app = App::adopted(&quiet);
    let config = config_map("settings", &[("colour", "red")]);
    let readers = (0..64).map(|n| deployment(&format!("web-{n}")).env_from(&config));
    let objects: Vec<_> = [config.clone()].into_iter().chain(readers).collect();
    adopt(&hanging, &objects.iter().collect::<Vec<_>>());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", silent.local_addr().unwrap());
    let _registration = hanging.register("hangs", &url, &Authority::generate().pem(), &json!({}));
    hanging.set(&config, "colour", "green");
    let _first_call = silent.accept().unwrap();

    quiet.set(&app.config, "colour", "green");
    quiet.wait_for_rollouts(&app.web, 2);
    // In one line with the others, this restart would have come after 49 of them had timed out.
    let timed_out = daemon.metric("restamp_errors_total", &[r#"category="write""#]);
    assert!(timed_out < 40.0, "{timed_out}");
}

#[test]
fn workloads_whose_pods_can_never_be_listed_restart_and_leave_the_turns_to_others() {
    let ns = with_kinds();
    let daemon = ns.daemon();
    let config = config_map("shared", &[("colour", "red")]);
    let unlistable = |n| {
        rollout(&format!("odd-{n}"), &config)
            .with("/spec/replicas", 1)
            .with("/spec/selector/matchLabels/app", "no label has spaces")
    };
    let odd: Vec<Object> = (0..16).map(unlistable).collect();
    let objects: Vec<_> = [&config].into_iter().chain(&odd).collect();
    adopt(&ns, &objects);
    for workload in &odd {
        let status = json!({"status": {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
        let path = format!("{}/status", ns.path(workload));
        assert!(ns.api().request("PATCH", &path, &status).is_success());
    }

    ns.set(&config, "colour", "green");
    daemon.wait_for_log(&["cannot look at pods"]);
    ns.barrier();
    for workload in &odd {
        until("its stamp", || ns.get(workload).stamp().is_some());
    }
}

#[test]
fn two_daemons_without_an_election_agree_on_a_held_change_and_warn() {
    let ns = namespace();
    let daemons = [ns.daemon(), ns.daemon()];
    let app = App::adopted(&ns);
    for daemon in &daemons {
        until("both to act", || {
            daemon.metric("restamp_workloads", &[r#"state="Current""#]) >= 1.0
        });
    }
    ns.restamp(&["hold", "deploy/web"]).succeed();
    let generation = || ns.get(&app.web)["metadata"]["generation"].as_u64().unwrap();
    let before = generation();

    ns.set(&app.config, "colour", "green");
    ns.wait_for_event(&app.web, "Contested", "--leader-elect");
    ns.barrier();
    // One write records the wait, and another may give it an earlier time.
    assert!(
        generation() <= before + 2,
        "{before}, then {}",
        generation()
    );

    ns.restamp(&["unhold", "deploy/web"]).succeed();
    ns.expect_rollouts(&[(&app.web, 2)]);
}
