//! What a daemon for all namespaces reads first after a start, and how it learns of a new kind.

use restamp_kit::api::crd;
use restamp_kit::{Account, Namespace, Object, Server, config_map, deployment, rule, until};

use crate::namespace;

const SOURCES: usize = 100;

/// It keeps to the namespaces of the first one's group.
fn daemon(first: &Namespace, account: &Account, flags: &[&str]) -> Server {
    let selector = format!("--namespace-selector=group={}", first.name());
    let launch = first.launch("daemon").account(account);
    launch
        .args(["-A", "--history-limit=0", &selector])
        .args(flags)
        .start()
}

fn admin<'a>(ns: &'a Namespace, name: &str) -> Account<'a> {
    let account = ns.account(name, &[]);
    account.grant_everywhere(&[rule("*", "*", "*")]);
    account
}

#[test]
fn the_namespace_that_changed_meanwhile_is_read_first_and_every_other_after_it() {
    let group = [(); 3].map(|()| namespace());
    let source = |team: usize, n: usize| config_map(&format!("team{team}-{n}"), &[("n", "0")]);
    let web = deployment("web");
    for (team, ns) in group.iter().enumerate() {
        ns.label("group", Some(group[0].name()));
        let sources: Vec<_> = (0..SOURCES).map(|n| source(team, n)).collect();
        ns.create_all(&sources);
        ns.create(&sources.iter().fold(web.clone(), Object::env_from));
    }
    let first = daemon(&group[0], &admin(&group[0], "first"), &[]);
    for ns in &group {
        ns.wait_for_record(&web);
    }
    drop(first);

    // The middle one comes first neither by its name nor by its age.
    group[0].set(&source(0, 7), "n", "1");
    group[1].set(&source(1, 7), "n", "1");
    let account = admin(&group[0], "second");
    let _second = daemon(&group[0], &account, &[]);
    let teams_read = || {
        let team = |call: &String| call.strip_prefix("get configmaps/team")?[..1].parse().ok();
        account
            .requests()
            .iter()
            .filter_map(team)
            .collect::<Vec<usize>>()
    };
    until("every source to be read", || {
        teams_read().iter().filter(|team| **team == 2).count() >= SOURCES
    });
    let order = teams_read();
    let begins = |team| order.iter().position(|read| *read == team).unwrap();
    assert!(begins(1) < begins(0) && begins(0) < begins(2), "{order:?}");
    for (ns, rollouts) in group.iter().zip([2, 2, 1]) {
        ns.expect_rollouts(&[(&web, rollouts)]);
    }
}

#[test]
fn a_watch_tells_of_a_new_kind() {
    let ns = namespace();
    ns.label("group", Some(ns.name()));
    let account = admin(&ns, "daemon");
    let flag = "--custom-kind=watched.example.com/Gizmo=spec.template";
    let _daemon = daemon(&ns, &account, &[flag]);
    until("it to watch the definitions", || {
        (account.requests()).contains(&"watch customresourcedefinitions/".to_owned())
    });

    let definition = crd("watched.example.com/v1", "Gizmo");
    ns.api().install_crd(&definition);
    let config = ns.create(&config_map("settings", &[("colour", "red")]));
    let template = deployment("web").env_from(&config).template().clone();
    let gizmo =
        Object::new("watched.example.com/v1", "Gizmo", "web").with("/spec/template", template);
    ns.wait_for_record(&ns.create(&gizmo));
    ns.delete(&definition);
}
