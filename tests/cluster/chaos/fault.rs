//! The faults: which ones a seed gives, and how each strikes.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use restamp_kit::until;

use super::proxy::{Aim, Caller, Harm};
use super::servers::Servers;
use super::user::{Writes, pick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillDaemon,
    FreezeDaemon,
    KillWebhook,
    FreezeWebhook,
    RestartApiServer,
    ExpiredWatch,
    TooManyRequests,
    ServerError,
    Stall,
    LostReply,
}

/// With how many in a hundred are of that kind.
const KINDS: [(Kind, usize); 10] = [
    (Kind::KillDaemon, 10),
    (Kind::FreezeDaemon, 9),
    (Kind::KillWebhook, 6),
    (Kind::FreezeWebhook, 5),
    (Kind::RestartApiServer, 1),
    (Kind::ExpiredWatch, 14),
    (Kind::TooManyRequests, 12),
    (Kind::ServerError, 14),
    (Kind::Stall, 14),
    (Kind::LostReply, 15),
];

/// How many faults strike together.
const ROUND: usize = 8;
/// One fault in so many is left to last until one of restamp's own time limits ends it, which takes up to 15 s.
const PATIENT: u32 = 30;

pub struct Fault {
    kind: Kind,
    seed: u64,
    patient: bool,
}

/// `count` faults in rounds. The first ten are one of each kind.
pub fn plan(rng: &mut Rng, count: u64) -> Vec<Vec<Fault>> {
    let mut each = KINDS.map(|(kind, _)| kind).to_vec();
    rng.shuffle(&mut each);
    let weighted: Vec<_> = KINDS
        .iter()
        .flat_map(|(kind, weight)| vec![*kind; *weight])
        .collect();
    let mut rounds: Vec<Vec<Fault>> = Vec::new();
    for _ in 0..count {
        let patient = each.is_empty() && rng.u32(..PATIENT) == 0;
        let kind = each.pop().unwrap_or_else(|| *pick(rng, &weighted));
        let fault = Fault {
            kind,
            seed: rng.u64(..),
            patient,
        };
        // With both daemons frozen, neither could take over.
        let alone = matches!(kind, Kind::FreezeDaemon | Kind::RestartApiServer);
        let clashes = |round: &[Fault]| alone && round.iter().any(|other| other.kind == kind);
        match rounds
            .iter_mut()
            .find(|round| round.len() < ROUND && !clashes(round))
        {
            Some(round) => round.push(fault),
            None => rounds.push(vec![fault]),
        }
    }
    rounds
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:?}{}",
            self.kind,
            if self.patient { " (patient)" } else { "" }
        )
    }
}

impl Fault {
    /// Returns once it has struck, and any server that it stopped runs again. The user works while it holds `writes`.
    pub fn strike(&self, servers: &Servers<'_>, leader: usize, writes: Writes) -> Kind {
        let rng = &mut Rng::with_seed(self.seed);
        let replica = if rng.u8(..4) == 0 { 1 - leader } else { leader };
        let (daemon, webhook) = (Caller::Daemon(replica), Caller::Webhook);
        let depose = || (!self.patient).then(|| servers.depose(replica));
        if self.kind <= Kind::RestartApiServer {
            // About when the daemon acts on an edit.
            wait_for(&writes, 1);
            sleep(Duration::from_millis(rng.u64(..200)));
        }
        let more = rng.usize(1..=3);
        match self.kind {
            Kind::KillDaemon => servers.kill(daemon, || {
                depose();
                last(writes, more);
            }),
            Kind::FreezeDaemon => servers.freeze(daemon, || {
                depose();
                last(writes, more);
                servers.wait_for_leader(1 - replica);
                sleep(Duration::from_millis(rng.u64(..200)));
            }),
            Kind::KillWebhook => servers
                .outages
                .webhook
                .during(|| servers.kill(webhook, || last(writes, more))),
            Kind::FreezeWebhook => servers
                .outages
                .webhook
                .during(|| servers.freeze(webhook, || last(writes, more))),
            Kind::RestartApiServer => servers.restart_api_server(),
            _ => {
                let (aim, harm, times) = self.trap(rng, Caller::Daemon(leader));
                let trap = servers.proxy.arm(aim, harm, times);
                until(&format!("{harm:?} to hit {aim:?}"), || trap.has_hit());
                last(writes, more - 1);
                until("a stalled request to end", || trap.has_let_go());
            }
        }
        self.kind
    }

    fn trap(&self, rng: &mut Rng, leader: Caller) -> (Aim, Harm, usize) {
        let event = *pick(rng, &[Aim::SourceEvent(leader), Aim::WorkloadEvent(leader)]);
        let requests = [
            Aim::Restart,
            Aim::Workloads,
            Aim::Read(leader),
            Aim::Any(leader),
            Aim::Read(Caller::Webhook),
        ];
        let (request, times) = (*pick(rng, &requests), rng.usize(1..=3));
        match self.kind {
            Kind::ExpiredWatch => (event, Harm::Expire, times),
            Kind::TooManyRequests => (request, Harm::Refuse(429), times),
            Kind::ServerError => (
                request,
                Harm::Refuse(*pick(rng, &[500, 502, 503, 504])),
                times,
            ),
            Kind::Stall if self.patient => (request, Harm::Hang, 1),
            Kind::Stall => {
                let time = Duration::from_millis(rng.u64(200..1500));
                let late = Harm::DelayReply(time);
                let harm = *pick(
                    rng,
                    &[Harm::DelayRequest(time), late, late, Harm::Cut(time)],
                );
                (
                    *pick(rng, &[request, request, Aim::Restart, event]),
                    harm,
                    times,
                )
            }
            _ => {
                let aim = if rng.u8(..8) == 0 {
                    Aim::Lease
                } else {
                    Aim::Restart
                };
                (
                    aim,
                    Harm::LoseReply(*pick(rng, &[None, Some(500), Some(504)])),
                    times,
                )
            }
        }
    }
}

fn wait_for(writes: &Writes, count: usize) {
    let goal = writes.load(SeqCst) + count;
    until("the user to write", || writes.load(SeqCst) >= goal);
}

/// Lets the user stop before the fault ends, so that no later edit makes up for one that was lost.
fn last(writes: Writes, count: usize) {
    wait_for(&writes, count);
    drop(writes);
}
