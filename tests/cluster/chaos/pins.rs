//! What must hold of pins and copies whenever restamp has caught up.

use std::collections::BTreeSet;

use restamp_kit::{Namespace, Object, Value, api::text};

use super::shop::{self, WORKLOADS};

/// The source and the name of the copy, for each pin of a pod or a template.
pub fn pins(pod: &Value) -> Vec<(String, String)> {
    let listed = pod["metadata"]["annotations"]["restamp.dev/pins"].as_str();
    let entries = listed.into_iter().flat_map(|listed| listed.split(','));
    entries
        .filter_map(|entry| entry.split_once('/')?.1.split_once('='))
        .map(|(source, digest)| (source.to_owned(), format!("restamp-pin-{digest}")))
        .collect()
}

/// The copies that a template, a revision or a pod names.
fn named(ns: &Namespace) -> BTreeSet<String> {
    let mut pods: Vec<Value> = ns.list("v1", "Pod").into_iter().map(|pod| pod.0).collect();
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"] {
        pods.extend(
            ns.list("apps/v1", kind)
                .iter()
                .map(|it| it.template().clone()),
        );
    }
    for revision in ns.list("apps/v1", "ControllerRevision") {
        pods.push(revision["data"]["spec"]["template"].clone());
    }
    pods.iter().flat_map(pins).map(|(_, copy)| copy).collect()
}

fn copies(ns: &Namespace) -> Vec<Object> {
    let mut all = [ns.list("v1", "ConfigMap"), ns.list("v1", "Secret")].concat();
    all.retain(|object| object.name().starts_with("restamp-pin-"));
    all
}

/// Fails if a copy is missing, or if a template's copy has other values than its source.
pub fn check(ns: &Namespace) {
    // A name counts only if it is there both before and after, since the lists are not of one moment.
    let (before, copies, after) = (named(ns), copies(ns), named(ns));
    let find = |name: &str| copies.iter().find(|copy| copy.name() == name);
    for name in before.intersection(&after) {
        assert!(find(name).is_some(), "{name} is named, and is missing");
    }
    for workload in &WORKLOADS {
        for (source, copy) in pins(ns.get(&workload.object()).template()) {
            let live = ns.get(&shop::source(&source).object(&[].into()));
            let (live, pinned) = (&live["data"], &find(&copy).unwrap()["data"]);
            let read = workload
                .reads
                .iter()
                .find(|read| read.source == source)
                .unwrap();
            let same = read
                .key
                .map_or(live == pinned, |key| live[key] == pinned[key]);
            assert!(same, "{} is pinned to an old {source}", workload.name);
        }
    }
}

/// The copies that nothing names, not even a delivery.
pub fn left_over(ns: &Namespace) -> Vec<String> {
    let (copies, mut named) = (copies(ns), named(ns));
    let deliveries = ns.list("apps/v1", "ControllerRevision");
    named.extend(deliveries.iter().flat_map(|it| pins(it)).map(|it| it.1));
    copies
        .iter()
        .filter(|copy| {
            !text(&copy["metadata"]["annotations"]["restamp.dev/source"]).starts_with("barrier")
        })
        .map(|copy| copy.name().to_owned())
        .filter(|name| !named.contains(name))
        .collect()
}
