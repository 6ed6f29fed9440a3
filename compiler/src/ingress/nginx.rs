//! The ingress-nginx dialect: what a declared path matches, and the order of a host's routes.
//!
//! A path is translated as a pattern only if its own annotations make it one. One such route then turns every
//! other on its host into a pattern too or, on another namespace's host, every other of its own namespace.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use postern_core::spec::{
    Action, Anchor, Builtin, Case, HeaderEdit, Name, Origin, PathMatch, Pattern, Piece, Policies, Reason,
    ResponsePolicies, Route, RoutingPolicies, Step, Template,
};

use super::hosts::{HostRuleRef, contested};
use super::standard::{self, InvalidPath};
use crate::annotations::{NGINX, Settings};
use crate::diagnostic::quoted;
use crate::objects::{HttpPath, PathType};
use crate::{Code, Diagnostic, Field, literal};

/// The routes that ingress-nginx has for the names that no rule claims.
#[derive(PartialEq)]
pub(crate) struct CatchAll {
    /// The default backend of an Ingress without rules. It beats a rule for `/`.
    pub chosen_root: Option<Arc<Route>>,
    pub last_resort: Arc<Route>,
    pub reserved: [Arc<Route>; 2],
}

/// A route, and whether it was declared Exact.
struct Location {
    route: Arc<Route>,
    is_exact: bool,
    /// They are not in its policies yet, and may restrict access.
    has_snippets: bool,
    /// It is merged into another namespace's host.
    is_guest: bool,
}

pub(crate) fn declared_text(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

/// Each match comes with the text that it was made from, which decides whether it is rewritten.
pub(crate) fn path_matches(
    declared: &HttpPath,
    settings: &Settings,
) -> Result<Vec<(PathMatch, String)>, InvalidPath> {
    let text = declared_text(&declared.path);
    let is_exact = match declared.path_type {
        Some(PathType::Unknown) => return Err(InvalidPath::unknown_type()),
        kind => kind == Some(PathType::Exact),
    };
    let as_regex = |source: String| Ok((PathMatch::Pattern(regex(&source)?), source));
    if settings.makes_regex(text) {
        return Ok(vec![as_regex(text.to_owned())?]);
    }
    // The target equals the path, but not the `/foo/` that a Prefix `/foo` also stands for.
    if settings.rewrite_target.is_some() && !is_exact && !text.ends_with('/') {
        return [format!("{text}/"), text.to_owned()].into_iter().map(as_regex).collect();
    }
    // Escapes are not decoded, and a path that is useless here may still match as another's regex.
    if !text.starts_with('/') || text.contains(char::is_control) {
        literal::parse(text).map_err(InvalidPath::literal)?;
    }
    let path = match text.strip_suffix('/') {
        _ if is_exact => PathMatch::Exact(text.as_bytes().into()),
        // The automatic redirect takes the bare path, and only a Prefix can be replaced.
        Some(bare) if bare.is_empty() || settings.replace_prefix.is_some() => {
            PathMatch::Prefix(bare.as_bytes().into())
        }
        Some(_) => PathMatch::StartsWith(text.as_bytes().into()),
        None => PathMatch::Prefix(text.as_bytes().into()),
    };
    Ok(vec![(path, text.to_owned())])
}

/// `pattern` as nginx's `rewrite` reads it: unanchored. That matters only for a later alternative.
pub(crate) fn rewrite_pattern(pattern: &Pattern, source: &str) -> Pattern {
    let unanchored = (pattern.anchor() == Anchor::Anywhere)
        .then(|| Pattern::new(source, Anchor::Anywhere, Case::Insensitive));
    unanchored.and_then(Result::ok).unwrap_or_else(|| pattern.clone())
}

/// The routes of one host, in order.
pub(crate) fn routes(
    claims: &[HostRuleRef],
    catch_all: Option<&CatchAll>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<Arc<Route>> {
    let implied = |route: &Arc<Route>| Location {
        route: route.clone(),
        is_exact: false,
        has_snippets: false,
        is_guest: false,
    };
    let chosen_root = catch_all.and_then(|catch_all| catch_all.chosen_root.as_ref()).map(implied);
    let declared = claims.iter().flat_map(|claim| {
        claim.rule.routes.iter().map(|route| Location {
            is_exact: claim.ingress.path_type(route) == Some(PathType::Exact),
            has_snippets: !claim.ingress.snippets.is_empty(),
            is_guest: claim.is_guest(),
            route: route.clone(),
        })
    });
    let mut locations = settle_contests(chosen_root.into_iter().chain(declared), diagnostics);
    if !locations.iter().any(|location| !location.is_exact && location.text() == "/") {
        let root = catch_all.map(|catch_all| &catch_all.last_resort);
        locations.splice(
            ..0,
            root.or_else(|| claims.iter().filter(|it| !it.is_guest()).find_map(|it| it.rule.root.as_ref()))
                .map(implied),
        );
    }
    let patterns =
        || locations.iter().filter(|location| matches!(location.route.path, PathMatch::Pattern(_)));
    if patterns().any(|location| !location.is_guest) {
        return in_regex_mode(locations, diagnostics);
    }
    let namespaces = HashSet::from_iter(patterns().map(|it| it.route.origin.object.namespace.clone()));
    if let Some(guest) = patterns().next() {
        let is_spared =
            |it: &&Location| !namespaces.contains(&it.route.origin.object.namespace) && it.text() != "/";
        diagnostics.extend(
            locations.iter().find(is_spared).map(|spared| regex_mode_ignored(&guest.route, &spared.route)),
        );
    }
    let guests =
        Vec::from_iter(locations.extract_if(.., |it| namespaces.contains(&it.route.origin.object.namespace)));
    let redirects = slash_redirects(&locations, diagnostics);
    locations.extend(catch_all.iter().flat_map(|catch_all| &catch_all.reserved).map(implied));
    locations.sort_by_key(|location| (!location.is_exact, Reverse(plain_length(&location.route))));
    let routes = Vec::from_iter(redirects.into_iter().chain(locations.into_iter().map(|it| it.route)));
    if guests.is_empty() { routes } else { interleave(routes, in_regex_mode(guests, diagnostics)) }
}

/// A Prefix `/foo` ranks as the `/foo/` that it stands for, and the oldest of the two wins.
pub(crate) fn plain_length(route: &Route) -> usize {
    route.path.required_start().len() + usize::from(matches!(route.path, PathMatch::Prefix(_)))
}

pub(crate) fn is_slash_redirect(route: &Route) -> bool {
    matches!(&route.path, PathMatch::Exact(bare) if bare.len() + 1 == route.origin.declared_path.len())
}

/// Orders guests' `patterns` among the `plain` routes by length, as in regex mode. Each list keeps its own order
/// where its routes overlap.
fn interleave(plain: Vec<Arc<Route>>, patterns: Vec<Arc<Route>>) -> Vec<Arc<Route>> {
    let length = |route: &Route| match &route.path {
        PathMatch::Exact(path) | PathMatch::Prefix(path) => path.len() + 1,
        PathMatch::StartsWith(start) => start.len(),
        // It stands in for an invalid path with that path's start, which may be as little as `/`.
        PathMatch::Pattern(start)
            if standard::is_cover(route) && !start.source().ends_with(&*route.origin.declared_path) =>
        {
            start.required_start().len()
        }
        PathMatch::Pattern(_) => route.origin.declared_path.len(),
    };
    let mut ranked = Vec::from_iter(plain.into_iter().map(|route| (length(&route), route)));
    // No open route may pass a closed one of its namespace.
    let mut shortest = HashMap::<Name, usize>::default();
    for route in patterns {
        let rank = shortest.entry(route.origin.object.namespace.clone()).or_insert(usize::MAX);
        *rank = length(&route).min(*rank);
        ranked.push((*rank, route));
    }
    ranked.sort_by_key(|(rank, _)| Reverse(*rank));
    ranked.into_iter().map(|(_, route)| route).collect()
}

fn regex_mode_ignored(guest: &Route, spared: &Route) -> Arc<Diagnostic> {
    let Origin { object, rule, place, .. } = &guest.origin;
    let cause = format!(
        "the host belongs to another namespace, so unlike in ingress-nginx this does not make {} of {} a caseless regex",
        quoted(&spared.origin.declared_path),
        spared.origin.object
    );
    let found = Diagnostic::new(
        Code::HostRuleIgnored,
        cause,
        "if that path relies on it, give its Ingress `use-regex`",
    );
    Arc::new(found.about(object.clone()).in_field(Field::Route(*rule)).at(place.clone()))
}

impl CatchAll {
    pub fn new(
        chosen_root: Option<Arc<Route>>,
        origin: Origin,
        policies: Arc<Policies>,
        action: Action,
    ) -> Self {
        let response = ResponsePolicies {
            unlogged: true,
            omits_server_header: policies.response.omits_server_header,
            response_edits: policies.response.response_edits.clone(),
            ..ResponsePolicies::default()
        };
        let status = Policies { dialect: policies.dialect, response: response.into(), ..Policies::default() };
        let mut health = status.clone();
        health.routing.script = vec![Step::Respond(StatusCode::OK, Some(Template::default()))];
        health.response.response_edits.push(HeaderEdit::set(CONTENT_TYPE, Template::literal("text/html")));
        let reserved =
            [("/healthz", Reason::FixedResponse, health), ("/nginx_status", Reason::AddressDenied, status)]
                .map(|(path, reason, policies)| {
                    Arc::new(Route {
                        origin: Origin { declared_path: path.into(), ..origin.clone() },
                        path: PathMatch::StartsWith(path.as_bytes().into()),
                        policies: Arc::new(policies),
                        action: Action::Respond(reason),
                        predicates: None,
                    })
                });
        let last_resort = Arc::new(Route {
            origin,
            path: PathMatch::Prefix(Box::default()),
            policies,
            action,
            predicates: None,
        });
        Self { chosen_root, last_resort, reserved }
    }
}

impl Location {
    fn text(&self) -> &str {
        declared_text(&self.route.origin.declared_path)
    }
}

/// nginx puts `^` before the path, so that a later alternative is not anchored.
fn regex(source: &str) -> Result<Pattern, InvalidPath> {
    let pattern = match standard::has_alternatives(source) {
        true => Pattern::new(&format!("^{source}"), Anchor::Anywhere, Case::Insensitive),
        false => Pattern::new(source, Anchor::Start, Case::Insensitive),
    };
    pattern.map_err(InvalidPath::regex)
}

fn settle_contests(
    all: impl Iterator<Item = Location>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<Location> {
    let (mut kept, mut winners) = (Vec::<Location>::new(), HashMap::<(Name, bool), usize>::default());
    for location in all {
        match winners.entry((location.text().into(), location.is_exact)) {
            Entry::Occupied(winner) if kept[*winner.get()].route.origin != location.route.origin => {
                diagnostics.extend(contested(&location.route, &kept[*winner.get()].route).map(Arc::new));
            }
            entry => {
                entry.or_insert(kept.len());
                kept.push(location);
            }
        }
    }
    kept
}

/// Says who put the host in regex mode, if anyone did.
pub(crate) fn regex_mode_note(claims: &[HostRuleRef]) -> Option<Name> {
    let is_pattern = |route: &Arc<Route>| matches!(route.path, PathMatch::Pattern(_));
    let cause = claims
        .iter()
        .filter(|claim| !claim.is_guest())
        .find(|claim| claim.rule.routes.iter().chain(&claim.rule.root).any(is_pattern))?;
    let ingress = &cause.ingress.ingress;
    let has_target = ingress.metadata.annotations.get(&format!("{NGINX}rewrite-target")).is_some();
    let (culprit, annotation) = (ingress.key(), if has_target { "rewrite-target" } else { "use-regex" });
    Some(
        format!(
            "this host ignores case and reads every path as a regex, because {culprit} has `{annotation}`"
        )
        .into(),
    )
}

fn in_regex_mode(mut locations: Vec<Location>, diagnostics: &mut Vec<Arc<Diagnostic>>) -> Vec<Arc<Route>> {
    // A Prefix `/` takes the place of the implicit one, which is older than any Exact `/`.
    let is_root = |location: &Location| !location.is_exact && location.text() == "/";
    locations
        .sort_by(|a, b| (b.text().len(), b.text(), is_root(b)).cmp(&(a.text().len(), a.text(), is_root(a))));
    let exact: HashSet<&str> =
        locations.iter().filter(|location| location.is_exact).map(Location::text).collect();
    let mut routes = Vec::<Arc<Route>>::with_capacity(locations.len());
    for location in &locations {
        let (route, text) = (&location.route, location.text());
        // A Prefix `/foo` is `^/foo/` and then `^/foo`, which covers both. A declared Exact takes the second.
        let leaves_bare = !location.is_exact && !text.ends_with('/') && exact.contains(text);
        if matches!(route.path, PathMatch::Pattern(_)) {
            let is_second = routes.last().is_some_and(|first| first.origin == route.origin);
            routes.extend((!is_second || !leaves_bare).then(|| route.clone()));
            continue;
        }
        let start = String::from_utf8_lossy(route.path.required_start());
        // What was declared may be no path at all, and as a regex would leave the cover's paths open.
        let source = if standard::is_cover(route) { &start } else { text };
        // Or it may be a regex, which ingress-nginx would have read as one.
        if source != text
            && let Ok(pattern) = regex(text)
        {
            routes.push(Arc::new(Route { path: PathMatch::Pattern(pattern), ..Route::clone(route) }));
        }
        let source = if leaves_bare { format!("{source}/") } else { source.to_owned() };
        let mut report = |found: Diagnostic| {
            let Origin { object, rule, place, .. } = &route.origin;
            diagnostics
                .push(Arc::new(found.about(object.clone()).in_field(Field::Route(*rule)).at(place.clone())));
        };
        match regex(&source) {
            Ok(pattern) => {
                if route.policies.routing.rewrite.is_some() {
                    let cause = "another path makes every path of this host a regex, which has no prefix for \
                                 `replace-prefix` to replace, so this path is not rewritten";
                    report(Diagnostic::new(
                        Code::InvalidAnnotation,
                        cause,
                        "use `rewrite-target` on this host",
                    ));
                }
                routes.push(Arc::new(Route { path: PathMatch::Pattern(pattern), ..Route::clone(route) }))
            }
            Err(invalid) => {
                let protected = location.has_snippets || route.policies.restricts_access();
                let cause = format!("{}, and another path makes every path of this host one", invalid.cause);
                report(InvalidPath { cause, ..invalid }.diagnostic(text, protected));
                let cover =
                    || standard::closed_route(route.origin.clone(), standard::caseless_cover(&source));
                routes.extend(protected.then(cover).map(Arc::new));
            }
        }
    }
    routes
}

/// `/foo` is redirected to a declared `/foo/`, unless it is declared too.
fn slash_redirects(locations: &[Location], diagnostics: &mut Vec<Arc<Diagnostic>>) -> Vec<Arc<Route>> {
    let declared: HashMap<_, _> = locations
        .iter()
        .enumerate()
        .map(|(age, location)| ((location.text(), location.is_exact), age))
        .collect();
    let (mut redirects, mut done) = (Vec::new(), HashSet::default());
    for (age, location) in locations.iter().enumerate() {
        let Some(bare) = location.text().strip_suffix('/').filter(|bare| !bare.is_empty()) else { continue };
        let twin = declared.get(&(bare, false));
        if let Some(&twin) = twin.filter(|_| !location.is_exact) {
            let (winner, loser) = (&locations[age.min(twin)].route, &locations[age.max(twin)].route);
            diagnostics.extend(contested(loser, winner).map(Arc::new));
        }
        if twin.is_none()
            && !declared.contains_key(&(bare, true))
            && !bare.contains("//")
            && bare != "/"
            && done.insert(bare)
        {
            redirects.push(Arc::new(slash_redirect(&location.route, bare)));
        }
    }
    redirects
}

/// It comes before the route's own access rules and redirects.
fn slash_redirect(route: &Route, bare: &str) -> Route {
    let escape = |byte: u8| match byte.is_ascii_graphic() && !b"\"#%<>?\\^`{|}".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let path = Piece::Text(bare.bytes().chain(*b"/").map(escape).collect::<String>().into());
    let query = [Builtin::HasArguments, Builtin::Arguments].map(|part| Piece::Variable(part.into()));
    let location = [path].into_iter().chain(query).collect();
    let own = &route.policies;
    let routing = RoutingPolicies {
        max_body_bytes: own.routing.max_body_bytes,
        script: vec![Step::Redirect { status: StatusCode::MOVED_PERMANENTLY, location, trim_slash: false }],
        redirects: own.routing.redirects,
        ..RoutingPolicies::default()
    };
    let response = ResponsePolicies {
        omits_server_header: own.response.omits_server_header,
        hsts: own.response.hsts.clone(),
        response_edits: own.response.response_edits.clone(),
        unlogged: own.response.unlogged,
        ..ResponsePolicies::default()
    };
    let policies = Policies { dialect: own.dialect, response: response.into(), ..routing.into() };
    Route {
        origin: route.origin.clone(),
        path: PathMatch::Exact(bare.as_bytes().into()),
        policies: Arc::new(policies),
        action: Action::Respond(Reason::Redirect),
        predicates: None,
    }
}
