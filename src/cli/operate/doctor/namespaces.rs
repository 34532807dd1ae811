//! Which namespaces have opted in, and whether each has a daemon.

use serde_json::Value;

use super::{
    pods::Component,
    report::{Check, Finding},
};
use crate::{
    cli::operate::{Daemons, meta},
    cli::output::some_of,
    cluster::{self, Cluster, Resource},
    policy::{ENABLED, Rules, Scope, value},
};

const NAMESPACES: Check = Check("namespaces");
const DAEMON: Check = Check("daemon");

/// Returns the namespaces that are managed, and that the webhook should be called for.
pub async fn check(
    cluster: &Cluster,
    only: Option<&str>,
    scopes: &[(String, Scope)],
    components: &[Component],
    findings: &mut Vec<Finding>,
) -> Vec<String> {
    let (mut managed, defaults) = (Vec::new(), Rules::default());
    for (name, scope) in scopes {
        let daemon = Component::daemon_of(components, name);
        let rules = daemon.map_or(&defaults, |daemon| &daemon.flags.rules);
        let label = format!("kubectl label namespace {name} --overwrite {ENABLED}=true");
        match rules.mode(scope) {
            Ok(_) => managed.push(name.clone()),
            Err(why) if !scope.gone && misspelt(scope) => {
                findings.push(NAMESPACES.problem(format!("{name}: {why}"), label))
            }
            Err(why) if only.is_some() => findings.push(
                NAMESPACES.warning(format!("{name}: nothing is managed, since {why}"), label),
            ),
            Err(_) => {}
        }
    }
    if managed.is_empty() {
        let remedy = format!("kubectl label namespace NAME {ENABLED}=true");
        findings.extend(
            only.is_none()
                .then(|| NAMESPACES.warning("none has opted in, so nothing is managed", remedy)),
        );
        return managed;
    }
    findings.push(NAMESPACES.ok(format!("managed: {}", some_of(&managed))));
    findings.push(match Daemons::find(cluster, only).await {
        Ok(daemons) => served(&managed, &daemons),
        Err(error) => DAEMON.unknown("list leases", &error),
    });
    let is_webhooks_home = |name: &str| {
        components
            .iter()
            .any(|found| !found.is_daemon && found.namespace == name)
    };
    managed.retain(|name| {
        !matches!(name.as_str(), "kube-system" | "kube-node-lease") && !is_webhooks_home(name)
    });
    managed
}

/// The namespaces to look at.
pub async fn read(cluster: &Cluster, only: Option<&str>) -> Result<Vec<(String, Scope)>, Finding> {
    let scopes = scopes(cluster, only).await;
    scopes.map_err(|error| NAMESPACES.unknown("read namespaces (name yours with -n)", &error))
}

async fn scopes(cluster: &Cluster, only: Option<&str>) -> cluster::Result<Vec<(String, Scope)>> {
    let read = |namespace: Value| Some((meta(&namespace, "name"), Scope::read(Some(&namespace))));
    match only {
        None => {
            cluster
                .list_metadata(&Resource::NAMESPACES.all(None), read)
                .await
        }
        Some(name) => {
            let missing = || cluster::Error::Other(format!("there is no namespace {name}"));
            let found = cluster
                .get(&Resource::NAMESPACES.global(name))
                .await?
                .ok_or_else(missing)?;
            Ok(Vec::from_iter(read(found)))
        }
    }
}

fn misspelt(scope: &Scope) -> bool {
    let label = scope.labels.get(ENABLED);
    label.is_some_and(|label| {
        value::boolean(label).is_err() && Rules::default().mode(scope).is_err()
    })
}

fn served(managed: &[String], daemons: &Daemons) -> Finding {
    let without: Vec<_> = managed
        .iter()
        .filter(|name| daemons.serving(Some(name)).next().is_none())
        .collect();
    match daemons.saw_all {
        _ if without.is_empty() => DAEMON.ok("each managed namespace has a daemon that holds its Lease"),
        true => DAEMON.problem(
            format!("no daemon holds a Lease for {}, so changes there wait", some_of(&without)),
            "install one with the chart or manifests/namespace, or read the log of the one that you have; \
             a daemon for all namespaces is seen only if it runs with --leader-elect",
        ),
        false => DAEMON.warning(
            format!("{} has no daemon of its own, and you may not see whether the cluster has one", some_of(&without)),
            "ask a cluster admin to run this, or apply manifests/namespace",
        ),
    }
}
