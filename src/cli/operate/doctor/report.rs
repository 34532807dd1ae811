//! Findings, and how they read.

use std::fmt;

use serde::Serialize;

use crate::cluster::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Works, but not as well or for as long as it should. Also a check that could not be made.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// One of the things that `doctor` looks at. Its methods make sure that nothing is wrong without a remedy.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, message: impl Into<String>) -> Finding {
        Finding {
            check: self.0,
            level: Level::Ok,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn warning(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding {
            level: Level::Warning,
            remedy: Some(remedy.into()),
            ..self.ok(message)
        }
    }

    pub fn problem(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding {
            level: Level::Problem,
            ..self.warning(message, remedy)
        }
    }

    /// A check that could not be made, because a request to `action` failed.
    pub fn unknown(self, action: &str, error: &Error) -> Finding {
        if error.is_forbidden() {
            self.warning(
                format!("not checked: you may not {action}"),
                "ask a cluster admin to run this",
            )
        } else {
            self.warning(
                format!("not checked: cannot {action}: {error}"),
                "run this again",
            )
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };
        write!(f, "{level:<8} {:<13} {}", self.check, self.message)?;
        self.remedy
            .iter()
            .try_for_each(|remedy| write!(f, "\n{:23}remedy: {remedy}", ""))
    }
}
