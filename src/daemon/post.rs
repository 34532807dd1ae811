//! One HTTP POST, directly or through a proxy. A URL is a credential here, so no error or log line ever holds one.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, header, response::Parts};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::{
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};
use jiff::Timestamp;
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinSet,
};
use tokio_rustls::TlsConnector;

const MAX_REPLY: usize = 4096;
/// Teams' older connectors report throttling in the body of a 200.
const TEAMS_THROTTLED: &str = "returned HTTP error 429";

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Target {
    url: Uri,
    authorization: Option<HeaderValue>,
    proxy: Option<Intercept>,
    /// A file of the authorities to trust, in place of the system's.
    roots: Option<PathBuf>,
}

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl Target {
    /// Without a `proxy`, the usual environment variables choose one.
    pub fn new(url: &str, proxy: Option<&str>) -> Result<Self> {
        let web =
            |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && !host(url).is_empty();
        let url: Uri = url
            .trim()
            .parse()
            .ok()
            .filter(web)
            .context("it is not an http:// or https:// URL")?;
        let proxy = match proxy.map(str::trim) {
            Some(proxy) => Some(
                Matcher::builder()
                    .all(proxy)
                    .build()
                    .intercept(&url)
                    .context("its proxy is not a URL")?,
            ),
            None => Matcher::from_env().intercept(&url),
        };
        ensure!(
            proxy.as_ref().is_none_or(|proxy| web(proxy.uri())),
            "its proxy must be an http:// or https:// one"
        );
        // The proxy parser is what turns `user:password@` into a header.
        let itself = Matcher::builder()
            .all(url.to_string())
            .build()
            .intercept(&url);
        Ok(Self {
            authorization: itself.and_then(|itself| itself.basic_auth().cloned()),
            url,
            proxy,
            roots: None,
        })
    }

    #[must_use]
    pub fn trusting(self, roots: Option<PathBuf>) -> Self {
        Self { roots, ..self }
    }

    /// Posts a notification.
    pub async fn post(&self, content_type: &str, body: Bytes) -> Result<Reply> {
        let headers = [(header::CONTENT_TYPE, content_type.parse()?)];
        let (head, body) = self
            .send(headers.into_iter().collect(), body, MAX_REPLY)
            .await?;
        let throttled =
            body.is_some_and(|body| String::from_utf8_lossy(&body).contains(TEAMS_THROTTLED));
        let retry_after = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok());
        Ok(Reply {
            status: if throttled {
                StatusCode::TOO_MANY_REQUESTS
            } else {
                head.status
            },
            retry_after: retry_after.and_then(|text| wait_for(text, Timestamp::now())),
        })
    }

    /// The reply has no body if that broke off, or is longer than `limit`. A redirect is returned, never followed.
    /// Dropping the future closes the connection.
    pub async fn send(
        &self,
        headers: HeaderMap,
        body: Bytes,
        limit: usize,
    ) -> Result<(Parts, Option<Bytes>)> {
        let mut connections = JoinSet::new();
        let first = self.proxy.as_ref().map_or(&self.url, Intercept::uri);
        let stream = TcpStream::connect((host(first), port(first)))
            .await
            .context("connecting")?;
        let roots = self.roots.clone().filter(|_| self.proxy.is_none());
        let mut stream = secure(first, Box::new(stream), roots).await?;

        let name = self.url.host().unwrap_or_default();
        let authority = self
            .url
            .port()
            .map_or(name.to_owned(), |port| format!("{name}:{port}"));
        let query = self
            .url
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let mut path = format!("{}{query}", self.url.path());
        let mut request = Request::builder()
            .method("POST")
            .header(header::HOST, &authority);
        let credentials = self.proxy.as_ref().and_then(Intercept::basic_auth);
        let for_proxy = |request: http::request::Builder| {
            credentials.into_iter().fold(request, |request, value| {
                request.header(header::PROXY_AUTHORIZATION, value)
            })
        };
        if self.proxy.is_some() && encrypted(&self.url) {
            let address = format!("{name}:{}", port(&self.url));
            let connect = for_proxy(Request::connect(&address).header(header::HOST, &address))
                .body(Full::default())?;
            let answer = exchange(stream, connect, &mut connections).await?;
            ensure!(
                answer.status().is_success(),
                "the proxy answered {}",
                answer.status()
            );
            stream = secure(
                &self.url,
                Box::new(TokioIo::new(hyper::upgrade::on(answer).await?)),
                self.roots.clone(),
            )
            .await?;
        } else if self.proxy.is_some() {
            (request, path) = (for_proxy(request), format!("http://{authority}{path}"));
        }
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let agent = concat!("restamp/", env!("CARGO_PKG_VERSION"));
        let mut request = request
            .uri(path)
            .header(header::USER_AGENT, agent)
            .body(Full::new(body))?;
        request.headers_mut().extend(headers);
        let (head, body) = exchange(stream, request, &mut connections)
            .await?
            .into_parts();
        let body = Limited::new(body, limit).collect().await;
        Ok((head, body.ok().map(http_body_util::Collected::to_bytes)))
    }
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: Request<Full<Bytes>>,
    connections: &mut JoinSet<hyper::Result<()>>,
) -> Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    connections.spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

/// Adds TLS if `url` asks for it. The roots are read each time, which keeps them out of an idle daemon's memory.
async fn secure(
    url: &Uri,
    stream: Box<dyn Stream>,
    file: Option<PathBuf>,
) -> Result<Box<dyn Stream>> {
    if !encrypted(url) {
        return Ok(stream);
    }
    let mut roots = RootCertStore::empty();
    let load = move || match file {
        Some(file) => rustls_native_certs::load_certs_from_paths(Some(&file), None),
        None => rustls_native_certs::load_native_certs(),
    };
    roots.add_parsable_certificates(tokio::task::spawn_blocking(load).await?.certs);
    if roots.is_empty() {
        bail!("there are no CA certificates; name a file of them in SSL_CERT_FILE");
    }
    let config = ClientConfig::builder_with_provider(crate::runtime::provider())
        .with_safe_default_protocol_versions()?;
    let connector = TlsConnector::from(Arc::new(
        config.with_root_certificates(roots).with_no_client_auth(),
    ));
    Ok(Box::new(
        connector
            .connect(ServerName::try_from(host(url).to_owned())?, stream)
            .await
            .context("TLS")?,
    ))
}

fn encrypted(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// Without the brackets of an IPv6 address.
fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16()
        .unwrap_or(if encrypted(url) { 443 } else { 80 })
}

/// `Retry-After` is a number of seconds or a date.
fn wait_for(text: &str, now: Timestamp) -> Option<Duration> {
    text.trim()
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| {
            let at = jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(text)
                .ok()?;
            Some(at.duration_since(now).try_into().unwrap_or_default())
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |text| {
            wait_for(text, "2026-01-01T00:00:00Z".parse().unwrap()).map(|wait| wait.as_secs())
        };
        assert_eq!(wait("7"), Some(7));
        assert_eq!(wait("Thu, 01 Jan 2026 00:01:00 GMT"), Some(60));
        assert_eq!(wait("Wed, 31 Dec 2025 00:00:00 GMT"), Some(0));
        assert_eq!(wait("soon"), None);
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for (url, proxy) in [
            ("ftp://h/token", None),
            ("token", None),
            ("http://h/to ken", None),
            ("http://h/", Some("socks5://token@h")),
        ] {
            let error = format!("{:#}", Target::new(url, proxy).err().unwrap());
            assert!(!error.contains("ken"), "{error}");
        }
    }
}
