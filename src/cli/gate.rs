//! `restamp gate`: the step of a release that waits for its config to be delivered. `docs/deploy-tools.md` describes it.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::{anyhow, bail, ensure};
use jiff::Timestamp;

use super::{
    Place, Session, complete, output,
    wait::{Look, Streak, Wait},
};
use crate::{
    cluster,
    plan::{State, Status, status::GateVerdict},
    policy::{Selector, value::duration},
    record::time::after,
    session::{Selection, survey::Surroundings},
};

const PUT_OFF: u8 = 3;

#[derive(clap::Args)]
#[group(id = "gate")]
pub struct Args {
    /// The release's workloads, or the sources whose readers to wait for; by default the whole namespace
    #[arg(value_name = "KIND/NAME", add = complete::targets())]
    targets: Vec<String>,

    /// Only the workloads with these labels, such as app.kubernetes.io/instance=shop
    #[arg(short = 'l', long)]
    selector: Option<Selector>,

    /// How long to wait
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,

    /// How long pods must stay ready that the daemon does not soak, as on a first install
    #[arg(long, default_value = "15s", value_parser = duration, value_name = "DURATION")]
    soak: Duration,

    /// Exit with 0, and not 3, if a hold or a window puts the delivery off
    #[arg(long)]
    pass_if_put_off: bool,

    #[command(flatten)]
    place: Place,
}

/// How a release can end without having failed.
enum End {
    Passed,
    PutOff { subject: String, why: String },
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
    let session = args.place.connect(cluster).await?;
    let selection = session.selection(&args.targets, args.selector.clone())?;
    let deadline = after(Timestamp::now(), args.timeout);
    let mut surroundings = Surroundings::default();
    let mut unproven = Streak::default();
    let look = async || {
        let looked = look(&session, &selection, deadline, &mut surroundings).await;
        let lasted = unproven.lasted(matches!(looked, Ok((_, GateVerdict::Unproven))));
        let (subject, verdict) = looked?;
        Ok(match verdict {
            GateVerdict::Unproven if lasted < args.soak => {
                Look::open(subject, "its pods are ready, and have yet to stay so")
            }
            GateVerdict::Passed | GateVerdict::Unproven => Look::Done(End::Passed),
            GateVerdict::Open(why) => Look::open(subject, &why),
            GateVerdict::PutOff(why) => Look::BadNews(Ok(End::PutOff { subject, why })),
            GateVerdict::Failed(why) => {
                Look::BadNews(Err(anyhow!("the release has failed at {subject}: {why}")))
            }
        })
    };
    let wait = Wait {
        timeout: args.timeout,
        quiet: false,
    };
    match wait.until(look).await? {
        End::Passed => {
            output::print("The config is delivered, and its pods are ready.")?;
            Ok(ExitCode::SUCCESS)
        }
        End::PutOff { subject, why } => {
            output::note(&format!(
                "The config is not delivered to {subject}, and is put off: {why}"
            ));
            Ok(if args.pass_if_put_off { 0 } else { PUT_OFF }.into())
        }
    }
}

/// The worst verdict among the selected workloads, with that workload's name.
async fn look(
    session: &Session,
    selection: &Selection,
    deadline: Timestamp,
    known: &mut Surroundings,
) -> anyhow::Result<(String, GateVerdict)> {
    let namespace = Some(session.namespace.as_str());
    let mut survey = session.survey_pods(namespace, selection, known).await?;
    if let Some(why) = survey.unlisted.first() {
        bail!("{why}; let this account list that kind, or pass --disable-kind");
    }
    survey
        .workloads
        .retain(|it| it.status.state != State::Unmanaged);
    ensure!(
        !survey.workloads.is_empty(),
        "restamp manages none of these workloads, so the gate would pass whatever happens"
    );
    let mut culprits = BTreeMap::new();
    let mut worst = (String::new(), GateVerdict::Passed);
    for workload in &survey.workloads {
        let culprit = workload.status.culprit();
        if let Some(name) = culprit.filter(|name| !culprits.contains_key(name)) {
            culprits.insert(name, status_of(session, name).await);
        }
        let verdict = workload
            .status
            .gate_verdict(deadline, culprit.and_then(|name| culprits[name].as_ref()));
        // Of two workloads with the same sort of verdict, the one that was not merely halted says more.
        let is_same_sort = std::mem::discriminant(&verdict) == std::mem::discriminant(&worst.1);
        let says_more = if is_same_sort {
            culprit.is_none()
        } else {
            verdict > worst.1
        };
        if says_more {
            worst = (workload.id.to_string(), verdict);
        }
    }
    Ok(worst)
}

/// The status of a workload that need not be part of the release. `None` if it is gone, or cannot be read.
async fn status_of(session: &Session, name: &str) -> Option<Status> {
    let selection = session.selection(&[name.to_owned()], None).ok()?;
    let survey = session
        .survey(Some(&session.namespace), &selection)
        .await
        .ok()?;
    Some(survey.workloads.into_iter().next()?.status)
}
