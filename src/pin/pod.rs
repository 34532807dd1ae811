//! The pod step: pointing a new pod at the copies that its pins name. It depends on the pod alone.
//!
//! The chart's `pin-pods.yaml` does the same in CEL, and `tests/cluster/install/pinning/cases.rs` tests both.

use serde_json::Value;

use super::Pins;
use crate::source::{SourceId, SourceKind};
pub use crate::workload::PINNED;

/// Renames every reference to a pinned source, and marks the pod. A second pass changes nothing.
pub fn rewrite(pod: &mut Value, pins: &Pins) {
    if pins.is_empty() {
        return;
    }
    for list in ["/spec/containers", "/spec/initContainers"] {
        for container in items(pod, list) {
            for from in items(container, "/envFrom") {
                redirect(from, "/configMapRef", SourceKind::ConfigMap, "name", pins);
                redirect(from, "/secretRef", SourceKind::Secret, "name", pins);
            }
            for from in items(container, "/env").filter_map(|env| env.get_mut("valueFrom")) {
                redirect(
                    from,
                    "/configMapKeyRef",
                    SourceKind::ConfigMap,
                    "name",
                    pins,
                );
                redirect(from, "/secretKeyRef", SourceKind::Secret, "name", pins);
            }
        }
    }
    for volume in items(pod, "/spec/volumes") {
        redirect(volume, "/configMap", SourceKind::ConfigMap, "name", pins);
        redirect(volume, "/secret", SourceKind::Secret, "secretName", pins);
        for part in items(volume, "/projected/sources") {
            redirect(part, "/configMap", SourceKind::ConfigMap, "name", pins);
            redirect(part, "/secret", SourceKind::Secret, "name", pins);
        }
    }
    mark(pod);
}

/// Whether the pod went through the pod step.
pub fn is_marked(pod: &Value) -> bool {
    pod["metadata"]["labels"][PINNED.0] == PINNED.1
}

/// Points the reference at `pointer` to its copy, if it has one. `field` holds the source's name.
fn redirect(holder: &mut Value, pointer: &str, kind: SourceKind, field: &str, pins: &Pins) {
    let Some(reference) = holder.pointer_mut(pointer) else {
        return;
    };
    let source = reference[field]
        .as_str()
        .and_then(|name| SourceId::new(kind, name));
    let Some(digest) = source.and_then(|source| pins.get(&source)) else {
        return;
    };
    reference[field] = digest.copy_name().into();
    // Even an absent source has a copy, so a missing copy is a fault, and the pod should wait and not start empty.
    // Where a reference names keys, `optional` also allows a missing key, so it has to stay.
    let names_keys = reference["key"].is_string() || !reference["items"][0].is_null();
    if reference["optional"] == true && !names_keys {
        reference["optional"] = false.into();
    }
}

fn mark(pod: &mut Value) {
    let Some(metadata) = pod.get_mut("metadata").and_then(Value::as_object_mut) else {
        return;
    };
    let labels = metadata.entry("labels").or_insert(Value::Null);
    if labels.is_null() || labels.is_object() {
        labels[PINNED.0] = PINNED.1.into();
    }
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let list = value.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.into_iter().flatten()
}
