//! `cargo benchmark`: restamp beside Reloader and Wave, measured from outside. `docs/performance.md` has the method.

#![allow(
    clippy::cast_precision_loss,
    reason = "counts become figures of three digits"
)]

mod admission;
mod contender;

mod delivery;
mod figures;
mod kubelet;
mod large;
mod load;
mod neighbours;
mod pinning;
mod report;
mod restarts;
mod seed;
mod soak;
mod staged;
mod status;
mod store;
mod templates;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use restamp_kit::{Cluster, Namespace, Tool};

use figures::{Figures, Who};

/// Runs each scenario on a control plane of its own, and prints one table.
#[derive(Parser)]
#[command(name = "cargo benchmark")]
struct Args {
    /// By default all of them
    scenarios: Vec<Scenario>,
    /// Measure this binary, instead of building a release
    #[arg(long, value_name = "BINARY")]
    restamp: Option<PathBuf>,
    /// Also measure this Stakater Reloader
    #[arg(long, value_name = "BINARY")]
    reloader: Option<PathBuf>,
    /// Also measure this Wave
    #[arg(long, value_name = "BINARY")]
    wave: Option<PathBuf>,
    /// How many turns each tool gets
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeat: u8,
    /// Divide the numbers of namespaces, workloads and edits by this, to try a scenario out
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    shrink: u8,
    /// How long the soak lasts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    soak_minutes: u16,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// Memory, start, idle calls and shards with 2,000 workloads
    Large,
    /// Memory and start with 20,000 workloads and 100,000 small sources
    Huge,
    /// Edits to unused sources, and their size, on the large cluster
    Unused,
    /// One edit to its patch
    Latency,
    /// One source with 500 readers
    FanOut,
    /// CPU, calls and bytes for one edit with 300 readers and with 3,000
    Staged,
    /// What five edits to large sources add to etcd
    Store,
    /// A quiet namespace's restart, beside namespaces in trouble
    Neighbours,
    /// Reviews posted to the webhooks
    Admission,
    /// The pod step, and releases that make copies
    Pinning,
    /// `status` on one source among 3,000 workloads
    Status,
    /// Needless and missed restarts
    Restarts,
    /// Memory, descriptors and metric series under churn
    Soak,
}

/// What a scenario runs in.
pub struct Bench<'a> {
    args: &'a Args,
    restamp: &'a Path,
    pub cluster: Cluster,
    pub figures: &'a Figures,
}

impl Bench<'_> {
    pub fn namespace(&self, name: &str) -> Namespace {
        Namespace::named(&self.cluster, self.restamp, name)
    }

    /// `full`, or less with `--shrink`.
    pub fn count(&self, full: usize) -> usize {
        full.div_ceil(self.args.shrink.into())
    }

    pub fn binary(&self, who: Who) -> Option<&Path> {
        match who {
            Who::Restamp => Some(self.restamp),
            Who::Reloader => self.args.reloader.as_deref(),
            Who::Wave => self.args.wave.as_deref(),
            Who::Floor => None,
        }
    }

    /// Those of `wanted` that there is a binary for. A floor needs none.
    pub fn present(&self, wanted: &[Who]) -> Vec<Who> {
        wanted
            .iter()
            .copied()
            .filter(|who| !Who::TOOLS.contains(who) || self.binary(*who).is_some())
            .collect()
    }

    /// Each of them once per round, in an order that moves on with every round.
    pub fn turns(&self, wanted: &[Who]) -> Vec<Who> {
        let present = self.present(wanted);
        let round = |round: usize| {
            present
                .iter()
                .copied()
                .cycle()
                .skip(round)
                .take(present.len())
        };
        (0..self.args.repeat.into()).flat_map(round).collect()
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    for binary in [&args.restamp, &args.reloader, &args.wave]
        .into_iter()
        .flatten()
    {
        ensure!(binary.is_file(), "{} is no file", binary.display());
    }
    let restamp = args.restamp.clone().map_or_else(build, Ok)?;
    for tool in [
        Tool::Etcd,
        Tool::ApiServer,
        Tool::ControllerManager,
        Tool::Helm,
    ] {
        tool.find()?;
    }
    if (args.reloader.is_some() || args.wave.is_some()) && !has_only_loopback()? {
        return Err(isolate(args.restamp.is_none().then_some(&restamp)));
    }

    let (figures, began) = (Figures::default(), Instant::now());
    for scenario in if args.scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &args.scenarios
    } {
        eprintln!("== {scenario:?} (at {} s)", began.elapsed().as_secs());
        let bench = Bench {
            args: &args,
            restamp: &restamp,
            cluster: Cluster::start()?,
            figures: &figures,
        };
        match scenario {
            Scenario::Large => large::whole(&bench),
            Scenario::Huge => large::huge(&bench),
            Scenario::Unused => large::unused(&bench),
            Scenario::Staged => staged::run(&bench),
            Scenario::Store => store::run(&bench),
            Scenario::Neighbours => neighbours::run(&bench),
            Scenario::Latency => delivery::latency(&bench),
            Scenario::FanOut => delivery::fan_out(&bench),
            Scenario::Admission => admission::run(&bench),
            Scenario::Pinning => pinning::run(&bench),
            Scenario::Status => status::run(&bench),
            Scenario::Restarts => restarts::run(&bench),
            Scenario::Soak => soak::run(&bench, args.soak_minutes),
        }
    }
    eprintln!("== done (at {} s)", began.elapsed().as_secs());
    if args.shrink > 1 {
        println!("Sizes are divided by {}.\n", args.shrink);
    }
    print!("{}", report::table(&figures));
    Ok(())
}

/// Builds what the Dockerfile builds: a dynamically linked binary takes more memory.
fn build() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let architecture = if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    };
    let binary = root.join("target/benchmark/restamp");
    let mut compile = Command::new(root.join("release/compile"));
    let status = compile.arg(architecture).arg(&binary).status();
    ensure!(
        status.context("running release/compile")?.success(),
        "the release build failed"
    );
    Ok(binary)
}

fn has_only_loopback() -> Result<bool> {
    let interfaces =
        std::fs::read_to_string("/proc/self/net/dev").context("the benchmark needs Linux")?;
    Ok(interfaces
        .lines()
        .skip(2)
        .all(|line| line.trim_start().starts_with("lo:")))
}

/// Starts again in a new network namespace, because the peers listen on every interface. Returns only on failure.
fn isolate(built: Option<&PathBuf>) -> anyhow::Error {
    const MARK: &str = "RESTAMP_BENCHMARK_ISOLATED";
    if std::env::var_os(MARK).is_some() {
        return anyhow::anyhow!(
            "even a new network namespace has more than loopback, so the peers are not started"
        );
    }
    let mut unshare = Command::new("unshare");
    unshare.env(MARK, "1").args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    unshare.args(std::env::args_os());
    if let Some(binary) = built {
        unshare.arg("--restamp").arg(binary);
    }
    anyhow::Error::from(unshare.exec()).context("running the peers needs unshare and ip")
}
