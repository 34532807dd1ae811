//! What the app has been told, and when to tell it again. The time is an argument.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    mount::View,
    reload::{Files, Status, Watched, sign},
    source::Key,
};

/// Files that never rest are taken as they are after this many quiet periods.
const MAX_PERIODS: u32 = 10;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A directory that is first filled within this time is part of the pod's start. A restart for that would never end.
const START_UP: Duration = Duration::from_mins(1);

#[derive(Clone)]
struct Directory {
    name: String,
    told: Option<Arc<Files>>,
    /// As of the last quiet period.
    current: Option<Arc<Files>>,
    latest: View,
}

#[derive(Clone)]
pub struct State {
    directories: Vec<Directory>,
    debounce: Duration,
    /// Whether there is an app to tell. If not, `told` stays what the pod started with.
    acts: bool,
    started: Instant,
    /// The first and the last change that has not settled.
    unsettled: Option<(Instant, Instant)>,
    changed_at: Option<Timestamp>,
    attempt: Option<Instant>,
    reloads: u64,
    failures: u32,
    error: Option<String>,
}

impl State {
    /// The app is taken to have read what is there now.
    pub fn new(
        names: Vec<String>,
        views: Vec<View>,
        debounce: Duration,
        acts: bool,
        now: Instant,
    ) -> Self {
        let directory = |(name, latest): (String, View)| {
            let files = latest.clone().ok();
            Directory {
                name,
                told: files.clone(),
                current: files,
                latest,
            }
        };
        Self {
            directories: names.into_iter().zip(views).map(directory).collect(),
            debounce,
            acts,
            started: now,
            unsettled: None,
            changed_at: None,
            attempt: None,
            reloads: 0,
            failures: 0,
            error: None,
        }
    }

    pub fn observe(&mut self, views: Vec<View>, now: Instant) {
        for (directory, view) in self.directories.iter_mut().zip(views) {
            directory.latest = view;
        }
        self.unsettled = Some((self.unsettled.map_or(now, |(first, _)| first), now));
    }

    /// When [`Self::is_due`] should be asked next.
    pub fn wake(&self) -> Option<Instant> {
        let quiet = |(first, last): (Instant, Instant)| {
            (last + self.debounce).min(first + self.debounce * MAX_PERIODS)
        };
        self.unsettled.map(quiet).or(self.attempt)
    }

    /// Whether to tell the app now. If so, [`Self::attempted`] must follow.
    pub fn is_due(&mut self, now: Instant, time: Timestamp) -> bool {
        if self.wake().is_none_or(|wake| wake > now) {
            return false;
        }
        if let Some((first, _)) = self.unsettled.take()
            && self.settle(first)
        {
            (self.changed_at, self.failures) = (Some(time), 0);
            self.attempt = self.acts.then_some(now);
        }
        self.attempt.is_some_and(|attempt| attempt <= now)
    }

    /// Returns whether anything has changed. What cannot be read has not.
    fn settle(&mut self, since: Instant) -> bool {
        let mut changed = false;
        for directory in &mut self.directories {
            let Some(files) = directory
                .latest
                .as_ref()
                .ok()
                .filter(|files| directory.current.as_ref() != Some(files))
            else {
                continue;
            };
            tracing::info!(directory = directory.name, "changed");
            directory.current = Some(Arc::clone(files));
            let unfilled = directory.told.as_ref().is_none_or(|told| told.is_empty());
            if unfilled && !self.acts && since < self.started + START_UP {
                directory.told.clone_from(&directory.current);
            } else {
                changed = true;
            }
        }
        changed
    }

    pub fn attempted(&mut self, result: Result<(), String>, now: Instant) {
        self.error = result.err();
        if self.error.is_some() {
            self.attempt =
                Some(now + (FIRST_RETRY * (1 << self.failures.min(8))).min(LONGEST_RETRY));
            self.failures = self.failures.saturating_add(1);
            return;
        }
        (self.attempt, self.failures, self.reloads) = (None, 0, self.reloads + 1);
        for directory in &mut self.directories {
            directory.told.clone_from(&directory.current);
        }
    }

    pub fn status(&self, key: &Key) -> Status {
        let watched = |directory: &Directory| {
            let digest = |files: &Option<Arc<Files>>| {
                files
                    .as_ref()
                    .map(|files| sign(key, &directory.name, files))
            };
            let error = directory.latest.as_ref().err().map(ToString::to_string);
            (
                directory.name.clone(),
                Watched {
                    told: digest(&directory.told),
                    current: digest(&directory.current),
                    error,
                },
            )
        };
        Status {
            key: key.id().to_owned(),
            directories: self.directories.iter().map(watched).collect(),
            changed_at: self.changed_at,
            reloads: self.reloads,
            failures: self.failures,
            error: self.error.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{mount::Error, source::hash};

    /// A sidecar with one directory of one file, and a quiet period of a second.
    struct Run {
        state: State,
        now: Instant,
    }

    fn view(content: &str) -> Vec<View> {
        let files = content
            .split_whitespace()
            .map(|content| ("file".to_owned(), hash([content])));
        vec![if content == "unreadable" {
            Err(Error::Busy("d".into()))
        } else {
            Ok(Arc::new(files.collect()))
        }]
    }

    impl Run {
        fn new(content: &str, acts: bool) -> Self {
            let now = Instant::now();
            Self {
                state: State::new(
                    vec!["d".to_owned()],
                    view(content),
                    Duration::from_secs(1),
                    acts,
                    now,
                ),
                now,
            }
        }

        /// Whether a reload is due so long after the file came to hold `content`.
        fn write(&mut self, content: &str, millis: u64) -> bool {
            self.state.observe(view(content), self.now);
            self.pass(millis)
        }

        fn pass(&mut self, millis: u64) -> bool {
            self.now += Duration::from_millis(millis);
            self.state.is_due(self.now, Timestamp::UNIX_EPOCH)
        }

        fn behind(&self) -> bool {
            let watched = &self.state.status(&Key::new(&[0; 32]).unwrap()).directories["d"];
            watched.told != watched.current
        }
    }

    #[test]
    fn only_content_that_has_settled_on_something_else_is_a_change() {
        let mut run = Run::new("a", true);
        assert!(!run.pass(5000) && run.state.wake().is_none());
        assert!(
            !run.write("", 900) && !run.write("a", 5000),
            "truncated, and written again"
        );
        assert!(!run.write("unreadable", 5000) && !run.write("a", 5000));
        assert!(!run.write("b", 900) && run.pass(100) && run.behind());
        run.state.attempted(Ok(()), run.now);
        assert!(!run.behind() && run.state.wake().is_none());
    }

    #[test]
    fn files_that_never_rest_are_still_delivered() {
        let mut run = Run::new("a", true);
        assert_eq!((1..100).find(|n| run.write(&n.to_string(), 500)), Some(20));
    }

    #[test]
    fn a_failed_reload_is_retried_ever_more_slowly_and_even_after_a_revert() {
        let mut run = Run::new("a", true);
        assert!(run.write("b", 1000));
        for wait in [
            500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000, 30_000, 30_000,
        ] {
            run.state.attempted(Err("no".to_owned()), run.now);
            assert!(!run.pass(wait - 1) && run.pass(1) && run.behind());
        }
        run.state.attempted(Err("no".to_owned()), run.now);
        assert!(run.write("a", 1000));
    }

    #[test]
    fn a_report_compares_with_the_start_which_includes_the_first_filling() {
        let mut run = Run::new("", false);
        assert!(!run.write("a", 1000) && !run.behind());
        assert!(!run.write("b", 1000) && run.behind());
        assert!(!run.write("a", 1000) && !run.behind());

        let mut late = Run::new("", false);
        assert!(!late.pass(60_000) && !late.write("a", 1000) && late.behind());
    }
}
