//! `restamp status`.

mod follow;
mod print;
mod text;
mod tree;

use std::{process::ExitCode, time::Duration};

use super::{Place, complete, output};
use crate::{
    cluster,
    plan::State,
    policy::{
        Selector,
        value::{choice, duration},
    },
    session::survey::{Surroundings, Survey},
};
use print::{Output, Printer};

/// The exit code that says that some pod is not known to have the current config.
const OUT_OF_DATE: u8 = 3;

#[derive(clap::Args)]
#[group(id = "status")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Args {
    /// The workloads to explain, such as deploy/web, or the sources whose readers to show, such as configmap/settings
    #[arg(value_name = "KIND/NAME", add = complete::targets())]
    target: Vec<String>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Only the workloads with these labels, such as team=shop
    #[arg(short = 'l', long)]
    selector: Option<Selector>,

    /// Print only the workloads in these states, such as Failed,Held
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<State>,

    /// How to print
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,

    /// Exit with 3 unless every pod is known to have the current config
    // With -A or -l some bare pods are not looked at, so the answer could be wrong.
    #[arg(long, conflicts_with_all = ["watch", "all_namespaces", "selector"])]
    exit_code: bool,

    /// Wait until every change has reached its pods, and they are ready and have soaked; fail if a workload fails or the time runs out
    #[arg(long)]
    wait: bool,

    /// How long --wait waits
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION", requires = "wait")]
    timeout: Duration,

    /// Keep a live view on a terminal; otherwise go on printing each workload whose state or reason changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    place: Place,
}

fn state(text: &str) -> Result<State, String> {
    let names = State::ALL.map(|state| state.to_string().to_lowercase());
    let place = choice(&text.to_lowercase(), &names.each_ref().map(String::as_str))?;
    Ok(State::ALL[place])
}

pub async fn run(args: Args, cluster: &cluster::Args) -> anyhow::Result<ExitCode> {
    let session = args.place.connect(cluster).await?;
    let selection = session.selection(&args.target, args.selector.clone())?;
    anyhow::ensure!(
        !args.all_namespaces || selection.workloads.is_empty(),
        "give a workload or --all-namespaces, not both"
    );
    let namespace = (!args.all_namespaces).then_some(session.namespace.as_str());
    let mut printer = Printer::new(&args, &session, &selection);
    let survey = if args.wait || args.watch {
        follow::follow(&args, (&session, namespace, &selection), &mut printer).await?
    } else {
        let survey = session
            .survey_pods(namespace, &selection, &mut Surroundings::default())
            .await?;
        output::warn_all(survey.warnings.iter().cloned());
        printer
            .print(&Vec::from_iter(&survey.workloads), &survey.other_pods)
            .await?;
        survey
    };
    let is_out_of_date = args.exit_code && !is_up_to_date(&survey);
    Ok(if is_out_of_date { OUT_OF_DATE } else { 0 }.into())
}

/// Without a source as the target, nothing is known of the pods that restamp does not manage, so those do not count.
fn is_up_to_date(survey: &Survey) -> bool {
    let counted = survey
        .workloads
        .iter()
        .filter(|it| it.status.stage.is_some() || it.status.state != State::Unmanaged);
    let of_workloads = counted
        .flat_map(|it| it.status.pods.iter().flatten())
        .map(|pod| &pod.config);
    let of_others = survey
        .other_pods
        .iter()
        .filter_map(|pod| pod.config.as_ref());
    !survey.lacks_pods
        && of_workloads
            .chain(of_others)
            .all(crate::plan::status::Config::is_up_to_date)
}
