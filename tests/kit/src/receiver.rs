//! A small HTTP server on loopback, to play a download site or somebody else's admission webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::pki::Identity;

pub struct Request {
    pub path: String,
    /// Each as it was sent, with its name.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

/// Answers each request with the status and body that its handler returns, until dropped.
pub struct Receiver {
    address: SocketAddr,
    scheme: &'static str,
    stopped: Arc<AtomicBool>,
}

impl Receiver {
    /// Serves HTTPS if given an identity.
    pub fn start(
        tls: Option<&Identity>,
        handler: impl Fn(Request) -> (u16, Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listening on loopback");
        let address = listener.local_addr().expect("a bound address");
        let config = tls.map(|identity| Arc::new(identity.server_config()));
        let (handler, stopped) = (Arc::new(handler), Arc::new(AtomicBool::new(false)));
        let stop = Arc::clone(&stopped);
        std::thread::spawn(move || {
            for socket in listener
                .incoming()
                .flatten()
                .take_while(|_| !stop.load(Ordering::SeqCst))
            {
                let (handler, config) = (Arc::clone(&handler), config.clone());
                std::thread::spawn(move || match config {
                    Some(config) => answer(
                        rustls::StreamOwned::new(rustls::ServerConnection::new(config)?, socket),
                        &*handler,
                    ),
                    None => answer(socket, &*handler),
                });
            }
        });
        Self {
            address,
            scheme: if tls.is_some() { "https" } else { "http" },
            stopped,
        }
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(
    stream: impl Read + Write,
    handler: &impl Fn(Request) -> (u16, Vec<u8>),
) -> anyhow::Result<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> = stream
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    let length = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length:")?
            .trim()
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;

    let (status, body) = handler(Request {
        path: path.into(),
        headers: head[1..].to_vec(),
        body,
    });
    let headers = format!(
        "Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    let mut stream = stream.into_inner();
    stream.write_all(
        &[
            format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n").into_bytes(),
            body,
        ]
        .concat(),
    )?;
    Ok(stream.flush()?)
}
