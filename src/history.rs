//! Revisions, snapshots and undo plans.
