//! The names of Reloader's annotations, and the flags that change what they mean.

use std::{fmt, str::FromStr};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::policy::value::{self, is_default};

/// An annotation that may be renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Key {
    Auto,
    ConfigmapAuto,
    SecretAuto,
    ClassAuto,
    ConfigmapReload,
    SecretReload,
    ClassReload,
    Search,
    Match,
    Ignore,
    PausePeriod,
    PausedAt,
    RolloutStrategy,
}

impl Key {
    pub const fn usual(self) -> &'static str {
        match self {
            Self::Auto => "reloader.stakater.com/auto",
            Self::ConfigmapAuto => "configmap.reloader.stakater.com/auto",
            Self::SecretAuto => "secret.reloader.stakater.com/auto",
            Self::ClassAuto => "secretproviderclass.reloader.stakater.com/auto",
            Self::ConfigmapReload => "configmap.reloader.stakater.com/reload",
            Self::SecretReload => "secret.reloader.stakater.com/reload",
            Self::ClassReload => "secretproviderclass.reloader.stakater.com/reload",
            Self::Search => "reloader.stakater.com/search",
            Self::Match => "reloader.stakater.com/match",
            Self::Ignore => "reloader.stakater.com/ignore",
            Self::PausePeriod => "deployment.reloader.stakater.com/pause-period",
            Self::PausedAt => "deployment.reloader.stakater.com/paused-at",
            Self::RolloutStrategy => "reloader.stakater.com/rollout-strategy",
        }
    }
}

/// `USUAL=NEW`: the usual key stops working.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rename {
    pub key: Key,
    pub to: String,
}

impl FromStr for Rename {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text
            .split_once('=')
            .ok_or_else(|| format!("{} is not USUAL=NEW", value::quote(text)))?;
        let usual: Vec<_> = Key::value_variants()
            .iter()
            .map(|key| key.usual())
            .collect();
        let key = Key::value_variants()[value::choice(from, &usual)?];
        let to = to.trim();
        if to.is_empty()
            || !to
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        {
            return Err(format!("{} is not an annotation's name", value::quote(to)));
        }
        Ok(Self {
            key,
            to: to.to_owned(),
        })
    }
}

impl fmt::Display for Rename {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key.usual(), self.to)
    }
}

impl TryFrom<String> for Rename {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rename> for String {
    fn from(rename: Rename) -> Self {
        rename.to_string()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "camelCase")]
#[group(id = "reloader-settings")]
pub struct Settings {
    /// Treat every workload but Jobs and CronJobs as annotated reloader.stakater.com/auto, unless it opts out
    #[arg(long, env = "RESTAMP_AUTO_RELOAD_ALL", help_heading = HEADING)]
    #[serde(skip_serializing_if = "is_default")]
    pub auto_reload_all: bool,

    /// Restart a workload with Reloader's annotations when an optional or named source is created
    #[arg(long, env = "RESTAMP_RELOAD_ON_CREATE", help_heading = HEADING)]
    #[serde(skip_serializing_if = "is_default")]
    pub reload_on_create: bool,

    /// Restart a workload with Reloader's annotations when an optional or named source is deleted
    #[arg(long, env = "RESTAMP_RELOAD_ON_DELETE", help_heading = HEADING)]
    #[serde(skip_serializing_if = "is_default")]
    pub reload_on_delete: bool,

    /// Read one of Reloader's annotations under another name, as in reloader.stakater.com/auto=example.com/auto (repeatable)
    #[arg(
        long = "rename-annotation",
        env = "RESTAMP_RENAME_ANNOTATION",
        value_name = "USUAL=NEW"
    )]
    #[arg(value_delimiter = ',', help_heading = HEADING)]
    #[serde(skip_serializing_if = "is_default")]
    pub renames: Vec<Rename>,
}

const HEADING: &str = "Reloader's annotations";

impl Settings {
    /// The name under which `key` is read.
    pub fn key(&self, key: Key) -> &str {
        self.renames
            .iter()
            .rfind(|rename| rename.key == key)
            .map_or(key.usual(), |rename| &rename.to)
    }

    /// The usual name of the annotation that is read as `name`.
    pub fn usual_name<'a>(&self, name: &'a str) -> &'a str {
        let rename = self.renames.iter().rfind(|rename| rename.to == name);
        rename.map_or(name, |rename| rename.key.usual())
    }

    /// The name that has taken the place of `name`, if that is no longer read.
    pub fn new_name(&self, name: &str) -> Option<&str> {
        let mut renames = self.renames.iter();
        let rename = renames.rfind(|rename| rename.key.usual() == name)?;
        let is_reused = self.renames.iter().any(|rename| rename.to == name);
        (!is_reused).then_some(rename.to.as_str())
    }
}
