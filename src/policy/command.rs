//! The annotations that name a command with which to check a change, such as `nginx -t`.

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
