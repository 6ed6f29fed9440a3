//! The rules that a reader might have expected to win, and why each did not.

use proxy::routing::Site;
use proxy::spec::{Anchor, Case, HostPattern, PathMatch, Pattern, Route, Rule};
use serde::{Deserialize, Serialize};

use super::explanation::RuleView;
use super::words::bytes;
use super::{Model, Trace};

const MAX_SHOWN: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NearMiss {
    pub host: String,
    pub rule: RuleView,
    pub why: String,
}

/// `path` is the normal form of the path as the client sent it.
pub fn find(model: &Model, trace: &Trace<'_>, path: &[u8]) -> Vec<NearMiss> {
    let miss = |site: &Site, route: &Route, why| NearMiss {
        host: site.host.pattern.to_string(),
        rule: RuleView::of(route),
        why,
    };
    let is_written = |route: &&Route| route.origin.rule != Rule::Implied;
    let mut misses = Vec::new();
    if let Some(site) = trace.site {
        let others = site.routes().iter().map(|route| &**route).filter(is_written);
        let others = others.filter(|route| trace.route.is_none_or(|winner| winner.origin != route.origin));
        let (mut almost, mut beaten) = (Vec::new(), Vec::new());
        for route in others {
            match (route.path.matches(path), trace.route) {
                (Ok(true), Some(winner)) => beaten.push(miss(site, route, why_beaten(route, winner, path))),
                (Ok(false), _) => almost.extend(why_not(route, path).map(|why| miss(site, route, why))),
                _ => {}
            }
        }
        misses.extend(almost.into_iter().chain(beaten));
    }
    let name = trace.request.host.name();
    for site in
        model.sites().filter(|site| trace.site.is_none_or(|chosen| chosen.host.pattern != site.host.pattern))
    {
        let Some(why) = why_another_host(&site.host.pattern, name, trace.site) else { continue };
        let route =
            site.routes().iter().map(|route| &**route).find(|route| route.path.matches(path) == Ok(true));
        misses.extend(route.filter(is_written).map(|route| miss(site, route, why)));
    }
    // One declared path may have become several routes.
    misses.dedup_by(|a, b| (&a.rule.object, &a.rule.field) == (&b.rule.object, &b.rule.field));
    misses.truncate(MAX_SHOWN);
    misses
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

fn why_another_host(pattern: &HostPattern, name: &str, chosen: Option<&Site>) -> Option<String> {
    let passed_over = || {
        chosen.map(|site| {
            format!("`{}` was chosen, and another host's paths are never tried", site.host.pattern)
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
        HostPattern::Exact(exact)
            if exact.strip_prefix("www.") == Some(name) || name.strip_prefix("www.") == Some(exact) =>
        {
            Some(format!("`{exact}` and `{name}` are different hosts"))
        }
        HostPattern::Any => passed_over(),
        _ => None,
    }
}
