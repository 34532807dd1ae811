//! Making load, and waiting for it to pass.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use restamp_kit::{Object, deployment, json, scratch};

use crate::Bench;
use crate::contender::{Contender, cpu};

/// For how long nothing must happen before it counts as quiet.
pub const QUIET_WINDOW: Duration = Duration::from_millis(700);

/// A Deployment of the size that a chart renders, with no replicas.
pub fn app(name: &str) -> Object {
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}});
    let env = ["LOG_LEVEL", "LISTEN_ADDRESS", "REGION"]
        .map(|name| json!({"name": name, "value": "as usual"}));
    deployment(name)
        .with("/spec/revisionHistoryLimit", 2)
        .label("app.kubernetes.io/name", name)
        .label("app.kubernetes.io/version", "1.0.0")
        .with_pod("/containers/0/env", env)
        .with_pod(
            "/containers/0/ports",
            json!([{"name": "http", "containerPort": 8080}]),
        )
        .with_pod(
            "/containers/0/resources",
            json!({"requests": {"cpu": "100m"}, "limits": {"memory": "256Mi"}}),
        )
        .with_pod("/containers/0/readinessProbe", probe.clone())
        .with_pod("/containers/0/livenessProbe", probe)
}

/// A value that no earlier call has returned.
pub fn novel() -> String {
    scratch::serial().to_string()
}

/// Does `job` for each number below `count`, on `threads` threads.
pub fn parallel(threads: usize, count: usize, job: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|n| *n < count)
            .for_each(&job)
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
}

/// Sleeps until the `n`th of `rate` turns a second. Returns when it began, or was due if that has passed, so that a slow
/// answer counts against the requests that it delays too.
pub fn pace(began: Instant, rate: u32, n: usize) -> Instant {
    let due = began + Duration::from_secs_f64(n as f64 / f64::from(rate));
    due.checked_duration_since(Instant::now())
        .map_or(due, |pause| {
            sleep(pause);
            Instant::now()
        })
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// Waits until the control plane, and the tool if there is one, use less than a tenth of a core.
pub fn quiet(bench: &Bench<'_>, contender: Option<&Contender>) {
    const LONGEST: Duration = Duration::from_mins(20);
    let mut processes = bench.cluster.process_ids();
    // Some scenarios stop the controllers.
    processes.retain(|id| Path::new(&format!("/proc/{id}")).exists());
    processes.extend(contender.map(|contender| contender.process().id()));
    let used = || processes.iter().copied().map(cpu).sum::<Duration>();
    let began = Instant::now();
    loop {
        let before = used();
        sleep(QUIET_WINDOW);
        if used().saturating_sub(before) < QUIET_WINDOW / 10 {
            return;
        }
        assert!(began.elapsed() < LONGEST, "the control plane is never idle");
    }
}
