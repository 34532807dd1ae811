//! Differences between templates and between configs. Of a Secret they tell only which keys changed.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;
use serde_json::Value;

use super::{Config, Past, snapshot::Values, template};
use crate::{
    record::Entry,
    source::{SourceId, SourceKind},
};

/// After this the diff is still right, and may not be the shortest.
const EFFORT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KeyDiff {
    pub key: String,
    pub change: Change,
    /// A unified diff, for the text of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceDiff {
    pub source: SourceId,
    pub keys: Vec<KeyDiff>,
    /// Why the keys cannot be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl SourceDiff {
    pub fn new(id: &SourceId, before: &Values, after: &Values) -> Self {
        let names: BTreeSet<_> = before.keys.keys().chain(after.keys.keys()).collect();
        let compare = |key: &String| {
            let [old, new] = [before, after].map(|values| values.keys.get(key));
            let change = match (old, new) {
                (Some(old), Some(new)) if old.bytes == new.bytes => return None,
                (None, _) => Change::Added,
                (_, None) => Change::Removed,
                _ => Change::Changed,
            };
            let [old, new] = [old, new].map(|datum| {
                datum.map_or(Some(""), |datum| {
                    std::str::from_utf8(&datum.bytes)
                        .ok()
                        .filter(|_| !datum.binary)
                })
            });
            let texts = old.zip(new).filter(|_| id.kind() == SourceKind::ConfigMap);
            Some(KeyDiff {
                key: key.clone(),
                change,
                diff: texts.map(|(old, new)| unified(old, new)),
            })
        };
        Self {
            source: id.clone(),
            keys: names.into_iter().filter_map(compare).collect(),
            note: None,
        }
    }

    /// From the content of `entry` to what the source holds.
    pub fn until_now(id: &SourceId, entry: &Entry, config: &Config) -> Self {
        match (config.snapshot(id, entry), config.live(id)) {
            (Ok(before), Ok(now)) => Self::new(id, &before, &now.only(&entry.keys)),
            (Err(why), _) | (_, Err(why)) => Self {
                source: id.clone(),
                keys: Vec::new(),
                note: Some(format!(
                    "{why}; `restamp history {id}` names the changed keys"
                )),
            },
        }
    }
}

/// A unified diff of two templates as YAML, without stamps and defaults. Empty if they mean the same.
pub fn templates(before: &Value, after: &Value) -> String {
    if template::same(before, after) {
        return String::new();
    }
    let [before, after] = [before, after].map(|template| {
        let plain = template::plain(template);
        serde_saphyr::to_string(&plain).unwrap_or_else(|_| format!("{plain:#}"))
    });
    unified(&before, &after)
}

/// How each source differs between two points. `None` if the config of either is not known.
pub fn configs(before: &Past<'_>, after: &Past<'_>, config: &Config) -> Option<Vec<SourceDiff>> {
    let (before, after) = (before.digests?, after.digests?);
    let ids: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let compare = |id: &SourceId| {
        let entries = [before.get(id), after.get(id)];
        let [old, new] = entries.map(|entry| entry.and_then(|entry| entry.digest.as_ref()));
        if old == new {
            return None;
        }
        let [old, new] = entries
            .map(|entry| entry.map_or(Ok(Values::default()), |entry| config.content(id, entry)));
        match (old, new) {
            (Ok(old), Ok(new)) => {
                Some(SourceDiff::new(id, &old, &new)).filter(|diff| !diff.keys.is_empty())
            }
            (Err(why), _) | (_, Err(why)) => Some(SourceDiff {
                source: id.clone(),
                keys: Vec::new(),
                note: Some(why),
            }),
        }
    };
    Some(ids.into_iter().filter_map(compare).collect())
}

fn unified(before: &str, after: &str) -> String {
    let diff = similar::TextDiff::configure()
        .timeout(EFFORT)
        .diff_lines(before, after);
    // Most values are one line with no end, so the hint helps only where that is the difference.
    let hint =
        !before.is_empty() && !after.is_empty() && before.ends_with('\n') != after.ends_with('\n');
    diff.unified_diff().missing_newline_hint(hint).to_string()
}
