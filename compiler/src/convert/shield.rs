//! Makes each route safe alone. Any route may be rejected, late or refused by a quota, and its requests then go to a
//! broader one. So a route that forwards also closes, itself, every protected path and host that it would take.

use postern_core::spec::HostPattern;

use super::api::{HeaderMatch, Match, PathMatch, Rule};
use super::order::Entry;
use super::paths::literal;
use super::sets::MAX_RULE_MATCHES;
use crate::ingress::standard::has_alternatives;

const HOST: &str = "host";
/// A header's match may have 4,096 bytes.
const MAX_NAMES_BYTES: usize = 4000;
const FOR_HOSTS: &str =
    "Closed: these hosts have protected paths, and come here if their own route is missing.";
const FOR_PATHS: &str = "Closed here too, so that they stay closed if their own route is missing.";

/// What no route of one hostname may forward.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shield {
    paths: Vec<PathMatch>,
    hosts: Vec<HeaderMatch>,
}

impl Shield {
    /// `narrower` are the hosts with a protection that this hostname covers.
    pub(super) fn new(entries: &[Entry], narrower: &[&HostPattern]) -> Self {
        let guards = entries.iter().filter(|entry| entry.about.is_guard && !entry.forwards());
        let mut groups = Vec::<String>::new();
        for name in narrower.iter().filter_map(|host| names(host)) {
            match groups.last_mut().filter(|group| group.len() + name.len() < MAX_NAMES_BYTES) {
                Some(group) => group.extend(["|", &name]),
                None => groups.push(name),
            }
        }
        Self {
            paths: guards.map(|entry| entry.matcher.written()).collect(),
            hosts: groups.iter().map(|names| on_host(&format!("({names})"))).collect(),
        }
    }

    /// The rules that a route with these matches lacks. They must come first in it, to win a tie.
    pub fn missing(&self, forwarded: &[Match], closed: &[Match]) -> Vec<Rule> {
        let by_host = self.hosts.iter().flat_map(|host| {
            // With the same path and one more header, it outranks the open match.
            forwarded.iter().map(move |open| {
                let others = open.headers.iter().filter(|header| !is_on_host(header));
                Match { headers: others.chain([host]).cloned().collect(), ..open.clone() }
            })
        });
        let open = || forwarded.iter().filter_map(|open| open.path.as_ref());
        let by_path = self.paths.iter().filter(|path| open().any(|open| may_take_from(path, open)));
        let by_path = by_path.map(|path| Match { path: Some(path.clone()), ..Match::default() });
        let mut rules = Vec::new();
        for (mut matches, comment) in [(Vec::from_iter(by_host), FOR_HOSTS), (by_path.collect(), FOR_PATHS)] {
            matches.retain(|wanted| !closed.contains(wanted));
            rules.extend(matches.chunks(MAX_RULE_MATCHES).map(|some| Rule {
                comment: Some(comment.to_owned()),
                matches: some.to_vec(),
                ..Rule::default()
            }));
        }
        rules
    }

    /// `rules`, after those that they lack.
    pub(super) fn around(&self, rules: &[Rule]) -> Vec<Rule> {
        let matches = |of: fn(&&Rule) -> bool| {
            Vec::from_iter(rules.iter().filter(of).flat_map(|rule| match &rule.matches[..] {
                [] => vec![Match::default()],
                matches => matches.to_vec(),
            }))
        };
        let (forwarded, closed) = (matches(|it| !it.backend_refs.is_empty()), matches(|it| it.refuses()));
        [&self.missing(&forwarded, &closed), rules].concat()
    }

    /// Whether a shield added the rule.
    pub fn made(rule: &Rule) -> bool {
        matches!(rule.comment.as_deref(), Some(FOR_HOSTS | FOR_PATHS))
    }
}

/// `names` is a regex for the Host without its port.
pub(super) fn on_host(names: &str) -> HeaderMatch {
    HeaderMatch::RegularExpression { name: HOST.to_owned(), value: format!(r"(?i){names}\.?(:[0-9]*)?") }
}

pub(super) fn names(host: &HostPattern) -> Option<String> {
    match host {
        HostPattern::Exact(name) => Some(literal(name.as_bytes())),
        HostPattern::OneLabel(parent) => Some(format!(r"[a-z0-9_-]+\.{}", literal(parent.as_bytes()))),
        HostPattern::Suffix(parent) => Some(format!(r".+\.{}", literal(parent.as_bytes()))),
        _ => None,
    }
}

fn is_on_host(header: &HeaderMatch) -> bool {
    let (HeaderMatch::Exact { name, .. } | HeaderMatch::RegularExpression { name, .. }) = header;
    name == HOST
}

/// Whether `closed` may outrank `open` for some path. It errs towards yes, which costs only a needless copy.
fn may_take_from(closed: &PathMatch, open: &PathMatch) -> bool {
    use PathMatch::{Exact, PathPrefix, RegularExpression};
    let may_overlap = || {
        let mut pairs = start(closed).bytes().zip(start(open).bytes());
        pairs.all(|(one, other)| one.eq_ignore_ascii_case(&other))
    };
    match (closed, open) {
        (_, Exact(_)) => closed == open,
        (Exact(path) | PathPrefix(path), PathPrefix(prefix)) => path
            .strip_prefix(prefix.trim_end_matches('/'))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
        (PathPrefix(_), RegularExpression(_)) => false,
        (RegularExpression(one), RegularExpression(other)) => one.len() >= other.len() && may_overlap(),
        (Exact(_), RegularExpression(_)) | (RegularExpression(_), PathPrefix(_)) => may_overlap(),
    }
}

/// Text that every matching path starts with, ignoring case.
fn start(path: &PathMatch) -> &str {
    let text = match path {
        PathMatch::Exact(path) | PathMatch::PathPrefix(path) => path,
        PathMatch::RegularExpression(regex) if has_alternatives(regex) => "",
        PathMatch::RegularExpression(regex) => {
            ["(?is)", "(?i)", "(?s)"].iter().find_map(|flags| regex.strip_prefix(flags)).unwrap_or(regex)
        }
    };
    let end = text.find(|next: char| !next.is_ascii_alphanumeric() && !"/-_".contains(next));
    // What follows the last character may make it optional.
    end.map_or(text, |end| &text[..end.saturating_sub(1)])
}
