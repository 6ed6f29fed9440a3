//! The route that gives the verdict, when an auth URL names the request's own host.
//!
//! A route for `/` answers any path, often with 200, so it is never taken for an auth service.

use std::sync::Arc;

use postern_core::request::NormalPath;
use postern_core::spec::{ExternalAuth, Host, HostPattern, Piece, Policies, Reason, RemoteHost, Route};

use super::hosts::HostRuleRef;
use crate::context::Pool;
use crate::diagnostic::quoted;
use crate::{Code, Diagnostic, Field};

/// Only a route for every path matches this.
const ANY_PATH: &[u8] = b"/zq7-x/9";

/// Closes the routes whose auth URL has no rule of its own on the host.
pub(crate) fn close_unserved(
    host: &mut Host,
    aliases: &[HostPattern],
    pool: &mut Pool,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    let names = [std::slice::from_ref(&host.pattern), aliases].concat();
    for path in auth_paths(host, &names) {
        if host.routes.iter().find(|route| matches(route, &path)).is_some_and(|route| serves(route, &path)) {
            continue;
        }
        let (mut told, text) = (Vec::new(), quoted(&String::from_utf8_lossy(&path)));
        let asks = |route: &&mut Arc<Route>| auth_path(route, &names).as_ref() == Some(&path);
        for route in host.routes.iter_mut().filter(asks).map(Arc::make_mut) {
            route.policies = pool.share(Policies::clone(&route.policies).with_closure(Reason::RouteClosed));
            if !told.contains(&route.origin.object) {
                told.push(route.origin.object.clone());
                let cause = format!(
                    "the auth URL asks `{}` for {text}, and no rule but one for `/` has that path. Any 200 from that \
                     would admit everyone, so the routes that ask it answer 503",
                    host.pattern
                );
                let fix = format!(
                    "add a rule for {text} that leads to the auth service, or name its Service in the URL"
                );
                diagnostics.push(blame(route, Diagnostic::new(Code::RouteClosed, cause, fix)));
            }
        }
    }
}

/// A merged path that is younger than an Ingress with an auth URL would give that Ingress's verdicts. It is put
/// behind the older rule that serves the URL. `claims` are oldest first.
pub(crate) fn demote_intruders(
    host: &mut Host,
    aliases: &[HostPattern],
    claims: &[HostRuleRef],
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    let names = [std::slice::from_ref(&host.pattern), aliases].concat();
    let claim_of =
        |route: &Route| claims.iter().position(|it| it.ingress.ingress.reference() == route.origin.object);
    for path in auth_paths(host, &names) {
        let askers = host.routes.iter().filter(|route| auth_path(route, &names).as_ref() == Some(&path));
        let Some(asker) = askers.filter_map(|route| claim_of(route)).min() else { continue };
        let is_newcomer = |route: &Route| {
            route.origin.object.namespace != *claims[asker].ingress.namespace()
                && claim_of(route).is_some_and(|own| own > asker && claims[own].is_guest())
        };
        let servers = host.routes.iter().enumerate().filter(|(_, route)| serves(route, &path));
        let Some((position, server)) = servers.min_by_key(|(_, it)| claim_of(it).filter(|_| is_newcomer(it)))
        else {
            continue;
        };
        let server = server.origin.object.clone();
        let intrudes = |route: &mut Arc<Route>| {
            matches(route, &path) && is_newcomer(route) && route.origin.object.namespace != server.namespace
        };
        let intruders = Vec::from_iter(host.routes.extract_if(..position, intrudes));
        for route in &intruders {
            let cause = format!(
                "{} would answer an auth URL that {server} serves, so that Ingress's rule comes first",
                quoted(&route.origin.declared_path)
            );
            diagnostics.push(blame(route, Diagnostic::new(Code::HostNotOwned, cause, "use another path")));
        }
        let behind = position + 1 - intruders.len();
        host.routes.splice(behind..behind, intruders);
    }
}

fn auth_paths(host: &Host, names: &[HostPattern]) -> Vec<Vec<u8>> {
    let mut paths = Vec::from_iter(host.routes.iter().filter_map(|route| auth_path(route, names)));
    paths.sort();
    paths.dedup();
    paths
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
