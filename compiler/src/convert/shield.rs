//! Makes each route safe alone. Any route may be rejected, late or refused by a quota, and its requests then go to a
//! broader one. So a route that forwards also closes, itself, every restricted path and host that it would take.
//! The rule that has the access rule outranks those copies by a match on Host, which every request passes.

use foldhash::HashSet;
use postern_core::spec::{HostPattern, Name, PathMatch};

use super::order::Entry;
use super::paths::literal;
use super::sets::MAX_RULE_MATCHES;
use crate::ingress::standard::has_alternatives;
use crate::objects::gateway::{Match, NamedValue, PathValue, RouteRule};

const HOST: &str = "host";
const EXACT: &str = "Exact";
const PREFIX: &str = "PathPrefix";
const REGEX: &str = "RegularExpression";
/// A header's match may have 4,096 bytes.
const MAX_NAMES_BYTES: usize = 4000;
const FOR_HOSTS: &str =
    "Closed: these hosts have restricted paths, and come here if their own route is missing.";
const FOR_PATHS: &str = "Closed here too, so that they stay closed if their own route is missing.";

/// What no route of one hostname may forward.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shield {
    paths: Vec<Restricted>,
    hosts: Vec<NamedValue>,
}

#[derive(Clone, Debug, PartialEq)]
struct Restricted {
    path: PathValue,
    /// The RoutePolicy behind which it may be forwarded.
    policy: Option<Name>,
    services: Vec<Name>,
}

impl Shield {
    /// `narrower` are the hosts with an access rule that this hostname covers.
    pub(super) fn new(entries: &[Entry], narrower: &[&HostPattern]) -> Self {
        let access_rules = entries.iter().filter(|entry| entry.about.fails_closed);
        let mut groups = Vec::<String>::new();
        for name in narrower.iter().filter_map(|host| names(host)) {
            match groups.last_mut().filter(|group| group.len() + name.len() < MAX_NAMES_BYTES) {
                Some(group) => group.extend(["|", &name]),
                None => groups.push(name),
            }
        }
        Self {
            paths: access_rules
                .map(|entry| Restricted {
                    path: entry.matcher.written(),
                    policy: entry.rules.last().and_then(RouteRule::extension).cloned(),
                    services: entry.about.services.clone(),
                })
                .collect(),
            hosts: groups.iter().map(|names| on_host(&format!("({names})"))).collect(),
        }
    }

    /// The rules that a route with these lacks. They must come first in it, to win a tie.
    pub fn missing(&self, rules: &[RouteRule]) -> Vec<RouteRule> {
        let matches = |of: &dyn Fn(&&RouteRule) -> bool| {
            Vec::from_iter(rules.iter().filter(of).flat_map(|rule| match &rule.matches[..] {
                [] => vec![Match::default()],
                matches => matches.to_vec(),
            }))
        };
        let (forwarded, closed) = (matches(&|it| !it.backend_refs.is_empty()), matches(&|it| it.refuses()));
        let has_own = |path: &PathValue, policy: &Option<Name>| {
            let is_safe = |rule: &&RouteRule| {
                rule.backend_refs.is_empty() || (policy.is_some() && rule.extension() == policy.as_ref())
            };
            let is_whole =
                |it: &Match| it.path == *path && it.headers.iter().all(|header| *header == any_host());
            rules.iter().filter(is_safe).any(|rule| rule.matches.iter().any(is_whole))
        };
        let by_host = self.hosts.iter().flat_map(|host| {
            // With the same path and one more header, it outranks the open match.
            forwarded.iter().map(move |open| {
                let others = open.headers.iter().filter(|header| *header.name != *HOST);
                Match { headers: others.chain([host]).cloned().collect(), ..open.clone() }
            })
        });
        let open = || forwarded.iter().filter_map(|open| open.path.parts());
        let backends = || rules.iter().flat_map(|rule| &rule.backend_refs);
        let by_path = self.paths.iter().filter(|Restricted { path, policy, services }| {
            // Their common backend may take `/admin/../open` for a path below `/admin`.
            let shares_backend = backends().any(|backend| services.contains(&backend.name));
            (shares_backend || path.parts().is_some_and(|path| open().any(|open| may_overlap(path, open))))
                && !has_own(path, policy)
        });
        let by_path = by_path.map(|it| Match { path: it.path.clone(), ..Match::default() });
        let mut rules = Vec::new();
        for (mut matches, comment) in [(Vec::from_iter(by_host), FOR_HOSTS), (by_path.collect(), FOR_PATHS)] {
            matches.retain(|wanted| !closed.contains(wanted));
            rules.extend(matches.chunks(MAX_RULE_MATCHES).map(|some| RouteRule {
                comment: Some(comment.into()),
                matches: some.into(),
                ..RouteRule::default()
            }));
        }
        rules
    }

    /// `rules`, after those that they lack.
    pub(super) fn around(&self, rules: &[RouteRule]) -> Vec<RouteRule> {
        [&self.missing(rules), rules].concat()
    }

    /// Makes the rules of one host's routes outrank the copies that close their paths in the other routes.
    pub(super) fn outrank_copies<'r>(rules: impl Iterator<Item = &'r mut RouteRule>) {
        let (copies, others): (Vec<_>, Vec<_>) =
            rules.partition(|rule| rule.comment.as_deref() == Some(FOR_PATHS));
        let copied =
            HashSet::from_iter(copies.iter().flat_map(|rule| &rule.matches).map(|it| it.path.parts()));
        for own in others.into_iter().filter(|rule| !rule.refuses()).flat_map(|rule| &mut rule.matches) {
            if copied.contains(&own.path.parts()) && own.headers.iter().all(|header| *header.name != *HOST) {
                own.headers = own.headers.iter().cloned().chain([any_host()]).collect();
            }
        }
    }

    /// Whether a shield added the rule.
    pub fn made(rule: &RouteRule) -> bool {
        matches!(rule.comment.as_deref(), Some(FOR_HOSTS | FOR_PATHS))
    }
}

fn any_host() -> NamedValue {
    NamedValue::matching(REGEX, HOST, ".*")
}

/// `names` is a regex for the Host without its port.
pub(super) fn on_host(names: &str) -> NamedValue {
    NamedValue::matching(REGEX, HOST, &format!(r"(?i){names}\.?(:[0-9]*)?"))
}

pub(super) fn names(host: &HostPattern) -> Option<String> {
    match host {
        HostPattern::Exact(name) => Some(literal(name.as_bytes())),
        HostPattern::OneLabel(parent) => Some(format!(r"[a-z0-9_-]+\.{}", literal(parent.as_bytes()))),
        HostPattern::Suffix(parent) => Some(format!(r".+\.{}", literal(parent.as_bytes()))),
        _ => None,
    }
}

/// Whether the two may match one path. Each is a type and a value. A broader `closed` counts too: it takes nothing, but
/// makes the Gateway refuse a path such as `/open%2Fx`, which a backend may read as its. It errs towards yes, which
/// costs only a needless copy.
fn may_overlap(closed: (&str, &str), open: (&str, &str)) -> bool {
    let is_under = |path: &str, prefix: &str| {
        PathMatch::is_under(path.as_bytes(), prefix.trim_end_matches('/').as_bytes())
    };
    match (closed, open) {
        ((EXACT, _), (EXACT, _)) => closed == open,
        ((EXACT, path), (PREFIX, prefix)) | ((PREFIX, prefix), (EXACT, path)) => is_under(path, prefix),
        ((PREFIX, one), (PREFIX, other)) => is_under(one, other) || is_under(other, one),
        _ => {
            let mut pairs = start(closed).bytes().zip(start(open).bytes());
            pairs.all(|(one, other)| one.eq_ignore_ascii_case(&other))
        }
    }
}

/// Text that every matching path starts with, ignoring case.
fn start<'a>(path: (&str, &'a str)) -> &'a str {
    let text = match path {
        (REGEX, regex) if has_alternatives(regex) => "",
        (REGEX, regex) => {
            ["(?is)", "(?i)", "(?s)"].iter().find_map(|flags| regex.strip_prefix(flags)).unwrap_or(regex)
        }
        (_, path) => path,
    };
    let end = text.find(|next: char| !next.is_ascii_alphanumeric() && !"/-_".contains(next));
    // What follows the last character may make it optional.
    end.map_or(text, |end| &text[..end.saturating_sub(1)])
}
