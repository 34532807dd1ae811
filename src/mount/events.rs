//! The kernel's file events, reduced to "look again".

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::mpsc::SyncSender,
};

use notify::{Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

pub struct Events {
    roots: Vec<PathBuf>,
    wake: SyncSender<()>,
    /// One for all the directories: a node allows each user only 128 of them by default.
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    previous: BTreeSet<PathBuf>,
    trouble: Option<String>,
}

impl Events {
    pub fn new(roots: Vec<PathBuf>, wake: SyncSender<()>) -> Self {
        let roots = roots
            .into_iter()
            .map(|root| std::path::absolute(&root).unwrap_or(root))
            .collect();
        Self {
            roots,
            wake,
            watcher: None,
            watched: BTreeSet::new(),
            previous: BTreeSet::new(),
            trouble: None,
        }
    }

    /// Starts a round, in which every directory that still matters is passed to [`Self::watch`].
    pub fn begin(&mut self) {
        (self.previous, self.trouble) = (std::mem::take(&mut self.watched), None);
        if self.watcher.is_none() {
            self.watcher = self
                .connect()
                .inspect_err(|error| self.trouble = Some(error.to_string()))
                .ok();
        }
        // Only a directory above it can see a root return, or a link to it being swapped.
        for root in self.roots.clone() {
            if let Some(above) = root.ancestors().skip(1).find(|above| above.is_dir()) {
                self.watch(above);
            }
        }
    }

    fn connect(&self) -> notify::Result<RecommendedWatcher> {
        let (roots, wake) = (self.roots.clone(), self.wake.clone());
        // An error or an overflow names no path, and may hide anything.
        let handle = move |event: notify::Result<Event>| {
            let paths = event.map(|event| event.paths).unwrap_or_default();
            if paths.is_empty() || !paths.iter().all(|path| is_neighbour(path, &roots)) {
                let _ = wake.try_send(());
            }
        };
        // The default includes opening a file, so each look would cause the next.
        RecommendedWatcher::new(
            handle,
            Config::default().with_event_kinds(EventKindMask::CORE),
        )
    }

    pub fn watch(&mut self, directory: &Path) {
        let Ok(directory) = std::path::absolute(directory) else {
            return;
        };
        let Some(watcher) = self
            .watcher
            .as_mut()
            .filter(|_| !self.watched.contains(&directory))
        else {
            return;
        };
        // A watch follows the inode, and the path may name another by now.
        if self.previous.remove(&directory) {
            let _ = watcher.unwatch(&directory);
        }
        match watcher.watch(&directory, RecursiveMode::NonRecursive) {
            Ok(()) => drop(self.watched.insert(directory)),
            Err(error) if matches!(error.kind, ErrorKind::PathNotFound) => {}
            Err(error) => self.trouble = Some(error.to_string()),
        }
    }

    /// Ends the round. Returns why events cannot be relied on, if they cannot.
    pub fn end(&mut self) -> Option<String> {
        if let Some(watcher) = &mut self.watcher {
            for directory in &self.previous {
                let _ = watcher.unwatch(directory);
            }
        }
        self.trouble.take()
    }
}

/// Whether `path` merely shares a directory with a root, or with the way to one.
fn is_neighbour(path: &Path, roots: &[PathBuf]) -> bool {
    let beside = |root: &PathBuf| path.parent().is_some_and(|parent| root.starts_with(parent));
    roots.iter().any(beside)
        && !roots
            .iter()
            .any(|root| root.starts_with(path) || path.starts_with(root))
}
