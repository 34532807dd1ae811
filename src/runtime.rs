//! What every server has: logs, probes, metrics and an orderly end.

pub mod flags;
pub mod http;
mod logs;
mod memory;
mod metrics;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
};

use ::http::{Request, StatusCode, header::HeaderValue};
use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use logs::Format;
pub use metrics::Metrics;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "runtime")]
pub struct Args {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(
        long,
        env = "RESTAMP_ADMIN_LISTEN",
        default_value = ":9090",
        value_name = "ADDR"
    )]
    #[arg(value_parser = http::address)]
    pub admin_listen: SocketAddr,

    /// Serve /metrics here instead
    #[arg(long, env = "RESTAMP_METRICS_LISTEN", value_name = "ADDR", value_parser = http::address)]
    pub metrics_listen: Option<SocketAddr>,

    /// How to write logs, which go to standard error
    #[arg(
        long,
        env = "RESTAMP_LOG_FORMAT",
        value_enum,
        default_value_t,
        ignore_case = true,
        value_name = "FORMAT"
    )]
    pub log_format: Format,

    /// error, warn, info, debug or trace; by default `$RUST_LOG`, or info
    #[arg(long, env = "RESTAMP_LOG_LEVEL", value_name = "LEVEL")]
    pub log_level: Option<tracing::Level>,

    /// What is amiss with the flags, kept until there is a log.
    #[arg(skip)]
    pub warnings: Vec<String>,
}

/// The cryptography behind every TLS connection.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but kube links it and a second library is megabytes"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // X25519 goes first, as in OpenSSL. With P-384 each connection costs milliseconds, and a burst opens dozens.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}

/// Everything that keeps a server from being ready, by the part that says so.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<String, String>>>);

impl Readiness {
    /// Returns whether that is news.
    pub fn set(&self, part: &str, problem: Option<String>) -> bool {
        let mut problems = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match problem {
            Some(problem) => problems.insert(part.to_owned(), problem.clone()) != Some(problem),
            None => problems.remove(part).is_some(),
        }
    }

    /// Marks `part` as not ready, and logs that once.
    pub fn fail(&self, part: &str, problem: String) {
        let message = format!("not ready: {part}: {problem}");
        if self.set(part, Some(problem)) {
            tracing::warn!("{message}");
        }
    }

    fn problems(&self) -> Vec<String> {
        let problems = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        problems
            .iter()
            .map(|(part, problem)| format!("{part}: {problem}\n"))
            .collect()
    }
}

/// Answers a path of the admin endpoint that only one front end has.
pub type Route = Arc<dyn Fn(&str) -> Option<http::Response> + Send + Sync>;

#[derive(Clone)]
pub struct Runtime {
    pub readiness: Readiness,
    pub metrics: Metrics,
    /// Cancelled by SIGTERM or SIGINT.
    pub shutdown: CancellationToken,
}

impl Runtime {
    /// Starts logging and the admin endpoint. The server is not ready until it calls [`Runtime::started`].
    pub async fn start(args: &Args, route: Option<Route>) -> anyhow::Result<Self> {
        logs::init(args.log_format, args.log_level);
        for warning in &args.warnings {
            tracing::warn!("{warning}");
        }
        let runtime = Self {
            readiness: Readiness::default(),
            metrics: Metrics::new(),
            shutdown: CancellationToken::new(),
        };
        runtime
            .readiness
            .set("process", Some("starting".to_owned()));
        runtime.catch_signals().context("cannot handle signals")?;
        tokio::spawn(memory::give_back_freed());
        runtime
            .serve(
                "admin",
                args.admin_listen,
                args.metrics_listen.is_none(),
                route,
            )
            .await?;
        if let Some(address) = args.metrics_listen {
            runtime.serve("metrics", address, true, None).await?;
        }
        Ok(runtime)
    }

    /// Call this once every part that must get ready has said that it is not.
    pub fn started(&self) {
        self.readiness.set("process", None);
    }

    fn catch_signals(&self) -> std::io::Result<()> {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let runtime = self.clone();
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            runtime
                .readiness
                .set("shutdown", Some("draining".to_owned()));
            runtime.shutdown.cancel();
        });
        Ok(())
    }

    async fn serve(
        &self,
        name: &str,
        address: SocketAddr,
        metrics: bool,
        route: Option<Route>,
    ) -> anyhow::Result<()> {
        let listener = http::bind(name, address).await?;
        let runtime = self.clone();
        let answer = move |request: Request<_>| {
            let path = request.uri().path();
            let own = route.as_ref().and_then(|route| route(path));
            std::future::ready(own.unwrap_or_else(|| runtime.answer(path, metrics)))
        };
        // Probes are answered to the very end, so nothing stops this one.
        tokio::spawn(http::serve(
            listener,
            |stream| std::future::ready(Ok(stream)),
            answer,
            CancellationToken::new(),
        ));
        Ok(())
    }

    fn answer(&self, path: &str, metrics: bool) -> http::Response {
        match path {
            // `/live` is where Reloader's probes look.
            "/healthz" | "/live" => http::text(StatusCode::OK, "ok\n"),
            "/readyz" => match self.readiness.problems() {
                problems if problems.is_empty() => http::text(StatusCode::OK, "ok\n"),
                problems => http::text(StatusCode::SERVICE_UNAVAILABLE, problems.concat()),
            },
            "/metrics" if metrics => {
                let format = HeaderValue::from_static(
                    "application/openmetrics-text; version=1.0.0; charset=utf-8",
                );
                http::response(StatusCode::OK, format, self.metrics.encode())
            }
            _ => http::text(StatusCode::NOT_FOUND, "not found\n"),
        }
    }
}
