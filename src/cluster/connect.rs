//! Finds the cluster as kubectl does, and sets up the client that talks to it.
//!
//! kube does most of that. What is here and in the modules below is where kube refuses a set-up that kubectl accepts.

mod client_key;
mod credentials;
mod plugin;

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Uri, header};
use kube::{
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::time::Instant;

pub use client_key::accepting_old_certificates;

use super::{Error, Result};
use credentials::Bearer;

/// How long a command waits for an API server that asks it to. This is within the deadline of a call.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_RETRIES: usize = 10;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "cluster")]
pub struct Args {
    /// The kubeconfig file; by default $KUBECONFIG, ~/.kube/config, or the pod's own account
    #[arg(
        long,
        env = "RESTAMP_KUBECONFIG",
        global = true,
        value_name = "FILE",
        help_heading = "Cluster"
    )]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context
    #[arg(
        long,
        env = "RESTAMP_CONTEXT",
        global = true,
        value_name = "NAME",
        help_heading = "Cluster"
    )]
    pub context: Option<String>,

    /// Act as this user or service account, as kubectl does
    #[arg(
        long = "as",
        global = true,
        value_name = "USER",
        help_heading = "Cluster"
    )]
    pub as_user: Option<String>,

    /// With --as, act as a member of this group (repeatable)
    #[arg(
        long,
        global = true,
        requires = "as_user",
        value_name = "GROUP",
        help_heading = "Cluster"
    )]
    pub as_group: Vec<String>,
}

#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    /// A token that changes. kube sends every other kind of credential itself.
    bearer: Option<Arc<Bearer>>,
    patience: Duration,
}

impl Client {
    pub async fn new(args: &Args) -> anyhow::Result<Self> {
        let (mut config, bearer) = match kubeconfig(args) {
            Ok(file) => {
                let mut config = select(file, args).await.context("no usable kubeconfig")?;
                let bearer = credentials::take(&mut config.auth_info).await?;
                (config, bearer.map(Arc::new))
            }
            Err(error) => {
                let named = args.kubeconfig.is_some()
                    || args.context.is_some()
                    || !listed_files().is_empty();
                let own = (!named).then(kube::Config::incluster).and_then(Result::ok);
                (own.ok_or(error).context("no usable kubeconfig")?, None)
            }
        };
        client_key::check_pair(&config.auth_info)?;
        if let Some(user) = &args.as_user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(args.as_group.clone());
        }
        // kube would otherwise retry for minutes.
        config.default_retry = false;
        let kube = kube::Client::try_from(config)
            .map_err(first_line)
            .context("cannot set up the cluster's client")?;
        Ok(Self {
            kube,
            bearer,
            patience: PATIENCE,
        })
    }

    /// For a server, which has its own times for trying again, and other work to do meanwhile.
    #[must_use]
    pub fn without_retries(self) -> Self {
        Self {
            patience: Duration::ZERO,
            ..self
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    /// Sends a request, and again after a pause if the API server asks for one.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let give_up = Instant::now() + self.patience;
        for _ in 0..MAX_RETRIES {
            let response = self.send_once(request.clone()).await?;
            match retry_after(request.method(), &response) {
                Some(pause) if Instant::now() + pause < give_up => tokio::time::sleep(pause).await,
                _ => return Ok(response),
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, mut request: Request<Bytes>) -> Result<Response<Body>> {
        if let Some(bearer) = &self.bearer {
            let value = bearer
                .header()
                .await
                .map_err(|error| Error::Other(format!("{error:#}")))?;
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        let response = self
            .kube
            .send(request.map(Body::from))
            .await
            .map_err(|error| Error::transport(&error))?;
        if let (StatusCode::UNAUTHORIZED, Some(bearer)) = (response.status(), &self.bearer) {
            bearer.expire().await;
        }
        Ok(response)
    }
}

/// A write that ended in a server's error may have been made all the same, so only a read is repeated after one.
fn retry_after(method: &Method, response: &Response<Body>) -> Option<Duration> {
    let status = response.status();
    let repeatable = status == StatusCode::TOO_MANY_REQUESTS
        || (status.is_server_error() && method == Method::GET);
    let header = response
        .headers()
        .get(header::RETRY_AFTER)
        .filter(|_| repeatable)?;
    let seconds: u32 = header.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

fn listed_files() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect()
}

/// The file that is named, or those of `$KUBECONFIG` that exist, merged, or else the default one.
fn kubeconfig(args: &Args) -> anyhow::Result<Kubeconfig> {
    if let Some(path) = &args.kubeconfig {
        return Kubeconfig::read_from(path).map_err(first_line);
    }
    let mut files = listed_files();
    let Some(first) = files.first().cloned() else {
        return Kubeconfig::read().map_err(first_line);
    };
    files.retain(|path| path.try_exists().unwrap_or(true));
    if files.is_empty() {
        bail!(
            "no file in $KUBECONFIG exists, the first being {}",
            first.display()
        );
    }
    let mut merged = Kubeconfig::default();
    for path in files {
        let mut next = Kubeconfig::read_from(path).map_err(first_line)?;
        // kubectl writes an empty name for none, which must not hide the next file's.
        next.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(next).map_err(first_line)?;
    }
    Ok(merged)
}

/// The settings of the chosen context.
async fn select(file: Kubeconfig, args: &Args) -> anyhow::Result<kube::Config> {
    let options = KubeConfigOptions {
        context: args.context.clone(),
        ..KubeConfigOptions::default()
    };
    let has_own_proxy = own_proxy(&file, args.context.as_ref()).is_some();
    let mut config = kube::Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(first_line)?;
    if !has_own_proxy {
        config.proxy_url = config
            .proxy_url
            .filter(|_| !is_loopback(&config.cluster_url));
        if let Some(proxy) = config
            .proxy_url
            .as_mut()
            .filter(|proxy| proxy.scheme().is_none())
        {
            *proxy = format!("http://{proxy}").parse().context("$HTTPS_PROXY")?;
        }
    }
    Ok(config)
}

/// The `proxy-url` of the context's cluster. Unlike `$HTTPS_PROXY`, it is used for any server, and as it is written.
fn own_proxy<'a>(file: &'a Kubeconfig, context: Option<&String>) -> Option<&'a String> {
    let name = context.or(file.current_context.as_ref())?;
    let context = file
        .contexts
        .iter()
        .find(|it| it.name == *name)?
        .context
        .as_ref()?;
    let cluster = file
        .clusters
        .iter()
        .find(|it| it.name == context.cluster)?
        .cluster
        .as_ref()?;
    cluster.proxy_url.as_ref().filter(|url| !url.is_empty())
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A YAML error goes on to quote the file, which has credentials in it.
fn first_line(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
