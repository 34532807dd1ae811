//! Two daemons that split a cluster, as the chart installs them.

use restamp_kit::api::{items, text};
use restamp_kit::{
    Namespace, Object, Server, Value, config_map, deployment, eventually, json, until,
};

use super::{Release, doctor, find, helm_template, printed};

fn values() -> Value {
    json!({"daemon": {"shards": [{"name": "gold", "namespaceSelector": "tier in (gold,platinum)"}]}})
}

fn start(release: &Release, component: &str) -> Server {
    let (launch, _) = release.launch(component);
    let daemon = launch.args(["--max-concurrent=5", "--soak=300ms"]).start();
    until("it to hold its own Lease", || {
        daemon.metric("restamp_leader", &[]) > 0.0
    });
    daemon
}

fn restarts(daemon: &Server) -> String {
    daemon.metric("restamp_restarts_total", &[]).to_string()
}

fn wait_for_move(from: &Server, to: &Server) {
    // The release's own Deployments count too, as unmanaged.
    let serves = |daemon: &Server| {
        ["Current", "Pending", "Rolling"]
            .iter()
            .any(|state| daemon.metric("restamp_workloads", &[state]) > 0.0)
    };
    until("the namespace to move", || !serves(from) && serves(to));
}

fn deliver(ns: &Namespace, readers: &[Object], rollouts: u64) {
    for reader in readers {
        ns.wait_for_rollouts(reader, rollouts);
        ns.finish_rollout(reader);
    }
}

fn says_no_daemon_runs(ns: &Namespace, workload: &Object) -> bool {
    text(&ns.status(workload)["reason"]).contains("none holds a Lease")
}

#[test]
fn a_namespace_moves_between_shards_with_nothing_missed_or_doubled() {
    let release = Release::install(&values());
    let (home, team) = (&release.home, &release.team);
    let config = team.create(&config_map("settings", &[("colour", "red")]));
    let readers =
        ["a", "b"].map(|name| team.create(&deployment(name).replicas(1).env_from(&config)));
    let [a, b] = &readers;
    deliver(team, &readers, 1);
    let (mut rest, mut gold) = (start(&release, "daemon"), start(&release, "daemon-gold"));
    for reader in &readers {
        team.wait_for_record(reader);
    }

    // In mid-delivery: one daemon restarts the first reader, and the other judges it and restarts the second.
    team.set(&config, "colour", "green");
    team.wait_for_rollouts(a, 2);
    team.label("tier", Some("gold"));
    wait_for_move(&rest, &gold);
    assert_eq!(
        team.rollouts(b),
        1,
        "the second reader still waits for the first"
    );
    deliver(team, &readers, 2);
    until("each to count its restart", || {
        (restarts(&rest), restarts(&gold)) == ("1".into(), "1".into())
    });

    // A change that comes with the move, while the old daemon is frozen and learns of both too late.
    gold.process.signal("STOP");
    team.set(&config, "colour", "blue");
    team.label("tier", None);
    // Either reader may go first, depending on whether the second one's soak had ended.
    let first = eventually("a reader to restart", || {
        readers.iter().find(|reader| team.rollouts(reader) == 3)
    });
    gold.process.signal("CONT");
    let second = if first.name() == a.name() { b } else { a };
    deliver(team, &[first.clone(), second.clone()], 3);
    wait_for_move(&gold, &rest);
    team.expect_rollouts(&[(a, 3), (b, 3)]);

    // One shard's Lease says nothing for the other's namespaces.
    until("the frozen daemon to hold its Lease again", || {
        gold.metric("restamp_leader", &[]) > 0.0
    });
    rest.terminate();
    team.set(&config, "colour", "black");
    let is_served = |served: bool| {
        until("status to tell", || says_no_daemon_runs(team, a) != served);
        if served {
            let findings = home.restamp(&["doctor", "-o", "json"]).output().json();
            let finding = items(&findings["items"])
                .iter()
                .find(|it| it["check"] == "daemon");
            assert_eq!(finding.unwrap()["level"], "ok", "{findings}");
        } else {
            doctor::expect(home, "problem", "daemon", "team");
        }
    };
    is_served(false);
    team.label("tier", Some("platinum"));
    is_served(true);
    gold.terminate();
    let _rest = start(&release, "daemon");
    is_served(false);
    team.label("tier", None);
    is_served(true);
}

#[test]
fn no_selector_of_one_shard_takes_the_pods_of_another() {
    let mut values = values();
    values["monitoring"] = json!({"serviceMonitor": {"enabled": true}});
    values["networkPolicy"] = json!({"enabled": true, "webhookFrom": [{"podSelector": {}}]});
    let objects = printed(helm_template("restamp", &values));
    for name in ["restamp-daemon", "restamp-daemon-gold"] {
        let labels = &find(&objects, "Deployment", name).template()["metadata"]["labels"];
        assert_eq!(
            labels["app.kubernetes.io/component"],
            name["restamp-".len()..]
        );
        for selector in [
            &find(&objects, "Deployment", name)["spec"]["selector"]["matchLabels"],
            &find(&objects, "PodDisruptionBudget", name)["spec"]["selector"]["matchLabels"],
            &find(&objects, "NetworkPolicy", name)["spec"]["podSelector"]["matchLabels"],
            &find(&objects, "Service", &format!("{name}-metrics"))["spec"]["selector"],
        ] {
            assert_eq!(selector, labels);
        }
    }

    let shard = &values["daemon"]["shards"][0];
    for (values, named) in [
        (
            json!({"namespaces": ["a"], "daemon": {"shards": [shard]}}),
            "namespaces",
        ),
        (json!({"daemon": {"shards": [shard, shard]}}), "twice"),
        (
            json!({"daemon": {"shards": [{"name": "gold"}]}}),
            "namespaceSelector",
        ),
    ] {
        let output = helm_template("restamp", &values).output();
        assert!(
            !output.status.success() && output.stderr.contains(named),
            "{output}"
        );
    }
}
