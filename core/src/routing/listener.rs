//! One listener's hosts and certificates, indexed.

use std::sync::Arc;

use super::{HostMap, Router, VirtualHost};
use crate::spec::{Host, HostPattern, Listener, Route, Security, ServedCertificate};

pub struct ListenerRouter<S = ()> {
    pub listener: Arc<Listener>,
    pub router: Router<S>,
    /// Positions in [`HostCertificates::named`](crate::spec::HostCertificates::named).
    certificates: HostMap<usize>,
}

impl<S> ListenerRouter<S> {
    /// It shares the unchanged hosts with `before`. `state` is called for the others.
    pub(super) fn new(
        listener: &Arc<Listener>,
        before: Option<&Self>,
        state: impl FnMut(&Host, Option<&VirtualHost<S>>) -> S,
    ) -> Self {
        let named =
            if let Security::PerHost(per_host) = &listener.security { &per_host.named[..] } else { &[] };
        Self {
            router: before
                .map_or(&Router::default(), |before| &before.router)
                .updated(listener.hosts(), state),
            certificates: named.iter().map(|(host, _)| host).zip(0..).collect(),
            listener: listener.clone(),
        }
    }

    /// What tells it from the other listeners of its socket, and stays the same from table to table.
    pub(super) fn key(listener: &Listener) -> (&HostPattern, bool) {
        (&listener.hostname, listener.is_of_gateway())
    }

    /// The certificate that it has for this very name, or for a wildcard over it.
    pub fn certificate(&self, name: &str) -> Option<&ServedCertificate> {
        let Security::PerHost(per_host) = &self.listener.security else { return None };
        let position = *self.certificates.find(name).ok()??;
        let is_withheld = per_host.default_hosts.binary_search_by(|host| (**host).cmp(name)).is_ok();
        (!is_withheld).then(|| &per_host.named[position].1)
    }

    /// The exact, suffix and catch-all hosts that cover a name, the most specific first.
    pub fn covering<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<VirtualHost<S>>> {
        self.router.virtual_hosts.covering(name)
    }

    /// The route of a connection that is passed through, and its host.
    pub fn passthrough<'a>(&'a self, name: &str) -> Option<(&'a Arc<VirtualHost<S>>, &'a Arc<Route>)> {
        self.covering(name).find_map(|host| Some((host, host.routes().first()?)))
    }
}
