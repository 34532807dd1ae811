//! From a report and the time to a verdict, and the words for it.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Baseline, Dialect, File, Obstacle, Position, Report, Syntax,
    certificate::{Leaf, PrivateKey},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// Nothing fails, but a certificate is not valid before this time.
    Wait(Timestamp),
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    /// A key that simply passes has no finding.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It passes, but it was not fully judged.
    Note,
    Wait,
    Fail,
}

/// What one check says of one key. It never quotes the value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub outcome: Outcome,
    /// `JSON`, `YAML`, `TOML`, `PEM` or `certificate`.
    pub check: &'static str,
    pub key: String,
    #[serde(flatten)]
    pub at: Option<Position>,
    pub reason: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} check of key {:?}", self.check, self.key)?;
        if let Some(at) = self.at {
            write!(f, " at {at}")?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl Judgement {
    /// The findings that fail, then those that wait.
    pub fn faults(&self) -> impl Iterator<Item = &Finding> {
        let with = |outcome| {
            let findings = self.findings.iter();
            findings.filter(move |finding| finding.outcome == outcome)
        };
        with(Outcome::Fail).chain(with(Outcome::Wait))
    }
}

impl Report {
    /// Judges a change, for a workload that `reads` some of the keys.
    ///
    /// A value that does not parse fails only if the delivered one did, since only that shows what the app expects.
    /// A leaf that the pods have already is not judged, since refusing the change would not take it from them.
    pub fn judge(
        &self,
        delivered: &Baseline,
        reads: impl Fn(&str) -> bool,
        now: Timestamp,
    ) -> Judgement {
        self.judge_against(Some(delivered), &reads, now)
    }

    /// Judges content that has nothing to be compared with. A value that does not parse fails, unless it is in a dialect.
    pub fn judge_alone(&self, now: Timestamp) -> Judgement {
        self.judge_against(None, &|_| true, now)
    }

    /// A leaf that has expired, and that a return to this content would give to pods which do not have it now.
    pub fn expired(
        &self,
        delivered: &Baseline,
        reads: impl Fn(&str) -> bool,
        now: Timestamp,
    ) -> Option<(&str, Timestamp)> {
        self.files.iter().find_map(|file| {
            let not_after = file.leaf.as_ref()?.not_after;
            let is_news = reads(&file.key) && !delivered.had_leaf(file, &reads);
            (is_news && now > not_after).then_some((&*file.key, not_after))
        })
    }

    fn judge_against(
        &self,
        delivered: Option<&Baseline>,
        reads: &impl Fn(&str) -> bool,
        now: Timestamp,
    ) -> Judgement {
        let mut findings = Vec::new();
        let mut valid_from = now;
        for file in self.files.iter().filter(|file| reads(&file.key)) {
            findings.extend(judge_syntax(file, delivered));
            let Some(leaf) = &file.leaf else {
                continue;
            };
            if delivered.is_some_and(|delivered| delivered.had_leaf(file, reads)) {
                continue;
            }
            valid_from = valid_from.max(leaf.not_before);
            let remarks = [judge_private_key(leaf, reads), judge_dates(leaf, now)];
            for (outcome, reason) in remarks.into_iter().flatten() {
                findings.push(Finding {
                    outcome,
                    check: "certificate",
                    key: file.key.to_string(),
                    at: Some(leaf.at),
                    reason,
                });
            }
        }
        let fails = |finding: &Finding| finding.outcome == Outcome::Fail;
        let verdict = if findings.iter().any(fails) {
            Verdict::Fail
        } else if valid_from > now {
            Verdict::Wait(valid_from)
        } else {
            Verdict::Pass
        };
        Judgement { verdict, findings }
    }
}

fn judge_syntax(file: &File, delivered: Option<&Baseline>) -> Option<Finding> {
    let (at, (outcome, reason)) = match file.syntax {
        Syntax::Parsed => return None,
        Syntax::NotJudged(obstacle) => (None, (Outcome::Note, obstacle_note(obstacle))),
        Syntax::Failed { at, dialect } => {
            let parsed_before = delivered.map(|delivered| delivered.parsed(file));
            (Some(at), judge_unparsed(parsed_before, dialect))
        }
    };
    Some(Finding {
        outcome,
        check: file.format.name(),
        key: file.key.to_string(),
        at,
        reason: reason.to_owned(),
    })
}

/// `parsed_before` is `None` if there is nothing to compare with.
fn judge_unparsed(
    parsed_before: Option<bool>,
    dialect: Option<Dialect>,
) -> (Outcome, &'static str) {
    match (parsed_before, dialect) {
        (Some(true), Some(Dialect::Empty)) => (Outcome::Fail, "it is now empty"),
        (Some(true), _) => (Outcome::Fail, "it no longer parses"),
        (_, Some(dialect)) => (Outcome::Note, dialect_note(dialect)),
        (Some(false), None) => (
            Outcome::Note,
            "it does not parse, but no value before it is known to have parsed",
        ),
        (None, None) => (Outcome::Fail, "it does not parse"),
    }
}

/// A private key that the workload does not read cannot harm it.
fn judge_private_key(leaf: &Leaf, reads: impl Fn(&str) -> bool) -> Option<(Outcome, String)> {
    match &leaf.private_key {
        PrivateKey::Differs(key) if reads(key) => Some((
            Outcome::Fail,
            format!("it does not match the private key in {key:?}"),
        )),
        PrivateKey::NotJudged(key) if reads(key) => Some((
            Outcome::Note,
            format!(
                "not compared with the private key in {key:?}, which is encrypted or of an unusual kind"
            ),
        )),
        PrivateKey::MatchesOutOfOrder => Some((
            Outcome::Note,
            "it matches the private key, but many servers need it to be first in the file"
                .to_owned(),
        )),
        _ => None,
    }
}

fn judge_dates(leaf: &Leaf, now: Timestamp) -> Option<(Outcome, String)> {
    if now > leaf.not_after {
        return Some((Outcome::Fail, format!("it expired at {}", leaf.not_after)));
    }
    if now < leaf.not_before {
        return Some((
            Outcome::Wait,
            format!("it is not valid until {}", leaf.not_before),
        ));
    }
    None
}

fn dialect_note(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Template => obstacle_note(Obstacle::Template),
        Dialect::JsonWithComments => "not judged, as it has comments",
        Dialect::JsonLines => "it is several JSON values, which only some apps accept",
        Dialect::Empty => obstacle_note(Obstacle::Empty),
        Dialect::NoPemBlock => "not judged, as it has no PEM block",
    }
}

fn obstacle_note(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Empty => "not judged, as it is empty",
        Obstacle::NotUtf8 => "not judged, as it is not UTF-8 text",
        Obstacle::TooLarge => "not judged, as it is past the size limit",
        Obstacle::TooDeep => "not judged, as it nests past the depth limit",
        Obstacle::Template => "not judged, as it looks like a template",
        Obstacle::LooseYaml => "not judged, as it has a form that only some parsers accept",
        Obstacle::OddCertificate => "not judged, as it has a certificate that restamp cannot read",
    }
}
