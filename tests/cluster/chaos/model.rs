//! What exactly once means, in terms of the contents that the user wrote and the rollouts that followed.
//!
//! Kubernetes has no transaction over two objects, so an edit can come between the reads for a restart and its write.
//! The model therefore keeps every content that a workload's last rollout can have been meant for. A restart must be
//! meant for another than the rollout before it, and in the end the last one must be meant for the present content.
//!
//! A config release that restamp takes over has delivered nothing, so its change is owed again.

use std::collections::{BTreeMap, BTreeSet};

pub type Data = BTreeMap<&'static str, u64>;
/// What a workload sees of each of its sources.
type View = Vec<Data>;

/// How many events a report shows.
const TRAIL: usize = 60;

pub struct Read {
    pub source: &'static str,
    /// `None` for every key.
    pub key: Option<&'static str>,
}

/// With the `resourceVersion` of its write.
pub type Event = (u64, Happened);

pub enum Happened {
    Edit(&'static str, Data),
    /// A new template from the user. It is `unseen` if the webhook was down, or said that it could not read.
    Release {
        workload: String,
        unseen: bool,
        /// Whether it has no new image.
        config_only: bool,
    },
    /// restamp has put the earlier config back on a release, which now waits for its turn.
    TakenOver(String),
    /// Any other new template.
    Restart(String),
}

#[derive(Debug, PartialEq)]
pub enum Violation {
    Missed(String),
    DeliveredTwice(String),
    RestartedWithoutChange(String),
    TakenOverWithoutConfigRelease(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub releases: usize,
    pub unseen_releases: usize,
    pub config_releases: usize,
    pub taken_over: usize,
    pub restarts: usize,
    /// Restarts for what an unseen release had already delivered.
    pub excused_doubles: usize,
    /// Restarts for two edits, of which the second came just before the first restart's write, or took the first back.
    pub overtaken: usize,
    /// Rollouts that fell on a value which was taken back before restamp had acted on it.
    pub passing_values: usize,
    /// Restarts on the content of the rollout before, for pods that may have read a value that was taken back.
    pub after_revert: usize,
}

#[derive(Default)]
pub struct Model {
    readers: BTreeMap<String, Reader>,
    trail: Vec<String>,
    pub violations: Vec<Violation>,
    pub tally: Tally,
}

#[derive(Default)]
struct Reader {
    reads: &'static [Read],
    has_pods: bool,
    now: View,
    /// What the sources held at the last rollout, and all that each has held since.
    started_on: View,
    held: Vec<BTreeSet<Data>>,
    meant: BTreeSet<View>,
    /// Whether it has rolled out since the last checkpoint, and whether last through an unseen release.
    rolled: bool,
    unseen: bool,
    /// What it had before a config release that may yet be taken over.
    earlier: Option<Earlier>,
}

struct Earlier {
    started_on: View,
    held: Vec<BTreeSet<Data>>,
    meant: BTreeSet<View>,
}

impl Model {
    /// Takes each workload's name, what it reads, and whether it has pods.
    pub fn new(workloads: impl IntoIterator<Item = (&'static str, &'static [Read], bool)>) -> Self {
        let reader = |reads: &'static [Read], has_pods| {
            let (now, held) = (
                vec![Data::new(); reads.len()],
                vec![BTreeSet::new(); reads.len()],
            );
            Reader {
                reads,
                has_pods,
                now,
                held,
                ..Reader::default()
            }
        };
        let readers = workloads
            .into_iter()
            .map(|(name, reads, has_pods)| (name.to_owned(), reader(reads, has_pods)))
            .collect();
        Self {
            readers,
            ..Self::default()
        }
    }

    /// Takes the contents that the workloads were created with.
    pub fn begin(&mut self, edits: Vec<Event>) {
        self.follow(edits);
        for reader in self.readers.values_mut() {
            reader.roll([reader.now.clone()].into(), false);
        }
        self.checkpoint();
    }

    /// Takes events in any order. None may be older than one that it has taken for the same workload.
    pub fn follow(&mut self, mut events: Vec<Event>) {
        events.sort_by_key(|(version, _)| *version);
        for (version, happened) in events {
            let line = match happened {
                Happened::Edit(source, data) => self.edit(source, &data),
                Happened::Release {
                    workload,
                    unseen,
                    config_only,
                } => self.release(&workload, unseen, config_only),
                Happened::TakenOver(workload) => self.take_over(&workload),
                Happened::Restart(workload) => self.restart(&workload),
            };
            self.trail.push(format!("{version}: {line}"));
        }
    }

    fn edit(&mut self, source: &str, data: &Data) -> String {
        let changed = self
            .readers
            .iter_mut()
            .filter_map(|(name, reader)| reader.see(source, data).then_some(name));
        format!(
            "{source} edited, a change for {:?}",
            changed.collect::<Vec<_>>()
        )
    }

    fn release(&mut self, workload: &str, unseen: bool, config_only: bool) -> String {
        let reader = self.readers.get_mut(workload).expect("a known workload");
        let mut meant = BTreeSet::from([reader.now.clone()]);
        for old in reader.meant.iter().filter(|_| unseen) {
            let either = old
                .iter()
                .zip(&reader.now)
                .map(|(old, new)| [old.clone(), new.clone()].into());
            meant.extend(combinations(&either.collect::<Vec<_>>()));
        }
        // A release that the webhook did not see leaves the one before it to be taken over.
        let before_last = reader.earlier.take().filter(|_| unseen);
        if config_only || before_last.is_some() {
            let mut earlier = Earlier {
                started_on: reader.started_on.clone(),
                held: reader.held.clone(),
                meant: reader.meant.clone(),
            };
            if let Some(before_last) = before_last {
                earlier.meant.extend(before_last.meant);
                merge(&mut earlier.held, before_last.held);
            }
            reader.earlier = Some(earlier);
        }
        reader.roll(meant, unseen);
        self.tally.config_releases += usize::from(config_only);
        self.tally.releases += 1;
        self.tally.unseen_releases += usize::from(unseen);
        format!(
            "{workload} released{}{}",
            if config_only { " config" } else { "" },
            if unseen {
                ", unseen by the webhook"
            } else {
                ""
            }
        )
    }

    fn take_over(&mut self, workload: &str) -> String {
        let reader = self.readers.get_mut(workload).expect("a known workload");
        if let Some(earlier) = reader.earlier.take() {
            (reader.started_on, reader.meant) = (earlier.started_on, earlier.meant);
            merge(&mut reader.held, earlier.held);
        } else {
            let violation = Violation::TakenOverWithoutConfigRelease(workload.to_owned());
            self.violations.push(violation);
        }
        self.tally.taken_over += 1;
        format!("{workload} taken over")
    }

    fn restart(&mut self, workload: &str) -> String {
        let reader = self.readers.get_mut(workload).expect("a known workload");
        reader.earlier = None;
        let mut meant = combinations(&reader.held);
        meant.retain(|view| reader.meant.iter().any(|last| last != view));
        if meant.is_empty() {
            let violation = if reader.rolled {
                Violation::DeliveredTwice
            } else {
                Violation::RestartedWithoutChange
            };
            self.violations.push(violation(workload.to_owned()));
            meant.insert(reader.now.clone());
        } else if reader.has_pods && !meant.contains(&reader.now) {
            // A pod that started before the revert has read the other value.
            meant.insert(reader.now.clone());
            self.tally.after_revert += 1;
        } else if reader.started_on == reader.now {
            *(if reader.unseen {
                &mut self.tally.excused_doubles
            } else {
                &mut self.tally.overtaken
            }) += 1;
        }
        reader.roll(meant, false);
        self.tally.restarts += 1;
        format!("{workload} restarted")
    }

    /// The workloads with a change that no rollout can have been meant for.
    pub fn owed(&self) -> Vec<String> {
        let owed = self
            .readers
            .iter()
            .filter(|(_, reader)| !reader.meant.contains(&reader.now));
        owed.map(|(name, _)| name.clone()).collect()
    }

    /// restamp has had its time. What is still owed is missed, and from here on a restart needs a new change.
    pub fn checkpoint(&mut self) {
        self.violations
            .extend(self.owed().into_iter().map(Violation::Missed));
        for reader in self.readers.values_mut() {
            self.tally.passing_values +=
                usize::from(reader.meant.contains(&reader.now) && reader.started_on != reader.now);
            (reader.meant, reader.earlier) = ([reader.now.clone()].into(), None);
            (reader.started_on, reader.rolled, reader.unseen) = (reader.now.clone(), false, false);
        }
    }

    /// The violations and what led up to them, without any value.
    pub fn report(&self) -> String {
        format!(
            "{:?} after\n{}",
            self.violations,
            self.trail[self.trail.len().saturating_sub(TRAIL)..].join("\n")
        )
    }
}

impl Reader {
    /// Returns whether a pod would notice.
    fn see(&mut self, source: &str, data: &Data) -> bool {
        let Some(at) = self.reads.iter().position(|read| read.source == source) else {
            return false;
        };
        let mut visible = data.clone();
        visible.retain(|key, _| self.reads[at].key.is_none_or(|read| read == *key));
        self.held[at].insert(visible.clone());
        std::mem::replace(&mut self.now[at], visible) != self.now[at]
    }

    fn roll(&mut self, meant: BTreeSet<View>, unseen: bool) {
        self.held = self.now.iter().map(|data| [data.clone()].into()).collect();
        (self.started_on, self.meant, self.rolled, self.unseen) =
            (self.now.clone(), meant, true, unseen);
    }
}

fn merge(held: &mut [BTreeSet<Data>], more: Vec<BTreeSet<Data>>) {
    for (held, more) in held.iter_mut().zip(more) {
        held.extend(more);
    }
}

/// Every view with one of the choices for each source.
fn combinations(choices: &[BTreeSet<Data>]) -> BTreeSet<View> {
    choices
        .iter()
        .fold([View::new()].into(), |views: BTreeSet<View>, choices| {
            let longer = |view: &View, data: &Data| view.iter().chain([data]).cloned().collect();
            views
                .iter()
                .flat_map(|view| choices.iter().map(move |data| longer(view, data)))
                .collect()
        })
}

mod tests {
    use super::{Happened, Model, Read, Violation};

    fn edit(colour: u64, note: u64) -> Happened {
        Happened::Edit("settings", [("colour", colour), ("note", note)].into())
    }

    fn release(unseen: bool) -> Happened {
        Happened::Release {
            workload: "web".into(),
            unseen,
            config_only: false,
        }
    }

    fn config_release() -> Happened {
        Happened::Release {
            workload: "web".into(),
            unseen: false,
            config_only: true,
        }
    }

    fn taken_over() -> Happened {
        Happened::TakenOver("web".into())
    }

    fn restart() -> Happened {
        Happened::Restart("web".into())
    }

    /// One workload, which reads `colour` and starts on `edit(0, 0)`.
    fn judge(events: impl IntoIterator<Item = Happened>) -> Model {
        judge_with(false, events)
    }

    fn judge_with(has_pods: bool, events: impl IntoIterator<Item = Happened>) -> Model {
        let mut model = Model::new([(
            "web",
            &[Read {
                source: "settings",
                key: Some("colour"),
            }][..],
            has_pods,
        )]);
        model.begin(vec![(0, edit(0, 0))]);
        model.follow((1..).zip(events).collect());
        model.checkpoint();
        model
    }

    #[test]
    fn a_planted_miss_is_caught() {
        let missed = [Violation::Missed("web".into())];
        assert_eq!(judge([edit(1, 0)]).violations, missed);
        assert_eq!(
            judge([edit(1, 0), restart(), edit(2, 0)]).violations,
            missed
        );
        assert_eq!(
            judge([edit(1, 0), restart(), edit(0, 0)]).violations,
            missed
        );
        assert_eq!(judge([release(true), edit(1, 0)]).violations, missed);
    }

    #[test]
    fn a_planted_double_delivery_is_caught() {
        let twice = [Violation::DeliveredTwice("web".into())];
        assert_eq!(judge([edit(1, 0), restart(), restart()]).violations, twice);
        assert_eq!(
            judge([edit(1, 0), release(false), restart()]).violations,
            twice
        );
        assert_eq!(
            judge([edit(1, 0), release(true), restart(), restart()]).violations,
            twice
        );
        assert_eq!(
            judge([edit(1, 0), edit(2, 0), restart(), restart(), restart()]).violations,
            twice
        );
    }

    #[test]
    fn a_planted_restart_for_an_unused_key_is_caught() {
        assert_eq!(
            judge([edit(0, 1), restart()]).violations,
            [Violation::RestartedWithoutChange("web".into())]
        );
    }

    #[test]
    fn a_config_release_is_delivered_by_itself_or_by_one_restart_after_it_is_taken_over() {
        let after = |rest: Vec<Happened>| {
            let mut events = vec![edit(1, 0), config_release()];
            events.extend(rest);
            judge(events).violations
        };
        let twice = [Violation::DeliveredTwice("web".into())];
        assert_eq!(after(vec![]), []);
        assert_eq!(after(vec![taken_over(), restart()]), []);
        assert_eq!(after(vec![taken_over(), edit(0, 0)]), []);
        assert_eq!(after(vec![taken_over()]), [Violation::Missed("web".into())]);
        assert_eq!(after(vec![restart()]), twice);
        assert_eq!(after(vec![taken_over(), restart(), restart()]), twice);
        assert_eq!(
            after(vec![release(false), taken_over()]),
            [Violation::TakenOverWithoutConfigRelease("web".into())]
        );
    }

    #[test]
    fn a_revert_may_restart_a_workload_with_pods() {
        let once = || [edit(1, 0), edit(0, 0), restart()];
        assert_eq!(judge_with(true, once()).violations, []);
        assert_eq!(judge(once()).violations, [Violation::Missed("web".into())]);
        let thrice = [edit(1, 0), edit(0, 0), restart(), restart(), restart()];
        assert_eq!(
            judge_with(true, thrice).violations,
            [Violation::DeliveredTwice("web".into())]
        );
    }

    #[test]
    fn what_restamp_cannot_avoid_is_counted() {
        let double = judge([edit(1, 0), release(true), restart()]);
        let overtaken = judge([edit(1, 0), edit(2, 0), restart(), restart()]);
        let passing = judge([edit(1, 0), release(true), edit(0, 0)]);
        assert_eq!(
            [
                double.tally.excused_doubles,
                overtaken.tally.overtaken,
                passing.tally.passing_values
            ],
            [1; 3]
        );
        assert!(
            [double, overtaken, passing]
                .iter()
                .all(|model| model.violations.is_empty())
        );
    }
}
