//! Reading an object's owner from the marks that each tool leaves on it.

use std::fmt;

use serde_json::Value;

use super::{Tool, helm, text};
use crate::{
    source::valid_name,
    workload::{Annotations, LAST_APPLIED, Workload, annotations, json::items},
};

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
/// What Argo CD's own Helm chart, and its manual, choose in place of the default tracking label.
const ARGO_LABEL: &str = "argocd.argoproj.io/instance";
const SHARED_LABEL: &str = "app.kubernetes.io/instance";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// Only an Application in Argo CD's own namespace goes without one.
    GitOps {
        tool: Tool,
        namespace: Option<String>,
        name: String,
    },
    Helm {
        release: String,
    },
    Operator {
        kind: String,
        name: String,
    },
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GitOps {
                tool,
                namespace: Some(namespace),
                name,
            } => write!(f, "{tool} {namespace}/{name}"),
            Self::GitOps {
                tool,
                namespace: None,
                name,
            } => write!(f, "{tool} {name}"),
            Self::Helm { release } => write!(f, "Helm release {release}"),
            Self::Operator { kind, name } => write!(f, "the operator of {kind}/{name}"),
        }
    }
}

/// An object of any kind, with the metadata that says who manages it.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    labels: Annotations,
    annotations: Annotations,
    /// As kind and name.
    controller: Option<(String, String)>,
}

impl From<&Workload> for Identity {
    fn from(workload: &Workload) -> Self {
        Self {
            group: workload.id.kind.group.to_owned(),
            kind: workload.id.kind.name.to_owned(),
            namespace: workload.namespace.clone(),
            name: workload.id.name.clone(),
            labels: workload.labels.clone(),
            annotations: workload.annotations.clone(),
            controller: workload
                .owners
                .first()
                .map(|owner| (owner.kind.clone(), owner.name.clone())),
        }
    }
}

impl From<&Value> for Identity {
    fn from(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let controller =
            items(&metadata["ownerReferences"]).min_by_key(|owner| owner["controller"] != true);
        Self {
            group: text(&object["apiVersion"])
                .rsplit_once('/')
                .map_or("", |(group, _)| group)
                .to_owned(),
            kind: text(&object["kind"]).to_owned(),
            namespace: text(&metadata["namespace"]).to_owned(),
            name: text(&metadata["name"]).to_owned(),
            labels: annotations(&metadata["labels"], &[]),
            annotations: annotations(&metadata["annotations"], &[LAST_APPLIED]),
            controller: controller.map(|owner| {
                (
                    text(&owner["kind"]).to_owned(),
                    text(&owner["name"]).to_owned(),
                )
            }),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Identity {
    /// An operator comes before any label, because operators copy their resource's labels to what they make.
    pub fn owner(&self) -> Option<Owner> {
        let operator = || {
            self.controller
                .clone()
                .map(|(kind, name)| Owner::Operator { kind, name })
        };
        let helm = || {
            self.annotations
                .get(helm::RELEASE_NAME)
                .cloned()
                .map(|release| Owner::Helm { release })
        };
        (self.tracked())
            .or_else(operator)
            .or_else(|| self.flux(Tool::HelmRelease))
            .or_else(|| self.flux(Tool::Kustomization))
            .or_else(|| application(self.labels.get(ARGO_LABEL)?))
            .or_else(helm)
    }

    /// The Application that Argo CD's default tracking label names. Most charts set that label too, so it is a guess.
    pub(super) fn guess(&self) -> Option<Owner> {
        application(self.labels.get(SHARED_LABEL)?)
    }

    /// Whether it is in one of an Application's lists of resources.
    pub(super) fn among(&self, resources: &Value) -> bool {
        let own = [
            ("group", &self.group),
            ("kind", &self.kind),
            ("namespace", &self.namespace),
            ("name", &self.name),
        ];
        items(resources).any(|resource| {
            own.iter()
                .all(|(field, value)| text(&resource[field]) == *value)
        })
    }

    /// Whether it tells its Kustomization to leave it as it is.
    pub(super) fn opts_out_of_flux(&self) -> bool {
        let says = |key: &str, values: &[&str]| {
            let key = format!("{}/{key}", Tool::Kustomization.group());
            let mut set = self
                .annotations
                .get(&key)
                .into_iter()
                .chain(self.labels.get(&key));
            set.any(|set| values.iter().any(|value| set.eq_ignore_ascii_case(value)))
        };
        says("reconcile", &["disabled"]) || says("ssa", &["ignore", "ifnotpresent"])
    }

    /// A tracking id that names another object is a copy, and Argo CD ignores it.
    fn tracked(&self) -> Option<Owner> {
        let (instance, rest) = self.annotations.get(TRACKING_ID)?.split_once(':')?;
        let (kind, rest) = rest.split_once(':')?;
        let (namespace, name) = rest.split_once('/')?;
        let own = kind.split_once('/') == Some((&self.group, &self.kind))
            && name == self.name
            && (self.namespace.is_empty() || namespace == self.namespace);
        application(instance).filter(|_| own)
    }

    fn flux(&self, tool: Tool) -> Option<Owner> {
        let label = |key: &str| {
            self.labels
                .get(&format!("{}/{key}", tool.group()))
                .filter(|value| valid_name(value))
        };
        Some(Owner::GitOps {
            tool,
            namespace: Some(label("namespace")?.clone()),
            name: label("name")?.clone(),
        })
    }
}

/// Reads `NAME`, or `NAMESPACE_NAME` for an Application outside Argo CD's own namespace.
fn application(instance: &str) -> Option<Owner> {
    let (namespace, name) = instance
        .split_once('_')
        .map_or((None, instance), |(space, name)| (Some(space), name));
    let valid = valid_name(name) && namespace.is_none_or(valid_name);
    valid.then(|| Owner::GitOps {
        tool: Tool::Application,
        namespace: namespace.map(str::to_owned),
        name: name.into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owner(mut metadata: Value) -> Option<String> {
        (metadata["name"], metadata["namespace"]) = ("web".into(), "shop".into());
        let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata});
        Identity::from(&object)
            .owner()
            .map(|owner| owner.to_string())
    }

    #[test]
    fn a_tracking_id_counts_only_on_the_object_that_it_names() {
        for (id, expected) in [
            (
                "store:apps/Deployment:shop/web",
                Some("Argo CD Application store"),
            ),
            (
                "team_store:apps/Deployment:shop/web",
                Some("Argo CD Application team/store"),
            ),
            ("store:apps/Deployment:shop/other", None),
            ("store:apps/Deployment:other/web", None),
            ("store:example.com/Deployment:shop/web", None),
            ("..:apps/Deployment:shop/web", None),
            ("store", None),
        ] {
            assert_eq!(
                owner(json!({"annotations": {TRACKING_ID: id}})).as_deref(),
                expected,
                "{id}"
            );
        }
    }

    #[test]
    fn the_nearest_owner_wins() {
        let mut metadata = json!({"labels": {SHARED_LABEL: "store"}});
        assert_eq!(owner(metadata.clone()), None);
        let flux = |group: &str| json!({"labels": {format!("{group}/name"): "a", format!("{group}/namespace"): "b"}});
        for (more, expected) in [
            (
                json!({"annotations": {"meta.helm.sh/release-name": "store"}}),
                "Helm release store",
            ),
            (
                json!({"labels": {ARGO_LABEL: "store"}}),
                "Argo CD Application store",
            ),
            (
                flux("kustomize.toolkit.fluxcd.io"),
                "Flux Kustomization b/a",
            ),
            (flux("helm.toolkit.fluxcd.io"), "Flux HelmRelease b/a"),
            (
                json!({"ownerReferences": [{"kind": "Grafana", "name": "main"}]}),
                "the operator of Grafana/main",
            ),
        ] {
            json_patch::merge(&mut metadata, &more);
            assert_eq!(owner(metadata.clone()).as_deref(), Some(expected));
        }
    }
}
