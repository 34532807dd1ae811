//! Sources that are not in the API.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use std::{collections::BTreeSet, sync::Arc};

use super::Context;
use crate::{
    plan::Subject,
    source::{Reading, SourceId, SourceKind},
};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "feeds")]
pub struct Args {}

pub struct Feeds;

impl Feeds {
    /// Send `Input::Source` through the context to have a source read again.
    pub fn start(_args: &Args, _context: &Context) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// `None` for a source that is not a feed.
    pub async fn read(&self, _namespace: &str, _id: &SourceId) -> Option<Reading> {
        None
    }

    /// What a name pattern can match. `None` for a kind that is not a feed.
    pub fn names(&self, _kind: SourceKind) -> Option<BTreeSet<SourceId>> {
        None
    }

    pub fn settled(&self, _subject: &Arc<Subject>) {}
}
