//! An undo's plan, as it is shown.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{
        Session,
        workloads::diff::{source_lines, template_lines},
    },
    gitops::Handle,
    history::{
        Edit,
        diff::{self, SourceDiff},
        template,
    },
    session::undo::Draft,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    #[serde(skip)]
    title: String,
    kind: &'static str,
    name: &'a str,
    to: String,
    /// A unified diff.
    template: String,
    annotations: &'a BTreeMap<String, Option<String>>,
    sources: Vec<Source<'a>>,
    /// How the copies that the pods get differ from their sources, which are not written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pinned: Vec<&'a SourceDiff>,
    /// The GitOps objects that are suspended first.
    suspends: Vec<String>,
    effect: String,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Source<'a> {
    #[serde(flatten)]
    diff: &'a SourceDiff,
    recreated: bool,
    /// The other workloads that read a key that changes.
    other_readers: Vec<String>,
}

impl<'a> Report<'a> {
    pub async fn new(session: &Session, draft: &'a Draft, owners: &[Handle]) -> Self {
        let Draft {
            history,
            plan,
            config,
        } = draft;
        let workload = &history.subject.workload;
        let (id, mut warnings) = (workload.pod_owner().0, plan.warnings.clone());
        let neighbours = if plan.restores.is_empty() {
            Ok(Vec::new())
        } else {
            session.neighbours().await
        };
        let neighbours = neighbours.unwrap_or_else(|error| {
            warnings.push(format!(
                "could not check who else reads these sources: {error:#}"
            ));
            Vec::new()
        });
        let sources = plan.restores.iter().map(|restore| {
            let diff = &restore.diff;
            let mut readers = session.readers(&neighbours, &diff.source);
            readers.retain(|reader| {
                let reads =
                    |key: &String| reader.keys.as_ref().is_none_or(|keys| keys.contains(key));
                reader.id != workload.id && diff.keys.iter().any(|changed| reads(&changed.key))
            });
            let other_readers = readers.iter().map(|reader| reader.id.to_string()).collect();
            Source {
                diff,
                recreated: config.object(&diff.source).is_none(),
                other_readers,
            }
        });
        let sources = sources.collect();
        warnings.extend(tainted(session, draft).await);
        let effect = match (&plan.lands_on, plan.strategy, workload.facts.partial) {
            (_, Some(strategy), _) if strategy.traits().reports() => {
                "Nothing restarts, because its strategy is notify.".to_owned()
            }
            (_, Some(strategy), _) => format!("The {strategy} strategy delivers the config."),
            _ if plan.edit == Edit::default() => {
                "Nothing restarts, because restamp does not manage it.".to_owned()
            }
            _ if plan.edit.template.is_none() => {
                "Its pods have this config already, so nothing restarts.".to_owned()
            }
            (_, _, Some(why)) => format!("Not every pod is replaced: {why}."),
            (Some(revision), ..) => format!("This is one rollout, back to {revision}."),
            _ => "This is one rollout, to a new revision.".to_owned(),
        };
        Self {
            title: format!("Undo {id} to {}:", plan.to),
            kind: id.kind.name,
            name: &id.name,
            to: plan.to.token(),
            template: plan
                .edit
                .template
                .as_ref()
                .map(|new| diff::templates(history.template(), new))
                .unwrap_or_default(),
            annotations: &plan.edit.annotations,
            sources,
            pinned: plan
                .repins
                .iter()
                .map(|repin| &repin.diff)
                .filter(|diff| !diff.keys.is_empty())
                .collect(),
            suspends: owners.iter().map(Handle::to_string).collect(),
            effect,
            warnings,
        }
    }

    pub fn text(&self) -> String {
        let mut lines = vec![self.title.clone()];
        lines.extend(template_lines(&self.template));
        lines.extend((!self.annotations.is_empty()).then(|| "annotations".to_owned()));
        for (key, value) in self.annotations {
            lines.push(format!(
                "  {key}: {}",
                value
                    .as_ref()
                    .map_or_else(|| "removed".to_owned(), |value| format!("{value:?}"))
            ));
        }
        for source in &self.sources {
            lines.extend(source_lines(source.diff));
            lines.extend(
                source
                    .recreated
                    .then(|| "  it is gone, and is made again with these keys alone".to_owned()),
            );
            let readers = source.other_readers.join(", ");
            lines.extend((!readers.is_empty()).then(|| format!("  also read by {readers}")));
        }
        for diff in &self.pinned {
            lines.extend(source_lines(diff));
            lines.push(
                "  only its pods' pinned copy goes back; its present content is rejected"
                    .to_owned(),
            );
        }
        lines.extend(
            self.suspends
                .iter()
                .map(|owner| format!("{owner} is suspended first.")),
        );
        lines.push(self.effect.clone());
        lines.join("\n")
    }
}

/// Old pods that survive are not restarted, so one that started on the config being undone keeps it.
async fn tainted(session: &Session, Draft { history, plan, .. }: &Draft) -> Option<String> {
    let record = history
        .subject
        .stored
        .record()
        .filter(|_| !plan.restores.is_empty())?;
    let (stamp, since) = (
        template::stamp(plan.edit.template.as_ref()?),
        record.restart()?.since,
    );
    let mut pods = session.cluster.pods(&history.subject.workload).await.ok()?;
    let returns = plan.lands_on.is_some() && stamp != history.subject.workload.stamp.as_deref();
    pods.retain(|pod| {
        returns && pod.stamp.as_deref() == stamp && pod.started_between(since, Timestamp::MAX)
    });
    let names: Vec<_> = pods.iter().take(10).map(|pod| pod.name.as_str()).collect();
    let advice = "started after the change and will not be restarted; delete them afterwards";
    (!names.is_empty()).then(|| format!("these old pods {advice}: {}", names.join(", ")))
}
