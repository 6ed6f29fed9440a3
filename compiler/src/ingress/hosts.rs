//! Merges the rules that name each host into one ordered list of routes.
//!
//! A host whose Ingresses are unchanged stays the same `Arc`, so the proxy need not index it again.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use postern_core::spec::{
    Action, Anchor, Case, Host, HostPattern, Name, ObjectRef, Origin, PathMatch, Route, Rule, WeightedBackend,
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

/// Sorted by pattern.
#[derive(Default)]
pub(crate) struct HostMemo(Vec<Merged>);

/// A host, and all that it was made from.
struct Merged {
    /// Those that name it, and then one whose snippets or host-wide rules come with its default backend.
    ingresses: Box<[Arc<Translated>]>,
    fallback: Fallback,
    /// Before other Ingresses changed its targets. It is `host` itself if none did.
    own: Arc<Host>,
    retargets: Vec<(usize, Vec<WeightedBackend>)>,
    host: Arc<Host>,
    diagnostics: Box<[Arc<Diagnostic>]>,
}

/// The routes that a host has beside those of its rules, which depend on its dialect.
#[derive(PartialEq)]
enum Fallback {
    Standard(Option<Arc<Route>>),
    Nginx(Option<Box<CatchAll>>),
}

impl HostMemo {
    /// `ingresses` are oldest first. The hosts come out sorted.
    pub fn compile(
        &mut self,
        ingresses: &[Arc<Translated>],
        catch_all: Dialect,
        owners: &Owners,
        sharing: &Sharing,
        context: &mut Context,
        report: &mut Report,
    ) -> Vec<Arc<Host>> {
        let claims = ingresses
            .iter()
            .flat_map(|ingress| ingress.rules.iter().map(move |rule| HostRuleRef { ingress, rule }));
        let mut claims: Vec<_> = claims.filter(|claim| claim.rule.rights != Rights::None).collect();
        claims.sort_by_key(|claim| &claim.rule.host);

        let mut groups: Vec<(&HostPattern, &[HostRuleRef])> = claims
            .chunk_by(|a, b| a.rule.host == b.rule.host)
            .map(|claims| (&claims[0].rule.host, claims))
            .collect();
        if groups.last().is_none_or(|(host, _)| **host != HostPattern::Any) {
            groups.push((&HostPattern::Any, &[]));
        }

        let (fallbacks, mut withheld) = (DefaultBackends::new(ingresses, owners), None);
        let lenders = ingresses.iter().filter(|known| known.lends_rules());
        let lenders = HashMap::from_iter(
            lenders.filter_map(|known| Some((Arc::as_ptr(known.default_backend.as_ref()?), known))),
        );
        let mut previous =
            std::mem::replace(&mut self.0, Vec::with_capacity(groups.len())).into_iter().peekable();
        let mut hosts = Vec::with_capacity(groups.len());
        for (pattern, claims) in groups {
            let dialect = claims.first().map_or(catch_all, |claim| claim.rule.dialect);
            if dialect == Dialect::Standard || *pattern == HostPattern::Any {
                withheld = withheld.or_else(|| fallbacks.withheld_from(pattern, claims));
            }
            let fallback = match dialect {
                Dialect::Standard => Fallback::Standard(fallbacks.for_host(pattern, claims).cloned()),
                Dialect::IngressNginx if *pattern != HostPattern::Any => Fallback::Nginx(None),
                Dialect::IngressNginx => {
                    Fallback::Nginx(Some(nginx_catch_all(fallbacks.without_rules(pattern), context, report)))
                }
            };
            if claims.is_empty() && fallback == Fallback::Standard(None) {
                continue;
            }
            let lender = fallback.route().and_then(|route| lenders.get(&Arc::as_ptr(route))).copied();
            let lender =
                lender.filter(|lender| !claims.iter().any(|claim| Arc::ptr_eq(claim.ingress, lender)));
            while previous
                .next_if(|known| known.own.pattern != *pattern && known.own.pattern < *pattern)
                .is_some()
            {}
            let mut merged = match previous.next_if(|known| known.own.pattern == *pattern) {
                Some(known) if known.is_made_from(claims, lender, &fallback) => known,
                known => Merged::new(
                    pattern,
                    dialect,
                    claims,
                    (fallback, lender),
                    known.map(|known| known.own),
                    context,
                ),
            };
            merged.retarget(sharing.retargets(&merged.own, dialect));
            report.diagnostics.extend_from_slice(&merged.diagnostics);
            hosts.push(merged.host.clone());
            self.0.push(merged);
        }
        report.diagnostics.extend(withheld.map(Arc::new));
        hosts
    }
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
            let mut merged = Merged::new(&HostPattern::Any, dialect, &[], (fallback, lender), None, context);
            merged.retarget(self.sharing.retargets(&merged.own, dialect));
            Some(merged.host)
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

impl Merged {
    fn new(
        pattern: &HostPattern,
        dialect: Dialect,
        claims: &[HostRuleRef],
        (fallback, lender): (Fallback, Option<&Arc<Translated>>),
        before: Option<Arc<Host>>,
        context: &mut Context,
    ) -> Self {
        let mut diagnostics = Vec::new();
        let mut routes = match &fallback {
            Fallback::Standard(last) => standard_routes(claims, last.as_ref(), &mut diagnostics),
            Fallback::Nginx(catch_all) => nginx::routes(claims, catch_all.as_deref(), &mut diagnostics),
        };
        routes.shrink_to_fit();
        let mut host = Host::new(pattern.clone(), routes);
        host.note = (dialect == Dialect::IngressNginx).then(|| nginx::regex_mode_note(claims)).flatten();
        host_wide::apply(&mut host, dialect, claims, lender.map(Arc::as_ref), context, &mut diagnostics);
        let own = before.filter(|before| **before == host).unwrap_or_else(|| Arc::new(host));
        Self {
            ingresses: claims.iter().map(|claim| claim.ingress).chain(lender).cloned().collect(),
            fallback,
            host: own.clone(),
            own,
            retargets: Vec::new(),
            diagnostics: diagnostics.into(),
        }
    }

    fn is_made_from(
        &self,
        claims: &[HostRuleRef],
        lender: Option<&Arc<Translated>>,
        fallback: &Fallback,
    ) -> bool {
        self.ingresses.iter().map(Arc::as_ptr).eq(claims
            .iter()
            .map(|claim| claim.ingress)
            .chain(lender)
            .map(Arc::as_ptr))
            && self.fallback == *fallback
    }

    fn retarget(&mut self, retargets: Vec<(usize, Vec<WeightedBackend>)>) {
        if retargets == self.retargets {
            return;
        }
        self.host = self.own.clone();
        for (position, targets) in &retargets {
            Arc::make_mut(&mut Arc::make_mut(&mut self.host).routes[*position]).action =
                Action::Forward(targets.clone());
        }
        self.retargets = retargets;
    }
}

fn standard_routes(
    claims: &[HostRuleRef],
    fallback: Option<&Arc<Route>>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<Arc<Route>> {
    let mut routes = settle_contests(claims, diagnostics);
    routes.sort_by_key(standard::precedence);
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
