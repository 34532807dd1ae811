//! What `managedFields` says about an apply.

use serde_json::Value;

use super::{defaults, item::BOOKKEEPING};
use crate::workload::{self, LAST_APPLIED, json::items};

/// The field manager of `restamp apply`. It is not the daemon's, so the webhook stamps its writes.
pub const MANAGER: &str = "restamp-apply";

const MAX_NAMED: usize = 5;

fn manager(entry: &Value) -> &str {
    entry["manager"].as_str().unwrap_or_default()
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["metadata"]["managedFields"]).filter(|entry| entry["subresource"] != "status")
}

fn applied_by_us(entry: &Value) -> bool {
    manager(entry) == MANAGER && entry["operation"] == "Apply"
}

/// Whether a manager other than restamp's own has lost a field between `before` and `after`.
pub fn takes_from_others(before: &Value, after: &Value) -> bool {
    let ours = |entry: &&Value| manager(entry).split('-').next() == Some(workload::MANAGER);
    let same = |a: &Value, b: &Value| {
        ["manager", "operation", "subresource", "fieldsV1"]
            .iter()
            .all(|key| a[key] == b[key])
    };
    let mut others = items(&before["metadata"]["managedFields"]).filter(|entry| !ours(entry));
    others.any(|entry| !items(&after["metadata"]["managedFields"]).any(|kept| same(entry, kept)))
}

/// A warning for each other manager that keeps fields which the manifest leaves out.
pub fn survivors(before: Option<&Value>, after: &Value) -> Vec<String> {
    fn own(object: &Value) -> &Value {
        entries(object)
            .find(|entry| applied_by_us(entry))
            .map_or(&Value::Null, |entry| &entry["fieldsV1"])
    }
    let last_applied = after["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last_applied: Value = last_applied
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let warning = |entry: &Value| {
        let annotations = &entry["fieldsV1"]["f:metadata"]["f:annotations"];
        let intent = if entry["operation"] == "Apply" {
            Intent::OwnedFields
        } else if last_applied.is_object() && annotations[format!("f:{LAST_APPLIED}")].is_object() {
            Intent::LastApplied
        } else {
            Intent::Unknown
        };
        let mut walk = Walk {
            intent,
            found: Vec::new(),
        };
        let sets = Sets {
            theirs: &entry["fieldsV1"],
            ours: own(after),
            formerly: before.map_or(&Value::Null, own),
        };
        walk.visit("", sets, after, &last_applied);
        let more = walk.found.len().saturating_sub(MAX_NAMED);
        let named = walk
            .found
            .into_iter()
            .take(MAX_NAMED)
            .reduce(|list, path| format!("{list}, {path}"))?;
        let more = if more > 0 {
            format!(" and {more} more")
        } else {
            String::new()
        };
        Some(format!(
            "fields left out of the manifest survive, because {:?} owns them: {named}{more}",
            manager(entry)
        ))
    };
    entries(after)
        .filter(|entry| !applied_by_us(entry))
        .filter_map(warning)
        .collect()
}

/// The same place in three sets of fields.
#[derive(Clone, Copy)]
struct Sets<'a> {
    theirs: &'a Value,
    ours: &'a Value,
    formerly: &'a Value,
}

/// What shows which of a manager's fields it asked for, and which are the API server's defaults.
#[derive(Clone, Copy)]
enum Intent {
    /// With server-side apply it owns no others.
    OwnedFields,
    /// A client-side apply leaves its manifest in an annotation.
    LastApplied,
    Unknown,
}

struct Walk {
    intent: Intent,
    found: Vec<String>,
}

impl Walk {
    /// `value` is the same place in the object, and `written` in its last client-side apply.
    fn visit(&mut self, path: &str, sets: Sets<'_>, value: &Value, written: &Value) {
        for (key, theirs) in sets.theirs.as_object().into_iter().flatten() {
            let Some((form, name)) = key.split_once(':') else {
                continue;
            };
            let inner = Sets {
                theirs,
                ours: &sets.ours[key],
                formerly: &sets.formerly[key],
            };
            let (inner_path, inner_value, inner_written) = match form {
                "f" => (format!("{path}.{name}"), &value[name], &written[name]),
                // A member of a set, such as a finalizer, has no fields of its own.
                "v" => (format!("{path}[{name}]"), &Value::Null, written),
                _ => (
                    format!("{path}[{name}]"),
                    element(value, name),
                    element(written, name),
                ),
            };
            let is_default = match self.intent {
                // A Secret's keys may have been written as `stringData`.
                _ if matches!(path, ".data" | ".binaryData") || inner_path == ".data" => false,
                Intent::OwnedFields => false,
                Intent::LastApplied => inner_written.is_null(),
                Intent::Unknown => defaults::is_likely(value, name),
            };
            if (is_default && inner.formerly.is_null()) || BOOKKEEPING.contains(&name) {
                continue;
            }
            let (path, value) = (inner_path, inner_value);
            let whole = form != "f" || theirs.as_object().is_some_and(serde_json::Map::is_empty);
            if !(whole && inner.ours.is_null()) {
                self.visit(&path, inner, value, inner_written);
            } else if !value.as_object().is_some_and(serde_json::Map::is_empty) {
                self.found.push(path.replace(['"', '{', '}'], ""));
            }
        }
    }
}

/// The element of a list that has the fields in the JSON text `key`. A manifest may leave a port's protocol out.
fn element<'a>(list: &'a Value, key: &str) -> &'a Value {
    let key: serde_json::Map<_, _> = serde_json::from_str(key).unwrap_or_default();
    let has = |item: &Value, field: &str, value: &Value| {
        item[field] == *value || (field == "protocol" && item[field].is_null() && *value == "TCP")
    };
    items(list)
        .find(|item| key.iter().all(|(field, value)| has(item, field, value)))
        .unwrap_or(&Value::Null)
}
