//! Shell completion. The shell's script calls this binary, which asks the cluster for names.

use std::{ffi::OsStr, time::Duration};

use anyhow::Context;
use clap_complete::{ArgValueCompleter, CompleteEnv, CompletionCandidate, Shell, env::Shells};
use serde_json::Value;

use super::{Place, output};
use crate::{
    cluster::{self, Resource},
    source::{SourceId, SourceKind},
};

/// The script sets this, to say that it wants completions.
const VARIABLE: &str = "RESTAMP_COMPLETE";
/// The shell is frozen meanwhile.
const PATIENCE: Duration = Duration::from_secs(3);

/// Prints completions and exits, if the shell has asked for them.
pub fn answer(program: fn() -> clap::Command) {
    CompleteEnv::with_factory(program).var(VARIABLE).complete();
}

pub(super) fn print_script(shell: Shell) -> anyhow::Result<()> {
    let shells = Shells::builtins();
    let completer = shells
        .completer(&shell.to_string())
        .context("this shell has no completions")?;
    let mut script = Vec::new();
    completer.write_registration(VARIABLE, "restamp", "restamp", "restamp", &mut script)?;
    output::print_raw(String::from_utf8_lossy(&script).trim())
}

/// Completes `KIND/NAME`.
pub(super) fn targets() -> ArgValueCompleter {
    ArgValueCompleter::new(|typed: &OsStr| {
        let typed = typed.to_string_lossy();
        let candidates = match typed.split_once('/') {
            Some((kind, _)) => ask(names(kind)),
            None => kinds(),
        };
        matching(candidates, &typed)
    })
}

pub(super) fn namespaces() -> ArgValueCompleter {
    ArgValueCompleter::new(|typed: &OsStr| {
        let list = async {
            let cluster = cluster::Cluster::connect(&typed_flags().0).await?;
            Ok(cluster
                .list_metadata(&Resource::NAMESPACES.all(None), name_of)
                .await?)
        };
        matching(ask(list), &typed.to_string_lossy())
    })
}

fn matching(mut candidates: Vec<String>, typed: &str) -> Vec<CompletionCandidate> {
    candidates.retain(|candidate| candidate.starts_with(typed));
    candidates
        .into_iter()
        .map(CompletionCandidate::new)
        .collect()
}

fn kinds() -> Vec<String> {
    let workloads = crate::workload::Kinds::from(&Place::default().kinds);
    let workloads = workloads.iter().map(|kind| kind.to_string().to_lowercase());
    let sources = [SourceKind::ConfigMap, SourceKind::Secret].map(|kind| kind.name().to_owned());
    sources
        .into_iter()
        .chain(workloads)
        .map(|kind| kind + "/")
        .collect()
}

/// An error has nowhere to go in the middle of a command line, so it gives no names.
fn ask(names: impl Future<Output = anyhow::Result<Vec<String>>>) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let answer = runtime.ok().and_then(|runtime| {
        runtime.block_on(async { tokio::time::timeout(PATIENCE, names).await.ok()?.ok() })
    });
    answer.unwrap_or_default()
}

#[expect(
    clippy::needless_pass_by_value,
    reason = "a list hands each object over"
)]
fn name_of(object: Value) -> Option<String> {
    object["metadata"]["name"].as_str().map(str::to_owned)
}

async fn names(kind: &str) -> anyhow::Result<Vec<String>> {
    let (cluster, place) = typed_flags();
    let session = place.connect(&cluster).await?;
    let names = if let Some(source) = SourceKind::parse(kind) {
        let ids = session
            .cluster
            .source_names(&session.namespace, source)
            .await?;
        ids.iter()
            .filter(|id| !id.is_bookkeeping())
            .map(SourceId::name)
            .map(str::to_owned)
            .collect()
    } else {
        let resource = session
            .cluster
            .resource(session.kinds.named(kind).map_err(anyhow::Error::msg)?)
            .await?;
        session
            .cluster
            .list_metadata(&resource.all(Some(&session.namespace)), name_of)
            .await?
    };
    Ok(names.iter().map(|name| format!("{kind}/{name}")).collect())
}

/// The flags on the unfinished command line that say where to look. clap gives a completer only its own word.
fn typed_flags() -> (cluster::Args, Place) {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    // Bash makes three words of `--flag=value`, and other shells one.
    let words: Vec<_> = words
        .flat_map(|word| word.splitn(2, '=').map(str::to_owned).collect::<Vec<_>>())
        .filter(|word| !word.is_empty())
        .collect();
    let value = |flags: &[&str]| {
        Some(
            words
                .windows(2)
                .rfind(|pair| flags.contains(&pair[0].as_str()))?[1]
                .clone(),
        )
    };
    let variable = |name| std::env::var(name).ok();
    let cluster = cluster::Args {
        kubeconfig: value(&["--kubeconfig"])
            .or(variable("RESTAMP_KUBECONFIG"))
            .map(Into::into),
        context: value(&["--context"]).or(variable("RESTAMP_CONTEXT")),
        as_user: value(&["--as"]),
        as_group: Vec::from_iter(value(&["--as-group"])),
    };
    (
        cluster,
        Place {
            namespace: value(&["-n", "--namespace"]),
            ..Place::default()
        },
    )
}
