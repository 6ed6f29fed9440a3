//! Which socket a URL leads to. A URL has a port, but no address, and Gateways may each have their own.

use std::collections::BTreeSet;

use compiler::NamespacedName;
use postern_core::request::PublicPorts;
use postern_core::spec::{BindId, Host, HostPattern, Listener, Socket, Spec};

use super::{Model, Query, words};

impl Model {
    /// The error says why no connection can be made. `name` is the request's host, in its normal form.
    pub(super) fn bind(&self, query: &Query, name: &str) -> Result<BindId, String> {
        let (shared, port) = (shared_bind(query), query.port);
        let gateway = self.gateway.as_ref().filter(|gateway| self.serves(gateway));
        let is_there = |socket: &&Socket| gateway.is_none_or(|gateway| belongs(socket, gateway));
        let on_port = || self.own_sockets(port).filter(is_there);
        let shares = gateway.is_none()
            || self.spec.gateway_sockets().filter(is_there).any(|socket| socket.bind.is_shared());
        let is_shared_port = self.is_shared_port(query);
        if on_port().next().is_none() {
            // Any other port is taken for a way to the shared socket, as in a test or behind a balancer.
            let is_mapped = is_shared_port || (gateway.is_none() && !self.known_ports.contains(&port));
            return (shares && is_mapped)
                .then_some(shared)
                .ok_or_else(|| format!("no listener has the port {port}"));
        }
        let own = on_port().filter(|socket| socket.is_tls() == query.is_https()).map(|socket| socket.bind);
        let binds = (shares && is_shared_port).then_some(shared).into_iter().chain(own);
        // The most specific host, as DNS would presumably have it.
        let distance = |bind: &BindId| {
            let nearest = self.nearest(*bind, name);
            (nearest.is_none(), nearest)
        };
        binds.min_by_key(distance).ok_or_else(|| {
            format!(
                "the listeners on the port {port} {}",
                if query.is_https() { "do not speak TLS" } else { "speak only TLS" }
            )
        })
    }

    /// The Gateways' hosts that cover a name, on any port.
    pub fn gateway_hosts<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Socket, &'a Host)> {
        self.spec.gateway_sockets().filter(|socket| !socket.is_raw()).flat_map(move |socket| {
            let virtual_hosts = self
                .route_table
                .listener(socket.bind, name)
                .into_iter()
                .flat_map(move |router| router.covering(name));
            virtual_hosts.map(move |virtual_host| (socket, &*virtual_host.host))
        })
    }

    /// What the reader should know of how the socket was chosen.
    pub(super) fn doubts(&self, query: &Query, name: &str, bind: BindId) -> Option<String> {
        if self.gateway.is_some() || !self.spec.has_gateways() {
            return None;
        }
        if bind == shared_bind(query) && !self.is_shared_port(query) {
            let port = query.port;
            return Some(format!(
                "no listener has the port {port}, so it is taken to lead to the shared socket"
            ));
        }
        let is_competitor = |socket: &&Socket| {
            socket.bind != bind
                && socket.is_tls() == query.is_https()
                && self.nearest(socket.bind, name).is_some()
        };
        let competitors =
            self.own_sockets(query.port).filter(is_competitor).filter_map(|socket| socket.listeners.first());
        let competitors = words::list(competitors.map(|listener| &listener.origin.owner));
        (!competitors.is_empty()).then(|| {
            format!("this host is also served at another address, by {competitors}; `--gateway` chooses")
        })
    }

    fn serves(&self, gateway: &NamespacedName) -> bool {
        self.spec.gateway_sockets().any(|socket| belongs(socket, gateway))
    }

    fn own_sockets(&self, port: u16) -> impl Iterator<Item = &Socket> {
        (self.spec.gateway_sockets().chain(self.spec.own_servers().map(|(socket, _)| socket)))
            .filter(move |socket| matches!(socket.bind, BindId::Port(_)) && socket.public_port == port)
    }

    fn is_shared_port(&self, query: &Query) -> bool {
        [self.edge.ports, PublicPorts::default()].iter().any(|ports| ports.of(query.is_https()) == query.port)
    }

    /// The most specific host that covers a name on a socket.
    fn nearest(&self, bind: BindId, name: &str) -> Option<&HostPattern> {
        let of_ingress =
            self.route_table.ingress().router.virtual_host(name).ok().flatten().filter(|_| bind.is_shared());
        let of_gateway =
            self.route_table.listener(bind, name).and_then(|router| router.covering(name).next());
        of_ingress.into_iter().chain(of_gateway).map(|virtual_host| &virtual_host.host.pattern).min()
    }
}

pub fn is_of(listener: &Listener, gateway: &NamespacedName) -> bool {
    (&listener.origin.owner.namespace, &listener.origin.owner.name) == (&gateway.namespace, &gateway.name)
}

pub fn parse_gateway(text: &str) -> Result<NamespacedName, String> {
    text.parse().map_err(|_| format!("{text:?} is not a Gateway; write it as NAMESPACE/NAME"))
}

/// Fails if the Gateway has no listener in the table.
pub fn check_gateway(spec: &Spec, gateway: Option<&NamespacedName>) -> Result<(), String> {
    let is_absent =
        |gateway: &&NamespacedName| !spec.gateway_listeners().any(|listener| is_of(listener, gateway));
    let Some(gateway) = gateway.filter(is_absent) else { return Ok(()) };
    let names = spec.gateway_listeners().map(|listener| words::name(&listener.origin.owner));
    let fix = match words::list(BTreeSet::from_iter(names)) {
        none if none.is_empty() => "see what `postern check` says of it".to_owned(),
        served => format!("name one of {served}, or see what `postern check` says of it"),
    };
    Err(format!("no listener of the Gateway {gateway} is served. Fix: {fix}"))
}

pub(super) fn belongs(socket: &Socket, gateway: &NamespacedName) -> bool {
    socket.gateway_listeners().any(|listener| is_of(listener, gateway))
}

fn shared_bind(query: &Query) -> BindId {
    if query.is_https() { BindId::Https } else { BindId::Http }
}
