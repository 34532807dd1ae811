//! One namespace as the daemon follows it: events in, commands out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Census, Command, Done, Read, Role, Settings, State, Subject, Written,
    command::Out,
    inputs::Inputs,
    staging::{Failure, Reader, Stage, Staged, Version},
    status,
    tracked::{Draft, Pass, Tracked},
};
use crate::{
    source::{self, Content, Keys, Reading, SourceId, SourceKind},
    workload::WorkloadId,
};

/// What the other namespaces leave to this one, and what has gone wrong in them.
#[derive(Clone, Copy)]
pub struct Outside<'a> {
    pub namespace: &'a str,
    pub settings: &'a Settings,
    pub failures: &'a [Failure],
    /// How many more slots it may take.
    pub more: usize,
}

#[derive(Default)]
pub struct Tracker {
    pub inputs: Inputs,
    workloads: BTreeMap<WorkloadId, Box<Tracked>>,
    pub role: Role,
    /// Whether something has happened since the last pass.
    pub dirty: bool,
    /// Whether some value may no longer be needed.
    untidy: bool,
    pub wake: Option<Timestamp>,
    /// How many slots it takes, and whether it wants more than its share.
    pub active: usize,
    pub starved: bool,
    /// How many of those slots are kept for workloads that have been let go and have not written yet.
    granted: usize,
    pub failures: Vec<Failure>,
}

impl Tracker {
    /// Takes a version of a workload. Unless it was read `live`, one that is older than the known one is ignored.
    pub fn apply(&mut self, subject: Subject, live: bool, now: Timestamp, settings: &Settings) {
        let (id, tick) = (subject.workload.id.clone(), self.inputs.tick);
        self.relink(&subject);
        if let Some(known) = self.workloads.get(&id).map(|known| Arc::clone(&known.seen)) {
            if subject.workload.version == known.workload.version
                || (subject.older_than(&known) && !live)
            {
                return;
            }
            self.relink(&known);
        }
        match self.workloads.get_mut(&id) {
            Some(known) if known.seen.workload.uid == subject.workload.uid => {
                known.update(subject, tick, now, settings.dry_run)
            }
            _ => drop(
                self.workloads
                    .insert(id, Box::new(Tracked::new(subject, tick))),
            ),
        }
        self.dirty = true;
    }

    /// Forgets the workloads that `gone` picks.
    pub fn remove(&mut self, gone: impl Fn(&Subject) -> bool) {
        for (_, tracked) in self
            .workloads
            .extract_if(.., |_, tracked| gone(&tracked.seen))
            .collect::<Vec<_>>()
        {
            self.relink(&tracked.seen);
            (self.dirty, self.untidy) = (true, true);
        }
    }

    /// Has the workload whose template `driver` borrows looked at again.
    fn relink(&mut self, driver: &Subject) {
        if driver.workload.facts.template_from.is_some() {
            self.workloads
                .iter_mut()
                .filter(|(id, _)| driver.borrows_from(id))
                .for_each(|(_, holder)| holder.view = None);
            self.dirty = true;
        }
    }

    pub fn finish(&mut self, mut done: Done, now: Timestamp, settings: &Settings) {
        self.dirty = true;
        let (id, latest) = match &mut done {
            Done::Read(read, result) => {
                return self.inputs.answer(
                    read,
                    std::mem::replace(result, Err(String::new())),
                    now,
                );
            }
            Done::Written(id, Written::Applied(latest)) => {
                (id.clone(), latest.take().map(|latest| (*latest, false)))
            }
            Done::Written(id, Written::Conflict(latest)) => {
                (id.clone(), Some(((**latest).clone(), true)))
            }
            Done::Written(id, _)
            | Done::Pods(id, _)
            | Done::Caution(id, _)
            | Done::Advanced(id, ..) => (id.clone(), None),
        };
        let Some(tracked) = self.workloads.get_mut(&id) else {
            return;
        };
        if let Some((latest, live)) = latest.filter(|(latest, _)| !tracked.overtakes(latest)) {
            self.apply(latest, live, now, settings);
        }
        if let Some(tracked) = self.workloads.get_mut(&id) {
            tracked.finish(done, now);
        }
    }

    /// Whether nothing is left of the namespace, and no result is still to come.
    pub fn has_ended(&self) -> bool {
        self.workloads.is_empty()
            && self.failures.is_empty()
            && self.inputs.scope.as_ref().is_some_and(|scope| scope.gone)
    }

    /// Returns whether it is a new one.
    pub fn take_role(&mut self, role: Role) -> bool {
        let new = std::mem::replace(&mut self.role, role) != role;
        if new {
            // Only a leader makes the key, and views are where its work starts.
            self.inputs.touch(&Read::Key);
            (self.dirty, self.inputs.outdated) = (true, true);
            (self.active, self.granted, self.starved) = (0, 0, false);
        }
        new
    }

    pub fn pass(&mut self, outside: Outside<'_>, now: Timestamp) -> Out {
        let settings = outside.settings;
        let mut out = Out::default();
        if self.inputs.fresh([&Read::Scope], 0) {
            self.make_views(settings);
            let mut pass = Pass {
                settings,
                inputs: &mut self.inputs,
                out: &mut out,
                now,
                leads: self.role == Role::Lead,
            };
            let drafts: Vec<_> = self
                .workloads
                .values_mut()
                .map(|tracked| tracked.draft(&mut pass))
                .collect();
            let versions = self.versions(&drafts);
            let mut staged = self.stage(&drafts, &versions, outside, now);
            let mut pass = Pass {
                settings,
                inputs: &mut self.inputs,
                out: &mut out,
                now,
                leads: true,
            };
            for (at, (tracked, draft)) in self.workloads.values_mut().zip(drafts).enumerate() {
                if let Some(mut draft) = draft {
                    draft.stands_in = staged.stand_ins.contains(&at);
                    tracked.deliver(draft, staged.waits.remove(&at), &versions, &mut pass);
                }
            }
            let started = out.commands.iter().filter(
                |command| matches!(command, Command::Write(write) if write.delivers.is_some()),
            );
            self.granted = self.granted.saturating_sub(started.count());
            self.failures = self.failures(outside.namespace, &versions);
        }
        self.inputs.issue(now, &mut out);
        (self.dirty, self.wake) = (false, out.wake);
        out
    }

    fn make_views(&mut self, settings: &Settings) {
        let Some(scope) = self.inputs.scope.clone() else {
            return;
        };
        // The webhook needs the key before the first workload arrives.
        let keyed = scope.labelled()
            && settings.rules.mode(&scope).is_ok()
            && settings.rules.reads(SourceKind::Secret);
        let key = keyed.then_some(&Read::Key);
        self.inputs.fresh(key, 0);
        let outdated = std::mem::take(&mut self.inputs.outdated);
        self.untidy |= outdated;
        let seen = self.workloads.values().map(|tracked| &tracked.seen);
        let drivers: Vec<_> = seen
            .filter(|seen| seen.workload.facts.template_from.is_some())
            .cloned()
            .collect();
        for (id, tracked) in self
            .workloads
            .iter_mut()
            .filter(|(_, tracked)| outdated || tracked.view.is_none())
        {
            let driver = drivers.iter().find(|driver| driver.borrows_from(id));
            tracked.make_view(driver.map(AsRef::as_ref), &scope, &self.inputs, settings);
            self.untidy = true;
        }
        if std::mem::take(&mut self.untidy) {
            let views = self
                .workloads
                .values()
                .filter_map(|tracked| tracked.view.as_ref());
            self.inputs
                .retain(&views.flat_map(|view| &view.reads).chain(key).collect());
        }
    }

    /// What each source holds that is being delivered or tried.
    fn versions(&self, drafts: &[Option<Draft>]) -> BTreeMap<SourceId, Version> {
        let changed = drafts
            .iter()
            .flatten()
            .flat_map(|draft| &draft.assessment.changed);
        let trials = self
            .workloads
            .values()
            .filter_map(|tracked| tracked.record()?.trial.as_ref());
        let tried = trials
            .filter(|trial| trial.blames() || trial.running())
            .flat_map(|trial| trial.sources.keys());
        let version = |id: &SourceId| {
            let whole = |content: &Content| {
                let digest =
                    content.digest(id, &Keys::all(), self.inputs.keys.current.as_ref().ok())?;
                Some(Version {
                    digest,
                    content: content.hash(&Keys::all()),
                })
            };
            match self.inputs.readings.get(id)? {
                Reading::Present(content) => whole(content),
                Reading::Absent => whole(&Content::default()),
                Reading::Reports(reports) => {
                    let report = reports
                        .iter()
                        .find(|report| report.changed)
                        .or(reports.first());
                    Some(Version {
                        digest: report
                            .map_or(source::EMPTY, |report| &report.digest)
                            .to_owned(),
                        content: None,
                    })
                }
                Reading::Unseen | Reading::Failed(_) => None,
            }
        };
        let ids: BTreeSet<_> = changed.chain(tried).collect();
        ids.into_iter()
            .filter_map(|id| Some((id.clone(), version(id)?)))
            .collect()
    }

    fn stage(
        &mut self,
        drafts: &[Option<Draft>],
        versions: &BTreeMap<SourceId, Version>,
        outside: Outside<'_>,
        now: Timestamp,
    ) -> Staged {
        let pacing = &outside.settings.pacing;
        if !pacing.staged() || outside.settings.dry_run {
            return Staged::default();
        }
        for (tracked, draft) in self.workloads.values_mut().zip(drafts) {
            tracked.make_wish(draft.as_ref(), now);
        }
        let readers: Vec<_> = (self.workloads.iter().zip(drafts))
            .map(|((id, tracked), draft)| {
                // A verdict counts only once it is stored, but a failure stops the others at once.
                let drafted = draft
                    .as_ref()
                    .and_then(|draft| draft.record.trial.as_ref())
                    .filter(|trial| trial.blames());
                let trial = drafted.or_else(|| tracked.record()?.trial.as_ref());
                Reader {
                    id,
                    order: tracked
                        .view
                        .as_ref()
                        .and_then(|view| view.resolved.policy.order)
                        .unwrap_or_default(),
                    uses: tracked
                        .view
                        .as_ref()
                        .map(|view| &view.resolved.wanted.counted),
                    trial,
                    active: tracked.active(trial),
                    wish: tracked.wish.as_deref(),
                }
            })
            .collect();
        let active = readers.iter().filter(|reader| reader.active).count();
        let staged = Stage {
            namespace: outside.namespace,
            readers: &readers,
            versions,
            failures: outside.failures,
            slots: pacing.max_concurrent.saturating_sub(active),
            allowance: outside.more.saturating_add(self.granted),
            now,
        }
        .decide();
        (self.active, self.granted, self.starved) =
            (active + staged.granted, staged.granted, staged.starved);
        staged
    }

    fn failures(&self, namespace: &str, versions: &BTreeMap<SourceId, Version>) -> Vec<Failure> {
        let trials = self
            .workloads
            .iter()
            .filter_map(|(id, tracked)| Some((id, tracked.record()?.trial.as_ref()?)));
        let blamed = trials
            .filter(|(_, trial)| trial.blames())
            .flat_map(|(id, trial)| trial.sources.iter().map(move |source| (id, trial, source)));
        blamed
            .map(|(id, trial, (source, digest))| Failure {
                source: source.clone(),
                namespace: namespace.to_owned(),
                culprit: id.to_string(),
                content: (versions.get(source))
                    .filter(|version| {
                        version.digest == *digest && trial.verdict == super::Verdict::Failed
                    })
                    .and_then(|version| version.content),
            })
            .collect()
    }

    pub fn count(&self, census: &mut Census, now: Timestamp) {
        for tracked in self.workloads.values() {
            let Some(view) = &tracked.view else { continue };
            let assessment = tracked
                .assessment
                .as_ref()
                .map(|(_, assessment)| Arc::clone(assessment))
                .unwrap_or_default();
            let state = status::judge(&view.subject, &view.resolved, &assessment, now).0;
            *census.states.entry(state).or_default() += 1;
            let Some(record) = tracked.record().filter(|_| state != State::Current) else {
                continue;
            };
            census.halted += usize::from(
                record
                    .waiting
                    .as_ref()
                    .is_some_and(|waiting| waiting.halt.is_some()),
            );
            // A change is undelivered until the old pods are gone.
            let rolling = view.subject.workload.facts.stale > 0 || record.task.is_some();
            let restart = record
                .restart
                .as_ref()
                .filter(|restart| rolling && restart.template == view.subject.fingerprint);
            let since = [
                restart.map(|restart| restart.since),
                tracked.change.as_ref().map(|change| change.since),
            ];
            census.oldest = since.into_iter().chain([census.oldest]).flatten().min();
        }
    }
}
