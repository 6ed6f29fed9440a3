//! Compares header rules by their effect on each header, whichever annotation or filter wrote them. Values may be
//! credentials, so only names are reported.

use std::collections::BTreeSet;

use compiler::convert::{HeaderEffects, ResolvedEdit, is_constant};
use http::header::STRICT_TRANSPORT_SECURITY;
use postern_core::policy::Variables;
use postern_core::spec::{HeaderEdit, WeightedBackend};

use super::across;
use super::simulation::SimulatedRequest;

pub struct HeaderChange {
    /// A clause, such as "the response header x-frame-options is no longer set".
    pub what: String,
    /// The change is only that HSTS is on or off.
    pub is_hsts: bool,
}

/// Only the rules for responses apply to a request that is not forwarded.
pub fn changes(
    was: &SimulatedRequest,
    is: &SimulatedRequest,
    is_https: bool,
    is_forwarded: bool,
) -> Vec<HeaderChange> {
    let (mut changes, old, new) = (Vec::new(), was.policies(), is.policies());
    let (before, after) = (of_response(was, is_https, is_forwarded), of_response(is, is_https, is_forwarded));
    for (name, how) in differences(&before, &after) {
        let is_hsts =
            name == STRICT_TRANSPORT_SECURITY && old.response.hsts.is_some() != new.response.hsts.is_some();
        changes.push(HeaderChange { what: format!("the response header {name} {how}"), is_hsts });
    }
    let mut add = |what: String| changes.push(HeaderChange { what, is_hsts: false });
    if old.routing.cors.as_deref().map(across::cors) != new.routing.cors.as_deref().map(across::cors) {
        add(format!("CORS {}", how(old.routing.cors.is_some(), new.routing.cors.is_some())));
    }
    let (before, after) = (&old.response.cleared_prefixes, &new.response.cleared_prefixes);
    if before != after {
        add(format!(
            "the removal of response headers by a wildcard {}",
            how(!before.is_empty(), !after.is_empty())
        ));
    }
    if is_forwarded {
        for (name, how) in differences(&of_request(was), &of_request(is)) {
            add(format!("the request header {name} {how}"));
        }
        if old.response.substitutions != new.response.substitutions {
            let how = how(old.response.substitutions.is_some(), new.response.substitutions.is_some());
            add(format!("the replacing of text in the response's body {how}"));
        }
        if old.response.header_rewrites != new.response.header_rewrites {
            add(format!(
                "the rewriting of Location and cookies {}",
                how(!old.response.header_rewrites.is_empty(), !new.response.header_rewrites.is_empty())
            ));
        }
    }
    changes
}

/// The clauses for one backend's own rules.
pub fn of_backend(was: &WeightedBackend, is: &WeightedBackend) -> Vec<String> {
    fn effects(target: &WeightedBackend) -> [HeaderEffects<'_>; 2] {
        let filters = target.filters.as_deref();
        let rules = [
            filters.and_then(|it| it.request_headers.as_ref()),
            filters.and_then(|it| it.response_headers.as_ref()),
        ];
        rules.map(|rules| HeaderEffects::default().with_rules(rules))
    }
    let mut clauses = Vec::new();
    for ((before, after), side) in effects(was).iter().zip(&effects(is)).zip(["request", "response"]) {
        clauses.extend(
            differences(before, after)
                .into_iter()
                .map(|(name, how)| format!("the {side} header {name} {how}")),
        );
    }
    clauses
}

/// Completes a clause about something that differs.
pub fn how(was: bool, is: bool) -> &'static str {
    match (was, is) {
        (true, false) => "is gone",
        (false, true) => "is new",
        _ => "is different",
    }
}

fn of_request<'a>(request: &SimulatedRequest<'a>) -> HeaderEffects<'a> {
    HeaderEffects::of_request(request.policies(), |edit| Some(resolve(request, edit)))
}

fn of_response<'a>(request: &SimulatedRequest<'a>, is_https: bool, is_forwarded: bool) -> HeaderEffects<'a> {
    HeaderEffects::of_response(request.policies(), is_https, is_forwarded, |edit| {
        Some(resolve(request, edit))
    })
}

/// A value that differs between requests stays as it was written.
fn resolve<'a>(request: &SimulatedRequest, edit: &'a HeaderEdit) -> ResolvedEdit<'a> {
    let HeaderEdit { value, append, conditions, .. } = edit;
    let is_fixed = |variable| request.host().is_some_and(|host| is_constant(variable, &host.pattern));
    let expanded = Variables::new(&request.trace.request, request.route()).expand(value).ok();
    let (value, variables) = match expanded.filter(|_| value.variables().all(is_fixed)) {
        Some(text) => (String::from_utf8_lossy(&text).into_owned(), 0),
        None => (value.to_string(), value.variables().count()),
    };
    ResolvedEdit { value: Some(value), variables, append: *append, conditions }
}

fn differences<'a>(old: &HeaderEffects<'a>, new: &HeaderEffects<'a>) -> Vec<(&'a str, String)> {
    let verb = |edits: &[ResolvedEdit]| {
        if edits.iter().all(|edit| edit.text().is_empty()) { "removed" } else { "set" }
    };
    let change = |name: &'a str| match (old.0.get(name), new.0.get(name)) {
        (Some(old), None) => Some((name, format!("is no longer {}", verb(old)))),
        (None, Some(new)) => Some((name, format!("is now {}", verb(new)))),
        (old, new) => (old != new).then(|| (name, "gets another value".to_owned())),
    };
    BTreeSet::from_iter(old.0.keys().chain(new.0.keys()).copied()).into_iter().filter_map(change).collect()
}
