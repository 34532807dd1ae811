//! The workloads of a namespace that an operator recreates whenever restamp marks them.
//!
//! Nothing can be stored on such a workload. The list is an annotation of the namespace's key instead, which is the one
//! object that every daemon may write and every webhook may read.

use serde_json::Value;

use super::Subject;
use crate::{
    record::Stored,
    workload::{Author, WorkloadId},
};

pub const LEFT_ALONE: &str = "restamp.dev/left-alone";
/// Past this many, the oldest is forgotten, and is found again if it still matters.
const MAX_LISTED: usize = 256;

/// Each entry is `Kind/name`, and the oldest comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftAlone(Vec<String>);

impl LeftAlone {
    pub fn read(key_secret: &Value) -> Self {
        let text = key_secret["metadata"]["annotations"][LEFT_ALONE].as_str();
        let entries = text.unwrap_or_default().split(',').map(str::trim);
        let entries = entries.filter(|entry| !entry.is_empty()).take(MAX_LISTED);
        Self(entries.map(str::to_owned).collect())
    }

    pub fn has(&self, id: &WorkloadId) -> bool {
        !self.0.is_empty() && self.0.contains(&id.to_string())
    }

    /// The annotation's value once `id` is listed too.
    pub fn with(mut self, id: &WorkloadId) -> String {
        if self.0.len() == MAX_LISTED {
            self.0.remove(0);
        }
        self.0.push(id.to_string());
        self.0.join(",")
    }
}

impl Subject {
    /// Whether the list has a say. One that keeps its record, or that a deploy tool has taken over, bears marks.
    pub fn may_be_left_alone(&self) -> bool {
        self.workload.author == Author::Other && self.stored == Stored::Absent
    }

    pub fn consult(&mut self, left_alone: &LeftAlone) {
        if self.may_be_left_alone() && left_alone.has(&self.workload.id) {
            self.workload.author = Author::Recreator;
        }
    }
}
