//! The promise of `restamp.dev/order`, with the exemptions that `docs/how-it-works.md` lists and no others.

use super::{
    checks::{IN_FLIGHT, SETTLED},
    cluster::Cluster,
    workload::Workload,
};

impl Cluster {
    /// The workload at `at` is being restarted for `sources`.
    pub(super) fn check_order(&mut self, at: usize, sources: &[usize]) -> Result<(), String> {
        let (now, workload) = (self.now, &self.workloads[at]);
        if has_failed(workload) {
            return Ok(());
        }
        let mut follows = false;
        for source in sources {
            let config = &self.sources[workload.namespace][*source];
            // A revert may be a repair, and an edit made a moment ago may have come after the decision.
            if config.past.contains(&config.values)
                || now.duration_since(config.written) <= IN_FLIGHT
            {
                continue;
            }
            for (position, other) in self.workloads.iter().enumerate() {
                let reads = other.latest.reads.iter().any(|(read, _)| read == source);
                if !reads
                    || other.namespace != workload.namespace
                    || other.order() >= workload.order()
                {
                    continue;
                }
                let restart = other.ledger.restart.as_ref();
                let is_rolling = self.takes_a_slot(other)
                    && restart.is_some_and(|it| it.was_healthy && it.sources.contains(source));
                let lacks_it = self.undelivered(position).contains(source);
                if (lacks_it || is_rolling) && !self.is_passed_over(other) {
                    return Err(format!(
                        "w{at} went before w{position}, whose order is lower, at {now}: {}",
                        other.record()
                    ));
                }
                follows = true;
            }
        }
        if follows {
            self.count("restarts after a reader of a lower order");
        }
        Ok(())
    }

    /// The daemon may be late to hear that a hold has been lifted, or of a release.
    fn is_passed_over(&self, workload: &Workload) -> bool {
        let ledger = &workload.ledger;
        let is_recent = self
            .now
            .duration_since(ledger.hold_changed.max(ledger.released))
            <= SETTLED;
        let record = workload.record();
        let is_held = workload.held() || record["waiting"]["halt"].is_object();
        is_recent || is_held || has_failed(workload) || record["rejected"].is_object()
    }
}

fn has_failed(workload: &Workload) -> bool {
    workload.record()["phase"]["failure"].is_object()
}
