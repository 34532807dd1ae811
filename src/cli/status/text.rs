//! What `restamp status` prints for a person.

use serde_json::json;

use super::Item;
use crate::{
    cli::output,
    plan::{
        SourceStatus, State, Status,
        status::{OtherPod, PodStatus},
    },
    session::survey::Surveyed,
};

pub fn table(
    workloads: &[&Surveyed],
    other_pods: &[OtherPod],
    with_namespace: bool,
    header: bool,
) -> String {
    let skip = usize::from(!with_namespace);
    let rows = workloads.iter().map(|Surveyed { id, status, .. }| {
        let until = status
            .until
            .map(|until| format!(", until {until:.0}"))
            .unwrap_or_default();
        let row = [
            status.namespace.clone(),
            id.to_string(),
            status.state.to_string(),
            readiness(status),
            format!("{}{until}", status.reason),
        ];
        row[skip..].to_vec()
    });
    let pod_rows = other_pods.iter().map(|pod| {
        let row = [
            pod.namespace.clone(),
            format!("Pod/{}", pod.name),
            State::Unmanaged.to_string(),
            format!("{}/1", u8::from(pod.ready)),
            pod.reason(),
        ];
        row[skip..].to_vec()
    });
    output::table(
        if header {
            &["NAMESPACE", "WORKLOAD", "STATE", "READY", "REASON"][skip..]
        } else {
            &[]
        },
        rows.chain(pod_rows),
    )
}

fn readiness(status: &Status) -> String {
    match status.ready {
        Some(ready) => format!("{ready}/{}", status.replicas),
        None => format!("?/{}", status.replicas),
    }
}

pub fn explain(workload: &Surveyed, item: &Item<'_>) -> String {
    let Item {
        status,
        managed_by,
        pods,
    } = item;
    let managed = status.state != State::Unmanaged;
    let holder = &workload.subject.workload.id;
    let facts = [
        (
            "Workload:",
            Some(format!("{} in namespace {}", workload.id, status.namespace)),
        ),
        (
            "Template:",
            (*holder != workload.id).then(|| format!("in {holder}")),
        ),
        ("Managed by:", managed_by.clone()),
        ("State:", Some(status.state.to_string())),
        ("Ready:", Some(readiness(status))),
        ("Reason:", Some(status.reason.clone())),
        ("Next:", Some(status.next.clone())),
        ("Strategy:", managed.then(|| status.strategy.to_string())),
        (
            "Last restart:",
            status.last_restart.map(|at| format!("{at:.0}")),
        ),
    ];
    let warnings = status
        .warnings
        .iter()
        .map(|warning| ("Warning:", Some(warning.clone())));
    let facts = facts
        .into_iter()
        .chain(warnings)
        .filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
    let mut sections = vec![output::table(&[], facts)];
    if let Some(pods) = pods.filter(|pods| !pods.is_empty()) {
        let header = ["POD", "READY", "CONFIG", "NOTE"];
        sections.push(output::table(&header, pods.iter().map(pod_row)));
    }
    if !status.sources.is_empty() {
        sections.push(output::table(
            &["SOURCE", "KEYS", "READ THROUGH", "CHANGED", "NOTE"],
            status.sources.iter().map(source_row),
        ));
    }
    if !status.left_out.is_empty() {
        let rows = status
            .left_out
            .iter()
            .map(|source| vec![source_name(source), notes(source)]);
        sections.push(output::table(&["LEFT OUT", "WHY"], rows));
    }
    sections.join("\n\n")
}

fn pod_row(pod: &PodStatus) -> Vec<String> {
    vec![
        pod.name.clone(),
        if pod.ready { "yes" } else { "no" }.to_owned(),
        pod.config.name().to_owned(),
        pod.note.clone().unwrap_or_default(),
    ]
}

fn source_name(source: &SourceStatus) -> String {
    format!("{}/{}", source.kind.name(), source.name)
}

fn notes(source: &SourceStatus) -> String {
    let pin = source
        .pin
        .as_ref()
        .filter(|pin| pin.pinned || pin.why != source.note);
    let notes: Vec<_> = source
        .note
        .clone()
        .into_iter()
        .chain(pin.map(ToString::to_string))
        .collect();
    notes.join("; ")
}

fn source_row(source: &SourceStatus) -> Vec<String> {
    let join = |keys: &std::collections::BTreeSet<String>| {
        keys.iter()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(",")
    };
    let keys = match &source.keys.only {
        Some(only) => join(only),
        None if source.keys.except.is_empty() => "all".to_owned(),
        None => format!("all but {}", join(&source.keys.except)),
    };
    let via: Vec<_> = source
        .via
        .iter()
        .filter_map(|via| json!(via).as_str().map(str::to_owned))
        .collect();
    let changed = source
        .changed
        .map_or("unknown", |changed| if changed { "yes" } else { "no" });
    vec![
        source_name(source),
        keys,
        via.join(","),
        changed.to_owned(),
        notes(source),
    ]
}
