//! One request in one form, whichever format it came from.

use std::borrow::{Borrow, Cow};
use std::fmt::{self, Write};

use clap::ValueEnum;
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::line::ParseError;
use crate::explain::words::{HIDDEN, Secrecy};

/// `METHOD scheme://host/target`, in visible ASCII. The host is in lower case, without the scheme's own port.
/// A probe may also have headers, each on a line of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Request(Box<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scheme {
    Http,
    Https,
}

/// What one line says of a request.
pub(super) struct Parts<'a> {
    pub method: Cow<'a, [u8]>,
    pub scheme: Option<Scheme>,
    pub host: Option<Cow<'a, [u8]>>,
    pub target: Cow<'a, [u8]>,
}

impl Request {
    /// `None` if the method or host cannot be one. Bytes that a URL cannot hold are escaped.
    pub fn new(method: &str, scheme: Scheme, host: &str, target: &[u8]) -> Option<Self> {
        let mut text = String::new();
        write(method.as_bytes(), scheme, host.as_bytes(), target, &mut text).ok()?;
        Some(Self(text.into()))
    }

    /// `None` if the value cannot be a header's.
    pub fn with_header(self, name: &HeaderName, value: &str) -> Option<Self> {
        HeaderValue::from_str(value).ok().map(|_| Self(format!("{}\n{name}: {value}", self.0).into()))
    }

    /// The same request with `https`.
    pub fn over_https(&self) -> Self {
        Self(self.0.replacen(" http://", " https://", usize::from(self.scheme() == Scheme::Http)).into())
    }

    /// The method and the URL.
    pub fn line(&self) -> &str {
        self.0.split_once('\n').map_or(&self.0, |(line, _)| line)
    }

    /// Each name with its value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split('\n').skip(1).filter_map(|header| header.split_once(": "))
    }

    /// The same for a reader. A probe's values come from the manifests, and may be credentials.
    pub fn shown_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers()
            .map(|(name, value)| (name, if Secrecy::Credentials.hides(name) { HIDDEN } else { value }))
    }

    pub fn method(&self) -> &str {
        self.0.split_once(' ').map_or("", |(method, _)| method)
    }

    pub fn url(&self) -> &str {
        self.line().split_once(' ').map_or("", |(_, url)| url)
    }

    pub fn scheme(&self) -> Scheme {
        if self.url().starts_with("https") { Scheme::Https } else { Scheme::Http }
    }

    /// With its port, if it has one.
    pub fn host(&self) -> &str {
        self.host_and_target().0
    }

    /// The path and query.
    pub fn target(&self) -> &str {
        self.host_and_target().1
    }

    pub(super) fn from_written(text: &str) -> Self {
        Self(text.into())
    }

    fn host_and_target(&self) -> (&str, &str) {
        let rest = &self.url()[self.scheme().name().len() + "://".len()..];
        rest.split_at(rest.find('/').unwrap_or(rest.len()))
    }
}

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        [Self::Http, Self::Https]
            .into_iter()
            .find(|scheme| name.eq_ignore_ascii_case(scheme.name().as_bytes()))
    }

    fn own_port(self) -> &'static [u8] {
        match self {
            Self::Http => b":80",
            Self::Https => b":443",
        }
    }
}

impl<'a> Parts<'a> {
    /// `url` is a path or a whole URL.
    pub fn of(method: &'a [u8], url: &'a [u8]) -> Result<Self, ParseError> {
        if url.starts_with(b"/") {
            return Ok(Self { method: method.into(), scheme: None, host: None, target: url.into() });
        }
        let end = memchr::memmem::find(url, b"://").ok_or(ParseError::NoPath)?;
        let scheme = Scheme::named(&url[..end]).ok_or(ParseError::OtherScheme)?;
        Ok(Self::at_host(method, Some(scheme), &url[end + 3..]))
    }

    /// `rest` is what follows a URL's `//`. A user and password in it are dropped.
    pub fn at_host(method: &'a [u8], scheme: Option<Scheme>, rest: &'a [u8]) -> Self {
        let (authority, target) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
        let host = &authority[memchr::memrchr(b'@', authority).map_or(0, |at| at + 1)..];
        Self { method: method.into(), scheme, host: Some(host.into()), target: target.into() }
    }

    pub fn into_owned(self) -> Parts<'static> {
        let own = |bytes: Cow<[u8]>| Cow::Owned(bytes.into_owned());
        Parts {
            method: own(self.method),
            scheme: self.scheme,
            host: self.host.map(own),
            target: own(self.target),
        }
    }
}

/// Appends the text of a [`Request`].
pub(super) fn write(
    method: &[u8],
    scheme: Scheme,
    host: &[u8],
    target: &[u8],
    out: &mut String,
) -> Result<(), ParseError> {
    let host = host.strip_suffix(scheme.own_port()).unwrap_or(host);
    if !is_method(method) {
        return Err(ParseError::NotHttp);
    }
    if !is_host(host) {
        return Err(ParseError::BadHost);
    }
    out.extend(method.iter().copied().map(char::from));
    out.extend([" ", scheme.name(), "://"]);
    out.extend(host.iter().map(|byte| char::from(byte.to_ascii_lowercase())));
    out.extend((!target.starts_with(b"/")).then_some('/'));
    for &byte in target.iter().take_while(|byte| **byte != b'#') {
        if byte.is_ascii_graphic() {
            out.push(byte.into());
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
    Ok(())
}

pub(super) fn is_method(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_uppercase)
        && word.iter().all(|byte| byte.is_ascii_uppercase() || b"-_".contains(byte))
}

pub(super) fn is_host(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(byte))
}

pub(super) fn host_flag(text: &str) -> Result<String, &'static str> {
    let host = Some(text.trim()).filter(|host| is_host(host.as_bytes()));
    host.map(str::to_ascii_lowercase).ok_or("write a host alone, such as `shop.example.com`")
}

impl TryFrom<String> for Request {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = || {
            let (method, url) = text.split_once(' ')?;
            let parts = Parts::of(method.as_bytes(), url.as_bytes()).ok()?;
            Self::new(method, parts.scheme?, str::from_utf8(&parts.host?).ok()?, &parts.target)
        };
        read().ok_or("a request is written `GET http://host/path`")
    }
}

impl Borrow<str> for Request {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.line())?;
        self.shown_headers().try_for_each(|(name, value)| write!(f, " -H '{name}: {value}'"))
    }
}
