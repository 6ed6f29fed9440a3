//! The Services in the table that lead where they may not, and what to say about each.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use foldhash::HashSet;
use postern_core::spec::{BackendId, Name, Resolution, Spec, Via};

use super::isolation::{Foreign, Isolation, Refusal};
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::{Code, Diagnostic, Field, NamespacedName, Options, Store};

#[derive(Default)]
pub struct Refusals {
    known: BTreeMap<NamespacedName, Refusal>,
    /// Those that only the proxy's last look-up of a name showed.
    resolved: BTreeMap<NamespacedName, Refusal>,
    /// The Services whose verdict a change to another object can alter.
    indirect: HashSet<NamespacedName>,
    has_news: bool,
}

impl Refusals {
    pub fn of(spec: &Spec, store: &Store, options: &Options) -> Self {
        let (mut refusals, mut isolation) = (Self::default(), Isolation::new(store, options));
        spec.backends.keys().filter_map(service_of).for_each(|key| refusals.review(&key, &mut isolation));
        refusals
    }

    /// Those whose verdict is no longer the one that was recorded.
    pub fn outdated(&self, store: &Store, options: &Options) -> Vec<NamespacedName> {
        let mut isolation = Isolation::new(store, options);
        self.indirect
            .iter()
            .filter(|key| isolation.refusal(key).as_ref() != self.known.get(key))
            .cloned()
            .collect()
    }

    /// Which of a name's addresses it may dial.
    pub fn answer(&mut self, resolution: Resolution, store: &Store, options: &Options) -> Vec<SocketAddr> {
        let Resolution { backend, host, mut addresses } = resolution;
        let (mut isolation, mut refused) = (Isolation::new(store, options), None);
        let named = isolation.external_name(&backend.namespace, &host);
        addresses.retain(|address: &SocketAddr| {
            let named = named.as_ref().map_err(|foreign| *foreign);
            let verdict =
                named.and_then(|it| isolation.resolved(&backend.namespace, it.as_ref(), address.ip()));
            refused = refused.or(verdict.err());
            verdict.is_ok()
        });
        let key = NamespacedName::new(backend.namespace, backend.service);
        self.has_news |= record(&mut self.resolved, &key, refused.map(|it| Refusal::Name(host, it)));
        addresses
    }

    /// Whether the diagnostics have changed since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// One for each object that uses a refused Service, or else one for the Service.
    pub fn diagnostics(&self, spec: &Spec) -> Vec<Diagnostic> {
        let all = BTreeMap::from_iter(self.resolved.iter().chain(&self.known));
        let (mut found, mut users, mut blamed) = (Vec::new(), HashSet::default(), HashSet::default());
        for route in spec.hosts().take_while(|_| !all.is_empty()).flat_map(|host| &host.routes) {
            let targets = route.targets().iter().chain(route.policies.targets());
            for key in targets.filter(|it| it.refusal().is_none()).filter_map(|it| service_of(&it.backend)) {
                let origin = &route.origin;
                if let Some(refusal) = all.get(&key).filter(|_| key.namespace == origin.object.namespace)
                    && users.insert((key.clone(), &origin.object))
                {
                    let diagnostic = describe(&key, refusal).about(origin.object.clone());
                    found.push(diagnostic.in_field(Field::Route(origin.rule)));
                    blamed.insert(key);
                }
            }
        }
        let others = all.iter().filter(|(key, _)| !blamed.contains(**key));
        found.extend(others.map(|(key, it)| describe(key, it).about(key.of_kind(Kind::Service.name()))));
        found
    }

    pub(super) fn review(&mut self, key: &NamespacedName, isolation: &mut Isolation) {
        isolation.has_looked_further = false;
        self.has_news |= record(&mut self.known, key, isolation.refusal(key));
        if isolation.has_looked_further {
            self.indirect.insert(key.clone());
        } else {
            self.indirect.remove(key);
        }
    }

    /// The proxy will look the Service's new name up, if it has one.
    pub(super) fn forget_look_up(&mut self, key: &NamespacedName) {
        self.has_news |= self.resolved.remove(key).is_some();
    }

    pub(super) fn retain(&mut self, mut is_used: impl FnMut(&NamespacedName) -> bool) {
        self.known.retain(|key, _| is_used(key));
        self.resolved.retain(|key, _| is_used(key));
        self.indirect.retain(is_used);
    }
}

/// For a route that [names a shared Service](super::names_shared_service).
pub(crate) fn shared_service_refused(service: &NamespacedName, host: &Name) -> Diagnostic {
    describe(service, &Refusal::Name(host.clone(), Foreign::Service))
}

pub(super) fn service_of(id: &BackendId) -> Option<NamespacedName> {
    (id.via != Via::Dns).then(|| NamespacedName::new(id.namespace.clone(), id.service.clone()))
}

/// Says whether that is a change.
fn record(all: &mut BTreeMap<NamespacedName, Refusal>, key: &NamespacedName, new: Option<Refusal>) -> bool {
    let is_change = all.remove(key) != new;
    all.extend(new.map(|refusal| (key.clone(), refusal)));
    is_change
}

/// It does not name the other namespace, since the tenant reads it.
fn describe(service: &NamespacedName, refusal: &Refusal) -> Diagnostic {
    let (subject, foreign, fix) = match refusal {
        Refusal::Endpoints(all) => (
            format!("has the endpoint {}", all[0].0),
            all[0].1,
            "list only this namespace's Pods and outside addresses in its EndpointSlices",
        ),
        Refusal::Name(host, foreign) => (
            format!("is an ExternalName for {}", quoted(host)),
            *foreign,
            "name an outside host, or put the route in the namespace of its backend",
        ),
    };
    let target = match foreign {
        Foreign::Pod => "another namespace's Pod",
        Foreign::Node => "a node",
        Foreign::Service => "another namespace's Service",
        Foreign::RestrictedService => "a Service that another namespace keeps behind an access rule",
    };
    let name = quoted(&service.name);
    let cause = format!("the Service {name} {subject}, which leads to {target}, so no request goes there");
    let fix = format!(
        "{fix}, or have the operator add `{}` to `--allow-cross-namespace-endpoints`",
        service.namespace
    );
    Diagnostic::new(Code::ForbiddenDestination, cause, fix)
}
