//! Backends: what they are called, where they are, and how to speak to them.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Certificate, Name, Reason, TrustRoots};

/// One share of a route's traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub backend: BackendId,
    pub weight: u32,
    pub transport: Transport,
}

/// A Service and one of its ports, as the route wrote it. Health and limits follow this across tables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BackendId {
    pub namespace: Name,
    pub service: Name,
    pub port: ServicePort,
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
    Endpoints(Vec<SocketAddr>),
    /// A DNS name or an IP address, resolved when it is used.
    External { host: Name, port: u16 },
    /// Requests are answered with this reason.
    Unavailable(Reason),
}

/// How to speak to a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transport {
    pub version: HttpVersion,
    pub tls: Option<Arc<BackendTls>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HttpVersion {
    #[default]
    Http1,
    /// With prior knowledge in the clear, and by ALPN over TLS.
    Http2,
}

/// TLS to a backend. Connections are shared only between equal values. The default verifies nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendTls {
    /// The name that the backend's certificate must cover, when it is verified.
    pub name: Option<Name>,
    /// Whether `name` is sent as SNI.
    pub send_name: bool,
    /// Verify the chain against these, and `name`. With no `name`, verification fails.
    pub roots: Option<Arc<TrustRoots>>,
    pub client_certificate: Option<Arc<Certificate>>,
}
