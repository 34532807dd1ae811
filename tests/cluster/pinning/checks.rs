//! The static checks of a pinned workload, which hold a change back without being asked to.

use restamp_kit::{config_map, deployment};

use super::{colour, copy_of, daemon, namespace, release, wait_for_colour, webhook};

#[test]
fn broken_content_reaches_no_pod_and_stops_no_other_change() {
    let ns = namespace();
    let _servers = (daemon(&ns), webhook(&ns));
    let config = ns.create(&config_map(
        "settings",
        &[("colour", "red"), ("app.json", "{}")],
    ));
    let other = ns.create(&config_map("other", &[("size", "9")]));
    let web = deployment("web").mount(&config).env_from(&other);
    release(&ns, &web);
    ns.wait_for_rollouts(&web, 1);

    ns.replace(&config.clone().key("colour", "green").key("app.json", "{"));
    ns.wait_for_event(&web, "Held", "JSON check");
    ns.expect_rollouts(&[(&web, 1)]);

    ns.kubectl(&["rollout", "restart", &web.id()]).succeed();
    ns.expect_rollouts(&[(&web, 2)]);
    ns.restamp(&["restart", &web.id()]).succeed();
    ns.expect_rollouts(&[(&web, 3)]);
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));

    ns.set(&other, "size", "10");
    ns.expect_rollouts(&[(&web, 4)]);
    let copy = copy_of(&ns.get(&web), &other).unwrap();
    assert_eq!(ns.get(&copy)["data"]["size"], "10");
    assert_eq!(colour(&ns, &web).as_deref(), Some("red"));
    ns.wait_for_state(&web, "Held");

    ns.restamp(&["proceed", &web.id()]).succeed();
    wait_for_colour(&ns, &web, "green");
}
