//! Sources that are not in the API: directories in the daemon's own pod, and the files that a workload's pods watch.

mod mounts;
mod own_files;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use mounts::Mounts;
use own_files::OwnFiles;

use super::Context;
use crate::{
    policy::value::duration,
    source::{Reading, SourceId, SourceKind},
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "feeds")]
pub struct Args {
    /// Make a directory a source, which workloads subscribe to as mount/NAME (repeatable); needs --namespace
    #[arg(long, env = "RESTAMP_MOUNT", value_name = "NAME=DIR", value_parser = mounts::parse, requires = "namespace")]
    mount: Vec<(SourceId, PathBuf)>,

    /// How often to ask the sidecars of a workload that restarts on its pods' own files
    #[arg(long, env = "RESTAMP_POLL_INTERVAL", default_value = "5s", value_parser = duration, value_name = "DURATION")]
    poll_interval: Duration,
}

pub struct Feeds {
    mounts: Mounts,
    own_files: OwnFiles,
}

impl Feeds {
    pub fn start(args: &Args, context: &Context) -> anyhow::Result<Self> {
        Ok(Self {
            mounts: Mounts::start(&args.mount, context)?,
            own_files: OwnFiles::new(args.poll_interval, context),
        })
    }

    /// `None` for a source that is not a feed.
    pub async fn read(&self, namespace: &str, id: &SourceId) -> Option<Reading> {
        match id.kind() {
            SourceKind::Mount => Some(self.mounts.read(namespace, id).await),
            SourceKind::Files => Some(self.own_files.read(namespace, id).await),
            _ => None,
        }
    }

    /// What a name pattern can match. `None` for a kind that is not a feed.
    pub fn names(&self, kind: SourceKind) -> Option<BTreeSet<SourceId>> {
        (kind == SourceKind::Mount).then(|| self.mounts.names())
    }
}
