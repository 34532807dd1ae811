//! Logs, as text or JSON.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn init(format: Format, level: Option<Level>) {
    let from_environment = || {
        std::env::var("RUST_LOG")
            .ok()
            .filter(|text| !text.is_empty())?
            .parse()
            .ok()
    };
    let targets = level
        .map(|level| Targets::new().with_default(level))
        .or_else(from_environment);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        Format::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    // Libraries log headers and bodies, and so Secrets. No level that a user can set lets them through.
    let ours = filter_fn(|metadata| metadata.target().starts_with("restamp"));
    let targets = targets.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    // This fails only if logging is set up already.
    let _ = tracing_subscriber::registry()
        .with(ours)
        .with(targets)
        .with(layer)
        .try_init();
}
