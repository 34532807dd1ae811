//! Namespaces, and the flags that decide which of them count.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ENABLED, PREFIX, Selector, value};
use crate::{
    source::SourceKind,
    workload::{Annotations, strings},
};

/// What restamp keeps of a Namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub labels: Annotations,
    pub annotations: Annotations,
    /// Whether it is terminating or does not exist.
    pub gone: bool,
}

impl Scope {
    pub fn read(namespace: Option<&Value>) -> Self {
        let Some(metadata) = namespace.map(|namespace| &namespace["metadata"]) else {
            return Self { gone: true, ..Self::default() };
        };
        let mut annotations = strings(&metadata["annotations"], &[]);
        annotations.retain(|key, _| key.starts_with(PREFIX));
        Self { labels: strings(&metadata["labels"], &[]), annotations, gone: metadata["deletionTimestamp"].is_string() }
    }

    /// A namespace in which every workload is managed, for when the real one is not at hand.
    pub fn enabled() -> Self {
        Self { labels: [(ENABLED.to_owned(), "true".to_owned())].into(), ..Self::default() }
    }

    pub fn labelled(&self) -> bool {
        self.labels.contains_key(ENABLED)
    }

    /// A setting that may be an annotation or a label.
    pub(super) fn setting(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).or_else(|| self.labels.get(key)).map(String::as_str)
    }
}

/// Which workloads of a namespace are managed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Annotated,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Unlabelled {
    #[default]
    Ignore,
    Annotated,
    All,
}

/// The flags that change a workload's policy. The record repeats them, so that `status` needs none of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    /// Which workloads to manage in a namespace without the restamp.dev/enabled label
    #[arg(long = "unlabelled-namespaces", env = "RESTAMP_UNLABELLED_NAMESPACES", value_name = "WHICH")]
    #[arg(value_enum, default_value_t, ignore_case = true, alias = "unlabeled-namespaces")]
    #[serde(skip_serializing_if = "is_default")]
    pub unlabelled: Unlabelled,

    /// Manage only namespaces whose labels match this selector
    #[arg(long, env = "RESTAMP_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_selector: Option<Selector>,
}

impl Rules {
    /// Which of the namespace's workloads are managed, or why none is.
    pub fn mode(&self, scope: &Scope) -> Result<Mode, String> {
        if scope.gone {
            return Err("its namespace is being deleted".to_owned());
        }
        if let Some(selector) = self.namespace_selector.as_ref().filter(|selector| !selector.matches(&scope.labels)) {
            return Err(format!("its namespace does not match --namespace-selector {selector}"));
        }
        let Some(label) = scope.labels.get(ENABLED) else {
            return match self.unlabelled {
                Unlabelled::Ignore => Err(format!("its namespace has no {ENABLED} label")),
                Unlabelled::Annotated => Ok(Mode::Annotated),
                Unlabelled::All => Ok(Mode::All),
            };
        };
        match value::boolean(label) {
            Ok(true) => Ok(Mode::All),
            Ok(false) => Err(format!("its namespace is labelled {ENABLED}: false")),
            Err(_) => value::choice(label, &["annotated", "true", "false"])
                .map(|_| Mode::Annotated)
                .map_err(|error| format!("namespace label {ENABLED}: {error}")),
        }
    }

    /// Whether sources of this kind are read at all.
    pub fn reads(&self, _kind: SourceKind) -> bool {
        true
    }

    pub fn is_default(&self) -> bool {
        is_default(self)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
