//! A real control plane on loopback: etcd, kube-apiserver and kube-controller-manager. It has no node, so pods are
//! created but never run.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::http::Client;
use crate::pki::{self, Authority};
use crate::process::{Process, Run, read, tail};
use crate::{Api, Tool, scratch, wait};

const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,namespace,serviceaccount,disruption";

const ETCD: [&str; 3] = [
    "--logger=zap",
    "--log-level=error",
    "--quota-backend-bytes=8000000000",
];

const API_SERVER: [&str; 7] = [
    // As on OpenShift, to write an owner reference takes rights of its own.
    "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    "--endpoint-reconciler-type=none",
    // A webhook's Service is then looked up by its endpoints, so its cluster IP is never dialled.
    "--enable-aggregator-routing",
    "--allow-privileged",
    "--authorization-mode=RBAC",
    "--enable-priority-and-fairness=false",
    "--service-account-issuer=https://kubernetes.default.svc",
];

/// A handle on a control plane, which stops when the last handle is dropped.
#[derive(Clone)]
pub struct Cluster(Arc<Plane>);

struct Plane {
    api: Api,
    loopback: IpAddr,
    authority: Authority,
    ca_pem: String,
    token: String,
    audit_log: PathBuf,
    etcd_url: String,
    etcd_data: PathBuf,
    /// In the order in which they are stopped: the controllers, the API server, etcd.
    processes: Mutex<Vec<Process>>,
    api_server: Box<dyn Fn() -> Process + Send + Sync>,
    etcd: Box<dyn Fn() -> Process + Send + Sync>,
}

impl Cluster {
    /// The control plane that all tests of this process share, started on first use.
    #[track_caller]
    pub fn shared() -> Self {
        static SHARED: OnceLock<Result<Cluster>> = OnceLock::new();
        match SHARED.get_or_init(Self::start) {
            Ok(cluster) => cluster.clone(),
            Err(error) => panic!("{error:#}"),
        }
    }

    /// Starts a control plane of the caller's own.
    pub fn start() -> Result<Self> {
        Self::start_with(Ipv4Addr::LOCALHOST.into(), &[])
    }

    /// The same, with the API server on this loopback address and with more flags.
    pub fn start_with(loopback: IpAddr, flags: &'static [&'static str]) -> Result<Self> {
        let [etcd, api_server, manager] =
            [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager].map(Tool::find);
        let (etcd, api_server, manager) = (etcd?, api_server?, manager?);
        // These servers cannot be handed a bound socket, so a port can be taken between choosing and using it.
        let mut retries = 3;
        let plane = loop {
            match Plane::start(&etcd, &api_server, loopback, flags) {
                Err(error)
                    if retries > 0 && error.to_string().contains("address already in use") =>
                {
                    retries -= 1
                }
                outcome => break outcome?,
            }
        };
        plane.start_controllers(&manager);
        plane.wait_for("/api/v1/namespaces/default/serviceaccounts/default")?;
        Ok(Self(Arc::new(plane)))
    }

    /// The API, as an administrator.
    pub fn api(&self) -> &Api {
        &self.0.api
    }

    pub fn url(&self) -> &str {
        self.0.api.client.base()
    }

    /// The authority that signed the API server's certificate.
    pub fn ca_pem(&self) -> &str {
        &self.0.ca_pem
    }

    /// The API server accepts the client certificates of this authority.
    pub fn client_authority(&self) -> &Authority {
        &self.0.authority
    }

    pub fn loopback(&self) -> IpAddr {
        self.0.loopback
    }

    /// The administrator's bearer token.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// The process IDs of the controllers, the API server and etcd.
    pub fn process_ids(&self) -> Vec<u32> {
        self.0.processes().iter().map(Process::id).collect()
    }

    /// Kills the API server, and waits for a new one on the same port. Not for the shared control plane.
    pub fn restart_api_server(&self) -> Result<()> {
        let mut processes = self.0.processes();
        processes[1].kill();
        processes[1] = (self.0.api_server)();
        drop(processes);
        self.0.wait_for("/readyz")
    }

    /// Copies etcd's data as it is now, for [`Self::restore`].
    pub fn back_up(&self) -> PathBuf {
        let (backup, mut processes) = (scratch::path("backup"), self.0.processes());
        processes[2].signal("STOP");
        Run::new("cp")
            .arg("-R")
            .args([&self.0.etcd_data, &backup])
            .succeed();
        processes[2].signal("CONT");
        backup
    }

    /// Starts the whole control plane again on a backup, so that its versions go back. Not for the shared one.
    pub fn restore(&self, backup: &Path) -> Result<()> {
        self.0.processes().clear();
        std::fs::remove_dir_all(&self.0.etcd_data)?;
        std::fs::rename(backup, &self.0.etcd_data)?;
        let etcd = (self.0.etcd)();
        *self.0.processes() = vec![(self.0.api_server)(), etcd];
        self.0.wait_for("/readyz")?;
        self.0.start_controllers(&Tool::ControllerManager.find()?);
        Ok(())
    }

    /// Keeps the status of every quota up to date, until the result is dropped. Not for the shared control plane.
    pub fn count_quotas(&self) -> Result<Process> {
        let manager = go(&Tool::ControllerManager.find()?)
            .arg(flag("kubeconfig", &self.kubeconfig("default")))
            .args([
                "--controllers=resourcequota",
                "--leader-elect=false",
                "--secure-port=0",
            ]);
        Ok(manager.spawn())
    }

    /// Ends the controllers for good. Not for the shared control plane.
    pub fn stop_controllers(&self) {
        self.0.processes()[0].kill();
    }

    /// Where etcd takes requests, in plain HTTP.
    pub fn etcd_url(&self) -> &str {
        &self.0.etcd_url
    }

    /// Writes an administrator's kubeconfig with this default namespace.
    pub fn kubeconfig(&self, namespace: &str) -> PathBuf {
        self.0.kubeconfig(&self.0.token, namespace)
    }

    /// Writes a kubeconfig for the holder of a bearer token.
    pub fn kubeconfig_for(&self, token: &str, namespace: &str) -> PathBuf {
        self.0.kubeconfig(token, namespace)
    }

    /// The audit events of one service account's requests so far. `user` is `system:serviceaccount:NS:NAME`.
    pub fn audit(&self, user: &str) -> Vec<Value> {
        let (log, quoted) = (read(&self.0.audit_log), json!(user).to_string());
        let lines = log.lines().filter(|line| line.contains(&quoted));
        lines
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }
}

impl Plane {
    fn start(
        etcd: &Path,
        api_server: &Path,
        loopback: IpAddr,
        extra: &'static [&'static str],
    ) -> Result<Self> {
        let [client, peer, secure] = free_ports()?;
        let (client, peer) = (
            format!("http://127.0.0.1:{client}"),
            format!("http://127.0.0.1:{peer}"),
        );
        let etcd_data = scratch::path("etcd");
        let etcd = etcd_starter(etcd, &etcd_data, &client, &peer);

        let authority = Authority::generate();
        let (serving, signer, token) = (authority.issue(), pki::new_key(), random_token()?);
        let audit_log = scratch::path("audit.log");
        let flags = [
            format!("--etcd-servers={client}"),
            format!("--secure-port={secure}"),
            format!("--bind-address={loopback}"),
            format!("--advertise-address={loopback}"),
            format!("--service-cluster-ip-range={}", service_range(loopback)),
            flag("client-ca-file", &scratch::file("ca.crt", authority.pem())),
            flag("tls-cert-file", &scratch::file("tls.crt", serving.cert)),
            flag(
                "tls-private-key-file",
                &scratch::file("tls.key", serving.key),
            ),
            flag(
                "service-account-key-file",
                &scratch::file("signer.pub", signer.public_key_pem()),
            ),
            flag(
                "service-account-signing-key-file",
                &scratch::file("signer.key", signer.serialize_pem()),
            ),
            flag(
                "token-auth-file",
                &scratch::file("tokens.csv", format!("{token},admin,admin,system:masters")),
            ),
            flag(
                "audit-policy-file",
                &scratch::file("audit.json", audit_policy().to_string()),
            ),
            flag("audit-log-path", &audit_log),
        ];
        let program = api_server.to_owned();
        let betas = beta_flags(api_server);
        let api_server = Box::new(move || {
            go(&program)
                .args(API_SERVER)
                .args(betas)
                .args(&flags)
                .args(extra)
                .spawn()
        });

        let ca_pem = authority.pem();
        let url = format!("https://{}", SocketAddr::new(loopback, secure));
        let api = Client::new(url, Some(&ca_pem)).with_token(&token);
        let store = etcd();
        let processes = Mutex::new(vec![api_server(), store]);
        let plane = Self {
            api: Api { client: api },
            loopback,
            authority,
            ca_pem,
            token,
            audit_log,
            etcd_url: client,
            etcd_data,
            processes,
            api_server,
            etcd,
        };
        plane.wait_for("/readyz")?;
        Ok(plane)
    }

    fn start_controllers(&self, program: &Path) {
        let manager = go(program)
            .arg(flag("kubeconfig", &self.kubeconfig(&self.token, "default")))
            .arg(format!("--controllers={CONTROLLERS}"))
            .args([
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ]);
        self.processes().insert(0, manager.spawn());
    }

    fn processes(&self) -> MutexGuard<'_, Vec<Process>> {
        self.processes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a path to answer, and gives up as soon as a process ends.
    fn wait_for(&self, path: &str) -> Result<()> {
        let outcome = wait::poll(|| {
            if let Some(ended) = self
                .processes()
                .iter_mut()
                .find_map(|p| (!p.is_running()).then(|| p.stderr()))
            {
                return Some(Err(ended));
            }
            self.api
                .client
                .get(path)
                .ok()
                .filter(crate::Reply::is_success)
                .map(Ok)
        });
        match outcome.unwrap_or_else(|| {
            Err(self
                .processes()
                .iter()
                .rev()
                .nth(1)
                .map(Process::stderr)
                .unwrap_or_default())
        }) {
            Ok(_) => Ok(()),
            Err(log) => bail!("the control plane did not start:\n{}", tail(&log, 20)),
        }
    }

    fn kubeconfig(&self, token: &str, namespace: &str) -> PathBuf {
        let ca = BASE64_STANDARD.encode(&self.ca_pem);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "throwaway",
            "contexts": [{"name": "throwaway", "context": {"cluster": "loopback", "user": "user", "namespace": namespace}}],
            "clusters": [{"name": "loopback", "cluster": {"server": self.api.client.base(), "certificate-authority-data": ca}}],
            "users": [{"name": "user", "user": {"token": token}}],
        });
        let path = scratch::file("kubeconfig", config.to_string());
        // Helm warns about a kubeconfig that others can read.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
        std::fs::set_permissions(&path, private).expect("protecting a kubeconfig");
        path
    }
}

fn etcd_starter(
    program: &Path,
    data: &Path,
    client: &str,
    peer: &str,
) -> Box<dyn Fn() -> Process + Send + Sync> {
    let flags = [
        flag("data-dir", data),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ];
    let program = program.to_owned();
    Box::new(move || {
        let etcd = go(&program).args(ETCD).args(&flags);
        // Older releases refuse to start on Arm without this.
        if cfg!(target_arch = "aarch64") {
            etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64").spawn()
        } else {
            etcd.spawn()
        }
    })
}

fn service_range(loopback: IpAddr) -> &'static str {
    if loopback.is_ipv6() {
        "fd96::/112"
    } else {
        "10.96.0.0/16"
    }
}

/// Turns on what later versions have by default: the mutating policy, restart rules and variables from files. An unknown gate would stop the server.
fn beta_flags(api_server: &Path) -> &'static [&'static str] {
    let version = go(api_server).arg("--version").succeed().stdout;
    if version.contains("v1.34.") || version.contains("v1.35.") {
        &[
            "--feature-gates=MutatingAdmissionPolicy=true,ContainerRestartRules=true,EnvFiles=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ]
    } else {
        &[]
    }
}

/// Logs only service accounts, and before the answer is sent, so a test can see what a server has asked for.
fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    })
}

/// A Go program that trades some memory for less time collecting garbage.
pub(crate) fn go(program: &Path) -> Run {
    Run::new(program)
        .env("GOGC", "300")
        .env("GOMEMLIMIT", "4GiB")
}

fn flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}

fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [a, b, c] = [bind()?, bind()?, bind()?];
    Ok([
        a.local_addr()?.port(),
        b.local_addr()?.port(),
        c.local_addr()?.port(),
    ])
}

fn random_token() -> Result<String> {
    let random = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new())
        .ok()
        .context("no randomness")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random.expose()))
}
