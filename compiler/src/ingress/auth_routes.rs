//! The route that gives the verdict, when an auth URL names the request's own host.
//!
//! A route for `/` answers any path, often with 200, so it is never taken for an auth service. Nor is a path
//! that any tenant could have merged into the host afterwards.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postern_core::request::NormalPath;
use postern_core::spec::{
    ExternalAuth, Host, HostPattern, ObjectRef, Piece, Policies, Reason, RemoteHost, Route,
};

use super::hosts::HostRuleRef;
use super::ownership::how_to_share;
use crate::context::Pool;
use crate::diagnostic::{Dependency, quoted};
use crate::{Code, Diagnostic, Field};

/// Only a route for every path matches this.
const ANY_PATH: &[u8] = b"/zq7-x/9";

/// One host's auth URLs.
pub(crate) struct AuthRoutes {
    /// The host's own, and its aliases.
    names: Vec<HostPattern>,
    /// Empty unless another namespace's paths are merged into the host.
    claims: HashMap<ObjectRef, Claim>,
}

struct Claim {
    /// The oldest has the lowest.
    rank: usize,
    is_guest: bool,
}

impl AuthRoutes {
    /// `claims` are oldest first.
    pub fn new(names: Vec<HostPattern>, claims: &[HostRuleRef]) -> Self {
        let claims = if claims.iter().any(HostRuleRef::is_guest) { claims } else { &[] };
        let ranked = claims.iter().enumerate().rev();
        let claims = ranked
            .map(|(rank, it)| (it.ingress.ingress.reference(), Claim { rank, is_guest: it.is_guest() }));
        Self { names, claims: claims.collect() }
    }

    /// Puts a merged path that would give an older Ingress's verdicts behind the rule that served the URL before it.
    pub fn demote_intruders(&self, host: &mut Host, diagnostics: &mut Vec<Arc<Diagnostic>>) {
        for path in self.paths(host) {
            let mut askers = Vec::from_iter(host.routes.iter().filter(|it| self.asks(it, &path)).cloned());
            // Each namespace's oldest stands for it.
            askers.sort_by_key(|route| self.rank(route).unwrap_or(usize::MAX));
            let mut namespaces = HashSet::default();
            askers.retain(|route| namespaces.insert(route.origin.object.namespace.clone()));
            let is_newcomer = |route: &Route| askers.iter().any(|asker| self.is_newcomer(route, asker));
            let servers = host.routes.iter().enumerate().filter(|(_, route)| serves(route, &path));
            let Some((position, server)) =
                servers.min_by_key(|(_, it)| self.rank(it).filter(|_| is_newcomer(it)))
            else {
                continue;
            };
            let server = server.origin.object.clone();
            let intrudes = |route: &mut Arc<Route>| {
                matches(route, &path)
                    && is_newcomer(route)
                    && route.origin.object.namespace != server.namespace
            };
            let intruders = Vec::from_iter(host.routes.extract_if(..position, intrudes));
            for route in &intruders {
                let cause = format!(
                    "{} would answer an auth URL that {server} serves, so that Ingress's rule comes first",
                    quoted(&route.origin.declared_path)
                );
                diagnostics
                    .push(blame(route, Diagnostic::new(Code::HostNotOwned, cause, "use another path")));
            }
            let behind = position + 1 - intruders.len();
            host.routes.splice(behind..behind, intruders);
        }
    }

    /// Closes the routes whose auth URL has no rule of its own on the host, or only a newcomer's.
    pub fn close_unserved(&self, host: &mut Host, pool: &mut Pool, diagnostics: &mut Vec<Arc<Diagnostic>>) {
        for path in self.paths(host) {
            let first = host.routes.iter().find(|route| matches(route, &path));
            let (server, mut told) = (first.filter(|route| serves(route, &path)).cloned(), Vec::new());
            let is_unserved = |route: &&mut Arc<Route>| {
                server.as_ref().is_none_or(|server| self.is_newcomer(server, route))
                    && self.asks(route, &path)
            };
            for route in host.routes.iter_mut().filter(is_unserved).map(Arc::make_mut) {
                route.policies = pool.share(Policies::clone(&route.policies).closed_for(Reason::RouteClosed));
                if !told.contains(&route.origin.object) {
                    told.push(route.origin.object.clone());
                    diagnostics.push(blame(route, unserved(&host.pattern, &path, server.as_deref())));
                }
            }
        }
    }

    /// Whether `route` is another namespace's, came after `asker`, and is on the host without the owner's leave.
    fn is_newcomer(&self, route: &Route, asker: &Route) -> bool {
        route.origin.object.namespace != asker.origin.object.namespace
            && (self.claims.get(&route.origin.object).zip(self.rank(asker)))
                .is_some_and(|(claim, asker)| claim.is_guest && claim.rank > asker)
    }

    fn rank(&self, route: &Route) -> Option<usize> {
        self.claims.get(&route.origin.object).map(|claim| claim.rank)
    }

    fn asks(&self, route: &Route, path: &[u8]) -> bool {
        auth_path(route, &self.names).is_some_and(|asked| asked == path)
    }

    fn paths(&self, host: &Host) -> BTreeSet<Vec<u8>> {
        host.routes.iter().filter_map(|route| auth_path(route, &self.names)).collect()
    }
}

fn unserved(host: &HostPattern, path: &[u8], newcomer: Option<&Route>) -> Diagnostic {
    let path = quoted(&String::from_utf8_lossy(path));
    let (why, fix) = match newcomer.map(|route| &route.origin.object) {
        None => (
            "no rule but one for `/` has that path".to_owned(),
            format!("add a rule for {path} that leads to the auth service, or name its Service in the URL"),
        ),
        Some(other) => (
            format!("only the newer {other} has that path, in a namespace that the host is not shared with"),
            format!("name the auth Service in the URL, or if that is it, {}", how_to_share(&other.namespace)),
        ),
    };
    let cause = format!(
        "the auth URL asks `{host}` for {path}, and {why}. Any 200 from that would admit everyone, so the routes \
         that ask it return 503"
    );
    let diagnostic = Diagnostic::new(Code::RouteClosed, cause, fix);
    if newcomer.is_some() { diagnostic } else { diagnostic.depending_on(Dependency::MissingRule) }
}

/// As far as it is written out, if the URL has one of the names of the route's own host.
fn auth_path(route: &Route, names: &[HostPattern]) -> Option<Vec<u8>> {
    let ExternalAuth { service, .. } =
        route.policies.access.external_auth.as_deref().filter(|_| route.policies.routing.closed.is_none())?;
    if let RemoteHost::Named { name, .. } = &service.host {
        let name = name.to_str().ok()?.trim_end_matches('.');
        names.iter().find(|own| matches!(own, HostPattern::Exact(own) if own.eq_ignore_ascii_case(name)))?;
    }
    let written = match service.target.pieces().first() {
        Some(Piece::Text(text)) => text.split('?').next().unwrap_or(text).as_bytes(),
        _ => b"/",
    };
    let normal = NormalPath::of(written).ok().flatten();
    Some(normal.as_ref().map_or(written, NormalPath::as_bytes).to_vec())
}

/// Whether the route is for this path, and not for every path or every one of its shape.
fn serves(route: &Route, path: &[u8]) -> bool {
    let next = |byte: &u8| match byte {
        b'a'..=b'y' | b'A'..=b'Y' | b'0'..=b'8' => byte + 1,
        _ => *byte,
    };
    matches(route, path)
        && !route.origin.rule.is_fallback()
        && !matches(route, ANY_PATH)
        && !matches(route, &Vec::from_iter(path.iter().map(next)))
}

fn matches(route: &Route, path: &[u8]) -> bool {
    route.path.matches(path) != Ok(false)
}

fn blame(route: &Route, diagnostic: Diagnostic) -> Arc<Diagnostic> {
    let origin = &route.origin;
    Arc::new(
        diagnostic.about(origin.object.clone()).in_field(Field::Route(origin.rule)).at(origin.place.clone()),
    )
}
