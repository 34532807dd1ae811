//! An install of restamp behind the proxy: two daemons that elect a leader, and a webhook that fails open.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use restamp_kit::api::{items, text};
use restamp_kit::http::Client;
use restamp_kit::server::Launch;
use restamp_kit::webhook::Registration;
use restamp_kit::{Namespace, Object, Reply, Server, Webhook, eventually, json, object, until};

use super::outage::Outages;
use super::proxy::{Caller, Proxy};
use super::shop::WORKLOADS;

pub const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(2);

/// The window is so short that content also gets good while faults strike.
const SHORT_WAITS: [&str; 5] = [
    "--debounce=100ms",
    "--max-wait=1s",
    "--min-interval=1ms",
    "--soak=100ms",
    "--failure-window=2s",
];

/// Counts that move whenever a write may have gone past the webhook.
#[derive(PartialEq)]
pub struct Lapses {
    /// The API server's own count, which also has the calls that a busy machine made too slow.
    failed_calls: u64,
    api_server_restarts: usize,
    webhook_outages: usize,
    /// The webhook lets a write through if it cannot read in time.
    failed_reads: f64,
}

pub struct Servers<'a> {
    ns: &'a Namespace,
    client: Client,
    daemons: [Mutex<Server>; 2],
    webhook: Mutex<Server>,
    webhook_address: String,
    cert_dir: PathBuf,
    _registrations: Vec<Registration>,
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
    pub fn start(ns: &'a Namespace) -> Self {
        let proxy = Proxy::start(ns.cluster());
        let daemons =
            [0, 1].map(|replica| Mutex::new(launch(ns, &proxy, Caller::Daemon(replica)).start()));
        for workload in &WORKLOADS {
            ns.wait_for_record(&workload.object());
        }
        let webhook = launch(ns, &proxy, Caller::Webhook).serve();
        let registrations = register(ns, &webhook);
        let Webhook {
            server,
            address,
            cert_dir,
            ..
        } = webhook;
        Self {
            ns,
            client: client(ns),
            daemons,
            webhook: Mutex::new(server),
            webhook_address: address,
            cert_dir,
            _registrations: registrations,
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

    pub fn lapses(&self) -> Lapses {
        let metrics = self.ns.api().get("/metrics").body;
        let series = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_admission_webhook_fail_open_count{"));
        let count = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
        let webhook = self.server(Caller::Webhook);
        Lapses {
            failed_calls: series.map(count).sum(),
            api_server_restarts: self.outages.api_server.count(),
            webhook_outages: self.outages.webhook.count(),
            failed_reads: webhook.metric("restamp_errors_total", &[r#"category="read""#]),
        }
    }

    /// Keeps a server dead for as long as `meanwhile` takes.
    pub fn kill(&self, which: Caller, meanwhile: impl FnOnce()) {
        let mut server = self.server(which);
        server.process.signal("KILL");
        server.process.wait();
        meanwhile();
        let launch = launch(self.ns, &self.proxy, which);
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

/// Registers the webhook with the rules and conditions of a default install.
fn register(ns: &Namespace, webhook: &Webhook) -> Vec<Registration> {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("manifests/cluster/restamp.yaml");
    let objects = object::load(&manifest);
    let is_registration = |it: &&Object| it.kind() == "MutatingWebhookConfiguration";
    let entries = &objects.iter().find(is_registration).unwrap()["webhooks"];
    let register = |entry: &restamp_kit::Value| {
        let mut overrides = json!({"timeoutSeconds": WEBHOOK_TIMEOUT.as_secs()});
        for field in [
            "name",
            "rules",
            "matchConditions",
            "failurePolicy",
            "sideEffects",
        ] {
            overrides[field] = entry[field].clone();
        }
        ns.register(
            "restamp",
            &webhook.url(),
            &webhook.authority.pem(),
            &overrides,
        )
    };
    items(entries).iter().map(register).collect()
}

fn launch<'a>(ns: &'a Namespace, proxy: &Proxy, which: Caller) -> Launch<'a> {
    let launch = match which {
        Caller::Webhook => ns.launch_as_shipped("webhook"),
        Caller::Daemon(replica) => ns
            .launch_as_shipped("daemon")
            .args(["--namespace", ns.name(), "--leader-elect"])
            .args(SHORT_WAITS)
            .env("POD_NAME", replica.to_string()),
    };
    launch
        .args(["--pin-secrets"])
        .env("KUBECONFIG", proxy.kubeconfig(which))
}
