//! Steady HTTP load for the outage replay, with a counter of failures for Prometheus, as an ingress would have.
//!
//! `restamp-load METRICS_ADDRESS REVOKED_FILE NAME=ADDRESS...` prints the time in seconds and the name for each request
//! that fails. A request also fails if its answer has a word of that file, which stands for a revoked credential.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

// This uses the standard library alone, so that `tests/e2e/run` can build it while Cargo is busy.
type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(3);

struct Target {
    name: String,
    address: SocketAddr,
    failures: AtomicU64,
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let usage = "usage: restamp-load METRICS_ADDRESS REVOKED_FILE NAME=ADDRESS...";
    let (metrics, revoked) = args.next().zip(args.next()).ok_or(usage)?;
    let parse = |arg: String| {
        let (name, address) = arg.split_once('=').ok_or(usage)?;
        Ok(Target {
            name: name.to_owned(),
            address: address.parse()?,
            failures: AtomicU64::new(0),
        })
    };
    let targets: Vec<_> = args.map(parse).collect::<Result<_>>()?;
    let listener = TcpListener::bind(metrics)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            listener
                .incoming()
                .flatten()
                .for_each(|scraper| drop(report(&scraper, &targets)))
        });
        loop {
            // Each request has a thread, so that one which hangs does not thin the load.
            for target in &targets {
                scope.spawn(|| count(target, &revoked));
            }
            thread::sleep(INTERVAL);
        }
    })
}

fn count(target: &Target, revoked: &str) {
    let sent = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let revoked = std::fs::read_to_string(revoked).unwrap_or_default();
    let is_good = |answer: String| {
        answer.starts_with("HTTP/1.1 200")
            && !revoked.split_whitespace().any(|word| answer.contains(word))
    };
    if !get(target.address).is_ok_and(is_good) {
        target.failures.fetch_add(1, Ordering::Relaxed);
        println!("{} {}", sent.as_secs(), target.name);
    }
}

fn get(address: SocketAddr) -> Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.take(4096).read_to_string(&mut answer)?;
    Ok(answer)
}

fn report(mut scraper: &TcpStream, targets: &[Target]) -> Result<()> {
    scraper.set_read_timeout(Some(TIMEOUT))?;
    BufReader::new(scraper)
        .lines()
        .map_while(Result::ok)
        .find(String::is_empty);
    let mut text = "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n".to_owned();
    for Target { name, failures, .. } in targets {
        writeln!(
            text,
            "failed_requests_total{{workload=\"{name}\"}} {}",
            failures.load(Ordering::Relaxed)
        )?;
    }
    Ok(scraper.write_all(text.as_bytes())?)
}
