//! Which traffic the proxy is to harm, and how.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Daemon(usize),
    Webhook,
}

impl Caller {
    pub const ALL: [Self; 3] = [Self::Daemon(0), Self::Daemon(1), Self::Webhook];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Any request, the opening of a watch included.
    Any(Caller),
    /// A live read of a ConfigMap or Secret.
    Read(Caller),
    /// A change that a watch is about to deliver.
    SourceEvent(Caller),
    WorkloadEvent(Caller),
    /// Any server's read, list or write of workloads.
    Workloads,
    /// Either daemon's write of a template.
    Restart,
    /// Either daemon's write of the Lease.
    Lease,
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    /// Answers with this status, and forwards nothing.
    Refuse(u16),
    /// Ends a watch with 410 in place of its event.
    Expire,
    /// The request lands late, even if its sender has died meanwhile.
    DelayRequest(Duration),
    /// The reply is stale by the time that it arrives.
    DelayReply(Duration),
    /// Silence, and then the connection breaks.
    Cut(Duration),
    /// Silence until the sender gives up, and then the request lands after all.
    Hang,
    /// The write succeeds. Its sender gets this status, or a broken connection.
    LoseReply(Option<u16>),
}

pub struct Trap {
    aim: Aim,
    pub harm: Harm,
    times: usize,
    hits: AtomicUsize,
    ended: AtomicUsize,
}

impl Trap {
    pub fn has_hit(&self) -> bool {
        self.hits.load(SeqCst) > 0
    }

    pub fn has_let_go(&self) -> bool {
        self.ended.load(SeqCst) > 0
    }
}

/// Something that is in a trap, until this is dropped.
pub struct Caught(pub Arc<Trap>);

impl Drop for Caught {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}

#[derive(Default)]
pub struct Traps(Mutex<Vec<Arc<Trap>>>);

impl Traps {
    pub fn arm(&self, aim: Aim, harm: Harm, times: usize) -> Arc<Trap> {
        let trap = Arc::new(Trap {
            aim,
            harm,
            times,
            hits: 0.into(),
            ended: 0.into(),
        });
        self.0.lock().unwrap().push(Arc::clone(&trap));
        trap
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    /// Springs the trap that has been hit least, of those for `aims`. A reply is lost only once a write has `landed`.
    pub fn spring(&self, aims: &[Aim], landed: bool) -> Option<Caught> {
        let traps = self.0.lock().unwrap();
        let set = traps
            .iter()
            .filter(|trap| trap.hits.load(SeqCst) < trap.times && aims.contains(&trap.aim));
        let fitting = set.filter(|trap| matches!(trap.harm, Harm::LoseReply(_)) == landed);
        let trap = fitting.min_by_key(|trap| trap.hits.load(SeqCst))?;
        trap.hits.fetch_add(1, SeqCst);
        Some(Caught(Arc::clone(trap)))
    }
}
