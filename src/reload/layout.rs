//! What a pod's annotations ask of the sidecar, and which files that makes it watch.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Action, CONTAINER, Credential, Endpoint, Files};
use crate::{
    policy::{
        RELOAD, WATCH_FILES,
        value::{self, quote},
    },
    source::{Reading, Readings, SourceId, SourceKind},
    workload::json::items,
};

/// Each is hashed, and takes room in the sidecar's answer.
const MAX_WATCHES: usize = 100;
/// These bound the work that one review can cause, and the sidecar's arguments.
const MAX_LISTED: usize = 20;
const MAX_MOUNTS: usize = 500;
const MAX_ANNOTATION: usize = 8 << 10;
/// Kubernetes' own limit, which it checks only after admission.
const MAX_VOLUME_NAME: usize = 63;
/// On the copy that kubelet makes of a static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";
/// Vault's injector adds the volume that its agent writes to, so no template has it.
const VAULT: &str = "vault.hashicorp.com/agent-inject";
const NO_VOLUME: &str = "is not on a volume, so the sidecar cannot see it";
const SUB_PATH_EXPR: &str = "is mounted with subPathExpr, which the sidecar cannot follow";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A sidecar that can work.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout<'a> {
    /// `None` if it only reports. A signal always names its container here.
    pub action: Option<Action>,
    /// The container that it serves.
    pub app: &'a Value,
    /// The app's, where the pod states them.
    pub user: Option<u64>,
    pub group: Option<u64>,
    pub watches: BTreeSet<Watch<'a>>,
    pub credentials: Vec<MountedFile<'a>>,
}

/// Where the app has a file that the reload's request needs.
#[derive(Clone, Debug, PartialEq)]
pub struct MountedFile<'a> {
    pub holds: Credential,
    pub volume: &'a str,
    pub sub_path: Option<&'a str>,
    /// The way from the mount to the file, which is empty if the file itself is mounted.
    pub inside: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch<'a> {
    pub volume: &'a str,
    /// The volume's name, and the way from there to the directory.
    pub path: String,
    /// Files in it that are no config, such as a token that kubelet renews.
    pub skip: BTreeSet<String>,
}

impl<'a> Layout<'a> {
    /// For a pod or a pod template. `None` if it does not ask for the sidecar, and an error if it cannot have it.
    pub fn of(pod: &'a Value) -> Option<Result<Self, String>> {
        let annotation = |key: &str| pod["metadata"]["annotations"][key].as_str();
        let (reload, directories) = (annotation(RELOAD), annotation(WATCH_FILES));
        reload.or(directories)?;
        if annotation(MIRROR).is_some() {
            return Some(Err(
                "it is a static pod, which may not mount a Secret".to_owned()
            ));
        }
        Some(Self::read(&pod["spec"], reload, directories))
    }

    /// Why the pods of `template` will get no sidecar, as far as a template can show.
    pub fn problem(template: &'a Value) -> Option<String> {
        let why = Self::of(template)?.err()?;
        let foreseen = (why.starts_with(WATCH_FILES) || why.ends_with(NO_VOLUME))
            && template["metadata"]["annotations"][VAULT].is_string();
        (!foreseen).then(|| format!("its pods get no sidecar, so nothing reloads in place: {why}"))
    }

    fn read(
        spec: &'a Value,
        reload: Option<&str>,
        directories: Option<&str>,
    ) -> Result<Self, String> {
        check_size(spec, reload, directories)?;
        let mut action = reload
            .map(str::parse)
            .transpose()
            .map_err(|error| format!("{RELOAD}: {error}"))?;
        if spec["hostNetwork"] == true {
            return Err("with hostNetwork, the sidecar would take a port of the node".to_owned());
        }
        if rules_out_linux(spec) {
            return Err("the sidecar runs on Linux only".to_owned());
        }
        let mut served: Vec<_> = running(spec).collect();
        if let Some(Action::Signal(signal)) = &mut action {
            let app = signalled(spec, signal.container.as_deref())?;
            (signal.container, served) = (app["name"].as_str().map(str::to_owned), vec![app]);
        }

        let mut watches = BTreeSet::new();
        let mounts = || {
            served
                .iter()
                .flat_map(|container| items(&container["volumeMounts"]))
        };
        for mount in mounts().filter(|mount| action.is_some() && sub_path(mount).is_none()) {
            watches.extend(
                volume(spec, mount)
                    .filter(|volume| holds_config(volume))
                    .map(|volume| watch(volume, &[])),
            );
        }
        for directory in directories.into_iter().flat_map(value::list) {
            watches.extend(
                own_files(spec, directory)
                    .map_err(|error| format!("{WATCH_FILES}: {} {error}", quote(directory)))?,
            );
        }
        if watches.len() > MAX_WATCHES {
            return Err(format!(
                "the sidecar watches at most {MAX_WATCHES} directories"
            ));
        }
        let with_skips = |watch: Watch<'a>| {
            let whole =
                items(&spec["volumes"]).find(|volume| volume["name"] == watch.path.as_str());
            Watch {
                skip: whole.map(skipped).unwrap_or_default(),
                ..watch
            }
        };
        let watches: BTreeSet<_> = watches.into_iter().map(with_skips).collect();
        if watches.iter().map(|watch| watch.skip.len()).sum::<usize>() > MAX_MOUNTS {
            return Err(format!(
                "the watched volumes have more than {MAX_MOUNTS} tokens and downward API files"
            ));
        }
        let reads = |container: &&Value| {
            items(&container["volumeMounts"])
                .any(|mount| watches.iter().any(|w| mount["name"] == w.volume))
        };
        let Some(app) = served
            .iter()
            .copied()
            .find(reads)
            .or(served.first().copied())
            .filter(|_| !watches.is_empty())
        else {
            return Err(format!(
                "there is nothing to watch: mount a ConfigMap or Secret without subPath, or list directories in {WATCH_FILES}"
            ));
        };
        let (app, credentials) = match &action {
            Some(Action::Http(endpoint)) if !endpoint.access.files.is_empty() => {
                let app = listener(spec, endpoint.port()).unwrap_or(app);
                (app, credentials(app, endpoint)?)
            }
            _ => (app, Vec::new()),
        };
        let id = |field: &str| {
            app["securityContext"][field]
                .as_u64()
                .or(spec["securityContext"][field].as_u64())
        };
        if matches!(action, Some(Action::Signal(_))) && id("runAsUser").is_none() {
            let name = quote(app["name"].as_str().unwrap_or_default());
            return Err(format!(
                "a signal needs an explicit runAsUser on the pod or on container {name}, for the sidecar to share"
            ));
        }
        Ok(Self {
            action,
            app,
            user: id("runAsUser"),
            group: id("runAsGroup"),
            watches,
            credentials,
        })
    }
}

fn check_size(spec: &Value, reload: Option<&str>, directories: Option<&str>) -> Result<(), String> {
    for (key, text) in [(RELOAD, reload), (WATCH_FILES, directories)] {
        if text.is_some_and(|text| text.len() > MAX_ANNOTATION) {
            return Err(format!("{key} is longer than {MAX_ANNOTATION} bytes"));
        }
    }
    if directories.is_some_and(|text| value::list(text).count() > MAX_LISTED) {
        return Err(format!(
            "{WATCH_FILES} lists more than {MAX_LISTED} directories"
        ));
    }
    let volumes = || items(&spec["volumes"]);
    let mounted = running(spec)
        .flat_map(|container| items(&container["volumeMounts"]))
        .count();
    let projected = volumes()
        .flat_map(|volume| items(&volume["projected"]["sources"]))
        .count();
    if mounted.max(projected).max(volumes().count()) > MAX_MOUNTS {
        return Err(format!(
            "the pod has more than {MAX_MOUNTS} volumes, mounts or projected sources"
        ));
    }
    if volumes()
        .filter_map(|volume| volume["name"].as_str())
        .any(|name| name.len() > MAX_VOLUME_NAME)
    {
        return Err(format!(
            "a volume's name is longer than {MAX_VOLUME_NAME} characters"
        ));
    }
    Ok(())
}

/// Whether the pod can only run on nodes with another system.
fn rules_out_linux(spec: &Value) -> bool {
    const OS: [&str; 2] = ["kubernetes.io/os", "beta.kubernetes.io/os"];
    const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
    let excludes = |rule: &Value| {
        let is_os = OS.iter().any(|key| rule["key"] == *key);
        let lists_linux = items(&rule["values"]).any(|value| value == "linux");
        match rule["operator"].as_str() {
            Some("In") if is_os => !lists_linux,
            Some("NotIn") if is_os => lists_linux,
            Some("In" | "Exists") => rule["key"] == WINDOWS_BUILD,
            _ => false,
        }
    };
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    // A node must match any one term, and every rule of that term.
    let terms = || items(&required["nodeSelectorTerms"]);
    let selector = &spec["nodeSelector"];
    spec["os"]["name"] == "windows"
        || OS.iter().any(|key| selector[key] == "windows")
        || selector[WINDOWS_BUILD].is_string()
        || (terms().next().is_some()
            && terms().all(|term| items(&term["matchExpressions"]).any(excludes)))
}

fn listener(spec: &Value, port: u16) -> Option<&Value> {
    running(spec).find(|container| {
        items(&container["ports"]).any(|declared| declared["containerPort"] == port)
    })
}

/// Finds the endpoint's files among the mounts of `app`, so that the sidecar gets nothing that the app lacks.
fn credentials<'a>(app: &'a Value, endpoint: &Endpoint) -> Result<Vec<MountedFile<'a>>, String> {
    let locate = |holds: Credential, path: &str| {
        let wanted = steps(path);
        let (mount, at) = mount_around(app, &wanted).unzip();
        // A template has no mount for the token yet, so its path counts too.
        if wanted.starts_with(&steps(TOKEN_PATH)) || mount.is_some_and(is_api_access) {
            return Err(
                "is the service account's, which the sidecar never gets; use a projected token",
            );
        }
        let (mount, at) = mount.zip(at).ok_or(NO_VOLUME)?;
        if has_sub_path_expr(mount) {
            return Err(SUB_PATH_EXPR);
        }
        Ok(MountedFile {
            holds,
            volume: mount["name"].as_str().unwrap_or_default(),
            sub_path: sub_path(mount),
            inside: wanted[at.len()..]
                .iter()
                .map(|step| (*step).to_owned())
                .collect(),
        })
    };
    let name = quote(app["name"].as_str().unwrap_or_default());
    (endpoint.access.files.iter())
        .map(|(holds, path)| {
            locate(*holds, path)
                .map_err(|why| format!("{RELOAD}: in container {name}, {holds} {why}"))
        })
        .collect()
}

/// A container's mounts, each with the steps of its path.
fn mounts(container: &Value) -> impl Iterator<Item = (&Value, Vec<&str>)> {
    items(&container["volumeMounts"]).map(|mount| {
        (
            mount,
            steps(mount["mountPath"].as_str().unwrap_or_default()),
        )
    })
}

/// The mount through which `container` sees `path`.
fn mount_around<'a>(container: &'a Value, path: &[&str]) -> Option<(&'a Value, Vec<&'a str>)> {
    mounts(container)
        .filter(|(_, at)| path.starts_with(at))
        .max_by_key(|(_, at)| at.len())
}

/// The containers that keep running, and so can reload.
pub fn running(spec: &Value) -> impl Iterator<Item = &Value> {
    let sidecars =
        items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
    items(&spec["containers"])
        .chain(sidecars)
        .filter(|container| container["name"] != CONTAINER)
}

/// The container that a signal goes to: the one named, or else the first.
fn signalled<'a>(spec: &'a Value, name: Option<&str>) -> Result<&'a Value, String> {
    if spec["hostPID"] == true || spec["shareProcessNamespace"] == false {
        return Err(
            "a signal needs shareProcessNamespace, which this pod rules out; use a URL".to_owned(),
        );
    }
    running(spec)
        .find(|container| name.is_none_or(|name| container["name"] == name))
        .ok_or_else(|| {
            let name = name.unwrap_or_default();
            let meant = value::nearest(
                name,
                running(spec).filter_map(|container| container["name"].as_str()),
            );
            format!(
                "{RELOAD}: there is no container {}; did you mean {}?",
                quote(name),
                quote(meant)
            )
        })
}

/// The watches that cover what the pod's containers see under `directory`.
fn own_files<'a>(spec: &'a Value, directory: &str) -> Result<Vec<Watch<'a>>, &'static str> {
    let wanted = steps(directory);
    if !directory.starts_with('/') || wanted.contains(&"..") {
        return Err("is not an absolute path");
    }
    let mut watches = Vec::new();
    for container in running(spec) {
        let around = mount_around(container, &wanted);
        let within = mounts(container).filter(|(mount, at)| {
            at.len() > wanted.len() && at.starts_with(&wanted) && sub_path(mount).is_none()
        });
        for (mount, at) in around.into_iter().chain(within) {
            if has_sub_path_expr(mount) {
                return Err(SUB_PATH_EXPR);
            }
            let inside = [
                &steps(sub_path(mount).unwrap_or_default()),
                wanted.get(at.len()..).unwrap_or_default(),
            ]
            .concat();
            watches.extend(
                volume(spec, mount)
                    .filter(|volume| !is_api_access(volume))
                    .map(|volume| watch(volume, &inside)),
            );
        }
    }
    if watches.is_empty() {
        Err(NO_VOLUME)
    } else {
        Ok(watches)
    }
}

/// Without its `skip`, which is worked out once for each watch and not for each mount.
fn watch<'a>(volume: &'a Value, inside: &[&str]) -> Watch<'a> {
    let name = volume["name"].as_str().unwrap_or_default();
    Watch {
        volume: name,
        path: [&[name], inside].concat().join("/"),
        skip: BTreeSet::new(),
    }
}

/// The files of a projected volume that come from no ConfigMap or Secret.
fn skipped(volume: &Value) -> BTreeSet<String> {
    let others = items(&volume["projected"]["sources"])
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(kind, _)| !["configMap", "secret"].contains(&kind.as_str()));
    let files = others.flat_map(|(_, other)| std::iter::once(other).chain(items(&other["items"])));
    let fields = files
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(field, _)| *field == "path" || field.ends_with("Path"));
    fields
        .filter_map(|(_, path)| Some(steps(path.as_str()?).join("/")))
        .collect()
}

fn volume<'a>(spec: &'a Value, mount: &Value) -> Option<&'a Value> {
    items(&spec["volumes"])
        .find(|volume| volume["name"].is_string() && volume["name"] == mount["name"])
}

fn holds_config(volume: &Value) -> bool {
    !is_api_access(volume) && volume_sources(volume).next().is_some()
}

/// The service account's token, which the sidecar must not have.
fn is_api_access(volume: &Value) -> bool {
    volume["name"]
        .as_str()
        .is_some_and(|name| name.starts_with("kube-api-access-"))
}

fn sub_path(mount: &Value) -> Option<&str> {
    ["subPath", "subPathExpr"]
        .into_iter()
        .find_map(|field| mount[field].as_str().filter(|text| !text.is_empty()))
}

fn has_sub_path_expr(mount: &Value) -> bool {
    mount["subPathExpr"]
        .as_str()
        .is_some_and(|text| !text.is_empty())
}

fn steps(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|step| !matches!(*step, "" | "."))
        .collect()
}

/// The sources that fill `volume`, in the order in which kubelet writes them, each with the reference to it.
pub fn volume_sources(volume: &Value) -> impl Iterator<Item = (SourceId, &Value)> {
    let holders = std::iter::once(volume).chain(items(&volume["projected"]["sources"]));
    let references = holders.flat_map(|holder| {
        [
            (SourceKind::ConfigMap, &holder["configMap"]),
            (SourceKind::Secret, &holder["secret"]),
        ]
    });
    let class = (
        SourceKind::SecretProviderClass,
        &volume["csi"]["volumeAttributes"],
    );
    references.chain([class]).filter_map(|(kind, reference)| {
        let name = ["name", "secretName", "secretProviderClass"]
            .into_iter()
            .find_map(|field| reference[field].as_str())?;
        Some((SourceId::new(kind, name)?, reference))
    })
}

/// What the sidecar will find in `volume` once kubelet has updated it. `None` if `readings` cannot tell.
pub fn expected_files(volume: &Value, readings: &Readings) -> Option<Files> {
    let mut files = Files::new();
    for (id, reference) in volume_sources(volume) {
        let values = match readings.get(&id)? {
            Reading::Present(content) => content.values(),
            Reading::Absent => continue,
            _ => return None,
        };
        if items(&reference["items"]).next().is_none() {
            files.extend(values.clone());
        }
        let file = |item: &Value| {
            Some((
                steps(item["path"].as_str()?).join("/"),
                *values.get(item["key"].as_str()?)?,
            ))
        };
        files.extend(items(&reference["items"]).filter_map(file));
    }
    let skip = skipped(volume);
    files.retain(|path, _| !skip.contains(path));
    Some(files)
}
