//! `restamp cleanup`: removes what restamp wrote. Stamps and pins stay, because taking one off a template is a rollout.

mod pinning;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Daemons, meta, ours};
use crate::{
    cli::{Place, Session, output, terminal},
    cluster::{self, Cluster, Resource, lease},
    policy::STOP,
    source::KEY_SECRET,
    workload::{MANAGER, RECORD},
};

const CONCURRENCY: usize = 8;
const DELIVERY: &str = "restamp-delivery-";
/// Where restamp keeps objects of its own.
const OWN: [Resource; 3] = [Resource::REVISIONS, Resource::SECRETS, Resource::LEASES];

#[derive(clap::Args)]
#[group(id = "cleanup")]
pub struct Args {
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy)]
enum Removal {
    Annotation(&'static str),
    Object,
    /// An object whose dependents must outlive it.
    ObjectAlone,
}

struct Leftover {
    removal: Removal,
    resource: Resource,
    namespace: String,
    name: String,
    uid: String,
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
    let session = args.place.connect(cluster).await?;
    let (cluster, scope) = (
        &session.cluster,
        (!args.all_namespaces).then_some(session.namespace.as_str()),
    );
    if !args.dry_run {
        await_daemons(cluster, scope).await?;
    }

    let mut pinning = pinning::Survey::take(cluster, scope).await;
    let (rest, mut failures) = survey(&session, scope, &pinning).await;
    failures.append(&mut pinning.failures);
    let mut batches = pinning.batches;
    batches.extend(rest);
    let count = batches.iter().map(Vec::len).sum::<usize>();
    if count > 0 {
        let row = |leftover: &Leftover| {
            let action = match leftover.removal {
                Removal::Annotation(key) => format!("remove {key}"),
                Removal::Object | Removal::ObjectAlone => "delete".to_owned(),
            };
            vec![leftover.namespace.clone(), leftover.id(), action]
        };
        match output::print(&output::table(
            &["NAMESPACE", "OBJECT", "ACTION"],
            batches.iter().flatten().map(row),
        )) {
            // A pipe that closes here must not pass for a cleanup that succeeded.
            Err(error) if !args.dry_run => bail!("nothing was changed: {error}"),
            printed => printed?,
        }
    } else if failures.is_empty() && pinning.notes.is_empty() {
        output::print(&format!(
            "Nothing of restamp's is left in {}.",
            scope.unwrap_or("any namespace")
        ))?;
    }
    for note in &pinning.notes {
        output::print(note)?;
    }
    if count > 0 && !args.dry_run {
        terminal::confirm(args.yes, "Remove these?")?;
        let before = failures.len();
        // A kind at a time, so that no controller copies a record to a revision that is already done.
        for batch in &batches {
            let removals = stream::iter(batch)
                .map(|leftover| leftover.remove(cluster))
                .buffered(CONCURRENCY);
            failures.extend(
                removals
                    .collect::<Vec<_>>()
                    .await
                    .into_iter()
                    .filter_map(Result::err),
            );
        }
        output::print(&format!(
            "Removed {} of {count}. Stamps stay, so nothing restarts.",
            count + before - failures.len()
        ))?;
    }
    for failure in &failures {
        output::note(&format!("error: {failure}"));
    }
    Ok(u8::from(!failures.is_empty()).into())
}

/// An uninstall takes away a daemon's right to release its Lease, so a live one only counts once it is seen renewed.
async fn await_daemons(cluster: &Cluster, scope: Option<&str>) -> anyhow::Result<()> {
    let look = async || {
        let daemons = Daemons::find(cluster, scope)
            .await
            .context("cannot tell whether a daemon is running")?;
        anyhow::Ok(daemons.serving(scope).cloned().collect::<Vec<_>>())
    };
    let first = look().await?;
    let Some(term) = first.iter().filter_map(lease::term).max() else {
        return Ok(());
    };
    output::note("Waiting for a daemon's Lease to run out.");
    for _ in 0..term.as_secs() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let live = look().await?;
        if let Some(renewed) = live.iter().find(|lease| !first.contains(lease)) {
            let home = meta(renewed, "namespace");
            bail!(
                "a daemon is still running in {home}, and would write everything back; uninstall it first"
            );
        }
        if live.is_empty() {
            break;
        }
    }
    Ok(())
}

/// What is left, by resource and in the order of removal, and what could not be looked at.
async fn survey(
    session: &Session,
    scope: Option<&str>,
    pinning: &pinning::Survey,
) -> (Vec<Vec<Leftover>>, Vec<String>) {
    let (mut workloads, mut batches, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for kind in session.kinds.iter() {
        match session.cluster.find(kind).await {
            Ok(found) => workloads.extend(found),
            Err(error) => failures.push(format!("cannot look for {kind}: {error}")),
        }
    }
    // A Deployment's annotations are copied to its ReplicaSets, and a rollback copies them back.
    let records = workloads.into_iter().chain([Resource::REPLICA_SETS]);
    let records =
        records.map(|resource| (Removal::Annotation(RECORD), resource.all(scope), resource));
    let objects =
        OWN.map(|resource| (Removal::Object, resource.matching(scope, &ours()), resource));
    // The emergency stop is set on all namespaces at once, and only a caller with cluster rights can lift it.
    let stops = scope.is_none().then(|| {
        (
            Removal::Annotation(STOP),
            Resource::NAMESPACES.all(None),
            Resource::NAMESPACES,
        )
    });
    for (removal, path, resource) in records.chain(objects).chain(stops) {
        let read = |object: Value| {
            let [namespace, name, uid] =
                ["namespace", "name", "uid"].map(|field| meta(&object, field));
            let left = match removal {
                Removal::Annotation(key) => !object["metadata"]["annotations"][key].is_null(),
                Removal::Object if resource.plural == Resource::LEASES.plural => {
                    name.starts_with(lease::NAMESPACE_LEASE)
                }
                Removal::Object | Removal::ObjectAlone => is_our_name(&name),
            };
            // Deliveries own copies, so the garbage collector would delete those too.
            let removal = if name.starts_with(DELIVERY)
                && resource == Resource::REVISIONS
                && pinning.may_keep_copies_in(&namespace)
            {
                Removal::ObjectAlone
            } else {
                removal
            };
            left.then(|| Leftover {
                removal,
                resource: resource.clone(),
                namespace,
                name,
                uid,
            })
        };
        match session.cluster.list_metadata(&path, read).await {
            Ok(batch) => batches.push(batch),
            Err(error) => failures.push(format!("cannot list {resource}: {error}")),
        }
    }
    (batches, failures)
}

/// The label alone is not enough: a user can copy it, and a StatefulSet's revisions inherit it from the template.
fn is_our_name(name: &str) -> bool {
    name == KEY_SECRET
        || [
            DELIVERY,
            crate::history::snapshot::PREFIX,
            crate::history::snapshot::HOLDER_PREFIX,
            crate::history::journal::PREFIX,
        ]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

impl Leftover {
    fn id(&self) -> String {
        let plural = self.resource.plural.replace("policies", "policy");
        format!("{}/{}", plural.trim_end_matches('s'), self.name)
    }

    async fn remove(&self, cluster: &Cluster) -> Result<(), String> {
        let path = if self.namespace.is_empty() {
            self.resource.global(&self.name)
        } else {
            self.resource.one(&self.namespace, &self.name)
        };
        let outcome = match self.removal {
            Removal::Object => cluster.delete(&path, &self.uid).await,
            Removal::ObjectAlone => cluster.delete_alone(&path, &self.uid).await,
            // As the daemon's field manager, which a webhook that is still registered lets pass.
            Removal::Annotation(key) => {
                let patch = json!({ "metadata": { "annotations": { key: null } } });
                cluster.merge_patch(&path, &patch, MANAGER).await.map(drop)
            }
        };
        match outcome {
            Err(error) if !error.is_not_found() => Err(format!(
                "{}: {error}",
                format!("{} {}", self.namespace, self.id()).trim_start()
            )),
            _ => Ok(()),
        }
    }
}
