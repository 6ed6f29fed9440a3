//! Finds a connection's listener and a request's host, by the rules of their socket.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{HostMap, ListenerRouter, VirtualHost};
use crate::request::{Peer, Request};
use crate::spec::{
    BindId, HandshakeOwner, Host, HostPattern, ListenerIndex, NameRule, Reason, Security, Socket, Spec,
};

/// An index over every host of a table. `S` is whatever its user keeps for each of them.
pub struct RouteTable<S = ()> {
    /// Sorted by bind.
    sockets: Vec<SocketRouter<S>>,
}

/// What decides a TLS handshake.
pub struct SniMatch<'a, S> {
    pub listener: &'a ListenerRouter<S>,
    /// The host with the name, where that has TLS settings of its own.
    pub host: Option<&'a Arc<VirtualHost<S>>>,
}

struct SocketRouter<S> {
    socket: Socket,
    /// In the order of the socket's.
    listeners: Vec<Arc<ListenerRouter<S>>>,
    /// Positions in [`Socket::names`].
    names: HostMap<usize>,
}

enum NameMatch<'a, S> {
    Rule(&'a NameRule),
    DefaultListener(Option<&'a Arc<VirtualHost<S>>>),
}

impl RouteTable {
    pub fn new(spec: &Spec) -> Self {
        Self { sockets: Vec::new() }.updated(&spec.sockets, |_, _| ())
    }
}

impl<S> Default for RouteTable<S> {
    fn default() -> Self {
        let state = |_: &Host, _: Option<&VirtualHost<S>>| unreachable!("the default Spec has no host");
        Self { sockets: Vec::new() }.updated(&Spec::default().sockets, state)
    }
}

impl<S> RouteTable<S> {
    /// A route table that shares the unchanged hosts with this. `state` is called for the others.
    pub fn updated(
        &self,
        sockets: &[Socket],
        mut state: impl FnMut(&Host, Option<&VirtualHost<S>>) -> S,
    ) -> Self {
        let mut indexed: Vec<SocketRouter<S>> = Vec::with_capacity(sockets.len());
        for socket in sockets {
            let known = self.entry(socket.bind).into_iter().flat_map(|known| &known.listeners);
            let known = BTreeMap::from_iter(known.map(|it| (ListenerRouter::<S>::key(&it.listener), &**it)));
            let listeners = socket.listeners.iter().map(|listener| {
                // The shared sockets have one default listener between them.
                let shared = indexed.first().and_then(SocketRouter::default_listener);
                shared.filter(|shared| Arc::ptr_eq(&shared.listener, listener)).cloned().unwrap_or_else(
                    || {
                        let before = known.get(&ListenerRouter::<S>::key(listener)).copied();
                        Arc::new(ListenerRouter::new(listener, before, &mut state))
                    },
                )
            });
            let listeners = listeners.collect();
            let names = socket.names.iter().map(|rule| &rule.names).zip(0..).collect();
            indexed.push(SocketRouter { socket: socket.clone(), listeners, names });
        }
        Self { sockets: indexed }
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.sockets.iter().map(|entry| &entry.socket)
    }

    pub fn socket(&self, bind: BindId) -> Option<&Socket> {
        self.entry(bind).map(|entry| &entry.socket)
    }

    /// The listener of the Ingresses.
    pub fn ingress(&self) -> &ListenerRouter<S> {
        &self.sockets[0].listeners[0]
    }

    /// Each socket's listeners, in order.
    pub fn listeners(&self) -> impl Iterator<Item = (&Socket, &ListenerRouter<S>)> {
        self.sockets.iter().flat_map(|entry| entry.listeners.iter().map(|it| (&entry.socket, &**it)))
    }

    pub fn gateway_listeners(&self) -> impl Iterator<Item = (&Socket, &ListenerRouter<S>)> {
        self.listeners().filter(|(_, it)| it.listener.is_of_gateway())
    }

    /// The listener with the most specific host name that covers `name`, other than the default listener.
    pub fn listener(&self, bind: BindId, name: &str) -> Option<&ListenerRouter<S>> {
        let entry = self.entry(bind)?;
        Some(&entry.listeners[entry.rule(name)?.listener?])
    }

    /// The host whose routes decide a checked request.
    pub fn virtual_host(&self, request: &Request) -> Result<Option<&Arc<VirtualHost<S>>>, Reason> {
        let Some(entry) = self.entry(request.peer.bind()) else { return Ok(None) };
        match entry.find(request.host.name())? {
            NameMatch::DefaultListener(host) => Ok(host),
            NameMatch::Rule(rule) => entry.first_candidate(rule, request),
        }
    }

    /// The same choice for a handshake, so that SNI and Host cannot disagree about a name's policy.
    pub fn sni_match(&self, bind: BindId, name: &str) -> Result<Option<SniMatch<'_, S>>, Reason> {
        let Some(entry) = self.entry(bind) else { return Ok(None) };
        let default = entry.default_listener();
        let host = match entry.find(name)? {
            NameMatch::DefaultListener(host) => host,
            NameMatch::Rule(rule) => {
                let is_default = match rule.handshake {
                    HandshakeOwner::Listener => false,
                    HandshakeOwner::DefaultListener => true,
                    HandshakeOwner::CertificateHolder => {
                        default.is_some_and(|it| it.certificate(name).is_some())
                    }
                };
                if !is_default {
                    return Ok(rule
                        .listener
                        .map(|own| SniMatch { listener: &entry.listeners[own], host: None }));
                }
                rule.candidates.first().and_then(|it| entry.listeners[it.listener].router.get(&it.host))
            }
        };
        Ok(default.map(|listener| SniMatch { listener, host }))
    }

    /// The one listener of a Gateway's socket for plain TCP or for UDP.
    pub fn raw_listener(&self, bind: BindId) -> Option<&ListenerRouter<S>> {
        Some(self.entry(bind).filter(|entry| entry.socket.is_raw())?.listeners.first()?)
    }

    fn entry(&self, bind: BindId) -> Option<&SocketRouter<S>> {
        Some(&self.sockets[self.sockets.binary_search_by_key(&bind, |entry| entry.socket.bind).ok()?])
    }
}

impl<S> SocketRouter<S> {
    fn default_listener(&self) -> Option<&Arc<ListenerRouter<S>>> {
        Some(&self.listeners[self.socket.default_listener?])
    }

    fn rule(&self, name: &str) -> Option<&NameRule> {
        if self.socket.names.is_empty() {
            return None;
        }
        Some(&self.socket.names[*self.names.covering(name).next()?])
    }

    fn find(&self, name: &str) -> Result<NameMatch<'_, S>, Reason> {
        let rule = self.rule(name);
        if let Some(rule @ NameRule { names: HostPattern::Exact(_), .. }) = rule {
            return Ok(NameMatch::Rule(rule));
        }
        let host = self.default_listener().map_or(Ok(None), |default| default.router.virtual_host(name))?;
        let rule = rule.filter(|_| host.is_none_or(|it| it.host.pattern == HostPattern::Any));
        Ok(rule.map_or(NameMatch::DefaultListener(host), NameMatch::Rule))
    }

    /// Out of line, so that a socket with one listener does not pay for it.
    #[inline(never)]
    fn first_candidate(
        &self,
        rule: &NameRule,
        request: &Request,
    ) -> Result<Option<&Arc<VirtualHost<S>>>, Reason> {
        for (position, candidate) in rule.candidates.iter().enumerate() {
            if Some(candidate.listener) == rule.listener {
                self.check_connection(candidate.listener, &request.peer)?;
            }
            let Some(host) = self.listeners[candidate.listener].router.get(&candidate.host) else { continue };
            let has_route = || match host.route(request) {
                Ok(route) => !(candidate.skips_fallback && host.routes()[route].origin.rule.is_fallback()),
                Err(reason) => reason != Reason::NoRoute,
            };
            // Nearly always there is one candidate, and then the routes need be tried only once.
            if position + 1 == rule.candidates.len() || has_route() {
                return Ok(Some(host));
            }
        }
        // Only a connection that was made for this listener may learn that it has no such host.
        rule.listener.map_or(Ok(()), |listener| self.check_connection(listener, &request.peer)).map(|()| None)
    }

    /// A client may reuse a connection for any name in its certificate, and a connection outlives its table.
    fn check_connection(&self, listener: ListenerIndex, peer: &Peer) -> Result<(), Reason> {
        let is_suitable = match (&self.socket.listeners[listener].security, &peer.tls) {
            (Security::Terminated { .. }, _) if self.socket.listeners[listener].relays() => false,
            (Security::Plain | Security::Closed, session) => session.is_none(),
            // Each host checks its own settings.
            (Security::PerHost(_), _) => true,
            (Security::Passthrough, _) => false,
            // A balancer has ended TLS.
            (Security::Terminated { settings, .. }, None) => {
                peer.bind() == BindId::Https && settings.client_auth.is_none()
            }
            (Security::Terminated { settings, .. }, Some(session)) => {
                let by_sni = self.rule(session.server_name.as_deref().unwrap_or_default());
                by_sni.is_some_and(|rule| rule.listener == Some(listener))
                    && (settings.client_auth.is_none() || settings.client_auth == session.client_auth)
            }
        };
        if is_suitable { Ok(()) } else { Err(Reason::Misdirected) }
    }
}
