//! Argo CD's real application controller and repo server, beside Redis and a Git repository on disk.
//!
//! `RESTAMP_ARGOCD` is its binary and `RESTAMP_ARGOCD_CRDS` a directory with its CRDs. `redis-server`, `git` and its own
//! `hack/git-verify-wrapper.sh` must be on `PATH`.

use std::{net::TcpStream, path::PathBuf};

use restamp_kit::{
    Namespace, Object, Process, Run, Value, config_map, json, object::load, scratch, secret, until,
};

use crate::{gitops_peers::ARGO, gitops_real_flux::documents};

pub struct ArgoCd<'a> {
    ns: &'a Namespace,
    repository: PathBuf,
    app: Object,
    _processes: [Process; 3],
}

impl<'a> ArgoCd<'a> {
    /// The Application syncs with `option`, and only when it is asked to.
    pub fn start(ns: &'a Namespace, option: &str) -> Self {
        let interfaces = std::fs::read_to_string("/proc/self/net/dev").unwrap();
        assert!(
            interfaces
                .lines()
                .skip(2)
                .all(|line| line.trim_start().starts_with("lo:")),
            "Argo CD listens on every interface, so run this in a network namespace that has only loopback"
        );
        let variable = |name| PathBuf::from(std::env::var_os(name).expect(name));
        for file in ["application-crd.yaml", "appproject-crd.yaml"] {
            ns.api()
                .install_crd(&load(&variable("RESTAMP_ARGOCD_CRDS").join(file))[0]);
        }
        let anything =
            json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]});
        ns.create(&Object::new(ARGO, "AppProject", "default").with("/spec", anything));
        for settings in [
            config_map("argocd-cm", &[]),
            secret("argocd-secret", &[("server.secretkey", "for tests")]),
        ] {
            ns.create(&settings.label("app.kubernetes.io/part-of", "argocd"));
        }

        let part = |name: &str| {
            let temporary = scratch::dir(name);
            Run::new(variable("RESTAMP_ARGOCD"))
                .env("ARGOCD_BINARY_NAME", name)
                .env("ARGOCD_FAKE_IN_CLUSTER", "true")
                .env("ARGOCD_GPG_ENABLED", "false")
                .env("ARGOCD_ASK_PASS_SOCK", temporary.join("ask"))
                .env("TMPDIR", temporary)
                .env("KUBECONFIG", ns.kubeconfig())
                .arg("--redis=127.0.0.1:6379")
        };
        let processes = [
            Run::new("redis-server")
                .args(["--bind", "127.0.0.1", "--save", ""])
                .spawn(),
            part("argocd-repo-server")
                .args([
                    "--address=127.0.0.1",
                    "--metrics-address=127.0.0.1",
                    "--disable-tls",
                    "--client-ca-path=",
                ])
                .spawn(),
            part("argocd-application-controller")
                .args(["--repo-server=127.0.0.1:8081", "--repo-server-plaintext"])
                .spawn(),
        ];

        until("the repo server to listen", || {
            TcpStream::connect("127.0.0.1:8081").is_ok()
        });

        let repository = scratch::dir("repository");
        let spec = json!({
            "project": "default",
            "destination": {"server": "https://kubernetes.default.svc", "namespace": ns.name()},
            "source": {"repoURL": format!("file://{}", repository.display()), "path": ".", "targetRevision": "main"},
            "syncPolicy": {"syncOptions": [option]},
        });
        let mut app = Object::new(ARGO, "Application", "shop").with("/spec", spec);
        if option == "ServerSideApply=true" {
            app = app.annotate(
                "argocd.argoproj.io/compare-options",
                "ServerSideDiff=true,IncludeMutationWebhook=true",
            );
        }
        let argo = Self {
            ns,
            repository,
            app,
            _processes: processes,
        };
        argo.git(&["init", "--initial-branch=main"]);
        argo.commit(&[]);
        ns.create(&argo.app);
        argo
    }

    fn git(&self, args: &[&str]) -> String {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
        let git = Run::new("git")
            .arg("-C")
            .arg(&self.repository)
            .args(identity);
        git.args(args).succeed().stdout.trim().to_owned()
    }

    fn commit(&self, objects: &[Object]) -> String {
        std::fs::write(self.repository.join("all.yaml"), documents(objects)).unwrap();
        self.git(&["add", "."]);
        self.git(&["commit", "--allow-empty", "--message=next"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Commits the objects, and has every one of them applied and all others pruned.
    pub fn sync(&self, objects: &[Object]) {
        let state = self.try_sync(objects, 3);
        assert_eq!(state["phase"], "Succeeded", "{state}");
    }

    /// The same, with this many retries. Returns the state that the operation ends in.
    pub fn try_sync(&self, objects: &[Object], retries: u8) -> Value {
        let revision = self.commit(objects);
        let options = &self.app["spec"]["syncPolicy"]["syncOptions"];
        let sync = json!({"revision": revision, "prune": true, "syncOptions": options});
        self.ns.patch(
            &self.app,
            &json!({"operation": {"sync": sync, "retry": {"limit": retries}}}),
        );
        let live = self.ns.wait_for(&self.app, "to end its sync", |live| {
            live["operation"].is_null()
        });
        let state = &live["status"]["operationState"];
        assert_eq!(state["syncResult"]["revision"], revision, "{state}");
        state.clone()
    }

    pub fn drifts(&self) -> bool {
        const REFRESH: &str = "argocd.argoproj.io/refresh";
        self.ns.annotate(&self.app, REFRESH, Some("hard"));
        let live = self.ns.wait_for(&self.app, "to be refreshed", |live| {
            live.annotation(REFRESH).is_none()
        });
        live["status"]["sync"]["status"] != "Synced"
    }
}
