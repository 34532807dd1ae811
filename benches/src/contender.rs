//! Starting each tool with its best settings, and reading what it uses from `/proc`.

use std::path::Path;
use std::time::Duration;

use restamp_kit::api::items;
use restamp_kit::http::Client;
use restamp_kit::pki::Authority;
use restamp_kit::webhook::Registration;
use restamp_kit::{Namespace, Object, Process, Run, Server, Value, json, scratch, until};

use crate::figures::Who;
use crate::load::quiet;
use crate::{Bench, kubelet};

const RELOADER: [&str; 3] = [
    "--ignored-workload-types=jobs,cronjobs",
    "--reload-on-create=true",
    "--log-level=error",
];
const WAVE: [&str; 4] = [
    "--enable-webhooks",
    "--update-rate=1000000",
    "--update-burst=1000000",
    "--zap-log-level=error",
];
/// The unit of the CPU times in `/proc`, on every Linux architecture that restamp is built for.
const TICK: Duration = Duration::from_millis(10);

/// restamp's defaults without their waits, so that it acts at once, as the peers do.
pub const EAGER: [&str; 4] = [
    "--debounce=0s",
    "--min-interval=0s",
    "--soak=0s",
    "--failure-window=20s",
];
const FAILURE_WINDOW: Duration = Duration::from_secs(20);
/// restamp keeps its default quiet period, so a restart can take up to `PATIENCE`.
pub const PATIENT: [&str; 2] = ["--min-interval=0s", "--soak=0s"];
pub const PATIENCE: Duration = Duration::from_secs(7);

/// A tool that serves all namespaces, until it is dropped.
pub struct Contender {
    pub hook: Option<Hook>,
    main: Main,
}

enum Main {
    Ours(Server),
    Peer(Process),
}

/// Where a tool takes reviews of Deployments.
pub struct Hook {
    /// First, so that they are dropped while the webhook still answers.
    registrations: Vec<Registration>,
    pub client: Client,
    pub path: &'static str,
    ca_pem: String,
    /// Wave serves reviews from its one process.
    pub server: Option<Server>,
}

/// The annotation that each peer wants. restamp goes by the namespace's label.
pub fn opt_in(who: Who, workload: Object) -> Object {
    match who {
        Who::Restamp => workload,
        Who::Reloader => workload.annotate("reloader.stakater.com/auto", "true"),
        Who::Wave => workload.annotate("wave.pusher.com/update-on-config-change", "true"),
        Who::Floor => workload.annotate("benchmark", "floor"),
    }
}

/// A namespace in which only `who` acts, on workloads that have been through [`opt_in`].
pub fn own_namespace(bench: &Bench<'_>, who: Who, topic: &str) -> Namespace {
    let ns = bench.namespace(&format!("{topic}-{}", who.name()));
    ns.label(
        restamp_kit::ENABLED,
        Some(if who == Who::Restamp { "true" } else { "false" }),
    );
    ns
}

impl Contender {
    /// Starts the process that restarts workloads, and waits for nothing. Each flag is given only to the tool it is for.
    pub fn spawn(
        bench: &Bench<'_>,
        who: Who,
        ns: &Namespace,
        kubeconfig: &Path,
        flags: &[(Who, &[&str])],
    ) -> Self {
        let flags = flags
            .iter()
            .filter(|(whose, _)| *whose == who)
            .flat_map(|(_, flags)| *flags);
        let peer = || Run::new(bench.binary(who).expect("a binary")).env("KUBECONFIG", kubeconfig);
        let mut hook = None;
        let main = match who {
            Who::Restamp => Main::Ours(
                ns.launch_as_shipped("daemon")
                    .env("KUBECONFIG", kubeconfig)
                    .args(["-A"])
                    .args(flags)
                    .spawn(),
            ),
            Who::Reloader => Main::Peer(peer().args(RELOADER).args(flags).spawn()),
            Who::Wave => {
                let (authority, temporary) = (Authority::generate(), scratch::dir("wave"));
                let (identity, dir) = (
                    authority.issue(),
                    temporary.join("k8s-webhook-server/serving-certs"),
                );
                std::fs::create_dir_all(&dir).expect("creating a temporary directory");
                scratch::project(
                    &dir,
                    &[("tls.crt", &identity.cert), ("tls.key", &identity.key)],
                );
                hook = Some(Hook::new(
                    "127.0.0.1:9443",
                    "/mutate-apps-v1-deployment",
                    &authority,
                    None,
                ));
                Main::Peer(
                    peer()
                        .env("TMPDIR", temporary)
                        .args(WAVE)
                        .args(flags)
                        .spawn(),
                )
            }
            Who::Floor => unreachable!("a floor is no process"),
        };
        Self { hook, main }
    }

    /// Starts the whole tool, with its webhook in the admission chain.
    pub fn install(bench: &Bench<'_>, who: Who, ns: &Namespace, flags: &[(Who, &[&str])]) -> Self {
        let ours = (who == Who::Restamp).then(|| Hook::ours(ns, &[]).registered(ns));
        let Self { hook, main } = Self::spawn(bench, who, ns, ns.kubeconfig(), flags);
        let hook = ours.or_else(|| hook.map(|hook| hook.registered(ns)));
        Self { hook, main }
    }

    /// Waits until an [`EAGER`] restamp has judged every rollout, and has nothing left to do.
    pub fn wait_for_verdicts(&self, bench: &Bench<'_>) {
        kubelet::wait_for_rollouts(&bench.cluster);
        std::thread::sleep(FAILURE_WINDOW);
        quiet(bench, Some(self));
    }

    pub fn process(&self) -> &Process {
        match &self.main {
            Main::Ours(server) => &server.process,
            Main::Peer(process) => process,
        }
    }

    pub fn daemon(&self) -> Option<&Server> {
        if let Main::Ours(server) = &self.main {
            Some(server)
        } else {
            None
        }
    }

    /// The process that answers reviews.
    pub fn reviewer(&self) -> &Process {
        self.hook
            .as_ref()
            .and_then(|hook| hook.server.as_ref())
            .map_or(self.process(), |server| &server.process)
    }

    pub fn peak_mib(&self) -> f64 {
        mib(self.process(), "VmHWM")
    }
}

impl Hook {
    fn new(
        address: &str,
        path: &'static str,
        authority: &Authority,
        server: Option<Server>,
    ) -> Self {
        let ca_pem = authority.pem();
        Self {
            registrations: Vec::new(),
            client: Client::new(format!("https://{address}"), Some(&ca_pem)),
            path,
            ca_pem,
            server,
        }
    }

    pub fn ours(ns: &Namespace, flags: &[&str]) -> Self {
        let webhook = ns.launch_as_shipped("webhook").args(flags).serve();
        Self::new(
            &webhook.address,
            "/mutate",
            &webhook.authority,
            Some(webhook.server),
        )
    }

    /// Puts it in the admission chain, until it is dropped.
    pub fn registered(mut self, ns: &Namespace) -> Self {
        let entries = if self.server.is_some() {
            as_the_chart_has_them(ns)
        } else {
            let rule = json!({"operations": ["CREATE", "UPDATE"], "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]});
            vec![json!({"rules": [rule], "namespaceSelector": {}, "reinvocationPolicy": "Never"})]
        };
        until("the webhook to listen", || self.client.get("/").is_ok());
        let url = format!("{}{}", self.client.base(), self.path);
        let register = |entry| ns.register("benchmark", &url, &self.ca_pem, entry);
        self.registrations = entries.iter().map(register).collect();
        self
    }
}

/// When each of the chart's webhooks is called.
fn as_the_chart_has_them(ns: &Namespace) -> Vec<Value> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/chart");
    let only = "--show-only=templates/registration.yaml";
    let rendered = ns.helm(&[
        "template",
        "restamp",
        chart,
        "--namespace=restamp-system",
        only,
    ]);
    let file = scratch::file("registration.yaml", rendered.succeed().stdout);
    let registration = restamp_kit::object::load(&file).remove(0);
    let entry = |webhook: &Value| {
        let fields = [
            "rules",
            "matchConditions",
            "namespaceSelector",
            "sideEffects",
        ];
        fields
            .into_iter()
            .map(|field| (field, webhook[field].clone()))
            .collect()
    };
    items(&registration["webhooks"]).iter().map(entry).collect()
}

/// A size from the process's `status`, such as `VmRSS`.
pub fn mib(process: &Process, field: &str) -> f64 {
    process.memory_kib(field) as f64 / 1024.0
}

/// User and system time so far, over all threads.
pub fn cpu(process: u32) -> Duration {
    two_times(process, 11)
}

/// The same to the nanosecond, but without threads that have ended. None of the tools ends one.
pub fn exact_cpu(process: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).expect("a running process");
    let on_cpu = |thread: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
        stat.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(threads.flatten().filter_map(on_cpu).sum())
}

/// User and system time of this process's children that have ended.
pub fn children_cpu() -> Duration {
    two_times(std::process::id(), 13)
}

/// The sum of two fields of a process's `stat`, which are counted from the one after its name.
fn two_times(process: u32, first: usize) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).expect("a running process");
    let fields = stat
        .rsplit_once(')')
        .expect("a command name")
        .1
        .split_whitespace();
    TICK * fields
        .skip(first)
        .take(2)
        .map(|ticks| ticks.parse::<u32>().expect("a number of ticks"))
        .sum()
}
