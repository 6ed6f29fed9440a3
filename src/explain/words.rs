//! The parts of a table, in words.

use std::fmt::Write;

use proxy::spec::{
    Action, Anchor, Balance, Case, Condition, HostPattern, HttpVersion, PathMatch, Route, Rule, Target, Test,
};

/// Bytes that are not UTF-8 become their percent escapes.
pub fn bytes(bytes: &[u8]) -> String {
    bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
        text += chunk.valid();
        let _ = chunk.invalid().iter().try_for_each(|byte| write!(text, "%{byte:02X}"));
        text
    })
}

/// Such as `Prefix /api`.
pub fn path(route: &Route) -> String {
    match &route.path {
        PathMatch::Prefix(path) if path.is_empty() && route.origin.rule == Rule::DefaultBackend => {
            "Default".to_owned()
        }
        PathMatch::Prefix(path) if path.is_empty() => "Prefix /".to_owned(),
        PathMatch::Prefix(path) => format!("Prefix {}", bytes(path)),
        PathMatch::Exact(path) => format!("Exact {}", bytes(path)),
        PathMatch::StartsWith(start) if start.is_empty() => "Starts with /".to_owned(),
        PathMatch::StartsWith(start) => format!("Starts with {}", bytes(start)),
        PathMatch::Pattern(pattern) => {
            let source = pattern.source();
            let bare = source.strip_prefix('^').unwrap_or(source);
            let case = if pattern.case() == Case::Insensitive { " (any case)" } else { "" };
            match pattern.anchor() {
                Anchor::Start => format!("Regex ^{bare}{case}"),
                Anchor::Anywhere => format!("Regex {source}{case}"),
                Anchor::Whole => format!("Regex ^{}${case}", bare.strip_suffix('$').unwrap_or(bare)),
            }
        }
    }
}

/// Such as `shop/api:80`, or `503 route_closed`.
pub fn action(route: &Route) -> String {
    let respond = |reason: proxy::spec::Reason| format!("{} {reason}", reason.status().as_str());
    match (route.policies.closed, &route.action) {
        (Some(reason), _) | (None, &Action::Respond(reason)) => respond(reason),
        (None, Action::Forward(targets)) if targets.len() == 1 => targets[0].backend.to_string(),
        (None, Action::Forward(targets)) => {
            let share = |target: &Target| format!("{} (weight {})", target.backend, target.weight);
            targets.iter().map(share).collect::<Vec<_>>().join(", ")
        }
    }
}

/// Why a name lands on this pattern.
pub fn host_choice(pattern: &HostPattern) -> &'static str {
    match pattern {
        HostPattern::Exact(_) => "an exact host",
        HostPattern::OneLabel(_) => "a wildcard for one label; no exact host matches",
        HostPattern::Suffix(_) | HostPattern::Leading(_) => {
            "an alias for any number of labels; no exact host matches"
        }
        HostPattern::Regex { .. } => "a regex alias; no exact or wildcard host matches",
        HostPattern::Any => "the rules without a host; no host matches",
    }
}

pub fn protocol(target: &Target) -> String {
    let version = match target.transport.version {
        HttpVersion::Http1 => "HTTP/1.1",
        HttpVersion::Http10 => "HTTP/1.0",
        HttpVersion::Http2 => "HTTP/2",
    };
    match &target.transport.tls {
        None => version.to_owned(),
        Some(tls) if tls.is_verified() => format!("{version} over verified TLS"),
        Some(_) => format!("{version} over TLS, not verified"),
    }
}

pub fn balance(target: &Target) -> String {
    match &target.balance {
        Balance::Adaptive => "in turn, and a slow one less often".to_owned(),
        Balance::RoundRobin => "in turn".to_owned(),
        Balance::Hash { key, .. } => format!("by a hash of `{key}`"),
        Balance::Cookie(affinity) => format!("by the cookie `{}`", affinity.name),
    }
}

/// It leaves out the value compared with, which may be a token.
pub fn condition(condition: &Condition) -> String {
    let test = match (&condition.test, condition.negated) {
        (Test::IsSet, false) => "is set",
        (Test::IsSet, true) => "is not set",
        (Test::Equals(_) | Test::OneOf(_), false) => "has a given value",
        (Test::Equals(_) | Test::OneOf(_), true) => "lacks a given value",
        (Test::Matches(_), false) => "matches a pattern",
        (Test::Matches(_), true) => "does not match a pattern",
    };
    format!("`{}` {test}", condition.subject)
}

/// The first few, and how many more.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 6;
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len().checked_sub(SHOWN) {
        Some(more @ 1..) => format!("{} and {more} more", items[..SHOWN].join(", ")),
        _ => items.join(", "),
    }
}
