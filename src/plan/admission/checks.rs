//! What admission says of content that fails a static check. A release is the user's own, so it only warns.

use jiff::Timestamp;

use super::Managed;
use crate::{
    plan::Assessment,
    source::{Keyring, Reading, Readings},
};

/// The API server drops the warnings of a request once they are too long together.
const MAX_WARNINGS: usize = 3;

impl Managed {
    /// These are no part of the decision, because a certificate's dates make them depend on the time.
    pub fn check_warnings(
        &self,
        readings: &Readings,
        keys: &Keyring,
        now: Timestamp,
    ) -> Vec<String> {
        let is_checked = |reading: &Reading| matches!(reading, Reading::Present(content) if content.checks.keys().next().is_some());
        let record = self.opened.subject.stored.record();
        let Some(record) = record.filter(|_| readings.values().any(is_checked)) else {
            return Vec::new();
        };
        let assessment = Assessment::new(&self.resolved, record.sources(), readings, keys, None);
        let faults = assessment.faults(&self.resolved, record, now);
        faults
            .iter()
            .take(MAX_WARNINGS)
            .map(ToString::to_string)
            .collect()
    }
}
