//! What counts as a change: only what a pod can read, as narrowed or widened by annotations.

use restamp_kit::{Object, config_map, deployment, json, secret};

use crate::{App, adopt, namespace};

const INCLUDE: &str = "restamp.dev/include";
const EXCLUDE: &str = "restamp.dev/exclude";

#[test]
fn only_the_readers_of_a_key_restart() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let shared = config_map("shared", &[("a", "1"), ("b", "1")]);
    let only_a = json!([{"key": "a", "path": "a.conf"}]);
    let projected = json!({"name": "shared", "projected": {"sources": [{"configMap": {"name": "shared", "items": only_a}}]}});
    let readers = [
        deployment("env").env(&shared, "a"),
        deployment("items")
            .mount(&shared)
            .with_pod("/volumes/0/configMap/items", only_a),
        deployment("sub-path")
            .mount(&shared)
            .with_pod("/containers/0/volumeMounts/0/subPath", "a"),
        deployment("projected")
            .mount(&shared)
            .with_pod("/volumes/0", projected),
        deployment("included").annotate(INCLUDE, "configmap/shared:a"),
        deployment("excluded")
            .env_from(&shared)
            .annotate(EXCLUDE, "configmap/shared:b"),
    ];
    let (other, both) = (
        deployment("other").env(&shared, "b"),
        deployment("both").env(&shared, "a").env(&shared, "b"),
    );
    adopt(
        &ns,
        &[&shared, &other, &both]
            .into_iter()
            .chain(&readers)
            .collect::<Vec<_>>(),
    );
    let expect = |of_a: u64, of_b: u64, of_both: u64| {
        let counts = readers
            .iter()
            .map(|reader| (reader, of_a))
            .chain([(&other, of_b), (&both, of_both)]);
        ns.expect_rollouts(&counts.collect::<Vec<_>>());
    };

    ns.set(&shared, "b", "2");
    expect(1, 2, 2);
    ns.set(&shared, "a", "2");
    expect(2, 2, 3);
}

#[test]
fn binary_data_and_init_containers_count() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (blob, setup) = (
        config_map("blob", &[]).with("/binaryData/logo", "AAE="),
        secret("setup", &[("token", "1")]),
    );
    let init = json!({"name": "init", "image": "localhost/init:1", "envFrom": [{"secretRef": {"name": "setup"}}]});
    let (binary, initialised) = (
        deployment("binary").mount(&blob),
        deployment("init").with_pod("/initContainers/-", init),
    );
    adopt(&ns, &[&blob, &setup, &binary, &initialised]);
    ns.patch(&blob, &json!({"binaryData": {"logo": "AAI="}}));
    ns.set(&setup, "token", "2");
    ns.expect_rollouts(&[(&binary, 2), (&initialised, 2)]);
}

#[test]
fn what_no_pod_can_read_never_counts() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    let (unmounted, registry) = (
        config_map("unmounted", &[("k", "1")]),
        secret("registry", &[("k", "1")]),
    );
    let other = deployment("other")
        .with_pod(
            "/volumes/-",
            json!({"name": "unmounted", "configMap": {"name": "unmounted"}}),
        )
        .with_pod("/imagePullSecrets/-", json!({"name": "registry"}))
        .env_from(&config);
    let namesake = secret("settings", &[("colour", "red")]);
    adopt(&ns, &[&unmounted, &registry, &namesake, &other]);

    for source in [&unmounted, &registry, &namesake] {
        ns.set(source, "k", "2");
    }
    for source in [&config, &password] {
        ns.patch(
            source,
            &json!({"metadata": {"labels": {"team": "blue"}, "annotations": {"note": "edited"}}}),
        );
    }
    ns.expect_rollouts(&[(&web, 1), (&other, 1)]);
}

#[test]
fn a_source_read_as_optional_and_as_required_is_both() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("settings", &[("needed", "1")]);
    let web = deployment("web")
        .optional_env(&config, "spare")
        .env(&config, "needed");
    adopt(&ns, &[&config, &web]);

    ns.set(&config, "spare", "1");
    ns.expect_rollouts(&[(&web, 2)]);
    ns.set(&config, "needed", "2");
    ns.expect_rollouts(&[(&web, 3)]);
    ns.delete(&config);
    ns.wait_for_event(&web, "Held", "configmap/settings");
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn include_adds_a_source_and_exclude_and_ignore_remove_one() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (config, ignored) = (
        config_map("settings", &[("k", "1")]),
        secret("noisy", &[("k", "1")]),
    );
    let ignored = ignored.annotate("restamp.dev/ignore", "true");
    let including = deployment("including").annotate(INCLUDE, " ConfigMap/settings,\n");
    let excluding = deployment("excluding")
        .env_from(&config)
        .annotate(EXCLUDE, "configmap/set*");
    let ignoring = deployment("ignoring").env_from(&ignored);
    ns.create_all([&config, &ignored, &excluding, &ignoring]);
    adopt(&ns, &[&including]);
    ns.barrier();

    ns.set(&config, "k", "2");
    ns.set(&ignored, "k", "2");
    ns.expect_rollouts(&[(&including, 2), (&excluding, 1), (&ignoring, 1)]);
}

#[test]
fn editing_annotations_restarts_nothing() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config,
        password,
        web,
    } = App::adopted(&ns);
    let extra = ns.create(&config_map("extra", &[("k", "1")]));
    ns.annotate(&web, INCLUDE, Some("configmap/extra"));
    ns.annotate(&web, EXCLUDE, Some("configmap/settings:colour"));
    ns.annotate(&password, "restamp.dev/ignore", Some("true"));
    ns.expect_rollouts(&[(&web, 1)]);
    ns.annotate(&web, EXCLUDE, None);
    ns.annotate(&password, "restamp.dev/ignore", None);
    ns.expect_rollouts(&[(&web, 1)]);

    for (source, rollouts) in [(&extra, 2), (&config, 3), (&password, 4)] {
        ns.set(source, "k", "2");
        ns.wait_for_rollouts(&web, rollouts);
    }
}

#[test]
fn a_new_match_of_a_pattern_is_recorded_without_a_restart() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let (first, second) = (
        config_map("rule-1", &[("k", "1")]),
        config_map("rule-2", &[("k", "1")]),
    );
    let web = deployment("web").annotate(INCLUDE, "configmap/rule-*");
    adopt(&ns, &[&first, &web]);
    ns.create_all([&second, &config_map("unrelated", &[])]);
    ns.expect_rollouts(&[(&web, 1)]);
    ns.set(&second, "k", "2");
    ns.expect_rollouts(&[(&web, 2)]);

    // The webhook cannot list, so it refreshes the matches that the record names.
    let _webhook = ns.webhook();
    let before = ns.get(&web);
    ns.annotate(&web, "restamp.dev/debounce", Some("1h"));
    ns.barrier();
    ns.set(&first, "k", "2");
    assert_ne!(
        ns.apply(&web.clone().image("localhost/app:2")).stamp(),
        before.stamp()
    );
    ns.annotate(&web, "restamp.dev/debounce", None);
    ns.expect_rollouts(&[(&web, 3)]);
}

#[test]
fn a_pattern_never_matches_the_key_or_a_helm_release() {
    let ns = namespace();
    let _daemon = ns.daemon();
    ns.wait_for_key();
    let release: Object = secret("sh.helm.release.v1.shop.v1", &[("release", "1")])
        .with("/type", "helm.sh/release.v1");
    let (release, mine) = (
        release.label("owner", "helm"),
        secret("mine", &[("k", "1")]),
    );
    let web = deployment("web")
        .annotate(INCLUDE, "secret/*")
        .annotate(EXCLUDE, "secret/barrier-*");
    adopt(&ns, &[&release, &mine, &web]);
    ns.set(&release, "release", "2");
    ns.expect_rollouts(&[(&web, 1)]);
    let live = ns.get(&web);
    let record = live.record().unwrap();
    assert!(
        record.contains("mine") && !record.contains("helm") && !record.contains(restamp_kit::KEY),
        "{record}"
    );
}

#[test]
fn an_invalid_annotation_is_reported_and_restarts_nothing() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App { web, .. } = App::adopted(&ns);
    ns.annotate(&web, "restamp.dev/debounce", Some("soon"));
    ns.annotate(&web, EXCLUDE, Some("settings"));
    ns.wait_for_event(&web, "InvalidAnnotation", "restamp.dev/debounce");
    ns.expect_rollouts(&[(&web, 1)]);
}

#[test]
fn an_edit_made_while_a_list_is_past_its_limit_is_delivered_once_the_list_is_trimmed() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("fetched", &[("colour", "red")]);
    let web = deployment("web").annotate(INCLUDE, "configmap/fetched");
    adopt(&ns, &[&config, &web]);

    let too_long: Vec<_> = (0..=200).map(|n| format!("configmap/{n}-*")).collect();
    ns.annotate(&web, INCLUDE, Some(&too_long.join(",")));
    ns.wait_for_event(&web, "InvalidAnnotation", INCLUDE);
    ns.barrier();
    ns.set(&config, "colour", "green");
    ns.expect_rollouts(&[(&web, 1)]);
    ns.annotate(&web, INCLUDE, Some("configmap/fetched"));
    ns.expect_rollouts(&[(&web, 2)]);
}
