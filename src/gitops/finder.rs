//! Finding the object that an owner's name stands for.

use std::collections::BTreeMap;

use super::{Handle, Identity, Owner, Tool, handle::argo_resource};
use crate::cluster::{Cluster, Error, Result, escape};

/// Where Argo CD is installed unless told otherwise, and so where a caller who may not search looks.
const USUAL_NAMESPACE: &str = "argocd";

/// Asks once for each Application, however many objects name it.
pub struct Finder<'a> {
    pub(super) cluster: &'a Cluster,
    applications: BTreeMap<(Option<String>, String), Result<Vec<Handle>>>,
    /// Whether a search has shown that the cluster has no Argo CD.
    no_argo: bool,
}

impl<'a> Finder<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            applications: BTreeMap::new(),
            no_argo: false,
        }
    }

    /// The object's owner. Argo CD's default tracking label counts if that Application can be read and lists it.
    pub async fn owner(&mut self, object: &Identity) -> Result<Option<Owner>> {
        let marked = object.owner();
        let guess = object
            .guess()
            .filter(|_| matches!(marked, None | Some(Owner::Helm { .. })));
        let Some(Owner::GitOps {
            tool,
            namespace,
            name,
        }) = guess
        else {
            return Ok(marked);
        };
        let lists_it = match self.applications(namespace.as_deref(), &name).await {
            Ok(found) => found
                .iter()
                .any(|app| object.among(&app.object["status"]["resources"])),
            Err(error) if error.is_forbidden() => false,
            Err(error) => return Err(error),
        };
        Ok(if lists_it {
            Some(Owner::GitOps {
                tool,
                namespace,
                name,
            })
        } else {
            marked
        })
    }

    /// The owner's own object. `None` for Helm and operators, and for one that is not in this cluster.
    pub async fn handle(&mut self, owner: &Owner, of: &Identity) -> Result<Option<Handle>> {
        let Owner::GitOps {
            tool,
            namespace,
            name,
        } = owner
        else {
            return Ok(None);
        };
        if *tool != Tool::Application {
            return Handle::get(
                self.cluster,
                *tool,
                namespace.as_ref().unwrap_or(&of.namespace),
                name,
            )
            .await;
        }
        let mut found: Vec<_> = self
            .applications(namespace.as_deref(), name)
            .await?
            .iter()
            .collect();
        if namespace.is_none() {
            // An Application in any other namespace would have put that in its mark.
            let home = |app: &Handle| {
                app.object["status"]["controllerNamespace"]
                    .as_str()
                    .map(str::to_owned)
            };
            found.retain(|app| home(app).is_none_or(|home| home == app.namespace()));
        }
        let lists_it = |app: &&Handle| of.among(&app.object["status"]["resources"]);
        if found.iter().any(lists_it) {
            found.retain(lists_it);
        }
        only(&found)
    }

    /// The one Application of this name, in any namespace.
    pub async fn application(&mut self, name: &str) -> Result<Option<Handle>> {
        only(
            &self
                .applications(None, name)
                .await?
                .iter()
                .collect::<Vec<_>>(),
        )
    }

    async fn applications(&mut self, namespace: Option<&str>, name: &str) -> Result<&[Handle]> {
        let key = (namespace.map(str::to_owned), name.to_owned());
        let found = match self.applications.remove(&key) {
            Some(found) => found,
            None if self.no_argo => return Ok(&[]),
            None => search(self.cluster, namespace, name).await,
        };
        if found.as_ref().is_err_and(Error::is_not_found) {
            self.no_argo = true;
            return Ok(&[]);
        }
        self.applications
            .entry(key)
            .or_insert(found)
            .as_deref()
            .map_err(Error::clone)
    }
}

async fn search(cluster: &Cluster, namespace: Option<&str>, name: &str) -> Result<Vec<Handle>> {
    let tool = Tool::Application;
    if let Some(namespace) = namespace {
        return Ok(Handle::get(cluster, tool, namespace, name)
            .await?
            .into_iter()
            .collect());
    }
    let resource = argo_resource("applications");
    let path = format!(
        "{}?fieldSelector={}",
        resource.all(None),
        escape(&format!("metadata.name={name}"))
    );
    match cluster
        .list(&path, |object| {
            Some(Handle {
                tool,
                object,
                resource: resource.clone(),
            })
        })
        .await
    {
        Err(error) if error.is_forbidden() => {
            match Handle::get(cluster, tool, USUAL_NAMESPACE, name).await {
                Ok(Some(app)) => Ok(vec![app]),
                _ => Err(error),
            }
        }
        listed => listed,
    }
}

fn only(found: &[&Handle]) -> Result<Option<Handle>> {
    let [first, _, ..] = found else {
        return Ok(found.first().copied().cloned());
    };
    let namespaces = found
        .iter()
        .map(|app| app.namespace())
        .collect::<Vec<_>>()
        .join(", ");
    Err(Error::Other(format!(
        "there is an Application {} in each of the namespaces {namespaces}",
        first.name()
    )))
}
