//! Counting each tool's rollouts against those that were due.

use restamp_kit::{Namespace, Object, config_map, scratch, secret};

use crate::Bench;
use crate::contender::{Contender, PATIENCE, PATIENT, opt_in, own_namespace};
use crate::figures::{Figure, Who};
use crate::load::{app, quiet};
use crate::templates::round_trip;

const WORKLOADS: usize = 10;

fn password(n: usize, value: &str) -> Object {
    secret(&format!("db-{n}"), &[("password", value), ("unused", "1")])
}

fn workload(who: Who, n: usize) -> Object {
    opt_in(
        who,
        app(&format!("app-{n}")).env(&password(n, ""), "password"),
    )
}

struct Course<'a> {
    bench: &'a Bench<'a>,
    who: Who,
    ns: Namespace,
    flags: &'a [&'a str],
    rollouts: [u64; WORKLOADS],
}

pub fn run(bench: &Bench<'_>) {
    for who in bench.present(&Who::TOOLS) {
        let mut course = Course::new(bench, who, "restarts", &[]);
        let contender = course.start();
        course.count(Figure::Install, 0);
        course.release("second", 2);
        course.count(Figure::Release, 1);
        course.each(|ns, n| ns.set(&password(n, ""), "unused", "2"));
        course.count(Figure::UnusedKey, 0);
        course.recreate("second");
        course.count(Figure::RecreatedSame, 0);
        course.recreate("third");
        course.count(Figure::RecreatedChanged, 1);
        course.downtime(contender, Figure::Downtime);
    }
    // Reloader can trade missed restarts for needless ones.
    for who in bench.present(&[Who::Reloader]) {
        let mut course = Course::new(bench, who, "syncing", &["--sync-after-restart"]);
        let contender = course.start();
        course.count(Figure::InstallSyncing, 0);
        course.downtime(contender, Figure::DowntimeSyncing);
    }
}

impl<'a> Course<'a> {
    fn new(bench: &'a Bench<'a>, who: Who, topic: &str, flags: &'a [&'a str]) -> Self {
        let course = Self {
            bench,
            who,
            ns: own_namespace(bench, who, topic),
            flags,
            rollouts: [1; WORKLOADS],
        };
        course.release("first", 1);
        for (source, reader) in course.sentinels() {
            course.ns.create_all([&source, &reader]);
        }
        course
    }

    fn sentinels(&self) -> [(Object, Object); 2] {
        [config_map("zz-map", &[]), secret("zz-secret", &[])].map(|source| {
            let reader = opt_in(self.who, app(source.name()).env_from(&source));
            (source, reader)
        })
    }

    fn start(&self) -> Contender {
        Contender::install(
            self.bench,
            self.who,
            &self.ns,
            &[(Who::Restamp, &PATIENT), (Who::Reloader, self.flags)],
        )
    }

    fn each(&self, step: impl Fn(&Namespace, usize)) {
        (0..WORKLOADS).for_each(|n| step(&self.ns, n));
    }

    /// Real Helm installs or upgrades a chart with every workload and its Secret.
    fn release(&self, value: &str, tag: u32) {
        let chart = scratch::dir("chart");
        let image = format!("localhost/app:{tag}");
        let objects =
            (0..WORKLOADS).flat_map(|n| [password(n, value), workload(self.who, n).image(&image)]);
        let manifests = objects
            .map(|object| object.to_string())
            .collect::<Vec<_>>()
            .join("\n---\n");
        std::fs::write(
            chart.join("Chart.yaml"),
            "{apiVersion: v2, name: apps, version: 1.0.0}",
        )
        .and_then(|()| std::fs::create_dir(chart.join("templates")))
        .and_then(|()| {
            std::fs::write(
                chart.join("templates/apps.yaml"),
                manifests.replace("}}", "} }"),
            )
        })
        .expect("writing a chart");
        self.ns
            .helm(&["upgrade", "--install", "apps"])
            .arg(chart)
            .succeed();
    }

    fn recreate(&self, value: &str) {
        self.each(|ns, n| {
            ns.delete(&password(n, ""));
            ns.create(&password(n, value).key("unused", "2"));
        });
    }

    fn downtime(&mut self, contender: Contender, figure: Figure) {
        drop(contender);
        self.each(|ns, n| ns.set(&password(n, ""), "password", "while it was down"));
        let _contender = self.start();
        self.count(figure, 1);
    }

    /// Waits until the tool has dealt with everything so far, and notes how far its rollouts are from `due` each.
    fn count(&mut self, figure: Figure, due: u64) {
        // Twice, since the first restart may be for an edit from before.
        for (source, reader) in self.sentinels().iter().cycle().take(4) {
            round_trip(&self.ns, source, reader, PATIENCE);
        }
        quiet(self.bench, None);
        let (mut needless, mut missed) = (0, 0);
        for (n, before) in self.rollouts.iter_mut().enumerate() {
            let now = self.ns.rollouts(&workload(self.who, n));
            let new = now - std::mem::replace(before, now);
            (needless, missed) = (
                needless + new.saturating_sub(due),
                missed + due.saturating_sub(new),
            );
        }
        self.bench.figures.add(figure, self.who, needless as f64);
        self.bench.figures.add(figure, self.who, missed as f64);
    }
}
