//! Chooses between Ingress and the Gateway listeners on a socket, and finds a request's host.
//!
//! On a shared socket the more specific host wins, and Ingress wins a tie. Its default backends come last.

use std::sync::Arc;

use super::{HostMap, Router, VirtualHost};
use crate::request::{Peer, Request};
use crate::spec::{BindId, GatewayListener, Host, HostPattern, Reason, Route, Security, Socket, Spec};

/// An index over every host of a table. `S` is whatever its user keeps for each of them.
pub struct RouteTable<S = ()> {
    pub ingress: Router<S>,
    /// Sorted by door.
    sockets: Vec<(Socket, HostMap<ListenerRouter<S>>)>,
}

/// One Gateway listener, indexed.
pub struct ListenerRouter<S = ()> {
    pub listener: Arc<GatewayListener>,
    pub router: Router<S>,
}

/// Who decides what a TLS handshake does.
pub enum SniMatch<'a, S> {
    Ingress(Option<&'a Arc<VirtualHost<S>>>),
    Gateway(&'a ListenerRouter<S>),
    Nobody,
}

impl RouteTable {
    pub fn new(spec: &Spec) -> Self {
        Self::default().updated(&spec.listener.hosts, &spec.sockets, |_, _| ())
    }
}

impl<S> Default for RouteTable<S> {
    fn default() -> Self {
        Self { ingress: Router::default(), sockets: Vec::new() }
    }
}

impl<S> RouteTable<S> {
    /// An route table that shares the unchanged hosts with this. `state` is called for the others.
    pub fn updated(
        &self,
        hosts: &[Arc<Host>],
        sockets: &[Socket],
        mut state: impl FnMut(&Host, Option<&VirtualHost<S>>) -> S,
    ) -> Self {
        let none = Router::default();
        let mut index = |socket: &Socket| {
            let branches = socket.listeners.iter().map(|listener| {
                let known = self.branches(socket.bind).and_then(|known| known.get(&listener.hostname));
                let router = known.map_or(&none, |known| &known.router).updated(&listener.hosts, &mut state);
                (&listener.hostname, ListenerRouter { listener: listener.clone(), router })
            });
            (socket.clone(), branches.collect())
        };
        let sockets = sockets.iter().map(&mut index).collect();
        Self { ingress: self.ingress.updated(hosts, state), sockets }
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.sockets.iter().map(|(socket, _)| socket)
    }

    pub fn socket(&self, bind: BindId) -> Option<&Socket> {
        self.entry(bind).map(|(socket, _)| socket)
    }

    /// Those of Ingress, and then those of each listener.
    pub fn sites(&self) -> impl Iterator<Item = &Arc<VirtualHost<S>>> {
        let branches = self.sockets.iter().flat_map(|(_, branches)| branches.values());
        self.ingress.sites().chain(branches.flat_map(|branch| branch.router.sites()))
    }

    /// Each socket's listeners, in order.
    pub fn listeners(&self) -> impl Iterator<Item = (&Socket, &ListenerRouter<S>)> {
        self.sockets.iter().flat_map(|(socket, branches)| {
            socket
                .listeners
                .iter()
                .filter_map(move |listener| Some((socket, branches.get(&listener.hostname)?)))
        })
    }

    /// The listener that a name selects. `name` is in its normal form.
    pub fn branch(&self, bind: BindId, name: &str) -> Option<&ListenerRouter<S>> {
        self.branches(bind)?.covering(name).next()
    }

    /// The host whose routes decide a checked request.
    pub fn site(&self, request: &Request) -> Result<Option<&Arc<VirtualHost<S>>>, Reason> {
        let (bind, name) = (request.peer.bind(), request.host.name());
        let ingress = self.ingress_site(bind, name)?;
        if self.sockets.is_empty() { Ok(ingress) } else { self.contest(request, ingress) }
    }

    /// Out of line, so that a table without Gateways does not pay for it.
    #[inline(never)]
    fn contest<'a>(
        &'a self,
        request: &Request,
        ingress: Option<&'a Arc<VirtualHost<S>>>,
    ) -> Result<Option<&'a Arc<VirtualHost<S>>>, Reason> {
        let (bind, name) = (request.peer.bind(), request.host.name());
        let Some(branch) = self.branch(bind, name) else { return Ok(ingress) };
        let mut sites = branch.sites(name).peekable();
        let Some(&nearest) = sites.peek() else {
            // Only a connection that was made for this listener may learn that it has no such host.
            return if ingress.is_some() {
                Ok(ingress)
            } else {
                self.check_connection(branch, &request.peer).map(|()| None)
            };
        };
        if let Some(ingress) = ingress {
            let is_declared = || match ingress.route(request) {
                Ok(position) => !ingress.routes()[position].origin.rule.is_fallback(),
                Err(reason) => reason != Reason::NoRoute,
            };
            if outranks(ingress, &nearest.host.pattern)
                || (nearest.host.pattern == HostPattern::Any && is_declared())
            {
                return Ok(Some(ingress));
            }
        }
        self.check_connection(branch, &request.peer)?;
        // Nearly always there is no broader host, and then the routes need be tried only once.
        while let Some(site) = sites.next() {
            let is_last =
                sites.peek().is_none() && (ingress.is_none() || site.host.pattern != HostPattern::Any);
            if is_last || site.route(request) != Err(Reason::NoRoute) {
                return Ok(Some(site));
            }
        }
        // What no rule of a named host matches is that host's 404, and not a default backend's.
        Ok(ingress.filter(|_| nearest.host.pattern == HostPattern::Any).or(Some(nearest)))
    }

    /// The same choice for a handshake, so that SNI and Host cannot disagree about a name's policy.
    /// `has_certificate` says whether an Ingress gives the name one.
    pub fn sni_match(
        &self,
        bind: BindId,
        name: &str,
        has_certificate: bool,
    ) -> Result<SniMatch<'_, S>, Reason> {
        let (ingress, is_shared) = (self.ingress_site(bind, name)?, !matches!(bind, BindId::Port(_)));
        let Some(branch) = self.branch(bind, name) else {
            return Ok(if is_shared { SniMatch::Ingress(ingress) } else { SniMatch::Nobody });
        };
        let nearest = branch.sites(name).next().map(|site| &site.host.pattern);
        // Such a listener would only drop a name that it has no route for.
        let passes_any_name =
            branch.listener.hostname == HostPattern::Any && branch.listener.certificates().is_empty();
        let is_ingress = ingress.is_some_and(|site| outranks(site, nearest.unwrap_or(&HostPattern::Any)))
            || (is_shared && (has_certificate || passes_any_name) && nearest.is_none());
        Ok(if is_ingress { SniMatch::Ingress(ingress) } else { SniMatch::Gateway(branch) })
    }

    fn ingress_site(&self, bind: BindId, name: &str) -> Result<Option<&Arc<VirtualHost<S>>>, Reason> {
        if matches!(bind, BindId::Port(_)) { Ok(None) } else { self.ingress.site(name) }
    }

    /// A client may reuse a connection for any name in its certificate, and a connection outlives its table.
    fn check_connection(&self, branch: &ListenerRouter<S>, peer: &Peer) -> Result<(), Reason> {
        let is_suitable = match (&branch.listener.security, &peer.tls) {
            (Security::Plain | Security::Closed, session) => session.is_none(),
            (Security::Passthrough, _) => false,
            // A balancer has ended TLS.
            (Security::Terminated { settings, .. }, None) => {
                peer.bind() == BindId::Https && settings.client_auth.is_none()
            }
            (Security::Terminated { settings, .. }, Some(session)) => {
                let greeted = self.branch(peer.bind(), session.server_name.as_deref().unwrap_or_default());
                greeted.is_some_and(|greeted| std::ptr::eq(greeted, branch))
                    && (settings.client_auth.is_none() || settings.client_auth == session.client_auth)
            }
        };
        if is_suitable { Ok(()) } else { Err(Reason::Misdirected) }
    }

    fn branches(&self, bind: BindId) -> Option<&HostMap<ListenerRouter<S>>> {
        self.entry(bind).map(|(_, branches)| branches)
    }

    fn entry(&self, bind: BindId) -> Option<&(Socket, HostMap<ListenerRouter<S>>)> {
        Some(&self.sockets[self.sockets.binary_search_by_key(&bind, |(socket, _)| socket.bind).ok()?])
    }
}

impl<S> ListenerRouter<S> {
    /// The hosts that cover a name, in the order in which they are tried.
    pub fn sites<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<VirtualHost<S>>> {
        self.router.sites.covering(name)
    }

    /// The route of a connection that is passed through, and its host.
    pub fn passthrough<'a>(&'a self, name: &str) -> Option<(&'a Arc<VirtualHost<S>>, &'a Arc<Route>)> {
        self.sites(name).find_map(|site| Some((site, site.routes().first()?)))
    }
}

/// Whether an Ingress's host takes a name from a Gateway's, whatever the path.
fn outranks<S>(ingress: &VirtualHost<S>, gateway: &HostPattern) -> bool {
    match ingress.host.pattern {
        HostPattern::Exact(_) => true,
        HostPattern::Any => false,
        _ => !matches!(gateway, HostPattern::Exact(_)),
    }
}
