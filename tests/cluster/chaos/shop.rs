//! The application: sources, and workloads that share them.

use restamp_kit::api::text;
use restamp_kit::{Object, Value, config_map, daemon_set, deployment, secret, stateful_set};

use super::model::{Data, Read};

pub struct Source {
    pub name: &'static str,
    build: fn(&str, &[(&str, &str)]) -> Object,
    /// The keys that some workload reads.
    pub keys: &'static [&'static str],
}

pub struct Workload {
    pub name: &'static str,
    build: fn(&str) -> Object,
    /// None for a DaemonSet, since the cluster has no Node.
    pub replicas: u32,
    pub reads: &'static [Read],
}

/// The template's annotation that is new with each release, and so tells releases apart.
pub const CHECKSUM: &str = "checksum/config";
/// The one Secret that opts in to pinning. The other stays live, as Secrets do by default.
const PINNED_SECRET: &str = "tls";
/// The one source whose keys are optional.
pub const FLAGS: &str = "flags";
/// A key that only the readers of a whole source can see.
pub const SPARE: &str = "note";

pub const SOURCES: [Source; 5] = [
    Source {
        name: "settings",
        build: config_map,
        keys: &["colour", "size"],
    },
    Source {
        name: "routes",
        build: config_map,
        keys: &["home", "cart"],
    },
    Source {
        name: FLAGS,
        build: config_map,
        keys: &["beta"],
    },
    Source {
        name: "db",
        build: secret,
        keys: &["user", "password"],
    },
    Source {
        name: PINNED_SECRET,
        build: secret,
        keys: &["cert"],
    },
];

pub const WORKLOADS: [Workload; 7] = [
    Workload {
        name: "web",
        build: deployment,
        replicas: 2,
        reads: &[key("settings", "colour"), all("tls"), key(FLAGS, "beta")],
    },
    Workload {
        name: "api",
        build: deployment,
        replicas: 1,
        reads: &[key("settings", "size"), key("db", "password")],
    },
    Workload {
        name: "gateway",
        build: deployment,
        replicas: 1,
        reads: &[all("routes"), all("tls")],
    },
    Workload {
        name: "store",
        build: stateful_set,
        replicas: 2,
        reads: &[key("db", "password"), key("settings", "colour")],
    },
    Workload {
        name: "queue",
        build: stateful_set,
        replicas: 1,
        reads: &[key("routes", "cart"), key(FLAGS, "beta")],
    },
    Workload {
        name: "agent",
        build: daemon_set,
        replicas: 0,
        reads: &[all("routes"), key("db", "user")],
    },
    Workload {
        name: "logs",
        build: daemon_set,
        replicas: 0,
        reads: &[all("tls")],
    },
];

const fn all(source: &'static str) -> Read {
    Read { source, key: None }
}

const fn key(source: &'static str, key: &'static str) -> Read {
    Read {
        source,
        key: Some(key),
    }
}

pub fn source(name: &str) -> &'static Source {
    SOURCES
        .iter()
        .find(|source| source.name == name)
        .expect("a known source")
}

/// That of a pod or of a template.
pub fn checksum(pod: &Value) -> &str {
    text(&pod["metadata"]["annotations"][CHECKSUM])
}

impl Source {
    pub fn object(&self, data: &Data) -> Object {
        let mut empty = (self.build)(self.name, &[]);
        if self.name == PINNED_SECRET {
            empty = empty.annotate("restamp.dev/pin", "true");
        }
        data.iter().fold(empty, |object, (key, value)| {
            object.key(key, &value.to_string())
        })
    }
}

impl Workload {
    pub fn object(&self) -> Object {
        let mut workload = (self.build)(self.name).with("/spec/revisionHistoryLimit", 2);
        if self.replicas > 0 {
            workload = workload.replicas(self.replicas);
        }
        self.reads.iter().fold(workload, |workload, read| {
            let source = source(read.source).object(&Data::new());
            match read.key {
                Some(key) if read.source == FLAGS => workload.optional_env(&source, key),
                Some(key) => workload.env(&source, key),
                None if source.kind() == "Secret" => workload.mount(&source),
                None => workload.env_from(&source),
            }
        })
    }
}
