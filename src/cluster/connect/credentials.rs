//! Bearer tokens that change: those in a file, and those from an exec plugin.
//!
//! kube sends a token file's last newline too, and runs a plugin three times for one client.

use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig};
use tokio::sync::Mutex;

use super::plugin;

/// How long a token that was read from a file is used.
const FILE_LIFE: Duration = Duration::from_mins(1);

enum Source {
    File(String),
    Plugin(Box<ExecConfig>),
}

struct Token {
    header: HeaderValue,
    expires: Timestamp,
}

pub struct Bearer {
    source: Source,
    /// It stays locked during a renewal, so that calls made at once share one run of the plugin.
    token: Mutex<Token>,
}

/// Takes the token file or the plugin out of `user`, if kube would use it. A plugin's client certificate goes back in.
pub async fn take(user: &mut AuthInfo) -> anyhow::Result<Option<Bearer>> {
    if user.auth_provider.is_some() || user.password.is_some() || user.token.is_some() {
        return Ok(None);
    }
    let (source, token) = match (user.token_file.take(), user.exec.take()) {
        (None, None) => return Ok(None),
        (Some(path), _) => {
            let token = Token::read(&path)?;
            (Source::File(path), token)
        }
        (None, Some(exec)) => {
            let issued = plugin::run(&exec).await?;
            if let (Some(certificate), Some(key)) =
                (&issued.client_certificate_data, &issued.client_key_data)
            {
                user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
                user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
                if issued.token.is_none() {
                    return Ok(None);
                }
            }
            (Source::Plugin(Box::new(exec)), Token::issued(issued)?)
        }
    };
    Ok(Some(Bearer {
        source,
        token: Mutex::new(token),
    }))
}

impl Token {
    fn new(text: &str, expires: Timestamp) -> anyhow::Result<Self> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", text.trim()))
            .context("the token has a character that no header can carry")?;
        header.set_sensitive(true);
        Ok(Self { header, expires })
    }

    fn read(path: &str) -> anyhow::Result<Self> {
        let read = || {
            Self::new(
                &std::fs::read_to_string(path)?,
                Timestamp::now() + FILE_LIFE,
            )
        };
        read().with_context(|| format!("cannot read the token file {path}"))
    }

    fn issued(issued: plugin::Credential) -> anyhow::Result<Self> {
        let token = issued
            .token
            .context("the credential plugin gave neither a token nor a certificate with its key")?;
        Self::new(
            &token,
            issued.expiration_timestamp.unwrap_or(Timestamp::MAX),
        )
    }
}

impl Bearer {
    /// The value of `Authorization`, renewed first if it has expired.
    pub async fn header(&self) -> anyhow::Result<HeaderValue> {
        let mut token = self.token.lock().await;
        if token.expires <= Timestamp::now() {
            match &self.source {
                Source::Plugin(exec) => *token = Token::issued(plugin::run(exec).await?)?,
                Source::File(path) => match Token::read(path) {
                    Ok(new) => *token = new,
                    // Some tools remove the file once the process has started.
                    Err(_) => token.expires = Timestamp::now() + FILE_LIFE,
                },
            }
        }
        Ok(token.header.clone())
    }

    /// The API server has refused the token, so the next call gets a new one.
    pub async fn expire(&self) {
        self.token.lock().await.expires = Timestamp::MIN;
    }
}
