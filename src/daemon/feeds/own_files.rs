//! Polling the sidecars of workloads that restart on their pods' own files.
//!
//! A workload is polled for as long as the reconciler goes on reading its source. Polls run apart from reads, which are
//! answered from the last one, so that sidecars that do not answer delay no other workload.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    cluster::events::Draft,
    cluster::{Result, sidecars},
    daemon::{Context, Input, work_queue::Turns},
    plan::Subject,
    policy::WATCH_FILES,
    reload::Poll,
    source::{Reading, SourceId},
};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Polling ends when the reconciler has not read for this long after a poll.
const UNREAD: Duration = Duration::from_mins(1);
const CONCURRENT: usize = 8;
/// A pod that has just started may miss a poll or two.
const PATIENCE: u32 = 3;
/// Events are kept for an hour by default.
const REMINDER: Duration = Duration::from_mins(45);

type Id = (String, SourceId);

struct Followed {
    read: Instant,
    last: Option<Arc<(Subject, Poll)>>,
}

#[derive(Clone)]
pub struct OwnFiles {
    context: Context,
    interval: Duration,
    followed: Arc<Mutex<BTreeMap<Id, Followed>>>,
    turns: Arc<Turns>,
}

impl OwnFiles {
    pub fn new(interval: Duration, context: &Context) -> Self {
        let (interval, turns) = (
            interval.max(SHORTEST_INTERVAL),
            Arc::new(Turns::new(CONCURRENT)),
        );
        Self {
            context: context.clone(),
            interval,
            followed: Arc::default(),
            turns,
        }
    }

    fn followed(&self) -> MutexGuard<'_, BTreeMap<Id, Followed>> {
        self.followed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never `Failed`, which would hold back the workload's other changes too.
    pub async fn read(&self, namespace: &str, source: &SourceId) -> Reading {
        let id = (namespace.to_owned(), source.clone());
        let last = {
            let mut all = self.followed();
            let followed = all.entry(id.clone()).or_insert_with(|| {
                tokio::spawn(self.clone().follow(id.clone()));
                Followed {
                    read: Instant::now(),
                    last: None,
                }
            });
            followed.read = Instant::now();
            followed.last.clone()
        };
        let Some((subject, poll)) = last.as_deref() else {
            return Reading::Unseen;
        };
        let reports = |subject: &Subject| {
            poll.reports(
                &subject.workload,
                subject.stored.record(),
                self.context.settings.dry_run,
            )
        };
        let known = reports(subject);
        if !known.iter().any(|report| report.changed) {
            return Reading::Reports(known);
        }
        // A restart since the poll may have dealt with these pods.
        self.subject(&id)
            .await
            .ok()
            .flatten()
            .as_ref()
            .map_or(Reading::Unseen, |live| Reading::Reports(reports(live)))
    }

    async fn follow(self, id: Id) {
        let (namespace, source) = &id;
        let (mut troubled, mut next_complaint) = (0, Instant::now());
        loop {
            let polled = if self.context.leads(namespace) {
                Box::pin(self.poll(&id)).await
            } else {
                Ok(None)
            };
            let problem = match &polled {
                Ok(polled) => polled.as_ref().and_then(|(_, poll)| poll.problem()),
                Err(error) => Some(error.to_string()),
            };
            match problem {
                None => (troubled, next_complaint) = (0, Instant::now()),
                Some(_) if troubled + 1 < PATIENCE => troubled += 1,
                Some(problem) if next_complaint <= Instant::now() => {
                    next_complaint = Instant::now() + REMINDER;
                    Box::pin(self.complain(&id, &problem)).await;
                }
                Some(_) => {}
            }
            if let (Ok(polled), Some(followed)) = (polled, self.followed().get_mut(&id)) {
                followed.last = polled.map(Arc::new);
            }
            let offered = Instant::now();
            self.context
                .send(Input::Source {
                    namespace: namespace.clone(),
                    id: source.clone(),
                    exists: true,
                })
                .await;
            tokio::time::sleep(self.interval).await;

            let mut all = self.followed();
            if all
                .get(&id)
                .is_none_or(|followed| followed.read + UNREAD < offered)
            {
                all.remove(&id);
                return;
            }
        }
    }

    async fn poll(&self, id: &Id) -> Result<Option<(Subject, Poll)>> {
        let _turn = self.turns.take(&id.0).await;
        let Some(subject) = self.subject(id).await? else {
            return Ok(None);
        };
        let mut replicas = self.context.cluster.replicas(&subject.workload).await?;
        replicas.retain(|replica| {
            replica.running_since.is_some()
                && !replica.doomed(&subject.workload, subject.stored.record())
        });
        let answers = sidecars::ask(replicas.iter().map(|replica| replica.address).collect()).await;
        Ok(Some((
            subject,
            Poll(replicas.into_iter().zip(answers).collect()),
        )))
    }

    /// The workload that the source is named after, read live.
    async fn subject(&self, (namespace, source): &Id) -> Result<Option<Subject>> {
        let Context {
            cluster, settings, ..
        } = &self.context;
        let Some((name, kind)) = source.name().rsplit_once('.') else {
            return Ok(None);
        };
        let kinds: Vec<_> = settings
            .kinds
            .iter()
            .filter(|known| known.name.eq_ignore_ascii_case(kind))
            .collect();
        for kind in kinds {
            // Two groups may have a kind of this name, and the second need not be installed.
            let Ok(resource) = cluster.resource(kind).await else {
                continue;
            };
            let subject = cluster
                .get(&resource.one(namespace, name))
                .await?
                .map(|object| Subject::read(kind, &object));
            let opted_in = |subject: &Subject| {
                subject
                    .workload
                    .template_annotations
                    .contains_key(WATCH_FILES)
            };
            let Some(mut subject) = subject.filter(opted_in) else {
                continue;
            };
            subject.assume_recorded_pod_owner(&settings.kinds);
            return Ok(Some(subject));
        }
        Ok(None)
    }

    async fn complain(&self, id: &Id, problem: &str) {
        let message = format!("a change to its pods' files would go unnoticed: {problem}");
        self.context.runtime.metrics.errors("sidecar").inc();
        tracing::warn!(namespace = id.0, source = %id.1, "{message}");
        if let (Ok(Some(subject)), false) = (self.subject(id).await, self.context.settings.dry_run)
        {
            // The log has it either way.
            let _ = self
                .context
                .cluster
                .publish(Draft::new(
                    &subject.workload,
                    "FilesUnwatched",
                    true,
                    &message,
                ))
                .await;
        }
    }
}
