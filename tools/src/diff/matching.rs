//! Why a request lands on another rule. Rules are paired by what they declare, not by their objects, so that an
//! Ingress can be compared with whatever replaces it.

use compiler::Code;
use compiler::objects::Kind;
use http::header::HOST;
use postern_core::request::{NormalPath, Request};
use postern_core::spec::{Case, Host, HostPattern, ObjectRef, PathMatch, Route, Rule};

use super::simulation::SimulatedRequest;
use super::twins::{asks_otherwise, is_fallback, is_slash_redirect, likeness};
use crate::explain::unmet;
use crate::explain::words::{self, name};

/// How the two routes that a request took are related. It depends only on those routes.
pub enum Kinship<'a> {
    Same,
    /// The cause, when the request's path plays no part in it.
    OtherHost(String),
    OtherRule {
        old: Option<Winner<'a>>,
        new: Option<Winner<'a>>,
    },
}

/// A declared rule that took the request on one side.
pub struct Winner<'a> {
    route: &'a Route,
    is_old: bool,
    /// The same rule on the other side.
    twin: Option<&'a Route>,
    /// Why there is none.
    absence: String,
    /// The annotation that makes it a regex, with the route that has it.
    regex_by: Option<(&'a Route, &'static str)>,
}

impl<'a> Kinship<'a> {
    pub fn of(old: &SimulatedRequest<'a>, new: &SimulatedRequest<'a>) -> Self {
        if let Some(cause) = hang_up(old, new).or_else(|| other_host(old, new)) {
            return Self::OtherHost(cause);
        }
        let (before, after) = (Winner::of(old, new, true), Winner::of(new, old, false));
        let meets = |winner: &Option<Winner>, other: &SimulatedRequest| {
            let twin = winner.as_ref().and_then(|winner| winner.twin);
            twin.zip(other.route()).is_some_and(|(twin, route)| twin.origin == route.origin)
        };
        if meets(&before, new) || meets(&after, old) || (before.is_none() && after.is_none()) {
            return Self::Same;
        }
        Self::OtherRule { old: before, new: after }
    }

    /// `None` when it is the same rule.
    pub fn cause(&self, simulated: &SimulatedRequest) -> Option<String> {
        let (old, new) = match self {
            Self::Same => return None,
            Self::OtherHost(cause) => return Some(cause.clone()),
            Self::OtherRule { old, new } => (old, new),
        };
        let sent = simulated.trace.request.target.path();
        let normal = NormalPath::of(sent).ok().flatten();
        let path = normal.as_ref().map_or(sent, NormalPath::as_bytes);
        let unmatched = old
            .iter()
            .chain(new)
            .find_map(|winner| winner.why_not_on_other_side(path, &simulated.trace.request));
        unmatched.or_else(|| Some(order(old.as_ref()?, new.as_ref()?)))
    }
}

/// Such as ``shop/site's `/api` ``.
pub fn rule(route: &Route) -> String {
    let object = name(&route.origin.object);
    match route.origin.rule {
        Rule::DefaultBackend => format!("{object}'s default backend"),
        Rule::Implied if route.origin.object.namespace.is_empty() => {
            "ingress-nginx's built-in rule".to_owned()
        }
        Rule::Implied => format!("the `/` that ingress-nginx adds for {object}"),
        Rule::Annotation(key) => format!("{object}'s {}", key.rsplit('/').next().unwrap_or(key)),
        _ if Kind::is_relayed(route.origin.object.kind) => format!("{object}'s {}", words::relayed(route)),
        _ => match conditions(route) {
            Some(conditions) => format!("{object}'s `{}` with {conditions}", declared(route)),
            None => format!("{object}'s `{}`", declared(route)),
        },
    }
}

/// The cause, if the route is one that ingress-nginx adds for a path's bare form.
pub fn slash_redirect(route: &Route) -> Option<String> {
    is_slash_redirect(route)
        .then(|| format!("ingress-nginx redirects to {} when its final slash is missing", rule(route)))
}

/// Such as `POST and the header x-version`. A value may be a credential, and a Host is told of as a host.
fn conditions(route: &Route) -> Option<String> {
    let asked = route.predicates.as_ref()?;
    let headers =
        asked.headers.iter().filter(|(name, _)| name != HOST).map(|(name, _)| format!("the header {name}"));
    let query = asked.query.iter().map(|(name, _)| format!("the parameter {name}"));
    let all = Vec::from_iter(asked.method.iter().map(ToString::to_string).chain(headers).chain(query));
    (!all.is_empty()).then(|| all.join(" and "))
}

fn hang_up(old: &SimulatedRequest, new: &SimulatedRequest) -> Option<String> {
    match (&old.trace.hang_up, &new.trace.hang_up) {
        (None, Some(why)) => Some(format!("on the new side, {why}")),
        (Some(why), None) => Some(format!("on the old side, {why}")),
        _ => None,
    }
}

impl<'a> Winner<'a> {
    fn of(own: &SimulatedRequest<'a>, other: &SimulatedRequest<'a>, is_old: bool) -> Option<Self> {
        let route = own.route().filter(|route| !is_fallback(route))?;
        let others = other.host().into_iter().flat_map(|host| {
            other
                .table
                .index(host)
                .twins
                .candidates(route)
                .into_iter()
                .map(|position| &*host.routes[position])
        });
        // One that has its like on this side is that rule, and not this one changed.
        let is_taken = |other: &Route| {
            let mut siblings = own.host().into_iter().flat_map(|host| &host.routes);
            asks_otherwise(route, other)
                && siblings.any(|it| it.path == other.path && !asks_otherwise(it, other))
        };
        let twin = others
            .chain(other.route())
            .filter(|other| likeness(route, other).is_some() && !is_taken(other))
            .max_by_key(|other| likeness(route, other));
        let hosts_own = own.host().and_then(|host| Some(&*host.routes[own.table.index(host).first_regex?]));
        let regex_by =
            [route].into_iter().chain(hosts_own).find_map(|it| Some((it, own.table.regex_annotation(it)?)));
        let absence =
            twin.map_or_else(|| absence(rule(route), &route.origin.object, other, is_old), |_| String::new());
        Some(Self { route, is_old, twin, absence, regex_by })
    }

    /// `None` if its twin matches too, and only lost on precedence.
    fn why_not_on_other_side(&self, path: &[u8], request: &Request) -> Option<String> {
        let Some(twin) = self.twin else { return Some(self.absence.clone()) };
        if twin.path.matches(path) == Ok(true) {
            unmet(twin, request)?;
            let (old, new) = if self.is_old { (self.route, twin) } else { (twin, self.route) };
            return Some(match conditions(new) {
                same if same == conditions(old) => format!("{} now asks for another value", rule(old)),
                other => {
                    format!("{} now asks for {}", rule(old), other.as_deref().unwrap_or("its path alone"))
                }
            });
        }
        Some(slash_redirect(self.route).or_else(|| self.leniency(twin, path)).unwrap_or_else(|| {
            let (old, new) = if self.is_old { (self.route, twin) } else { (twin, self.route) };
            format!("{} was matched as {}, and is now {}", rule(old), words::path(old), words::path(new))
        }))
    }

    /// What an annotation let the rule match, beyond what it declares.
    fn leniency(&self, twin: &Route, path: &[u8]) -> Option<String> {
        let (PathMatch::Pattern(pattern), Some((culprit, annotation))) = (&self.route.path, self.regex_by)
        else {
            return None;
        };
        let (made, matched) = if self.is_old { ("made", "matched") } else { ("makes", "matches") };
        let blame = format!("{}'s {annotation} {made}", name(&culprit.origin.object));
        let is_own = culprit.origin.object == self.route.origin.object;
        let start = twin.path.required_start();
        let rest = path.get(start.len()..).filter(|_| path[..start.len()].eq_ignore_ascii_case(start));
        let respelt = rest.map(|rest| [start, rest].concat());
        let matches_respelt =
            respelt.iter().chain([&path.to_ascii_lowercase()]).any(|it| twin.path.matches(it) == Ok(true));
        if pattern.case() == Case::Insensitive && matches_respelt {
            return Some(format!(
                "{blame} {} ignore case",
                if is_own { "its paths" } else { "the whole host" }
            ));
        }
        let effect = match (&twin.path, rest) {
            (PathMatch::Exact(_), Some(_)) => format!("{matched} longer paths too, though it is Exact"),
            (PathMatch::Prefix(_), Some(_)) => format!("{matched} as a string prefix, not by path element"),
            (PathMatch::Pattern(_), _) => return None,
            _ => format!("{matched} as a pattern, not as text"),
        };
        let paths = if is_own { "each of its paths" } else { "each path of the host" };
        Some(format!("{blame} {paths} a regex, so {} {effect}", rule(self.route)))
    }
}

fn order(old: &Winner, new: &Winner) -> String {
    let cause = format!("{} came before {}, and now comes after it", rule(old.route), rule(new.route));
    match (old.regex_by, new.regex_by) {
        (Some((culprit, annotation)), None) | (None, Some((culprit, annotation))) => format!(
            "{cause}: {}'s {annotation} ranks paths as regexes, by the length of their text",
            name(&culprit.origin.object)
        ),
        _ => cause,
    }
}

fn other_host(old: &SimulatedRequest, new: &SimulatedRequest) -> Option<String> {
    let [before, after] =
        [old, new].map(|simulated| simulated.host().filter(|host| host.pattern != HostPattern::Any));
    let only_on = |host: &Host, own: &SimulatedRequest, other: &SimulatedRequest, is_old| {
        let subject = format!("the host {}", host.pattern);
        match own.route().or(host.routes.first().map(|route| &**route)) {
            Some(route) => {
                let object = &route.origin.object;
                absence(format!("{subject} of {}", name(object)), object, other, is_old)
            }
            None => format!("{subject} {}", if is_old { "is gone" } else { "is new" }),
        }
    };
    let depth = |host: &Host, other: &SimulatedRequest| {
        let HostPattern::Suffix(parent) = &host.pattern else { return None };
        let narrow = HostPattern::OneLabel(parent.clone());
        other.table.hosts().any(|host| host.pattern == narrow).then(|| format!("the wildcard {narrow}"))
    };
    let parent = |host: &Host| match &host.pattern {
        HostPattern::OneLabel(parent) | HostPattern::Suffix(parent) => HostPattern::Suffix(parent.clone()),
        pattern => pattern.clone(),
    };
    if before.map(parent) == after.map(parent) {
        return None;
    }
    let is_still_there =
        |host: &&Host| new.is_gateway() && new.table.hosts().any(|other| other.pattern == host.pattern);
    if let Some((host, route)) = before.filter(is_still_there).zip(new.route()) {
        return Some(format!(
            "what no path of {} matches now falls through to {}",
            host.pattern,
            rule(route)
        ));
    }
    if let Some(wildcard) = after.and_then(|host| depth(host, old)) {
        return Some(format!("{wildcard} covered one label, and now covers any number"));
    }
    if let Some(wildcard) = before.and_then(|host| depth(host, new)) {
        return Some(format!("{wildcard} covered any number of labels, and now covers one"));
    }
    // Patterns sort by precedence, so the first is the one that the other side lacks.
    match (before, after) {
        (Some(before), Some(after)) if after.pattern < before.pattern => {
            Some(only_on(after, new, old, false))
        }
        (Some(before), _) => Some(only_on(before, old, new, true)),
        (None, after) => after.map(|after| only_on(after, new, old, false)),
    }
}

/// Why `subject`, which `object` declares, is missing on the `other` side.
fn absence(subject: String, object: &ObjectRef, other: &SimulatedRequest, is_old: bool) -> String {
    let (state, side) = if is_old { ("is gone", "new") } else { ("is new", "old") };
    let errors = [
        Code::InvalidPath,
        Code::InvalidHost,
        Code::HostNotOwned,
        Code::MissingClass,
        Code::UnusedCanary,
        Code::RouteNotAttached,
        Code::InvalidRule,
    ];
    match other.table.error(object, &errors) {
        Some(error) => format!("{subject} {state}; on the {side} side, {error}"),
        None if other.table.leaves_out(object) => {
            format!(
                "{subject} {state}: the {side} side has the Ingress, but serves none of it; check its class"
            )
        }
        None => format!("{subject} {state}"),
    }
}

fn declared(route: &Route) -> &str {
    if route.origin.declared_path.is_empty() { "/" } else { &route.origin.declared_path }
}
