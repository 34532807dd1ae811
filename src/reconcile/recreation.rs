//! Finding an operator that deletes and creates its workload because restamp has marked it.
//!
//! People delete an operator's workload too, to restart it. What gives the operator away is that the same template comes
//! back again and again, either at once or at each of its syncs.

use std::collections::VecDeque;

use crate::{
    plan::Subject,
    record::Stored,
    workload::{Author, WorkloadId},
};

const RECREATIONS_TO_TELL: u32 = 3;
/// These are seconds from one creation to the next.
const AT_ONCE: i64 = 30;
const SLOWEST_SYNC: i64 = 2 * 60 * 60;
/// How many deleted workloads of a namespace are remembered.
const REMEMBERED: usize = 64;

/// A marked workload that has been deleted.
struct Deleted {
    id: WorkloadId,
    fingerprint: String,
    created: i64,
    /// The seconds between its creation and the one before.
    period: i64,
    in_a_row: u32,
}

#[derive(Default)]
pub struct Recreations(VecDeque<Deleted>);

impl Recreations {
    pub fn deleted(&mut self, subject: &Subject) {
        let workload = &subject.workload;
        let at = self.0.iter().position(|it| it.id == workload.id);
        let earlier = at.and_then(|at| self.0.remove(at));
        let marked = subject.stored != Stored::Absent || workload.stamp.is_some();
        // A Job is meant to be made again for each run.
        if !marked || workload.author != Author::Other || workload.id.kind.frozen {
            return;
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        let (period, in_a_row) = earlier.map_or((0, 0), |it| (it.period, it.in_a_row));
        self.0.push_back(Deleted {
            id: workload.id.clone(),
            fingerprint: subject.fingerprint.clone(),
            created: created(subject),
            period,
            in_a_row,
        });
    }

    /// Returns whether this creation shows that the workload's operator cannot bear marks.
    pub fn created(&mut self, subject: &Subject) -> bool {
        let Some(last) = self.0.iter_mut().find(|it| it.id == subject.workload.id) else {
            return false;
        };
        let period = created(subject) - last.created;
        let on_schedule = period <= SLOWEST_SYNC && (period - last.period).abs() <= period / 5;
        last.in_a_row = if last.fingerprint != subject.fingerprint {
            0
        } else if period <= AT_ONCE || on_schedule {
            last.in_a_row.saturating_add(1)
        } else {
            1
        };
        last.period = period;
        last.in_a_row >= RECREATIONS_TO_TELL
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

    /// Whether creations at these minutes, each of this image, give the writer away.
    fn gives_away(manager: &str, marked: bool, creations: &[(i64, &str)]) -> bool {
        let mut recreations = Recreations::default();
        creations.iter().any(|(minute, image)| {
            let object = json!({
                "metadata": {
                    "name": "db",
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
        })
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
