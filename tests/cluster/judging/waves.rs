//! One value that is written to several namespaces, under one daemon for all of them.

use restamp_kit::{Namespace, Object, Server, eventually, stateful_set, until};

use super::{STAGED, install, reader, roll, settings, wait_for_verdict};
use crate::{
    RESTAMP,
    kubelet::{crash_loop, running},
    namespace,
};

/// Namespaces that each have a healthy `web`, and the daemon that serves only them.
fn fleet(count: usize) -> (Vec<Namespace>, Server) {
    fleet_of(&vec![reader("web"); count])
}

/// A namespace for each of these workloads.
fn fleet_of(workloads: &[Object]) -> (Vec<Namespace>, Server) {
    let mut all = vec![namespace()];
    for _ in 1..workloads.len() {
        all.push(Namespace::new(all[0].cluster(), RESTAMP));
    }
    for (ns, workload) in all.iter().zip(workloads) {
        ns.label("group", Some(&group(&all)));
        install(ns, &[workload]);
    }
    let daemon = start_daemon(&all);
    for (ns, workload) in all.iter().zip(workloads) {
        ns.wait_for_record(workload);
    }
    (all, daemon)
}

/// The records repeat the daemon's selector, so that must not have a namespace's name in it.
fn group(all: &[Namespace]) -> String {
    all[0].name().replace('-', ".")
}

fn start_daemon(all: &[Namespace]) -> Server {
    let selector = format!("--namespace-selector=group={}", group(all));
    let daemon = all[0].launch("daemon");
    daemon.args(["-A", &selector]).args(STAGED).start()
}

/// Waits until all but `count` namespaces say `why` they wait, and returns those that have the change and those that wait.
#[track_caller]
fn split<'a>(
    all: &'a [Namespace],
    count: usize,
    why: &str,
) -> (Vec<&'a Namespace>, Vec<&'a Namespace>) {
    let web = reader("web");
    eventually(
        &format!("{count} to have the change, and the rest to say {why:?}"),
        || {
            let (reached, waiting): (Vec<_>, Vec<_>) =
                all.iter().partition(|ns| ns.rollouts(&web) > 1);
            assert!(reached.len() <= count, "{} have the change", reached.len());
            let says_why = |ns: &&Namespace| ns.get(&web).record().unwrap().contains(why);
            (reached.len() == count && waiting.iter().all(says_why)).then_some((reached, waiting))
        },
    )
}

#[test]
fn a_good_value_goes_to_one_namespace_then_to_three_and_then_to_more() {
    let ((all, _daemon), web) = (fleet(7), reader("web"));
    for ns in &all {
        ns.set(&settings(), "colour", "green");
    }
    let (first, waiting) = split(&all, 1, "a few at a time");
    let status = waiting[0].status(&web);
    assert_eq!(status["state"], "Pending");
    assert!(status.to_string().contains("in a later wave"), "{status}");

    roll(first[0], &web, 2, &running(true, 0));
    let (reached, waiting) = split(&all, 4, "a few at a time");
    let said = waiting[0].restamp(&["proceed", "deploy/web"]).succeed();
    assert!(said.stdout.contains("goes ahead"), "{said}");
    split(&all, 5, "a few at a time");

    // The third member of the wave never gets ready, and nobody waits for it.
    let second = reached.iter().filter(|ns| ns.name() != first[0].name());
    for ns in second.take(2) {
        roll(ns, &web, 2, &running(true, 0));
    }
    split(&all, 7, "");
}

#[test]
fn on_delete_readers_neither_hold_a_wave_up_nor_pass_it() {
    let db = stateful_set("db").replicas(1).env_from(&settings());
    let (db, web) = (
        db.with("/spec/updateStrategy/type", "OnDelete"),
        reader("web"),
    );
    let (all, _daemon) = fleet_of(&[vec![db.clone(); 3], vec![web.clone(); 3]].concat());
    let (waiting_for_deletion, rolling) = all.split_at(3);
    for ns in waiting_for_deletion {
        ns.set(&settings(), "colour", "green");
        until("its stamp", || ns.get(&db).stamp().is_some());
        wait_for_verdict(ns, &db, "stalled");
    }
    // Three seats taken would let nobody go, and three passes would let all.
    for ns in rolling {
        ns.set(&settings(), "colour", "green");
    }
    let (first, _) = split(rolling, 1, "a few at a time");
    roll(first[0], &web, 2, &running(true, 0));
    split(rolling, 3, "");
}

#[test]
fn a_bad_value_reaches_three_namespaces_and_the_others_learn_no_name() {
    let ((all, daemon), web) = (fleet(6), reader("web"));
    for ns in &all {
        ns.set(&settings(), "colour", "bad");
    }
    let (first, _) = split(&all, 1, "a few at a time");
    roll(first[0], &web, 2, &crash_loop());
    let (reached, _) = split(&all, 3, "a few at a time");

    drop(daemon);
    let _daemon = start_daemon(&all);
    for ns in reached.iter().filter(|ns| ns.name() != first[0].name()) {
        roll(ns, &web, 2, &crash_loop());
        wait_for_verdict(ns, &web, "failed");
    }
    let (_, spared) = split(&all, 3, "broke workloads in other namespaces");
    for ns in &spared {
        let event = ns.wait_for_event(&web, "Halted", "other namespaces");
        let record = ns.get(&web).record().unwrap().to_owned();
        let told = format!("{event} {record} {}", ns.wait_for_state(&web, "Held"));
        let mut others = all.iter().filter(|other| other.name() != ns.name());
        assert!(others.all(|other| !told.contains(other.name())), "{told}");
    }

    // A tenant needs no right in any other namespace to go on.
    spared[0].restamp(&["proceed"]).succeed();
    split(&all, 4, "broke workloads in other namespaces");
}
