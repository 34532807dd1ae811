//! Child processes that cannot outlive us.
//!
//! Destructors do not run for statics, on Ctrl-C or on SIGKILL. So each child leads a process group with a small shell
//! in it, which waits on a pipe from us and kills the group when the kernel closes that pipe.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use serde_json::Value;

use crate::{scratch, wait};

/// `exec` keeps the process ID, so signals, exit status and `/proc` are the program's own.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
input=$1; shift; exec "$@" <"$input" 3<&-"#;

/// A command to run. It gets `PATH` and a temporary `HOME`, and none of the user's kubeconfig, proxies or settings.
#[must_use]
pub struct Run {
    command: Command,
    program: PathBuf,
    args: Vec<std::ffi::OsString>,
    input: PathBuf,
}

impl Run {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let mut command = Command::new("sh");
        command
            .env_clear()
            .env("HOME", scratch::root())
            .process_group(0)
            .stdin(Stdio::piped());
        for name in ["PATH", "LLVM_PROFILE_FILE", "RUST_BACKTRACE"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        Self {
            command,
            program: program.into(),
            args: Vec::new(),
            input: "/dev/null".into(),
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, content: impl AsRef<[u8]>) -> Self {
        self.input = scratch::file("stdin", content);
        self
    }

    /// Starts it in the background.
    pub fn spawn(mut self) -> Process {
        let name = self
            .program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let (stdout, stderr) = (
            scratch::path(&format!("{name}.out")),
            scratch::path(&format!("{name}.err")),
        );
        let create = |path: &Path| File::create(path).expect("creating a log file");
        self.command
            .args(["-c", TETHER, "restamp-tether"])
            .arg(&self.input)
            .arg(&self.program)
            .args(&self.args);
        let mut child = self
            .command
            .stdout(create(&stdout))
            .stderr(create(&stderr))
            .spawn()
            .expect("starting sh");
        let args: Vec<_> = self.args.iter().map(|arg| arg.to_string_lossy()).collect();
        Process {
            line: format!("{name} {}", args.join(" ")),
            _tether: child.stdin.take(),
            child,
            stdout,
            stderr,
        }
    }

    /// Runs it to its end, whether or not it succeeds.
    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it to its end, and requires success.
    #[track_caller]
    pub fn succeed(self) -> Output {
        let output = self.output();
        assert!(output.status.success(), "{output}");
        output
    }
}

/// A running program, killed when dropped.
pub struct Process {
    line: String,
    child: Child,
    _tether: Option<ChildStdin>,
    stdout: PathBuf,
    pub(crate) stderr: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends a signal by name: `TERM`, `STOP`, `CONT`.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        assert!(
            self.is_running(),
            "`{}` has already ended:\n{}",
            self.line,
            self.stderr()
        );
        Run::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()])
            .succeed();
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let Some(status) = wait::poll(|| self.child.try_wait().ok().flatten()) else {
            panic!("`{}` did not end:\n{}", self.line, tail(&self.stderr(), 40));
        };
        Output {
            line: self.line.clone(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// A figure from `/proc/PID/status`, in KiB: `VmRSS` for now, `VmHWM` for the peak.
    #[cfg(target_os = "linux")]
    pub fn memory_kib(&self, field: &str) -> u64 {
        let status = read(Path::new(&format!("/proc/{}/status", self.id())));
        let figure = status.lines().find_map(|line| {
            line.strip_prefix(field)?
                .split_whitespace()
                .nth(1)?
                .parse()
                .ok()
        });
        figure.unwrap_or_else(|| panic!("no {field} for `{}`", self.line))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished program left. It displays as a report fit for a failed assertion.
pub struct Output {
    line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "`{}`: {}\n--- stdout\n{}--- stderr\n{}",
            self.line, self.status, self.stdout, self.stderr
        )
    }
}

pub(crate) fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// The last lines of a log.
pub(crate) fn tail(log: &str, count: usize) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
