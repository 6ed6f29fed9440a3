//! Sockets, and the listeners that divide each by host name.
//!
//! Every API ends in this one model. Ingresses form one implicit listener, a Gateway has one for each that it
//! declares, and a TCP or UDP service is a listener with a backend instead of hosts.

use std::sync::Arc;

use super::{
    BackendId, Certificate, ClientAuth, HostPattern, Hosts, Name, ObjectRef, Route, ServerTls, SortedMap,
};

/// Which of our sockets a connection came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BindId {
    /// Always open, and shared by Ingresses and Gateways.
    Http,
    Https,
    /// A TCP port that is open only while the table lists it, on the HTTP socket's address.
    Port(u16),
    /// The same for UDP.
    UdpPort(u16),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Socket {
    pub bind: BindId,
    /// The port that clients connect to.
    pub public_port: u16,
    /// Either all that are not closed end in TLS, or none does.
    pub listeners: Vec<Arc<Listener>>,
    /// Has every name that no rule in `names` covers. Its named hosts also come before the rules with a wildcard.
    pub default_listener: Option<ListenerIndex>,
    /// Sorted, each pattern once. The most specific one that covers a name decides.
    pub names: Vec<NameRule>,
}

/// A position in [`Socket::listeners`].
pub type ListenerIndex = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub origin: ListenerOrigin,
    /// Exact, a suffix or any.
    pub hostname: HostPattern,
    pub security: Security,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerOrigin {
    /// Its Gateway or ConfigMap. For the listener of the Ingresses it has only a kind.
    pub owner: ObjectRef,
    /// The object that declares it: the owner, or a ListenerSet.
    pub parent: ObjectRef,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Traffic {
    /// A host that is the same `Arc` as in the previous table is not indexed again.
    Hosts(Hosts),
    /// A connection, or a client's datagrams, go to a backend of the first route of the host that the SNI names.
    /// Without TLS there is only the host for any name.
    Relayed(Hosts),
    Stream(StreamRoute),
}

/// Sends each connection, or each client's datagrams, to a backend unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRoute {
    pub backend: BackendId,
    pub expects_proxy_header: bool,
    pub sends_proxy_header: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Security {
    Plain,
    /// There is at least one certificate, in any table that is to be served.
    Terminated {
        certificates: Vec<ServedCertificate>,
        settings: ServerTls,
    },
    /// On a TLS socket, each name has its own certificate, and its host may have its own settings.
    PerHost(HostCertificates),
    /// The backend ends TLS.
    Passthrough,
    /// It cannot be served, and has no hosts. It is there so that no broader listener gets its name.
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostCertificates {
    /// Chosen by SNI: an exact name, then a wildcard.
    pub named: SortedMap<(HostPattern, ServedCertificate)>,
    /// Names that get the default certificate, though a wildcard in `named` covers them.
    pub default_hosts: SortedMap<(Name, ())>,
    /// For any other name, or none. Without it the proxy uses a self-signed one.
    pub default: Option<ServedCertificate>,
    /// For the hosts that have no settings of their own.
    pub settings: ServerTls,
}

/// A certificate and the Secret that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedCertificate {
    pub secret: ObjectRef,
    pub certificate: Arc<Certificate>,
}

/// Where the connections and requests for some names go. The compiler has settled every contest for them.
#[derive(Clone, Debug, PartialEq)]
pub struct NameRule {
    /// Exact, a suffix or any.
    pub names: HostPattern,
    /// The one with the most specific host name. Only a connection that suits it reaches its hosts.
    pub listener: Option<ListenerIndex>,
    pub handshake: HandshakeOwner,
    /// The first with a route for the request has it. If none has one, the last does.
    pub candidates: Vec<Candidate>,
}

/// Whose TLS settings and certificates a handshake uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeOwner {
    Listener,
    DefaultListener,
    /// The default listener for a name that it has a certificate for, and otherwise the rule's.
    CertificateHolder,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub listener: ListenerIndex,
    pub host: HostPattern,
    /// Its default backend does not count as a route for the request.
    pub skips_fallback: bool,
}

impl BindId {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    pub fn protocol(self) -> &'static str {
        if matches!(self, Self::UdpPort(_)) { "UDP" } else { "TCP" }
    }
}

impl Socket {
    /// With only its default listener.
    pub fn new(bind: BindId, public_port: u16, listener: Arc<Listener>) -> Self {
        Self { bind, public_port, listeners: vec![listener], default_listener: Some(0), names: Vec::new() }
    }

    pub fn is_tls(&self) -> bool {
        let is_tls =
            |it: &Arc<Listener>| matches!(it.security, Security::Terminated { .. } | Security::Passthrough);
        self.bind == BindId::Https || self.listeners.iter().any(is_tls)
    }

    pub fn gateway_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().map(Arc::as_ref).filter(|listener| listener.is_of_gateway())
    }

    /// Whether it is a Gateway's for plain TCP or for UDP. It then has one listener.
    pub fn is_raw(&self) -> bool {
        self.listeners.first().is_some_and(|it| it.relays() && it.security == Security::Plain)
    }

    /// The one route of a raw socket.
    pub fn raw_route(&self) -> Option<&Arc<Route>> {
        self.listeners.first().filter(|_| self.is_raw())?.hosts().iter().next()?.routes.first()
    }

    /// Set when the socket is a ConfigMap's.
    pub fn stream(&self) -> Option<&StreamRoute> {
        match &self.listeners[self.default_listener?].traffic {
            Traffic::Stream(route) => Some(route),
            Traffic::Hosts(_) | Traffic::Relayed(_) => None,
        }
    }
}

impl Listener {
    /// The implicit one that Ingresses form.
    pub fn of_ingresses(hosts: Hosts, security: Security) -> Self {
        let owner = ObjectRef { kind: "Ingress", namespace: Name::default(), name: Name::default() };
        let origin = ListenerOrigin { parent: owner.clone(), owner, name: Name::default() };
        Self { origin, hostname: HostPattern::Any, security, traffic: Traffic::Hosts(hosts) }
    }

    pub fn is_of_gateway(&self) -> bool {
        self.origin.owner.kind == "Gateway"
    }

    pub fn hosts(&self) -> &Hosts {
        static NONE: Hosts = Hosts::new();
        if let Traffic::Hosts(hosts) | Traffic::Relayed(hosts) = &self.traffic { hosts } else { &NONE }
    }

    /// Whether its hosts get connections, and no requests.
    pub fn relays(&self) -> bool {
        matches!(self.traffic, Traffic::Relayed(_))
    }

    /// What it asks of every client, whatever the host.
    pub fn client_auth(&self) -> Option<&Arc<ClientAuth>> {
        if let Security::Terminated { settings, .. } = &self.security {
            settings.client_auth.as_ref()
        } else {
            None
        }
    }

    /// Each with the names that it is served for. The default certificate has none.
    pub fn certificates(&self) -> impl Iterator<Item = (Option<&HostPattern>, &ServedCertificate)> {
        let (listed, named, default) = match &self.security {
            Security::Terminated { certificates, .. } => (&certificates[..], None, None),
            Security::PerHost(per_host) => (&[][..], Some(&per_host.named), per_host.default.as_ref()),
            Security::Plain | Security::Passthrough | Security::Closed => (&[][..], None, None),
        };
        (listed.iter().map(|served| (Some(&self.hostname), served)))
            .chain(named.into_iter().flatten().map(|(host, served)| (Some(host), served)))
            .chain(default.map(|served| (None, served)))
    }
}
