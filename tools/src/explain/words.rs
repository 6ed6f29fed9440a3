//! The parts of a table, in words.

use std::fmt::Write;

use compiler::Dialect;
use compiler::objects::Kind;
use postern_core::spec::{
    Action, Anchor, Balance, Case, Compression, Condition, HostPattern, HttpVersion, ObjectRef, PathMatch,
    Redirect, Rewrite, Route, Rule, Test, ValueMatch, WeightedBackend,
};

pub const HIDDEN: &str = "(hidden)";
pub const PASSTHROUGH: &str = "TLS passthrough";

/// Which of the values that rules give to headers, or ask of them and of parameters, a reader may not see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    /// Those whose names suggest one.
    Credentials,
    AllValues,
}

impl Secrecy {
    pub fn hides(self, name: &str) -> bool {
        const WORDS: [&str; 8] =
            ["auth", "cookie", "credential", "key", "pass", "secret", "signature", "token"];
        let name = name.to_ascii_lowercase();
        !matches!(&*name, "host" | "x-forwarded-prefix" | "x-forwarded-proto")
            && (self == Self::AllValues || WORDS.iter().any(|word| name.contains(word)))
    }
}

/// Such as `shop/web`.
pub fn name(object: &ObjectRef) -> String {
    format!("{}/{}", object.namespace, object.name)
}

/// Bytes that are not UTF-8 become their percent escapes.
pub fn bytes(bytes: &[u8]) -> String {
    bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
        text += chunk.valid();
        let _ = chunk.invalid().iter().try_for_each(|byte| write!(text, "%{byte:02X}"));
        text
    })
}

/// What a route without requests gets.
pub fn relayed(route: &Route) -> &'static str {
    match route.origin.object.kind.trim_end_matches("Route") {
        "TLS" => PASSTHROUGH,
        protocol => protocol,
    }
}

/// Such as `Prefix /api`.
pub fn path(route: &Route) -> String {
    match &route.path {
        _ if Kind::is_relayed(route.origin.object.kind) => relayed(route).to_owned(),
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

/// Such as `POST`, `header x-version: 2` and `query debug=1`.
pub fn predicates(route: &Route, secrecy: Secrecy) -> Vec<String> {
    let Some(asked) = &route.predicates else { return Vec::new() };
    let headers = asked.headers.iter().map(|(name, value)| wanted_header(name.as_str(), value, secrecy));
    let query = asked.query.iter().map(|(name, value)| wanted_parameter(name, value, secrecy));
    asked.method.iter().map(ToString::to_string).chain(headers).chain(query).collect()
}

pub fn wanted_header(name: &str, value: &ValueMatch, secrecy: Secrecy) -> String {
    format!("header {name}{}", wanted_value(": ", value, secrecy.hides(name)))
}

pub fn wanted_parameter(name: &str, value: &ValueMatch, secrecy: Secrecy) -> String {
    format!("query {name}{}", wanted_value("=", value, secrecy.hides(name)))
}

fn wanted_value(equals: &str, value: &ValueMatch, is_hidden: bool) -> String {
    let (relation, text) = match value {
        ValueMatch::Exact(text) => (equals, &**text),
        ValueMatch::Pattern(pattern) => (" ~ ", pattern.source()),
    };
    format!("{relation}{}", if is_hidden { HIDDEN } else { text })
}

/// It is shown only for an Ingress's route that forwards.
pub fn dialect(route: &Route) -> Option<Dialect> {
    let forwards = route.policies.routing.closed.is_none() && !route.targets().is_empty();
    route.policies.dialect.filter(|_| route.origin.object.kind == Kind::Ingress.name() && forwards)
}

/// Such as `shop/api:80`, or `503 route_closed`.
pub fn action(route: &Route) -> String {
    let respond = |reason: postern_core::spec::Reason| format!("{} {reason}", reason.status().as_str());
    let backend = |target: &WeightedBackend| match target.refusal() {
        Some(reason) => format!("{} for {}", respond(reason), target.backend),
        None => target.backend.to_string(),
    };
    match (route.policies.routing.closed, &route.policies.routing.redirect, &route.action) {
        (None, Some(to), _) => redirect(to),
        (Some(reason), ..) | (.., &Action::Respond(reason)) => respond(reason),
        (.., Action::Forward(targets)) if targets.len() == 1 => backend(&targets[0]),
        (.., Action::Forward(targets)) => {
            let share = |target: &WeightedBackend| format!("{} (weight {})", backend(target), target.weight);
            targets.iter().map(share).collect::<Vec<_>>().join(", ")
        }
    }
}

/// Such as `301 to https, the host a.test`: the parts of the URL that it replaces.
pub fn redirect(redirect: &Redirect) -> String {
    let path = redirect.path.as_ref().map(|path| match path {
        Rewrite::ReplacePrefix(prefix) => format!("the prefix `{prefix}`"),
        Rewrite::ReplacePath(path) => format!("the path `{path}`"),
    });
    let parts = [
        redirect.to_https.map(|secure| if secure { "https" } else { "http" }.to_owned()),
        redirect.host.as_ref().map(|host| format!("the host {host}")),
        redirect.port.map(|port| format!("the port {port}")),
        path,
    ];
    let parts = list(parts.into_iter().flatten());
    format!("{} to {}", redirect.status.as_str(), if parts.is_empty() { "the same URL" } else { &parts })
}

/// Why a Gateway's host has the request. `tried` are the more specific ones.
pub fn gateway_host_choice<'a>(
    pattern: &HostPattern,
    tried: impl Iterator<Item = &'a HostPattern>,
) -> String {
    let what = match pattern {
        HostPattern::Exact(_) => "an exact host",
        HostPattern::Any => "the routes without `hostnames`",
        _ => "a wildcard for any number of labels",
    };
    match list(tried.map(|tried| format!("`{tried}`"))) {
        none if none.is_empty() => what.to_owned(),
        tried => format!("{what}; no rule of {tried} matches, so the request falls through"),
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
        HostPattern::Regex(_) => "a regex alias; no exact or wildcard host matches",
        HostPattern::Any => "the rules without a host; no host matches",
    }
}

pub fn protocol(target: &WeightedBackend) -> String {
    let version = match target.transport.version {
        HttpVersion::Http1 => "HTTP/1.1",
        HttpVersion::Http10 => "HTTP/1.0",
        HttpVersion::Http2 => "HTTP/2",
        HttpVersion::FastCgi => "FastCGI",
    };
    match &target.transport.tls {
        None => version.to_owned(),
        Some(tls) if tls.is_verified() => format!("{version} over verified TLS"),
        Some(_) => format!("{version} over TLS, not verified"),
    }
}

/// Such as `Brotli at level 4, gzip at level 1`.
pub fn compression(compression: &Compression) -> String {
    let codings = [("Brotli", &compression.brotli), ("gzip", &compression.gzip)].into_iter();
    list(codings.filter_map(|(name, coding)| Some(format!("{name} at level {}", coding.as_ref()?.level))))
}

pub fn balance(target: &WeightedBackend) -> String {
    match &target.balance {
        Balance::Adaptive => "round-robin, and a slow one less often".to_owned(),
        Balance::RoundRobin => "round-robin".to_owned(),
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
