//! Merges the rules that name each host into one ordered list of routes.
//!
//! A host whose Ingresses are unchanged stays the same `Arc`, so the proxy need not index it again.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use proxy::spec::{
    Action, Anchor, Case, Host, HostPattern, Name, Origin, PathMatch, Policies, Reason, Route, Rule,
};

use super::Report;
use super::ingress::{HostRule, Translated};
use super::ownership::Owners;
use super::standard::{self, Fallbacks};
use crate::diagnostic::quoted;
use crate::{Code, Diagnostic, Field};

/// One rule that names a host.
pub(super) struct Claim<'a> {
    pub ingress: &'a Arc<Translated>,
    pub rule: &'a HostRule,
}

#[derive(Default)]
pub(super) struct HostMemo(HashMap<HostPattern, Merged>);

/// A host, and all that it was made from.
struct Merged {
    ingresses: Box<[Arc<Translated>]>,
    fallback: Option<Arc<Route>>,
    host: Arc<Host>,
    diagnostics: Box<[Arc<Diagnostic>]>,
}

impl HostMemo {
    /// `ingresses` are oldest first. The hosts come out sorted.
    pub fn compile(
        &mut self,
        ingresses: &[Arc<Translated>],
        owners: &Owners,
        report: &mut Report,
    ) -> Vec<Arc<Host>> {
        let claims = ingresses
            .iter()
            .flat_map(|ingress| ingress.rules.iter().map(move |rule| Claim { ingress, rule }));
        let mut claims: Vec<_> =
            claims.filter(|claim| owners.admits(&claim.rule.host, claim.ingress)).collect();
        claims.sort_by_key(|claim| &claim.rule.host);

        let mut groups: Vec<(&HostPattern, &[Claim])> = claims
            .chunk_by(|a, b| a.rule.host == b.rule.host)
            .map(|claims| (&claims[0].rule.host, claims))
            .collect();
        if groups.last().is_none_or(|(host, _)| **host != HostPattern::Any) {
            groups.push((&HostPattern::Any, &[]));
        }

        let fallbacks = Fallbacks::new(ingresses);
        let mut previous = std::mem::replace(&mut self.0, HashMap::with_capacity(groups.len()));
        let mut hosts = Vec::with_capacity(groups.len());
        for (pattern, claims) in groups {
            let fallback = fallbacks.for_host(pattern, claims, owners.of(pattern));
            if claims.is_empty() && fallback.is_none() {
                continue;
            }
            let merged = match previous.remove(pattern) {
                Some(known) if known.is_made_from(claims, fallback) => known,
                known => Merged::new(pattern, claims, fallback, known.map(|known| known.host)),
            };
            report.diagnostics.extend_from_slice(&merged.diagnostics);
            hosts.push(merged.host.clone());
            self.0.insert(pattern.clone(), merged);
        }
        hosts
    }
}

impl Merged {
    fn new(
        pattern: &HostPattern,
        claims: &[Claim],
        fallback: Option<&Arc<Route>>,
        before: Option<Arc<Host>>,
    ) -> Self {
        let (mut routes, diagnostics) = settle_contests(claims);
        routes.sort_by_key(standard::precedence);
        let is_catch_all =
            |route: &Arc<Route>| matches!(&route.path, PathMatch::Prefix(path) if path.is_empty());
        let closer = claims.iter().find(|claim| claim.ingress.closes_hosts);
        if !routes.iter().any(is_catch_all) {
            routes.extend(fallback.cloned().or_else(|| closer.map(closed_catch_all)));
        }
        if closer.is_some() {
            for route in &mut routes {
                Arc::make_mut(&mut Arc::make_mut(route).policies).closed = Some(Reason::RouteClosed);
            }
        }
        routes.shrink_to_fit();
        let host = Host::new(pattern.clone(), routes);
        Self {
            ingresses: claims.iter().map(|claim| claim.ingress.clone()).collect(),
            fallback: fallback.cloned(),
            host: before.filter(|before| **before == host).unwrap_or_else(|| Arc::new(host)),
            diagnostics: diagnostics.into(),
        }
    }

    fn is_made_from(&self, claims: &[Claim], fallback: Option<&Arc<Route>>) -> bool {
        self.ingresses.iter().map(Arc::as_ptr).eq(claims.iter().map(|claim| Arc::as_ptr(claim.ingress)))
            && self.fallback.as_ref().map(Arc::as_ptr) == fallback.map(Arc::as_ptr)
    }
}

/// Keeps the oldest of the routes that match the same paths, and tells the others.
fn settle_contests(claims: &[Claim]) -> (Vec<Arc<Route>>, Vec<Arc<Diagnostic>>) {
    let (mut routes, mut diagnostics) = (Vec::new(), Vec::new());
    let mut winners = HashMap::new();
    for route in claims.iter().flat_map(|claim| &claim.rule.routes) {
        match winners.entry(PathKey::of(route)) {
            Entry::Vacant(free) => routes.push(Arc::clone(free.insert(route))),
            Entry::Occupied(winner) => diagnostics.extend(contested(route, winner.get()).map(Arc::new)),
        }
    }
    (routes, diagnostics)
}

#[derive(PartialEq, Eq, Hash)]
enum PathKey<'a> {
    Exact(&'a [u8]),
    Prefix(&'a [u8]),
    /// By the declared path, which sets its rank.
    StartsWith(&'a str),
    Pattern(&'a str, Anchor, Case),
}

impl<'a> PathKey<'a> {
    fn of(route: &'a Route) -> Self {
        match &route.path {
            PathMatch::Exact(path) => Self::Exact(path),
            PathMatch::Prefix(path) => Self::Prefix(path),
            PathMatch::StartsWith(_) => Self::StartsWith(&route.origin.declared_path),
            PathMatch::Pattern(pattern) => Self::Pattern(pattern.source(), pattern.anchor(), pattern.case()),
        }
    }
}

/// Nothing is lost when an Ingress merely repeats itself.
fn contested(loser: &Route, winner: &Route) -> Option<Diagnostic> {
    let (lost, won) = (&loser.origin, &winner.origin);
    if lost.object == won.object && loser.action == winner.action {
        return None;
    }
    let path = quoted(&lost.declared_path);
    let cause = format!(
        "{path} is already served on this host by {} {}, so this rule is unused",
        won.object, won.rule
    );
    let diagnostic = Diagnostic::new(Code::ContestedPath, cause, "remove one of the two rules");
    Some(diagnostic.about(lost.object.clone()).in_field(Field::Route(lost.rule)).at(lost.place.clone()))
}

/// A host-wide rule also covers the paths that no route matches.
fn closed_catch_all(claim: &Claim) -> Arc<Route> {
    let ingress = &claim.ingress.ingress;
    let place = ingress.place(&Field::Host { rule: claim.rule.position });
    Arc::new(Route {
        origin: Origin {
            object: ingress.reference(),
            rule: Rule::DefaultBackend,
            declared_path: Name::default(),
            place,
        },
        path: PathMatch::Prefix(Box::default()),
        policies: Arc::new(Policies::default()),
        action: Action::Respond(Reason::RouteClosed),
    })
}
