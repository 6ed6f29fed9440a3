//! Finds the rule of the other side that is most like one of this side.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use postern_core::spec::{Action, Host, PathMatch, Reason, Route, Rule};

/// Positions of a host's routes, by what makes one like another. It spares a large host a scan for each rule.
pub struct Twins {
    /// `None` for a host with predicates, where likeness depends on the neighbours too.
    by_hash: Option<HashMap<u64, Vec<usize>>>,
    routes: usize,
}

impl Twins {
    pub fn new(host: &Host) -> Self {
        let index = || {
            let mut by_hash = HashMap::<u64, Vec<usize>>::default();
            for (position, route) in host.routes.iter().enumerate().filter(|(_, route)| may_be_twin(route)) {
                for hash in specific_hashes(route) {
                    by_hash.entry(hash).or_default().push(position);
                }
                // Of those that are only alike in this way, the last wins.
                by_hash.extend(broad_hashes(route, is_exact(route)).map(|hash| (hash, vec![position])));
            }
            by_hash
        };
        let is_plain = host.routes.iter().all(|route| route.predicates.is_none());
        Self { by_hash: is_plain.then(index), routes: host.routes.len() }
    }

    /// In order. The one with the greatest [`likeness`] is among them.
    pub fn candidates(&self, route: &Route) -> Vec<usize> {
        let Some(by_hash) = self.by_hash.as_ref().filter(|_| route.predicates.is_none()) else {
            return (0..self.routes).collect();
        };
        let hashes = [specific_hashes(route), broad_hashes(route, false), broad_hashes(route, true)];
        let mut found =
            Vec::from_iter(hashes.as_flattened().iter().filter_map(|it| by_hash.get(it)).flatten().copied());
        found.sort_unstable();
        found
    }
}

fn specific_hashes(route: &Route) -> [u64; 2] {
    let hasher = FixedState::default();
    [hasher.hash_one(bare_text(route)), hasher.hash_one((&route.origin.object, route.origin.rule))]
}

fn broad_hashes(route: &Route, is_exact: bool) -> [u64; 2] {
    let (hasher, shape) =
        (FixedState::default(), (bare_start(route).to_ascii_lowercase(), service(route), is_exact));
    [hasher.hash_one(&shape), hasher.hash_one((&shape, &route.origin.object))]
}

/// How sure it is that `other` is `route` on the other side. `None` if it is another rule.
pub fn likeness(route: &Route, other: &Route) -> Option<impl Ord + use<>> {
    let (same_text, same_service) = (bare_text(route) == bare_text(other), service(route) == service(other));
    let same_object = route.origin.object == other.origin.object;
    let is_alike = same_text || (same_service && bare_start(route).eq_ignore_ascii_case(bare_start(other)));
    (is_alike && may_be_twin(other)).then(|| {
        let same_place = same_object && route.origin.rule == other.origin.rule;
        let same_kind = is_exact(route) == is_exact(other);
        (same_text, !asks_otherwise(route, other), same_place, same_service, same_object, same_kind)
    })
}

/// Whether two of Gateway API's rules differ in what they ask beside the path.
pub fn asks_otherwise(route: &Route, other: &Route) -> bool {
    [route, other].iter().all(|it| matches!(it.origin.rule, Rule::Match { .. }))
        && route.predicates != other.predicates
}

pub fn is_fallback(route: &Route) -> bool {
    matches!(route.origin.rule, Rule::DefaultBackend | Rule::Implied)
}

/// Whether ingress-nginx adds it for a path's bare form.
pub fn is_slash_redirect(route: &Route) -> bool {
    route.action == Action::Respond(Reason::Redirect)
        && route.origin.declared_path.ends_with('/')
        && matches!(route.origin.rule, Rule::Path { .. })
}

fn may_be_twin(route: &Route) -> bool {
    !is_fallback(route) && !is_slash_redirect(route)
}

fn bare_text(route: &Route) -> &str {
    route.origin.declared_path.trim_end_matches('/')
}

fn bare_start(route: &Route) -> &[u8] {
    let start = route.path.required_start();
    start.strip_suffix(b"/").unwrap_or(start)
}

fn service(route: &Route) -> Option<&str> {
    Some(&route.targets().first()?.backend.service)
}

fn is_exact(route: &Route) -> bool {
    matches!(route.path, PathMatch::Exact(_))
}
