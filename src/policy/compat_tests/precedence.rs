//! Wave's annotations, and what happens where dialects meet.

use super::case;
use crate::workload::Strategy;

const WAVE: &str = "wave.pusher.com/update-on-config-change=true";

#[test]
fn wave_opts_in_by_the_keys_that_are_read() {
    assert!(case(WAVE).restarts());
    assert!(!case(WAVE).reads_x().restarts());
    assert!(case(WAVE).optional().going(&["", "YQ=="]).restarts());
    assert!(case(WAVE).marked("ignore=true").restarts());
    assert!(!case(WAVE).kind("cronjobs").restarts());
    let loose = case("wave.pusher.com/update-on-config-change=True");
    assert!(!loose.restarts() && loose.warns("counts as false"));
}

#[test]
fn waves_extras_stay_in_the_namespace() {
    let extra =
        |list| case(&format!("{WAVE};wave.pusher.com/extra-secrets={list}")).source("secret/app");
    assert!(extra("app").restarts());
    assert!(extra("other, shop/app").restarts());
    assert!(!extra("vault/app").restarts() && extra("vault/app").warns("another namespace"));
    assert!(
        !case("wave.pusher.com/extra-configmaps=app")
            .everyone()
            .unread()
            .restarts()
    );
}

#[test]
fn our_annotations_win() {
    assert!(!case("auto=true;restamp.dev/enabled=false").restarts());
    assert!(!case(&format!("{WAVE};restamp.dev/enabled=false")).restarts());
    assert!(case("auto=false;restamp.dev/enabled=true").restarts());
    assert!(
        !case("auto=true;restamp.dev/enabled=true")
            .reads_x()
            .restarts()
    );
    assert!(
        case("cm-reload=app;restamp.dev/enabled=true")
            .unread()
            .restarts()
    );
    assert!(!case("cm-reload=app;restamp.dev/exclude=configmap/app").restarts());
    assert!(!case("auto=true;restamp.dev/exclude=configmap/app:y").restarts());
    assert!(case("auto=true;cm-exclude=app;restamp.dev/include=configmap/app").restarts());
    assert!(case("search=true;restamp.dev/include=configmap/app").restarts());
    assert!(
        case("auto=true")
            .marked("ignore=true;restamp.dev/ignore=false")
            .restarts()
    );
    assert!(
        !case("auto=true")
            .marked("restamp.dev/ignore=true")
            .restarts()
    );

    let policy = case("auto=true;rollout-strategy=restart;restamp.dev/strategy=evict")
        .kind("rollouts")
        .resolve()
        .policy;
    assert_eq!(policy.strategy, Strategy::Evict);
    assert_eq!(
        policy.problems,
        ["reloader.stakater.com/rollout-strategy has no effect beside restamp.dev/strategy"]
    );
    assert_eq!(
        case("auto=true;pause-period=1m;restamp.dev/debounce=1s")
            .resolve()
            .policy
            .delay,
        None
    );
}

#[test]
fn a_namespace_that_manages_everything_still_honours_reloader() {
    assert!(case("").everyone().restarts());
    assert!(!case("").everyone().reads_x().restarts());
    assert!(case("auto=true").everyone().reads_x().restarts());
    assert!(
        case("auto=false")
            .everyone()
            .resolve()
            .policy
            .unmanaged
            .as_ref()
            .unwrap()
            .contains("auto is not true")
    );
    assert!(case("sec-auto=false").everyone().restarts());
    assert!(!case("cm-auto=false").everyone().restarts());
    assert!(!case("cm-exclude=app").everyone().restarts());
    assert!(!case("cm-reload=other").everyone().restarts());
}

#[test]
fn an_included_source_that_pods_need_is_still_required() {
    assert!(
        !case("sec-auto=true;restamp.dev/include=configmap/app")
            .going(&["YQ==", ""])
            .restarts()
    );
}

#[test]
fn ignored_secrets_are_never_read_or_listed() {
    let own = "sec-reload=db-.*,db;restamp.dev/include=secret/*,mount/files";
    let resolved = case(own)
        .source("secret/db-1")
        .flag("--resources-to-ignore=secrets")
        .resolve();
    assert_eq!(
        (
            resolved.wanted.counted.len(),
            resolved.policy.patterned().count()
        ),
        (0, 0)
    );
    assert_eq!(
        resolved
            .wanted
            .left_out
            .values()
            .filter(|why| why.contains("ignore"))
            .count(),
        3
    );
}
