//! An Application, Kustomization or HelmRelease, and guarded writes to it.

use std::fmt;

use serde_json::{Value, json};

use super::{MANAGER, text};
use crate::cluster::{Cluster, Error, Resource, Result};

/// Their controllers write status often, so a guarded write can lose several races in a row.
const ATTEMPTS: usize = 10;

/// The kinds of object through which a tool applies what is in Git.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Application,
    Kustomization,
    HelmRelease,
}

impl Tool {
    pub fn group(self) -> &'static str {
        match self {
            Self::Application => "argoproj.io",
            Self::Kustomization => "kustomize.toolkit.fluxcd.io",
            Self::HelmRelease => "helm.toolkit.fluxcd.io",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Application => "Application",
            Self::Kustomization => "Kustomization",
            Self::HelmRelease => "HelmRelease",
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            if *self == Self::Application {
                "Argo CD"
            } else {
                "Flux"
            },
            self.kind()
        )
    }
}

/// Argo CD has only ever had this version.
pub(super) fn argo_resource(plural: &'static str) -> Resource {
    Resource {
        version: "v1alpha1".into(),
        ..Resource::v1(Tool::Application.group(), plural)
    }
}

#[derive(Clone)]
pub struct Handle {
    pub tool: Tool,
    /// As last read or written.
    pub object: Value,
    pub(super) resource: Resource,
}

impl Handle {
    /// `None` if there is no such object, or no such kind.
    pub async fn get(
        cluster: &Cluster,
        tool: Tool,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Self>> {
        let resource = match tool {
            Tool::Application => Some(argo_resource("applications")),
            Tool::Kustomization | Tool::HelmRelease => {
                cluster.discover(tool.group(), tool.kind()).await?
            }
        };
        let Some(resource) = resource else {
            return Ok(None);
        };
        Ok(cluster
            .get(&resource.one(namespace, name))
            .await?
            .map(|object| Self {
                tool,
                object,
                resource,
            }))
    }

    pub fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    /// Sends the merge patch that `plan` makes, if any, unless the object has changed since `plan` saw it. Returns
    /// whether it wrote. A refusal is worded to follow the object's name.
    pub(super) async fn update(
        &mut self,
        cluster: &Cluster,
        plan: impl Fn(&Value) -> Result<Option<Value>, String>,
    ) -> Result<bool> {
        let path = self.resource.one(self.namespace(), self.name());
        for _ in 0..ATTEMPTS {
            let Some(mut patch) = plan(&self.object).map_err(|why| self.error(&why))? else {
                return Ok(false);
            };
            let version = &self.object["metadata"]["resourceVersion"];
            json_patch::merge(
                &mut patch,
                &json!({ "metadata": { "resourceVersion": version } }),
            );
            match cluster.merge_patch(&path, &patch, MANAGER).await {
                Err(error) if error.is_conflict() => {
                    self.object = cluster
                        .get(&path)
                        .await?
                        .ok_or_else(|| self.error("has been deleted"))?;
                }
                written => {
                    self.object = written?;
                    return Ok(true);
                }
            }
        }
        Err(self.error("keeps changing, so nothing was written; try again"))
    }

    /// Reads back a write. The API server drops a field that the CRD lacks, and still reports success.
    pub(super) fn confirm(
        &self,
        pointer: &str,
        expected: impl Into<Value>,
        hint: &str,
    ) -> Result<()> {
        if self.object.pointer(pointer) == Some(&expected.into()) {
            return Ok(());
        }
        let field = pointer
            .trim_start_matches('/')
            .replace('/', ".")
            .replace("~1", "/");
        Err(self.error(&format!("did not take the write to {field}{hint}")))
    }

    pub(super) fn error(&self, predicate: &str) -> Error {
        Error::Other(format!("{self} {predicate}"))
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.tool, self.namespace(), self.name())
    }
}
