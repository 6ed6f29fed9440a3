//! What an Ingress and a Gateway API route say in different ways, in one form.

use std::collections::BTreeSet;

use compiler::convert::{header_match, mirrored_service};
use compiler::objects::gateway::NamedValue;
use http::header::{ACCESS_CONTROL_ALLOW_CREDENTIALS, HOST};
use postern_core::spec::{
    AllowedOrigin, BackendId, Builtin, Condition, Cors, Name, Route, ServicePort, Step, Test, ValueMatch,
    Variable,
};

use super::probes::samples;
use super::simulation::SimulatedRequest;

/// The headers that choose another backend for the same path, in order: a canary's, or those of other rules.
pub fn steering(simulated: &SimulatedRequest) -> Vec<(Option<NamedValue>, Name)> {
    let Some(route) = simulated.route() else { return Vec::new() };
    let targets = route.targets();
    let of_canaries = targets.iter().flat_map(|target| {
        target.canary.iter().flatten().map(move |steer| {
            let chosen = if steer.to_canary { target } else { &targets[0] };
            (header_match(&steer.condition), chosen.backend.service.clone())
        })
    });
    let of_rule = |other: &Route| {
        let (name, value) = other.predicates.as_ref()?.headers.iter().find(|(name, _)| name != HOST)?;
        let header = match value {
            ValueMatch::Exact(value) => NamedValue::matching("Exact", name.as_str(), value),
            ValueMatch::Pattern(it) => NamedValue::matching("RegularExpression", name.as_str(), it.source()),
        };
        Some((Some(header), other.targets().first()?.backend.service.clone()))
    };
    let siblings =
        simulated.host().into_iter().flat_map(|host| &host.routes).filter(|other| other.path == route.path);
    of_canaries.chain(siblings.filter_map(|other| of_rule(other))).collect()
}

/// Whether the path, the scheme and the host alone decide a step, so that requests show all that it does.
pub fn is_seen_by_requests(step: &Step) -> bool {
    let Step::If(Condition { subject, test, .. }, _) = step else {
        return !matches!(step, Step::Internal | Step::CheckAddresses(_) | Step::Location(_));
    };
    let is_in_url =
        |it: &Variable| matches!(it, Variable::Builtin(Builtin::Uri | Builtin::Scheme | Builtin::Host));
    subject.variables().all(is_in_url)
        && match test {
            Test::Equals(other) => other.variables().next().is_none(),
            Test::Matches(pattern) => !samples(pattern.source()).is_empty(),
            _ => false,
        }
}

/// Paths that a step picks out, and that no route may name.
pub fn paths_of(step: &Step) -> Vec<Vec<u8>> {
    match step {
        Step::Rewrite(rewrite) => samples(rewrite.pattern.source()),
        Step::If(Condition { subject, test, .. }, _) if *subject == Builtin::Uri.into() => match test {
            Test::Equals(path) => vec![path.to_string().into_bytes()],
            Test::Matches(pattern) => samples(pattern.source()),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The Service of each mirror that gets every request as it is. The others are `None`.
pub fn mirrors(simulated: &SimulatedRequest) -> Vec<Option<(Name, Name, ServicePort)>> {
    let services = simulated.policies().body.mirrors.iter().map(|mirror| {
        let BackendId { namespace, service, port, .. } = mirrored_service(mirror, simulated.table.store())?;
        (mirror.share.0 == mirror.share.1).then_some((namespace, service, port))
    });
    services.collect()
}

/// What a browser is allowed, however the lists are written.
pub fn cors(cors: &Cors) -> BTreeSet<(&str, String)> {
    let origin = |origin: &AllowedOrigin| match origin {
        AllowedOrigin::Exact(origin) => origin.to_string(),
        AllowedOrigin::OneLabel { before, after } => format!("{before}*{after}"),
        AllowedOrigin::Labels { before, after } => format!("{before}**{after}"),
        AllowedOrigin::Any => "*".to_owned(),
    };
    let origins = cors.origins.as_ref().map_or(vec!["*".to_owned()], |all| all.iter().map(origin).collect());
    // A browser sends no credentials to a literal `*`.
    let headers = cors
        .headers
        .iter()
        .filter(|(name, _)| cors.origins.is_some() || name != ACCESS_CONTROL_ALLOW_CREDENTIALS);
    let items = headers.flat_map(|(name, value)| {
        let items = value.to_str().unwrap_or_default().split([',', ' ']).filter(|item| !item.is_empty());
        items.map(|item| (name.as_str(), item.to_owned()))
    });
    origins.into_iter().map(|origin| ("origin", origin)).chain(items).collect()
}

/// A Location as a client reads it: without the scheme's own port, and with `/` for an empty path.
pub fn location(written: &[u8], scheme: &str, host: &str) -> Vec<u8> {
    if written.starts_with(b"/") && !written.starts_with(b"//") {
        return [scheme.as_bytes(), b"://", host.as_bytes(), written].concat();
    }
    let known = [("http://", ":80"), ("https://", ":443")]
        .into_iter()
        .find(|it| written.starts_with(it.0.as_bytes()));
    let Some((scheme, port)) = known else { return written.to_vec() };
    let rest = &written[scheme.len()..];
    let (authority, rest) = rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
    let slash = if rest.starts_with(b"/") { "" } else { "/" };
    [scheme.as_bytes(), authority.strip_suffix(port.as_bytes()).unwrap_or(authority), slash.as_bytes(), rest]
        .concat()
}
