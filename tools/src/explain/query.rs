//! A request to reason about, without sending it.

use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU16;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};
use postern_core::request::PublicPorts;

const SCHEMES: [&str; 7] = ["http", "https", "ws", "wss", "tls", "tcp", "udp"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub method: Method,
    pub protocol: Protocol,
    /// The one that the client connects to, whatever its Host says.
    pub port: u16,
    /// The Host, which may be malformed: that is the server's to judge.
    pub host: HeaderValue,
    /// The path and query. It starts with `/`, and has no space or control character.
    pub target: Bytes,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Without it, address lists are left to run time.
    pub client: Option<IpAddr>,
    /// Of the valid client certificate that we assume wherever one is asked for.
    pub client_subject: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Http,
    Https,
    /// `TCP` or `UDP`, for a URL that names only a port, and no request.
    Transport(&'static str),
}

impl Query {
    /// Reads a URL as curl does: `http://` is the default, and a fragment is never sent.
    pub fn parse(method: Method, url: &str) -> Result<Self, String> {
        let refuse = |cause: &str| {
            format!("{url:?} {cause}; write a URL such as `https://shop.example.com/cart?id=7`")
        };
        let url = url.trim().split('#').next().unwrap_or_default();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])).unwrap_or(("http", url));
        let protocol = match &*scheme.to_ascii_lowercase() {
            "http" | "ws" => Protocol::Http,
            "https" | "wss" | "tls" => Protocol::Https,
            "tcp" => Protocol::Transport("TCP"),
            "udp" => Protocol::Transport("UDP"),
            _ => return Err(refuse("is not HTTP or HTTPS, nor TCP, UDP or TLS")),
        };
        if rest.contains(|next: char| next == ' ' || next.is_ascii_control()) {
            return Err(refuse("has a space or a control character that is not escaped"));
        }
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let host = authority
            .rsplit('@')
            .next()
            .filter(|host| !host.is_empty())
            .ok_or_else(|| refuse("has no host"))?;
        let is_scheme = |text: &str| SCHEMES.iter().any(|scheme| scheme.eq_ignore_ascii_case(text));
        let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unzip();
        let is_number =
            port.is_some_and(|port| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit()));
        if (is_scheme(host) && target.starts_with("//")) || (name.is_some_and(is_scheme) && !is_number) {
            return Err(refuse("does not have `://` after its scheme"));
        }
        if port.is_some_and(|port| !(port.is_empty() || (is_number && port.parse::<NonZeroU16>().is_ok()))) {
            return Err(refuse("has a port that is not from 1 to 65535"));
        }
        if matches!(protocol, Protocol::Transport(_))
            && host.rsplit(':').next().is_none_or(|port| port.parse::<u16>().is_err())
        {
            return Err(format!("{url:?} has no port; write one such as `tcp://db.example.com:5432`"));
        }
        Ok(Self {
            method,
            protocol,
            port: Self::port_of(host, protocol == Protocol::Https),
            host: HeaderValue::from_bytes(host.as_bytes())
                .map_err(|_| refuse("has a host that cannot be sent"))?,
            target: format!("{}{target}", if target.starts_with('/') { "" } else { "/" }).into(),
            headers: Vec::new(),
            client: None,
            client_subject: None,
        })
    }

    pub fn is_https(&self) -> bool {
        self.protocol == Protocol::Https
    }

    /// The port that a URL's host and port lead to.
    pub fn port_of(authority: &str, is_https: bool) -> u16 {
        let written = authority.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        written.unwrap_or(PublicPorts::default().of(is_https))
    }

    /// Takes `Name: value`. As in curl, a Host replaces the URL's.
    pub fn add_header(&mut self, line: &str) -> Result<(), String> {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            Some((
                HeaderName::try_from(name.trim()).ok()?,
                HeaderValue::from_bytes(value.trim().as_bytes()).ok()?,
            ))
        });
        match parsed
            .ok_or_else(|| format!("{line:?} is not a header; write one such as `X-Canary: always`"))?
        {
            (http::header::HOST, host) => self.host = host,
            header => self.headers.push(header),
        }
        Ok(())
    }
}

/// Such as `GET https://host/path`.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Http => "http",
            Protocol::Https => "https",
            Protocol::Transport(transport) => return write!(f, "{transport} to the port {}", self.port),
        };
        write!(
            f,
            "{} {scheme}://{}{}",
            self.method,
            super::words::bytes(self.host.as_bytes()),
            super::words::bytes(&self.target)
        )
    }
}
