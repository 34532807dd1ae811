//! What a namespace tells the others of the changes that it may share with them.

use jiff::Timestamp;

use super::{
    NamespaceState,
    pass::{Drafts, as_reader},
};
use crate::{
    reconcile::{
        staging::{Health, Reader, Turn},
        wait::Wait,
        waves::{Ask, Part, Report, Waves},
    },
    record::Halt,
    source::SourceId,
};

impl NamespaceState {
    /// Reports each change of which something is new. Returns whether that has changed an admission of this namespace.
    pub(super) fn report_to_waves(
        &mut self,
        namespace: &str,
        drafts: &Drafts,
        waves: &mut Waves,
        now: Timestamp,
    ) -> bool {
        for source in self.in_flight.take_unreported() {
            waves.report(namespace, &source, self.report(&source, drafts), now);
        }
        let news = waves.take_news_for(namespace);
        for source in &news {
            self.in_flight.review(source);
        }
        !news.is_empty()
    }

    /// Has the turns of those that wait for `source` decided again, because its admission has changed.
    pub fn admission_changed(&mut self, source: &SourceId) {
        self.in_flight.review(source);
        self.dirty = true;
    }

    fn report(&self, source: &SourceId, drafts: &Drafts) -> Report {
        let speakers = self.in_flight.speakers(source);
        let readers: Vec<_> = (speakers.iter())
            .filter_map(|id| as_reader(id, self.members.get(id)?, drafts))
            .collect();
        let Some(version) = self.inputs.version(source) else {
            return if readers.is_empty() {
                Report::Unused
            } else {
                Report::Unread
            };
        };
        let part = evidence(&readers, source, &version.digest)
            .or_else(|| self.waiting(&readers, source, &version.digest));
        Report::Read(version.content, part)
    }

    fn waiting(&self, readers: &[Reader<'_>], source: &SourceId, digest: &str) -> Option<Part> {
        let waiting = || readers.iter().filter(|reader| reader.waits_for(source));
        waiting().next()?;
        let is_this = |halt: &Halt| halt.content.as_deref() == Some(digest);
        let mut halts = waiting().filter_map(|reader| reader.candidate?.halt.as_ref());
        let mut asks =
            waiting().filter_map(|reader| ask(reader, self.in_flight.turn(reader.id)?, source));
        let healthy = waiting().filter_map(|reader| {
            let candidate = reader.candidate.filter(|it| it.health == Health::Healthy)?;
            Some((reader.order, candidate.rank))
        });
        Some(Part::Waiting {
            ask: asks.next(),
            risk: healthy.min().map(|(_, rank)| rank.risk),
            was_halted: halts.any(is_this),
        })
    }
}

/// The worst that the readers have shown of the content with this digest.
fn evidence(readers: &[Reader<'_>], source: &SourceId, digest: &str) -> Option<Part> {
    let has_failed = |reader: &&Reader<'_>| {
        reader.record.is_some_and(|record| {
            record.failed_on(source) == Some(digest)
                && record.blamed_sources().any(|blamed| blamed == source)
        })
    };
    if let Some(culprit) = readers.iter().find(has_failed) {
        return Some(Part::Failed(culprit.program));
    }
    let has_it = |reader: &&Reader<'_>| {
        reader.phase.trial().and_then(|trial| trial.whole(source)) == Some(digest)
    };
    let judged = || readers.iter().filter(has_it);
    if let Some(doubted) = judged().find(|reader| reader.in_doubt) {
        return Some(Part::Trying(doubted.program));
    }
    let passes = judged().filter(|reader| reader.phase.has_passed());
    if let Some(since) = passes.filter_map(|it| Some(it.phase.trial()?.since)).max() {
        return Some(Part::Passed(since));
    }
    // A release does not ask for a seat, and neither does a broken workload that is about to get its fix.
    let tries = |reader: &&Reader<'_>| {
        (has_it(reader) && reader.phase.awaits_verdict())
            || (reader.unjudged).is_some_and(|it| it.before.contains_key(source))
            || (reader.phase.is_broken()
                && reader.phase.is_about(source)
                && reader.waits_for(source))
    };
    let first = readers.iter().find(tries)?;
    Some(Part::Trying(first.program))
}

fn ask(reader: &Reader<'_>, turn: &Turn, source: &SourceId) -> Option<Ask> {
    let candidate = reader.candidate.filter(|_| turn.needs_seat)?;
    // Seats are taken in the order of their sources, or two namespaces could each have one that the other needs.
    if matches!(&turn.wait, Some(Wait::Wave(earlier)) if earlier < source) {
        return None;
    }
    Some(Ask {
        ready: candidate.ready,
        capped: turn.wait == Some(Wait::OverallCap),
        calls_fail: candidate.rank.calls_fail,
        is_culprit: reader.was_broken_by(source),
        since: candidate.rank.waits_since,
        order: reader.order,
        risk: candidate.rank.risk,
        program: reader.program,
    })
}
