//! Running a kubeconfig's exec plugin.

use std::{io::IsTerminal, process::Stdio, time::Duration};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

/// Long enough for somebody to log in with a browser.
const DEADLINE: Duration = Duration::from_mins(10);
const MAX_OUTPUT: u64 = 1 << 20;

/// The `status` of an `ExecCredential`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Output {
    status: Credential,
}

/// Errors name the program alone, because its arguments, variables and output can hold credentials.
pub async fn run(exec: &ExecConfig) -> anyhow::Result<Credential> {
    let program = exec
        .command
        .as_deref()
        .context("the credential plugin has no command")?;
    tokio::time::timeout(DEADLINE, ask(program, exec))
        .await
        .unwrap_or_else(|_| Err(anyhow!("it did not end in time")))
        .with_context(|| format!("the credential plugin {program} failed"))
}

async fn ask(program: &str, exec: &ExecConfig) -> anyhow::Result<Credential> {
    let hint = exec
        .install_hint
        .as_deref()
        .unwrap_or("it cannot be started");
    let mut child = command(program, exec)?
        .spawn()
        .with_context(|| hint.trim().to_owned())?;
    let mut output = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        pipe.take(MAX_OUTPUT).read_to_end(&mut output).await?;
    }
    let status = child.wait().await?;
    ensure!(status.success(), "it ended with {status}");
    let output: Output =
        serde_saphyr::from_slice(&output).map_err(|_| anyhow!("it printed no ExecCredential"))?;
    Ok(output.status)
}

fn command(program: &str, exec: &ExecConfig) -> anyhow::Result<Command> {
    // Without a terminal, standard input may be the manifests that restamp is about to read.
    let interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    ensure!(
        interactive || exec.interactive_mode != Some(ExecInteractiveMode::Always),
        "its interactiveMode is Always, and standard input is not a terminal"
    );
    let mut info = json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": { "interactive": interactive } });
    if let Some(cluster) = &exec.cluster {
        info["spec"]["cluster"] = json!(cluster);
    }
    let variables = exec.env.iter().flatten();
    let mut command = Command::new(program);
    command
        .args(exec.args.iter().flatten())
        .envs(variables.filter_map(|it| it.get("name").zip(it.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    Ok(command)
}
