//! The serving certificate, which can be swapped while connections come in.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::{Context, anyhow};
use prometheus_client::metrics::gauge::Gauge;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    mount,
    runtime::{Metrics, provider},
};

#[derive(Clone, Debug, Default)]
pub struct Certificates {
    current: Arc<RwLock<Option<Arc<CertifiedKey>>>>,
    expiry: Gauge,
}

impl Certificates {
    /// Serves this pair from now on, unless it is no pair. Returns whether it is another than before.
    pub fn set(
        &self,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> anyhow::Result<bool> {
        let leaf = chain.first().context("there is no certificate")?;
        let expiry = x509_parser::parse_x509_certificate(leaf)?
            .1
            .validity()
            .not_after
            .timestamp();
        let pair = CertifiedKey::from_der(chain, key, &provider())?;
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        let differs = current
            .as_ref()
            .is_none_or(|current| current.cert != pair.cert);
        *current = Some(Arc::new(pair));
        self.expiry.set(expiry);
        Ok(differs)
    }

    pub(super) fn load(&self, certificate: &Path, key: &Path) -> anyhow::Result<bool> {
        let chain = read_certificates(certificate)?;
        let pem = std::fs::read(key).with_context(|| format!("cannot read {}", key.display()))?;
        // The parser's error may quote the key.
        let private = PrivateKeyDer::from_pem_slice(&pem)
            .map_err(|_| anyhow!("{} has no PEM private key", key.display()))?;
        self.set(chain, private).with_context(|| {
            format!(
                "{} and {} are no usable pair",
                certificate.display(),
                key.display()
            )
        })
    }

    /// Reloads the files whenever they may have changed. A bad pair leaves the old one in use.
    pub(super) async fn follow(self, certificate: PathBuf, key: PathBuf, metrics: Metrics) {
        let directories = [&certificate, &key]
            .map(|file| std::path::absolute(file).ok()?.parent().map(Path::to_owned));
        let mut hints = mount::Hints::shallow(directories.into_iter().flatten().collect());
        let (errors, mut problem) = (metrics.errors("certificate"), None);
        loop {
            let loaded = self
                .load(&certificate, &key)
                .map_err(|error| format!("{error:#}"));
            match &loaded {
                Ok(true) => tracing::info!("serving a new certificate"),
                Err(why) if problem.as_ref() != Some(why) => {
                    errors.inc();
                    tracing::warn!("keeping the old certificate: {why}");
                }
                _ => {}
            }
            problem = loaded.err();
            hints.next().await;
        }
    }

    pub(super) fn report(&self, metrics: &Metrics) {
        metrics.register(
            "restamp_certificate_expiry_timestamp_seconds",
            "When the serving certificate expires",
            self.expiry.clone(),
        );
    }

    pub(super) fn acceptor(&self, client_ca: Option<&Path>) -> anyhow::Result<TlsAcceptor> {
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(file) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(read_certificates(file)?);
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
                    .build()
                    .with_context(|| format!("{} has no usable CA", file.display()))?
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(self.clone()));
        // The API server calls a Service over HTTP/1.1, so that is all that is offered.
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

fn read_certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let chain = CertificateDer::pem_slice_iter(&pem)
        .collect::<Result<Vec<_>, _>>()
        .ok();
    chain
        .filter(|chain| !chain.is_empty())
        .with_context(|| format!("{} has no PEM certificate", file.display()))
}
