//! Watching and hashing directories.

use std::{path::PathBuf, sync::Arc, time::Duration};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

const POLL: Duration = Duration::from_secs(10);
const SETTLE: Duration = Duration::from_millis(50);

/// Says when some directories may have changed. A slow poll backs the events up.
pub struct Hints {
    _watcher: Option<RecommendedWatcher>,
    woken: Arc<Notify>,
}

impl Hints {
    /// Watches the entries of `directories`, and not what is below them.
    pub fn shallow(directories: Vec<PathBuf>) -> Self {
        let woken = Arc::new(Notify::new());
        let waker = Arc::clone(&woken);
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(move |_| waker.notify_one(), config).ok();
        for directory in directories {
            if watcher.as_mut().is_none_or(|watcher| watcher.watch(&directory, RecursiveMode::NonRecursive).is_err()) {
                tracing::warn!("cannot watch {}, so it is polled", directory.display());
            }
        }
        Self { _watcher: watcher, woken }
    }

    pub async fn next(&mut self) {
        if tokio::time::timeout(POLL, self.woken.notified()).await.is_ok() {
            tokio::time::sleep(SETTLE).await;
        }
    }
}
