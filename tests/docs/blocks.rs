//! Every block of shell, YAML or JSON parses, and the README's steps are run on real pods.

use std::process::Command;

use serde_json::Value;

use crate::page::{Page, expect_no_faults, sample};

fn syntax_errors(page: &Page) -> Vec<String> {
    let mut errors = Vec::new();
    for script in [page.blocks("sh"), page.typed()].concat() {
        let bash = Command::new("bash").args(["-n", "-c", &script]).output();
        let bash = bash.expect("bash is needed to check the shell blocks");
        // A here-document with no end is only a warning.
        if !bash.status.success() || !bash.stderr.is_empty() {
            errors.push(String::from_utf8_lossy(&bash.stderr).into_owned());
        }
    }
    for block in page.blocks("yaml") {
        let parsed = serde_saphyr::from_multiple::<Value>(&block);
        errors.extend(parsed.err().map(|error| error.to_string()));
    }
    for block in page.blocks("json") {
        let parsed = serde_json::from_str::<Value>(&block);
        errors.extend(parsed.err().map(|error| error.to_string()));
    }
    errors
}

#[test]
fn every_block_parses() {
    expect_no_faults(&Page::all(), syntax_errors);
}

#[test]
fn a_broken_block_is_noticed() {
    for block in ["sh\necho 'a", "console\n$ a |", "yaml\na: [b", "json\n{a}"] {
        let page = sample(&format!("```{block}\n```"));
        assert_eq!(syntax_errors(&page).len(), 1, "{block}");
    }
}

/// The scenario `tutorial` runs the tutorial's commands, and compares their output.
#[test]
fn the_readme_walks_through_a_part_of_the_tutorial() {
    let [readme, tutorial] =
        ["README.md", "docs/tutorial.md"].map(|path| Page::read(path).blocks("console").concat());
    assert!(readme.contains("RolledBack"));
    let mut rest = tutorial.lines();
    for line in readme.lines() {
        let is_found = rest.any(|other| other == line);
        assert!(
            is_found,
            "the tutorial lacks this, or has it earlier: {line}"
        );
    }
}
