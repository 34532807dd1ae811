//! Notifications, received by servers on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use restamp_kit::pki::Authority;
use restamp_kit::receiver::Receiver;
use restamp_kit::{Value, eventually, json, scratch, until};

use crate::compat::{AUTO, drop_in};
use crate::{App, namespace};

const OK: &str = "200 OK";

#[derive(Clone)]
struct Post {
    head: String,
    body: String,
    at: Instant,
}

/// A receiver, or a proxy, that gives these status lines and headers in turn and then repeats the last. An empty one
/// is never answered.
pub struct Inbox {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Inbox {
    pub fn bodies(&self) -> Vec<String> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .map(|post| post.body.clone())
            .collect()
    }

    pub fn new(answers: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inbox = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            posts: Arc::default(),
        };
        let (posts, answers) = (
            Arc::clone(&inbox.posts),
            answers.iter().map(ToString::to_string).collect::<Vec<_>>(),
        );
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for (n, mut socket) in listener.incoming().flatten().enumerate() {
                let mut reader = BufReader::new(&socket);
                let head: Vec<_> = reader
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let length = head
                    .iter()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let body = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
                posts.lock().unwrap().push(Post {
                    head: head.join("\n"),
                    body,
                    at: Instant::now(),
                });
                let answer = &answers[n.min(answers.len() - 1)];
                if let Some(address) = head
                    .first()
                    .and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next())
                {
                    tunnel(socket, TcpStream::connect(address).unwrap());
                } else if answer.is_empty() {
                    unanswered.push(socket);
                } else {
                    let _ = write!(socket, "HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n");
                }
            }
        });
        inbox
    }

    fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> Post {
        eventually(&format!("a post with {text:?}"), || {
            self.posts()
                .into_iter()
                .find(|post| post.body.contains(text))
        })
    }

    #[track_caller]
    fn json(&self, text: &str) -> Value {
        serde_json::from_str(&self.wait_for(text).body).unwrap()
    }
}

fn tunnel(mut client: TcpStream, server: TcpStream) {
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    for (mut from, mut to) in [
        (client.try_clone().unwrap(), server.try_clone().unwrap()),
        (server, client),
    ] {
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    }
}

#[test]
fn every_service_hears_of_restarts_and_holds() {
    let ns = namespace();
    let inboxes = ["slack", "teams", "google-chat", "json"].map(|name| (name, Inbox::new(&[OK])));
    let flags = inboxes
        .iter()
        .map(|(name, inbox)| format!("--notify-{name}={}/hook?key=1", inbox.url));
    let _daemon = ns
        .launch("daemon")
        .args(["-n", ns.name(), "--notify-prefix=prod"])
        .args(flags)
        .start();
    let app = App::adopted(&ns);
    ns.set(&app.password, "password", "second");

    let [slack, teams, chat, mut plain] =
        inboxes.each_ref().map(|(_, inbox)| inbox.json("Restarted"));
    let message = "secret/db changed: started a rollout; edited: key password by ureq";
    let text = format!("prod : Restarted: Deployment {}/web: {message}", ns.name());
    assert_eq!(slack["blocks"][0]["text"]["text"], text);
    assert_eq!(
        teams["attachments"][0]["content"]["body"][0]["inlines"][0]["text"],
        text
    );
    assert_eq!(chat["fallbackText"], text);
    assert!(plain["time"].take().is_string());
    let expected = json!({
        "topic": "restart", "reason": "Restarted", "namespace": ns.name(), "kind": "Deployment", "name": "web",
        "sources": ["secret/db"], "edits": {"secret/db": {"keys": ["password"], "by": ["ureq"]}},
        "message": message, "time": null, "prefix": "prod",
    });
    assert_eq!(plain, expected);
    assert!(
        inboxes[3].1.posts()[0]
            .head
            .starts_with("POST /hook?key=1 ")
    );

    ns.delete(&app.config);
    assert_eq!(inboxes[3].1.json("does not exist")["topic"], "hold");
}

#[test]
fn bad_receivers_delay_nothing_and_their_urls_stay_out_of_logs() {
    let ns = namespace();
    let (silent, elsewhere) = (Inbox::new(&[""]), Inbox::new(&[OK]));
    let limiting = Inbox::new(&["429 Slow\r\nretry-after: 3", "503 Down", OK]);
    let moved = Inbox::new(&[&format!("307 Moved\r\nlocation: {}/", elsewhere.url)]);
    // It is bound to the end, so that nobody else gets the port, and hangs up on every caller.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let dead_url = format!("http://{}", dead.local_addr().unwrap());
    std::thread::spawn(move || dead.incoming().for_each(drop));
    let urls = [
        ("slack", &silent.url),
        ("teams", &moved.url),
        ("google-chat", &dead_url),
        ("json", &limiting.url),
    ];
    let flags = urls.map(|(name, url)| format!("--notify-{name}={url}/s3cr3t"));
    let daemon = ns
        .launch("daemon")
        .args(["-n", ns.name(), "--log-level=trace"])
        .args(flags)
        .start();
    let app = App::adopted(&ns);
    for (rollouts, colour) in [(2, "green"), (3, "blue")] {
        ns.set(&app.config, "colour", colour);
        ns.wait_for_rollouts(&app.web, rollouts);
    }
    assert!(
        daemon.metric("restamp_notifications_total", &["slack"]) < 0.5,
        "the first is still being tried"
    );

    until("both to be delivered", || {
        daemon.metric("restamp_notifications_total", &["json", "sent"]) > 1.5
    });
    let posts = limiting.posts();
    assert!(
        posts.len() == 4
            && posts[0].body == posts[2].body
            && posts[1].at - posts[0].at >= Duration::from_secs(3)
    );
    until("both to be given up", || {
        daemon.metric("restamp_notifications_total", &["teams", "failed"]) > 1.5
    });
    assert_eq!((moved.posts().len(), elsewhere.posts().len()), (2, 0));
    assert!(daemon.log().contains("307") && !daemon.log().contains("s3cr3t"));

    let refused = ns
        .restamp(&[
            "daemon",
            "-n",
            ns.name(),
            "--admin-listen=127.0.0.1:0",
            "--notify-slack=ftp://localhost/s3cr3t",
        ])
        .output();
    assert!(
        !refused.status.success()
            && refused.stderr.contains("slack")
            && !refused.stderr.contains("s3cr3t"),
        "{refused}"
    );
}

#[test]
fn proxies_are_used_for_http_and_https() {
    let ns = namespace();
    let (authority, heard) = (Authority::generate(), Arc::new(Mutex::new(Vec::new())));
    let paths = Arc::clone(&heard);
    let secure = Receiver::start(Some(&authority.issue()), move |request| {
        paths.lock().unwrap().push(request.path);
        (200, Vec::new())
    });
    let (proxy, behind) = (Inbox::new(&[OK]), Inbox::new(&[OK]));
    let _daemon = (ns.launch("daemon").args(["-n", ns.name()]))
        .env("RESTAMP_NOTIFY_SLACK", format!("{}/slack", secure.url()))
        .env(
            "RESTAMP_NOTIFY_JSON",
            format!("{}/json", behind.url.replace("//", "//a:b@")),
        )
        .env(
            "RESTAMP_NOTIFY_PROXY",
            proxy.url.replace("//", "//user:pass@"),
        )
        .env("SSL_CERT_FILE", scratch::file("ca.pem", authority.pem()))
        .start();
    ns.set(&App::adopted(&ns).config, "colour", "green");

    let head = proxy.wait_for("Restarted").head;
    assert!(
        head.starts_with(&format!("POST {}/json ", behind.url))
            && head.contains("\nauthorization: Basic YTpi"),
        "{head}"
    );
    until("the post through the tunnel", || {
        *heard.lock().unwrap() == ["/slack"]
    });
    let posts = proxy.posts();
    assert!(
        posts.len() == 2
            && posts.iter().all(|post| post
                .head
                .contains("proxy-authorization: Basic dXNlcjpwYXNz"))
    );
}

#[test]
fn reloaders_alert_variables_work() {
    let (ns, inbox) = (namespace(), Inbox::new(&[OK]));
    let launch = drop_in(&ns)
        .env("ALERT_ON_RELOAD", "true")
        .env("ALERT_WEBHOOK_URL", format!(" {} ", inbox.url));
    let _server = launch
        .env("ALERT_SINK", " GChat")
        .env("ALERT_ADDITIONAL_INFO", "east")
        .start();
    ns.set(&App::adopted(&ns).config, "colour", "green");
    assert!(
        inbox.json("cardsV2")["fallbackText"]
            .as_str()
            .unwrap()
            .starts_with("east : Restarted")
    );
}

#[test]
fn webhook_url_posts_instead_of_restarting() {
    let (ns, inbox) = (namespace(), Inbox::new(&[OK]));
    let _server = drop_in(&ns).args(["--webhook-url", &inbox.url]).start();
    let app = App::adopted(&ns);
    ns.annotate(&app.web, AUTO, Some("true"));
    for (count, colour) in [(1, "green"), (2, "blue"), (3, "red")] {
        ns.set(&app.config, "colour", colour);
        until("a post", || inbox.posts().len() == count);
    }
    assert_eq!(
        inbox.json("webhook"),
        json!({"webhook": "update successful"})
    );
    assert_eq!((ns.get(&app.web).stamp(), ns.rollouts(&app.web)), (None, 1));
}
