//! Compares header rules by their effect on each header, whichever annotation or filter wrote them. Values may be
//! credentials, so only names are reported.

use std::collections::{BTreeMap, BTreeSet};

use compiler::convert::{is_constant, is_transport_header, keeps_host};
use http::HeaderName;
use http::header::STRICT_TRANSPORT_SECURITY;
use postern_core::policy::Variables;
use postern_core::spec::{Condition, HeaderEdit, HeaderRules, WeightedBackend};

use super::across;
use super::simulation::SimulatedRequest;

pub struct HeaderChange {
    /// A clause, such as "the response header x-frame-options is no longer set".
    pub what: String,
    /// The change is only that HSTS is on or off.
    pub is_hsts: bool,
}

/// What happens to each header, in order.
#[derive(Default)]
struct Effects<'a>(BTreeMap<&'a str, Vec<Edit<'a>>>);

#[derive(PartialEq)]
struct Edit<'a> {
    /// Empty to remove the header.
    value: String,
    /// Tells `$host` the variable from `$host` the text.
    variables: usize,
    append: bool,
    conditions: &'a [Condition],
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
    for (name, how) in before.changes(&after) {
        let is_hsts = name == STRICT_TRANSPORT_SECURITY && old.hsts.is_some() != new.hsts.is_some();
        changes.push(HeaderChange { what: format!("the response header {name} {how}"), is_hsts });
    }
    let mut add = |what: String| changes.push(HeaderChange { what, is_hsts: false });
    if old.cors.as_deref().map(across::cors) != new.cors.as_deref().map(across::cors) {
        add(format!("CORS {}", how(old.cors.is_some(), new.cors.is_some())));
    }
    if is_forwarded {
        for (name, how) in of_request(was).changes(&of_request(is)) {
            add(format!("the request header {name} {how}"));
        }
        if old.swaps != new.swaps {
            add(format!(
                "the rewriting of Location and cookies {}",
                how(!old.swaps.is_empty(), !new.swaps.is_empty())
            ));
        }
    }
    changes
}

/// The clauses for one backend's own rules.
pub fn of_backend(
    was: &WeightedBackend,
    old: &SimulatedRequest,
    is: &WeightedBackend,
    new: &SimulatedRequest,
) -> Vec<String> {
    fn effects<'a>(target: &'a WeightedBackend, course: &SimulatedRequest) -> [Effects<'a>; 2] {
        let filters = target.filters.as_deref();
        let rules = [
            filters.and_then(|it| it.request_headers.as_ref()),
            filters.and_then(|it| it.response_headers.as_ref()),
        ];
        rules.map(|rules| Effects::default().then(course, [].iter(), rules))
    }
    let mut clauses = Vec::new();
    for ((before, after), side) in
        effects(was, old).iter().zip(&effects(is, new)).zip(["request", "response"])
    {
        clauses.extend(
            before.changes(after).into_iter().map(|(name, how)| format!("the {side} header {name} {how}")),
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

fn of_request<'a>(course: &SimulatedRequest<'a>) -> Effects<'a> {
    let policies = course.policies();
    let edits = policies.request_edits.iter().filter(|edit| !keeps_host(edit));
    Effects::default().then(course, edits, policies.request_headers.as_ref())
}

fn of_response<'a>(course: &SimulatedRequest<'a>, is_https: bool, is_forwarded: bool) -> Effects<'a> {
    let (mut effects, policies) = (Effects::default(), course.policies());
    for name in policies.hidden_headers.iter().filter(|name| is_forwarded && !is_transport_header(name)) {
        effects.add(name.as_str(), Edit::fixed(b"", false));
    }
    if let Some(value) = policies.hsts.as_ref().filter(|_| is_https) {
        effects.add("strict-transport-security", Edit::fixed(value.as_bytes(), false));
    }
    effects.then(course, policies.response_edits.iter(), policies.response_headers.as_ref())
}

impl<'a> Effects<'a> {
    fn then(
        mut self,
        course: &SimulatedRequest,
        edits: impl Iterator<Item = &'a HeaderEdit>,
        rules: Option<&'a HeaderRules>,
    ) -> Self {
        let facts = Variables::new(&course.trace.request, course.route());
        let is_fixed = |variable| course.host().is_some_and(|host| is_constant(variable, &host.pattern));
        for HeaderEdit { name, value, append, conditions } in edits {
            let (value, variables) =
                match facts.expand(value).ok().filter(|_| value.variables().all(is_fixed)) {
                    Some(text) => (String::from_utf8_lossy(&text).into_owned(), 0),
                    None => (value.to_string(), value.variables().count()),
                };
            self.add(name.as_str(), Edit { value, variables, append: *append, conditions });
        }
        let Some(HeaderRules { remove, set, add }) = rules else { return self };
        for name in remove.iter().map(HeaderName::as_str) {
            self.add(name, Edit::fixed(b"", false));
        }
        for (entries, append) in [(set, false), (add, true)] {
            for (name, value) in entries {
                self.add(name.as_str(), Edit::fixed(value.as_bytes(), append));
            }
        }
        self
    }

    fn add(&mut self, name: &'a str, edit: Edit<'a>) {
        let edits = self.0.entry(name).or_default();
        if !edit.append && edit.conditions.is_empty() {
            edits.clear();
        }
        edits.push(edit);
    }

    fn changes(&self, new: &Self) -> Vec<(&'a str, String)> {
        let verb =
            |edits: &[Edit]| if edits.iter().all(|edit| edit.value.is_empty()) { "removed" } else { "set" };
        let change = |name: &'a str| match (self.0.get(name), new.0.get(name)) {
            (Some(old), None) => Some((name, format!("is no longer {}", verb(old)))),
            (None, Some(new)) => Some((name, format!("is now {}", verb(new)))),
            (old, new) => (old != new).then(|| (name, "gets another value".to_owned())),
        };
        BTreeSet::from_iter(self.0.keys().chain(new.0.keys()).copied())
            .into_iter()
            .filter_map(change)
            .collect()
    }
}

impl Edit<'_> {
    fn fixed(value: &[u8], append: bool) -> Self {
        Self { value: String::from_utf8_lossy(value).into_owned(), variables: 0, append, conditions: &[] }
    }
}
