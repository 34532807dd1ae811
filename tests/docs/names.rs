//! Every annotation, metric, variable, chart value and path that the manual names exists.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::Value;

use crate::page::{Page, expect_no_faults, files, repository, sample};

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |letter: char| letter.is_alphanumeric() || "_-./".contains(letter);
    let words = text.split(move |letter| !is_part(letter));
    words.map(|word| word.trim_end_matches('.'))
}

/// Every word in the files below these directories.
fn vocabulary(directories: &[&str]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for directory in directories {
        for path in files(&repository().join(directory)) {
            let bytes = fs::read(path).unwrap();
            found.extend(words(&String::from_utf8_lossy(&bytes)).map(str::to_owned));
        }
    }
    found
}

fn unknown_names(page: &Page, known: &BTreeSet<String>) -> Vec<String> {
    let is_name = |word: &&str| {
        let prefixes = ["restamp.dev/", "restamp_", "RESTAMP_"];
        let mut rests = prefixes
            .iter()
            .filter_map(|prefix| word.strip_prefix(prefix));
        rests.any(|rest| !rest.is_empty())
    };
    let is_known = |name: &str| {
        // The code names a metric without the prefix of its registry, and without the suffix of its type.
        let metric = name.trim_start_matches("restamp_");
        let metric = metric.trim_end_matches("_total").trim_end_matches("_info");
        known.contains(name) || known.contains(metric)
    };
    let unknown = words(&page.text)
        .filter(is_name)
        .filter(|name| !is_known(name));
    unknown.map(str::to_owned).collect()
}

/// A chart value follows `--set`, or is a dotted name that begins with a key of `values.yaml`.
fn unknown_values(page: &Page) -> Vec<String> {
    let chart = fs::read_to_string(repository().join("manifests/chart/values.yaml")).unwrap();
    let chart: Value = serde_saphyr::from_str(&chart).unwrap();
    let mut unknown = Vec::new();
    for command in page.commands() {
        for (at, word) in command.iter().enumerate() {
            let key = word.split(['=', ':']).next().unwrap();
            let is_set = at > 0 && command[at - 1] == "--set";
            let is_dotted = key
                .split_once('.')
                .is_some_and(|(top, rest)| chart.get(top).is_some() && rest != "rs");
            let pointer = format!("/{}", key.replace('.', "/"));
            if (is_set || is_dotted) && chart.pointer(&pointer).is_none() {
                unknown.push(key.to_owned());
            }
        }
    }
    unknown
}

/// A path begins with a directory of the repository, or is the end of a Rust file's path.
fn unknown_paths(page: &Page) -> Vec<String> {
    let root = repository();
    let sources = files(&root);
    let is_missing = |word: &&str| {
        if Path::new(word)
            .extension()
            .is_some_and(|ending| ending == "rs")
        {
            return !sources.iter().any(|source| source.ends_with(word));
        }
        let top = word.split_once('/').map_or("", |(top, _)| top);
        let is_ours = !["", ".", "..", "target"].contains(&top) && root.join(top).is_dir();
        is_ours && !root.join(word).exists()
    };
    let code = page.commands().concat().join(" ");
    words(&code).filter(is_missing).map(str::to_owned).collect()
}

#[test]
fn every_annotation_metric_and_variable_exists() {
    let known = vocabulary(&["src", "benches", "tests/cluster", "tests/kit"]);
    expect_no_faults(&Page::manual(), |page| unknown_names(page, &known));
}

#[test]
fn every_chart_value_exists() {
    expect_no_faults(&Page::manual(), unknown_values);
}

#[test]
fn every_path_exists() {
    expect_no_faults(&Page::manual(), unknown_paths);
}

#[test]
fn an_unknown_name_is_noticed() {
    let page = sample(
        "`restamp.dev/soak` `restamp.dev/sook` `restamp_restarts_total` `restamp_restorts_total` \
         `--set replicas=1` `pinning.enabled=false` `pinning.on` `tests/e2e/run` `tests/e2e/walk` `plan/none.rs`",
    );
    assert_eq!(
        unknown_names(&page, &vocabulary(&["src"])),
        ["restamp.dev/sook", "restamp_restorts_total"]
    );
    assert_eq!(unknown_values(&page), ["replicas", "pinning.on"]);
    assert_eq!(unknown_paths(&page), ["tests/e2e/walk", "plan/none.rs"]);
}
