//! The static checks of a release's sources, for the preview.

use jiff::Timestamp;

use super::Checked;
use crate::{
    cli::release::source_kind,
    policy::{VALIDATE, value},
    source::Content,
};

pub fn warn_of_faults(all: &mut [Checked]) {
    let now = Timestamp::now();
    for checked in all {
        match faults(checked, now) {
            Ok(warnings) => checked.entry.warnings.extend(warnings),
            Err(why) => checked
                .entry
                .warn(format!("cannot check its content: {why}")),
        }
    }
}

fn faults(checked: &Checked, now: Timestamp) -> Result<Vec<String>, String> {
    let Some(kind) = source_kind(&checked.item.key.group, &checked.item.key.kind) else {
        return Ok(Vec::new());
    };
    // The dry run's result also has the keys that other managers own, such as a certificate's private key.
    let new = Content::read(kind, checked.after())?;
    if new.marks.get(VALIDATE).map(|text| value::boolean(text)) == Some(Ok(false)) {
        return Ok(Vec::new());
    }
    let judgement = match checked.live() {
        Some(live) => {
            let before = Content::read(kind, live)?.checks.baseline(|_| true);
            new.checks.judge(&before, |_| true, now)
        }
        None => new.checks.judge_alone(now),
    };
    Ok(judgement.faults().map(ToString::to_string).collect())
}
