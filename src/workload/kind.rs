//! The description of a kind, and the set of kinds that one process serves.

use std::{cmp::Ordering, fmt};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Facts, Reference, Strategy, cronjob, custom, daemonset, deployment, deploymentconfig, job,
    knative, kruise, rollout, scaledjob, statefulset,
};

static KNOWN: [&Kind; 12] = [
    &deployment::KIND,
    &statefulset::KIND,
    &daemonset::KIND,
    &cronjob::KIND,
    &job::KIND,
    &rollout::KIND,
    &kruise::CLONE_SET,
    &kruise::STATEFUL_SET,
    &kruise::DAEMON_SET,
    &deploymentconfig::KIND,
    &knative::KIND,
    &scaledjob::KIND,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Part of every cluster, at version `v1`.
    BuiltIn,
    /// Served if discovery finds it.
    Optional,
    /// Declared by the user, and served if discovery finds it.
    Custom,
}

/// Where a kind keeps its earlier templates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revisions {
    ReplicaSets {
        number_annotation: &'static str,
        hash_label: &'static str,
    },
    ControllerRevisions,
    None,
}

pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    /// Empty for a custom kind, whose plural only discovery knows.
    pub plural: &'static str,
    pub aliases: &'static [&'static str],
    pub origin: Origin,
    /// A JSON pointer to the pod template.
    pub template: &'static str,
    /// Whether the template is fixed once the object exists.
    pub frozen: bool,
    pub strategies: &'static [Strategy],
    /// `None` for kinds that are left alone unless they name a strategy.
    pub default_strategy: Option<Strategy>,
    pub revisions: Revisions,
    /// The boolean field of `spec` that pauses it.
    pub pause_field: Option<&'static str>,
    /// Kinds of the same group through which it owns other workloads.
    pub(super) intermediaries: &'static [&'static str],
    pub(super) inspect: fn(&Value, &mut Facts),
    /// The field of `spec` that has its controller restart the pods that are older than a time.
    pub(super) restart_field: Option<&'static str>,
}

impl Kind {
    /// What most kinds have in common.
    pub(super) const USUAL: Self = Self {
        group: "",
        name: "",
        plural: "",
        aliases: &[],
        origin: Origin::Optional,
        template: "/spec/template",
        frozen: false,
        strategies: &[
            Strategy::Rollout,
            Strategy::Evict,
            Strategy::Reload,
            Strategy::Notify,
        ],
        default_strategy: Some(Strategy::Rollout),
        revisions: Revisions::None,
        pause_field: None,
        intermediaries: &[],
        inspect: |_, _| {},
        restart_field: None,
    };

    /// One of the kinds that restamp has code for.
    pub fn known(group: &str, name: &str) -> Option<&'static Self> {
        KNOWN.into_iter().find(|kind| kind.is(group, name))
    }

    pub fn is(&self, group: &str, name: &str) -> bool {
        self.name == name && self.group == group
    }

    /// Whether a daemon that may not watch this kind is failing at its job, rather than missing an extra.
    pub fn essential(&self) -> bool {
        self.origin == Origin::Custom
            || (self.origin == Origin::BuiltIn && self.default_strategy.is_some())
    }

    /// The pod template, if `object` has one with a pod spec in it.
    pub fn template_of<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        object
            .pointer(self.template)
            .filter(|template| template["spec"]["containers"].is_array())
    }

    /// A merge patch that has the controller restart every pod older than `at`, if the kind can.
    pub fn restart_patch(&self, at: Timestamp) -> Value {
        self.restart_field.map_or_else(
            || json!({}),
            |field| json!({ "spec": { field: format!("{at:.0}") } }),
        )
    }

    pub fn facts(&self, object: &Value) -> Facts {
        let mut facts = Facts::by_convention(object, self.template_of(object));
        facts.paused = self
            .pause_field
            .is_some_and(|field| object["spec"][field] == true);
        (self.inspect)(object, &mut facts);
        facts
    }

    /// Whether `text` names it as kubectl would accept: `deploy`, `Deployments`, `deployment.apps`.
    fn answers_to(&self, text: &str) -> bool {
        let (name, group) = text.split_once('.').unwrap_or((text, self.group));
        let mut names = [self.name, self.plural]
            .into_iter()
            .chain(self.aliases.iter().copied());
        !name.is_empty()
            && group.eq_ignore_ascii_case(self.group)
            && (names.any(|ours| ours.eq_ignore_ascii_case(name))
                || name.eq_ignore_ascii_case(&format!("{}s", self.name)))
    }

    /// Whether its bare name would be taken for another kind's.
    fn ambiguous(&self) -> bool {
        self.origin != Origin::BuiltIn
            && (self.name == "Service"
                || KNOWN
                    .iter()
                    .any(|other| other.name == self.name && *other != self))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ambiguous() {
            write!(f, "{}.{}", self.name, self.group)
        } else {
            f.write_str(self.name)
        }
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.group, other.name)
    }
}

impl Eq for Kind {}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.name, self.group).cmp(&(other.name, other.group))
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct KindOptions {
    /// Also serve this kind, given as GROUP/KIND=PATH, such as example.com/App=spec.template (repeatable)
    #[arg(
        long = "custom-kind",
        env = "RESTAMP_CUSTOM_KIND",
        value_name = "KIND",
        value_delimiter = ','
    )]
    #[arg(value_parser = custom::declare)]
    pub custom: Vec<&'static Kind>,

    /// Do not serve this kind, such as jobs or statefulsets.apps.kruise.io (repeatable)
    #[arg(
        long = "disable-kind",
        env = "RESTAMP_DISABLE_KIND",
        value_name = "KIND",
        value_delimiter = ','
    )]
    #[arg(value_parser = |text: &str| Kinds::default().named(text))]
    pub disabled: Vec<&'static Kind>,
}

/// The kinds that a process serves.
#[derive(Clone, Debug)]
pub struct Kinds(Vec<&'static Kind>);

impl Default for Kinds {
    fn default() -> Self {
        Self(KNOWN.to_vec())
    }
}

impl From<&KindOptions> for Kinds {
    fn from(options: &KindOptions) -> Self {
        let mut kinds: Vec<_> = KNOWN
            .into_iter()
            .filter(|kind| !options.disabled.contains(kind))
            .collect();
        for kind in &options.custom {
            if !kinds.contains(kind) {
                kinds.push(kind);
            }
        }
        Self(kinds)
    }
}

impl Kinds {
    pub fn iter(&self) -> impl Iterator<Item = &'static Kind> + '_ {
        self.0.iter().copied()
    }

    pub fn get(&self, group: &str, name: &str) -> Option<&'static Kind> {
        self.iter().find(|kind| kind.is(group, name))
    }

    /// The kind that a user means by `text`.
    pub fn named(&self, text: &str) -> Result<&'static Kind, String> {
        self.iter()
            .find(|kind| kind.answers_to(text.trim()))
            .ok_or_else(|| {
                let names: Vec<_> = self
                    .iter()
                    .map(|kind| kind.to_string().to_lowercase())
                    .collect();
                format!(
                    "unknown workload kind {text:?}; the kinds are {}",
                    names.join(", ")
                )
            })
    }

    /// Whether `owner` is a workload, or stands for one. A kind that is turned off still owns what it made.
    pub fn is_workload(&self, owner: &Reference) -> bool {
        self.iter().chain(KNOWN).any(|kind| {
            kind.group == owner.group
                && (kind.name == owner.kind || kind.intermediaries.contains(&owner.kind.as_str()))
        })
    }
}
