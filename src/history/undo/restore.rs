//! The part of an undo that concerns sources.

use serde_json::{Value, json};

use super::Request;
use crate::{
    history::{Config, Past, diff::SourceDiff, snapshot::Values},
    plan::Resolved,
    record::{Digests, Entry},
    source::{Keys, Reading, SourceId, SourceKind, Use, Via},
};

/// One source, put back. Keys that the workload does not read stay as they are.
#[derive(Debug, PartialEq)]
pub struct Restore {
    pub diff: SourceDiff,
    /// The version that it was decided on. `None` if the source is gone, and is made again.
    pub version: Option<String>,
    before: Values,
    pub(super) after: Values,
}

impl Restore {
    /// The new object if there is none, or else a merge patch that applies only to the version that was read.
    pub fn body(&self) -> Value {
        let id = &self.diff.source;
        let mut body = self.before.patch_to(id.kind(), &self.after);
        if let Some(version) = &self.version {
            body["metadata"] = json!({ "resourceVersion": version });
            return body;
        }
        json_patch::merge(
            &mut body,
            &json!({
                "apiVersion": "v1",
                "kind": id.kind(),
                "metadata": { "name": id.name() },
                "type": self.after.secret_type,
            }),
        );
        body
    }

    /// A warning if it overwrites content that is not `saved`, or a refusal if that would leave a Secret none of `keys`.
    pub(super) fn loss(&self, saved: bool, keys: &Keys) -> Result<Option<String>, String> {
        let id = &self.diff.source;
        let overwrites = self
            .diff
            .keys
            .iter()
            .any(|changed| self.before.keys.contains_key(&changed.key));
        if saved || !overwrites {
            Ok(None)
        } else if id.kind() == SourceKind::Secret && self.after.clone().only(keys).keys.is_empty() {
            Err(format!(
                "{id} had none of its keys then, and there is no snapshot of what removing them would lose"
            ))
        } else {
            Ok(Some(format!(
                "the present content of {id} has no snapshot, so a second undo cannot bring it back"
            )))
        }
    }

    /// Whether `other` replaces the same values with the same.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let sides = |restore: &Self, key: &str| {
            [&restore.before, &restore.after].map(|side| side.keys.get(key).cloned())
        };
        self.diff.source == other.diff.source
            && other
                .diff
                .keys
                .iter()
                .all(|changed| sides(self, &changed.key) == sides(other, &changed.key))
    }
}

/// The restores that give the workload the config of `past`, or every reason why some cannot be made.
pub(super) fn plan(
    request: &Request,
    past: &Past<'_>,
    recorded: &Digests,
    resolved: &Resolved,
    config: &Config,
    warnings: &mut Vec<String>,
) -> Result<Vec<Restore>, String> {
    let (mut restores, mut lacking) = (Vec::new(), Vec::new());
    for (id, entry) in past
        .digests
        .into_iter()
        .flatten()
        .filter(|(_, entry)| entry.digest.is_some())
    {
        let Some(used) = resolved
            .wanted
            .counted
            .get(id)
            .filter(|used| counts(id, used, resolved, config))
        else {
            continue;
        };
        let (holds, delivered) = (config.holds(id, entry), recorded.get(id));
        let unchanged = delivered.is_some_and(|delivered| delivered.digest == entry.digest);
        if holds == Some(true) || request.keeps(id) {
            continue;
        }
        if id.kind().plural().is_none() {
            warnings.extend((!unchanged).then(|| {
                format!("{id} has changed since, and only ConfigMaps and Secrets are restored")
            }));
            continue;
        }
        match restore(id, [(entry, &used.keys)], config) {
            Ok(restore) if restore.diff.keys.is_empty() => {}
            Ok(restore) => {
                // An undo is undone from the snapshot of the last delivery.
                let saved = delivered.is_some_and(|now| {
                    config.holds(id, now) != Some(false) && config.snapshot(id, now).is_ok()
                });
                match restore.loss(saved, &entry.keys) {
                    Ok(warning) => {
                        warnings.extend(warning);
                        restores.push(restore);
                    }
                    Err(why) => lacking.push(why),
                }
            }
            Err(_) if holds.is_none() && unchanged => {
                warnings.push(format!(
                    "{id} could not be checked; it was the same at the last delivery"
                ));
            }
            Err(why) => lacking.push(format!("{id} cannot be restored to {}: {why}", past.point)),
        }
    }
    if lacking.is_empty() {
        Ok(restores)
    } else {
        Err(lacking.join("; "))
    }
}

/// A source that is now ignored is left alone, and so is a pattern's match that has gone.
fn counts(id: &SourceId, used: &Use, resolved: &Resolved, config: &Config) -> bool {
    match config.reading(id) {
        Reading::Present(content) => resolved.policy.passes_over(id, &content).is_none(),
        Reading::Absent => !used.via.iter().eq([&Via::Pattern]),
        _ => true,
    }
}

/// Puts back the content of each entry in turn, as far as the keys beside it go.
pub(super) fn restore<'a>(
    id: &SourceId,
    parts: impl IntoIterator<Item = (&'a Entry, &'a Keys)>,
    config: &Config,
) -> Result<Restore, String> {
    let before = config.live(id)?;
    let mut after = before.clone();
    for (entry, read) in parts {
        let old = config.snapshot(id, entry)?.only(read);
        after.secret_type = old.secret_type;
        after
            .keys
            .retain(|key, _| !(entry.keys.covers(key) && read.covers(key)));
        after.keys.extend(old.keys);
    }
    let (diff, object) = (SourceDiff::new(id, &before, &after), config.object(id));
    if !diff.keys.is_empty() && object.is_some_and(|object| object["immutable"] == true) {
        return Err("it is immutable".to_owned());
    }
    let version = object
        .and_then(|object| object["metadata"]["resourceVersion"].as_str())
        .map(str::to_owned);
    Ok(Restore {
        diff,
        version,
        before,
        after,
    })
}
