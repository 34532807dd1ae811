//! Commands, flags and environment variables.

use std::path::Path;

use regex::Regex;
use restamp_kit::Run;

use super::{List, assert_nothing_gone, lines, repository};
use crate::RESTAMP;

/// Each command in the help, and each flag with its short form, its variable and its choices.
pub fn list(binary: &Path) -> List {
    let mut list = List::new();
    let mut commands = vec!["restamp".to_owned()];
    let flag = Regex::new(r"^(?:(-\w), )?(--[\w-]+|[<\[]\S+)").unwrap();
    let variable = Regex::new(r"\[env: (\w+)").unwrap();
    let choices = Regex::new(r"\[possible values: ([^\]]+)\]").unwrap();
    while let Some(command) = commands.pop() {
        for (heading, entry) in help(binary, &command) {
            let first_word = entry.split(' ').next().unwrap();
            if heading == "Commands:" {
                if first_word != "help" {
                    commands.push(format!("{command} {first_word}"));
                }
                continue;
            }
            let Some(names) = flag.captures(&entry) else {
                continue;
            };
            // The placeholder of a positional argument is only wording.
            let name = if heading == "Arguments:" {
                "ARGUMENT"
            } else {
                &names[2]
            };
            let line = format!("{command} {name}");
            if let Some(short) = names.get(1) {
                list.insert(format!("{line} {}", short.as_str()));
            }
            if let Some(found) = variable.captures(&entry) {
                list.insert(format!("{line} ${}", &found[1]));
            }
            if let Some(found) = choices.captures(&entry) {
                list.extend(
                    found[1]
                        .split(", ")
                        .map(|choice| format!("{line}={choice}")),
                );
            }
            list.insert(line);
        }
        list.insert(command);
    }
    list
}

/// The entries of a command's short help, each under its heading and on one line.
fn help(binary: &Path, command: &str) -> Vec<(String, String)> {
    let run = Run::new(binary).args(command.split(' ').skip(1)).arg("-h");
    let mut entries: Vec<(String, String)> = Vec::new();
    let mut heading = "";
    let page = run.succeed().stdout;
    for line in page.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim();
        match line.len() - line.trim_start().len() {
            0 => heading = text,
            // A flag without a short form is indented by six, and wrapped text by more.
            1..=6 => entries.push((heading.to_owned(), text.to_owned())),
            _ => entries.last_mut().unwrap().1.extend([" ", text]),
        }
    }
    entries
}

/// The lines of `aliases.txt` that `binary` accepts. The help does not show these spellings.
pub fn aliases(binary: &Path) -> List {
    let mut list = lines("aliases.txt");
    list.retain(|line| {
        let run = Run::new(binary).args(line.split(' ').skip(1));
        run.arg("--help").output().status.success()
    });
    list
}

#[test]
fn no_command_or_flag_is_gone() {
    assert_nothing_gone("command-line.txt", &list(RESTAMP.as_ref()));
}

#[test]
fn no_alias_is_gone() {
    assert_nothing_gone("aliases.txt", &aliases(RESTAMP.as_ref()));
}

/// The binary cannot list these, so this shows only that the code names them.
#[test]
fn no_variable_without_a_flag_is_gone() {
    let mut named = lines("variables.txt");
    named.retain(|name| {
        // `migrate` names Reloader's variables without reading them.
        let grep = Run::new("grep").args(["-rqF", "--exclude-dir=migrate", &format!("\"{name}\"")]);
        grep.arg(repository().join("src")).output().status.success()
    });
    assert_nothing_gone("variables.txt", &named);
}
