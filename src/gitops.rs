//! Who manages an object.

#![allow(clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)]

use crate::{
    cluster::{Cluster, Result},
    workload::Workload,
};

pub fn manager(_workload: &Workload) -> Option<&'static str> {
    None
}

/// The owner that is applying a release to `workload` right now.
pub async fn applying(_cluster: &Cluster, _workload: &Workload) -> Result<Option<String>> {
    Ok(None)
}
