//! What the released build offered and stored must still be there. `tests/released` holds what was captured from it.
//!
//! Each list is made by a function that takes a binary, so the released build and today's are asked in the same way.

mod capture;
mod chart;
mod command_line;
mod output;
mod servers;
mod stored;

use std::{collections::BTreeSet, fs, path::PathBuf};

use restamp_kit::Value;

/// Parts of the interface, one to a line.
type List = BTreeSet<String>;

fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/released").join(name)
}

fn lines(name: &str) -> List {
    let text = fs::read_to_string(fixture(name)).unwrap();
    assert!(!text.is_empty(), "tests/released/{name} is empty");
    text.lines().map(str::to_owned).collect()
}

/// Fails if a line of the released list is not in today's. Today's may have more.
#[track_caller]
fn assert_nothing_gone(name: &str, today: &List) {
    let gone: Vec<_> = lines(name).difference(today).cloned().collect();
    assert!(
        gone.is_empty(),
        "these lines of tests/released/{name} were released, and are gone:\n{}",
        gone.join("\n")
    );
}

/// The path of every field in `value`, such as `PREFIX.items[].name`.
fn fields(prefix: &str, value: &Value) -> List {
    let mut list = List::new();
    for (key, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{prefix}.{key}");
        list.extend(fields(&path, inner));
        list.insert(path);
    }
    for inner in value.as_array().into_iter().flatten() {
        list.extend(fields(&format!("{prefix}[]"), inner));
    }
    list
}
