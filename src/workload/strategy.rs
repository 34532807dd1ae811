//! The ways in which a change can reach a workload.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// Change the stamp, so that the kind's own controller rolls the pods.
    Rollout,
    /// Ask the kind's controller to restart its pods, with no new revision.
    Restart,
    /// Evict stale pods one at a time.
    Evict,
    /// Make one Job from a CronJob.
    Trigger,
    /// Run a Job again.
    Recreate,
    /// Have each pod's sidecar reload the app in place.
    Reload,
    /// Report the change, and leave the restart to somebody else.
    Notify,
}

impl Strategy {
    pub const ALL: [Self; 7] = [
        Self::Rollout,
        Self::Restart,
        Self::Evict,
        Self::Trigger,
        Self::Recreate,
        Self::Reload,
        Self::Notify,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rollout => "rollout",
            Self::Restart => "restart",
            Self::Evict => "evict",
            Self::Trigger => "trigger",
            Self::Recreate => "recreate",
            Self::Reload => "reload",
            Self::Notify => "notify",
        }
    }

    /// Whether it replaces long-running pods.
    pub fn replaces_pods(self) -> bool {
        matches!(self, Self::Rollout | Self::Restart | Self::Evict)
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
