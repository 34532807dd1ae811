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
fn bash_completes_commands_flags_and_names() {
    let (ns, other) = (namespace(), namespace());
    ns.create_all([
        &config_map("settings", &[]),
        &deployment("web"),
        &deployment("api"),
    ]);
    other.create(&deployment("elsewhere"));
    let script = scratch::file(
        "completions",
        Run::new(RESTAMP)
            .args(["completions", "bash"])
            .succeed()
            .stdout,
    );
    let bin = std::path::Path::new(RESTAMP).parent().unwrap();
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let complete = |line: &str| {
        let ask = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _clap_complete_restamp restamp "${COMP_WORDS[COMP_CWORD]}"; echo "${COMPREPLY[*]}""#;
        let bash = Run::new("bash")
            .args(["-c", ask])
            .arg(&script)
            .args(line.split(' '));
        bash.env("PATH", &path)
            .env("KUBECONFIG", ns.kubeconfig())
            .succeed()
            .stdout
    };
    assert_eq!(complete("restamp doc"), "doctor\n");
    assert_eq!(complete("restamp cleanup --dry"), "--dry-run\n");
    assert_eq!(complete("restamp undo conf"), "configmap/\n");
    assert_eq!(complete("restamp history cm/s"), "cm/settings\n");
    assert_eq!(
        complete("restamp status deploy/web deploy/"),
        "deploy/api deploy/web\n"
    );
    assert_eq!(
        complete(&format!("restamp diff -n {} deploy/", other.name())),
        "deploy/elsewhere\n"
    );
}
