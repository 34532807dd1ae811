//! Whether Helm is in the middle of a release.
//!
//! Helm keeps each revision of a release in a Secret, or with its other driver in a ConfigMap. It creates that object
//! with a `pending-` status label before the first hook runs, and writes it again as each hook starts. Only metadata is
//! read here, because the contents hold the chart's values.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::text;
use crate::{
    cluster::{Cluster, Resource, Result, escape, namespace_name},
    plan::Subject,
    record::time::after,
    source::SourceKind,
    workload::{Facts, json::items},
};

pub(super) const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// How the name of every revision's object begins.
pub const REVISION_PREFIX: &str = "sh.helm.release.v1.";
const PENDING_SELECTOR: &str =
    "owner=helm,status in (pending-install,pending-upgrade,pending-rollback)";
/// How long Helm gets to reach a workload where a longer wait could keep the release from ending. It is well below
/// Helm's default timeout of five minutes, so that the restart has time to finish.
const TIME_TO_APPLY: Duration = Duration::from_mins(1);
/// Bounds the calls of one look at a workload that reads very many sources.
const MAX_SOURCES: usize = 16;

/// One revision of a release, and so one of Helm's objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Revision {
    namespace: String,
    release: String,
    number: u64,
    stored_in: SourceKind,
}

impl Revision {
    fn read(stored_in: SourceKind, metadata: &Value) -> Option<Self> {
        let name = text(&metadata["name"]).strip_prefix(REVISION_PREFIX)?;
        let (release, number) = name.rsplit_once(".v")?;
        Some(Self {
            namespace: text(&metadata["namespace"]).to_owned(),
            release: release.to_owned(),
            number: number.parse().ok()?,
            stored_in,
        })
    }

    /// The metadata of revision `number` of the same release.
    async fn sibling(&self, cluster: &Cluster, number: u64) -> Result<Option<Value>> {
        let name = format!("{REVISION_PREFIX}{}.v{number}", self.release);
        metadata_of(cluster, self.stored_in, &self.namespace, &name).await
    }
}

/// The revisions that are pending, as the daemon's watches report them.
///
/// The API server answers a label selector by going through the whole namespace. So each namespace is listed once, and
/// after that a release that is at rest costs no call.
#[derive(Clone, Default)]
pub struct Releases(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    pending: BTreeSet<Revision>,
    /// Each watch by its kind and its namespace, with the namespaces that have been listed since it began.
    watches: BTreeMap<(SourceKind, Option<String>), Listed>,
}

type Listed = BTreeMap<String, Arc<OnceCell<()>>>;

impl Releases {
    /// A watch of `namespace`, or of all, has begun anew. It does not report the objects that exist already.
    pub fn watch_began(&self, kind: SourceKind, namespace: Option<String>) {
        self.known()
            .watches
            .insert((kind, namespace), Listed::new());
    }

    /// Takes the metadata of an object that has been written, or deleted.
    pub fn saw(&self, kind: SourceKind, metadata: &Value, exists: bool) {
        let Some(revision) = Revision::read(kind, metadata) else {
            return;
        };
        if exists && is_pending(metadata) {
            self.known().pending.insert(revision);
        } else {
            self.known().pending.remove(&revision);
        }
    }

    /// Whether the release that is under way may still write the workload. `None` if no revision is pending.
    /// Flux can keep revisions in a `storage_namespace` that is not the release's own.
    ///
    /// A Helm that was killed leaves its revision pending for good, so one that has not been written for
    /// `abandoned_after` is taken to have ended.
    pub(super) async fn may_still_write(
        &self,
        cluster: &Cluster,
        subject: &Subject,
        storage_namespace: Option<&str>,
        abandoned_after: Duration,
    ) -> Result<Option<bool>> {
        let workload = &subject.workload;
        let Some(release) = workload.annotations.get(RELEASE_NAME) else {
            return Ok(None);
        };
        let marked = workload.annotations.get(RELEASE_NAMESPACE);
        let namespace = storage_namespace.unwrap_or(marked.unwrap_or(&workload.namespace));
        let Some(revision) = self.under_way(cluster, namespace, release).await? else {
            return Ok(None);
        };
        let began = time(&revision["creationTimestamp"]).unwrap_or_default();
        // Another tool may label the revision, which is no step of the release.
        let wrote_contents = |entry: &Value| entry["fieldsV1"]["f:data"].is_object();
        let progress = Progress {
            last_step: last_write(&revision, wrote_contents).unwrap_or(began),
            applied_config: self
                .applied_config(cluster, subject, release, began)
                .await?,
        };
        let end = progress.wait_ends(&workload.facts, abandoned_after);
        Ok(Some(Timestamp::now() < end))
    }

    /// The metadata of the release's latest revision, if that is pending. It is read live, because a watch may lag.
    async fn under_way(
        &self,
        cluster: &Cluster,
        namespace: &str,
        release: &str,
    ) -> Result<Option<Value>> {
        // The name comes from an annotation, and one that no namespace can have must not be remembered as listed.
        if namespace_name(namespace).is_err() {
            return Ok(None);
        }
        for kind in [SourceKind::Secret, SourceKind::ConfigMap] {
            self.list_once(cluster, kind, namespace).await?;
        }
        let is_its = |it: &&Revision| it.namespace == namespace && it.release == release;
        let candidates: Vec<_> = (self.known().pending.iter().rev())
            .filter(is_its)
            .cloned()
            .collect();
        for revision in candidates {
            let live = revision.sibling(cluster, revision.number).await?;
            // The usual way out of a stuck release is `helm rollback`, which leaves the stuck revision pending.
            let next = revision.number.saturating_add(1);
            if live.as_ref().is_some_and(is_pending)
                && revision.sibling(cluster, next).await?.is_none()
            {
                return Ok(live);
            }
            self.known().pending.remove(&revision);
        }
        Ok(None)
    }

    /// Finds the revisions that were pending before the watch began. What no watch covers is not listed either.
    async fn list_once(&self, cluster: &Cluster, kind: SourceKind, namespace: &str) -> Result<()> {
        let listed = [None, Some(namespace.to_owned())]
            .into_iter()
            .find_map(|scope| {
                let mut known = self.known();
                let listed = known.watches.get_mut(&(kind, scope))?;
                Some(Arc::clone(listed.entry(namespace.to_owned()).or_default()))
            });
        let (Some(listed), Some(plural)) = (listed, kind.plural()) else {
            return Ok(());
        };
        let list = || async {
            let path = Resource::v1("", plural).matching(Some(namespace), PENDING_SELECTOR);
            let read = |object: Value| Revision::read(kind, &object["metadata"]);
            let found = cluster.list_metadata(&path, read).await?;
            self.known().pending.extend(found);
            Ok(())
        };
        listed.get_or_try_init(list).await.copied()
    }

    /// When Helm wrote one of the workload's sources as an ordinary part of `release`, if it has done so since `began`.
    async fn applied_config(
        &self,
        cluster: &Cluster,
        subject: &Subject,
        release: &str,
        began: Timestamp,
    ) -> Result<Option<Timestamp>> {
        // A kind that is not watched is one that the daemon must leave alone.
        let watched: BTreeSet<_> = self.known().watches.keys().map(|(kind, _)| *kind).collect();
        for id in subject.references.uses.keys().take(MAX_SOURCES) {
            if !watched.contains(&id.kind()) {
                continue;
            }
            let metadata = metadata_of(cluster, id.kind(), &subject.workload.namespace, id.name());
            let written = metadata.await?.and_then(|it| applied_by(release, &it));
            if written.is_some_and(|at| at >= began) {
                return Ok(written);
            }
        }
        Ok(None)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What metadata shows of a pending release. Helm does not write a workload that stays the same, and its revision looks
/// alike before the apply and after it, so nothing says outright that Helm has passed a workload.
struct Progress {
    /// When the release began, or last started a hook.
    last_step: Timestamp,
    /// When this release wrote config of the workload that is not a hook.
    applied_config: Option<Timestamp>,
}

impl Progress {
    fn wait_ends(&self, facts: &Facts, abandoned_after: Duration) -> Timestamp {
        let is_ready = facts.uncounted || (facts.ready >= facts.desired && facts.stale == 0);
        match self.applied_config {
            // The first hooks are over. What follows the apply, `--wait` and the last hooks, may need the restart.
            Some(at) => after(at, TIME_TO_APPLY),
            // Helm's `--wait` may be waiting for this very workload, and the restart may be what fixes it.
            None if !is_ready => after(self.last_step, TIME_TO_APPLY),
            None => after(self.last_step, abandoned_after),
        }
    }
}

/// When Helm last wrote an object that belongs to `release` and is not a hook.
fn applied_by(release: &str, metadata: &Value) -> Option<Timestamp> {
    let annotations = &metadata["annotations"];
    if annotations[RELEASE_NAME] != release || annotations["helm.sh/hook"].is_string() {
        return None;
    }
    // The field manager is the name of the program, such as `helm` or `helm-controller`.
    last_write(metadata, |entry| {
        text(&entry["manager"]).to_lowercase().contains("helm")
    })
}

fn is_pending(metadata: &Value) -> bool {
    let labels = &metadata["labels"];
    labels["owner"] == "helm" && text(&labels["status"]).starts_with("pending-")
}

/// By the API server's clock. Helm's own `modifiedAt` label has the clock of whoever runs Helm.
fn last_write(metadata: &Value, by: impl Fn(&Value) -> bool) -> Option<Timestamp> {
    items(&metadata["managedFields"])
        .filter(|entry| by(entry))
        .filter_map(|entry| time(&entry["time"]))
        .max()
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The API server answers a list of one name as it does a get, without going through the namespace.
async fn metadata_of(
    cluster: &Cluster,
    kind: SourceKind,
    namespace: &str,
    name: &str,
) -> Result<Option<Value>> {
    let Some(plural) = kind.plural() else {
        return Ok(None);
    };
    let path = format!(
        "{}?fieldSelector={}",
        Resource::v1("", plural).all(Some(namespace)),
        escape(&format!("metadata.name={name}"))
    );
    let found = cluster.list_metadata(&path, |mut object| Some(object["metadata"].take()));
    Ok(found.await?.pop())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_wait_is_short_wherever_helm_may_be_waiting_for_the_restart() {
        for (ready, stale, applied_config, end) in [
            (2, 0, None, 1900),
            (1, 0, None, 160),
            (2, 1, None, 160),
            (2, 0, Some(at(130)), 190),
            (0, 2, Some(at(130)), 190),
        ] {
            let facts = Facts {
                desired: 2,
                ready,
                stale,
                ..Facts::default()
            };
            let progress = Progress {
                last_step: at(100),
                applied_config,
            };
            let ends = progress.wait_ends(&facts, Duration::from_mins(30));
            assert_eq!(ends, at(end), "{facts:?}");
        }
    }

    #[test]
    fn only_helms_own_write_of_an_ordinary_object_shows_that_the_hooks_are_over() {
        let write = |manager: &str, second| json!({"manager": manager, "time": at(second)});
        let mut metadata = json!({
            "annotations": {RELEASE_NAME: "shop"},
            "managedFields": [write("helm", 1), write("kubectl-edit", 2)],
        });
        assert_eq!(applied_by("shop", &metadata), Some(at(1)));
        assert_eq!(applied_by("other", &metadata), None);
        metadata["annotations"]["helm.sh/hook"] = "pre-upgrade".into();
        assert_eq!(applied_by("shop", &metadata), None);
    }

    #[test]
    fn only_pending_revisions_are_kept() {
        let releases = Releases::default();
        let kept_after = |name: &str, status: &str, exists| {
            let labels = json!({"owner": "helm", "status": status});
            let metadata = json!({"name": format!("{REVISION_PREFIX}{name}"), "labels": labels});
            releases.saw(SourceKind::Secret, &metadata, exists);
            releases.known().pending.len()
        };
        assert_eq!(kept_after("api.v2.v1", "pending-install", true), 1);
        assert_eq!(releases.known().pending.first().unwrap().release, "api.v2");
        assert_eq!(kept_after("shop.v7", "pending-upgrade", true), 2);
        assert_eq!(kept_after("shop.vX", "pending-upgrade", true), 2);
        assert_eq!(kept_after("shop.v7", "failed", true), 1);
        assert_eq!(kept_after("api.v2.v1", "pending-install", false), 0);
    }
}
