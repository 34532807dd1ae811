//! Passing requests and watches through, and doing them the harm that a trap asks for. An error breaks the connection.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use futures::stream;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use restamp_kit::{Cluster, Value, json, pki};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use super::trap::{Aim, Caller, Harm, Traps};

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

#[derive(Clone)]
pub struct Upstream {
    address: String,
    tls: TlsConnector,
}

/// One of restamp's connections, and the one to the API server that goes with it.
struct Link {
    caller: Caller,
    upstream: Upstream,
    traps: Arc<Traps>,
    idle: Mutex<Option<SendRequest<Full<Bytes>>>>,
}

impl Upstream {
    pub fn new(cluster: &Cluster) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(cluster.ca_pem().as_bytes()).unwrap())
            .unwrap();
        let config = rustls::ClientConfig::builder_with_provider(pki::provider())
            .with_safe_default_protocol_versions();
        let config = config
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self {
            address: cluster.url().trim_start_matches("https://").to_owned(),
            tls: Arc::new(config).into(),
        }
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(
            self.tls.connect("localhost".try_into()?, socket).await?,
        ))
        .await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

pub async fn serve(listener: TcpListener, caller: Caller, upstream: Upstream, traps: Arc<Traps>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            continue;
        };
        let _ = socket.set_nodelay(true);
        let link = Arc::new(Link {
            caller,
            upstream: upstream.clone(),
            traps: traps.clone(),
            idle: Mutex::default(),
        });
        let service = service_fn(move |request| {
            let (link, abandoned) = (Arc::clone(&link), CancellationToken::new());
            async move {
                let _guard = abandoned.clone().drop_guard();
                // A task of its own, so that a request goes on when its sender has gone.
                tokio::spawn(link.answer(request, abandoned)).await?
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl Link {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        abandoned: CancellationToken,
    ) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let (aims, watches) = (
            self.aims(&request),
            request
                .uri()
                .query()
                .is_some_and(|q| q.contains("watch=true")),
        );
        let event = if aims.contains(&Aim::Workloads) {
            Aim::WorkloadEvent
        } else {
            Aim::SourceEvent
        };
        let event = event(self.caller);
        let caught = self.traps.spring(&aims, false);
        let harm = caught.as_ref().map(|caught| caught.0.harm);
        match harm {
            Some(Harm::Refuse(code)) => return Ok(refusal(code)),
            Some(Harm::DelayRequest(time)) => sleep(time).await,
            Some(Harm::Hang) => abandoned.cancelled().await,
            Some(Harm::Cut(time)) => {
                sleep(time).await;
                bail!("cut");
            }
            _ => {}
        }
        let (head, body) = self.send(request).await?.into_parts();
        if let Some(Harm::DelayReply(time)) = harm {
            sleep(time).await;
        }
        if watches && head.status.is_success() {
            return Ok(Response::from_parts(head, self.events(body, event)));
        }
        let body = body.collect().await?.to_bytes();
        let lost = head
            .status
            .is_success()
            .then(|| self.traps.spring(&aims, true))
            .flatten();
        match lost.map(|caught| caught.0.harm) {
            Some(Harm::LoseReply(Some(code))) => Ok(refusal(code)),
            Some(_) => bail!("lost"),
            None => Ok(Response::from_parts(head, whole(body))),
        }
    }

    fn aims(&self, request: &Request<Bytes>) -> Vec<Aim> {
        let (path, reads) = (request.uri().path(), request.method() == Method::GET);
        let restarts = || {
            serde_json::from_slice::<Value>(request.body())
                .is_ok_and(|patch| patch["spec"].is_object())
        };
        let narrow = match request.method() {
            _ if reads && (path.contains("/configmaps/") || path.contains("/secrets/")) => {
                Some(Aim::Read(self.caller))
            }
            _ if !reads && path.contains("/leases/") => Some(Aim::Lease),
            &Method::PATCH if path.starts_with("/apis/apps/") && restarts() => Some(Aim::Restart),
            _ => None,
        };
        let workloads = path.starts_with("/apis/apps/").then_some(Aim::Workloads);
        [narrow, workloads, Some(Aim::Any(self.caller))]
            .into_iter()
            .flatten()
            .collect()
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>> {
        let mut idle = self.idle.lock().unwrap().take();
        if let Some(sender) = &mut idle
            && sender.ready().await.is_err()
        {
            idle = None;
        }
        let mut sender = if let Some(sender) = idle {
            sender
        } else {
            self.upstream.connect().await?
        };
        let response = sender.send_request(request.map(Full::new)).await?;
        *self.idle.lock().unwrap() = Some(sender);
        Ok(response)
    }

    /// A watch's events, a line at a time.
    fn events(self: Arc<Self>, body: Incoming, aim: Aim) -> Body {
        let lines = stream::try_unfold(
            Some((self, body, BytesMut::new())),
            move |state| async move {
                let Some((link, mut body, mut unread)) = state else {
                    return Ok(None);
                };
                let Some(line) = next_line(&mut body, &mut unread).await? else {
                    return Ok(None);
                };
                let change = !line.starts_with(br#"{"type":"BOOKMARK""#)
                    && !line.starts_with(br#"{"type":"ERROR""#);
                let caught = change.then(|| link.traps.spring(&[aim], false)).flatten();
                match caught.as_ref().map(|caught| caught.0.harm) {
                    Some(Harm::Expire) => {
                        let error = json!({"type": "ERROR", "object": status(410)});
                        return Ok(Some((Frame::data(format!("{error}\n").into()), None)));
                    }
                    Some(Harm::DelayRequest(time) | Harm::DelayReply(time)) => sleep(time).await,
                    Some(Harm::Cut(time)) => {
                        sleep(time).await;
                        bail!("cut");
                    }
                    _ => {}
                }
                Ok(Some((Frame::data(line), Some((link, body, unread)))))
            },
        );
        StreamBody::new(lines).boxed_unsync()
    }
}

async fn next_line(body: &mut Incoming, unread: &mut BytesMut) -> Result<Option<Bytes>> {
    loop {
        if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            return Ok(Some(unread.split_to(end + 1).freeze()));
        }
        let Some(frame) = body.frame().await else {
            return Ok(None);
        };
        unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
}

fn status(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": format!("injected {code}")})
}

fn refusal(code: u16) -> Response<Body> {
    let response = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, "application/json");
    response
        .body(whole(status(code).to_string().into()))
        .unwrap()
}

fn whole(body: Bytes) -> Body {
    Full::new(body).map_err(anyhow::Error::from).boxed_unsync()
}
