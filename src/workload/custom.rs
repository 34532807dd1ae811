//! Kinds that the user declares by group, kind and template path.

use serde_json::Value;

use super::{Facts, Kind, Origin};

/// Reads `GROUP/KIND=PATH`. The result is leaked: kinds are declared once, and live as long as the process.
pub fn declare(text: &str) -> Result<&'static Kind, String> {
    let usage = || "expected GROUP/KIND=PATH, such as example.com/App=spec.template".to_owned();
    let (name, path) = text.trim().split_once('=').ok_or_else(usage)?;
    let (group, name) = name.split_once('/').ok_or_else(usage)?;
    let path: Vec<_> = path
        .trim_start_matches(['.', '/'])
        .split(['.', '/'])
        .collect();
    let word = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if !(word(name)
        && path.iter().all(|part| word(part))
        && (group.is_empty() || group.split('.').all(word)))
    {
        return Err(usage());
    }
    if Kind::known(group, name).is_some() {
        return Err(format!("{group}/{name} is supported already"));
    }
    if matches!(
        (group, name),
        ("apps", "ReplicaSet") | ("", "ReplicationController" | "Pod")
    ) {
        return Err(format!(
            "a {name} does not replace its pods when its template changes"
        ));
    }
    Ok(Box::leak(Box::new(Kind {
        group: group.to_owned().leak(),
        name: name.to_owned().leak(),
        origin: Origin::Custom,
        template: format!("/{}", path.join("/")).leak(),
        inspect,
        ..Kind::USUAL
    })))
}

/// A kind that does not report these fields must not look as if it never finished.
fn inspect(object: &Value, facts: &mut Facts) {
    let status = &object["status"];
    facts.observed |= status["observedGeneration"].is_null();
    if status["updatedReplicas"].is_null() {
        // Without this count, a finished rollout cannot be told from one that has not begun.
        (facts.stale, facts.ready) = (0, 0);
        facts.uncounted = true;
    }
}
