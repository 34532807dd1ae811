//! One server-side apply, with its precondition and its conflicts.

use std::time::Duration;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    fields::{self, MANAGER},
    item::Item,
};
use crate::cluster::{Cluster, Error, Result};

/// Older than any object. An apply that names a version conflicts with any other, yet still creates what is absent,
/// and unlike a create it leaves the fields to be removed by a later apply.
const NO_VERSION: &str = "1";
const ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// What an object must be for a write to go ahead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Expect {
    #[serde(skip)]
    Anything,
    Absent,
    Version {
        uid: String,
        resource_version: String,
    },
}

impl Expect {
    #[expect(clippy::ref_option, reason = "it is mapped over the result of a read")]
    pub fn of(live: &Option<Value>) -> Self {
        live.as_ref().map_or(Self::Absent, Self::version)
    }

    fn version(object: &Value) -> Self {
        let text = |field: &str| {
            object["metadata"][field]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        Self::Version {
            uid: text("uid"),
            resource_version: text("resourceVersion"),
        }
    }

    pub fn check(&self, live: Option<&Value>) -> Result<(), String> {
        match (self, live) {
            (Self::Absent, Some(_)) => Err("it already exists".to_owned()),
            (Self::Version { .. }, None) => Err("it has been deleted since the preview".to_owned()),
            (Self::Version { .. }, Some(live)) if *self != Self::version(live) => {
                Err("it has changed since the preview".to_owned())
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub item: &'a Item,
    pub expect: &'a Expect,
    pub force: bool,
    pub dry_run: bool,
}

impl Request<'_> {
    /// Returns the object, and the API server's warnings.
    pub async fn send(self, cluster: &Cluster) -> Result<(Value, Vec<String>)> {
        for attempt in 1..ATTEMPTS {
            match self.reclaiming(cluster).await {
                // A CRD that was written a moment ago is not served yet.
                Err(error)
                    if error.is_not_found() && self.item.with_definition && !self.dry_run => {}
                Err(error) if error.code() == Some(429) => {}
                Err(error) if is_stale(&error) && *self.expect == Expect::Anything => {}
                result => return result,
            }
            tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(attempt)).await;
        }
        self.reclaiming(cluster).await
    }

    /// Forces a conflict only if a forced dry run takes nothing from anyone but restamp, and only at that version.
    async fn reclaiming(self, cluster: &Cluster) -> Result<(Value, Vec<String>)> {
        let conflict = match self.once(cluster).await {
            Err(error) if is_field_conflict(&error) => error,
            result => return result,
        };
        let Ok(Some(live)) = cluster.get(&self.item.path).await else {
            return Err(conflict);
        };
        let version = Expect::version(&live);
        let expect = if *self.expect == Expect::Anything {
            &version
        } else {
            self.expect
        };
        let forced = Request {
            expect,
            force: true,
            ..self
        };
        let trial = Request {
            dry_run: true,
            ..forced
        }
        .once(cluster)
        .await?;
        if fields::takes_from_others(&live, &trial.0) {
            return Err(conflict);
        }
        if self.dry_run {
            Ok(trial)
        } else {
            forced.once(cluster).await
        }
    }

    async fn once(self, cluster: &Cluster) -> Result<(Value, Vec<String>)> {
        let mut body = self.item.manifest.clone();
        let metadata = &mut body["metadata"];
        match self.expect {
            Expect::Anything => {}
            Expect::Absent => metadata["resourceVersion"] = NO_VERSION.into(),
            // The UID keeps it from being created again, should it have been deleted.
            Expect::Version {
                uid,
                resource_version,
            } => {
                (metadata["uid"], metadata["resourceVersion"]) =
                    (uid.as_str().into(), resource_version.as_str().into());
            }
        }
        let (force, dry_run) = (self.force, if self.dry_run { "&dryRun=All" } else { "" });
        let path = format!(
            "{}?fieldManager={MANAGER}&fieldValidation=Strict&force={force}{dry_run}",
            self.item.path
        );
        cluster
            .call(
                Method::PATCH,
                &path,
                Some(("application/apply-patch+yaml", &body)),
            )
            .await
    }
}

fn is_field_conflict(error: &Error) -> bool {
    error.is_conflict() && error.to_string().starts_with("Apply failed")
}

fn is_stale(error: &Error) -> bool {
    error.is_conflict() && !is_field_conflict(error)
}

/// Whether the write surely did not happen. A timeout in etcd is a 500 too, and its write may still be committed.
pub fn is_refusal(error: &Error) -> bool {
    let before_storage = [
        "failed calling webhook",
        "failed to create typed patch object",
    ];
    match error.code() {
        Some(500..) => before_storage
            .iter()
            .any(|words| error.to_string().contains(words)),
        code => code.is_some(),
    }
}

pub fn explain(error: &Error) -> String {
    if is_field_conflict(error) {
        format!(
            "{}; --force-conflicts takes these fields over",
            error.to_string().replace("\n- ", " ").replace('\n', "; ")
        )
    } else if is_stale(error) {
        format!("it was created or changed meanwhile: {error}")
    } else {
        error.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_may_have_been_stored_is_no_refusal() {
        let refused = |code, text: &str| {
            is_refusal(&Error::Api {
                code,
                reason: String::new(),
                message: text.into(),
            })
        };
        assert!(
            refused(422, "invalid")
                && refused(500, "Internal error occurred: failed calling webhook")
        );
        assert!(
            !refused(500, "etcdserver: request timed out")
                && !refused(504, "")
                && !is_refusal(&Error::Timeout)
        );
    }
}
