//! `reload`.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use crate::{
    cluster::{Cluster, Result},
    plan::{Progress, Subject, Task},
};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "reload")]
pub struct Args {}

pub async fn advance(_cluster: &Cluster, _args: &Args, _subject: &Subject, _task: &Task) -> Result<Progress> {
    Ok(Progress::Fallback("its pods have no sidecar".to_owned()))
}
