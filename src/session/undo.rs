//! The reads and writes of an undo. `history::undo` makes the plan.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde_json::Value;

use super::{Selection, Session, TRIES, contended, rehearsed, source_resource};
use crate::{
    cluster,
    history::{
        Config, Edit, History,
        undo::{Plan, Request, Restore},
    },
    pin::Pins,
    record::Stored,
    source::SourceId,
    workload::{MANAGER, WorkloadId},
};

/// A plan, with what it was made from.
pub struct Draft {
    pub history: History,
    pub config: Config,
    pub plan: Plan,
}

#[derive(PartialEq, Eq)]
enum Attempt {
    Done,
    /// Somebody else changed an object meanwhile, so the plan must be made again.
    Conflict,
}

pub struct Undo<'a> {
    session: &'a Session,
    id: &'a WorkloadId,
    request: Request,
    begun: bool,
    warnings: BTreeSet<String>,
}

impl<'a> Undo<'a> {
    pub fn new(session: &'a Session, id: &'a WorkloadId, request: Request) -> Self {
        Self {
            session,
            id,
            request,
            begun: false,
            warnings: BTreeSet::new(),
        }
    }

    /// Whether anything has been written.
    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn take_warnings(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Plans from what is live. Later plans go to the same point as the first.
    pub async fn plan(&mut self) -> anyhow::Result<Draft> {
        let (session, id, request) = (self.session, self.id, &self.request);
        let mut history = session.history(id, &mut self.warnings).await?;
        let survey = session
            .survey(Some(&session.namespace), &Selection::workload(id))
            .await?;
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
        let mut config = Config::default();
        let delivered = history.present().digests;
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
        if !request.template_only {
            session
                .read_snapshots(&mut config, past.digests.into_iter().chain(delivered))
                .await;
        }
        let (then, now) = (
            Pins::of(past.template).unwrap_or_default(),
            history.subject.pins(),
        );
        session
            .read_copies(&mut config, then.iter().chain(now.iter()))
            .await;
        match session.cluster.pods(&history.subject.workload).await {
            Ok(pods) => config.pods = pods,
            Err(error) => {
                self.warnings.insert(format!(
                    "old pods that have restarted on the undone config may stay, since the pods cannot be listed: {error}"
                ));
            }
        }
        let mut plan = Plan::new(
            request,
            &history,
            &past,
            &resolved,
            &config,
            Timestamp::now(),
        )
        .map_err(anyhow::Error::msg)?;
        let is_restored = |id: &SourceId| {
            let repinned = plan.repins.iter().map(|it| &it.diff);
            let mut diffs = plan.restores.iter().map(|it| &it.diff).chain(repinned);
            diffs.any(|diff| diff.source == *id)
                && !request.keep.contains(id)
                && !request.template_only
        };
        let is_new = |id, entry| delivered.is_none_or(|now| now.get(id) != Some(entry));
        let contents = past
            .digests
            .into_iter()
            .flatten()
            .filter(|(id, entry)| is_restored(id) && is_new(*id, *entry));
        plan.warnings.extend(session.failed_before(contents).await);
        self.request.to = Some(plan.to);
        Ok(Draft {
            history,
            config,
            plan,
        })
    }

    /// Has the API server check every write, and makes none.
    pub async fn rehearse(&mut self, draft: &Draft) -> anyhow::Result<()> {
        self.write(draft, true).await.map(drop)
    }

    /// Does what the user was `shown`. It plans again first, because the question may have waited
    /// long for an answer, and again after each conflict.
    pub async fn carry_out(&mut self, shown: &Draft) -> anyhow::Result<()> {
        for _ in 0..TRIES {
            let next = self.plan().await?;
            let same_object =
                next.history.subject.workload.uid == shown.history.subject.workload.uid;
            if !same_object || !next.plan.within(&shown.plan) {
                bail!(
                    "{} or its config has changed since the plan was shown",
                    self.id
                );
            }
            if self.write(&next, false).await? == Attempt::Done {
                return Ok(());
            }
        }
        Err(contended(self.id))
    }

    async fn write(&mut self, draft: &Draft, dry_run: bool) -> anyhow::Result<Attempt> {
        let Draft {
            history,
            plan,
            config,
        } = draft;
        let session = self.session;
        for repin in plan.repins.iter().filter(|repin| repin.is_new) {
            let id = &repin.pin.source;
            let copy = repin
                .values
                .copy(id, config.keys.current.as_ref().ok())
                .map_err(anyhow::Error::msg)?;
            let made = session
                .cluster
                .ensure_copy(&session.namespace, &copy, dry_run)
                .await;
            made.with_context(|| format!("cannot make a copy of the earlier {id}"))?;
        }
        let id = &history.subject.workload.id;
        let mut object = history.object.clone();
        if !dry_run
            && plan.marker.is_some()
            && plan.marker.as_ref() != history.subject.stored.record()
        {
            let marker = Edit {
                record: plan.marker.clone(),
                ..Edit::default()
            };
            let Some(marked) = session.edit(id, &object, &marker, false).await? else {
                return Ok(Attempt::Conflict);
            };
            object = marked;
            self.begun = true;
        }
        for restore in &plan.restores {
            match session.put_back(restore, dry_run, &mut self.warnings).await {
                Err(error) if error.is_conflict() && dry_run => {}
                Err(error) if error.is_conflict() => return Ok(Attempt::Conflict),
                result => {
                    result.with_context(|| format!("cannot write {}", restore.diff.source))?
                }
            }
            self.begun |= !dry_run;
        }
        if plan.edit == Edit::default() {
            return Ok(Attempt::Done);
        }
        let Some(written) = session.edit(id, &object, &plan.edit, dry_run).await? else {
            return Ok(Attempt::Conflict);
        };
        if !dry_run && plan.edit.template.is_some() {
            let path = session
                .cluster
                .workload_path(&session.namespace, id)
                .await?;
            session.disown(&path, &written, &mut self.warnings).await;
        }
        Ok(Attempt::Done)
    }
}

impl Session {
    /// Writes a source, unless it has changed since `restore` was planned.
    pub async fn put_back(
        &self,
        restore: &Restore,
        dry_run: bool,
        warnings: &mut BTreeSet<String>,
    ) -> cluster::Result<()> {
        let (id, namespace) = (&restore.diff.source, self.namespace.as_str());
        let Some(resource) = source_resource(id) else {
            return Ok(());
        };
        let path = resource.one(namespace, id.name());
        let written = if restore.version.is_some() {
            self.patch(&path, &restore.body(), dry_run).await?
        } else {
            self.cluster
                .create(
                    &rehearsed(&resource.all(Some(namespace)), dry_run),
                    &restore.body(),
                    MANAGER,
                )
                .await?
        };
        if !dry_run {
            self.disown(&path, &written, warnings).await;
        }
        Ok(())
    }

    /// Gives up the fields just written, or the server-side apply that brings the fix would fail on a conflict with us.
    async fn disown(&self, path: &str, object: &Value, warnings: &mut BTreeSet<String>) {
        if self.cluster.disown(path, object.clone()).await.is_err() {
            let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
            warnings.insert(format!(
                "the next server-side apply of {kind} {name} may need --force-conflicts"
            ));
        }
    }
}
