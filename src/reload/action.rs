//! How an app is told to reload.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use super::Access;
use crate::{
    policy::value::{self, quote},
    source::valid_name,
};

pub const SIGNALS: [&str; 7] = ["HUP", "USR1", "USR2", "WINCH", "INT", "QUIT", "TERM"];
const METHODS: [&str; 3] = ["POST", "PUT", "GET"];

/// The value of `restamp.dev/reload`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Signal(Signal),
    Http(Endpoint),
}

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match value::tidy(text).split_once(':') {
            Some((word, signal)) if word.trim().eq_ignore_ascii_case("signal") => {
                signal.parse().map(Self::Signal)
            }
            Some((_, rest)) if rest.starts_with("//") => text.parse().map(Self::Http),
            _ => Err(format!(
                "{} is neither signal:HUP@CONTAINER nor a URL such as http://localhost:9090/-/reload",
                quote(text)
            )),
        }
    }
}

/// `NAME` or `NAME@CONTAINER`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    /// One of [`SIGNALS`].
    pub name: &'static str,
    pub container: Option<String>,
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, container) = text
            .split_once('@')
            .map_or((text, None), |(name, to)| (name, Some(to.trim())));
        if let Some(container) = container.filter(|container| !valid_name(container)) {
            return Err(format!(
                "{} is not the name of a container",
                quote(container)
            ));
        }
        let name = name.trim().to_ascii_uppercase();
        let name = name.strip_prefix("SIG").unwrap_or(&name);
        let lower = SIGNALS.map(str::to_ascii_lowercase);
        let index = value::choice(name, &lower.each_ref().map(String::as_str))?;
        Ok(Self {
            name: SIGNALS[index],
            container: container.map(str::to_owned),
        })
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.container
            .iter()
            .try_for_each(|container| write!(f, "@{container}"))
    }
}

/// `[METHOD] URL [OPTION...]`, on loopback. A pod's annotation must not be able to send requests anywhere else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub method: &'static str,
    /// To be tried in turn: an app may listen on either family's `localhost`.
    pub addresses: Vec<SocketAddr>,
    pub authority: String,
    /// With the query.
    pub path: String,
    pub access: Access,
}

impl Endpoint {
    pub fn port(&self) -> u16 {
        self.addresses[0].port()
    }

    /// The name that the app's certificate must have.
    pub fn server_name(&self) -> &str {
        let host = match self.authority.strip_prefix('[') {
            Some(address) => address.split(']').next(),
            None => self.authority.split(':').next(),
        };
        (self.access.server_name.as_deref().or(host)).unwrap_or_default()
    }

    /// A server with several sites refuses a request for another name than the one in the handshake.
    pub fn host_header(&self) -> String {
        match &self.access.server_name {
            Some(name) => format!("{name}:{}", self.port()),
            None => self.authority.clone(),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.split_whitespace().map(value::tidy);
        let mut words = words.filter(|word| !word.is_empty()).peekable();
        let is_method = |word: &&str| word.chars().all(char::is_alphabetic);
        let method = words.next_if(is_method).unwrap_or("POST");
        let address = words.next().unwrap_or_default();
        let method = METHODS
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(method));
        let method =
            method.ok_or_else(|| format!("the method must be one of {}", METHODS.join(", ")))?;
        // The text is not repeated, since a URL may hold a password.
        let url: http::Uri = address
            .parse()
            .map_err(|error| format!("it is not a URL: {error}"))?;
        let tls = url.scheme_str() == Some("https");
        let authority = url
            .authority()
            .filter(|_| tls || url.scheme_str() == Some("http"))
            .ok_or("the URL must start with http:// or https://")?;
        if authority.as_str().contains('@') {
            return Err("the URL must not hold a user or password".to_owned());
        }
        // It would never be sent, and without it the URL might read differently when the sidecar is given it.
        if address.contains('#') {
            return Err("the URL must not hold a #; write it as %23".to_owned());
        }
        let host = authority.host();
        let port = match authority.as_str()[host.len()..].strip_prefix(':') {
            Some(port) => port
                .parse()
                .ok()
                .filter(|port| *port > 0)
                .ok_or_else(|| format!("{} is not a port", quote(port)))?,
            None if tls => 443,
            None => 80,
        };
        let hosts: Vec<IpAddr> = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => vec![address],
            _ if host.eq_ignore_ascii_case("localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            _ => {
                return Err(format!(
                    "{} is not loopback; use localhost, 127.0.0.1 or [::1]",
                    quote(host)
                ));
            }
        };
        Ok(Self {
            method,
            addresses: hosts
                .into_iter()
                .map(|host| SocketAddr::new(host, port))
                .collect(),
            authority: authority.to_string(),
            path: url.query().map_or_else(
                || url.path().to_owned(),
                |query| format!("{}?{query}", url.path()),
            ),
            access: Access::parse(tls, words)?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.access.tls { "https" } else { "http" };
        write!(f, "{} {scheme}://{}", self.method, self.authority)?;
        write!(f, "{}{}", self.path, self.access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Result<String, String> {
        text.parse().map(|action| match action {
            Action::Signal(signal) => signal.to_string(),
            Action::Http(endpoint) => endpoint.to_string(),
        })
    }

    #[test]
    fn values_are_read_kindly() {
        for (text, meant) in [
            ("signal:HUP@app", "HUP@app"),
            (" Signal: sigusr1 @ app,\n", "USR1@app"),
            ("signal:hup", "HUP"),
            (
                "http://localhost:9090/-/reload\n",
                "POST http://localhost:9090/-/reload",
            ),
            ("get  http://[::1]?full=1", "GET http://[::1]/?full=1"),
            (
                "https://localhost/r,\n password-file=/p, username=me\n ca-file=/ca server-name=web.shop.svc\n",
                "POST https://localhost/r server-name=web.shop.svc username=me password-file=/p ca-file=/ca",
            ),
        ] {
            assert_eq!(shown(text).as_deref(), Ok(meant));
        }
    }

    #[test]
    fn a_server_name_changes_what_is_asked_for_but_not_where() {
        let endpoint = |text: &str| text.parse::<Endpoint>().unwrap();
        let named = endpoint("https://127.0.0.1 ca-file=/ca server-name=web.example");
        assert_eq!(named.addresses, [(Ipv4Addr::LOCALHOST, 443).into()]);
        assert_eq!(named.host_header(), "web.example:443");
        assert_eq!(named.server_name(), "web.example");
        assert_eq!(endpoint("https://[::1]:1 ca-file=/ca").server_name(), "::1");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("true", "neither"),
            ("signal:HUPP@app", "did you mean \"hup\""),
            ("signal:HUP@", "container"),
            ("ftp://localhost/", "http://"),
            ("https://localhost/", "ca-file or insecure-skip-verify"),
            ("https://app.example/ ca-file=/ca", "not loopback"),
            (
                "https://localhost/ ca-file=/ca insecure-skip-verify=true",
                "either",
            ),
            ("https://localhost/ ca-file=/ca cert-file=/c", "together"),
            ("https://localhost/ ca-file=/ca server-name=a/b", "DNS name"),
            ("http://localhost/ ca-file=/ca", "https://"),
            ("http://localhost/ hunter2", "options such as"),
            ("http://localhost/ password=hunter2", "use password-file"),
            (
                "http://localhost/ tokenfile=hunter2",
                "did you mean token-file",
            ),
            ("http://localhost/ token-file=hunter2", "absolute"),
            ("http://localhost/ token-file=/a/../b", "absolute"),
            ("http://localhost/ token-file=/a token-file=/b", "twice"),
            ("http://localhost/ username=me:hunter2", "colon"),
            ("http://localhost/ username=me", "needs password-file"),
            ("http://localhost/ password-file=/p", "one of username"),
            (
                "http://localhost/ username=me password-file=/p token-file=/t",
                "not both",
            ),
            ("http://app.example/", "not loopback"),
            ("http://localhost.example/", "not loopback"),
            ("http://192.0.2.1/", "not loopback"),
            ("http://localhost:99999/", "port"),
            ("http://admin:hunter2@localhost/", "password"),
            ("http://localhost/a,#x", "%23"),
            ("DELETE http://localhost/", "method"),
        ] {
            let error = shown(text).unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{text}: {error}"
            );
        }
    }
}
