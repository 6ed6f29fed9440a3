//! The routing table as plain, comparable data: all that the control half tells the proxy.
//!
//! Every value here is already parsed and valid, so applying a [`Spec`] cannot fail. `Debug` output never
//! holds a secret.

mod access;
mod backend;
mod certificate;
mod headers;
mod host;
mod password;
mod pattern;
mod policy;
mod reason;
mod reply;
mod route;
mod script;
mod settings;
mod template;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use access::*;
pub use backend::*;
pub use certificate::*;
pub use headers::*;
pub use host::*;
pub use password::*;
pub use pattern::*;
pub use policy::*;
pub use reason::*;
pub use reply::*;
pub use route::*;
pub use script::*;
pub use settings::*;
pub use template::*;
pub use tls::*;

/// A shared, immutable string. Tables repeat the same few names many times.
pub type Name = Arc<str>;

/// One complete routing table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// What the HTTP and HTTPS sockets serve.
    pub listener: Listener,
    /// Sorted by port, each port once.
    pub tcp_services: Vec<TcpService>,
    pub settings: Settings,
    /// One entry for each backend that anything here names.
    pub backends: BTreeMap<BackendId, Destination>,
}

/// A set of hosts and their certificates. Hosts of one listener never see another's routes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listener {
    /// Sorted by pattern, each pattern once. A host that is the same `Arc` as in the previous table is not
    /// indexed again.
    pub hosts: Vec<Arc<Host>>,
    /// Chosen by SNI: an exact name, then a wildcard. Sorted by pattern, each pattern once.
    pub certificates: Vec<(HostPattern, ServedCertificate)>,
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
