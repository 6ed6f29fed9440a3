//! Merges the rules that name each host into one ordered list of routes.
//!
//! A host that comes out unchanged stays the same `Arc`, so the proxy need not index it again.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use postern_core::spec::{
    Action, Anchor, Case, Host, HostPattern, Hosts, Name, ObjectRef, Origin, PathMatch, Route, Rule,
};

use super::default_backends::DefaultBackends;
use super::host_index::HostInfo;
use super::nginx::{self, CatchAll};
use super::ownership::{Owners, Rights};
use super::sharing::Sharing;
use super::translate::{HostRule, Translated};
use super::{backend, host_wide, policies, standard};
use crate::annotations::Settings;
use crate::context::{Context, Report};
use crate::diagnostic::quoted;
use crate::store::lookups::Reader;
use crate::{Code, Diagnostic, Dialect, Field};

/// One rule that names a host.
pub(crate) struct HostRuleRef<'a> {
    pub ingress: &'a Arc<Translated>,
    pub rule: &'a HostRule,
}

impl HostRuleRef<'_> {
    /// Its paths are merged into another namespace's host, and it has no other say there.
    pub fn is_guest(&self) -> bool {
        self.rule.rights == Rights::Paths
    }
}

/// The hosts of some Ingresses.
#[derive(Default)]
pub(crate) struct MergedHosts {
    pub hosts: Hosts,
    pub diagnostics: Vec<(HostPattern, Vec<Arc<Diagnostic>>)>,
    /// The first host that a default backend may not serve. Its Ingress is told of that one only.
    pub withheld: Option<HostPattern>,
    /// The Ingress whose default backend has the names that no rule has.
    pub fallback: Option<ObjectRef>,
}

/// The routes that a host has beside those of its rules, which depend on its dialect.
#[derive(PartialEq)]
enum Fallback {
    Standard(Option<Arc<Route>>),
    Nginx(Option<Box<CatchAll>>),
}

/// The rules that name each host, sorted by host. `ingresses` are oldest first, and so are each host's rules.
pub(crate) fn claims(ingresses: &[Arc<Translated>]) -> Vec<HostRuleRef<'_>> {
    let claims = ingresses
        .iter()
        .flat_map(|ingress| ingress.rules.iter().map(move |rule| HostRuleRef { ingress, rule }));
    let mut claims = Vec::from_iter(claims);
    claims.sort_by_key(|claim| &claim.rule.host);
    claims
}

impl MergedHosts {
    /// `ingresses` are oldest first. A host that equals the one in `previous` is taken from there.
    pub fn new(
        ingresses: &[Arc<Translated>],
        catch_all: Dialect,
        (owners, sharing): (&Owners, &Sharing),
        previous: &Hosts,
        context: &mut Context,
        report: &mut Report,
    ) -> Self {
        let mut claims = claims(ingresses);
        claims.retain(|claim| claim.rule.rights != Rights::None);
        let mut groups: Vec<(&HostPattern, &[HostRuleRef])> = claims
            .chunk_by(|a, b| a.rule.host == b.rule.host)
            .map(|claims| (&claims[0].rule.host, claims))
            .collect();
        if groups.last().is_none_or(|(host, _)| **host != HostPattern::Any) {
            groups.push((&HostPattern::Any, &[]));
        }

        let (fallbacks, mut merged) = (DefaultBackends::new(ingresses, owners), Self::default());
        let lenders = ingresses.iter().filter(|known| known.lends_rules());
        let lenders = HashMap::from_iter(
            lenders.filter_map(|known| Some((Arc::as_ptr(known.default_backend.as_ref()?), known))),
        );
        for (pattern, claims) in groups {
            let dialect = claims.first().map_or(catch_all, |claim| claim.rule.dialect);
            if merged.withheld.is_none()
                && (dialect == Dialect::Standard || *pattern == HostPattern::Any)
                && let Some(diagnostic) = fallbacks.withheld_from(pattern, claims)
            {
                merged.withheld = Some(pattern.clone());
                report.add(diagnostic);
            }
            let fallback = match dialect {
                Dialect::Standard => Fallback::Standard(fallbacks.for_host(pattern, claims).cloned()),
                Dialect::IngressNginx if *pattern != HostPattern::Any => Fallback::Nginx(None),
                Dialect::IngressNginx => {
                    Fallback::Nginx(Some(nginx_catch_all(fallbacks.without_rules(pattern), context, report)))
                }
            };
            if *pattern == HostPattern::Any {
                merged.fallback = fallback.route().map(|route| route.origin.object.clone());
            }
            if claims.is_empty() && fallback == Fallback::Standard(None) {
                continue;
            }
            let lender = fallback.route().and_then(|route| lenders.get(&Arc::as_ptr(route))).copied();
            let lender =
                lender.filter(|lender| !claims.iter().any(|claim| Arc::ptr_eq(claim.ingress, lender)));
            let (host, diagnostics) = merge((pattern, dialect), claims, (fallback, lender), sharing, context);
            merged.hosts.insert(unless_unchanged(host, previous));
            merged.diagnostics.extend((!diagnostics.is_empty()).then(|| (pattern.clone(), diagnostics)));
        }
        merged
    }
}

pub(crate) fn unless_unchanged(host: Host, previous: &Hosts) -> Arc<Host> {
    previous.get(&host.pattern).filter(|known| ***known == host).cloned().unwrap_or_else(|| Arc::new(host))
}

/// The host for unknown names, as it would be with no rule that lacks a host and with only some default backends.
pub(crate) struct OlderCatchAlls<'a> {
    /// Those with a default backend, in order of precedence.
    authors: Vec<&'a Arc<Translated>>,
    sharing: &'a Sharing<'a>,
    /// By position in `authors`.
    made: HashMap<Option<usize>, Option<Arc<Host>>>,
}

impl<'a> OlderCatchAlls<'a> {
    /// `ingresses` are oldest first.
    pub fn new(ingresses: &'a [Arc<Translated>], sharing: &'a Sharing<'a>) -> Self {
        let mut authors = Vec::from_iter(ingresses.iter().filter(|it| it.default_backend.is_some()));
        authors.sort_by_key(|it| !it.ingress.spec.rules.is_empty());
        Self { authors, sharing, made: HashMap::new() }
    }

    pub fn among(
        &mut self,
        counts: impl Fn(&ObjectRef) -> bool,
        context: &mut Context,
        report: &mut Report,
    ) -> Option<Arc<Host>> {
        let position = self.authors.iter().position(|author| counts(&author.ingress.reference()));
        let make = || {
            let author = position.map(|position| self.authors[position]);
            let without_rules = author.filter(|author| author.ingress.spec.rules.is_empty());
            let dialect = without_rules.map_or(context.options.default_dialect(), |it| it.standing.dialect);
            let fallback = match dialect {
                Dialect::Standard => Fallback::Standard(Some(author?.default_backend.clone()?)),
                Dialect::IngressNginx => {
                    let root = without_rules.and_then(|author| author.default_backend.as_ref());
                    Fallback::Nginx(Some(nginx_catch_all(root, context, report)))
                }
            };
            let lender = author.filter(|author| fallback.route().is_some() && author.lends_rules());
            Some(Arc::new(
                merge((&HostPattern::Any, dialect), &[], (fallback, lender), self.sharing, context).0,
            ))
        };
        self.made.entry(position).or_insert_with(make).clone()
    }
}

impl Fallback {
    fn route(&self) -> Option<&Arc<Route>> {
        match self {
            Self::Standard(route) => route.as_ref(),
            Self::Nginx(catch_all) => catch_all.as_ref()?.chosen_root.as_ref(),
        }
    }
}

/// The lender is an Ingress whose snippets or host-wide rules come with its default backend.
fn merge(
    (pattern, dialect): (&HostPattern, Dialect),
    claims: &[HostRuleRef],
    (fallback, lender): (Fallback, Option<&Arc<Translated>>),
    sharing: &Sharing,
    context: &mut Context,
) -> (Host, Vec<Arc<Diagnostic>>) {
    let mut diagnostics = Vec::new();
    let mut routes = match &fallback {
        Fallback::Standard(last) => standard_routes(claims, last.as_ref(), &mut diagnostics),
        Fallback::Nginx(catch_all) => nginx::routes(claims, catch_all.as_deref(), &mut diagnostics),
    };
    routes.shrink_to_fit();
    let mut host = Host::new(pattern.clone(), routes);
    host.note = (dialect == Dialect::IngressNginx).then(|| nginx::regex_mode_note(claims)).flatten();
    host_wide::apply(&mut host, dialect, claims, lender.map(Arc::as_ref), context, &mut diagnostics);
    for (position, targets) in sharing.retargets(&host, dialect) {
        Arc::make_mut(&mut host.routes[position]).action = Action::Forward(targets);
    }
    (host, diagnostics)
}

fn standard_routes(
    claims: &[HostRuleRef],
    fallback: Option<&Arc<Route>>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<Arc<Route>> {
    let mut routes = settle_contests(claims, diagnostics);
    routes.sort_by_key(|route| standard::precedence(route));
    if !routes.iter().any(|route| matches!(&route.path, PathMatch::Prefix(path) if path.is_empty())) {
        let closer =
            claims.iter().find(|claim| claim.ingress.host_wide.as_ref().is_some_and(|wide| wide.closes));
        routes.extend(fallback.cloned().or_else(|| closer.map(closed_catch_all)));
    }
    routes
}

/// No Ingress stands behind it, so no access rule or redirect applies.
fn nginx_catch_all(
    chosen_root: Option<&Arc<Route>>,
    context: &mut Context,
    report: &mut Report,
) -> Box<CatchAll> {
    let Context { store, options, globals, .. } = *context;
    let mut reader = Reader::new(store);
    let target = backend::global_default(&mut reader, options);
    report.lookups.extend(&reader.reads);
    let host_info = HostInfo { dialect: Dialect::IngressNginx, has_tls: false };
    let mut policies = policies::build(&Settings::default(), host_info, globals, options);
    policies.response.unlogged |= !globals.log_unrouted;
    let object = ObjectRef { kind: "Catch-all", namespace: Name::default(), name: Name::default() };
    let origin = Origin { object, rule: Rule::Implied, declared_path: "/".into(), place: None };
    Box::new(CatchAll::new(chosen_root.cloned(), origin, Arc::new(policies), backend::or_not_found(target)))
}

/// Keeps the oldest of the routes that match the same paths, and tells the others.
fn settle_contests(claims: &[HostRuleRef], diagnostics: &mut Vec<Arc<Diagnostic>>) -> Vec<Arc<Route>> {
    let mut routes = Vec::new();
    let mut winners = HashMap::new();
    for route in claims.iter().flat_map(|claim| &claim.rule.routes) {
        match winners.entry(PathKey::of(route)) {
            Entry::Vacant(free) => routes.push(Arc::clone(free.insert(route))),
            Entry::Occupied(winner) => diagnostics.extend(contested(route, winner.get()).map(Arc::new)),
        }
    }
    routes
}

#[derive(PartialEq, Eq, Hash)]
enum PathKey<'a> {
    Exact(&'a [u8]),
    Prefix(&'a [u8]),
    /// By the declared path, which sets its rank. A cover's own path is shorter, and may be an open route's too.
    Declared(&'a str),
    Pattern(&'a str, Anchor, Case),
}

impl<'a> PathKey<'a> {
    fn of(route: &'a Route) -> Self {
        match &route.path {
            PathMatch::Exact(path) => Self::Exact(path),
            PathMatch::Prefix(path) => Self::Prefix(path),
            PathMatch::Pattern(pattern) if !standard::is_cover(route) => {
                Self::Pattern(pattern.source(), pattern.anchor(), pattern.case())
            }
            PathMatch::StartsWith(_) | PathMatch::Pattern(_) => Self::Declared(&route.origin.declared_path),
        }
    }
}

/// Nothing is lost when an Ingress merely repeats itself.
pub(crate) fn contested(loser: &Route, winner: &Route) -> Option<Diagnostic> {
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
fn closed_catch_all(claim: &HostRuleRef) -> Arc<Route> {
    let ingress = &claim.ingress.ingress;
    let place = ingress.place(&Field::Host { rule: claim.rule.position });
    let origin = Origin {
        object: ingress.reference(),
        rule: Rule::DefaultBackend,
        declared_path: Name::default(),
        place,
    };
    Arc::new(standard::closed_route(origin, PathMatch::Prefix(Box::default())))
}
