//! The options after a reload URL: how to trust the app, and how to log in to it.

use std::{collections::BTreeMap, fmt};

use crate::policy::value::{self, quote};

const USERNAME: &str = "username";
const SERVER_NAME: &str = "server-name";
const SKIP_VERIFY: &str = "insecure-skip-verify";

/// What a file holds. Anybody who can see a pod can read its annotations, so secrets come from files only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credential {
    Token,
    Username,
    Password,
    Authority,
    Certificate,
    Key,
}

impl Credential {
    const ALL: [Self; 6] = [
        Self::Token,
        Self::Username,
        Self::Password,
        Self::Authority,
        Self::Certificate,
        Self::Key,
    ];

    /// The option that names the file.
    pub fn option(self) -> &'static str {
        match self {
            Self::Token => "token-file",
            Self::Username => "username-file",
            Self::Password => "password-file",
            Self::Authority => "ca-file",
            Self::Certificate => "cert-file",
            Self::Key => "key-file",
        }
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.option())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub tls: bool,
    /// The name that the app's certificate is for, since few are for `localhost`. It is never looked up.
    pub server_name: Option<String>,
    pub skip_verify: bool,
    pub username: Option<String>,
    /// Absolute paths.
    pub files: BTreeMap<Credential, String>,
}

impl Access {
    /// Reads words of the form `NAME=VALUE`. No error repeats a value, which could be a misplaced password.
    pub(super) fn parse<'a>(
        tls: bool,
        words: impl Iterator<Item = &'a str>,
    ) -> Result<Self, String> {
        let mut access = Self {
            tls,
            ..Self::default()
        };
        let mut seen = Vec::new();
        for word in words {
            let (name, text) = word
                .split_once('=')
                .ok_or("after the URL come options such as token-file=/etc/app/token")?;
            access.set(name, text)?;
            if seen.contains(&name) {
                return Err(format!("{name} is given twice"));
            }
            seen.push(name);
        }
        access.check_login()?;
        access.check_tls()?;
        Ok(access)
    }

    fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        if let Some(file) = Credential::ALL.into_iter().find(|c| c.option() == name) {
            if !text.starts_with('/') || text.split('/').any(|step| step == "..") {
                return Err(format!("{name} must be an absolute path, without .."));
            }
            self.files.insert(file, text.to_owned());
            return Ok(());
        }
        match name {
            USERNAME if text.is_empty() || text.contains(':') => {
                return Err(format!("{name} must be a name without a colon"));
            }
            USERNAME => self.username = Some(text.to_owned()),
            SERVER_NAME if !is_host_name(text) => return Err(format!("{name} must be a DNS name")),
            SERVER_NAME => self.server_name = Some(text.to_owned()),
            SKIP_VERIFY => {
                self.skip_verify =
                    value::boolean(text).map_err(|_| format!("{name} must be true or false"))?;
            }
            "password" | "token" => {
                return Err(format!(
                    "a {name} must not be written here; mount it, and use {name}-file"
                ));
            }
            _ => {
                let files = Credential::ALL.map(Credential::option);
                let known = [USERNAME, SERVER_NAME, SKIP_VERIFY]
                    .into_iter()
                    .chain(files);
                return Err(format!(
                    "{} is not an option; did you mean {}?",
                    quote(name),
                    value::nearest(name, known)
                ));
            }
        }
        Ok(())
    }

    fn has(&self, file: Credential) -> bool {
        self.files.contains_key(&file)
    }

    fn check_login(&self) -> Result<(), &'static str> {
        let users = u8::from(self.username.is_some()) + u8::from(self.has(Credential::Username));
        if users != u8::from(self.has(Credential::Password)) {
            return Err("basic auth needs password-file, and one of username and username-file");
        }
        if users > 0 && self.has(Credential::Token) {
            return Err("use either token-file or basic auth, not both");
        }
        Ok(())
    }

    fn check_tls(&self) -> Result<(), &'static str> {
        let (verifies, presents) = (
            self.has(Credential::Authority),
            self.has(Credential::Certificate),
        );
        if presents != self.has(Credential::Key) {
            return Err("cert-file and key-file must be given together");
        }
        if self.tls && verifies == self.skip_verify {
            return Err("https needs either ca-file or insecure-skip-verify=true");
        }
        if !self.tls && (verifies || presents || self.skip_verify || self.server_name.is_some()) {
            return Err("the options for TLS need an https:// URL");
        }
        Ok(())
    }
}

fn is_host_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let is_label = |label: &str| (1..=63).contains(&label.len()) && label.chars().all(allowed);
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Each option, after a space.
impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.server_name {
            write!(f, " {SERVER_NAME}={name}")?;
        }
        if self.skip_verify {
            write!(f, " {SKIP_VERIFY}=true")?;
        }
        if let Some(name) = &self.username {
            write!(f, " {USERNAME}={name}")?;
        }
        self.files
            .iter()
            .try_for_each(|(file, path)| write!(f, " {file}={path}"))
    }
}
