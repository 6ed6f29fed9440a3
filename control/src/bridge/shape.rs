//! One Ingress's rule sets as routes: which go on which listeners, and under what name.
//!
//! The names are ingress-gateway-bridge's, so either program can take over from the other.

use aws_lc_rs::digest::{SHA256, digest};
use compiler::convert::{RuleSet, Schemes, Shield};
use compiler::objects::Ingress;
use compiler::objects::gateway::{RouteRule, UrlChange};
use compiler::objects::route_policy::RoutePolicy;
use postern_core::spec::Name;

use super::config::Binding;
use super::note::Note;
use super::route::Route;

const MAX_STEM_BYTES: usize = 39;
const DIGEST_BYTES: usize = 8;

pub(super) fn routes(
    ingress: &Ingress,
    sets: &[RuleSet],
    binding: &Binding,
    is_restricted: bool,
) -> (Vec<Route>, Vec<Note>) {
    let make = |set: &RuleSet, is_plain, parents| {
        Route::new(ingress.key().sibling(&name(ingress, set, is_plain)), set, parents)
    };
    let (plain, main): (Vec<_>, Vec<_>) = sets.iter().partition(|set| set.schemes == Schemes::Http);
    let mut routes = Vec::from_iter(main.iter().map(|set| make(set, false, &binding.parent_refs)));
    if !binding.http_redirect_parent_refs.is_empty() {
        for set in sets.iter().filter_map(for_redirect_listeners) {
            let route = make(&set, true, &binding.http_redirect_parent_refs);
            routes.push(Route { upgrades: set.rules.iter().any(is_upgrade), ..route });
        }
        return (routes, Vec::new());
    }

    // The listeners may be of either scheme, and cannot be told apart.
    let fix = "give the class `httpRedirectParentRefs`";
    let closed = |sets: &[&RuleSet], counts: &dyn Fn(&RouteRule) -> bool| {
        let of_set = |set: &&RuleSet| {
            let rules = set.rules.iter().filter(|rule| {
                (rule.refuses() || (rule.extension().is_some() && rule.redirect().is_none())) && counts(rule)
            });
            let with_policy = |rule: &RouteRule| {
                let access = rule.policy.as_ref().map(|it| RoutePolicy {
                    request_headers: Vec::new(),
                    response_headers: Vec::new(),
                    ..RoutePolicy::clone(it)
                });
                Vec::from_iter(
                    rule.matches.iter().map(|it| (set.hostname.clone(), it.clone(), access.clone())),
                )
            };
            Vec::from_iter(rules.flat_map(with_policy))
        };
        Vec::from_iter(sets.iter().flat_map(of_set))
    };
    let closed_anyway = closed(&main, &|_| true);
    if closed(&plain, &|rule| is_restricted || Shield::made(rule))
        .iter()
        .any(|it| !closed_anyway.contains(it))
    {
        routes.extend(plain.iter().map(|set| make(set, true, &binding.parent_refs)));
        let cause = "an access rule differs between HTTP and HTTPS, so every path is closed";
        return (routes.iter().map(Route::sealed).collect(), vec![Note::warning("Closed", cause, fix)]);
    }
    let upgrades = plain.iter().flat_map(|set| &set.rules).any(is_upgrade);
    let cause = "the redirect to HTTPS is left out, since the class has no listener for it";
    (routes, Vec::from_iter(upgrades.then(|| Note::warning("Dropped", cause, fix))))
}

/// What the set has to say there, if anything. Its closed rules come along, to restrict what a challenge forwards.
fn for_redirect_listeners(set: &RuleSet) -> Option<RuleSet> {
    let with = |rules| RuleSet { rules, owner: set.owner.clone(), hostname: set.hostname.clone(), ..*set };
    let is_challenge = |rule: &RouteRule| {
        let alone = |found| with(vec![RouteRule { matches: [found].into(), ..RouteRule::default() }]);
        !rule.matches.is_empty() && rule.matches.iter().cloned().map(alone).all(|it| it.has_challenge())
    };
    let rules = set.rules.iter().filter(|rule| rule.backend_refs.is_empty() || is_challenge(rule));
    let mut rules = Vec::from_iter(rules.cloned());
    for rule in rules.iter_mut().filter(|rule| is_upgrade(rule)) {
        rule.filters =
            rule.filters.iter().filter(|it| it.response_header_modifier.is_none()).cloned().collect();
        if let Some(request_redirect) = &mut rule.filters[0].request_redirect {
            // Some Gateways would keep the plain listener's port.
            request_redirect.port.get_or_insert(443);
        }
    }
    let is_needed = match set.schemes {
        Schemes::Https => false,
        Schemes::Both => rules.iter().any(is_challenge),
        Schemes::Http => rules.iter().any(|rule| is_challenge(rule) || is_upgrade(rule)),
    };
    is_needed.then(|| with(rules))
}

fn is_upgrade(rule: &RouteRule) -> bool {
    rule.redirect().is_some_and(UrlChange::is_upgrade)
}

fn name(ingress: &Ingress, set: &RuleSet, is_plain: bool) -> Name {
    let name = &ingress.metadata.name;
    let part = (set.part > 0).then(|| set.part.to_string());
    let host = set.hostname.as_deref().unwrap_or_default();
    let words = [Some(&**name), Some(host), is_plain.then_some("https-redirect"), part.as_deref()];
    let digest = digest(&SHA256, Vec::from_iter(words.into_iter().flatten()).join("\0").as_bytes());
    let digits = String::from_iter(digest.as_ref()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")));
    let stem = name[..name.floor_char_boundary(MAX_STEM_BYTES)].trim_end_matches(['-', '.']);
    format!("{stem}-bridge-{digits}").into()
}
