//! How long a job may hold a shared turn before it counts as slow.
//!
//! A slow job lets another begin, and each takes a connection. That helps when one namespace hangs. When the API server
//! is slow for all, it would only add to the server's load and to the daemon's memory.

use std::time::Duration;

const LEAST: Duration = Duration::from_millis(250);
const MOST: Duration = Duration::from_secs(3);
/// A job is slow once it has taken this many times as long as jobs lately have.
const FACTOR: u32 = 6;
/// Each job is this fraction of the moving average.
const WEIGHT: u32 = 8;

#[derive(Default)]
pub struct Patience {
    usual: Duration,
    last_namespace: String,
}

impl Patience {
    pub fn limit(&self) -> Duration {
        (self.usual * FACTOR).clamp(LEAST, MOST)
    }

    /// Takes note of a job that has ended. A hang says nothing of what is usual, and neither does one namespace alone.
    pub fn note(&mut self, namespace: &str, took: Duration) {
        let is_news = self.last_namespace != namespace || took < self.usual;
        if took < MOST && is_news {
            self.usual = (self.usual * (WEIGHT - 1) + took.min(self.limit())) / WEIGHT;
            namespace.clone_into(&mut self.last_namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(namespaces: usize, millis: u64) -> Patience {
        let mut patience = Patience::default();
        for job in 0..100 {
            patience.note(
                &(job % namespaces).to_string(),
                Duration::from_millis(millis),
            );
        }
        patience
    }

    #[test]
    fn only_slowness_in_several_namespaces_is_waited_for() {
        assert_eq!(after(5, 10).limit(), LEAST);
        assert_eq!(after(1, 2000).limit(), LEAST);
        assert_eq!(after(5, 15_000).limit(), LEAST);
        assert!(after(5, 300).limit() > Duration::from_secs(1));
        assert_eq!(after(5, 2000).limit(), MOST);
    }

    #[test]
    fn quick_jobs_end_the_patience() {
        let mut patience = after(5, 2000);
        (0..100).for_each(|_| patience.note("shop", Duration::from_millis(10)));
        assert_eq!(patience.limit(), LEAST);
    }
}
