//! What pinning leaves behind: the chart's admission policies, and copies. No copy goes while a pod may need it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Leftover, Removal, meta};
use crate::{
    cluster::{self, Cluster, Resource, copies, copies::ListedCopy},
    source::{self, SourceId, SourceKind},
    workload::{PINS, json::items},
};

const ADMISSION: &str = "admissionregistration.k8s.io";
/// The label on what the chart installs.
const SHIPPED: &str = "app.kubernetes.io/name=restamp";
/// Each binding comes first, because it is what puts its policy in force.
const MUTATING: [&str; 2] = [
    "mutatingadmissionpolicybindings",
    "mutatingadmissionpolicies",
];
const VALIDATING: [&str; 2] = [
    "validatingadmissionpolicybindings",
    "validatingadmissionpolicies",
];

#[derive(Default)]
pub struct Survey {
    /// In the order of removal.
    pub batches: Vec<Vec<Leftover>>,
    /// What stays, and why.
    pub notes: Vec<String>,
    pub failures: Vec<String>,
    /// The namespaces in which some copy stays.
    keeps: BTreeSet<String>,
    /// Whether there may be copies that could not be listed.
    blind: bool,
}

/// What could still point a new pod at a copy.
struct PodStep {
    registered: bool,
    policies: Vec<Leftover>,
}

impl Survey {
    pub async fn take(cluster: &Cluster, scope: Option<&str>) -> Self {
        let mut survey = Self::default();
        let copies = survey.list_copies(cluster, scope).await;
        if copies.is_empty() && scope.is_some() {
            return survey;
        }
        let step = PodStep::find(cluster).await;
        let still_pins = match &step {
            Ok(step) if step.registered => Some(
                "the webhook is still registered to pin new pods; uninstall it, and run this again"
                    .to_owned(),
            ),
            Ok(step) if step.policies.is_empty() => None,
            // Each API server drops a deleted policy in its own time, so the copies wait for another run.
            Ok(_) if scope.is_none() => Some(
                "a leftover admission policy pins new pods until it is gone; then run this again"
                    .to_owned(),
            ),
            Ok(_) => Some(
                "a leftover admission policy still pins new pods; run this with -A to remove it"
                    .to_owned(),
            ),
            Err(error) => Some(format!(
                "there is no telling whether new pods are still pinned: {error}"
            )),
        };
        match step {
            Ok(step) if scope.is_none() && !step.registered => {
                survey.batches.push(step.policies);
                match unneeded_guard(cluster).await {
                    Ok(guard) => survey.batches.push(guard),
                    Err(error) => survey.unseen("admission policies", &error),
                }
            }
            Err(error) => survey.unseen("webhook registrations and admission policies", &error),
            Ok(_) => {}
        }
        match still_pins {
            Some(why) => survey.keep(&copies, &why),
            None => survey.delete_unread(cluster, copies).await,
        }
        survey
    }

    /// Whether deleting a delivery in `namespace` could take with it a copy that has to stay.
    pub fn may_keep_copies_in(&self, namespace: &str) -> bool {
        self.blind || self.keeps.contains(namespace)
    }

    async fn list_copies(&mut self, cluster: &Cluster, scope: Option<&str>) -> Vec<ListedCopy> {
        let mut all = Vec::new();
        for kind in [SourceKind::ConfigMap, SourceKind::Secret] {
            match cluster.list_copies(scope, kind).await {
                Ok(copies) => all.extend(copies),
                Err(error) => {
                    self.blind = true;
                    self.unseen(&format!("copies among {}", copies::resource(kind)), &error);
                }
            }
        }
        all
    }

    /// What could not be seen may still be there, so the cleanup has failed, even if only for want of rights.
    fn unseen(&mut self, what: &str, error: &cluster::Error) {
        self.failures
            .push(format!("cannot look for {what}: {error}"));
    }

    fn keep(&mut self, copies: &[ListedCopy], why: &str) {
        self.keeps
            .extend(copies.iter().map(|copy| copy.namespace.clone()));
        match copies.len() {
            0 => {}
            1 => self.notes.push(format!("1 pinned copy stays: {why}.")),
            count => self
                .notes
                .push(format!("{count} pinned copies stay: {why}.")),
        }
    }

    async fn delete_unread(&mut self, cluster: &Cluster, mut copies: Vec<ListedCopy>) {
        copies.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        for copies in copies.chunk_by(|a, b| a.namespace == b.namespace) {
            let namespace = &copies[0].namespace;
            let read = match read_by_pods(cluster, namespace).await {
                Ok(read) => read,
                Err(error) => {
                    self.failures
                        .push(format!("cannot list the pods in {namespace}: {error}"));
                    self.keep(copies, &format!("pods in {namespace} may need them"));
                    continue;
                }
            };
            let (needed, unread): (Vec<_>, Vec<_>) = copies.iter().cloned().partition(|copy| {
                SourceId::new(copy.kind, &copy.digest.copy_name())
                    .is_some_and(|id| read.contains(&id))
            });
            self.keep(
                &needed,
                &format!(
                    "still in use by pods in {namespace}; run this again once those are replaced"
                ),
            );
            let leftover = |copy: ListedCopy| Leftover {
                removal: Removal::Object,
                resource: copies::resource(copy.kind),
                name: copy.digest.copy_name(),
                namespace: copy.namespace,
                uid: copy.uid,
            };
            self.batches
                .push(unread.into_iter().map(leftover).collect());
        }
    }
}

impl PodStep {
    async fn find(cluster: &Cluster) -> cluster::Result<Self> {
        let matches_pins = |registration: Value| {
            items(&registration["webhooks"])
                .flat_map(|webhook| items(&webhook["matchConditions"]))
                .filter_map(|condition| condition["expression"].as_str())
                .any(|expression| expression.contains(PINS))
                .then_some(())
        };
        let registrations = cluster
            .list(&Resource::REGISTRATIONS.all(None), matches_pins)
            .await?;
        Ok(Self {
            registered: !registrations.is_empty(),
            policies: shipped(cluster, MUTATING).await?,
        })
    }
}

/// The policy that confines restamp's writes, once none of its accounts is left to confine.
async fn unneeded_guard(cluster: &Cluster) -> cluster::Result<Vec<Leftover>> {
    let guard = shipped(cluster, VALIDATING).await?;
    if guard.is_empty() {
        return Ok(guard);
    }
    let accounts = Resource::v1("", "serviceaccounts").matching(None, SHIPPED);
    if cluster.list_metadata(&accounts, Some).await?.is_empty() {
        Ok(guard)
    } else {
        Ok(Vec::new())
    }
}

/// The chart's objects of these admission resources, in the first version that the cluster serves.
async fn shipped(cluster: &Cluster, plurals: [&'static str; 2]) -> cluster::Result<Vec<Leftover>> {
    let mut found = Vec::new();
    for plural in plurals {
        for version in ["v1", "v1beta1"] {
            let resource = Resource {
                version: version.into(),
                ..Resource::v1(ADMISSION, plural)
            };
            let leftover = |object: Value| {
                let name = meta(&object, "name");
                name.starts_with("restamp-").then(|| Leftover {
                    removal: Removal::Object,
                    resource: resource.clone(),
                    namespace: String::new(),
                    name,
                    uid: meta(&object, "uid"),
                })
            };
            let path = resource.matching(None, SHIPPED);
            match cluster.list_metadata(&path, leftover).await {
                Err(error) if error.is_not_found() => {}
                listed => {
                    found.extend(listed?);
                    break;
                }
            }
        }
    }
    Ok(found)
}

/// Every source that a pod names, unless the pod has ended. kubelet reads them again whenever a container restarts.
async fn read_by_pods(cluster: &Cluster, namespace: &str) -> cluster::Result<BTreeSet<SourceId>> {
    let named = |pod: Value| {
        if matches!(
            pod["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        ) {
            return None;
        }
        let references = source::references(&pod["spec"]);
        let mut named = references.unmounted;
        named.extend(references.uses.keys().cloned());
        Some(named)
    };
    let pods = cluster
        .list(&Resource::PODS.all(Some(namespace)), named)
        .await?;
    Ok(pods.into_iter().flatten().collect())
}
