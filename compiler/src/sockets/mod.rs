//! Puts the listeners of every API on their sockets, and settles who has each name there.
//!
//! On a shared socket the more specific host wins, and Ingress wins a tie. Its default backends come last.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use postern_core::request::PublicPorts;
use postern_core::routing::HostMap;
use postern_core::spec::{
    BindId, Candidate, HandshakeOwner, Host, HostPattern, Hosts, Listener, ListenerIndex, NameRule, Security,
    Socket, Spec,
};

use crate::gateway::GatewaySocket;
use crate::ingress::broad_hosts::{IngressHosts, OlderHosts};
use crate::store::UnboundPorts;
use crate::{Code, Diagnostic};

pub(crate) fn assemble(
    ingress: Listener,
    older_hosts: &OlderHosts,
    gateways: Vec<GatewaySocket>,
    streams: Vec<Socket>,
    ports: PublicPorts,
) -> Vec<Socket> {
    let ingress = Arc::new(ingress);
    let hosts = IngressHosts::new(ingress.hosts());
    let mut gateways = BTreeMap::from_iter(gateways.into_iter().map(|socket| (socket.bind, socket)));
    let mut sockets = streams;
    for (bind, public_port) in [(BindId::Http, ports.http), (BindId::Https, ports.https)] {
        let of_gateways = gateways.remove(&bind).unwrap_or_else(|| GatewaySocket::new(bind, public_port));
        let socket = Socket::new(bind, of_gateways.public_port, ingress.clone());
        sockets.push(with_gateways(socket, of_gateways, &hosts, older_hosts));
    }
    for of_gateways in gateways.into_values() {
        let GatewaySocket { bind, public_port, .. } = of_gateways;
        let socket =
            Socket { bind, public_port, listeners: Vec::new(), default_listener: None, names: Vec::new() };
        sockets.push(with_gateways(
            socket,
            of_gateways,
            &IngressHosts::new(&Hosts::new()),
            &OlderHosts::new(),
        ));
    }
    sockets.sort_by_key(|socket| socket.bind);
    sockets
}

pub(crate) fn unbound(spec: &Spec, ports: &UnboundPorts) -> impl Iterator<Item = Diagnostic> {
    spec.sockets.iter().filter_map(|socket| {
        let (why, owner) = (ports.get(&socket.bind)?, &socket.listeners.first()?.origin.owner);
        let fix = "free the port or choose another. One below 1024 needs the sysctl \
                   `net.ipv4.ip_unprivileged_port_start`, which the chart sets for `tcp`, `udp` and `extraPorts`";
        Some(Diagnostic::new(Code::BindFailed, why, fix).about(owner.clone()))
    })
}

/// Adds the Gateways' listeners, and a rule for each pattern at which the listener or the hosts change.
fn with_gateways(
    mut socket: Socket,
    GatewaySocket { listeners, reserved, .. }: GatewaySocket,
    ingress: &IngressHosts,
    older_hosts: &OlderHosts,
) -> Socket {
    let first = socket.listeners.len();
    socket.listeners.extend(listeners.iter().cloned());
    let positions = HashMap::from_iter(listeners.iter().map(Arc::as_ptr).zip(first..));
    let position = |listener: &Arc<Listener>| positions.get(&Arc::as_ptr(listener)).copied();
    let mut by_name = BTreeMap::from_iter(listeners.iter().map(|it| (&it.hostname, position(it))));
    by_name.extend(reserved.iter().map(|(names, listener)| (names, listener.as_ref().and_then(position))));

    let of_hosts = listeners.iter().flat_map(|listener| listener.hosts()).map(|host| &host.pattern);
    let patterns = BTreeSet::from_iter(by_name.keys().copied().chain(of_hosts).chain(older_hosts.keys()));
    let by_name = HostMap::from_iter(by_name);
    let hosts = Vec::from_iter(
        listeners
            .iter()
            .map(|it| HostMap::from_iter(it.hosts().iter().map(|host| (&host.pattern, &host.pattern)))),
    );
    for names in patterns {
        // A star is no label, so only the wildcards cover this.
        let name = if let HostPattern::Exact(name) = names { name.to_string() } else { names.to_string() };
        let listener = by_name.covering(&name).next().copied().flatten();
        let routed = listener.into_iter().flat_map(|listener| {
            hosts[listener - first].covering(&name).map(move |host| candidate(listener, host))
        });
        let competitor = older_hosts.get(names).map_or_else(|| ingress.competitor(names), Option::as_ref);
        let competitor =
            competitor.map(|host| candidate(listener_of(host, ingress, &mut socket), &host.pattern));
        socket.names.push(settle(names, listener, routed.collect(), competitor, &socket));
    }
    socket
}

/// `routed` are the listener's hosts that cover `names`, the most specific first.
fn settle(
    names: &HostPattern,
    listener: Option<ListenerIndex>,
    routed: Vec<Candidate>,
    ingress: Option<Candidate>,
    socket: &Socket,
) -> NameRule {
    let nearest = routed.first().cloned();
    let (handshake, candidates) = match (ingress, nearest) {
        (Some(ingress), nearest) if outranks(&ingress.host, nearest.as_ref().map(|it| &it.host)) => {
            (HandshakeOwner::DefaultListener, vec![ingress])
        }
        (ingress, None) => (unrouted_handshake(listener, socket), Vec::from_iter(ingress)),
        (Some(ingress), Some(nearest)) if nearest.host == HostPattern::Any => (
            HandshakeOwner::Listener,
            vec![Candidate { skips_fallback: true, ..ingress.clone() }, nearest, ingress],
        ),
        // What no rule of a named host matches is that host's 404, and not a default backend's.
        (Some(_), Some(nearest)) if routed.last().is_some_and(|it| it.host == HostPattern::Any) => {
            (HandshakeOwner::Listener, routed.into_iter().chain([nearest]).collect())
        }
        _ => (HandshakeOwner::Listener, routed),
    };
    NameRule { names: names.clone(), listener, handshake, candidates }
}

/// Whether an Ingress's host takes a name from a route's, whatever the path.
fn outranks(ingress: &HostPattern, routed: Option<&HostPattern>) -> bool {
    match ingress {
        HostPattern::Exact(_) => true,
        HostPattern::Any => false,
        _ => !matches!(routed, Some(HostPattern::Exact(_))),
    }
}

/// For names that no route has.
fn unrouted_handshake(listener: Option<ListenerIndex>, socket: &Socket) -> HandshakeOwner {
    // A listener for any name that has no certificate would only drop the connection.
    let can_answer = |listener: &Listener| {
        listener.hostname != HostPattern::Any || listener.certificates().next().is_some()
    };
    match listener.map(|listener| &*socket.listeners[listener]) {
        _ if socket.default_listener.is_none() => HandshakeOwner::Listener,
        Some(listener) if can_answer(listener) => HandshakeOwner::CertificateHolder,
        _ => HandshakeOwner::DefaultListener,
    }
}

/// A host that is not among the Ingress listener's, since it leaves some Ingresses out, gets a listener of its own.
fn listener_of(host: &Arc<Host>, ingress: &IngressHosts, socket: &mut Socket) -> ListenerIndex {
    let is_it = |other: &Arc<Host>| Arc::ptr_eq(other, host);
    if let Some(default) = socket.default_listener.filter(|_| ingress.get(&host.pattern).is_some_and(is_it)) {
        return default;
    }
    let has_it = |listener: &Arc<Listener>| listener.hosts().iter().next().is_some_and(is_it);
    socket.listeners.iter().rposition(has_it).unwrap_or_else(|| {
        socket
            .listeners
            .push(Arc::new(Listener::of_ingresses(Hosts::from_iter([host.clone()]), Security::Plain)));
        socket.listeners.len() - 1
    })
}

fn candidate(listener: ListenerIndex, host: &HostPattern) -> Candidate {
    Candidate { listener, host: host.clone(), skips_fallback: false }
}
