//! Which of a namespace's Services it has put behind an access rule.
//!
//! This reads the objects and not the table, because an Ingress of another controller's class protects a Service
//! too, and the ConfigMap's rules are not the namespace's own.

use std::net::IpAddr;

use foldhash::HashSet;
use postern_core::spec::{Name, pattern_states};

use crate::annotations::{self, Canary, Settings, patterns_in};
use crate::objects::gateway::{Body, Resource, RouteSpec};
use crate::objects::{EndpointSlice, Ingress, Kind, Service};
use crate::{NamespacedName, Store};

/// Past this many states, an Ingress's patterns are not built to see what they do. They count as an access rule.
const MAX_PATTERN_STATES: usize = 4096;

#[derive(Default)]
pub(super) struct RestrictedServices {
    services: HashSet<Name>,
    /// Their endpoints, which another Service may select too.
    addresses: HashSet<IpAddr>,
    sockets: HashSet<(IpAddr, u16)>,
}

impl RestrictedServices {
    pub fn of(namespace: &Name, store: &Store) -> Self {
        let mut restricted = Self::default();
        restricted.add_of_ingresses(namespace, store);
        restricted.add_of_routes(namespace, store);
        for name in &restricted.services {
            for slice in store.slices_of(&NamespacedName::new(namespace.clone(), name.clone())) {
                restricted.addresses.extend(slice.endpoints.iter().map(|endpoint| endpoint.address));
                restricted.sockets.extend(sockets(slice));
            }
        }
        restricted
    }

    pub fn covers(&self, key: &NamespacedName, store: &Store) -> bool {
        // A headless Service's name leads to every port of its Pods.
        let is_headless = store.service(key).is_some_and(|it| Service::cluster_ips(it).next().is_none());
        self.services.contains(&key.name)
            || store.slices_of(key).iter().any(|slice| match is_headless {
                true => slice.endpoints.iter().any(|endpoint| self.addresses.contains(&endpoint.address)),
                false => sockets(slice).any(|socket| self.sockets.contains(&socket)),
            })
    }

    fn add_of_ingresses(&mut self, namespace: &str, store: &Store) {
        // The hosts with a rule for the whole host, and those with any rule, which a canary inherits.
        let (mut whole, mut partly) = (HashSet::default(), HashSet::default());
        let mut ingresses = Vec::new();
        for ingress in store.ingresses_in(namespace) {
            let (settings, hosts) = (settings_of(ingress), ingress.spec.rules.iter().map(|rule| &rule.host));
            partly.extend(hosts.clone().filter(|_| settings.restricts_access()));
            whole.extend(hosts.filter(|_| settings.restricts_hosts()));
            ingresses.push((ingress, settings.restricts_access()));
        }
        for (ingress, has_rule) in ingresses {
            let is_canary = Canary::is_asked_by(&ingress.metadata.annotations);
            let hosts = if is_canary { &partly } else { &whole };
            let rules = ingress.spec.rules.iter().filter(|rule| has_rule || hosts.contains(&&rule.host));
            let backends = rules.flat_map(|rule| &rule.paths).map(|path| &path.backend);
            let backends = backends.chain(ingress.spec.default_backend.as_deref().filter(|_| has_rule));
            self.services.extend(backends.filter_map(|it| Some(it.service.as_ref()?.name.clone())));
        }
    }

    fn add_of_routes(&mut self, namespace: &Name, store: &Store) {
        let routes = [Kind::HttpRoute, Kind::GrpcRoute].into_iter().flat_map(|kind| store.resources(kind));
        for route in routes.filter(|route| route.metadata.namespace == *namespace) {
            if let Body::Route(spec) = &route.body
                && demands_certificates(route, spec, store)
            {
                let backends = spec.rules.iter().flatten().flat_map(|rule| &rule.backend_refs);
                let own = backends.filter(|it| it.namespace.as_ref().is_none_or(|other| other == namespace));
                self.services.extend(own.map(|backend| backend.name.clone()));
            }
        }
    }
}

fn settings_of(ingress: &Ingress) -> Settings {
    let written = &ingress.metadata.annotations;
    let patterns = written.iter().flat_map(|(key, value)| patterns_in(key, value));
    let states: usize = patterns.map(|source| pattern_states(&source)).sum();
    annotations::parse(written, None, Settings::default(), states <= MAX_PATTERN_STATES).0
}

fn demands_certificates(route: &Resource, spec: &RouteSpec, store: &Store) -> bool {
    let keys = spec.parent_refs.iter().map(|parent| parent.key(&route.metadata.namespace));
    keys.filter_map(|key| store.resource(Kind::Gateway, &key)).any(|parent| {
        let Body::Gateway(gateway) = &parent.body else { return false };
        let frontend = &gateway.tls.frontend;
        frontend
            .per_port
            .iter()
            .map(|it| &it.tls)
            .chain([&frontend.default])
            .any(|tls| tls.validation.is_some())
    })
}

fn sockets(slice: &EndpointSlice) -> impl Iterator<Item = (IpAddr, u16)> {
    let ports = slice.ports.iter().filter_map(|port| port.number);
    ports.flat_map(|port| slice.endpoints.iter().map(move |endpoint| (endpoint.address, port)))
}
