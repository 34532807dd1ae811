//! Watching and hashing directories.
//!
//! Content decides. An event is only a hint to hash again, and a slow poll runs regardless, so nothing depends on which
//! events a writer causes, or on their arriving at all.

mod events;
mod scan;
#[cfg(test)]
mod tests;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use events::Events;
pub use scan::{Directory, Error};
use tokio::sync::watch;

use crate::reload::Files;

const POLL: Duration = Duration::from_secs(30);
/// While there are no events to rely on, or a directory cannot be read.
const QUICK_POLL: Duration = Duration::from_secs(2);
/// Lets the events of one update arrive together.
const GATHER: Duration = Duration::from_millis(50);
/// However busy a directory is, hashing it takes at most one part in this many of a core.
const DUTY: u32 = 5;

pub type View = Result<Arc<Files>, Error>;

/// Follows some directories on a thread of its own, so that a file system that hangs holds up nothing else.
#[derive(Clone)]
pub struct Watcher(watch::Receiver<Vec<View>>);

impl Watcher {
    pub fn start(directories: Vec<Directory>) -> io::Result<Self> {
        Self::polling(directories, POLL)
    }

    fn polling(directories: Vec<Directory>, poll: Duration) -> io::Result<Self> {
        let (views, receiver) = watch::channel(Vec::new());
        let roots = directories
            .iter()
            .map(|directory| directory.path.clone())
            .collect();
        follow(roots, move |events| {
            let look =
                |directory| scan::scan(directory, &mut |path| events.watch(path)).map(Arc::new);
            let new: Vec<View> = directories.iter().map(look).collect();
            let period = if new.iter().any(Result::is_err) {
                QUICK_POLL
            } else {
                poll
            };
            views.send_if_modified(|known| std::mem::replace(known, new) != *known);
            (!views.is_closed()).then_some(period)
        })?;
        Ok(Self(receiver))
    }

    /// One view for each directory: at first as they are, and then whenever one differs. It is safe to cancel.
    pub async fn next(&mut self) -> Vec<View> {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.0.borrow_and_update().clone()
    }

    /// The latest view of the first directory, once there is one.
    pub async fn latest(&self) -> Option<View> {
        self.0
            .clone()
            .wait_for(|views| !views.is_empty())
            .await
            .ok()?
            .first()
            .cloned()
    }
}

/// Says when a few files may have changed, for a caller that compares them itself. Whatever else is beside them, which
/// could be anything, is not read.
pub struct Hints(watch::Receiver<()>);

impl Hints {
    /// Watches the entries of `directories`, and not what is below them.
    pub fn shallow(directories: Vec<PathBuf>) -> Self {
        let (hints, receiver) = watch::channel(());
        let started = follow(directories.clone(), move |events| {
            for directory in &directories {
                events.watch(directory);
            }
            hints.send(()).ok().map(|()| POLL)
        });
        if let Err(error) = started {
            tracing::warn!("cannot watch files, so they are polled: {error}");
        }
        Self(receiver)
    }

    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            tokio::time::sleep(QUICK_POLL).await;
        }
    }
}

/// Calls `look` now, after events, and when the time that it last returned has passed. It ends by returning `None`.
fn follow(
    roots: Vec<PathBuf>,
    mut look: impl FnMut(&mut Events) -> Option<Duration> + Send + 'static,
) -> io::Result<()> {
    let (wake, woken) = mpsc::sync_channel(1);
    let (mut events, mut blind) = (Events::new(roots, wake), false);
    let run = move || loop {
        let began = Instant::now();
        events.begin();
        let Some(period) = look(&mut events) else {
            return;
        };
        let trouble = events.end();
        if let Some(error) = trouble.as_ref().filter(|_| !blind) {
            tracing::warn!(
                "polling every {QUICK_POLL:?}, for want of file events (see fs.inotify in sysctl): {error}"
            );
        }
        blind = trouble.is_some();

        let rested = Instant::now() + (began.elapsed() * (DUTY - 1)).min(POLL);
        let _ = woken.recv_timeout(if blind {
            period.min(QUICK_POLL)
        } else {
            period
        });
        thread::sleep(rested.saturating_duration_since(Instant::now()).max(GATHER));
        let _ = woken.try_recv();
    };
    thread::Builder::new()
        .name("mount".to_owned())
        .spawn(run)
        .map(drop)
}
