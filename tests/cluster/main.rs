//! The `restamp` binary against a real API server and real controllers, driven from outside.
//!
//! Every file in this directory is a module. All tests share one control plane, and each has a namespace of its own.

use restamp_kit::{Cluster, Namespace, Object, Run, Server, Webhook, config_map, deployment, secret};

restamp_kit::automod::dir!("tests/cluster");

const RESTAMP: &str = env!("CARGO_BIN_EXE_restamp");

/// A new namespace, labelled `restamp.dev/enabled=true`.
fn namespace() -> Namespace {
    Namespace::new(&Cluster::shared(), RESTAMP)
}

/// A ready daemon and webhook, with the key that the webhook needs for Secrets.
fn install(ns: &Namespace) -> (Server, Webhook) {
    let servers = (ns.daemon(), ns.webhook());
    ns.wait_for_key();
    servers
}

/// A webhook whose namespace has a key but no daemon, so that whatever is written is the webhook's doing.
fn webhook_alone(ns: &Namespace) -> Webhook {
    install(ns).1
}

/// A Deployment, and the ConfigMap and Secret that it reads.
struct App {
    config: Object,
    password: Object,
    web: Object,
}

impl App {
    fn new() -> Self {
        let (config, password) = (config_map("settings", &[("colour", "red")]), secret("db", &[("password", "first")]));
        Self { web: deployment("web").env_from(&config).mount(&password), config, password }
    }

    fn create(ns: &Namespace) -> Self {
        let app = Self::new();
        ns.create_all([&app.config, &app.password, &app.web]);
        app
    }

    /// Also waits for the record, so that any later edit is a change.
    fn adopted(ns: &Namespace) -> Self {
        let app = Self::create(ns);
        ns.wait_for_record(&app.web);
        app
    }
}

/// Creates sources and workloads in order, and waits until each workload has a record.
fn adopt(ns: &Namespace, objects: &[&Object]) {
    ns.create_all(objects.iter().copied());
    for workload in objects.iter().filter(|object| !object.template().is_null()) {
        ns.wait_for_record(workload);
    }
}

/// Cargo does not notice a new file here by itself, and its tests would silently not run.
#[test]
fn every_file_is_compiled_in() {
    let tests = Run::new(std::env::current_exe().unwrap()).arg("--list").succeed().stdout;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster")).unwrap() {
        let path = entry.unwrap().path();
        let has_tests = std::fs::read_to_string(&path).is_ok_and(|source| source.contains("#[test]"));
        if has_tests && path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("main.rs") {
            let module = format!("{}::", path.file_stem().unwrap().display());
            assert!(tests.lines().any(|test| test.starts_with(&module)), "run `touch tests/cluster/main.rs`: {module}");
        }
    }
}
