//! Polling sidecars.
