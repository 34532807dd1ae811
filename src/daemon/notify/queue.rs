//! Delivery to one receiver: in order, with retries, and never making the daemon or another receiver wait.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::{sync::mpsc, time};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Target, format::Format};
use crate::daemon::work_queue::Backlog;

const CAPACITY: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 6;
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);
/// The readers of one change come due together, and a ping says nothing about them, so one does for all.
const GATHER: Duration = Duration::from_millis(500);

pub type Outcomes = Family<[(&'static str, &'static str); 2], Counter>;

pub struct Queue {
    /// Each message comes with its namespace. The backlog bounds them.
    sender: mpsc::UnboundedSender<(String, Bytes, TaskTrackerToken)>,
    backlog: Arc<Mutex<Backlog>>,
    format: Format,
    dropped: Counter,
}

impl Queue {
    pub fn start(target: Target, format: Format, outcomes: &Outcomes) -> Self {
        let counter = |outcome| {
            outcomes
                .get_or_create(&[("sink", format.name()), ("outcome", outcome)])
                .clone()
        };
        let [sent, failed, dropped] = ["sent", "failed", "dropped"].map(counter);
        let (sender, mut receiver) = mpsc::unbounded_channel::<(String, Bytes, _)>();
        let backlog = Arc::new(Mutex::new(Backlog::new(CAPACITY)));
        let waiting = Arc::clone(&backlog);
        tokio::spawn(async move {
            while let Some((namespace, body, _unsent)) = receiver.recv().await {
                lock(&waiting).release(&namespace, 1);
                if format == Format::Ping {
                    time::sleep(GATHER).await;
                    while let Ok((namespace, ..)) = receiver.try_recv() {
                        lock(&waiting).release(&namespace, 1);
                    }
                }
                match Box::pin(deliver(&target, format, body)).await {
                    Ok(()) => sent.inc(),
                    Err(why) => {
                        tracing::warn!(sink = format.name(), "a notification was given up: {why}");
                        failed.inc()
                    }
                };
            }
        });
        Self {
            sender,
            backlog,
            format,
            dropped,
        }
    }

    pub fn push(&self, namespace: &str, body: String, unsent: TaskTrackerToken) {
        if lock(&self.backlog).admit(namespace) {
            // This fails only once the daemon is shutting down.
            let _ = self
                .sender
                .send((namespace.to_owned(), body.into(), unsent));
        } else if self.format != Format::Ping && self.dropped.inc() == 0 {
            tracing::warn!(
                sink = self.format.name(),
                "too many notifications are waiting; new ones are only counted"
            );
        }
    }
}

fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn deliver(target: &Target, format: Format, body: Bytes) -> Result<(), String> {
    let mut attempt = 1;
    loop {
        let (why, asked) =
            match time::timeout(TIMEOUT, target.post(format.content_type(), body.clone())).await {
                Ok(Ok(reply)) if reply.status.is_success() => return Ok(()),
                Ok(Ok(reply)) if !passing(reply.status) => {
                    return Err(format!("the receiver answered {}", reply.status));
                }
                Ok(Ok(reply)) => (
                    format!("the receiver answered {}", reply.status),
                    reply.retry_after,
                ),
                Ok(Err(error)) => (format!("{error:#}"), None),
                Err(_) => ("the receiver did not answer in time".to_owned(), None),
            };
        tracing::debug!(
            sink = format.name(),
            attempt,
            "a notification failed: {why}"
        );
        // Even after the last attempt, so that the next message does not run into the same limit.
        let asked = asked.unwrap_or_default().min(MAX_RETRY_AFTER);
        if attempt == ATTEMPTS {
            time::sleep(asked).await;
            return Err(why);
        }
        time::sleep(asked.max(Duration::from_secs(1 << (attempt - 1)))).await;
        attempt += 1;
    }
}

/// Whether the same request may do better later.
fn passing(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(
            status,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
        )
}

#[cfg(test)]
mod tests {
    use tokio_util::task::TaskTracker;

    use super::*;

    #[tokio::test]
    async fn a_full_queue_drops_and_counts_for_the_namespace_that_filled_it() {
        let (outcomes, unsent) = (Outcomes::default(), TaskTracker::new());
        // The test never yields, so nothing is taken from the queue or sent.
        let target = Target::new("http://localhost/", Some("http://localhost/")).unwrap();
        let queue = Queue::start(target, Format::Json, &outcomes);
        for _ in 0..CAPACITY + 3 {
            queue.push("flood", String::new(), unsent.token());
        }
        queue.push("quiet", String::new(), unsent.token());
        assert_eq!((queue.dropped.get(), unsent.len()), (3, CAPACITY + 1));
    }
}
