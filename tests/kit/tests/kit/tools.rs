//! Finding and installing tools. Downloads come from a server on loopback.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use restamp_kit::receiver::Receiver;
use restamp_kit::tools::{Sites, Toolbox};
use restamp_kit::{Run, Tool, scratch};

const KUBECTL: &str = "/v1.34.3/bin/linux/amd64/kubectl";

/// A machine with no tool and no conda, whose release sites hold `files`. Also gives the number of requests served.
fn machine(files: Vec<(String, Vec<u8>)>) -> (Toolbox, Receiver, Arc<AtomicUsize>) {
    let (files, requests) = (
        HashMap::<_, _>::from_iter(files),
        Arc::new(AtomicUsize::new(0)),
    );
    let counter = Arc::clone(&requests);
    let site = Receiver::start(None, move |request| {
        counter.fetch_add(1, Ordering::SeqCst);
        files
            .get(&request.path)
            .map_or((404, Vec::new()), |content| (200, content.clone()))
    });
    let [kubernetes, etcd, helm, kustomize] = [(); 4].map(|()| site.url());
    let sites = Sites {
        kubernetes,
        etcd,
        helm,
        kustomize,
        os: "linux",
        arch: "amd64",
    };
    (
        Toolbox {
            assets: None,
            path: Vec::new(),
            cache: scratch::dir("cache"),
            sites,
        },
        site,
        requests,
    )
}

fn checksum(content: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, content);
    format!("{digest:?}").trim_start_matches("SHA256:").into()
}

fn archive(member: &str, content: &str) -> Vec<u8> {
    let dir = scratch::dir("archive");
    std::fs::create_dir_all(dir.join(member).parent().unwrap()).unwrap();
    std::fs::write(dir.join(member), content).unwrap();
    Run::new("tar")
        .arg("-czf")
        .arg(dir.join("out"))
        .arg("-C")
        .arg(&dir)
        .arg(member)
        .succeed();
    std::fs::read(dir.join("out")).unwrap()
}

fn kubectl_release(served: &str, summed: &str) -> Vec<(String, Vec<u8>)> {
    vec![
        (KUBECTL.into(), served.into()),
        (
            format!("{KUBECTL}.sha256"),
            checksum(summed.as_bytes()).into(),
        ),
    ]
}

fn content(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn releases_are_downloaded_verified_and_unpacked() {
    let (etcd, helm) = (
        archive("etcd-v3.6.5-linux-amd64/etcd", "an etcd"),
        archive("linux-amd64/helm", "a helm"),
    );
    let (etcd_file, helm_file) = (
        "etcd-v3.6.5-linux-amd64.tar.gz",
        "helm-v4.2.0-linux-amd64.tar.gz",
    );
    let etcd_sums = format!(
        "{}  etcd-v3.6.5-linux-arm64.tar.gz\n{}  {etcd_file}\n",
        checksum(b""),
        checksum(&etcd)
    );
    let mut files = kubectl_release("a kubectl", "a kubectl");
    files.extend([
        ("/v3.6.5/SHA256SUMS".into(), etcd_sums.into()),
        (
            format!("/{helm_file}.sha256sum"),
            format!("{}  {helm_file}\n", checksum(&helm)).into(),
        ),
        (format!("/v3.6.5/{etcd_file}"), etcd),
        (format!("/{helm_file}"), helm),
    ]);
    let (toolbox, _site, _) = machine(files);

    for (tool, expected) in [
        (Tool::Kubectl, "a kubectl"),
        (Tool::Etcd, "an etcd"),
        (Tool::Helm, "a helm"),
    ] {
        let program = toolbox.find(tool).unwrap();
        assert_eq!(content(&program), expected);
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&program.metadata().unwrap()) & 0o777,
            0o755
        );
    }
}

#[test]
fn a_bad_checksum_installs_nothing() {
    let (toolbox, _site, _) = machine(kubectl_release("corrupt", "a kubectl"));
    let error = format!("{:#}", toolbox.find(Tool::Kubectl).unwrap_err());
    assert!(
        error.contains(&format!("has checksum {}", checksum(b"corrupt"))),
        "{error}"
    );
    assert!(!toolbox.cache.join("downloads").exists());
}

#[test]
fn concurrent_callers_share_one_download() {
    let (toolbox, _site, requests) = machine(kubectl_release("a kubectl", "a kubectl"));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(content(&toolbox.find(Tool::Kubectl).unwrap()), "a kubectl"));
        }
    });
    assert_eq!(requests.load(Ordering::SeqCst), 2);
}

#[test]
fn a_missing_tool_says_how_to_get_it() {
    let (toolbox, _site, _) = machine(Vec::new());
    let error = format!("{:#}", toolbox.find(Tool::ApiServer).unwrap_err());
    for advice in [
        "kube-apiserver is missing",
        "PATH",
        "KUBEBUILDER_ASSETS",
        "kubernetes-server=1.34.3",
        "404",
    ] {
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn assets_come_before_path_and_path_before_installing() {
    let (mut toolbox, _site, requests) = machine(Vec::new());
    let (assets, path) = (scratch::dir("assets"), scratch::dir("path"));
    for program in [assets.join("etcd"), path.join("etcd"), path.join("helm")] {
        std::fs::write(program, "").unwrap();
    }
    (toolbox.assets, toolbox.path) = (Some(assets.clone()), vec![path.clone()]);
    assert_eq!(toolbox.find(Tool::Etcd).unwrap(), assets.join("etcd"));
    assert_eq!(toolbox.find(Tool::Helm).unwrap(), path.join("helm"));
    assert_eq!(requests.load(Ordering::SeqCst), 0);
}
