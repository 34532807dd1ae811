//! The gauges that describe the reconciler as a whole.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use tokio::time::Instant;

use super::Context;
use crate::{plan::State, reconcile::Reconciler};

/// A census looks at every workload, so a busy daemon takes no more than one in this time.
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Gauges {
    workloads: Family<[(&'static str, String); 1], Gauge>,
    halted: Gauge,
    broken: Gauge,
    rolled_back: Gauge,
    /// In seconds since the epoch, or `i64::MAX` if every change is delivered.
    oldest: Arc<AtomicI64>,
    /// When the last census was, and how many passes the reconciler had made by then.
    last: Option<(Instant, u64)>,
}

impl Gauges {
    pub fn new(context: &Context) -> Self {
        let metrics = &context.runtime.metrics;
        let gauge = |name, help| metrics.register(name, help, Gauge::<i64>::default());
        let age = gauge(
            "restamp_oldest_undelivered_seconds",
            "Age of the oldest change that has not reached its pods",
        );
        let leader = gauge("restamp_leader", "Whether this daemon is the one that acts");
        let oldest = Arc::new(AtomicI64::new(i64::MAX));
        let (since, roles) = (Arc::clone(&oldest), context.roles.clone());
        metrics.on_scrape(move || {
            age.set(
                Timestamp::now()
                    .as_second()
                    .saturating_sub(since.load(Ordering::Relaxed))
                    .max(0),
            );
            leader.set(roles.leads_any().into());
        });
        Self {
            workloads: metrics.register(
                "restamp_workloads",
                "Workloads by state",
                Family::default(),
            ),
            halted: gauge(
                "restamp_halted_workloads",
                "Workloads held because a change broke another of its readers",
            ),
            broken: gauge(
                "restamp_broken_workloads",
                "Workloads that failed after a change of config, and have not recovered",
            ),
            rolled_back: gauge(
                "restamp_rolled_back_workloads",
                "Workloads that stay on earlier config because a change was rejected",
            ),
            oldest,
            last: None,
        }
    }

    /// Brings the gauges up to date, or returns how long until it will.
    pub fn refresh(&mut self, reconciler: &Reconciler, now: Timestamp) -> Option<Duration> {
        match self.last {
            Some((_, passes)) if passes == reconciler.passes() => return None,
            Some((at, _)) if at.elapsed() < INTERVAL => {
                return Some(INTERVAL.saturating_sub(at.elapsed()));
            }
            _ => self.last = Some((Instant::now(), reconciler.passes())),
        }
        let census = reconciler.census(now);
        let number = |count: usize| count.try_into().unwrap_or(i64::MAX);
        for state in State::ALL {
            let count = census.states.get(&state).copied().unwrap_or_default();
            self.workloads
                .get_or_create(&[("state", state.to_string())])
                .set(number(count));
        }
        self.halted.set(number(census.halted));
        self.broken.set(number(census.broken));
        self.rolled_back.set(number(census.rolled_back));
        self.oldest.store(
            census.oldest.map_or(i64::MAX, Timestamp::as_second),
            Ordering::Relaxed,
        );
        None
    }
}
