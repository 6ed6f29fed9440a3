//! Finds the route for a host and path. The server and the offline commands share this one matcher.

mod hosts;
mod listener;
mod paths;
mod prefilter;
mod route_table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use hosts::HostMap;
pub use listener::ListenerRouter;
use paths::PathIndex;
pub use route_table::{RouteTable, SniMatch};

use crate::request::{NormalPath, Request, RequestTarget, other_readings};
use crate::spec::{Host, HostPattern, Predicates, Reason, Route};

/// An index over hosts. `S` is whatever its user keeps for each of them.
pub struct Router<S = ()> {
    virtual_hosts: HostMap<Arc<VirtualHost<S>>>,
}

/// One host, indexed.
pub struct VirtualHost<S = ()> {
    pub host: Arc<Host>,
    pub state: S,
    paths: PathIndex,
    has_restricted_route: bool,
}

impl Router {
    pub fn new(hosts: &[Arc<Host>]) -> Self {
        Self::default().updated(hosts, |_, _| ())
    }
}

impl<S> Default for Router<S> {
    fn default() -> Self {
        Self { virtual_hosts: HostMap::default() }
    }
}

impl<S> Router<S> {
    /// A router for `hosts` that shares the unchanged ones with this. `state` is called for the others, with
    /// the virtual host that each replaces.
    pub fn updated(
        &self,
        hosts: &[Arc<Host>],
        mut state: impl FnMut(&Host, Option<&VirtualHost<S>>) -> S,
    ) -> Self {
        let virtual_hosts = hosts.iter().map(|host| {
            let virtual_host = match self.virtual_hosts.get(&host.pattern) {
                Some(virtual_host) if Arc::ptr_eq(&virtual_host.host, host) => virtual_host.clone(),
                before => Arc::new(VirtualHost {
                    state: state(host, before.map(Arc::as_ref)),
                    paths: PathIndex::new(&host.routes),
                    has_restricted_route: host.routes.iter().any(|route| route.policies.restricts_access()),
                    host: host.clone(),
                }),
            };
            (&host.pattern, virtual_host)
        });
        Self { virtual_hosts: virtual_hosts.collect() }
    }

    pub fn virtual_hosts(&self) -> impl Iterator<Item = &Arc<VirtualHost<S>>> {
        self.virtual_hosts.values()
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&Arc<VirtualHost<S>>> {
        self.virtual_hosts.get(pattern)
    }

    /// `name` is in its normal form.
    pub fn virtual_host(&self, name: &str) -> Result<Option<&Arc<VirtualHost<S>>>, Reason> {
        self.virtual_hosts.find(name).map_err(Reason::from)
    }
}

impl<S> VirtualHost<S> {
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
