//! Maintenance windows, such as `Mon-Fri 02:00-04:00 Europe/Berlin`.

use std::str::FromStr;

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};

use super::value::{self, quote};

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const EVERY_DAY: u8 = 0x7f;
const MAX_WINDOWS: usize = 64;
const EXAMPLE: &str = "a window looks like \"Mon-Fri 02:00-04:00 Europe/Berlin\"";

#[derive(Clone, Debug, PartialEq)]
struct Window {
    /// The days on which it opens, with Monday as the lowest bit.
    days: u8,
    opens: Time,
    /// On the next day if not after `opens`.
    closes: Time,
    zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Windows(Vec<Window>);

impl Windows {
    /// `now` if a window is open, or else when the next one opens.
    pub fn next_open(&self, now: Timestamp) -> Timestamp {
        let spans = self.0.iter().flat_map(|window| {
            let today = now.to_zoned(window.zone.clone()).date();
            (-1..=8).filter_map(move |days| window.on(today.checked_add(days.days()).ok()?))
        });
        spans
            .filter(|(_, closes)| *closes > now)
            .map(|(opens, _)| opens.max(now))
            .min()
            .unwrap_or(Timestamp::MAX)
    }
}

impl Window {
    /// When the window that starts on `date` opens and closes.
    fn on(&self, date: Date) -> Option<(Timestamp, Timestamp)> {
        if self.days & (1 << date.weekday().to_monday_zero_offset()) == 0 {
            return None;
        }
        let last = if self.closes <= self.opens {
            date.tomorrow().ok()?
        } else {
            date
        };
        let (from, to) = (date.to_datetime(self.opens), last.to_datetime(self.closes));
        let opens = self.zone.to_ambiguous_timestamp(from).compatible().ok()?;
        let closes = self.zone.to_ambiguous_timestamp(to).later().ok()?;
        // A window that the spring clock change swallows opens just after it, for its usual length.
        Some((
            opens,
            if closes > opens {
                closes
            } else {
                opens.checked_add(to.duration_since(from)).ok()?
            },
        ))
    }
}

impl FromStr for Windows {
    type Err = String;

    /// Each line or `;` part has days, then hours, any number of times. A zone applies to the hours before it.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut windows: Vec<Window> = Vec::new();
        for part in text.split([';', '\n']) {
            let part = part.replace('\u{2013}', "-").replace(" - ", "-");
            let (mut days, mut days_used, mut zoned) = (EVERY_DAY, true, windows.len());
            for word in value::list(&part) {
                if word.starts_with(|c: char| c.is_ascii_digit()) {
                    let (opens, closes) = hours(word).ok_or_else(|| {
                        format!("{} is no range of hours; {EXAMPLE}", quote(word))
                    })?;
                    windows.push(Window {
                        days,
                        opens,
                        closes,
                        zone: TimeZone::UTC,
                    });
                    days_used = true;
                } else if let Some(more) = day_range(word) {
                    days = more | if days_used { 0 } else { days };
                    days_used = false;
                } else if days_used && zoned < windows.len() {
                    let zone = zone(word)?;
                    windows[zoned..]
                        .iter_mut()
                        .for_each(|window| window.zone = zone.clone());
                    (days, zoned) = (EVERY_DAY, windows.len());
                } else {
                    return Err(format!("{} is not a day; {EXAMPLE}", quote(word)));
                }
                if windows.len() > MAX_WINDOWS {
                    return Err(format!("there are more than {MAX_WINDOWS} windows"));
                }
            }
            if !days_used {
                return Err(format!(
                    "{} has days without hours; {EXAMPLE}",
                    quote(part.trim())
                ));
            }
        }
        if windows.is_empty() {
            Err(format!("it is empty; {EXAMPLE}"))
        } else {
            Ok(Self(windows))
        }
    }
}

fn hours(word: &str) -> Option<(Time, Time)> {
    let time = |text: &str| match text.split_once(':')? {
        ("24", "00") => Some(Time::midnight()),
        (hour, minute) if minute.len() == 2 => {
            Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
        }
        _ => None,
    };
    let (opens, closes) = word
        .split_once('-')
        .filter(|(opens, closes)| opens != closes && *opens != "24:00")?;
    time(opens).zip(time(closes))
}

fn day_range(word: &str) -> Option<u8> {
    let word = word.to_ascii_lowercase();
    if word == "daily" || word == "*" {
        return Some(EVERY_DAY);
    }
    let day = |text: &str| {
        DAYS.iter()
            .position(|day| text.len() >= 3 && day.starts_with(text))
    };
    let (first, last) = word.split_once('-').unwrap_or((&word, &word));
    let (first, last) = (day(first)?, day(last)?);
    Some((0..=(last + 7 - first) % 7).fold(0, |days, step| days | 1 << ((first + step) % 7)))
}

/// From the bundled database, so that every process agrees whatever its image has.
fn zone(name: &str) -> Result<TimeZone, String> {
    let database = jiff::tz::TimeZoneDatabase::bundled();
    database.get(name).map_err(|_| {
        let names: Vec<_> = database
            .available()
            .map(|name| name.as_str().to_owned())
            .collect();
        let city = names.iter().find(|known| {
            known
                .rsplit('/')
                .next()
                .is_some_and(|city| city.eq_ignore_ascii_case(name))
        });
        let meant = city.map_or_else(
            || value::nearest(name, names.iter().map(String::as_str)),
            String::as_str,
        );
        format!(
            "{} is not a time zone; did you mean {meant:?}?",
            quote(name)
        )
    })
}
