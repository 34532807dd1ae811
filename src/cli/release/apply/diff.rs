//! The difference between two versions of an object, with no value of a Secret in it.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use super::item::strip;

/// After this long, the diff is still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(2);
/// Some tools keep a copy of the whole Secret in an annotation.
const SECRET_MAPS: [&str; 2] = ["/data", "/metadata/annotations"];

fn stripped(object: &Value) -> Value {
    let mut object = object.clone();
    strip(&mut object);
    object
}

pub fn same(before: &Value, after: &Value) -> bool {
    stripped(before) == stripped(after)
}

pub fn unified(before: Option<&Value>, after: &Value) -> String {
    let (mut before, mut after) = (before.map(stripped).unwrap_or_default(), stripped(after));
    if after["kind"] == "Secret" {
        let (old, new) = (before.clone(), after.clone());
        mask(&mut before, &new, "*** (before)");
        mask(&mut after, &old, "*** (after)");
    }
    let [before, after] = [before, after].map(|object| match object {
        Value::Null => String::new(),
        object => serde_saphyr::to_string(&object).unwrap_or_else(|_| format!("{object:#}\n")),
    });
    TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&before, &after)
        .unified_diff()
        .to_string()
}

fn mask(secret: &mut Value, other: &Value, if_changed: &str) {
    for pointer in SECRET_MAPS {
        for (key, value) in secret
            .pointer_mut(pointer)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            let changed = other
                .pointer(pointer)
                .and_then(|map| map.get(key))
                .is_some_and(|other| other != value);
            *value = if changed { if_changed } else { "***" }.into();
        }
    }
}
