//! Running restamp's servers, and reading their probes, metrics and logs.

use std::ffi::OsStr;

use serde_json::Value;

use crate::http::{Client, Reply};
use crate::{Namespace, Output, Process, Run, eventually, until};

/// Defaults go in the environment, so that a flag from the test overrides them.
const SERVER: [(&str, &str); 2] = [
    ("RESTAMP_ADMIN_LISTEN", "127.0.0.1:0"),
    ("RESTAMP_LOG_FORMAT", "json"),
];
const DAEMON: [(&str, &str); 3] = [
    ("RESTAMP_DEBOUNCE", "200ms"),
    ("RESTAMP_MIN_INTERVAL", "0s"),
    ("RESTAMP_MAX_CONCURRENT", "0"),
];

/// A server that is about to be started.
#[must_use]
pub struct Launch<'a> {
    pub(crate) namespace: &'a Namespace,
    command: String,
    run: Run,
}

impl Namespace {
    /// A ready daemon for this namespace.
    #[track_caller]
    pub fn daemon(&self) -> Server {
        self.daemon_with(&[])
    }

    #[track_caller]
    pub fn daemon_with(&self, flags: &[&str]) -> Server {
        self.launch("daemon")
            .args(["--namespace", self.name()])
            .args(flags)
            .start()
    }

    /// Prepares `restamp COMMAND` with a free admin port and JSON logs. A daemon gets a short quiet period, no minimum
    /// interval and no staging, but is not told any namespace.
    pub fn launch(&self, command: &str) -> Launch<'_> {
        let eager = DAEMON.iter().filter(|_| command == "daemon");
        // Most tests register no webhook for pods. Those that do pass `--pinning`, or take this away.
        let launch = self
            .launch_as_shipped(command)
            .env("RESTAMP_PINNING", "false");
        eager.fold(launch, |launch, (name, value)| launch.env(name, value))
    }
    /// The same, with the product's own defaults.
    pub fn launch_as_shipped(&self, command: &str) -> Launch<'_> {
        let run = (SERVER.iter()).fold(self.restamp(&[command]), |run, (name, value)| {
            run.env(name, value)
        });
        Launch {
            namespace: self,
            command: command.into(),
            run,
        }
    }
}

impl Launch<'_> {
    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self {
            run: self.run.args(args),
            ..self
        }
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Self {
            run: self.run.env(name, value),
            ..self
        }
    }

    /// Runs it with a service account's permissions instead of an administrator's.
    pub fn account(self, account: &crate::Account) -> Self {
        self.env("KUBECONFIG", &account.kubeconfig)
    }

    /// Starts it, and waits only for its admin port.
    #[track_caller]
    pub fn spawn(self) -> Server {
        let mut process = self.run.spawn();
        self.namespace.keep_log(
            format!("restamp {} (process {})", self.command, process.id()),
            &process.stderr,
        );
        let admin = Client::new(format!("http://{}", address(&mut process, "admin")), None);
        Server { process, admin }
    }

    /// Starts it, and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_ready();
        server
    }
}

/// A running server, killed when dropped.
pub struct Server {
    pub process: Process,
    admin: Client,
}

impl Server {
    /// The address that a listener (`admin`, `metrics`, `webhook`) was bound to.
    #[track_caller]
    pub fn address(&mut self, listener: &str) -> String {
        address(&mut self.process, listener)
    }

    /// Gets a path from the admin port.
    #[track_caller]
    pub fn admin(&self, path: &str) -> Reply {
        self.admin
            .get(path)
            .unwrap_or_else(|error| panic!("GET {path}: {error:#}"))
    }

    pub fn is_ready(&self) -> bool {
        self.admin
            .get("/readyz")
            .is_ok_and(|reply| reply.status == 200)
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        until("/readyz to pass", || {
            assert!(self.process.is_running(), "{}", self.process.wait());
            self.is_ready()
        });
    }

    /// The sum of the series called `name` whose labels contain each of `labels`, such as `kind="Deployment"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.admin("/metrics").body;
        let series = page
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        series
            .filter(|(set, _)| {
                (set.is_empty() || set.starts_with('{')) && labels.iter().all(|l| set.contains(l))
            })
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .sum()
    }

    /// Everything it has printed.
    pub fn log(&self) -> String {
        self.process.stderr() + &self.process.stdout()
    }

    /// Waits for a log line that contains all these words, in any letter case, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) -> String {
        let matches = |line: &&str| {
            words
                .iter()
                .all(|word| line.to_lowercase().contains(&word.to_lowercase()))
        };
        eventually(&format!("a log line with {words:?}"), || {
            self.log().lines().find(matches).map(str::to_owned)
        })
    }

    /// Sends SIGTERM, and waits for it to end.
    #[track_caller]
    pub fn terminate(&mut self) -> Output {
        self.process.signal("TERM");
        self.process.wait()
    }
}

#[track_caller]
fn address(process: &mut Process, listener: &str) -> String {
    eventually(&format!("the {listener} listener"), || {
        assert!(process.is_running(), "{}", process.wait());
        let log = process.stderr();
        let lines = log.lines().filter(|line| line.contains("listening"));
        let mut entries = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.find(|entry| entry["listener"] == listener)?["address"]
            .as_str()
            .map(str::to_owned)
    })
}
