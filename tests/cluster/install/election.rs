//! Several replicas of the daemon, of which one acts.

use restamp_kit::api::text;
use restamp_kit::server::Launch;
use restamp_kit::{Namespace, Object, Server, config_map, deployment, json, until};

use super::{find, helm_template, printed};
use crate::namespace;

fn replica<'a>(ns: &'a Namespace, name: &str) -> Launch<'a> {
    ns.launch("daemon")
        .args(["--namespace", ns.name(), "--leader-elect"])
        .env("POD_NAME", name)
}

fn holder(ns: &Namespace) -> String {
    let lease = ns.get(&Object::new("coordination.k8s.io/v1", "Lease", "restamp"));
    text(&lease["spec"]["holderIdentity"]).into()
}

fn leads(replica: &Server) -> bool {
    replica.metric("restamp_leader", &[]) > 0.0
}

/// A ConfigMap and its reader, which the running leader has adopted.
fn adopted_app(ns: &Namespace) -> (Object, Object) {
    let settings = ns.create(&config_map("settings", &[("key", "1")]));
    let web = ns.create(&deployment("web").env_from(&settings));
    ns.wait_for_record(&web);
    (settings, web)
}

#[test]
fn a_change_made_while_the_leader_is_killed_is_applied_once() {
    let ns = namespace();
    let mut leader = replica(&ns, "first").start();
    let (settings, web) = adopted_app(&ns);
    let standbys = [
        replica(&ns, "second").start(),
        replica(&ns, "third").start(),
    ];
    assert!(leads(&leader) && !standbys.iter().any(leads));

    leader.process.kill();
    ns.set(&settings, "key", "2");
    ns.expect_rollouts(&[(&web, 2)]);
    assert_eq!(standbys.iter().filter(|standby| leads(standby)).count(), 1);
    assert_eq!(ns.events(&web, "Restarted").len(), 1);
}

#[test]
fn a_leader_gives_up_its_lease_on_sigterm() {
    let ns = namespace();
    let mut leader = replica(&ns, "first").start();
    let (settings, web) = adopted_app(&ns);
    let standby = replica(&ns, "second").start();
    assert!(holder(&ns).starts_with("first"));

    let output = leader.terminate();
    assert!(output.status.success(), "{output}");
    assert!(
        !holder(&ns).starts_with("first"),
        "the standby would have to wait for the Lease to expire"
    );
    until("the standby to lead", || leads(&standby));
    ns.expect_rollouts(&[(&web, 1)]);
    ns.set(&settings, "key", "2");
    ns.expect_rollouts(&[(&web, 2)]);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing() {
    let ns = namespace();
    let chart = printed(helm_template(
        "restamp",
        &json!({"namespaces": [ns.name()]}),
    ));
    let role = ns.apply(find(&chart, "Role", "restamp-daemon"));
    ns.apply(find(&chart, "RoleBinding", "restamp-daemon"));
    let account = ns.account("restamp-daemon", &[]);
    let leader = replica(&ns, "first").account(&account).start();
    let (settings, web) = adopted_app(&ns);
    let patches = || {
        account
            .requests()
            .iter()
            .filter(|request| request.starts_with("patch deployments"))
            .count()
    };
    let before = patches();

    let mut rules = role["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"] != json!(["leases"]));
    ns.patch(&role, &json!({"rules": rules}));
    until("the leader to step down", || !leads(&leader));
    ns.set(&settings, "key", "2");

    // The newcomer must watch the Lease for its whole duration, which leaves the old leader ample time to write.
    let _successor = replica(&ns, "second").start();
    ns.expect_rollouts(&[(&web, 2)]);
    assert_eq!(patches(), before);
}
