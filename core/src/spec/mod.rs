//! The routing table as plain, comparable data: all that the control half tells the proxy.
//!
//! Every value here is already parsed and valid, so applying a [`Spec`] cannot fail. `Debug` output never
//! holds a secret.

mod access;
mod access_rule;
mod backend;
mod certificate;
mod definition;
mod dialect;
mod firewall;
mod geoip;
mod headers;
mod host;
mod jwt;
pub mod meter;
mod network;
mod password;
mod pattern;
mod pattern_engine;
mod pattern_size;
mod policy;
mod predicate;
mod private_key;
mod reason;
mod response;
mod route;
mod script;
mod settings;
mod shared;
mod socket;
mod sorted_map;
mod template;
mod tls;
mod tracing;
mod trust;
mod unusual_chain;

use std::sync::Arc;

pub use access::*;
pub use access_rule::*;
pub use backend::*;
pub use certificate::*;
pub use definition::*;
pub use dialect::*;
pub use firewall::*;
pub use geoip::*;
pub use headers::*;
pub use host::*;
pub use jwt::*;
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
pub use sorted_map::{Keyed, SortedMap};
pub use template::*;
pub use tls::*;
pub use tracing::*;
pub use trust::*;
pub use unusual_chain::*;

/// A shared, immutable string. Tables repeat the same few names many times, and this is half the size of an `Arc<str>`.
pub type Name = arcstr::ArcStr;

/// One complete routing table.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// Sorted by bind, each once. The two shared ones are always there, and start with the listener of the Ingresses.
    pub sockets: Vec<Socket>,
    pub settings: Settings,
    /// One entry for each backend that anything here names.
    pub backends: SortedMap<(BackendId, Destination)>,
}

impl Spec {
    /// The implicit listener that Ingresses form.
    pub fn ingress(&self) -> &Listener {
        &self.sockets[0].listeners[0]
    }

    /// Each once, though the shared sockets have one in common.
    pub fn listeners(&self) -> impl Iterator<Item = &Listener> {
        let all = self.sockets.iter().flat_map(|socket| &socket.listeners).map(Arc::as_ref);
        std::iter::once(self.ingress()).chain(all.filter(|listener| !std::ptr::eq(*listener, self.ingress())))
    }

    pub fn gateway_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.sockets.iter().flat_map(Socket::gateway_listeners)
    }

    /// Those on which a Gateway has a listener.
    pub fn gateway_sockets(&self) -> impl Iterator<Item = &Socket> {
        self.sockets.iter().filter(|socket| socket.gateway_listeners().next().is_some())
    }

    /// The `server` blocks of the operator's `http-snippet`, each on a port of its own.
    pub fn own_servers(&self) -> impl Iterator<Item = (&Socket, &Listener)> {
        let own = self.sockets.iter().filter(|socket| !socket.bind.is_shared() && socket.stream().is_none());
        own.filter_map(|socket| Some((socket, &*socket.listeners[socket.default_listener?])))
    }

    pub fn has_gateways(&self) -> bool {
        self.gateway_listeners().next().is_some()
    }

    pub fn remove_gateways(&mut self) {
        let default = |it: &Socket| {
            Some(Socket::new(it.bind, it.public_port, it.listeners[it.default_listener?].clone()))
        };
        self.sockets = self.sockets.iter().filter_map(default).collect();
    }

    /// The sockets that carry no HTTP, TCP's first.
    pub fn streams(&self) -> impl Iterator<Item = (&Socket, &StreamRoute)> {
        self.sockets.iter().filter_map(|socket| Some((socket, socket.stream()?)))
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.listeners().flat_map(Listener::hosts)
    }

    /// The old and the new version of each host that is not the same `Arc` as in `before`. A Gateway's host that has
    /// changed counts as one that left and one that came.
    pub fn changed_hosts<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = HostChange<'a>> {
        let others = |spec: &'a Self| spec.listeners().skip(1).flat_map(Listener::hosts);
        let only_in = move |spec: &'a Self, other: &'a Self| {
            let mut seen = foldhash::HashSet::from_iter(others(other).map(Arc::as_ptr));
            others(spec).filter(move |host| seen.insert(Arc::as_ptr(host)))
        };
        HostChange::all(self.ingress().hosts(), before.ingress().hosts())
            .chain(only_in(before, self).map(|old| HostChange { old: Some(old), new: None }))
            .chain(only_in(self, before).map(|new| HostChange { old: None, new: Some(new) }))
    }

    /// Whether the two are equal but for their backends' destinations.
    pub fn routes_like(&self, other: &Self) -> bool {
        let Self { sockets, settings, backends: _ } = self;
        (sockets, settings) == (&other.sockets, &other.settings)
    }

    /// Every certificate that is served, once for each of its uses, with the names that it is for.
    pub fn certificates(&self) -> impl Iterator<Item = (Option<&HostPattern>, &ServedCertificate)> {
        self.listeners().flat_map(Listener::certificates)
    }
}

impl Default for Spec {
    fn default() -> Self {
        let ingress =
            Arc::new(Listener::of_ingresses(Hosts::new(), Security::PerHost(HostCertificates::default())));
        let shared = [(BindId::Http, 80), (BindId::Https, 443)];
        let sockets = shared.map(|(bind, port)| Socket::new(bind, port, ingress.clone())).into();
        Self { sockets, settings: Settings::default(), backends: SortedMap::new() }
    }
}
