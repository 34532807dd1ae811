//! The series that name workloads. Each exists only while its workload is in trouble, and their number is capped.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    reconcile::{Trouble, Troubled},
    record::{FailureKind, Rejecter},
};

/// How many series name a workload, in one namespace and in all. The rest are counted under `OTHERS`.
const MAX_IN_NAMESPACE: usize = 20;
const MAX_NAMED: usize = 500;
/// How many namespaces are named.
const MAX_NAMESPACES: usize = 500;
const OTHERS: &str = "(others)";
/// A change that has waited for fewer seconds than this is no trouble.
const OVERDUE: i64 = 3600;

pub type Labels = [(&'static str, String); 4];

/// Each series, with the number of workloads that it stands for.
pub fn series(troubled: &[Troubled], now: Timestamp) -> BTreeMap<Labels, i64> {
    let is_trouble = |it: &&Troubled| match it.trouble {
        Trouble::Undelivered(since) => now.as_second() - since.as_second() > OVERDUE,
        _ => true,
    };
    let mut troubled: Vec<_> = troubled.iter().filter(is_trouble).collect();
    // The order is the same at each scrape, so that a series does not come and go.
    troubled.sort_by_key(|it| (it.trouble, &it.namespace, &it.id));
    let (mut series, mut namespaces, mut named) = (BTreeMap::new(), BTreeMap::new(), 0);
    for Troubled {
        namespace,
        id,
        trouble,
    } in troubled
    {
        let (mut place, mut workload) = (OTHERS, OTHERS.to_owned());
        if namespaces.len() < MAX_NAMESPACES || namespaces.contains_key(namespace) {
            place = namespace;
            let count = namespaces.entry(namespace).or_insert(0);
            if *count < MAX_IN_NAMESPACE && named < MAX_NAMED {
                (*count, named, workload) = (*count + 1, named + 1, id.to_string());
            }
        }
        let (trouble, cause) = words(*trouble);
        let labels = [
            ("workload_namespace", place.to_owned()),
            ("workload", workload),
            ("trouble", trouble.to_owned()),
            ("cause", cause.to_owned()),
        ];
        *series.entry(labels).or_default() += 1;
    }
    series
}

fn words(trouble: Trouble) -> (&'static str, &'static str) {
    let cause = |kind| match kind {
        FailureKind::Crash => "crash",
        FailureKind::NotReady | FailureKind::LockedOut => "notReady",
        FailureKind::Logs => "logs",
        FailureKind::HealthyIf => "healthyIf",
        FailureKind::Reload => "reload",
        FailureKind::Other => "other",
    };
    match trouble {
        Trouble::Broken(kind) => ("broken", cause(kind)),
        Trouble::RolledBack(Rejecter::Failure, kind) => ("rolledBack", cause(kind)),
        Trouble::RolledBack(Rejecter::OtherReaders, _) => ("rolledBack", "otherReaders"),
        Trouble::RolledBack(Rejecter::Person, _) => ("rolledBack", "undo"),
        Trouble::Halted => ("halted", ""),
        Trouble::Failed => ("failed", ""),
        Trouble::OverBudget => ("undelivered", "overBudget"),
        Trouble::Undelivered(_) => ("undelivered", ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Kinds, WorkloadId};

    fn troubled(namespace: usize, workload: usize, trouble: Trouble) -> Troubled {
        let kind = Kinds::default().named("deploy").unwrap();
        Troubled {
            namespace: format!("n{namespace}"),
            id: WorkloadId {
                kind,
                name: format!("w{workload}"),
            },
            trouble,
        }
    }

    #[test]
    fn a_flood_is_capped_and_counted_and_hides_no_broken_workload() {
        let mut all: Vec<_> = (0..30_000)
            .map(|at| troubled(at % 600, at, Trouble::Halted))
            .collect();
        all.push(troubled(599, 7, Trouble::Broken(FailureKind::Crash)));
        let series = series(&all, Timestamp::UNIX_EPOCH);
        assert_eq!(series.values().sum::<i64>(), 30_001);
        assert!(
            series.len() <= MAX_NAMED + MAX_NAMESPACES + 1,
            "{}",
            series.len()
        );
        let values = |labels: &Labels| labels.clone().map(|(_, value)| value);
        assert!(
            series
                .keys()
                .any(|it| values(it) == ["n599", "Deployment/w7", "broken", "crash"])
        );
    }

    #[test]
    fn a_change_is_trouble_only_after_an_hour() {
        let waiting = [troubled(0, 0, Trouble::Undelivered(Timestamp::UNIX_EPOCH))];
        let after = |seconds| series(&waiting, Timestamp::from_second(seconds).unwrap()).len();
        assert_eq!([after(3600), after(3601)], [0, 1]);
    }
}
