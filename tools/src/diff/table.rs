//! A compiled side, with the objects behind it, so that a cause can name who asked for what.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use compiler::annotations::NGINX;
use compiler::objects::Ingress;
use compiler::{Code, Diagnostic, Loaded, NamespacedName, Severity, Store};
use foldhash::HashMap;
use postern_core::request::ForwardingConfig;
use postern_core::spec::{BackendId, Host, ObjectRef, PathMatch, Policies, Route, Security, ServicePort};

use super::simulation::query;
use super::twins::Twins;
use crate::explain::Model;
use crate::requests::{Request, Scheme};

pub struct Table {
    pub model: Model,
    /// For a request that reaches neither a route nor a host with policies.
    pub(super) no_policies: Policies,
    store: Store,
    diagnostics: Vec<Arc<Diagnostic>>,
    ingresses: HashMap<ObjectRef, Arc<Ingress>>,
    indexes: RefCell<HashMap<*const Host, Rc<HostIndex>>>,
}

pub(super) struct HostIndex {
    pub twins: Twins,
    /// The position of the first route that an annotation of its own makes a regex.
    pub first_regex: Option<usize>,
}

impl Table {
    pub fn new(Loaded { store, compiled }: Loaded, edge: ForwardingConfig) -> Self {
        Self {
            model: Model::new(compiled.spec, edge),
            no_policies: Policies::default(),
            ingresses: store.ingresses().map(|ingress| (ingress.reference(), ingress.clone())).collect(),
            store,
            diagnostics: compiled.diagnostics,
            indexes: RefCell::default(),
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.model.spec.hosts().map(|host| &**host)
    }

    /// Of one of its own hosts.
    pub(super) fn index(&self, host: &Host) -> Rc<HostIndex> {
        let first_regex = || host.routes.iter().position(|route| self.regex_annotation(route).is_some());
        let new = || Rc::new(HostIndex { twins: Twins::new(host), first_regex: first_regex() });
        self.indexes.borrow_mut().entry(host).or_insert_with(new).clone()
    }

    pub(super) fn host_of(&self, name: &str) -> Option<&Host> {
        let request = Request::new("GET", Scheme::Http, name, b"/")?;
        self.model.trace(&query(&request)).virtual_host.map(|virtual_host| &*virtual_host.host)
    }

    /// Whether it is meant to be reached over HTTPS, even if its Secret is not among the files.
    pub(super) fn has_tls(&self, host: &Host) -> bool {
        let asks = |route: &Arc<Route>| {
            route.policies.routing.https_redirect.is_some()
                || self
                    .ingresses
                    .get(&route.origin.object)
                    .is_some_and(|ingress| !ingress.spec.tls.is_empty())
        };
        let is_certified = matches!(&self.model.spec.ingress().security, Security::PerHost(certificates)
            if certificates.named.get(&host.pattern).is_some());
        host.tls.is_some() || is_certified || host.routes.iter().any(asks)
    }

    /// Whether it has a route that someone wrote.
    pub fn serves_anything(&self) -> bool {
        self.hosts().flat_map(|host| &host.routes).any(|route| !route.origin.object.namespace.is_empty())
    }

    /// Whether the object is among the side's, though none of its routes is.
    pub(super) fn leaves_out(&self, object: &ObjectRef) -> bool {
        self.ingresses.contains_key(object)
            && self.hosts().flat_map(|host| &host.routes).all(|route| route.origin.object != *object)
    }

    /// The first of these `nginx.ingress.kubernetes.io/` annotations that the route's object has.
    pub(super) fn annotation<'n>(&self, route: &Route, names: &[&'n str]) -> Option<&'n str> {
        let annotations = &self.ingresses.get(&route.origin.object)?.metadata.annotations;
        names.iter().copied().find(|name| annotations.get(&format!("{NGINX}{name}")).is_some())
    }

    /// The annotation by which the route's own object makes it a regex.
    pub(super) fn regex_annotation(&self, route: &Route) -> Option<&'static str> {
        let is_pattern = matches!(route.path, PathMatch::Pattern(_));
        is_pattern.then(|| self.annotation(route, &["rewrite-target", "use-regex"])).flatten()
    }

    /// The number of a named port, where the Service is known.
    pub(super) fn port_number(&self, backend: &BackendId) -> Option<u16> {
        if let ServicePort::Number(number) = backend.port {
            return Some(number);
        }
        let service =
            self.store.service(&NamespacedName::new(backend.namespace.clone(), backend.service.clone()))?;
        service.port(&backend.port)?.number
    }

    /// The cause that the compiler gave for one of these errors in an object.
    pub(super) fn error(&self, object: &ObjectRef, codes: &[Code]) -> Option<&str> {
        let mut errors = self.diagnostics.iter().filter(|found| codes.contains(&found.code));
        errors.find(|found| found.object.as_ref() == Some(object)).map(|found| &*found.cause)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics.iter().map(|found| &**found).filter(|found| found.severity() == Severity::Error)
    }
}
