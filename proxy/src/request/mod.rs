//! A request's head, checked and with its client identified: all that routing and policies look at.

mod client;
mod headers;
mod host;
mod path;

use bytes::Bytes;
use http::header::{HOST, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Uri, Version};

pub use client::{Client, Edge, Peer};
pub use headers::names;
pub(crate) use headers::{has_token, remove_where, strip_connection_headers, strip_trailers};
pub use host::HostName;
pub use path::{NormalPath, has_dot_segment, other_readings};

use crate::spec::Reason;

#[derive(Debug)]
pub struct Request {
    pub method: Method,
    pub version: Version,
    /// The path and query, in the client's bytes.
    pub target: RequestTarget,
    pub host: HostName,
    /// After [`Request::check`]: one Host, and nothing that described the client's connection.
    pub headers: HeaderMap,
    pub client: Client,
    /// The protocol that the client asked to switch to.
    pub upgrade: Option<HeaderValue>,
    pub accepts_trailers: bool,
    /// `None` when the path is already in its normal form.
    normal: Option<Box<NormalPath>>,
    uri: Uri,
}

impl Request {
    /// Takes any head, so that a bad one can still be logged. Call [`Request::check`] before routing it.
    pub fn new(head: http::request::Parts, peer: &Peer, edge: &Edge) -> Self {
        Self {
            target: RequestTarget::of(&head.uri),
            host: HostName::default(),
            client: Client::identify(peer, &head.headers, edge),
            upgrade: None,
            accepts_trailers: false,
            normal: None,
            method: head.method,
            version: head.version,
            headers: head.headers,
            uri: head.uri,
        }
    }

    /// Refuses what must not be routed, and normalises the rest.
    pub fn check(&mut self) -> Result<(), Reason> {
        if self.method == Method::CONNECT {
            return Err(Reason::ConnectMethod);
        }
        self.host = HostName::of_request(&self.uri, &self.headers, self.version)?;
        let mut encodings = self.headers.get_all(TRANSFER_ENCODING).iter();
        match (encodings.next(), encodings.next()) {
            (None, _) => {}
            (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {}
            _ => return Err(Reason::UnsupportedEncoding),
        }
        match self.target.as_bytes() {
            [b'/', ..] => {}
            b"*" if self.method == Method::OPTIONS => return Err(Reason::ServerOptions),
            _ => return Err(Reason::BadPath),
        }
        self.normal = NormalPath::of(self.target.path())?.map(Box::new);
        headers::clean(self);
        self.headers.insert(HOST, self.host.as_sent().clone());
        Ok(())
    }

    /// The path that routes match: decoded once, slashes merged and dot segments resolved.
    pub fn path(&self) -> &[u8] {
        self.normal.as_ref().map_or(self.target.path(), |normal| normal.as_bytes())
    }

    /// Appends a part of [`Request::path`] in the client's own encoding.
    pub fn push_path_as_sent(&self, part: std::ops::Range<usize>, out: &mut Vec<u8>) {
        match &self.normal {
            None => out.extend_from_slice(&self.target.path()[part]),
            Some(normal) => normal.push_as_sent(self.target.path(), part, out),
        }
    }
}

/// A path and query.
#[derive(Clone, Debug)]
pub enum RequestTarget {
    Parsed(PathAndQuery),
    /// Rewritten, or holding bytes that nginx accepts and `http::Uri` does not. No space or control character.
    Raw(Bytes),
}

impl RequestTarget {
    fn of(uri: &Uri) -> Self {
        match uri.path_and_query() {
            // An absolute URL may leave its path out.
            Some(target) if uri.scheme().is_some() && !target.as_str().starts_with('/') => {
                Self::Raw(format!("/{}", target.as_str()).into())
            }
            Some(target) => Self::Parsed(target.clone()),
            None => Self::Raw(Bytes::new()),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Parsed(target) => target.as_str().as_bytes(),
            Self::Raw(target) => target,
        }
    }

    pub fn path(&self) -> &[u8] {
        match self {
            Self::Parsed(target) => target.path().as_bytes(),
            Self::Raw(target) => &target[..memchr::memchr(b'?', target).unwrap_or(target.len())],
        }
    }

    /// With its `?`, or empty.
    pub fn query(&self) -> &[u8] {
        self.as_bytes().get(self.path().len()..).unwrap_or_default()
    }
}

/// Appends `bytes`, percent-encoding those that `needs_escape` picks.
pub(crate) fn push_escaped(bytes: &[u8], needs_escape: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    for &byte in bytes {
        if needs_escape(byte) {
            out.push(b'%');
            out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]));
        } else {
            out.push(byte);
        }
    }
}

/// Whether `http::Uri` may refuse a target with this byte, which nginx accepts.
pub fn is_unusual_in_target(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)
}
