//! One report, as each service wants it. Names and messages are users' text, so nothing in them may become markup.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    reconcile::{Edits, Notice, NoticeKind},
    source::SourceId,
    workload::Workload,
};

/// Well inside every service's limit. Slack's, of 3000 characters, is the lowest.
const MAX_TEXT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    /// A restart or an in-place reload
    Restart,
    /// A change that the notify strategy leaves to you
    Change,
    /// A change that is held or halted
    Hold,
    /// A restart that cannot be made or that broke the workload, its rollback, and its recovery
    Failure,
}

impl Topic {
    pub fn of(kind: NoticeKind) -> Option<Self> {
        match kind {
            NoticeKind::Restarted => Some(Self::Restart),
            NoticeKind::Changed => Some(Self::Change),
            NoticeKind::Held | NoticeKind::Halted => Some(Self::Hold),
            NoticeKind::Failed
            | NoticeKind::Recovered
            | NoticeKind::RolledBack
            | NoticeKind::OverBudget
            | NoticeKind::CopyLost => Some(Self::Failure),
            _ => None,
        }
    }
}

/// Also the body of the JSON format, so its fields are an interface.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    pub topic: Topic,
    reason: &'static str,
    namespace: &'a str,
    kind: &'static str,
    name: &'a str,
    sources: Vec<&'a SourceId>,
    edits: &'a Edits,
    message: &'a str,
    time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<&'a str>,
}

impl<'a> Report<'a> {
    pub fn new(
        workload: &'a Workload,
        notice: &'a Notice,
        prefix: Option<&'a str>,
        time: Timestamp,
    ) -> Option<Self> {
        let id = workload.pod_owner().0;
        Some(Self {
            topic: Topic::of(notice.kind)?,
            reason: notice.kind.reason(),
            namespace: &workload.namespace,
            kind: id.kind.name,
            name: &id.name,
            sources: notice.sources.iter().collect(),
            edits: &notice.edits,
            message: &notice.message,
            time,
            prefix,
        })
    }

    fn text(&self) -> String {
        let Self {
            reason,
            kind,
            namespace,
            name,
            message,
            ..
        } = self;
        let prefix = self
            .prefix
            .map(|prefix| format!("{prefix} : "))
            .unwrap_or_default();
        let text = format!("{prefix}{reason}: {kind} {namespace}/{name}: {message}");
        text.chars()
            .take(MAX_TEXT)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Slack,
    Teams,
    GoogleChat,
    Json,
    /// Reloader's raw alerts.
    Text,
    /// The constant body of Reloader's `--webhook-url`.
    Ping,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Teams => "teams",
            Self::GoogleChat => "google-chat",
            Self::Json => "json",
            Self::Text => "text",
            Self::Ping => "webhook-url",
        }
    }

    pub fn content_type(self) -> &'static str {
        if self == Self::Text {
            "text/plain; charset=utf-8"
        } else {
            "application/json; charset=utf-8"
        }
    }

    pub fn body(self, report: &Report<'_>) -> String {
        let text = report.text();
        let body = match self {
            Self::Text => return text,
            Self::Json => json!(report),
            Self::Ping => json!({ "webhook": "update successful" }),
            Self::Slack => json!({
                "text": escape(&text),
                "mrkdwn": false,
                "blocks": [{ "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } }],
            }),
            Self::Teams => teams(&text),
            // A plain message has markup and mentions with no way to escape them. A card's text is HTML.
            Self::GoogleChat => json!({
                "fallbackText": text.replace(['<', '>'], ""),
                "cardsV2": [{
                    "cardId": "restamp",
                    "card": { "sections": [{ "widgets": [{ "textParagraph": { "text": escape(&text) } }] }] },
                }],
            }),
        };
        body.to_string()
    }
}

/// An Adaptive Card, which both Workflows and the older connectors take.
fn teams(text: &str) -> Value {
    // The schema says that a TextRun has no Markdown and the Teams SDK says that it has, so links are broken up too.
    let run = json!({ "type": "TextRun", "text": text.replace("](", "] (") });
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": null,
            "content": {
                "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                "type": "AdaptiveCard",
                "version": "1.2",
                "body": [{ "type": "RichTextBlock", "inlines": [run] }],
            },
        }],
    })
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Kinds;

    fn body(format: Format, message: &str) -> Value {
        let kind = Kinds::default().named("deploy").unwrap();
        let workload = Workload::read(
            kind,
            &json!({"metadata": {"name": "web", "namespace": "shop"}}),
        );
        let notice = Notice::new(NoticeKind::Held, message);
        let report = Report::new(&workload, &notice, Some("prod"), Timestamp::UNIX_EPOCH).unwrap();
        serde_json::from_str(&format.body(&report)).unwrap()
    }

    #[test]
    fn markup_in_a_message_stays_text() {
        let message = "<!channel> <users/all> & [a](http://b)\n";
        let escaped = "prod : Held: Deployment shop/web: &lt;!channel&gt; &lt;users/all&gt; &amp; [a](http://b) ";
        let slack = body(Format::Slack, message);
        assert_eq!(
            (&slack["text"], &slack["blocks"][0]["text"]["type"]),
            (&json!(escaped), &json!("plain_text"))
        );
        let chat = body(Format::GoogleChat, message);
        assert_eq!(
            chat["cardsV2"][0]["card"]["sections"][0]["widgets"][0]["textParagraph"]["text"],
            escaped
        );
        assert!(!chat.to_string().contains('<'));
        let run =
            &body(Format::Teams, message)["attachments"][0]["content"]["body"][0]["inlines"][0];
        assert!(
            run["type"] == "TextRun" && run["text"].as_str().unwrap().contains("[a] (http://b)")
        );
        assert_eq!(body(Format::Json, message)["message"], message);
    }

    #[test]
    fn a_long_message_fits_slacks_limit() {
        let slack = body(Format::Slack, &"é".repeat(10_000));
        assert_eq!(
            slack["blocks"][0]["text"]["text"]
                .as_str()
                .unwrap()
                .chars()
                .count(),
            MAX_TEXT
        );
    }
}
