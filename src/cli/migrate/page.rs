//! The output: a values file for the chart, with everything else in comments.

use serde_json::{Value, json};

use super::{
    Findings,
    install::{Install, Tool},
};
use crate::{
    policy::{ENABLED, HOLD, Rules},
    source::SourceKind,
};

/// Where the values expect the URLs that the old Deployment spells out, and that are never printed.
const URL_SECRET: &str = "restamp-notify";
const PLAIN: [&str; 6] = [
    "ALERT_ON_RELOAD",
    "ALERT_SINK",
    "ALERT_ADDITIONAL_INFO",
    "METRICS_COUNT_BY_NAMESPACE",
    "NO_PROXY",
    "no_proxy",
];
const SENSITIVE: [&str; 6] = [
    "ALERT_WEBHOOK_URL",
    "ALERT_WEBHOOK_PROXY",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
];

pub fn render(install: &Install, findings: &Findings) -> anyhow::Result<String> {
    let Install {
        tool,
        namespace,
        name,
        ..
    } = install;
    let mut notes: Vec<_> = install
        .asked
        .warnings
        .iter()
        .chain(&findings.warnings)
        .cloned()
        .collect();
    let values = serde_saphyr::to_string(&values(install, &mut notes))?;

    let mut lines = vec![
        String::new(),
        format!("Workloads that restamp will manage: {}", findings.managed),
    ];
    lines.push(format!(
        "Workloads that would behave differently: {}",
        findings.differences.len()
    ));
    for (workload, differences) in &findings.differences {
        lines.extend(
            differences
                .iter()
                .map(|difference| format!("  {workload}: {difference}")),
        );
    }
    lines.push("What differs for all of them is in docs/migration.md.".to_owned());
    if !notes.is_empty() {
        lines.extend([String::new(), "Notes:".to_owned()]);
        lines.extend(notes.iter().map(|note| format!("  {note}")));
    }
    lines.push(String::new());
    lines.extend(steps(install, findings));
    // A line break in somebody's text would end the comment, and start a value.
    let comment = |line: &String| {
        format!("# {}", line.replace(['\n', '\u{2028}', '\u{2029}'], " "))
            .trim_end()
            .to_owned()
    };
    let comments: Vec<_> = lines.iter().map(comment).collect();
    Ok(format!(
        "# Chart values that match {tool} in Deployment {namespace}/{name}.\n{values}{}",
        comments.join("\n")
    ))
}

fn values(install: &Install, notes: &mut Vec<String>) -> Value {
    let asked = &install.asked;
    let ignored: Vec<_> = asked
        .rules
        .ignore_sources
        .iter()
        .filter_map(|kind| kind.plural())
        .collect();
    let mut values = json!({ "unlabelledNamespaces": "annotated" });
    for kind in [
        "deployments",
        "statefulsets",
        "daemonsets",
        "cronjobs",
        "jobs",
        "rollouts",
    ] {
        values["kinds"][kind]["enabled"] = asked.kinds.contains(&kind).into();
    }
    let telemetry = (install.tool == Tool::Reloader).then_some("--reloader-telemetry");
    let csi = install.tool == Tool::Reloader && asked.rules.reads(SourceKind::SecretProviderClass);
    let optional = [
        ("secretsStoreCSI", None, json!(csi.then_some(true))),
        ("namespaces", None, json!(asked.namespaces)),
        ("ignoreSources", None, json!(ignored)),
        ("sharedArgs", None, json!(shared_args(&asked.rules))),
        ("log", Some("level"), json!(asked.log_level)),
        ("log", Some("format"), json!(asked.log_format)),
        ("daemon", Some("extraArgs"), json!(telemetry.as_slice())),
        ("daemon", Some("extraEnv"), json!(variables(install, notes))),
    ];
    for (key, inner, value) in optional
        .into_iter()
        .filter(|(.., value)| !value.is_null() && *value != json!([]))
    {
        match inner {
            Some(inner) => values[key][inner] = value,
            None => values[key] = value,
        }
    }
    values
}

fn shared_args(rules: &Rules) -> Vec<String> {
    let settings = &rules.reloader;
    let switches = [
        (settings.auto_reload_all, "--auto-reload-all"),
        (settings.reload_on_create, "--reload-on-create"),
        (settings.reload_on_delete, "--reload-on-delete"),
        (rules.notify_only, "--notify-only"),
        (
            !rules.reads(SourceKind::SecretProviderClass),
            "--ignore-sources=secretproviderclasses",
        ),
    ];
    let mut args: Vec<_> = switches
        .into_iter()
        .filter(|(on, _)| *on)
        .map(|(_, flag)| flag.to_owned())
        .collect();
    args.extend(
        rules
            .namespace_selector
            .iter()
            .map(|selector| format!("--namespace-selector={selector}")),
    );
    args.extend(
        rules
            .source_selector
            .iter()
            .map(|selector| format!("--source-selector={selector}")),
    );
    args.extend(
        settings
            .renames
            .iter()
            .map(|rename| format!("--rename-annotation={rename}")),
    );
    args
}

fn variables(install: &Install, notes: &mut Vec<String>) -> Vec<Value> {
    let withheld = |name: &str, origin: &str, notes: &mut Vec<String>| {
        notes.push(format!(
            "put the value of {origin} in Secret {URL_SECRET}, under the key {name}, where the daemon runs"
        ));
        json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": URL_SECRET, "key": name } } })
    };
    let mut copied = Vec::new();
    for variable in install
        .variables
        .iter()
        .filter(|_| install.tool == Tool::Reloader)
    {
        let name = variable["name"].as_str().unwrap_or_default();
        if PLAIN.contains(&name) && variable["value"].is_string() {
            copied.push(variable.clone());
        } else if PLAIN.contains(&name) || SENSITIVE.contains(&name) {
            // A Secret that it reads is in another namespace, and may go with Reloader's release.
            let secret = variable["valueFrom"]["secretKeyRef"]["name"].as_str();
            let from = secret
                .map(|secret| format!(" (now in Secret {}/{secret})", install.namespace))
                .unwrap_or_default();
            copied.push(withheld(name, &format!("{name}{from}"), notes));
        }
    }
    copied.extend(
        install
            .asked
            .webhook_url
            .as_ref()
            .map(|_| withheld("RESTAMP_NOTIFY_PING", "--webhook-url", notes)),
    );
    copied
}

fn steps(install: &Install, findings: &Findings) -> Vec<String> {
    let Install {
        tool,
        namespace,
        name,
        ..
    } = install;
    let on = |verb: &str, all: bool, setting: String| {
        let chosen = findings
            .namespaces
            .iter()
            .filter(|(_, labelled)| all || !**labelled);
        let names: Vec<_> = chosen.map(|(name, _)| name.as_str()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "     kubectl {verb} namespace {} {setting}",
                names.join(" ")
            )
        })
    };
    let text = |line: &str| Some(line.to_owned());
    let lines = [
        text("To switch with no restart and no lost change:"),
        text("  1. Hold and label the namespaces."),
        on("annotate --overwrite", true, format!("{HOLD}=true")),
        on("label", false, format!("{ENABLED}=annotated")),
        text("  2. Install restamp with this file, and wait until it has adopted every workload."),
        text(
            "     helm install restamp manifests/chart -n restamp --create-namespace -f THIS-FILE --wait",
        ),
        text("     restamp status --all-namespaces"),
        Some(format!(
            "  3. Stop {tool}, and wait until its pods are gone. Remove its release when you like."
        )),
        Some(format!(
            "     kubectl scale deployment {name} -n {namespace} --replicas=0"
        )),
        text("  4. Lift the hold. Whatever changed in between is delivered now."),
        on("annotate", true, format!("{HOLD}-")),
    ];
    lines.into_iter().flatten().collect()
}
