//! What pinning costs the webhook: the pod step, and a release that has copies to make.

use std::sync::mpsc::sync_channel;
use std::time::Instant;

use restamp_kit::webhook::review;
use restamp_kit::{Namespace, Object, json};

use crate::Bench;
use crate::admission::{PACED, RATE, patches, sources, timed};
use crate::contender::{Contender, Hook, own_namespace};
use crate::figures::{Figure, Who, percentile};
use crate::load::{app, novel, pace, quiet};

const PIN: &str = "restamp.dev/pin";
const RELEASES: usize = 200;

pub fn run(bench: &Bench<'_>) {
    for (turn, who) in bench.turns(&[Who::Restamp]).into_iter().enumerate() {
        let ns = own_namespace(bench, who, &format!("pinning-{turn}"));

        let workload = sources().iter().fold(app("web"), Object::env_from);
        ns.create_all(&sources().map(|source| source.annotate(PIN, "true")));
        // The daemon is needed only to make the namespace's key.
        let daemon = Contender::spawn(bench, who, &ns, ns.kubeconfig(), &[]);
        ns.wait_for_key();
        drop(daemon);
        let hook = Hook::ours(&ns, &["--pin-secrets"]).registered(&ns);
        let pinned = ns.create(&workload);
        quiet(bench, None);
        pod_step(bench, &ns, &hook, &pinned);
        releases(bench, &ns, &hook, &pinned);
    }
}

fn pod_step(bench: &Bench<'_>, ns: &Namespace, hook: &Hook, pinned: &Object) {
    let template = pinned.template();
    let pod = Object::new("v1", "Pod", "web")
        .with(
            "/metadata/annotations",
            template["metadata"]["annotations"].clone(),
        )
        .with("/spec", template["spec"].clone());
    let body = review("uid", ns.name(), &pod, None).to_string();
    let began = Instant::now();
    let times: Vec<_> = (0..PACED)
        .map(|n| timed(pace(began, RATE, n), || assert!(patches(hook, &body))))
        .collect();
    bench
        .figures
        .add(Figure::PodStep, Who::Restamp, percentile(&times, 99));
}

/// Takes turns between a review that reads nothing, one that copies five new contents, and a bare client that does so.
fn releases(bench: &Bench<'_>, ns: &Namespace, hook: &Hook, pinned: &Object) {
    let body = |new: Object| review("uid", ns.name(), &new, Some(pinned)).to_string();
    let (unchanged, released) = (
        body(pinned.clone().replicas(3)),
        body(pinned.clone().image("localhost/app:2")),
    );
    let (mut kept, mut copied, mut bare) = (Vec::new(), Vec::new(), Vec::new());
    std::thread::scope(|scope| {
        let (finished, done) = sync_channel(0);
        let clients = sources().map(|source| {
            let ((start, started), finished) = (sync_channel(1), finished.clone());
            scope.spawn(move || {
                for () in started {
                    let metadata = json!({"name": format!("bare-{}", novel())});
                    ns.create(&ns.get(&source).with("/metadata", metadata));
                    finished.send(()).expect("a receiver");
                }
            });
            start
        });
        for _ in 0..RELEASES {
            for source in sources() {
                ns.set(&source, "n", &novel());
            }
            kept.push(timed(Instant::now(), || {
                assert!(!patches(hook, &unchanged))
            }));
            copied.push(timed(Instant::now(), || assert!(patches(hook, &released))));
            bare.push(timed(Instant::now(), || {
                for client in &clients {
                    client.send(()).expect("a client");
                }
                done.iter().take(clients.len()).for_each(drop);
            }));
        }
    });
    let added = percentile(&copied, 50) - percentile(&kept, 50);
    bench
        .figures
        .add(Figure::PinnedRelease, Who::Restamp, added);
    bench
        .figures
        .add(Figure::PinnedRelease, Who::Floor, percentile(&bare, 50));
}
