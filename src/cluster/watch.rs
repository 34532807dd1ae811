//! List, then watch.
//!
//! kube's watcher decodes every object into a type, logs the body when that fails, and lists in full even when only
//! later changes matter. This one hands over raw JSON, and can start from a list of one.

use std::{collections::VecDeque, time::Duration};

use bytes::{Bytes, BytesMut};
use http::Method;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Cluster, DEADLINE, Error, JSON, METADATA_LIST, PAGE, Result, escape, with_query, within,
};

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// The API server sends a bookmark every minute, so a longer silence means a dead connection.
const SILENCE: Duration = Duration::from_secs(130);
const MAX_EVENT: usize = 16 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub(super) struct Page {
    pub metadata: Position,
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    #[serde(rename = "resourceVersion")]
    version: String,
    #[serde(rename = "continue")]
    pub next: String,
}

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
    /// The objects left on this page, and the token for the next one if there is one.
    Listing(VecDeque<Box<RawValue>>, Option<String>),
    /// The list has ended, and the watch is about to be opened.
    Opening,
    /// The watch has ended, and goes on from its version if the cluster still has the same history.
    Closed,
    /// With the start of an event whose end has not come yet.
    Open(Body, Bytes, BytesMut),
}

pub struct Watch {
    cluster: Cluster,
    path: String,
    hints: bool,
    phase: Phase,
    version: String,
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
            phase,
            version,
            pause: FIRST_RETRY,
            failed: false,
        }
    }

    /// Only the metadata of what changes from now on. What exists already costs nothing.
    pub fn hints(cluster: &Cluster, path: String) -> Self {
        Self {
            hints: true,
            ..Self::objects(cluster, path)
        }
    }

    /// The next event. After an error, calling this again goes on, with back-off.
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
                    (self.phase, self.failed) = (self.phase_after(&error), true);
                    if error.code() != Some(410) {
                        return Err(error);
                    }
                }
            }
        }
    }

    fn phase_after(&self, error: &Error) -> Phase {
        match (&self.phase, error.code()) {
            // 410 says that the version is too old to go on from, and 504 that it is too new.
            (Phase::Listing(..), _) | (_, Some(410 | 504)) => Phase::Start,
            // While the API server cannot be reached, etcd may be restored and then count past this version again.
            (Phase::Opening | Phase::Closed, None) => Phase::Start,
            _ => Phase::Closed,
        }
    }

    /// Whether the cluster's version has gone back, as it does when etcd is restored. The API server accepts a watch
    /// from a version that it has not reached, and then sends nothing.
    async fn was_restored(&self) -> Result<bool> {
        let page = self.cluster.page(METADATA_LIST, &self.path, 1, "").await?;
        let number = |version: &str| version.parse::<u64>().ok();
        let versions = number(&page.metadata.version).zip(number(&self.version));
        Ok(versions.is_some_and(|(present, known)| present < known))
    }

    async fn advance(&mut self) -> Result<Option<Event>> {
        match &mut self.phase {
            Phase::Start => {
                self.phase = Phase::Listing(VecDeque::new(), Some(String::new()));
                Ok(Some(Event::Relisting))
            }
            Phase::Listing(objects, next) => {
                if let Some(object) = objects.pop_front() {
                    return Ok(Some(Event::Listed(object)));
                }
                let Some(token) = next.take() else {
                    self.phase = Phase::Opening;
                    return Ok(Some(Event::ListEnded));
                };
                let (accept, limit) = if self.hints {
                    (METADATA_LIST, 1)
                } else {
                    (JSON, PAGE)
                };
                let Page { metadata, items } =
                    self.cluster.page(accept, &self.path, limit, &token).await?;
                self.version = metadata.version;
                if !self.hints {
                    (*objects, *next) = (
                        items.unwrap_or_default().into(),
                        Some(metadata.next).filter(|next| !next.is_empty()),
                    );
                }
                Ok(None)
            }
            Phase::Closed => {
                self.phase = if self.was_restored().await? {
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
                    if self.hints { METADATA } else { JSON },
                );
                let response = within(
                    DEADLINE,
                    self.cluster.open(Method::GET, &path, accept, None),
                )
                .await?;
                self.phase = Phase::Open(response.into_body(), Bytes::new(), BytesMut::new());
                Ok(Some(Event::Watching))
            }
            Phase::Open(body, unread, partial) => {
                if let Some(line) = next_line(body, unread, partial).await? {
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
            let status = super::parse(object.get().as_bytes())?;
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

/// `None` once the stream has ended or fallen silent.
async fn next_line(
    body: &mut Body,
    unread: &mut Bytes,
    partial: &mut BytesMut,
) -> Result<Option<Bytes>> {
    loop {
        if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let rest = unread.split_to(end + 1);
            if partial.is_empty() {
                return Ok(Some(rest));
            }
            partial.extend_from_slice(&rest);
            return Ok(Some(std::mem::take(partial).freeze()));
        }
        partial.extend_from_slice(&std::mem::take(unread));
        if partial.len() > MAX_EVENT {
            return Err(Error::Unreadable);
        }
        let Ok(Some(frame)) = tokio::time::timeout(SILENCE, body.frame()).await else {
            return Ok(None);
        };
        *unread = frame
            .map_err(|error| Error::transport(&error))?
            .into_data()
            .unwrap_or_default();
    }
}
