//! A [`Spec`] bound to the state that outlives it: backends and counters.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use postern_core::routing::{RouteTable, VirtualHost};
use postern_core::spec::{
    BackendId, Definition, Destination, Host, Name, Reason, Route, Settings, SortedMap, Spec, Template,
    WeightedBackend, prefetch,
};
use smallvec::SmallVec;
use thin_vec::ThinVec;

use crate::telemetry::{NginxKey, NginxSeries, Series, SeriesKey, SeriesSet};
use crate::upstream::{Backend, KeyedBackend};

/// Most have one item. Held in place it costs no cache miss, and a large table is mostly out of the cache.
type Few<T> = SmallVec<[T; 1]>;

type Backends = SortedMap<KeyedBackend>;

/// Immutable, and swapped whole. A request keeps its route, not the table.
#[derive(Default)]
pub struct Table {
    /// Zero until the first Spec arrives.
    pub version: u64,
    pub applied: Option<SystemTime>,
    pub route_table: RouteTable<LiveHost>,
    pub settings: Settings,
    pub log_reads_client_headers: bool,
    pub log_reads_response_headers: bool,
    pub backends: Backends,
}

pub struct LiveHost {
    /// In the order of the host's routes.
    pub routes: Few<Arc<LiveRoute>>,
    /// Counts the requests that no route takes. Most hosts never have one, so the first makes it.
    pub unrouted: OnceLock<Arc<Series>>,
}

pub struct LiveRoute {
    pub spec: Arc<Route>,
    /// In the order of the route's targets.
    pub backends: Few<Arc<Backend>>,
    /// The same, but with one for a route that has no target.
    pub counters: Few<TargetCounters>,
    /// Those that its policies call.
    helpers: ThinVec<Arc<Backend>>,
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
                .map(|KeyedBackend(backend)| (backend.id.clone(), backend.members().destination.clone()))
                .collect(),
        }
    }

    pub fn backend(&self, id: &BackendId) -> Option<&Arc<Backend>> {
        self.backends.get(id).map(|backend| &backend.0)
    }

    pub fn succeeded_by(&self, spec: &Spec, changed: &[BackendId], series: &SeriesSet) -> Self {
        let mut backends = self.backends.clone();
        for id in changed {
            match (spec.backends.value(id), backends.get(id)) {
                (None, _) => drop(backends.remove(id)),
                (Some(destination), Some(known)) => known.0.set_destination(destination),
                (Some(destination), None) => {
                    backends.insert(KeyedBackend(Arc::new(Backend::new(id.clone(), destination.clone()))));
                }
            }
        }
        // A defined variable may be read at any time, the log's included.
        let late_templates = || {
            let definitions = spec.settings.definitions.iter().flat_map(|all| all.values());
            definitions.flat_map(Definition::templates).chain(&spec.settings.log_format)
        };
        Self {
            version: self.version + 1,
            applied: Some(SystemTime::now()),
            route_table: self
                .route_table
                .updated(&spec.sockets, |host, before| LiveHost::new(host, before, &backends, series)),
            log_reads_response_headers: late_templates().any(Template::reads_response_headers),
            log_reads_client_headers: late_templates().any(Template::reads_client_headers),
            settings: spec.settings.clone(),
            backends,
        }
    }
}

impl LiveHost {
    fn new(host: &Host, before: Option<&VirtualHost<Self>>, backends: &Backends, series: &SeriesSet) -> Self {
        // A route in both tables has the same backends in both, so it need not be bound again.
        let positions = host.positions_in(before.map(|before| &*before.host));
        let label = host.pattern.label();
        before.into_iter().for_each(|before| prefetch(&before.state.routes));
        let bind = |(route, known): (_, Option<usize>)| match before.zip(known) {
            Some((before, position)) => before.state.routes[position].clone(),
            None => Arc::new(LiveRoute::new(route, &label, backends, series)),
        };
        let routes = host.routes.iter().zip(positions).map(bind).collect();
        let unrouted = series.native.existing(&SeriesKey::unrouted(&host.pattern));
        Self { routes, unrouted: unrouted.map(OnceLock::from).unwrap_or_default() }
    }
}

impl LiveRoute {
    /// The backend of one of its policies' targets.
    pub fn helper(&self, target: &WeightedBackend) -> Result<&Arc<Backend>, Reason> {
        self.helpers.iter().find(|backend| backend.id == target.backend).ok_or(Reason::NoService)
    }

    fn new(route: &Arc<Route>, host: &Name, backends: &Backends, series: &SeriesSet) -> Self {
        let backend = |target: &WeightedBackend| match backends.get(&target.backend) {
            Some(backend) => backend.0.clone(),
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
            nginx: series.nginx.as_ref().map(|registry| {
                let canary = target
                    .filter(|target| target.canary.is_some())
                    .map(|target| target.backend.dashed().into());
                let path = Some(&route.origin.declared_path)
                    .filter(|path| !path.is_empty())
                    .map_or("/".into(), Name::clone);
                registry.get(NginxKey {
                    primary: SeriesKey {
                        host: if series.omits_nginx_host { Name::default() } else { host.clone() },
                        ..key(targets.first())
                    },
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
