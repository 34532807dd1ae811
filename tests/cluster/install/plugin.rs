//! The binary as a kubectl plugin, and its shell completions.

use restamp_kit::{Run, config_map, deployment, scratch};

use crate::{RESTAMP, namespace};

#[test]
fn it_works_as_a_kubectl_plugin() {
    let ns = namespace();
    let settings = ns.create(&config_map("settings", &[("key", "1")]));
    ns.create(&deployment("web").env_from(&settings));
    let bin = scratch::dir("bin");
    std::os::unix::fs::symlink(RESTAMP, bin.join("kubectl-restamp")).unwrap();
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());

    let status = ns
        .kubectl(&["restamp", "status", "-n", ns.name(), "-o", "json"])
        .env("PATH", path)
        .succeed();
    assert_eq!(status.json()["items"][0]["name"], "web");
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = scratch::file(
        "completions",
        Run::new(RESTAMP)
            .args(["completions", "bash"])
            .succeed()
            .stdout,
    );
    let complete = |words: &[&str]| {
        let ask = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _restamp restamp "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"; echo "${COMPREPLY[*]}""#;
        Run::new("bash")
            .args(["-c", ask])
            .arg(&script)
            .args(words)
            .succeed()
            .stdout
    };
    assert_eq!(complete(&["restamp", "doc"]), "doctor\n");
    assert_eq!(complete(&["restamp", "cleanup", "--dry"]), "--dry-run\n");
}
