//! Seeing Deployments get new pod templates, through a watch.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use restamp_kit::api::text;
use restamp_kit::http::Client;
use restamp_kit::{Namespace, Object, until, wait};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Bench;
use crate::load::novel;

/// How long a tool that acts at once gets to answer an edit.
pub const RETRY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct List {
    metadata: serde_json::Value,
    items: Vec<Deployment>,
}

#[derive(Deserialize)]
struct Event {
    object: Deployment,
}

#[derive(Deserialize)]
struct Deployment {
    metadata: Identity,
    spec: Spec,
}

#[derive(Deserialize)]
struct Identity {
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Spec {
    template: Box<RawValue>,
}

/// Each new template from now on: whose it is, as `NAMESPACE/NAME`, and when it was seen.
pub struct Templates(Receiver<(String, Instant)>);

impl Templates {
    pub fn watch(bench: &Bench<'_>, namespace: Option<&Namespace>) -> Self {
        let cluster = &bench.cluster;
        let scope = namespace
            .map(|ns| format!("/namespaces/{}", ns.name()))
            .unwrap_or_default();
        let path = format!("/apis/apps/v1{scope}/deployments");
        let list: List =
            serde_json::from_str(&cluster.api().get(&path).body).expect("a list of Deployments");
        let entry = |Deployment { metadata, spec }| {
            (
                format!("{}/{}", metadata.namespace, metadata.name),
                spec.template.get().to_owned(),
            )
        };
        let mut known: HashMap<_, _> = list.items.into_iter().map(entry).collect();

        let path = format!(
            "{path}?watch=true&resourceVersion={}",
            text(&list.metadata["resourceVersion"])
        );
        let client = Client::new(cluster.url(), Some(cluster.ca_pem())).with_token(cluster.token());
        let (lines, (sender, receiver)) =
            (client.lines(&path).expect("a watch"), sync_channel(100_000));
        std::thread::spawn(move || {
            for line in lines {
                let seen = Instant::now();
                let Ok(Event { object }) = serde_json::from_str(&line) else {
                    return;
                };
                let (name, template) = entry(object);
                if known.insert(name.clone(), template.clone()) != Some(template)
                    && sender.send((name, seen)).is_err()
                {
                    return;
                }
            }
        });
        Self(receiver)
    }

    /// Waits until each of `names` has a new template, and returns when the last one was seen.
    pub fn all_new(&self, names: BTreeSet<String>) -> Instant {
        let last = self.all_new_within(names, wait::patience());
        last.expect("a new template for each workload")
    }

    /// The same, but it gives up once `patience` has passed since one of them got its template.
    pub fn all_new_within(
        &self,
        mut names: BTreeSet<String>,
        patience: Duration,
    ) -> Option<Instant> {
        let mut last = Instant::now();
        while !names.is_empty() {
            let (name, seen) = self
                .0
                .recv_timeout(patience.checked_sub(last.elapsed())?)
                .ok()?;
            if names.remove(&name) {
                last = seen;
            }
        }
        Some(last)
    }
}

pub fn name(ns: &Namespace, workload: &Object) -> String {
    format!("{}/{}", ns.name(), workload.name())
}

/// Edits `source` until `reader` restarts, which shows that a tool is at work and has dealt with earlier edits of that
/// kind. An edit is repeated only after `patience`, since a tool that has just started may not see it.
pub fn round_trip(ns: &Namespace, source: &Object, reader: &Object, patience: Duration) {
    let (before, mut edited) = (ns.get(reader).template().clone(), None::<Instant>);
    until("the tool to restart a workload", || {
        if edited.is_none_or(|edited| edited.elapsed() > patience) {
            ns.set(source, "n", &novel());
            edited = Some(Instant::now());
        }
        *ns.get(reader).template() != before
    });
}
