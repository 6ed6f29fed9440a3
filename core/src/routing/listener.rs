//! One listener's hosts and certificates, indexed.

use std::sync::Arc;

use super::{HostMap, Router, VirtualHost};
use crate::spec::{Host, HostPattern, Listener, Route, Security, ServedCertificate, WeightedBackend};

pub struct ListenerRouter<S = ()> {
    pub listener: Arc<Listener>,
    pub router: Router<S>,
    /// Those for other than an exact name.
    wildcard_certificates: HostMap<ServedCertificate>,
}

impl<S> ListenerRouter<S> {
    /// It shares the unchanged hosts with `before`. `state` is called for the others.
    pub(super) fn new(
        listener: &Arc<Listener>,
        before: Option<&Self>,
        state: impl FnMut(&Host, Option<&VirtualHost<S>>) -> S,
    ) -> Self {
        let per_host =
            if let Security::PerHost(per_host) = &listener.security { Some(per_host) } else { None };
        let wildcards = per_host.into_iter().flat_map(|it| it.named.iter_from(&HostPattern::first_broad()));
        Self {
            router: before
                .map_or(&Router::default(), |before| &before.router)
                .updated(listener.hosts(), state),
            wildcard_certificates: wildcards.map(|(host, served)| (host, served.clone())).collect(),
            listener: listener.clone(),
        }
    }

    /// What tells it from the other listeners of its socket, and stays the same from table to table.
    pub(super) fn key(listener: &Listener) -> (&HostPattern, bool) {
        (&listener.hostname, matches!(listener.security, Security::PerHost(_)))
    }

    /// The certificate that it has for this very name, or for a wildcard over it.
    pub fn certificate(&self, name: &str) -> Option<&ServedCertificate> {
        let Security::PerHost(per_host) = &self.listener.security else { return None };
        let exact = per_host.named.value(&HostPattern::Exact(name.into()));
        let served = exact.or_else(|| self.wildcard_certificates.find(name).ok()?);
        served.filter(|_| per_host.default_hosts.get(name).is_none())
    }

    /// The exact, suffix and catch-all hosts that cover a name, the most specific first.
    pub fn covering<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<VirtualHost<S>>> {
        self.router.covering(name)
    }

    /// The route of a connection that is relayed, and its host.
    pub fn relay_route<'a>(&'a self, name: &str) -> Option<(&'a Arc<VirtualHost<S>>, &'a Arc<Route>)> {
        self.covering(name).find_map(|host| Some((host, host.routes().first()?)))
    }

    /// Where that route sends it.
    pub fn relay_targets(&self, name: &str) -> &[WeightedBackend] {
        self.relay_route(name).map_or(&[], |(_, route)| route.targets())
    }
}
