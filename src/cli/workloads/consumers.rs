//! `restamp consumers`, and the readers that `undo` and `delete` warn of.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;

use super::Common;
use crate::{
    cli::{
        Session,
        output::{self, Format},
    },
    cluster,
    plan::Subject,
    policy::{Rules, Scope},
    source::{SourceId, Via},
    workload::WorkloadId,
};

#[derive(clap::Args)]
#[group(id = "consumers")]
#[command(mut_arg("target", |arg| arg.help("configmap/NAME or secret/NAME")))]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
pub struct Reader {
    #[serde(skip)]
    pub id: WorkloadId,
    kind: &'static str,
    name: String,
    /// `None` for all.
    pub keys: Option<BTreeSet<String>>,
    via: BTreeSet<Via>,
    /// Whether its pods cannot start without the source.
    required: bool,
    /// Whether restamp delivers the source's changes to it.
    pub followed: bool,
}

/// A ConfigMap or Secret, as `KIND/NAME` or `KIND NAME`.
pub fn source(words: &[String]) -> Option<SourceId> {
    words
        .join("/")
        .parse()
        .ok()
        .filter(|id: &SourceId| id.kind().plural().is_some())
}

impl Session {
    /// The namespace's workloads, with a warning for each kind that cannot be listed.
    pub(super) async fn neighbours(&self) -> anyhow::Result<Vec<Subject>> {
        let mut warnings = BTreeSet::new();
        let subjects = self.subjects(Some(&self.namespace), &mut warnings).await?;
        for warning in &warnings {
            output::warn(warning);
        }
        Ok(subjects)
    }

    pub(super) fn readers(&self, subjects: &[Subject], source: &SourceId) -> Vec<Reader> {
        let reader = |subject: &Subject| {
            let record = subject.stored.record();
            let rules = record.map_or_else(Rules::default, |record| record.rules().clone());
            let wanted = subject
                .resolve(
                    &Scope::enabled(),
                    &rules,
                    &self.kinds,
                    std::iter::once(source),
                )
                .wanted;
            let mut counted = wanted.counted.into_iter().collect();
            // What the pods read counts, even where an annotation says not to restart for it.
            if let Some(used) = subject.references.uses.get(source) {
                used.clone().add_to(&mut counted, source.clone());
            }
            let (used, id) = (counted.remove(source)?, subject.workload.id.clone());
            let followed = record.is_some_and(|record| record.sources().contains_key(source));
            let (kind, name) = (id.kind.name, id.name.clone());
            Some(Reader {
                id,
                kind,
                name,
                keys: used.keys.only,
                via: used.via,
                required: used.required,
                followed,
            })
        };
        let own = |subject: &&Subject| {
            !subject
                .workload
                .owners
                .iter()
                .any(|owner| self.kinds.is_workload(owner))
        };
        let mut readers: Vec<_> = subjects.iter().filter(own).filter_map(reader).collect();
        readers.sort_by(|a, b| a.id.cmp(&b.id));
        readers
    }
}

pub async fn run(Args { common }: Args, cluster: &cluster::Args) -> anyhow::Result<()> {
    let id = source(&common.target).with_context(|| {
        format!(
            "{:?} is not configmap/NAME or secret/NAME",
            common.target.join("/")
        )
    })?;
    let session = common.shared.place.connect(cluster).await?;
    let readers = session.readers(&session.neighbours().await?, &id);
    if readers.is_empty() && common.shared.output == Format::Table {
        output::note(&format!("No workload reads {id}."));
        return Ok(());
    }
    let row = |reader: &Reader| {
        let answer = |flag: bool| if flag { "yes" } else { "no" }.to_owned();
        let keys = reader.keys.as_ref().map(|keys| {
            keys.iter()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(",")
        });
        let via: Vec<_> = reader
            .via
            .iter()
            .map(|via| json!(via).as_str().unwrap_or_default().to_owned())
            .collect();
        vec![
            reader.id.to_string(),
            keys.unwrap_or_else(|| "all".to_owned()),
            via.join(","),
            answer(reader.required),
            answer(reader.followed),
        ]
    };
    let header = ["WORKLOAD", "KEYS", "READ THROUGH", "REQUIRED", "FOLLOWED"];
    common
        .shared
        .output
        .print(&json!({ "items": readers }), || {
            output::table(&header, readers.iter().map(row))
        })
}
