//! `--wait`: following a change to its end, with a line on standard error for each step.

use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::Instant;

use crate::{
    cli::{Session, output},
    cluster,
    plan::{State, Status, status::Outlook},
    policy::value::{duration, show_duration},
    session::{Selection, survey::Surroundings},
    workload::WorkloadId,
};

const POLL: Duration = Duration::from_millis(500);
/// A controller goes on reporting the last failure for a moment after it has been fixed.
const FAILED_POLLS: u32 = 4;
/// How long a daemon is given to begin a soak. Where none runs, none ever begins.
const TIME_TO_BEGIN_SOAK: Duration = Duration::from_secs(10);

/// Tells when a wait for one workload may end well.
#[derive(Default)]
pub struct Patience {
    unjudged_since: Option<Instant>,
}

impl Patience {
    pub fn is_fine(&mut self, status: &Status) -> bool {
        if status.outlook != Outlook::Unjudged {
            self.unjudged_since = None;
            return status.outlook == Outlook::Fine;
        }
        let since = self.unjudged_since.get_or_insert_with(Instant::now);
        since.elapsed() >= TIME_TO_BEGIN_SOAK
    }
}

#[derive(clap::Args)]
#[group(id = "waiting")]
pub struct Args {
    /// Wait until it has taken effect, and show progress
    #[arg(long)]
    pub wait: bool,

    /// How long --wait waits
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION", requires = "wait")]
    timeout: Duration,
}

impl Args {
    /// Asks `look` what remains until nothing does. Without `--wait` it returns at once.
    pub async fn until(
        &self,
        what: &str,
        mut look: impl AsyncFnMut() -> anyhow::Result<Option<String>>,
    ) -> anyhow::Result<()> {
        let (start, mut shown) = (Instant::now(), String::new());
        if !self.wait {
            return Ok(());
        }
        loop {
            let remains = match look().await {
                // A pipeline should outlast a hiccup of the API server.
                Err(error)
                    if error
                        .downcast_ref::<cluster::Error>()
                        .is_some_and(|error| !error.is_forbidden()) =>
                {
                    format!("{error:#}")
                }
                result => match result? {
                    Some(remains) => remains,
                    None => return Ok(()),
                },
            };
            if start.elapsed() >= self.timeout {
                bail!(
                    "timed out after {} waiting for {what}: {remains}",
                    show_duration(self.timeout)
                );
            }
            if remains != shown {
                output::note(&format!("waiting for {what}: {remains}"));
                shown = remains;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// [`Self::for_pods`] for each of several workloads, within the one timeout.
    pub async fn for_all(&self, session: &Session, ids: &[WorkloadId]) -> anyhow::Result<()> {
        let start = Instant::now();
        for id in ids {
            let rest = Self {
                wait: self.wait,
                timeout: self.timeout.saturating_sub(start.elapsed()),
            };
            rest.for_pods(session, id, true).await?;
        }
        Ok(())
    }

    /// Until it has as many ready pods as it asks for, and no more. If `rolled`, they must be up to date
    /// and have soaked too.
    pub async fn for_pods(
        &self,
        session: &Session,
        id: &WorkloadId,
        rolled: bool,
    ) -> anyhow::Result<()> {
        let (mut failed, mut was_rolled_back) = (0, None);
        let (mut surroundings, mut patience) = (Surroundings::default(), Patience::default());
        let look = async || {
            let namespace = Some(session.namespace.as_str());
            let survey = session
                .survey_pods(namespace, &Selection::workload(id), &mut surroundings)
                .await?;
            let workload = survey
                .workloads
                .first()
                .with_context(|| format!("{id} is gone"))?;
            let (facts, status) = (&workload.subject.workload.facts, &workload.status);
            let given_up = facts.failure.as_ref().filter(|_| facts.observed);
            // An undo leaves the workload rolled back, which is a failure only if it happens later.
            let rolled_back = status.state == State::RolledBack;
            let went_back = !*was_rolled_back.get_or_insert(rolled_back) && rolled_back;
            let failure = given_up
                .or((status.state == State::Failed || went_back).then_some(&status.reason))
                .filter(|_| rolled);
            failed = if failure.is_some() { failed + 1 } else { 0 };
            let ready = status.ready.unwrap_or_default();
            let counts = format!("{ready} of {} pods are ready", facts.desired);
            let is_fine = patience.is_fine(status);
            Ok(match failure {
                Some(failure) if failed >= FAILED_POLLS => bail!("{id} has failed: {failure}"),
                Some(failure) => Some(failure.clone()),
                None if !facts.observed => {
                    Some("its controller has not seen the change yet".to_owned())
                }
                None if rolled && !is_fine => Some(status.reason.clone()),
                None if rolled && facts.stale > 0 => {
                    Some(format!("{counts}; old pods: {}", facts.stale))
                }
                None if ready < facts.desired => Some(counts),
                None if facts.pods > facts.desired => {
                    Some(format!("surplus pods: {}", facts.pods - facts.desired))
                }
                None => None,
            })
        };
        self.until(&id.to_string(), look).await
    }
}
