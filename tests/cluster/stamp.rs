//! `restamp stamp`, alone and under real Helm, kustomize and kubectl.

use std::path::{Path, PathBuf};

use restamp_kit::{
    Object, Run, Tool, Value, api::items, config_map, cron_job, deployment, job, json,
    object::load, scratch,
};

use crate::{
    App, RESTAMP,
    gitops_drift::{CHART, releases},
    gitops_peers::{refused, says},
    namespace,
};

const HASH: &str = "restamp.dev/rendered-hash";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn stamp(objects: &[&Object], flags: &[&str]) -> Run {
    let yaml: String = objects
        .iter()
        .map(|object| "---\n".to_owned() + &serde_saphyr::to_string(&object.0).unwrap())
        .collect();
    Run::new(RESTAMP).arg("stamp").args(flags).stdin(yaml)
}

fn hash_of(object: &Object) -> Option<String> {
    object.template()["metadata"]["annotations"][HASH]
        .as_str()
        .map(str::to_owned)
}

/// The hash on the workload `web` in what a command prints.
fn hash(run: Run) -> Option<String> {
    let objects = load(&scratch::file("out.yaml", run.succeed().stdout));
    hash_of(
        objects
            .iter()
            .find(|object| object.name().ends_with("web"))
            .unwrap(),
    )
}

#[test]
fn the_hash_follows_what_the_pods_read() {
    let config = config_map("settings", &[("colour", "red"), ("size", "9")]);
    let web = deployment("web").env(&config, "colour");
    let with = |config: &Object| hash(stamp(&[&web, config], &[]));
    let first = with(&config);
    assert_eq!(
        first.as_deref(),
        Some("0e784e8cb1ef134d"),
        "a new algorithm would restart every stamped workload"
    );
    assert_eq!(
        with(
            &config
                .clone()
                .key("size", "10")
                .label("a", "b")
                .with("/metadata/namespace", "shop")
        ),
        first
    );
    assert_ne!(with(&config.clone().key("colour", "green")), first);

    let renamed = config_map("other", &[("colour", "blue")]);
    let renamed = renamed.annotate("internal.config.kubernetes.io/previousNames", "settings");
    assert_eq!(hash(stamp(&[&web, &config, &renamed], &[])), first);

    let elsewhere = config.clone().with("/metadata/namespace", "other");
    let output = says(
        stamp(&[&web, &elsewhere], &["-n", "shop"]),
        "stdin:2: Deployment/web: configmap/settings is not in the input",
    );
    assert!(!output.contains(HASH));
    assert!(!refused(stamp(&[&web], &["--strict"]), "--strict").contains("apiVersion"));

    says(stamp(&[], &[]), "holds no objects");

    for untouched in [
        web.clone().annotate("restamp.dev/enabled", "false"),
        web.clone().annotate("restamp.dev/exclude", "configmap/*"),
        web.clone().annotate("restamp.dev/strategy", "evict"),
        job("web").env_from(&config),
        cron_job("web").env_from(&config),
    ] {
        assert_eq!(
            hash(stamp(&[&untouched, &config], &[])),
            None,
            "{}",
            untouched.0
        );
    }
}

#[test]
fn secrets_count_only_when_asked() {
    let App {
        config,
        password,
        web,
    } = App::new();
    let changed = password.clone().key("password", "second");
    let with = |password: &Object, flags: &[&str]| hash(stamp(&[&config, password, &web], flags));
    assert_eq!(with(&password, &[]), with(&changed, &[]));
    says(
        stamp(&[&config, &password, &web], &[]),
        "secret/db is left out",
    );

    let file = |content: &str| format!("--key-file={}", scratch::file("key", content).display());
    let (key, other) = (file("0123456789abcdef"), file("fedcba9876543210"));
    for flag in [&key, "--allow-unkeyed-secrets"] {
        assert_ne!(with(&password, &[flag]), with(&changed, &[flag]));
    }
    let plain = Object::new("v1", "Secret", "db").with("/stringData/password", "first");
    assert_eq!(
        with(&password, &[&key]),
        with(&plain, &[&file("0123456789abcdef\r\n")])
    );
    assert_ne!(with(&password, &[&key]), with(&password, &[&other]));
    refused(stamp(&[&web], &[&file("short")]), "at least 16 bytes");
}

/// The objects that kubectl reads in `path`, less the hash, and how many had one.
fn as_kubectl_reads(path: &Path) -> (Vec<Value>, usize) {
    let kubectl = Run::new(Tool::Kubectl.find().unwrap())
        .args(["label", "--local", "seen=yes", "-o", "json", "-R", "-f"]);
    let text = kubectl.arg(path).succeed().stdout;
    let mut objects: Vec<Value> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    let mut hashes = 0;
    for metadata in objects.iter_mut().filter_map(|object| {
        object
            .pointer_mut("/spec/template/metadata")?
            .as_object_mut()
    }) {
        let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        else {
            continue;
        };
        hashes += usize::from(annotations.remove(HASH).is_some());
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
    (objects, hashes)
}

#[test]
fn nothing_but_the_hash_changes_in_meaning() {
    let mut inputs = vec![
        Path::new(ROOT).join("tests/cluster/fixtures/shop.yaml"),
        quirks(),
    ];
    inputs.extend(
        std::env::var_os("RESTAMP_SHARED").map(|shared| Path::new(&shared).join("manifests")),
    );
    for input in inputs {
        let run = |path: &Path| {
            Run::new(RESTAMP)
                .args(["stamp", "--allow-unkeyed-secrets", "-R", "-f"])
                .arg(path)
                .succeed()
                .stdout
        };
        let text = run(&input);
        let output = scratch::file("stamped.yaml", &text);
        let ((before, _), (after, hashes)) = (as_kubectl_reads(&input), as_kubectl_reads(&output));
        assert!(
            before == after && hashes > 0,
            "{}: {hashes} hashes",
            input.display()
        );
        assert!(
            run(&output) == text,
            "a second pass changed {}",
            input.display()
        );
    }
}

/// A workload that shares its template's metadata through an alias, so that it is written afresh from restamp's
/// reading, beside every scalar on which YAML parsers disagree.
fn quirks() -> PathBuf {
    let scalars = "[0644, 0o17, 0x1F, 0b11, 089, 1_000, +1, -0, 1.0, 1e3, .5, 1.5e-7, 1e, 0x, 1:30, 2026-01-02, 1.2.3, on, No, y, \
                   oN, ~, Null, nil, -inf, -nan, '1', !!str 1, !!float 2, !!binary aGk=, !x 3, ., -., _1, 9223372036854775807, \"\\u2028\\x85\"]";
    let text = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: settings}}\ndata: {{a: b}}\n---\n\
         apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\n\
         shared: &meta {{labels: {{app: web}}}}\n\
         scalars: {scalars}\n\
         keys: {{on: a, 0x10: b, 1.5: c, twice: 1, twice: 2}}\n\
         merged: {{a: own, <<: [{{a: first, b: first, c: first}}, {{b: second}}], c: own}}\n\
         spec:\n  template:\n    metadata: *meta\n    spec:\n      containers: [{{envFrom: [configMapRef: {{name: settings}}]}}]\n\
         last: |\n  no line end"
    );
    scratch::file("quirks.yaml", text.replace('\n', "\r\n"))
}

/// With the daemon and webhook there as well, a release is still one rollout.
fn post_renders(tool: Tool, flags: &[&str]) {
    let (ns, data) = (namespace(), scratch::dir("helm"));
    let path = format!(
        "{}:{}",
        Path::new(RESTAMP).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let helm = || {
        ns.tool(tool)
            .env("PATH", &path)
            .env("HELM_DATA_HOME", &data)
    };
    if tool == Tool::Helm {
        helm()
            .args(["plugin", "install", &format!("{ROOT}/examples/helm-plugin")])
            .succeed();
    }
    let hashes = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let sync = |(tag, colour)| {
        let values = format!("tag={tag},colour={colour},password=first");
        helm()
            .args([
                "upgrade",
                "--install",
                "shop",
                CHART,
                "--set",
                &values,
                "--post-renderer",
                "restamp",
            ])
            .args(flags)
            .succeed();
        hashes
            .borrow_mut()
            .insert(hash_of(&ns.get(&deployment("web"))).unwrap());
    };
    releases(&ns, sync, |web| hash_of(&ns.get(web)).is_none());
    assert_eq!(hashes.borrow().len(), 3);
}

#[test]
fn it_is_a_helm_3_post_renderer() {
    post_renders(
        Tool::Helm3,
        &[
            "--post-renderer-args=stamp",
            "--post-renderer-args=--allow-unkeyed-secrets",
            "--post-renderer-args=--strict",
        ],
    );
}

#[test]
fn it_is_a_helm_4_post_renderer() {
    post_renders(
        Tool::Helm,
        &[
            "--post-renderer-args=--allow-unkeyed-secrets",
            "--post-renderer-args=--strict",
        ],
    );
}

#[test]
fn it_is_a_kustomize_function() {
    let function = config_map(
        "restamp",
        &[("allow-unkeyed-secrets", "true"), ("strict", "true")],
    )
    .annotate(
        "config.kubernetes.io/function",
        &json!({"exec": {"path": RESTAMP, "args": ["stamp"]}}).to_string(),
    );
    let build = |password: &str| {
        let (dir, app) = (scratch::dir("overlay"), App::new());
        let list = json!([
            app.config.0,
            app.password.key("password", password).0,
            app.web.0
        ]);
        let kustomization = json!({"namePrefix": "prod-", "namespace": "shop", "resources": ["0", "1", "2"], "transformers": ["restamp.yaml"]});
        for (index, object) in items(&list).iter().enumerate() {
            std::fs::write(
                dir.join(index.to_string()),
                serde_saphyr::to_string(object).unwrap(),
            )
            .unwrap();
        }
        std::fs::write(dir.join("restamp.yaml"), function.0.to_string()).unwrap();
        std::fs::write(dir.join("kustomization.yaml"), kustomization.to_string()).unwrap();
        hash(
            Run::new(Tool::Kustomize.find().unwrap())
                .args(["build", "--enable-alpha-plugins", "--enable-exec"])
                .arg(dir),
        )
        .unwrap()
    };
    let first = build("first");
    assert_eq!(first, build("first"));
    assert_ne!(first, build("second"));
}

#[test]
fn overlays_of_one_base_each_follow_their_own_config() {
    let function = config_map("restamp", &[("strict", "true")]).annotate(
        "config.kubernetes.io/function",
        &json!({"exec": {"path": RESTAMP, "args": ["stamp"]}}).to_string(),
    );
    let build = |colours: [&str; 2]| {
        let (dir, overlays) = (scratch::dir("overlays"), ["canary", "stable"]);
        let write = |name: &str, value: &Value| {
            std::fs::write(dir.join(name), serde_saphyr::to_string(value).unwrap()).unwrap();
        };
        for (overlay, colour) in overlays.into_iter().zip(colours) {
            let config = config_map("settings", &[("colour", colour)]);
            std::fs::create_dir(dir.join(overlay)).unwrap();
            write(&format!("{overlay}/config"), &config.0);
            write(
                &format!("{overlay}/web"),
                &deployment("web").env_from(&config).0,
            );
            let kustomization =
                json!({"namePrefix": format!("{overlay}-"), "resources": ["config", "web"]});
            write(&format!("{overlay}/kustomization.yaml"), &kustomization);
        }
        write("restamp.yaml", &function.0);
        write(
            "kustomization.yaml",
            &json!({"resources": overlays, "transformers": ["restamp.yaml"]}),
        );
        let run = Run::new(Tool::Kustomize.find().unwrap()).args([
            "build",
            "--enable-alpha-plugins",
            "--enable-exec",
        ]);
        let objects = load(&scratch::file("out.yaml", run.arg(&dir).succeed().stdout));
        overlays.map(|overlay| {
            hash_of(
                objects
                    .iter()
                    .find(|object| object.name() == format!("{overlay}-web"))
                    .unwrap(),
            )
            .unwrap()
        })
    };
    let ([canary, stable], [new_canary, new_stable]) =
        (build(["red", "red"]), build(["green", "red"]));
    assert!(canary != new_canary && stable == new_stable);
    assert_eq!(build(["red", "green"])[0], canary);
}
