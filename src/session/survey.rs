//! Looking at workloads as the daemon does, with whatever the caller is allowed to read.

mod surroundings;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use futures::future::join_all;
use jiff::Timestamp;

pub use surroundings::Surroundings;

use super::Session;
use crate::{
    cluster::Resource,
    plan::{
        Resolved, Status, Subject,
        status::{OtherPod, Sight},
    },
    policy::{Rules, Scope},
    source::{Keyring, Readings},
    workload::{Origin, WorkloadId},
};

pub struct Surveyed {
    /// The workload as it is listed. With a `workloadRef`, that is not where its template is.
    pub id: WorkloadId,
    /// The object that has the template and the record, with the facts of the one that runs it.
    pub subject: Subject,
    pub resolved: Resolved,
    pub status: Status,
}

impl Surveyed {
    fn judge(
        id: &WorkloadId,
        subject: &Subject,
        resolved: &Resolved,
        (readings, keys): &(Readings, Keyring),
        sight: &Sight<'_>,
    ) -> Status {
        let status = Status::with_sight(subject, resolved, readings, keys, sight, Timestamp::now());
        Status {
            kind: id.kind.name,
            group: id.kind.group,
            name: id.name.clone(),
            ..status
        }
    }
}

#[derive(Default)]
pub struct Survey {
    /// In the order of their namespaces.
    pub workloads: Vec<Surveyed>,
    /// The pods that read a source and belong to no workload, if pods were looked at.
    pub other_pods: Vec<OtherPod>,
    /// What was read in each namespace.
    pub sources: BTreeMap<String, (Readings, Keyring)>,
    /// What could not be looked at.
    pub warnings: BTreeSet<String>,
}

impl Session {
    /// The workloads of `namespace`, or of all. A kind that may not be listed becomes a warning.
    pub async fn subjects(
        &self,
        namespace: Option<&str>,
        warnings: &mut BTreeSet<String>,
    ) -> anyhow::Result<Vec<Subject>> {
        let lists = join_all(
            self.kinds
                .iter()
                .map(|kind| self.cluster.workloads(namespace, kind)),
        )
        .await;
        let (mut subjects, mut listed, mut refusal) = (Vec::new(), false, None);
        for (kind, list) in self.kinds.iter().zip(lists) {
            match list {
                Ok(list) => {
                    listed |= kind.origin == Origin::BuiltIn;
                    subjects.extend(list);
                }
                Err(error)
                    if error.is_forbidden()
                        || (kind.origin == Origin::Optional && error.code().is_some()) =>
                {
                    warnings.insert(format!("{kind} is left out: {error}"));
                    refusal.get_or_insert(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        refusal
            .filter(|_| !listed)
            .map_or(Ok(subjects), |error| Err(error.into()))
    }

    /// Every workload in `namespace` or in all, or `only` one, without a look at any pod.
    pub async fn survey(
        &self,
        namespace: Option<&str>,
        only: Option<&WorkloadId>,
    ) -> anyhow::Result<Survey> {
        let mut survey = Survey::default();
        let subjects = match only {
            Some(id) => self.with_other_half(id).await?,
            None => self.subjects(namespace, &mut survey.warnings).await?,
        };
        if let Some(namespace) = namespace.filter(|_| subjects.is_empty()) {
            self.require_namespace(namespace).await?;
        }
        let mut namespaces: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for subject in subjects {
            namespaces
                .entry(subject.workload.namespace.clone())
                .or_default()
                .push(subject);
        }
        for (namespace, subjects) in namespaces {
            self.survey_namespace(namespace, &subjects, only, &mut survey)
                .await?;
        }
        Ok(survey)
    }

    /// A list in a namespace that does not exist is empty, which would read as all being well.
    pub async fn require_namespace(&self, namespace: &str) -> anyhow::Result<()> {
        match self
            .cluster
            .get(&Resource::NAMESPACES.global(namespace))
            .await
        {
            Ok(None) => bail!("namespace {namespace} does not exist"),
            Err(error) if !error.is_forbidden() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A workload, and the other half of its `workloadRef` if it has one. This needs no right to list.
    async fn with_other_half(&self, id: &WorkloadId) -> anyhow::Result<Vec<Subject>> {
        let subject = Subject::read(id.kind, &self.object(id).await?);
        let other_half = subject.other_half(&self.kinds);
        let mut subjects = vec![subject];
        if let Some(id) = other_half {
            subjects.extend(
                self.cluster
                    .workload(&self.namespace, &id)
                    .await?
                    .map(|object| Subject::read(id.kind, &object)),
            );
        }
        Ok(subjects)
    }

    async fn survey_namespace(
        &self,
        namespace: String,
        subjects: &[Subject],
        only: Option<&WorkloadId>,
        survey: &mut Survey,
    ) -> anyhow::Result<()> {
        let recorded = subjects.iter().find_map(|subject| subject.stored.record());
        let scope = match self.cluster.scope(&namespace).await {
            Err(error) if error.is_forbidden() => {
                survey.warnings.insert(format!(
                    "the label of namespace {namespace} is unknown, so records decide what is managed: {error}"
                ));
                None
            }
            scope => Some(scope.with_context(|| format!("cannot read namespace {namespace}"))?),
        };
        let mut resolved = Vec::new();
        for listed in subjects
            .iter()
            .filter(|subject| only.is_none_or(|id| subject.workload.id == *id))
        {
            let subject = listed.paired(&subjects.iter());
            let record = subject.stored.record();
            let rules = record
                .or(recorded)
                .map_or_else(Rules::default, |record| record.rules().clone());
            let (scope, rules) = match &scope {
                Some(scope) => (scope.clone(), rules),
                None => (
                    record.map_or_else(Scope::default, |_| Scope::enabled()),
                    Rules {
                        namespace_selector: None,
                        ..rules
                    },
                ),
            };
            resolved.push((
                &listed.workload.id,
                subject.resolve(&scope, &rules, &self.kinds, [].iter()),
                subject,
            ));
        }
        let managed = resolved
            .iter()
            .map(|(_, resolved, _)| resolved)
            .filter(|resolved| resolved.policy.unmanaged.is_none());
        let ids = managed
            .flat_map(|resolved| resolved.wanted.counted.keys().cloned())
            .collect();
        let sources = self.cluster.sources(&namespace, ids).await;
        for (id, resolved, subject) in resolved {
            let status = Surveyed::judge(id, &subject, &resolved, &sources, &Sight::default());
            survey.workloads.push(Surveyed {
                id: id.clone(),
                subject,
                resolved,
                status,
            });
        }
        survey.sources.insert(namespace, sources);
        Ok(())
    }
}
