//! The `restamp` binary against a real API server and real controllers, driven from outside.
//!
//! Every file in this directory is a module. All tests share one control plane, and each has a namespace of its own.

use restamp_kit::{Cluster, Namespace, Run};

restamp_kit::automod::dir!("tests/cluster");

const RESTAMP: &str = env!("CARGO_BIN_EXE_restamp");

/// A new namespace, labelled `restamp.dev/enabled=true`.
fn namespace() -> Namespace {
    Namespace::new(&Cluster::shared(), RESTAMP)
}

/// Cargo does not notice a new file here by itself, and its tests would silently not run.
#[test]
fn every_file_is_compiled_in() {
    let tests = Run::new(std::env::current_exe().unwrap()).arg("--list").succeed().stdout;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster")).unwrap() {
        let path = entry.unwrap().path();
        let has_tests = std::fs::read_to_string(&path).is_ok_and(|source| source.contains("#[test]"));
        if has_tests && path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("main.rs") {
            let module = format!("{}::", path.file_stem().unwrap().display());
            assert!(tests.lines().any(|test| test.starts_with(&module)), "run `touch tests/cluster/main.rs`: {module}");
        }
    }
}
