//! The Markdown pages name only what exists. What needs Helm or an API server is in `tests/cluster/docs.rs`.

mod blocks;
mod commands;
mod links;
mod names;
mod page;
