//! Client certificates of X.509 version 1, which `openssl x509 -req` makes before OpenSSL 3.2.
//!
//! rustls can send one. But first it parses the certificate to compare it with the key, and its parser knows version 3
//! alone. It skips that for a key that does not tell its public half, so the comparison is made here instead.

use std::sync::Arc;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, ring::sign::any_supported_type},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{Signer, SigningKey},
};
use serde_json::{Value, json};

/// `provider`, for use as the process's default, which is what kube takes.
pub fn accepting_old_certificates(provider: CryptoProvider) -> CryptoProvider {
    CryptoProvider {
        key_provider: Box::leak(Box::new(Discreet(provider.key_provider))),
        ..provider
    }
}

/// A key that does not tell its public half, or what loads such keys.
#[derive(Debug)]
struct Discreet<T>(T);

impl KeyProvider for Discreet<&'static dyn KeyProvider> {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(Discreet(self.0.load_private_key(key)?)))
    }
}

impl SigningKey for Discreet<Arc<dyn SigningKey>> {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

/// The API server would only break the connection off. What cannot be read is left for kube to report.
pub fn check_pair(user: &AuthInfo) -> anyhow::Result<()> {
    ensure!(
        key_fits(&json!(user)) != Some(false),
        "the kubeconfig's client key is not that of its client certificate"
    );
    Ok(())
}

fn key_fits(user: &Value) -> Option<bool> {
    let pem = |field: &str| match user[format!("{field}-data")].as_str() {
        Some(data) => BASE64_STANDARD.decode(data).ok(),
        None => std::fs::read(user[field].as_str()?).ok(),
    };
    let der = CertificateDer::from_pem_slice(&pem("client-certificate")?).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    let key = any_supported_type(&PrivateKeyDer::from_pem_slice(&pem("client-key")?).ok()?).ok()?;
    Some(key.public_key()?.as_ref() == certificate.public_key().raw)
}
