//! Reviews posted straight to each webhook, as the API server would send them.

use std::sync::Barrier;
use std::sync::mpsc::sync_channel;
use std::time::Instant;

use restamp_kit::webhook::review;
use restamp_kit::{Namespace, Object, config_map, secret};

use crate::Bench;
use crate::contender::{Contender, EAGER, Hook, cpu, opt_in, own_namespace};
use crate::figures::{Figure, Who, percentile};
use crate::load::{app, millis, pace, parallel, quiet};
use crate::templates::{RETRY, round_trip};

const FLOOD: usize = 20_000;
pub const RATE: u32 = 500;
pub const PACED: usize = 5000;
const STAMPS: usize = 1000;

pub fn sources() -> [Object; 5] {
    let value = "setting = 1\n".repeat(100);
    std::array::from_fn(|n| {
        [config_map, secret][n % 2](&format!("source-{n}"), &[("app.conf", &value)])
    })
}

pub fn run(bench: &Bench<'_>) {
    for (turn, who) in bench
        .turns(&[Who::Restamp, Who::Wave])
        .into_iter()
        .enumerate()
    {
        let ns = own_namespace(bench, who, &format!("admission-{turn}"));
        let workload = opt_in(who, sources().iter().fold(app("web"), Object::env_from));
        ns.create_all(sources().iter().chain([&workload]));
        let contender = Contender::install(bench, who, &ns, &[(Who::Restamp, &EAGER)]);
        round_trip(&ns, &sources()[0], &workload, RETRY);
        quiet(bench, Some(&contender));

        let (hook, old) = (
            contender.hook.as_ref().expect("a webhook"),
            ns.get(&workload),
        );
        let body = |new: Object| review("uid", ns.name(), &new, Some(&old)).to_string();
        let unchanged = body(old.clone().replicas(3));
        eprintln!("a review has {} bytes", unchanged.len());
        let used = cpu(contender.reviewer().id());
        parallel(4, FLOOD, |_| assert!(!patches(hook, &unchanged)));
        let used = cpu(contender.reviewer().id()).saturating_sub(used);
        bench
            .figures
            .add(Figure::ReviewRate, who, FLOOD as f64 / used.as_secs_f64());

        let began = Instant::now();
        let times: Vec<_> = (0..PACED)
            .map(|n| timed(pace(began, RATE, n), || assert!(!patches(hook, &unchanged))))
            .collect();
        bench
            .figures
            .add(Figure::ReviewTail, who, percentile(&times, 99));

        if who == Who::Restamp {
            // Without a stamp of its own, the release is patched only if all its sources were read.
            let released = body(old.clone().image("localhost/app:2"));
            ns.set(&sources()[1], "n", "changed");
            stamping(
                bench,
                &ns,
                || assert!(!patches(hook, &unchanged)),
                || assert!(patches(hook, &released)),
            );
        }
    }
}

/// Posts a review, and returns whether the answer has a patch.
pub fn patches(hook: &Hook, review: &str) -> bool {
    let reply = hook
        .client
        .send("POST", hook.path, "application/json", review.as_bytes())
        .expect("an answer");
    assert!(
        reply.body.contains(r#""allowed":true"#) && !reply.body.contains("warnings"),
        "{reply:?}"
    );
    reply.body.contains(r#""patch":"#)
}

pub fn timed(began: Instant, work: impl FnOnce()) -> f64 {
    work();
    millis(began.elapsed())
}

/// Takes turns between a review that reads nothing, one that stamps, and five bare reads at once.
fn stamping(bench: &Bench<'_>, ns: &Namespace, keep: impl Fn(), stamp: impl Fn()) {
    let paths = sources().map(|source| ns.path(&source));
    let gate = Barrier::new(paths.len() + 1);
    let (mut kept, mut stamped, mut bare) = (Vec::new(), Vec::new(), Vec::new());
    let (sender, spans) = sync_channel(paths.len());
    std::thread::scope(|scope| {
        for path in &paths {
            scope.spawn(|| {
                for _ in 0..STAMPS {
                    gate.wait();
                    let (began, read) = (Instant::now(), ns.api().get(path));
                    sender
                        .send((began, Instant::now(), read.is_success()))
                        .expect("a receiver");
                }
            });
        }
        for _ in 0..STAMPS {
            kept.push(timed(Instant::now(), &keep));
            stamped.push(timed(Instant::now(), &stamp));
            gate.wait();
            let united = spans
                .iter()
                .take(paths.len())
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 && b.2));
            let (began, ended, _) = united.filter(|(.., read)| *read).expect("five reads");
            bare.push(millis(ended - began));
        }
    });
    bench.figures.add(
        Figure::Stamping,
        Who::Restamp,
        percentile(&stamped, 50) - percentile(&kept, 50),
    );
    bench
        .figures
        .add(Figure::Stamping, Who::Floor, percentile(&bare, 50));
}
