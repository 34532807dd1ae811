//! The table, and the targets that it judges the figures by.

use crate::figures::{Figure, Figures, Who, percentile};

/// `None` if a figure that it needs was not measured.
type Judge = fn(&Figures, Figure) -> Option<bool>;

struct Row(Figure, &'static str, &'static str, Option<Judge>);

const LIGHT: &str = "1/20 of the lighter peer's, and 30";
const NONE: &str = "none needless or missed";

const ROWS: &[Row] = &[
    Row(
        Figure::Memory,
        "Peak memory, large (MiB)",
        LIGHT,
        Some(light),
    ),
    Row(
        Figure::MemoryAdopting,
        "The same, while adopting (MiB)",
        LIGHT,
        Some(light),
    ),
    Row(
        Figure::MemoryBloated,
        "The same, unused sources ten times bigger (MiB)",
        "within 5%",
        Some(not_grown),
    ),
    Row(
        Figure::MemoryTenth,
        "Peak memory, a tenth of large (MiB)",
        "large takes 10 times at most",
        Some(linear),
    ),
    Row(
        Figure::Start,
        "Start until all are checked, large (s)",
        "no slower than Wave",
        Some(ahead_of_wave),
    ),
    Row(
        Figure::StartTenth,
        "The same, a tenth of large (s)",
        "large takes 10 times at most",
        Some(linear),
    ),
    Row(
        Figure::EditMedian,
        "One edit to its patch, p50 (ms)",
        "ahead of both",
        Some(ahead_of_both),
    ),
    Row(
        Figure::EditTail,
        "One edit to its patch, p99 (ms)",
        "ahead of both",
        Some(ahead_of_both),
    ),
    Row(
        Figure::FanOut,
        "One source with 500 readers (s)",
        "1/10 of Reloader's, ahead of Wave, 1.25 times the floor",
        Some(fans_out),
    ),
    Row(
        Figure::UnusedCalls,
        "200 edits a second to unused sources: API calls",
        "none",
        Some(zero),
    ),
    Row(
        Figure::UnusedCpu,
        "The same: CPU (% of a core)",
        "1/5 of the lighter peer's",
        Some(frugal),
    ),
    Row(
        Figure::ReviewRate,
        "Unchanged template: reviews per CPU second",
        "5 times Wave's",
        Some(reviews_cheaply),
    ),
    Row(
        Figure::ReviewTail,
        "The same: p99 at 500 a second (ms)",
        "under 1",
        Some(under_one),
    ),
    Row(
        Figure::Stamping,
        "Stamping five sources adds (ms)",
        "1.5 times the floor",
        Some(near_floor),
    ),
    Row(
        Figure::PodStep,
        "The pod step: p99 at 500 a second (ms)",
        "under 1",
        Some(under_one),
    ),
    Row(
        Figure::SourceStatus,
        "`status` on one source among 3,000 workloads: CPU (s)",
        "under 1",
        Some(under_one),
    ),
    Row(
        Figure::PinnedRelease,
        "Pinning five changed sources adds (ms)",
        "1.5 times the floor",
        Some(near_floor),
    ),
    Row(
        Figure::MemoryRestarted,
        "Peak memory, large, once all have been restarted (MiB)",
        "",
        None,
    ),
    Row(
        Figure::MemoryPinned,
        "The same, with all pinned (MiB)",
        "within 10%",
        Some(pins_lightly),
    ),
    Row(
        Figure::SoakMemory,
        "Soak: growth of memory (%)",
        "within 5",
        Some(flat),
    ),
    Row(
        Figure::SoakDescriptors,
        "Soak: growth of descriptors (%)",
        "within 5",
        Some(flat),
    ),
    Row(
        Figure::SoakSeries,
        "Soak: growth of metric series (%)",
        "none",
        Some(zero),
    ),
    Row(
        Figure::Install,
        "Wrong restarts of 10: install",
        NONE,
        Some(zero),
    ),
    Row(
        Figure::Release,
        "A Helm release of image and Secret",
        NONE,
        Some(zero),
    ),
    Row(
        Figure::UnusedKey,
        "An edit to an unused key",
        NONE,
        Some(zero),
    ),
    Row(
        Figure::Downtime,
        "An edit during downtime",
        NONE,
        Some(zero),
    ),
    Row(
        Figure::RecreatedSame,
        "A Secret recreated as it was",
        NONE,
        Some(zero),
    ),
    Row(
        Figure::RecreatedChanged,
        "A Secret recreated with a new value",
        NONE,
        Some(zero),
    ),
    Row(
        Figure::InstallSyncing,
        "Install, with `--sync-after-restart`",
        "",
        None,
    ),
    Row(
        Figure::DowntimeSyncing,
        "Downtime, with `--sync-after-restart`",
        "",
        None,
    ),
];

fn ours(figures: &Figures, figure: Figure) -> Option<f64> {
    figures.median(figure, Who::Restamp)
}

/// Ours as a multiple of another's.
fn times(figures: &Figures, figure: Figure, other: Who) -> Option<f64> {
    Some(ours(figures, figure)? / figures.median(figure, other)?)
}

fn better_peer(figures: &Figures, figure: Figure) -> Option<f64> {
    Some(
        figures
            .median(figure, Who::Reloader)?
            .min(figures.median(figure, Who::Wave)?),
    )
}

fn light(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(ours(figures, figure)? <= (better_peer(figures, Figure::Memory)? / 20.0).min(30.0))
}

fn not_grown(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(ours(figures, figure)? <= 1.05 * ours(figures, Figure::Memory)?)
}

fn pins_lightly(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(ours(figures, figure)? < 1.1 * ours(figures, Figure::MemoryRestarted)?)
}

fn linear(figures: &Figures, tenth: Figure) -> Option<bool> {
    let whole = if tenth == Figure::StartTenth {
        Figure::Start
    } else {
        Figure::Memory
    };
    Some(ours(figures, whole)? <= 10.0 * ours(figures, tenth)?)
}

fn ahead_of_wave(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(times(figures, figure, Who::Wave)? <= 1.0)
}

fn ahead_of_both(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(ours(figures, figure)? < better_peer(figures, figure)?)
}

fn fans_out(figures: &Figures, figure: Figure) -> Option<bool> {
    let [reloader, wave, floor] =
        [Who::Reloader, Who::Wave, Who::Floor].map(|who| times(figures, figure, who));
    Some((reloader? <= 0.1) & (wave? < 1.0) & (floor? <= 1.25))
}

fn zero(figures: &Figures, figure: Figure) -> Option<bool> {
    ours(figures, figure).map(|_| {
        figures
            .samples(figure, Who::Restamp)
            .iter()
            .all(|sample| *sample == 0.0)
    })
}

fn frugal(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(ours(figures, figure)? <= better_peer(figures, figure)? / 5.0)
}

fn reviews_cheaply(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(times(figures, figure, Who::Wave)? >= 5.0)
}

fn under_one(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(ours(figures, figure)? < 1.0)
}

fn near_floor(figures: &Figures, figure: Figure) -> Option<bool> {
    Some(times(figures, figure, Who::Floor)? <= 1.5)
}

fn flat(figures: &Figures, figure: Figure) -> Option<bool> {
    ours(figures, figure).map(|_| {
        figures
            .samples(figure, Who::Restamp)
            .iter()
            .all(|growth| *growth <= 5.0)
    })
}

/// A Markdown table of the rows that were measured.
pub fn table(figures: &Figures) -> String {
    let mut lines = vec![
        "| Figure | restamp | Reloader | Wave | Floor | Careful floor | Target | Result |"
            .to_owned(),
        "|---|---|---|---|---|---|---|---|".to_owned(),
    ];
    for Row(figure, label, target, judge) in ROWS {
        let cells = Who::ALL.map(|who| cell(*figure, &figures.samples(*figure, who)));
        let result = match judge.map(|judge| judge(figures, *figure)) {
            None => "",
            Some(None) => "not judged",
            Some(Some(true)) => "met",
            Some(Some(false)) => "**missed**",
        };
        if cells.iter().any(|cell| !cell.is_empty()) {
            lines.push(format!(
                "| {label} | {} | {target} | {result} |",
                cells.join(" | ")
            ));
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
