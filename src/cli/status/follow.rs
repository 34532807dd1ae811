//! `restamp status --wait` and `--watch`: looking again and again.

use std::{collections::BTreeMap, time::Duration};

use anyhow::bail;
use tokio::time::Instant;

use super::{Args, Output, Printer, tree::Screen};
use crate::{
    cli::{output, workloads::wait::Patience},
    cluster,
    plan::State,
    policy::value::show_duration,
    session::{
        Selection, Session,
        changes::Changes,
        survey::{Surroundings, Survey, Surveyed},
    },
    workload::WorkloadId,
};

/// The least time between two looks, and the time between two drawings.
const POLL: Duration = Duration::from_secs(1);
/// A state can change by the passing of time alone, as when a pod's timeout ends.
const REFRESH: Duration = Duration::from_secs(30);

/// What is remembered of each workload from one look to the next.
#[derive(Default)]
struct Followed(BTreeMap<(String, WorkloadId), Memory>);

#[derive(Default)]
struct Memory {
    shown: Option<(State, Option<u64>, String)>,
    patience: Patience,
}

impl Followed {
    fn of(&mut self, workload: &Surveyed) -> &mut Memory {
        let key = (workload.status.namespace.clone(), workload.id.clone());
        self.0.entry(key).or_default()
    }

    /// The workloads that a wait must go on for.
    fn open<'a>(&mut self, workloads: &'a [Surveyed]) -> Vec<&'a Surveyed> {
        let workloads = workloads.iter();
        workloads
            .filter(|it| !self.of(it).patience.is_fine(&it.status))
            .collect()
    }

    /// The workloads that have changed since they were last among the news.
    fn news<'a>(&mut self, workloads: impl IntoIterator<Item = &'a Surveyed>) -> Vec<&'a Surveyed> {
        let is_news = |workload: &&Surveyed| {
            let status = &workload.status;
            let now = (status.state, status.ready, status.reason.clone());
            self.of(workload).shown.replace(now.clone()) != Some(now)
        };
        workloads.into_iter().filter(is_news).collect()
    }
}

/// Returns the last look, once a wait has ended well. A watch alone never ends.
pub async fn follow(
    args: &Args,
    (session, namespace, selection): (&Session, Option<&str>, &Selection),
    printer: &mut Printer<'_>,
) -> anyhow::Result<Survey> {
    let deadline = Instant::now() + args.timeout;
    let (mut followed, mut surroundings) = (Followed::default(), Surroundings::default());
    let mut screen = Screen::open().filter(|_| args.watch && args.output == Output::Table);
    // A wait has timers of its own, and ends soon, so it only polls.
    let mut changes = if args.wait {
        None
    } else {
        Some(Changes::watch(session, namespace).await)
    };
    let mut first = true;
    loop {
        let survey = match session
            .survey_pods(namespace, selection, &mut surroundings)
            .await
        {
            // A pipeline should outlast a hiccup of the API server.
            Err(error)
                if !first
                    && (!args.wait || Instant::now() < deadline)
                    && error.is::<cluster::Error>() =>
            {
                match &mut screen {
                    Some(screen) => screen.draw_error(&format!("{error:#}"))?,
                    None => output::warn(&format!("{error:#}")),
                }
                tokio::time::sleep(POLL).await;
                continue;
            }
            survey => survey?,
        };
        if first {
            output::warn_all(survey.warnings.iter().cloned());
        }
        let workloads = &survey.workloads;
        let open = followed.open(workloads);
        let failed = workloads
            .iter()
            .find(|it| matches!(it.status.state, State::Failed | State::RolledBack));
        let ends = args.wait && (open.is_empty() || failed.is_some() || Instant::now() >= deadline);

        if let Some(screen) = &mut screen {
            screen.draw(&survey, selection, args)?;
        } else if args.watch {
            let other_pods = if first { &survey.other_pods[..] } else { &[] };
            printer.print(&followed.news(workloads), other_pods).await?;
        } else if ends {
            printer
                .print(&Vec::from_iter(workloads), &survey.other_pods)
                .await?;
        } else {
            for Surveyed { id, status, .. } in followed.news(open.iter().copied()) {
                output::note(&format!("waiting for {id}: {}", status.reason));
            }
        }
        first = false;
        match (failed, open.first()) {
            _ if !ends => {}
            (Some(failed), _) => bail!("{} has failed: {}", failed.id, failed.status.reason),
            (_, Some(Surveyed { id, status, .. })) => {
                bail!(
                    "timed out after {}: {id} is {}: {}",
                    show_duration(args.timeout),
                    status.state,
                    status.reason
                )
            }
            (None, None) => return Ok(survey),
        }

        let Some(changes) = &mut changes else {
            let left = deadline.saturating_duration_since(Instant::now());
            tokio::time::sleep(left.clamp(POLL / 4, POLL)).await;
            continue;
        };
        let looked = Instant::now();
        while !changes.concern(&survey, selection, POLL).await && looked.elapsed() < REFRESH {
            if let Some(screen) = &mut screen {
                screen.draw(&survey, selection, args)?;
            }
        }
        surroundings.forget_pods();
    }
}
