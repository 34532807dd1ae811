//! The copies that this process has lately made. The other readers of a change ask for the same ones.

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
};

use crate::pin::Digest;

const REMEMBERED: usize = 64;

#[derive(Default)]
pub struct RecentCopies(Mutex<VecDeque<(String, Digest)>>);

impl RecentCopies {
    /// Takes note that a copy is asked for. Returns whether this is the first time lately.
    pub fn is_new(&self, namespace: &str, digest: Digest) -> bool {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = !all.iter().any(|it| it.0 == namespace && it.1 == digest);
        if is_new {
            all.push_front((namespace.to_owned(), digest));
            all.truncate(REMEMBERED);
        }
        is_new
    }
}
