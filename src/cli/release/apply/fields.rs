//! What `managedFields` says about an apply.

use serde_json::Value;

use super::item::BOOKKEEPING;
use crate::workload::{self, json::items};

/// The field manager of `restamp apply`. It is not the daemon's, so the webhook stamps its writes.
pub const MANAGER: &str = "restamp-apply";

const MAX_NAMED: usize = 5;
/// A client that does not use server-side apply comes to own these defaults without ever having set them.
const DEFAULTED: [&str; 33] = [
    "allocateLoadBalancerNodePorts",
    "backoffLimit",
    "completionMode",
    "completions",
    "concurrencyPolicy",
    "defaultMode",
    "dnsPolicy",
    "failedJobsHistoryLimit",
    "failureThreshold",
    "finalizers",
    "imagePullPolicy",
    "internalTrafficPolicy",
    "kubernetes.io/metadata.name",
    "parallelism",
    "periodSeconds",
    "persistentVolumeClaimRetentionPolicy",
    "podManagementPolicy",
    "progressDeadlineSeconds",
    "protocol",
    "restartPolicy",
    "revisionHistoryLimit",
    "schedulerName",
    "scheme",
    "sessionAffinity",
    "strategy",
    "successThreshold",
    "successfulJobsHistoryLimit",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "timeoutSeconds",
    "type",
    "updateStrategy",
];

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
    let warning = |entry: &Value| {
        let mut walk = Walk {
            deliberate: entry["operation"] == "Apply",
            found: Vec::new(),
        };
        let sets = Sets {
            theirs: &entry["fieldsV1"],
            ours: own(after),
            formerly: before.map_or(&Value::Null, own),
        };
        walk.visit("", sets, after);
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

struct Walk {
    /// Whether the manager owns only what it asked for.
    deliberate: bool,
    found: Vec<String>,
}

impl Walk {
    fn visit(&mut self, path: &str, sets: Sets<'_>, value: &Value) {
        for (key, theirs) in sets.theirs.as_object().into_iter().flatten() {
            let Some((form, name)) = key.split_once(':') else {
                continue;
            };
            let inner = Sets {
                theirs,
                ours: &sets.ours[key],
                formerly: &sets.formerly[key],
            };
            let is_data = matches!(path, ".data" | ".binaryData");
            let defaulted = DEFAULTED.contains(&name)
                && !is_data
                && !self.deliberate
                && inner.formerly.is_null();
            if defaulted || BOOKKEEPING.contains(&name) {
                continue;
            }
            let (path, value) = if form == "f" {
                (format!("{path}.{name}"), &value[name])
            } else {
                (format!("{path}[{name}]"), element(value, name))
            };
            let whole = form != "f" || theirs.as_object().is_some_and(serde_json::Map::is_empty);
            if !(whole && inner.ours.is_null()) {
                self.visit(&path, inner, value);
            } else if !value.as_object().is_some_and(serde_json::Map::is_empty) {
                self.found.push(path.replace(['"', '{', '}'], ""));
            }
        }
    }
}

/// The element of a list that has the fields in the JSON text `key`.
fn element<'a>(list: &'a Value, key: &str) -> &'a Value {
    let key: serde_json::Map<_, _> = serde_json::from_str(key).unwrap_or_default();
    items(list)
        .find(|item| key.iter().all(|(field, value)| item[field] == *value))
        .unwrap_or(&Value::Null)
}
