//! History, undo, and the everyday commands on a workload. `docs/incident.md` describes them.

mod consumers;
mod control;
mod delete;
mod diff;
mod history;
mod source_history;
mod undo;
mod waiting;

use std::{collections::BTreeSet, process::ExitCode};

use serde_json::Value;

use super::{
    Place, Session,
    output::{self, Format},
};
use crate::{cluster, history::History, session, workload::WorkloadId};
use control::Verb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a workload's revisions, or a source's versions
    History(history::Args),
    /// Show the change that is not live, or compare two revisions
    Diff(diff::Args),
    /// Take back a source's last change, or a workload's release
    Undo(undo::Args),
    /// Restart workloads now, each by its strategy
    Restart(control::Args),
    /// Pause a Deployment or Rollout, or suspend a CronJob
    Pause(control::Args),
    /// End a pause
    Resume(control::Args),
    /// Set a workload's number of replicas
    Scale(control::Scale),
    /// Run a CronJob now
    Trigger(control::Args),
    /// List the readers of a ConfigMap or Secret, and their keys
    Consumers(consumers::Args),
    /// Delete workloads or sources, with a warning of any readers
    Delete(delete::Args),
}

impl Command {
    pub async fn run(self, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
        match self {
            Self::History(args) => history::run(args, cluster).await,
            Self::Diff(args) => diff::run(args, cluster).await,
            Self::Undo(args) => Box::pin(undo::run(args, cluster)).await,
            Self::Restart(args) => args.run(Verb::Restart, cluster).await,
            Self::Pause(args) => args.run(Verb::Pause, cluster).await,
            Self::Resume(args) => args.run(Verb::Resume, cluster).await,
            Self::Scale(it) => it.args.run(Verb::Scale(it.replicas), cluster).await,
            Self::Trigger(args) => args.run(Verb::Trigger, cluster).await,
            Self::Consumers(args) => consumers::run(args, cluster).await,
            Self::Delete(args) => delete::run(args, cluster).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// What every command here takes.
#[derive(clap::Args)]
struct Common {
    /// The object, such as deploy/web
    #[arg(value_name = "KIND/NAME", required = true, add = super::complete::targets())]
    target: Vec<String>,

    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
struct Shared {
    /// How to print
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    place: Place,
}

impl Shared {
    async fn workload(
        &self,
        words: &[String],
        cluster: &cluster::Args,
    ) -> anyhow::Result<(Session, WorkloadId)> {
        let session = self.place.connect(cluster).await?;
        let id = session.target(words)?;
        Ok((session, id))
    }
}

impl Common {
    /// The target of a command that takes only one.
    fn one(&self) -> anyhow::Result<Vec<String>> {
        let targets = session::targets(&self.target);
        anyhow::ensure!(
            targets.len() == 1,
            "this command takes one target, and got {}",
            targets.len()
        );
        Ok(targets)
    }

    async fn workload(&self, cluster: &cluster::Args) -> anyhow::Result<(Session, WorkloadId)> {
        self.shared.workload(&self.one()?, cluster).await
    }
}

/// What every command that writes takes.
#[derive(clap::Args)]
struct Writing {
    /// Have the API server check the change, and make none
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,

    #[command(flatten)]
    wait: waiting::Args,
}

impl Writing {
    /// Prints what was done: `report` as data, or `sentence` for a person.
    fn report(&self, output: Format, mut report: Value, sentence: &str) -> anyhow::Result<()> {
        report["dryRun"] = self.dry_run.into();
        output.print(&report, || {
            format!("{sentence}{}", if self.dry_run { " (dry run)" } else { "" })
        })
    }
}

async fn history_of(session: &Session, id: &WorkloadId) -> anyhow::Result<History> {
    let mut warnings = BTreeSet::new();
    let history = session.history(id, &mut warnings).await;
    output::warn_all(warnings);
    history
}
