//! Hands the model's objects to the product. Only this file and the driver use the product's API.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    checks::Limits,
    cluster::Cluster,
    config::{Effect, SOURCES, Values},
    render,
    workload::Workload,
};
use crate::{
    pin::{Digest, Pin},
    plan::{
        CheckOutcome, Evicting, Eviction, Status, Subject,
        admission::{self, Request, Step},
        collection::{Item, Names},
        status::{SeenPod, Sight},
        tests::{id, keyring},
    },
    policy::Scope,
    reconcile::{Answer, Command, Notice, Probe, Read, Settings},
    record::{Earlier, Progress, Record, Task},
    source::{Content, Reading, Readings, SourceId, SourceKind},
    workload::{Kind, Pod},
};

pub fn limits(settings: &Settings) -> Limits {
    let pacing = &settings.pacing;
    let caps = (pacing.max_concurrent, pacing.max_concurrent_total);
    Limits {
        caps: pacing.staged().then_some(caps),
        rollout_timeout: SignedDuration::try_from(pacing.rollout_timeout).unwrap(),
    }
}

fn kind(cluster: &Cluster, at: usize) -> &'static Kind {
    Kind::known("apps", cluster.workloads[at].kind.name()).unwrap()
}

pub fn subject(cluster: &Cluster, at: usize) -> Subject {
    Subject::read(kind(cluster, at), &cluster.workloads[at].object)
}

fn name(subject: &Subject) -> &str {
    &subject.workload.id.name
}

/// Where the subject is among the model's workloads.
pub fn position(subject: &Subject) -> usize {
    position_of(&subject.workload.id)
}

pub fn position_of(id: &crate::workload::WorkloadId) -> usize {
    id.name[1..].parse().unwrap()
}

pub fn pods(cluster: &Cluster, subject: &Subject) -> Vec<Pod> {
    let pods = cluster.pods(position(subject));
    pods.iter()
        .filter_map(|pod| Pod::of(&subject.workload, pod))
        .collect()
}

/// The model's check command catches a value that crashes at once, and no other.
pub fn check(cluster: &Cluster, subject: &Subject) -> CheckOutcome {
    match Effect::of_all(&cluster.live(position(subject))) {
        Effect::Crashes => CheckOutcome::Failed("exited with 1".to_owned()),
        _ => CheckOutcome::Passed,
    }
}

pub fn source_id(source: usize) -> SourceId {
    id(&format!("configmap/{}", SOURCES[source]))
}

pub fn source_position(id: &SourceId) -> usize {
    usize::from(id.name() == SOURCES[1])
}

fn content(values: Values) -> Content {
    let values = values.into_iter().enumerate();
    Content::from_values(values.map(|(key, value)| (key.to_string(), value.to_be_bytes())))
}

pub fn pin(source: usize, values: Values) -> Pin {
    let source = source_id(source);
    let digest = Digest::of(&source, &content(values), None).unwrap();
    Pin { source, digest }
}

/// Whether a rollback asks for these values.
pub fn is_earlier(source: usize, values: Values, earlier: &Earlier) -> bool {
    match earlier.pin {
        Some(digest) => pin(source, values).digest == digest,
        None => {
            earlier
                .entry
                .describes(&source_id(source), &content(values), &keyring(1))
                == Some(true)
        }
    }
}

pub fn rejects(record: &Record, source: usize, values: Values) -> bool {
    let (id, content) = (source_id(source), content(values));
    (record.rejected()).is_some_and(|it| it.covers(&id, &content, &keyring(1)))
}

pub fn listed_copies(cluster: &Cluster, namespace: usize) -> Vec<Item> {
    let copies = cluster.copies[namespace].iter();
    let listed = copies.map(|(digest, copy)| Item {
        digest: Digest::parse(digest).unwrap(),
        kind: Some(SourceKind::ConfigMap),
        created: copy.created,
        restored: false,
        bytes: 0,
    });
    listed.collect()
}

pub fn add_revisions_and_pods(names: &mut Names, workload: &Workload) {
    for revision in workload.earlier.iter().chain([&workload.latest]) {
        names.add_revision("ReplicaSet", &render::replica_set(workload, revision));
    }
    for pod in &workload.pods {
        names.add_pod(&render::pod(workload, pod));
    }
}

fn reading(cluster: &Cluster, namespace: usize, id: &SourceId) -> Reading {
    let source = &cluster.sources[namespace][source_position(id)];
    let mut content = content(source.values);
    content.written = Some(source.written);
    content.writers = vec!["editor".to_owned()];
    Reading::Present(Arc::new(content))
}

fn readings<'a>(cluster: &Cluster, at: usize, ids: impl Iterator<Item = &'a SourceId>) -> Readings {
    let namespace = cluster.workloads[at].namespace;
    ids.map(|id| (id.clone(), reading(cluster, namespace, id)))
        .collect()
}

pub fn answer(cluster: &Cluster, namespace: usize, read: &Read) -> Answer {
    match read {
        Read::Source(id) => Answer::Source(reading(cluster, namespace, id)),
        Read::Key => Answer::Key(keyring(1).current),
        Read::Scope => Answer::Scope(Scope::enabled()),
        Read::LeftAlone => Answer::LeftAlone(crate::plan::LeftAlone::default()),
        Read::Names(_) => unreachable!("no workload of the model has a name pattern"),
    }
}

pub fn seen_pods(cluster: &Cluster, at: usize) -> Vec<SeenPod> {
    cluster.pods(at).iter().filter_map(SeenPod::read).collect()
}

/// What `restamp status` would say now.
pub fn status(cluster: &Cluster, at: usize, pods: &[SeenPod], settings: &Settings) -> Status {
    let subject = subject(cluster, at);
    let scope = Scope::enabled();
    let resolved = subject.resolve(&scope, &settings.rules, &settings.kinds, [].iter());
    let readings = readings(cluster, at, resolved.wanted.counted.keys());
    let sight = Sight {
        pods: Some(Ok(pods)),
        ..Sight::default()
    };
    Status::with_sight(
        &subject,
        &resolved,
        &readings,
        &keyring(1),
        &sight,
        cluster.now,
    )
}

/// Takes a user's update of a workload through the webhook's steps, and patches it. Returns the webhook's reply, and
/// the copies to make.
pub fn admit(
    cluster: &Cluster,
    at: usize,
    object: &mut Value,
    field_manager: Option<&str>,
    settings: &Settings,
) -> (Value, Vec<Pin>) {
    let mut to_copy = Vec::new();
    let (rules, kinds) = (&settings.rules, &settings.kinds);
    let request = Request {
        kind: kind(cluster, at),
        object,
        old: Some(&cluster.workloads[at].object),
        field_manager,
        user: Some("user"),
    };
    let decision = match admission::open(request, rules, kinds) {
        Step::Done(decision) => decision,
        Step::Next(opened) => match opened.with_scope(Ok(Scope::enabled()), rules, kinds) {
            Step::Done(decision) => decision,
            Step::Next(managed) => {
                let readings = readings(cluster, at, managed.sources());
                let copies = &cluster.copies[cluster.workloads[at].namespace];
                let read = |pin: Pin| {
                    Some((
                        pin.source,
                        content(copies.get(&pin.digest.to_string())?.values),
                    ))
                };
                let named = managed
                    .named_copies(settings.pin)
                    .into_iter()
                    .filter_map(read);
                let pinning = managed.pinning(
                    settings.pin,
                    &readings,
                    &keyring(1),
                    named.collect(),
                    cluster.now,
                );
                to_copy = pinning.copies();
                managed.with_pins(&readings, &keyring(1), &pinning)
            }
        },
    };
    json_patch::patch(object, &decision.patch).unwrap();
    let reply = json!({"patch": decision.patch, "warnings": decision.warnings});
    (reply, to_copy)
}

/// One step of the `evict` strategy, as `strategy::evict` takes it: its result, and what it does to the cluster.
pub fn eviction(
    cluster: &Cluster,
    subject: &Subject,
    task: &Task,
) -> (Progress, Option<EvictionStep>) {
    let pods = pods(cluster, subject);
    let sets = super::render::replica_sets(&cluster.workloads[position(subject)]);
    let evicting = Evicting {
        subject,
        task,
        pods: &pods,
        sets: subject.hands_over().then_some(&sets),
        now: cluster.now,
    };
    let step = match evicting.next() {
        Eviction::Finished => return (Progress::Finished, None),
        Eviction::Wait(_) => None,
        Eviction::Evict(pod) => Some(EvictionStep::Evict(pod.uid.clone())),
        Eviction::HandOver(pod) => Some(EvictionStep::Retire(pod.uid.clone())),
        Eviction::MakeRoom(pod) => Some(EvictionStep::ScaleDown(pod.uid.clone())),
    };
    let stale = evicting.stale().count();
    let note = format!("evicting one pod at a time; {stale} still stale");
    (Progress::Continuing(note), step)
}

/// What an eviction does to the pod with this UID, or to its ReplicaSet.
#[derive(Debug)]
pub enum EvictionStep {
    Evict(String),
    Retire(String),
    ScaleDown(String),
}

/// A command in words and formats that users see, so that renaming a type changes no trace.
pub fn describe(command: &Command) -> String {
    let event = |notice: &Notice| {
        let (reason, sources) = (notice.kind.reason(), json!(notice.sources));
        format!("event {reason} {sources} {}", json!(notice.message))
    };
    match command {
        Command::Read(Read::Scope) => "read namespace".to_owned(),
        Command::Read(Read::LeftAlone) => "read what is left alone".to_owned(),
        Command::LeaveAlone(subject, _) => format!("{} leave alone", name(subject)),
        Command::ReadWorkload(id) => format!("read {id}"),
        Command::Read(Read::Key) => "read key".to_owned(),
        Command::Read(Read::Names(kind)) => format!("list {}", json!(kind)),
        Command::Read(Read::Source(id)) => format!("read {id}"),
        Command::Probe(subject, Probe::Pods) => format!("{} list pods", name(subject)),
        Command::Probe(subject, Probe::BusyCheck) => format!("{} look for a sync", name(subject)),
        Command::Probe(subject, Probe::Health) => format!("{} sample", name(subject)),
        Command::ReadLogs(subject, _) | Command::Quote(subject, _) => {
            format!("{} read logs", name(subject))
        }
        Command::Check(subject, _) => format!("{} check", name(subject)),
        Command::Write(write) => {
            let mut parts = vec![format!(
                "{} patch {}",
                name(&write.subject),
                write.merge_patch()
            )];
            parts.extend(
                write
                    .delivers
                    .map(|strategy| format!("delivers by {strategy}")),
            );
            parts.extend(write.notices.iter().map(event));
            parts.join("; ")
        }
        Command::Advance(subject, task) => format!("{} step {}", name(subject), json!(task)),
        Command::DeleteStuckPod(subject, pod) => {
            format!("{} delete pod {}", name(subject), pod.uid)
        }
        Command::Copy(subject, pins, ..) => format!("{} copy {pins:?}", name(subject)),
        Command::CopyEarlier(subject, sources, _) => {
            format!("{} find copies of {}", name(subject), json!(sources))
        }
        Command::EvictUnpinned(subject, pod) => format!("{} evict pod {}", name(subject), pod.uid),
        Command::Tell(subject, notice) => format!("{} {}", name(subject), event(notice)),
        Command::Settled(subject) => {
            format!("{} snapshot {}", name(subject), subject.workload.version)
        }
    }
}
