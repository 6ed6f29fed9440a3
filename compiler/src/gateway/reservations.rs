//! Keeps a route's host from younger objects of other namespaces, where Gateways and Ingresses share an address.
//!
//! A narrower listener of another Gateway would take the name. On a socket where the route is not, so would that
//! Gateway's routes, or a broad Ingress. The name then goes where it would go without them.

use std::sync::Arc;

use postern_core::routing::HostMap;
use postern_core::spec::{Host, HostPattern, Hosts, Listener, Name, ObjectRef, Route};

use super::{GatewaySocket, intersection};
use crate::context::{Context, Report};
use crate::ingress::broad_hosts::{IngressHosts, OlderHosts};
use crate::ingress::hosts::OlderCatchAlls;
use crate::ingress::ownership::{Owners, RouteClaim, RouteClaims, created};
use crate::objects::Kind;
use crate::objects::gateway::GROUP;
use crate::{Code, Diagnostic, Field, NamespacedName, Options, Store};

/// An exact name or a wildcard, and its owner.
struct Claimed<'a> {
    /// As an Ingress would write it.
    key: &'a HostPattern,
    /// As a listener would.
    host: HostPattern,
    name: Name,
    claim: &'a RouteClaim,
    owners: &'a Owners<'a>,
    store: &'a Store,
    options: &'a Options,
}

pub(crate) fn apply(
    sockets: &mut [GatewaySocket],
    claims: &RouteClaims,
    ingress_hosts: &Hosts,
    owners: &Owners,
    catch_alls: &mut OlderCatchAlls,
    context: &mut Context,
    report: &mut Report,
) -> OlderHosts {
    let (ingress, Context { store, options, .. }) = (IngressHosts::new(ingress_hosts), &*context);
    let (store, options) = (*store, *options);
    let gateways = sockets.iter().flat_map(|socket| &socket.listeners).map(|it| &it.origin.owner.namespace);
    let has_tenants = gateways.clone().min() != gateways.max()
        || ingress.broad().any(|it| owners.is_claimed(&it.pattern) || written(it).next().is_some());
    if !has_tenants {
        return OlderHosts::new();
    }
    let mut names = Vec::from_iter(claims.iter().filter_map(|(key, claim)| {
        let (host, name) = match key {
            HostPattern::Exact(name) => (key.clone(), name.clone()),
            HostPattern::OneLabel(parent) => {
                (HostPattern::Suffix(parent.clone()), format!("*.{parent}").into())
            }
            _ => return None,
        };
        Some(Claimed { key, host, name, claim, owners, store, options })
    }));
    // The broadest first, since it may hide the listener that a narrower one is on.
    names.sort_unstable_by_key(|it| (!it.is_wildcard(), it.name.len(), it.name.clone()));

    // An Ingress's exact host comes before every listener.
    let is_open = |claimed: &&Claimed| claimed.is_wildcard() || ingress.get(&claimed.host).is_none();
    for socket in sockets {
        let listeners = HostMap::from_iter(socket.listeners.iter().map(|it| (&it.hostname, it.clone())));
        let is_shared = socket.bind.is_shared();
        for claimed in names.iter().filter(|claimed| !is_shared || is_open(claimed)) {
            claimed.reserve(socket, &listeners, report);
        }
        let reserved = &socket.reserved;
        socket.listeners.retain(|listener| {
            !reserved.contains_key(&listener.hostname)
                || reserved.values().flatten().any(|it| Arc::ptr_eq(it, listener))
        });
    }

    let mut older_hosts = OlderHosts::new();
    for claimed in names.iter().filter(is_open).filter(|claimed| !claimed.is_wildcard()) {
        if ingress.broad_for(&claimed.name, |_| true).is_some_and(|host| claimed.is_taken_by(host)) {
            let older = ingress.broad_for(&claimed.name, |host| !claimed.is_taken_by(host)).cloned();
            let counts = |object: &ObjectRef| !claimed.is_younger_tenant(object);
            older_hosts
                .insert(claimed.host.clone(), older.or_else(|| catch_alls.among(counts, context, report)));
        }
    }
    older_hosts
}

impl Claimed<'_> {
    fn is_wildcard(&self) -> bool {
        !matches!(self.host, HostPattern::Exact(_))
    }

    fn reserve(&self, socket: &mut GatewaySocket, listeners: &HostMap<Arc<Listener>>, report: &mut Report) {
        let has_own = listeners.covering(&self.name).any(|it| it.origin.owner == self.claim.gateway);
        if !has_own && !socket.bind.is_shared() {
            return;
        }
        let (mut kept, mut is_contested) = (None, false);
        for listener in listeners.covering(&self.name) {
            if !self.is_intruder(listener, has_own) {
                kept = Some(listener);
                break;
            }
            is_contested = true;
            self.report(listener, report);
        }
        // A wildcard that is already reserved would hide a broader listener.
        let mut wildcards = socket.reserved.range(HostPattern::first_broad()..);
        if is_contested || (kept.is_some() && wildcards.any(|(it, _)| intersection(it, &self.host).is_some()))
        {
            socket.reserved.insert(self.host.clone(), kept.cloned());
        }
    }

    /// Whether a broad Ingress host is a younger tenant's.
    fn is_taken_by(&self, host: &Host) -> bool {
        let mut routes = written(host).peekable();
        !self.owners.admits_wildcard(self.key, &host.pattern)
            || (routes.peek().is_some() && routes.all(|route| self.is_younger_tenant(&route.origin.object)))
    }

    /// An older listener keeps the names that it covers, unless all that it would add is younger routes.
    fn is_intruder(&self, listener: &Listener, has_own: bool) -> bool {
        let namespace = &listener.origin.owner.namespace;
        if *namespace == self.claim.gateway.namespace || self.admits(namespace) {
            return false;
        }
        let mut routes = self.hosts_on(listener).flat_map(|host| &host.routes).peekable();
        let takes_name =
            self.is_younger_tenant(&listener.origin.parent) || (!has_own && routes.peek().is_some());
        takes_name && routes.all(|route| self.is_younger_tenant(&route.origin.object))
    }

    fn is_younger_tenant(&self, object: &ObjectRef) -> bool {
        let (store, key) = (self.store, NamespacedName::new(object.namespace.clone(), object.name.clone()));
        let since = || match Kind::named(GROUP, object.kind) {
            Some(kind) => store.resource(kind, &key).map(|it| it.metadata.created.unwrap_or(i64::MAX)),
            None => store.ingress(&key).map(|ingress| created(ingress)),
        };
        !self.admits(&object.namespace) && since().is_some_and(|since| since > self.claim.created)
    }

    fn admits(&self, namespace: &Name) -> bool {
        *namespace == self.claim.namespace
            || self.options.shared_hosts.iter().any(|it| it.covers(self.key, namespace))
    }

    /// Those that have a name in common with it, sorted.
    fn hosts_on<'a>(&'a self, listener: &'a Listener) -> impl Iterator<Item = &'a Arc<Host>> {
        let hosts = listener.hosts();
        let start =
            if self.is_wildcard() { HostPattern::Exact(Name::default()) } else { HostPattern::first_broad() };
        let covers = |host: &&Arc<Host>| intersection(&host.pattern, &self.host).is_some();
        hosts
            .get(&self.host)
            .filter(|_| !self.is_wildcard())
            .into_iter()
            .chain(hosts.iter_from(&start).filter(covers))
    }

    /// Only a listener that asked for this very name is told.
    fn report(&self, listener: &Listener, report: &mut Report) {
        if listener.hostname == self.host || self.hosts_on(listener).any(|it| it.pattern == self.host) {
            let (RouteClaim { namespace, gateway, .. }, name) = (self.claim, &self.name);
            let cause = format!(
                "`{name}` belongs to the namespace `{namespace}`, which has it on {gateway} at the same address, so the \
                 listener `{}` does not serve it",
                listener.origin.name
            );
            let fix = format!(
                "use another host, or have the operator pass `--share-host {name}={}`",
                listener.origin.owner.namespace
            );
            let diagnostic =
                Diagnostic::new(Code::HostNotOwned, cause, fix).about(listener.origin.parent.clone());
            report.add(diagnostic.in_field(Field::Other("spec.listeners".into())));
        }
    }
}

/// Without the routes that a dialect has of its own.
fn written(host: &Host) -> impl Iterator<Item = &Route> {
    host.routes.iter().map(|route| &**route).filter(|route| !route.origin.object.namespace.is_empty())
}
