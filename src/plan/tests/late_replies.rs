//! The reply to a write can arrive after the watch has shown something newer.

use serde_json::Value;

use super::{
    admission::{admitted, web},
    id, keyring, present, settings, start, subject,
};
use crate::{
    policy::Scope,
    reconcile::{Answer, BusyCheck, Command, Done, Read, Reconciler, Role, Write, Written},
};

/// A daemon with one workload, whose one source holds `value`. Reads are answered at once, and writes by the test.
struct Daemon {
    reconciler: Reconciler,
    value: &'static str,
}

impl Daemon {
    /// With the workload as it was created, on the value `a`.
    fn start() -> (Self, Value) {
        let mut daemon = Self {
            reconciler: Reconciler::new(settings(&["--debounce=0s", "--min-interval=0s"])),
            value: "a",
        };
        let created = admitted(&web("one"), None, Some("a"));
        daemon.reconciler.scope("ns", Scope::enabled());
        assert!(daemon.see(&created).is_none());
        (daemon, created)
    }

    fn edit(&mut self, value: &'static str) -> Option<Write> {
        self.value = value;
        self.reconciler.source_touched("ns", &id("secret/db"), true);
        self.run()
    }

    fn see(&mut self, object: &Value) -> Option<Write> {
        self.reconciler.workload(subject(object), false, start());
        self.run()
    }

    fn reply(&mut self, write: &Write, written: Written) -> Option<Write> {
        self.reconciler.finish(
            "ns",
            Done::Written(write.subject.workload.id.clone(), written),
            start(),
        );
        self.run()
    }

    /// Runs until it writes, or has nothing to do.
    fn run(&mut self) -> Option<Write> {
        let mut written = None;
        loop {
            let commands = self.reconciler.step(start(), |_| Role::Lead);
            if commands.is_empty() {
                return written;
            }
            for (_, command) in commands {
                let done = match command {
                    Command::Read(read) => {
                        let answer = match read {
                            Read::Source(_) => Answer::Source(present(&[("k", self.value)])),
                            Read::Key => Answer::Key(keyring(1).current),
                            Read::LeftAlone => Answer::LeftAlone(crate::plan::LeftAlone::default()),
                            _ => Answer::Scope(Scope::enabled()),
                        };
                        Done::Read(read, Ok(answer))
                    }
                    Command::Probe(subject, _) => {
                        Done::BusyCheck(subject.workload.id.clone(), BusyCheck::default())
                    }
                    Command::Write(write) => {
                        written = Some(*write);
                        continue;
                    }
                    _ => continue,
                };
                self.reconciler.finish("ns", done, start());
            }
        }
    }
}

fn at(version: u32, mut object: Value) -> Value {
    object["metadata"]["resourceVersion"] = version.to_string().into();
    object
}

fn patched(object: &Value, write: &Write) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, &write.merge_patch());
    object
}

#[test]
fn a_late_success_does_not_have_a_release_delivered_again() {
    let (mut daemon, created) = Daemon::start();
    let restart = daemon.edit("b").unwrap();
    let restarted = at(2, patched(&created, &restart));

    // The watch has expired, so the next list goes straight to the release.
    assert!(daemon.edit("c").is_none());
    assert!(
        daemon
            .see(&at(3, admitted(&web("two"), Some(&restarted), Some("c"))))
            .is_none()
    );
    let again = daemon.reply(
        &restart,
        Written::Applied(Some(Box::new(subject(&restarted)))),
    );
    assert_eq!(again.map(|write| write.delivers), None);
}

#[test]
fn a_late_conflict_does_not_hide_the_revert_of_a_release() {
    let (mut daemon, created) = Daemon::start();
    let restart = daemon.edit("b").unwrap();
    let touched = at(2, created);

    assert!(
        daemon
            .see(&at(3, admitted(&web("two"), Some(&touched), Some("b"))))
            .is_none()
    );
    assert!(daemon.edit("a").is_none());
    let revert = daemon
        .reply(&restart, Written::Conflict(Box::new(subject(&touched))))
        .expect("a restart");
    assert!(revert.delivers.is_some());
    assert_eq!(revert.subject.workload.version, "3");
}

#[test]
fn a_conflict_is_believed_when_a_restore_has_turned_the_versions_back() {
    let (mut daemon, created) = Daemon::start();
    assert!(daemon.see(&at(9, created.clone())).is_none());
    let restart = daemon.edit("b").unwrap();
    let again = daemon
        .reply(
            &restart,
            Written::Conflict(Box::new(subject(&at(4, created)))),
        )
        .expect("a restart");
    assert_eq!(again.subject.workload.version, "4");
}
