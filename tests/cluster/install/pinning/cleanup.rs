//! `restamp cleanup` takes no copy from a pod.

use restamp_kit::{Namespace, Object, config_map, json, secret, until};

use super::{has_policy, pins_pods, wait_for_default_account};
use crate::{
    copies::{copy_of, owner_reference},
    install::{Release, registration},
};

fn cleanup(ns: &Namespace, flags: &[&str]) -> String {
    ns.restamp(&["cleanup", "--yes"])
        .args(flags)
        .succeed()
        .stdout
}

#[test]
fn copies_stay_while_pods_may_need_them_and_a_leftover_policy_goes() {
    let release = Release::install(&json!({"pinning": {"enabled": true}}));
    let (home, team) = (&release.home, &release.team);
    wait_for_default_account(team);
    let delivery = Object::new("apps/v1", "ControllerRevision", "restamp-delivery-web-1")
        .label("app.kubernetes.io/managed-by", "restamp")
        .with("/revision", 1)
        .with("/data", json!({}));
    let delivery = team.create(&delivery);
    let sources = [
        config_map("used", &[]),
        secret("used", &[]),
        config_map("old", &[]),
    ];
    let [map, password, unused] = sources.map(|source| {
        let copy = Object(copy_of(&source).object().clone());
        team.create(&copy.with("/metadata/ownerReferences/-", owner_reference(&delivery)))
    });
    let reader = restamp_kit::deployment("web")
        .env_from(&map)
        .mount(&password);
    let pod = Object::new("v1", "Pod", "web").with("/spec", reader.template()["spec"].clone());
    team.create(&pod);
    let left = || [&map, &password, &unused].map(|copy| team.find(copy).is_some());

    // Until the uninstall, any copy may be the next pod's.
    let said = cleanup(team, &["-A"]);
    assert!(
        said.contains("3 pinned copies stay: the webhook") && !said.contains("policy/"),
        "{said}"
    );
    until("the delivery to go", || team.find(&delivery).is_none());
    for copy in [&map, &password, &unused] {
        assert!(team.get(copy)["metadata"]["ownerReferences"].is_null());
    }

    home.delete(&registration("restamp"));
    if has_policy(&release) {
        let said = cleanup(team, &[]);
        assert!(said.contains("run this with -A"), "{said}");
        let said = cleanup(team, &["-A"]);
        assert!(
            said.contains("mutatingadmissionpolicy/restamp-pin-pods"),
            "{said}"
        );
        assert!(
            !said.contains("restamp-copies"),
            "its accounts still have their rights: {said}"
        );
        until("the policy to be gone", || !pins_pods(team));
        assert_eq!(left(), [true; 3]);
    }

    let said = cleanup(team, &[]);
    assert!(
        said.contains("2 pinned copies stay: still in use by pods in team"),
        "{said}"
    );
    assert_eq!(left(), [true, true, false]);

    team.delete(&pod);
    let of_kind = |kind| {
        release
            .objects
            .iter()
            .filter(move |object| object.kind().starts_with(kind))
    };
    of_kind("ServiceAccount").for_each(|account| home.delete(account));
    cleanup(team, &["-A"]);
    assert_eq!(left(), [false; 3]);
    assert!(of_kind("ValidatingAdmissionPolicy").all(|guard| home.find(guard).is_none()));
    assert!(cleanup(team, &["-A"]).contains("Nothing"));
}
