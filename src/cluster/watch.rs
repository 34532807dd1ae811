//! List, then watch.
//!
//! kube's watcher decodes every object into a type, logs the body when that fails, and lists in full even when only
//! later changes matter. This one hands over raw JSON, and can start from a list of one.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Cluster, DEADLINE, Error, JSON, Result,
    body::Incoming,
    escape,
    list::{List, METADATA_LIST, Position},
    with_query, within,
};

pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// The API server sends a bookmark every minute, so a longer silence means a dead connection.
const SILENCE: Duration = Duration::from_secs(130);
/// As client-go has it. etcd counts all the remaining keys for each page, so small pages cost a large cluster their square.
const PAGE: usize = 500;
/// The API server gives up on a page after a minute, so a list that failed that way is tried again with smaller ones.
const SMALL_PAGE: usize = 10;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(10);

pub enum Event {
    /// A list begins. Changes may have been missed before it.
    Relisting,
    Listed(Box<RawValue>),
    ListEnded,
    /// The watch is open, for the first time or again.
    Watching,
    Applied(Box<RawValue>),
    Deleted(Box<RawValue>),
}

enum Phase {
    Start,
    Listing(Box<List>),
    /// The list has ended, and the watch is about to be opened.
    Opening,
    /// The watch has ended, and goes on from its version if the cluster still has the same history.
    Closed,
    Open(Incoming),
}

pub struct Watch {
    cluster: Cluster,
    path: String,
    hints: bool,
    only_metadata: bool,
    phase: Phase,
    version: String,
    page: usize,
    pause: Duration,
    failed: bool,
}

impl Watch {
    /// Every object at `path`, then every change.
    pub fn objects(cluster: &Cluster, path: String) -> Self {
        let (phase, version) = (Phase::Start, String::new());
        Self {
            cluster: cluster.clone(),
            path,
            hints: false,
            only_metadata: false,
            phase,
            version,
            page: PAGE,
            pause: FIRST_RETRY,
            failed: false,
        }
    }

    /// The same, with only the metadata of each.
    pub fn metadata(cluster: &Cluster, path: String) -> Self {
        Self {
            only_metadata: true,
            ..Self::objects(cluster, path)
        }
    }

    /// Only the metadata of what changes from now on. What exists already costs nothing.
    pub fn hints(cluster: &Cluster, path: String) -> Self {
        Self {
            hints: true,
            ..Self::metadata(cluster, path)
        }
    }

    /// The next event. After an error, calling this again goes on, with back-off. A call must not be cancelled.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if std::mem::take(&mut self.failed) {
                tokio::time::sleep(self.pause).await;
                self.pause = (self.pause * 2).min(MAX_RETRY);
            }
            match self.advance().await {
                Ok(Some(event)) => return Ok(event),
                Ok(None) => {}
                Err(error) => {
                    if let Phase::Listing(list) = &self.phase
                        && (list.is_in_page()
                            || matches!(error, Error::Timeout | Error::Api { code: 504, .. }))
                    {
                        self.page = SMALL_PAGE;
                    }
                    (self.phase, self.failed) = (self.phase_after(&error), true);
                    if error.code() != Some(410) {
                        return Err(error);
                    }
                }
            }
        }
    }

    fn phase_after(&self, error: &Error) -> Phase {
        // 410 says that the version is too old to go on from, and 504 that it is too new.
        let lost = matches!(error.code(), Some(410 | 504));
        match self.phase {
            Phase::Open(_) if !lost => Phase::Closed,
            // While the API server cannot be reached, etcd may be restored and then count past this version again.
            Phase::Opening | Phase::Closed if !lost && error.code().is_some() => Phase::Closed,
            _ => Phase::Start,
        }
    }

    async fn advance(&mut self) -> Result<Option<Event>> {
        match &mut self.phase {
            Phase::Start => {
                let accept = if self.only_metadata {
                    METADATA_LIST
                } else {
                    JSON
                };
                self.phase = Phase::Listing(Box::new(List::new(accept, &self.path, self.page)));
                Ok(Some(Event::Relisting))
            }
            Phase::Listing(list) => {
                if self.hints {
                    self.version = self.cluster.version(&self.path).await?;
                } else if let Some(object) = list.next(&self.cluster).await? {
                    let text = String::from_utf8(object).map_err(|_| Error::Unreadable)?;
                    let object = RawValue::from_string(text).map_err(|_| Error::Unreadable)?;
                    return Ok(Some(Event::Listed(object)));
                } else {
                    list.version().clone_into(&mut self.version);
                }
                (self.phase, self.page) = (Phase::Opening, PAGE);
                Ok(Some(Event::ListEnded))
            }
            Phase::Closed => {
                // The API server accepts a watch from a version that it has not reached, and then sends nothing.
                let present = self.cluster.version(&self.path).await?;
                self.phase = if is_before(&present, &self.version) {
                    tracing::warn!(
                        path = self.path,
                        "the cluster has gone back to an earlier version, as after a restore of etcd; listing again"
                    );
                    Phase::Start
                } else {
                    Phase::Opening
                };
                Ok(None)
            }
            Phase::Opening => {
                let query = format!(
                    "watch=true&allowWatchBookmarks=true&resourceVersion={}",
                    escape(&self.version)
                );
                let (path, accept) = (
                    with_query(&self.path, &query),
                    if self.only_metadata { METADATA } else { JSON },
                );
                let response = within(
                    DEADLINE,
                    self.cluster.open(Method::GET, &path, accept, None),
                )
                .await?;
                self.phase = Phase::Open(Incoming::new(response));
                Ok(Some(Event::Watching))
            }
            Phase::Open(incoming) => {
                let more = tokio::time::timeout(SILENCE, incoming.has_more()).await;
                if more.unwrap_or(Ok(false))? {
                    let line = incoming.piece(|chunk| memchr::memchr(b'\n', chunk));
                    let line = within(DEADLINE, line).await?;
                    return self.read(&line);
                }
                (self.phase, self.failed) = (Phase::Closed, true);
                Ok(None)
            }
        }
    }

    fn read(&mut self, line: &[u8]) -> Result<Option<Event>> {
        #[derive(Deserialize)]
        struct Line {
            r#type: String,
            object: Box<RawValue>,
        }
        #[derive(Deserialize)]
        struct Object {
            metadata: Position,
        }
        let Line { r#type, object } =
            serde_json::from_slice(line).map_err(|_| Error::Unreadable)?;
        if r#type == "ERROR" {
            let status = self.cluster.parse(object.get().as_bytes())?;
            let code = status["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok())
                .unwrap_or(500);
            return Err(Error::from_status(code, &status, false));
        }
        self.version = serde_json::from_str::<Object>(object.get())
            .map_err(|_| Error::Unreadable)?
            .metadata
            .version;
        self.pause = FIRST_RETRY;
        Ok(match r#type.as_str() {
            "ADDED" | "MODIFIED" => Some(Event::Applied(object)),
            "DELETED" => Some(Event::Deleted(object)),
            _ => None,
        })
    }
}

/// Versions that are not numbers cannot be compared.
fn is_before(version: &str, other: &str) -> bool {
    let number = |version: &str| version.parse::<u64>().ok();
    number(version)
        .zip(number(other))
        .is_some_and(|(version, other)| version < other)
}
