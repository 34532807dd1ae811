//! `restamp apply --dry-run`, and the warnings.

use restamp_kit::{
    Object, api::items, config_map, cron_job, deployment, json, rule, secret, stateful_set,
};

use crate::{
    App, adopt,
    apply::apply,
    gitops_peers::{says, tracked},
    install, namespace,
};

#[test]
fn the_preview_names_exactly_the_workloads_that_then_restart() {
    let ns = namespace();
    let (mut daemon, _webhook) = install(&ns);
    let App {
        config,
        password,
        web,
    } = App::new();
    let config = config.key("size", "9");
    let plain = deployment("plain").env(&config, "size");
    apply(&ns, &[&config, &password, &web, &plain], &[]).succeed();
    let outside = deployment("outside").mount(&password);
    let [held, opted_out, excluding] = [
        ("held", "hold", "true"),
        ("out", "enabled", "false"),
        ("excluding", "exclude", "configmap/*"),
    ]
    .map(|(name, key, value)| {
        deployment(name)
            .env_from(&config)
            .annotate(&format!("restamp.dev/{key}"), value)
    });
    adopt(&ns, &[&outside, &held, &excluding]);
    ns.create_all([&opted_out, &cron_job("nightly").env_from(&config)]);

    let (config, password) = (
        config.key("colour", "green"),
        password.key("password", "second"),
    );
    let release = [
        &config,
        &password,
        &web.clone().image("localhost/app:2"),
        &plain.clone().label("a", "b"),
    ];
    let report = apply(&ns, &release, &["--dry-run", "-o", "json"])
        .succeed()
        .json();
    let restarts: Vec<_> = items(&report["restarts"])
        .iter()
        .map(|one| json!([one["name"], one["inFiles"], one["reason"]]))
        .collect();
    let expected = json!([
        ["outside", false, "secret/db changes"],
        [
            "web",
            true,
            "its pod template changes, and configmap/settings, secret/db change"
        ],
    ]);
    assert_eq!(json!(restarts), expected);
    let warnings = items(&report["warnings"]);
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, name) in warnings.iter().zip(["excluding", "held", "out"]) {
        assert!(
            warning.as_str().unwrap().contains(&format!(
                "Deployment/{name} in {} will not restart",
                ns.name()
            )),
            "{warning}"
        );
    }
    assert_eq!(ns.get(&config)["data"]["colour"], "red");

    daemon.process.signal("STOP");
    apply(&ns, &release, &[]).succeed();
    daemon.process.signal("CONT");
    ns.expect_rollouts(&[
        (&web, 2),
        (&outside, 2),
        (&plain, 1),
        (&held, 1),
        (&opted_out, 1),
        (&excluding, 1),
    ]);

    // The held workload's pods still have this content, so going back is no change to them.
    ns.annotate(&held, "restamp.dev/window", Some("Mon 02:00-02:01"));
    let back = apply(&ns, &[&config.key("colour", "red")], &["--dry-run"]).succeed();
    assert!(
        back.stdout.contains("Deployment/web") && !back.to_string().contains("Deployment/held"),
        "{back}"
    );
}

#[test]
fn the_preview_goes_the_daemons_way_under_reload() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let config = config_map("settings", &[("colour", "red")]);
    let reloading = |name| {
        deployment(name).with(
            "/spec/template/metadata/annotations",
            json!({"restamp.dev/reload": "signal:HUP"}),
        )
    };
    let rolled = reloading("rolled").env_from(&config);
    let reloaded = reloading("reloaded")
        .mount(&config)
        .annotate("restamp.dev/hold", "true");
    apply(&ns, &[&config], &[]).succeed();
    adopt(&ns, &[&rolled, &reloaded]);

    let config = config.key("colour", "green");
    let report = apply(&ns, &[&config], &["--dry-run", "-o", "json"])
        .succeed()
        .json();
    let reason = |name: &str| {
        let found = items(&report["restarts"])
            .iter()
            .find(|one| one["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {report:#}"))["reason"].to_string()
    };
    assert!(
        reason("rolled").contains("a rollout takes the place"),
        "{report:#}"
    );
    assert!(
        reason("reloaded").contains("strategy is reload"),
        "{report:#}"
    );

    apply(&ns, &[&config], &[]).succeed();
    ns.wait_for_event(&reloaded, "Restarted", "reloading in place");
    ns.expect_rollouts(&[(&rolled, 2), (&reloaded, 1)]);
}

#[test]
fn no_form_of_the_diff_shows_a_secret() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config, password, ..
    } = App::adopted(&ns);
    ns.annotate(&password, "example.com/copy", Some("first"));
    let release = [
        &config.key("notes", "one\n```\ntwo\n"),
        &password.key("password", "second").key("pin", "third"),
    ];
    let preview = |form: &str| {
        apply(
            &ns,
            &release,
            &["--dry-run", "--force-conflicts", "-o", form],
        )
    };
    for form in ["text", "markdown", "json"] {
        let all = says(preview(form), "*** (after)");
        for value in ["first", "Zmlyc3Q", "second", "c2Vjb25k", "third", "dGhpcmQ"] {
            assert!(!all.contains(value), "{all}");
        }
    }
    let markdown = says(
        preview("markdown"),
        &format!(
            "| Deployment/web in {} | configmap/settings, secret/db change",
            ns.name()
        ),
    );
    assert!(
        markdown.contains("````diff\n") && markdown.contains("\n+    two\n"),
        "{markdown}"
    );
}

#[test]
fn it_warns_of_owners_survivors_and_terminating_objects() {
    let ns = namespace();
    let (web, config) = (
        deployment("web"),
        config_map("settings", &[("colour", "red")]),
    );
    ns.create(&web);
    assert_eq!(
        apply(&ns, &[&web], &[]).succeed().stderr,
        "",
        "defaults are no survivors"
    );

    let extra = json!([{"name": "DEBUG", "value": "1"}]);
    ns.replace(&tracked(
        &ns,
        web.clone().with_pod("/containers/0/env", extra),
        "shop",
    ));
    ns.create(
        &config
            .clone()
            .key("type", "old")
            .with("/metadata/finalizers/-", "example.com/keep"),
    );
    ns.delete(&config);
    let all = says(
        apply(&ns, &[&web, &config], &[]),
        "managed by Argo CD Application shop",
    );
    for warning in ["env[name:DEBUG]", ".data.type", "is terminating"] {
        assert!(all.contains(warning), "{all}");
    }
}

#[test]
fn the_defaults_of_what_kubectl_wrote_are_no_survivors() {
    let service =
        |name| Object::new("v1", "Service", name).with("/spec/ports/-", json!({"port": 80}));
    let (plain, exposed) = (
        service("plain"),
        service("exposed").with("/spec/type", "NodePort"),
    );
    let web = deployment("web")
        .with_pod("/serviceAccountName", "web")
        .with_pod("/containers/0/readinessProbe/httpGet/port", 80)
        .with_pod("/containers/0/livenessProbe/grpc/port", 81);
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = Object::new("v1", "PersistentVolumeClaim", "files").with("/spec", claim);
    let policy = Object::new("networking.k8s.io/v1", "NetworkPolicy", "closed")
        .with("/spec/podSelector", json!({}));
    let (db, nightly) = (stateful_set("db"), cron_job("nightly"));
    let password = secret("db", &[("password", "first")]);
    let all = [
        &plain, &exposed, &web, &claim, &policy, &db, &nightly, &password,
    ];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": all.map(|it| &it.0)});

    for verb in ["create", "apply"] {
        let ns = namespace();
        ns.kubectl(&[verb, "--validate=false", "-f", "-"])
            .stdin(list.to_string())
            .succeed();
        assert_eq!(
            apply(&ns, &all, &["--dry-run"]).succeed().stderr,
            "",
            "after kubectl {verb}"
        );
        if verb == "apply" {
            let dropped = [&service("exposed"), &secret("db", &[])];
            let said = says(
                apply(&ns, &dropped, &["--dry-run"]),
                "owns them: .spec.type\n",
            );
            assert!(said.contains(".data.password"), "{said}");
        }
    }
}

#[test]
fn it_says_what_it_could_not_read() {
    let ns = namespace();
    let _daemon = ns.daemon();
    let App {
        config, password, ..
    } = App::adopted(&ns);
    let release = [
        &config.key("colour", "green"),
        &password.key("password", "second"),
    ];
    let account = ns.account(
        "ci",
        &[
            rule("", "configmaps", "get patch"),
            rule("", "secrets", "patch"),
        ],
    );
    let preview = || {
        apply(&ns, &release, &["--dry-run", "--force-conflicts"])
            .env("KUBECONFIG", &account.kubeconfig)
    };
    assert!(
        says(preview(), "cannot tell all that would restart")
            .contains("cannot tell what changes in it")
    );

    account.grant(&[rule("apps", "deployments", "list")]);
    assert!(
        says(
            preview(),
            "cannot tell whether secret/db restarts Deployment/web"
        )
        .contains("configmap/settings changes")
    );

    // Without the namespace's key, the Secret is compared with its live content.
    let mut own = rule("", "secrets", "get");
    own["resourceNames"] = json!(["db"]);
    account.grant(&[own]);
    says(preview(), "configmap/settings, secret/db change");
}
