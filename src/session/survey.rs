//! Looking at workloads as the daemon does, with whatever the caller is allowed to read.

mod surroundings;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use futures::future::join_all;
use jiff::Timestamp;

pub use surroundings::Surroundings;

use super::{Selection, Session};
use crate::{
    cluster::Resource,
    plan::{
        LeftAlone, Resolved, Status, Subject,
        status::{OtherPod, Sight},
    },
    policy::{Rules, Scope},
    source::{Keyring, Reading, Readings},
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
        let mut status =
            Status::with_sight(subject, resolved, readings, keys, sight, Timestamp::now());
        (status.kind, status.group) = (id.kind.name, id.kind.group);
        status.name.clone_from(&id.name);
        status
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
    /// Those of the warnings that are about a kind of workload which could not be listed.
    pub unlisted: BTreeSet<String>,
    /// Whether some pods were looked for, and could not be listed.
    pub lacks_pods: bool,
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

    /// The selected workloads of `namespace`, or of all, without a look at any pod.
    pub async fn survey(
        &self,
        namespace: Option<&str>,
        selection: &Selection,
    ) -> anyhow::Result<Survey> {
        let mut survey = Survey::default();
        let mut subjects = Vec::<Subject>::new();
        if selection.workloads.is_empty() {
            subjects = self.subjects(namespace, &mut survey.unlisted).await?;
            survey.warnings.clone_from(&survey.unlisted);
        }
        for id in &selection.workloads {
            let mut halves = self.with_other_half(id).await?;
            halves.retain(|half| {
                subjects
                    .iter()
                    .all(|known| known.workload.id != half.workload.id)
            });
            subjects.extend(halves);
        }
        if let Some(namespace) = namespace.filter(|_| subjects.is_empty()) {
            self.require_namespace(namespace).await?;
        }
        let mut namespaces: BTreeMap<_, Vec<_>> = BTreeMap::new();
        // A source may have no reader but bare pods.
        if let Some(namespace) = namespace.filter(|_| !selection.sources.is_empty()) {
            namespaces.insert(namespace.to_owned(), Vec::new());
        }
        for subject in subjects {
            namespaces
                .entry(subject.workload.namespace.clone())
                .or_default()
                .push(subject);
        }
        for (namespace, subjects) in namespaces {
            self.survey_namespace(namespace, &subjects, selection, &mut survey)
                .await?;
        }
        // A misspelt name has no readers, which would read as all being well.
        for id in &selection.sources {
            let exists = |(readings, _): &(Readings, Keyring)| {
                !matches!(readings.get(id), None | Some(Reading::Absent))
            };
            let reads = |it: &Surveyed| {
                it.subject.references.uses.contains_key(id)
                    || it.resolved.wanted.counted.contains_key(id)
            };
            if !survey.sources.values().any(exists) && !survey.workloads.iter().any(reads) {
                bail!(
                    "{id} not found in {}",
                    namespace.map_or("any namespace".to_owned(), |name| format!(
                        "namespace {name}"
                    ))
                );
            }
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
        selection: &Selection,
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
        // Whoever may not read Secrets is told only that such a workload has no record.
        let opted_in = scope.as_ref().is_some_and(Scope::labelled) || recorded.is_some();
        let mut left_alone = LeftAlone::default();
        if opted_in && subjects.iter().any(Subject::may_be_left_alone) {
            left_alone = self
                .cluster
                .left_alone(&namespace)
                .await
                .unwrap_or_default();
        }
        let mut resolved = Vec::new();
        for listed in subjects.iter().filter(|listed| selection.may_have(listed)) {
            let mut subject = listed.paired(&subjects.iter());
            subject.consult(&left_alone);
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
        resolved.retain(|(_, resolved, subject)| selection.has(subject, resolved));
        let managed = resolved
            .iter()
            .map(|(_, resolved, _)| resolved)
            .filter(|resolved| resolved.policy.unmanaged.is_none());
        let ids = managed
            .flat_map(|resolved| resolved.wanted.counted.keys().cloned())
            .chain(selection.sources.iter().cloned())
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
