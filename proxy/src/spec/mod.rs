//! The routing table as plain, comparable data: all that the control half tells the proxy.
//!
//! Every value here is already parsed and valid, so applying a [`Spec`] cannot fail. `Debug` output never
//! holds a secret.

mod backend;
mod certificate;
mod headers;
mod host;
mod pattern;
mod policy;
mod reason;
mod route;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use backend::{BackendId, BackendTls, Destination, HttpVersion, ServicePort, Target, Transport};
pub use certificate::{Certificate, CertificateError, TrustRoots};
pub use headers::{HeaderRules, is_reserved_header};
pub use host::{Host, HostPattern};
pub use pattern::{Anchor, Case, Pattern, PatternError, StepLimit};
pub use policy::{AddressRule, HttpsRedirect, Policies, Rewrite, Verdict};
pub use reason::Reason;
pub use route::{Action, ObjectRef, Origin, PathMatch, Place, Route, Rule};

/// A shared, immutable string. Tables repeat the same few names many times.
pub type Name = Arc<str>;

/// One complete routing table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// What the HTTP and HTTPS sockets serve.
    pub listener: Listener,
    /// One entry for each backend that a route names.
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
}

/// A certificate and the Secret that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedCertificate {
    pub secret: ObjectRef,
    pub certificate: Arc<Certificate>,
}
