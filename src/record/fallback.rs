//! The part of a record that says where a rollback would go, and the transitions of a rollback.
//!
//! A workload that is healthy again after a rollback rests. It is judged like any other, but it stays the culprit
//! for what broke it. So the other readers stay halted, and the next content goes to that workload first.

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::{Entry, Later, Record, Trial, Verdict, as_map, stamp};
use crate::{
    pin::{Digest, Pin, Pins},
    source::SourceId,
    workload::Workload,
};

/// What the workload was healthy on, with its present template, before changes that are not good yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fallback {
    /// A short hash of that template. Earlier config may not suit another one.
    pub template: String,
    /// The stamp that the template had then, by which a rollback finds that revision again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// The stamp of the digests then, which the template's may differ from.
    pub content: String,
    #[serde(with = "as_map")]
    pub sources: LiteMap<SourceId, Earlier>,
    #[serde(flatten)]
    pub later: Later,
}

/// One source as the workload was healthy on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Earlier {
    pub entry: Entry,
    /// `None` if the source was live then, so that a copy must be made from its snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Digest>,
    /// After a rollback: the digest of the whole content that this workload itself failed on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_on: Option<String>,
    #[serde(flatten)]
    pub later: Later,
}

impl Fallback {
    /// The copies that a rollback would need.
    pub fn pins(&self) -> impl Iterator<Item = Pin> {
        self.sources.iter().filter_map(|(id, earlier)| {
            Some(Pin {
                source: id.clone(),
                digest: earlier.pin?,
            })
        })
    }
}

impl Record {
    pub fn fallback(&self) -> Option<&Fallback> {
        self.fallback.as_deref()
    }

    fn earlier(&self, id: &SourceId) -> Option<&Earlier> {
        self.fallback()?.sources.get(id)
    }

    /// Whether the workload has been taken back to earlier content of `id`, and is not yet healthy on that.
    pub fn is_rolled_back(&self, id: &SourceId) -> bool {
        let blamed = |trial: &Trial| trial.blames() && trial.sources.contains_key(id);
        let is_back = |earlier: &Earlier| {
            self.sources
                .get(id)
                .and_then(|has| earlier.entry.agrees_with(has))
                == Some(true)
        };
        self.trial().is_some_and(blamed)
            && self.has_rejected(id)
            && self.earlier(id).is_some_and(is_back)
    }

    /// Whether some source [is rolled back](Self::is_rolled_back).
    pub fn has_rolled_back(&self) -> bool {
        let mut rejected = self
            .rejected()
            .into_iter()
            .flat_map(super::Rejected::sources);
        rejected.any(|id| self.is_rolled_back(id))
    }

    /// Whether a change has broken the workload, and neither a rollback nor anything else has fixed it.
    pub fn is_broken(&self) -> bool {
        self.trial().is_some_and(Trial::blames)
    }

    /// The sources that broke the workload before it came to rest on earlier content.
    pub fn resting_from(&self) -> impl Iterator<Item = &SourceId> {
        self.rejected().into_iter().flat_map(|it| it.broke.keys())
    }

    pub fn rests_from(&self, id: &SourceId) -> bool {
        self.resting_from().any(|broke| broke == id)
    }

    /// The sources for which the workload halts other readers. One may come twice.
    pub fn blamed_sources(&self) -> impl Iterator<Item = &SourceId> {
        let culprit = self.trial().into_iter().filter(|trial| trial.blames());
        culprit
            .flat_map(|trial| trial.sources.keys())
            .chain(self.resting_from())
    }

    /// The content of a blamed source that the workload was last healthy on.
    pub fn healthy_on(&self, id: &SourceId) -> Option<&Entry> {
        match self.watch().and_then(|watch| watch.sources.get(id)) {
            Some(watched) => watched.before.as_ref(),
            None => self.sources.get(id).filter(|_| self.rests_from(id)),
        }
    }

    /// The digest of the whole content of `id` that broke this workload, if it is a culprit.
    pub fn failed_on(&self, id: &SourceId) -> Option<&str> {
        let failed = self.trial().filter(|trial| trial.failed());
        let digest = if self.is_rolled_back(id) {
            self.earlier(id)?.failed_on.as_ref()
        } else {
            failed
                .and_then(|trial| trial.sources.get(id))
                .or_else(|| self.rejected()?.broke.get(id))
        };
        digest
            .map(String::as_str)
            .filter(|digest| !digest.is_empty())
    }

    /// Notes the way back from the delivery that has just made this record out of `before`. `had` are
    /// the template's pins until now, and `pins` the new ones.
    pub fn note_fallback(&mut self, before: &Self, workload: &Workload, had: &Pins, pins: &Pins) {
        let Some(restart) = self.restart.clone() else {
            return;
        };
        self.retain_fallback(&restart.template, |id| !before.is_good(id, restart.at));
        for id in restart.sources.iter().filter(|id| pins.get(id).is_some()) {
            let Some(entry) = before.sources.get(id) else {
                continue;
            };
            if self.earlier(id).is_some() || !before.was_healthy_on(id, workload) {
                continue;
            }
            let fallback = self.fallback.get_or_insert_with(|| {
                Box::new(Fallback {
                    template: restart.template.clone(),
                    stamp: workload.stamp.clone(),
                    content: stamp(&before.sources),
                    ..Fallback::default()
                })
            });
            let earlier = Earlier {
                entry: entry.clone(),
                pin: had.get(id),
                ..Earlier::default()
            };
            fallback.sources.insert(id.clone(), earlier);
        }
        self.tidy_fallback(&restart.template);
    }

    /// Whether what the workload has of `id` had outlasted its failure window by `now`.
    fn is_good(&self, id: &SourceId, now: Timestamp) -> bool {
        let passed = self
            .trial()
            .is_some_and(|trial| trial.passed() && !trial.blames());
        let until = self.watch().and_then(|watch| watch.sources.get(id)?.until);
        passed && until.is_some_and(|until| until <= now)
    }

    fn was_healthy_on(&self, id: &SourceId, workload: &Workload) -> bool {
        let facts = &workload.facts;
        let untried = self
            .unjudged()
            .is_some_and(|unjudged| unjudged.before.contains_key(id));
        !untried
            && self
                .trial()
                .is_none_or(|trial| match trial.verdict.known() {
                    Some(Verdict::Passed) => true,
                    Some(Verdict::Running) => !trial.blames() && !trial.sources.contains_key(id),
                    Some(Verdict::Excused) => facts.serving() && facts.ready >= facts.desired,
                    Some(Verdict::Failed) | None => false,
                })
    }

    /// Forgets the ways back that no failure could call for any more. `template` is the present one.
    pub fn tidy_fallback(&mut self, template: &str) {
        let Some(fallback) = self.fallback() else {
            return;
        };
        let judged = |id: &&SourceId| {
            self.watch().is_some_and(|watch| watch.sources.contains_key(id))
                || self.unjudged().is_some_and(|unjudged| unjudged.before.contains_key(id))
                // A culprit's other changes are no evidence for other readers, but may need taking back too.
                || (self.is_broken() && self.watch().is_some())
        };
        let kept: Vec<_> = fallback.sources.keys().filter(judged).cloned().collect();
        self.retain_fallback(template, |id| kept.contains(id));
    }

    /// Keeps the way back through a mere restart, which turns the template `from` one hash `to` another.
    pub fn follow_restart(&mut self, from: &str, to: &str) {
        let fallback = self.fallback.as_mut().map(|it| &mut it.template);
        let watch = self.watch.as_mut().map(|it| &mut it.template);
        for template in [fallback, watch].into_iter().flatten() {
            if template == from {
                to.clone_into(template);
            }
        }
    }

    fn retain_fallback(&mut self, template: &str, keep: impl Fn(&SourceId) -> bool) {
        if let Some(fallback) = &mut self.fallback {
            fallback.sources.retain(|id, _| keep(id));
        }
        self.fallback
            .take_if(|fallback| fallback.template != template || fallback.sources.is_empty());
    }

    /// Rejects what the workload has of the source of `pin`, to which it is about to go back. Unless
    /// the failure is its `own`, it only follows other readers.
    pub fn turn_back(&mut self, pin: &Pin, own: bool, reason: &str) {
        let id = &pin.source;
        if let Some(entry) = self.sources.get(id).cloned() {
            self.reject(id, &entry, reason);
        }
        let tried = self
            .trial()
            .and_then(|trial| trial.sources.get(id))
            .cloned();
        if let Some(earlier) = self
            .fallback
            .as_mut()
            .and_then(|fallback| fallback.sources.get_mut(id))
        {
            earlier.pin = Some(pin.digest);
            earlier.failed_on = tried.filter(|_| own);
        }
    }

    /// Records that a culprit is healthy on earlier content. It stays a culprit for what it rejects,
    /// and its health clears the other sources that it was blamed with.
    pub fn rest(&mut self) {
        let judged = self
            .trial()
            .into_iter()
            .flat_map(|trial| trial.sources.keys());
        let broke: Vec<_> = judged
            .filter(|id| self.has_rejected(id))
            .map(|id| {
                (
                    id.clone(),
                    self.failed_on(id).unwrap_or_default().to_owned(),
                )
            })
            .collect();
        let lasted = self.watch().and_then(|watch| watch.lasted);
        if let Some(rejected) = &mut self.rejected {
            for (id, digest) in broke {
                rejected.broke.insert(id, digest);
            }
            rejected.lasted = lasted;
        }
        self.pass(false, Timestamp::MIN);
        self.end_watch();
    }

    /// Records that a workload which rested has passed on new content of `id`, which ends that halt.
    pub fn end_rest(&mut self, id: &SourceId) {
        if let Some(rejected) = &mut self.rejected {
            rejected.broke.remove(id);
        }
    }
}
