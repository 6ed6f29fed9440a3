//! A request's head, checked and with its client identified: all that routing and policies look at.

mod added;
mod client;
mod headers;
mod host;
mod path;
mod scope;
mod session;
mod target;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

pub(crate) use added::{Added, AddedSet};
pub use client::{Client, ForwardingConfig, OwnPort, Peer, PublicPorts};
pub use headers::declared_length;
pub use headers::names;
pub use headers::{
    accepts_encoding, has_token, join, remove_where, strip_connection_headers, strip_trailers,
};
pub use host::HostName;
pub use path::{NormalPath, has_dot_segment, other_readings};
pub use scope::{Capture, Scope};
pub use session::{ClientCertificate, TlsSession};
pub use target::{RequestTarget, is_unusual_in_target};
pub use target::{is_reserved_in_component, push_escaped};

use crate::spec::{Definitions, HeaderNames, Reason, Settings};

#[derive(Debug)]
pub struct Request {
    pub method: Method,
    pub version: Version,
    /// The path and query, in the client's bytes.
    pub target: RequestTarget,
    pub host: HostName,
    /// After [`Request::check`]: one Host, and nothing that described the client's connection.
    pub headers: HeaderMap,
    pub(crate) added: AddedSet,
    pub peer: Rc<Peer>,
    pub client: Client,
    pub ports: PublicPorts,
    /// The protocol that the client asked to switch to.
    pub upgrade: Option<HeaderValue>,
    pub accepts_trailers: bool,
    /// Taken out with the hop-by-hop headers. Lenient forwarding puts it back.
    pub(crate) proxy_authorization: Option<Box<HeaderValue>>,
    /// `None` when the path is already in its normal form.
    normal: Option<Box<NormalPath>>,
    uri: Uri,
    header_names: HeaderNames,
    /// Those whose names are not plain, whether or not they pass. A host may decide otherwise than the settings.
    odd_headers: Option<Box<[(HeaderName, HeaderValue)]>>,
    pub(crate) definitions: Option<Arc<Definitions>>,
    id: OnceCell<HeaderValue>,
    scope: Option<Box<Scope>>,
}

impl Request {
    /// Takes any head, so that a bad one can still be logged. Call [`Request::check`] before routing it.
    pub fn new(
        head: http::request::Parts,
        peer: Rc<Peer>,
        edge: &ForwardingConfig,
        settings: &Settings,
    ) -> Self {
        Self {
            target: RequestTarget::of(&head.uri),
            host: HostName::default(),
            client: Client::identify(&peer, &head.headers, edge, settings),
            ports: peer.public_ports(edge.ports),
            peer,
            header_names: settings.header_names,
            odd_headers: None,
            definitions: settings.definitions.clone(),
            id: OnceCell::new(),
            scope: None,
            upgrade: None,
            proxy_authorization: None,
            accepts_trailers: false,
            normal: None,
            method: head.method,
            version: head.version,
            headers: head.headers,
            added: AddedSet::default(),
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
        let count = self.headers.len();
        headers::clean(self);
        // HTTP/1.1 must send a Host, but may name it away in Connection.
        let may_lack_host = self.version != Version::HTTP_11 || self.headers.len() != count;
        if self.uri.authority().is_some() || (may_lack_host && !self.headers.contains_key(HOST)) {
            self.headers.insert(HOST, self.host.as_sent().clone());
        }
        Ok(())
    }

    /// The target after any rewrites.
    pub fn current_target(&self) -> &RequestTarget {
        self.scope().and_then(|scope| scope.rewritten.as_ref()).unwrap_or(&self.target)
    }

    pub fn current_method(&self) -> &Method {
        if self.is_redirected() && self.method != Method::HEAD { &Method::GET } else { &self.method }
    }

    /// Whether [`Request::redirect_internally`] has made it a GET.
    pub fn is_redirected(&self) -> bool {
        self.scope().is_some_and(|scope| scope.redirected)
    }

    /// Whether its path is one that we chose, and not the client.
    pub(crate) fn is_internal(&self) -> bool {
        self.client.is_subrequest || self.scope().is_some_and(|scope| scope.rewritten.is_some())
    }

    /// The current path as routes match it: decoded once, slashes merged and dot segments resolved.
    pub fn path(&self) -> &[u8] {
        self.normal.as_ref().map_or(self.current_target().path(), |normal| normal.as_bytes())
    }

    /// Appends a part of [`Request::path`] in the client's own encoding.
    pub fn push_path_as_sent(&self, part: std::ops::Range<usize>, out: &mut Vec<u8>) {
        let raw = self.current_target().path();
        match &self.normal {
            None => out.extend_from_slice(&raw[part]),
            Some(normal) => normal.push_as_sent(raw, part, out),
        }
    }

    /// `target` starts with `/`, and has no space or control character.
    pub(crate) fn rewrite(&mut self, target: Bytes) -> Result<(), Reason> {
        let target = RequestTarget::Raw(target);
        self.normal = NormalPath::of(target.path())?.map(Box::new);
        self.scope_mut().rewritten = Some(target);
        Ok(())
    }

    /// Makes this a GET for `target`, with the headers that the client sent where we still have them.
    pub fn redirect_internally(&mut self, target: Bytes) -> Result<(), Reason> {
        self.merge_added_headers();
        let scope = self.scope_mut();
        (scope.redirected, scope.captures, scope.location) = (true, None, None);
        scope.granted.clear();
        match scope.client_headers.clone() {
            Some(headers) => self.headers = headers,
            // Our own forwarding headers would otherwise pass for the client's.
            None => remove_where(&mut self.headers, |name| {
                [names::X_FORWARDED_FOR, names::X_FORWARDED_HOST].contains(name)
            }),
        }
        self.upgrade = None;
        self.rewrite(target)
    }

    /// The host that a trusted proxy forwarded, or else the request's own.
    pub fn best_host(&self) -> &HostName {
        self.client.forwarded_host.as_deref().unwrap_or(&self.host)
    }

    /// The incoming X-Request-ID if it is trusted, or else 32 random hexadecimal digits. It is no secret.
    pub fn id(&self, trust_anyone: bool) -> &HeaderValue {
        self.id.get_or_init(|| {
            let incoming =
                (trust_anyone || self.client.behind_proxy).then(|| self.headers.get(names::X_REQUEST_ID));
            incoming.flatten().filter(|id| !id.is_empty()).cloned().unwrap_or_else(|| {
                let digit = |bits: u8| bits + if bits < 10 { b'0' } else { b'a' - 10 };
                let halves = [(); 2].map(|()| fastrand::u128(..).to_le_bytes().map(|byte| digit(byte & 15)));
                HeaderValue::from_bytes(halves.as_flattened()).expect("digits are a header value")
            })
        })
    }

    /// The headers as the client sent them. After forwarding, that needs [`Request::keep_client_headers`].
    pub fn client_headers(&self) -> &HeaderMap {
        self.scope().and_then(|scope| scope.client_headers.as_ref()).unwrap_or(&self.headers)
    }

    pub fn keep_client_headers(&mut self) {
        let scope = self.scope.get_or_insert_default();
        scope.client_headers.get_or_insert_with(|| self.headers.clone());
    }

    pub fn scope(&self) -> Option<&Scope> {
        self.scope.as_deref()
    }

    pub fn scope_mut(&mut self) -> &mut Scope {
        self.scope.get_or_insert_default()
    }
}

pub fn protocol_name(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_11 => "HTTP/1.1",
        Version::HTTP_2 => "HTTP/2.0",
        Version::HTTP_3 => "HTTP/3.0",
        _ => "HTTP/0.9",
    }
}

/// Whether requests are streams that share a connection, with pseudo-headers and cookies in pieces.
pub fn is_multiplexed(version: Version) -> bool {
    matches!(version, Version::HTTP_2 | Version::HTTP_3)
}
