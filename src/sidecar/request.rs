//! The request that tells an app to reload, with the credentials that its files hold at that moment.

use std::{collections::BTreeMap, fs};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Request, header};

use super::tls;
use crate::{
    cluster::sidecars,
    reload::{Access, Credential, Endpoint},
};

/// The most that a Secret can hold.
const MAX_FILE: u64 = 1 << 20;

/// The content of each file. It has no `Debug`, so that it cannot reach a log.
#[derive(PartialEq, Eq)]
pub struct Credentials(BTreeMap<Credential, Vec<u8>>);

impl Credentials {
    fn read(access: &Access) -> Result<Self, String> {
        let mut contents = BTreeMap::new();
        for (file, path) in &access.files {
            let content = read(path).map_err(|error| format!("{file} cannot be read: {error}"))?;
            if content.trim_ascii().is_empty() {
                return Err(format!("{file} is empty"));
            }
            contents.insert(*file, content);
        }
        Ok(Self(contents))
    }

    /// Without the line end that editors and `echo` add.
    pub fn get(&self, file: Credential) -> Option<&[u8]> {
        let content = self.0.get(&file)?;
        let line = content.strip_suffix(b"\n").unwrap_or(content);
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }

    fn authorization(&self, access: &Access) -> Result<Option<HeaderValue>, String> {
        let username = (access.username.as_deref().map(str::as_bytes))
            .or_else(|| self.get(Credential::Username));
        let value = if let Some(token) = self.get(Credential::Token) {
            [b"Bearer ", token.trim_ascii()].concat()
        } else if let Some((username, password)) = username.zip(self.get(Credential::Password)) {
            let pair = STANDARD.encode([username, b":", password].concat());
            format!("Basic {pair}").into_bytes()
        } else {
            return Ok(None);
        };
        let mut value =
            HeaderValue::from_bytes(&value).map_err(|_| "token-file must hold one line of text")?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

fn read(path: &str) -> std::io::Result<Vec<u8>> {
    // Opening a FIFO would block the sidecar's only thread.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE {
        return Err(std::io::Error::other("it is not a file of at most 1 MiB"));
    }
    fs::read(path)
}

pub struct Client<'a> {
    endpoint: &'a Endpoint,
    /// What the files held when the app last read its config.
    earlier: Option<Credentials>,
}

impl<'a> Client<'a> {
    pub fn new(endpoint: &'a Endpoint) -> Self {
        let earlier = Credentials::read(&endpoint.access)
            .inspect_err(|why| tracing::warn!("a reload would fail now: {why}"));
        Self {
            endpoint,
            earlier: earlier.ok(),
        }
    }

    /// When the change is itself a new password or certificate, most apps keep the old one until they have reloaded.
    /// So if the new credentials fail, the earlier ones are tried too.
    pub async fn reload(&mut self) -> Result<(), String> {
        let current = Credentials::read(&self.endpoint.access)?;
        if let Err(why) = send(self.endpoint, &current).await {
            let Some(earlier) = self.earlier.as_ref().filter(|earlier| **earlier != current) else {
                return Err(why);
            };
            send(self.endpoint, earlier)
                .await
                .map_err(|again| format!("{why}; with the earlier credentials, {again}"))?;
        }
        self.earlier = Some(current);
        Ok(())
    }
}

async fn send(to: &Endpoint, credentials: &Credentials) -> Result<(), String> {
    let mut request = Request::builder()
        .method(to.method)
        .uri(&to.path)
        .header(header::HOST, to.host_header());
    if let Some(value) = credentials.authorization(&to.access)? {
        request = request.header(header::AUTHORIZATION, value);
    }
    let stream = sidecars::connect(&to.addresses).await?;
    if to.access.tls {
        let stream = tls::secure(stream, to.server_name(), credentials).await?;
        sidecars::exchange(stream, request, None).await?;
    } else {
        sidecars::exchange(stream, request, None).await?;
    }
    Ok(())
}
