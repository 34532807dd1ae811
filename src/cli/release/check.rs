//! `restamp check`: the static checks of the sources in some manifests, with no cluster.

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    check::{Finding, Outcome, Verdict},
    cli::output::Format,
    manifest::{self, Object},
    policy::{VALIDATE, value},
    source::{Content, SourceKind},
};

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory of manifests, or - for standard input (repeatable)
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "FILE|DIR|-",
        required = true
    )]
    files: Vec<PathBuf>,

    /// Also read the subdirectories of a directory
    #[arg(short = 'R', long)]
    recursive: bool,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Serialize)]
struct Results {
    items: Vec<Source>,
}

#[derive(Serialize)]
struct Source {
    /// The file, and the line on which the source's document begins.
    file: String,
    kind: String,
    namespace: Option<String>,
    name: String,
    result: Conclusion,
    /// The keys whose extension names a format.
    keys: Vec<String>,
    findings: Vec<Finding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Conclusion {
    Pass,
    Wait,
    Fail,
    Skipped,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let documents = manifest::read(&args.files, args.recursive)?;
    let objects = super::objects(&documents)?;
    // A command that failed further up the pipe must not pass for a clean check.
    ensure!(!objects.is_empty(), "the input holds no objects");
    let now = Timestamp::now();
    let mut results = Results { items: Vec::new() };
    for object in &objects {
        if let Some(kind) = super::source_kind(object.group(), object.kind()) {
            results.items.push(Source::check(kind, object, now)?);
        }
    }
    let printed = args.output.print(&results, || results.text());
    // A reader that has gone must not turn a failure into a success.
    if results.count(Conclusion::Fail) > 0 {
        return Ok(ExitCode::FAILURE);
    }
    printed.map(|()| ExitCode::SUCCESS)
}

impl Source {
    fn check(kind: SourceKind, object: &Object<'_>, now: Timestamp) -> anyhow::Result<Self> {
        let content = Content::read(kind, &object.value).map_err(|why| object.error("", why))?;
        let annotation = object.value["metadata"]["annotations"][VALIDATE].as_str();
        let validate = annotation.map(value::boolean).transpose();
        let validate = validate.map_err(|why| object.error("", format!("{VALIDATE}: {why}")))?;
        let mut judgement = content.checks.judge_alone(now);
        let result = match judgement.verdict {
            _ if validate == Some(false) => {
                judgement.findings.clear();
                Conclusion::Skipped
            }
            Verdict::Pass => Conclusion::Pass,
            Verdict::Wait(_) => Conclusion::Wait,
            Verdict::Fail => Conclusion::Fail,
        };
        Ok(Self {
            file: object.place().to_string(),
            kind: object.kind().to_owned(),
            namespace: object.namespace().map(str::to_owned),
            name: object.name().to_owned(),
            result,
            keys: content.checks.keys().map(str::to_owned).collect(),
            findings: judgement.findings,
        })
    }

    fn title(&self) -> String {
        let title = format!("{}: {}/{}", self.file, self.kind, self.name);
        match &self.namespace {
            Some(namespace) => format!("{title} in {namespace}"),
            None => title,
        }
    }
}

impl Results {
    fn count(&self, result: Conclusion) -> usize {
        self.items
            .iter()
            .filter(|source| source.result == result)
            .count()
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for source in &self.items {
            let title = source.title();
            if source.result == Conclusion::Skipped {
                lines.push(format!("note: {title}: skipped, as {VALIDATE} is false"));
            }
            for finding in &source.findings {
                let level = match finding.outcome {
                    Outcome::Note => "note",
                    Outcome::Wait => "warning",
                    Outcome::Fail => "failed",
                };
                lines.push(format!("{level}: {title}: {finding}"));
            }
        }
        let keys: usize = self.items.iter().map(|source| source.keys.len()).sum();
        let failed = self.count(Conclusion::Fail);
        lines.push(format!(
            "Sources: {}. Keys in a known format: {keys}. Sources that failed: {failed}.",
            self.items.len()
        ));
        if failed > 0 {
            lines.push(format!(
                "To skip a source, annotate it with {VALIDATE}: \"false\"."
            ));
        }
        lines.join("\n")
    }
}
