//! Colour and questions, which only a terminal gets.

use std::io::{self, IsTerminal, Write};

use anyhow::{bail, ensure};

use crate::cli::output;

/// Prints lines for a person, those of a diff in colour.
pub fn print_diff(text: &str) -> anyhow::Result<()> {
    let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if unwanted || !io::stdout().is_terminal() {
        return output::print(text);
    }
    let paint = |line: &str| match line
        .trim_start()
        .bytes()
        .next()
        .filter(|_| line.starts_with("    ") && !line.starts_with("     "))
    {
        Some(b'-') => format!("\x1b[31m{line}\x1b[0m"),
        Some(b'+') => format!("\x1b[32m{line}\x1b[0m"),
        Some(b'@') => format!("\x1b[36m{line}\x1b[0m"),
        _ => line.to_owned(),
    };
    output::print_raw(
        &output::printable(text)
            .lines()
            .map(paint)
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

/// Goes on only if the user says yes, here or with `--yes`.
pub fn confirm(yes: bool, question: &str) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        bail!("nothing was changed: there is no terminal to ask on, so pass --yes to go ahead");
    }
    write!(io::stderr(), "{} [y/N] ", output::printable(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
        "cancelled; nothing was changed"
    );
    Ok(())
}
