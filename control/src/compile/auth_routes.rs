//! The route that gives the verdict, when an auth URL names the request's own host.
//!
//! A route for `/` answers any path, often with 200, so it is never taken for an auth service.

use std::sync::Arc;

use proxy::request::NormalPath;
use proxy::spec::{ExternalAuth, Host, HostPattern, Piece, Policies, Reason, RemoteHost, Route};

use super::policies::Pool;
use crate::diagnostic::quoted;
use crate::{Code, Diagnostic, Field};

/// Only a route for every path matches this.
const ANY_PATH: &[u8] = b"/zq7-x/9";

/// Closes the routes whose auth URL has no rule of its own on the host.
pub(super) fn close_unserved(host: &mut Host, pool: &mut Pool, diagnostics: &mut Vec<Arc<Diagnostic>>) {
    for path in auth_paths(host) {
        if host.routes.iter().find(|route| matches(route, &path)).is_some_and(|route| !is_catch_all(route)) {
            continue;
        }
        let (mut told, text) = (Vec::new(), quoted(&String::from_utf8_lossy(&path)));
        let asks = |route: &&mut Arc<Route>| auth_path(route, &host.pattern).as_ref() == Some(&path);
        for route in host.routes.iter_mut().filter(asks).map(Arc::make_mut) {
            route.policies =
                pool.share(Policies { closed: Some(Reason::RouteClosed), ..(*route.policies).clone() });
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

/// Removes each merged path that would take an auth URL from another namespace's older rule, and so would give that
/// namespace's verdicts. `merged_since` is `None` for the routes of the host's owner.
pub(super) fn remove_intruders(
    host: &mut Host,
    merged_since: impl Fn(&Route) -> Option<usize>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    for path in auth_paths(host) {
        let serves = |route: &Route| matches(route, &path) && !is_catch_all(route);
        let Some(oldest) =
            host.routes.iter().filter(|it| serves(it)).min_by_key(|it| merged_since(it)).cloned()
        else {
            continue;
        };
        let mut is_ahead = true;
        host.routes.retain(|route| {
            is_ahead &= !Arc::ptr_eq(route, &oldest);
            let intrudes = is_ahead
                && merged_since(route).is_some()
                && route.origin.object.namespace != oldest.origin.object.namespace
                && matches(route, &path);
            if intrudes {
                let cause = format!(
                    "{} would answer the auth URL that {} serves, so it is refused",
                    quoted(&route.origin.declared_path),
                    oldest.origin.object
                );
                diagnostics
                    .push(blame(route, Diagnostic::new(Code::HostNotOwned, cause, "use another path")));
            }
            !intrudes
        });
    }
}

fn auth_paths(host: &Host) -> Vec<Vec<u8>> {
    let mut paths = Vec::from_iter(host.routes.iter().filter_map(|route| auth_path(route, &host.pattern)));
    paths.sort();
    paths.dedup();
    paths
}

/// As far as it is written out, if the URL names the route's own host.
fn auth_path(route: &Route, host: &HostPattern) -> Option<Vec<u8>> {
    let ExternalAuth { service, .. } =
        route.policies.external_auth.as_deref().filter(|_| route.policies.closed.is_none())?;
    match (&service.host, host) {
        (RemoteHost::Same, _) => {}
        (RemoteHost::Named { name, .. }, HostPattern::Exact(own)) if name == &**own => {}
        _ => return None,
    }
    let written = match service.target.pieces().first() {
        Some(Piece::Text(text)) => text.split('?').next().unwrap_or(text).as_bytes(),
        _ => b"/",
    };
    let normal = NormalPath::of(written).ok().flatten();
    Some(normal.as_ref().map_or(written, NormalPath::as_bytes).to_vec())
}

fn is_catch_all(route: &Route) -> bool {
    route.origin.rule.is_fallback() || matches(route, ANY_PATH)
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
