//! Stands in for the daemons' watches, Lease and executor: it carries commands out late, and now and then badly.

mod pinning;
mod trouble;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    checks::{Claim, SETTLED},
    cluster::Cluster,
    product,
    sabotage::{Sabotage, edit_record},
    statements::Statements,
    trace::Trace,
    truth::Truth,
};
use crate::{
    plan::{Status, Subject},
    policy::{Sample, Scope},
    reconcile::{
        BusyCheck, Command, Copied, Done, Notice, Probe, Reconciler, Role, Settings, Write, Written,
    },
    record::{Progress, Task},
};

const LONGEST_WATCH_LAG: SignedDuration = SignedDuration::from_secs(6);
const LONGEST_CALL: SignedDuration = SignedDuration::from_secs(1);
const USUAL_LAG: SignedDuration = SignedDuration::from_millis(10);
/// An eviction that is stuck takes two steps a second for ever. To save time, its steps get slower once it has begun
/// this long ago.
const STUCK_EVICTION: SignedDuration = SignedDuration::from_secs(30);
const SLOWEST_STEP: SignedDuration = SignedDuration::from_secs(60);

/// Something that happens to one daemon, which is named by its number.
enum Event {
    Starts,
    /// The daemon that has run for longest takes the Lease.
    Election,
    Workload(usize, Box<Subject>),
    Source(usize, usize, usize),
    Arrives(usize, String, Command),
    Returns(usize, String, Done),
    /// The leader looks for copies to collect.
    Sweep,
}

#[derive(Clone, Copy)]
enum Watch {
    Sources,
    Workloads,
}

struct Daemon {
    reconciler: Reconciler,
    /// When the last event of each watch arrives. A watch lags, but keeps its order.
    watches: [Timestamp; 2],
}

pub struct Driver {
    pub cluster: Cluster,
    pub faulty: bool,
    pub sabotage: Option<Sabotage>,
    pub trace: Trace,
    pub truth: Truth,
    /// It costs a status at every change, so only the tests that are about it set this.
    pub statements: Option<Statements>,
    /// The reason and message of each Event.
    pub notices: Vec<(&'static str, String)>,
    /// How many values the user has made up.
    pub edits: i64,
    /// What the `healthy-if` of the workload at a position gives now.
    pub metric: fn(&Cluster, usize) -> Sample,
    /// The workloads whose writes hang until they time out, and those whose pods cannot be listed.
    pub hanging: BTreeSet<usize>,
    pub unlistable: BTreeSet<usize>,
    /// Whether every daemon acts, as with no election.
    all_lead: bool,
    settings: Settings,
    daemons: BTreeMap<usize, Daemon>,
    started: usize,
    /// With the time at which it took the Lease.
    leader: Option<(usize, Timestamp)>,
    queue: BTreeMap<(Timestamp, u64), Event>,
    /// When each write landed that the leader cannot know of: its reply was lost, or went to the last leader.
    unheard: Vec<Timestamp>,
    unnamed: pinning::Unnamed,
    serial: u64,
    rng: Rng,
}

impl Driver {
    pub fn new(mut cluster: Cluster, settings: Settings, rng: Rng) -> Self {
        cluster.limits = product::limits(&settings);
        cluster.warm_up();
        let now = cluster.now;
        let mut driver = Self {
            cluster,
            faulty: false,
            sabotage: None,
            trace: Trace::default(),
            truth: Truth::default(),
            statements: None,
            notices: Vec::new(),
            edits: 0,
            metric: |_, _| Sample::Good,
            hanging: BTreeSet::new(),
            unlistable: BTreeSet::new(),
            all_lead: false,
            settings,
            daemons: BTreeMap::new(),
            started: 0,
            leader: None,
            queue: BTreeMap::new(),
            unheard: Vec::new(),
            unnamed: pinning::Unnamed::new(),
            serial: 0,
            rng,
        };
        driver.schedule(now, Event::Starts);
        driver.schedule(now, Event::Election);
        if driver.pins() {
            driver.schedule_sweep();
        }
        driver
    }

    pub fn pins(&self) -> bool {
        self.settings.pin.pinning
    }

    pub fn add_standby(&mut self) {
        self.schedule(self.cluster.now, Event::Starts);
    }

    /// Kills the leader, which comes back after `seconds_down`. A standby takes over sooner.
    pub fn crash(&mut self, seconds_down: i64) {
        let Some((leader, _)) = self.leader.take() else {
            return;
        };
        let (now, down) = (self.cluster.now, SignedDuration::from_secs(seconds_down));
        self.trace
            .add(now, format_args!("daemon-{leader}"), || "dies".to_owned());
        self.daemons.remove(&leader);
        self.schedule(now + down, Event::Starts);
        if self.daemons.is_empty() {
            self.schedule(now + down, Event::Election);
            return;
        }
        self.cluster.count("takeovers by a standby");
        self.schedule(now + down / 3, Event::Election);
        // The standby does not list again, so it knows of the last restarts only once its watch has caught up.
        let restarts = self.cluster.restarts.iter().map(|(_, at)| *at);
        self.unheard
            .extend(restarts.filter(|at| *at + LONGEST_WATCH_LAG > now + down / 3));
    }

    pub fn leading_since(&self) -> Option<Timestamp> {
        self.leader.map(|(_, since)| since)
    }

    pub fn status(&self, at: usize) -> Status {
        let pods = product::seen_pods(&self.cluster, at);
        product::status(&self.cluster, at, &pods, &self.settings)
    }

    /// Stores a user's update of a workload, after the webhook has had its say.
    pub fn admit(&mut self, at: usize, mut object: Value, field_manager: Option<&str>) {
        let (reply, pins) = product::admit(
            &self.cluster,
            at,
            &mut object,
            field_manager,
            &self.settings,
        );

        self.copy(self.cluster.workloads[at].namespace, pins, false);
        self.trace
            .add(self.cluster.now, "webhook", || format!("w{at} {reply}"));
        if self.sabotage == Some(Sabotage::IgnoreReleases) {
            edit_record(&mut object, |record| record["unjudged"] = Value::Null);
        }
        self.cluster.release(at, object);
    }

    pub fn source_changed(&mut self, namespace: usize, source: usize) {
        self.broadcast(Watch::Sources, |daemon| {
            Event::Source(daemon, namespace, source)
        });
    }

    fn schedule(&mut self, at: Timestamp, event: Event) {
        self.serial += 1;
        self.queue.insert((at, self.serial), event);
    }

    fn soon(&mut self, longest: SignedDuration) -> Timestamp {
        let slow = self.faulty && self.rng.u8(..4) == 0;
        let longest = if slow { longest } else { USUAL_LAG };
        let millis = i64::try_from(longest.as_millis()).unwrap();
        self.cluster.now + SignedDuration::from_millis(self.rng.i64(1..millis))
    }

    /// Every daemon gets the same events, each with a lag of its own.
    fn broadcast(&mut self, watch: Watch, event: impl Fn(usize) -> Event) {
        for number in self.daemons.keys().copied().collect::<Vec<_>>() {
            let soon = self.soon(LONGEST_WATCH_LAG);
            let last = &mut self.daemons.get_mut(&number).unwrap().watches[watch as usize];
            let at = soon.max(*last);
            *last = at;
            self.schedule(at, event(number));
        }
    }

    pub fn run_for(&mut self, seconds: i64) -> Result<(), String> {
        let end = self.cluster.now + SignedDuration::from_secs(seconds);
        for _ in 0..20_000 {
            let now = self.cluster.now;
            for at in std::mem::take(&mut self.cluster.changed) {
                let subject = Box::new(product::subject(&self.cluster, at));
                self.broadcast(Watch::Workloads, |daemon| {
                    Event::Workload(daemon, subject.clone())
                });
            }
            self.truth.check(&mut self.cluster, &self.settings)?;
            if let Some(statements) = &mut self.statements {
                statements.check(&mut self.cluster, &self.settings)?;
            }
            self.step();
            let wakes = (self.daemons.values()).filter_map(|daemon| daemon.reconciler.wake(now));
            let next = wakes
                .chain(self.queue.keys().next().map(|(at, _)| *at))
                .chain(self.cluster.next_event())
                .min();
            let Some(next) = next.filter(|next| *next <= end) else {
                self.cluster.advance(end);
                return Ok(());
            };
            self.cluster.advance(next.max(now));
            while let Some(entry) = self.queue.first_entry()
                && entry.key().0 <= next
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

    fn role(&self, daemon: usize) -> Role {
        match self.leader {
            Some((leader, _)) if leader == daemon => Role::Lead,
            _ if self.all_lead => Role::Lead,
            _ => Role::Standby,
        }
    }

    /// Lets each daemon think, and sends its commands on their way.
    fn step(&mut self) {
        let now = self.cluster.now;
        for number in self.daemons.keys().copied().collect::<Vec<_>>() {
            let role = self.role(number);
            let reconciler = &mut self.daemons.get_mut(&number).unwrap().reconciler;
            for (namespace, command) in reconciler.step(now, |_| role) {
                self.trace.add(now, format_args!("daemon-{number}"), || {
                    format!("in {namespace}: {}", product::describe(&command))
                });
                let at = self.soon(LONGEST_CALL);
                self.schedule(at, Event::Arrives(number, namespace, command));
            }
        }
    }

    /// What was on its way to or from a daemon that has died is lost.
    fn happen(&mut self, event: Event) -> Result<(), String> {
        let now = self.cluster.now;
        match event {
            Event::Starts => self.start(),
            Event::Sweep => self.sweep()?,
            Event::Election => {
                let oldest = *self.daemons.keys().next().unwrap();
                self.trace
                    .add(now, format_args!("daemon-{oldest}"), || "leads".to_owned());
                self.leader = Some((oldest, now));
            }
            Event::Workload(daemon, subject) => {
                if let Some(daemon) = self.daemons.get_mut(&daemon) {
                    daemon.reconciler.workload(*subject, false, now);
                }
            }
            Event::Source(daemon, namespace, source) => {
                if let Some(daemon) = self.daemons.get_mut(&daemon) {
                    let id = product::source_id(source);
                    daemon
                        .reconciler
                        .source_touched(&namespace.to_string(), &id, true);
                }
            }
            Event::Returns(daemon, namespace, done) => {
                if let Some(daemon) = self.daemons.get_mut(&daemon) {
                    daemon.reconciler.finish(&namespace, done, now);
                }
            }
            Event::Arrives(daemon, namespace, command) => {
                if self.daemons.contains_key(&daemon) {
                    self.arrive(daemon, namespace, command)?;
                }
            }
        }
        Ok(())
    }

    fn start(&mut self) {
        let mut settings = self.settings.clone();
        if self.sabotage == Some(Sabotage::IgnoreCaps) {
            settings.pacing.max_concurrent = 100;
            settings.pacing.max_concurrent_total = 100;
        }
        let (mut reconciler, now) = (Reconciler::new(settings), self.cluster.now);
        for namespace in 0..self.cluster.sources.len() {
            reconciler.scope(&namespace.to_string(), Scope::enabled());
        }
        for at in 0..self.cluster.workloads.len() {
            reconciler.workload(product::subject(&self.cluster, at), true, now);
        }
        let watches = [now; 2];
        self.daemons.insert(
            self.started,
            Daemon {
                reconciler,
                watches,
            },
        );
        self.started += 1;
    }

    fn arrive(&mut self, daemon: usize, namespace: String, command: Command) -> Result<(), String> {
        let now = self.cluster.now;
        if self.role(daemon) != Role::Lead
            && !matches!(
                command,
                Command::Read(_) | Command::ReadWorkload(_) | Command::Probe(..)
            )
        {
            let command = product::describe(&command);
            return Err(format!("a standby acted at {now}: {command}"));
        }
        if let Some((delay, done)) = self.trouble(&command) {
            self.schedule(now + delay, Event::Returns(daemon, namespace, done));
            return Ok(());
        }
        let mut returns = self.soon(LONGEST_CALL);
        if let Some(done) = self.carry_out(namespace.parse().unwrap(), command)? {
            if let Done::Advanced(_, task, Ok(Progress::Continuing(_))) = &done {
                let overdue = now.duration_since(task.cutoff) - STUCK_EVICTION;
                returns += (overdue / 4).clamp(SignedDuration::ZERO, SLOWEST_STEP);
            }
            self.schedule(returns, Event::Returns(daemon, namespace, done));
        }
        Ok(())
    }

    fn carry_out(&mut self, namespace: usize, command: Command) -> Result<Option<Done>, String> {
        let fails = self.faulty && self.rng.u8(..20) == 0;
        let id = |subject: &Subject| subject.workload.id.clone();
        Ok(match command {
            Command::Read(read) if fails => Some(Done::Read(read, Err("injected".to_owned()))),
            Command::Read(read) => {
                let answer = product::answer(&self.cluster, namespace, &read);
                Some(Done::Read(read, Ok(answer)))
            }
            Command::ReadWorkload(id) if fails => {
                Some(Done::Workload(id, Err("injected".to_owned())))
            }
            Command::ReadWorkload(id) => {
                self.cluster.count("reads of a workload");
                let subject = product::subject(&self.cluster, product::position_of(&id));
                Some(Done::Workload(id, Ok(Some(Box::new(subject)))))
            }
            Command::Probe(subject, Probe::Pods) => {
                self.cluster.count("lists of pods");
                let pods = (!fails).then(|| product::pods(&self.cluster, &subject));
                Some(Done::Pods(id(&subject), pods))
            }
            Command::Probe(subject, Probe::BusyCheck) => {
                Some(Done::BusyCheck(id(&subject), BusyCheck::default()))
            }
            Command::Probe(subject, Probe::Health) => {
                self.cluster.count("samples");
                Some(Done::Sampled(
                    id(&subject),
                    (self.metric)(&self.cluster, product::position(&subject)),
                ))
            }
            Command::ReadLogs(..) | Command::Quote(..) => {
                return Err("the daemon reads the log of a pod that has none".to_owned());
            }
            Command::Check(subject, _) => {
                self.cluster.count("check commands");
                Some(Done::Checked(
                    id(&subject),
                    Some(product::check(&self.cluster, &subject)),
                ))
            }
            Command::Write(write) => Some(Done::Written(
                id(&write.subject),
                self.write(&write, fails)?,
            )),
            Command::Advance(subject, task) => {
                let progress = if fails {
                    Err("injected".to_owned())
                } else {
                    Ok(self.evict(&subject, &task)?)
                };
                Some(Done::Advanced(id(&subject), task, progress))
            }
            Command::DeleteStuckPod(subject, pod) => {
                let at = product::position(&subject);
                let is_current = product::subject(&self.cluster, at).has_template_of(&subject);
                if !fails && is_current && self.sabotage != Some(Sabotage::SpareStuckPods) {
                    self.cluster.delete_stuck_pod(at, &pod.uid)?;
                }
                None
            }
            Command::Tell(_, notice) => {
                self.tell(&notice);
                None
            }
            Command::Settled(_) => None,
            Command::LeaveAlone(..) => panic!("nobody recreates a workload here"),
            Command::Copy(..) | Command::CopyEarlier(..) | Command::EvictUnpinned(..)
                if !self.pins() =>
            {
                return Err("the daemon pins, although it was not allowed to".to_owned());
            }
            Command::Copy(subject, pins, ..) => {
                let copied = match self.sabotage {
                    Some(Sabotage::PinWithoutCopy) => Copied::default(),
                    _ => self.copy(namespace, pins, fails),
                };
                Some(Done::Copied(id(&subject), copied))
            }
            Command::CopyEarlier(subject, sources, _) => {
                let fails = fails || self.sabotage == Some(Sabotage::FindNoWayBack);
                Some(Done::Copied(
                    id(&subject),
                    self.copy_earlier(namespace, &sources, fails),
                ))
            }
            Command::EvictUnpinned(subject, pod) => {
                if !fails {
                    self.cluster
                        .evict_stray_pod(product::position(&subject), &pod.uid)?;
                }
                None
            }
        })
    }

    fn tell(&mut self, notice: &Notice) {
        self.notices
            .push((notice.kind.reason(), notice.message.clone()));
    }

    fn evict(&mut self, subject: &Subject, task: &Task) -> Result<Progress, String> {
        let at = product::position(subject);
        let (progress, step) = product::eviction(&self.cluster, subject, task);
        if let Some(mut step) = step {
            if self.sabotage == Some(Sabotage::EvictNewPods) {
                step = product::EvictionStep::Evict(
                    self.cluster.workloads[at].pods.last().unwrap().uid(),
                );
            }
            self.trace
                .add(self.cluster.now, "cluster", || format!("{step:?}"));
            self.cluster.evict(at, &step)?;
        }
        Ok(progress)
    }

    fn write(&mut self, write: &Write, fails: bool) -> Result<Written, String> {
        if fails && self.rng.bool() {
            return Ok(Written::Failed("refused".to_owned()));
        }
        let (at, now) = (product::position(&write.subject), self.cluster.now);
        let mut patch = write.merge_patch();
        if let Some(sabotage) = self.sabotage {
            sabotage.spoil(&mut patch);
        }
        self.unheard.retain(|at| now.duration_since(*at) < SETTLED);
        let claim = Claim {
            doubts: self.unheard.len(),
            rollback: write
                .notices
                .iter()
                .any(|it| it.kind.reason() == "RolledBack"),
            retry: write
                .notices
                .iter()
                .any(|it| it.kind.reason() == "Retrying"),
        };
        let applied = self.cluster.patch(at, &patch, claim)?;
        self.trace.add(now, "cluster", || {
            format!("w{at} patch applied={applied} reply-lost={fails}")
        });
        if applied {
            self.cluster.count("writes");
            for notice in &write.notices {
                self.tell(notice);
            }
        }
        if fails {
            self.unheard.extend(applied.then_some(now));
            return Ok(Written::Failed("the reply was lost".to_owned()));
        }
        let latest = Box::new(product::subject(&self.cluster, at));
        // After a success the daemon would go by the record that it sent, and the bug would do no harm.
        let misled = match self.sabotage {
            Some(Sabotage::PassFailedTrials | Sabotage::StopWatching) => {
                let record = self.cluster.workloads[at].record();
                record["phase"]["name"] == "watched" || record["phase"]["name"] == "good"
            }
            Some(Sabotage::ForgetRejections | Sabotage::NeverRetry) => claim.rollback,
            _ => false,
        };
        Ok(if applied && !misled {
            Written::Applied(Some(latest))
        } else {
            Written::Conflict(latest)
        })
    }
}
