//! Gateway API's side of the table: sockets, and the listeners that divide each by host name.

use std::sync::Arc;

use super::{ClientAuth, Host, HostPattern, Name, ObjectRef, ServedCertificate, ServerTls};

/// Which of our sockets a connection came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BindId {
    /// Shared with Ingress.
    Http,
    Https,
    /// Open only while the table lists it, on the HTTP socket's address.
    Port(u16),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Socket {
    pub bind: BindId,
    /// The port that clients connect to.
    pub public_port: u16,
    /// Sorted by host name, each once. Some are not closed, and either all of those are plain or none is.
    pub listeners: Vec<Arc<GatewayListener>>,
}

/// A request goes to the listener with the most specific name that covers its host, and sees no other's routes.
#[derive(Clone, Debug, PartialEq)]
pub struct GatewayListener {
    pub gateway: ObjectRef,
    /// The Gateway or ListenerSet that declares it.
    pub parent: ObjectRef,
    pub name: Name,
    /// Exact, a suffix or any, as are its hosts.
    pub hostname: HostPattern,
    pub security: Security,
    /// Sorted by pattern, each once. A request that none of a host's routes matches tries the broader hosts.
    pub hosts: Vec<Arc<Host>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Security {
    Plain,
    /// There is at least one certificate, in any table that is to be served.
    Terminated {
        certificates: Vec<ServedCertificate>,
        settings: ServerTls,
    },
    /// A connection goes, as it is, to a target of the first route of the host that its SNI names.
    Passthrough,
    /// It cannot be served, and has no hosts. It is there so that no broader listener gets its name.
    Closed,
}

impl Socket {
    pub fn is_tls(&self) -> bool {
        self.listeners.iter().any(|listener| !matches!(listener.security, Security::Plain | Security::Closed))
    }
}

impl GatewayListener {
    pub fn client_auth(&self) -> Option<&Arc<ClientAuth>> {
        if let Security::Terminated { settings, .. } = &self.security {
            settings.client_auth.as_ref()
        } else {
            None
        }
    }

    pub fn certificates(&self) -> &[ServedCertificate] {
        if let Security::Terminated { certificates, .. } = &self.security { certificates } else { &[] }
    }
}
