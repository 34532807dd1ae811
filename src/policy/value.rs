//! Reading annotation and flag values kindly, and naming the nearest valid one when that fails.

use std::{fmt::Write, time::Duration};

/// Long enough for any sensible wait, and short enough that adding it to a time cannot overflow.
const MAX_DURATION: Duration = Duration::from_hours(366 * 24);
const TRUE: [&str; 3] = ["true", "yes", "on"];
const FALSE: [&str; 3] = ["false", "no", "off"];

/// `text` in quotes, escaped and cut short, so that it is safe in a warning, an Event and a terminal.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!(
        "{shown:?}{}",
        if shown.len() < text.len() { "..." } else { "" }
    )
}

/// Without surrounding space and trailing commas.
pub fn tidy(text: &str) -> &str {
    text.trim_start()
        .trim_end_matches(|c: char| c == ',' || c.is_whitespace())
}

pub fn nearest<'a>(text: &str, valid: impl IntoIterator<Item = &'a str>) -> &'a str {
    let text = text.chars().take(64).collect::<String>().to_lowercase();
    valid
        .into_iter()
        .min_by_key(|valid| strsim::damerau_levenshtein(&text, valid))
        .unwrap_or_default()
}

/// The position of `text` among `valid`, in any letter case.
pub fn choice(text: &str, valid: &[&str]) -> Result<usize, String> {
    let word = tidy(text);
    valid
        .iter()
        .position(|valid| valid.eq_ignore_ascii_case(word))
        .ok_or_else(|| {
            format!(
                "{} is not valid; did you mean {:?}?",
                quote(text),
                nearest(word, valid.iter().copied())
            )
        })
}

pub fn boolean(text: &str) -> Result<bool, String> {
    let among = |words: &[&str]| {
        words
            .iter()
            .any(|word| word.eq_ignore_ascii_case(tidy(text)))
    };
    if among(&TRUE) || among(&FALSE) {
        return Ok(among(&TRUE));
    }
    let meant =
        tidy(text) != "0" && TRUE.contains(&nearest(tidy(text), TRUE.into_iter().chain(FALSE)));
    Err(format!(
        "{} is not valid; did you mean \"{meant}\"?",
        quote(text)
    ))
}

/// The entries of a list separated by commas or white space.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|entry| !entry.is_empty())
}

/// A duration as Go writes it, such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let compact = tidy(text)
        .split_whitespace()
        .collect::<String>()
        .to_lowercase();
    match go_duration(&compact) {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err(format!("{} is longer than a year", quote(text))),
        None => Err(
            match guess_duration(&compact).filter(|guess| *guess <= MAX_DURATION) {
                Some(guess) => format!(
                    "{} is not a duration; did you mean \"{}\"?",
                    quote(text),
                    show_duration(guess)
                ),
                None => format!(
                    "{} is not a duration such as \"90s\" or \"1h30m\"",
                    quote(text)
                ),
            },
        ),
    }
}

fn go_duration(text: &str) -> Option<Duration> {
    let parsed: kube::core::Duration = text.parse().ok()?;
    (!text.is_empty() && !parsed.is_negative()).then(|| parsed.into())
}

/// What somebody who wrote `30`, `5min` or `2 days` meant.
fn guess_duration(text: &str) -> Option<Duration> {
    let text = text.trim_start_matches('-');
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].chars().next() {
        None | Some('s') => 1,
        Some('m') => 60,
        Some('h') => 3600,
        Some('d') => 86_400,
        Some(_) => return None,
    };
    Some(Duration::from_secs(
        u64::from(digits.parse::<u16>().ok()?) * unit,
    ))
}

/// The shortest form that [`duration`] reads back.
pub fn show_duration(duration: Duration) -> String {
    let (seconds, millis) = (duration.as_secs(), u64::from(duration.subsec_millis()));
    let parts = [
        (seconds / 3600, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
        (millis, "ms"),
    ];
    let mut text = String::new();
    for (count, unit) in parts.into_iter().filter(|(count, _)| *count > 0) {
        let _ = write!(text, "{count}{unit}");
    }
    if text.is_empty() {
        "0s".to_owned()
    } else {
        text
    }
}

/// Whether a setting is as it would be if nobody had set it.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_that_would_be_refused_is_not_suggested() {
        assert!(
            duration("366d")
                .unwrap_err()
                .ends_with("did you mean \"8784h\"?")
        );
        assert!(!duration("367d").unwrap_err().contains("did you mean"));
    }

    /// The sidecar reads a URL that the webhook has read already.
    #[test]
    fn tidying_twice_changes_nothing() {
        assert_eq!(tidy(" http://localhost/a,b, ,\n"), "http://localhost/a,b");
    }
}
