//! Throwaway certificates for servers on loopback.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::scratch;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(
            DnType::CommonName,
            format!("test authority {}", scratch::serial()),
        );
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("signing a CA certificate"))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A new identity for `127.0.0.1`, `::1` and `localhost`.
    pub fn issue(&self) -> Identity {
        let params = CertificateParams::new(["127.0.0.1".into(), "::1".into(), "localhost".into()])
            .expect("valid names");
        let key = new_key();
        let cert = params
            .signed_by(&key, &self.0)
            .expect("signing a certificate");
        Identity {
            cert: cert.pem(),
            key: key.serialize_pem(),
        }
    }

    /// An administrator's identity, whose certificate is of X.509 version 1, as older OpenSSL makes them.
    pub fn issue_version_1(&self) -> Identity {
        let (mut params, key) = (CertificateParams::default(), new_key());
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        let modern = params
            .signed_by(&key, &self.0)
            .expect("signing a certificate");
        // rcgen makes only version 3. One without extensions becomes version 1 by losing its first field.
        let (signed, rest) = first_value(first_value(modern.der()).0);
        let signed = encode(SEQUENCE, first_value(signed).1);
        let algorithm = encode(SEQUENCE, first_value(rest).0);
        let signature = self.0.key().sign(&signed).expect("signing a certificate");
        let signature = encode(BIT_STRING, &[&[0], &signature[..]].concat());
        let der = encode(SEQUENCE, &[signed, algorithm, signature].concat());
        let lines: Vec<_> = der
            .chunks(48)
            .map(|line| BASE64_STANDARD.encode(line))
            .collect();
        Identity {
            cert: format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                lines.join("\n")
            ),
            key: key.serialize_pem(),
        }
    }

    /// TLS settings for a client that trusts this authority alone.
    pub fn client_config(&self, client: Option<&Identity>) -> rustls::ClientConfig {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(self.0.der().clone())
            .expect("a valid CA certificate");
        let builder = rustls::ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions();
        let builder = builder.expect("TLS versions").with_root_certificates(roots);
        match client {
            Some(client) => builder
                .with_client_auth_cert(vec![client.der()], client.key_der())
                .expect("a pair"),
            None => builder.with_no_client_auth(),
        }
    }
}

impl Identity {
    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.cert.as_bytes()).expect("a PEM certificate")
    }

    fn key_der(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a PEM key")
    }

    pub fn server_config(&self) -> rustls::ServerConfig {
        let key = self.key_der();
        let builder = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions();
        builder
            .expect("TLS versions")
            .with_no_client_auth()
            .with_single_cert(vec![self.der()], key)
            .expect("a pair")
    }
}

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;

/// The content of the first DER value, and what follows that value.
fn first_value(der: &[u8]) -> (&[u8], &[u8]) {
    let (length, start) = match der[1] {
        0x81 => (der[2].into(), 3),
        0x82 => (u16::from_be_bytes([der[2], der[3]]), 4),
        short => (short.into(), 2),
    };
    der[start..].split_at(length.into())
}

fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(content.len())
        .expect("a short value")
        .to_be_bytes()
    {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], content].concat()
}

pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate().expect("generating a key")
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, which loopback tests do not need"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
