//! `restamp diff`.

use anyhow::bail;
use serde_json::json;

use super::Shared;
use crate::{
    cli::{
        output::{self, Format},
        terminal,
    },
    cluster,
    history::{
        Config, Point,
        diff::{self, Change, SourceDiff},
    },
    record::Digests,
};

#[derive(clap::Args)]
#[group(id = "diff")]
pub struct Args {
    /// The workload, and up to two revisions or deliveries; by default the previous one and the current one
    #[arg(value_names = ["KIND/NAME", "FROM", "TO"], num_args = 1..=4, required = true)]
    words: Vec<String>,

    #[command(flatten)]
    shared: Shared,
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<()> {
    let named = if args.words[0].contains('/') {
        1
    } else {
        args.words.len().min(2)
    };
    let (target, points) = args.words.split_at(named);
    let parse = |text: &String| {
        text.parse::<Point>()
            .map_err(|why| anyhow::anyhow!("{text:?}: {why}"))
    };
    let points = points.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let (session, id) = args.shared.workload(target, cluster).await?;
    let history = super::history_of(&session, &id).await?;
    let (from, to) = match points[..] {
        [] => (history.previous(true), Ok(history.present())),
        [from] => (history.at(from), Ok(history.present())),
        [from, to] => (history.at(from), history.at(to)),
        _ => bail!("give at most two revisions"),
    };
    let (from, to) = (
        from.map_err(anyhow::Error::msg)?,
        to.map_err(anyhow::Error::msg)?,
    );

    // Only what differs is read, so comparing two images reads no Secret.
    let only_in = |one: Option<&Digests>, other: Option<&Digests>| -> Digests {
        let differing = one
            .into_iter()
            .flatten()
            .filter(|(id, entry)| other.is_some_and(|other| other.get(id) != Some(entry)));
        differing
            .map(|(id, entry)| (id.clone(), entry.clone()))
            .collect()
    };
    let sides = [
        only_in(from.digests, to.digests),
        only_in(to.digests, from.digests),
    ];
    let mut config = Config::default();
    session
        .read_sources(&mut config, sides.iter().flat_map(Digests::keys))
        .await;
    session.read_snapshots(&mut config, sides.iter()).await;

    let (template, sources) = (
        diff::templates(from.template, to.template),
        diff::configs(&from, &to, &config),
    );
    if let Some(unknown) = [&from, &to].into_iter().find(|past| past.digests.is_none()) {
        output::warn(&format!(
            "config is not compared: nothing says what {id} read at {}",
            unknown.point
        ));
    }
    if args.shared.output != Format::Table {
        let report = json!({ "from": from.point.token(), "to": to.point.token(), "template": template, "sources": sources });
        return args.shared.output.print(&report, String::new);
    }
    let lines: Vec<_> = template_lines(&template)
        .into_iter()
        .chain(sources.iter().flatten().flat_map(source_lines))
        .collect();
    if lines.is_empty() {
        output::note("No differences.");
        return Ok(());
    }
    terminal::print_diff(&lines.join("\n"))
}

pub fn template_lines(diff: &str) -> Vec<String> {
    (!diff.is_empty())
        .then(|| "pod template".to_owned())
        .into_iter()
        .chain(indented(diff))
        .collect()
}

pub fn source_lines(diff: &SourceDiff) -> Vec<String> {
    let mut lines = vec![diff.source.to_string()];
    lines.extend(
        diff.note
            .as_ref()
            .map(|why| format!("  differs, but {why}")),
    );
    for key in &diff.keys {
        let change = match key.change {
            Change::Added => "added",
            Change::Removed => "removed",
            Change::Changed => "changed",
        };
        lines.push(format!("  {}: {change}", key.key));
        lines.extend(key.diff.as_deref().into_iter().flat_map(indented));
    }
    lines
}

fn indented(diff: &str) -> impl Iterator<Item = String> {
    diff.split_terminator('\n')
        .map(|line| format!("    {line}"))
}
