//! Every `restamp` command line has a real command and real flags, going by `docs/cli.md`, which is generated.

use std::collections::BTreeMap;

use crate::page::{Page, expect_no_faults, sample};

/// The flags of other programs that the manual names without their command.
const FOREIGN: &str = "--api-versions --atomic --enable-alpha-plugins --rollback-on-failure --no-hooks --set \
    --build-arg --override-manager --post-renderer --stay --kind --tools --cases --restamp --shrink --enable-webhooks";

/// The flags under each heading of `docs/cli.md`, such as `restamp argocd sync`.
struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    fn read() -> Self {
        let mut sections = BTreeMap::new();
        for section in Page::read("docs/cli.md").text.split("\n## ").skip(1) {
            let mut lines = section.lines();
            let heading = lines.next().unwrap().to_owned();
            let mut flags = Vec::new();
            for line in lines {
                // The other cells of a row are prose, which may name the flags of other commands.
                let names = line.split(" | ").next().unwrap();
                let spans = names.split('`').filter(|span| span.starts_with('-'));
                flags.extend(spans.map(|span| name(span).to_owned()));
            }
            sections.insert(heading, flags);
        }
        Self(sections)
    }

    fn takes(&self, command: &str, flag: &str) -> bool {
        let has = |heading: &str, flag: &str| self.0[heading].iter().any(|known| known == flag);
        // A command lists the common flags that it takes by their long names alone.
        let long = match flag {
            "-n" => "--namespace",
            "-o" => "--output",
            other => other,
        };
        has(command, flag) || has(command, long) || has("Flags of every command", flag)
    }

    fn accept(&self, words: &[String]) -> bool {
        let mut flags = words
            .iter()
            .filter(|word| is_flag(word))
            .map(|word| name(word));
        match words.first().map(String::as_str) {
            Some("restamp") => {
                let line = words.join(" ") + " ";
                let mut commands = self.0.keys();
                match commands.find(|command| line.starts_with(&format!("{command} "))) {
                    Some(command) => flags.all(|flag| self.takes(command, flag)),
                    // Prose names a group of commands, such as `restamp flux`.
                    None => self.0.keys().any(|command| command.starts_with(&line)),
                }
            }
            Some(first) if first.starts_with("--") && is_flag(first) => {
                let ours = self.0.values().flatten().map(String::as_str);
                let mut known = ours.chain(FOREIGN.split(' '));
                known.any(|flag| flag == name(first))
            }
            _ => true,
        }
    }

    fn refused(&self, page: &Page) -> Vec<String> {
        let mut commands = page.commands();
        commands.retain(|words| !self.accept(words));
        commands.iter().map(|words| words.join(" ")).collect()
    }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.contains(char::is_alphabetic)
}

/// A flag without its value.
fn name(flag: &str) -> &str {
    flag.split([' ', '=', '[']).next().unwrap()
}

#[test]
fn every_command_and_flag_exists() {
    let flags = Flags::read();
    expect_no_faults(&Page::manual(), |page| flags.refused(page));
}

#[test]
fn an_unknown_command_or_flag_is_noticed() {
    let page = sample(
        "```sh\ncat | restamp check -f - --now\nrestamp argocd sync a -n b --prune\n```\n\
         `restamp statuses`, `restamp flux`, `--soak 1s`, `--sook`",
    );
    assert_eq!(
        Flags::read().refused(&page),
        ["restamp check -f - --now", "restamp statuses", "--sook"]
    );
}
