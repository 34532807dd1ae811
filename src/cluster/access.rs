//! The permissions that each server cannot work without, and asking whether it has them.

use std::fmt;

use serde_json::{Value, json};

use super::{Cluster, Resource, Result, copies};
use crate::{
    pin,
    policy::Rules,
    source::{KEY_SECRET, SourceKind},
    workload::{Kinds, MANAGER, Origin},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    pub verb: &'static str,
    pub resource: Resource,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Permission {
    pub fn new(verb: &'static str, resource: &Resource, namespace: Option<&str>) -> Self {
        Self {
            verb,
            resource: resource.clone(),
            namespace: namespace.map(str::to_owned),
            name: None,
        }
    }

    fn named(self, name: Option<&str>) -> Self {
        Self {
            name: name.map(str::to_owned),
            ..self
        }
    }

    /// As an access review has it.
    pub fn attributes(&self) -> Value {
        let Self {
            verb,
            resource,
            namespace,
            name,
        } = self;
        json!({ "verb": verb, "group": resource.group, "resource": resource.plural, "namespace": namespace, "name": name })
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.name
            .iter()
            .try_for_each(|name| write!(f, " named {name}"))?;
        match &self.namespace {
            Some(namespace) => write!(f, " in namespace {namespace}"),
            None => f.write_str(" in all namespaces"),
        }
    }
}

pub fn describe(lacking: &[Permission]) -> String {
    format!(
        "it may not {}",
        lacking
            .iter()
            .map(Permission::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    )
}

fn sources(rules: &Rules) -> impl Iterator<Item = Resource> {
    let kinds = [SourceKind::ConfigMap, SourceKind::Secret]
        .into_iter()
        .filter(|kind| rules.reads(*kind));
    kinds.filter_map(|kind| Some(Resource::v1("", kind.plural()?)))
}

/// What a webhook needs for `namespace`, or for all.
pub fn for_webhook(namespace: Option<&str>, rules: &Rules) -> Vec<Permission> {
    let own = Permission::new("get", &Resource::NAMESPACES, namespace).named(namespace);
    std::iter::once(own)
        .chain(sources(rules).map(|resource| Permission::new("get", &resource, namespace)))
        .collect()
}

/// What a daemon needs for `namespace`, or for all. It can do without the rest, and says so when it has to.
pub fn for_daemon(
    namespace: Option<&str>,
    rules: &Rules,
    kinds: &Kinds,
    writes: bool,
) -> Vec<Permission> {
    let mut needed = for_webhook(namespace, rules);
    let workloads = kinds
        .iter()
        .filter(|kind| kind.origin == Origin::BuiltIn && kind.essential());
    let workloads = workloads
        .map(|kind| Resource::v1(kind.group, kind.plural))
        .collect::<Vec<_>>();
    for resource in sources(rules)
        .chain(workloads.clone())
        .chain(namespace.is_none().then_some(Resource::NAMESPACES))
    {
        needed.extend(["list", "watch"].map(|verb| Permission::new(verb, &resource, namespace)));
    }
    if writes {
        needed.extend(
            workloads
                .iter()
                .map(|resource| Permission::new("patch", resource, namespace)),
        );
    }
    if writes && rules.reads(SourceKind::Secret) {
        needed.extend(["patch", "create"].map(|verb| {
            Permission::new(verb, &Resource::SECRETS, namespace).named(Some(KEY_SECRET))
        }));
    }
    needed
}

/// These verbs on each kind of copy that pinning makes. Without them a server still works, and sources stay live.
pub fn for_copies(
    namespace: Option<&str>,
    rules: &Rules,
    flags: pin::Flags,
    verbs: &[&'static str],
) -> Vec<Permission> {
    let mut needed = Vec::new();
    for kind in [SourceKind::ConfigMap, SourceKind::Secret] {
        if rules.reads(kind) && flags.copies(kind) {
            let resource = copies::resource(kind);
            needed.extend(
                verbs
                    .iter()
                    .map(|verb| Permission::new(verb, &resource, namespace)),
            );
        }
    }
    needed
}

impl Cluster {
    /// Those of `needed` that this process does not have.
    pub async fn lacks(&self, needed: &[Permission]) -> Result<Vec<Permission>> {
        let path = Resource::v1("authorization.k8s.io", "selfsubjectaccessreviews").all(None);
        let mut lacking = Vec::new();
        for permission in needed {
            let review = json!({
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SelfSubjectAccessReview",
                "spec": { "resourceAttributes": permission.attributes() },
            });
            if self.create(&path, &review, MANAGER).await?["status"]["allowed"] != true {
                lacking.push(permission.clone());
            }
        }
        Ok(lacking)
    }
}
