//! From manifests to requests: each object's URL, its place in the order, and the fields that are not the author's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Args;
use crate::{
    cli::{Session, release::source_kind},
    cluster::{self, Cluster, Resource, escape},
    manifest::{self, Object},
    source::{SourceKind, valid_name},
    workload::{Kinds, LAST_APPLIED, PINS, RECORD, STAMP, json::items},
};

const SERVER_METADATA: [&str; 8] = [
    "managedFields",
    "resourceVersion",
    "uid",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
];
/// Annotations that programs write for themselves, and that come along when an object is exported.
pub const BOOKKEEPING: [&str; 7] = [
    RECORD,
    STAMP,
    PINS,
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "rollout.argoproj.io/revision",
];
const SECRET_FIELDS: [&str; 7] = [
    "apiVersion",
    "kind",
    "metadata",
    "type",
    "immutable",
    "data",
    "stringData",
];

/// The order of writing. Within a stage it is that of the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CRDs.
    Foundations,
    BuiltIn,
    Sources,
    Workloads,
    /// Custom resources, of which any may turn into pods.
    Custom,
    /// Webhooks and API services, which would block writes until their servers run.
    Hooks,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)?;
        if self.namespace.is_empty() {
            Ok(())
        } else {
            write!(f, " in {}", self.namespace)
        }
    }
}

pub struct Item {
    pub key: Key,
    pub place: manifest::Place,
    pub path: String,
    pub stage: Stage,
    pub manifest: Value,
    /// Whether the same input creates or changes its CRD, and whether it has its Namespace.
    pub with_definition: bool,
    with_namespace: bool,
}

impl Item {
    /// Whether a dry run may have failed only because objects before it have not been written.
    pub fn awaits_others(&self, error: &cluster::Error) -> bool {
        match error.code() {
            Some(404) => {
                self.with_definition
                    || self.with_namespace
                    || error.to_string().contains(".rbac.authorization.k8s.io")
            }
            Some(400 | 422 | 500) => self.with_definition,
            Some(403) => self.key.kind == "Pod" && error.to_string().contains("found"),
            _ => false,
        }
    }
}

/// The plural of a kind, and whether it has namespaces.
type Served = BTreeMap<String, (String, bool)>;

/// Every object as it will be sent, in the order of writing.
pub async fn resolve(
    session: &Session,
    args: &Args,
    objects: &[Object<'_>],
) -> anyhow::Result<Vec<Item>> {
    let (defined, mut served) = (definitions(objects), BTreeMap::new());
    let namespaces: BTreeSet<_> = objects
        .iter()
        .filter(|object| object.kind() == "Namespace")
        .map(Object::name)
        .collect();
    let (mut all, mut seen) = (Vec::new(), BTreeMap::new());
    for object in objects {
        let (api_version, kind, name) = (object.api_version(), object.kind(), object.name());
        check(object)?;
        if !served.contains_key(api_version) {
            let kinds = discover(&session.cluster, api_version).await;
            served.insert(
                api_version,
                kinds.with_context(|| format!("cannot look up {api_version}"))?,
            );
        }
        let definition = defined.get(api_version).and_then(|kinds| kinds.get(kind));
        let (plural, namespaced) = definition
            .or_else(|| served[api_version].get(kind))
            .ok_or_else(|| {
                object.error(
                    "/kind",
                    format!(
                        "this cluster has no kind {kind} in {api_version}; is its CRD installed?"
                    ),
                )
            })?;
        let namespace = if *namespaced {
            namespace(session, args, object)?
        } else {
            ""
        };
        let key = Key {
            group: object.group().into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        };
        if let Some(first) = seen.insert(key.clone(), object.place()) {
            return Err(object.error("", format!("{key} is also at {first}")).into());
        }
        let version = api_version
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned();
        let resource = Resource {
            group: key.group.clone().into(),
            version: version.into(),
            plural: plural.clone().into(),
        };
        all.push(Item {
            path: if *namespaced {
                resource.one(namespace, name)
            } else {
                resource.global(name)
            },
            place: object.place(),
            stage: stage(object, &session.kinds),
            manifest: prepare(object, namespace),
            with_definition: definition.is_some(),
            with_namespace: namespaces.contains(namespace),
            key,
        });
    }
    all.sort_by_key(|item| item.stage);
    Ok(all)
}

fn check(object: &Object<'_>) -> Result<(), manifest::Error> {
    let (kind, name) = (object.kind(), object.name());
    let parts: Vec<_> = object.api_version().split('/').collect();
    if parts.len() > 2 || !parts.into_iter().all(valid_name) {
        return Err(object.error("/apiVersion", "apiVersion must be GROUP/VERSION, or v1"));
    }
    if object.group() == "kustomize.config.k8s.io" {
        return Err(object.error(
            "",
            "this is kustomize's input; pipe `kustomize build` to `restamp apply -f -`",
        ));
    }
    if name.is_empty() {
        return Err(object.error("/metadata", format!("the {kind} has no metadata.name")));
    }
    if matches!(name, "." | "..") || name.contains(['/', '%']) {
        return Err(object.error("/metadata/name", format!("{name:?} is not a valid name")));
    }
    // The API server's own word on a Secret is never shown, since it may quote a value.
    let fields = object
        .value
        .as_object()
        .filter(|_| source_kind(object.group(), kind) == Some(SourceKind::Secret));
    match fields
        .into_iter()
        .flatten()
        .find(|(field, _)| !SECRET_FIELDS.contains(&field.as_str()))
    {
        Some((field, _)) => Err(object.error(
            &format!("/{field}"),
            format!("Secret/{name} has an unknown field here"),
        )),
        None => Ok(()),
    }
}

async fn discover(cluster: &Cluster, api_version: &str) -> cluster::Result<Served> {
    let path = match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    };
    let list = cluster.get(&path).await?.unwrap_or_default();
    let entry = |resource: &Value| {
        let plural = resource["name"]
            .as_str()
            .filter(|name| !name.contains('/'))?;
        Some((
            resource["kind"].as_str()?.to_owned(),
            (plural.to_owned(), resource["namespaced"] == true),
        ))
    };
    Ok(items(&list["resources"]).filter_map(entry).collect())
}

/// The kinds that the input's own CRDs will serve, by `apiVersion`.
fn definitions(objects: &[Object<'_>]) -> BTreeMap<String, Served> {
    let mut defined: BTreeMap<_, Served> = BTreeMap::new();
    for spec in objects
        .iter()
        .filter(|object| object.kind() == "CustomResourceDefinition")
        .map(|crd| &crd.value["spec"])
    {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for version in items(&spec["versions"]).filter(|version| version["served"] == true) {
            let kinds = defined
                .entry(format!(
                    "{}/{}",
                    text(&spec["group"]),
                    text(&version["name"])
                ))
                .or_default();
            kinds.insert(
                text(&spec["names"]["kind"]),
                (text(&spec["names"]["plural"]), spec["scope"] != "Cluster"),
            );
        }
    }
    defined
}

fn namespace<'a>(
    session: &'a Session,
    args: &Args,
    object: &'a Object<'_>,
) -> Result<&'a str, manifest::Error> {
    let Some(own) = object.namespace().filter(|_| !args.override_namespace) else {
        return Ok(&session.namespace);
    };
    let problem = match &args.place.namespace {
        Some(asked) if asked != own => format!(
            "{}/{} is in namespace {own}, but -n says {asked}; --override-namespace puts it there",
            object.kind(),
            object.name()
        ),
        _ => match cluster::namespace_name(own) {
            Ok(_) => return Ok(own),
            Err(why) => why,
        },
    };
    Err(object.error("/metadata/namespace", problem))
}

fn stage(object: &Object<'_>, kinds: &Kinds) -> Stage {
    let (group, kind, spec) = (object.group(), object.kind(), &object.value["spec"]);
    let built_in = !group.contains('.') || group.ends_with(".k8s.io");
    match kind {
        _ if source_kind(group, kind).is_some() => Stage::Sources,
        "SecretProviderClass" => Stage::Sources,
        _ if kinds.get(group, kind).is_some() => Stage::Workloads,
        _ if !built_in => Stage::Custom,
        "Namespace" | "CustomResourceDefinition" => Stage::Foundations,
        _ if matches!(
            group,
            "admissionregistration.k8s.io" | "apiregistration.k8s.io"
        ) =>
        {
            Stage::Hooks
        }
        _ if spec["containers"].is_array() || spec["template"].is_object() => Stage::Workloads,
        _ => Stage::BuiltIn,
    }
}

fn prepare(object: &Object<'_>, namespace: &str) -> Value {
    let mut manifest = object.value.clone().into_owned();
    strip(&mut manifest);
    if let Some(metadata) = manifest["metadata"].as_object_mut() {
        metadata.remove("namespace");
        metadata
            .extend((!namespace.is_empty()).then(|| ("namespace".to_owned(), namespace.into())));
    }
    // The server never removes a key that was applied as `stringData`, because the key is stored under `data`.
    if source_kind(object.group(), object.kind()) == Some(SourceKind::Secret)
        && let Some(Value::Object(plain)) = manifest
            .as_object_mut()
            .and_then(|fields| fields.remove("stringData"))
    {
        for (key, value) in plain {
            manifest["data"][key] = BASE64_STANDARD
                .encode(value.as_str().unwrap_or_default())
                .into();
        }
    }
    manifest
}

/// Removes what the server, its controllers and restamp write.
pub fn strip(object: &mut Value) {
    object
        .as_object_mut()
        .and_then(|fields| fields.remove("status"));
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !SERVER_METADATA.contains(&field.as_str()));
    }
    strip_annotations(object);
}

/// Also those of templates, wherever a kind keeps them.
fn strip_annotations(value: &mut Value) {
    let Some(fields) = value.as_object_mut() else {
        return;
    };
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut)
        && let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
    {
        let before = annotations.len();
        annotations.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
        if annotations.is_empty() && before > 0 {
            metadata.remove("annotations");
        }
    }
    fields.values_mut().for_each(strip_annotations);
}
