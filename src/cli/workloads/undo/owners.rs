//! Keeping an undo from a fight with Argo CD, Flux or an operator.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::{
    cli::Session,
    gitops::{Finder, Handle, Identity},
    history::template,
    session::undo::Draft,
};

/// The objects that a workload's undo changes in a way that their owners would notice.
pub fn edited_by(draft: &Draft) -> Vec<&Value> {
    let Draft {
        history,
        config,
        plan,
    } = draft;
    // The stamp and the record are not in Git, so nothing reverts them.
    let replaced = plan
        .edit
        .template
        .as_ref()
        .is_some_and(|new| !template::same(new, history.template()));
    let sources = plan
        .restores
        .iter()
        .filter_map(|restore| config.object(&restore.diff.source));
    sources.chain(replaced.then_some(&history.object)).collect()
}

/// The owners that would revert an edit of `objects`. Unless the undo `may_suspend` them, any is a refusal.
pub async fn to_suspend(
    session: &Session,
    objects: Vec<&Value>,
    may_suspend: bool,
) -> anyhow::Result<Vec<Handle>> {
    let (mut finder, mut reverters) = (Finder::new(&session.cluster), BTreeMap::new());
    for object in objects.into_iter().map(Identity::from) {
        let found = finder
            .reverter(&object)
            .await
            .with_context(|| format!("cannot tell who manages {object}"))?;
        if let Some(reverter) = found {
            reverters
                .entry(reverter.owner.clone())
                .or_insert((reverter, Vec::new()))
                .1
                .push(object.to_string());
        }
    }
    let (mut handles, mut objections) = (Vec::new(), Vec::new());
    for (reverter, objects) in reverters.into_values() {
        let (owner, objects, origin) = (&reverter.owner, objects.join(", "), reverter.origin());
        let objection =
            format!("{owner} would revert the undo; revert {objects} in {origin} instead");
        match reverter.suspendable(&session.cluster).await {
            Ok(handle) if may_suspend => handles.push(handle),
            Ok(_) => objections.push(format!("{objection}, or pass --suspend-gitops")),
            Err(error) => objections.push(format!("{objection} ({error})")),
        }
    }
    ensure!(
        objections.is_empty(),
        "nothing was changed: {}",
        objections.join("; ")
    );
    Ok(handles)
}
