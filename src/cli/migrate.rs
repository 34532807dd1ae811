//! `restamp migrate`: chart values that match a running Reloader or Wave, with the differences and the steps as comments.

mod differences;
mod install;
mod page;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use anyhow::{Context, bail};
use serde_json::Value;

use self::install::{Install, Tool};
use super::{Session, output};
use crate::{
    cluster::{self, Cluster, Resource},
    policy::{HOLD, Scope},
    workload::Kinds,
};

#[derive(clap::Args)]
#[group(id = "migrate")]
pub struct Args {
    /// The name of its Deployment, if there are several or its image has another name
    name: Option<String>,

    /// Where it runs; by default every namespace is searched
    #[arg(short, long, value_name = "NS", value_parser = cluster::namespace_name)]
    namespace: Option<String>,

    /// Which tool it is; by default its image's name decides
    #[arg(long, value_enum, value_name = "TOOL", ignore_case = true)]
    from: Option<Tool>,
}

/// What the workloads that the install serves would notice.
#[derive(Default)]
struct Findings {
    /// Those with a workload that restamp would manage, and whether each has its label already.
    namespaces: BTreeMap<String, bool>,
    managed: usize,
    /// By `NAMESPACE KIND/NAME`.
    differences: BTreeMap<String, Vec<String>>,
    warnings: BTreeSet<String>,
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
    let cluster = Cluster::connect(cluster).await?;
    let install = find(&cluster, &args).await?;
    let mut findings = Findings::default();
    let named = install
        .asked
        .namespaces
        .iter()
        .map(|namespace| Some(namespace.as_str()));
    let session = Session {
        cluster,
        namespace: install.namespace.clone(),
        kinds: install.kinds(),
    };
    for namespace in named.chain(install.asked.namespaces.is_empty().then_some(None)) {
        survey(&session, &install, namespace, &mut findings).await?;
    }
    output::print(&page::render(&install, &findings)?)?;
    Ok(ExitCode::SUCCESS)
}

async fn find(cluster: &Cluster, args: &Args) -> anyhow::Result<Install> {
    let recognise = |deployment: Value| {
        let named = args
            .name
            .as_ref()
            .map(|name| deployment["metadata"]["name"] == **name);
        let tool = Tool::running_in(&deployment).or(args.from.filter(|_| named == Some(true)))?;
        (named != Some(false) && args.from.is_none_or(|from| from == tool))
            .then_some((tool, deployment))
    };
    let path = Resource::v1("apps", "deployments").all(args.namespace.as_deref());
    let found = cluster
        .list(&path, recognise)
        .await
        .context("cannot list Deployments")?;
    let place = |deployment: &Value| {
        let text = |field: &str| deployment["metadata"][field].as_str().unwrap_or_default();
        format!("{} -n {}", text("name"), text("namespace"))
    };
    match &found[..] {
        [] => bail!(
            "found no Reloader or Wave; name it, as in `restamp migrate NAME -n NS --from reloader`"
        ),
        [(tool, deployment)] => Install::read(*tool, deployment)
            .with_context(|| format!("cannot read the flags of {}", place(deployment))),
        several => {
            let places: Vec<_> = several
                .iter()
                .map(|(_, deployment)| place(deployment))
                .collect();
            bail!(
                "there are several installs, so name one: {}",
                places.join("; ")
            )
        }
    }
}

async fn survey(
    session: &Session,
    install: &Install,
    namespace: Option<&str>,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let (mut scopes, kinds) = (BTreeMap::<String, Scope>::new(), Kinds::default());
    let subjects = session.subjects(namespace, &mut findings.warnings).await?;
    for subject in &subjects {
        let (id, namespace) = (&subject.workload.id, &subject.workload.namespace);
        if !scopes.contains_key(namespace) {
            let scope = session
                .cluster
                .scope(namespace)
                .await
                .with_context(|| format!("cannot read namespace {namespace}"))?;
            if scope.annotations.contains_key(HOLD) {
                findings.warnings.insert(format!(
                    "namespace {namespace} has {HOLD} already; leave it out of the last step to keep that"
                ));
            }
            scopes.insert(namespace.clone(), scope);
        }
        let scope = &scopes[namespace];
        let linked = subject.linked(&subjects.iter());
        let ours = linked.resolve(scope, &install.asked.rules, &kinds, [].iter());
        let mut template = None;
        if ours.policy.unmanaged.is_none() {
            findings.managed += 1;
            findings
                .namespaces
                .insert(namespace.clone(), scope.labelled());
            if install.tool == Tool::Wave {
                let object = session.cluster.workload(namespace, id).await?;
                template = object.and_then(|object| id.kind.template_of(&object).cloned());
            }
        }
        let notes = differences::of(install, subject, &ours, scope, template.as_ref());
        if !notes.is_empty() {
            findings
                .differences
                .insert(format!("{namespace} {id}"), notes);
        }
    }
    Ok(())
}
