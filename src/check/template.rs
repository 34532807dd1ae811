//! Placeholders that something fills in before the app reads the file.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// No pattern can run past the next opening of its own kind, so finding all of them takes linear time.
const PLACEHOLDERS: [&str; 9] = [
    r"\{\{[^{}]*\}\}",
    r"\{[%#][^{}]*[%#]\}",
    r"<%[^<]*?%>",
    r"\$\{[^{}]*\}",
    r"\$\([^()]*\)",
    r"\$[A-Za-z_][A-Za-z0-9_]*",
    r"__[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*__",
    r"%[A-Za-z_][A-Za-z0-9_.:()]*%",
    r"@[A-Za-z_][A-Za-z0-9_.-]*@",
];

#[expect(clippy::expect_used, reason = "the patterns are constants")]
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&PLACEHOLDERS.join("|")).expect("the patterns are valid"));

/// `text` with digits in place of its placeholders, or `None` if it has none. Everything else keeps its line and column.
///
/// Digits are a valid value in every format, in a string or outside one. A line with only placeholders is left empty,
/// since it is most likely a condition or a loop.
pub(super) fn fill(text: &str) -> Option<String> {
    const BLANK: &str = "\0";

    if !PLACEHOLDER.is_match(text) {
        return None;
    }
    let blanked = PLACEHOLDER.replace_all(text, |found: &Captures<'_>| {
        found[0].replace(|character| character != '\n', BLANK)
    });
    let mut filled = String::with_capacity(text.len());
    for line in blanked.split_inclusive('\n') {
        if line.contains(BLANK) && line.replace(BLANK, "").trim().is_empty() {
            filled.push('\n');
        } else {
            filled.push_str(&line.replace(BLANK, "1"));
        }
    }
    Some(filled)
}
