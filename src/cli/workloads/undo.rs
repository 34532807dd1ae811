//! `restamp undo`: shows the core's plan, rehearses it, asks, and carries it out.

mod owners;
mod report;

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Common, Writing, rehearsed,
    target::{TRIES, contended, source_resource},
};
use crate::{
    cli::{
        Session,
        output::{self, Format},
        terminal,
    },
    cluster,
    history::{
        Config, Edit, History, Point,
        undo::{Plan, Request, Restore},
    },
    plan::Stored,
    source::SourceId,
    workload::{MANAGER, RECORD, WorkloadId, json::items},
};

#[derive(clap::Args)]
#[group(id = "undo")]
pub struct Args {
    #[command(flatten)]
    common: Common,

    /// The revision, such as 3, or the delivery, such as d7; by default what came before the last change
    #[arg(long, value_name = "N")]
    to_revision: Option<Point>,

    /// Restore the template and no config, as kubectl does
    #[arg(long)]
    template_only: bool,

    /// Leave this source as it is, such as secret/db (repeatable)
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    keep: Vec<SourceId>,

    /// Suspend the Argo CD or Flux object that would revert the undo
    #[arg(long)]
    suspend_gitops: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    writing: Writing,
}

/// A plan, with what it was made from.
struct Draft {
    history: History,
    config: Config,
    plan: Plan,
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<()> {
    let (session, id) = args.common.workload(cluster).await?;
    let mut request = Request {
        to: args.to_revision,
        template_only: args.template_only,
        keep: args.keep.iter().cloned().collect(),
    };
    let shown = draft(&session, &id, &request).await?;
    request.to = Some(shown.plan.to);

    let mut owners = owners::to_suspend(&session, &shown, args.suspend_gitops).await?;
    let (report, format) = (
        report::Report::new(&session, &shown, &owners).await,
        args.common.shared.output,
    );
    if format == Format::Table {
        // A pipe that closes here must not pass for an undo that succeeded.
        terminal::print_diff(&report.text())
            .map_err(|error| anyhow::anyhow!("nothing was changed: {error}"))?;
    } else if !args.yes && !args.writing.dry_run {
        output::note(&report.text());
    }
    for warning in &report.warnings {
        output::warn(warning);
    }
    // A write that would be refused must show before the first one is made.
    carry_out(&session, &shown, true, &mut false)
        .await
        .context("nothing was changed")?;
    if !args.writing.dry_run {
        terminal::confirm(args.yes, "Go ahead?")?;
        for owner in &mut owners {
            owner
                .suspend(&session.cluster)
                .await
                .context("the undo has not begun")?;
            output::note(&format!(
                "{owner} is suspended; once Git has the fix, run `{}`",
                owner.resume_command()
            ));
        }
        let mut begun = false;
        let result = finish(&session, &id, &request, &shown, &mut begun).await;
        result.context(if begun {
            "the undo has begun and not ended, so run it again"
        } else {
            "nothing was changed"
        })?;
    }
    args.writing.report(
        format,
        serde_json::to_value(&report)?,
        &format!("{id} rolled back to {}", shown.plan.to),
    )?;
    args.writing.wait.for_pods(&session, &id, true).await
}

async fn draft(session: &Session, id: &WorkloadId, request: &Request) -> anyhow::Result<Draft> {
    let mut history = session.history(id).await?;
    let survey = session.survey(Some(&session.namespace), Some(id)).await?;
    let now = survey
        .workloads
        .into_iter()
        .next()
        .with_context(|| format!("{id} is gone"))?
        .resolved;
    if now.policy.unmanaged.is_some() && history.subject.stored.record().is_some() {
        // Nobody keeps this record up to date, so it says nothing of what the pods have.
        history.subject.stored = Stored::Absent;
    }
    let (mut config, delivered) = (Config::default(), history.present().digests);
    session
        .read_sources(
            &mut config,
            delivered.into_iter().flat_map(litemap::LiteMap::keys),
        )
        .await;
    let past = request
        .target(&history, &config)
        .map_err(anyhow::Error::msg)?;
    let resolved = history.resolve(&past, now).map_err(anyhow::Error::msg)?;
    session
        .read_sources(&mut config, resolved.wanted.counted.keys())
        .await;
    session
        .read_snapshots(
            &mut config,
            past.digests
                .into_iter()
                .chain(delivered)
                .filter(|_| !request.template_only),
        )
        .await;
    let plan = Plan::new(
        request,
        &history,
        &past,
        &resolved,
        &config,
        Timestamp::now(),
    )
    .map_err(anyhow::Error::msg)?;
    Ok(Draft {
        history,
        config,
        plan,
    })
}

/// Plans again after each conflict, and once at first: the question may have waited for an answer.
async fn finish(
    session: &Session,
    id: &WorkloadId,
    request: &Request,
    shown: &Draft,
    begun: &mut bool,
) -> anyhow::Result<()> {
    for _ in 0..TRIES {
        let next = draft(session, id, request).await?;
        if !next.plan.within(&shown.plan)
            || next.history.subject.workload.uid != shown.history.subject.workload.uid
        {
            bail!("{id} or its config has changed since the plan was shown");
        }
        if carry_out(session, &next, false, begun).await? {
            return Ok(());
        }
    }
    Err(contended(id))
}

/// Returns `false` on a conflict.
async fn carry_out(
    session: &Session,
    draft: &Draft,
    dry_run: bool,
    begun: &mut bool,
) -> anyhow::Result<bool> {
    let Draft { history, plan, .. } = draft;
    let (id, mut object) = (&history.subject.workload.id, history.object.clone());
    if !dry_run && plan.marker.is_some() && plan.marker.as_ref() != history.subject.stored.record()
    {
        let marker = Edit {
            record: plan.marker.clone(),
            ..Edit::default()
        };
        let Some(marked) = session.edit(id, &object, &marker, false).await? else {
            return Ok(false);
        };
        (object, *begun) = (marked, true);
    }
    for restore in &plan.restores {
        match put_back(session, restore, dry_run).await {
            Err(error) if error.is_conflict() && dry_run => {}
            Err(error) if error.is_conflict() => return Ok(false),
            result => result.with_context(|| format!("cannot write {}", restore.diff.source))?,
        }
        *begun = true;
    }
    if plan.edit == Edit::default() {
        return Ok(true);
    }
    let Some(written) = session.edit(id, &object, &plan.edit, dry_run).await? else {
        return Ok(false);
    };
    if !dry_run && plan.edit.template.is_some() {
        disown(
            session,
            &session
                .cluster
                .workload_path(&session.namespace, id)
                .await?,
            &written,
        )
        .await;
    }
    Ok(true)
}

async fn put_back(session: &Session, restore: &Restore, dry_run: bool) -> cluster::Result<()> {
    let (id, namespace) = (&restore.diff.source, session.namespace.as_str());
    let Some(resource) = source_resource(id) else {
        return Ok(());
    };
    let path = resource.one(namespace, id.name());
    let written = if restore.version.is_some() {
        session.patch(&path, &restore.body(), dry_run).await?
    } else {
        session
            .cluster
            .create(
                &rehearsed(&resource.all(Some(namespace)), dry_run),
                &restore.body(),
                MANAGER,
            )
            .await?
    };
    if !dry_run {
        disown(session, &path, &written).await;
    }
    Ok(())
}

/// Gives up the fields just written, or the server-side apply that brings the fix would fail on a conflict with us.
async fn disown(session: &Session, path: &str, object: &Value) {
    let mut object = object.clone();
    for _ in 0..TRIES {
        let metadata = &object["metadata"];
        let mut others: Vec<_> = items(&metadata["managedFields"])
            .filter(|entry| entry["manager"] != MANAGER)
            .cloned()
            .collect();
        if others.is_empty() {
            // With no entry at all, the next apply would find every field owned by `before-first-apply`.
            let fields =
                json!({ "f:metadata": { "f:annotations": { format!("f:{RECORD}"): {} } } });
            others.push(json!({
                "manager": MANAGER, "operation": "Update", "apiVersion": object["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": fields,
            }));
        }
        let patch = json!({ "metadata": { "resourceVersion": metadata["resourceVersion"], "managedFields": others } });
        match session.patch(path, &patch, false).await {
            Ok(_) => return,
            Err(error) if error.is_conflict() => {}
            Err(_) => break,
        }
        let Ok(Some(live)) = session.cluster.get(path).await else {
            break;
        };
        object = live;
    }
    let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
    output::warn(&format!(
        "the next server-side apply of {kind} {name} may need --force-conflicts"
    ));
}
