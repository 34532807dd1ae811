//! An install of restamp behind the proxy: two daemons that elect a leader, and a webhook that fails open.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use restamp_kit::api::text;
use restamp_kit::http::Client;
use restamp_kit::server::Launch;
use restamp_kit::webhook::Registration;
use restamp_kit::{Namespace, Object, Reply, Server, Webhook, eventually, json, until};

use super::outage::Outages;
use super::proxy::{Caller, Proxy};
use super::shop::WORKLOADS;

pub const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(1);

/// The features of an install, as flags for its servers.
#[derive(Clone, Copy)]
pub struct Setup {
    pub daemon: &'static [&'static str],
    /// For both servers.
    pub both: &'static [&'static str],
}

impl Setup {
    /// The window is so short that content also gets good while faults strike.
    pub const STAGED: Self = Self {
        daemon: &["--max-concurrent=3", "--soak=100ms", "--failure-window=2s"],
        both: &[],
    };
    pub const PINNED: Self = Self {
        both: &["--pinning", "--pin-secrets"],
        ..Self::STAGED
    };
}

pub struct Servers<'a> {
    ns: &'a Namespace,
    setup: Setup,
    client: Client,
    daemons: [Mutex<Server>; 2],
    webhook: Mutex<Server>,
    webhook_address: String,
    cert_dir: PathBuf,
    _registration: Registration,
    pub proxy: Proxy,
    pub outages: Outages,
}

/// An administrator's client that, unlike the kit's `Api`, outlives the API server's downtime.
pub fn client(ns: &Namespace) -> Client {
    let cluster = ns.cluster();
    Client::new(cluster.url(), Some(cluster.ca_pem())).with_token(cluster.token())
}

impl<'a> Servers<'a> {
    /// Returns once every workload is adopted.
    pub fn start(ns: &'a Namespace, setup: Setup) -> Self {
        let proxy = Proxy::start(ns.cluster());
        let daemons = [0, 1]
            .map(|replica| Mutex::new(launch(ns, setup, &proxy, Caller::Daemon(replica)).start()));
        for workload in &WORKLOADS {
            ns.wait_for_record(&workload.object(""));
        }
        let webhook = launch(ns, setup, &proxy, Caller::Webhook).serve();
        let rules = json!([
        {"operations": ["CREATE", "UPDATE"], "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments", "statefulsets", "daemonsets"]},
        {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]},
        ]);
        let mut overrides =
            json!({"failurePolicy": "Ignore", "timeoutSeconds": WEBHOOK_TIMEOUT.as_secs()});
        if !setup.both.is_empty() {
            overrides["sideEffects"] = "NoneOnDryRun".into();
            overrides["rules"] = rules;
        }
        let registration = ns.register(
            "restamp",
            &webhook.url(),
            &webhook.authority.pem(),
            &overrides,
        );
        let Webhook {
            server,
            address,
            cert_dir,
            ..
        } = webhook;
        Self {
            ns,
            setup,
            client: client(ns),
            daemons,
            webhook: Mutex::new(server),
            webhook_address: address,
            cert_dir,
            _registration: registration,
            proxy,
            outages: Outages::default(),
        }
    }

    fn server(&self, which: Caller) -> MutexGuard<'_, Server> {
        let server = if let Caller::Daemon(replica) = which {
            &self.daemons[replica]
        } else {
            &self.webhook
        };
        server.lock().expect("no fault to have failed")
    }

    pub fn assert_running(&self) {
        for which in Caller::ALL {
            let process = &mut self.server(which).process;
            assert!(process.is_running(), "{}", process.wait());
        }
    }

    /// Keeps a server dead for as long as `meanwhile` takes.
    pub fn kill(&self, which: Caller, meanwhile: impl FnOnce()) {
        let mut server = self.server(which);
        server.process.signal("KILL");
        server.process.wait();
        meanwhile();
        let launch = launch(self.ns, self.setup, &self.proxy, which);
        *server = if which == Caller::Webhook {
            let launch = launch.env("RESTAMP_LISTEN", &self.webhook_address);
            let launch = launch.env("RESTAMP_TLS_CERT", self.cert_dir.join("tls.crt"));
            launch
                .env("RESTAMP_TLS_KEY", self.cert_dir.join("tls.key"))
                .start()
        } else {
            launch.spawn()
        };
    }

    /// Keeps a server frozen for as long as `meanwhile` takes.
    pub fn freeze(&self, which: Caller, meanwhile: impl FnOnce()) {
        let mut server = self.server(which);
        server.process.signal("STOP");
        meanwhile();
        server.process.signal("CONT");
    }

    pub fn restart_api_server(&self) {
        self.outages
            .api_server
            .during(|| self.ns.cluster().restart_api_server().unwrap());
    }

    /// The replica that holds the Lease, or last did.
    pub fn leader(&self) -> usize {
        self.holder().unwrap_or_default()
    }

    /// Ends a replica's term at once. That spares the wait, and if it is only frozen it wakes up sure that it leads.
    pub fn depose(&self, replica: usize) {
        if self.holder() == Some(replica) {
            self.lease(
                "PATCH",
                &json!({"spec": {"holderIdentity": ""}}).to_string(),
            );
        }
    }

    pub fn wait_for_leader(&self, replica: usize) {
        until("the other daemon to take over", || {
            self.holder() == Some(replica)
        });
    }

    fn holder(&self) -> Option<usize> {
        let lease = self.lease("GET", "").json();
        text(&lease["spec"]["holderIdentity"])
            .split_once('_')?
            .0
            .parse()
            .ok()
    }

    fn lease(&self, method: &str, body: &str) -> Reply {
        let path = self
            .ns
            .path(&Object::new("coordination.k8s.io/v1", "Lease", "restamp"));
        let send = || {
            self.client.send(
                method,
                &path,
                "application/merge-patch+json",
                body.as_bytes(),
            )
        };
        eventually("the Lease", || send().ok().filter(Reply::is_success))
    }
}

fn launch<'a>(ns: &'a Namespace, setup: Setup, proxy: &Proxy, which: Caller) -> Launch<'a> {
    let launch = match which {
        Caller::Webhook => ns.launch("webhook"),
        Caller::Daemon(replica) => {
            let flags = [
                "--namespace",
                ns.name(),
                "--leader-elect",
                "--debounce=100ms",
                "--max-wait=1s",
            ];
            ns.launch("daemon")
                .args(flags)
                .args(setup.daemon)
                .env("POD_NAME", replica.to_string())
        }
    };
    launch
        .args(setup.both)
        .env("KUBECONFIG", proxy.kubeconfig(which))
}
