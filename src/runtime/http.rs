//! An HTTP/1.1 server in which no client can hold a connection or memory for long.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use anyhow::Context as _;
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{Sleep, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// How long a client may take over a handshake, a request's head, its body, or reading the answer.
pub const STALL: Duration = Duration::from_secs(3);
/// Longer than Go's 90 s, so that the API server closes an idle connection first and never races a request with us.
const IDLE: Duration = Duration::from_mins(2);
const DRAIN: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 128;
/// With this few left, a new connection is closed after its request, so that idle ones can never take them all.
const RESERVE: usize = 64;
const MAX_HEAD: usize = 16 << 10;

pub type Response = http::Response<Full<Bytes>>;

pub fn response(status: StatusCode, content_type: HeaderValue, body: impl Into<Bytes>) -> Response {
    let mut response = http::Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    response(
        status,
        HeaderValue::from_static("text/plain; charset=utf-8"),
        body,
    )
}

pub fn json(body: impl Into<Bytes>) -> Response {
    response(
        StatusCode::OK,
        HeaderValue::from_static("application/json"),
        body,
    )
}

/// Reads `HOST:PORT`, or `:PORT` for every interface, over both IPv4 and IPv6.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') {
        format!("[::]{text}")
    } else {
        text.to_owned()
    };
    let found = full
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "expected an address such as :8443 or 0.0.0.0:8443".to_owned())
}

pub async fn bind(name: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = listen(address)
        .await
        .with_context(|| format!("cannot listen on {address} for {name}"))?;
    tracing::info!(listener = name, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// `[::]` takes IPv4 too, whatever the host's default is. A kernel without IPv6 gets the IPv4 half alone.
async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop`, then lets the requests under way finish. `open` makes the TLS handshake, if there is one.
pub async fn serve<Stream, Opening, Answer>(
    listener: TcpListener,
    open: impl Fn(TcpStream) -> Opening,
    answer: impl Fn(Request<Incoming>) -> Answer + Clone + Send + 'static,
    stop: CancellationToken,
) where
    Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Opening: Future<Output = io::Result<Stream>> + Send + 'static,
    Answer: Future<Output = Response> + Send + 'static,
{
    let (room, graceful) = (
        Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        GracefulShutdown::new(),
    );
    let accept = || async {
        (
            Arc::clone(&room).acquire_owned().await,
            listener.accept().await,
        )
    };
    while let Some((permit, accepted)) = stop.run_until_cancelled(accept()).await {
        let Ok((stream, _)) = accepted else {
            // Most likely out of file descriptors, which trying again at once would not fix.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (opening, answer, watcher) = (open(stream), answer.clone(), graceful.watcher());
        let keep_alive = room.available_permits() > RESERVE;
        tokio::spawn(async move {
            let _permit = permit;
            let Ok(Ok(stream)) = timeout(STALL, opening).await else {
                return tracing::debug!("a handshake failed");
            };
            let phase = Arc::new(AtomicU8::new(AWAITING_HEAD));
            let stream = Paced {
                stream,
                phase: Arc::clone(&phase),
                reading: None,
                writing: None,
            };
            let service = service_fn(move |request| {
                phase.store(ANSWERING, Ordering::Relaxed);
                let (phase, answer) = (Arc::clone(&phase), answer(request));
                async move {
                    let response = answer.await;
                    phase.store(IDLING, Ordering::Relaxed);
                    Ok::<_, Infallible>(response)
                }
            });
            let mut builder = http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .keep_alive(keep_alive)
                .header_read_timeout(IDLE)
                .max_buf_size(MAX_HEAD);
            if let Err(error) = watcher
                .watch(builder.serve_connection(TokioIo::new(stream), service))
                .await
            {
                tracing::debug!("a connection failed: {error}");
            }
        });
    }
    drop(listener);
    if timeout(DRAIN, graceful.shutdown()).await.is_err() {
        tracing::warn!("gave up waiting for open connections");
    }
}

const IDLING: u8 = 0;
const AWAITING_HEAD: u8 = 1;
const ANSWERING: u8 = 2;

/// Cuts off a client that stalls in the middle of a request's head. hyper has one timeout for that and for idling.
struct Paced<Stream> {
    stream: Stream,
    phase: Arc<AtomicU8>,
    reading: Option<Pin<Box<Sleep>>>,
    writing: Option<Pin<Box<Sleep>>>,
}

fn stalled<T>(
    timer: &mut Option<Pin<Box<Sleep>>>,
    context: &mut Context<'_>,
) -> Poll<io::Result<T>> {
    timer
        .get_or_insert_with(|| Box::pin(sleep(STALL)))
        .as_mut()
        .poll(context)
        .map(|()| Err(io::ErrorKind::TimedOut.into()))
}

impl<Stream> Paced<Stream> {
    fn pace_write<T>(
        &mut self,
        poll: Poll<io::Result<T>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if poll.is_pending() {
            return stalled(&mut self.writing, context);
        }
        self.writing = None;
        poll
    }
}

impl<Stream: AsyncRead + Unpin> AsyncRead for Paced<Stream> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        match (self.phase.load(Ordering::Relaxed), &poll) {
            (AWAITING_HEAD, Poll::Pending) => return stalled(&mut self.reading, context),
            (IDLING, Poll::Ready(_)) => {
                self.phase.store(AWAITING_HEAD, Ordering::Relaxed);
                self.reading = None;
            }
            _ => {}
        }
        poll
    }
}

impl<Stream: AsyncWrite + Unpin> AsyncWrite for Paced<Stream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.pace_write(poll, context)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(context);
        self.pace_write(poll, context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_shutdown(context);
        self.pace_write(poll, context)
    }
}
