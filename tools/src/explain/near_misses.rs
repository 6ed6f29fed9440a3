//! The rules that a reader might have expected to win, and why each did not.

use postern_core::request::Request;
use postern_core::routing::VirtualHost;
use postern_core::spec::{Anchor, Case, Host, HostPattern, PathMatch, Pattern, Route, Rule};
use serde::{Deserialize, Serialize};

use super::views::RuleView;
use super::words::bytes;
use super::{Model, Trace, competitors};

const MAX_SHOWN: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NearMiss {
    pub host: String,
    pub rule: RuleView,
    pub why: String,
}

/// `path` is the normal form of the path as the client sent it.
pub fn find(model: &Model, trace: &Trace<'_>, path: &[u8]) -> Vec<NearMiss> {
    let miss = |host: &Host, route: &Route, why| NearMiss {
        host: host.pattern.to_string(),
        rule: RuleView::of(route, model.secrecy),
        why,
    };
    let is_other = |route: &&Route| {
        route.origin.rule != Rule::Implied && trace.route.is_none_or(|winner| winner.origin != route.origin)
    };
    let (request, name) = (&trace.request, trace.request.host.name());
    let (mut almost, mut beaten) = (Vec::new(), Vec::new());
    let tried = tried(trace);
    for virtual_host in &tried {
        for route in virtual_host.routes().iter().map(|route| &**route).filter(is_other) {
            let (list, why) = match (route.path.matches(path), competitors::unmet(route, request)) {
                (Ok(true), None) => (&mut beaten, trace.route.map(|winner| why_beaten(route, winner, path))),
                (Ok(true), unmet) => (&mut almost, unmet),
                (Ok(false), _) => (&mut almost, why_not(route, path)),
                (Err(_), _) => continue,
            };
            list.extend(why.map(|why| miss(&virtual_host.host, route, why)));
        }
    }

    let is_shared = request.peer.bind().is_shared();
    let of_ingress = model
        .spec
        .ingress()
        .hosts()
        .iter()
        .filter(|_| is_shared)
        .filter_map(|host| Some((&**host, why_another_host(&host.pattern, name, trace)?)));
    let others = of_ingress.chain(competitors::hosts(model, trace));
    let others =
        others.filter(|(host, _)| tried.iter().all(|virtual_host| !std::ptr::eq(&*virtual_host.host, *host)));
    let elsewhere = others.filter_map(|(host, why)| {
        let route = host.routes.iter().map(|route| &**route).find(|route| takes(route, path, request));
        route.filter(is_other).map(|route| miss(host, route, why))
    });
    let mut misses: Vec<NearMiss> = Vec::new();
    // One declared path may have become several routes, on several hosts and listeners.
    for miss in almost.into_iter().chain(beaten).chain(elsewhere) {
        let is_new = |known: &NearMiss| {
            (&known.rule.object, &known.rule.field) != (&miss.rule.object, &miss.rule.field)
        };
        if misses.len() < MAX_SHOWN && misses.iter().all(is_new) {
            misses.push(miss);
        }
    }
    misses
}

/// The hosts whose routes the request was held against, in order.
fn tried<'a>(trace: &Trace<'a>) -> Vec<&'a VirtualHost> {
    let Some(router) = trace.router else { return Vec::from_iter(trace.virtual_host) };
    let mut virtual_hosts =
        Vec::from_iter(router.covering(trace.request.host.name()).map(|virtual_host| &**virtual_host));
    let is_winners = |virtual_host: &&VirtualHost| {
        trace.route.and(trace.virtual_host).is_some_and(|won| std::ptr::eq(won, *virtual_host))
    };
    virtual_hosts.truncate(virtual_hosts.iter().position(is_winners).map_or(usize::MAX, |last| last + 1));
    virtual_hosts
}

fn takes(route: &Route, path: &[u8], request: &Request) -> bool {
    route.path.matches(path) == Ok(true) && competitors::unmet(route, request).is_none()
}

/// Why a route that comes close does not match.
pub fn why_not(route: &Route, path: &[u8]) -> Option<String> {
    let (kind, declared) = match &route.path {
        PathMatch::Exact(declared) => ("Exact", declared),
        PathMatch::Prefix(declared) => ("a Prefix", declared),
        PathMatch::StartsWith(declared) => ("a prefix", declared),
        PathMatch::Pattern(pattern) => return why_no_match(pattern, path),
    };
    let (shown, sent) = (bytes(declared), bytes(path));
    if declared.strip_suffix(b"/") == Some(path) {
        return Some(format!("`{shown}` ends in a slash, and `{sent}` does not"));
    }
    let (start, rest) =
        path.split_at_checked(declared.len()).filter(|(start, _)| start.eq_ignore_ascii_case(declared))?;
    Some(match (&route.path, rest) {
        _ if start != &**declared => {
            format!("paths are case-sensitive, and `{}` is not `{shown}`", bytes(start))
        }
        (PathMatch::Exact(_), b"/") => format!("`{shown}` is Exact, and `{sent}` has a final slash"),
        (PathMatch::Exact(_), _) if &**declared == b"/" => return None,
        (PathMatch::Exact(_), _) => format!("`{shown}` is Exact, and `{sent}` is longer"),
        _ => {
            let element = &path[..declared.len() + rest.iter().take_while(|byte| **byte != b'/').count()];
            format!("`{shown}` is {kind}, and `{}` is another path element", bytes(element))
        }
    })
}

fn why_no_match(pattern: &Pattern, path: &[u8]) -> Option<String> {
    let (source, matches) = (pattern.source(), |text: &[u8]| pattern.is_match(text) == Ok(true));
    let mut slashes = (1..path.len()).filter(|at| path[*at] == b'/').take(32);
    if pattern.case() == Case::Sensitive
        && (matches(&path.to_ascii_lowercase()) || matches(&path.to_ascii_uppercase()))
    {
        Some(format!("`{source}` is case-sensitive"))
    } else if pattern.anchor() != Anchor::Anywhere && slashes.any(|at| matches(&path[at..])) {
        Some(format!("`{source}` must match at the start of the path, and matches only further on"))
    } else if (1..path.len().min(256)).any(|end| matches(&path[..end])) {
        Some(format!("`{source}` must match to the end of the path, and matches only its start"))
    } else {
        (pattern.required_start().strip_suffix(b"/").is_some_and(|start| start.eq_ignore_ascii_case(path)))
            .then(|| format!("`{source}` needs a slash after `{}`", bytes(path)))
    }
}

fn why_beaten(loser: &Route, winner: &Route, path: &[u8]) -> String {
    let (lost, won) = (&loser.origin.declared_path, &winner.origin.declared_path);
    let why = match (&loser.path, &winner.path) {
        _ if matches!(winner.origin.rule, Rule::Match { .. }) => competitors::precedence(winner, loser),
        _ if winner.path.matches(path) != Ok(true) => {
            return "it matches the path as sent, before a rewrite routed it again".to_owned();
        }
        _ if loser.origin.rule == Rule::DefaultBackend => {
            return "a default backend serves only when no path matches".to_owned();
        }
        _ if matches!(winner.origin.rule, Rule::Annotation(_)) => {
            "a snippet's location comes first".to_owned()
        }
        (PathMatch::Prefix(_), PathMatch::Exact(_)) if won.len() <= lost.len() => {
            "Exact comes first".to_owned()
        }
        _ if won.len() > lost.len() => format!("`{won}` is longer"),
        _ => format!("`{won}` comes first"),
    };
    format!("it also matches, but {why}")
}

/// For one of Ingress's hosts.
fn why_another_host(pattern: &HostPattern, name: &str, trace: &Trace<'_>) -> Option<String> {
    let passed_over = || {
        let chosen = &trace.virtual_host?.host.pattern;
        Some(match trace.router {
            None => format!("`{chosen}` was chosen, and another host's paths are never tried"),
            Some(router) => format!(
                "{} has `{chosen}` on the shared socket, where Ingress has nothing as specific",
                router.listener.origin.owner
            ),
        })
    };
    match pattern {
        HostPattern::OneLabel(parent) if name == &**parent => {
            Some(format!("`{pattern}` needs one more label than `{name}` has"))
        }
        HostPattern::OneLabel(parent) => match name.strip_suffix(&**parent)?.strip_suffix('.')? {
            labels if labels.contains('.') => {
                Some(format!("`{pattern}` covers one label, and `{labels}` is more"))
            }
            _ => passed_over(),
        },
        HostPattern::Exact(_) => competitors::misspelt(pattern, name),
        HostPattern::Any => passed_over(),
        _ => None,
    }
}
