//! The routing table as plain, comparable data: all that the control half tells the proxy.
//!
//! Every value here is already parsed and valid, so applying a [`Spec`] cannot fail. `Debug` output never
//! holds a secret.

mod access;
mod access_rule;
mod backend;
mod certificate;
mod dialect;
mod headers;
mod host;
pub mod meter;
mod network;
mod password;
mod pattern;
mod pattern_size;
mod policy;
mod predicate;
mod reason;
mod response;
mod route;
mod script;
mod settings;
mod shared;
mod socket;
mod template;
mod tls;
mod trust;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use access::*;
pub use access_rule::*;
pub use backend::*;
pub use certificate::*;
pub use dialect::*;
pub use headers::*;
pub use host::*;
pub use network::*;
pub use password::*;
pub use pattern::*;
pub use pattern_size::*;
pub use policy::*;
pub use predicate::*;
pub use reason::*;
pub use response::*;
pub use route::*;
pub use script::*;
pub use settings::*;
pub use shared::Shared;
pub use socket::*;
pub use template::*;
pub use tls::*;
pub use trust::*;

/// A shared, immutable string. Tables repeat the same few names many times.
pub type Name = Arc<str>;

/// One complete routing table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// What Ingresses serve, on the HTTP and HTTPS sockets.
    pub listener: Listener,
    /// What Gateways serve. Sorted by door, each door once.
    pub sockets: Vec<Socket>,
    /// Sorted by port, each port once.
    pub tcp_services: Vec<TcpService>,
    pub settings: Settings,
    /// One entry for each backend that anything here names.
    pub backends: BTreeMap<BackendId, Destination>,
}

impl Spec {
    pub fn gateway_listeners(&self) -> impl Iterator<Item = &GatewayListener> {
        self.sockets.iter().flat_map(|socket| &socket.listeners).map(|listener| &**listener)
    }

    /// Those of Ingresses, and then those of each Gateway listener.
    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.listener.hosts.iter().chain(self.gateway_listeners().flat_map(|listener| &listener.hosts))
    }

    /// Whether the two are equal but for their backends' destinations.
    pub fn routes_like(&self, other: &Self) -> bool {
        let Self { listener, sockets, tcp_services, settings, backends: _ } = self;
        (listener, sockets, tcp_services, settings)
            == (&other.listener, &other.sockets, &other.tcp_services, &other.settings)
    }

    /// Every certificate that is served, once for each of its uses.
    pub fn certificates(&self) -> impl Iterator<Item = &ServedCertificate> {
        let named = self.listener.certificates.iter().map(|(_, served)| served);
        let of_gateways = self.gateway_listeners().flat_map(GatewayListener::certificates);
        named.chain(&self.listener.default_certificate).chain(of_gateways)
    }
}

/// A set of hosts and their certificates. Once a host is chosen, no other host's routes are tried.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listener {
    /// Sorted by pattern, each pattern once. A host that is the same `Arc` as in the previous table is not
    /// indexed again.
    pub hosts: Vec<Arc<Host>>,
    /// Chosen by SNI: an exact name, then a wildcard. Sorted by pattern, each pattern once.
    pub certificates: Vec<(HostPattern, ServedCertificate)>,
    /// Names that get the default certificate, though a wildcard in `certificates` covers them. Sorted.
    pub default_certificate_hosts: Vec<Name>,
    /// For any other name, or none. Without it the proxy uses a self-signed one.
    pub default_certificate: Option<ServedCertificate>,
    /// For the hosts that have no settings of their own.
    pub tls: ServerTls,
}

/// A certificate and the Secret that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedCertificate {
    pub secret: ObjectRef,
    pub certificate: Arc<Certificate>,
}
