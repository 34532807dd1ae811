//! Wave's annotations. Its opt-in means what ours does, so only its extra sources need translating.

use super::{
    Pattern,
    limits::{self, MAX_ENTRIES},
    value::{self, quote},
};
use crate::{
    source::{SourceId, SourceKind},
    workload::Workload,
};

pub const PREFIX: &str = "wave.pusher.com/";
pub const OPT_IN: &str = "wave.pusher.com/update-on-config-change";
/// On a workload whose pods Wave keeps from being scheduled: the scheduler that it had before.
pub const SCHEDULING_DISABLED: &str = "wave.pusher.com/scheduling-disabled";
pub(super) const EXTRAS: [(SourceKind, &str); 2] = [
    (SourceKind::ConfigMap, "wave.pusher.com/extra-configmaps"),
    (SourceKind::Secret, "wave.pusher.com/extra-secrets"),
];

#[derive(Default)]
pub(super) struct Asked {
    pub opts_in: bool,
    pub extras: Vec<Pattern>,
    /// A list that is past its limit, and so was not read to its end.
    pub overlong: Option<String>,
    pub problems: Vec<String>,
}

pub(super) fn read(workload: &Workload) -> Asked {
    let mut asked = Asked::default();
    match workload.annotations.get(OPT_IN).map(String::as_str) {
        Some("true") => asked.opts_in = true,
        None | Some("false") => {}
        Some(other) => asked.problems.push(format!(
            "{OPT_IN}: {} counts as false; only \"true\" opts in",
            quote(other)
        )),
    }
    for (kind, key) in EXTRAS {
        let Some(list) = workload.annotations.get(key) else {
            continue;
        };
        if !workload.annotations.contains_key(OPT_IN) {
            asked
                .problems
                .push(format!("{key} has no effect without {OPT_IN}"));
        }
        if !asked.opts_in {
            continue;
        }
        if let Err(why) = limits::check_list(value::list(list)) {
            asked.overlong = Some(format!("{key}: {why}"));
        }
        for entry in value::list(list).take(MAX_ENTRIES) {
            match extra(kind, entry, &workload.namespace) {
                Ok(id) => asked.extras.push(Pattern::exactly(&id)),
                Err(why) => asked
                    .problems
                    .push(format!("{key}: {} is left out: {why}", quote(entry))),
            }
        }
    }
    asked
}

/// `NAME` or `NAMESPACE/NAME`.
fn extra(kind: SourceKind, entry: &str, own: &str) -> Result<SourceId, &'static str> {
    let (namespace, name) = entry.split_once('/').unwrap_or((own, entry));
    let id = SourceId::new(kind, name).ok_or("it is not a name")?;
    if namespace == own {
        Ok(id)
    } else {
        Err("a source in another namespace would leak its digest to this one")
    }
}
