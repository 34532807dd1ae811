//! A blocking HTTP client for one server.

use std::io::{BufRead, BufReader};

use anyhow::Result;
use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::{pki, wait};

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    base: String,
    token: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    /// The `Warning` headers, which is how an admission webhook's warnings reach a user.
    pub warnings: Vec<String>,
}

impl Client {
    /// A client for `base`, such as `https://127.0.0.1:6443`, that trusts the authority in `ca_pem`.
    pub fn new(base: impl Into<String>, ca_pem: Option<&str>) -> Self {
        let roots =
            ca_pem.map(|pem| Certificate::from_pem(pem.as_bytes()).expect("a PEM certificate"));
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(pki::provider())
            .root_certs(RootCerts::new_with_certs(roots.as_slice()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            .timeout_recv_response(Some(wait::patience()))
            .timeout_recv_body(Some(wait::patience()));
        Self {
            agent: config.build().new_agent(),
            base: base.into(),
            token: None,
        }
    }

    #[must_use]
    pub fn with_token(self, token: &str) -> Self {
        Self {
            token: Some(token.into()),
            ..self
        }
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        self.send("GET", path, "application/json", b"")
    }

    fn request(&self, method: &str, path: &str) -> ureq::http::request::Builder {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base));
        self.token.iter().fold(request, |request, token| {
            request.header("Authorization", format!("Bearer {token}"))
        })
    }

    /// The lines of a response that stays open, such as a watch.
    pub fn lines(&self, path: &str) -> Result<impl Iterator<Item = String> + Send + use<>> {
        let request = self
            .agent
            .configure_request(self.request("GET", path).body(())?);
        let response = self.agent.run(
            request
                .timeout_recv_response(None)
                .timeout_recv_body(None)
                .build(),
        )?;
        anyhow::ensure!(
            response.status().is_success(),
            "GET {path}: {}",
            response.status()
        );
        Ok(BufReader::new(response.into_body().into_reader())
            .lines()
            .map_while(Result::ok))
    }

    /// Any answer is `Ok`, whatever its status.
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &[u8]) -> Result<Reply> {
        let request = self.request(method, path);
        let mut response = match method {
            "GET" => self.agent.run(request.body(())?)?,
            _ => self
                .agent
                .run(request.header("Content-Type", content_type).body(body)?)?,
        };
        let warnings = response.headers().get_all("warning").iter();
        let warnings = warnings
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
            .collect();
        let body = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_string()?;
        Ok(Reply {
            status: response.status().as_u16(),
            body,
            warnings,
        })
    }
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body of a successful reply.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.is_success(), "HTTP {}: {}", self.status, self.body);
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }

    /// Whether one warning contains all these words.
    pub fn warns(&self, words: &[&str]) -> bool {
        self.warnings
            .iter()
            .any(|warning| words.iter().all(|word| warning.contains(word)))
    }
}
