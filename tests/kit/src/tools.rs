//! Finding the Kubernetes programs, and installing those that are missing.

mod release;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use release::Sites;

/// The Kubernetes version that gets installed.
pub const KUBERNETES: &str = "1.34.3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
    Helm,
    Helm3,
    Kustomize,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Helm3 => "helm3",
            Self::Kustomize => "kustomize",
        }
    }

    fn conda_package(self) -> String {
        match self {
            Self::Etcd => "etcd".into(),
            Self::ApiServer | Self::ControllerManager => format!("kubernetes-server={KUBERNETES}"),
            Self::Kubectl => format!("kubernetes-client={KUBERNETES}"),
            Self::Helm => "kubernetes-helm".into(),
            Self::Helm3 => "kubernetes-helm=3".into(),
            Self::Kustomize => "kustomize".into(),
        }
    }

    /// The program's path, after installing it if need be.
    pub fn find(self) -> Result<PathBuf> {
        Toolbox::from_env().find(self)
    }
}

/// Where tools are looked for, in the order of these fields.
pub struct Toolbox {
    pub assets: Option<PathBuf>,
    /// Also searched for micromamba, mamba and conda.
    pub path: Vec<PathBuf>,
    /// Holds the conda environments and the directory `downloads`.
    pub cache: PathBuf,
    pub sites: Sites,
}

impl Toolbox {
    pub fn from_env() -> Self {
        let dir = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let cache = dir("XDG_CACHE_HOME").or_else(|| Some(dir("HOME")?.join(".cache")));
        Self {
            assets: dir("KUBEBUILDER_ASSETS"),
            path: std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
            cache: cache
                .unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target"))
                .join("restamp"),
            sites: Sites::upstream(),
        }
    }

    pub fn find(&self, tool: Tool) -> Result<PathBuf> {
        if let Some(found) = search(self.assets.iter().chain(&self.path), tool.name()) {
            return Ok(found);
        }
        self.cached(tool).with_context(|| {
            format!(
                "{} is missing and could not be installed. Put it on PATH or in the directory named by \
                 KUBEBUILDER_ASSETS, or install micromamba, which gets it from conda-forge as {}",
                tool.name(),
                tool.conda_package()
            )
        })
    }

    fn cached(&self, tool: Tool) -> Result<PathBuf> {
        // Both Helms install `bin/helm`, so the older one has an environment of its own.
        let (environment, program) = if tool == Tool::Helm3 {
            ("helm3", "helm")
        } else {
            ("tools", tool.name())
        };
        let (prefix, downloads) = (self.cache.join(environment), self.cache.join("downloads"));
        let installed =
            || search([&prefix.join("bin")], program).or_else(|| search([&downloads], tool.name()));
        std::fs::create_dir_all(&self.cache)
            .with_context(|| format!("creating {}", self.cache.display()))?;
        // Taken before looking, so that nobody runs a program that is still being written.
        let lock = File::create(self.cache.join("tools.lock"))?;
        lock.lock()?;
        if let Some(found) = installed() {
            return Ok(found);
        }
        // Not `eprintln!`, which the test harness would hide during a wait of minutes.
        let _ = writeln!(
            std::io::stderr(),
            "Installing {} into {}",
            tool.name(),
            self.cache.display()
        );
        match ["micromamba", "mamba", "conda"]
            .iter()
            .find_map(|name| search(&self.path, name))
        {
            Some(conda) => {
                let verb = if prefix.join("conda-meta").is_dir() {
                    "install"
                } else {
                    "create"
                };
                run(Command::new(conda)
                    .args([
                        verb,
                        "--yes",
                        "--quiet",
                        "--override-channels",
                        "--channel",
                        "conda-forge",
                        "--prefix",
                    ])
                    .arg(&prefix)
                    .arg(tool.conda_package()))?;
            }
            None => self.sites.download(tool, &downloads)?,
        }
        installed().context("the installed package does not contain it")
    }
}

fn search<'a>(dirs: impl IntoIterator<Item = &'a PathBuf>, name: &str) -> Option<PathBuf> {
    dirs.into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

/// Runs an installer in the user's own environment, since it needs their proxies and mirrors.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("running {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
