//! `restamp apply`: a server-side apply in which a release is one rollout.
//!
//! Every object is parsed, resolved and tried as a dry run before the first is written. A config that went in without
//! its workload would restart the old image on it.

mod content;
mod defaults;
mod diff;
mod fields;
mod item;
mod report;
mod request;
mod restarts;

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use futures::{StreamExt, future::join_all, stream};
use serde_json::Value;

use self::{
    item::{Item, Stage},
    report::{Action, Entry, Format, Report},
    request::{Expect, Request},
};
use crate::{
    cli::{Place, Session},
    cluster::{self, Cluster},
    gitops::{Finder, Identity},
    manifest,
};

/// Requests under way at once.
const WIDTH: usize = 8;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Args {
    /// A file or directory of manifests, or - for standard input (repeatable)
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "FILE|DIR|-",
        required = true
    )]
    files: Vec<PathBuf>,

    /// Also read the subdirectories of a directory
    #[arg(short = 'R', long)]
    recursive: bool,

    /// Write nothing; show the diff, and which workloads would restart
    #[arg(long)]
    dry_run: bool,

    /// The form of the report; markdown suits a pull request
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    /// Also save the dry run's report as JSON, for --if-unchanged
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    save_preview: Option<PathBuf>,

    /// Apply only if each object has the version, or is absent, as in this saved preview
    #[arg(long, value_name = "FILE")]
    if_unchanged: Option<PathBuf>,

    /// Apply only if none of the objects exists
    #[arg(long, conflicts_with = "if_unchanged")]
    create_only: bool,

    /// Take over fields that another manager has set to something else
    #[arg(long)]
    force_conflicts: bool,

    /// Put every object in the namespace of -n, whatever its manifest says
    #[arg(long, requires = "namespace")]
    override_namespace: bool,

    #[command(flatten)]
    place: Place,
}

/// An object, with what the cluster has and would make of it.
struct Checked {
    item: Item,
    expect: Expect,
    live: Result<Option<Value>, cluster::Error>,
    /// What the dry run returned. Without one, it is the manifest.
    predicted: Option<Value>,
    entry: Entry,
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
    let documents = manifest::read(&args.files, args.recursive)?;
    let objects = super::objects(&documents)?;
    ensure!(!objects.is_empty(), "the input holds no objects");
    let load = |path: &PathBuf| {
        report::versions(path).with_context(|| format!("preview {}", path.display()))
    };
    let previewed = args.if_unchanged.as_ref().map(load).transpose()?;
    let session = args.place.connect(cluster).await?;
    let items = item::resolve(&session, &args, &objects).await?;
    drop(objects);
    drop(documents);

    let mut pending = Vec::new();
    for item in items {
        let expect = match &previewed {
            Some(seen) => seen
                .get(&item.key)
                .cloned()
                .with_context(|| format!("the preview has no version of {}", item.key))?,
            None if args.create_only => Expect::Absent,
            None => Expect::Anything,
        };
        pending.push((item, expect));
    }
    let mut all = check_all(&session.cluster, pending, &args).await;
    warn_of_owners(&session, &mut all).await;
    if args.dry_run {
        content::warn_of_faults(&mut all);
    }
    let (restarts, warnings) = restarts::preview(&session, &all).await;

    if !args.dry_run {
        write(&session.cluster, &mut all, &args).await;
    }
    let objects: Vec<_> = all.into_iter().map(|checked| checked.entry).collect();
    let failed = objects.iter().any(|entry| entry.error.is_some());
    // After a failure, what was foreseen is not what happens.
    let restarts = if failed && !args.dry_run {
        Vec::new()
    } else {
        restarts
    };
    let report = Report {
        dry_run: args.dry_run,
        objects,
        restarts,
        warnings,
    };
    if let Some(path) = &args.save_preview {
        std::fs::write(path, serde_json::to_vec_pretty(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    // A reader that has gone must not turn a failed apply into a success.
    let printed = report.print(args.output);
    if failed {
        Ok(ExitCode::FAILURE)
    } else {
        printed.map(|()| ExitCode::SUCCESS)
    }
}

/// CRDs are tried first: if one is not about to change, the API server's word on its objects is final.
async fn check_all(cluster: &Cluster, pending: Vec<(Item, Expect)>, args: &Args) -> Vec<Checked> {
    let each = |items: Vec<(Item, Expect)>| {
        stream::iter(items)
            .map(|(item, expect)| check(cluster, item, expect, args))
            .buffered(WIDTH)
            .collect::<Vec<_>>()
    };
    let (first, mut rest) = pending
        .into_iter()
        .partition(|(item, _)| item.stage == Stage::Foundations);
    let mut all = each(first).await;
    let unchanged = all
        .iter()
        .filter(|checked| checked.entry.action == Action::Unchanged);
    let settled: BTreeSet<_> = (unchanged.map(|checked| &checked.item.manifest["spec"]))
        .filter_map(|spec| spec["group"].as_str().zip(spec["names"]["kind"].as_str()))
        .collect();
    for (item, _) in &mut rest {
        item.with_definition &=
            !settled.contains(&(item.key.group.as_str(), item.key.kind.as_str()));
    }
    all.extend(each(rest).await);
    all
}

async fn check(cluster: &Cluster, item: Item, expect: Expect, args: &Args) -> Checked {
    let live = cluster.get(&item.path).await;
    let entry = Entry::new(&item, live.as_ref().ok().map(Expect::of));
    let mut checked = Checked {
        item,
        expect,
        live,
        predicted: None,
        entry,
    };
    if let Err(why) = checked.try_out(cluster, args).await {
        (checked.entry.action, checked.entry.error) = (Action::Failed, Some(why));
    }
    checked
}

impl Checked {
    fn live(&self) -> Option<&Value> {
        self.live.as_ref().ok()?.as_ref()
    }

    fn after(&self) -> &Value {
        self.predicted.as_ref().unwrap_or(&self.item.manifest)
    }

    fn request<'a>(&'a self, args: &Args, dry_run: bool) -> Request<'a> {
        Request {
            item: &self.item,
            expect: &self.expect,
            force: args.force_conflicts,
            dry_run,
        }
    }

    async fn try_out(&mut self, cluster: &Cluster, args: &Args) -> Result<(), String> {
        match &self.live {
            Ok(live) => self.expect.check(live.as_ref())?,
            Err(error) if !error.is_forbidden() => return Err(error.to_string()),
            Err(error) => self.entry.warn(format!(
                "cannot tell what changes in it, or who manages it: {error}"
            )),
        }
        match self.request(args, true).send(cluster).await {
            Ok((predicted, warnings)) => {
                self.predicted = Some(predicted);
                // The webhook sees only live config, so in a real apply the write's own warnings are the true ones.
                self.entry
                    .warnings
                    .extend(warnings.into_iter().filter(|_| args.dry_run));
            }
            Err(error) if self.item.awaits_others(&error) => {
                let warning = format!(
                    "the API server cannot check it before the objects that it needs: {error}"
                );
                self.entry.warnings.extend(args.dry_run.then_some(warning));
            }
            Err(error) => return Err(request::explain(&error)),
        }
        let mut warnings = fields::survivors(self.live(), self.after());
        if self
            .live()
            .is_some_and(|live| live["metadata"]["deletionTimestamp"].is_string())
        {
            warnings
                .push("it is terminating, so whatever is applied to it will be lost".to_owned());
        }
        self.entry.warnings.extend(warnings);
        self.entry.action = self.action(self.after());
        if args.dry_run && self.entry.action != Action::Unchanged {
            // For a new object the server's defaults would only bury what the author wrote.
            let after = if self.live().is_some() {
                self.after()
            } else {
                &self.item.manifest
            };
            self.entry.diff = Some(diff::unified(self.live(), after));
        }
        Ok(())
    }

    fn action(&self, after: &Value) -> Action {
        match &self.live {
            Ok(None) => Action::Created,
            Ok(Some(live)) if diff::same(live, after) => Action::Unchanged,
            _ => Action::Configured,
        }
    }
}

async fn warn_of_owners(session: &Session, all: &mut [Checked]) {
    let mut finder = Finder::new(&session.cluster);
    for checked in all {
        let Some(identity) = checked.live().map(Identity::from) else {
            continue;
        };
        match finder.owner(&identity).await {
            Ok(Some(owner)) => checked
                .entry
                .warn(format!("it is managed by {owner}, which may revert this")),
            Ok(None) => {}
            Err(error) => checked
                .entry
                .warn(format!("cannot tell whether Argo CD manages it: {error}")),
        }
    }
}

/// Writes in order, and stops at the first failure. Sources and workloads go several at a time, so that even many of
/// them fit in the daemon's quiet period.
async fn write(cluster: &Cluster, all: &mut [Checked], args: &Args) {
    let mut stopped = all.iter().any(|checked| checked.entry.error.is_some());
    for checked in all
        .iter_mut()
        .filter(|checked| checked.entry.error.is_none())
    {
        checked.entry.action = Action::NotApplied;
    }
    for stage in all.chunk_by_mut(|a, b| a.item.stage == b.item.stage) {
        let width = if matches!(stage[0].item.stage, Stage::Sources | Stage::Workloads) {
            WIDTH
        } else {
            1
        };
        for batch in stage.chunks_mut(width) {
            if stopped {
                return;
            }
            let results = join_all(
                batch
                    .iter()
                    .map(|checked| checked.request(args, false).send(cluster)),
            )
            .await;
            for (checked, result) in batch.iter_mut().zip(results) {
                match result {
                    Ok((written, warnings)) => {
                        checked.entry.action = checked.action(&written);
                        checked.entry.warnings.extend(warnings);
                    }
                    Err(error) => {
                        checked.entry.action = if request::is_refusal(&error) {
                            Action::Failed
                        } else {
                            Action::Unknown
                        };
                        checked.entry.error = Some(request::explain(&error));
                        stopped = true;
                    }
                }
            }
        }
    }
}
