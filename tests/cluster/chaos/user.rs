//! Somebody who edits config and makes releases, straight on the API server, and expects every write to succeed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use restamp_kit::api::collection_path;
use restamp_kit::http::Client;
use restamp_kit::{Namespace, Object, Reply, Value, eventually, json};

use super::history::version;
use super::model::{Data, Event, Happened};
use super::outage::Outages;
use super::servers::{self, WEBHOOK_TIMEOUT};
use super::shop::{self, CHECKSUM, FLAGS, SOURCES, SPARE, Source, WORKLOADS, Workload};

const MERGE: &str = "application/merge-patch+json";

/// Counts the user's actions. The user goes on for as long as anybody else holds a clone.
pub type Writes = Arc<AtomicUsize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    UsedKey,
    SpareKey,
    Metadata,
    Revert,
    Recreate,
    /// A new image, often with new config.
    Release,
    /// An edit, and a new checksum for each reader.
    ConfigRelease,
}

/// Each as often as it should come.
const ACTIONS: [Action; 12] = {
    use Action::{ConfigRelease, Metadata, Recreate, Release, Revert, SpareKey, UsedKey};
    [
        UsedKey,
        UsedKey,
        UsedKey,
        SpareKey,
        Metadata,
        Revert,
        Recreate,
        Release,
        Release,
        ConfigRelease,
        ConfigRelease,
        ConfigRelease,
    ]
};

pub struct User<'a> {
    ns: &'a Namespace,
    client: Client,
    /// Each source's content, and the one before it.
    contents: BTreeMap<&'static str, [Data; 2]>,
    serial: u64,
    edits: Vec<Event>,
    /// The tag of each workload's image.
    images: BTreeMap<&'static str, u64>,
    /// By checksum.
    releases: BTreeMap<String, Released>,
    pub made: BTreeMap<Action, usize>,
}

struct Released {
    began: Instant,
    unseen: bool,
}

impl<'a> User<'a> {
    pub fn install(ns: &'a Namespace) -> Self {
        let (mut contents, mut edits) = (BTreeMap::new(), Vec::new());
        for source in &SOURCES {
            let data: Data = source
                .keys
                .iter()
                .chain([&SPARE])
                .map(|key| (*key, 0))
                .collect();
            edits.push((
                version(&ns.create(&source.object(&data))),
                Happened::Edit(source.name, data.clone()),
            ));
            contents.insert(source.name, [data.clone(), data]);
        }
        for workload in &WORKLOADS {
            ns.apply(&manifest(workload, 0, "0"));
        }
        Self {
            ns,
            client: servers::client(ns),
            contents,
            serial: 0,
            edits,
            images: WORKLOADS.iter().map(|it| (it.name, 0)).collect(),
            releases: BTreeMap::new(),
            made: BTreeMap::new(),
        }
    }

    pub fn take_edits(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.edits)
    }

    /// How many templates have been released.
    pub fn releases(&self) -> usize {
        self.releases.len()
    }

    pub fn was_unseen(&self, checksum: &str) -> bool {
        self.releases[checksum].unseen
    }

    pub fn released_at(&self, checksum: &str) -> Instant {
        self.releases[checksum].began
    }

    pub fn work(&mut self, rng: &mut Rng, writes: &Writes, outages: &Outages) {
        // Races need several writes to one workload at once.
        let favourite = pick(rng, &WORKLOADS);
        while Arc::strong_count(writes) > 1 {
            let (action, workload) = (
                *pick(rng, &ACTIONS),
                if rng.u8(..3) > 0 {
                    favourite
                } else {
                    pick(rng, &WORKLOADS)
                },
            );
            self.act(action, workload, rng, outages);
            *self.made.entry(action).or_default() += 1;
            writes.fetch_add(1, SeqCst);
            // On both sides of the quiet period, so that edits merge, race with restarts, and stand alone.
            sleep(Duration::from_millis(rng.u64(..300)));
        }
    }

    pub fn act(&mut self, action: Action, workload: &Workload, rng: &mut Rng, outages: &Outages) {
        let source = shop::source(pick(rng, workload.reads).source);
        match action {
            Action::UsedKey => {
                let mut data = self.changed(source, source.keys[rng.usize(..source.keys.len())]);
                if source.name == FLAGS && rng.bool() {
                    data.retain(|key, _| *key == SPARE);
                }
                self.edit(source, data, outages);
            }
            Action::SpareKey => {
                let data = self.changed(source, SPARE);
                self.edit(source, data, outages);
            }
            Action::Metadata => {
                let object = if rng.bool() {
                    source.object(&Data::new())
                } else {
                    workload.object()
                };
                let patch =
                    json!({"metadata": {"annotations": {"touched": self.next().to_string()}}});
                self.send("PATCH", &self.ns.path(&object), MERGE, &patch, outages);
            }
            Action::Revert => self.edit(source, self.contents[source.name][1].clone(), outages),
            Action::Recreate => {
                // The absence of an optional source is a change, and a deletion's reply does not say when it was.
                let source = if source.name == FLAGS {
                    &SOURCES[0]
                } else {
                    source
                };
                let same = self.contents[source.name][0].clone();
                let data = if rng.bool() {
                    same
                } else {
                    self.changed(source, source.keys[0])
                };
                self.recreate(source, data, rng, outages);
            }
            Action::Release => {
                for read in workload.reads.iter().filter(|_| rng.u8(..3) > 0) {
                    let source = shop::source(read.source);
                    let data = self.changed(source, read.key.unwrap_or(source.keys[0]));
                    self.edit(source, data, outages);
                }
                let tag = self.next();
                self.images.insert(workload.name, tag);
                self.release(workload, outages);
            }
            Action::ConfigRelease => self.release_config(source, rng, outages),
        }
    }

    /// Helm writes the source before the templates. Other tools may do it the other way round.
    fn release_config(&mut self, source: &'static Source, rng: &mut Rng, outages: &Outages) {
        let data = self.changed(source, source.keys[rng.usize(..source.keys.len())]);
        let is_source_first = rng.u8(..4) > 0;
        if is_source_first {
            self.edit(source, data.clone(), outages);
        }
        let reads = |it: &&Workload| it.reads.iter().any(|read| read.source == source.name);
        for reader in WORKLOADS.iter().filter(reads) {
            self.release(reader, outages);
        }
        if !is_source_first {
            self.edit(source, data, outages);
        }
    }

    fn next(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn changed(&mut self, source: &Source, key: &'static str) -> Data {
        let mut data = self.contents[source.name][0].clone();
        data.insert(key, self.next());
        data
    }

    fn edit(&mut self, source: &'static Source, data: Data, outages: &Outages) {
        let mut object = source.object(&data);
        for key in source.keys.iter().filter(|key| !data.contains_key(*key)) {
            object.0["data"][key] = Value::Null;
        }
        let path = as_helm(&self.ns.path(&object));
        let written = self.send("PATCH", &path, MERGE, &object, outages).json();
        self.note(source, data, &written);
    }

    fn recreate(&mut self, source: &'static Source, data: Data, rng: &mut Rng, outages: &Outages) {
        let object = source.object(&data);
        let (path, all) = (
            self.ns.path(&object),
            collection_path(self.ns.name(), "v1", object.kind()),
        );
        self.send("DELETE", &path, "application/json", &json!({}), outages);
        sleep(Duration::from_millis(rng.u64(..250)));
        self.send("POST", &as_helm(&all), "application/json", &object, outages);
        let written = self.send("GET", &path, "", &Value::Null, outages).json();
        self.note(source, data, &written);
    }

    fn note(&mut self, source: &'static Source, data: Data, written: &Value) {
        let [old, _] = self.contents[source.name].clone();
        if old != data {
            self.contents.insert(source.name, [data.clone(), old]);
            self.edits
                .push((version(written), Happened::Edit(source.name, data)));
        }
    }

    /// Applies on the server, as Helm 4 does. It does not force, so a field that restamp had taken would fail it.
    fn release(&mut self, workload: &Workload, outages: &Outages) {
        let checksum = self.next().to_string();
        let object = manifest(workload, self.images[workload.name], &checksum);
        let path = format!("{}?fieldManager=test", self.ns.path(&object));
        let (webhook_down, api_server_down) = (outages.webhook.watch(), outages.api_server.watch());
        let began = Instant::now();
        let reply = self.send(
            "PATCH",
            &path,
            "application/apply-patch+yaml",
            &object,
            outages,
        );
        // On a busy machine the API server may give up on a webhook that is up.
        let gave_up = began.elapsed() >= WEBHOOK_TIMEOUT;
        let unseen =
            webhook_down() || api_server_down() || gave_up || reply.warns(&["left", "the daemon"]);
        self.releases.insert(checksum, Released { began, unseen });
    }

    /// Sends a request, and again only if the API server was down. The earlier try may have landed.
    fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
        outages: &Outages,
    ) -> Reply {
        let mut repeated = false;
        eventually("the API server to return", || {
            let down = outages.api_server.watch();
            let reply = self
                .client
                .send(method, path, content_type, body.to_string().as_bytes());
            let landed =
                |status| repeated && matches!((method, status), ("POST", 409) | ("DELETE", 404));
            match reply {
                Ok(reply) if reply.is_success() || landed(reply.status) => return Some(reply),
                _ if down() => repeated = true,
                // The body of a refusal may quote a Secret.
                Ok(reply) if path.contains("/secrets") => {
                    panic!("the user's {method} {path} got {}", reply.status)
                }
                failure => panic!("the user's {method} {path} failed: {failure:?}"),
            }
            None
        })
    }
}

fn manifest(workload: &Workload, tag: u64, checksum: &str) -> Object {
    let object = workload.object().image(&format!("localhost/app:{tag}"));
    object.annotate_template(CHECKSUM, checksum)
}

/// Edits by an unknown writer that keep following restarts would be taken for a restart loop, and held.
pub fn as_helm(path: &str) -> String {
    format!("{path}?fieldManager=helm")
}

pub fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}
