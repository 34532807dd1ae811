//! Finding an operator that deletes and creates its workload because restamp has marked it.
//!
//! People delete an operator's workload too, to restart it. What gives the operator away is that the same template comes
//! back again and again, either at once or at each of its syncs. A script can do that too, so leaving the
//! marks off is the experiment: if the recreations go on, marks were not their cause.

use std::collections::VecDeque;

use crate::{
    plan::Subject,
    record::Stored,
    workload::{Author, WorkloadId},
};

const RECREATIONS_TO_TELL: u32 = 3;
/// Each false alarm multiplies that number by this. An operator that was wrongly cleared is thus still found.
const AFTER_FALSE_ALARM: u32 = 4;
/// These are seconds from one creation to the next.
const AT_ONCE: i64 = 30;
const SLOWEST_SYNC: i64 = 2 * 60 * 60;
/// How many deleted workloads of a namespace are remembered.
const REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recreated {
    ForMarks,
    /// It was suspected of that, and went on being recreated with no marks.
    Regardless,
}

/// A workload that has been deleted.
struct Deleted {
    id: WorkloadId,
    uid: String,
    fingerprint: String,
    marked: bool,
    created: i64,
    streak: Streak,
}

#[derive(Clone, Copy, Default)]
struct Streak {
    /// The seconds between the last creation and the one before.
    period: i64,
    in_a_row: u32,
    false_alarms: u32,
}

impl Streak {
    fn is_suspect(self) -> bool {
        let factor = AFTER_FALSE_ALARM.saturating_pow(self.false_alarms);
        self.in_a_row >= RECREATIONS_TO_TELL.saturating_mul(factor)
    }
}

#[derive(Default)]
pub struct Recreations(VecDeque<Deleted>);

impl Recreations {
    pub fn deleted(&mut self, subject: &Subject) {
        let workload = &subject.workload;
        let at = self.0.iter().position(|it| it.id == workload.id);
        let earlier = at.and_then(|at| self.0.remove(at));
        // A Job is meant to be made again for each run.
        if !matches!(workload.author, Author::Other | Author::Recreator) || workload.id.kind.frozen
        {
            return;
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        let has_record = subject.stored != Stored::Absent && workload.author == Author::Other;
        self.0.push_back(Deleted {
            id: workload.id.clone(),
            uid: workload.uid.clone(),
            fingerprint: subject.fingerprint.clone(),
            marked: has_record || workload.stamp.is_some(),
            created: created(subject),
            streak: earlier.map(|it| it.streak).unwrap_or_default(),
        });
    }

    /// What this creation shows of the workload's writer, if anything.
    pub fn created(&mut self, subject: &Subject) -> Option<Recreated> {
        // The very same object comes back when its namespace does, from another shard.
        let (id, uid) = (&subject.workload.id, &subject.workload.uid);
        let last = self
            .0
            .iter_mut()
            .find(|it| it.id == *id && it.uid != *uid)?;
        let streak = &mut last.streak;
        let period = created(subject) - last.created;
        let on_schedule = period <= SLOWEST_SYNC && (period - streak.period).abs() <= period / 5;
        let is_same = last.fingerprint == subject.fingerprint;
        let goes_on = is_same && (period <= AT_ONCE || on_schedule);
        if goes_on && !last.marked && streak.is_suspect() {
            streak.false_alarms += 1;
        }
        streak.period = period;
        streak.in_a_row = match (last.marked && is_same, goes_on) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => streak.in_a_row.saturating_add(1),
        };
        if streak.is_suspect() {
            Some(Recreated::ForMarks)
        } else {
            // This is repeated, since the workload may be gone again before the daemon has acted on it.
            (goes_on && streak.false_alarms > 0).then_some(Recreated::Regardless)
        }
    }
}

fn created(subject: &Subject) -> i64 {
    subject.workload.created.unwrap_or_default().as_second()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::workload::{Kind, RECORD};

    /// What a creation at this minute shows. The workload is then deleted.
    fn round(
        recreations: &mut Recreations,
        manager: &str,
        marked: bool,
        (minute, image): (i64, &str),
    ) -> Option<Recreated> {
        let object = json!({
            "metadata": {
                "name": "db",
                "uid": fastrand::u64(..).to_string(),
                "creationTimestamp": Timestamp::from_second(minute * 60).unwrap(),
                "annotations": if marked { json!({RECORD: r#"{"v":1,"sources":{}}"#}) } else { json!({}) },
                "managedFields": [{"manager": manager, "fieldsV1": {"f:spec": {"f:selector": {}}}}],
            },
            "spec": {"template": {"spec": {"containers": [{"image": image}]}}},
        });
        let subject = Subject::read(Kind::known("apps", "StatefulSet").unwrap(), &object);
        let found = recreations.created(&subject);
        recreations.deleted(&subject);
        found
    }

    /// Whether creations at these minutes, each of this image, give the writer away.
    fn gives_away(manager: &str, marked: bool, creations: &[(i64, &str)]) -> bool {
        let mut recreations = Recreations::default();
        (creations.iter()).any(|creation| {
            round(&mut recreations, manager, marked, *creation) == Some(Recreated::ForMarks)
        })
    }

    #[test]
    fn the_same_object_that_comes_back_was_not_recreated() {
        let object = json!({"metadata": {
            "name": "db",
            "uid": "1",
            "annotations": {RECORD: r#"{"v":1,"sources":{}}"#},
            "managedFields": [{"manager": "operator", "fieldsV1": {"f:spec": {"f:selector": {}}}}],
        }});
        let subject = Subject::read(Kind::known("apps", "StatefulSet").unwrap(), &object);
        let mut recreations = Recreations::default();
        for _ in 0..10 {
            assert_eq!(recreations.created(&subject), None);
            recreations.deleted(&subject);
        }
    }

    #[test]
    fn a_writer_that_goes_on_without_marks_is_cleared_and_can_still_be_found_later() {
        let mut recreations = Recreations::default();
        let mut again = |marked| round(&mut recreations, "script", marked, (0, "db:1"));
        let found = [true, true, true, true, false].map(&mut again);
        assert_eq!(found[4], Some(Recreated::ForMarks));
        assert_eq!(
            [true; 12].map(&mut again),
            [Some(Recreated::Regardless); 12]
        );
        assert_eq!(again(true), Some(Recreated::ForMarks));
    }

    #[test]
    fn only_a_marked_template_that_keeps_coming_back_at_once_or_on_schedule_gives_an_operator_away()
    {
        let at = |minutes: &[i64]| minutes.iter().map(|at| (*at, "db:1")).collect::<Vec<_>>();
        let at_once = at(&[0, 0, 0, 0]);
        assert!(gives_away("operator", true, &at_once));
        assert!(gives_away("operator", true, &at(&[0, 900, 930, 961, 990])));

        assert!(!gives_away("operator", true, &at(&[0, 0, 0])));
        assert!(!gives_away("operator", false, &at_once));
        assert!(!gives_away("kubectl-replace", true, &at_once));
        let by_hand = at(&[0, 2, 9, 12, 40, 41, 55]);
        assert!(!gives_away("operator", true, &by_hand));
        let nightly = at(&[0, 1440, 2880, 4320, 5760]);
        assert!(!gives_away("operator", true, &nightly));
        let releases = [(0, "db:1"), (0, "db:2"), (0, "db:3"), (0, "db:4")];
        assert!(!gives_away("operator", true, &releases));
    }
}
