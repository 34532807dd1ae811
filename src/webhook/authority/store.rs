//! The two objects that replicas share: the Secret with the CA, and the registration with its bundle.
//!
//! Writes carry the `resourceVersion` that was read, so of two replicas that race, one wins and the other reads again.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::pki::{self, Ca, Certificate};
use crate::{
    cluster::{self, Cluster, Resource},
    workload::{MANAGER, json::items},
};

const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";

pub struct Store {
    pub cluster: Cluster,
    pub secret: String,
    pub registration: String,
}

/// The Secret as it was read.
pub struct Stored {
    /// `None` if the Secret is empty.
    pub ca: Option<Result<Ca>>,
    version: Value,
}

/// The registration as it was read.
pub struct Registration {
    /// The hosts that the API server calls, which a certificate must name.
    pub names: Vec<String>,
    object: Value,
}

impl Store {
    fn secret_path(&self) -> String {
        Resource::SECRETS.one(self.cluster.default_namespace(), &self.secret)
    }

    pub async fn read_secret(&self) -> Result<Stored> {
        let name = &self.secret;
        let secret = self
            .cluster
            .get(&self.secret_path())
            .await
            .with_context(|| format!("cannot get secret/{name}"))?;
        let secret = secret.with_context(|| {
            format!("secret/{name} does not exist; create it empty, to hold the CA")
        })?;
        let data = &secret["data"];
        let ca = data
            .get(CERTIFICATE)
            .map(|certificate| Ca::parse(&decode(certificate), &decode(&data[KEY])));
        Ok(Stored {
            ca,
            version: secret["metadata"]["resourceVersion"].clone(),
        })
    }

    pub async fn write_secret(&self, read: &Stored, ca: &Ca) -> Result<()> {
        let certificate =
            BASE64_STANDARD.encode(pki::to_pem(std::slice::from_ref(&ca.certificate)));
        let data = json!({ CERTIFICATE: certificate, KEY: BASE64_STANDARD.encode(&ca.key_pem) });
        let patch = json!({ "metadata": { "resourceVersion": read.version }, "data": data });
        let written = self
            .cluster
            .merge_patch(&self.secret_path(), &patch, MANAGER)
            .await;
        written
            .map(drop)
            .with_context(|| format!("cannot patch secret/{}", self.secret))
    }

    pub async fn read_registration(&self) -> Result<Registration> {
        let what = format!("mutatingwebhookconfiguration/{}", self.registration);
        let object = self
            .cluster
            .get(&Resource::REGISTRATIONS.global(&self.registration))
            .await;
        let object = object.with_context(|| format!("cannot get {what}"))?;
        let object = object.with_context(|| format!("{what} does not exist"))?;
        let names: BTreeSet<_> = items(&object["webhooks"])
            .filter_map(|hook| host(&hook["clientConfig"]))
            .collect();
        ensure!(
            !names.is_empty(),
            "{what} has no webhook to make a certificate for"
        );
        Ok(Registration {
            names: names.into_iter().collect(),
            object,
        })
    }

    /// Gives every webhook this bundle, unless they all have it.
    pub async fn write_bundle(&self, read: &Registration, bundle: &[Certificate]) -> Result<()> {
        if read.bundles().all(|published| published == bundle) {
            return Ok(());
        }
        let mut webhooks = read.object["webhooks"].clone();
        for webhook in webhooks.as_array_mut().into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] =
                BASE64_STANDARD.encode(pki::to_pem(bundle)).into();
        }
        let version = &read.object["metadata"]["resourceVersion"];
        let patch = json!({ "metadata": { "resourceVersion": version }, "webhooks": webhooks });
        let written = self
            .cluster
            .merge_patch(
                &Resource::REGISTRATIONS.global(&self.registration),
                &patch,
                MANAGER,
            )
            .await;
        written.with_context(|| {
            format!(
                "cannot patch mutatingwebhookconfiguration/{}",
                self.registration
            )
        })?;
        tracing::info!(authorities = bundle.len(), "published the CA bundle");
        Ok(())
    }
}

impl Registration {
    fn bundles(&self) -> impl Iterator<Item = Vec<Certificate>> {
        items(&self.object["webhooks"])
            .map(|webhook| pki::from_pem(&decode(&webhook["clientConfig"]["caBundle"])))
    }

    /// Every CA that some webhook trusts.
    pub fn published(&self) -> Vec<Certificate> {
        let mut all = Vec::new();
        for certificate in self.bundles().flatten() {
            if !all.contains(&certificate) {
                all.push(certificate);
            }
        }
        all
    }
}

/// Whether another replica wrote first.
pub fn lost_race(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(cluster::Error::is_conflict)
}

fn decode(field: &Value) -> Vec<u8> {
    field
        .as_str()
        .and_then(|text| BASE64_STANDARD.decode(text).ok())
        .unwrap_or_default()
}

fn host(config: &Value) -> Option<String> {
    if let Some(service) = config.get("service") {
        return Some(format!(
            "{}.{}.svc",
            service["name"].as_str()?,
            service["namespace"].as_str()?
        ));
    }
    let url: http::Uri = config["url"].as_str()?.parse().ok()?;
    Some(url.host()?.trim_matches(['[', ']']).to_owned())
}
