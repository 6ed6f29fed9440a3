//! Keeps a route's host from younger objects of other namespaces, where Gateways and Ingresses share an address.
//!
//! A narrower listener of another Gateway would take the name. On a socket where the route is not, so would that
//! Gateway's routes, or a broad Ingress. There the name gets a listener of its own, with only its owner's routes.

use std::sync::Arc;

use postern_core::routing::HostMap;
use postern_core::spec::{
    BindId, GatewayListener, Host, HostPattern, Name, ObjectRef, Route, Security, Socket,
};

use super::intersection;
use crate::context::{Context, Report};
use crate::ingress::ownership::{Owners, RouteClaim, RouteClaims, created};
use crate::objects::Kind;
use crate::objects::gateway::GROUP;
use crate::{Code, Diagnostic, Field, NamespacedName};

/// An exact name or a wildcard, and its owner.
struct Claimed<'a> {
    /// As an Ingress would write it.
    key: &'a HostPattern,
    /// As a listener would.
    host: HostPattern,
    name: Name,
    claim: &'a RouteClaim,
    owners: &'a Owners<'a>,
    context: &'a Context<'a>,
}

/// `ingress_hosts` are sorted.
pub(crate) fn apply(
    sockets: &mut Vec<Socket>,
    claims: &RouteClaims,
    ingress_hosts: &[Arc<Host>],
    owners: &Owners,
    context: &Context,
    report: &mut Report,
) {
    let first_broad = ingress_hosts.partition_point(|host| matches!(host.pattern, HostPattern::Exact(_)));
    let (exact, broad) = ingress_hosts.split_at(first_broad);
    let gateways =
        sockets.iter().flat_map(|socket| &socket.listeners).map(|listener| &listener.gateway.namespace);
    let has_tenants = gateways.clone().min() != gateways.max()
        || broad.iter().any(|it| owners.is_claimed(&it.pattern) || written(it).next().is_some());
    if claims.is_empty() || !has_tenants {
        return;
    }
    let broad = HostMap::from_iter(broad.iter().map(|host| (&host.pattern, &**host)));
    let mut names = Vec::from_iter(claims.iter().filter_map(|(key, claim)| {
        let (host, name) = match key {
            HostPattern::Exact(name) => (key.clone(), name.clone()),
            HostPattern::OneLabel(parent) => {
                (HostPattern::Suffix(parent.clone()), format!("*.{parent}").into())
            }
            _ => return None,
        };
        Some(Claimed { key, host, name, claim, owners, context })
    }));
    // The broadest first, since it may hide the listener that a narrower one is on.
    names.sort_unstable_by_key(|it| (!it.is_wildcard(), it.name.len(), it.name.clone()));

    let ports = context.options.gateways.public_ports;
    for (bind, public_port) in [(BindId::Http, ports.http), (BindId::Https, ports.https)] {
        if let Err(gap) = sockets.binary_search_by_key(&bind, |socket| socket.bind) {
            sockets.insert(gap, Socket { bind, public_port, listeners: Vec::new() });
        }
    }
    for socket in sockets.iter_mut() {
        let is_shared = !matches!(socket.bind, BindId::Port(_));
        let listeners = HostMap::from_iter(socket.listeners.iter().map(|it| (&it.hostname, it.clone())));
        let mut wildcards = Vec::new();
        for claimed in &names {
            // An Ingress's exact host comes before every listener.
            if !is_shared || exact.binary_search_by(|host| host.pattern.cmp(&claimed.host)).is_err() {
                let ingress =
                    broad.find(&claimed.name).ok().flatten().filter(|_| is_shared && !claimed.is_wildcard());
                claimed.reserve(socket, &listeners, ingress.copied(), &mut wildcards, report);
            }
        }
    }
    sockets.retain(|socket| !socket.listeners.is_empty());
}

impl Claimed<'_> {
    fn is_wildcard(&self) -> bool {
        !matches!(self.host, HostPattern::Exact(_))
    }

    /// `wildcards` are those already reserved on the socket, whose listeners hide broader ones.
    fn reserve(
        &self,
        socket: &mut Socket,
        listeners: &HostMap<Arc<GatewayListener>>,
        ingress: Option<&Host>,
        wildcards: &mut Vec<HostPattern>,
        report: &mut Report,
    ) {
        let has_own = listeners.covering(&self.name).any(|it| it.gateway == self.claim.gateway);
        if !has_own && matches!(socket.bind, BindId::Port(_)) {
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
        is_contested |= kept.is_some() && wildcards.iter().any(|it| intersection(it, &self.host).is_some());
        let mut hosts =
            Vec::from_iter(kept.into_iter().flat_map(|listener| self.hosts_on(listener)).cloned());
        let is_taken = |host: &Host| {
            let mut routes = written(host).peekable();
            !self.owners.admits_wildcard(self.key, &host.pattern)
                || (routes.peek().is_some()
                    && routes.all(|route| self.is_younger_tenant(&route.origin.object)))
        };
        if hosts.first().is_none_or(|host| host.pattern != self.host) && ingress.is_some_and(is_taken) {
            hosts.insert(0, Arc::new(Host::new(self.host.clone(), Vec::new())));
        } else if !is_contested {
            return;
        }
        let like = kept
            .map_or_else(|| self.empty_listener(socket.bind), |listener| GatewayListener::clone(listener));
        let listener = Arc::new(GatewayListener { hostname: self.host.clone(), hosts, ..like });
        wildcards.extend(self.is_wildcard().then(|| self.host.clone()));
        match socket.listeners.binary_search_by(|other| other.hostname.cmp(&self.host)) {
            Ok(position) => socket.listeners[position] = listener,
            Err(gap) => socket.listeners.insert(gap, listener),
        }
    }

    /// An older listener keeps the names that it covers, unless all that it would add is younger routes.
    fn is_intruder(&self, listener: &GatewayListener, has_own: bool) -> bool {
        let namespace = &listener.gateway.namespace;
        if *namespace == self.claim.gateway.namespace || self.admits(namespace) {
            return false;
        }
        let mut routes = self.hosts_on(listener).flat_map(|host| &host.routes).peekable();
        let takes_name = self.is_younger_tenant(&listener.parent) || (!has_own && routes.peek().is_some());
        takes_name && routes.all(|route| self.is_younger_tenant(&route.origin.object))
    }

    fn is_younger_tenant(&self, object: &ObjectRef) -> bool {
        let (store, key) =
            (self.context.store, NamespacedName::new(object.namespace.clone(), object.name.clone()));
        let since = || match Kind::named(GROUP, object.kind) {
            Some(kind) => store.resource(kind, &key).map(|it| it.metadata.created.unwrap_or(i64::MAX)),
            None => store.ingress(&key).map(|ingress| created(ingress)),
        };
        !self.admits(&object.namespace) && since().is_some_and(|since| since > self.claim.created)
    }

    fn admits(&self, namespace: &Name) -> bool {
        *namespace == self.claim.namespace
            || self.context.options.shared_hosts.iter().any(|it| it.covers(self.key, namespace))
    }

    /// Those that have a name in common with it, sorted.
    fn hosts_on<'a>(&'a self, listener: &'a GatewayListener) -> impl Iterator<Item = &'a Arc<Host>> {
        let hosts = &listener.hosts;
        let (exact, broad) =
            hosts.split_at(hosts.partition_point(|it| matches!(it.pattern, HostPattern::Exact(_))));
        let exact = match exact.binary_search_by(|it| it.pattern.cmp(&self.host)) {
            Ok(position) => &exact[position..=position],
            Err(_) if self.is_wildcard() => exact,
            Err(_) => &[],
        };
        let covers = |host: &&Arc<Host>| intersection(&host.pattern, &self.host).is_some();
        exact.iter().chain(broad).filter(covers)
    }

    fn empty_listener(&self, bind: BindId) -> GatewayListener {
        GatewayListener {
            gateway: self.claim.gateway.clone(),
            parent: self.claim.gateway.clone(),
            name: "(reserved)".into(),
            hostname: self.host.clone(),
            security: if bind == BindId::Http { Security::Plain } else { Security::Closed },
            hosts: Vec::new(),
        }
    }

    /// Only a listener that asked for this very name is told.
    fn report(&self, listener: &GatewayListener, report: &mut Report) {
        if listener.hostname == self.host || self.hosts_on(listener).any(|it| it.pattern == self.host) {
            let (RouteClaim { namespace, gateway, .. }, name) = (self.claim, &self.name);
            let cause = format!(
                "`{name}` belongs to the namespace `{namespace}`, which has it on {gateway} at the same address, so the \
                 listener `{}` does not serve it",
                listener.name
            );
            let fix = format!(
                "use another host, or have the operator pass `--share-host {name}={}`",
                listener.gateway.namespace
            );
            let diagnostic = Diagnostic::new(Code::HostNotOwned, cause, fix).about(listener.parent.clone());
            report.add(diagnostic.in_field(Field::Other("spec.listeners".into())));
        }
    }
}

/// Without the routes that a dialect has of its own.
fn written(host: &Host) -> impl Iterator<Item = &Route> {
    host.routes.iter().map(|route| &**route).filter(|route| !route.origin.object.namespace.is_empty())
}
