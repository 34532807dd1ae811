//! Where a rollback goes, and when there is none.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    id, keyring,
    pinning::{ON, admit, assess, holding, resolve, web},
    start, subject,
};
use crate::{
    pin::Pins,
    plan::{Condemned, Ground, Pinner, Rollback},
    policy::ON_FAILURE,
    record::{By, Delivery, Failure, NewTrial, Record, Stored, time::after},
    workload::{PINS, RECORD, Strategy},
};

const WINDOW: Duration = Duration::from_mins(10);

/// A pinned workload, whose record the test takes through the daemon's transitions.
struct Reader {
    object: Value,
    now: Timestamp,
}

impl Reader {
    fn on(value: &str) -> Self {
        let object = admit(&web(&["a"]), None, &holding(&[("a", value)]), &[]).0;
        Self {
            object,
            now: start(),
        }
    }

    fn record(&self) -> Record {
        subject(&self.object).stored.record().unwrap().clone()
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Record)) -> &mut Self {
        let mut record = self.record();
        edit(&mut record);
        self.object["metadata"]["annotations"][RECORD] = record.encode().into();
        self
    }

    fn deliver(&mut self, value: &str) -> &mut Self {
        let (subject, resolved, before) =
            (subject(&self.object), resolve(&self.object), self.record());
        let readings = holding(&[("a", value)]);
        let assessment = assess(&self.object, &readings);
        let pinner = Pinner {
            flags: ON,
            resolved: &resolved,
            readings: &readings,
            keys: &keyring(1),
        };
        let choice = pinner.choose(&subject, &assessment.rejected);
        let (template, now) = (&subject.fingerprint, self.now);
        self.object["spec"]["template"]["metadata"]["annotations"][PINS] =
            choice.pins().to_string().into();
        self.edit(|record| {
            record.begin_trial(&NewTrial {
                changed: &assessment.changed,
                before: before.sources(),
                whole: &|_| Some(value.to_owned()),
                template,
                release: false,
                timeout: WINDOW,
                staged: true,
                now,
            });
            let delivery = Delivery {
                workload: &subject.workload,
                template,
                strategy: Strategy::Rollout,
                changed: assessment.changed.clone(),
                fresh: &assessment.fresh,
                now,
            };
            record.deliver(
                By::Daemon {
                    made: now,
                    edited: now,
                    streak: 0,
                },
                delivery,
            );
            choice.note_in(record);
            record.note_fallback(&before, &subject.workload, &subject.pins(), choice.pins());
        })
    }

    /// The workload passes its soak, and then runs for `time`.
    fn runs_for(&mut self, time: Duration) -> &mut Self {
        let until = after(self.now, WINDOW);
        self.now = after(self.now, time);
        self.edit(|record| record.pass(true, until))
    }

    fn fail(&mut self) -> &mut Self {
        let failure = Failure {
            words: "it crashed".to_owned(),
            began: self.now,
            lasted: Duration::ZERO,
        };
        self.edit(|record| record.fail(&failure))
    }

    fn rollback(&self, condemned: &Condemned) -> Option<Rollback> {
        let (resolved, readings) = (resolve(&self.object), holding(&[("a", "anything")]));
        let pinner = Pinner {
            flags: ON,
            resolved: &resolved,
            readings: &readings,
            keys: &keyring(1),
        };
        Rollback::due(&subject(&self.object), &self.record(), pinner, condemned)
    }

    /// Whether a rollback is due, and would go to the pin of `value`.
    fn goes_back_to(&self, value: &str) -> bool {
        let wanted = Pins::of(&Self::on(value).object["spec"]["template"]).unwrap();
        let app = id("configmap/app");
        self.rollback(&Condemned::default())
            .is_some_and(|rollback| rollback.sources[&app].pin == wanted.get(&app))
    }

    fn stays(&self) -> bool {
        self.rollback(&Condemned::default()).is_none()
    }
}

#[test]
fn it_goes_to_the_newest_good_content_or_else_to_the_oldest_healthy_one() {
    let mut reader = Reader::on("1");
    assert!(reader.deliver("2").stays());
    assert!(
        reader
            .runs_for(WINDOW / 2)
            .deliver("3")
            .fail()
            .goes_back_to("1")
    );

    let mut reader = Reader::on("1");
    assert!(
        reader
            .deliver("2")
            .runs_for(WINDOW)
            .deliver("3")
            .fail()
            .goes_back_to("2")
    );
}

#[test]
fn it_never_goes_to_content_that_ran_with_another_template() {
    let release = |reader: &mut Reader| {
        reader.object["spec"]["template"]["spec"]["containers"][0]["image"] = "next".into();
    };
    let mut reader = Reader::on("1");
    release(reader.deliver("2").runs_for(WINDOW / 2));
    assert!(reader.fail().stays());

    let mut reader = Reader::on("1");
    release(reader.deliver("2").runs_for(WINDOW / 2));
    assert!(reader.deliver("3").fail().goes_back_to("2"));
}

#[test]
fn it_never_goes_to_content_that_the_workload_failed_on() {
    let mut reader = Reader::on("1");
    assert!(
        reader
            .deliver("2")
            .fail()
            .deliver("3")
            .fail()
            .goes_back_to("1")
    );

    let mut reader = Reader::on("1");
    reader.deliver("2").fail().object["spec"]["template"]["spec"]["containers"][0]["image"] =
        "next".into();
    assert!(reader.deliver("3").fail().stays());
}

#[test]
fn a_workload_can_ask_for_a_halt_instead() {
    let mut reader = Reader::on("1");
    reader.object["metadata"]["annotations"][ON_FAILURE] = "halt".into();
    assert!(reader.deliver("2").fail().stays());
}

#[test]
fn a_healthy_reader_follows_two_failures_on_its_own_content_only() {
    let failed_on = |value| Reader::on("1").deliver(value).fail().record();
    let mut reader = Reader::on("1");
    reader.deliver("2").runs_for(WINDOW / 2);
    let follows = |values: &[&'static str]| {
        let records: Vec<_> = values.iter().copied().map(failed_on).collect();
        reader
            .rollback(&Condemned::among(records.iter()))
            .map(|rollback| rollback.ground)
    };
    assert_eq!(
        [follows(&["2"]), follows(&["2", "3"]), follows(&["3", "3"])],
        [None, None, None]
    );
    assert_eq!(follows(&["2", "2"]), Some(Ground::OthersFailed));
}

#[test]
fn the_stored_form_reads_and_writes_back_whole() {
    let text = concat!(
        r#"{"v":1,"sources":{},"#,
        r#""pinning":{"allowed":true,"secrets":true,"pins":"0a1b2c3d4e5f","loaded":{"configmap/app":"0123456789abcdef0123456789abcdef"},"failed":{"secret/db":"no room"},"later":1},"#,
        r#""rejected":{"sources":{"configmap/app":[{"digest":"ab","only":["a"]}]},"reason":"why","superseded":true,"broke":{"configmap/app":"ab"},"lasted":40,"later":1},"#,
        r#""fallback":{"template":"0a1b","stamp":"cd-1","content":"cd","sources":{"configmap/app":"#,
        r#"{"entry":{"digest":"ef"},"pin":"0123456789abcdef0123456789abcdef","failedOn":"ab","later":1}},"later":1}}"#,
    );
    assert_eq!(Stored::parse(Some(text)).record().unwrap().encode(), text);
}
