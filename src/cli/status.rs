//! `restamp status`.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::bail;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Place,
    output::{self, Format},
};
use crate::{
    cluster,
    gitops::{self, Finder},
    plan::{SourceStatus, State, Status},
    policy::value::{duration, show_duration},
    session::survey::Surveyed,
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

    /// Wait until every change has reached its pods; fail if a workload fails or the time runs out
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
}

async fn item<'a>(workload: &'a Surveyed, finder: &mut Finder<'_>) -> Item<'a> {
    let own = &workload.subject.workload;
    let owner = finder
        .owner(&own.into())
        .await
        .unwrap_or_else(|_| gitops::manager(own));
    Item {
        status: &workload.status,
        managed_by: owner.as_ref().map(ToString::to_string),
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
    let (deadline, mut shown, mut first) = (Instant::now() + args.timeout, BTreeMap::new(), true);
    let mut finder = Finder::new(&session.cluster);
    loop {
        let survey = match session.survey(namespace, target.as_ref()).await {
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
        if std::mem::take(&mut first) {
            survey
                .warnings
                .iter()
                .for_each(|warning| output::warn(warning));
        }
        let workloads = &survey.workloads;
        let in_state = |state: fn(State) -> bool| {
            workloads
                .iter()
                .filter(move |workload| state(workload.status.state))
        };
        let open: Vec<_> =
            in_state(|state| !matches!(state, State::Current | State::Unmanaged)).collect();
        let failed = in_state(|state| state == State::Failed).next();
        let ends = if args.wait {
            open.is_empty() || failed.is_some() || Instant::now() >= deadline
        } else {
            !args.watch
        };

        let was_empty = shown.is_empty();
        let mut news = |workload: &&Surveyed| {
            let now = (workload.status.state, workload.status.reason.clone());
            shown.insert(
                (workload.status.namespace.clone(), workload.id.clone()),
                now.clone(),
            ) != Some(now)
        };
        if args.watch {
            let changed: Vec<_> = workloads.iter().filter(&mut news).collect();
            if !changed.is_empty() {
                print(&changed, &mut finder, &args, false, was_empty).await?;
            }
        } else if ends {
            print(
                &workloads.iter().collect::<Vec<_>>(),
                &mut finder,
                &args,
                target.is_some(),
                true,
            )
            .await?;
        } else {
            for workload in open.iter().copied().filter(&mut news) {
                output::note(&format!(
                    "waiting for {}: {}",
                    workload.id, workload.status.reason
                ));
            }
        }
        match (failed, open.first()) {
            _ if !ends => {
                tokio::time::sleep(
                    POLL.min(deadline.saturating_duration_since(Instant::now()))
                        .max(POLL / 4),
                )
                .await
            }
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

async fn print(
    workloads: &[&Surveyed],
    finder: &mut Finder<'_>,
    args: &Args,
    explains: bool,
    header: bool,
) -> anyhow::Result<()> {
    if workloads.is_empty() && args.output == Format::Table {
        output::note("No workloads found.");
        return Ok(());
    }
    let mut items = Vec::new();
    // A table does not show owners, and finding them can take a call each.
    for workload in workloads
        .iter()
        .filter(|_| explains || args.output != Format::Table)
    {
        items.push(item(workload, finder).await);
    }
    args.output.print(&json!({ "items": items }), || {
        match (workloads, &items[..]) {
            ([workload], [item]) if explains => explain(workload, item),
            _ => table(workloads, args.all_namespaces, header),
        }
    })
}

fn table(workloads: &[&Surveyed], with_namespace: bool, header: bool) -> String {
    let skip = usize::from(!with_namespace);
    let rows = workloads.iter().map(|Surveyed { id, status, .. }| {
        let until = status
            .until
            .map(|until| format!(", until {until:.0}"))
            .unwrap_or_default();
        let row = [
            status.namespace.clone(),
            id.to_string(),
            status.state.to_string(),
            format!("{}{until}", status.reason),
        ];
        row[skip..].to_vec()
    });
    output::table(
        if header {
            &["NAMESPACE", "WORKLOAD", "STATE", "REASON"][skip..]
        } else {
            &[]
        },
        rows,
    )
}

fn explain(workload: &Surveyed, item: &Item<'_>) -> String {
    let Item { status, managed_by } = item;
    let managed = status.state != State::Unmanaged;
    let holder = &workload.subject.workload.id;
    let facts = [
        (
            "Workload:",
            Some(format!("{} in namespace {}", workload.id, status.namespace)),
        ),
        (
            "Template:",
            (*holder != workload.id).then(|| format!("in {holder}")),
        ),
        ("Managed by:", managed_by.clone()),
        ("State:", Some(status.state.to_string())),
        ("Reason:", Some(status.reason.clone())),
        ("Next:", Some(status.next.clone())),
        ("Strategy:", managed.then(|| status.strategy.to_string())),
        (
            "Last restart:",
            status.last_restart.map(|at| format!("{at:.0}")),
        ),
    ];
    let warnings = status
        .warnings
        .iter()
        .map(|warning| ("Warning:", Some(warning.clone())));
    let facts = facts
        .into_iter()
        .chain(warnings)
        .filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
    let mut sections = vec![output::table(&[], facts)];
    if !status.sources.is_empty() {
        sections.push(output::table(
            &["SOURCE", "KEYS", "READ THROUGH", "CHANGED", "NOTE"],
            status.sources.iter().map(source_row),
        ));
    }
    if !status.left_out.is_empty() {
        let rows = status
            .left_out
            .iter()
            .map(|source| vec![source_name(source), source.note.clone().unwrap_or_default()]);
        sections.push(output::table(&["LEFT OUT", "WHY"], rows));
    }
    sections.join("\n\n")
}

fn source_name(source: &SourceStatus) -> String {
    format!("{}/{}", source.kind.name(), source.name)
}

fn source_row(source: &SourceStatus) -> Vec<String> {
    let join = |keys: &std::collections::BTreeSet<String>| {
        keys.iter()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(",")
    };
    let keys = match &source.keys.only {
        Some(only) => join(only),
        None if source.keys.except.is_empty() => "all".to_owned(),
        None => format!("all but {}", join(&source.keys.except)),
    };
    let via: Vec<_> = source
        .via
        .iter()
        .filter_map(|via| json!(via).as_str().map(str::to_owned))
        .collect();
    let changed = source
        .changed
        .map_or("unknown", |changed| if changed { "yes" } else { "no" });
    vec![
        source_name(source),
        keys,
        via.join(","),
        changed.to_owned(),
        source.note.clone().unwrap_or_default(),
    ]
}
