//! Making a CA, issuing from it, and the PEM forms in which it is shared.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject};
use time::OffsetDateTime;

/// An API server whose clock is this far behind ours still accepts a new certificate.
const BACKDATE: Duration = Duration::from_hours(1);

pub type Certificate = CertificateDer<'static>;

/// A CA with its key. Not `Debug`, so that the key cannot reach a log.
#[derive(Clone)]
pub struct Ca {
    pub certificate: Certificate,
    pub key_pem: String,
    pub expires: Timestamp,
}

impl Ca {
    pub fn generate(now: Timestamp, lifetime: Duration) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(
            DnType::CommonName,
            format!("restamp webhook CA {}", now.as_millisecond()),
        );
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        set_validity(&mut params, now, now.checked_add(lifetime)?)?;
        let key = KeyPair::generate()?;
        Self::parse(
            params.self_signed(&key)?.pem().as_bytes(),
            key.serialize_pem().as_bytes(),
        )
    }

    /// No error quotes its input.
    pub fn parse(certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self> {
        let certificate = Certificate::from_pem_slice(certificate_pem)
            .ok()
            .context("its certificate is not PEM")?;
        let (_, fields) = x509_parser::parse_x509_certificate(&certificate)
            .ok()
            .context("its certificate is damaged")?;
        let key_pem = String::from_utf8_lossy(key_pem).into_owned();
        let key = KeyPair::from_pem(&key_pem)
            .ok()
            .context("its key is not a PKCS #8 key in PEM")?;
        ensure!(fields.is_ca(), "its certificate is not a CA's");
        ensure!(
            *fields.public_key().subject_public_key.data == *key.public_key_raw(),
            "its key is not its certificate's"
        );
        let expires = Timestamp::from_second(fields.validity().not_after.timestamp())?;
        Ok(Self {
            certificate,
            key_pem,
            expires,
        })
    }

    /// A leaf that lasts as long as the CA. A shorter one would protect nothing: its holder has the CA's key too.
    pub fn issue(
        &self,
        names: &[String],
        now: Timestamp,
    ) -> Result<(Certificate, PrivateKeyDer<'static>)> {
        let mut params = CertificateParams::new(names)?;
        params
            .distinguished_name
            .push(DnType::CommonName, "restamp webhook");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        set_validity(&mut params, now, self.expires)?;
        let issuer =
            Issuer::from_ca_cert_der(&self.certificate, KeyPair::from_pem(&self.key_pem)?)?;
        let key = KeyPair::generate()?;
        Ok((
            params.signed_by(&key, &issuer)?.into(),
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        ))
    }
}

fn set_validity(params: &mut CertificateParams, now: Timestamp, until: Timestamp) -> Result<()> {
    params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second())? - BACKDATE;
    params.not_after = OffsetDateTime::from_unix_timestamp(until.as_second())?;
    Ok(())
}

/// The certificates in a bundle. Whatever else it holds is no use to the API server either.
pub fn from_pem(bundle: &[u8]) -> Vec<Certificate> {
    Certificate::pem_slice_iter(bundle)
        .map_while(Result::ok)
        .collect()
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let mut pem = String::new();
    for certificate in certificates {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    pem
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
    const DAY: Duration = Duration::from_hours(24);

    #[test]
    fn a_ca_survives_its_pem_form() {
        let ca = Ca::generate(NOW, DAY).unwrap();
        let pem = to_pem(std::slice::from_ref(&ca.certificate));
        let read = Ca::parse(pem.as_bytes(), ca.key_pem.as_bytes()).unwrap();
        assert_eq!(
            (&read.certificate, read.expires),
            (&ca.certificate, NOW + DAY)
        );
        assert_eq!(
            from_pem(format!("a comment\n{pem}{pem}").as_bytes()),
            [read.certificate, ca.certificate]
        );
    }

    #[test]
    fn an_unusable_ca_is_refused_without_quoting_it() {
        let (ca, other) = (
            Ca::generate(NOW, DAY).unwrap(),
            Ca::generate(NOW, DAY).unwrap(),
        );
        let pem = to_pem(std::slice::from_ref(&ca.certificate));
        let leaf = to_pem(&[ca.issue(&["a.b.svc".into()], NOW).unwrap().0]);
        for (certificate, key, expected) in [
            ("hunter2", ca.key_pem.as_str(), "its certificate is not PEM"),
            (&pem, "hunter2", "its key is not a PKCS #8 key in PEM"),
            (&pem, &other.key_pem, "its key is not its certificate's"),
            (&leaf, &ca.key_pem, "its certificate is not a CA's"),
        ] {
            let error = Ca::parse(certificate.as_bytes(), key.as_bytes())
                .err()
                .unwrap();
            assert_eq!(format!("{error:#}"), expected);
        }
    }
}
