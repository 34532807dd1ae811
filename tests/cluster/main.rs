//! The `restamp` binary against a real API server and real controllers, driven from outside.
//!
//! All tests share one control plane, and each has a namespace of its own.

mod admission;
mod apply;
mod apply_preview;
mod apps;
mod argo_rollouts;
mod argocd;
mod bad_input;
mod catching_up;
mod chaos;
mod check;
mod commands;
mod compat;
mod compat_migrate;
mod compat_peers;
mod control_plane;
mod copies;
mod daemon;
mod deploy_tools;
mod docs;
mod fairness;
mod flux;
mod gitops_drift;
mod gitops_owners;
mod gitops_peers;
mod gitops_real_argocd;
mod gitops_real_flux;
mod history;
mod incident;
mod inject;
mod install;
mod judging;
mod kinds;
mod kubelet;
mod mounts;
mod neighbours;
mod notify;
mod operation;
mod pinning;
mod records;
mod released;
mod scope;
mod secrecy;
mod settings;
mod sidecar;
mod sidecar_daemon;
mod sources;
mod staging;
mod stamp;
mod status;
mod store_cost;
mod strategies;
mod timing;
mod undo;
mod undo_gitops;

use restamp_kit::{Cluster, Namespace, Object, Server, Webhook, config_map, deployment, secret};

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
        let (config, password) = (
            config_map("settings", &[("colour", "red")]),
            secret("db", &[("password", "first")]),
        );
        Self {
            web: deployment("web").env_from(&config).mount(&password),
            config,
            password,
        }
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
