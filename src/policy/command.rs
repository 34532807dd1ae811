//! The annotations that name a command with which to check a change, such as `nginx -t`.

use serde_json::Value;

use super::value;
use crate::workload::{Workload, json::items};

pub const CHECK: &str = "restamp.dev/check";
pub const CHECK_CONTAINER: &str = "restamp.dev/check-container";

const MAX_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct CheckCommand {
    /// The program and its arguments. No shell sees them.
    pub words: Vec<String>,
    /// Whose image, variables and mounts it gets. By default that is the pod's main container.
    pub container: Option<String>,
}

impl CheckCommand {
    /// The warning for a workload whose check names a container that its `template` does not have.
    pub fn lacks_container(workload: &Workload, template: &Value) -> Option<String> {
        let wanted = workload.annotations.get(CHECK_CONTAINER)?.trim();
        let spec = &template["spec"];
        let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
        let names: Vec<_> = containers.filter_map(|it| it["name"].as_str()).collect();
        (!names.is_empty() && !names.contains(&wanted)).then(|| {
            format!(
                "{CHECK_CONTAINER}: there is no container {}; did you mean {}?",
                value::quote(wanted),
                value::quote(value::nearest(wanted, names))
            )
        })
    }

    pub(super) fn parse(text: &str, container: Option<&String>) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let words: Vec<String> = serde_json::from_str(text).unwrap_or_default();
        if words.first().is_none_or(String::is_empty) {
            return Err(r#"it must be a JSON list of strings, such as ["nginx", "-t"]"#.to_owned());
        }
        Ok(Self {
            words,
            container: container.map(|name| name.trim().to_owned()),
        })
    }
}
