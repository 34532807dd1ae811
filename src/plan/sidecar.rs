//! What the webhook, the daemon and the sidecar must agree on.
