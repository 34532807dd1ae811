//! Slips that a parser reports as something else, or not at all: characters that cannot be seen, and comments of the
//! wrong language. Text that was pasted from a web page, a chat or a terminal has them.

use super::Fault;

/// What to say of a character that is hard to see in an editor.
fn unseen(character: char) -> Option<String> {
    let (name, remedy) = match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "use a plain space"),
        '\u{2000}'..='\u{200a}' | '\u{205f}' | '\u{3000}' => {
            ("a typographic space", "use a plain space")
        }
        '\u{feff}' => ("a byte order mark", "remove it"),
        '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' => {
            ("an invisible character", "remove it")
        }
        '\t' | '\n' | '\r' => return None,
        _ if character.is_control() => ("a control character", "remove it"),
        _ => return None,
    };
    Some(format!("{name} (U+{:04X}); {remedy}", u32::from(character)))
}

fn curly_quote(text: &str) -> Option<String> {
    text.starts_with(['\u{201c}', '\u{201d}', '\u{201e}', '\u{2018}', '\u{2019}'])
        .then(|| "a curly quote; use a straight one".to_owned())
}

/// The slip in unquoted YAML. An unseen character within a word is left alone, since prose has those on purpose.
pub(super) fn in_plain_text(text: &str) -> Option<String> {
    if text.starts_with("// ") || text.starts_with("/* ") {
        return Some(
            "a comment that begins with /; YAML's begin with #, and JSON has none".to_owned(),
        );
    }
    let after_colon = text.split(':').skip(1).map(|rest| rest.chars().next());
    let first = text.strip_prefix('-').unwrap_or(text).chars().next();
    let ends = [first, text.chars().next_back()];
    ends.into_iter()
        .chain(after_colon)
        .flatten()
        .find_map(unseen)
}

/// The slip that most likely made YAML fail on `line`. A parser may notice one a line early, or many lines late.
pub(super) fn near_yaml_error(text: &str, line: usize) -> Option<Fault> {
    let slip = |(index, whole): (usize, &str)| {
        let (number, content) = (index + 1, whole.trim_matches([' ', '\t']));
        let indentation = &whole[..whole.len() - whole.trim_start_matches([' ', '\t']).len()];
        let is_near = number.abs_diff(line) <= 1;
        let cause = if whole.starts_with("<<<<<<< ") {
            Some("the marker of a merge conflict; resolve it".to_owned())
        } else if whole.starts_with("```") {
            Some("a Markdown code fence; remove it".to_owned())
        } else if is_near && indentation.contains('\t') {
            Some("a tab in its indentation; use spaces".to_owned())
        } else if content.starts_with('#') {
            None
        } else {
            let on_the_line = || content.chars().filter(|_| number == line).find_map(unseen);
            let quoted = || curly_quote(content.split_once(": ").filter(|_| is_near)?.1);
            in_plain_text(content).or_else(on_the_line).or_else(quoted)
        };
        Some((number, cause?))
    };
    let slips = text.lines().enumerate().take(line + 1).filter_map(slip);
    slips.min_by_key(|(number, _)| number.abs_diff(line))
}

/// The slip at the place where JSON failed.
pub(super) fn at_json_error(text: &str, error: &serde_json::Error) -> Option<String> {
    let lines = text
        .split_inclusive('\n')
        .take(error.line().checked_sub(1)?);
    let offset = lines.map(str::len).sum::<usize>() + error.column().checked_sub(1)?;
    let rest = text.get(offset..)?;
    if rest.starts_with("//") || rest.starts_with("/*") {
        return Some("a comment, which JSON does not allow; remove it".to_owned());
    }
    unseen(rest.chars().next()?).or_else(|| curly_quote(rest))
}
