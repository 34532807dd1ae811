//! Every read, write and watch of the Kubernetes API.
//!
//! kube supplies configuration, authentication and transport. Bodies are handled here, so that each has a size limit
//! and a deadline, and so that none reaches a log or an error.

pub mod access;
mod body;
mod connect;
pub mod copies;
pub mod events;
pub mod lease;
mod list;
mod logs;
mod marks;
mod resource;
pub mod sidecars;
mod sources;
mod watch;
mod workloads;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Method, Request, Response, header};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::Notify;

pub use connect::{Args, accepting_old_certificates};
pub use logs::Lines;
pub use resource::{Resource, escape, namespace_name};
pub use watch::{Event, Watch};

pub use crate::workload::MANAGED_BY;
use crate::workload::{
    Kind,
    json::{self, items},
};
use body::Incoming;

const DEADLINE: Duration = Duration::from_secs(15);
/// The memory that a server gives to one answer once it is parsed. The largest ConfigMap fits.
const SERVER_BUDGET: usize = 64 << 20;
const JSON: &str = "application/json";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Api {
        code: u16,
        reason: String,
        message: String,
    },
    #[error("the API server cannot be reached: {0}")]
    Transport(String),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server's answer cannot be read")]
    Unreadable,
    #[error("the API server's answer holds an object that is too large to read")]
    TooLarge,
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Api { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether a precondition failed, or the object to be created exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    fn from_status(code: u16, status: &Value, sensitive: bool) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let reason = text(&status["reason"]);
        // The API server quotes what it rejects, so for a Secret only the names of the fields are kept.
        let message = match status["message"].as_str() {
            Some(message) if !sensitive => message.chars().take(2000).collect(),
            _ => {
                let fields = items(&status["details"]["causes"]).map(|cause| text(&cause["field"]));
                let fields = fields
                    .filter(|field| field != "patch")
                    .collect::<Vec<_>>()
                    .join(", ");
                format!("the API server answered {code} {reason} {fields}")
                    .trim_end()
                    .to_owned()
            }
        };
        Self::Api {
            code,
            reason,
            message,
        }
    }

    fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source())
            .last()
            .unwrap_or(error);
        Self::Transport(cause.to_string())
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Cluster {
    client: connect::Client,
    /// Where discovery has found each optional kind.
    discovered: Arc<Mutex<BTreeMap<&'static Kind, Resource>>>,
    /// How much memory an answer may take once it is parsed.
    budget: usize,
    /// Whether the API server only checks what is created or patched.
    rehearses: bool,
    refused: Arc<Notify>,
}

impl Cluster {
    /// Finds the cluster as kubectl does.
    pub async fn connect(args: &Args) -> anyhow::Result<Self> {
        Ok(Self {
            client: connect::Client::new(args).await?,
            discovered: Arc::default(),
            budget: usize::MAX,
            rehearses: false,
            refused: Arc::default(),
        })
    }

    /// The same for a process with a memory limit, which must refuse an object rather than be killed for it.
    pub async fn connect_server(args: &Args) -> anyhow::Result<Self> {
        Ok(Self {
            client: connect::Client::new(args).await?.without_retries(),
            discovered: Arc::default(),
            budget: SERVER_BUDGET,
            rehearses: false,
            refused: Arc::default(),
        })
    }

    /// Has the API server check each creation and patch from now on, and make none.
    pub fn rehearse(&mut self) {
        self.rehearses = true;
    }

    /// The caller as the API server knows them. Before Kubernetes 1.28 it does not say.
    pub async fn username(&self) -> Option<String> {
        let path = Resource::v1("authentication.k8s.io", "selfsubjectreviews").all(None);
        let review =
            json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
        let (answer, _) = self
            .call(Method::POST, &path, Some((JSON, &review)))
            .await
            .ok()?;
        Some(
            answer["status"]["userInfo"]["username"]
                .as_str()?
                .to_owned(),
        )
    }

    /// Waits until a call is forbidden, unless one has been since the last such wait.
    pub async fn refusal(&self) {
        self.refused.notified().await;
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Sends a request, and returns the response if it is a success.
    async fn open(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Body>> {
        let writes_secret = method != Method::GET && path.contains("/secrets");
        let mut request = Request::builder()
            .method(&method)
            .uri(path)
            .header(header::ACCEPT, accept);
        request = request.header(
            header::USER_AGENT,
            concat!("restamp/", env!("CARGO_PKG_VERSION")),
        );
        if let Some((content_type, _)) = body {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        let body = body
            .map(|(_, body)| body.to_string().into_bytes())
            .unwrap_or_default();
        let request = request
            .body(body.into())
            .map_err(|error| Error::Other(error.to_string()))?;
        // Boxed, because this future is large and every caller's would grow by it.
        let response = Box::pin(self.client.send(request)).await?;
        let code = response.status();
        tracing::debug!(%method, path, status = code.as_u16(), "called the API");
        if code.is_success() {
            return Ok(response);
        }
        if code == http::StatusCode::FORBIDDEN {
            self.refused.notify_one();
        }
        let status = self
            .parse(&Incoming::new(response).rest().await?)
            .unwrap_or_default();
        Err(Error::from_status(
            code.as_u16(),
            &status,
            writes_secret && !matches!(code.as_u16(), 401 | 403 | 404 | 409),
        ))
    }

    async fn fetch(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Vec<u8>> {
        within(DEADLINE, async {
            let response = self.open(method, path, accept, body).await?;
            Incoming::new(response).rest().await
        })
        .await
    }

    /// Any request. `body` comes with its content type. Returns the answer, and the API server's warnings.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<(Value, Vec<String>)> {
        within(DEADLINE, async {
            let response = self.open(method, path, JSON, body).await?;
            let warnings = response
                .headers()
                .get_all(header::WARNING)
                .iter()
                .filter_map(|warning| {
                    serde_json::from_str(
                        std::str::from_utf8(warning.as_bytes())
                            .ok()?
                            .splitn(3, ' ')
                            .nth(2)?,
                    )
                    .ok()
                });
            let warnings = warnings.collect();
            let body = Incoming::new(response).rest().await?;
            Ok((self.parse(&body)?, warnings))
        })
        .await
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.fetch(Method::GET, path, JSON, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            body => self.parse(&body?).map(Some),
        }
    }

    /// Whether there is such an object. Its data is not read.
    pub async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.metadata(path).await?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<Option<Value>> {
        match self.fetch(Method::GET, path, watch::METADATA, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => Ok(Some(self.parse(&found?)?["metadata"].take())),
        }
    }

    fn parse(&self, body: &[u8]) -> Result<Value> {
        Ok(parse_within(body, self.budget)?.0)
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
        manager: &str,
    ) -> Result<Value> {
        let mut path = with_query(path, &format!("fieldManager={}", escape(manager)));
        if self.rehearses && !path.contains("dryRun=") {
            path = with_query(&path, "dryRun=All");
        }
        self.parse(
            &self
                .fetch(method, &path, JSON, Some((content_type, body)))
                .await?,
        )
    }

    pub async fn create(&self, path: &str, object: &Value, manager: &str) -> Result<Value> {
        self.write(Method::POST, path, JSON, object, manager).await
    }

    pub async fn replace(&self, path: &str, object: &Value, manager: &str) -> Result<Value> {
        self.write(Method::PUT, path, JSON, object, manager).await
    }

    /// Unlike a strategic merge, this works on custom resources. A `resourceVersion` in it is a precondition.
    pub async fn merge_patch(&self, path: &str, patch: &Value, manager: &str) -> Result<Value> {
        self.write(
            Method::PATCH,
            path,
            "application/merge-patch+json",
            patch,
            manager,
        )
        .await
    }

    pub async fn json_patch(&self, path: &str, patch: &Value, manager: &str) -> Result<Value> {
        self.write(
            Method::PATCH,
            path,
            "application/json-patch+json",
            patch,
            manager,
        )
        .await
    }

    /// A server-side apply.
    pub async fn apply(&self, path: &str, object: &Value, manager: &str) -> Result<Value> {
        self.write(
            Method::PATCH,
            path,
            "application/apply-patch+yaml",
            object,
            manager,
        )
        .await
    }

    /// Deletes the object with this UID, and its dependents in the background. One that is gone already is no error.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<()> {
        self.delete_with(path, uid, "Background").await
    }

    /// The same, but its dependents stay. The object goes once the garbage collector has released them.
    pub async fn delete_alone(&self, path: &str, uid: &str) -> Result<()> {
        self.delete_with(path, uid, "Orphan").await
    }

    async fn delete_with(&self, path: &str, uid: &str, propagation: &str) -> Result<()> {
        let options = json!({ "preconditions": { "uid": uid }, "propagationPolicy": propagation });
        match self
            .fetch(Method::DELETE, path, JSON, Some((JSON, &options)))
            .await
        {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}

/// `path` with `query` added to whatever query it has.
pub fn with_query(path: &str, query: &str) -> String {
    format!(
        "{path}{}{query}",
        if path.contains('?') { '&' } else { '?' }
    )
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or(Err(Error::Timeout))
}

/// Returns what is left of `budget` too. The parser's own error is dropped, because it may quote the body.
fn parse_within(body: &[u8], budget: usize) -> Result<(Value, usize)> {
    json::parse_whole(body, budget).map_err(|error| {
        if error.is_data() {
            Error::TooLarge
        } else {
            Error::Unreadable
        }
    })
}
