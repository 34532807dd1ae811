//! Downloading a tool's upstream release, for machines without conda.

use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{KUBERNETES, Tool, run};

const ETCD: &str = "3.6.5";
const HELM: &str = "4.2.0";
const HELM_3: &str = "3.19.0";
const KUSTOMIZE: &str = "5.8.1";

/// The base URL of each project's releases, and the platform to ask for, in Go's words.
pub struct Sites {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
    pub kustomize: String,
    pub os: &'static str,
    pub arch: &'static str,
}

/// One file of a release, the list that holds its checksum, and the program's place in it if it is an archive.
struct Artifact {
    dir: String,
    file: String,
    checksums: String,
    member: Option<String>,
}

impl Sites {
    pub fn upstream() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
            kustomize: "https://github.com/kubernetes-sigs/kustomize/releases/download".into(),
            os: if cfg!(target_os = "macos") {
                "darwin"
            } else {
                std::env::consts::OS
            },
            arch: match std::env::consts::ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            },
        }
    }

    fn artifact(&self, tool: Tool) -> Result<Artifact> {
        let Self { os, arch, .. } = *self;
        let is_client = matches!(
            tool,
            Tool::Kubectl | Tool::Helm | Tool::Helm3 | Tool::Kustomize
        );
        ensure!(
            is_client || os == "linux",
            "the control plane can be downloaded for Linux only"
        );
        let helm = if tool == Tool::Helm3 { HELM_3 } else { HELM };
        Ok(match tool {
            Tool::Etcd => Artifact {
                dir: format!("{}/v{ETCD}", self.etcd),
                file: format!("etcd-v{ETCD}-{os}-{arch}.tar.gz"),
                checksums: "SHA256SUMS".into(),
                member: Some(format!("etcd-v{ETCD}-{os}-{arch}/etcd")),
            },
            Tool::Helm | Tool::Helm3 => Artifact {
                dir: self.helm.clone(),
                file: format!("helm-v{helm}-{os}-{arch}.tar.gz"),
                checksums: format!("helm-v{helm}-{os}-{arch}.tar.gz.sha256sum"),
                member: Some(format!("{os}-{arch}/helm")),
            },
            Tool::Kustomize => Artifact {
                dir: format!("{}/kustomize/v{KUSTOMIZE}", self.kustomize),
                file: format!("kustomize_v{KUSTOMIZE}_{os}_{arch}.tar.gz"),
                checksums: "checksums.txt".into(),
                member: Some("kustomize".into()),
            },
            Tool::ApiServer | Tool::ControllerManager | Tool::Kubectl => Artifact {
                dir: format!("{}/v{KUBERNETES}/bin/{os}/{arch}", self.kubernetes),
                file: tool.name().into(),
                checksums: format!("{}.sha256", tool.name()),
                member: None,
            },
        })
    }

    /// Puts `tool` in `dir`. Nothing is unpacked, or appears under the tool's name, before its checksum matches.
    pub(super) fn download(&self, tool: Tool, dir: &Path) -> Result<()> {
        let Artifact {
            dir: base,
            file,
            checksums,
            member,
        } = self.artifact(tool)?;
        let list = String::from_utf8(fetch(&format!("{base}/{checksums}"))?)?;
        let expected = listed(&list, &file)
            .with_context(|| format!("{base}/{checksums} does not list {file}"))?;
        let content = fetch(&format!("{base}/{file}"))?;
        let actual = sha256(&content);
        ensure!(
            actual.eq_ignore_ascii_case(expected),
            "{base}/{file} has checksum {actual}, not {expected}"
        );

        std::fs::create_dir_all(dir)?;
        let partial = dir.join(".partial");
        std::fs::write(&partial, content)?;
        if let Some(member) = member {
            let program = run(Command::new("tar").arg("-xzOf").arg(&partial).arg(member))?;
            std::fs::write(&partial, program)?;
        }
        std::fs::set_permissions(&partial, std::fs::Permissions::from_mode(0o755))?;
        Ok(std::fs::rename(partial, dir.join(tool.name()))?)
    }
}

fn fetch(url: &str) -> Result<Vec<u8>> {
    run(Command::new("curl")
        .args([
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--proto-redir",
            "=https",
            "--retry",
            "2",
        ])
        .args([
            "--connect-timeout",
            "30",
            "--max-time",
            "1800",
            "--noproxy",
            "127.0.0.1",
            url,
        ]))
    .with_context(|| format!("downloading {url}"))
}

/// Reads `sha256sum` output, or a bare checksum.
fn listed<'a>(list: &'a str, file: &str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words
            .next()
            .is_none_or(|name| name.trim_start_matches('*') == file)
            .then_some(checksum)
    })
}

fn sha256(content: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, content);
    digest.as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
