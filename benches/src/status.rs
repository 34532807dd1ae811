//! What `restamp status` on one source costs in a namespace of thousands.

use restamp_kit::{Object, config_map, until};

use crate::Bench;
use crate::contender::{Contender, children_cpu, own_namespace};
use crate::figures::{Figure, Who};
use crate::load::{app, parallel};

const WORKLOADS: usize = 3000;
const SOURCES: usize = 30;

pub fn run(bench: &Bench<'_>) {
    let ns = own_namespace(bench, Who::Restamp, "status");
    let source = |n: usize| config_map(&format!("settings-{}", n % SOURCES), &[("n", "0")]);
    ns.create_all(&(0..SOURCES).map(source).collect::<Vec<_>>());
    // The pods are bare, since the controllers would take many minutes to make so many in one namespace.
    parallel(4, WORKLOADS, |n| {
        let workload = ns.create(&app(&format!("app-{n}")).env_from(&source(n)));
        ns.create(
            &Object::new("v1", "Pod", workload.name())
                .with("/spec", workload.template()["spec"].clone()),
        );
    });
    let daemon = Contender::spawn(
        bench,
        Who::Restamp,
        &ns,
        ns.kubeconfig(),
        &[(Who::Restamp, &["--history-limit=0"])],
    );
    until("every workload to have its record", || {
        std::thread::sleep(std::time::Duration::from_secs(5));
        ns.list("apps/v1", "Deployment")
            .iter()
            .all(|it| it.record().is_some())
    });
    drop(daemon);
    for who in bench.turns(&[Who::Restamp]) {
        let before = children_cpu();
        let status = ns.restamp(&["status", "configmap/settings-0"]).succeed();
        let used = children_cpu().saturating_sub(before);
        assert!(
            status
                .stdout
                .contains(&format!("of {} workloads", WORKLOADS / SOURCES)),
            "{status}"
        );
        bench
            .figures
            .add(Figure::SourceStatus, who, used.as_secs_f64());
    }
}
