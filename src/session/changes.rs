//! Learning from watches when a survey is out of date, so that a command which stays open lists nothing while all is quiet.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use super::{Selection, Session, survey::Survey};
use crate::{
    cluster::{Event, Resource, Watch},
    source::{SourceId, SourceKind},
};

const QUEUE: usize = 1024;

#[derive(Clone, Copy)]
enum Watched {
    Workloads,
    Pods,
    Sources(SourceKind),
}

enum Hint {
    /// An object has changed, by its namespace and name.
    Changed(Watched, String, String),
    /// Changes may have been missed.
    Gap,
    /// The caller may not watch workloads or pods.
    Refused,
}

pub struct Changes {
    hints: mpsc::Receiver<Hint>,
    must_poll: bool,
    _watches: JoinSet<()>,
}

impl Changes {
    pub async fn watch(session: &Session, namespace: Option<&str>) -> Self {
        let mut resources = vec![
            (Watched::Pods, Resource::PODS),
            (
                Watched::Sources(SourceKind::ConfigMap),
                Resource::CONFIG_MAPS,
            ),
            (Watched::Sources(SourceKind::Secret), Resource::SECRETS),
        ];
        for kind in session.kinds.iter() {
            if let Ok(Some(resource)) = session.cluster.find(kind).await {
                resources.push((Watched::Workloads, resource));
            }
        }
        let (sender, hints) = mpsc::channel(QUEUE);
        let mut watches = JoinSet::new();
        for (watched, resource) in resources {
            let watch = Watch::hints(&session.cluster, resource.all(namespace));
            watches.spawn(relay(watch, watched, sender.clone()));
        }
        Self {
            hints,
            must_poll: false,
            _watches: watches,
        }
    }

    /// Listens for `time`, and returns whether anything may have changed that `survey` shows or should.
    pub async fn concern(
        &mut self,
        survey: &Survey,
        selection: &Selection,
        time: Duration,
    ) -> bool {
        let end = Instant::now() + time;
        let names: BTreeSet<_> = survey
            .workloads
            .iter()
            .map(|it| (it.status.namespace.as_str(), it.id.name.as_str()))
            .collect();
        let mut concerned = false;
        while let Ok(Some(hint)) = tokio::time::timeout_at(end, self.hints.recv()).await {
            self.must_poll |= matches!(hint, Hint::Refused);
            let Hint::Changed(watched, namespace, name) = hint else {
                concerned = true;
                continue;
            };
            concerned |= match watched {
                Watched::Workloads => {
                    selection.workloads.is_empty() || names.contains(&(&namespace, &name))
                }
                // A pod's name begins with its workload's.
                Watched::Pods => name
                    .match_indices('-')
                    .any(|(end, _)| names.contains(&(&namespace, &name[..end]))),
                Watched::Sources(kind) => {
                    let read = survey
                        .sources
                        .get(&namespace)
                        .zip(SourceId::new(kind, &name));
                    read.is_some_and(|((readings, _), id)| readings.contains_key(&id))
                }
            };
        }
        tokio::time::sleep_until(end).await;
        concerned || self.must_poll
    }
}

async fn relay(mut watch: Watch, watched: Watched, hints: mpsc::Sender<Hint>) {
    loop {
        let hint = match watch.next().await {
            Ok(Event::Applied(object) | Event::Deleted(object)) => {
                let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
                let field = |name: &str| {
                    object["metadata"][name]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned()
                };
                Hint::Changed(watched, field("namespace"), field("name"))
            }
            // A change to a source shows in its readers soon enough.
            Err(error) if error.is_forbidden() && matches!(watched, Watched::Sources(_)) => return,
            Err(error) if error.is_forbidden() => return drop(hints.send(Hint::Refused).await),
            Ok(Event::ListEnded) | Err(_) => Hint::Gap,
            Ok(Event::Relisting | Event::Listed(_) | Event::Watching) => continue,
        };
        if hints.send(hint).await.is_err() {
            return;
        }
    }
}
