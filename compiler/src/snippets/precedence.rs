//! Puts a server snippet's locations among a host's routes, so that the first match is the one that nginx
//! chooses: an exact path, then the longest prefix if it has `^~`, then the first pattern, then that prefix.
//!
//! The host's own routes keep their meaning among themselves.

use std::cmp::Reverse;
use std::iter::repeat;
use std::sync::Arc;

use postern_core::spec::{
    Action, Anchor, Case, Origin, PathMatch, Pattern, PatternError, Policies, Reason, Route,
};

use super::{Location, Snippet, SnippetDiagnostic};

/// How a host's own routes stand against a location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// A pattern ranks as a prefix of its declared length.
    ByLength,
    /// As the blocks that ingress-nginx wrote: a pattern beats every plain prefix, and a Prefix path is exact
    /// for itself.
    AsNginx,
}

/// A note, and the source that it is about.
type Blamed<'a> = (&'a Origin, SnippetDiagnostic);

impl Snippet {
    /// Adds the locations of `sources`, which inherit from `self` and start from `base`. Gives a notice for each
    /// that a pattern of the host hides.
    pub fn add_locations<'a>(
        &self,
        sources: &'a [(&Self, Origin)],
        routes: &mut Vec<Arc<Route>>,
        ranking: Ranking,
        base: &Policies,
    ) -> Result<Vec<Blamed<'a>>, Blamed<'a>> {
        let locations =
            sources.iter().flat_map(|(source, origin)| source.locations.iter().zip(repeat(origin)));
        let locations: Vec<_> = locations.collect();
        if locations.is_empty() {
            return Ok(Vec::new());
        }
        let route = |(location, origin): (&Location, &Origin), path: &PathMatch| {
            Arc::new(Route {
                origin: Origin { declared_path: location.declared.clone(), ..origin.clone() },
                path: path.clone(),
                policies: Arc::new(location.policies(self, &self.block, base)),
                action: Action::Respond(Reason::NoRoute),
                predicates: None,
            })
        };
        let (mut exact, mut patterns, mut prefixes) = (Vec::new(), Vec::new(), Vec::new());
        for entry @ (location, _) in locations {
            match &location.path {
                PathMatch::Exact(_) => exact.push(route(entry, &location.path)),
                PathMatch::Pattern(_) => patterns.push(route(entry, &location.path)),
                PathMatch::Prefix(start) | PathMatch::StartsWith(start) => prefixes.push((&**start, entry)),
            }
        }
        prefixes.sort_by_key(|(start, _)| Reverse(start.len()));

        let mut rest = routes.clone();
        exact.extend(take_exact(&mut rest, ranking));
        let has_patterns = !patterns.is_empty() || rest.iter().any(|own| prefix_of(own).is_none());
        let (stopping, plain): (Vec<_>, Vec<_>) =
            prefixes.into_iter().partition(|(_, (location, _))| location.stops_patterns && has_patterns);
        let mut notices = Vec::new();
        for (start, entry @ (location, origin)) in plain {
            let hides = |own: &Arc<Route>| prefix_of(own).is_none() && own.path.matches(start) == Ok(true);
            if ranking == Ranking::AsNginx && rest.iter().any(hides) {
                let cause = "the host's paths are patterns, which beat a plain location, as in ingress-nginx";
                notices.push((origin, location.diagnostic(cause, "put `^~` before its path")));
            }
            let yields = |own: &Arc<Route>| match prefix_of(own) {
                Some(shorter) => start.starts_with(&shorter),
                None => ranking == Ranking::ByLength && own.origin.declared_path.len() <= start.len(),
            };
            rest.insert(rest.iter().position(yields).unwrap_or(rest.len()), route(entry, &location.path));
        }
        for (start, entry @ (location, origin)) in stopping {
            let path = unless_longer(start, &rest).map_err(|_| {
                (origin, location.diagnostic("too many paths lie under it", "remove its `^~`"))
            })?;
            exact.push(route(entry, &path));
        }
        *routes = [exact, patterns, rest].concat();
        Ok(notices)
    }
}

/// Matches these bytes literally, in a pattern.
pub(super) fn escaped(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'/' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(*byte).to_string(),
        _ => format!(r"\x{byte:02X}"),
    };
    bytes.iter().map(escape).collect()
}

/// Takes out the exact paths that nothing before them matches, which can go first without changing anything.
fn take_exact(routes: &mut Vec<Arc<Route>>, ranking: Ranking) -> Vec<Arc<Route>> {
    let (mut exact, mut rest) = (Vec::<Arc<Route>>::new(), Vec::<Arc<Route>>::new());
    for route in routes.drain(..) {
        let is_first = |path: &[u8]| rest.iter().all(|earlier| earlier.path.matches(path) == Ok(false));
        match &route.path {
            PathMatch::Exact(path) if is_first(path) => {
                exact.push(route);
                continue;
            }
            PathMatch::Prefix(path) if ranking == Ranking::AsNginx && !path.is_empty() && is_first(path) => {
                exact.push(Arc::new(Route { path: PathMatch::Exact(path.clone()), ..Route::clone(&route) }));
            }
            _ => {}
        }
        rest.push(route);
    }
    *routes = rest;
    exact
}

/// What the route's paths start with, as a prefix of nginx's. `None` for a pattern.
fn prefix_of(route: &Route) -> Option<Vec<u8>> {
    match &route.path {
        PathMatch::Prefix(element) => Some([element, &b"/"[..]].concat()),
        PathMatch::StartsWith(start) | PathMatch::Exact(start) => Some(start.to_vec()),
        PathMatch::Pattern(_) => None,
    }
}

/// The paths for which `start` is the longest prefix. No order of plain routes can say that: a longer prefix
/// beats this one, which beats a pattern, which beats the longer prefix.
fn unless_longer(start: &[u8], routes: &[Arc<Route>]) -> Result<PathMatch, PatternError> {
    let ending = |route: &Arc<Route>| match &route.path {
        PathMatch::Prefix(element) => Some(format!("{}(?:/|$)", escaped(element.strip_prefix(start)?))),
        PathMatch::StartsWith(longer) if **longer != *start => Some(escaped(longer.strip_prefix(start)?)),
        _ => None,
    };
    let endings: Vec<_> = routes.iter().filter_map(ending).collect();
    if endings.is_empty() {
        return Ok(PathMatch::StartsWith(start.into()));
    }
    let source = format!("{}(?!{})", escaped(start), endings.join("|"));
    Pattern::new(&source, Anchor::Start, Case::Sensitive).map(PathMatch::Pattern)
}
