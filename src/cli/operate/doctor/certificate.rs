//! Whether the API server will go on trusting the webhook.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::{
    pods::Component,
    report::{Check, Finding},
};
use crate::{
    cluster::{Cluster, Resource},
    workload::json::items,
};

const CERTIFICATE: Check = Check("certificate");
const SOON: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Who renews the certificate.
#[derive(Clone, Copy)]
enum Issuer {
    Webhook,
    CertManager,
    User,
}

impl Issuer {
    fn remedy(self) -> &'static str {
        match self {
            Self::Webhook => "the webhook renews this by itself; its log says why it has not",
            Self::CertManager => {
                "see why cert-manager has not issued or injected it: kubectl describe certificates -A"
            }
            Self::User => "issue a new one with certs/own-ca/issue, or with whatever made this one",
        }
    }
}

/// `server` is the webhook's Deployment, if it could be seen.
pub async fn check(
    cluster: &Cluster,
    registration: &Value,
    server: Option<&Component>,
    now: Timestamp,
) -> Vec<Finding> {
    let mounted = server.and_then(|server| Some((&server.namespace, server.tls_secret.as_ref()?)));
    let issuer = match mounted {
        _ if registration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
            .is_string() =>
        {
            Issuer::CertManager
        }
        Some(_) => Issuer::User,
        None => Issuer::Webhook,
    };
    let bundles = items(&registration["webhooks"])
        .map(|hook| bundle(&decode(&hook["clientConfig"]["caBundle"]), issuer, now));
    let mut findings = Vec::from_iter(bundles.max_by_key(|finding| finding.level));
    if let Some((namespace, name)) = mounted {
        findings.push(
            match cluster.get(&Resource::SECRETS.one(namespace, name)).await {
                Ok(secret) => chain(
                    name,
                    &decode(&secret.unwrap_or_default()["data"]["tls.crt"]),
                    issuer,
                    now,
                ),
                Err(error) => CERTIFICATE.unknown(&format!("get secret/{name}"), &error),
            },
        );
    }
    findings
}

fn decode(field: &Value) -> Vec<u8> {
    BASE64_STANDARD
        .decode(field.as_str().unwrap_or_default())
        .unwrap_or_default()
}

/// Judges a CA bundle, which lasts as long as its newest certificate.
fn bundle(pem: &[u8], issuer: Issuer, now: Timestamp) -> Finding {
    judge("the CA bundle", expiries(pem).max(), issuer, now)
}

/// Judges a serving chain, which lasts as long as its oldest certificate.
fn chain(secret: &str, pem: &[u8], issuer: Issuer, now: Timestamp) -> Finding {
    judge(
        &format!("secret/{secret}"),
        expiries(pem).min(),
        issuer,
        now,
    )
}

fn expiries(pem: &[u8]) -> impl Iterator<Item = Timestamp> {
    CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .filter_map(|der| {
            let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
            Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
        })
}

fn judge(what: &str, expiry: Option<Timestamp>, issuer: Issuer, now: Timestamp) -> Finding {
    match expiry {
        None => CERTIFICATE.problem(format!("{what} holds no certificate"), issuer.remedy()),
        Some(expiry) if expiry <= now => {
            CERTIFICATE.problem(format!("{what} expired at {expiry}"), issuer.remedy())
        }
        Some(expiry) if expiry.duration_since(now) < SOON => {
            CERTIFICATE.warning(format!("{what} expires soon, at {expiry}"), issuer.remedy())
        }
        Some(expiry) => CERTIFICATE.ok(format!("{what} is valid until {}", expiry.strftime("%F"))),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::report::Level, *};

    fn lasting_until(year: i32, month: u8, day: u8) -> String {
        let mut params = rcgen::CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(year, month, day);
        params
            .self_signed(&rcgen::KeyPair::generate().unwrap())
            .unwrap()
            .pem()
    }

    #[test]
    fn a_bundle_needs_one_good_certificate_and_a_chain_needs_all() {
        let now = "2030-06-01T00:00:00Z".parse().unwrap();
        let [expired, soon, good] =
            [(2030, 5, 31), (2030, 6, 14), (2030, 6, 16)].map(|(y, m, d)| lasting_until(y, m, d));
        for (pem, as_bundle, as_chain) in [
            (String::new(), Level::Problem, Level::Problem),
            (soon, Level::Warning, Level::Warning),
            (expired + &good, Level::Ok, Level::Problem),
            (good, Level::Ok, Level::Ok),
        ] {
            assert_eq!(bundle(pem.as_bytes(), Issuer::User, now).level, as_bundle);
            assert_eq!(
                chain("tls", pem.as_bytes(), Issuer::User, now).level,
                as_chain
            );
        }
    }
}
