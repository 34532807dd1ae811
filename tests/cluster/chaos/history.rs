//! Every template that the workloads have had.
//!
//! A watch cannot be resumed across a restart of the API server. So this lists the workloads as they were just before
//! their latest write, again and again, which etcd can answer for five minutes.

use std::collections::BTreeMap;

use restamp_kit::api::{items, text};
use restamp_kit::{Namespace, Value, eventually};

use super::model::{Event, Happened};
use super::rollout::deferral;
use super::shop::{WORKLOADS, checksum};

const PLURALS: [&str; 3] = ["deployments", "statefulsets", "daemonsets"];

pub struct History<'a> {
    ns: &'a Namespace,
    /// The latest write that has been read, by plural.
    read: BTreeMap<&'static str, u64>,
    /// Each workload as that write left it.
    latest: BTreeMap<String, Value>,
    waits: Vec<Wait>,
}

/// A config release that restamp kept waiting, and then delivered.
pub struct Wait {
    pub release: String,
    /// The `resourceVersion` of the delivery.
    pub until: u64,
}

impl<'a> History<'a> {
    pub fn start(ns: &'a Namespace) -> Self {
        let mut history = Self {
            ns,
            read: BTreeMap::new(),
            latest: BTreeMap::new(),
            waits: Vec::new(),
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
            let named = workloads.into_iter().map(|it| (name(&it), it));
            history.latest.extend(named);
        }
        history
    }

    /// The rollouts since the last call. `unseen` says whether the webhook missed the release with some checksum.
    pub fn read(&mut self, unseen: impl Fn(&str) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        for written in PLURALS.map(|plural| self.writes(plural)).iter().flatten() {
            let workload = name(written);
            let before = self.latest.insert(workload.clone(), written.clone());
            let before = before.expect("a known workload");
            let (old, new) = (template(&before), template(written));
            let release = checksum(new);
            let is_taken = |it| deferral(it).is_some_and(|state| state == "taken");
            let happened = if old == new {
                continue;
            } else if checksum(old) != release {
                Happened::Release {
                    workload,
                    unseen: unseen(release),
                    config_only: image(old) == image(new),
                }
            } else if is_taken(written) && !is_taken(&before) {
                Happened::TakenOver(workload)
            } else {
                self.waits.extend(is_taken(&before).then(|| Wait {
                    release: release.to_owned(),
                    until: version(written),
                }));
                Happened::Restart(workload)
            };
            events.push((version(written), happened));
        }
        events
    }

    pub fn take_waits(&mut self) -> Vec<Wait> {
        std::mem::take(&mut self.waits)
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

fn template(workload: &Value) -> &Value {
    &workload["spec"]["template"]
}

fn image(template: &Value) -> &str {
    text(&template["spec"]["containers"][0]["image"])
}
