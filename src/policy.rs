//! Labels, annotations and flags, resolved to one [`Policy`] for a workload.

mod annotations;
mod pattern;
mod scope;
mod selector;
pub mod value;
mod wanted;
mod window;

use std::time::Duration;

pub use annotations::{ENABLED, HOLD, IGNORE, PREFIX, RELOAD, STOP, STRATEGY, WATCH_FILES, WINDOW};
pub use pattern::Pattern;
pub use scope::{Mode, Rules, Scope, Unlabelled};
pub use selector::Selector;
pub use wanted::{MAX_SOURCES, Wanted};
pub use window::Windows;

use crate::{
    source::References,
    workload::{Kinds, Strategy, Workload},
};

/// What the user wants for one workload.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// Why restamp leaves it alone.
    pub unmanaged: Option<String>,
    pub strategy: Strategy,
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    /// Whether its pods' own files count as a source.
    pub own_files: bool,
    pub debounce: Option<Duration>,
    /// A fixed wait from the first edit, during which later ones are gathered.
    pub delay: Option<Duration>,
    pub min_interval: Option<Duration>,
    pub order: Option<i64>,
    /// Why restarts must not happen.
    pub hold: Option<String>,
    pub windows: Option<Windows>,
    /// Annotations that are invalid or have no effect.
    pub problems: Vec<String>,
}

impl Policy {
    pub fn resolve(workload: &Workload, references: &References, scope: &Scope, rules: &Rules, kinds: &Kinds) -> Self {
        let asked = annotations::read(workload, references, scope);
        let mut policy = asked.policy;
        let kind = workload.runner().0.kind;
        let opted_in = || match (rules.mode(scope), &asked.enabled) {
            (Err(why), _) => Err(why),
            (_, Some(Err(invalid))) => Err(invalid.clone()),
            (_, Some(Ok(false))) => Err(format!("it is annotated {ENABLED}: false")),
            (Ok(Mode::Annotated), None) => Err(format!("this namespace needs the annotation {ENABLED}: true")),
            (Ok(_), _) => Ok(()),
        };
        let suitable = || {
            if let Some(owner) = workload.owners.iter().find(|owner| kinds.is_workload(owner)) {
                Err(format!("it is left to its owner, {}/{}", owner.kind, owner.name))
            } else if let Some((holder, _)) = workload.facts.template_from.as_ref().filter(|_| !workload.has_template) {
                Err(format!("its template is in {}/{}, which restamp does not see", holder.kind, holder.name))
            } else if !workload.has_template {
                Err("it has no pod template".to_owned())
            } else if kind.default_strategy.is_none() && !asked.has_strategy {
                Err(format!("each run reads fresh config; {STRATEGY}: {} adds a run per change", kind.strategies[0]))
            } else {
                Ok(())
            }
        };
        policy.unmanaged = opted_in().and_then(|()| suitable()).err();

        // An explicit opt-out needs no warning, and a borrowed template carries these annotations for it.
        let deliberate = matches!(asked.enabled, Some(Ok(false) | Err(_))) || workload.facts.template_from.is_some();
        if let Some(why) = policy.unmanaged.as_ref().filter(|_| asked.annotated && !deliberate) {
            policy.problems.push(format!("the restamp.dev annotations have no effect: {why}"));
        }
        policy
    }

    /// Whether a missing or changed stamp says anything about this workload's pods.
    pub fn stamps(&self) -> bool {
        self.strategy != Strategy::Evict
    }
}

/// Whether an annotation of this name can affect a policy.
pub fn is_setting(key: &str) -> bool {
    key.starts_with(PREFIX)
}
