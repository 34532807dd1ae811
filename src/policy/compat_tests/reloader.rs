//! Agreement with Reloader v1.4, and the differences that `docs/migration.md` lists.

use std::time::Duration;

use serde_json::json;

use super::{Case, annotations, case, translate};
use crate::{
    plan::Subject,
    policy::Scope,
    source::SourceKind,
    workload::{Kinds, Strategy},
};

const A: &str = "YQ==";
const B: &str = "Yg==";
const ALL: &str = "--auto-reload-all";
const CREATE: &str = "--reload-on-create=true";
const DELETE: &str = "--reload-on-delete=true";

#[track_caller]
fn yes(case: &Case) {
    assert!(case.restarts());
}

#[track_caller]
fn no(case: &Case) {
    assert!(!case.restarts());
}

fn auto() -> Case {
    case("auto=true")
}

#[test]
fn auto_covers_whole_objects_that_a_container_reads() {
    let volume = json!({"name": "v", "configMap": {"name": "app"}});
    no(&case(""));
    yes(&auto());
    no(&auto().unread());
    yes(&auto().mounts(volume.clone()));
    no(&auto().pod(json!({"volumes": [volume], "containers": [{}]})));
    yes(&auto().mounts(json!({"projected": {"sources": [{"configMap": {"name": "app"}}]}})));
    yes(&auto().pod(json!({"containers": [{}], "initContainers": [{"envFrom": [{"configMapRef": {"name": "app"}}]}]})));
    yes(&auto().reads_x());
    no(&auto()
        .source("secret/app")
        .pod(json!({"containers": [{}], "imagePullSecrets": [{"name": "app"}]})));
    no(&auto().going(&[A, A]));
    let binary = [A, B]
        .map(|value| Some(json!({"binaryData": {"y": value}})))
        .to_vec();
    yes(&Case {
        states: binary,
        ..auto().mounts(volume)
    });
}

#[test]
fn auto_is_a_go_boolean_and_typed_auto_adds_to_it() {
    for own in [
        "auto=True",
        "auto=1",
        "auto=t",
        "cm-auto=true",
        "auto=true;cm-auto=false",
        "auto=false;cm-auto=true",
    ] {
        assert!(case(own).restarts(), "{own}");
    }
    no(&case("sec-auto=true"));
    no(&case("auto=yes"));
    assert!(case("auto=yes").warns("counts as false"));
}

#[test]
fn named_reloads_are_anchored_expressions_and_need_no_reference() {
    let rows = [
        ("app", "app", true),
        ("x , app ,", "app", true),
        ("x,\napp", "app", true),
        ("app", "app-2", false),
        ("app-.*", "app-2", true),
        ("app-*", "app-2", false),
        ("a.b", "a-b", true),
        ("a.b", "a.b", true),
        ("APP", "app", false),
        ("(?i)APP", "app", true),
        ("[,app", "app", true),
        ("a|z", "app", true),
        ("p|z", "app", false),
        (r"\Qa.b\E", "a-b", false),
        (r"\Qa.\E\w", "a.b", true),
    ];
    for (list, name, restarts) in rows {
        let named = case(&format!("cm-reload={list}"))
            .unread()
            .source(&format!("configmap/{name}"));
        assert_eq!(named.restarts(), restarts, "{list:?} on {name}");
    }
    no(&case("sec-reload=app"));
    no(&case("cm-reload=other"));
    yes(&case("auto=true;cm-reload=other"));
    yes(&case("cm-reload=app").reads_x());
    no(&case("sec-reload=.*").source("secret/sh.helm.release.v1.shop.v1"));
}

#[test]
fn a_bad_expression_warns_and_leaves_the_rest() {
    let many: Vec<_> = (0..5000).map(|n| format!("x{n}.*")).collect();
    let bad = [
        ("[".to_owned(), "not a valid"),
        ("a".repeat(100_000), "too long"),
        ("((a{900}){900}){900}".to_owned(), "too large"),
        ("(".repeat(400) + &")".repeat(400), "not a valid"),
        (many.join(","), "only the first 32"),
    ];
    for (list, warning) in bad {
        let case = case(&format!("cm-reload={list},app")).unread();
        assert!(case.warns(warning) && case.restarts(), "{warning}");
        assert!(
            case.resolve()
                .policy
                .problems
                .iter()
                .all(|problem| problem.len() < 200)
        );
    }
}

#[test]
fn search_needs_a_match_and_a_reference() {
    yes(&case("search=true").marked("match=true"));
    no(&case("search=true").marked("match=true").unread());
    no(&case("search=true"));
    no(&case("search=True").marked("match=true"));
    no(&case("").marked("match=true"));
    yes(&case("search=true;auto=true").marked("match=false"));
    yes(&case("search=true;auto=false").marked("match=true"));
    yes(&case("search=true;cm-reload=app"));
}

#[test]
fn ignore_and_exclude_beat_everything() {
    no(&case("cm-reload=app").marked("ignore=true"));
    yes(&case("auto=true;ignore=true"));
    no(&case("auto=true;cm-exclude=x, app"));
    no(&case("cm-reload=app;cm-exclude=app"));
    yes(&case("auto=true;sec-exclude=app"));
}

#[test]
fn the_template_counts_only_if_the_workload_is_silent() {
    yes(&case("").template("auto=true"));
    no(&case("auto=false").template("auto=true"));
    no(&case("search=").template("auto=true"));
    yes(&case("sec-auto=false").template("auto=true"));
    yes(&case("").template("auto=true;cm-exclude=app"));
    no(&case("cm-exclude=app").template("auto=true"));
}

#[test]
fn auto_reload_all_yields_to_any_other_value() {
    yes(&case("").flag(ALL));
    yes(&case("auto=").flag(ALL).reads_x());
    no(&case("").flag(ALL).unread());
    for own in [
        "auto=false",
        "auto=no",
        "auto=False",
        "cm-auto=false",
        "cm-exclude=app",
    ] {
        assert!(!case(own).flag(ALL).restarts(), "{own}");
    }
}

#[test]
fn creation_and_deletion_count_only_if_asked() {
    for base in [auto().optional(), case("cm-reload=app").unread()] {
        no(&base.clone().going(&["", A]));
        yes(&base.clone().going(&["", A, B]));
        yes(&base.clone().going(&["", A]).flag(CREATE));
        no(&base.clone().going(&["", A]).flag(DELETE));
        no(&base.clone().going(&[A, ""]));
        no(&base.clone().going(&[A, ""]).flag(CREATE));
        yes(&base.clone().going(&[A, ""]).flag(DELETE));
        no(&base.going(&[A, "", A]).flag(CREATE));
    }
    yes(&case("search=true")
        .marked("match=true")
        .optional()
        .going(&[A, ""])
        .flag(DELETE));
    no(&case("search=true")
        .optional()
        .going(&[A, "", ""])
        .flag(DELETE));
    no(&case("search=true")
        .optional()
        .going(&[A, ""])
        .flag(DELETE)
        .flag(CREATE));
    no(&auto()
        .going(&[A, A])
        .flag(CREATE)
        .flag("--sync-after-restart"));
}

#[test]
fn selectors_narrow_sources_and_namespaces() {
    let selected = auto().flag("--resource-label-selector=k=v");
    no(&selected);
    yes(&Case {
        metadata: json!({"labels": {"k": "v"}}),
        ..selected
    });
    no(&auto().flag("--resources-to-ignore=configMaps"));

    let mut inside = auto().flag("--namespaces-to-ignore=n");
    inside
        .scope
        .labels
        .insert("kubernetes.io/metadata.name".to_owned(), "n".to_owned());
    no(&inside);
    yes(&inside.flag("--namespaces=n"));
}

#[test]
fn pause_period_is_a_delay_on_deployments_alone() {
    let delay = |case: Case| case.resolve().policy.delay;
    no(&case("pause-period=1m"));
    assert_eq!(
        delay(case("auto=true;pause-period=1m")),
        Some(Duration::from_mins(1))
    );
    assert_eq!(
        delay(case("auto=true;pause-period=-1m")),
        Some(Duration::ZERO)
    );
    assert_eq!(delay(auto().template("pause-period=1m")), None);
    assert_eq!(
        delay(case("auto=true;pause-period=1m").kind("statefulsets")),
        None
    );
    let invalid = case("auto=true;pause-period=5");
    assert!(invalid.warns("did you mean \"5s\"") && !invalid.restarts());

    let left = case("auto=true;pause-period=1m;paused-at=2026-01-01T00:00:00Z")
        .resolve()
        .policy
        .resume
        .clone()
        .unwrap();
    assert_eq!(left.at.to_string(), "2026-01-01T00:01:00Z");
}

#[test]
fn each_kind_gets_reloaders_action() {
    let strategy = |own, kind| case(own).kind(kind).resolve().policy.strategy;
    assert_eq!(
        strategy("auto=true;rollout-strategy=restart", "deployments"),
        Strategy::Rollout
    );
    assert_eq!(
        strategy("auto=true;rollout-strategy=restart", "rollouts"),
        Strategy::Restart
    );
    assert_eq!(
        strategy("auto=true;rollout-strategy=other", "rollouts"),
        Strategy::Rollout
    );
    assert_eq!(strategy("auto=true", "cronjobs"), Strategy::Trigger);
    assert_eq!(strategy("auto=true", "jobs"), Strategy::Recreate);
    for kind in ["cronjobs", "jobs", "statefulsets", "daemonsets"] {
        assert!(auto().kind(kind).restarts(), "{kind}");
    }
    no(&auto()
        .kind("cronjobs")
        .flag("--ignored-workload-types=cronjobs"));
    no(&auto().kind("rollouts"));
    yes(&auto().kind("rollouts").flag("--is-Argo-Rollouts=true"));
    no(&auto().kind("deploymentconfigs"));
}

#[test]
fn on_delete_is_stamped_and_a_borrowed_template_takes_its_rollouts_annotations() {
    let read = |kind, own, spec| {
        let object =
            json!({"metadata": {"name": "web", "annotations": annotations(own)}, "spec": spec});
        Subject::read(Kinds::default().named(kind).unwrap(), &object)
    };
    let resolve = |subject: &Subject| {
        subject.resolve(
            &Scope::default(),
            &auto().rules(),
            &Kinds::default(),
            [].iter(),
        )
    };
    let template = json!({"spec": auto().pod});
    let on_delete = read(
        "sts",
        "auto=true",
        json!({"template": template, "updateStrategy": {"type": "OnDelete"}}),
    );
    let policy = resolve(&on_delete).policy;
    assert_eq!(
        (policy.unmanaged.as_ref(), policy.strategy),
        (None, Strategy::Rollout)
    );

    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let rollout = read(
        "rollout",
        "cm-reload=app",
        json!({"workloadRef": reference}),
    );
    let holder = resolve(
        &read("deploy", "", json!({"template": template}))
            .run_by(&rollout)
            .0,
    );
    assert_eq!(
        (
            holder.policy.unmanaged.as_ref(),
            holder.wanted.counted.len()
        ),
        (None, 1)
    );
}

#[test]
fn csi_rotations_need_the_flag_and_a_mount() {
    let volume = json!({"csi": {"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": "app"}}});
    let class = |own| {
        case(own)
            .source("secretproviderclass/app")
            .mounts(volume.clone())
    };
    let on = "--enable-csi-integration=true";
    no(&class("auto=true"));
    yes(&class("auto=true").flag(on));
    no(&class("auto=true").flag(on).unread());
    yes(&class("secretproviderclass-auto=true").flag(on));
    yes(&class("secretproviderclass-reload=a.*").flag(on));
    no(&class("cm-auto=true").flag(on));
    no(&class("auto=true;secretproviderclasses.exclude.reloader.stakater.com/reload=app").flag(on));
}

#[test]
fn the_listed_differences() {
    // Reloader answers the opposite in each.
    yes(&auto().going(&[A, "", B]));
    no(&auto().going(&["", A]).flag(CREATE));
    no(&auto().going(&[A, ""]).flag(DELETE));
    yes(&auto()
        .optional()
        .going(&["", A])
        .flag(CREATE)
        .flag("--resources-to-ignore=secrets"));
    no(&case("").kind("jobs").flag(ALL));
    no(&case("").kind("cronjobs").flag(ALL));
    no(&case("cm-reload=other").kind("cronjobs").flag(ALL));

    let posting = case("").flag("--webhook-url=http://localhost/");
    assert_eq!(posting.resolve().policy.strategy, Strategy::Notify);
    yes(&posting);
    no(&posting.unread().marked("ignore=true"));
}

#[test]
fn a_renamed_annotation_replaces_the_usual_one() {
    let renamed = |own| case(own).flag("--auto-annotation").flag("example.com/auto");
    yes(&renamed("example.com/auto=true"));
    no(&renamed("auto=true"));
    no(&auto()
        .flag("--ignore-annotation=example.com/skip")
        .marked("example.com/skip=true"));
    let rollout = case("auto=true;example.com/how=restart").kind("rollouts");
    assert_eq!(
        rollout
            .flag("--rollout-strategy-annotation=example.com/how")
            .resolve()
            .policy
            .strategy,
        Strategy::Restart
    );
}

#[test]
fn flags_are_read_as_the_chart_spells_them() {
    let line = translate(&[
        "--log-format=json",
        "--log-level=warning",
        "--resources-to-ignore=secrets",
        "--ignored-workload-types=jobs,cronjobs",
        "--namespaces-to-ignore=a,b",
        "--namespace-selector=\"team:shop,tier in (x, y),ready=*\"",
        "--resource-label-selector=watch:*",
        "--enable-pprof",
        "--reload-strategy=annotations",
        "--reload-on-create",
        "true",
        "--enable-ha=true",
    ])
    .unwrap();
    let selector = line.rules.namespace_selector.unwrap().to_string();
    assert_eq!(
        selector,
        "team=shop,tier in (x,y),ready,kubernetes.io/metadata.name notin (a,b)"
    );
    assert_eq!(line.rules.source_selector.unwrap().to_string(), "watch");
    assert!(line.rules.ignore_sources.contains(&SourceKind::Secret));
    assert!(line.rules.reloader.reload_on_create && line.leader_elect);
    assert_eq!(line.kinds, ["deployments", "statefulsets", "daemonsets"]);
    assert_eq!(
        (line.log_level, line.log_format, line.warnings.len()),
        (Some("warn"), Some("json"), 2)
    );
    assert!(
        translate(&["--resources-to-ignore=pods"])
            .unwrap_err()
            .contains("--resources-to-ignore")
    );
    assert!(
        translate(&["--namespace-selector=a b"])
            .unwrap_err()
            .contains("not a label selector")
    );
}
