//! The flags that the daemon's rules depend on.

use std::time::Duration;

use crate::{
    pin,
    policy::{Rules, value::duration},
    workload::Kinds,
};

#[derive(Clone, Debug, clap::Args)]
pub struct Pacing {
    /// How long a workload's sources must stay unedited before it restarts
    #[arg(long, env = "RESTAMP_DEBOUNCE", default_value = "5s", value_parser = duration, value_name = "DURATION")]
    pub debounce: Duration,

    /// The longest that continual edits can put a restart off
    #[arg(long, env = "RESTAMP_MAX_WAIT", default_value = "60s", value_parser = duration, value_name = "DURATION")]
    pub max_wait: Duration,

    /// The least time between two restarts of a workload; 0s also turns back-off off
    #[arg(long, env = "RESTAMP_MIN_INTERVAL", default_value = "15s", value_parser = duration, value_name = "DURATION")]
    pub min_interval: Duration,

    /// How many workloads of a namespace may be restarting at once; 0 turns staging and halting off
    #[arg(
        long,
        env = "RESTAMP_MAX_CONCURRENT",
        default_value_t = 5,
        value_name = "N"
    )]
    pub max_concurrent: usize,

    /// How many workloads may be restarting at once over all namespaces; 0 means no limit
    #[arg(
        long,
        env = "RESTAMP_MAX_CONCURRENT_TOTAL",
        default_value_t = 20,
        value_name = "N"
    )]
    pub max_concurrent_total: usize,

    /// How many MiB one namespace's workloads may take in the daemon, past which its costliest are refused; 0 means no limit
    #[arg(long, env = "RESTAMP_NAMESPACE_MEMORY", default_value_t = 64)]
    #[arg(value_name = "MIB")]
    pub namespace_memory: usize,

    /// How long the first reader of a change must stay healthy before the others follow
    #[arg(long, env = "RESTAMP_SOAK", default_value = "15s", value_parser = duration, value_name = "DURATION")]
    pub soak: Duration,

    /// How long after the end of a rollout a failure is still blamed on the change
    #[arg(long, env = "RESTAMP_FAILURE_WINDOW", default_value = "10m", value_parser = duration)]
    #[arg(value_name = "DURATION")]
    pub failure_window: Duration,

    /// Also judge a change by what the new pods log, and by their request metrics; it needs the right to get pods/log
    #[arg(long, env = "RESTAMP_JUDGE_LOGS", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub judge_logs: bool,

    /// How long a new pod has to get ready, and others wait for a rollout with no verdict
    #[arg(long, env = "RESTAMP_ROLLOUT_TIMEOUT", default_value = "15m", value_parser = duration)]
    #[arg(value_name = "DURATION")]
    pub rollout_timeout: Duration,

    /// The longest that a restart waits for an Argo Rollout's canary or a sync of yours to end
    #[arg(long, env = "RESTAMP_MAX_BUSY_WAIT", default_value = "30m", value_parser = duration)]
    #[arg(value_name = "DURATION")]
    pub max_busy_wait: Duration,
}

impl Pacing {
    pub fn staged(&self) -> bool {
        self.max_concurrent > 0
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub pacing: Pacing,
    pub rules: Rules,
    pub kinds: Kinds,
    pub pin: pin::Flags,
    /// Whether writes go nowhere, so that the records live in memory.
    pub dry_run: bool,
}

impl Settings {
    /// The bytes that one namespace's workloads may take. Its small sources may take as many again.
    pub(super) fn budget(&self) -> usize {
        match self.pacing.namespace_memory {
            0 => usize::MAX,
            mebibytes => mebibytes.saturating_mul(1 << 20),
        }
    }

    /// A dry run restarts nothing, so its first reader would never pass.
    pub(super) fn stages(&self) -> bool {
        self.pacing.staged() && !self.dry_run
    }
}
