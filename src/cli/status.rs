//! `restamp status`.

mod text;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::bail;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Place,
    output::{self, Format},
    workloads::wait::Patience,
};
use crate::{
    cluster,
    gitops::{self, Finder},
    plan::{
        State, Status,
        status::{OtherPod, PodStatus},
    },
    policy::value::{duration, show_duration},
    session::survey::{Surroundings, Surveyed},
    workload::WorkloadId,
};

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "status")]
pub struct Args {
    /// The workload to explain, such as deploy/web
    #[arg(value_name = "KIND/NAME", num_args = 0..=2)]
    target: Vec<String>,

    /// List the workloads of every namespace
    #[arg(short = 'A', long, conflicts_with = "target")]
    all_namespaces: bool,

    #[arg(
        short,
        long,
        value_enum,
        default_value_t,
        value_name = "FORMAT",
        help = "How to print"
    )]
    output: Format,

    /// Wait until every change has reached its pods, and they are ready and have soaked; fail if a workload fails or the time runs out
    #[arg(long)]
    wait: bool,

    /// How long --wait waits
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION", requires = "wait")]
    timeout: Duration,

    /// Go on printing each workload whose state or reason changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    place: Place,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    #[serde(flatten)]
    status: &'a Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    managed_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pods: Option<&'a [PodStatus]>,
}

async fn item<'a>(workload: &'a Surveyed, finder: &mut Finder<'_>, with_pods: bool) -> Item<'a> {
    let own = &workload.subject.workload;
    let owner = finder
        .owner(&own.into())
        .await
        .unwrap_or_else(|_| gitops::manager(own));
    Item {
        status: &workload.status,
        managed_by: owner.as_ref().map(ToString::to_string),
        pods: workload.status.pods.as_deref().filter(|_| with_pods),
    }
}

/// What is remembered of each workload from one look to the next.
#[derive(Default)]
struct Followed(BTreeMap<(String, WorkloadId), Memory>);

#[derive(Default)]
struct Memory {
    shown: Option<(State, Option<u64>, String)>,
    patience: Patience,
}

impl Followed {
    fn of(&mut self, workload: &Surveyed) -> &mut Memory {
        let key = (workload.status.namespace.clone(), workload.id.clone());
        self.0.entry(key).or_default()
    }

    /// The workloads that a wait must go on for.
    fn open<'a>(&mut self, workloads: &'a [Surveyed]) -> Vec<&'a Surveyed> {
        let workloads = workloads.iter();
        workloads
            .filter(|it| !self.of(it).patience.is_fine(&it.status))
            .collect()
    }

    /// The workloads that have changed since they were last among the news.
    fn news<'a>(&mut self, workloads: impl IntoIterator<Item = &'a Surveyed>) -> Vec<&'a Surveyed> {
        let is_news = |workload: &&Surveyed| {
            let status = &workload.status;
            let now = (status.state, status.ready, status.reason.clone());
            self.of(workload).shown.replace(now.clone()) != Some(now)
        };
        workloads.into_iter().filter(is_news).collect()
    }
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
    let session = args.place.connect(cluster).await?;
    let target = if args.target.is_empty() {
        None
    } else {
        Some(session.target(&args.target)?)
    };
    let namespace = (!args.all_namespaces).then_some(session.namespace.as_str());
    let deadline = Instant::now() + args.timeout;
    let (mut followed, mut surroundings) = (Followed::default(), Surroundings::default());
    let mut printer = Printer {
        args: &args,
        finder: Finder::new(&session.cluster),
        has_header: false,
    };
    let mut first = true;
    loop {
        let survey = session.survey_pods(namespace, target.as_ref(), &mut surroundings);
        let survey = match survey.await {
            // A pipeline should outlast a hiccup of the API server.
            Err(error)
                if !first
                    && (!args.wait || Instant::now() < deadline)
                    && error.is::<cluster::Error>() =>
            {
                output::warn(&format!("{error:#}"));
                tokio::time::sleep(POLL).await;
                continue;
            }
            survey => survey?,
        };
        let mut other_pods = &survey.other_pods[..];
        if std::mem::take(&mut first) {
            output::warn_all(survey.warnings.iter().cloned());
        } else if args.watch {
            other_pods = &[];
        }
        let workloads = &survey.workloads;
        let open = followed.open(workloads);
        let failed = workloads
            .iter()
            .find(|it| matches!(it.status.state, State::Failed | State::RolledBack));
        let ends = if args.wait {
            open.is_empty() || failed.is_some() || Instant::now() >= deadline
        } else {
            !args.watch
        };

        if args.watch {
            let news = followed.news(workloads);
            if !news.is_empty() || !other_pods.is_empty() {
                printer.print(&news, other_pods).await?;
            }
        } else if ends {
            printer
                .print(&Vec::from_iter(workloads), other_pods)
                .await?;
        } else {
            for Surveyed { id, status, .. } in followed.news(open.iter().copied()) {
                output::note(&format!("waiting for {id}: {}", status.reason));
            }
        }
        match (failed, open.first()) {
            _ if !ends && args.wait => {
                let left = deadline.saturating_duration_since(Instant::now());
                tokio::time::sleep(left.clamp(POLL / 4, POLL)).await;
            }
            _ if !ends => tokio::time::sleep(POLL).await,
            (Some(failed), _) if args.wait => {
                bail!("{} has failed: {}", failed.id, failed.status.reason)
            }
            (_, Some(Surveyed { id, status, .. })) if args.wait => {
                bail!(
                    "timed out after {}: {id} is {}: {}",
                    show_duration(args.timeout),
                    status.state,
                    status.reason
                )
            }
            _ => return Ok(ExitCode::SUCCESS),
        }
    }
}

struct Printer<'a> {
    args: &'a Args,
    finder: Finder<'a>,
    has_header: bool,
}

impl Printer<'_> {
    async fn print(
        &mut self,
        workloads: &[&Surveyed],
        other_pods: &[OtherPod],
    ) -> anyhow::Result<()> {
        let args = self.args;
        if workloads.is_empty() && other_pods.is_empty() && args.output == Format::Table {
            output::note("No workloads found.");
            return Ok(());
        }
        let has_target = !args.target.is_empty();
        let explains = has_target && !args.watch;
        let mut items = Vec::new();
        // A table does not show owners, and finding them can take a call each.
        if explains || args.output != Format::Table {
            for workload in workloads {
                items.push(item(workload, &mut self.finder, has_target).await);
            }
        }
        let mut data = json!({ "items": items });
        if !other_pods.is_empty() {
            data["otherPods"] = json!(other_pods);
        }
        let header = !std::mem::replace(&mut self.has_header, true);
        args.output.print(&data, || match (workloads, &items[..]) {
            ([workload], [item]) if explains => text::explain(workload, item),
            _ => text::table(workloads, other_pods, args.all_namespaces, header),
        })
    }
}
