//! Throwaway certificates for servers on loopback.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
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

    /// A new identity for `127.0.0.1` and `localhost`.
    pub fn issue(&self) -> Identity {
        let params =
            CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).expect("valid names");
        let key = new_key();
        let cert = params
            .signed_by(&key, &self.0)
            .expect("signing a certificate");
        Identity {
            cert: cert.pem(),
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
