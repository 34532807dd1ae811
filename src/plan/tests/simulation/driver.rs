//! Stands in for the daemon's watches and executor: it carries commands out late, and now and then badly.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::cluster::{Cluster, SETTLED, SOURCES};
use crate::{
    plan::{
        Answer, Caution, Command, Done, Fleet, Notice, Probe, Read, Role, Settings, Subject, Write,
        Written, stamp,
        tests::{id, keyring},
    },
    policy::Scope,
    workload::RECORD,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    IgnoreCaps,
    StampOnEveryWrite,
    RecordWithoutStamp,
    ForgetTrials,
}

enum Event {
    Workload(Box<Subject>),
    Source(usize, usize),
    Arrives(String, Command),
    Returns(String, Done),
    Starts,
}

pub struct Driver {
    pub cluster: Cluster,
    pub faulty: bool,
    pub sabotage: Option<Sabotage>,
    pub notices: Vec<(String, Notice)>,
    settings: Settings,
    /// With the time at which it started.
    fleet: Option<(Fleet, Timestamp)>,
    queue: BTreeMap<(Timestamp, u64), Event>,
    /// When the last event of each watch arrives. A watch lags, but keeps its order.
    watches: [Timestamp; 2],
    /// When each write landed whose reply was lost.
    lost: Vec<Timestamp>,
    serial: u64,
    rng: Rng,
}

impl Driver {
    pub fn new(mut cluster: Cluster, settings: Settings, rng: Rng) -> Self {
        if settings.pacing.staged() {
            cluster.caps = (
                settings.pacing.max_concurrent,
                settings.pacing.max_concurrent_total,
            );
        }
        let (queue, watches) = ([((cluster.now, 0), Event::Starts)].into(), [cluster.now; 2]);
        let (notices, lost) = (Vec::new(), Vec::new());
        Self {
            cluster,
            faulty: false,
            sabotage: None,
            notices,
            settings,
            fleet: None,
            queue,
            watches,
            lost,
            serial: 0,
            rng,
        }
    }

    fn trace(&self, what: std::fmt::Arguments<'_>) {
        if std::env::var_os("RESTAMP_SEED").is_some() {
            println!("{} {what}", self.cluster.now);
        }
    }

    fn schedule(&mut self, at: Timestamp, event: Event) {
        self.serial += 1;
        self.queue.insert((at, self.serial), event);
    }

    fn soon(&mut self, longest_ms: i64) -> Timestamp {
        let longest = if self.faulty && self.rng.u8(..4) == 0 {
            longest_ms
        } else {
            10
        };
        self.cluster.now + SignedDuration::from_millis(self.rng.i64(1..longest))
    }

    fn watch(&mut self, watch: usize, event: Event) {
        self.watches[watch] = self.watches[watch].max(self.soon(6000));
        self.schedule(self.watches[watch], event);
    }

    pub fn set(&mut self, namespace: usize, source: usize, values: [i64; 2]) {
        self.trace(format_args!("{namespace}/{} = {values:?}", SOURCES[source]));
        self.cluster.set(namespace, source, values);
        self.watch(0, Event::Source(namespace, source));
    }

    /// Gives a key a value that it never had.
    pub fn edit(&mut self, namespace: usize, source: usize, key: usize, bad: bool) {
        let mut values = self.cluster.sources[namespace][source].values;
        values[key] = i64::try_from(self.serial + 1).unwrap() * if bad { -1 } else { 1 };
        self.set(namespace, source, values);
    }

    /// A value that came and went unseen leaves no trace, so only one that the daemon can have seen is reverted.
    pub fn revert(&mut self, namespace: usize, source: usize) {
        let (now, old) = (self.cluster.now, &self.cluster.sources[namespace][source]);
        let seen = self
            .fleet
            .as_ref()
            .is_some_and(|(_, up)| now.duration_since(old.written.max(*up)) > SETTLED);
        if let Some(values) = old.previous.filter(|_| seen) {
            self.set(namespace, source, values);
        }
    }

    pub fn mend_all(&mut self) {
        for namespace in 0..self.cluster.namespaces {
            for source in 0..SOURCES.len() {
                if self.cluster.sources[namespace][source].values[0] < 0 {
                    self.edit(namespace, source, 0, false);
                }
            }
        }
        for at in 0..self.cluster.workloads.len() {
            if self.cluster.held(at) {
                self.cluster.toggle_hold(at);
            }
        }
    }

    pub fn crash(&mut self, seconds_down: i64) {
        self.trace(format_args!("crash"));
        self.fleet = None;
        self.queue.clear();
        self.schedule(
            self.cluster.now + SignedDuration::from_secs(seconds_down),
            Event::Starts,
        );
    }

    pub fn run_for(&mut self, seconds: i64) -> Result<(), String> {
        let end = self.cluster.now + SignedDuration::from_secs(seconds);
        for _ in 0..5000 {
            let now = self.cluster.now;
            for at in std::mem::take(&mut self.cluster.changed) {
                self.watch(1, Event::Workload(Box::new(self.cluster.subject(at))));
            }
            let commands = self
                .fleet
                .as_mut()
                .map(|(fleet, _)| fleet.step(now, |_| Role::Lead));
            for (namespace, command) in commands.into_iter().flatten() {
                let at = self.soon(1000);
                self.schedule(at, Event::Arrives(namespace, command));
            }
            let wake = self.fleet.as_ref().and_then(|(fleet, _)| fleet.wake(now));
            let next = [
                wake,
                self.queue.keys().next().map(|key| key.0),
                self.cluster.next_event(),
            ];
            let Some(next) = next.into_iter().flatten().min().filter(|next| *next <= end) else {
                self.cluster.advance(end);
                return Ok(());
            };
            self.cluster.advance(next.max(now));
            while let Some(entry) = self
                .queue
                .first_entry()
                .filter(|entry| entry.key().0 <= next)
            {
                let event = entry.remove();
                self.happen(event)?;
            }
        }
        Err(format!(
            "the daemon never comes to rest, at {}",
            self.cluster.now
        ))
    }

    fn happen(&mut self, event: Event) -> Result<(), String> {
        let now = self.cluster.now;
        match (event, self.fleet.as_mut().map(|(fleet, _)| fleet)) {
            (Event::Starts, _) => self.start(),
            (Event::Workload(subject), Some(fleet)) => fleet.workload(*subject, false, now),
            (Event::Source(namespace, source), Some(fleet)) => {
                fleet.source_touched(
                    &namespace.to_string(),
                    &id(&format!("configmap/{}", SOURCES[source])),
                    true,
                );
            }
            (Event::Returns(namespace, done), Some(fleet)) => fleet.finish(&namespace, done, now),
            (Event::Arrives(namespace, command), _) => {
                if let Some(done) = self.carry_out(namespace.parse().unwrap(), command)? {
                    let at = self.soon(1000);
                    self.schedule(at, Event::Returns(namespace, done));
                }
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn start(&mut self) {
        let mut settings = self.settings.clone();
        if self.sabotage == Some(Sabotage::IgnoreCaps) {
            (
                settings.pacing.max_concurrent,
                settings.pacing.max_concurrent_total,
            ) = (100, 100);
        }
        let (mut fleet, now) = (Fleet::new(settings), self.cluster.now);
        (0..self.cluster.namespaces)
            .for_each(|namespace| fleet.scope(&namespace.to_string(), Scope::enabled()));
        (0..self.cluster.workloads.len())
            .for_each(|at| fleet.workload(self.cluster.subject(at), true, now));
        self.fleet = Some((fleet, now));
    }

    fn carry_out(&mut self, namespace: usize, command: Command) -> Result<Option<Done>, String> {
        let fails = self.faulty && self.rng.u8(..20) == 0;
        let position = |subject: &Subject| subject.workload.id.name[1..].parse::<usize>().unwrap();
        Ok(Some(match command {
            Command::Read(read) => {
                let answer = match &read {
                    _ if fails => Err("injected".to_owned()),
                    Read::Source(id) => Ok(Answer::Source(self.cluster.read(namespace, id))),
                    Read::Key => Ok(Answer::Key(keyring(1).current)),
                    _ => Ok(Answer::Scope(Scope::enabled())),
                };
                Done::Read(read, answer)
            }
            Command::Probe(subject, Probe::Pods) => Done::Pods(
                subject.workload.id.clone(),
                (!fails).then(|| self.cluster.pods(position(&subject))),
            ),
            Command::Probe(subject, Probe::Caution) => {
                Done::Caution(subject.workload.id.clone(), Caution::default())
            }
            Command::Write(write) => {
                let (id, at) = (write.subject.workload.id.clone(), position(&write.subject));
                Done::Written(id, self.write(at, *write, fails)?)
            }
            Command::Tell(subject, notice) => {
                self.notices
                    .push((subject.workload.id.name.clone(), notice));
                return Ok(None);
            }
            _ => return Ok(None),
        }))
    }

    fn write(&mut self, at: usize, mut write: Write, fails: bool) -> Result<Written, String> {
        if fails && self.rng.bool() {
            return Ok(Written::Failed("refused".to_owned()));
        }
        match self.sabotage {
            Some(Sabotage::RecordWithoutStamp) => write.stamp = None,
            Some(Sabotage::ForgetTrials) => {
                std::sync::Arc::make_mut(&mut write.record).trial = None
            }
            Some(Sabotage::StampOnEveryWrite) => write.stamp = Some(stamp(&write.record.sources)),
            _ => {}
        }
        let now = self.cluster.now;
        self.lost.retain(|at| now.duration_since(*at) < SETTLED);
        let patch = write.merge_patch();
        let applied = self.cluster.patch(at, &patch, self.lost.len());
        let record = patch["metadata"]["annotations"][RECORD]
            .as_str()
            .unwrap_or_default();
        self.trace(format_args!(
            "w{at} {applied:?} lost={fails} {:?} {record}",
            write.stamp
        ));
        let (applied, latest) = (applied?, Box::new(self.cluster.subject(at)));
        if applied {
            self.notices.extend(
                write
                    .notices
                    .into_iter()
                    .map(|notice| (format!("w{at}"), notice)),
            );
        }
        self.lost.extend((applied && fails).then_some(now));
        Ok(match (fails, applied) {
            (true, _) => Written::Failed("the reply was lost".to_owned()),
            (_, true) => Written::Applied(Some(latest)),
            (_, false) => Written::Conflict(latest),
        })
    }
}
