//! The table of figures.

use crate::figures::{Figure, Figures, Who, percentile};

#[rustfmt::skip]
const ROWS: &[(Figure, &str)] = &[
    (Figure::Memory, "Peak memory after a start, 2,000 workloads and 10,000 sources (MiB)"),
    (Figure::MemoryAdopting, "The same, while adopting them (MiB)"),
    (Figure::MemoryBurst, "The same, in a burst that restarts them all (MiB)"),
    (Figure::MemoryAfterBurst, "Memory once that burst is over (MiB)"),
    (Figure::MemoryBloated, "Peak memory with unused sources ten times bigger (MiB)"),
    (Figure::MemoryShard, "Peak memory of the largest of four shards (MiB)"),
    (Figure::MemoryWebhook, "Peak memory of the webhook, in the burst (MiB)"),
    (Figure::MemoryHuge, "Peak memory, 20,000 workloads and 100,000 small sources (MiB)"),
    (Figure::Start, "Start until 20 missed edits are delivered, 2,000 workloads (s)"),
    (Figure::StartAllRead, "The same, until it is idle (s)"),
    (Figure::StartHuge, "Start until 20 missed edits are delivered, 20,000 workloads (s)"),
    (Figure::StartHugeAllRead, "The same, until every source in use is read (s)"),
    (Figure::EditMedian, "One edit to its patch, p50 (ms)"),
    (Figure::EditTail, "One edit to its patch, p99 (ms)"),
    (Figure::FanOut, "One source with 500 readers that have no pods (s)"),
    (Figure::StagedCpu, "3,000 staged readers: CPU for each (ms)"),
    (Figure::StagedCalls, "API calls for each"),
    (Figure::StagedBytes, "Sent to etcd for each, with its rollout (kB)"),
    (Figure::StagedCpuGrowth, "3,000 staged readers against 300: CPU (times)"),
    (Figure::StagedCallsGrowth, "API calls (times)"),
    (Figure::StagedBytesGrowth, "Sent to etcd (times)"),
    (Figure::EtcdGrowth, "Growth of etcd for five edits to large sources (times what the user wrote)"),
    (Figure::IdleCalls, "API calls in an idle minute, but for Leases and watches"),
    (Figure::Alone, "A quiet namespace's restart, alone (ms)"),
    (Figure::BesideHang, "The same, beside one that hangs (ms)"),
    (Figure::BesideFlood, "The same, beside one that floods (ms)"),
    (Figure::BesideStuck, "The same, beside four that are stuck (ms)"),
    (Figure::UnusedCalls, "200 edits a second to unused sources: API calls"),
    (Figure::UnusedCpu, "The same: CPU (% of a core)"),
    (Figure::ReviewRate, "Unchanged template: reviews per CPU second"),
    (Figure::ReviewTail, "The same: p99 at 500 a second (ms)"),
    (Figure::Stamping, "Stamping five sources adds (ms)"),
    (Figure::PodStep, "The pod step: p99 at 500 a second (ms)"),
    (Figure::PinnedRelease, "Pinning five changed sources adds (ms)"),
    (Figure::SourceStatus, "`status` on one source among 3,000 workloads: CPU (s)"),
    (Figure::SoakMemory, "Soak: growth of memory (%)"),
    (Figure::SoakDescriptors, "Soak: growth of descriptors (%)"),
    (Figure::SoakSeries, "Soak: growth of metric series (%)"),
    (Figure::Install, "Wrong restarts of 10: install"),
    (Figure::Release, "A Helm release of image and Secret"),
    (Figure::UnusedKey, "An edit to an unused key"),
    (Figure::Downtime, "An edit during downtime"),
    (Figure::RecreatedSame, "A Secret recreated as it was"),
    (Figure::RecreatedChanged, "A Secret recreated with a new value"),
    (Figure::InstallSyncing, "Install, with `--sync-after-restart`"),
    (Figure::DowntimeSyncing, "Downtime, with `--sync-after-restart`"),
];

/// A Markdown table of the rows that were measured.
pub fn table(figures: &Figures) -> String {
    let mut lines = vec![
        "| Figure | restamp | Reloader | Wave | Floor |".to_owned(),
        "|---|---|---|---|---|".to_owned(),
    ];
    for (figure, label) in ROWS {
        let cells = Who::ALL.map(|who| cell(*figure, &figures.samples(*figure, who)));
        if cells.iter().any(|cell| !cell.is_empty()) {
            lines.push(format!("| {label} | {} |", cells.join(" | ")));
        }
    }
    lines.join("\n") + "\n"
}

/// The median, and the range if there is one.
fn cell(figure: Figure, samples: &[f64]) -> String {
    if samples.is_empty() {
        return String::new();
    }
    if figure >= Figure::Install {
        let wrong = samples
            .iter()
            .zip(["needless", "missed"])
            .filter(|(count, _)| **count > 0.0);
        let wrong: Vec<_> = wrong.map(|(count, how)| format!("{count} {how}")).collect();
        return if wrong.is_empty() {
            "0".to_owned()
        } else {
            wrong.join(", ")
        };
    }
    let [low, median, high] = [0, 50, 100].map(|percent| number(percentile(samples, percent)));
    if low == high {
        median
    } else {
        format!("{median} ({low} to {high})")
    }
}

fn number(value: f64) -> String {
    if value.is_infinite() {
        return format!("over {} s", crate::neighbours::GIVE_UP.as_secs());
    }
    let decimals = if value == 0.0 {
        0
    } else {
        [100.0, 10.0]
            .iter()
            .filter(|limit| value.abs() < **limit)
            .count()
    };
    format!("{value:.decimals$}")
}
