//! Requests made from the routes themselves, for when there is no log: each path, and the near variants of it
//! on which routers disagree.

use std::collections::BTreeSet;

use http::Method;
use http::header::HOST;
use postern_core::spec::{Host, HostPattern, PathMatch, Route, Rule, ValueMatch};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::{Table, across};
use crate::explain::words;
use crate::requests::{Request, Requests, Scheme};

/// For each pattern, whose alternatives multiply.
const MAX_SAMPLES: usize = 8;
const MAX_SAMPLE_BYTES: usize = 512;
const UNKNOWN_HOST: &str = "probe.invalid";

/// `hosts` are tried too, on the routes that they reach. Hosts with TLS get `https` beside `scheme`.
///
/// A lone table is to be compared with a running proxy, whose address has one port and which is sent no value
/// from a manifest's header.
pub fn probes(tables: &[&Table], hosts: &[String], scheme: Scheme) -> Requests {
    let declared = tables.iter().flat_map(|table| table.hosts()).flat_map(|host| names(&host.pattern));
    let names = BTreeSet::from_iter(declared.chain(hosts.iter().cloned()));
    let (mut probes, is_offline) = (Vec::new(), tables.len() > 1);
    for name in &names {
        let reached = Vec::from_iter(tables.iter().filter_map(|table| Some((*table, table.host_of(name)?))));
        // What no rule of such a host matches falls through to the broader ones.
        let of_gateways = Vec::from_iter(tables.iter().flat_map(|table| table.model.gateway_hosts(name)));
        let all = || reached.iter().map(|(_, host)| *host).chain(of_gateways.iter().map(|(_, host)| *host));

        let has_tls = reached.iter().any(|(table, host)| table.has_tls(host));
        let mut ways = vec![(scheme, name.clone())];
        ways.extend(has_tls.then(|| (Scheme::Https, name.clone())));
        for (socket, _) in of_gateways.iter().filter(|(socket, _)| is_offline || socket.bind.is_shared()) {
            let host =
                if socket.bind.is_shared() { name.clone() } else { format!("{name}:{}", socket.public_port) };
            let way = (if socket.is_tls() { Scheme::Https } else { Scheme::Http }, host);
            // `scheme` says whether plain HTTP on the usual port is of interest.
            ways.extend((!ways.contains(&way) && way != (Scheme::Http, name.clone())).then_some(way));
        }
        // A canary's header is compared as it is written.
        let has_canary =
            all().flat_map(|host| &host.routes).flat_map(|it| it.targets()).any(|it| it.canary.is_some());
        let targets = targets(all());
        for (scheme, host) in ways {
            probes.extend(targets.iter().filter_map(|target| Request::new("GET", scheme, &host, target)));
            let met = all().flat_map(|it| &it.routes).flat_map(|route| meeting(route, scheme, &host));
            probes
                .extend(met.filter(|probe| (is_offline && !has_canary) || probe.headers().next().is_none()));
        }
    }
    Requests::probes(probes)
}

/// Requests with the headers and parameters that a route asks for, by its method and by another.
fn meeting(route: &Route, scheme: Scheme, host: &str) -> Vec<Request> {
    let Some(asked) = &route.predicates else { return Vec::new() };
    let methods = match asked.method.as_ref().map(Method::as_str) {
        None => vec!["GET"],
        Some("GET") => vec!["GET", "POST"],
        Some(method) => vec![method, "GET"],
    };
    let targets = Vec::from_iter(paths(route).iter().flat_map(|path| variants(path).into_iter().take(2)));
    let mut probes = Vec::new();
    // A pattern's first and last samples, so that one which is narrowed is noticed.
    for is_last in [false, true] {
        let value = |wanted: &ValueMatch| match wanted {
            ValueMatch::Exact(value) => value.to_string(),
            ValueMatch::Pattern(pattern) => {
                let all = samples(pattern.source());
                (if is_last { all.last() } else { all.first() })
                    .map(|it| words::bytes(it))
                    .unwrap_or_default()
            }
        };
        let pairs = asked.query.iter().map(|(name, wanted)| (&**name, value(wanted)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        for (method, target) in
            methods.iter().flat_map(|method| targets.iter().map(move |target| (method, target)))
        {
            let separator = if query.is_empty() {
                ""
            } else if target.contains(&b'?') {
                "&"
            } else {
                "?"
            };
            let probe = Request::new(
                method,
                scheme,
                host,
                &[target, separator.as_bytes(), query.as_bytes()].concat(),
            );
            let mut headers = asked.headers.iter().filter(|(name, _)| name != HOST);
            probes.extend(probe.and_then(|probe| {
                headers.try_fold(probe, |it, (name, wanted)| it.with_header(name, &value(wanted)))
            }));
        }
    }
    probes
}

fn names(pattern: &HostPattern) -> Vec<String> {
    match pattern {
        HostPattern::Exact(name) => vec![name.to_string()],
        HostPattern::OneLabel(parent) | HostPattern::Suffix(parent) => {
            vec![parent.to_string(), format!("probe.{parent}"), format!("deep.probe.{parent}")]
        }
        HostPattern::Leading(start) => vec![format!("{start}.invalid"), format!("{start}.{UNKNOWN_HOST}")],
        HostPattern::Regex(regex) => samples(regex.pattern.source())
            .into_iter()
            .filter_map(|name| String::from_utf8(name).ok())
            .collect(),
        HostPattern::Any => vec![UNKNOWN_HOST.to_owned()],
    }
}

fn targets<'a>(hosts: impl Iterator<Item = &'a Host>) -> BTreeSet<Vec<u8>> {
    let mut all = BTreeSet::from([Vec::new()]);
    for host in hosts {
        all.extend(
            host.routes
                .iter()
                .filter(|route| route.origin.rule != Rule::Implied)
                .flat_map(|route| paths(route)),
        );
        let policies = host.routes.iter().map(|route| &route.policies).chain(&host.policies);
        all.extend(policies.flat_map(|policies| &policies.routing.script).flat_map(across::paths_of));
    }
    all.iter().flat_map(|path| variants(path)).collect()
}

/// Paths that the route is meant for.
fn paths(route: &Route) -> Vec<Vec<u8>> {
    let mut paths = vec![route.path.required_start().to_vec()];
    if let PathMatch::Pattern(pattern) = &route.path {
        paths.extend(samples(pattern.source()));
    }
    paths
}

fn variants(path: &[u8]) -> Vec<Vec<u8>> {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    let bare = path.strip_suffix(b"/").unwrap_or(path);
    if bare.is_empty() {
        return vec![b"/".to_vec(), b"/probe/deep?probe=1".to_vec()];
    }
    let written = |path: &[u8], end: &str| {
        let escape = |&byte: &u8| match byte {
            b'%' | b'?' | b'#' => format!("%{byte:02X}").into_bytes(),
            _ => vec![byte],
        };
        [b'/'].into_iter().chain(path.iter().flat_map(escape)).chain(end.bytes()).collect()
    };
    let ends = ["", "/", "-probe", "/probe/deep?probe=1"].map(|end| written(bare, end));
    let cases = [path.to_ascii_uppercase(), path.to_ascii_lowercase()].map(|path| written(&path, ""));
    ends.into_iter().chain(cases).collect()
}

/// Texts that a regex matches. None for one that needs backtracking.
pub(super) fn samples(source: &str) -> Vec<Vec<u8>> {
    let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(source);
    parsed.as_ref().map(expand).unwrap_or_default()
}

fn expand(hir: &Hir) -> Vec<Vec<u8>> {
    let mut texts = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![Vec::new()],
        HirKind::Literal(literal) => vec![literal.0.to_vec()],
        HirKind::Class(class) => Vec::from_iter(member(class).map(|byte| vec![byte])),
        HirKind::Capture(group) => expand(&group.sub),
        HirKind::Alternation(choices) => choices.iter().flat_map(expand).collect(),
        HirKind::Repetition(repeat) => {
            let times = (repeat.min as usize).clamp(1, MAX_SAMPLE_BYTES);
            let texts = expand(&repeat.sub).into_iter().map(|text| text.repeat(times));
            (repeat.min == 0).then(Vec::new).into_iter().chain(texts).collect()
        }
        HirKind::Concat(parts) => parts.iter().map(expand).fold(vec![Vec::new()], |starts, ends| {
            let joined =
                ends.iter().flat_map(|end| starts.iter().map(move |start| [&start[..], end].concat()));
            joined.take(MAX_SAMPLES).collect()
        }),
    };
    texts.retain(|text| text.len() <= MAX_SAMPLE_BYTES);
    texts.truncate(MAX_SAMPLES);
    texts
}

/// The most ordinary byte of the class.
fn member(class: &Class) -> Option<u8> {
    (b'a'..=b'z').chain(b'1'..=b'9').chain(b'!'..=b'~').find(|byte| match class {
        Class::Bytes(class) => class.iter().any(|range| (range.start()..=range.end()).contains(byte)),
        Class::Unicode(class) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&char::from(*byte)))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_yields_its_alternatives_with_and_without_what_is_optional() {
        let texts = Vec::from_iter(samples(r"/(v\d{2}|beta)/x(.*)$").into_iter().flat_map(String::from_utf8));
        assert_eq!(texts, ["/v11/x", "/beta/x", "/v11/xa", "/beta/xa"]);
    }
}
