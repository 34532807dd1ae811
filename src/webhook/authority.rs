//! Self-managed certificates. Replicas share a CA through a Secret and keep it in the registration's bundle. Each signs
//! a certificate of its own, in memory, so none has to lead.

mod pki;
mod rotation;
mod store;

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use self::{
    pki::{Ca, Certificate},
    rotation::Rotation,
    store::Store,
};
use super::Certificates;
use crate::{cluster::Cluster, policy::value::duration, runtime::Runtime, source::valid_name};

const PART: &str = "certificate";
const SHORTEST_LIFETIME: Duration = Duration::from_mins(1);
/// The pause after a lost race, and between tries at a first certificate.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[group(id = "authority")]
pub struct Args {
    /// Instead of reading files, manage a CA in this Secret, which must exist in the webhook's own namespace
    #[arg(long, env = "RESTAMP_TLS_SECRET", value_name = "NAME", value_parser = name, conflicts_with = "tls_cert")]
    tls_secret: Option<String>,

    /// With --tls-secret: the webhook configuration whose CA bundle to keep up to date
    #[arg(long, env = "RESTAMP_REGISTRATION", default_value = "restamp", value_name = "NAME", value_parser = name)]
    registration: String,

    /// With --tls-secret: how long a CA lasts; it is replaced after two thirds of this
    #[arg(long, env = "RESTAMP_CA_LIFETIME", default_value = "8760h", value_name = "DURATION", value_parser = lifetime)]
    ca_lifetime: Duration,
}

fn name(text: &str) -> Result<String, &'static str> {
    valid_name(text)
        .then(|| text.to_owned())
        .ok_or("that is not a valid name for an object")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|lifetime| *lifetime >= SHORTEST_LIFETIME)
        .ok_or_else(|| "the least is 1m".to_owned())
}

/// Called when no certificate files are given.
pub fn start(
    args: &Args,
    cluster: &Cluster,
    certificates: &Certificates,
    runtime: &Runtime,
) -> Result<()> {
    let secret = args
        .tls_secret
        .clone()
        .context("give --tls-cert and --tls-key, or --tls-secret")?;
    let authority = Authority {
        store: Store {
            cluster: cluster.clone(),
            secret,
            registration: args.registration.clone(),
        },
        rotation: Rotation::new(args.ca_lifetime),
        certificates: certificates.clone(),
        serving: None,
    };
    runtime.readiness.set(PART, Some("not made yet".to_owned()));
    tokio::spawn(authority.run(runtime.clone()));
    Ok(())
}

struct Authority {
    store: Store,
    rotation: Rotation,
    certificates: Certificates,
    /// The CA and the names of the certificate being served, and when it expires.
    serving: Option<(Certificate, Vec<String>, Timestamp)>,
}

impl Authority {
    async fn run(mut self, runtime: Runtime) {
        let (errors, mut reported) = (runtime.metrics.errors(PART), None);
        loop {
            let mut pause = self.rotation.round();
            match self.round().await {
                Ok(()) => {
                    runtime.readiness.set(PART, None);
                    reported = None;
                }
                Err(error) if store::lost_race(&error) => pause = RETRY,
                Err(error) => {
                    errors.inc();
                    let why = format!("{error:#}");
                    // A certificate that is still good keeps this replica in service.
                    if self
                        .serving
                        .as_ref()
                        .is_none_or(|(.., expires)| *expires <= Timestamp::now())
                    {
                        runtime.readiness.fail(PART, why);
                        pause = RETRY;
                    } else if reported.replace(why.clone()).as_ref() != Some(&why) {
                        tracing::warn!(
                            "cannot look after the certificate, which is still good: {why}"
                        );
                    }
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn round(&mut self) -> Result<()> {
        // In this order, a CA that another replica has just published is never mistaken for one to prune.
        let registration = self.store.read_registration().await?;
        let stored = self.stored_ca().await?;
        let bundle = self
            .rotation
            .bundle(&stored, &registration.published(), Timestamp::now());
        self.store.write_bundle(&registration, &bundle).await?;

        let now = Timestamp::now();
        let signer = self.rotation.signer(&stored, now);
        let wanted = Some((
            signer.certificate.clone(),
            registration.names.clone(),
            signer.expires,
        ));
        if self.serving != wanted {
            let (certificate, key) = signer
                .issue(&registration.names, now)
                .context("cannot issue a certificate")?;
            self.certificates.set(vec![certificate], key)?;
            tracing::info!(names = registration.names.join(","), expires = %signer.expires, "serving a new certificate");
            self.serving = wanted;
        }
        Ok(())
    }

    /// The CA in the Secret, after replacing it if need be.
    async fn stored_ca(&self) -> Result<Ca> {
        let (stored, now) = (self.store.read_secret().await?, Timestamp::now());
        let why = match &stored.ca {
            Some(Ok(ca)) if !self.rotation.is_due(ca, now) => return Ok(ca.clone()),
            Some(Ok(_)) => "the last was near its end".to_owned(),
            Some(Err(why)) => format!("the last was unusable: {why}"),
            None => "there was none".to_owned(),
        };
        let ca = Ca::generate(now, self.rotation.lifetime).context("cannot make a CA")?;
        self.store.write_secret(&stored, &ca).await?;
        tracing::info!(expires = %ca.expires, "made a CA: {why}");
        Ok(ca)
    }
}
