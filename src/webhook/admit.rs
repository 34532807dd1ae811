//! Answering one review: the core decides, and this does the reads that it asks for.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream};
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::{
    Args,
    attached::AttachedPins,
    body::{Body, Refusal},
    copies::{Copier, Lookout, Originals},
    inject, pod,
    review::{self, Heading, Review},
};
use crate::{
    cluster::{self, Cluster, Error},
    pin::Pins,
    plan::{
        RolloutStep,
        admission::{self, Decision, Opened, Outcome, Request, Step},
    },
    policy::{Rules, Scope},
    runtime::{Metrics, http},
    source::{Allowance, Keyring, Reading, Readings, SourceId},
    workload::Kinds,
};

/// Over all requests. Each read under way can hold a few megabytes.
const CONCURRENT_READS: usize = 16;
const REMEMBERED_NAMESPACES: usize = 256;

pub struct Admitter {
    cluster: Cluster,
    args: Args,
    kinds: Kinds,
    reads: Semaphore,
    lookout: Lookout,
    attached: AttachedPins,
    /// Only says what to read early. Each decision goes by a live read.
    managed: Mutex<HashMap<String, Scope>>,
    admissions: Family<[(&'static str, &'static str); 2], Counter>,
    durations: Histogram,
    refusals: Counter,
    failed_reads: Counter,
    failed_copies: Counter,
}

impl Admitter {
    pub fn new(cluster: Cluster, args: Args, attached: AttachedPins, metrics: &Metrics) -> Self {
        let durations = Histogram::new(exponential_buckets(0.000_25, 2.5, 11));
        let admissions: Family<_, Counter> =
            metrics.register("restamp_admissions", "Reviews answered", Family::default());
        for result in ["stamped", "degraded"] {
            drop(admissions.get_or_create(&[("operation", "UPDATE"), ("result", result)]));
        }
        Self {
            lookout: Lookout::new(&cluster),
            attached,
            cluster,
            kinds: Kinds::from(&args.kinds),
            args,
            reads: Semaphore::new(CONCURRENT_READS),
            managed: Mutex::default(),
            admissions,
            durations: metrics.register(
                "restamp_admission_duration_seconds",
                "Time taken to answer a review",
                durations,
            ),
            refusals: metrics.errors("request"),
            failed_reads: metrics.errors("read"),
            failed_copies: metrics.errors("copy"),
        }
    }

    pub fn serves(&self, path: &str) -> bool {
        path == self.args.review_path
    }

    pub fn refuse(&self, Refusal(status, why): Refusal) -> http::Response {
        self.refusals.inc();
        tracing::debug!("refused a request: {why}");
        let mut response = http::text(status, format!("{why}\n"));
        response.headers_mut().insert(
            ::http::header::CONNECTION,
            ::http::HeaderValue::from_static("close"),
        );
        response
    }

    /// `timeout` is how long the API server will wait.
    pub async fn admit(&self, body: Body, timeout: Option<Duration>) -> Result<String, Refusal> {
        let began = Instant::now();
        // It rounds its timeout up to seconds, so less may be left than it says.
        let deadline = began
            + timeout.map_or(self.args.deadline, |timeout| {
                self.args.deadline.min(timeout * 2 / 3)
            });
        let Review {
            uid,
            heading,
            mut objects,
        } = Review::parse(&body.bytes)?;
        let step = objects.as_ref().and_then(|it| rollout_step(&heading, it));
        if let Some(step) = step
            && let Some(why) = Box::pin(self.defers(&step, &heading.namespace, deadline)).await
        {
            return Ok(review::refusal(&uid, &why));
        }
        let new_pod = objects.as_mut().filter(|_| heading.creates_pod());
        let given = match new_pod {
            Some((pod, _)) => {
                Box::pin(
                    self.attached
                        .give(&self.cluster, &heading.namespace, pod, deadline),
                )
                .await
            }
            None => None,
        };
        let new_pod = objects.as_ref().filter(|_| heading.creates_pod());
        let pins = new_pod.and_then(|(pod, _)| Pins::of(pod).ok());
        let pins = pins.unwrap_or_default();
        let lost = self.lookout.lost(&heading.namespace, &pins, deadline).await;
        let pinned = !pins.is_empty() && lost.is_empty();
        let sidecar = &self.args.inject;
        let step = match new_pod.filter(|_| !lost.is_empty()) {
            Some((pod, _)) => Step::Done(pod::admit_without(sidecar, pod, &lost)),
            None => open(&heading, objects, &self.args.rules, &self.kinds, sidecar),
        };
        drop(body);
        let mut decision = match step {
            Step::Done(decision) => decision,
            Step::Next(opened) => Box::pin(self.stamp(opened, &heading, deadline)).await,
        };
        decision.patch.splice(..0, given);

        let operation = ["CREATE", "UPDATE"]
            .into_iter()
            .find(|known| *known == heading.operation)
            .unwrap_or("other");
        let result = match decision.outcome {
            _ if pinned => "pinned",
            Outcome::Passed => "passed",
            Outcome::Kept => "kept",
            Outcome::Stamped => "stamped",
            Outcome::Injected => "injected",
            Outcome::Unmanaged => "unmanaged",
            Outcome::Degraded => "degraded",
        };
        self.admissions
            .get_or_create(&[("operation", operation), ("result", result)])
            .inc();
        self.durations.observe(began.elapsed().as_secs_f64());
        tracing::debug!(namespace = ?heading.namespace, kind = ?heading.kind, operation, result, "admitted");
        Ok(review::reply(&uid, &decision))
    }

    /// The controller acts within a moment of the release, so only a live read is sure to show the deferral.
    async fn defers(
        &self,
        step: &RolloutStep,
        namespace: &str,
        deadline: Instant,
    ) -> Option<String> {
        cluster::namespace_name(namespace).ok()?;
        let owner = self.read(deadline, self.cluster.workload(namespace, &step.owner));
        step.refusal(&owner.await.ok()??, jiff::Timestamp::now())
    }

    /// In a namespace that was managed last time, the sources are read together with it, which saves a round trip.
    async fn stamp(&self, mut opened: Opened, heading: &Heading, deadline: Instant) -> Decision {
        let (namespace, originals) = (heading.namespace.as_str(), Originals::default());
        let (rules, kinds) = (&self.args.rules, &self.kinds);
        let known = self.managed().get(namespace).cloned();
        let expected = known
            .map(|scope| opened.sources_in(&scope, rules, kinds))
            .unwrap_or_default();
        let (scope, early) = tokio::join!(
            self.scope(namespace, deadline),
            self.sources(namespace, &expected, &originals, deadline)
        );
        let opted_in = scope.as_ref().is_ok_and(|scope| rules.mode(scope).is_ok());
        if opted_in && opened.may_be_left_alone(rules) {
            let listed = self.read(deadline, self.cluster.left_alone(namespace));
            if let Some(decision) = opened.consult(&listed.await.unwrap_or_default()) {
                return decision;
            }
        }
        let mut managed = match opened.with_scope(scope, rules, kinds) {
            Step::Done(decision) => return decision,
            Step::Next(managed) => managed,
        };
        let ids: Vec<_> = managed.sources().cloned().collect();
        let (readings, keys) = if ids == expected {
            early
        } else {
            self.sources(namespace, &ids, &originals, deadline).await
        };
        let copier = Copier {
            cluster: &self.cluster,
            turns: &self.reads,
            namespace,
            keys: &keys,
            deadline,
            dry_run: heading.dry_run,
        };
        for (from, pin, content) in copier.pass_on(managed.heritages(self.args.pin)).await {
            managed.inherit(&from, pin, &content, &keys);
        }
        let named = copier.read(managed.named_copies(self.args.pin)).await;
        let now = jiff::Timestamp::now();
        let mut pinning = managed.pinning(self.args.pin, &readings, &keys, named, now);
        for (id, why) in copier
            .make(pinning.copies(), managed.old_pins(), &originals)
            .await
        {
            self.failed_copies.inc();
            pinning.copy_failed(&id, &why);
        }
        for (id, why) in copier.make_slots(pinning.slots()).await {
            self.failed_copies.inc();
            pinning.copy_failed(&id, &why);
        }
        let mut warnings = managed.check_warnings(&readings, &keys, now);
        warnings.extend(managed.setting_warnings(&readings, self.args.pin));
        let mut decision = managed.with_pins(&readings, &keys, &pinning);
        decision.warnings.extend(warnings);
        decision
    }

    fn managed(&self) -> MutexGuard<'_, HashMap<String, Scope>> {
        self.managed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn scope(&self, namespace: &str, deadline: Instant) -> Result<Scope, String> {
        cluster::namespace_name(namespace)?;
        let scope = self.read(deadline, self.cluster.scope(namespace)).await;
        let mut managed = self.managed();
        if managed.remove(namespace).is_none() && managed.len() >= REMEMBERED_NAMESPACES {
            managed.clear();
        }
        let opted_in = scope
            .iter()
            .filter(|scope| self.args.rules.mode(scope).is_ok());
        managed.extend(opted_in.map(|scope| (namespace.to_owned(), scope.clone())));
        scope
    }

    async fn sources(
        &self,
        namespace: &str,
        ids: &[SourceId],
        originals: &Originals,
        deadline: Instant,
    ) -> (Readings, Keyring) {
        let keyed = ids.iter().any(|id| id.kind().keyed());
        let key = async {
            match if keyed {
                self.read(deadline, self.cluster.key(namespace))
                    .await
                    .transpose()
            } else {
                None
            } {
                Some(key) => Keyring::new(key),
                None => Keyring::default(),
            }
        };
        let read = |id: SourceId| async move {
            let keep = |object| {
                if self.args.pin.copies(id.kind()) {
                    originals.keep(&id, object);
                }
            };
            let reading = self
                .read(deadline, self.cluster.source_with(namespace, &id, keep))
                .await
                .unwrap_or_else(Reading::Failed);
            (id, reading)
        };
        let mut allowance = Allowance::default();
        let gather = |mut readings: Readings, (id, reading): (SourceId, Reading)| {
            // One workload has too few sources for the small ones to need a limit.
            let room = allowance.check(None, &reading, usize::MAX);
            let reading = room.map_or_else(Reading::Failed, |()| reading);
            allowance.exchange(None, Some(&reading));
            readings.insert(id, reading);
            std::future::ready(readings)
        };
        tokio::join!(
            stream::iter(ids.iter().cloned())
                .map(read)
                .buffer_unordered(CONCURRENT_READS)
                .fold(Readings::new(), gather),
            key
        )
    }

    /// Always live: deploy tools write config a moment before the workload, and a stale read would cost a rollout.
    async fn read<T>(
        &self,
        deadline: Instant,
        read: impl Future<Output = cluster::Result<T>>,
    ) -> Result<T, String> {
        let in_turn = async {
            let _permit = self.reads.acquire().await;
            read.await
        };
        timeout_at(deadline, in_turn)
            .await
            .unwrap_or(Err(Error::Timeout))
            .map_err(|error| {
                self.failed_reads.inc();
                tracing::debug!("a read failed: {error}");
                // Whoever gets the warning need not learn the name of the webhook's account.
                if error.is_forbidden() {
                    "the webhook may not read it".to_owned()
                } else {
                    error.to_string()
                }
            })
    }
}

fn rollout_step(heading: &Heading, (object, old): &(Value, Value)) -> Option<RolloutStep> {
    match (heading.group.as_str(), heading.kind.as_str()) {
        ("apps", "ReplicaSet") => RolloutStep::of_replica_set(object, old),
        ("", "Pod") if heading.deletes_as_a_set => RolloutStep::of_deleted_pod(old),
        _ => None,
    }
}

/// Decides every review that needs no read.
pub fn open(
    heading: &Heading,
    objects: Option<(Value, Value)>,
    rules: &Rules,
    kinds: &Kinds,
    sidecar: &inject::Args,
) -> Step<Opened> {
    let creates = heading.operation == "CREATE";
    let kind = kinds.get(&heading.group, &heading.kind);
    if !(heading.creates_pod() || kind.is_some())
        || !(creates || heading.operation == "UPDATE")
        || !heading.sub_resource.is_empty()
    {
        return Step::Done(Decision::unchanged(Outcome::Passed, Vec::new()));
    }
    let Some((object, old)) = objects else {
        let warning =
            "the object is too large to look into, so it is left to the daemon".to_owned();
        return Step::Done(Decision::unchanged(Outcome::Degraded, vec![warning]));
    };
    let Some(kind) = kind else {
        return Step::Done(pod::admit(sidecar, &object));
    };
    let field_manager = Some(heading.field_manager.as_str());
    let request = Request {
        kind,
        object: &object,
        old: (!creates).then_some(&old),
        field_manager,
        user: Some(&heading.user),
    };
    admission::open(request, rules, kinds)
}
