//! Finding the workload kinds that a cluster serves, and reading workloads and their pods.

use std::{
    collections::BTreeMap,
    sync::{MutexGuard, PoisonError},
};

use serde_json::Value;

use super::{Cluster, Error, Resource, Result, escape};
use crate::{
    plan::Subject,
    workload::{Kind, Origin, Pod, Predecessor, Workload, WorkloadId, inherit_exits, json::items},
};

impl Cluster {
    /// Asks the API server where it serves `group`'s `kind`: in the preferred version that has it, if any does.
    pub async fn discover(&self, group: &str, kind: &str) -> Result<Option<Resource>> {
        let versions = if group.is_empty() {
            vec![("v1".to_owned(), "/api/v1".to_owned())]
        } else {
            let root = format!("/apis/{}", escape(group));
            let Some(found) = self.get(&root).await? else {
                return Ok(None);
            };
            let versions =
                std::iter::once(&found["preferredVersion"]).chain(items(&found["versions"]));
            let versions = versions.filter_map(|version| version["version"].as_str());
            versions
                .map(|version| (version.to_owned(), format!("{root}/{}", escape(version))))
                .collect()
        };
        for (version, path) in versions {
            let list = self.get(&path).await?.unwrap_or_default();
            let names = items(&list["resources"]).filter(|resource| resource["kind"] == kind);
            if let Some(plural) = names
                .filter_map(|resource| resource["name"].as_str())
                .find(|name| !name.contains('/'))
            {
                let (group, plural) = (group.to_owned().into(), plural.to_owned().into());
                return Ok(Some(Resource {
                    group,
                    version: version.into(),
                    plural,
                }));
            }
        }
        Ok(None)
    }

    /// Looks afresh for where `kind` is served.
    pub async fn find(&self, kind: &'static Kind) -> Result<Option<Resource>> {
        if kind.origin == Origin::BuiltIn {
            return Ok(Some(Resource::v1(kind.group, kind.plural)));
        }
        let found = self.discover(kind.group, kind.name).await?;
        match &found {
            Some(resource) => self.known().insert(kind, resource.clone()),
            None => self.known().remove(kind),
        };
        Ok(found)
    }

    /// Where `kind` is served, as last found.
    pub async fn resource(&self, kind: &'static Kind) -> Result<Resource> {
        let known = self.known().get(kind).cloned();
        match known {
            Some(resource) => Ok(resource),
            None => self
                .find(kind)
                .await?
                .ok_or_else(|| Error::Other(format!("this cluster has no {kind} kind"))),
        }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<&'static Kind, Resource>> {
        self.discovered
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn workload_path(&self, namespace: &str, id: &WorkloadId) -> Result<String> {
        Ok(self.resource(id.kind).await?.one(namespace, &id.name))
    }

    /// The whole object.
    pub async fn workload(&self, namespace: &str, id: &WorkloadId) -> Result<Option<Value>> {
        self.get(&self.workload_path(namespace, id).await?).await
    }

    /// Every workload of a kind in `namespace`, or in all. A kind that is not installed has none.
    pub async fn workloads(
        &self,
        namespace: Option<&str>,
        kind: &'static Kind,
    ) -> Result<Vec<Subject>> {
        let Some(resource) = self.find(kind).await? else {
            return Ok(Vec::new());
        };
        self.list(&resource.all(namespace), |object| {
            Some(Subject::read(kind, &object))
        })
        .await
    }

    /// Keeps what `reduce` makes of each of the workload's pods that has not ended.
    pub async fn pods_with<T>(
        &self,
        workload: &Workload,
        mut reduce: impl FnMut(Pod, Value) -> T,
    ) -> Result<Vec<T>> {
        let read = |object| Some(reduce(Pod::of(workload, &object)?, object));
        self.selected_pods(workload, read).await
    }

    pub async fn pods(&self, workload: &Workload) -> Result<Vec<Pod>> {
        let mut ended = Vec::new();
        let read = |object: Value| {
            ended.extend(Predecessor::read(&object).filter(|_| workload.owns(&object)));
            Pod::of(workload, &object)
        };
        let mut pods = self.selected_pods(workload, read).await?;
        inherit_exits(&mut pods, &ended);
        Ok(pods)
    }

    async fn selected_pods<T>(
        &self,
        workload: &Workload,
        read: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let Some(selector) = &workload.facts.selector else {
            return Ok(Vec::new());
        };
        let path = Resource::PODS.matching(Some(&workload.namespace), selector);
        self.list(&path, read).await
    }
}
