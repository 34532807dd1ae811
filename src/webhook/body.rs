//! Reading request bodies within fixed limits of size, time and total memory.

use std::sync::Arc;

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::runtime::http::STALL;

/// A review holds two objects of up to 3 MiB each.
const MAX_BODY: usize = 7 << 20;
/// Most reviews are smaller than this, and never wait for room.
const SMALL: usize = 64 << 10;

/// An HTTP error. The API server treats it as a failed call, and lets the write through.
#[derive(Clone, Copy, Debug)]
pub struct Refusal(pub StatusCode, pub &'static str);

const TOO_LARGE: Refusal = Refusal(
    StatusCode::PAYLOAD_TOO_LARGE,
    "a review may be 7 MiB at most",
);

pub struct Body {
    pub bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

/// The room that all the large bodies share.
#[derive(Clone)]
pub struct Bodies(Arc<Semaphore>);

impl Default for Bodies {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BODY + (1 << 20))))
    }
}

impl Bodies {
    pub async fn read(&self, mut incoming: Incoming) -> Result<Body, Refusal> {
        let stalled = Refusal(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive in time",
        );
        let result = timeout(STALL, self.fill(&mut incoming))
            .await
            .unwrap_or(Err(stalled));
        if result.is_err() {
            // Closing with data unread would reset the connection, and the client would never see the answer.
            tokio::spawn(timeout(STALL, async move {
                while let Some(Ok(_)) = incoming.frame().await {}
            }));
        }
        result
    }

    async fn fill(&self, incoming: &mut Incoming) -> Result<Body, Refusal> {
        let size = incoming
            .size_hint()
            .exact()
            .map_or(Ok(MAX_BODY), usize::try_from)
            .map_err(|_| TOO_LARGE)?;
        let permits = u32::try_from(size)
            .ok()
            .filter(|_| size <= MAX_BODY)
            .ok_or(TOO_LARGE)?;
        let mut body = Body {
            bytes: Vec::with_capacity(size.min(SMALL)),
            room: None,
        };
        while let Some(frame) = incoming.frame().await {
            let frame =
                frame.map_err(|_| Refusal(StatusCode::BAD_REQUEST, "the body broke off"))?;
            let data = frame.into_data().unwrap_or_default();
            let length = body.bytes.len() + data.len();
            if length > MAX_BODY {
                return Err(TOO_LARGE);
            }
            if length > SMALL && body.room.is_none() {
                body.room = Arc::clone(&self.0).acquire_many_owned(permits).await.ok();
                body.bytes.reserve_exact(size - body.bytes.len());
            }
            body.bytes.extend_from_slice(&data);
        }
        Ok(body)
    }
}
