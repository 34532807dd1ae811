//! What an apply did or would do, as text, Markdown or JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{
    item::{Item, Key},
    request::Expect,
};
use crate::cli::output;

const MAX_PREVIEW: u64 = 512 << 20;

/// A workload that the release restarts.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    #[serde(flatten)]
    pub key: Key,
    pub in_files: bool,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Created,
    Configured,
    Unchanged,
    Failed,
    NotApplied,
    Unknown,
}

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    key: Key,
    file: String,
    /// What the cluster had, if that could be read.
    seen: Option<Expect>,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    pub warnings: Vec<String>,
}

impl Entry {
    pub fn new(item: &Item, seen: Option<Expect>) -> Self {
        let (key, file) = (item.key.clone(), item.place.to_string());
        Self {
            key,
            file,
            seen,
            action: Action::NotApplied,
            error: None,
            diff: None,
            warnings: Vec::new(),
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub dry_run: bool,
    pub objects: Vec<Entry>,
    pub restarts: Vec<Restart>,
    pub warnings: BTreeSet<String>,
}

/// What a saved preview saw of each object.
pub fn versions(path: &Path) -> anyhow::Result<BTreeMap<Key, Expect>> {
    #[derive(Deserialize)]
    struct Saved {
        objects: Vec<Seen>,
    }
    #[derive(Deserialize)]
    struct Seen {
        #[serde(flatten)]
        key: Key,
        seen: Option<Expect>,
    }
    // The parser's message would quote the file, which may be a Secret given here by mistake.
    let saved: Saved = serde_json::from_reader(BufReader::new(File::open(path)?.take(MAX_PREVIEW)))
        .map_err(|error| {
            anyhow::anyhow!(
                "line {}: this is not what --save-preview writes",
                error.line()
            )
        })?;
    Ok(saved
        .objects
        .into_iter()
        .filter_map(|object| Some((object.key, object.seen?)))
        .collect())
}

impl Report {
    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        let printed = match format {
            Format::Text => output::print(&self.text().join("\n")),
            Format::Markdown => output::print(&self.markdown().join("\n")),
            Format::Json => output::print_raw(&serde_json::to_string_pretty(self)?),
        };
        if format == Format::Text {
            self.all_warnings()
                .for_each(|warning| output::warn(&warning));
        }
        for error in self.errors().chain(self.shortfall()) {
            output::note(&format!("error: {error}"));
        }
        printed
    }

    fn action(&self, entry: &Entry) -> &'static str {
        match (entry.action, self.dry_run) {
            (Action::Created, true) => "would be created",
            (Action::Created, false) => "created",
            (Action::Configured, true) => "would be configured",
            (Action::Configured, false) => "configured",
            (Action::Unchanged, _) => "unchanged",
            (Action::Failed, true) => "would fail",
            (Action::Failed, false) => "failed",
            (Action::NotApplied, _) => "not applied",
            (Action::Unknown, _) => "may or may not have been applied",
        }
    }

    fn errors(&self) -> impl Iterator<Item = String> {
        self.objects.iter().filter_map(|entry| {
            Some(format!(
                "{}: {}: {}",
                entry.file,
                entry.key,
                entry.error.as_ref()?
            ))
        })
    }

    fn all_warnings(&self) -> impl Iterator<Item = String> {
        let of = |entry: &Entry| {
            entry
                .warnings
                .iter()
                .map(|text| format!("{}: {text}", entry.key))
                .collect::<Vec<_>>()
        };
        self.objects
            .iter()
            .flat_map(of)
            .chain(self.warnings.iter().cloned())
    }

    /// How far a failed apply came.
    fn shortfall(&self) -> Option<String> {
        self.errors().next().filter(|_| !self.dry_run)?;
        let count = |actions: &[Action]| {
            self.objects
                .iter()
                .filter(|entry| actions.contains(&entry.action))
                .count()
        };
        let (applied, all) = (
            count(&[Action::Created, Action::Configured, Action::Unchanged]),
            self.objects.len(),
        );
        Some(match (applied, count(&[Action::Unknown])) {
            (0, 0) => "nothing was applied".to_owned(),
            (_, 0) => format!("only {applied} of {all} objects were applied"),
            (_, unknown) => {
                format!("{applied} of {all} objects were applied, and {unknown} may have been")
            }
        })
    }

    fn heading(&self) -> &'static str {
        if self.dry_run {
            "Workloads that would restart"
        } else {
            "Workloads that restart"
        }
    }

    fn reason(restart: &Restart) -> String {
        format!(
            "{}{}",
            restart.reason,
            if restart.in_files {
                ""
            } else {
                " (it is not in the files)"
            }
        )
    }

    fn text(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for entry in &self.objects {
            lines.push(format!("{}: {}", entry.key, self.action(entry)));
            lines.extend(entry.diff.clone());
        }
        if !self.restarts.is_empty() {
            lines.push(format!("\n{}:", self.heading()));
            lines.extend(
                self.restarts
                    .iter()
                    .map(|restart| format!("  {}: {}", restart.key, Self::reason(restart))),
            );
        } else if self.dry_run {
            lines.push("\nNo restart is foreseen.".to_owned());
        }
        lines
    }

    fn markdown(&self) -> Vec<String> {
        let mut lines = vec![format!("### {}\n", self.heading())];
        if self.restarts.is_empty() {
            lines.push("No restart is foreseen.".to_owned());
        } else {
            lines.push("| Workload | Why |\n|---|---|".to_owned());
            let row = |restart: &Restart| {
                format!(
                    "| {} | {} |",
                    inline(&restart.key.to_string()),
                    inline(&Self::reason(restart))
                )
            };
            lines.extend(self.restarts.iter().map(row));
        }
        let errors: Vec<_> = self.errors().chain(self.shortfall()).collect();
        for (title, notes) in [
            ("Errors", errors),
            ("Warnings", self.all_warnings().collect()),
        ] {
            lines.extend((!notes.is_empty()).then(|| format!("\n### {title}\n")));
            lines.extend(notes.iter().map(|note| format!("- {}", inline(note))));
        }
        lines.push("\n### Changes".to_owned());
        let (unchanged, changed): (Vec<_>, Vec<_>) = self
            .objects
            .iter()
            .partition(|entry| entry.action == Action::Unchanged);
        for entry in changed {
            lines.push(format!(
                "\n**{}** {}",
                inline(&entry.key.to_string()),
                self.action(entry)
            ));
            if let Some(diff) = &entry.diff {
                // Longer than any run of backticks inside, so that no config can end the block.
                let longest = diff
                    .split(|character| character != '`')
                    .map(str::len)
                    .max()
                    .unwrap_or_default();
                let fence = "`".repeat(longest.max(2) + 1);
                lines.push(format!("\n{fence}diff\n{diff}{fence}"));
            }
        }
        lines.push(format!("\nUnchanged objects: {}", unchanged.len()));
        lines
    }
}

/// Text that stays text on one line of Markdown, even in a table.
fn inline(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        escaped.extend("\\`*_[]<>|&~#@!$".contains(character).then_some('\\'));
        escaped.push(if character == '\n' { ' ' } else { character });
    }
    escaped
}
