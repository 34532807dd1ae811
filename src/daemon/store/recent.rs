//! The copies that this process has lately made or checked. The other readers of a change ask for the same ones.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::pin::Digest;

const REMEMBERED: usize = 64;
/// After this long a copy's content is checked again.
const TRUSTED: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct RecentCopies(Mutex<VecDeque<(String, Digest, Instant)>>);

impl RecentCopies {
    fn all(&self) -> MutexGuard<'_, VecDeque<(String, Digest, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the copy's content has been checked lately. `None` if the copy is not known at all.
    pub fn is_checked(&self, namespace: &str, digest: Digest) -> Option<bool> {
        let all = self.all();
        let (.., at) = all.iter().find(|it| it.0 == namespace && it.1 == digest)?;
        Some(at.elapsed() < TRUSTED)
    }

    pub fn note_check(&self, namespace: &str, digest: Digest) {
        let mut all = self.all();
        all.push_front((namespace.to_owned(), digest, Instant::now()));
        all.truncate(REMEMBERED);
    }
}
