//! Notifications: which notices go to which services, and Reloader's own Events and counters.

mod format;

mod queue;
mod reloader;

use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use tokio_util::task::TaskTracker;

use self::{
    format::{Format, Report, Topic},
    queue::Queue,
};
use super::Context;
use super::post::Target;
use crate::{plan::Subject, reconcile::Notice};

const HEADING: &str = "Notifications";

/// A URL that is a credential. It is checked later, because clap would quote one that it refuses.
#[derive(Clone)]
pub struct Url(String);

impl From<String> for Url {
    fn from(url: String) -> Self {
        Self(url)
    }
}

impl std::fmt::Debug for Url {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(a URL)")
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "notify")]
pub struct Args {
    /// Post to this Slack incoming webhook
    #[arg(long, env = "RESTAMP_NOTIFY_SLACK", hide_env_values = true, value_name = "URL", help_heading = HEADING)]
    notify_slack: Option<Url>,

    /// Post to this Microsoft Teams workflow or incoming webhook
    #[arg(long, env = "RESTAMP_NOTIFY_TEAMS", hide_env_values = true, value_name = "URL", help_heading = HEADING)]
    notify_teams: Option<Url>,

    /// Post to this Google Chat webhook
    #[arg(long, env = "RESTAMP_NOTIFY_GOOGLE_CHAT", hide_env_values = true, value_name = "URL", help_heading = HEADING)]
    notify_google_chat: Option<Url>,

    /// Post JSON to this URL
    #[arg(long, env = "RESTAMP_NOTIFY_JSON", hide_env_values = true, value_name = "URL", help_heading = HEADING)]
    notify_json: Option<Url>,

    /// Post what Reloader's --webhook-url does to this URL, for each change under the notify strategy
    #[arg(long, env = "RESTAMP_NOTIFY_PING", hide_env_values = true, value_name = "URL", help_heading = HEADING)]
    pub notify_ping: Option<Url>,

    /// What to post about
    #[arg(
        long,
        env = "RESTAMP_NOTIFY_ON",
        value_name = "TOPICS",
        value_enum,
        value_delimiter = ','
    )]
    #[arg(default_value = "restart,change,hold,failure", ignore_case = true, help_heading = HEADING)]
    notify_on: Vec<Topic>,

    /// Text to begin each message with, such as the cluster's name
    #[arg(long, env = "RESTAMP_NOTIFY_PREFIX", value_name = "TEXT", help_heading = HEADING)]
    notify_prefix: Option<String>,

    /// Post through this proxy; by default `$HTTPS_PROXY` or `$HTTP_PROXY`, with `$NO_PROXY`
    #[arg(long, env = "RESTAMP_NOTIFY_PROXY", hide_env_values = true, value_name = "URL", help_heading = HEADING)]
    notify_proxy: Option<Url>,

    /// Also make Reloader's Reloaded Events and serve its reload counters
    #[arg(long, env = "RESTAMP_RELOADER_TELEMETRY", help_heading = HEADING)]
    pub reloader_telemetry: bool,

    /// What translating the flags had to say, kept until there is a log.
    #[arg(skip)]
    pub warnings: Vec<String>,
}

/// One place to post to, as it was asked for.
struct Destination {
    /// The flag or variable, for messages.
    origin: &'static str,
    format: Format,
    url: String,
    proxy: Option<String>,
    prefix: Option<String>,
    topics: Vec<Topic>,
}

impl Args {
    fn destinations(&self) -> impl Iterator<Item = Destination> {
        let text = |url: &Option<Url>| {
            url.as_ref()
                .map(|url| url.0.clone())
                .filter(|url| !url.trim().is_empty())
        };
        let flags = [
            ("--notify-slack", Format::Slack, &self.notify_slack),
            ("--notify-teams", Format::Teams, &self.notify_teams),
            (
                "--notify-google-chat",
                Format::GoogleChat,
                &self.notify_google_chat,
            ),
            ("--notify-json", Format::Json, &self.notify_json),
            (
                "--notify-ping or --webhook-url",
                Format::Ping,
                &self.notify_ping,
            ),
        ];
        flags.into_iter().filter_map(move |(origin, format, url)| {
            Some(Destination {
                origin,
                format,
                url: text(url)?,
                proxy: text(&self.notify_proxy),
                prefix: self
                    .notify_prefix
                    .clone()
                    .filter(|prefix| !prefix.is_empty()),
                topics: if format == Format::Ping {
                    vec![Topic::Change]
                } else {
                    self.notify_on.clone()
                },
            })
        })
    }
}

pub struct Notifier {
    queues: Vec<(Destination, Queue)>,
    reloader: Option<reloader::Telemetry>,
    /// Has a token for whatever is still to be sent.
    unsent: TaskTracker,
}

impl Notifier {
    pub fn start(args: &Args, context: &Context) -> anyhow::Result<Self> {
        for warning in &args.warnings {
            tracing::warn!("{warning}");
        }
        let outcomes = context.runtime.metrics.register(
            "restamp_notifications",
            "Notifications",
            Family::default(),
        );
        let mut queues = Vec::new();
        for destination in args.destinations().chain(reloader::alerts()) {
            let target = Target::new(&destination.url, destination.proxy.as_deref())
                .context(destination.origin)?;
            let queue = Queue::start(target, destination.format, &outcomes);
            queues.push((destination, queue));
        }
        let reloader = args
            .reloader_telemetry
            .then(|| reloader::Telemetry::start(context));
        Ok(Self {
            queues,
            reloader,
            unsent: TaskTracker::new(),
        })
    }

    /// Called from the daemon's loop, so it must not wait.
    pub fn tell(&self, subject: &Arc<Subject>, notice: &Notice) {
        if let Some(reloader) = &self.reloader {
            reloader.tell(subject, notice, self.unsent.token());
        }
        for (destination, queue) in &self.queues {
            let report = Report::new(
                &subject.workload,
                notice,
                destination.prefix.as_deref(),
                Timestamp::now(),
            );
            if let Some(report) = report.filter(|report| destination.topics.contains(&report.topic))
            {
                let body = destination.format.body(&report);
                queue.push(&subject.workload.namespace, body, self.unsent.token());
            }
        }
    }

    pub async fn flush(&self) {
        self.unsent.close();
        self.unsent.wait().await;
    }
}
