//! Which workloads a release would restart: the core's own assessment, of the sources as they would then be.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Checked,
    item::Key,
    report::{Action, Restart},
};
use crate::{
    cli::{Session, release::source_kind},
    plan::{Asker, Assessment, Finding, Resolved, Route, State, Status, Subject},
    policy::{Rules, Scope},
    record::{Record, Stored},
    source::{self, Content, Keyring, Reading, Readings, SourceId},
    workload::{WorkloadId, template},
};

/// Stands in for a key that cannot be read. Its digests are compared with one another, and never leave the process.
const STAND_IN_KEY: &[u8] = b"restamp preview of restarts";

/// The part of a release that falls in one namespace.
#[derive(Default)]
struct Release {
    /// The sources that it writes to, as they will be.
    sources: Readings,
    /// The workloads in the files as they will be, and whether that is with another template.
    workloads: BTreeMap<WorkloadId, (Subject, bool)>,
    scope: Option<Scope>,
}

/// The restarts, and warnings about readers that get none and about what could not be read.
pub async fn preview(session: &Session, all: &[Checked]) -> (Vec<Restart>, BTreeSet<String>) {
    let mut releases: BTreeMap<&str, Release> = BTreeMap::new();
    for checked in all.iter().filter(|checked| checked.entry.error.is_none()) {
        let Key {
            group,
            kind,
            namespace,
            name,
        } = &checked.item.key;
        if let Some(id) = source_kind(group, kind).and_then(|kind| SourceId::new(kind, name)) {
            if checked.entry.action != Action::Unchanged {
                let content = Content::read(id.kind(), checked.after()).map(Arc::new);
                releases
                    .entry(namespace)
                    .or_default()
                    .sources
                    .insert(id, content.map_or_else(Reading::Failed, Reading::Present));
            }
        } else if let Some((kind, live)) = session.kinds.get(group, kind).zip(checked.live()) {
            let templates = kind
                .template_of(live)
                .zip(kind.template_of(checked.after()));
            let replaced = templates.is_some_and(|(old, new)| !template::same(old, new));
            // The dry run's record is of the live config, as if that had been delivered.
            let mut subject = Subject::read(kind, checked.after());
            subject.stored = Subject::read(kind, live).stored;
            releases
                .entry(namespace)
                .or_default()
                .workloads
                .insert(subject.workload.id.clone(), (subject, replaced));
        } else if group.is_empty() && kind == "Namespace" {
            releases.entry(name).or_default().scope = Some(Scope::read(Some(checked.after())));
        }
    }
    let mut preview = Preview {
        session,
        restarts: Vec::new(),
        warnings: BTreeSet::new(),
    };
    for (namespace, release) in releases {
        preview.namespace(namespace, &release).await;
    }
    (preview.restarts, preview.warnings)
}

struct Preview<'a> {
    session: &'a Session,
    restarts: Vec<Restart>,
    warnings: BTreeSet<String>,
}

/// A namespace's sources before and after the release.
struct Sources {
    before: Readings,
    after: Readings,
    keys: Keyring,
}

impl Preview<'_> {
    async fn namespace(&mut self, namespace: &str, release: &Release) {
        let mut subjects: BTreeMap<_, _> = BTreeMap::new();
        let mut scope = release.scope.clone();
        if !release.sources.is_empty() {
            subjects.extend(
                self.live_subjects(namespace)
                    .await
                    .into_iter()
                    .map(|live| (live.workload.id.clone(), live)),
            );
            scope = if scope.is_some() {
                scope
            } else {
                self.live_scope(namespace).await
            };
        }
        subjects.extend(
            release
                .workloads
                .iter()
                .map(|(id, (subject, _))| (id.clone(), subject.clone())),
        );
        let pod_owners: Vec<_> = subjects
            .values()
            .filter(|subject| subject.workload.facts.template_from.is_some())
            .collect();
        let flags = subjects
            .values()
            .find_map(|subject| subject.stored.record())
            .map(Record::rules);

        let mut affected = Vec::new();
        // Each run of a Job reads fresh config, and a workload that another owns goes with its owner.
        let owned = |subject: &Subject| {
            subject
                .workload
                .owners
                .iter()
                .any(|owner| self.session.kinds.is_workload(owner))
        };
        for template_owner in subjects
            .values()
            .filter(|subject| subject.workload.has_template && !owned(subject))
        {
            let subject = template_owner.paired(&pod_owners.iter().copied());
            let resolved = self.resolve(&subject, scope.as_ref(), flags, release);
            let long_running = subject.workload.id.kind.default_strategy.is_some();
            let replaced = long_running
                && release
                    .workloads
                    .get(&template_owner.workload.id)
                    .is_some_and(|(_, replaced)| *replaced);
            let mut read = resolved
                .wanted
                .counted
                .keys()
                .chain(subject.references.uses.keys());
            let reads = read.any(|id| release.sources.contains_key(id));
            if replaced || (reads && (long_running || resolved.policy.unmanaged.is_none())) {
                affected.push((subject, resolved, replaced));
            }
        }

        let ids = affected.iter().flat_map(|(subject, resolved, _)| {
            resolved
                .wanted
                .counted
                .keys()
                .chain(subject.references.uses.keys())
        });
        let (before, mut keys) = self
            .session
            .cluster
            .sources(namespace, ids.cloned().collect())
            .await;
        if keys.current.is_err() {
            keys.replace(source::Key::new(STAND_IN_KEY).ok_or_else(String::new));
        }
        let after = before
            .clone()
            .into_iter()
            .chain(release.sources.clone())
            .collect();
        let sources = Sources {
            before,
            after,
            keys,
        };
        for (subject, resolved, replaced) in affected {
            self.judge(subject, &resolved, replaced, release, &sources);
        }
    }

    async fn live_subjects(&mut self, namespace: &str) -> Vec<Subject> {
        let mut gaps = BTreeSet::new();
        let subjects = self
            .session
            .subjects(Some(namespace), &mut gaps)
            .await
            .unwrap_or_else(|error| {
                gaps = [format!("{error:#}")].into();
                Vec::new()
            });
        self.warnings.extend(
            gaps.iter()
                .map(|gap| format!("cannot tell all that would restart in {namespace}: {gap}")),
        );
        subjects
    }

    async fn live_scope(&mut self, namespace: &str) -> Option<Scope> {
        let warn = |error: &_| {
            self.warnings.insert(format!(
                "cannot read namespace {namespace}, so records decide what is managed: {error}"
            ));
        };
        self.session
            .cluster
            .scope(namespace)
            .await
            .inspect_err(warn)
            .ok()
    }

    fn resolve(
        &self,
        subject: &Subject,
        scope: Option<&Scope>,
        flags: Option<&Rules>,
        release: &Release,
    ) -> Resolved {
        let record = subject.stored.record();
        let mut rules = record
            .map(Record::rules)
            .or(flags)
            .cloned()
            .unwrap_or_default();
        let scope = scope.cloned().unwrap_or_else(|| {
            rules.namespace_selector = None;
            record.map_or_else(Scope::default, |_| Scope::enabled())
        });
        subject.resolve(&scope, &rules, &self.session.kinds, release.sources.keys())
    }

    /// The sources of the release that are a change to `subject`. It warns of the others that it reads.
    fn changed<'a>(
        &mut self,
        subject: &Subject,
        assessment: &'a Assessment,
        key: &Key,
        replaced: bool,
        release: &Release,
        sources: &Sources,
    ) -> Vec<&'a SourceId> {
        let Sources { before, after, .. } = sources;
        let mut changed = Vec::new();
        for (id, finding) in assessment
            .findings
            .iter()
            .filter(|(id, _)| release.sources.contains_key(id))
        {
            let used = subject.references.uses.get(id);
            let visible = |readings: &Readings| match readings.get(id)? {
                Reading::Present(content) => content.hash(&used?.keys),
                _ => None,
            };
            let warning = match (finding, before.get(id)) {
                (Finding::Missing { what, .. }, _) => {
                    format!("{key}: {what}, so new pods could not start")
                }
                (Finding::Changed, _) => {
                    changed.push(id);
                    continue;
                }
                _ if replaced => continue,
                (Finding::LeftOut(why), _) if visible(before) != visible(after) => {
                    format!("{id} changes, but its reader {key} will not restart: {why}")
                }
                (Finding::New, Some(Reading::Failed(why))) => {
                    format!("cannot tell whether {id} restarts {key}: {why}")
                }
                _ => continue,
            };
            self.warnings.insert(warning);
        }

        changed
    }

    fn judge(
        &mut self,
        mut subject: Subject,
        resolved: &Resolved,
        replaced: bool,
        release: &Release,
        sources: &Sources,
    ) {
        let Sources {
            before,
            after,
            keys,
        } = sources;
        let (workload, facts) = (
            subject.workload.pod_owner().0.clone(),
            subject.workload.facts.clone(),
        );
        let (group, kind) = (
            workload.kind.group.to_owned(),
            workload.kind.name.to_owned(),
        );
        let key = Key {
            group,
            kind,
            namespace: subject.workload.namespace.clone(),
            name: workload.name,
        };

        // Where the record has no comparable digest, the live content stands for what the pods have.
        let recorded = subject
            .stored
            .record()
            .map(|record| record.sources().clone())
            .unwrap_or_default();
        let delivered = Assessment::new(resolved, &recorded, before, keys, None).kept;
        let assessment = Assessment::new(resolved, &delivered, after, keys, None);
        let changed = self.changed(&subject, &assessment, &key, replaced, release, sources);
        let changes = format!(
            "{} {}",
            source::list(changed.iter().copied()),
            if changed.len() == 1 {
                "changes"
            } else {
                "change"
            }
        );
        let in_files = release.workloads.contains_key(&subject.workload.id);
        let mut stamped = replaced;
        let outcome = match (replaced, changed.is_empty()) {
            (true, true) => Ok("its pod template changes".to_owned()),
            (true, false) => Ok(format!("its pod template changes, and {changes}")),
            (false, true) => return,
            (false, false) => {
                if let Stored::Valid(record) = &mut subject.stored {
                    Arc::make_mut(record).adopt(&delivered);
                }
                let route = Route::new(
                    &subject,
                    Some((resolved, &assessment)),
                    Asker::Observer,
                    Timestamp::now(),
                );
                stamped = route.strategy.traits().restamps();
                delivery(&subject, resolved, &route, sources).map(|how| format!("{changes}{how}"))
            }
        };

        match (outcome, facts.partial.filter(|_| stamped)) {
            (Ok(reason), Some(why)) => self.restarts.push(Restart {
                key,
                in_files,
                reason: format!("{reason}; not every pod is replaced: {why}"),
            }),
            (Ok(reason), None) if facts.paused && stamped => {
                self.restarts.push(Restart {
                    key,
                    in_files,
                    reason: format!("{reason}; it rolls once it is resumed"),
                });
            }
            (Ok(reason), None) => self.restarts.push(Restart {
                key,
                in_files,
                reason,
            }),
            (Err(why), _) => {
                self.warnings.insert(format!(
                    "{changes}, but its reader {key} will not restart: {why}"
                ));
            }
        }
    }
}

/// How the daemon would deliver a change, if not by a rollout at once, or why it would not.
fn delivery(
    subject: &Subject,
    resolved: &Resolved,
    route: &Route,
    sources: &Sources,
) -> Result<String, String> {
    let status = Status::new(
        subject,
        resolved,
        &sources.after,
        &sources.keys,
        Timestamp::now(),
    );
    let traits = route.strategy.traits();
    if matches!(status.state, State::Unmanaged | State::Held) {
        return Err(status.reason);
    }
    if subject.stored.record().is_none() {
        return Err("it has no record, so no daemon has seen it".to_owned());
    }
    if traits.reports() {
        return Err(format!("its strategy is {}", route.strategy));
    }
    Ok(match &route.fallback {
        _ if status.until.is_some() => format!("; {}", status.next),
        Some(fallback) => format!("; a rollout takes the place of a reload, because {fallback}"),
        None if traits.restamps() => String::new(),
        None => format!("; its strategy is {}", route.strategy),
    })
}
