//! Finds the route for a host and path. The server and the offline commands share this one matcher.

mod exact_hosts;
mod hosts;
mod listener;
mod paths;
mod prefilter;
mod route_table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use exact_hosts::ExactHosts;
pub use hosts::HostMap;
pub use listener::ListenerRouter;
use paths::PathIndex;
pub use route_table::{RouteTable, SniMatch};

use crate::request::{NormalPath, Request, RequestTarget, other_readings};
use crate::spec::{Host, HostChange, HostPattern, Hosts, Predicates, Reason, Route};

/// An index over hosts. `S` is whatever its user keeps for each of them.
pub struct Router<S = ()> {
    hosts: Hosts,
    exact: ExactHosts<S>,
    broad: HostMap<Arc<VirtualHost<S>>>,
}

/// One host, indexed.
pub struct VirtualHost<S = ()> {
    pub host: Arc<Host>,
    pub state: S,
    paths: PathIndex,
    has_restricted_route: bool,
}

impl Router {
    pub fn new(hosts: &Hosts) -> Self {
        Self::default().updated(hosts, |_, _| ())
    }
}

impl<S> Default for Router<S> {
    fn default() -> Self {
        Self { hosts: Hosts::new(), exact: ExactHosts::default(), broad: HostMap::default() }
    }
}

impl<S> Router<S> {
    /// A router for `hosts` that shares the unchanged ones with this. `state` is called for the others, with
    /// the virtual host that each replaces.
    pub fn updated(&self, hosts: &Hosts, mut state: impl FnMut(&Host, Option<&VirtualHost<S>>) -> S) -> Self {
        let mut index = |host: &Arc<Host>| match self.get(&host.pattern) {
            Some(known) if Arc::ptr_eq(&known.host, host) => known.clone(),
            before => Arc::new(VirtualHost::new(host, before.map(Arc::as_ref), &mut state)),
        };
        let mut exact = self.exact.clone();
        for HostChange { old, new } in HostChange::all(hosts, &self.hosts) {
            if let Some(name) = new.or(old).and_then(|host| host.pattern.exact_name()) {
                exact.set(name, new.map(&mut index));
            }
        }
        let broad = hosts.iter_from(&HostPattern::first_broad()).map(|host| (&host.pattern, index(host)));
        Self { hosts: hosts.clone(), exact, broad: broad.collect() }
    }

    pub fn virtual_hosts(&self) -> impl Iterator<Item = &Arc<VirtualHost<S>>> {
        self.exact.values().chain(self.broad.values())
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&Arc<VirtualHost<S>>> {
        pattern.exact_name().map_or_else(|| self.broad.get(pattern), |name| self.exact.get(name))
    }

    /// `name` is in its normal form.
    pub fn virtual_host(&self, name: &str) -> Result<Option<&Arc<VirtualHost<S>>>, Reason> {
        self.exact
            .get(name)
            .map_or_else(|| self.broad.find(name).map_err(Reason::from), |host| Ok(Some(host)))
    }

    /// The exact, suffix and catch-all hosts that cover a name, the most specific first.
    pub fn covering<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<VirtualHost<S>>> {
        self.exact.get(name).into_iter().chain(self.broad.covering(name))
    }
}

impl<S> VirtualHost<S> {
    fn new(host: &Arc<Host>, before: Option<&Self>, state: impl FnOnce(&Host, Option<&Self>) -> S) -> Self {
        let positions = host.positions_in(before.map(|before| &*before.host));
        let was_open = before.is_some_and(|before| !before.has_restricted_route);
        let mut unchecked =
            host.routes.iter().zip(positions.clone()).filter(|(_, known)| !was_open || known.is_none());
        Self {
            has_restricted_route: unchecked.any(|(route, _)| route.policies.restricts_access()),
            paths: PathIndex::new(&host.routes, before.map(|before| &before.paths), positions),
            state: state(host, before),
            host: host.clone(),
        }
    }

    /// The position of the request's route in [`Host::routes`].
    pub fn route(&self, request: &Request) -> Result<usize, Reason> {
        let holds = |predicates: &Predicates| {
            let query = request.current_target().query().get(1..).unwrap_or_default();
            predicates.hold(&request.method, &request.headers, query)
        };
        let chosen = self.paths.first_match(self.routes(), request.path(), holds)?;
        if self.has_restricted_route {
            for reading in other_readings(request.current_target().path()) {
                let other = self.paths.first_match(self.routes(), &reading, holds)?;
                if other != chosen
                    && other.is_some_and(|other| self.routes()[other].policies.restricts_access())
                {
                    return Err(Reason::AmbiguousPath);
                }
            }
        }
        chosen.ok_or(Reason::NoRoute)
    }

    /// The same for a target that no client chose.
    pub fn route_of(&self, target: &RequestTarget) -> Option<usize> {
        let normal = NormalPath::of(target.path()).ok()?;
        self.first_match(normal.as_ref().map_or(target.path(), NormalPath::as_bytes)).ok()?
    }

    pub fn routes(&self) -> &[Arc<Route>] {
        &self.host.routes
    }

    /// The position of the first route that matches a normalised path, and asks nothing more.
    pub fn first_match(&self, path: &[u8]) -> Result<Option<usize>, Reason> {
        self.paths.first_match(self.routes(), path, |_| Ok(false)).map_err(Reason::from)
    }
}
