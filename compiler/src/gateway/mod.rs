//! Gateway API: resources in, sockets and statuses out.
//!
//! Gateways, grants and policies are few, and are resolved on every compile. Routes are many, so each is
//! translated again only when it, something that it read, or those surroundings have changed.

mod admission;
mod annotations;
mod attach;
mod auth_filter;
mod backend_tls;
mod backends;
mod certificates;
mod claims;
mod cors;
mod error;
mod filters;
mod global_rules;
mod grants;
mod listeners;
mod matches;
mod parents;
mod ports;
pub(crate) mod reservations;
pub(crate) mod route_policy;
mod routes;
mod rules;
mod status;
mod tuning;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use attach::{host_pattern, intersection};
use foldhash::{HashMap, HashMapExt};
pub use ports::{PublicPort, ServiceWish};
use postern_core::spec::{
    BindId, Host, HostPattern, Listener, ListenerOrigin, ObjectRef, Security, Socket, Traffic,
};
pub use status::Status;

use self::backend_tls::BackendPolicies;
use self::global_rules::RestrictedHosts;
use self::grants::Grants;
use self::parents::{Parent, Parents};
use self::route_policy::RoutePolicies;
use self::routes::{Attachment, Translated};
use crate::context::{Context, Report};
use crate::ingress::ownership::RouteClaims;
use crate::ingress::quota::{Quotas, Usage};
use crate::objects::Kind;

#[derive(Clone, Default)]
pub(crate) struct Memo {
    surroundings: Arc<Surroundings>,
    /// By the address of the resource, which the translation keeps alive.
    routes: HashMap<usize, Arc<Translated>>,
    hosts: HashMap<ListenerId, Vec<Arc<Host>>>,
    restricted: RestrictedHosts,
}

/// All that a route's translation depends on, beside the objects that it looks up.
#[derive(Default, PartialEq)]
struct Surroundings {
    grants: Grants,
    parents: Parents,
    policies: BackendPolicies,
    route_policies: RoutePolicies,
}

/// The positions of a parent, and of one of its listeners.
type ListenerId = (usize, usize);

/// The Gateways' part of a socket.
#[derive(Clone, Debug)]
pub(crate) struct GatewaySocket {
    pub bind: BindId,
    pub public_port: u16,
    /// Sorted by host name, each once.
    pub listeners: Vec<Arc<Listener>>,
    /// Names that go to another listener than the most specific, or to none.
    pub reserved: BTreeMap<HostPattern, Option<Arc<Listener>>>,
}

impl GatewaySocket {
    pub fn new(bind: BindId, public_port: u16) -> Self {
        Self { bind, public_port, listeners: Vec::new(), reserved: BTreeMap::new() }
    }
}

impl Memo {
    pub fn bound_by_config_map(&self) -> BTreeSet<&ObjectRef> {
        self.restricted.bound()
    }

    pub fn compile(
        &mut self,
        tcp: &[Socket],
        context: &mut Context,
        report: &mut Report,
    ) -> (Vec<GatewaySocket>, Vec<Arc<Status>>, RouteClaims) {
        let classes = parents::classes(context, report);
        let mut statuses =
            Vec::from_iter(classes.managed.iter().map(|(class, error)| status::of_class(class, error)));
        report.lookups.gateway_api = !classes.managed.is_empty();
        if context.store.awaits_resources() || classes.is_empty() {
            *self = Self::default();
            return (Vec::new(), statuses, RouteClaims::default());
        }
        let grants = Grants::new(context.store);
        let parents = Parents::new(&classes, &grants, tcp, context, report);
        let known = Some(&self.surroundings.route_policies).filter(|_| grants == self.surroundings.grants);
        let surroundings = Surroundings {
            route_policies: RoutePolicies::new(known, &parents, &grants, context, report),
            parents,
            policies: self.surroundings.policies.updated(context.store, &grants, report),
            grants,
        };
        if surroundings != *self.surroundings {
            (self.surroundings, self.routes) = (Arc::new(surroundings), HashMap::new());
        }

        let routes = self.translate(context, report);
        let routes =
            admission::admit(&routes, context.options.max_routes_per_namespace, &mut statuses, report);
        let Surroundings { parents, policies, route_policies, .. } = &*self.surroundings;
        let mut attached: HashMap<ListenerId, usize> = HashMap::new();
        for attachment in routes.iter().flat_map(|route| &route.attachments).filter(|it| it.is_accepted) {
            *attached.entry(attachment.listener).or_default() += 1;
        }
        statuses.extend(status::of_parents(parents, &attached));
        statuses.extend(policies.statuses(&routes, parents));
        statuses.extend(route_policies.statuses(&routes, parents));
        statuses.sort_by(|a, b| a.order().cmp(&b.order()));

        self.hosts = hosts(&routes, parents, &self.hosts);
        let mut hosts = BTreeMap::from_iter(self.hosts.clone());
        let all = hosts
            .iter_mut()
            .flat_map(|(id, hosts)| hosts.iter_mut().map(|host| (host, parents.is_at_ingress_address(*id))));
        self.restricted.apply(all, route_policies.asks_own_host(), context, report);
        (sockets(parents, hosts), statuses, claims::collect(&routes, parents))
    }

    /// Those that name a managed parent, by kind, namespace and name.
    fn translate(&mut self, context: &mut Context, report: &mut Report) -> Vec<Arc<Translated>> {
        let (store, known) = (context.store, self.routes.len());
        let mut previous = std::mem::replace(&mut self.routes, HashMap::with_capacity(known));
        let mut managed = Vec::with_capacity(known);
        report.lookups.reserve(known);
        let resources = || Kind::ROUTES.into_iter().flat_map(|kind| store.resources(kind));
        let mut costly = Vec::new();
        for resource in resources() {
            let patterns = match previous.get(&Arc::as_ptr(resource).addr()) {
                Some(known) => known.patterns,
                None => routes::pattern_count(resource, &self.surroundings.parents),
            };
            costly.extend((patterns > 0).then_some((resource, patterns)));
        }
        costly.sort_by(|a, b| a.0.seniority(b.0));
        let mut quotas = Quotas::default();
        let budgets = HashMap::from_iter(costly.into_iter().map(|(resource, patterns)| {
            let limit =
                quotas.take(&resource.metadata.namespace, Usage { routes: 0, patterns }, context.options);
            (Arc::as_ptr(resource).addr(), (patterns, limit.is_some()))
        }));
        for resource in resources() {
            let address = Arc::as_ptr(resource).addr();
            let (patterns, is_over_budget) = budgets.get(&address).copied().unwrap_or_default();
            let known = previous.remove(&address).filter(|known| {
                known.is_over_budget == is_over_budget
                    && known.reads.iter().all(|read| read.is_current(store))
            });
            let mut translate =
                || Translated::new(resource, (patterns, is_over_budget), &self.surroundings, context);
            let Some(route) = known.or_else(|| translate().map(Arc::new)) else { continue };
            report.diagnostics.extend_from_slice(&route.diagnostics);
            report.lookups.extend(&route.reads);
            self.routes.insert(address, route.clone());
            managed.push(route);
        }
        managed
    }
}

/// Each listener's hosts. One whose routes are as they were stays the same `Arc`.
fn hosts<'a>(
    routes: &'a [Arc<Translated>],
    parents: &Parents,
    previous: &HashMap<ListenerId, Vec<Arc<Host>>>,
) -> HashMap<ListenerId, Vec<Arc<Host>>> {
    let mut entries: Vec<(ListenerId, &HostPattern, &Attachment)> =
        routes.iter().flat_map(|it| it.hosts()).collect();
    entries.retain(|(id, ..)| parents.listener(*id).is_served());
    // Both sorts are stable, so ties stay in order of seniority, and then as the route wrote them.
    entries.sort_by_key(|(id, host, _)| (*id, *host));
    let mut ranked = Vec::new();
    let of_listener = |entries: &[(ListenerId, &HostPattern, &'a Attachment)]| {
        // Both are sorted, so one walk pairs them up.
        let mut before = previous.get(&entries[0].0).into_iter().flatten().peekable();
        let hosts = entries.chunk_by(|a, b| a.1 == b.1).map(|group| {
            let pattern = group[0].1;
            ranked.clear();
            ranked.extend(group.iter().flat_map(|&(.., attachment)| &*attachment.routes));
            ranked.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
            let routes = || ranked.iter().map(|(_, route)| route);
            while before.next_if(|host| host.pattern != *pattern && host.pattern < *pattern).is_some() {}
            let known = before.next_if(|host| host.pattern == *pattern);
            let known =
                known.filter(|host| host.routes.iter().map(Arc::as_ptr).eq(routes().map(Arc::as_ptr)));
            known
                .cloned()
                .unwrap_or_else(|| Arc::new(Host::new(pattern.clone(), routes().cloned().collect())))
        });
        (entries[0].0, hosts.collect())
    };
    entries.chunk_by(|a, b| a.0 == b.0).map(of_listener).collect()
}

fn sockets(parents: &Parents, mut hosts: BTreeMap<ListenerId, Vec<Arc<Host>>>) -> Vec<GatewaySocket> {
    let mut served = Vec::new();
    for (id, parent @ Parent { resource, .. }, listener) in parents.listeners() {
        let has_name = listener.hostname != HostPattern::Any;
        let security = listener.security.clone().or(has_name.then_some(Security::Closed));
        let Some((bind, security)) = listener.bind.zip(security) else { continue };
        let traffic = if listener.relays { Traffic::Relayed } else { Traffic::Hosts };
        let built = Listener {
            origin: ListenerOrigin {
                owner: parents.gateway_of(parent).resource.reference(),
                parent: resource.reference(),
                name: listener.name.clone(),
            },
            hostname: listener.hostname.clone(),
            security,
            traffic: traffic(hosts.remove(&id).into_iter().flatten().collect()),
        };
        served.push((bind, listener.port, Arc::new(built)));
    }
    served.sort_by(|a, b| (a.0, &a.2.hostname).cmp(&(b.0, &b.2.hostname)));
    let socket = |group: &[(_, u16, Arc<Listener>)]| GatewaySocket {
        listeners: group.iter().map(|(.., listener)| listener.clone()).collect(),
        ..GatewaySocket::new(group[0].0, group[0].1)
    };
    let sockets = served.chunk_by(|a, b| a.0 == b.0).map(socket);
    sockets.filter(|socket| socket.listeners.iter().any(|it| it.security != Security::Closed)).collect()
}
