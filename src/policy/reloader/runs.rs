//! Recognising a Job that Reloader started for a change, so that a change during a cut-over does not run it twice.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::Value;

use crate::{
    source::{SourceId, SourceKind, hex},
    workload::json::items,
};

const LAST_RELOADED: &str = "reloader.stakater.com/last-reloaded-from";

/// Whether Reloader made `job` for the content that `source`, the object named by `id`, has now.
pub fn ran_with(job: &Value, id: &SourceId, source: &Value) -> bool {
    let (template, hash) = (&job["spec"]["template"], hash(id.kind(), source));
    let kind = id.kind().name().to_uppercase();
    let words: Vec<_> = id
        .name()
        .split(['-', '.'])
        .filter(|word| !word.is_empty())
        .collect();
    let variable = format!("STAKATER_{}_{kind}", words.join("_").to_uppercase());
    let mut variables =
        items(&template["spec"]["containers"]).flat_map(|container| items(&container["env"]));
    let note = template["metadata"]["annotations"][LAST_RELOADED].as_str();
    let note: Value = note
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    variables.any(|set| set["name"] == variable && set["value"] == hash)
        || (note["type"] == kind && note["name"] == id.name() && note["hash"] == hash)
}

/// Reloader's hash of a ConfigMap or Secret. It is only ever compared, never stored.
fn hash(kind: SourceKind, source: &Value) -> String {
    let entries = ["data", "binaryData"]
        .into_iter()
        .filter_map(|field| source[field].as_object())
        .flatten();
    let mut pairs: Vec<_> = entries
        .map(|(key, value)| {
            let text = value.as_str().unwrap_or_default();
            let decoded = (kind == SourceKind::Secret)
                .then(|| BASE64_STANDARD.decode(text).ok())
                .flatten();
            [
                key.as_bytes(),
                b"=",
                decoded.as_deref().unwrap_or(text.as_bytes()),
            ]
            .concat()
        })
        .collect();
    pairs.sort();
    hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, &pairs.join(&b';')).as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hashes_as_reloader_does() {
        let of = |kind, source| hash(kind, &source);
        assert_eq!(
            of(SourceKind::ConfigMap, json!({})),
            "da39a3ee5e6b4b0d3255bfef95601890afd80709"
        );
        let dotted = json!({"data": {"a": "1", "a.b": "2"}});
        assert_eq!(
            of(SourceKind::ConfigMap, dotted),
            "499daa6d70eb53ada0bb7346397120ffefcda5c3"
        );
        let binary = json!({"data": {"k": "v"}, "binaryData": {"bin": "AAE="}});
        assert_eq!(
            of(SourceKind::ConfigMap, binary),
            "bf283deb9c93083903f3eb14a70bcaeb55717778"
        );
        let secret = json!({"data": {"a": "MQ==", "b": "Mg=="}});
        assert_eq!(
            of(SourceKind::Secret, secret),
            "f83e99e324ba68ccc373a58ef1eb42f8ab88646a"
        );
    }

    #[test]
    fn knows_a_run_by_either_of_reloaders_marks() {
        let (id, source) = (
            "configmap/my-app.conf".parse().unwrap(),
            json!({"data": {"a": "1", "b": "2"}}),
        );
        let hash = "f83e99e324ba68ccc373a58ef1eb42f8ab88646a";
        let variable = json!({"spec": {"containers": [{"env": [{"name": "STAKATER_MY_APP_CONF_CONFIGMAP", "value": hash}]}]}});
        let note = json!({"type": "CONFIGMAP", "name": "my-app.conf", "hash": hash}).to_string();
        for template in [
            variable,
            json!({"metadata": {"annotations": {LAST_RELOADED: note}}}),
        ] {
            let job = json!({"spec": {"template": template}});
            assert!(ran_with(&job, &id, &source));
            assert!(!ran_with(&job, &id, &json!({"data": {"a": "later"}})));
            assert!(!ran_with(
                &job,
                &"configmap/other".parse().unwrap(),
                &source
            ));
        }
    }
}
