//! A [`Spec`] bound to the state that outlives it: backends and counters.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use postern_core::routing::{RouteTable, VirtualHost};
use postern_core::spec::{
    BackendId, Destination, Host, Name, Reason, Route, Settings, Spec, Template, WeightedBackend,
};
use smallvec::SmallVec;

use crate::telemetry::{NginxKey, NginxSeries, Series, SeriesKey, SeriesSet};
use crate::upstream::Backend;

/// Most have one item. Held in place it costs no cache miss, and a large table is mostly out of the cache.
type Few<T> = SmallVec<[T; 1]>;

/// Immutable, and swapped whole. A request keeps its route, not the table.
#[derive(Default)]
pub struct Table {
    /// Zero until the first Spec arrives.
    pub version: u64,
    pub applied: Option<SystemTime>,
    pub route_table: RouteTable<LiveHost>,
    pub settings: Settings,
    pub log_reads_client_headers: bool,
    /// Sorted by id.
    pub backends: Vec<Arc<Backend>>,
}

pub struct LiveHost {
    /// In the order of the host's routes.
    pub routes: Few<Arc<LiveRoute>>,
    /// Counts the requests that no route takes.
    pub unrouted: Arc<Series>,
}

pub struct LiveRoute {
    pub spec: Arc<Route>,
    /// In the order of the route's targets.
    pub backends: Few<Arc<Backend>>,
    /// The same, but with one for a route that has no target.
    pub counters: Few<TargetCounters>,
    /// Those that its policies call.
    helpers: Box<[Arc<Backend>]>,
}

pub struct TargetCounters {
    pub native: Arc<Series>,
    pub nginx: Option<Arc<NginxSeries>>,
}

impl Table {
    /// Made on demand, so that no second copy is kept.
    pub fn spec(&self) -> Spec {
        Spec {
            sockets: self.route_table.sockets().cloned().collect(),
            settings: self.settings.clone(),
            backends: self
                .backends
                .iter()
                .map(|backend| (backend.id.clone(), backend.members().destination.clone()))
                .collect(),
        }
    }

    pub fn backend(&self, id: &BackendId) -> Option<&Arc<Backend>> {
        find(&self.backends, id)
    }

    pub fn succeeded_by(&self, spec: &Spec, series: &mut SeriesSet) -> Self {
        // Both are sorted, so one walk pairs them up.
        let mut known = self.backends.iter().peekable();
        let bind_backend = |(id, destination): (&BackendId, &Destination)| {
            while known.next_if(|other| other.id != *id && other.id < *id).is_some() {}
            match known.next_if(|other| other.id == *id) {
                Some(backend) => {
                    backend.set_destination(destination);
                    backend.clone()
                }
                None => Arc::new(Backend::new(id.clone(), destination.clone())),
            }
        };
        let backends = Vec::from_iter(spec.backends.iter().map(bind_backend));
        Self {
            version: self.version + 1,
            applied: Some(SystemTime::now()),
            route_table: self
                .route_table
                .updated(&spec.sockets, |host, before| LiveHost::new(host, before, &backends, series)),
            log_reads_client_headers: spec
                .settings
                .log_format
                .as_ref()
                .is_some_and(Template::reads_client_headers),
            settings: spec.settings.clone(),
            backends,
        }
    }
}

impl LiveHost {
    fn new(
        host: &Host,
        before: Option<&VirtualHost<Self>>,
        backends: &[Arc<Backend>],
        series: &mut SeriesSet,
    ) -> Self {
        // A route in both tables has the same backends in both, so it need not be bound again.
        let known: HashMap<_, _> = before
            .map(|virtual_host| {
                virtual_host.routes().iter().map(Arc::as_ptr).zip(&virtual_host.state.routes).collect()
            })
            .unwrap_or_default();
        let label = host.pattern.label();
        let bind = |route| match known.get(&Arc::as_ptr(route)) {
            Some(live) => Arc::clone(live),
            None => Arc::new(LiveRoute::new(route, &label, backends, series)),
        };
        let routes = host.routes.iter().map(bind).collect();
        Self { routes, unrouted: series.native.get(SeriesKey { host: label, ..SeriesKey::default() }) }
    }
}

impl LiveRoute {
    /// The backend of one of its policies' targets.
    pub fn helper(&self, target: &WeightedBackend) -> Result<&Arc<Backend>, Reason> {
        self.helpers.iter().find(|backend| backend.id == target.backend).ok_or(Reason::NoService)
    }

    fn new(route: &Arc<Route>, host: &Name, backends: &[Arc<Backend>], series: &mut SeriesSet) -> Self {
        let backend = |target: &WeightedBackend| match find(backends, &target.backend) {
            Some(backend) => backend.clone(),
            None => {
                Arc::new(Backend::new(target.backend.clone(), Destination::Unavailable(Reason::NoService)))
            }
        };
        let targets = route.targets();
        let key = |target: Option<&WeightedBackend>| SeriesKey {
            host: host.clone(),
            namespace: route.origin.object.namespace.clone(),
            ingress: route.origin.object.name.clone(),
            service: target.map(|target| target.backend.service.clone()).unwrap_or_default(),
        };
        let counters = |target: Option<&WeightedBackend>| TargetCounters {
            native: series.native.get(key(target)),
            nginx: series.nginx.as_mut().map(|registry| {
                let canary = target
                    .filter(|target| target.canary.is_some())
                    .map(|target| target.backend.dashed().into());
                let path = Some(&route.origin.declared_path)
                    .filter(|path| !path.is_empty())
                    .map_or("/".into(), Name::clone);
                registry.get(NginxKey {
                    primary: key(targets.first()),
                    path,
                    canary: canary.unwrap_or_default(),
                })
            }),
        };
        Self {
            spec: route.clone(),
            backends: targets.iter().map(backend).collect(),
            counters: (0..targets.len().max(1)).map(|position| targets.get(position)).map(counters).collect(),
            helpers: route.policies.targets().map(backend).collect(),
        }
    }
}

fn find<'a>(backends: &'a [Arc<Backend>], id: &BackendId) -> Option<&'a Arc<Backend>> {
    backends.binary_search_by(|backend| backend.id.cmp(id)).ok().map(|position| &backends[position])
}
