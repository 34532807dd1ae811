//! Restarting a workload at a person's request.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{Selection, Session, TRIES, Target, contended};
use crate::{
    history::restart,
    plan::ManualRestart,
    record::Act,
    source::SourceId,
    workload::{Strategy, WorkloadId},
};

pub struct Restarted {
    pub strategy: Strategy,
    /// Whether the daemon has yet to carry it out.
    pub queued: bool,
    pub warnings: Vec<String>,
}

enum Attempt {
    Made(Restarted),
    Needless,
    /// The workload changed meanwhile.
    Lost,
}

impl Restarted {
    /// What has been done, in words that follow the workload's name.
    pub fn words(&self) -> String {
        if self.queued {
            format!("handed to the daemon, for the {} strategy", self.strategy)
        } else {
            "restarted".to_owned()
        }
    }
}

impl Session {
    /// With sources to deliver `now`, the restart carries those past a halt. It is then `None` if the workload has them already.
    pub async fn restart(
        &self,
        id: &WorkloadId,
        now: &BTreeSet<SourceId>,
        dry_run: bool,
    ) -> anyhow::Result<Option<Restarted>> {
        for _ in 0..TRIES {
            match Box::pin(self.try_restart(id, now, dry_run)).await? {
                Attempt::Made(restarted) => return Ok(Some(restarted)),
                Attempt::Needless => return Ok(None),
                Attempt::Lost => {}
            }
        }
        Err(contended(id))
    }

    async fn try_restart(
        &self,
        id: &WorkloadId,
        now: &BTreeSet<SourceId>,
        dry_run: bool,
    ) -> anyhow::Result<Attempt> {
        // The workload comes first: sources that were read before it could undo a fresh stamp.
        let Target {
            template_owner,
            pod_owner,
            subject,
        } = self.load(id).await?;
        let survey = self
            .survey(Some(&self.namespace), &Selection::workload(id))
            .await?;
        let surveyed = survey
            .workloads
            .first()
            .zip(survey.sources.get(&self.namespace));
        let mut managed = surveyed
            .and_then(|(it, sources)| ManualRestart::new(&subject, &it.resolved, sources, now));
        if let Some(managed) = &mut managed {
            for orphan in managed.orphans() {
                if self.cluster.has_copy(&self.namespace, &orphan).await? {
                    managed.rely_on_copy(&orphan);
                }
            }
        }
        let lacks = |id| {
            managed
                .as_ref()
                .is_some_and(|it| it.assessment.is_behind(id))
        };
        if !now.is_empty() && !now.iter().any(lacks) {
            return Ok(Attempt::Needless);
        }
        let workload = &subject.workload;
        let template = workload
            .id
            .kind
            .template_of(&template_owner)
            .unwrap_or(&Value::Null);
        let assessed = managed.as_ref().map(|it| (it.resolved, &it.assessment));
        let (mut edit, strategy) = restart::plan(&subject, template, assessed, Timestamp::now())
            .map_err(anyhow::Error::msg)?;
        if let Some(record) = edit.record.as_mut().filter(|_| !now.is_empty()) {
            record.set_act(Act::Now, &subject.fingerprint);
        }
        let mut warnings = Vec::new();
        if let Some(ManualRestart { pins, keys, .. }) = &mut managed
            && (edit.template.is_some() || pins.is_attached())
        {
            self.make_copies(pins, keys, dry_run).await;
            edit.pin(pins);
            warnings = pins.warnings();
        }
        let (written, object) = if edit.record.is_some() {
            (&workload.id, &template_owner)
        } else {
            (workload.pod_owner().0, &pod_owner)
        };
        if self.edit(written, object, &edit, dry_run).await?.is_none() {
            return Ok(Attempt::Lost);
        }
        let changed = managed.iter().flat_map(|it| &it.assessment.changed);
        let unnamed = changed.filter(|id| !now.is_empty() && !now.contains(id));
        warnings.extend(unnamed.map(|source| {
            format!("{id} gets the change to {source} too, since that is not pinned")
        }));
        warnings.extend(ManualRestart::caveats(managed.as_ref(), &subject, strategy));
        Ok(Attempt::Made(Restarted {
            strategy,
            queued: edit.record.is_some_and(|record| record.task().is_some()),
            warnings,
        }))
    }
}
