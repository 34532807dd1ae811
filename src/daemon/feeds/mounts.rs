//! `--mount`: directories in the daemon's own pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, ensure};

use crate::{
    daemon::{Context, Input},
    mount::Watcher,
    source::{Content, Reading, SourceId, SourceKind},
};

const FIRST_LOOK: Duration = Duration::from_secs(10);

pub fn parse(text: &str) -> Result<(SourceId, PathBuf), &'static str> {
    let (name, directory) = text
        .split_once('=')
        .filter(|(_, directory)| !directory.is_empty())
        .ok_or("expected NAME=DIR")?;
    let id = SourceId::new(SourceKind::Mount, name)
        .ok_or("a mount's name has lower-case letters, digits, '-' and '.'")?;
    Ok((id, directory.into()))
}

/// Each has a watcher of its own, so that one on a file system that hangs holds up no other.
pub struct Mounts(BTreeMap<SourceId, Watcher>);

impl Mounts {
    pub fn start(mounts: &[(SourceId, PathBuf)], context: &Context) -> anyhow::Result<Self> {
        let named = context.scopes.iter().all(Option::is_some);
        ensure!(
            named || mounts.is_empty(),
            "--mount needs --namespace, or every tenant could subscribe to it"
        );
        let mut watchers = BTreeMap::new();
        for (id, directory) in mounts {
            let watcher = Watcher::start(vec![directory.clone().into()])
                .with_context(|| format!("cannot watch {id}"))?;
            ensure!(
                watchers.insert(id.clone(), watcher.clone()).is_none(),
                "--mount names {} twice",
                id.name()
            );
            tokio::spawn(announce(watcher, id.clone(), context.clone()));
        }
        Ok(Self(watchers))
    }

    pub fn names(&self) -> BTreeSet<SourceId> {
        self.0.keys().cloned().collect()
    }

    pub async fn read(&self, namespace: &str, id: &SourceId) -> Reading {
        // It is not absent, which would be a change: taking a flag away must restart nothing.
        let Some(watcher) = self.0.get(id) else {
            tracing::warn!(
                namespace,
                "a workload includes {id}, but this daemon has no --mount {}=DIR (in the chart, daemon.mounts)",
                id.name()
            );
            return Reading::Unseen;
        };
        match tokio::time::timeout(FIRST_LOOK, watcher.latest())
            .await
            .ok()
            .flatten()
        {
            Some(Ok(files)) => {
                Reading::Present(Arc::new(Content::from_hashes(Arc::unwrap_or_clone(files))))
            }
            Some(Err(error)) => Reading::Failed(error.to_string()),
            None => Reading::Failed("its file system does not answer".to_owned()),
        }
    }
}

async fn announce(mut watcher: Watcher, id: SourceId, context: Context) {
    let errors = context.runtime.metrics.errors("mount");
    loop {
        if let Some(Err(error)) = watcher.next().await.first() {
            errors.inc();
            tracing::warn!("{id} cannot be read, so its readers are held: {error}");
        }
        for namespace in context.scopes.iter().flatten() {
            context
                .send(Input::Source {
                    namespace: namespace.clone(),
                    id: id.clone(),
                    exists: true,
                })
                .await;
        }
    }
}
