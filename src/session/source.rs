//! Reading the past of a source: its journal, and what its readers were given.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{Selection, Session};
use crate::{
    cluster::Resource,
    history::{Config, Delivery, Journal, Reader, SourceHistory, delivery},
    record::{Digests, Entry},
    source::SourceId,
};

impl Session {
    /// It is empty if the daemon has seen no change.
    pub async fn journal(&self, id: &SourceId) -> anyhow::Result<Journal> {
        match self.cluster.journal(&self.namespace, id).await? {
            Some(object) => Journal::read(&object)
                .with_context(|| format!("the journal of {id} is of a later restamp")),
            None => Ok(Journal::default()),
        }
    }

    /// A warning for each of these contents that a workload has failed on. A journal that cannot be read gives none.
    pub async fn failed_before<'a>(
        &self,
        contents: impl Iterator<Item = (&'a SourceId, &'a Entry)>,
    ) -> BTreeSet<String> {
        let (mut journals, mut warnings) = (BTreeMap::new(), BTreeSet::new());
        for (id, entry) in contents {
            if !journals.contains_key(id) {
                journals.insert(id, self.journal(id).await.unwrap_or_default());
            }
            warnings.extend(journals[id].warning(id, entry));
        }
        warnings
    }

    /// What may not be read adds to `warnings`, and so does a reader to which restamp delivers nothing.
    pub async fn source_history(
        &self,
        id: &SourceId,
        warnings: &mut BTreeSet<String>,
    ) -> anyhow::Result<SourceHistory> {
        let namespace = Some(self.namespace.as_str());
        let mut survey = self.survey(namespace, &Selection::readers_of(id)).await?;
        warnings.append(&mut survey.warnings);
        let mut deliveries = BTreeMap::<_, Vec<_>>::new();
        let labels: BTreeSet<_> = survey
            .workloads
            .iter()
            .map(|it| delivery::label(&it.subject.workload.id))
            .collect();
        let keep = |object: Value| {
            let label = labels.get(object["metadata"]["labels"][delivery::OF].as_str()?)?;
            deliveries.entry(label).or_default().push(object);
            None::<()>
        };
        self.cluster
            .list(&Resource::REVISIONS.matching(namespace, delivery::OF), keep)
            .await?;

        let mut readers = Vec::<Reader>::new();
        for surveyed in survey.workloads {
            let (subject, resolved) = (surveyed.subject, surveyed.resolved);
            let is_recorded = subject
                .stored
                .record()
                .is_some_and(|record| record.sources().contains_key(id));
            if resolved.policy.unmanaged.is_some() || !is_recorded {
                warnings.insert(format!(
                    "{} reads {id} too, and restamp delivers none of its changes there",
                    surveyed.id
                ));
            // Both halves of a `workloadRef` are listed.
            } else if readers
                .iter()
                .all(|known| known.subject.workload.id != subject.workload.id)
            {
                let objects = deliveries
                    .remove(&delivery::label(&subject.workload.id))
                    .unwrap_or_default();
                readers.push(Reader {
                    deliveries: Delivery::read_all(&subject.workload, &objects),
                    subject,
                });
            }
        }
        ensure!(
            !readers.is_empty(),
            "restamp delivers {id} to no workload in namespace {}",
            self.namespace
        );

        let mut history = SourceHistory {
            id: id.clone(),
            readers,
            config: Config::default(),
        };
        self.read_sources(&mut history.config, [id].into_iter())
            .await;
        let delivered = history.delivered().map(|(_, entry)| entry);
        let entries = history
            .earlier()
            .into_iter()
            .map(|it| it.entry)
            .chain(delivered);
        let digests: Vec<_> = entries
            .map(|entry| Digests::from_iter([(id.clone(), entry.clone())]))
            .collect();
        self.read_snapshots(&mut history.config, digests.iter())
            .await;
        Ok(history)
    }
}
