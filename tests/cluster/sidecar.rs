//! `restamp sidecar` by itself.

use std::{
    fs,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
    },
};

use restamp_kit::{
    Namespace, Run, Server, Value,
    pki::{Authority, Identity},
    receiver::Receiver,
    scratch, until,
};

use crate::namespace;

/// An app with a reload endpoint.
pub struct Reloadable {
    receiver: Receiver,
    pub answer: Arc<AtomicU16>,
    calls: Arc<AtomicUsize>,
}

impl Reloadable {
    pub fn start() -> Self {
        let (answer, calls) = (Arc::new(AtomicU16::new(200)), Arc::new(AtomicUsize::new(0)));
        let (status, counter) = (Arc::clone(&answer), Arc::clone(&calls));
        let receiver = Receiver::start(None, move |request| {
            counter.fetch_add(1, SeqCst);
            (
                if request.path == "/-/reload" {
                    status.load(SeqCst)
                } else {
                    404
                },
                b"the app's own words".to_vec(),
            )
        });
        Self {
            receiver,
            answer,
            calls,
        }
    }

    pub fn url(&self) -> String {
        format!("{}/-/reload", self.receiver.url())
    }

    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }
}

fn sidecar(ns: &Namespace, directory: &Path, flags: &[&str]) -> Server {
    let launch = ns
        .launch("sidecar")
        .env("KUBECONFIG", scratch::path("none"))
        .env("RESTAMP_DEBOUNCE", "100ms");
    launch
        .args([Path::new("--watch"), directory])
        .args(flags)
        .start()
}

fn status(sidecar: &Server) -> Value {
    sidecar.admin("/status").json()
}

#[test]
fn only_new_content_reloads_and_a_refusal_is_retried() {
    let (ns, config, app) = (namespace(), scratch::dir("config"), Reloadable::start());
    scratch::project(&config, &[("a", "1")]);
    let sidecar = sidecar(&ns, &config, &["--http", &app.url()]);
    scratch::project(&config, &[("a", "1")]);
    scratch::project(&config, &[("a", "2")]);
    until("the reload", || status(&sidecar)["reloads"] == 1);
    assert_eq!(app.calls(), 1);

    app.answer.store(500, SeqCst);
    scratch::project(&config, &[("a", "3")]);
    until("a second refusal", || {
        status(&sidecar)["failures"].as_u64() >= Some(2)
    });
    let refused = status(&sidecar);
    let watched = &refused["directories"][config.to_str().unwrap()];
    assert!(
        refused["error"] == "it answered 500 Internal Server Error"
            && watched["told"] != watched["current"],
        "{refused}"
    );
    app.answer.store(200, SeqCst);
    until("the retry", || status(&sidecar)["reloads"] == 2);
    assert_eq!(
        status(&sidecar)["directories"][config.to_str().unwrap()]["told"],
        watched["current"]
    );
}

/// An app that accepts only the `Authorization` header which `expected` holds at the time.
fn guarded(tls: Option<&Identity>, expected: &Arc<Mutex<&'static str>>) -> Receiver {
    let expected = Arc::clone(expected);
    Receiver::start(tls, move |request| {
        let header = format!("authorization: {}", expected.lock().unwrap());
        let status = if request.headers.contains(&header) {
            200
        } else {
            401
        };
        (status, Vec::new())
    })
}

#[test]
fn a_rotated_token_works_whether_or_not_the_app_has_it_yet() {
    let (ns, config) = (namespace(), scratch::dir("config"));
    let expected = Arc::new(Mutex::new("Bearer hunter1"));
    let app = guarded(None, &expected);
    scratch::project(&config, &[("token", "hunter1\n")]);
    let url = format!("{} token-file={}/token", app.url(), config.display());
    let mut sidecar = sidecar(&ns, &config, &["--http", &url]);
    scratch::project(&config, &[("token", "hunter2\n")]);
    until("a reload with the earlier token", || {
        status(&sidecar)["reloads"] == 1
    });
    *expected.lock().unwrap() = "Bearer hunter3";
    scratch::project(&config, &[("token", "hunter3")]);
    until("a reload with the new token", || {
        status(&sidecar)["reloads"] == 2
    });

    *expected.lock().unwrap() = "Bearer other";
    for (files, cause) in [
        (
            ("token", "hunter4"),
            "401 Unauthorized; with the earlier credentials",
        ),
        (("token", "hunter\n5"), "one line"),
        (("token", "\n"), "token-file is empty"),
        (("other", ""), "token-file cannot be read"),
    ] {
        scratch::project(&config, &[files]);
        until(cause, || {
            status(&sidecar)["error"].to_string().contains(cause)
        });
        assert!(!status(&sidecar).to_string().contains("hunter"));
    }
    assert!(!sidecar.terminate().to_string().contains("hunter"));
}

#[test]
fn a_password_goes_only_to_an_app_whose_certificate_is_trusted() {
    let (ns, authority) = (namespace(), Authority::generate());
    let identity = authority.issue();
    let app = guarded(
        Some(&identity),
        &Arc::new(Mutex::new("Basic bWU6aHVudGVyMg==")),
    );
    let ca = |pem: &str| format!("ca-file={}", scratch::file("ca", pem).display());
    let password = scratch::file("password", "hunter2\r\n");
    for (trust, outcome) in [
        (ca(&authority.pem()), "told the app"),
        (
            ca(&identity.cert) + " server-name=web.example",
            "told the app",
        ),
        ("insecure-skip-verify=true".to_owned(), "told the app"),
        (
            ca(&authority.pem()) + " server-name=web.example",
            "for another name",
        ),
        (ca(&Authority::generate().pem()), "neither in ca-file"),
        (ca(&identity.key), "ca-file holds no certificate"),
    ] {
        let config = scratch::dir("config");
        let url = format!(
            "{} {trust} username=me password-file={}",
            app.url(),
            password.display()
        );
        let sidecar = sidecar(&ns, &config, &["--http", &url]);
        fs::write(config.join("a"), "1").unwrap();
        sidecar.wait_for_log(&[outcome]);
    }
}

#[test]
fn the_status_says_nothing_to_somebody_without_the_key() {
    let (ns, config) = (namespace(), scratch::dir("config"));
    scratch::project(&config, &[("password-file", "hunter2")]);
    let digests = |key: Option<&str>| {
        let file = key.map_or_else(
            || scratch::path("absent"),
            |key| scratch::file("key", key.repeat(32)),
        );
        let status = status(&sidecar(
            &ns,
            &config,
            &["--key-file", file.to_str().unwrap()],
        ));
        assert!(!status.to_string().contains("password-file"), "{status}");
        status["directories"].clone()
    };
    assert_eq!(digests(Some("a")), digests(Some("a")));
    assert_ne!(digests(Some("a")), digests(Some("b")));
    assert_ne!(digests(None), digests(None));
}

#[test]
fn a_command_gets_its_arguments_as_they_are_and_never_delays_the_end() {
    let (ns, config, out) = (namespace(), scratch::dir("config"), scratch::dir("out"));
    let odd = out.join("$HOME; two words");
    let _touching = sidecar(&ns, &config, &["--", "touch", odd.to_str().unwrap()]);
    let late = sidecar(&ns, &config, &["--timeout=100ms", "--", "sleep", "3600"]);
    let mut hanging = sidecar(&ns, &config, &["--timeout=1h", "--", "sleep", "3600"]);
    fs::write(config.join("a"), "1").unwrap();
    until("the command to run", || odd.exists());
    late.wait_for_log(&["took longer than 100ms"]);
    hanging.wait_for_log(&["changed"]);
    assert!(hanging.terminate().status.success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_waits_for_the_app_to_have_a_handler() {
    let (ns, config, out) = (namespace(), scratch::dir("config"), scratch::dir("out"));
    // A name that no other process has.
    let name = format!("rs{}-{}", std::process::id(), scratch::serial());
    std::os::unix::fs::symlink("/bin/sh", out.join(&name)).unwrap();
    let script = r#"until [ -e "$1/go" ]; do sleep 0.05; done; trap 'echo reloaded' USR1; while :; do sleep 0.05; done"#;
    let mut app = Run::new(out.join(&name))
        .args(["-c", script, "app"])
        .arg(&out)
        .spawn();
    let sidecar = sidecar(&ns, &config, &["--signal", "USR1", "--process", &name]);

    fs::write(config.join("a"), "1").unwrap();
    sidecar.wait_for_log(&["no handler for SIGUSR1"]);
    fs::write(out.join("go"), "").unwrap();
    until("the signal", || app.stdout() == "reloaded\n");
    assert!(app.is_running());
}

#[cfg(target_os = "linux")]
#[test]
fn a_change_is_not_lost_when_the_event_queue_overflows() {
    let (ns, config, app) = (namespace(), scratch::dir("config"), Reloadable::start());
    let mut sidecar = sidecar(&ns, &config, &["--http", &app.url()]);
    let limit: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    sidecar.process.signal("STOP");
    for _ in 0..limit.min(100_000) {
        fs::create_dir(config.join("noise"))
            .and_then(|()| fs::remove_dir(config.join("noise")))
            .unwrap();
    }
    fs::create_dir(config.join("unannounced")).unwrap();
    for (count, content) in [(1, "1"), (2, "2")] {
        fs::write(config.join("unannounced/a"), content).unwrap();
        sidecar.process.signal("CONT");
        until("the reload", || status(&sidecar)["reloads"] == count);
    }
}

#[test]
fn bad_flags_are_refused_at_start() {
    let (ns, config) = (namespace(), scratch::dir("config"));
    for (flags, cause) in [
        (&["--signal=HUPP"][..], "did you mean"),
        (&["--http=http://app.invalid/"], "not loopback"),
        (
            &["--http=http://localhost:1/", "--signal=HUP"],
            "cannot be used with",
        ),
        (&["--process=nginx"], "--signal"),
    ] {
        let output = ns
            .restamp(&["sidecar", "--admin-listen=127.0.0.1:0", "--watch"])
            .arg(&config)
            .args(flags)
            .output();
        assert!(
            !output.status.success() && output.stderr.contains(cause),
            "{output}"
        );
    }
}
