//! Every template that the workloads have had.
//!
//! A watch cannot be resumed across a restart of the API server. So this lists the workloads as they were just before
//! their latest write, again and again, which etcd can answer for five minutes.

use std::collections::BTreeMap;

use restamp_kit::api::{items, text};
use restamp_kit::{Namespace, Value, eventually};

use super::model::{Event, Happened};
use super::shop::WORKLOADS;

const PLURALS: [&str; 3] = ["deployments", "statefulsets", "daemonsets"];

pub struct History<'a> {
    ns: &'a Namespace,
    /// The latest write that has been read, by plural.
    read: BTreeMap<&'static str, u64>,
    templates: BTreeMap<String, Value>,
}

impl<'a> History<'a> {
    pub fn start(ns: &'a Namespace) -> Self {
        let mut history = Self {
            ns,
            read: BTreeMap::new(),
            templates: BTreeMap::new(),
        };
        for plural in PLURALS {
            let workloads = history.list(plural, "");
            history.read.insert(
                plural,
                workloads
                    .iter()
                    .map(version)
                    .max()
                    .expect("a workload of each kind"),
            );
            history.templates.extend(
                workloads
                    .iter()
                    .map(|workload| (name(workload), template(workload))),
            );
        }
        history
    }

    /// The rollouts since the last call. `unseen` says whether the webhook missed the release of an image.
    pub fn read(&mut self, unseen: impl Fn(&str) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        for written in PLURALS.map(|plural| self.writes(plural)).iter().flatten() {
            let (workload, new) = (name(written), template(written));
            let old = self
                .templates
                .insert(workload.clone(), new.clone())
                .expect("a known workload");
            if image(&old) != image(&new) {
                events.push((
                    version(written),
                    Happened::Release {
                        workload,
                        unseen: unseen(image(&new)),
                    },
                ));
            } else if old != new {
                events.push((version(written), Happened::Restart(workload)));
            }
        }
        events
    }

    /// The object that each new write left, oldest first.
    fn writes(&mut self, plural: &'static str) -> Vec<Value> {
        let (mut writes, mut query) = (Vec::new(), String::new());
        let new = |workload: &Value| version(workload) > self.read[plural];
        while let Some(latest) = self
            .list(plural, &query)
            .into_iter()
            .max_by_key(version)
            .filter(new)
        {
            query = format!(
                "resourceVersionMatch=Exact&resourceVersion={}",
                version(&latest) - 1
            );
            writes.insert(0, latest);
        }
        self.read
            .extend(writes.last().map(|latest| (plural, version(latest))));
        writes
    }

    fn list(&self, plural: &str, query: &str) -> Vec<Value> {
        let path = format!(
            "/apis/apps/v1/namespaces/{}/{plural}?{query}",
            self.ns.name()
        );
        // A new API server answers 429 until its caches are filled.
        let list = eventually(&path, || {
            Some(self.ns.api().get(&path)).filter(|reply| reply.status != 429)
        })
        .json();
        let ours = |item: &&Value| {
            WORKLOADS
                .iter()
                .any(|workload| item["metadata"]["name"] == workload.name)
        };
        items(&list["items"]).iter().filter(ours).cloned().collect()
    }
}

pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"])
        .parse()
        .expect("etcd's revision")
}

fn name(workload: &Value) -> String {
    text(&workload["metadata"]["name"]).to_owned()
}

fn template(workload: &Value) -> Value {
    workload["spec"]["template"].clone()
}

fn image(template: &Value) -> &str {
    text(&template["spec"]["containers"][0]["image"])
}
