//! Backends: what they are called, where they are, and how to speak to them.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use thin_vec::ThinVec;

use super::{Certificate, Condition, HeaderRules, Name, Reason, Suites, Template, TrustRoots};

/// One share of a route's traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct WeightedBackend {
    pub backend: BackendId,
    pub weight: u32,
    pub transport: Transport,
    pub balance: Balance,
    /// Makes this a canary of the route's first target. Before weights, an affinity cookie that names either
    /// decides, and then the first of these that holds. A canary without endpoints gets nothing.
    pub canary: Option<ThinVec<Steer>>,
    pub filters: Option<Arc<TargetFilters>>,
}

/// What happens to one target's share alone. Its header rules run after the route's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetFilters {
    /// Its share is answered with this, and its backend is only a name.
    pub refusal: Option<Reason>,
    pub request_headers: Option<HeaderRules>,
    pub response_headers: Option<HeaderRules>,
}

impl WeightedBackend {
    pub fn new(backend: BackendId, transport: Transport) -> Self {
        Self { backend, weight: 1, transport, balance: Balance::Adaptive, canary: None, filters: None }
    }

    pub fn refusal(&self) -> Option<Reason> {
        self.filters.as_ref()?.refusal
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Steer {
    pub condition: Condition,
    pub to_canary: bool,
}

/// How an endpoint is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Balance {
    /// Round-robin while they are alike, and a slow one less often.
    #[default]
    Adaptive,
    RoundRobin,
    /// The same key goes to the same endpoint on every replica, or to one of the same `subset` endpoints.
    Hash {
        key: Arc<Template>,
        subset: Option<std::num::NonZeroU16>,
    },
    Cookie(Arc<Affinity>),
}

/// A session cookie, issued when an endpoint is newly chosen. Cookies that ingress-nginx issued are understood.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affinity {
    pub name: Name,
    pub path: Name,
    pub domain: Option<Name>,
    pub expires: Option<Duration>,
    pub max_age: Option<Duration>,
    pub same_site: Option<Name>,
    /// Leave `SameSite=None` out for the old browsers that misread it.
    pub spare_old_browsers: bool,
    /// Secure even over plain HTTP.
    pub always_secure: bool,
    /// A session stays while its endpoint does. Otherwise some move when endpoints are added.
    pub persistent: bool,
    /// Whether a session moves when its endpoint fails.
    pub change_on_failure: bool,
    /// The session travels in the header of that name, and not in a cookie.
    pub is_header: bool,
    /// An older session is replaced, whatever the client keeps.
    pub lifetime: Option<Duration>,
}

/// A Service and one of its ports, as the route wrote it. Health and limits follow this across tables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BackendId {
    pub namespace: Name,
    pub service: Name,
    pub port: ServicePort,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Via {
    Endpoints,
    /// The Service's own address, or its endpoints when it has none.
    ClusterIp,
    /// `service` is the host of a URL, and no Service is involved.
    Dns,
    /// The endpoints of the Service's UDP port.
    Udp,
}

impl BackendId {
    /// As ingress-nginx's logs, metrics and cookies have it.
    pub fn dashed(&self) -> String {
        let mut dashed = String::new();
        self.for_dashed_parts(|part| dashed.push_str(part));
        dashed
    }

    /// The same in pieces, for a log line.
    pub fn for_dashed_parts(&self, put: impl FnMut(&str)) {
        let mut digits = itoa::Buffer::new();
        let port = match &self.port {
            ServicePort::Number(number) => digits.format(*number),
            ServicePort::Name(name) => name,
        };
        [&self.namespace, "-", &self.service, "-", port].into_iter().for_each(put);
    }
}

impl fmt::Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}:{}", self.namespace, self.service, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(untagged)]
pub enum ServicePort {
    Number(u16),
    Name(Name),
}

impl fmt::Display for ServicePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// Where a backend's traffic goes. It changes on its own, without a new table.
///
/// The proxy checks each address as it dials it, so these may hold addresses that it will refuse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Sorted, each once, and never empty.
    Endpoints(Arc<[SocketAddr]>),
    /// A DNS name or an IP address, resolved when it is used.
    External { host: Name, port: u16 },
    /// Requests are answered with this reason.
    Unavailable(Reason),
}

/// What a Service's external name resolved to. Only the control half knows whose those addresses are.
pub struct Resolution {
    pub backend: BackendId,
    pub host: Name,
    pub addresses: Vec<SocketAddr>,
}

/// How to speak to a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transport {
    pub version: HttpVersion,
    pub tls: Option<Arc<BackendTls>>,
    /// Use `tls` only for requests that came over HTTPS.
    pub tls_follows_client: bool,
    pub reuse: Reuse,
}

impl Transport {
    pub fn new(version: HttpVersion, tls: Option<Arc<BackendTls>>) -> Self {
        Self { version, tls, ..Self::default() }
    }
}

/// What an HTTP/1 request says in Connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reuse {
    #[default]
    Unsaid,
    KeepAlive,
    Close,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HttpVersion {
    #[default]
    Http1,
    /// It has no chunks, so a body of unknown length is spooled first.
    Http10,
    /// With prior knowledge in the clear, and by ALPN over TLS.
    Http2,
    /// Not HTTP at all. Its bodies are spooled as those of HTTP/1.0 are.
    FastCgi,
}

/// TLS to a backend. Connections are shared only between equal values. The default verifies nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendTls {
    /// The name that the backend's certificate must cover, when it is verified.
    pub name: Option<Name>,
    /// Use the request's host in place of `name`.
    pub name_follows_host: bool,
    /// A certificate without DNS names may have it as its common name.
    pub accepts_common_name: bool,
    /// Whether the name is sent as SNI.
    pub send_name: bool,
    /// Verify the chain against these, and `name`. With no `name`, verification fails.
    pub roots: Option<Arc<TrustRoots>>,
    /// Verify against the system's roots, in place of `roots`.
    pub system_roots: bool,
    /// If there are any, the certificate must have one of these in place of `name`.
    pub identities: Vec<PeerIdentity>,
    /// The most certificates between the backend's and a root. `None` is the verifier's own limit.
    pub depth: Option<u8>,
    pub client_certificate: Option<Arc<Certificate>>,
    pub suites: Suites,
}

impl BackendTls {
    pub fn is_verified(&self) -> bool {
        self.roots.is_some() || self.system_roots
    }
}

/// A subject alternative name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PeerIdentity {
    Dns(Name),
    Uri(Name),
}
