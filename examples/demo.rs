//! Shows restamp at work on a throwaway control plane. Run it with `cargo demo`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use restamp_kit::api::text;
use restamp_kit::{Cluster, Namespace, Object, Tool, Value, config_map, deployment, secret, until};

/// Shows restamp at work on a throwaway Kubernetes control plane. Your own cluster is never touched.
#[derive(Parser)]
#[command(name = "cargo demo")]
struct Options {
    /// Keep everything running afterwards, and print a kubeconfig to play with
    #[arg(long)]
    stay: bool,
    /// The restamp binary to run, instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let restamp = options
        .binary
        .map_or_else(build, |path| Ok(path.canonicalize()?))?;
    let kubectl = Tool::Kubectl.find()?;

    heading("Starting a real Kubernetes control plane on loopback, and restamp");
    let cluster = Cluster::start()?;
    println!(
        "API server {} at {}",
        text(&cluster.api().get("/version").json()["gitVersion"]),
        cluster.url()
    );
    let ns = Namespace::named(&cluster, &restamp, "demo");
    let (_daemon, _webhook) = (ns.daemon_with(&["--debounce", "2s"]), ns.webhook());
    ns.wait_for_key();
    println!(
        "The webhook and the daemon are ready, and namespace demo is labelled restamp.dev/enabled=true."
    );
    println!("There is no node, so the demo marks pods ready itself.");

    story(&ns)?;

    if options.stay {
        heading("Your turn. In another terminal:");
        let dirs =
            [&restamp, &kubectl].map(|program| program.parent().unwrap_or(program).display());
        println!(
            "export KUBECONFIG='{}' PATH='{}':\"$PATH\":'{}'",
            ns.kubeconfig().display(),
            dirs[0],
            dirs[1]
        );
        println!(
            "kubectl edit configmap settings\nrestamp status deployment/web --wait\nkubectl get replicasets"
        );
        println!("\nCtrl-C stops and removes everything.");
        loop {
            ns.mark_pods_ready();
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    println!(
        "\nDone, and nothing is left running. `cargo demo --stay` keeps the cluster up for you to try."
    );
    Ok(())
}

fn story(ns: &Namespace) -> Result<()> {
    let settings = config_map("settings", &[("greeting", "hello"), ("queue", "orders")]);
    let database = secret("database", &[("password", "sample")]);
    let web = deployment("web")
        .replicas(2)
        .env_from(&settings)
        .env_from(&database);
    let worker = deployment("worker").replicas(1).env(&settings, "queue");

    heading(
        "1. Install an app. web reads all of ConfigMap settings; worker reads only its key queue",
    );
    for object in [&settings, &database, &web, &worker] {
        ns.apply(object);
        println!("{} created", object.id());
    }
    ns.finish_rollout(&web);
    ns.finish_rollout(&worker);
    status(ns, &[]);

    heading("2. Edit the ConfigMap. Kubernetes alone would leave the pods on the old value");
    let patch = r#"{"data":{"greeting":"bonjour"}}"#;
    println!("$ kubectl patch configmap settings -p '{patch}'");
    print!(
        "{}",
        ns.kubectl(&["patch", "configmap", "settings", "-p", patch])
            .succeed()
            .stdout
    );
    status(ns, &["deployment/web"]);
    println!(
        "\nEvent on deployment/web: {}",
        ns.wait_for_event(&web, "Restarted", "settings")
    );
    follow(ns, &web);
    tally(ns, &[(&web, 2), (&worker, 1)])?;

    heading("3. Release a new image and a new password together, as `helm upgrade` would");
    for object in [
        &database.key("password", "rotated"),
        &web.clone().image("localhost/app:2"),
    ] {
        ns.apply(object);
        println!("{} configured", object.id());
    }
    println!(
        "The webhook put the new Secret's stamp into that same write, so no second rollout follows."
    );
    follow(ns, &web);
    status(ns, &[]);
    tally(ns, &[(&web, 3), (&worker, 1)])
}

fn heading(title: &str) {
    let bold = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if bold {
        println!("\n\x1b[1m{title}\x1b[0m")
    } else {
        println!("\n== {title}")
    }
}

fn status(ns: &Namespace, args: &[&str]) {
    println!("\n$ restamp {}", [&["status"], args].concat().join(" "));
    let output = ns.restamp(&["status"]).args(args).output();
    print!("{}{}", output.stdout, output.stderr);
}

/// Prints a rollout as the Deployment controller moves it along.
fn follow(ns: &Namespace, workload: &Object) {
    let (newest, mut shown) = (ns.rollouts(workload).to_string(), None);
    until("the rollout to end", || {
        let (mut old, mut new) = (0, 0);
        for set in ns.revisions(workload) {
            let is_new = set.annotation("deployment.kubernetes.io/revision") == Some(&newest);
            *(if is_new { &mut new } else { &mut old }) +=
                set["status"]["readyReplicas"].as_u64().unwrap_or(0);
        }
        if shown.replace((old, new)) != Some((old, new)) {
            println!("  revision {newest}: {new} new and {old} old pods ready");
        }
        std::thread::sleep(Duration::from_millis(300));
        ns.mark_pods_ready();
        old == 0 && workload["spec"]["replicas"] == new
    });
    ns.finish_rollout(workload);
}

/// Prints the number of rollouts that the controller has really made, and fails if the story was untrue.
fn tally(ns: &Namespace, expected: &[(&Object, u64)]) -> Result<()> {
    println!();
    for (workload, expected) in expected {
        let rollouts = ns.rollouts(workload);
        println!(
            "Rollouts of {} since it was installed: {}",
            workload.id(),
            rollouts - 1
        );
        ensure!(rollouts == *expected, "expected {}", expected - 1);
    }
    Ok(())
}

/// Builds the binary, which `cargo run --example` does not, and returns its path.
fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Naming this example too keeps the dependencies' features, and so their builds, as they are.
    cargo.args([
        "build",
        "--bin",
        "restamp",
        "--example",
        "demo",
        "--message-format=json-render-diagnostics",
    ]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts would take the variables that `cargo run` gave us for a reason to run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()
        .context("running cargo")?;
    ensure!(output.status.success(), "restamp did not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten();
    let mut artifacts = messages.filter(|message| message["target"]["name"] == "restamp");
    artifacts
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no binary")
}
