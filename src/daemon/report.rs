//! Telling the user what happened: in the log, as an Event, and to whoever is to be notified.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::{
    Context,
    notify::{self, Notifier},
};
use crate::{
    plan::{Notice, Subject, Write},
    workload::Strategy,
};

/// Events beyond this many waiting are dropped. The log still has them.
const MAX_WAITING: usize = 4096;
/// Few, so that Events never compete with restarts.
const CONCURRENT: usize = 2;
const FLUSH: Duration = Duration::from_secs(2);

pub struct Reporter {
    context: Context,
    notifier: Notifier,
    restarts: Family<[(&'static str, &'static str); 2], Counter>,
    events: TaskTracker,
    turns: Arc<Semaphore>,
}

impl Reporter {
    pub fn start(args: &notify::Args, context: &Context) -> anyhow::Result<Self> {
        let metrics = &context.runtime.metrics;
        let restarts: Family<_, Counter> = metrics.register("restamp_restarts", "Changes delivered", Family::default());
        for kind in context.settings.kinds.iter().filter(|kind| kind.essential()) {
            drop(restarts.get_or_create(&[("kind", kind.name), ("strategy", Strategy::Rollout.name())]));
        }
        let (notifier, turns) = (Notifier::start(args, context)?, Arc::new(Semaphore::new(CONCURRENT)));
        Ok(Self { context: context.clone(), notifier, restarts, events: TaskTracker::new(), turns })
    }

    pub fn written(&self, write: &Write) {
        if let Some(strategy) = write.delivers {
            let kind = write.subject.workload.runner().0.kind;
            self.restarts.get_or_create(&[("kind", kind.name), ("strategy", strategy.name())]).inc();
        }
        write.notices.iter().for_each(|notice| self.tell(&write.subject, notice));
    }

    pub fn tell(&self, subject: &Arc<Subject>, notice: &Notice) {
        let dry_run = self.context.settings.dry_run;
        let (namespace, workload) = (&subject.workload.namespace, subject.workload.id.to_string());
        let (reason, prefix) = (notice.kind.reason(), if dry_run { "dry run: " } else { "" });
        if notice.kind.warns() {
            tracing::warn!(namespace, workload, reason, "{prefix}{}", notice.message);
        } else {
            tracing::info!(namespace, workload, reason, "{prefix}{}", notice.message);
        }
        if !dry_run {
            self.notifier.tell(subject, notice);
            self.publish(Arc::clone(subject), notice.clone());
        }
    }

    fn publish(&self, subject: Arc<Subject>, notice: Notice) {
        let errors = self.context.runtime.metrics.errors("event");
        if self.events.len() >= MAX_WAITING {
            errors.inc();
            return;
        }
        let (cluster, turns) = (self.context.cluster.clone(), Arc::clone(&self.turns));
        self.events.spawn(async move {
            let _turn = turns.acquire().await;
            let published =
                cluster.publish(&subject.workload, notice.kind.reason(), notice.kind.warns(), &notice.message);
            if let Err(error) = Box::pin(published).await
                && errors.inc() == 0
            {
                tracing::warn!("cannot create an Event; further failures are only counted: {error}");
            }
        });
    }

    pub async fn flush(&self) {
        self.events.close();
        let _ = tokio::time::timeout(FLUSH, async { tokio::join!(self.events.wait(), self.notifier.flush()) }).await;
    }
}
