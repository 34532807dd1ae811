//! Finding a workload's sidecars, and asking them. A pod may answer anything or nothing, so time and size are bounded.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, timeout_at},
};

use super::{Cluster, Result};
use crate::{
    reload::{Replica, STATUS_PATH, Status},
    workload::Workload,
};

const EACH: Duration = Duration::from_secs(2);
const ALL: Duration = Duration::from_secs(4);
const CONCURRENT: usize = 32;
const MAX_ANSWER: usize = 64 << 10;
/// A pod's own words end up in the record and in Events.
const MAX_TEXT: usize = 200;

impl Cluster {
    /// The workload's pods that are not on their way out.
    pub async fn replicas(&self, workload: &Workload) -> Result<Vec<Replica>> {
        let replicas = self
            .pods_with(workload, |pod, object| Replica::read(pod, &object))
            .await?;
        Ok(replicas
            .into_iter()
            .filter(|replica| !replica.pod.terminating)
            .collect())
    }
}

/// The answers of the sidecars at `addresses`, in the same order.
pub async fn ask(addresses: Vec<Option<SocketAddr>>) -> Vec<Result<Status, String>> {
    let end = Instant::now() + ALL;
    let one = |(index, address): (usize, Option<SocketAddr>)| async move {
        let answer = timeout_at(end.min(Instant::now() + EACH), status(address)).await;
        (
            index,
            answer.unwrap_or_else(|_| Err("it did not answer in time".to_owned())),
        )
    };
    let mut answers: Vec<_> = stream::iter(addresses.into_iter().enumerate())
        .map(one)
        .buffer_unordered(CONCURRENT)
        .collect()
        .await;
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

async fn status(address: Option<SocketAddr>) -> Result<Status, String> {
    let address = address.ok_or("its pod has no address")?;
    let request = Request::get(STATUS_PATH).header(header::HOST, address.to_string());
    let body = exchange(connect(&[address]).await?, request, Some(MAX_ANSWER)).await?;
    // The parser's own message may quote the body.
    let mut status: Status =
        serde_json::from_slice(&body).map_err(|_| "its answer is not a sidecar's status")?;
    let errors = status
        .directories
        .values_mut()
        .map(|watched| &mut watched.error)
        .chain([&mut status.error]);
    for error in errors.flatten() {
        *error = error
            .chars()
            .filter(|c| !c.is_control())
            .take(MAX_TEXT)
            .collect();
    }
    Ok(status)
}

/// One request, with no proxy and no redirect. Any status but 2xx is an error.
/// The body is read only if there is a `limit` for it.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: http::request::Builder,
    limit: Option<usize>,
) -> Result<Bytes, String> {
    let request = request
        .header(header::CONTENT_LENGTH, 0)
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(text)?;
    let (mut sender, connection) = http1::Builder::new()
        .max_buf_size(MAX_ANSWER)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(text)?;
    let exchange = async move {
        let response = sender.send_request(request).await.map_err(text)?;
        match (response.status(), limit) {
            (status, _) if !StatusCode::is_success(&status) => Err(format!("it answered {status}")),
            (_, None) => Ok(Bytes::new()),
            (_, Some(limit)) => Ok(Limited::new(response.into_body(), limit)
                .collect()
                .await
                .map_err(text)?
                .to_bytes()),
        }
    };
    // The exchange hears of whatever ends the connection.
    let drive = async {
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! { result = exchange => result, never = drive => never }
}

/// Connects to the first of `addresses` that listens.
/// Reports the first failure, since the second address is often of a family that the pod does not have.
pub async fn connect(addresses: &[SocketAddr]) -> Result<TcpStream, String> {
    let mut failure = None;
    for address in addresses {
        match TcpStream::connect(address).await {
            Ok(stream) => return Ok(stream),
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
    Err(failure.map(text).unwrap_or_default())
}

#[allow(clippy::needless_pass_by_value, reason = "it is for map_err")]
fn text(error: impl std::fmt::Display) -> String {
    error.to_string()
}
