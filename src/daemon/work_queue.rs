//! A queue of jobs, of which a few run at a time, shared fairly between namespaces.
//!
//! Namespaces take turns. A job that is slow gives its turn back and goes on, so a namespace whose calls hang holds up
//! only itself. A job that waits costs its own size, and not that of a task.

mod backlog;
mod lines;
mod patience;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};
use tokio_util::task::TaskTracker;

pub use backlog::Backlog;
use lines::Lines;
use patience::Patience;

const GIVE_WAY: Duration = Duration::from_millis(250);

pub struct WorkQueue<Job>(Arc<Queue<Job>>);

impl<Job> Clone for WorkQueue<Job> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

struct Queue<Job> {
    state: Mutex<State<Job>>,
    load: Load,
    tasks: TaskTracker,
    turn_freed: Notify,
    run: Box<dyn Fn(Job) -> BoxFuture<'static, ()> + Send + Sync>,
}

struct State<Job> {
    lines: Lines<Job>,
    backlog: Backlog,
    patience: Patience,
    stopped: bool,
}

/// How much a queue takes on, and whether it is busy.
#[derive(Clone)]
pub struct Load {
    concurrent: usize,
    backlog: usize,
    crowded: Arc<AtomicBool>,
}

impl Load {
    /// For a user that bounds the queue itself, by having one job for each thing that it follows.
    pub fn new(concurrent: usize) -> Self {
        Self::bounded(concurrent, usize::MAX)
    }

    /// For jobs that are dropped past a [`Backlog`] of this size.
    pub fn bounded(concurrent: usize, backlog: usize) -> Self {
        Self {
            concurrent,
            backlog,
            crowded: Arc::default(),
        }
    }

    /// Slows less urgent work while the queue has no turn to spare, and never stops it.
    pub async fn give_way(&self) {
        if self.crowded.load(Ordering::Relaxed) {
            tokio::time::sleep(GIVE_WAY).await;
        }
    }
}

impl<Job: Send + 'static> WorkQueue<Job> {
    pub fn start<F>(load: Load, run: impl Fn(Job) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let tasks = TaskTracker::new();
        // A closed tracker still takes tasks, and can be waited for.
        tasks.close();
        Self(Arc::new(Queue {
            state: Mutex::new(State {
                lines: Lines::new(load.concurrent),
                backlog: Backlog::new(load.backlog),
                patience: Patience::default(),
                stopped: false,
            }),
            load,
            tasks,
            turn_freed: Notify::new(),
            run: Box::new(move |job| Box::pin(run(job))),
        }))
    }

    /// Returns whether the job was taken.
    pub fn push(&self, namespace: &str, job: Job) -> bool {
        let mut state = self.0.state();
        if state.stopped || !state.backlog.admit(namespace) {
            return false;
        }
        state.lines.push(namespace, job);
        self.0.start_jobs(&mut state);
        true
    }

    /// Waits until no job waits for a turn, or until `deadline`.
    pub async fn spare_turn(&self, deadline: Instant) {
        let spare = async {
            while self.0.state().lines.has_waiting() {
                self.0.turn_freed.notified().await;
            }
        };
        let _ = tokio::time::timeout_at(deadline, spare).await;
    }

    /// Drops the jobs that have not begun, and any later ones.
    pub fn stop(&self) {
        let mut state = self.0.state();
        state.stopped = true;
        state.lines.drop_waiting();
    }

    pub async fn idle(&self) {
        self.0.tasks.wait().await;
    }
}

impl<Job: Send + 'static> Queue<Job> {
    fn state(&self) -> MutexGuard<'_, State<Job>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut State<Job>)) {
        let mut state = self.state();
        change(&mut state);
        self.start_jobs(&mut state);
        self.turn_freed.notify_waiters();
    }

    fn start_jobs(self: &Arc<Self>, state: &mut State<Job>) {
        while let Some((namespace, job)) = state.lines.start() {
            let (queue, patience) = (Arc::clone(self), state.patience.limit());
            self.tasks.spawn(async move {
                let (began, mut running) = (Instant::now(), (queue.run)(job));
                let is_slow = tokio::time::timeout(patience, &mut running).await.is_err();
                queue.change(|state| state.lines.free_turn());
                if is_slow {
                    running.await;
                }
                queue.change(|state| {
                    state.patience.note(&namespace, began.elapsed());
                    state.lines.end(&namespace);
                    state.backlog.release(&namespace, 1);
                });
            });
        }
        let crowded = state.lines.is_crowded();
        self.load.crowded.store(crowded, Ordering::Relaxed);
    }
}

/// The same sharing, for work that has a task of its own.
pub struct Turns(WorkQueue<oneshot::Sender<Turn>>);

/// A turn lasts until this is dropped.
type Turn = oneshot::Receiver<()>;

impl Turns {
    pub fn new(concurrent: usize) -> Self {
        let hand_over = async |waiter: oneshot::Sender<Turn>| {
            let (mut held, turn) = oneshot::channel();
            drop(waiter.send(turn));
            held.closed().await;
        };
        Self(WorkQueue::start(Load::new(concurrent), hand_over))
    }

    pub async fn take(&self, namespace: &str) -> Option<Turn> {
        let (waiter, turn) = oneshot::channel();
        self.0.push(namespace, waiter);
        turn.await.ok()
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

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
        for job in jobs.into_iter().enumerate() {
            assert!(work.push("shop", job));
        }
        let mut ends = ends.into_iter();
        assert_eq!((log.recv().await, log.recv().await), (Some(0), Some(1)));
        ends.next().unwrap().send(()).unwrap();
        assert_eq!(log.recv().await, Some(2));

        work.stop();
        ends.take(2).for_each(|end| end.send(()).unwrap());
        work.idle().await;
        assert!(log.is_empty());
    }

    #[tokio::test]
    async fn turns_that_never_end_hold_up_only_their_own_namespace() {
        let turns = Turns::new(2);
        let held = (turns.take("hangs").await, turns.take("hangs").await);
        tokio::select! {
            biased;
            _ = turns.take("hangs") => panic!("one namespace has three turns"),
            turn = turns.take("quiet") => assert!(turn.is_some()),
        }
        drop(held);
        assert!(turns.take("hangs").await.is_some());
    }
}
