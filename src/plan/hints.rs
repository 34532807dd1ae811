//! Restarts that may be needless, each with the annotation that stops it. A hint changes nothing by itself.

use std::collections::BTreeSet;

use super::{Resolved, Subject};
use crate::{
    policy::{EXCLUDE, INCLUDE, Pattern},
    source::{self, Edit, Reading, Readings, SourceId, SourceKind, Via},
};

/// A longer list would not fit in an Event.
const MAX_QUOTED: usize = 8;
/// These formats are salted, so the same certificates give other bytes each time.
const KEYSTORE_ENDINGS: [&str; 7] = [
    ".jks",
    ".jceks",
    ".p12",
    ".pfx",
    ".pkcs12",
    "keystore",
    "truststore",
];

impl Resolved {
    /// The sources that restart the workload although its pods seem to look after them, each with how.
    fn self_kept<'a>(
        &self,
        subject: &'a Subject,
        readings: &Readings,
    ) -> Vec<(&'a SourceId, &'static str)> {
        let restarts = |id: &SourceId| {
            // Whoever names a source wants its restarts.
            let is_named = |via: &Via| matches!(via, Via::Include | Via::Pattern);
            let is_ignored = matches!(readings.get(id), Some(Reading::Present(content))
                if self.policy.passes_over(id, content).is_some());
            let used = self.wanted.counted.get(id);
            used.is_some_and(|used| !used.via.iter().any(is_named)) && !is_ignored
        };
        let replaces_pods =
            self.policy.unmanaged.is_none() && self.policy.strategy.traits().replaces_pods();
        let found = subject.references.self_kept.iter();
        found
            .filter(|(id, _)| replaces_pods && restarts(id))
            .map(|(id, how)| (id, *how))
            .collect()
    }

    /// The hint for an app that reloads or writes some of its sources itself.
    pub fn upkeep_hint(&self, subject: &Subject, readings: &Readings) -> Option<String> {
        let found = self.self_kept(subject, readings);
        let ways: BTreeSet<_> = found.iter().map(|(_, how)| *how).collect();
        let ids = || found.iter().map(|(id, _)| *id);
        (!found.is_empty()).then(|| {
            format!(
                "{} may need no restart ({}); to stop those restarts, {}",
                source::list(ids()),
                Vec::from_iter(ways).join("; "),
                extend(
                    EXCLUDE,
                    &self.policy.exclude,
                    ids().map(SourceId::to_string)
                )
            )
        })
    }

    /// The same, unless the restart is for other sources or the last one was for these too.
    pub fn first_restart_hint(
        &self,
        subject: &Subject,
        readings: &Readings,
        changed: &BTreeSet<SourceId>,
    ) -> Option<String> {
        let last = subject.stored.record().and_then(|record| record.restart());
        let is_first = |id| changed.contains(id) && last.is_none_or(|it| !it.sources.contains(id));
        let found = self.self_kept(subject, readings);
        self.upkeep_hint(subject, readings)
            .filter(|_| found.iter().any(|(id, _)| is_first(*id)))
    }

    /// The hint for an `edit` that changed nothing in a Secret but its keystores.
    pub fn keystore_hint(&self, id: &SourceId, edit: &Edit, readings: &Readings) -> Option<String> {
        let (Reading::Present(content), SourceKind::Secret) = (readings.get(id)?, id.kind()) else {
            return None;
        };
        let counted = &self.wanted.counted.get(id)?.keys;
        let was_rewritten = |key: &String| is_keystore(key) && content.has(key);
        let keystores: Vec<_> = edit.keys.iter().filter(|key| counted.covers(key)).collect();
        if keystores.is_empty() || !edit.keys.iter().all(was_rewritten) {
            return None;
        }
        let entries = keystores.iter().map(|key| format!("{id}:{key}"));
        let news = format!(
            "only {} changed, and a keystore gets new bytes each time that it is generated",
            keystores[0]
        );
        let exclude = extend(EXCLUDE, &self.policy.exclude, entries);
        // Without another key that shows a real renewal, the exclusion would hide that too.
        let certificates = || content.values().keys().filter(|key| is_certificate(key));
        Some(if certificates().any(|key| counted.covers(key)) {
            format!("{news}; if its certificate is in another key too, {exclude}")
        } else if let Some(key) = certificates().next() {
            let entry = std::iter::once(format!("{id}:{key}"));
            let include = extend(INCLUDE, &self.policy.include, entry);
            format!("{news}; if {key} has the same certificate, {include} and {exclude}")
        } else {
            format!(
                "{news}; to restart for renewals alone, put its certificate in the key tls.crt too, \
                 have that count, and {exclude}"
            )
        })
    }
}

fn is_keystore(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    KEYSTORE_ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// Whether the key's name suggests a certificate that is no CA's.
fn is_certificate(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let endings = [".crt", ".pem", ".cer", "cert", "certificate"];
    endings.iter().any(|ending| key.ends_with(ending)) && !key.starts_with("ca.")
}

/// What to do so that the list `key` has the `new` entries too. The whole value is given, so that none is lost.
fn extend(key: &str, old: &[Pattern], new: impl Iterator<Item = String>) -> String {
    let new: Vec<_> = new.collect();
    if !old.is_empty() && old.len() + new.len() > MAX_QUOTED {
        return format!("add {} to {key}", new.join(","));
    }
    let all: Vec<_> = old.iter().map(Pattern::to_string).chain(new).collect();
    format!("annotate the workload {key}: \"{}\"", all.join(","))
}
