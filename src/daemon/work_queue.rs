//! A queue of jobs, of which a few run at a time. A job that waits costs its own size, and not that of a task.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, mpsc, watch};

const GIVE_WAY: Duration = Duration::from_millis(250);

pub struct WorkQueue<Job> {
    /// Its users bound it: they either count what is `unfinished`, or have one job for each thing that they follow.
    queue: mpsc::UnboundedSender<(Job, Ticket)>,
    turns: Arc<Semaphore>,
    load: Load,
}

/// How many jobs a queue has, and how many of them it runs at a time.
#[derive(Clone)]
pub struct Load {
    tickets: watch::Sender<()>,
    concurrent: usize,
}

impl Load {
    pub fn new(concurrent: usize) -> Self {
        Self {
            tickets: watch::Sender::new(()),
            concurrent,
        }
    }

    /// Slows less urgent work while the queue has jobs waiting, and never stops it.
    pub async fn give_way(&self) {
        if self.tickets.receiver_count() > self.concurrent {
            tokio::time::sleep(GIVE_WAY).await;
        }
    }
}

/// Held until its job has ended or been dropped.
type Ticket = watch::Receiver<()>;

impl<Job: Send + 'static> WorkQueue<Job> {
    pub fn start<F>(load: Load, run: impl Fn(Job) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (queue, mut jobs) = mpsc::unbounded_channel::<(Job, Ticket)>();
        let turns = Arc::new(Semaphore::new(load.concurrent));
        let work = Self {
            queue,
            turns: Arc::clone(&turns),
            load,
        };
        tokio::spawn(async move {
            while let Ok(turn) = Arc::clone(&turns).acquire_owned().await
                && let Some((job, ticket)) = jobs.recv().await
                && !turns.is_closed()
            {
                let running = Box::pin(run(job));
                tokio::spawn(async move {
                    running.await;
                    drop((turn, ticket));
                });
            }
        });
        work
    }

    pub fn push(&self, job: Job) {
        // This fails only after `stop`.
        let _ = self.queue.send((job, self.load.tickets.subscribe()));
    }

    pub fn unfinished(&self) -> usize {
        self.load.tickets.receiver_count()
    }

    /// Drops the jobs that have not begun, and any later ones.
    pub fn stop(&self) {
        self.turns.close();
    }

    pub async fn idle(&self) {
        self.load.tickets.closed().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn stopping_waits_for_what_has_begun_and_drops_the_rest() {
        let (began, mut log) = mpsc::unbounded_channel();
        let work = WorkQueue::start(
            Load::new(2),
            move |(n, end): (usize, oneshot::Receiver<()>)| {
                began.send(n).unwrap();
                async { end.await.unwrap() }
            },
        );
        let (ends, jobs): (Vec<_>, Vec<_>) = (0..5).map(|_| oneshot::channel()).unzip();
        jobs.into_iter().enumerate().for_each(|job| work.push(job));
        let mut ends = ends.into_iter();
        assert_eq!(
            (log.recv().await, log.recv().await, work.unfinished()),
            (Some(0), Some(1), 5)
        );
        ends.next().unwrap().send(()).unwrap();
        assert_eq!(log.recv().await, Some(2));

        work.stop();
        assert_eq!((log.recv().await, work.unfinished()), (None, 2));
        ends.take(2).for_each(|end| end.send(()).unwrap());
        work.idle().await;
    }
}
