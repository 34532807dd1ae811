//! Why restamp must not restart a workload until somebody acts.

use std::fmt;

use super::HOLD;
use crate::source::SourceId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The workload has the hold annotation.
    Workload,
    /// Its namespace has the hold annotation or label.
    Namespace,
    /// A source that has changed has the hold annotation.
    Source(SourceId),
    /// `restamp hold -A` has stopped every restart.
    Stopped,
    /// A setting is invalid, and may have been meant to prevent restarts. The text says which.
    Invalid(String),
    /// An undo has restored some sources and not yet others.
    Undo,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workload => write!(f, "it is annotated {HOLD}"),
            Self::Namespace => write!(f, "its namespace has {HOLD}"),
            Self::Source(id) => write!(
                f,
                "{id} is annotated {HOLD}; `restamp unhold {id}` delivers it"
            ),
            Self::Stopped => f.write_str("all restarts are stopped, until `restamp unhold -A`"),
            Self::Invalid(problem) => f.write_str(problem),
            Self::Undo => {
                f.write_str("an undo has begun and not ended; run the same `restamp undo` again")
            }
        }
    }
}
