//! A [`Spec`] bound to the state that outlives it: backends and counters.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::observe::{Series, SeriesKey, SeriesSet};
use crate::routing::{HostMap, Router};
use crate::spec::{Action, BackendId, Destination, Host, Name, Reason, Route, ServedCertificate, Spec};
use crate::upstream::Backend;

/// Immutable, and swapped whole. A request keeps its route, not the table.
#[derive(Default)]
pub struct Table {
    /// Zero until the first Spec arrives.
    pub version: u64,
    pub router: Router<LiveHost>,
    pub certificates: HostMap<ServedCertificate>,
    pub default_certificate: Option<ServedCertificate>,
    pub backends: BTreeMap<BackendId, Arc<Backend>>,
}

pub struct LiveHost {
    /// In the order of the host's routes.
    pub routes: Box<[Arc<LiveRoute>]>,
    /// Counts the requests that no route takes.
    pub unrouted: Arc<Series>,
}

pub struct LiveRoute {
    pub spec: Arc<Route>,
    /// In the order of the route's targets.
    pub backends: Box<[Arc<Backend>]>,
    pub series: Arc<Series>,
}

impl Table {
    pub fn succeeded_by(&self, spec: Spec, series: &mut SeriesSet) -> Self {
        let bind_backend = |(id, destination): (BackendId, Destination)| match self.backends.get(&id) {
            Some(backend) => {
                backend.set_destination(&destination);
                (id, backend.clone())
            }
            None => (id.clone(), Arc::new(Backend::new(id, destination))),
        };
        let backends = spec.backends.into_iter().map(bind_backend).collect();
        let listener = spec.listener;
        Self {
            version: self.version + 1,
            router: self.router.updated(&listener.hosts, |host| LiveHost::new(host, &backends, series)),
            certificates: listener
                .certificates
                .iter()
                .map(|(pattern, served)| (pattern, served.clone()))
                .collect(),
            default_certificate: listener.default_certificate,
            backends,
        }
    }
}

impl LiveHost {
    fn new(host: &Host, backends: &BTreeMap<BackendId, Arc<Backend>>, series: &mut SeriesSet) -> Self {
        let label: Name = host.pattern.label();
        let backend = |id: &BackendId| match backends.get(id) {
            Some(backend) => backend.clone(),
            None => Arc::new(Backend::new(id.clone(), Destination::Unavailable(Reason::NoService))),
        };
        let bind = |route: &Arc<Route>| {
            let targets = if let Action::Forward(targets) = &route.action { &targets[..] } else { &[] };
            let key = SeriesKey {
                host: label.clone(),
                namespace: route.origin.object.namespace.clone(),
                ingress: route.origin.object.name.clone(),
                service: targets.first().map(|target| target.backend.service.clone()).unwrap_or_default(),
            };
            Arc::new(LiveRoute {
                spec: route.clone(),
                backends: targets.iter().map(|target| backend(&target.backend)).collect(),
                series: series.get(key),
            })
        };
        let routes = host.routes.iter().map(bind).collect();
        Self { routes, unrouted: series.get(SeriesKey { host: label, ..SeriesKey::default() }) }
    }
}
