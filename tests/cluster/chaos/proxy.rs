//! A proxy between restamp and the real API server. It forwards everything, bar what walks into a trap.

mod forward;
mod trap;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use restamp_kit::{Cluster, json, scratch};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use forward::Upstream;
pub use trap::{Aim, Caller, Harm};
use trap::{Trap, Traps};

pub struct Proxy {
    traps: Arc<Traps>,
    /// Each caller has a port of its own, which is how they are told apart.
    kubeconfigs: [(Caller, PathBuf); 3],
    _stop: DropGuard,
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let (traps, stop) = (Arc::new(Traps::default()), CancellationToken::new());
        let kubeconfigs = Caller::ALL.map(|caller| {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let server = format!("http://{}", listener.local_addr().unwrap());
            runtime.spawn(forward::serve(
                listener,
                caller,
                Upstream::new(cluster),
                Arc::clone(&traps),
            ));
            let config = json!({
                "current-context": "proxy",
                "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "admin"}}],
                "clusters": [{"name": "proxy", "cluster": {"server": server}}],
                "users": [{"name": "admin", "user": {"token": cluster.token()}}],
            });
            (caller, scratch::file("kubeconfig", config.to_string()))
        });
        let stopped = stop.clone().cancelled_owned();
        std::thread::spawn(move || runtime.block_on(stopped));
        Self {
            traps,
            kubeconfigs,
            _stop: stop.drop_guard(),
        }
    }

    pub fn kubeconfig(&self, caller: Caller) -> &Path {
        &self
            .kubeconfigs
            .iter()
            .find(|(whose, _)| *whose == caller)
            .expect("a known caller")
            .1
    }

    /// Does `harm` to the next so many `times` that `aim` comes by.
    pub fn arm(&self, aim: Aim, harm: Harm, times: usize) -> Arc<Trap> {
        self.traps.arm(aim, harm, times)
    }

    pub fn disarm(&self) {
        self.traps.clear();
    }
}
