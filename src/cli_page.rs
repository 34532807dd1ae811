//! Writes `docs/cli.md` from the flags, and fails when that page is stale.

use std::{collections::BTreeMap, fmt::Write, fs};

use clap::{Arg, ArgAction, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
const REWRITE: &str = "RESTAMP_REWRITE=1 cargo test --bin restamp";
/// A flag that this many commands have is described once, under "Common flags".
const COMMON: usize = 6;

const INTRODUCTION: &str = "\
# Commands and flags

This page is generated from the flags, and `restamp COMMAND --help` says the same. Where a variable stands under a flag,
either will do, and the flag wins. The [reference](reference.md#commands) has the form of a target, and the exit codes.
";

#[test]
fn the_page_is_fresh() {
    let mut program = crate::Arguments::command().disable_help_subcommand(true);
    program.build();
    let fresh = page(&program);
    if std::env::var_os("RESTAMP_REWRITE").is_some() {
        fs::write(PAGE, &fresh).unwrap();
    }
    let stored = fs::read_to_string(PAGE).unwrap();
    let diff = similar::TextDiff::from_lines(&stored, &fresh);
    assert!(
        stored == fresh,
        "docs/cli.md is stale; run `{REWRITE}`\n{}",
        diff.unified_diff().context_radius(0)
    );
}

fn page(program: &Command) -> String {
    let commands = runnable(program);
    let mut page = format!("<!-- Do not edit. To rewrite: {REWRITE} -->\n{INTRODUCTION}");

    page += "\n| Command | What it does |\n|---|---|\n";
    for command in &commands {
        let name = command.get_bin_name().unwrap();
        let (anchor, about) = (name.replace(' ', "-"), about(command));
        writeln!(page, "| [`{name}`](#{anchor}) | {about} |").unwrap();
    }

    page += "\n## Flags of every command\n";
    page += &table(flags(program).map(row));

    let common = common_rows(&commands);
    page += "\n## Common flags\n\nEach command below says which of these it takes.\n";
    page += &table(common.iter().cloned());

    for command in &commands {
        page += &section(command, &common);
    }
    page
}

/// The commands that have no subcommand of their own, in the order of the help.
fn runnable(command: &Command) -> Vec<&Command> {
    if !command.has_subcommands() {
        return vec![command];
    }
    let shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
    shown.flat_map(runnable).collect()
}

fn common_rows(commands: &[&Command]) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for flag in commands.iter().flat_map(|command| own_flags(command)) {
        if let Some(name) = flag.get_long() {
            *counts.entry((name, row(flag))).or_insert(0) += 1;
        }
    }
    counts.retain(|_, count| *count >= COMMON);
    counts.into_keys().map(|(_, row)| row).collect()
}

fn section(command: &Command, common: &[String]) -> String {
    let usage = command.clone().render_usage().to_string();
    let mut text = format!(
        "\n## {}\n\n{}.\n\n```text\n{}\n```\n",
        command.get_bin_name().unwrap(),
        about(command),
        usage.trim_start_matches("Usage: ")
    );

    let (shared, own): (Vec<_>, Vec<_>) =
        own_flags(command).partition(|flag| common.contains(&row(flag)));
    let mut groups: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
    for flag in own {
        let group = groups.entry(flag.get_help_heading()).or_default();
        group.push(row(flag));
    }
    for (heading, rows) in groups {
        if let Some(heading) = heading {
            writeln!(text, "\n### {heading}").unwrap();
        }
        text += &table(rows);
    }

    if !shared.is_empty() {
        let names = shared.iter().filter_map(|flag| flag.get_long());
        let names: Vec<_> = names.map(|name| format!("`--{name}`")).collect();
        let names = names.join(", ");
        writeln!(text, "\n[Common flags](#common-flags): {names}.").unwrap();
    }
    if let Some(note) = command.get_after_help() {
        writeln!(text, "\n{}", markdown(&note.to_string())).unwrap();
    }
    text
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_help = |flag: &Arg| matches!(flag.get_action(), ArgAction::Help | ArgAction::Version);
    let all = command.get_arguments();
    all.filter(move |flag| !flag.is_hide_set() && !is_help(flag))
}

fn own_flags(command: &Command) -> impl Iterator<Item = &Arg> {
    flags(command).filter(|flag| !flag.is_global_set())
}

fn table(rows: impl IntoIterator<Item = String>) -> String {
    let rows: String = rows.into_iter().collect();
    format!("\n| Flag | Default | Meaning |\n|---|---|---|\n{rows}")
}

fn row(flag: &Arg) -> String {
    let short = flag.get_short().map(|short| format!("`-{short}`, "));
    let mut name = format!("{}`{flag}`", short.unwrap_or_default());
    if let Some(variable) = flag.get_env() {
        write!(name, "<br>`{}`", variable.display()).unwrap();
    }
    let cells = [name, default(flag), meaning(flag)].map(|cell| cell.replace('|', "\\|"));
    format!("| {} |\n", cells.join(" | "))
}

fn default(flag: &Arg) -> String {
    let values = flag.get_default_values().iter();
    let values: Vec<_> = values.map(|value| value.to_string_lossy()).collect();
    if values.is_empty() || !flag.get_action().takes_values() {
        return String::new();
    }
    format!("`{}`", values.join(","))
}

fn meaning(flag: &Arg) -> String {
    let help = flag.get_long_help().or(flag.get_help());
    let help = markdown(&help.cloned().unwrap_or_default().to_string());

    let mut choices = Vec::new();
    for value in flag.get_possible_values() {
        let name = value.get_name();
        match value.get_help() {
            _ if value.is_hide_set() => {}
            Some(help) => choices.push(format!("<br>`{name}`: {}", markdown(&help.to_string()))),
            None => choices.push(format!(" `{name}`")),
        }
    }
    if choices.is_empty() {
        return help;
    }
    let choices = choices.join(",").replace(",<br>", "<br>");
    let stop = if help.is_empty() { "" } else { ". " };
    format!("{}{stop}Values:{choices}", help.trim_end_matches('.'))
}

fn about(command: &Command) -> String {
    markdown(&command.get_about().unwrap().to_string())
}

/// Puts help on one line, and keeps Markdown from taking a `*` or a `<` outside backquotes for markup.
fn markdown(help: &str) -> String {
    let line = help.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut parts: Vec<_> = line.split('`').map(str::to_owned).collect();
    for prose in parts.iter_mut().step_by(2) {
        *prose = prose.replace('*', "\\*").replace('<', "\\<");
    }
    parts.join("`")
}
