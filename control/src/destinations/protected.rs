//! Which of a namespace's Services it has put behind an access rule.
//!
//! This reads the objects and not the table, because an Ingress of another controller's class protects a Service
//! too, and the ConfigMap's rules are not the namespace's own.

use std::net::IpAddr;

use foldhash::HashSet;
use proxy::spec::Name;

use crate::annotations::NGINX;
use crate::objects::gateway::{Body, Resource, RouteSpec};
use crate::objects::{EndpointSlice, Ingress, Kind, Service};
use crate::{NamespacedName, Store};

const ACCESS_ANNOTATIONS: [&str; 8] = [
    "allowlist-source-range",
    "auth-secret",
    "auth-tls-secret",
    "auth-type",
    "auth-url",
    "denylist-source-range",
    "enable-modsecurity",
    "whitelist-source-range",
];
/// A snippet with one of these in it may deny a request.
const DENYING_WORDS: [&str; 6] = ["deny", "auth_", "internal", "return 4", "ssl_verify_client", "_lua"];

#[derive(Default)]
pub(super) struct Protected {
    services: HashSet<Name>,
    /// Their endpoints, which another Service may select too.
    addresses: HashSet<IpAddr>,
    sockets: HashSet<(IpAddr, u16)>,
}

impl Protected {
    pub fn of(namespace: &Name, store: &Store) -> Self {
        let mut protected = Self::default();
        protected.add_of_ingresses(namespace, store);
        protected.add_of_routes(namespace, store);
        for name in &protected.services {
            for slice in store.slices_of(&NamespacedName::new(namespace.clone(), name.clone())) {
                protected.addresses.extend(slice.endpoints.iter().map(|endpoint| endpoint.address));
                protected.sockets.extend(sockets(slice));
            }
        }
        protected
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
        for ingress in store.ingresses_in(namespace) {
            for name in access_annotations(ingress) {
                let hosts = ingress.spec.rules.iter().map(|rule| &rule.host);
                partly.extend(hosts.clone());
                whole.extend(hosts.filter(|_| matches!(name, "auth-tls-secret" | "server-snippet")));
            }
        }
        for ingress in store.ingresses_in(namespace) {
            let has_rule = access_annotations(ingress).next().is_some();
            let is_canary = nginx_annotations(ingress).any(|annotation| annotation == ("canary", "true"));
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

fn nginx_annotations(ingress: &Ingress) -> impl Iterator<Item = (&str, &str)> {
    ingress.metadata.annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(NGINX)?, value)))
}

fn access_annotations(ingress: &Ingress) -> impl Iterator<Item = &str> {
    let restricts = |(name, value): &(&str, &str)| match name.ends_with("-snippet") {
        true => DENYING_WORDS.iter().any(|word| value.contains(word)),
        false => ACCESS_ANNOTATIONS.contains(name) && *value != "false",
    };
    nginx_annotations(ingress).filter(restricts).map(|(name, _)| name)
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
